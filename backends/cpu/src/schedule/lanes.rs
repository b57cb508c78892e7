//! Schedules the lanes of one warp.
//!
//! The lanes at the lowest program counter run first (min-PC scheduling), and stop when they reach that of the next
//! group. Code is numbered so that a basic block comes after those that lead to it, loops aside. So lanes that diverged
//! reconverge at the first basic block that they have in common, with no stack of reconvergence points:
//!
//! ```text
//! 0: if lane < 8    ready, as pc:lanes    runs
//! 1:     a          0:0-31                0, and diverges
//! 2: else b         1:0-7   2:8-31        1, and stops at 3, which is not below 2
//! 3: c              2:8-31  3:0-7         2, and stops at 3, where the two groups merge
//!                   3:0-31                3, for the whole warp
//! ```
//!
//! That alone would let a lane spin for ever on a lock that a later lane holds. So lanes that poll in vain *yield*:
//! they do not run again until all the warp's other lanes have had their chance, and the block's other warps too.

use smallvec::SmallVec;
use understudy_backend::lanes::lanes_of;
use understudy_ir::abi::EXITED;
use understudy_ir::{Barrier, LANES};

use super::executor::{Awaited, LaneExecutor, LaneGroup, union};
use crate::exec::{ExecResult, ExecutionContext};

/// How often lanes may poll, in ways that look like progress, before they yield all the same.
const MOST_POLLS: u32 = 4096;

/// At most one group for each program counter, the highest first.
type GroupList = SmallVec<[LaneGroup; 4]>;

#[inline(always)]
fn add(groups: &mut GroupList, group: LaneGroup) {
    if groups.last().is_none_or(|lowest| lowest.pc > group.pc) { groups.push(group) } else { merge(groups, group) }
}

fn merge(groups: &mut GroupList, group: LaneGroup) {
    let index = groups.iter().position(|other| other.pc <= group.pc).unwrap_or(groups.len());
    match groups.get_mut(index) {
        Some(same) if same.pc == group.pc => same.mask |= group.mask,
        _ => groups.insert(index, group),
    }
}

/// Each live lane is in one group of one list.
///
/// The unsafe methods need a context that is [prepared](LaneExecutor) for the executor, with this warp selected.
#[derive(Default)]
pub struct WarpScheduler {
    /// The lanes that have not exited.
    pub live: u32,
    ready: GroupList,
    yielded: GroupList,
    /// Waiting for the rest of their members.
    at_collective: GroupList,
    pub at_barrier: GroupList,
    last_poll: LaneGroup,
    /// Since the warp last resumed its yielded lanes.
    polls: u32,
}

impl WarpScheduler {
    /// Makes it a new warp, in place: moving one costs as much as a short kernel's work for it.
    #[inline]
    pub fn restart(&mut self, start: u32, lanes: u32) {
        // Only a block that faulted or was cancelled leaves lanes behind.
        if self.live != 0 {
            *self = WarpScheduler::default();
        }
        self.live = lanes;
        self.forget_polls();
        self.make_ready(start, lanes);
    }

    #[inline(always)]
    fn forget_polls(&mut self) {
        self.last_poll = LaneGroup::default();
        self.polls = 0;
    }

    #[inline(always)]
    fn make_ready(&mut self, pc: u32, mask: u32) {
        if pc == EXITED { self.live &= !mask } else { add(&mut self.ready, LaneGroup { pc, mask }) }
    }

    /// Runs until every lane has exited, has yielded, or waits. Gives false if the fuel ran out first.
    ///
    /// # Safety
    /// The context must be prepared, with this warp selected.
    #[inline]
    pub unsafe fn run(&mut self, context: &mut ExecutionContext, executor: &mut impl LaneExecutor) -> ExecResult<bool> {
        // SAFETY: the context stays prepared and this warp selected, and the lists say where each lane is.
        unsafe {
            while executor.has_fuel() {
                let Some(group) = self.ready.pop() else {
                    if self.at_collective.is_empty() || !self.yielded.is_empty() {
                        return Ok(true);
                    }
                    self.release_stranded(context, executor)?;
                    continue;
                };
                let live_before = self.live;
                match executor.awaited(group.pc) {
                    Some(Awaited::Barrier(_)) => add(&mut self.at_barrier, group),
                    Some(Awaited::Members | Awaited::Warp) => {
                        add(&mut self.at_collective, group);
                        self.release_complete(context, executor)?;
                    }
                    None if context.launch().is_cancelled() => *self = WarpScheduler::default(),
                    None => self.run_group(context, executor, group)?,
                }
                // A collective does not wait for members that have exited.
                if self.live != live_before && !self.at_collective.is_empty() {
                    self.release_complete(context, executor)?;
                }
            }
        }
        Ok(false)
    }

    /// Makes yielded lanes ready for the next [`WarpScheduler::run`]. Gives whether there were any.
    #[inline]
    pub fn resume_yielded(&mut self) -> bool {
        let any = !self.yielded.is_empty();
        if any {
            std::mem::swap(&mut self.ready, &mut self.yielded);
            self.forget_polls();
        }
        any
    }

    unsafe fn run_group(
        &mut self,
        context: &mut ExecutionContext,
        executor: &mut impl LaneExecutor,
        group: LaneGroup,
    ) -> ExecResult {
        let limit = self.ready.last().map_or(EXITED, |next| next.pc);
        let went = |group: LaneGroup, polls: bool| {
            if polls && self.should_yield(group) {
                add(&mut self.yielded, group);
            } else {
                self.make_ready(group.pc, group.mask);
            }
        };
        // SAFETY: the context is prepared, and the group has just come off the ready list.
        unsafe { executor.run(context, group, limit, went) }
    }

    /// A loop that loses a lane each time round is making progress. It does not yield, so that the warp stays together.
    fn should_yield(&mut self, group: LaneGroup) -> bool {
        let is_repeat = self.last_poll == group;
        self.last_poll = group;
        self.polls += 1;
        is_repeat || self.polls > MOST_POLLS
    }

    /// Executes the collectives whose members have all arrived or exited.
    unsafe fn release_complete(&mut self, context: &mut ExecutionContext, executor: &impl LaneExecutor) -> ExecResult {
        let arrived = union(&self.at_collective);
        let is_converged = arrived == self.live && self.at_collective.len() == 1;
        // SAFETY: the context is prepared with this warp selected, and the lanes are among those that have arrived.
        unsafe {
            let complete = if is_converged { arrived } else { self.complete_lanes(context, executor, arrived) };
            if complete == 0 { Ok(()) } else { self.release(context, executor, complete) }
        }
    }

    /// Those of the `arrived` lanes whose live members have all arrived too, with the same member mask.
    unsafe fn complete_lanes(&self, context: &ExecutionContext, executor: &impl LaneExecutor, arrived: u32) -> u32 {
        let mut members = [u32::MAX; LANES];
        for group in &self.at_collective {
            if executor.awaited(group.pc) == Some(Awaited::Members) {
                // SAFETY: the first argument of such a collective is its member mask, a `B32`.
                let masks = unsafe { executor.argument(context, group.pc, 0).lanes::<u32>() };
                for lane in lanes_of(group.mask) {
                    members[lane] = masks[lane];
                }
            }
        }
        let mut complete = 0;
        let mut undecided = arrived;
        while let Some(lane) = lanes_of(undecided).next() {
            let has_same_mask = |&other: &usize| members[other] == members[lane];
            let agreeing = lanes_of(undecided).filter(has_same_mask).fold(0, |lanes, other| lanes | 1 << other);
            undecided &= !agreeing;
            if members[lane] & self.live & !agreeing == 0 {
                complete |= agreeing;
            }
        }
        complete
    }

    /// Executes the collectives whose other members wait elsewhere, which means that a member mask was wrong. Hardware
    /// that has not split the warp goes on with the lanes that are there, and so does the vectorised form.
    unsafe fn release_stranded(&mut self, context: &mut ExecutionContext, executor: &impl LaneExecutor) -> ExecResult {
        if let Some(group) = self.at_collective.last() {
            let line = context.kernel().sites[executor.collective_site(group.pc) as usize].site.line;
            context.hook(|hooks, warp| hooks.lanes_stranded(warp, group.mask, line));
        }
        // SAFETY: the context is prepared, with this warp selected.
        unsafe { self.release(context, executor, u32::MAX) }
    }

    /// Executes the collectives at which `lanes` wait, and makes those lanes ready.
    unsafe fn release(
        &mut self,
        context: &mut ExecutionContext,
        executor: &impl LaneExecutor,
        lanes: u32,
    ) -> ExecResult {
        let mut released = GroupList::new();
        self.at_collective.retain(|group| {
            if group.mask & lanes != 0 {
                released.push(LaneGroup { pc: group.pc, mask: group.mask & lanes });
            }
            group.mask &= !lanes;
            group.mask != 0
        });
        // SAFETY: the context is prepared, and the groups come from the list of those at collectives.
        unsafe { executor.execute_collective(context, &released) }?;
        for group in &released {
            self.make_ready(executor.after(group.pc), group.mask);
        }
        Ok(())
    }

    /// Makes the lanes that are at a barrier ready, giving `count` to those that asked for it.
    ///
    /// # Safety
    /// The context must be prepared, with this warp selected, and all its live lanes must be at the barrier.
    #[inline]
    pub unsafe fn pass_barrier(&mut self, context: &ExecutionContext, executor: &impl LaneExecutor, count: u32) {
        while let Some(group) = self.at_barrier.pop() {
            if executor.awaited(group.pc) == Some(Awaited::Barrier(Barrier::Count)) {
                // SAFETY: the context is prepared, and no lane has run since all came to the barrier.
                unsafe { executor.set_barrier_count(context, group, count) };
            }
            self.make_ready(executor.after(group.pc), group.mask);
        }
    }
}
