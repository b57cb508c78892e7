//! Works out how barriers lie in the flow, so that the runtime can tell a thread that skips one from a thread that leaves.
//!
//! `if (i >= n) return;` before a barrier is fine, and `if (i < n) __syncthreads();` is not. In PTX both branch round the
//! barrier. The difference is that the second thread goes on to do what the others do after it.

use cranelift_entity::{EntitySet, SecondaryMap};

use super::{BarrierFacts, Notes, Probe};
use crate::analysis::Flow;
use crate::{Block, Definition, Function, Instruction, Op, Routine, Space};

/// Bounds the work, which grows with barriers times blocks.
const MOST_BARRIERS: usize = 256;

/// Gives each barrier a probe of its own, since inlining has copied them, and fills in their facts. Returns the line and
/// the barriers of each block's [`Probe::Epilogue`].
pub fn survey(function: &mut Function, notes: &mut Notes) -> SecondaryMap<Block, Option<(u32, Vec<u32>)>> {
    let flow = Flow::of(function);
    let mut barriers: Vec<(Block, u32)> = Vec::new();
    for &block in &flow.order {
        for inst in function[block].insts.clone() {
            if let Some(probe @ Probe::Barrier(_)) = notes.probe(function[inst].op).cloned() {
                barriers.push((block, notes.probes.len() as u32));
                function[inst].op = Op::Routine(Routine::Probe(notes.probes.len() as u32));
                notes.probes.push(probe);
            }
        }
    }
    let mut epilogues: SecondaryMap<Block, Option<(u32, Vec<u32>)>> = SecondaryMap::new();
    if barriers.len() > MOST_BARRIERS || !flow.reducible {
        return epilogues;
    }
    let before_barrier = reached(barriers.iter().map(|it| it.0), |block| flow.predecessors[block].clone());
    for &(block, number) in &barriers {
        let onward = |from: Block| function.successors(from).filter(|&to| !flow.is_backward(from, to)).collect();
        let after = reached([block], onward);
        if let Probe::Barrier(BarrierFacts { later, .. }) = &mut notes.probes[number as usize] {
            later.extend(barriers.iter().filter(|it| it.1 > number && after.contains(it.0)).map(|it| it.1));
        }
        // A thread that leaves a loop early looks the same whether it returns or breaks.
        if flow.innermost_loop(block).is_some() {
            continue;
        }
        for last in flow.order.iter().copied().filter(|&it| after.contains(it) && !before_barrier.contains(it)) {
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

fn reached(starts: impl IntoIterator<Item = Block>, next: impl Fn(Block) -> Vec<Block>) -> EntitySet<Block> {
    let (mut found, mut work) = (EntitySet::new(), Vec::from_iter(starts));
    while let Some(block) = work.pop() {
        if found.insert(block) {
            work.extend(next(block));
        }
    }
    found
}
