//! The fixed order in which a group of lanes goes through a region's blocks.
//!
//! Of the blocks at which lanes may be waiting, the earliest in [`Cfg::order`] runs next, and is skipped if none are.
//! Which blocks those may be is worked out here, ahead of time, so a branch that all lanes take alike stays a branch.
//! The same sets say where lanes that took different paths come together, and so which parameters differ by lane.

use crate::analysis::Cfg;
use crate::{BasicBlock, Function, Terminator, Value};
use cranelift_entity::SecondaryMap;
use std::ops::Index;

/// What happens at one block. Where a next block is `None`, the group has finished the region.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// The later blocks at which other lanes may be waiting meanwhile, earliest first.
    pub pending: Vec<BasicBlock>,
    /// Whether lanes may take both edges of its branch.
    pub diverges: bool,
    /// Whether it may be reached with no lanes, and so must test its mask.
    pub guarded: bool,
    /// Whether lanes may arrive by several edges, or in several rounds of a loop, before it runs.
    pub merges: bool,
    /// An earlier block that ran with exactly the lanes that will run this one.
    pub same_lanes_as: Option<BasicBlock>,
}

#[derive(Default)]
pub struct Schedule(SecondaryMap<BasicBlock, Step>);

impl Index<BasicBlock> for Schedule {
    type Output = Step;
    fn index(&self, block: BasicBlock) -> &Step {
        &self.0[block]
    }
}

impl Schedule {
    /// `function`'s loops must be closed.
    pub fn new(function: &Function, cfg: &Cfg, diverges: impl Fn(Value) -> bool) -> Schedule {
        let mut schedule = Schedule::default();
        for &block in &cfg.order {
            schedule.0[block].same_lanes_as = same_lanes_as(function, cfg, block);
            schedule.0[block].diverges = matches!(function[block].terminator, Terminator::Branch(c, _) if diverges(c));
        }
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &block in &cfg.order {
                let targets: Vec<BasicBlock> = function.successors(block).collect();
                let step = schedule[block].clone();
                for &target in &targets {
                    schedule.0[target].merges |=
                        step.pending.contains(&target) || (step.diverges && targets[0] == targets[1]);
                }
                if step.guarded || matches!(function[block].terminator, Terminator::Exit | Terminator::Return(_)) {
                    changed |= schedule.go(cfg, block, &[]);
                }
                for taken in targets.chunks(if step.diverges { 2 } else { 1 }) {
                    changed |= schedule.go(cfg, block, taken);
                }
            }
        }
        schedule
    }

    /// The block to run once `block` has sent its lanes to `targets`.
    pub fn next(&self, cfg: &Cfg, block: BasicBlock, targets: &[BasicBlock]) -> Option<BasicBlock> {
        self[block].pending.first().into_iter().chain(targets).copied().min_by_key(|&next| cfg.position[next])
    }

    /// Passes what is pending on to the next block. Gives whether an earlier block has to be looked at again.
    fn go(&mut self, cfg: &Cfg, block: BasicBlock, targets: &[BasicBlock]) -> bool {
        let Some(next) = self.next(cfg, block, targets) else { return false };
        let mut pending = self[next].pending.clone();
        pending.extend(self[block].pending.iter().chain(targets).filter(|&&other| other != next));
        pending.sort_unstable_by_key(|&other| cfg.position[other]);
        pending.dedup();
        let step = &mut self.0[next];
        step.guarded |= targets != [next];
        let grew = pending.len() > step.pending.len();
        step.pending = pending;
        grew && cfg.is_backward(block, next)
    }
}

/// The nearest dominator in the same loop, if no lane can get from there past `block`.
fn same_lanes_as(function: &Function, cfg: &Cfg, block: BasicBlock) -> Option<BasicBlock> {
    let mut dominators = std::iter::successors(cfg.dominator(block), |&above| cfg.dominator(above));
    let above = dominators.find(|&above| cfg.innermost_loop(above) == cfg.innermost_loop(block))?;
    let (start, end) = (cfg.position[above], cfg.position[block]);
    let stays = |&between: &BasicBlock| {
        !matches!(function[between].terminator, Terminator::Exit | Terminator::Return(_))
            && function.successors(between).all(|next| (start + 1..=end).contains(&cfg.position[next]))
    };
    cfg.order[start as usize..end as usize].iter().all(stays).then_some(above)
}
