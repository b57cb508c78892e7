//! Schedules the lanes of one warp.
//!
//! The lanes at the lowest program counter run first, so lanes that diverged meet again at the earliest chance. That
//! alone would let a lane spin for ever on a lock that a later lane holds, so lanes that poll in vain rest until the
//! warp's next turn.

use smallvec::SmallVec;
use understudy_ir::abi::{EXITED, ROW_BYTES};
use understudy_ir::{LANES, Type};

use super::Engine;
use crate::kernel::interpreter::{Areas, Program, Wait, WaitKind, blend};
use crate::kernel::machine::{Machine, Outcome};
use crate::kernel::row::{Row, lanes_of};

/// How often lanes may poll, in ways that look like progress, before they rest all the same.
const PATIENCE: u32 = 4096;

/// Lanes that are at the same block.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Group {
    pub pc: u32,
    pub mask: u32,
}

type Groups = SmallVec<[Group; 4]>;

/// Adds lanes to a list that has one group for each block, highest first.
fn add(groups: &mut Groups, group: Group) {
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
    pub fn new(start: u32, lanes: u32) -> Warp {
        let mut warp = Warp { live: lanes, ..Warp::default() };
        warp.send(start, lanes);
        warp
    }

    fn send(&mut self, pc: u32, mask: u32) {
        if pc == EXITED { self.live &= !mask } else { add(&mut self.ready, Group { pc, mask }) }
    }

    /// Runs until no lane can. Gives false if the fuel ran out first.
    ///
    /// # Safety
    /// As for [`Scheduler::run`](super::Scheduler::run), and the machine must point at this warp.
    pub unsafe fn take_turn(&mut self, machine: &mut Machine, engine: &mut Engine) -> Outcome<bool> {
        let program = engine.program;
        // SAFETY: the caller's promise.
        unsafe {
            while engine.fuel >= 0 {
                let Some(group) = self.ready.pop() else {
                    if self.meeting.is_empty() || !self.resting.is_empty() {
                        return Ok(true);
                    }
                    // Their partners are at a barrier or another operation, so the mask was wrong. Hardware that has
                    // not split the warp goes on with the lanes that are there, and so does the fast form.
                    self.meet(machine, program, u32::MAX)?;
                    continue;
                };
                let live = self.live;
                match program.wait(group.pc).map(|wait| &wait.kind) {
                    Some(WaitKind::Barrier(_)) => add(&mut self.at_barrier, group),
                    Some(_) => {
                        add(&mut self.meeting, group);
                        self.meet_complete(machine, program)?;
                    }
                    None if machine.is_cancelled() => *self = Warp::default(),
                    None => self.run(machine, engine, group)?,
                }
                if self.live != live && !self.meeting.is_empty() {
                    self.meet_complete(machine, program)?;
                }
            }
        }
        Ok(false)
    }

    /// Makes resting lanes ready for the next turn. Gives whether there were any.
    pub fn wake(&mut self) -> bool {
        let any = !self.resting.is_empty();
        if any {
            std::mem::swap(&mut self.ready, &mut self.resting);
            (self.last_poll, self.polls) = (Group::default(), 0);
        }
        any
    }

    unsafe fn run(&mut self, machine: &mut Machine, engine: &mut Engine, group: Group) -> Outcome {
        let limit = self.ready.last().map_or(EXITED, |next| next.pc);
        // SAFETY: the caller's promise.
        let stop = unsafe {
            match engine.compiled {
                None => engine.program.run(machine, group.pc, group.mask, limit, &mut engine.fuel)?,
                Some(entry) => {
                    entry(machine, group.pc, group.mask, limit);
                    machine.context.stop
                }
            }
        };
        for (pc, mask) in stop.pcs.into_iter().zip(stop.masks).filter(|&(_, mask)| mask != 0) {
            if engine.program.polls(stop.from, pc) && self.should_rest(Group { pc, mask }) {
                add(&mut self.resting, Group { pc, mask });
            } else {
                self.send(pc, mask);
            }
        }
        Ok(())
    }

    /// A compare-and-swap loop loses a lane each time round, and keeps its turn so that the warp stays together.
    fn should_rest(&mut self, group: Group) -> bool {
        self.polls += 1;
        std::mem::replace(&mut self.last_poll, group) == group || self.polls > PATIENCE
    }

    /// Lets go the lanes whose partners have all arrived or exited.
    unsafe fn meet_complete(&mut self, machine: &mut Machine, program: &Program) -> Outcome {
        let present = self.meeting.iter().fold(0, |lanes, group| lanes | group.mask);
        let mut complete = present;
        if present != self.live || self.meeting.len() > 1 {
            let areas = program.areas(machine);
            let mut members = [u32::MAX; LANES];
            for group in &self.meeting {
                if let Some(Wait { kind: WaitKind::Lanes(_), operands, .. }) = program.wait(group.pc) {
                    // SAFETY: the first argument of a warp operation is its mask.
                    let masks = unsafe { areas.row(operands[0]).lanes::<u32>() };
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
        if complete == 0 { Ok(()) } else { unsafe { self.meet(machine, program, complete) } }
    }

    /// Executes the warp operations at which `lanes` are, and sends those lanes on.
    unsafe fn meet(&mut self, machine: &mut Machine, program: &Program, lanes: u32) -> Outcome {
        let mut met = Groups::new();
        self.meeting.retain(|group| {
            met.extend((group.mask & lanes != 0).then_some(Group { pc: group.pc, mask: group.mask & lanes }));
            group.mask &= !lanes;
            group.mask != 0
        });
        let lanes = met.iter().fold(0, |lanes, group| lanes | group.mask);
        let areas = program.areas(machine);
        let wait = |group: &Group| program.wait(group.pc).expect("the group is at a wait");
        // SAFETY: the caller's promise. Gathered rows have the site's types, and room for the widest.
        unsafe {
            let mut gathered =
                if met.len() > 1 { gather(&areas, met.iter().map(|g| (wait(g), g.mask))) } else { Vec::new() };
            for group in &met {
                let wait = wait(group);
                let (WaitKind::Lanes(site) | WaitKind::Warp(site)) = &wait.kind else { unreachable!("not a barrier") };
                let mut rows: SmallVec<[Row; 8]> = wait.operands.iter().map(|&at| areas.row(at)).collect();
                for (row, copy) in rows[..site.args.len()].iter_mut().zip(&mut gathered) {
                    *row = Row(copy.as_mut_ptr().cast());
                }
                site.execute(machine, lanes, &rows)?;
                wait.moves.iter().for_each(|copy| copy.run(&areas, group.mask));
                self.send(wait.next, group.mask);
            }
        }
        Ok(())
    }

    /// Sends on the lanes that are at a barrier, giving `count` to those that asked for it.
    ///
    /// # Safety
    /// As for [`Warp::take_turn`].
    pub unsafe fn pass_barrier(&mut self, machine: &Machine, program: &Program, count: u32) {
        let areas = program.areas(machine);
        while let Some(group) = self.at_barrier.pop() {
            let wait = program.wait(group.pc).expect("the group is at a wait");
            if let ([copy], Some(&result)) = (&*wait.moves, wait.operands.last()) {
                // SAFETY: a barrier's only result is a count.
                unsafe {
                    areas.row(result).fill(Type::B32, count.into());
                    copy.run(&areas, group.mask);
                }
            }
            self.send(wait.next, group.mask);
        }
    }
}

/// The arguments of partners that are at different instructions, as one set of rows.
unsafe fn gather<'a>(areas: &Areas, parts: impl Iterator<Item = (&'a Wait, u32)>) -> Vec<[u64; LANES]> {
    const _: () = assert!(size_of::<[u64; LANES]>() == ROW_BYTES as usize);
    let mut rows = Vec::new();
    for (wait, mask) in parts {
        let (WaitKind::Lanes(site) | WaitKind::Warp(site)) = &wait.kind else { continue };
        rows.resize(rows.len().max(site.args.len()), [0; LANES]);
        for ((row, &ty), &operand) in rows.iter_mut().zip(&site.args).zip(&wait.operands) {
            // SAFETY: the operand has this type, and `row` has room for any.
            unsafe { blend(ty)(Row(row.as_mut_ptr().cast()), areas.row(operand), mask) };
        }
    }
    rows
}
