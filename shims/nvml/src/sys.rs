//! What the library needs from the operating system.

use libloading::os::unix::Library;

/// The driver, if the program has loaded it.
pub fn loaded_driver() -> Option<Library> {
    // SAFETY: nothing is loaded, so no constructor runs.
    unsafe { Library::open(Some("libcuda.so.1"), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.ok()
}
