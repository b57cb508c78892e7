//! What this crate needs from the operating system.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Where ROCm is unless a variable says otherwise.
pub const USUAL_ROOT: &str = "/opt/rocm";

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

/// Why HIP may see no GPU, if the kernel's driver is to blame.
pub fn driver_trouble() -> Option<String> {
    const DEVICE: &str = "/dev/kfd";
    let error = std::fs::File::options().read(true).write(true).open(DEVICE).err()?;
    Some(match error.kind() {
        std::io::ErrorKind::NotFound => format!("there is no {DEVICE}: load amdgpu, or give the container that device"),
        kind => format!("{DEVICE} cannot be opened ({kind}): join the group that owns it, usually `render`"),
    })
}
