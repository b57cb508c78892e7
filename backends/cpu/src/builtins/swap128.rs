//! `atom.exch.b128` and `atom.cas.b128`.

use understudy_backend::FaultKind;
use understudy_backend::lanes::Operands;

use crate::exec::traps::access::{self, Bits128};
use crate::exec::{AddressUse, CallSite, ExecResult, ExecutionContext};

/// The arguments are the address and the two halves of the new value, and for a compare-and-swap those of the expected
/// one.
///
/// # Safety
/// The addresses must be the kernel's to write through.
pub unsafe fn swap(context: &ExecutionContext, site: &CallSite, operands: &mut Operands) -> ExecResult {
    if !access::can_swap_128() {
        return Err(context.fault(FaultKind::LaunchFailed, None, "needs 128-bit atomics, which this CPU lacks"));
    }
    let effect = site.access.expect("the site is an access");
    let how = AddressUse { space: effect.space, action: effect.action, bytes: size_of::<Bits128>() as u64 };
    let compares = operands.arg_count() > 3;
    for lane in operands.lanes() {
        let address = operands.arg(0, lane);
        if !address.is_multiple_of(size_of::<Bits128>() as u64) {
            let cause = format_args!("updated 16 bytes at a misaligned address ({address:#x})");
            return Err(context.fault(FaultKind::MisalignedAddress, Some(lane), cause));
        }
        let address = context.host_address(address, how, lane)?;
        let value = |first: usize| [operands.arg(first, lane), operands.arg(first + 1, lane)];
        let new = value(1);
        // An exchange guesses, and tries again with what it finds.
        let mut expected = if compares { value(3) } else { [0; 2] };
        let [low, high] = loop {
            // SAFETY: the CPU has the instruction, and the address is aligned and may be written.
            let found = unsafe { access::compare_and_swap_128(address as _, expected, new) };
            let found = found.map_err(|address| context.bad_address(address))?;
            if compares || found == expected {
                break found;
            }
            expected = found;
        };
        operands.set_result(0, lane, low);
        operands.set_result(1, lane, high);
    }
    Ok(())
}
