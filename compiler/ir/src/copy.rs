//! Copies blocks from one function into another.

use crate::{BasicBlock, Edge, Function, Op, Terminator, Value, Values, Variable};
use rustc_hash::FxHashMap;

/// Remembers the copy of each block, value and variable.
pub struct Copier<'a> {
    from: &'a Function,
    pub blocks: FxHashMap<BasicBlock, BasicBlock>,
    values: FxHashMap<Value, Value>,
    variables: FxHashMap<Variable, Variable>,
}

impl<'a> Copier<'a> {
    pub fn new(from: &'a Function) -> Copier<'a> {
        Copier { from, blocks: FxHashMap::default(), values: FxHashMap::default(), variables: FxHashMap::default() }
    }

    /// Copies `order`, in which definitions come before their uses, and gives the copy of its first block.
    pub fn copy(&mut self, order: &[BasicBlock], to: &mut Function) -> BasicBlock {
        for &block in order {
            let copy = *self.blocks.entry(block).or_insert_with(|| to.new_block());
            for &param in &self.from[block].params {
                self.values.insert(param, to.add_param(copy, self.from.ty(param)));
            }
        }
        for &block in order {
            let copy = self.blocks[&block];
            for inst in self.from.instructions(block) {
                let op = match inst.op {
                    Op::Get(variable) => Op::Get(self.variable(variable, to)),
                    Op::Set(variable) => Op::Set(self.variable(variable, to)),
                    op => op,
                };
                let args: Values = inst.args.iter().map(|&arg| self.value(arg, to)).collect();
                let new = to.new_inst(op, &args, &self.from.types(&inst.results), inst.line);
                to[new].site = inst.site;
                self.values.extend(inst.results.iter().copied().zip(to[new].results.iter().copied()));
                to[copy].insts.push(new);
            }
            let mut terminator = self.from[block].terminator.clone();
            terminator.map_uses(|value| self.value(value, to));
            for edge in terminator.edges_mut() {
                edge.block = self.blocks[&edge.block];
            }
            to[copy].terminator = terminator;
        }
        self.blocks[&order[0]]
    }

    /// Makes each return among the copied blocks a jump to `continuation`, with the results as its arguments.
    pub fn redirect_returns(&self, to: &mut Function, continuation: BasicBlock) {
        for &block in self.blocks.values() {
            if let Terminator::Return(args) = to[block].terminator.clone() {
                to[block].terminator = Terminator::Jump(Edge { block: continuation, args });
            }
        }
    }

    pub fn variable(&mut self, variable: Variable, to: &mut Function) -> Variable {
        *self.variables.entry(variable).or_insert_with(|| to.variables.push(self.from.variables[variable]))
    }

    fn value(&self, value: Value, to: &mut Function) -> Value {
        match self.from.as_constant(value) {
            Some(bits) => to.constant(self.from.ty(value), bits),
            None => self.values[&value],
        }
    }
}

impl Function {
    /// A copy with no dead entries, whose blocks are numbered as in `order`.
    pub(crate) fn compacted(&self, order: &[BasicBlock]) -> Function {
        let mut compact = Function::new(&self.name, &[], &self.returns);
        compact.frame_bytes = self.frame_bytes;
        compact.frame_align = self.frame_align;
        let mut copier = Copier::new(self);
        copier.blocks.insert(Function::ENTRY, Function::ENTRY);
        copier.copy(order, &mut compact);
        compact
    }
}
