//! Turns a pointer that a loop bumps into where it started plus an offset.
//!
//! nvcc makes such pointers of all indices. If one differs by lane, bumping it takes eight vector additions, and each
//! access has to find out again how the lanes lie. The offset is nearly always uniform, and the rest never changes.

use crate::analysis::Cfg;
use crate::{BasicBlock, Binary, Builder, Function, Op, Type, Value};
use cranelift_entity::EntitySet;
use rustc_hash::FxHashMap;

pub fn run(function: &mut Function) {
    let cfg = Cfg::new(function);
    let mut pointers: FxHashMap<Value, Value> = FxHashMap::default();
    let mut sums = Vec::new();
    for &header in cfg.order.iter().filter(|&&block| cfg.is_header(block)) {
        let (blocks, sources) = (cfg.loop_blocks(header), &cfg.predecessors[header]);
        let &[before, latch] = &**sources else { continue };
        let (before, latch) = if cfg.in_loop(before, header) { (latch, before) } else { (before, latch) };
        // After a barrier the start would be computed again in every round.
        if blocks.iter().flat_map(|&block| function.instructions(block)).any(|inst| matches!(inst.op, Op::Barrier(_))) {
            continue;
        }
        let mut own = EntitySet::new();
        own.extend(blocks.iter().flat_map(|&block| function.definitions(block)));
        for (index, offset) in function[header].params.clone().into_iter().enumerate() {
            let next = *argument(function, latch, header, index);
            let Some(steps) = steps(function, &own, offset, next) else { continue };
            let zero = function.constant(Type::B64, 0);
            let start = std::mem::replace(argument(function, before, header, index), zero);
            let sum = function.new_inst(Op::Binary(Binary::Add), &[start, offset], &[Type::B64], 0);
            pointers.insert(offset, function[sum].results[0]);
            sums.push((header, latch, index, sum, steps));
        }
    }
    let renamed = |value: Value| pointers.get(&value).copied().unwrap_or(value);
    cfg.order.iter().for_each(|&block| function.map_uses(block, renamed));
    for (header, latch, index, sum, steps) in sums {
        function[sum].args[0] = renamed(function[sum].args[0]);
        function[header].insts.insert(0, sum);
        let offset = function[header].params[index];
        let mut builder = Builder::new(function, latch);
        let next = steps.into_iter().fold(offset, |so_far, step| builder.add(so_far, renamed(step)));
        *argument(function, latch, header, index) = next;
    }
}

fn argument(function: &mut Function, from: BasicBlock, to: BasicBlock, index: usize) -> &mut Value {
    let edge = function[from].terminator.edges_mut().iter_mut().find(|edge| edge.block == to);
    &mut edge.expect("it is a predecessor").args[index]
}

/// The values from outside the loop whose sum takes `pointer` to `next`, if that is all that happens to it.
fn steps(function: &Function, own: &EntitySet<Value>, pointer: Value, mut next: Value) -> Option<Vec<Value>> {
    let mut steps = Vec::new();
    while next != pointer {
        let sum = function.producer(next).filter(|sum| sum.op == Op::Binary(Binary::Add) && own.contains(next))?;
        let step = sum.args.iter().position(|&arg| !own.contains(arg))?;
        steps.push(sum.args[step]);
        next = sum.args[1 - step];
    }
    (function.ty(pointer) == Type::B64 && !steps.is_empty()).then_some(steps)
}
