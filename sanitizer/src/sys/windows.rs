//! What the sanitizer needs from Windows.

use std::ffi::{CStr, c_void};

pub use understudy_windows::is_mapped;
use understudy_windows::{Module, judge_exit, region_at};
use windows_sys::Win32::System::Memory::{PAGE_READWRITE, PAGE_WRITECOPY};

use super::Verdict;

/// Has `verdict` run when this process exits.
pub fn at_exit(verdict: Verdict) {
    struct ForAnyThread(Verdict);
    // SAFETY: a verdict holds only the driver's state, which every thread uses.
    unsafe impl Send for ForAnyThread {}

    let verdict = ForAnyThread(verdict);
    judge_exit(move |status| if ({ verdict }.0)(status as i32) { 1 } else { status });
}

/// What the program or one of its libraries exports under this name.
pub fn global_symbol(name: &CStr) -> Option<*const c_void> {
    Module::all().iter().find_map(|module| module.symbol(name)).map(<*mut c_void>::cast_const)
}

/// Calls `visit` with each word of the variables of the program and its libraries.
pub fn each_global_word(mut visit: impl FnMut(u64)) {
    for module in Module::all() {
        let mut rest = module.addresses();
        while let Some((pages, facts)) = region_at(rest.start).filter(|_| !rest.is_empty()) {
            rest.start = pages.end;
            if [PAGE_READWRITE, PAGE_WRITECOPY].contains(&facts.Protect) {
                // SAFETY: the pages are readable, and their module stays loaded meanwhile.
                pages.step_by(8).for_each(|word| visit(unsafe { (word as *const u64).read_volatile() }));
            }
        }
    }
}
