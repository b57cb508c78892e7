//! What the sanitizer needs from Windows.

use std::ffi::{CStr, c_void};

pub use understudy_windows::is_mapped;
use understudy_windows::{Module, at_exit_with_status, region_at};
use windows_sys::Win32::System::Memory::{PAGE_READWRITE, PAGE_WRITECOPY};

use super::ExitCheck;

/// Has `check` run when this process exits.
pub fn at_exit(check: ExitCheck) {
    struct SendCheck(ExitCheck);
    // SAFETY: an exit check holds only the driver's state, which every thread uses.
    unsafe impl Send for SendCheck {}

    let check = SendCheck(check);
    at_exit_with_status(move |status| {
        // Naming the whole wrapper makes the closure capture that, and not just the field, which is not `Send`.
        let wrapper = check;
        if (wrapper.0)(status as i32) { 1 } else { status }
    });
}

/// What the program or one of its libraries exports under this name.
pub fn global_symbol(name: &CStr) -> Option<*const c_void> {
    Module::all().iter().find_map(|module| module.symbol(name)).map(<*mut c_void>::cast_const)
}

/// Calls `visit` with each aligned 64-bit word of the global variables of the program and its libraries.
pub fn each_global_word(mut visit: impl FnMut(u64)) {
    for module in Module::all() {
        let mut rest = module.addresses();
        while let Some((pages, facts)) = region_at(rest.start).filter(|_| !rest.is_empty()) {
            rest.start = pages.end;
            if [PAGE_READWRITE, PAGE_WRITECOPY].contains(&facts.Protect) {
                for word in pages.step_by(8) {
                    // SAFETY: the pages are readable, and their module stays loaded meanwhile.
                    visit(unsafe { (word as *const u64).read_volatile() });
                }
            }
        }
    }
}
