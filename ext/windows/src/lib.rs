//! What the `sys` modules of several crates need from Windows. On other systems the crate is empty.

#![cfg(windows)]

mod detour;
mod exit;
mod memory;
mod module;
mod text;

pub use detour::Detour;
pub use exit::{at_exit, at_exit_with_status};
pub use memory::{Section, is_mapped, region_at};
pub use module::Module;
pub use text::{from_wide, import_name, wide};

/// The driver's file. It lies beside the hook's.
pub const DRIVER: &str = "nvcuda.dll";
