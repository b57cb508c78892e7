//! Barrier insertion for one write-after-read hazard that programs often have and GPUs forgive.
//!
//! ```text
//! __syncthreads();
//! total = sums[0];          // every warp reads the same words: a block-wide read
//!                           // <- the barrier that is missing, and is inserted
//! sums[threadIdx.x] = next; // a warp may overwrite them before another has read
//! ```
//!
//! A GPU's warps run side by side, so all have read long before any writes. Ours run one after another. Where a barrier is
//! wanted is a heuristic, but it is inserted only if all threads are then shown to stay converged, so it cannot change
//! what a correct kernel does.

mod estimates;

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::analysis::Cfg;
use crate::simt::vectorised::VectorisedPlan;
use crate::{Barrier, BasicBlock, BlockShape, Function, Instruction, Kernel, Op, Space, Terminator, Type};
use estimates::Estimates;

/// The most that barriers times instructions may be. Every value may be live at every barrier, and a launch waits for this.
const MAX_WORK: usize = 2_000_000;

pub fn run(kernel: &mut Kernel) {
    let function = kernel.entry();
    let barriers = function.all_instructions().filter(|inst| is_barrier(inst)).count();
    let work = barriers * function.all_instructions().count();
    if kernel.requirements.scheduler || !(1..=MAX_WORK).contains(&work) {
        return;
    }
    let Some(hazards) = HazardAnalysis::new(function) else { return };
    let points = hazards.insertion_points();
    if points.is_empty() {
        return;
    }
    let mut with_barriers = function.clone();
    let zero = with_barriers.constant(Type::B32, 0);
    for InsertionPoint { block, index } in points.into_iter().rev() {
        let barrier = with_barriers.new_inst(Op::Barrier(Barrier::Sync), &[zero, zero], &[], 0);
        with_barriers[block].insts.insert(index, barrier);
    }
    if VectorisedPlan::new(&with_barriers, BlockShape::Any).is_ok_and(|plan| plan.is_block_convergent()) {
        *kernel.entry_mut() = with_barriers;
    }
}

fn is_barrier(inst: &Instruction) -> bool {
    inst.op.effects().is_block_collective()
}

/// A bit for each of [`HazardAnalysis::arrays`].
type ArraySet = u64;

/// Before the instruction with this index, or at the block's end.
struct InsertionPoint {
    block: BasicBlock,
    index: usize,
}

/// Block-wide reads that one barrier can follow.
#[derive(Default)]
struct PendingReads {
    arrays: ArraySet,
    barrier: Option<InsertionPoint>,
    /// Whether there are reads after `barrier`.
    has_uncovered_read: bool,
}

impl PendingReads {
    /// Keeps the barrier that they need, if any, and starts afresh.
    fn finish(&mut self, points: &mut Vec<InsertionPoint>) {
        if let Some(point) = std::mem::take(self).barrier {
            points.push(point);
        }
    }
}

struct HazardAnalysis<'f> {
    function: &'f Function,
    cfg: Cfg,
    estimates: Estimates,
    /// The headers of the loops that have a barrier.
    barrier_loops: EntitySet<BasicBlock>,
    /// Where each shared array starts that is both written and read block-wide.
    arrays: Vec<u32>,
    /// The arrays that may be written between a block's start and the next barrier.
    written_from_start: SecondaryMap<BasicBlock, ArraySet>,
}

impl<'f> HazardAnalysis<'f> {
    /// Gives `None` if there is nothing to look for.
    fn new(function: &'f Function) -> Option<Self> {
        let cfg = Cfg::new(function);
        if !cfg.reducible {
            return None;
        }
        let barrier_blocks = cfg.order.iter().filter(|&&block| function.instructions(block).any(is_barrier));
        let mut barrier_loops = EntitySet::new();
        barrier_loops.extend(barrier_blocks.flat_map(|&block| cfg.loops(block)));
        let estimates = Estimates::new(function, &cfg, &barrier_loops);
        let mut analysis = HazardAnalysis {
            function,
            cfg,
            estimates,
            barrier_loops,
            arrays: Vec::new(),
            written_from_start: SecondaryMap::new(),
        };
        analysis.find_arrays();
        if analysis.arrays.is_empty() {
            return None;
        }
        analysis.find_later_writes();
        Some(analysis)
    }

    fn find_arrays(&mut self) {
        let function = self.function;
        let mut read: Vec<u32> =
            function.all_instructions().filter_map(|inst| self.block_wide_read(inst)).flatten().collect();
        read.sort_unstable();
        for inst in function.all_instructions() {
            if let Some(start) = self.written_array(inst)
                && self.arrays.len() < ArraySet::BITS as usize
                && !self.arrays.contains(&start)
                && read.binary_search(&start).is_ok()
            {
                self.arrays.push(start);
            }
        }
    }

    /// A backward data-flow analysis, in which a barrier kills everything.
    fn find_later_writes(&mut self) {
        let mut changed = true;
        while changed {
            changed = false;
            for &block in self.cfg.order.iter().rev() {
                let written = self.written_from_each_point(block)[0];
                changed |= self.written_from_start[block] != written;
                self.written_from_start[block] = written;
            }
        }
    }

    fn array_at(&self, start: u32) -> ArraySet {
        self.arrays.iter().position(|&known| known == start).map_or(0, |index| 1 << index)
    }

    /// Where the shared array starts that the instruction writes.
    fn written_array(&self, inst: &Instruction) -> Option<u32> {
        let access = inst.op.effects().per_lane_access()?;
        (access.writes() && access.space == Space::Shared).then(|| self.estimates[inst.args[0]].constant)
    }

    fn writes(&self, inst: &Instruction) -> ArraySet {
        self.written_array(inst).map_or(0, |start| self.array_at(start))
    }

    /// If every warp reads the same shared words here, where their array may start. The second candidate is for
    /// `sums[blockDim.x - 1]`, whose constant term lies one element before the array.
    fn block_wide_read(&self, inst: &Instruction) -> Option<[u32; 2]> {
        let access = inst.op.effects().per_lane_read()?;
        let address = self.estimates[inst.args[0]];
        if access.space != Space::Shared || !address.is_warp_invariant() || address.depends_on_data {
            return None;
        }
        let is_computed = self.function.producer(inst.args[0]).is_some();
        let element_bytes = if is_computed { self.function.ty(inst.results[0]).bytes() } else { 0 };
        Some([address.constant, address.constant.wrapping_add(element_bytes)])
    }

    /// The arrays that may be written before the next barrier, from each instruction on and from the block's end.
    fn written_from_each_point(&self, block: BasicBlock) -> Vec<ArraySet> {
        let mut written = self.function.successors(block).fold(0, |all, next| all | self.written_from_start[next]);
        let mut sets = vec![written];
        for inst in self.function.instructions(block).rev() {
            written = if is_barrier(inst) { 0 } else { written | self.writes(inst) };
            sets.push(written);
        }
        sets.reverse();
        sets
    }

    /// After each run of block-wide reads that may be overwritten, the first point that all threads pass. They are in order.
    fn insertion_points(&self) -> Vec<InsertionPoint> {
        let function = self.function;
        let cfg = &self.cfg;
        let mut points = Vec::new();
        let mut pending = PendingReads::default();
        // The position at which the paths join on which threads may have diverged, or that lead from the pending reads.
        let mut join = 0;
        let mut for_some_warps = EntitySet::new();
        for &block in cfg.order.iter().filter(|&&block| !self.only_ends_thread(block)) {
            let may_be_skipped = cfg.position[block] < join;
            if may_be_skipped && self.is_for_some_warps(block, &for_some_warps) {
                for_some_warps.insert(block);
            }
            let can_hold_barrier =
                !may_be_skipped && cfg.innermost_loop(block).is_none_or(|header| self.barrier_loops.contains(header));
            let mut insts = function.instructions(block);
            for (index, written_later) in self.written_from_each_point(block).into_iter().enumerate() {
                if can_hold_barrier && pending.has_uncovered_read && pending.arrays & written_later != 0 {
                    pending.has_uncovered_read = false;
                    pending.barrier = Some(InsertionPoint { block, index });
                }
                let Some(inst) = insts.next() else { break };
                if is_barrier(inst) || pending.arrays & self.writes(inst) != 0 {
                    pending.finish(&mut points);
                } else if !for_some_warps.contains(block)
                    && let Some([first, second]) = self.block_wide_read(inst)
                {
                    pending.arrays |= (self.array_at(first) | self.array_at(second)) & written_later;
                    pending.has_uncovered_read = true;
                }
            }

            let conditions = function[block].terminator.operands();
            let may_diverge = conditions.iter().any(|&condition| self.estimates[condition].varies);
            for next in function.successors(block).filter(|&next| !self.only_ends_thread(next)) {
                if cfg.is_backward(block, next) && self.barrier_loops.contains(next) {
                    pending.finish(&mut points);
                } else if may_diverge || may_be_skipped || pending.arrays != 0 {
                    join = join.max(cfg.position[next]);
                }
            }
        }
        pending.finish(&mut points);
        points
    }

    /// A barrier does not wait for threads that go to such a block.
    fn only_ends_thread(&self, block: BasicBlock) -> bool {
        let data = &self.function[block];
        data.insts.is_empty() && matches!(data.terminator, Terminator::Exit | Terminator::Trap(_))
    }

    /// Whether it lies under a condition such as `threadIdx.x == 0`, so that a read there is not block-wide. `earlier`
    /// has the blocks before it for which that holds.
    fn is_for_some_warps(&self, block: BasicBlock, earlier: &EntitySet<BasicBlock>) -> bool {
        let Some(dominator) = self.cfg.dominator(block) else { return false };
        let picks_warps = |&condition| {
            let estimate = self.estimates[condition];
            !estimate.is_warp_invariant() && !estimate.depends_on_data
        };
        let is_arm = self.cfg.predecessors[block] == [dominator];
        earlier.contains(dominator)
            || (is_arm && self.function[dominator].terminator.operands().iter().any(picks_warps))
    }
}
