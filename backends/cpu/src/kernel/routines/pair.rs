//! Atomic exchanges of 16 bytes, for which Rust has no type.

use std::arch::asm;

use understudy_backend::FaultKind;

use crate::kernel::call::Call;
use crate::kernel::machine::Outcome;

/// The low half, then the high one.
type Pair = [u64; 2];

/// Gives what was there. The standard library's intrinsic would call `libatomic`, which we do not link.
///
/// # Safety
/// The CPU must have the instruction, and `address` must be aligned and used under the guard.
unsafe fn compare_and_swap(address: u64, [mut low, mut high]: Pair, new: Pair) -> Pair {
    // SAFETY: the caller's promise. `rbx` cannot be an operand, so it is borrowed and put back.
    unsafe {
        asm!(
            "xchg rsi, rbx",
            "lock cmpxchg16b [rdi]",
            "mov rbx, rsi",
            in("rdi") address,
            inout("rsi") new[0] => _,
            in("rcx") new[1],
            inout("rax") low,
            inout("rdx") high,
            options(nostack),
        );
    }
    [low, high]
}

pub(super) fn swap(call: &mut Call) -> Outcome {
    if !is_x86_feature_detected!("cmpxchg16b") {
        return Err(call.machine.fault(FaultKind::LaunchFailed, None, "needs 128-bit atomics, which this CPU lacks"));
    }
    for lane in call.lanes() {
        let address = call.arg(0, lane);
        if !address.is_multiple_of(16) {
            let what = format_args!("updated 16 bytes at a misaligned address ({address:#x})");
            return Err(call.machine.fault(FaultKind::MisalignedAddress, Some(lane), what));
        }
        let pair = |first: usize| [call.arg(first, lane), call.arg(first + 1, lane)];
        let (new, compares) = (pair(1), call.args() > 3);
        let mut old = if compares { pair(3) } else { [0; 2] };
        loop {
            // SAFETY: the CPU has the instruction, the address is aligned, and the guard takes a fault.
            let found = call.machine.guard.touch(|| unsafe { compare_and_swap(address, old, new) });
            if std::mem::replace(&mut old, found) == found || compares {
                break;
            }
        }
        call.set_result(0, lane, old[0]);
        call.set_result(1, lane, old[1]);
    }
    Ok(())
}
