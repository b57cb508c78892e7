//! The C library's formatting and standard output. A kernel's `printf` goes through the same stream as the program's
//! own, so that the two keep their order.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::ffi::{CStr, c_char};

use system::snprintf;
pub use system::write_out;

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
        let start = buffer.as_mut_ptr().cast::<c_char>();
        let size = buffer.len();
        let conversion = conversion.as_ptr();
        // SAFETY: the buffer has this size, and this function requires a conversion that takes just this argument.
        let length = unsafe {
            match argument {
                Argument::Int(value) => snprintf(start, size, conversion, value),
                Argument::LongLong(value) => snprintf(start, size, conversion, value),
                Argument::Double(value) => snprintf(start, size, conversion, value),
                Argument::String(value) => snprintf(start, size, conversion, value.as_ptr()),
            }
        };
        length.max(0) as usize
    };
    let start = out.len();
    let length = print(&mut []);
    // `snprintf` also writes a NUL, which is taken off again.
    out.resize(start + length + 1, 0);
    print(&mut out[start..]);
    out.pop();
}
