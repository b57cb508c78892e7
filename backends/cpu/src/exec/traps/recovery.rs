//! Decides, for the fault handler of any system, whether a fault is a kernel's and how to go on.

use understudy_backend::hooks;

use super::fixups::{self, BadAddress};
use super::scope;

/// How the handler must change the registers of the interrupted thread.
pub enum Recovery {
    /// Go on at this instruction.
    Fixup(usize),
    /// Go on at `leave_trampoline`, with this argument.
    LeaveCompiledCode { saved_stack: usize },
}

/// `None` if the fault of the instruction at `pc` is not a kernel's.
pub fn recover(pc: usize, address: u64) -> Option<Recovery> {
    let recovery = match fixups::find(pc) {
        Some(fixup) => Recovery::Fixup(fixup),
        None => Recovery::LeaveCompiledCode { saved_stack: scope::saved_stack_for(pc)? },
    };
    BadAddress(address).record();
    Some(recovery)
}

/// Tells the sanitizer of a fault in the program's own code.
pub fn report_host_fault(address: u64) {
    if let Some(hooks) = hooks::installed() {
        hooks.host_faulted(address);
    }
}
