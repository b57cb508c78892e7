//! Where HIP is on Windows. AMD's display driver puts it into System32, and the HIP SDK sets `HIP_PATH`.

use std::error::Error;
use std::ffi::c_void;
use std::io;
use std::path::{Path, PathBuf};

use hip_runtime_sys::comgr::Comgr;
use understudy_windows::Module;
pub use understudy_windows::at_exit;

pub const NO_HIP: &str =
    "HIP 6 or 7 was not found; install AMD's driver, or name its amdhip64_7.dll in UNDERSTUDY_HIP_LIBRARY";
pub const NO_COMGR: &str = "amd_comgr_3.dll, which links kernels, is missing";

/// The folder of an installation that holds its libraries.
pub const LIBRARIES: &str = "bin";
/// The loader's own search covers the usual place.
pub const USUAL_FOLDERS: &[&str] = &[];

/// The names of the comgr that goes with a version of HIP. The SDK's has that version in its name.
pub fn comgr_files(major: i32, minor: i32) -> Vec<PathBuf> {
    Comgr::FILES.map(PathBuf::from).into_iter().chain([format!("amd_comgr{major:02}{minor:02}.dll").into()]).collect()
}

/// Why `file` did not load, unless it just is not there.
pub fn load_error(file: &Path, error: &libloading::Error) -> Option<String> {
    const MODULE_NOT_FOUND: i32 = 126;
    let cause = error.source().unwrap_or(error);
    let code = cause.downcast_ref().and_then(io::Error::raw_os_error);
    (file.exists() || code != Some(MODULE_NOT_FOUND)).then(|| format!("{}: {cause}", file.display()))
}

/// The library that holds `address`.
pub fn file_at(address: *const c_void) -> Option<PathBuf> {
    Module::at(address).map(|module| module.file())
}

/// HIP comes with the display driver, so its own error is all that is known.
pub fn driver_problem() -> Option<String> {
    None
}

/// A thread of this process. Windows ends all others before it tears a library down, so none needs waiting for.
pub struct Thread;

impl Thread {
    pub fn current() -> Thread {
        Thread
    }

    pub fn is_awake(&self) -> bool {
        false
    }
}
