//! Schedules the warps of one block, round robin, and keeps its barriers.
//!
//! Each warp runs until all its lanes have exited, wait at a barrier, or have yielded from polling. A block whose warps
//! do nothing but poll is handed back, to be parked. A set of warps is a `u32`, like a set of lanes.

use understudy_backend::FaultKind;
use understudy_backend::lanes::lanes_of;
use understudy_ir::{Barrier, LANES};

use super::executor::{Awaited, BARRIER_NUMBER, BARRIER_PREDICATE, BARRIER_THREADS, LaneExecutor};
use super::lanes::WarpScheduler;
use crate::exec::{ExecResult, ExecutionContext};
use crate::shuffle;

/// How many barriers a block has.
const BARRIERS: usize = 16;
/// After this many rounds in which lanes yielded and none exited, the block is probably waiting for another.
const IDLE_ROUNDS: u32 = 16;
/// A block has this many more before it is first parked. The block that it waits for is often running on another core.
const GRACE_ROUNDS: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StopReason {
    /// Every thread has exited, or the launch was cancelled.
    Finished,
    /// It should be parked.
    Polling,
    OutOfFuel,
}

#[derive(Clone, Copy, Default)]
struct BarrierState {
    /// In warps, as the hardware counts. 0 is all that have not exited.
    expected: u32,
    arrived: u32,
    /// The set of warps that wait.
    waiting: u32,
    /// For [`Barrier::Count`].
    count: u32,
}

/// The order in which warps run, once each in every round.
#[derive(Clone, Copy, Default)]
struct WarpOrder {
    /// The set of warps that may yet run in this round.
    remaining: u32,
    /// Under `--schedule`, what picks the next. Otherwise they run in the order of their numbers.
    seed: Option<u64>,
}

impl WarpOrder {
    /// `None` at the end of a round. It gives the same warp again until that has [run](WarpOrder::has_run).
    #[inline(always)]
    fn next(&self, runnable: u32) -> Option<u32> {
        match (runnable & self.remaining, self.seed) {
            (0, _) => None,
            (candidates, None) => Some(candidates.trailing_zeros()),
            (candidates, Some(seed)) => Some(shuffle::pick(seed, candidates)),
        }
    }

    #[inline(always)]
    fn has_run(&mut self, warp: u32) {
        match &mut self.seed {
            None => self.remaining = u32::MAX << warp << 1,
            Some(seed) => {
                *seed = shuffle::mix(*seed, 0);
                self.remaining &= !(1 << warp);
            }
        }
    }
}

/// Its unsafe methods need a context that is [prepared](LaneExecutor) for the executor.
#[derive(Default)]
pub struct BlockScheduler {
    warps: Vec<WarpScheduler>,
    barriers: [BarrierState; BARRIERS],
    /// The set of warps that have lanes left.
    live: u32,
    /// The set of warps that wait at a barrier.
    waiting: u32,
    order: WarpOrder,
    /// How many more idle rounds it takes to park the block.
    rounds_until_parked: u32,
    /// Whether lanes have yielded in this round.
    any_yielded: bool,
    /// The address of the first warp's frame.
    frames: u64,
}

impl BlockScheduler {
    /// Makes it that of a new block, keeping its memory.
    pub fn start(&mut self, executor: &impl LaneExecutor, threads: u32, frames: u64, seed: Option<u64>) {
        let warps = threads.div_ceil(LANES as u32);
        self.warps.resize_with(warps as usize, WarpScheduler::default);
        for (number, warp) in (0..).zip(&mut self.warps) {
            let lanes = (threads - number * LANES as u32).min(LANES as u32);
            warp.restart(executor.start(), lowest_bits(lanes));
        }
        self.barriers = Default::default();
        self.live = lowest_bits(warps);
        self.waiting = 0;
        self.order = WarpOrder { remaining: u32::MAX, seed };
        self.rounds_until_parked = IDLE_ROUNDS + GRACE_ROUNDS;
        self.any_yielded = false;
        self.frames = frames;
    }

    /// # Safety
    /// The context must be [prepared](LaneExecutor), with the memory that this block started with. The executor must
    /// have the program counters and frames of the one that it started with.
    pub unsafe fn run(
        &mut self,
        context: &mut ExecutionContext,
        executor: &mut impl LaneExecutor,
    ) -> ExecResult<StopReason> {
        while self.live != 0 && !context.launch().is_cancelled() {
            let runnable = self.live & !self.waiting;
            if runnable == 0 {
                context.hook(|hooks, warp| hooks.deadlocked(warp));
                let cause = "is deadlocked: its threads wait at barriers that can never be complete";
                return Err(context.fault(FaultKind::LaunchFailed, None, cause));
            }
            let Some(number) = self.order.next(runnable) else {
                if self.end_round() {
                    return Ok(StopReason::Polling);
                }
                continue;
            };
            // SAFETY: the context is prepared.
            if !unsafe { self.run_warp(context, executor, number) }? {
                return Ok(StopReason::OutOfFuel);
            }
            self.order.has_run(number);
        }
        Ok(StopReason::Finished)
    }

    /// Gives whether the block should be parked.
    #[inline(always)]
    fn end_round(&mut self) -> bool {
        self.order.remaining = u32::MAX;
        if std::mem::take(&mut self.any_yielded) {
            self.rounds_until_parked -= 1;
        }
        let should_park = self.rounds_until_parked == 0;
        if should_park {
            self.rounds_until_parked = IDLE_ROUNDS;
        }
        should_park
    }

    /// Gives false if the fuel ran out.
    #[inline(always)]
    unsafe fn run_warp(
        &mut self,
        context: &mut ExecutionContext,
        executor: &mut impl LaneExecutor,
        number: u32,
    ) -> ExecResult<bool> {
        self.select(context, executor, number);
        let warp = &mut self.warps[number as usize];
        let live_before = warp.live;
        // SAFETY: the context is prepared, and this warp has just been selected. Once it has run, its live lanes have
        // either yielded or are all at barriers.
        unsafe {
            if !warp.run(context, executor)? {
                return Ok(false);
            }
            if warp.live != live_before {
                self.rounds_until_parked = self.rounds_until_parked.max(IDLE_ROUNDS);
            }
            if warp.resume_yielded() {
                self.any_yielded = true;
            } else if warp.live != 0 {
                self.arrive(context, executor, number)?;
            } else {
                self.live &= !(1 << number);
                if self.waiting != 0 {
                    for barrier in 0..BARRIERS {
                        self.release_if_complete(context, executor, barrier);
                    }
                }
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn select(&self, context: &mut ExecutionContext, executor: &impl LaneExecutor, warp: u32) {
        context.select_warp(warp, self.frames + u64::from(warp) * executor.frame_bytes());
    }

    /// Counts the selected warp, all of whose live lanes are at barrier instructions, as arrived.
    unsafe fn arrive(
        &mut self,
        context: &mut ExecutionContext,
        executor: &impl LaneExecutor,
        number: u32,
    ) -> ExecResult {
        let warp = &mut self.warps[number as usize];
        let mut agreed_id = None;
        let mut waits = false;
        for group in &warp.at_barrier {
            let Some(Awaited::Barrier(kind)) = executor.awaited(group.pc) else {
                unreachable!("the group is at a barrier")
            };
            let lane = group.mask.trailing_zeros() as usize;
            let argument = |index: usize| executor.argument(context, group.pc, index);
            // SAFETY: the verifier has checked that these two arguments are `B32`s.
            let word = |index: usize| unsafe { argument(index).lanes::<u32>()[lane] };
            let id = word(BARRIER_NUMBER) as usize;
            if *agreed_id.get_or_insert(id) != id || id >= BARRIERS {
                let cause = format_args!("used barrier {id}: a warp must agree on one, below {BARRIERS}");
                return Err(context.fault(FaultKind::IllegalInstruction, Some(lane), cause));
            }
            let barrier = &mut self.barriers[id];
            barrier.expected = word(BARRIER_THREADS).div_ceil(LANES as u32);
            waits |= kind != Barrier::Arrive;
            if kind == Barrier::Count {
                // SAFETY: the verifier has checked that this kind has a third argument, a `B1`.
                barrier.count += (unsafe { argument(BARRIER_PREDICATE).predicates() } & group.mask).count_ones();
            }
        }
        let Some(id) = agreed_id else { return Ok(()) };
        self.barriers[id].arrived += 1;
        // SAFETY: the context is prepared, and the warp is selected with all its live lanes at the barrier.
        unsafe {
            if waits {
                self.barriers[id].waiting |= 1 << number;
                self.waiting |= 1 << number;
            } else {
                warp.pass_barrier(context, executor, 0);
            }
            self.release_if_complete(context, executor, id);
        }
        Ok(())
    }

    /// Warps that have exited count as arrived.
    unsafe fn release_if_complete(&mut self, context: &mut ExecutionContext, executor: &impl LaneExecutor, id: usize) {
        let barrier = self.barriers[id];
        let is_everyone = barrier.waiting == self.live;
        let is_complete = is_everyone || (barrier.expected != 0 && barrier.arrived >= barrier.expected);
        if barrier.arrived == 0 || !is_complete {
            return;
        }
        self.barriers[id] = BarrierState::default();
        self.waiting &= !barrier.waiting;
        context.hook(|hooks, warp| hooks.barrier_released(warp, barrier.waiting, is_everyone));
        for warp in lanes_of(barrier.waiting) {
            self.select(context, executor, warp as u32);
            // SAFETY: the context is prepared, and this warp, which waits at the barrier, has just been selected.
            unsafe { self.warps[warp].pass_barrier(context, executor, barrier.count) };
        }
    }
}

/// The set of the first `count`, which is from 1 to 32.
fn lowest_bits(count: u32) -> u32 {
    u32::MAX >> (u32::BITS - count)
}
