//! What the sanitizer needs from Linux and its C library.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;

use super::ExitCheck;

unsafe extern "C" {
    fn on_exit(function: unsafe extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

struct ExitHandler {
    /// The process that registered it.
    process: u32,
    check: ExitCheck,
}

/// Has `check` run when this process exits. The child of a `fork` does not run it.
pub fn at_exit(check: ExitCheck) {
    unsafe extern "C" fn exiting(status: c_int, argument: *mut c_void) {
        // SAFETY: `argument` is the box that `at_exit` registered with this handler, which runs once.
        let ExitHandler { process, check } = *unsafe { Box::from_raw(argument.cast::<ExitHandler>()) };
        if process != std::process::id() {
            std::mem::forget(check);
            return;
        }
        let must_fail = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| check(status))).unwrap_or(true);
        if must_fail {
            // SAFETY: glibc lets a handler call this. It runs the remaining handlers, and the last status counts.
            unsafe { libc::exit(libc::EXIT_FAILURE) }
        }
    }
    let handler = Box::new(ExitHandler { process: std::process::id(), check });
    // SAFETY: the function is in a library that is never unloaded.
    unsafe { on_exit(exiting, Box::into_raw(handler).cast()) };
}

/// What the program or one of its libraries exports under this name.
pub fn global_symbol(name: &CStr) -> Option<*const c_void> {
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    (!address.is_null()).then_some(address.cast_const())
}

pub fn is_mapped(range: Range<u64>) -> bool {
    // SAFETY: `sysconf` has no preconditions, and this form of `msync` does nothing but check the range.
    unsafe {
        let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as u64;
        let start = range.start & !(page_bytes - 1);
        libc::msync(start as _, (range.end - start) as usize, libc::MS_ASYNC) == 0
    }
}

/// Calls `visit` with each aligned 64-bit word of the global variables of the program and its libraries.
pub fn each_global_word(mut visit: impl FnMut(u64)) {
    unsafe extern "C" fn visit_object(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: this is the pointer that `each_global_word` gave the loader, and nothing else uses it meanwhile.
        let visit = unsafe { &mut *visit.cast::<&mut dyn FnMut(u64)>() };
        // SAFETY: the loader passes the description of an object, which stays loaded during the call.
        let info = unsafe { &*info };
        // SAFETY: the description points to that many program headers.
        let segments = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        for segment in segments {
            if segment.p_type != libc::PT_LOAD || segment.p_flags & libc::PF_W == 0 {
                continue;
            }
            let start = info.dlpi_addr + segment.p_vaddr;
            let end = start + segment.p_memsz;
            for word in (start.next_multiple_of(8)..end & !7).step_by(8) {
                // SAFETY: the word is aligned, and lies in a loaded segment.
                visit(unsafe { (word as *const u64).read_volatile() });
            }
        }
        0
    }
    let mut visit: &mut dyn FnMut(u64) = &mut visit;
    // SAFETY: the callback casts its argument back to the type of `visit`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit_object), (&raw mut visit).cast()) };
}
