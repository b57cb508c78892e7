//! What the library needs from Linux.

pub mod nvidia;

use std::io;
use std::os::fd::AsRawFd;

/// Has `forked` run in the child of every `fork`, and `exiting` when the process begins to exit.
pub fn on_fork_and_exit(forked: unsafe extern "C" fn(), exiting: extern "C" fn()) {
    // SAFETY: both are plain functions in a library that is never unloaded.
    unsafe {
        libc::pthread_atfork(None, None, Some(forked));
        libc::atexit(exiting);
    }
}

/// Maps the first bytes of a file, shared and for good.
pub(super) fn map_start(file: &std::fs::File, length: usize) -> io::Result<*mut std::ffi::c_void> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the mapping is new.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), length, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
    if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(start) }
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

/// The program or library that holds `address`.
pub(super) fn file_at(address: *const std::ffi::c_void) -> Option<std::path::PathBuf> {
    // SAFETY: `dladdr` does not follow the address, and on success fills in a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let is_known = libc::dladdr(address, &mut found) != 0 && !found.dli_fname.is_null();
        is_known.then(|| path(std::ffi::CStr::from_ptr(found.dli_fname)).into())
    }
}

/// Fills `frames` with the addresses on this thread's stack, innermost first, and says how many there are.
pub(super) fn backtrace(frames: &mut [*mut std::ffi::c_void]) -> usize {
    // SAFETY: there is room for that many addresses.
    unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) as usize }
}

/// Loads the library that has NVRTC and nvJitLink keep their PTX, if it lies beside this one. `run` preloads it. Loaded
/// this late, it serves only those who have yet to look for a compiler, and look among the process's symbols first, as
/// cuda-bindings does.
pub fn load_compiler_shim() {
    use std::os::unix::ffi::OsStringExt;

    let beside = file_at(load_compiler_shim as *const _).map(|own| own.with_file_name("libunderstudy_compilers.so"));
    let file = beside.filter(|file| file.is_file());
    if let Some(Ok(file)) = file.map(|file| std::ffi::CString::new(file.into_os_string().into_vec())) {
        // SAFETY: the library is ours, and is never closed.
        unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
    }
}

/// A shared library, which is never closed.
pub struct Library(*mut std::ffi::c_void);

impl Library {
    /// Its symbols stay out of the process's own, where they would compete with ours.
    pub fn load(file: &std::path::Path) -> Result<Self, String> {
        Self::open(file, libc::RTLD_LAZY | libc::RTLD_LOCAL)
    }

    /// The first library in the process that is this file or has this name.
    pub fn already_loaded(file: &std::path::Path) -> Option<Self> {
        Self::open(file, libc::RTLD_LAZY | libc::RTLD_NOLOAD).ok()
    }

    fn open(file: &std::path::Path, flags: i32) -> Result<Self, String> {
        let name = std::ffi::CString::new(file.as_os_str().as_encoded_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the name is a C string, and the user has asked for this library.
        let handle = unsafe { libc::dlopen(name.as_ptr(), flags) };
        if handle.is_null() { Err(loader_error().unwrap_or_default()) } else { Ok(Self(handle)) }
    }

    pub fn symbol(&self, name: &str) -> Option<*mut std::ffi::c_void> {
        let name = std::ffi::CString::new(name).ok()?;
        // SAFETY: the handle is open and the name is a C string.
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        // The program must not find an error of ours when it next asks for its own.
        loader_error();
        (!address.is_null()).then_some(address)
    }
}

/// Takes the loader's latest error.
fn loader_error() -> Option<String> {
    // SAFETY: the result is null or a C string, which lasts until this thread next calls the loader.
    unsafe { libc::dlerror().as_ref().map(|text| std::ffi::CStr::from_ptr(text).to_string_lossy().into_owned()) }
}
