//! Where HIP is on Linux, and what may be wrong with it.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hip_runtime_sys::comgr::Comgr;

pub const NO_HIP: &str = "HIP 6 or 7 was not found; install ROCm, or name its libamdhip64.so in UNDERSTUDY_HIP_LIBRARY";
pub const NO_COMGR: &str = "libamd_comgr.so, which links kernels, is missing";

/// The folder of an installation that holds its libraries.
pub const LIBRARIES: &str = "lib";
/// Where those are unless a variable says otherwise.
pub const USUAL_FOLDERS: &[&str] = &["/opt/rocm/lib"];

/// The names of the comgr that goes with a version of HIP.
pub fn comgr_files(_major: i32, _minor: i32) -> Vec<PathBuf> {
    Comgr::FILES.map(PathBuf::from).into()
}

/// Why `file` did not load, unless it just is not there.
pub fn load_error(file: &Path, error: &libloading::Error) -> Option<String> {
    let text = error.to_string();
    let is_missing = text.starts_with(&format!("{}: cannot open", file.display()));
    (!is_missing).then_some(text)
}

/// The library that holds `address`.
pub fn file_at(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: `dladdr` does not follow the address, and on success fills in a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let is_known = libc::dladdr(address, &mut found) != 0 && !found.dli_fname.is_null();
        is_known.then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the function is in a library that is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// A thread of this process.
pub struct Thread(i64);

impl Thread {
    pub fn current() -> Thread {
        // SAFETY: it takes no arguments. The C library has no function for it before 2.30.
        Thread(unsafe { libc::syscall(libc::SYS_gettid) })
    }

    /// Whether it runs, waits for a core or waits for the disk.
    pub fn is_awake(&self) -> bool {
        let stat = std::fs::read_to_string(format!("/proc/self/task/{}/stat", self.0)).unwrap_or_default();
        stat.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with(['R', 'D']))
    }
}

/// Why HIP may see no GPU, if Linux's driver is to blame.
pub fn driver_problem() -> Option<String> {
    const DEVICE: &str = "/dev/kfd";
    let error = std::fs::File::options().read(true).write(true).open(DEVICE).err()?;
    Some(match error.kind() {
        std::io::ErrorKind::NotFound => format!("there is no {DEVICE}: load amdgpu, or give the container that device"),
        kind => format!("{DEVICE} cannot be opened ({kind}): join the group that owns it, usually `render`"),
    })
}
