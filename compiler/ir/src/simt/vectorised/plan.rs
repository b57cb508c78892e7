//! The plan of a vectorised kernel: what the analyses fill in, and the emitter follows.

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};

use super::linearise::Linearisation;
use super::uniformity::Uniformity;
use crate::abi::SuspendPoint;
use crate::analysis::Cfg;
use crate::{BasicBlock, Function, Terminator, Type, Value};

pub struct VectorisedPlan {
    /// Every thread starts in the first.
    pub regions: Vec<Region>,
    pub spill_slots: PrimaryMap<SpillSlot, SpillSlotData>,
    pub mode: ExecutionMode,
    /// How many lanes run together. The regions know nothing of wider warps.
    pub width: u32,
    /// Whether some lanes of a warp may exit while others go on to a suspend point.
    pub lanes_exit_early: bool,
}

/// Who chooses the region that runs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExecutionMode {
    /// Each region is a loop over the warps of a block, after which compiled code goes on to the one region that they
    /// all asked for.
    WarpLoops {
        /// Whether some threads of a block may exit while others go on to a barrier.
        exits_early: bool,
    },
    /// Each region is a function. The scheduler calls it for some lanes of a warp, and is told where they suspended.
    Coroutines,
}

/// Where a value is kept while it is live across a suspend point.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SpillSlot(u32);
entity_impl!(SpillSlot, "slot");

#[derive(Clone, Copy)]
pub struct SpillSlotData {
    pub ty: Type,
    /// It covers every value that is spilled to the slot, and so says how much of a value the slot must hold.
    pub uniformity: Uniformity,
}

/// The code from the kernel's start, or from one suspend point, up to the next suspend points.
pub struct Region {
    /// Its loops are in loop-closed form. A `Return` suspends: see [`RegionExit`] for its values.
    pub function: Function,
    /// The suspend point at which it resumes, unless it is the first region.
    pub suspend_point: Option<SuspendPoint>,
    /// The slot that each parameter is reloaded from. A further parameter is the [result](Region::suspend_result) of
    /// the suspend point.
    pub reloads: Vec<SpillSlot>,
    pub cfg: Cfg,
    pub uniformity: SecondaryMap<Value, Uniformity>,
    /// How the lanes of one warp go through it.
    pub linearisation: Linearisation,
    /// The ranges of `cfg.order` that run a lane at a time. Each is entered at its first basic block, and only the
    /// arguments of its edges take values out of it.
    pub scalarised_loops: Vec<Vec<BasicBlock>>,
    /// Whether lanes may enter it while others of their warp, which have not exited, are elsewhere.
    pub has_divergent_entry: bool,
    /// Whether lanes may leave it while others of their warp, which have not exited, are elsewhere.
    pub has_divergent_exit: bool,
    /// How all the threads of a block would go through it, if they were one warp. It serves only the analyses.
    pub(super) block_wide_linearisation: Linearisation,
    /// Whether it uses the result of an atomic or ordered read. Its warps can then synchronise without a barrier, and
    /// so read different values from one address without a race.
    pub(super) synchronises: bool,
}

/// An edge from a region to the next. It is a `Return` of the three parts, in this order.
pub struct RegionExit<'a> {
    /// The number of the region that resumes.
    pub next: usize,
    /// The arguments of the barrier or warp collective at which the lanes suspend.
    pub operands: &'a [Value],
    /// A value for each of the next region's [`reloads`](Region::reloads).
    pub spills: &'a [Value],
}

impl VectorisedPlan {
    /// If `block` of `region` ends at a suspend point, where its lanes go and what they take.
    pub fn region_exit<'a>(&self, region: &'a Region, block: BasicBlock) -> Option<RegionExit<'a>> {
        let Terminator::Return(values) = &region.function[block].terminator else { return None };
        let next = region.region_after(block)?;
        let values = &values[1..];
        let (operands, spills) = values.split_at(values.len() - self.regions[next].reloads.len());
        Some(RegionExit { next, operands, spills })
    }
}

impl Region {
    /// If `block` ends at a suspend point, the number of the region that resumes there.
    pub(super) fn region_after(&self, block: BasicBlock) -> Option<usize> {
        let Terminator::Return(values) = &self.function[block].terminator else { return None };
        Some(self.function.as_constant(values[0])? as usize)
    }

    pub(super) fn suspends_at(&self, block: BasicBlock) -> bool {
        self.region_after(block).is_some()
    }

    /// The regions that may come next, each once.
    pub fn successors(&self) -> impl Iterator<Item = usize> {
        self.cfg.order.iter().filter_map(|&block| self.region_after(block))
    }

    pub(super) fn follows_barrier(&self) -> bool {
        matches!(self.suspend_point, Some(SuspendPoint::Barrier(_)))
    }

    /// The parameter that holds the result of the barrier or warp collective before it, if that has one.
    pub fn suspend_result(&self) -> Option<Value> {
        self.function.params().get(self.reloads.len()).copied()
    }

    /// Each parameter that is reloaded, with its slot.
    pub fn reloaded_params(&self) -> impl Iterator<Item = (Value, SpillSlot)> {
        self.function.params().iter().copied().zip(self.reloads.iter().copied())
    }

    /// Whether `value` was reloaded from `slot`, so that spilling it there would change nothing.
    pub fn is_reloaded_from(&self, value: Value, slot: SpillSlot) -> bool {
        self.reloaded_params().any(|reload| reload == (value, slot))
    }

    /// The basic blocks outside a range of `cfg.order` that its edges lead to, each once.
    pub fn exit_blocks(&self, range: &[BasicBlock]) -> Vec<BasicBlock> {
        let inside = self.cfg.position[range[0]]..=self.cfg.position[range[range.len() - 1]];
        let mut exits: Vec<BasicBlock> = range.iter().flat_map(|&block| self.function.successors(block)).collect();
        exits.retain(|&exit| !inside.contains(&self.cfg.position[exit]));
        exits.sort_unstable();
        exits.dedup();
        exits
    }
}
