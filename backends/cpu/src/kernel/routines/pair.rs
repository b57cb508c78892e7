//! Atomic exchanges of 16 bytes, for which Rust has no type.

use understudy_backend::FaultKind;

use crate::kernel::call::Call;
use crate::kernel::guard::{can_swap_pairs, compare_and_swap_pair};
use crate::kernel::machine::Outcome;

pub(super) fn swap(call: &mut Call) -> Outcome {
    if !can_swap_pairs() {
        return Err(call.machine.fault(FaultKind::LaunchFailed, None, "needs 128-bit atomics, which this CPU lacks"));
    }
    for lane in call.lanes() {
        let address = call.arg(0, lane);
        if !address.is_multiple_of(16) {
            let what = format_args!("updated 16 bytes at a misaligned address ({address:#x})");
            return Err(call.machine.fault(FaultKind::MisalignedAddress, Some(lane), what));
        }
        let pair = |first: usize| [call.arg(first, lane), call.arg(first + 1, lane)];
        let (new, compares) = (pair(1), call.arg_count() > 3);
        let mut old = if compares { pair(3) } else { [0; 2] };
        loop {
            // SAFETY: the CPU has the instruction, the address is aligned, and the guard takes a fault.
            let found = call.machine.guard.touch(|| unsafe { compare_and_swap_pair(address as _, old, new) });
            if std::mem::replace(&mut old, found) == found || compares {
                break;
            }
        }
        call.set_result(0, lane, old[0]);
        call.set_result(1, lane, old[1]);
    }
    Ok(())
}
