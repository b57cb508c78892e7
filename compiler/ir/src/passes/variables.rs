//! Turns variables into SSA values, and back.
//!
//! A pass that reshapes control flow demotes the values that it would cut off from their definitions, sets the
//! variables where it needs to, and promotes them again.

use crate::analysis::Cfg;
use crate::{BasicBlock, Builder, Function, Op, Value, Variable};
use cranelift_entity::SecondaryMap;

/// Removes every `Get` and `Set`. A block gets a parameter only where settings meet and the variable is still needed.
pub fn promote(function: &mut Function) {
    if function.variables.is_empty() {
        return;
    }
    let cfg = Cfg::new(function);
    let merged = merge_points(function, &cfg);
    let mut current: SecondaryMap<Variable, Option<Value>> = SecondaryMap::new();
    let mut replaced: SecondaryMap<Value, Option<Value>> = SecondaryMap::new();
    let mut undo: Vec<(BasicBlock, Variable, Option<Value>)> = Vec::new();
    for block in cfg.dominator_preorder() {
        while let Some((_, variable, old)) = undo.pop_if(|(setter, ..)| !cfg.dominates(*setter, block)) {
            current[variable] = old;
        }
        for &variable in &merged[block] {
            let param = function.add_param(block, function.variables[variable]);
            undo.push((block, variable, current[variable].replace(param)));
        }
        let read = |function: &mut Function, value: Option<Value>, variable: Variable| {
            value.unwrap_or_else(|| function.constant(function.variables[variable], 0))
        };
        for inst in std::mem::take(&mut function[block].insts) {
            function[inst].args.iter_mut().for_each(|arg| *arg = replaced[*arg].unwrap_or(*arg));
            match function[inst].op {
                Op::Get(variable) => {
                    let value = read(function, current[variable], variable);
                    replaced[function[inst].results[0]] = Some(value);
                }
                Op::Set(variable) => undo.push((block, variable, current[variable].replace(function[inst].args[0]))),
                _ => function[block].insts.push(inst),
            }
        }
        let mut terminator = std::mem::take(&mut function[block].terminator);
        terminator.map_uses(|value| replaced[value].unwrap_or(value));
        for edge in terminator.edges_mut() {
            edge.args.extend(merged[edge.block].iter().map(|&variable| read(function, current[variable], variable)));
        }
        function[block].terminator = terminator;
    }
    function.variables.clear();
}

/// For each block, the variables that need a parameter: the iterated dominance frontier of their settings, where live.
fn merge_points(function: &Function, cfg: &Cfg) -> SecondaryMap<BasicBlock, Vec<Variable>> {
    let mut frontier: SecondaryMap<BasicBlock, Vec<BasicBlock>> = SecondaryMap::new();
    let mut setters: SecondaryMap<Variable, Vec<BasicBlock>> = SecondaryMap::new();
    let mut readers: SecondaryMap<Variable, Vec<BasicBlock>> = SecondaryMap::new();
    for &block in &cfg.order {
        for &from in &cfg.predecessors[block] {
            for above in std::iter::successors(Some(from), |&block| cfg.dominator(block)) {
                if Some(above) == cfg.dominator(block) || frontier[above].last() == Some(&block) {
                    break;
                }
                frontier[above].push(block);
            }
        }
        for inst in function.instructions(block) {
            match inst.op {
                Op::Get(variable) if setters[variable].last() != Some(&block) => readers[variable].push(block),
                Op::Set(variable) if setters[variable].last() != Some(&block) => setters[variable].push(block),
                _ => {}
            }
        }
    }

    let mut merged: SecondaryMap<BasicBlock, Vec<Variable>> = SecondaryMap::new();
    // Each mark holds the last variable that it was true of, so that nothing needs clearing.
    let [mut sets, mut live, mut seen] = [(); 3].map(|()| SecondaryMap::<BasicBlock, Option<Variable>>::new());
    for variable in function.variables.keys() {
        let mut work = std::mem::take(&mut readers[variable]);
        if work.is_empty() {
            continue;
        }
        setters[variable].iter().for_each(|&block| sets[block] = Some(variable));
        while let Some(block) = work.pop() {
            if live[block].replace(variable) != Some(variable) {
                work.extend(cfg.predecessors[block].iter().filter(|&&from| sets[from] != Some(variable)));
            }
        }
        work.extend(&setters[variable]);
        while let Some(block) = work.pop() {
            for &join in &frontier[block] {
                if live[join] == Some(variable) && seen[join].replace(variable) != Some(variable) {
                    merged[join].push(variable);
                    work.push(join);
                }
            }
        }
    }
    merged
}

/// Gives each value a variable, which is set where the value is defined and read wherever it was used.
pub fn demote(
    function: &mut Function,
    values: impl IntoIterator<Item = Value>,
) -> SecondaryMap<Value, Option<Variable>> {
    let mut variables: SecondaryMap<Value, Option<Variable>> = SecondaryMap::new();
    for value in values {
        let ty = function.ty(value);
        variables[value].get_or_insert_with(|| function.variables.push(ty));
    }
    let define = |builder: &mut Builder, values: &[Value]| {
        values
            .iter()
            .filter_map(|&value| Some((variables[value]?, value)))
            .for_each(|(to, value)| builder.set(to, value));
    };
    let read = |builder: &mut Builder, value: Value| variables[value].map_or(value, |variable| builder.get(variable));
    for block in function.order() {
        let insts = std::mem::take(&mut function[block].insts);
        let mut terminator = std::mem::take(&mut function[block].terminator);
        let params = function[block].params.clone();
        let mut builder = Builder::new(function, block);
        define(&mut builder, &params);
        for inst in insts {
            let old = builder.function[inst].clone();
            builder.function[inst].args = old.args.iter().map(|&arg| read(&mut builder, arg)).collect();
            builder.function[block].insts.push(inst);
            define(&mut builder, &old.results);
        }
        terminator.map_uses(|value| read(&mut builder, value));
        builder.terminate(terminator);
    }
    variables
}
