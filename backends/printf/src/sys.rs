//! The C library's formatting and standard output. A kernel's `printf` goes through the same stream as the program's
//! own, so that the two keep their order.

use std::ffi::{CStr, c_char};

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// The argument of one conversion.
#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Int(i32),
    LongLong(i64),
    Double(f64),
    String(&'a CStr),
}

/// Appends what `printf` would print.
///
/// # Safety
/// `conversion` must take exactly this argument, and write through none.
pub unsafe fn format(out: &mut Vec<u8>, conversion: &CStr, argument: Argument) {
    let print = |buffer: &mut [u8]| {
        let (start, size, conversion) = (buffer.as_mut_ptr().cast::<c_char>(), buffer.len(), conversion.as_ptr());
        // SAFETY: the buffer has this size, and the caller vouches for the conversion.
        let length = unsafe {
            match argument {
                Argument::Int(value) => libc::snprintf(start, size, conversion, value),
                Argument::LongLong(value) => libc::snprintf(start, size, conversion, value),
                Argument::Double(value) => libc::snprintf(start, size, conversion, value),
                Argument::String(value) => libc::snprintf(start, size, conversion, value.as_ptr()),
            }
        };
        length.max(0) as usize
    };
    let (start, length) = (out.len(), print(&mut []));
    out.resize(start + length + 1, 0);
    print(&mut out[start..]);
    out.pop();
}

pub fn write_out(text: &[u8]) {
    // SAFETY: the C library sets `stdout` up before any of our code runs, and locks it by itself.
    unsafe {
        libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
        libc::fflush(stdout);
    }
}
