//! What the sanitizer needs from Linux and its C library.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

use super::Verdict;

unsafe extern "C" {
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Has `verdict` run when this process exits. The child of a `fork` does not run it.
pub fn at_exit(verdict: Verdict) {
    extern "C" fn exiting(status: c_int, argument: *mut c_void) {
        // SAFETY: this is the box from below, and a handler runs once.
        let (process, verdict) = *unsafe { Box::from_raw(argument.cast::<(u32, Verdict)>()) };
        if process != std::process::id() {
            return std::mem::forget(verdict);
        }
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| verdict(status))).unwrap_or(true) {
            // SAFETY: glibc lets a handler call this. It runs the remaining handlers, and the last status counts.
            unsafe { libc::exit(libc::EXIT_FAILURE) }
        }
    }
    // SAFETY: the function is in a library that is never unloaded.
    unsafe { on_exit(exiting, Box::into_raw(Box::new((std::process::id(), verdict))).cast()) };
}

/// What the program or one of its libraries exports under this name.
pub fn global_symbol(name: &CStr) -> Option<*const c_void> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.cast_const()).filter(|address| !address.is_null())
}

pub fn is_mapped(range: Range<u64>) -> bool {
    // SAFETY: `sysconf` has no preconditions, and this form of `msync` does nothing but check the range.
    unsafe {
        let start = range.start & !(libc::sysconf(libc::_SC_PAGESIZE) as u64 - 1);
        libc::msync(start as _, (range.end - start) as usize, libc::MS_ASYNC) == 0
    }
}

/// Calls `visit` with each word of the variables of the program and its libraries.
pub fn each_global_word(mut visit: impl FnMut(u64)) {
    unsafe extern "C" fn object(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object that stays loaded meanwhile, and `visit` is the one from below.
        unsafe {
            let (info, visit) = (&*info, &mut *visit.cast::<&mut dyn FnMut(u64)>());
            for segment in std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) {
                if segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_W != 0 {
                    let start = info.dlpi_addr + segment.p_vaddr;
                    let words = (start.next_multiple_of(8)..(start + segment.p_memsz) & !7).step_by(8);
                    words.for_each(|word| visit((word as *const u64).read_volatile()));
                }
            }
        }
        0
    }
    let mut visit: &mut dyn FnMut(u64) = &mut visit;
    // SAFETY: the callback takes the argument for what it is.
    unsafe { libc::dl_iterate_phdr(Some(object), (&raw mut visit).cast()) };
}
