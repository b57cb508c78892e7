//! Leads a request for any file called `nvcuda.dll` to ours.

use std::io;

use understudy_windows::{DRIVER, Detour, from_wide};
use windows_sys::Win32::Foundation::{HANDLE, HMODULE};
use windows_sys::Win32::System::LibraryLoader::{
    LOAD_LIBRARY_AS_DATAFILE, LOAD_LIBRARY_AS_DATAFILE_EXCLUSIVE, LOAD_LIBRARY_AS_IMAGE_RESOURCE,
};

use crate::files::FILES;

/// These ask for a file's content and not for its code.
const AS_DATA: u32 = LOAD_LIBRARY_AS_DATAFILE | LOAD_LIBRARY_AS_DATAFILE_EXCLUSIVE | LOAD_LIBRARY_AS_IMAGE_RESOURCE;

static LOAD: Detour = Detour::new();

/// # Safety
/// This is called once, while no other thread can be loading a library.
pub unsafe fn attach() -> io::Result<()> {
    // SAFETY: `load` has the signature of this function, through which every form of `LoadLibrary` goes.
    unsafe { LOAD.attach("kernelbase.dll", c"LoadLibraryExW", load as *const ()) }
}

unsafe extern "system" fn load(name: *const u16, file: HANDLE, flags: u32) -> HMODULE {
    // SAFETY: this is the original's signature. The program's name is null or ends with a NUL, and so does ours.
    unsafe {
        let original = LOAD.original::<unsafe extern "system" fn(*const u16, HANDLE, u32) -> HMODULE>();
        if flags & AS_DATA == 0 && is_driver(&from_wide(name)) {
            original(FILES.wait().driver.as_ptr(), file, 0)
        } else {
            original(name, file, flags)
        }
    }
}

/// Windows ignores case and trailing blanks, and supplies a missing `.dll`.
fn is_driver(path: &str) -> bool {
    let name = path.rsplit(['\\', '/', ':']).next().unwrap_or_default().trim_end_matches(' ');
    [DRIVER, DRIVER.trim_end_matches(".dll")].iter().any(|driver| driver.eq_ignore_ascii_case(name))
}
