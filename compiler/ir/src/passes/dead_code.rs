//! Removes instructions and block parameters that nothing with an effect depends on.

use crate::{BasicBlock, Definition, Function, Value};
use cranelift_entity::{EntitySet, SecondaryMap};

pub fn run(function: &mut Function) {
    let order = function.order();
    let incoming = incoming(function, &order);
    let mut work: Vec<Value> = function.params().to_vec();
    for &block in &order {
        work.extend(
            function
                .instructions(block)
                .filter(|inst| inst.op.effects().has_side_effects())
                .flat_map(|inst| &inst.args),
        );
        work.extend(function[block].terminator.operands());
    }
    let mut needed = EntitySet::new();
    while let Some(value) = work.pop() {
        if needed.insert(value) {
            match function.definition(value) {
                Definition::Result(inst) => work.extend(&function[inst].args),
                Definition::Parameter(_) => work.extend(&incoming[value]),
                Definition::Constant(_) => {}
            }
        }
    }
    for &block in &order {
        let mut insts = std::mem::take(&mut function[block].insts);
        insts.retain(|&inst| {
            function[inst].op.effects().has_side_effects() || function[inst].results.iter().any(|&r| needed.contains(r))
        });
        function[block].insts = insts;
    }
    retain_params(function, &order, |param| needed.contains(param));
}

/// The values that the edges give each block parameter.
pub fn incoming(function: &Function, order: &[BasicBlock]) -> SecondaryMap<Value, Vec<Value>> {
    let mut incoming: SecondaryMap<Value, Vec<Value>> = SecondaryMap::new();
    for edge in order.iter().flat_map(|&block| function[block].terminator.edges()) {
        function[edge.block].params.iter().zip(&edge.args).for_each(|(&param, &arg)| incoming[param].push(arg));
    }
    incoming
}

/// Removes the block parameters that `keep` refuses, and their arguments.
pub fn retain_params(function: &mut Function, order: &[BasicBlock], keep: impl Fn(Value) -> bool) {
    for &block in order {
        let mut terminator = std::mem::take(&mut function[block].terminator);
        for edge in terminator.edges_mut() {
            let mut params = function[edge.block].params.iter();
            edge.args.retain(|_| params.next().is_some_and(|&param| keep(param)));
        }
        function[block].terminator = terminator;
    }
    order.iter().for_each(|&block| function[block].params.retain(|&param| keep(param)));
}
