//! What the library needs from the operating system.

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::io;
use std::sync::atomic::AtomicU64;

pub use system::*;

/// The first eight bytes of a file, shared with every process that maps them, for as long as this one lives.
pub fn map_counter(path: &std::path::Path) -> io::Result<&'static AtomicU64> {
    let file = std::fs::File::options().read(true).write(true).open(path)?;
    let length = size_of::<AtomicU64>();
    if file.metadata()?.len() < length as u64 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // SAFETY: the mapping is new, aligned to a page, backed by the file and never unmapped.
    map_start(&file, length).map(|start| unsafe { AtomicU64::from_ptr(start.cast()) })
}

pub fn write_file(name: &std::ffi::CStr, text: &str) -> zluda_api::Result {
    let failure = |error| {
        zluda_api::Error::new(cuda_types::CUDA_ERROR_OPERATING_SYSTEM, format!("cannot write {name:?}: {error}"))
    };
    std::fs::write(path(name), text).map_err(failure)
}

/// The name of the file that holds each function on this thread's stack, innermost first.
pub fn calling_files() -> Vec<String> {
    let mut frames = [std::ptr::null_mut(); 64];
    let count = backtrace(&mut frames);
    let name = |&frame: &*mut _| Some(file_at(frame)?.file_name()?.to_string_lossy().into_owned());
    frames.iter().take(count).filter_map(name).collect()
}
