//! Solves for every value's uniformity, every region's linearisation and the divergence between regions together,
//! since each depends on the others.
//!
//! The iteration is optimistic: all values start as unknown and only move down the lattice. So it ends, and a loop's
//! counter, which depends on itself, stays uniform.
//!
//! Values diverge in two ways. Data dependence is in the [transfer functions](super::transfer). Control dependence is
//! here: a parameter of a basic block is varying if lanes that took different paths reconverge there.

use smallvec::SmallVec;

use super::lattice::Uniformity;
use super::transfer;
use crate::Value;
use crate::simt::vectorised::convergence;
use crate::simt::vectorised::linearise::Linearisation;
use crate::simt::vectorised::plan::{Region, VectorisedPlan};

/// Fills in the uniformity of the plan's values and spill slots, and its regions' linearisations and divergence.
pub fn analyse(plan: &mut VectorisedPlan) {
    for region in &mut plan.regions {
        for value in region.function.values() {
            region.uniformity[value] = transfer::of_constant(&region.function, value).unwrap_or(Uniformity::Unknown);
        }
    }
    loop {
        let mut changed = false;
        for number in 0..plan.regions.len() {
            set_parameters(plan, number);
            solve_region(&mut plan.regions[number]);
            changed |= widen_spill_slots(plan, number);
        }
        changed |= convergence::propagate_divergence(plan);
        if !changed && !give_up_on_unknown_slots(plan) {
            return;
        }
    }
}

fn set_parameters(plan: &mut VectorisedPlan, number: usize) {
    let region = &mut plan.regions[number];
    for (&param, &slot) in region.function.params().iter().zip(&region.reloads) {
        region.uniformity[param] = plan.spill_slots[slot].uniformity;
    }
    if let Some(result) = region.suspend_result() {
        // A barrier gives all its threads one count, while a warp collective has a result for each lane.
        region.uniformity[result] = transfer::uniform_if(region.follows_barrier());
    }
}

/// Widens the slots to cover what a region spills. Gives whether any changed.
fn widen_spill_slots(plan: &mut VectorisedPlan, number: usize) -> bool {
    let region = &plan.regions[number];
    let mut changed = false;
    for &block in &region.cfg.order {
        let Some(exit) = plan.region_exit(region, block) else { continue };
        for (&value, &slot) in exit.spills.iter().zip(&plan.regions[exit.next].reloads) {
            // Lanes that are elsewhere may still need the slot's old value, or spill another.
            let mixes_paths = region.has_divergent_exit && !region.is_reloaded_from(value, slot);
            let spilled = if mixes_paths { Uniformity::Varying } else { region.uniformity[value] };
            changed |= plan.spill_slots[slot].uniformity.widen(spilled);
        }
    }
    changed
}

/// Makes varying the slots that only a region which is never entered would set. Gives whether there were any.
fn give_up_on_unknown_slots(plan: &mut VectorisedPlan) -> bool {
    let mut changed = false;
    for slot in plan.spill_slots.values_mut().filter(|slot| slot.uniformity == Uniformity::Unknown) {
        slot.uniformity = Uniformity::Varying;
        changed = true;
    }
    changed
}

fn solve_region(region: &mut Region) {
    loop {
        region.linearisation = linearise(region, Uniformity::is_uniform);
        region.block_wide_linearisation = linearise(region, Uniformity::is_block_uniform);
        if !sweep(region) {
            return;
        }
        while sweep(region) {}
    }
}

/// A branch whose condition is still unknown counts as uniform.
fn linearise(region: &Region, is_uniform: fn(Uniformity) -> bool) -> Linearisation {
    let diverges = |condition: Value| {
        let uniformity = region.uniformity[condition];
        uniformity != Uniformity::Unknown && !is_uniform(uniformity)
    };
    Linearisation::new(&region.function, &region.cfg, diverges)
}

/// One pass over the basic blocks. Gives whether any value's uniformity changed.
fn sweep(region: &mut Region) -> bool {
    let function = &region.function;
    let uniformity = &mut region.uniformity;
    let mut changed = false;
    for &block in &region.cfg.order {
        for inst in function.instructions(block) {
            let args: SmallVec<[Uniformity; 4]> = inst.args.iter().map(|&arg| uniformity[arg]).collect();
            if inst.results.is_empty() || args.contains(&Uniformity::Unknown) {
                continue;
            }
            let may_change_between_warps = region.synchronises && convergence::reads_mutable_memory(inst.op);
            let computed = transfer::of_results(function, inst, &args).per_warp_if(may_change_between_warps);
            for &result in &inst.results {
                changed |= uniformity[result].widen(computed);
            }
        }
        for edge in function[block].terminator.edges() {
            let lanes_reconverge = region.linearisation[edge.block].reconverges;
            let warps_reconverge = region.block_wide_linearisation[edge.block].reconverges;
            for (&arg, &param) in edge.args.iter().zip(&function[edge.block].params) {
                let incoming =
                    if lanes_reconverge { Uniformity::Varying } else { uniformity[arg].per_warp_if(warps_reconverge) };
                changed |= uniformity[param].widen(incoming);
            }
        }
    }
    changed
}
