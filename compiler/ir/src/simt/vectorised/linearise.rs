//! Partial control-flow linearisation, after Moll and Hack: the fixed order in which a warp runs a region's basic
//! blocks under a mask.
//!
//! Of the basic blocks at which lanes may be pending, the earliest in [`Cfg::order`] runs next, and is skipped if it
//! has no lanes. Which those may be is worked out here, at compile time, so only divergent branches are linearised and
//! a uniform branch stays a branch. Here the branch of A is divergent and that of B is uniform:
//!
//! ```text
//!     CFG         linearised      pending
//!
//!      A              A
//!     / \             |
//!    B   E            B           E          skipped, to E, if no lane took this side
//!   / \  |           / \
//!  C   D |          C   D         E          only one of these runs
//!   \ /  |           \ /
//!    \   |            E           F          skipped, to F, if no lane took this side
//!     \ /             |
//!      F              F                      lanes reconverge, with the mask that A had
//! ```
//!
//! A loop's basic blocks come before its exits in that order, so lanes that leave early stay pending at an exit until
//! the last has left. The same sets therefore say where lanes reconverge, and so which parameters are varying.

use std::ops::Index;

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::analysis::Cfg;
use crate::{BasicBlock, Function, Terminator, Value};

/// A basic block's place in the linearisation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LinearisedBlock {
    /// The other basic blocks at which lanes may be pending while this one runs, earliest first.
    pub pending: Vec<BasicBlock>,
    /// Whether lanes may take both edges of its branch.
    pub diverges: bool,
    /// Whether it may be reached with no lanes, and so needs a branch that skips it then.
    pub may_have_no_lanes: bool,
    /// Whether lanes may arrive by several edges, or in several iterations of a loop, before it runs.
    pub reconverges: bool,
    /// An earlier basic block that ran with exactly the lanes that will run this one.
    pub same_mask_as: Option<BasicBlock>,
}

impl LinearisedBlock {
    pub(super) fn has_pending_in(&self, blocks: &EntitySet<BasicBlock>) -> bool {
        self.pending.iter().any(|&block| blocks.contains(block))
    }
}

#[derive(Default)]
pub struct Linearisation {
    blocks: SecondaryMap<BasicBlock, LinearisedBlock>,
}

impl Index<BasicBlock> for Linearisation {
    type Output = LinearisedBlock;

    fn index(&self, block: BasicBlock) -> &LinearisedBlock {
        &self.blocks[block]
    }
}

impl Linearisation {
    /// `function` must be in loop-closed form. `is_divergent` is asked about the condition of each branch.
    pub(super) fn new(function: &Function, cfg: &Cfg, is_divergent: impl Fn(Value) -> bool) -> Linearisation {
        let mut linearisation = Linearisation::default();
        for &block in &cfg.order {
            let data = &mut linearisation.blocks[block];
            data.same_mask_as = same_mask_as(function, cfg, block);
            data.diverges =
                matches!(function[block].terminator, Terminator::Branch(condition, _) if is_divergent(condition));
        }
        let mut needs_another_pass = true;
        while needs_another_pass {
            needs_another_pass = false;
            for &block in &cfg.order {
                needs_another_pass |= linearisation.visit(function, cfg, block);
            }
        }
        linearisation
    }

    /// The basic block to run once `block` has sent its lanes to `targets`. `None` is the end of the region.
    pub fn next(&self, cfg: &Cfg, block: BasicBlock, targets: &[BasicBlock]) -> Option<BasicBlock> {
        let earliest_pending = self[block].pending.first();
        targets.iter().chain(earliest_pending).copied().min_by_key(|&next| cfg.position[next])
    }

    /// Follows each way in which the warp can leave `block`. Gives whether an earlier one must be visited again.
    fn visit(&mut self, function: &Function, cfg: &Cfg, block: BasicBlock) -> bool {
        let targets: Vec<BasicBlock> = function.successors(block).collect();
        let LinearisedBlock { diverges, may_have_no_lanes, .. } = self[block];
        for &target in &targets {
            let reconverges = self[block].pending.contains(&target) || (diverges && targets[0] == targets[1]);
            self.blocks[target].reconverges |= reconverges;
        }
        let mut changed = false;
        if may_have_no_lanes || leaves_region(function, block) {
            changed |= self.propagate_pending(cfg, block, &[]);
        }
        if diverges {
            changed |= self.propagate_pending(cfg, block, &targets);
        } else {
            for &target in &targets {
                changed |= self.propagate_pending(cfg, block, &[target]);
            }
        }
        changed
    }

    /// Passes what is pending, once `block` has sent its lanes to `targets`, on to the basic block that runs next.
    /// Gives whether that is an earlier one, and has changed.
    fn propagate_pending(&mut self, cfg: &Cfg, block: BasicBlock, targets: &[BasicBlock]) -> bool {
        let Some(next) = self.next(cfg, block, targets) else { return false };
        let mut pending = self[next].pending.clone();
        pending.extend(self[block].pending.iter().chain(targets).filter(|&&other| other != next));
        pending.sort_unstable_by_key(|&other| cfg.position[other]);
        pending.dedup();

        let data = &mut self.blocks[next];
        data.may_have_no_lanes |= targets != [next];
        let grew = pending.len() > data.pending.len();
        data.pending = pending;
        grew && cfg.is_backward(block, next)
    }
}

fn leaves_region(function: &Function, block: BasicBlock) -> bool {
    matches!(function[block].terminator, Terminator::Exit | Terminator::Return(_))
}

/// The nearest dominator in the same loop, if every lane that runs it goes on to `block`: the two are then
/// control-equivalent.
fn same_mask_as(function: &Function, cfg: &Cfg, block: BasicBlock) -> Option<BasicBlock> {
    let mut dominators = std::iter::successors(cfg.dominator(block), |&above| cfg.dominator(above));
    let dominator = dominators.find(|&above| cfg.innermost_loop(above) == cfg.innermost_loop(block))?;
    let start = cfg.position[dominator];
    let end = cfg.position[block];
    let keeps_its_lanes = |&between: &BasicBlock| {
        !leaves_region(function, between)
            && function.successors(between).all(|next| (start + 1..=end).contains(&cfg.position[next]))
    };
    cfg.order[start as usize..end as usize].iter().all(keeps_its_lanes).then_some(dominator)
}
