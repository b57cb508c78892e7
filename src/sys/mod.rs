//! What the command needs from the operating system.

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

pub use system::*;

/// A variable's name and value.
pub type Variable = (&'static str, std::ffi::OsString);
