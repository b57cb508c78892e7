//! What the lane scheduler needs of the code that it drives.

use understudy_backend::lanes::LaneVector;
use understudy_ir::Barrier;

use crate::exec::{ExecResult, ExecutionContext};

/// Lanes of a warp that are at the same program counter.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LaneGroup {
    pub pc: u32,
    pub mask: u32,
}

/// For whom the lanes at a suspend point wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    /// The member mask, which is the first argument.
    Members,
    /// Every lane of the warp that has not exited.
    Warp,
    /// Its arguments are those named below.
    Barrier(Barrier),
}

/// The indices of a barrier's arguments.
pub const BARRIER_NUMBER: usize = 0;
pub const BARRIER_THREADS: usize = 1;
/// Only [`Barrier::Count`] has this.
pub const BARRIER_PREDICATE: usize = 2;

/// Runs the code between suspend points.
///
/// The unsafe methods need a *prepared context*: one for this executor's kernel and compiled code, with the frames and
/// scratch memory that those need, in which the warp of the lanes is selected.
pub trait LaneExecutor {
    /// The program counter at which threads start.
    fn start(&self) -> u32;

    /// The size of a warp's frame.
    fn frame_bytes(&self) -> u64;

    /// False when the scheduler should stop, so that its caller can look for faster code.
    fn has_fuel(&self) -> bool;

    /// For whom lanes at `pc` wait. `None` if they can run.
    fn awaited(&self, pc: u32) -> Option<Awaited>;

    /// An argument of the suspend point at `pc`, in the selected warp.
    fn argument(&self, context: &ExecutionContext, pc: u32, index: usize) -> LaneVector;

    /// The call site of the warp collective at `pc`.
    fn collective_site(&self, pc: u32) -> u32;

    /// Where lanes resume after the suspend point at `pc`.
    fn after(&self, pc: u32) -> u32;

    /// Runs the group, stopping at `limit` if it can. Tells `went` where its lanes went, and whether they did so to
    /// poll.
    ///
    /// # Safety
    /// The context must be prepared, and the lanes must be at that program counter.
    unsafe fn run(
        &mut self,
        context: &mut ExecutionContext,
        group: LaneGroup,
        limit: u32,
        went: impl FnMut(LaneGroup, bool),
    ) -> ExecResult;

    /// Executes the warp collectives at which these groups wait, as one: a member may be at any of them.
    ///
    /// # Safety
    /// The context must be prepared, and the lanes must be at those program counters.
    unsafe fn execute_collective(&self, context: &mut ExecutionContext, groups: &[LaneGroup]) -> ExecResult;

    /// Gives the group the result of the counting barrier at which it waits.
    ///
    /// # Safety
    /// The context must be prepared, and all the warp's live lanes must be at that barrier.
    unsafe fn set_barrier_count(&self, context: &ExecutionContext, group: LaneGroup, count: u32);
}

/// The lanes of all these groups.
#[inline(always)]
pub fn union(groups: &[LaneGroup]) -> u32 {
    groups.iter().fold(0, |lanes, group| lanes | group.mask)
}
