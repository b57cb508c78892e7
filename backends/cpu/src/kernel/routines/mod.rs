//! The device's runtime library: what [`Routine`] names, for both engines.

use understudy_backend::FaultKind;
use understudy_ir::Routine;

use super::call::Call;
use super::machine::Outcome;

/// What the kernels of one device share.
#[derive(Default)]
pub struct Services {}

pub(super) fn call(routine: Routine, call: &mut Call) -> Outcome {
    let _ = (call.machine.services, Call::arg, Call::set_result, Call::read);
    Err(call.machine.fault(FaultKind::IllegalInstruction, call.lanes().next(), format_args!("needs {routine:?}")))
}
