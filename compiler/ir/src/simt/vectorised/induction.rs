//! Rewrites a pointer induction variable as its start plus an offset. This undoes strength reduction.
//!
//! ```text
//! p = start                     offset = 0
//! loop {                        loop {
//!     load p              =>        load start + offset
//!     p += step                     offset += step
//! }                             }
//! ```
//!
//! nvcc makes such pointers of all indices. If one is varying, advancing it takes eight vector additions, and each
//! access has to find out again whether its lanes are consecutive. The offset is nearly always uniform, and the start
//! is loop-invariant.

use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

use crate::analysis::Cfg;
use crate::{BasicBlock, Binary, Builder, Function, Inst, Op, Type, Value};

/// A parameter of a loop's header that was a pointer, and is becoming an offset.
struct Induction {
    header: BasicBlock,
    latch: BasicBlock,
    /// Its index among the header's parameters.
    index: usize,
    /// `start + offset`, which is in no basic block yet.
    pointer: Inst,
    /// The loop-invariant values that each iteration adds.
    steps: Vec<Value>,
}

pub fn run(function: &mut Function) {
    let cfg = Cfg::new(function);
    let mut inductions = Vec::new();
    for &header in cfg.order.iter().filter(|&&block| cfg.is_header(block)) {
        start_offsets_at_zero(function, &cfg, header, &mut inductions);
    }

    let mut pointers: FxHashMap<Value, Value> = FxHashMap::default();
    for induction in &inductions {
        pointers.insert(function[induction.header].params[induction.index], function[induction.pointer].results[0]);
    }
    let renamed = |value: Value| pointers.get(&value).copied().unwrap_or(value);
    for &block in &cfg.order {
        function.map_uses(block, renamed);
    }

    for Induction { header, latch, index, pointer, steps } in inductions {
        // The start may be the pointer of an enclosing loop.
        function[pointer].args[0] = renamed(function[pointer].args[0]);
        function[header].insts.insert(0, pointer);
        let mut offset = function[header].params[index];
        let mut builder = Builder::new(function, latch);
        for step in steps {
            offset = builder.add(offset, renamed(step));
        }
        *edge_argument(function, latch, header, index) = offset;
    }
}

/// Finds the loop's pointer induction variables, and has each enter the loop as zero.
fn start_offsets_at_zero(function: &mut Function, cfg: &Cfg, header: BasicBlock, inductions: &mut Vec<Induction>) {
    let &[first, second] = &*cfg.predecessors[header] else { return };
    let (preheader, latch) = if cfg.in_loop(first, header) { (second, first) } else { (first, second) };
    let blocks = cfg.loop_blocks(header);
    // After a barrier the start would be computed again in every iteration.
    let has_barrier =
        |&block: &BasicBlock| function.instructions(block).any(|inst| inst.op.effects().is_block_collective());
    if blocks.iter().any(has_barrier) {
        return;
    }
    let mut defined_in_loop = EntitySet::new();
    defined_in_loop.extend(blocks.iter().flat_map(|&block| function.definitions(block)));
    for (index, param) in function[header].params.clone().into_iter().enumerate() {
        let next = *edge_argument(function, latch, header, index);
        let Some(steps) = invariant_steps(function, &defined_in_loop, param, next) else { continue };
        let zero = function.constant(Type::B64, 0);
        let start = std::mem::replace(edge_argument(function, preheader, header, index), zero);
        let pointer = function.new_inst(Op::Binary(Binary::Add), &[start, param], &[Type::B64], 0);
        inductions.push(Induction { header, latch, index, pointer, steps });
    }
}

fn edge_argument(function: &mut Function, from: BasicBlock, to: BasicBlock, index: usize) -> &mut Value {
    let edge = function[from].terminator.edges_mut().iter_mut().find(|edge| edge.block == to);
    &mut edge.expect("it is a predecessor").args[index]
}

/// The loop-invariant values whose sum takes `pointer` to `next`, if that is all that happens to it.
fn invariant_steps(
    function: &Function,
    defined_in_loop: &EntitySet<Value>,
    pointer: Value,
    mut next: Value,
) -> Option<Vec<Value>> {
    let mut steps = Vec::new();
    while next != pointer {
        let sum = function.producer(next)?;
        if sum.op != Op::Binary(Binary::Add) || !defined_in_loop.contains(next) {
            return None;
        }
        let invariant = sum.args.iter().position(|&arg| !defined_in_loop.contains(arg))?;
        steps.push(sum.args[invariant]);
        next = sum.args[1 - invariant];
    }
    (function.ty(pointer) == Type::B64 && !steps.is_empty()).then_some(steps)
}
