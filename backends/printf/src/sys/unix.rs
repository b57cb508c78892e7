//! A process has one C library, which we share with the program.

pub use libc::snprintf;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

pub fn write_out(text: &[u8]) {
    // SAFETY: the C library sets `stdout` up before any of our code runs, and locks it by itself.
    unsafe {
        libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
        libc::fflush(stdout);
    }
}
