//! mem2reg and reg2mem: turns variables into SSA values, and back.
//!
//! A pass that reshapes control flow demotes the values that it would cut off from their definitions, sets the
//! variables where it needs to, and promotes them again.
//!
//! Promotion builds pruned SSA form in the manner of Cytron and others. A block gets a parameter for a variable if it is
//! in the iterated dominance frontier of the variable's settings, and the variable is live there. A walk of the dominator
//! tree then replaces each read by the setting or parameter that reaches it.

use cranelift_entity::SecondaryMap;

use crate::analysis::Cfg;
use crate::{BasicBlock, Builder, Function, Op, Value, Variable};

/// Removes every `Get` and `Set`.
pub fn promote(function: &mut Function) {
    if function.variables.is_empty() {
        return;
    }
    let cfg = Cfg::new(function);
    let new_params = place_parameters(function, &cfg);
    let mut reaching = ReachingDefinitions::default();
    let mut replaced: SecondaryMap<Value, Option<Value>> = SecondaryMap::new();
    for block in cfg.dominator_preorder() {
        reaching.enter(block, &cfg);
        for &variable in &new_params[block] {
            let param = function.add_param(block, function.variables[variable]);
            reaching.set(block, variable, param);
        }
        for inst in std::mem::take(&mut function[block].insts) {
            function[inst].map_args(|arg| replaced[arg].unwrap_or(arg));
            match function[inst].op {
                Op::Get(variable) => {
                    let value = reaching.get(function, variable);
                    replaced[function[inst].results[0]] = Some(value);
                }
                Op::Set(variable) => reaching.set(block, variable, function[inst].args[0]),
                _ => function[block].insts.push(inst),
            }
        }
        let mut terminator = std::mem::take(&mut function[block].terminator);
        terminator.map_uses(|value| replaced[value].unwrap_or(value));
        for edge in terminator.edges_mut() {
            edge.args.extend(new_params[edge.block].iter().map(|&variable| reaching.get(function, variable)));
        }
        function[block].terminator = terminator;
    }
    function.variables.clear();
}

/// The value of each variable, during a walk of the dominator tree in preorder.
#[derive(Default)]
struct ReachingDefinitions {
    current: SecondaryMap<Variable, Option<Value>>,
    /// What to restore when the walk leaves each setting's subtree.
    undo_log: Vec<Overwritten>,
}

struct Overwritten {
    by: BasicBlock,
    variable: Variable,
    value: Option<Value>,
}

impl ReachingDefinitions {
    fn enter(&mut self, block: BasicBlock, cfg: &Cfg) {
        while let Some(old) = self.undo_log.pop_if(|old| !cfg.dominates(old.by, block)) {
            self.current[old.variable] = old.value;
        }
    }

    fn set(&mut self, block: BasicBlock, variable: Variable, value: Value) {
        let old = self.current[variable].replace(value);
        self.undo_log.push(Overwritten { by: block, variable, value: old });
    }

    /// A variable that was never set is 0.
    fn get(&self, function: &mut Function, variable: Variable) -> Value {
        self.current[variable].unwrap_or_else(|| function.constant(function.variables[variable], 0))
    }
}

fn dominance_frontiers(cfg: &Cfg) -> SecondaryMap<BasicBlock, Vec<BasicBlock>> {
    let mut frontiers: SecondaryMap<BasicBlock, Vec<BasicBlock>> = SecondaryMap::new();
    for &join in &cfg.order {
        for &predecessor in &cfg.predecessors[join] {
            for block in std::iter::successors(Some(predecessor), |&block| cfg.dominator(block)) {
                if Some(block) == cfg.dominator(join) || frontiers[block].last() == Some(&join) {
                    break;
                }
                frontiers[block].push(join);
            }
        }
    }
    frontiers
}

/// A set of blocks for one variable at a time. Each block holds the last variable whose set it was in, so that nothing
/// needs clearing in between.
#[derive(Default)]
struct BlockMarks(SecondaryMap<BasicBlock, Option<Variable>>);

impl BlockMarks {
    /// Says whether the block is new to the set.
    fn insert(&mut self, variable: Variable, block: BasicBlock) -> bool {
        self.0[block].replace(variable) != Some(variable)
    }

    fn contains(&self, variable: Variable, block: BasicBlock) -> bool {
        self.0[block] == Some(variable)
    }
}

/// For each block, the variables that need a parameter there.
fn place_parameters(function: &Function, cfg: &Cfg) -> SecondaryMap<BasicBlock, Vec<Variable>> {
    let frontiers = dominance_frontiers(cfg);
    let mut setters: SecondaryMap<Variable, Vec<BasicBlock>> = SecondaryMap::new();
    // The blocks that read a variable before they set it.
    let mut readers: SecondaryMap<Variable, Vec<BasicBlock>> = SecondaryMap::new();
    for &block in &cfg.order {
        for inst in function.instructions(block) {
            match inst.op {
                Op::Get(variable) if setters[variable].last() != Some(&block) => readers[variable].push(block),
                Op::Set(variable) if setters[variable].last() != Some(&block) => setters[variable].push(block),
                _ => {}
            }
        }
    }

    let mut params: SecondaryMap<BasicBlock, Vec<Variable>> = SecondaryMap::new();
    let mut sets = BlockMarks::default();
    let mut live_in = BlockMarks::default();
    let mut has_param = BlockMarks::default();
    for variable in function.variables.keys() {
        let mut worklist = std::mem::take(&mut readers[variable]);
        if worklist.is_empty() {
            continue;
        }
        for &block in &setters[variable] {
            sets.insert(variable, block);
        }
        while let Some(block) = worklist.pop() {
            if live_in.insert(variable, block) {
                worklist.extend(cfg.predecessors[block].iter().filter(|&&from| !sets.contains(variable, from)));
            }
        }
        worklist.extend(&setters[variable]);
        while let Some(block) = worklist.pop() {
            for &join in &frontiers[block] {
                if live_in.contains(variable, join) && has_param.insert(variable, join) {
                    params[join].push(variable);
                    worklist.push(join);
                }
            }
        }
    }
    params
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
        for &value in values {
            if let Some(variable) = variables[value] {
                builder.set(variable, value);
            }
        }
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
