//! The dynamic loader: catches the intercepted functions, however a program finds them.
//!
//! A program that is linked against a compiler reaches our exports of the same names. One that opens the compiler, by
//! name or by path, asks `dlsym` for them, so we export that too. What the loader answers depends on who asks, which
//! it learns from the return address. So every export is a few instructions that choose a function and jump to it,
//! leaving the caller's return address in place.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod processor;

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering};

use understudy_options::message::say_once;

use crate::{Intercepted, route};
use processor::jump_to_choice;

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym() {
    jump_to_choice!(choose_lookup)
}

macro_rules! export {
    ($name:expr) => {
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn export() {
                jump_to_choice!(choose_linked, $name)
            }
        };
    };
    ($($function:literal),+; $versions:tt) => {
        $(export!($function); export!($function with $versions);)+
    };
    ($function:literal with [$($version:literal)+]) => {
        $(export!(concat!("__", $function, "_", $version));)+
    };
}

export!("nvrtcCompileProgram");
export!("nvJitLinkCreate", "nvJitLinkAddData", "nvJitLinkAddFile"; [
    "12_0" "12_1" "12_2" "12_3" "12_4" "12_5" "12_6" "12_7" "12_8" "12_9"
    "13_0" "13_1" "13_2" "13_3" "13_4" "13_5" "13_6" "13_7" "13_8" "13_9"
]);

unsafe extern "C" fn choose_lookup(name: *const c_char, _caller: usize) -> *const c_void {
    // SAFETY: the program passes `dlsym` a C string.
    let is_ours = !name.is_null() && Intercepted::named(unsafe { CStr::from_ptr(name) }.to_bytes()).is_some();
    if is_ours { look_up_intercepted as *const c_void } else { system_dlsym() as *const c_void }
}

/// `dlsym` for the names that we intercept. It finds one only where the program would have found it without us.
unsafe extern "C" fn look_up_intercepted(
    library: *mut c_void,
    name: *const c_char,
    _: usize,
    _: usize,
    _: usize,
    caller: usize,
) -> *const c_void {
    // SAFETY: the arguments are those that the program gave to `dlsym`.
    unsafe {
        let name = CStr::from_ptr(name);
        let found = match system_dlsym()(library, name.as_ptr()).addr() {
            0 if library != libc::RTLD_NEXT => None,
            address if library == libc::RTLD_NEXT || is_ours(address) => linked_from(caller, name),
            address => Some(address),
        };
        found.map_or(ptr::null(), |address| route::stand_in(name, address))
    }
}

unsafe extern "C" fn choose_linked(name: *const c_char, caller: usize) -> *const c_void {
    /// Invalid input, to both libraries.
    extern "C" fn missing() -> c_int {
        3
    }

    // SAFETY: each export passes its own name.
    let name = unsafe { CStr::from_ptr(name) };
    match linked_from(caller, name).or_else(|| in_any_library(name)) {
        Some(address) => route::stand_in(name, address),
        None => {
            say_once(format_args!("the program called {name:?}, but has loaded no library that has it"));
            missing as *const c_void
        }
    }
}

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// The C library's `dlsym`. This takes no lock, since an allocator may ask while it starts.
fn system_dlsym() -> Dlsym {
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
fn linked_from(caller: usize, name: &CStr) -> Option<usize> {
    seen_from(caller, name).or_else(|| foreign(libc::RTLD_NEXT, name))
}

/// `name` in the library that holds `address`, or in one that it needs.
pub fn seen_from(address: usize, name: &CStr) -> Option<usize> {
    in_library(&library_at(address)?.0, name)
}

/// For a caller that got our export from the C library's `dlsym`: the compiler that was loaded last.
fn in_any_library(name: &CStr) -> Option<usize> {
    unsafe extern "C" fn note(library: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> c_int {
        // SAFETY: the loader passes a library's description, and our list.
        unsafe { (*files.cast::<Vec<CString>>()).push(CStr::from_ptr((*library).dlpi_name).into()) };
        0
    }

    let mut files = Vec::<CString>::new();
    // SAFETY: `note` gets the list that it expects.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut files).cast()) };
    files.iter().rev().find_map(|file| in_library(file, name))
}

fn in_library(file: &CStr, name: &CStr) -> Option<usize> {
    with_loaded(file, 0, |library| foreign(library, name))?
}

/// A stand-in may be called after the program has closed the library and opened it again.
pub fn keep_loaded(address: usize) {
    if let Some((file, _)) = library_at(address) {
        with_loaded(&file, libc::RTLD_NODELETE, drop);
    }
}

fn with_loaded<T>(file: &CStr, flags: c_int, body: impl FnOnce(*mut c_void) -> T) -> Option<T> {
    // SAFETY: `RTLD_NOLOAD` runs no code, and the handle is closed once.
    unsafe {
        let library = libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | flags);
        (!library.is_null()).then(|| (body(library), libc::dlclose(library)).0)
    }
}

/// `name` as `library` finds it, unless that is our own export.
fn foreign(library: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: callers pass an open library or `RTLD_NEXT`.
    let address = unsafe { system_dlsym()(library, name.as_ptr()) }.addr();
    Some(address).filter(|&address| address != 0 && !is_ours(address))
}

fn is_ours(address: usize) -> bool {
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
