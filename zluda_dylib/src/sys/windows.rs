//! What the library needs from Windows.

use std::ffi::{CStr, OsString, c_void};
use std::fs::File;
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::path::PathBuf;

use understudy_windows::{Module, Section};
use windows_sys::Win32::Globalization::{CP_ACP, MultiByteToWideChar};
use windows_sys::Win32::System::Diagnostics::Debug::RtlCaptureStackBackTrace;

/// Has `exiting` run when the process begins to exit, and keeps this library until then. There is no `fork`.
pub fn on_fork_and_exit(_forked: unsafe extern "C" fn(), exiting: extern "C" fn()) {
    understudy_windows::at_exit(exiting);
}

/// Maps the first bytes of a file, shared and for good.
pub(super) fn map_start(file: &File, length: usize) -> io::Result<*mut c_void> {
    Section::new(Some(file), length as u64)?.map(0..length as u64, None).map(|start| start as _)
}

/// The calling thread, as the runtime's handshake names it.
#[cfg(feature = "runtime-tables")]
pub fn thread_id() -> u32 {
    // SAFETY: it has no preconditions.
    unsafe { windows_sys::Win32::System::Threading::GetCurrentThreadId() }
}

/// A file name as C gives it, in the process's code page.
pub fn path(name: &CStr) -> PathBuf {
    let room = name.count_bytes() as i32;
    let mut units = vec![0; name.count_bytes()];
    // SAFETY: both have that length, and no byte gives more than one unit.
    let length = unsafe { MultiByteToWideChar(CP_ACP, 0, name.as_ptr().cast(), room, units.as_mut_ptr(), room) };
    OsString::from_wide(&units[..length as usize]).into()
}

/// The program or library that holds `address`.
pub(super) fn file_at(address: *const c_void) -> Option<PathBuf> {
    Module::at(address).map(|module| module.file())
}

/// Fills `frames` with the addresses on this thread's stack, innermost first, and says how many there are.
pub(super) fn backtrace(frames: &mut [*mut c_void]) -> usize {
    // SAFETY: there is room for that many addresses.
    unsafe { RtlCaptureStackBackTrace(0, frames.len() as u32, frames.as_mut_ptr(), std::ptr::null_mut()) }.into()
}

/// Only Linux has a library that stands in front of NVIDIA's compilers.
pub fn load_compiler_shim() {}

/// NVIDIA's driver, which is never found: we do not stand in front of it on Windows.
pub mod nvidia {
    use std::ffi::c_void;
    use std::path::Path;

    pub enum Library {}

    impl Library {
        pub fn symbol(&self, _: &str) -> Option<*mut c_void> {
            match *self {}
        }
    }

    pub fn driver(_: Option<&Path>, _: *mut c_void) -> Result<Library, String> {
        Err("--backend nvidia is not supported on Windows".into())
    }

    pub fn stands_in_as(_: &Path, _: *mut c_void) -> bool {
        false
    }
}
