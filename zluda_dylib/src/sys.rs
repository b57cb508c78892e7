//! What the library needs from the operating system.

/// Has `forked` run in the child of every `fork`, and `exiting` when the process begins to exit.
pub fn watch_process(forked: unsafe extern "C" fn(), exiting: extern "C" fn()) {
    // SAFETY: both are plain functions in a library that is never unloaded.
    unsafe {
        libc::pthread_atfork(None, None, Some(forked));
        libc::atexit(exiting);
    }
}

/// The calling thread, as the runtime's handshake names it.
#[cfg(feature = "runtime-tables")]
pub fn thread_id() -> u32 {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as u32 }
}

/// A file name as C gives it.
pub fn path(name: &std::ffi::CStr) -> &std::path::Path {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name.to_bytes()).as_ref()
}

pub fn write_file(name: &std::ffi::CStr, text: &str) -> zluda_api::Result {
    let failure = |error| {
        zluda_api::Error::new(cuda_types::CUDA_ERROR_OPERATING_SYSTEM, format!("cannot write {name:?}: {error}"))
    };
    std::fs::write(path(name), text).map_err(failure)
}
