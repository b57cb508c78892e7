//! The vectored exception handler, on Windows. It sees a fault before any handler of the program's.

use std::sync::Once;

use windows_sys::Win32::Foundation::{EXCEPTION_ACCESS_VIOLATION, EXCEPTION_IN_PAGE_ERROR, EXCEPTION_STACK_OVERFLOW};
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddVectoredExceptionHandler, EXCEPTION_CONTINUE_EXECUTION, EXCEPTION_CONTINUE_SEARCH, EXCEPTION_POINTERS,
};

use crate::kernel::guard::{claim, processor, unclaimed};

pub fn install() {
    static INSTALLED: Once = Once::new();
    // SAFETY: the function is in a library that is never unloaded once it has started.
    INSTALLED.call_once(|| _ = unsafe { AddVectoredExceptionHandler(1, Some(handle)) });
}

unsafe extern "system" fn handle(exception: *mut EXCEPTION_POINTERS) -> i32 {
    // SAFETY: the system passes valid structures, which are ours to change until we return.
    let (record, registers) = unsafe { (&*(*exception).ExceptionRecord, &mut *(*exception).ContextRecord) };
    if ![EXCEPTION_ACCESS_VIOLATION, EXCEPTION_IN_PAGE_ERROR, EXCEPTION_STACK_OVERFLOW].contains(&record.ExceptionCode)
    {
        return EXCEPTION_CONTINUE_SEARCH;
    }
    let address = record.ExceptionInformation[1] as u64;
    let Some(guard) = claim(registers.Rip as usize, address) else {
        unclaimed(address);
        return EXCEPTION_CONTINUE_SEARCH;
    };
    (registers.Rip, registers.Rdi) = (processor::escape as *const () as u64, guard as u64);
    EXCEPTION_CONTINUE_EXECUTION
}
