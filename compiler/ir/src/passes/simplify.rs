//! Tidies what lowering and the other passes leave: folds constants and branches, removes dead code and simplifies the
//! CFG. PTX arrives optimised, so this looks for nothing deep.

use super::{dead_code, peephole};
use crate::{BasicBlock, Function, Terminator, Value};
use cranelift_entity::SecondaryMap;

/// Each round can fold branches for the next. Real kernels need one or two; the bound keeps the cost linear.
const MAX_ROUNDS: usize = 4;

pub fn run(function: &mut Function) {
    for _ in 0..MAX_ROUNDS {
        remove_trivial_params(function);
        peephole::run(function);
        if !fold_branches(function) {
            break;
        }
    }
    dead_code::run(function);
    skip_empty_blocks(function);
    merge_blocks(function);
}

/// Replaces each block parameter that can only ever hold one value by that value.
fn remove_trivial_params(function: &mut Function) {
    let order = function.order();
    let incoming = dead_code::incoming(function, &order);
    let mut replaced: SecondaryMap<Value, Option<Value>> = SecondaryMap::new();
    let resolve = |replaced: &SecondaryMap<Value, Option<Value>>, value: Value| {
        std::iter::successors(Some(value), |&value| replaced[value]).last().unwrap_or(value)
    };
    let mut changed = true;
    while changed {
        changed = false;
        for &param in order.iter().flat_map(|&block| &function[block].params) {
            let mut others = incoming[param].iter().map(|&arg| resolve(&replaced, arg)).filter(|&arg| arg != param);
            if replaced[param].is_none()
                && let Some(only) = others.next()
                && others.all(|arg| arg == only)
            {
                replaced[param] = Some(only);
                changed = true;
            }
        }
    }
    dead_code::retain_params(function, &order, |param| replaced[param].is_none());
    for &block in &order {
        function.map_uses(block, |value| resolve(&replaced, value));
    }
}

/// Turns branches that can only go one way into jumps. Says whether there were any.
fn fold_branches(function: &mut Function) -> bool {
    let mut any = false;
    for block in function.order() {
        let Terminator::Branch(condition, [if_true, if_false]) = &function[block].terminator else { continue };
        let edge = match function.as_constant(*condition) {
            Some(0) => if_false,
            Some(_) => if_true,
            None if if_true == if_false => if_true,
            None => continue,
        };
        function[block].terminator = Terminator::Jump(edge.clone());
        any = true;
    }
    any
}

/// Sends edges past blocks that only jump.
fn skip_empty_blocks(function: &mut Function) {
    for block in function.order().into_iter().rev() {
        let mut terminator = function[block].terminator.clone();
        for edge in terminator.edges_mut() {
            let target = &function[edge.block];
            if let ([], [], Terminator::Jump(onward)) = (&*target.params, &*target.insts, &target.terminator) {
                *edge = onward.clone();
            }
        }
        function[block].terminator = terminator;
    }
}

/// Appends a block to the one that jumps to it, if nothing else does.
fn merge_blocks(function: &mut Function) {
    let order = function.order();
    let mut predecessor_count: SecondaryMap<BasicBlock, u32> = SecondaryMap::new();
    for next in order.iter().flat_map(|&block| function.successors(block)) {
        predecessor_count[next] += 1;
    }
    for block in order {
        while let Terminator::Jump(edge) = &function[block].terminator
            && predecessor_count[edge.block] == 1
            && edge.args.is_empty()
        {
            let next = edge.block;
            let next = std::mem::take(&mut function[next]);
            function[block].insts.extend(next.insts);
            function[block].terminator = next.terminator;
        }
    }
}
