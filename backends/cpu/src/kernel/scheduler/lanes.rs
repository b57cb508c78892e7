//! Schedules the lanes of one warp.
//!
//! The lanes at the lowest program counter run first, so lanes that diverged meet again at the earliest chance. That
//! alone would let a lane spin for ever on a lock that a later lane holds, so lanes that poll in vain rest until the
//! warp's next turn.

use smallvec::SmallVec;
use understudy_ir::abi::EXITED;
use understudy_ir::{Barrier, LANES};

use super::engine::{Awaited, Engine, Group};
use crate::kernel::machine::{Machine, Outcome};
use crate::kernel::row::lanes_of;

/// How often lanes may poll, in ways that look like progress, before they rest all the same.
const PATIENCE: u32 = 4096;

type Groups = SmallVec<[Group; 4]>;

/// Adds lanes to a list that has one group for each block, highest first.
#[inline(always)]
fn add(groups: &mut Groups, group: Group) {
    if groups.last().is_none_or(|lowest| lowest.pc > group.pc) { groups.push(group) } else { merge(groups, group) }
}

fn merge(groups: &mut Groups, group: Group) {
    let at = groups.iter().position(|other| other.pc <= group.pc).unwrap_or(groups.len());
    match groups.get_mut(at) {
        Some(same) if same.pc == group.pc => same.mask |= group.mask,
        _ => groups.insert(at, group),
    }
}

/// Each live lane is in one group of one list.
#[derive(Default)]
pub struct Warp {
    pub live: u32,
    ready: Groups,
    resting: Groups,
    /// At a warp operation, waiting for partners.
    meeting: Groups,
    pub at_barrier: Groups,
    last_poll: Group,
    polls: u32,
}

impl Warp {
    /// Makes it a new warp, in place: moving one costs as much as a short kernel's work for it.
    #[inline]
    pub fn restart(&mut self, start: u32, lanes: u32) {
        // Only a block that faulted or was cancelled leaves lanes behind.
        if self.live != 0 {
            *self = Warp::default();
        }
        (self.live, self.last_poll, self.polls) = (lanes, Group::default(), 0);
        self.send(start, lanes);
    }

    #[inline(always)]
    fn send(&mut self, pc: u32, mask: u32) {
        if pc == EXITED { self.live &= !mask } else { add(&mut self.ready, Group { pc, mask }) }
    }

    /// Runs until no lane can. Gives false if the fuel ran out first.
    ///
    /// # Safety
    /// As for [`Scheduler::run`](super::Scheduler::run), and the machine must point at this warp.
    #[inline]
    pub unsafe fn take_turn(&mut self, machine: &mut Machine, engine: &mut impl Engine) -> Outcome<bool> {
        // SAFETY: the caller's promise.
        unsafe {
            while engine.has_fuel() {
                let Some(group) = self.ready.pop() else {
                    if self.meeting.is_empty() || !self.resting.is_empty() {
                        return Ok(true);
                    }
                    // Their partners are at a barrier or another operation, so the mask was wrong. Hardware that has
                    // not split the warp goes on with the lanes that are there, and so does the fast form.
                    if let Some(group) = self.meeting.last() {
                        machine
                            .hook(|hooks, warp| hooks.lanes_stranded(warp, group.mask, engine.line(machine, group.pc)));
                    }
                    self.meet(machine, engine, u32::MAX)?;
                    continue;
                };
                let live = self.live;
                match engine.awaited(group.pc) {
                    Some(Awaited::Barrier(_)) => add(&mut self.at_barrier, group),
                    Some(_) => {
                        add(&mut self.meeting, group);
                        self.meet_complete(machine, engine)?;
                    }
                    None if machine.is_cancelled() => *self = Warp::default(),
                    None => self.run(machine, engine, group)?,
                }
                if self.live != live && !self.meeting.is_empty() {
                    self.meet_complete(machine, engine)?;
                }
            }
        }
        Ok(false)
    }

    /// Makes resting lanes ready for the next turn. Gives whether there were any.
    #[inline]
    pub fn wake(&mut self) -> bool {
        let any = !self.resting.is_empty();
        if any {
            std::mem::swap(&mut self.ready, &mut self.resting);
            (self.last_poll, self.polls) = (Group::default(), 0);
        }
        any
    }

    unsafe fn run(&mut self, machine: &mut Machine, engine: &mut impl Engine, group: Group) -> Outcome {
        let limit = self.ready.last().map_or(EXITED, |next| next.pc);
        let go = |group: Group, polls: bool| match polls && self.should_rest(group) {
            true => add(&mut self.resting, group),
            false => self.send(group.pc, group.mask),
        };
        // SAFETY: the caller's promise.
        unsafe { engine.run(machine, group, limit, go) }
    }

    /// A loop that loses a lane each time round is getting on, and keeps its turn so that the warp stays together.
    fn should_rest(&mut self, group: Group) -> bool {
        self.polls += 1;
        std::mem::replace(&mut self.last_poll, group) == group || self.polls > PATIENCE
    }

    /// Lets go the lanes whose partners have all arrived or exited.
    unsafe fn meet_complete(&mut self, machine: &mut Machine, engine: &impl Engine) -> Outcome {
        let present = self.meeting.iter().fold(0, |lanes, group| lanes | group.mask);
        let mut complete = present;
        if present != self.live || self.meeting.len() > 1 {
            let mut members = [u32::MAX; LANES];
            for group in &self.meeting {
                if engine.awaited(group.pc) == Some(Awaited::Lanes) {
                    // SAFETY: the first argument of a warp operation is its mask.
                    let masks = unsafe { engine.argument(machine, group.pc, 0).lanes::<u32>() };
                    lanes_of(group.mask).for_each(|lane| members[lane] = masks[lane]);
                }
            }
            let mut unsettled = present;
            while let Some(lane) = lanes_of(unsettled).next() {
                let party =
                    lanes_of(unsettled).filter(|&other| members[other] == members[lane]).fold(0, |set, l| set | 1 << l);
                unsettled &= !party;
                if members[lane] & self.live & !party != 0 {
                    complete &= !party;
                }
            }
        }
        // SAFETY: the caller's promise.
        if complete == 0 { Ok(()) } else { unsafe { self.meet(machine, engine, complete) } }
    }

    /// Executes the warp operations at which `lanes` are, and sends those lanes on.
    unsafe fn meet(&mut self, machine: &mut Machine, engine: &impl Engine, lanes: u32) -> Outcome {
        let mut met = Groups::new();
        self.meeting.retain(|group| {
            met.extend((group.mask & lanes != 0).then_some(Group { pc: group.pc, mask: group.mask & lanes }));
            group.mask &= !lanes;
            group.mask != 0
        });
        // SAFETY: the caller's promise.
        unsafe { engine.meet(machine, &met) }?;
        met.iter().for_each(|group| self.send(engine.after(group.pc), group.mask));
        Ok(())
    }

    /// Sends on the lanes that are at a barrier, giving `count` to those that asked for it.
    ///
    /// # Safety
    /// As for [`Warp::take_turn`].
    #[inline]
    pub unsafe fn pass_barrier(&mut self, machine: &Machine, engine: &impl Engine, count: u32) {
        while let Some(group) = self.at_barrier.pop() {
            if engine.awaited(group.pc) == Some(Awaited::Barrier(Barrier::Count)) {
                // SAFETY: the caller's promise.
                unsafe { engine.give_count(machine, group, count) };
            }
            self.send(engine.after(group.pc), group.mask);
        }
    }
}
