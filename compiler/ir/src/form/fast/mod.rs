//! The fast form, for kernels whose warps can run from one barrier to the next without a scheduler.
//!
//! The kernel is cut at its barriers into *regions*. A block runs by taking each of its warps through a region, then
//! going on to the region that they all asked for. Within a region the lanes of a warp follow a fixed [`Schedule`] under
//! a mask, and each value has a [`Class`] that says how it differs between lanes.

mod classes;
mod infer;
mod regions;
mod schedule;
mod specialise;

pub use classes::{Affine, Class, LANE_BITS};
pub use infer::classes_within_block;
pub use schedule::{Schedule, Step};

use crate::analysis::{Flow, polling_blocks};
use crate::{Barrier, Block, Function, Op, Shape, Space, Terminator, Type, Value};
use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap, entity_impl};

/// A value that lives across a barrier.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Carried(u32);
entity_impl!(Carried, "carried");

/// The code from the kernel's start, or from one barrier, up to the next barriers.
pub struct Region {
    /// A `Return` is a barrier: its values are the next region's number, then that region's parameters.
    pub function: Function,
    /// What each parameter holds.
    pub carried: Vec<Carried>,
    pub flow: Flow,
    pub classes: SecondaryMap<Value, Class>,
    /// How the lanes of one warp go through it.
    pub schedule: Schedule,
    /// How all the threads of a block would, if they were one warp.
    block_schedule: Schedule,
    /// Whether its warps can order themselves by atomics, and so read different values from one place without a race.
    synchronises: bool,
}

pub struct Plan {
    /// A block starts in the first.
    pub regions: Vec<Region>,
    pub carried: PrimaryMap<Carried, (Type, Class)>,
    /// Whether some threads may exit while others go on to a barrier.
    pub exits_early: bool,
}

/// Why a kernel needs the general form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("it has recursion, a very large function, or a loop with two entries")]
    Irreducible,
    #[error("a loop may wait for another thread")]
    Polling,
    #[error("it has a barrier for only some threads, or one that reduces")]
    SpecialBarrier,
    #[error("threads may wait at different barriers")]
    DivergentBarrier,
    #[error("lanes may wait at different warp operations")]
    DivergentWarpOperation,
    #[error("it has too many paths between barriers")]
    TooLarge,
}

/// What rules the fast form out whatever the block's shape, as far as a quick look shows.
pub fn obstacle(prepared: &Function) -> Option<Obstacle> {
    let flow = Flow::of(prepared);
    let is_special = |inst: &crate::Instruction| match inst.op {
        Op::Barrier(Barrier::Sync) => prepared.as_constant(inst.args[1]) != Some(0),
        op => matches!(op, Op::Barrier(_)),
    };
    if !flow.reducible {
        Some(Obstacle::Irreducible)
    } else if !polling_blocks(prepared, &flow).is_empty() {
        Some(Obstacle::Polling)
    } else {
        prepared.all_instructions().any(is_special).then_some(Obstacle::SpecialBarrier)
    }
}

impl Plan {
    pub fn new(prepared: &Function, shape: Shape) -> Result<Plan, Obstacle> {
        obstacle(prepared).map_or(Ok(()), Err)?;
        let mut function = prepared.clone();
        specialise::run(&mut function, shape);
        let mut plan = regions::cut(function)?;
        infer::run(&mut plan);
        for region in &plan.regions {
            plan.exits_early |= region.check_barriers()?;
            region.check_warp_operations()?;
        }
        Ok(plan)
    }
}

fn reads_mutable(op: Op) -> bool {
    matches!(op, Op::Load(access) if access.space != Space::Constant)
}

impl Region {
    /// If `block` ends at a barrier, the region after it and that region's arguments.
    pub fn barrier(&self, block: Block) -> Option<(usize, &[Value])> {
        let Terminator::Return(values) = &self.function[block].terminator else { return None };
        Some((self.function.as_constant(values[0])? as usize, &values[1..]))
    }

    /// The blocks from which one that `wanted` picks can be reached, those included.
    fn reaching(&self, wanted: impl Fn(Block) -> bool) -> EntitySet<Block> {
        let mut reaching = EntitySet::new();
        let mut work: Vec<Block> = self.flow.order.iter().copied().filter(|&block| wanted(block)).collect();
        while let Some(block) = work.pop() {
            if reaching.insert(block) {
                work.extend(&self.flow.predecessors[block]);
            }
        }
        reaching
    }

    /// Checks that all threads that don't exit come to the same barrier. Gives whether some may exit meanwhile.
    fn check_barriers(&self) -> Result<bool, Obstacle> {
        let to_barrier = self.reaching(|block| self.barrier(block).is_some());
        // In `if (*found) return;` another block may set the flag between two warps. That is a race, but a common one.
        let is_flag =
            |inst: &crate::Instruction| reads_mutable(inst.op) && self.classes[inst.results[0]].is_block_uniform();
        let may_race = to_barrier.contains(Function::ENTRY) && self.function.all_instructions().any(is_flag);
        let mut exits_early = false;
        for &block in &self.flow.order {
            let pending = &self.block_schedule[block].pending;
            let others_go_on = pending.iter().any(|&other| to_barrier.contains(other));
            match self.function[block].terminator {
                Terminator::Return(_) if others_go_on => return Err(Obstacle::DivergentBarrier),
                Terminator::Return(_) => exits_early |= !pending.is_empty(),
                Terminator::Exit => exits_early |= others_go_on || may_race,
                _ => {}
            }
        }
        Ok(exits_early)
    }

    /// Checks that lanes absent from a warp operation cannot be its partners by coming to another before a barrier.
    fn check_warp_operations(&self) -> Result<(), Obstacle> {
        let has_one = |block: Block| self.function.instructions(block).any(|inst| inst.op.is_collective());
        let to_one = self.reaching(has_one);
        let has_rival = |block: Block| self.schedule[block].pending.iter().any(|&other| to_one.contains(other));
        let divergent = self.flow.order.iter().any(|&block| has_one(block) && has_rival(block));
        if divergent { Err(Obstacle::DivergentWarpOperation) } else { Ok(()) }
    }
}
