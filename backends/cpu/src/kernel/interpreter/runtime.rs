//! The steps that ask the runtime: for what the launch gives each thread, and to execute a site.

use std::sync::atomic::{Ordering, fence};

use smallvec::SmallVec;
use understudy_ir::{Op, Special};

use super::WaitKind;
use super::step::{Handler, Operand, Running, Step, Versions, vectorised};
use crate::kernel::row::Row;
use crate::kernel::site::Site;

pub const FENCE: Versions<Handler> = Versions::same(|_, _| fence(Ordering::SeqCst));

/// The step's immediate is where the site's operands start among the program's.
pub const SITE: Versions<Handler> = Versions::same(|step, warp| {
    let site = &warp.machine.sites[step.access.site as usize];
    // SAFETY: the decoder put rows of the site's types there.
    unsafe { execute(site, &warp.program.site_operands[step.immediate as usize..][..site.rows()], warp) }
});

/// A wait for lanes that are all here. The step's immediate is its program counter.
pub const COLLECTIVE: Versions<Handler> = Versions::same(|step, warp| {
    let wait = warp.program.wait(step.immediate as u32).expect("the step's block is a wait");
    let (WaitKind::Lanes(site) | WaitKind::Warp(site)) = &wait.kind else { unreachable!("a barrier has no step") };
    // SAFETY: the wait's operands are rows of its site's types.
    unsafe { execute(site, &wait.operands, warp) }
});

#[inline(always)]
unsafe fn execute(site: &Site, operands: &[Operand], warp: &mut Running) {
    let row = |&operand| warp.areas.row(operand);
    // SAFETY: the caller's promise, and a handler's that the guard is running.
    unsafe {
        let outcome = match operands {
            [a, b] => site.execute(warp.machine, warp.mask, &[a, b].map(row)),
            [a, b, c] => site.execute(warp.machine, warp.mask, &[a, b, c].map(row)),
            _ => site.execute(warp.machine, warp.mask, &operands.iter().map(row).collect::<SmallVec<[Row; 32]>>()),
        };
        warp.expect(outcome);
    }
}

/// An operation that has no arguments. The step's immediate is its place among the program's sources.
pub fn source() -> Versions<Handler> {
    vectorised!(|step: &Step, warp: &mut Running| {
        let ((op, ty), to) = (warp.program.sources[step.immediate as usize], warp.areas.row(step.rows[0]));
        match op {
            Op::Special(Special::Lane) => *to.lanes_mut() = std::array::from_fn(|lane| lane as u32),
            Op::Special(Special::LocalBase) => {
                *to.lanes_mut() = std::array::from_fn(|lane| warp.machine.local_base(lane));
            }
            Op::ActiveMask => to.splat(ty, warp.mask.into()),
            _ => to.splat(ty, warp.machine.uniform(op, ty.bytes() as usize)),
        }
    })
}
