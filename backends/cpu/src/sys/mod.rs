//! What this crate needs from the operating system.

pub mod pages;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

pub use system::{convention, debugger, machine, profiler, shared_file, threads};

/// The usual size of a main thread's stack, which a host function may well expect.
const STACK_BYTES: usize = 8 << 20;

/// How another process of the same user finds a shared file, for as long as its owner keeps it open.
pub struct Locator {
    pub process: u64,
    pub descriptor: u64,
    /// Shows whether the descriptor still names the same file.
    pub inode: u64,
}

/// Respects the affinity mask and a cgroup's CPU quota.
pub fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}
