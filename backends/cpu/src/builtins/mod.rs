//! The builtins: the runtime's implementations of call sites, for both engines. Each works on a whole warp.
//!
//! A builtin follows a kernel's global or generic address only through [`access`](crate::exec::traps::access), and
//! returns a fault as an error. [`dispatch`](crate::dispatch) chooses among them.

mod addresses;
pub mod atomics;
pub mod group_check;
pub mod heap;
pub mod instrument;
pub mod ldmatrix;
pub mod memory;
pub mod mma;
pub mod printf;
#[cfg(all(test, target_arch = "x86_64"))]
mod random;
#[cfg(target_arch = "x86_64")]
mod simd;
pub mod swap128;
pub mod texture;
pub mod uniform;
pub mod warp;
