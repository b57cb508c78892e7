//! The vectorised form's coroutines under the lane scheduler.
//!
//! A program counter is a [`ResumePoint`]. Compiled code runs one region at a time, and leaves the operands of the
//! suspend point at its end in the [`SuspendRecord`] with which the warp's frame starts.

use understudy_backend::lanes::{LaneVector, lanes_of};
use understudy_ir::abi::SuspendPoint;
use understudy_ir::abi::{EXITED, ResumePoint, SuspendRecord};
use understudy_ir::{LANES, Type};

use super::executor::{Awaited, BARRIER_PREDICATE, LaneExecutor, LaneGroup, union};
use crate::exec::{ExecResult, ExecutionContext};

/// Those of a shuffle: three arguments and a result.
const MOST_OPERANDS: usize = 4;

pub struct CoroutineExecutor {
    pub entry: usize,
    pub frame_bytes: u64,
}

fn record(context: &ExecutionContext) -> *mut SuspendRecord {
    context.frame().cast()
}

fn operand(context: &ExecutionContext, index: usize, ty: Type) -> LaneVector {
    LaneVector(context.frame().wrapping_add(SuspendRecord::operand(index, ty)))
}

impl LaneExecutor for CoroutineExecutor {
    fn start(&self) -> u32 {
        ResumePoint::new(0, None).0
    }

    fn frame_bytes(&self) -> u64 {
        self.frame_bytes
    }

    fn has_fuel(&self) -> bool {
        true
    }

    fn awaited(&self, pc: u32) -> Option<Awaited> {
        match ResumePoint(pc).suspend_point()? {
            SuspendPoint::Barrier(barrier) => Some(Awaited::Barrier(barrier)),
            SuspendPoint::Collective(_) => Some(Awaited::Members),
            SuspendPoint::Poll => None,
        }
    }

    fn argument(&self, context: &ExecutionContext, _: u32, index: usize) -> LaneVector {
        // The scheduler asks only for member masks and the arguments of barriers.
        operand(context, index, if index == BARRIER_PREDICATE { Type::B1 } else { Type::B32 })
    }

    fn collective_site(&self, pc: u32) -> u32 {
        match ResumePoint(pc).suspend_point() {
            Some(SuspendPoint::Collective(site)) => site,
            _ => unreachable!("the lanes are at a warp collective"),
        }
    }

    fn after(&self, pc: u32) -> u32 {
        ResumePoint::new(ResumePoint(pc).region(), None).0
    }

    unsafe fn run(
        &mut self,
        context: &mut ExecutionContext,
        group: LaneGroup,
        _limit: u32,
        mut went: impl FnMut(LaneGroup, bool),
    ) -> ExecResult {
        // SAFETY: a prepared context has the memory that the code needs, and its frame starts with a record. The
        // arguments are those of `abi::COROUTINE_ENTRY`.
        let record = unsafe {
            (*record(context)).group_count = 0;
            context.call_compiled(self.entry, [ResumePoint(group.pc).region(), group.mask, 0])?;
            &*record(context)
        };
        let mut exited = group.mask;
        for &[pc, mask] in &record.groups[..record.group_count as usize] {
            exited &= !mask;
            went(LaneGroup { pc, mask }, ResumePoint(pc).suspend_point() == Some(SuspendPoint::Poll));
        }
        went(LaneGroup { pc: EXITED, mask: exited }, false);
        Ok(())
    }

    unsafe fn execute_collective(&self, context: &mut ExecutionContext, groups: &[LaneGroup]) -> ExecResult {
        let lanes = union(groups);
        for group in groups {
            let bound = &context.kernel().sites[self.collective_site(group.pc) as usize];
            let mut results = [0u32; LANES];
            let result = LaneVector(results.as_mut_ptr().cast());
            let operands: [LaneVector; MOST_OPERANDS] = std::array::from_fn(|index| {
                bound.site.args.get(index).map_or(result, |&ty| operand(context, index, ty))
            });
            // SAFETY: the record has every waiting lane's arguments by their types, and a collective's result is a
            // word.
            unsafe {
                context.execute(bound, lanes, &operands[..bound.site.operand_count()])?;
                for lane in lanes_of(group.mask) {
                    (*record(context)).result[lane] = results[lane];
                }
            }
        }
        Ok(())
    }

    unsafe fn set_barrier_count(&self, context: &ExecutionContext, _: LaneGroup, count: u32) {
        // SAFETY: the frame starts with a record. All the warp's lanes are at the barrier, so none has another result
        // to read.
        unsafe { (*record(context)).result = [count; LANES] }
    }
}
