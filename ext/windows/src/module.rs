//! The program and the DLLs that it has loaded.

use std::ffi::{CStr, OsString, c_void};
use std::io;
use std::ops::Range;
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{FreeLibrary, HMODULE};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleFileNameW, GetModuleHandleExW,
    GetProcAddress, LOAD_WITH_ALTERED_SEARCH_PATH, LoadLibraryExW,
};
use windows_sys::Win32::System::ProcessStatus::{K32EnumProcessModules, K32GetModuleInformation, MODULEINFO};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use crate::text::{LONGEST_PATH, wide};

/// It stays loaded while this lives.
pub struct Module(HMODULE);

impl Module {
    /// Loads the DLL at an absolute path. What that needs may lie beside it.
    ///
    /// # Safety
    /// The DLL's initialisation, which loading runs, is sound.
    pub unsafe fn load(file: &Path) -> io::Result<Self> {
        // SAFETY: the name ends with a NUL, and the DLL's initialisation is sound.
        let handle = unsafe { LoadLibraryExW(wide(file).as_ptr(), null_mut(), LOAD_WITH_ALTERED_SEARCH_PATH) };
        if handle.is_null() { Err(io::Error::last_os_error()) } else { Ok(Self(handle)) }
    }

    /// The first module of this name, if there is one.
    pub fn named(name: &str) -> Option<Self> {
        // SAFETY: the name ends with a NUL.
        unsafe { Self::find(0, wide(name).as_ptr()) }
    }

    /// The module that holds `address`.
    pub fn at(address: *const c_void) -> Option<Self> {
        // SAFETY: the flag says that the key is an address.
        unsafe { Self::find(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, address.cast()) }
    }

    /// The module that this code is in, which from now on is never unloaded.
    pub fn own() -> Option<Self> {
        let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
        // SAFETY: the flags say that the key is an address.
        unsafe { Self::find(flags, Self::own as *const u16) }
    }

    /// # Safety
    /// `key` is a name that ends with a NUL, unless `flags` say that it is an address.
    unsafe fn find(flags: u32, key: *const u16) -> Option<Self> {
        let mut handle = null_mut();
        // SAFETY: the key is a name that ends with a NUL, or else an address that is not followed.
        (unsafe { GetModuleHandleExW(flags, key, &mut handle) } != 0).then(|| Self(handle))
    }

    pub fn all() -> Vec<Self> {
        const GROWTH: usize = 256;
        let mut handles = Vec::<HMODULE>::new();
        // The size that the list needs, which is unknown before the first call.
        let mut bytes = 1;
        while bytes as usize > size_of_val(&*handles) {
            handles.resize(handles.len() + GROWTH, null_mut());
            let room = size_of_val(&*handles) as u32;
            // SAFETY: the list has that much room.
            unsafe { K32EnumProcessModules(GetCurrentProcess(), handles.as_mut_ptr(), room, &mut bytes) };
        }
        handles.into_iter().take(bytes as usize / size_of::<HMODULE>()).filter_map(|start| Self::at(start)).collect()
    }

    pub fn file(&self) -> PathBuf {
        let mut name = vec![0; LONGEST_PATH];
        // SAFETY: the buffer has that size.
        let length = unsafe { GetModuleFileNameW(self.0, name.as_mut_ptr(), LONGEST_PATH as u32) };
        OsString::from_wide(&name[..length as usize]).into()
    }

    pub fn addresses(&self) -> Range<u64> {
        let mut info = MODULEINFO::default();
        // SAFETY: the result has that size.
        unsafe { K32GetModuleInformation(GetCurrentProcess(), self.0, &mut info, size_of_val(&info) as u32) };
        self.0 as u64..self.0 as u64 + u64::from(info.SizeOfImage)
    }

    pub fn symbol(&self, name: &CStr) -> Option<*mut c_void> {
        // SAFETY: the module is loaded, and the name is a C string.
        unsafe { GetProcAddress(self.0, name.as_ptr().cast()) }.map(|function| function as *mut c_void)
    }

    /// Leaves it loaded for good.
    pub fn keep(self) {
        std::mem::forget(self);
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: this gives back the reference that was taken for this value.
        unsafe { FreeLibrary(self.0) };
    }
}
