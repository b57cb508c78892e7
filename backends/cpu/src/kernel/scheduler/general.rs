//! The general form as the scheduler's engine, interpreted or compiled.

use smallvec::SmallVec;
use understudy_ir::abi::LANE_VECTOR_BYTES;
use understudy_ir::{LANES, Type};

use super::engine::{Awaited, Engine, Group};
use crate::kernel::code::GeneralEntry;
use crate::kernel::interpreter::{Areas, Program, SuspendPoint, WaitKind, blend};
use crate::kernel::machine::{Machine, Outcome};
use crate::kernel::row::Row;

pub struct General<'a> {
    program: &'a Program,
    compiled: Option<GeneralEntry>,
    /// How many steps may be interpreted in all, and how many more.
    allowance: i64,
    fuel: i64,
    has_entered: bool,
}

impl<'a> General<'a> {
    /// An engine for one run of the scheduler.
    pub fn new(program: &'a Program, compiled: Option<GeneralEntry>, steps: u64) -> Self {
        General { program, compiled, allowance: steps as i64, fuel: steps as i64, has_entered: false }
    }

    /// How many have been interpreted.
    pub fn steps(&self) -> u64 {
        (self.allowance - self.fuel) as u64
    }

    #[inline(always)]
    fn wait(&self, pc: u32) -> &SuspendPoint {
        self.program.wait(pc).expect("the lanes are at a wait")
    }
}

impl Engine for General<'_> {
    fn start(&self) -> u32 {
        self.program.start
    }

    fn frame_bytes(&self) -> u64 {
        self.program.frame_bytes.into()
    }

    #[inline(always)]
    fn has_fuel(&self) -> bool {
        self.fuel >= 0
    }

    #[inline(always)]
    fn awaited(&self, pc: u32) -> Option<Awaited> {
        self.program.wait(pc).map(|wait| match wait.kind {
            WaitKind::Lanes(_) => Awaited::Lanes,
            WaitKind::Warp(_) => Awaited::Warp,
            WaitKind::Barrier(barrier) => Awaited::Barrier(barrier),
        })
    }

    #[inline(always)]
    fn argument(&self, machine: &Machine, pc: u32, index: usize) -> Row {
        self.program.argument(machine, self.wait(pc).operands[index])
    }

    fn line(&self, _: &Machine, pc: u32) -> u32 {
        if let WaitKind::Lanes(site) | WaitKind::Warp(site) = &self.wait(pc).kind { site.line } else { 0 }
    }

    #[inline(always)]
    fn after(&self, pc: u32) -> u32 {
        self.wait(pc).next
    }

    #[inline(always)]
    unsafe fn run(
        &mut self,
        machine: &mut Machine,
        group: Group,
        limit: u32,
        mut go: impl FnMut(Group, bool),
    ) -> Outcome {
        // SAFETY: the caller's promise.
        let stop = unsafe {
            match self.compiled {
                None => {
                    if !std::mem::replace(&mut self.has_entered, true) {
                        self.program.enter(machine);
                    }
                    self.program.run(machine, group.pc, group.mask, limit, &mut self.fuel)?
                }
                Some(entry) => {
                    entry(machine, group.pc, group.mask, limit);
                    machine.context.stop
                }
            }
        };
        for (pc, mask) in stop.pcs.into_iter().zip(stop.masks).filter(|&(_, mask)| mask != 0) {
            go(Group { pc, mask }, self.program.polls(stop.from, pc));
        }
        Ok(())
    }

    unsafe fn meet(&self, machine: &mut Machine, groups: &[Group]) -> Outcome {
        let lanes = groups.iter().fold(0, |lanes, group| lanes | group.mask);
        let areas = self.program.areas(machine);
        let parts = || groups.iter().map(|group| (self.wait(group.pc), group.mask));
        // SAFETY: the caller's promise. Gathered rows have the site's types, and room for the widest.
        unsafe {
            // A result may take the row of another group's argument, so all are gathered before any is written.
            let copies = |(wait, _): (&SuspendPoint, u32)| gather(&areas, wait, parts());
            let mut gathered: Vec<_> = if groups.len() > 1 { parts().map(copies).collect() } else { Vec::new() };
            for (index, (wait, mask)) in parts().enumerate() {
                let (WaitKind::Lanes(site) | WaitKind::Warp(site)) = &wait.kind else { unreachable!("not a barrier") };
                let mut rows: SmallVec<[Row; 8]> = wait.operands.iter().map(|&at| areas.row(at)).collect();
                for (row, copy) in rows[..site.args.len()].iter_mut().zip(gathered.get_mut(index).into_iter().flatten())
                {
                    *row = Row(copy.as_mut_ptr().cast());
                }
                site.execute(machine, lanes, &rows)?;
                wait.moves.iter().for_each(|copy| copy.run(&areas, mask));
            }
        }
        Ok(())
    }

    unsafe fn give_count(&self, machine: &Machine, group: Group, count: u32) {
        let (areas, wait) = (self.program.areas(machine), self.wait(group.pc));
        if let ([copy], Some(&result)) = (&*wait.moves, wait.operands.last()) {
            // SAFETY: a barrier's only result is a count.
            unsafe {
                areas.row(result).splat(Type::B32, count.into());
                copy.run(&areas, group.mask);
            }
        }
    }
}

/// The arguments of the lanes at `own` and at other instructions of its types, as one set of rows.
unsafe fn gather<'a>(
    areas: &Areas,
    own: &SuspendPoint,
    parts: impl Iterator<Item = (&'a SuspendPoint, u32)>,
) -> Vec<[u64; LANES]> {
    const _: () = assert!(size_of::<[u64; LANES]>() == LANE_VECTOR_BYTES as usize);
    let (WaitKind::Lanes(site) | WaitKind::Warp(site)) = &own.kind else { return Vec::new() };
    let is_alike =
        |kind: &WaitKind| matches!(kind, WaitKind::Lanes(other) | WaitKind::Warp(other) if other.args == site.args);
    let mut rows = vec![[0; LANES]; site.args.len()];
    for (wait, mask) in parts.filter(|(wait, _)| is_alike(&wait.kind)) {
        for ((row, &ty), &operand) in rows.iter_mut().zip(&site.args).zip(&wait.operands) {
            // SAFETY: the operand has this type, and `row` has room for any.
            unsafe { blend(ty)(Row(row.as_mut_ptr().cast()), areas.row(operand), mask) };
        }
    }
    rows
}
