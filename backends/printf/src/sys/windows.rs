//! The program need not have the C library that we have, so we flush its streams and then write to the system's.

use std::ffi::{c_char, c_int, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::mem::{ManuallyDrop, transmute};
use std::os::windows::io::{AsRawHandle, FromRawHandle};

use understudy_windows::Module;

#[cfg_attr(target_env = "msvc", link(name = "legacy_stdio_definitions"))]
unsafe extern "C" {
    /// MinGW's own follows C99, as Microsoft's newer library does and its older one does not.
    #[cfg_attr(target_env = "gnu", link_name = "__mingw_snprintf")]
    pub fn snprintf(buffer: *mut c_char, size: usize, format: *const c_char, ...) -> c_int;
}

/// Lines end as in a C program's output.
pub fn write_out(text: &[u8]) {
    for library in ["ucrtbase.dll", "ucrtbased.dll", "msvcrt.dll"].into_iter().filter_map(Module::named) {
        if let Some(flush) = library.symbol(c"fflush") {
            // SAFETY: this is its signature, and null stands for every stream.
            unsafe { transmute::<*mut c_void, extern "C" fn(*mut c_void) -> c_int>(flush)(std::ptr::null_mut()) };
        }
    }
    // SAFETY: the handle is only borrowed. Rust's own stream would refuse a console any text that is not UTF-8.
    let mut out = ManuallyDrop::new(unsafe { File::from_raw_handle(io::stdout().as_raw_handle()) });
    let lines: Vec<&[u8]> = text.split(|&byte| byte == b'\n').collect();
    let _ = out.write_all(&lines.join(&b"\r\n"[..]));
}
