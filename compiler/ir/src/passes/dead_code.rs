//! Dead code elimination, by mark and sweep: removes the instructions and block parameters that no side effect needs.

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::{BasicBlock, Definition, Function, Instruction, Value};

pub fn run(function: &mut Function) {
    let order = function.order();
    let needed = needed_values(function, &order);
    for &block in &order {
        let mut insts = std::mem::take(&mut function[block].insts);
        insts.retain(|&inst| {
            let inst = &function[inst];
            has_side_effects(inst) || inst.results.iter().any(|&result| needed.contains(result))
        });
        function[block].insts = insts;
    }
    retain_params(function, &order, |param| needed.contains(param));
}

fn has_side_effects(inst: &Instruction) -> bool {
    inst.op.effects().has_side_effects()
}

fn needed_values(function: &Function, order: &[BasicBlock]) -> EntitySet<Value> {
    let incoming = incoming(function, order);
    let mut worklist: Vec<Value> = function.params().to_vec();
    for &block in order {
        worklist.extend(function.instructions(block).filter(|inst| has_side_effects(inst)).flat_map(|inst| &inst.args));
        worklist.extend(function[block].terminator.operands());
    }
    let mut needed = EntitySet::new();
    while let Some(value) = worklist.pop() {
        if needed.insert(value) {
            match function.definition(value) {
                Definition::Result(inst) => worklist.extend(&function[inst].args),
                Definition::Parameter(_) => worklist.extend(&incoming[value]),
                Definition::Constant(_) => {}
            }
        }
    }
    needed
}

/// The values that the edges give each block parameter.
pub fn incoming(function: &Function, order: &[BasicBlock]) -> SecondaryMap<Value, Vec<Value>> {
    let mut incoming: SecondaryMap<Value, Vec<Value>> = SecondaryMap::new();
    for (arg, param) in order.iter().flat_map(|&block| function.edge_bindings(block)) {
        incoming[param].push(arg);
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
    for &block in order {
        function[block].params.retain(|&param| keep(param));
    }
}
