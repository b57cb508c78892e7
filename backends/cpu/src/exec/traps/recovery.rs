//! Decides, for the fault handler of any system, whether a fault is a kernel's and how to go on.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use understudy_backend::hooks;
use understudy_options::message::say;

use super::fixups::{self, BadAddress};
use super::{scope, write_wait};

/// The addresses that the program has for device memory.
static DEVICE_ADDRESSES: OnceLock<Range<u64>> = OnceLock::new();

/// How the handler must change the registers of the interrupted thread.
pub enum Recovery {
    /// Not at all: the instruction is to be tried again.
    Retry,
    /// Go on at this instruction.
    Fixup(usize),
    /// Go on at `leave_trampoline`, with this argument.
    LeaveCompiledCode { saved_stack: usize },
}

/// Has the handler explain the program's faults at these addresses. Only the first call counts.
pub fn explain_faults_in(device_addresses: Range<u64>) {
    DEVICE_ADDRESSES.get_or_init(|| device_addresses);
}

/// `None` if the fault of the instruction at `pc` is the program's own.
pub fn recover(pc: usize, address: u64) -> Option<Recovery> {
    if write_wait::should_retry() {
        return Some(Recovery::Retry);
    }
    let recovery = match fixups::find(pc) {
        Some(fixup) => Recovery::Fixup(fixup),
        None => Recovery::LeaveCompiledCode { saved_stack: scope::saved_stack_for(pc)? },
    };
    BadAddress(address).record();
    Some(recovery)
}

/// Says why the program's own code has faulted, if it has used a device pointer.
pub fn report_host_fault(address: u64) {
    static HAS_EXPLAINED: AtomicBool = AtomicBool::new(false);
    if !DEVICE_ADDRESSES.get().is_some_and(|addresses| addresses.contains(&address)) {
        return;
    }
    let is_finding = hooks::installed().is_some_and(|hooks| hooks.host_faulted(address));
    if !is_finding && !HAS_EXPLAINED.swap(true, Ordering::Relaxed) {
        say(format_args!("host code has dereferenced the device pointer {address:#x}, which crashes with a GPU too"));
    }
}
