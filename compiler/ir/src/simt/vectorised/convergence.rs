//! Convergence analysis: where the lanes of a warp, or the threads of a block, may be apart at a suspend point.
//!
//! Within a region the [`Linearisation`] says where other lanes may be pending. A region has a *divergent exit* if
//! lanes may suspend while pending ones can still reach a suspend point, and the regions that they resume in then have
//! a *divergent entry*. A barrier reconverges the lanes if it is the only one that they can reach.
//!
//! ```text
//! if (lane < 16) {
//!     while (*flag == 0) {}     // suspend point: polling
//! }
//! __syncthreads();              // suspend point: barrier
//!
//!             region 0            divergent exit: some lanes may suspend in the loop,
//!        poll /      \            while the others go on to the barrier
//!            v        | barrier
//!   .-> region 1      |           divergent entry, and so a divergent exit too
//!   '---'    \        |
//!   poll      v       v
//!    barrier  region 2            entered by whole warps: both paths can reach only this barrier
//! ```
//!
//! The answers decide three things. What a region with a divergent exit spills is varying. A warp collective that may
//! be reached without all of its member mask must be a suspend point. And a kernel can run as warp loops only if the
//! same reasoning, applied to a whole block as if it were one warp, shows that its threads never part.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashSet;

use super::bailout::Bailout;
use super::linearise::Linearisation;
use super::plan::{Region, RegionExit, VectorisedPlan};
use crate::abi::SuspendPoint;
use crate::effects::Convergence;
use crate::{Barrier, BasicBlock, Instruction, Op, Space, Terminator};

/// Marks more regions as having a divergent entry or exit. Gives whether it found any.
pub fn propagate_divergence(plan: &mut VectorisedPlan) -> bool {
    let mut changed = false;
    let known_exits: Vec<usize> = (0..plan.regions.len()).filter(|&at| plan.regions[at].has_divergent_exit).collect();
    for region in plan.regions.iter_mut().filter(|region| !region.has_divergent_exit) {
        region.has_divergent_exit = region.has_divergent_entry || may_suspend_apart(region, &region.linearisation);
        changed |= region.has_divergent_exit;
    }
    for number in known_exits {
        for next in entered_apart(plan, number) {
            changed |= !plan.regions[next].has_divergent_entry;
            plan.regions[next].has_divergent_entry = true;
        }
    }
    changed
}

/// The regions that have a divergent entry because the one with this number has a divergent exit.
fn entered_apart(plan: &VectorisedPlan, number: usize) -> Vec<usize> {
    let region = &plan.regions[number];
    let mut apart: Vec<usize> = region.successors().filter(|&next| !plan.regions[next].follows_barrier()).collect();
    let after_barriers = regions_after_next_barriers(plan, number);
    // Lanes that even a barrier has left apart may be heading for any other barrier.
    let was_left_apart = region.has_divergent_entry && region.follows_barrier();
    if after_barriers.len() > 1 || was_left_apart {
        apart.extend(after_barriers);
    }
    apart
}

/// The regions that follow the first barrier on each path from the region with this number.
fn regions_after_next_barriers(plan: &VectorisedPlan, number: usize) -> Vec<usize> {
    let mut found = Vec::new();
    let mut seen = FxHashSet::default();
    let mut work = vec![number];
    while let Some(from) = work.pop() {
        for next in plan.regions[from].successors().filter(|&next| seen.insert(next)) {
            if plan.regions[next].follows_barrier() {
                found.push(next);
            } else {
                work.push(next);
            }
        }
    }
    found
}

/// The call sites of the warp collectives that lanes may reach while a lane of their member mask is elsewhere.
///
/// An absent lane counts only if it can reach a warp collective before a barrier, since a valid member mask names no
/// other. With `distrust_masks` every absent lane counts, so that the sanitizer can report a wrong mask.
pub fn divergent_collectives(plan: &VectorisedPlan, distrust_masks: bool) -> Result<Vec<u32>, Bailout> {
    let mut sites = Vec::new();
    for region in &plan.regions {
        let function = &region.function;
        let linearisation = &region.linearisation;
        let collectives = |block| function.instructions(block).filter(|inst| inst.op.is_collective());
        let suspends_before_barrier =
            |block| region.region_after(block).is_some_and(|next| !plan.regions[next].follows_barrier());
        let may_take_part =
            blocks_reaching(region, |block| collectives(block).next().is_some() || suspends_before_barrier(block));

        // The lanes that run these may have left others behind at a suspend point.
        let suspending = region.cfg.order.iter().filter(|&&block| suspends_before_barrier(block));
        let still_running = suspending.flat_map(|&block| &linearisation[block].pending).copied().collect();
        let runs_after_suspension = reachable(still_running, |block| function.successors(block));

        for &block in &region.cfg.order {
            let member_is_pending =
                linearisation[block].pending.iter().any(|&other| distrust_masks || may_take_part.contains(other));
            if !(region.has_divergent_entry || member_is_pending || runs_after_suspension.contains(block)) {
                continue;
            }
            for inst in collectives(block) {
                // A suspend record has no room for the operands of an MMA or an `ldmatrix`, which need the whole warp.
                if inst.op.effects().convergence != Convergence::MemberMask {
                    return Err(Bailout::DivergentCollective);
                }
                if !member_mask_is_active_mask(region, block, inst) {
                    sites.push(inst.site);
                }
            }
        }
    }
    Ok(sites)
}

/// Whether the collective's member mask is `activemask`, read by exactly the lanes that execute the collective.
fn member_mask_is_active_mask(region: &Region, block: BasicBlock, collective: &Instruction) -> bool {
    let gives_mask = |inst: &Instruction| inst.op == Op::ActiveMask && inst.results[0] == collective.args[0];
    std::iter::successors(Some(block), |&block| region.linearisation[block].same_mask_as)
        .any(|block| region.function.instructions(block).any(gives_mask))
}

/// Whether all the threads of a block that do not exit always reach the same barrier, and suspend nowhere else.
pub fn allows_warp_loops(plan: &VectorisedPlan) -> bool {
    plan.is_block_convergent()
        && plan.regions.iter().flat_map(Region::successors).all(|next| plan.regions[next].follows_barrier())
}

impl VectorisedPlan {
    /// Whether all the threads of a block that do not exit always reach the same suspend point, and that is a barrier
    /// for all of them or the back edge of a polling loop.
    pub fn is_block_convergent(&self) -> bool {
        self.regions.iter().all(|region| {
            let mut exits = region.cfg.order.iter().filter_map(|&block| self.region_exit(region, block));
            !may_suspend_apart(region, &region.block_wide_linearisation)
                && exits.all(|exit| self.suspends_whole_block(region, &exit))
        })
    }

    fn suspends_whole_block(&self, region: &Region, exit: &RegionExit) -> bool {
        match self.regions[exit.next].suspend_point {
            Some(SuspendPoint::Barrier(Barrier::Arrive) | SuspendPoint::Collective(_)) => false,
            Some(SuspendPoint::Poll) => true,
            _ => {
                let barrier_number = region.function.as_constant(exit.operands[0]);
                let thread_count = region.function.as_constant(exit.operands[1]);
                barrier_number.is_some() && thread_count == Some(0)
            }
        }
    }
}

/// Whether some lanes of a warp may exit in this region while others go on to, or are already at, a suspend point.
pub fn lanes_exit_early(region: &Region) -> bool {
    may_exit_apart(region, &region.linearisation) || (region.has_divergent_entry && has_exit(region))
}

/// Whether some threads of a block may exit in this region while others go on to a barrier.
pub fn threads_exit_early(region: &Region) -> bool {
    // In `if (*found) return;` another block may set the flag between two warps. That is a race, but a common one.
    let reads_flag =
        |inst: &Instruction| reads_mutable_memory(inst.op) && region.uniformity[inst.results[0]].is_block_uniform();
    let may_race =
        has_exit(region) && region.successors().next().is_some() && region.function.all_instructions().any(reads_flag);
    may_race || may_exit_apart(region, &region.block_wide_linearisation)
}

/// Whether the operation's results come from memory that a thread may write during the launch.
pub fn reads_mutable_memory(op: Op) -> bool {
    op.effects().access().is_some_and(|access| access.reads() && access.space != Space::Constant)
}

/// Whether some of the threads that follow `linearisation` may suspend while others can still reach a suspend point.
fn may_suspend_apart(region: &Region, linearisation: &Linearisation) -> bool {
    let will_suspend = blocks_reaching(region, |block| region.suspends_at(block));
    region
        .cfg
        .order
        .iter()
        .any(|&block| region.suspends_at(block) && linearisation[block].has_pending_in(&will_suspend))
}

/// Whether some of the threads that follow `linearisation` may exit while others suspend.
fn may_exit_apart(region: &Region, linearisation: &Linearisation) -> bool {
    let will_suspend = blocks_reaching(region, |block| region.suspends_at(block));
    let will_exit = blocks_reaching(region, |block| exits_at(region, block));
    region.cfg.order.iter().any(|&block| {
        (exits_at(region, block) && linearisation[block].has_pending_in(&will_suspend))
            || (region.suspends_at(block) && linearisation[block].has_pending_in(&will_exit))
    })
}

fn exits_at(region: &Region, block: BasicBlock) -> bool {
    region.function[block].terminator == Terminator::Exit
}

fn has_exit(region: &Region) -> bool {
    region.cfg.order.iter().any(|&block| exits_at(region, block))
}

/// The basic blocks from which one that `is_goal` picks can be reached, those included.
fn blocks_reaching(region: &Region, is_goal: impl Fn(BasicBlock) -> bool) -> EntitySet<BasicBlock> {
    let goals = region.cfg.order.iter().copied().filter(|&block| is_goal(block)).collect();
    reachable(goals, |block| region.cfg.predecessors[block].iter().copied())
}

/// The basic blocks in `work`, and all that they lead to by way of `neighbours`.
fn reachable<I: Iterator<Item = BasicBlock>>(
    mut work: Vec<BasicBlock>,
    neighbours: impl Fn(BasicBlock) -> I,
) -> EntitySet<BasicBlock> {
    let mut reached = EntitySet::new();
    while let Some(block) = work.pop() {
        if reached.insert(block) {
            work.extend(neighbours(block));
        }
    }
    reached
}
