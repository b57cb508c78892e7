//! Interposes on the intercepted functions, however a program finds them.
//!
//! A program that is linked against a compiler reaches our exports of the same names. One that opens the compiler, by
//! name or by path, asks `dlsym` for them, so we export that too. What the loader answers depends on who asks, which
//! it learns from the return address. So every export is a trampoline that chooses a function and jumps to it,
//! leaving the caller's return address in place.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use understudy_options::message::say_once;

use super::loader::{in_any_library, is_ours, linked_from, system_dlsym};
use super::processor::{self, jump_to_choice};
use crate::intercepted::Intercepted;
use crate::interposers;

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

/// Chooses the function that serves a call of `dlsym`.
unsafe extern "C" fn choose_lookup(name: *const c_char, _caller: usize) -> *const c_void {
    // SAFETY: the program passes `dlsym` a C string.
    let is_intercepted = !name.is_null() && Intercepted::named(unsafe { CStr::from_ptr(name) }.to_bytes()).is_some();
    if is_intercepted { look_up_intercepted as *const c_void } else { system_dlsym() as *const c_void }
}

/// `dlsym` for the names that we intercept. It finds one only where the program would have found it without us.
/// `choose_and_jump` passes the return address as the sixth argument.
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
        found.map_or(ptr::null(), |address| interposers::interpose(name, address))
    }
}

/// Chooses the function that serves a call of one of our exports.
unsafe extern "C" fn choose_linked(name: *const c_char, caller: usize) -> *const c_void {
    extern "C" fn missing() -> c_int {
        /// The code is the same in both libraries.
        const INVALID_INPUT: c_int = 3;
        INVALID_INPUT
    }

    // SAFETY: each export passes its own name.
    let name = unsafe { CStr::from_ptr(name) };
    match linked_from(caller, name).or_else(|| in_any_library(name)) {
        Some(address) => interposers::interpose(name, address),
        None => {
            say_once(format_args!("the program called {name:?}, but has loaded no library that has it"));
            missing as *const c_void
        }
    }
}
