//! Works out where the threads of a block, or the lanes of a warp, may be apart.

use super::{Bailout, Region, Schedule, SuspendPoint, VectorisedPlan, reads_mutable};
use crate::{BasicBlock, Instruction, Op, Terminator};
use cranelift_entity::EntitySet;
use rustc_hash::FxHashSet;

impl Region {
    /// The blocks that `from` leads to by `step`, those included.
    fn closure<I: Iterator<Item = BasicBlock>>(
        from: Vec<BasicBlock>,
        step: impl Fn(BasicBlock) -> I,
    ) -> EntitySet<BasicBlock> {
        let (mut reached, mut work) = (EntitySet::new(), from);
        while let Some(block) = work.pop() {
            if reached.insert(block) {
                work.extend(step(block));
            }
        }
        reached
    }

    /// The blocks from which one that `wanted` picks can be reached, those included.
    fn reaching(&self, wanted: impl Fn(BasicBlock) -> bool) -> EntitySet<BasicBlock> {
        let ends = self.cfg.order.iter().copied().filter(|&block| wanted(block)).collect();
        Region::closure(ends, |block| self.cfg.predecessors[block].iter().copied())
    }

    /// Whether some of the threads that follow `schedule` may come to a wait without the others.
    fn splits(&self, schedule: &Schedule) -> bool {
        let to_wait = self.reaching(|block| self.wait_at(block).is_some());
        let others_go_on = |block: BasicBlock| schedule[block].pending.iter().any(|&other| to_wait.contains(other));
        self.cfg.order.iter().any(|&block| self.wait_at(block).is_some() && others_go_on(block))
    }

    /// Whether some of the threads that follow `schedule` may exit while others go on to a wait.
    pub(super) fn loses(&self, schedule: &Schedule) -> bool {
        let exits = |block: BasicBlock| self.function[block].terminator == Terminator::Exit;
        let (to_wait, to_exit) = (self.reaching(|block| self.wait_at(block).is_some()), self.reaching(exits));
        self.cfg.order.iter().any(|&block| {
            let others =
                |ends: &EntitySet<BasicBlock>| schedule[block].pending.iter().any(|&other| ends.contains(other));
            (exits(block) && others(&to_wait)) || (self.wait_at(block).is_some() && others(&to_exit))
        })
    }

    /// Whether the threads of a warp that has parted may exit here while the others wait elsewhere.
    pub(super) fn loses_part(&self) -> bool {
        self.is_partial && self.cfg.order.iter().any(|&block| self.function[block].terminator == Terminator::Exit)
    }

    /// Whether some threads of the block may exit while others go on to a barrier.
    pub(super) fn exits_early(&self) -> bool {
        // In `if (*found) return;` another block may set the flag between two warps. That is a race, but a common one.
        let is_flag = |inst: &Instruction| reads_mutable(inst.op) && self.classes[inst.results[0]].is_block_uniform();
        let exits = self.cfg.order.iter().any(|&block| self.function[block].terminator == Terminator::Exit);
        let may_race = exits && self.successors().next().is_some() && self.function.all_instructions().any(is_flag);
        may_race || self.loses(&self.block_schedule)
    }

    /// Whether the instruction's partners are by definition the lanes that execute it.
    fn names_active_lanes(&self, block: BasicBlock, inst: &Instruction) -> bool {
        let mut same = std::iter::successors(Some(block), |&block| self.schedule[block].same_lanes_as);
        let gives_mask = |mask: &Instruction| mask.op == Op::ActiveMask && mask.results[0] == inst.args[0];
        matches!(inst.op, Op::Warp(_)) && same.any(|block| self.function.instructions(block).any(gives_mask))
    }
}

impl VectorisedPlan {
    /// Whether all the threads of a block that do not exit always come to the same barrier, and wait for nothing else.
    pub(super) fn can_keep_step(&self) -> bool {
        self.stays_together()
            && self.regions.iter().flat_map(Region::successors).all(|next| self.regions[next].follows_barrier())
    }

    /// The same, but they may also go round a polling loop together.
    pub fn stays_together(&self) -> bool {
        let is_for_all = |region: &Region, block: BasicBlock| {
            self.departure(region, block).is_none_or(|to| match self.regions[to.region].wait {
                Some(SuspendPoint::Barrier(crate::Barrier::Arrive) | SuspendPoint::Collective(_)) => false,
                Some(SuspendPoint::Poll) => true,
                _ => matches!([0, 1].map(|arg| region.function.as_constant(to.operands[arg])), [Some(_), Some(0)]),
            })
        };
        self.regions.iter().all(|region| {
            !region.splits(&region.block_schedule) && region.cfg.order.iter().all(|&block| is_for_all(region, block))
        })
    }

    /// Marks the regions that a warp may enter in parts, and those that it may leave so. Gives whether it found more.
    pub(super) fn find_parts(&mut self) -> bool {
        let before = self.regions.iter().map(|region| [region.is_partial, region.is_parted]).collect::<Vec<_>>();
        for region in &mut self.regions {
            region.is_parted |= region.is_partial || region.splits(&region.schedule);
        }
        for first in (0..self.regions.len()).filter(|&first| before[first][1]) {
            // Lanes that have parted are together again after a barrier, if it is the only one that they can come to.
            let (mut barriers, mut seen, mut work) = (Vec::new(), FxHashSet::default(), vec![first]);
            while let Some(from) = work.pop() {
                for next in self.regions[from].successors().filter(|&next| seen.insert(next)) {
                    if self.regions[next].follows_barrier() { barriers.push(next) } else { work.push(next) }
                }
            }
            let is_astray = self.regions[first].is_partial && self.regions[first].follows_barrier();
            let apart = barriers.iter().filter(|_| barriers.len() > 1 || is_astray);
            let waits = self.regions[first].successors().filter(|&next| !self.regions[next].follows_barrier());
            for next in waits.chain(apart.copied()).collect::<Vec<_>>() {
                self.regions[next].is_partial = true;
            }
        }
        self.regions.iter().zip(before).any(|(region, before)| [region.is_partial, region.is_parted] != before)
    }

    /// The sites of the warp operations whose absent lanes might be partners, by coming to one before a barrier. In a
    /// [watched](crate::Kernel::is_watched) kernel any absent lane might be, since a wrong mask is to be reported.
    pub(super) fn doubtful_sites(&self, is_watched: bool) -> Result<Vec<u32>, Bailout> {
        let mut sites = Vec::new();
        for region in &self.regions {
            let (function, schedule) = (&region.function, &region.schedule);
            let pauses = |block| region.wait_at(block).is_some_and(|next| !self.regions[next].follows_barrier());
            let has_one = |block| function.instructions(block).any(|inst| inst.op.is_collective());
            let to_one = region.reaching(|block| has_one(block) || pauses(block));
            let stayers = region.cfg.order.iter().filter(|&&block| pauses(block)).flat_map(|&b| &schedule[b].pending);
            let after_pause = Region::closure(stayers.copied().collect(), |block| function.successors(block));
            for &block in &region.cfg.order {
                let has_rival = schedule[block].pending.iter().any(|&other| is_watched || to_one.contains(other));
                if !(region.is_partial || has_rival || after_pause.contains(block)) {
                    continue;
                }
                for inst in function.instructions(block).filter(|inst| inst.op.is_collective()) {
                    match inst.op {
                        Op::Warp(_) => sites.extend((!region.names_active_lanes(block, inst)).then_some(inst.site)),
                        _ => return Err(Bailout::DivergentWarpOperation),
                    }
                }
            }
        }
        Ok(sites)
    }
}
