//! The vectorised form, in which a warp runs from one suspend point to the next as vector code, without a scheduler.
//!
//! The technique is whole-function vectorisation (Karrenberg and Hack) within regions between barriers, as in PoCL.
//! A plan is made in these steps, each a module:
//!
//! 1. `induction` and `specialise` rewrite pointers and thread indices so that more of them are affine.
//! 2. `suspend_points` finds where threads may have to wait, and `regions` splits the kernel there.
//! 3. `uniformity` finds how each value differs between lanes. It runs to a fixed point together with `linearise`,
//!    which orders the basic blocks of divergent branches, and `convergence`, which finds where lanes may be apart.
//! 4. If a warp collective turns out to be in divergent code, it becomes a suspend point, and step 2 starts again.
//! 5. `scalarise` picks the loops that are better run a lane at a time, and `convergence` the [`ExecutionMode`].
//!
//! `width` may then ask for a second plan, with fewer lanes to a vector.

mod bailout;
mod convergence;
pub(crate) mod induction;
mod linearise;
mod plan;
mod print;
mod regions;
mod scalarise;
pub(crate) mod specialise;
mod suspend_points;
#[cfg(test)]
mod tests;
mod uniformity;
mod width;

use rustc_hash::FxHashSet;

pub use bailout::{Bailout, bailout};
pub use linearise::{Linearisation, LinearisedBlock};
pub use plan::{ExecutionMode, Region, RegionExit, SpillSlot, SpillSlotData, VectorisedPlan};
pub use uniformity::{Affine, LANE_BITS, Uniformity, uniformity_within_block};
pub use width::LARGE_KERNEL;

use crate::abi::ResumePoint;
use crate::passes::loops;
use crate::{BlockShape, Function, Kernel, LANES, Target};

/// Suspending at one warp collective can make others divergent. Real kernels need two or three attempts.
const MAX_ATTEMPTS: usize = 5;

#[derive(Clone, Copy)]
struct PlanOptions {
    shape: BlockShape,
    /// How many lanes run together.
    width: u32,
    /// See [`Requirements::scheduler`](crate::Requirements::scheduler).
    needs_scheduler: bool,
}

impl VectorisedPlan {
    /// The plan for whole warps.
    pub fn new(prepared: &Function, shape: BlockShape) -> Result<VectorisedPlan, Bailout> {
        build(prepared, PlanOptions { shape, width: LANES as u32, needs_scheduler: false })
    }

    /// The plan that should run best on the target.
    pub fn for_target(kernel: &Kernel, shape: BlockShape, target: Target) -> Result<VectorisedPlan, Bailout> {
        let needs_scheduler = kernel.requirements.scheduler;
        let whole = build(kernel.entry(), PlanOptions { shape, width: LANES as u32, needs_scheduler })?;
        let width = width::best_width(&whole, shape, target);
        // The scheduler knows only whole warps, so a narrow plan is of use only as warp loops.
        if width != whole.width
            && let Ok(narrow) = build(kernel.entry(), PlanOptions { shape, width, needs_scheduler: false })
            && narrow.mode != ExecutionMode::Coroutines
        {
            return Ok(narrow);
        }
        Ok(whole)
    }
}

fn build(prepared: &Function, options: PlanOptions) -> Result<VectorisedPlan, Bailout> {
    if let Some(reason) = bailout(prepared) {
        return Err(reason);
    }
    let mut function = prepared.clone();
    induction::run(&mut function);
    specialise::run(&mut function, options.shape, options.width);
    // Otherwise the latch of an inner loop at the end of a polling loop would close both, and count as polling too.
    loops::merge_latches(&mut function);

    let mut divergent_collectives = FxHashSet::default();
    for _ in 0..MAX_ATTEMPTS {
        let mut plan = regions::form(function.clone(), options.width, &divergent_collectives)?;
        uniformity::analyse(&mut plan);
        let known = divergent_collectives.len();
        divergent_collectives.extend(convergence::divergent_collectives(&plan, options.needs_scheduler)?);
        if divergent_collectives.len() == known {
            return finish(plan, options);
        }
    }
    Err(Bailout::DivergentCollective)
}

/// Takes the decisions that need the final regions and their analyses.
fn finish(mut plan: VectorisedPlan, options: PlanOptions) -> Result<VectorisedPlan, Bailout> {
    for region in &mut plan.regions {
        region.scalarised_loops = scalarise::choose(region);
    }
    plan.lanes_exit_early = plan.regions.iter().any(convergence::lanes_exit_early);
    if !options.needs_scheduler && convergence::allows_warp_loops(&plan) {
        let exits_early = plan.regions.iter().any(convergence::threads_exit_early);
        plan.mode = ExecutionMode::WarpLoops { exits_early };
        return Ok(plan);
    }
    let fits = |(number, region): (usize, &Region)| ResumePoint::fits(number, region.suspend_point);
    if plan.regions.iter().enumerate().all(fits) { Ok(plan) } else { Err(Bailout::TooLarge) }
}
