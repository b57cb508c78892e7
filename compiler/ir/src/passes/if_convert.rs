//! If-conversion: turns a branch round a few cheap operations into selects.
//!
//! Lanes that diverge cost a mask and a blend in compiled code, and a visit to the scheduler in the interpreter. A GPU
//! predicates such code too.

use super::simplify;
use crate::analysis::Cfg;
use crate::{BasicBlock, Binary, Builder, Edge, Float, Function, Inst, Op, Terminator, Values};

/// The most operations that one arm of a branch may have.
const MAX_ARM_INSTRUCTIONS: usize = 6;
/// Each round converts one level of nesting.
const MAX_ROUNDS: usize = 3;

pub fn run(function: &mut Function) {
    for _ in 0..MAX_ROUNDS {
        let cfg = Cfg::new(function);
        let mut changed = false;
        for &block in &cfg.order {
            changed |= convert_branch(function, &cfg, block);
        }
        if !changed {
            return;
        }
        simplify::run(function);
    }
}

fn is_cheap_to_speculate(op: Op) -> bool {
    use Binary::{DivS, DivU, RemS, RemU};
    op.is_pure() && !matches!(op, Op::Binary(DivS | DivU | RemS | RemU) | Op::Float(Float::Div | Float::Sqrt, _))
}

/// One side of a branch.
struct Arm {
    /// What can be done before the branch instead.
    speculated: Vec<Inst>,
    /// Where it leads after that.
    exit: Edge,
}

impl Arm {
    fn new(function: &Function, cfg: &Cfg, edge: &Edge) -> Arm {
        let data = &function[edge.block];
        let has_one_entry = cfg.predecessors[edge.block].len() == 1 && data.params.is_empty();
        let is_cheap = data.insts.len() <= MAX_ARM_INSTRUCTIONS
            && function.instructions(edge.block).all(|inst| is_cheap_to_speculate(inst.op));
        match &data.terminator {
            Terminator::Jump(exit) if has_one_entry && is_cheap => {
                Arm { speculated: data.insts.clone(), exit: exit.clone() }
            }
            _ => Arm { speculated: Vec::new(), exit: edge.clone() },
        }
    }
}

/// Says whether it has converted the branch that ends `block`.
fn convert_branch(function: &mut Function, cfg: &Cfg, block: BasicBlock) -> bool {
    let Terminator::Branch(condition, ref edges) = function[block].terminator else { return false };
    let [if_true, if_false] = edges.each_ref().map(|edge| Arm::new(function, cfg, edge));
    let join = if_true.exit.block;
    if if_false.exit.block != join || cfg.is_backward(block, join) {
        return false;
    }
    function[block].insts.extend(if_true.speculated);
    function[block].insts.extend(if_false.speculated);
    let mut builder = Builder::new(function, block);
    let pairs = if_true.exit.args.iter().zip(&if_false.exit.args);
    let args: Values = pairs.map(|(&a, &b)| builder.select(condition, a, b)).collect();
    builder.jump(Edge { block: join, args });
    true
}
