//! The vectored exception handler, on Windows. It sees a fault before any handler of the program's.

use std::sync::Once;

use windows_sys::Win32::Foundation::{EXCEPTION_ACCESS_VIOLATION, EXCEPTION_IN_PAGE_ERROR, EXCEPTION_STACK_OVERFLOW};
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddVectoredExceptionHandler, EXCEPTION_CONTINUE_EXECUTION, EXCEPTION_CONTINUE_SEARCH, EXCEPTION_POINTERS,
};

use crate::exec::traps::processor;
use crate::exec::traps::recovery::{Recovery, recover, report_host_fault};

/// Makes sure that faults come to us first.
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
    match recover(registers.Rip as usize, address) {
        Some(Recovery::Retry) => {}
        Some(Recovery::Fixup(fixup)) => registers.Rip = fixup as u64,
        Some(Recovery::LeaveCompiledCode { saved_stack }) => {
            registers.Rdi = saved_stack as u64;
            registers.Rip = processor::leave_trampoline as *const () as u64;
        }
        None => {
            report_host_fault(address);
            return EXCEPTION_CONTINUE_SEARCH;
        }
    }
    EXCEPTION_CONTINUE_EXECUTION
}
