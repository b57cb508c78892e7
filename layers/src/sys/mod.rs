//! What this crate needs from the operating system.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

pub use system::*;

/// No page is smaller.
pub const SMALL_PAGE: usize = 4096;

/// The state in which `lock_byte` leaves a byte of a file.
#[derive(Clone, Copy)]
pub enum LockMode {
    Shared,
    Exclusive,
    /// Exclusive, if that needs no wait.
    TryExclusive,
    Unlocked,
}

pub fn process_name() -> String {
    let program = std::env::args_os().next().unwrap_or_default();
    std::path::Path::new(&program).file_name().unwrap_or_default().to_string_lossy().into_owned()
}
