//! The micro-ops that ask the runtime: to execute a call site, or for what the launch gives each thread.

use std::sync::atomic::{Ordering, fence};

use smallvec::SmallVec;
use understudy_backend::lanes::LaneVector;
use understudy_ir::{Op, Special};

use super::micro_op::{Activation, Handler, MicroOp};
use super::multiversion::{Multiversioned, multiversion};
use crate::exec::ExecResult;

pub const FENCE: Multiversioned<Handler> = Multiversioned::same(|_, _| {
    fence(Ordering::SeqCst);
    Ok(())
});

/// The immediate is where the site's operands start in the side table.
pub const CALL_SITE: Multiversioned<Handler> = Multiversioned::same(call_site);

/// A [`Handler`].
unsafe fn call_site(micro_op: &MicroOp, activation: &mut Activation) -> ExecResult {
    let Activation { areas, mask, context, tables } = activation;
    let bound = &context.kernel().sites[micro_op.access.site as usize];
    let operands = &tables.site_operands[micro_op.immediate as usize..][..bound.site.operand_count()];
    let vector = |&operand| areas.vector(operand);
    // SAFETY: the decoder listed vectors of the site's types there, and gave the results vectors of their own.
    unsafe {
        match operands {
            [a, b] => context.execute(bound, *mask, &[a, b].map(vector)),
            [a, b, c] => context.execute(bound, *mask, &[a, b, c].map(vector)),
            _ => context.execute(bound, *mask, &operands.iter().map(vector).collect::<SmallVec<[LaneVector; 32]>>()),
        }
    }
}

/// An operation that has no arguments. The immediate is its index in the side table.
pub fn source() -> Multiversioned<Handler> {
    multiversion!(|micro_op: &MicroOp, activation: &mut Activation| -> ExecResult {
        let (op, ty) = activation.tables.sources[micro_op.immediate as usize];
        let to = activation.areas.vector(micro_op.operands[0]);
        match op {
            Op::Special(Special::Lane) => *to.lanes_mut() = std::array::from_fn(|lane| lane as u32),
            Op::Special(Special::LocalBase) => {
                *to.lanes_mut() = std::array::from_fn(|lane| activation.context.local_base(lane));
            }
            Op::ActiveMask => to.splat(ty, activation.mask.into()),
            _ => to.splat(ty, activation.context.uniform(op, ty.bytes() as usize)),
        }
        Ok(())
    })
}
