//! Questions to the dynamic loader: which library holds an address, and where a name would lead without us.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::processor;

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// The C library's `dlsym`. This takes no lock, since an allocator may ask while it starts.
pub fn system_dlsym() -> Dlsym {
    static FOUND: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
    let mut found = FOUND.load(Ordering::Relaxed);
    // SAFETY: every glibc for this processor has `dlsym` in this version, and with this type.
    unsafe {
        if found.is_null() {
            found = libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), processor::FIRST_GLIBC.as_ptr());
            FOUND.store(found, Ordering::Relaxed);
        }
        std::mem::transmute::<*mut c_void, Dlsym>(found)
    }
}

/// The definition that the code at `caller` would have been linked to without us. Its own libraries come first, since
/// they tell which release it was built for.
pub fn linked_from(caller: usize, name: &CStr) -> Option<usize> {
    // SAFETY: `RTLD_NEXT` is always a valid handle.
    seen_from(caller, name).or_else(|| unsafe { foreign_symbol(libc::RTLD_NEXT, name) })
}

/// `name` in the library that holds `address`, or in one that it needs.
pub fn seen_from(address: usize, name: &CStr) -> Option<usize> {
    in_library(&library_at(address)?.0, name)
}

/// For a caller that got our export from the C library's `dlsym`: the compiler that was loaded last.
pub fn in_any_library(name: &CStr) -> Option<usize> {
    unsafe extern "C" fn add_file(library: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> c_int {
        // SAFETY: the loader passes a library's description, and our list.
        unsafe { (*files.cast::<Vec<CString>>()).push(CStr::from_ptr((*library).dlpi_name).into()) };
        0
    }

    let mut files = Vec::<CString>::new();
    // SAFETY: `add_file` gets the list that it expects.
    unsafe { libc::dl_iterate_phdr(Some(add_file), (&raw mut files).cast()) };
    files.iter().rev().find_map(|file| in_library(file, name))
}

fn in_library(file: &CStr, name: &CStr) -> Option<usize> {
    with_loaded(file, 0, |library| {
        // SAFETY: `with_loaded` keeps the library open.
        unsafe { foreign_symbol(library, name) }
    })?
}

/// An interposer may be called after the program has closed the library and opened it again.
pub fn keep_loaded(address: usize) {
    if let Some((file, _)) = library_at(address) {
        with_loaded(&file, libc::RTLD_NODELETE, drop);
    }
}

fn with_loaded<T>(file: &CStr, flags: c_int, body: impl FnOnce(*mut c_void) -> T) -> Option<T> {
    // SAFETY: `RTLD_NOLOAD` runs no code, and the handle is closed once.
    unsafe {
        let library = libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | flags);
        if library.is_null() {
            return None;
        }
        let value = body(library);
        libc::dlclose(library);
        Some(value)
    }
}

/// `name` as `library` finds it, unless that is our own export.
///
/// # Safety
/// `library` is an open library or `RTLD_NEXT`.
unsafe fn foreign_symbol(library: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is one that `dlsym` takes, and the name is a C string.
    let address = unsafe { system_dlsym()(library, name.as_ptr()) }.addr();
    Some(address).filter(|&address| address != 0 && !is_ours(address))
}

pub fn is_ours(address: usize) -> bool {
    let start = |address| library_at(address).map(|(_, start)| start);
    start(address) == start(is_ours as *const () as usize)
}

/// The file and the start of the library that holds `address`.
fn library_at(address: usize) -> Option<(CString, usize)> {
    // SAFETY: `dladdr` does not follow the address, and on success fills in a C string.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        let is_known = libc::dladdr(address as *const c_void, &mut found) != 0 && !found.dli_fname.is_null();
        is_known.then(|| (CStr::from_ptr(found.dli_fname).into(), found.dli_fbase.addr()))
    }
}

/// A file name as C gives it.
pub fn path(name: &CStr) -> &Path {
    OsStr::from_bytes(name.to_bytes()).as_ref()
}
