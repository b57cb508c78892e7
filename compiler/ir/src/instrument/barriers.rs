//! Works out how barriers lie in the CFG, so that the sanitizer can tell a thread that skips one from a thread that exits.
//!
//! `if (i >= n) return;` before a barrier is fine, and `if (i < n) __syncthreads();` is barrier divergence. In PTX both
//! branch round the barrier. The difference is that the second thread goes on to do what the others do after it.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::metadata::{InstrumentationPoint, Metadata};
use crate::analysis::Cfg;
use crate::effects::Action;
use crate::{BasicBlock, Definition, Function, Instruction, Intrinsic, Op, Space};

/// Bounds the work, which grows with barriers times blocks.
const MAX_BARRIERS: usize = 256;

/// What makes a block's [`InstrumentationPoint::Epilogue`].
#[derive(Clone)]
pub struct Epilogue {
    /// That of the block's first instruction which only threads that passed the barriers should run.
    pub line: u32,
    /// The numbers of those barriers' points.
    pub barriers: Vec<u32>,
}

#[derive(Clone, Copy)]
struct BarrierPoint {
    block: BasicBlock,
    number: u32,
}

/// Completes the barriers' points, and finds the blocks that are their epilogues.
pub fn analyse(function: &mut Function, metadata: &mut Metadata) -> SecondaryMap<BasicBlock, Option<Epilogue>> {
    let cfg = Cfg::new(function);
    let barriers = number_barriers(function, &cfg, metadata);
    let mut epilogues: SecondaryMap<BasicBlock, Option<Epilogue>> = SecondaryMap::new();
    if barriers.len() > MAX_BARRIERS || !cfg.reducible {
        return epilogues;
    }
    let leads_to_barrier =
        reachable(barriers.iter().map(|barrier| barrier.block), |block| cfg.predecessors[block].clone());
    for &BarrierPoint { block, number } in &barriers {
        let forward = |from: BasicBlock| function.successors(from).filter(|&to| !cfg.is_backward(from, to)).collect();
        let after = reachable([block], forward);
        if let InstrumentationPoint::Barrier(info) = &mut metadata.points[number as usize] {
            let later = barriers.iter().filter(|other| other.number > number && after.contains(other.block));
            info.following.extend(later.map(|other| other.number));
        }
        // A thread that leaves a loop early looks the same whether it returns or breaks.
        if cfg.innermost_loop(block).is_some() {
            continue;
        }
        for &last in cfg.order.iter().filter(|&&last| after.contains(last) && !leads_to_barrier.contains(last)) {
            if let Some(inst) = function.instructions(last).find(|inst| is_common_work(function, inst)) {
                epilogues[last].get_or_insert(Epilogue { line: inst.line, barriers: Vec::new() }).barriers.push(number);
            }
        }
    }
    epilogues
}

/// Gives each barrier a point of its own, since inlining has made copies that share one.
fn number_barriers(function: &mut Function, cfg: &Cfg, metadata: &mut Metadata) -> Vec<BarrierPoint> {
    let mut barriers = Vec::new();
    for &block in &cfg.order {
        for inst in function[block].insts.clone() {
            if let Some(point @ InstrumentationPoint::Barrier(_)) = metadata.point_of(function[inst].op).cloned() {
                let number = metadata.points.len() as u32;
                metadata.points.push(point);
                function[inst].op = Op::Intrinsic(Intrinsic::Instrument(number));
                barriers.push(BarrierPoint { block, number });
            }
        }
    }
    barriers
}

/// Whether it is work that only threads which passed the barrier should do. A store whose operands differ by path may be
/// two that the compiler has merged, of which one belongs to a `return`.
fn is_common_work(function: &Function, inst: &Instruction) -> bool {
    let Some(access) = inst.op.effects().per_lane_access() else { return false };
    let is_merged = || inst.args.iter().any(|&arg| matches!(function.definition(arg), Definition::Parameter(_)));
    match access.action {
        Action::Read => access.space == Space::Shared,
        Action::Write => access.space != Space::Local && !is_merged(),
        Action::Update(_) => false,
    }
}

fn reachable(
    starts: impl IntoIterator<Item = BasicBlock>,
    next: impl Fn(BasicBlock) -> Vec<BasicBlock>,
) -> EntitySet<BasicBlock> {
    let mut found = EntitySet::new();
    let mut worklist = Vec::from_iter(starts);
    while let Some(block) = worklist.pop() {
        if found.insert(block) {
            worklist.extend(next(block));
        }
    }
    found
}
