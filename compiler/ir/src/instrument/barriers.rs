//! Works out how barriers lie in the CFG, so that the runtime can tell a thread that skips one from a thread that leaves.
//!
//! `if (i >= n) return;` before a barrier is fine, and `if (i < n) __syncthreads();` is not. In PTX both branch round the
//! barrier. The difference is that the second thread goes on to do what the others do after it.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::{BarrierFacts, InstrumentationPoint, Metadata};
use crate::analysis::Cfg;
use crate::{BasicBlock, Definition, Function, Instruction, Intrinsic, Op, Space};

/// Bounds the work, which grows with barriers times blocks.
const MOST_BARRIERS: usize = 256;

/// Gives each barrier a probe of its own, since inlining has copied them, and fills in their facts. Returns the line and
/// the barriers of each block's [`InstrumentationPoint::Epilogue`].
pub fn survey(function: &mut Function, notes: &mut Metadata) -> SecondaryMap<BasicBlock, Option<(u32, Vec<u32>)>> {
    let cfg = Cfg::new(function);
    let mut barriers: Vec<(BasicBlock, u32)> = Vec::new();
    for &block in &cfg.order {
        for inst in function[block].insts.clone() {
            if let Some(probe @ InstrumentationPoint::Barrier(_)) = notes.probe(function[inst].op).cloned() {
                barriers.push((block, notes.points.len() as u32));
                function[inst].op = Op::Intrinsic(Intrinsic::Instrument(notes.points.len() as u32));
                notes.points.push(probe);
            }
        }
    }
    let mut epilogues: SecondaryMap<BasicBlock, Option<(u32, Vec<u32>)>> = SecondaryMap::new();
    if barriers.len() > MOST_BARRIERS || !cfg.reducible {
        return epilogues;
    }
    let before_barrier = reached(barriers.iter().map(|it| it.0), |block| cfg.predecessors[block].clone());
    for &(block, number) in &barriers {
        let onward = |from: BasicBlock| function.successors(from).filter(|&to| !cfg.is_backward(from, to)).collect();
        let after = reached([block], onward);
        if let InstrumentationPoint::Barrier(BarrierFacts { later, .. }) = &mut notes.points[number as usize] {
            later.extend(barriers.iter().filter(|it| it.1 > number && after.contains(it.0)).map(|it| it.1));
        }
        // A thread that leaves a loop early looks the same whether it returns or breaks.
        if cfg.innermost_loop(block).is_some() {
            continue;
        }
        for last in cfg.order.iter().copied().filter(|&it| after.contains(it) && !before_barrier.contains(it)) {
            if let Some(work) = function.instructions(last).find(|inst| is_common_work(function, inst)) {
                epilogues[last].get_or_insert((work.line, Vec::new())).1.push(number);
            }
        }
    }
    epilogues
}

/// A store whose operands differ by path may be two that the compiler has merged, of which one belongs to a `return`.
fn is_common_work(function: &Function, inst: &Instruction) -> bool {
    let is_merged = || inst.args.iter().any(|&arg| matches!(function.definition(arg), Definition::Parameter(_)));
    match inst.op {
        Op::Load(access) => access.space == Space::Shared,
        Op::Store(access) => access.space != Space::Local && !is_merged(),
        _ => false,
    }
}

fn reached(
    starts: impl IntoIterator<Item = BasicBlock>,
    next: impl Fn(BasicBlock) -> Vec<BasicBlock>,
) -> EntitySet<BasicBlock> {
    let (mut found, mut work) = (EntitySet::new(), Vec::from_iter(starts));
    while let Some(block) = work.pop() {
        if found.insert(block) {
            work.extend(next(block));
        }
    }
    found
}
