//! The fast form, in which the lanes of a warp run from one wait to the next without a scheduler.
//!
//! The kernel is cut into *regions* wherever threads wait, which is mostly at barriers. Within a region the lanes of a
//! warp follow a fixed [`Schedule`] under a mask, and each value has a [`Class`] that says how it differs between lanes.
//! The [`ExecutionMode`] says who chooses the next region.

mod classes;
mod infer;
mod offsets;
mod parting;
mod print;
mod regions;
mod schedule;
mod solo;
mod specialise;
mod waits;
mod width;

pub use crate::abi::SuspendPoint;
pub use classes::{Affine, Class, LANE_BITS};
pub use infer::classes_within_block;
pub use schedule::{Schedule, Step};
pub use width::LARGE_KERNEL;

use crate::analysis::Cfg;
use crate::passes::loops;
use crate::{BasicBlock, BlockShape, Function, Kernel, LANES, Op, Space, Target, Terminator, Type, Value, abi};
use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use rustc_hash::FxHashSet;

/// Cutting at one warp operation can make others doubtful. Real kernels settle in two or three plans.
const MAX_PLANS: usize = 5;

/// A value that lives across a wait.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Carried(u32);
entity_impl!(Carried, "carried");

/// The code from the kernel's start, or from one wait, up to the next waits.
pub struct Region {
    /// A `Return` is a wait: its values are the next region's number, the wait's operands, and what that region carries.
    pub function: Function,
    /// What comes before it, unless it is the first.
    pub wait: Option<SuspendPoint>,
    /// What each parameter holds. One more parameter, if there is one, is the result of the wait.
    pub carried: Vec<Carried>,
    pub cfg: Cfg,
    pub classes: SecondaryMap<Value, Class>,
    /// How the lanes of one warp go through it.
    pub schedule: Schedule,
    /// The stretches of `cfg.order` that each lane runs by itself. Each is entered at its first block, and only the
    /// arguments of its edges take values out of it.
    pub solo: Vec<Vec<BasicBlock>>,
    /// Whether lanes may leave it while others of their warp, which have not exited, are elsewhere.
    pub is_parted: bool,
    /// Whether they may enter it so.
    pub is_partial: bool,
    /// How all the threads of a block would go through it, if they were one warp.
    block_schedule: Schedule,
    /// Whether its warps can order themselves by atomics, and so read different values from one place without a race.
    synchronises: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExecutionMode {
    /// Compiled code takes each warp of a block through a region, and goes on to the one that they all asked for.
    WarpLoops {
        /// Whether some threads may exit while others go on to a barrier.
        exits_early: bool,
    },
    /// The general form's scheduler calls a region for some lanes of a warp, and hears where they wait next.
    Coroutines,
}

pub struct VectorisedPlan {
    /// A block starts in the first.
    pub regions: Vec<Region>,
    pub carried: PrimaryMap<Carried, (Type, Class)>,
    pub mode: ExecutionMode,
    /// How many lanes run together. Its regions know nothing of wider warps.
    pub width: u32,
    /// Whether some lanes of a warp may exit while others go on to a wait.
    pub loses_lanes: bool,
}

/// How lanes leave a region for another.
pub struct Departure<'a> {
    pub region: usize,
    /// The arguments of the instruction at which they wait.
    pub operands: &'a [Value],
    pub carried: &'a [Value],
}

/// Why a kernel needs the general form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Bailout {
    #[error("it has recursion, a very large function, or a loop with two entries")]
    Irreducible,
    #[error("lanes may wait at different warp operations")]
    DivergentWarpOperation,
    #[error("it has too many paths between barriers")]
    TooLarge,
}

/// What rules the fast form out whatever the block's shape, as far as a quick look shows.
pub fn bailout(prepared: &Function) -> Option<Bailout> {
    (!Cfg::new(prepared).reducible).then_some(Bailout::Irreducible)
}

impl VectorisedPlan {
    /// The plan for whole warps.
    pub fn new(prepared: &Function, shape: BlockShape) -> Result<VectorisedPlan, Bailout> {
        VectorisedPlan::of_width(prepared, shape, LANES as u32, false)
    }

    /// The plan that should run best on the target.
    pub fn for_target(kernel: &Kernel, shape: BlockShape, target: Target) -> Result<VectorisedPlan, Bailout> {
        let prepared = kernel.entry();
        let whole = VectorisedPlan::of_width(prepared, shape, LANES as u32, kernel.requirements.scheduler)?;
        let width = Some(whole.best_width(shape, target)).filter(|&width| width != whole.width);
        let narrow = width.and_then(|width| VectorisedPlan::of_width(prepared, shape, width, false).ok());
        Ok(narrow.filter(|plan| plan.mode != ExecutionMode::Coroutines).unwrap_or(whole))
    }

    fn of_width(
        prepared: &Function,
        shape: BlockShape,
        width: u32,
        is_watched: bool,
    ) -> Result<VectorisedPlan, Bailout> {
        bailout(prepared).map_or(Ok(()), Err)?;
        let mut function = prepared.clone();
        offsets::run(&mut function);
        specialise::run(&mut function, shape, width);
        // Else an inner loop that ends a polling one would close both, and poll too.
        loops::single_latches(&mut function);
        let mut doubtful = FxHashSet::default();
        for _ in 0..MAX_PLANS {
            let mut plan = regions::cut(function.clone(), width, &doubtful)?;
            infer::run(&mut plan);
            let known = doubtful.len();
            doubtful.extend(plan.doubtful_sites(is_watched)?);
            if doubtful.len() == known {
                return plan.finish(is_watched);
            }
        }
        Err(Bailout::DivergentWarpOperation)
    }

    fn finish(mut self, is_watched: bool) -> Result<VectorisedPlan, Bailout> {
        self.regions.iter_mut().for_each(|region| region.solo = region.solo_stretches());
        self.loses_lanes = self.regions.iter().any(|region| region.loses(&region.schedule) || region.loses_part());
        if !is_watched && self.can_keep_step() {
            self.mode = ExecutionMode::WarpLoops { exits_early: self.regions.iter().any(Region::exits_early) };
        } else if !self.regions.iter().enumerate().all(|(number, region)| abi::ResumePoint::fits(number, region.wait)) {
            return Err(Bailout::TooLarge);
        }
        Ok(self)
    }

    /// If `block` of `region` ends at a wait, where its lanes go and what they take.
    pub fn departure<'a>(&self, region: &'a Region, block: BasicBlock) -> Option<Departure<'a>> {
        let Terminator::Return(values) = &region.function[block].terminator else { return None };
        let next = region.wait_at(block)?;
        let (operands, carried) = values[1..].split_at(values.len() - 1 - self.regions[next].carried.len());
        Some(Departure { region: next, operands, carried })
    }
}

fn reads_mutable(op: Op) -> bool {
    matches!(op, Op::Load(access) if access.space != Space::Constant)
}

impl Region {
    /// If `block` ends at a wait, the region after it.
    fn wait_at(&self, block: BasicBlock) -> Option<usize> {
        let Terminator::Return(values) = &self.function[block].terminator else { return None };
        Some(self.function.as_constant(values[0])? as usize)
    }

    /// The regions that may come next, each once.
    pub fn successors(&self) -> impl Iterator<Item = usize> {
        self.cfg.order.iter().filter_map(|&block| self.wait_at(block))
    }

    fn follows_barrier(&self) -> bool {
        matches!(self.wait, Some(SuspendPoint::Barrier(_)))
    }

    /// The parameter that is the result of the wait before it.
    pub fn answer(&self) -> Option<Value> {
        self.function.params().get(self.carried.len()).copied()
    }

    /// Whether `value` is what the region was given as `carried`, so that passing it on changes nothing.
    pub fn passes_on(&self, value: Value, carried: Carried) -> bool {
        self.function.params().iter().zip(&self.carried).any(|pair| pair == (&value, &carried))
    }
}
