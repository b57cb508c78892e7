//! Turns a branch round a few cheap operations into selections.
//!
//! Lanes that part cost a mask and a blend in compiled code, and a visit to the scheduler in the interpreter. A GPU
//! predicates such code too.

use super::simplify;
use crate::analysis::Cfg;
use crate::{BasicBlock, Binary, Builder, Edge, Float, Function, Inst, Op, Terminator, Values};

/// The most operations that one side may have.
const MAX_SIDE: usize = 6;
/// Each round flattens one level of nesting.
const MAX_ROUNDS: usize = 3;

pub fn run(function: &mut Function) {
    for _ in 0..MAX_ROUNDS {
        let cfg = Cfg::new(function);
        if cfg.order.iter().filter(|&&block| flatten(function, &cfg, block)).count() == 0 {
            return;
        }
        simplify::run(function);
    }
}

fn is_cheap(op: Op) -> bool {
    use Binary::{DivS, DivU, RemS, RemU};
    op.is_pure() && !matches!(op, Op::Binary(DivS | DivU | RemS | RemU) | Op::Float(Float::Div | Float::Sqrt, _))
}

/// The operations on one side of a branch, and the edge that follows them.
fn side(function: &Function, cfg: &Cfg, edge: &Edge) -> (Vec<Inst>, Edge) {
    let data = &function[edge.block];
    let is_own = cfg.predecessors[edge.block].len() == 1 && data.params.is_empty();
    let is_small = data.insts.len() <= MAX_SIDE && function.instructions(edge.block).all(|inst| is_cheap(inst.op));
    match &data.terminator {
        Terminator::Jump(onward) if is_own && is_small => (data.insts.clone(), onward.clone()),
        _ => (Vec::new(), edge.clone()),
    }
}

fn flatten(function: &mut Function, cfg: &Cfg, block: BasicBlock) -> bool {
    let Terminator::Branch(condition, edges) = &function[block].terminator else { return false };
    let (condition, [(first, yes), (second, no)]) = (*condition, edges.each_ref().map(|e| side(function, cfg, e)));
    if yes.block != no.block || cfg.is_backward(block, yes.block) {
        return false;
    }
    function[block].insts.extend(first.into_iter().chain(second));
    let mut builder = Builder::new(function, block);
    let args: Values = yes.args.iter().zip(&no.args).map(|(&a, &b)| builder.select(condition, a, b)).collect();
    builder.jump(Edge { block: yes.block, args });
    true
}
