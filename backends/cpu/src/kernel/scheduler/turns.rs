//! The fast form by turns as the scheduler's engine: compiled regions, between which lanes wait in their [`SuspendRecord`].

use understudy_ir::abi::{EXITED, ResumePoint, SuspendRecord};
use understudy_ir::simt::vectorised::SuspendPoint;
use understudy_ir::{LANES, Type};

use super::engine::{Awaited, Engine, Group};
use crate::kernel::code::TurnEntry;
use crate::kernel::machine::{Machine, Outcome};
use crate::kernel::row::{Row, lanes_of};

pub struct Turns {
    pub entry: TurnEntry,
    pub frame_bytes: u64,
}

fn record(machine: &Machine) -> *mut SuspendRecord {
    machine.context.frame as *mut SuspendRecord
}

fn operand(machine: &Machine, index: usize, ty: Type) -> Row {
    Row(record(machine).cast::<u8>().wrapping_add(SuspendRecord::operand(index, ty)))
}

impl Engine for Turns {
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
        match ResumePoint(pc).wait()? {
            SuspendPoint::Barrier(barrier) => Some(Awaited::Barrier(barrier)),
            SuspendPoint::Collective(_) => Some(Awaited::Lanes),
            SuspendPoint::Poll => None,
        }
    }

    fn argument(&self, machine: &Machine, _: u32, index: usize) -> Row {
        // Only a barrier is asked for a third, which is what it counts.
        operand(machine, index, if index == 2 { Type::B1 } else { Type::B32 })
    }

    fn line(&self, machine: &Machine, pc: u32) -> u32 {
        if let Some(SuspendPoint::Collective(site)) = ResumePoint(pc).wait() {
            machine.sites[site as usize].line
        } else {
            0
        }
    }

    fn after(&self, pc: u32) -> u32 {
        ResumePoint::new(ResumePoint(pc).region(), None).0
    }

    unsafe fn run(&mut self, machine: &mut Machine, group: Group, _: u32, mut go: impl FnMut(Group, bool)) -> Outcome {
        let mut exited = group.mask;
        // SAFETY: the caller's promise, and the code's that the frame starts with a record.
        let record = unsafe {
            (*record(machine)).group_count = 0;
            (self.entry)(machine, ResumePoint(group.pc).region(), group.mask);
            &*record(machine)
        };
        for &[pc, mask] in &record.groups[..record.group_count as usize] {
            exited &= !mask;
            go(Group { pc, mask }, ResumePoint(pc).wait() == Some(SuspendPoint::Poll));
        }
        go(Group { pc: EXITED, mask: exited }, false);
        Ok(())
    }

    unsafe fn meet(&self, machine: &mut Machine, groups: &[Group]) -> Outcome {
        let lanes = groups.iter().fold(0, |lanes, group| lanes | group.mask);
        for group in groups {
            let Some(SuspendPoint::Collective(site)) = ResumePoint(group.pc).wait() else {
                unreachable!("the group is at a meeting")
            };
            let (site, mut results) = (&machine.sites[site as usize], [0u32; LANES]);
            let result = Row(results.as_mut_ptr().cast());
            let rows: [Row; 4] =
                std::array::from_fn(|at| site.args.get(at).map_or(result, |&ty| operand(machine, at, ty)));
            // SAFETY: the caller's promise. The record has the site's arguments, and a result is a word.
            unsafe {
                site.execute(machine, lanes, &rows[..site.rows()])?;
                lanes_of(group.mask).for_each(|lane| (*record(machine)).answer[lane] = results[lane]);
            }
        }
        Ok(())
    }

    unsafe fn give_count(&self, machine: &Machine, _: Group, count: u32) {
        // SAFETY: the caller's promise. All the warp's lanes are at the barrier, so none has another answer to read.
        unsafe { (*record(machine)).answer = [count; LANES] }
    }
}
