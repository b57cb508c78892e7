//! Adds the barrier that programs often leave out after a *broadcast*: a read of shared memory at the same place by every
//! warp, such as that of a block's sum.
//!
//! If the place is written again before the next barrier, that is a race. A GPU's warps run side by side, so all have read
//! long before any writes. Ours run one after another. Where a barrier is wanted is a guess, but it is only added if all
//! threads are then shown to stay together, so it cannot change what a correct kernel does.

mod estimates;

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::analysis::Cfg;
use crate::simt::vectorised::VectorisedPlan;
use crate::{Barrier, BasicBlock, BlockShape, Function, Instruction, Kernel, Op, Space, Terminator, Type};
use estimates::Guesses;

/// The most that barriers times instructions may be. Every value may be alive at every barrier, and a launch waits for this.
const MAX_WORK: usize = 2_000_000;

pub fn run(kernel: &mut Kernel) {
    let function = kernel.entry();
    let barriers = function.all_instructions().filter(|inst| is_barrier(inst)).count();
    let work = barriers * function.all_instructions().count();
    if kernel.requirements.scheduler || !(1..=MAX_WORK).contains(&work) {
        return;
    }
    let places = Survey::of(function).map_or_else(Vec::new, |survey| survey.places());
    if places.is_empty() {
        return;
    }
    let mut mended = function.clone();
    let zero = mended.constant(Type::B32, 0);
    for (block, at) in places.into_iter().rev() {
        let barrier = mended.new_inst(Op::Barrier(Barrier::Sync), &[zero, zero], &[], 0);
        mended[block].insts.insert(at, barrier);
    }
    if VectorisedPlan::new(&mended, BlockShape::Any).is_ok_and(|plan| plan.stays_together()) {
        *kernel.entry_mut() = mended;
    }
}

fn is_barrier(inst: &Instruction) -> bool {
    matches!(inst.op, Op::Barrier(_))
}

/// A set of a [`Survey`]'s arrays.
type Arrays = u64;

struct Survey<'f> {
    function: &'f Function,
    cfg: Cfg,
    guesses: Guesses,
    /// The headers of the loops that have a barrier.
    stepping: EntitySet<BasicBlock>,
    /// Where each array starts that is both written and broadcast.
    arrays: Vec<u32>,
    /// The arrays that may be written between a block's start and the next barrier.
    doomed: SecondaryMap<BasicBlock, Arrays>,
}

impl<'f> Survey<'f> {
    /// Gives `None` if there is nothing to look for.
    fn of(function: &'f Function) -> Option<Self> {
        let cfg = Some(Cfg::new(function)).filter(|cfg| cfg.reducible)?;
        let with_barrier = cfg.order.iter().filter(|&&block| function.instructions(block).any(is_barrier));
        let mut stepping = EntitySet::new();
        stepping.extend(with_barrier.flat_map(|&block| cfg.loops(block)));
        let guesses = Guesses::of(function, &cfg, &stepping);
        let mut survey = Survey { function, cfg, guesses, stepping, arrays: Vec::new(), doomed: SecondaryMap::new() };

        let mut read: Vec<u32> =
            function.all_instructions().filter_map(|inst| survey.broadcast(inst)).flatten().collect();
        read.sort_unstable();
        for start in function.all_instructions().filter_map(|inst| survey.write(inst)).collect::<Vec<_>>() {
            let has_room = survey.arrays.len() < Arrays::BITS as usize;
            if has_room && survey.array(start) == 0 && read.binary_search(&start).is_ok() {
                survey.arrays.push(start);
            }
        }
        let mut changed = Some(true).filter(|_| !survey.arrays.is_empty())?;
        while std::mem::take(&mut changed) {
            for &block in survey.cfg.order.iter().rev() {
                let doomed = survey.doomed_within(block)[0];
                changed |= std::mem::replace(&mut survey.doomed[block], doomed) != doomed;
            }
        }
        Some(survey)
    }

    fn array(&self, start: u32) -> Arrays {
        self.arrays.iter().position(|&known| known == start).map_or(0, |index| 1 << index)
    }

    /// Where the array starts that the instruction writes.
    fn write(&self, inst: &Instruction) -> Option<u32> {
        let (Op::Store(access) | Op::Atomic(_, access)) = inst.op else { return None };
        (access.space == Space::Shared).then(|| self.guesses[inst.args[0]].constant)
    }

    /// Where the array may start that it broadcasts from. The second place is for `sums[blockDim.x - 1]`.
    fn broadcast(&self, inst: &Instruction) -> Option<[u32; 2]> {
        let Op::Load(access) = inst.op else { return None };
        let address = self.guesses[inst.args[0]];
        let back = self.function.producer(inst.args[0]).map_or(0, |_| self.function.ty(inst.results[0]).bytes());
        let starts = [0, back].map(|back| address.constant.wrapping_add(back));
        (access.space == Space::Shared && address.is_alike_in_warps() && !address.is_data).then_some(starts)
    }

    /// The arrays that may be written before the next barrier, from each instruction on and from the block's end.
    fn doomed_within(&self, block: BasicBlock) -> Vec<Arrays> {
        let mut doomed = self.function.successors(block).fold(0, |all, next| all | self.doomed[next]);
        let mut list = vec![doomed];
        for inst in self.function.instructions(block).rev() {
            doomed = if is_barrier(inst) { 0 } else { doomed | self.write(inst).map_or(0, |start| self.array(start)) };
            list.push(doomed);
        }
        list.reverse();
        list
    }

    /// After each run of broadcasts that may be overwritten, the first place that all threads pass. They are in order.
    fn places(&self) -> Vec<(BasicBlock, usize)> {
        let (function, cfg) = (self.function, &self.cfg);
        let (mut places, mut run) = (Vec::new(), Run::default());
        // The position at which the paths join on which threads may have parted, or that lead from the run's start.
        let mut join = 0;
        let mut for_some_warps = EntitySet::new();
        for &block in cfg.order.iter().filter(|&&block| !self.is_end(block)) {
            let is_bypassed = cfg.position[block] < join;
            if is_bypassed && self.is_for_some_warps(block, &for_some_warps) {
                for_some_warps.insert(block);
            }
            let suits = !is_bypassed && cfg.innermost_loop(block).is_none_or(|header| self.stepping.contains(header));
            let insts = function.instructions(block).map(Some).chain([None]);
            for (at, (inst, doomed)) in insts.zip(self.doomed_within(block)).enumerate() {
                if suits && run.arrays & doomed != 0 && std::mem::take(&mut run.has_grown) {
                    run.place = Some((block, at));
                }
                let Some(inst) = inst else { break };
                if is_barrier(inst) || self.write(inst).is_some_and(|start| run.arrays & self.array(start) != 0) {
                    places.extend(std::mem::take(&mut run).place);
                } else if let Some(starts) = self.broadcast(inst).filter(|_| !for_some_warps.contains(block)) {
                    run.arrays |= starts.iter().fold(0, |all, &start| all | self.array(start)) & doomed;
                    run.has_grown = true;
                }
            }
            let parts = function[block].terminator.operands().iter().any(|&condition| self.guesses[condition].varies);
            for next in function.successors(block).filter(|&next| !self.is_end(next)) {
                if cfg.is_backward(block, next) && self.stepping.contains(next) {
                    places.extend(std::mem::take(&mut run).place);
                } else if parts || is_bypassed || run.arrays != 0 {
                    join = join.max(cfg.position[next]);
                }
            }
        }
        places.extend(run.place);
        places
    }

    /// A barrier does not wait for threads that go there.
    fn is_end(&self, block: BasicBlock) -> bool {
        let data = &self.function[block];
        data.insts.is_empty() && matches!(data.terminator, Terminator::Exit | Terminator::Trap(_))
    }

    /// What is read under `if (threadIdx.x == 0)` is no broadcast.
    fn is_for_some_warps(&self, block: BasicBlock, earlier: &EntitySet<BasicBlock>) -> bool {
        let picks_warps = |&condition| !self.guesses[condition].is_alike_in_warps() && !self.guesses[condition].is_data;
        self.cfg.dominator(block).is_some_and(|above| {
            let is_side = self.cfg.predecessors[block] == [above];
            earlier.contains(above) || (is_side && self.function[above].terminator.operands().iter().any(picks_warps))
        })
    }
}

/// Broadcasts that one barrier can follow.
#[derive(Default)]
struct Run {
    arrays: Arrays,
    place: Option<(BasicBlock, usize)>,
    /// Whether there are broadcasts after `place`.
    has_grown: bool,
}
