//! Runs one block whose warps cannot keep step, keeping PTX's promise that every thread makes progress.
//!
//! Warps take turns, each until all its lanes have exited, wait at a barrier, or rest from polling. A block whose warps
//! only poll is handed back to be parked. Invariant: all state is in [`Scheduler`], so a run can stop between any two
//! steps and go on later, on another thread or from the interpreter in compiled code.

mod engine;
mod general;
mod lanes;
mod turns;

use understudy_backend::FaultKind;
use understudy_ir::{Barrier, LANES};

use super::machine::{Machine, Outcome};
use crate::shuffle;
use engine::Awaited;
pub use engine::Engine;
pub use general::General;
use lanes::Warp;
pub use turns::Turns;

/// How many barriers a block has.
const BARRIERS: usize = 16;
/// After this many rounds in which lanes rested and none exited, the block is probably waiting for another.
const IDLE_ROUNDS: u32 = 16;
/// A block has this many more before it is first parked. The block that it waits for is often running on another core.
const GRACE_ROUNDS: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    /// Every thread has exited, or the launch was cancelled.
    Finished,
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

#[derive(Default)]
pub struct Scheduler {
    warps: Vec<Warp>,
    barriers: [BarrierState; BARRIERS],
    /// The set of warps that have lanes left.
    live: u32,
    /// The set of warps that wait at a barrier.
    waiting: u32,
    /// The warp whose turn it is.
    turn: u32,
    /// How many more idle rounds it takes to park the block.
    patience: u32,
    /// Whether lanes have rested in this round.
    any_rested: bool,
    /// The address of the first warp's frame.
    frames: u64,
    /// Under `--schedule`, what decides the next turn, and the set of warps that have had theirs in this round.
    shuffled: Option<(u64, u32)>,
}

impl Scheduler {
    pub fn start(&mut self, engine: &impl Engine, threads: u32, frames: u64, seed: Option<u64>) {
        let warps = threads.div_ceil(LANES as u32);
        let lanes = |warp: u32| u32::MAX >> (LANES as u32).saturating_sub(threads - warp * LANES as u32);
        self.warps.resize_with(warps as usize, Warp::default);
        (0..).zip(&mut self.warps).for_each(|(number, warp)| warp.restart(engine.start(), lanes(number)));
        (self.barriers, self.any_rested) = Default::default();
        (self.patience, self.shuffled) = (IDLE_ROUNDS + GRACE_ROUNDS, seed.map(|seed| (seed, 0)));
        (self.live, self.waiting, self.turn, self.frames) = (u32::MAX >> (32 - warps), 0, 0, frames);
    }

    /// # Safety
    /// The machine must be set up for the engine's code, with the memory that this block started with, and its guard
    /// must be running.
    pub unsafe fn run(&mut self, machine: &mut Machine, engine: &mut impl Engine) -> Outcome<Pause> {
        while self.live != 0 && !machine.is_cancelled() {
            let runnable = self.live & !self.waiting;
            if runnable == 0 {
                machine.hook(|hooks, warp| hooks.deadlocked(warp));
                let what = "is deadlocked: its threads wait at barriers that can never be complete";
                return Err(machine.fault(FaultKind::LaunchFailed, None, what));
            }
            let later = runnable & self.shuffled.map_or(u32::MAX.checked_shl(self.turn).unwrap_or(0), |(_, had)| !had);
            if later == 0 {
                (self.turn, self.shuffled) = (0, self.shuffled.map(|(seed, _)| (seed, 0)));
                self.patience -= u32::from(std::mem::take(&mut self.any_rested));
                if self.patience == 0 {
                    self.patience = IDLE_ROUNDS;
                    return Ok(Pause::Polling);
                }
                continue;
            }
            self.turn = self.shuffled.map_or(later.trailing_zeros(), |(seed, _)| shuffle::pick(seed, later));
            self.select(machine, engine, self.turn);
            let warp = &mut self.warps[self.turn as usize];
            let before = warp.live;
            // SAFETY: the caller's promise, and `select` has pointed the machine at this warp.
            unsafe {
                if !warp.take_turn(machine, engine)? {
                    return Ok(Pause::OutOfFuel);
                }
                if warp.live != before {
                    self.patience = self.patience.max(IDLE_ROUNDS);
                }
                if warp.wake() {
                    self.any_rested = true;
                } else if warp.live == 0 {
                    self.live &= !(1 << self.turn);
                    if self.waiting != 0 {
                        (0..BARRIERS).for_each(|id| self.release_if_complete(machine, engine, id));
                    }
                } else {
                    self.arrive(machine, engine)?;
                }
            }
            self.shuffled = self.shuffled.map(|(seed, had)| (shuffle::mix(seed, 0), had | 1 << self.turn));
            self.turn += 1;
        }
        Ok(Pause::Finished)
    }

    fn select(&self, machine: &mut Machine, engine: &impl Engine, warp: u32) {
        machine.context.warp = warp;
        machine.context.frame = self.frames + u64::from(warp) * engine.frame_bytes();
    }

    /// Counts the current warp, all of whose lanes are at barrier instructions, as arrived.
    unsafe fn arrive(&mut self, machine: &mut Machine, engine: &impl Engine) -> Outcome {
        let warp = &mut self.warps[self.turn as usize];
        let (mut id, mut waits) = (None, false);
        for group in &warp.at_barrier {
            let Some(Awaited::Barrier(kind)) = engine.awaited(group.pc) else {
                unreachable!("the group is at a barrier")
            };
            let lane = group.mask.trailing_zeros() as usize;
            // SAFETY: the verifier has checked the types of a barrier's arguments.
            let arg = |index: usize| unsafe { engine.argument(machine, group.pc, index).lanes::<u32>()[lane] };
            let number = arg(0) as usize;
            if *id.get_or_insert(number) != number || number >= BARRIERS {
                let what = format_args!("used barrier {number}: a warp must agree on one, below {BARRIERS}");
                return Err(machine.fault(FaultKind::IllegalInstruction, Some(lane), what));
            }
            let barrier = &mut self.barriers[number];
            barrier.expected = arg(1).div_ceil(LANES as u32);
            waits |= kind != Barrier::Arrive;
            if kind == Barrier::Count {
                // SAFETY: as above.
                barrier.count +=
                    (unsafe { engine.argument(machine, group.pc, 2).predicates() } & group.mask).count_ones();
            }
        }
        let Some(id) = id else { return Ok(()) };
        self.barriers[id].arrived += 1;
        // SAFETY: the caller's promise.
        unsafe {
            if waits {
                self.barriers[id].waiting |= 1 << self.turn;
                self.waiting |= 1 << self.turn;
            } else {
                warp.pass_barrier(machine, engine, 0);
            }
            self.release_if_complete(machine, engine, id);
        }
        Ok(())
    }

    /// Warps that have exited count as arrived.
    unsafe fn release_if_complete(&mut self, machine: &mut Machine, engine: &impl Engine, id: usize) {
        let barrier = self.barriers[id];
        let is_complete =
            barrier.waiting == self.live || (barrier.expected != 0 && barrier.arrived >= barrier.expected);
        if barrier.arrived == 0 || !is_complete {
            return;
        }
        self.barriers[id] = BarrierState::default();
        self.waiting &= !barrier.waiting;
        machine.hook(|hooks, warp| hooks.barrier_released(warp, barrier.waiting, barrier.waiting == self.live));
        for warp in super::row::lanes_of(barrier.waiting) {
            self.select(machine, engine, warp as u32);
            // SAFETY: the caller's promise, and the machine points at this warp.
            unsafe { self.warps[warp].pass_barrier(machine, engine, barrier.count) };
        }
    }
}
