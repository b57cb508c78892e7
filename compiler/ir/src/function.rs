//! A function's storage: blocks, instructions and values in arenas.
//!
//! Blocks have parameters in place of phi nodes. Constants belong to no block, and equal ones are the same value.
//! Passes leave dead entries in the arenas; only what the entry block reaches counts.

use crate::{BasicBlock, Inst, Op, Trap, Type, Value, Variable};
use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::ops::{Index, IndexMut};

pub type Values = SmallVec<[Value; 4]>;

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Definition {
    /// The bits, zero-extended.
    Constant(u64),
    Result(Inst),
    Parameter(BasicBlock),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instruction {
    pub op: Op,
    pub args: Values,
    pub results: Values,
    /// The line of the PTX that it came from, or 0. It changes no code, so a compile request leaves it out.
    #[serde(skip)]
    pub line: u32,
    /// In a prepared kernel, its call site: the number by which compiled code asks the runtime to execute it.
    pub site: u32,
}

impl Instruction {
    pub fn map_args(&mut self, mut map: impl FnMut(Value) -> Value) {
        for arg in &mut self.args {
            *arg = map(*arg);
        }
    }
}

/// A jump's target, with the values of that block's parameters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edge {
    pub block: BasicBlock,
    pub args: Values,
}

impl From<BasicBlock> for Edge {
    fn from(block: BasicBlock) -> Edge {
        Edge { block, args: Values::new() }
    }
}

/// How a block ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Terminator {
    Jump(Edge),
    /// Takes the first edge if the condition is true.
    Branch(Value, [Edge; 2]),
    /// From a kernel's entry function this is `Exit`.
    Return(Values),
    /// Ends the thread.
    Exit,
    Trap(Trap),
    /// The block is still being built.
    #[default]
    Missing,
}

impl Terminator {
    pub fn edges(&self) -> &[Edge] {
        match self {
            Terminator::Jump(edge) => std::slice::from_ref(edge),
            Terminator::Branch(_, edges) => edges,
            _ => &[],
        }
    }

    pub fn edges_mut(&mut self) -> &mut [Edge] {
        match self {
            Terminator::Jump(edge) => std::slice::from_mut(edge),
            Terminator::Branch(_, edges) => edges,
            _ => &mut [],
        }
    }

    /// The values that it reads itself, without the arguments of its edges.
    pub fn operands(&self) -> &[Value] {
        match self {
            Terminator::Branch(condition, _) => std::slice::from_ref(condition),
            Terminator::Return(values) => values,
            _ => &[],
        }
    }

    /// The operands and the arguments of the edges.
    pub fn uses(&self) -> impl Iterator<Item = Value> {
        self.operands().iter().chain(self.edges().iter().flat_map(|edge| &edge.args)).copied()
    }

    pub fn map_uses(&mut self, mut map: impl FnMut(Value) -> Value) {
        match self {
            Terminator::Branch(condition, _) => *condition = map(*condition),
            Terminator::Return(values) => {
                for value in values {
                    *value = map(*value);
                }
            }
            _ => {}
        }
        for value in self.edges_mut().iter_mut().flat_map(|edge| &mut edge.args) {
            *value = map(*value);
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BasicBlockData {
    pub params: Vec<Value>,
    pub insts: Vec<Inst>,
    pub terminator: Terminator,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub returns: Vec<Type>,
    /// The size of its variables in local memory, at [`Op::FrameBase`].
    pub frame_bytes: u32,
    /// The alignment that they need: a power of two.
    pub frame_align: u32,
    pub blocks: PrimaryMap<BasicBlock, BasicBlockData>,
    pub variables: PrimaryMap<Variable, Type>,
    insts: PrimaryMap<Inst, Instruction>,
    values: PrimaryMap<Value, (Type, Definition)>,
    #[serde(skip)]
    constants: FxHashMap<(Type, u64), Value>,
}

impl Function {
    /// Its parameters are the function's. No edge leads to it.
    pub const ENTRY: BasicBlock = BasicBlock(0);

    pub fn new(name: &str, params: &[Type], returns: &[Type]) -> Function {
        let mut function = Function {
            name: name.to_owned(),
            returns: returns.to_vec(),
            frame_bytes: 0,
            frame_align: 1,
            blocks: PrimaryMap::new(),
            variables: PrimaryMap::new(),
            insts: PrimaryMap::new(),
            values: PrimaryMap::new(),
            constants: FxHashMap::default(),
        };
        let entry = function.new_block();
        for &ty in params {
            function.add_param(entry, ty);
        }
        function
    }

    pub fn params(&self) -> &[Value] {
        &self[Function::ENTRY].params
    }

    /// Makes sure that there are this many values, so that the parser can define them under their numbers in the text.
    pub(crate) fn reserve_values(&mut self, count: usize) {
        while self.values.len() < count {
            self.values.push((Type::B1, Definition::Parameter(Function::ENTRY)));
        }
    }

    /// Gives a value that was reserved its type and its definition.
    pub(crate) fn define_value(&mut self, value: Value, ty: Type, definition: Definition) {
        self.values[value] = (ty, definition);
    }

    pub fn new_block(&mut self) -> BasicBlock {
        self.blocks.push(BasicBlockData::default())
    }

    pub fn add_param(&mut self, block: BasicBlock, ty: Type) -> Value {
        let value = self.values.push((ty, Definition::Parameter(block)));
        self[block].params.push(value);
        value
    }

    /// Makes an instruction that is in no block yet.
    pub fn new_inst(&mut self, op: Op, args: &[Value], results: &[Type], line: u32) -> Inst {
        let inst = self.insts.next_key();
        let results = results.iter().map(|&ty| self.values.push((ty, Definition::Result(inst)))).collect();
        self.insts.push(Instruction { op, args: args.into(), results, line, site: 0 })
    }

    /// The constant with the low bits of `bits`.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        let bits = bits & ty.ones();
        *self.constants.entry((ty, bits)).or_insert_with(|| self.values.push((ty, Definition::Constant(bits))))
    }

    pub fn ty(&self, value: Value) -> Type {
        self.values[value].0
    }

    pub fn types(&self, values: &[Value]) -> SmallVec<[Type; 8]> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    pub fn definition(&self, value: Value) -> Definition {
        self.values[value].1
    }

    pub fn as_constant(&self, value: Value) -> Option<u64> {
        match self.definition(value) {
            Definition::Constant(bits) => Some(bits),
            _ => None,
        }
    }

    /// The instruction that gives `value`, if one does.
    pub fn producer(&self, value: Value) -> Option<&Instruction> {
        match self.definition(value) {
            Definition::Result(inst) => Some(&self[inst]),
            _ => None,
        }
    }

    /// Every value ever made, dead ones included.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<> {
        self.values.keys()
    }

    pub fn instructions(&self, block: BasicBlock) -> impl DoubleEndedIterator<Item = &Instruction> {
        self[block].insts.iter().map(|&inst| &self[inst])
    }

    pub fn successors(&self, block: BasicBlock) -> impl DoubleEndedIterator<Item = BasicBlock> {
        self[block].terminator.edges().iter().map(|edge| edge.block)
    }

    /// The reachable blocks in reverse postorder: a definition comes before its uses, and among unordered blocks the
    /// one made first tends to come first.
    pub fn order(&self) -> Vec<BasicBlock> {
        self.order_from(Function::ENTRY)
    }

    /// The blocks that `start` reaches, in reverse postorder.
    pub fn order_from(&self, start: BasicBlock) -> Vec<BasicBlock> {
        let mut seen: SecondaryMap<BasicBlock, bool> = SecondaryMap::new();
        let mut order = Vec::new();
        let mut stack = vec![start];
        seen[start] = true;
        while let Some(&block) = stack.last() {
            match self.successors(block).filter(|&next| !seen[next]).max() {
                Some(next) => {
                    seen[next] = true;
                    stack.push(next);
                }
                None => order.extend(stack.pop()),
            }
        }
        order.reverse();
        order
    }

    /// The instructions of the reachable blocks.
    pub fn all_instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.order().into_iter().flat_map(|block| self.instructions(block))
    }

    /// Every value that `block` reads, once for each time.
    pub fn uses(&self, block: BasicBlock) -> impl Iterator<Item = Value> {
        self.instructions(block).flat_map(|inst| &inst.args).copied().chain(self[block].terminator.uses())
    }

    /// Every value that `block` defines.
    pub fn definitions(&self, block: BasicBlock) -> impl Iterator<Item = Value> {
        self[block].params.iter().chain(self.instructions(block).flat_map(|inst| &inst.results)).copied()
    }

    /// The block among `blocks` that defines each value.
    pub fn defining_blocks(&self, blocks: &[BasicBlock]) -> SecondaryMap<Value, Option<BasicBlock>> {
        let mut defining_block = SecondaryMap::new();
        for &block in blocks {
            for value in self.definitions(block) {
                defining_block[value] = Some(block);
            }
        }
        defining_block
    }

    /// Each argument on an edge from `block`, with the parameter that it is for.
    pub fn edge_bindings(&self, block: BasicBlock) -> impl Iterator<Item = (Value, Value)> {
        let edges = self[block].terminator.edges().iter();
        edges.flat_map(|edge| edge.args.iter().copied().zip(self[edge.block].params.iter().copied()))
    }

    /// How often the reachable blocks read each value.
    pub fn use_counts(&self) -> SecondaryMap<Value, u32> {
        let mut counts = SecondaryMap::new();
        for value in self.order().into_iter().flat_map(|block| self.uses(block)) {
            counts[value] += 1;
        }
        counts
    }

    /// Replaces every value that `block` reads.
    pub fn map_uses(&mut self, block: BasicBlock, mut map: impl FnMut(Value) -> Value) {
        let data = &mut self.blocks[block];
        for &inst in &data.insts {
            self.insts[inst].map_args(&mut map);
        }
        data.terminator.map_uses(map);
    }

    /// Puts an empty block on the edge, and gives it.
    pub fn split_edge(&mut self, block: BasicBlock, edge: usize) -> BasicBlock {
        let middle = self.new_block();
        let old = std::mem::replace(&mut self[block].terminator.edges_mut()[edge], middle.into());
        self[middle].terminator = Terminator::Jump(old);
        middle
    }

    /// Ends a block after each instruction that `wanted` picks. Gives those blocks, each with its successor.
    pub fn split_after(&mut self, wanted: impl Fn(Op) -> bool) -> Vec<(BasicBlock, BasicBlock)> {
        let mut splits = Vec::new();
        for block in self.order() {
            let mut ends = Vec::new();
            for (index, inst) in self.instructions(block).enumerate() {
                if wanted(inst.op) {
                    ends.push(index + 1);
                }
            }
            // From the last, so that each instruction moves once.
            let mut pieces: Vec<BasicBlock> = ends.iter().rev().map(|&end| self.split_block(block, end)).collect();
            pieces.push(block);
            pieces.reverse();
            splits.extend(pieces.windows(2).map(|pair| (pair[0], pair[1])));
        }
        splits
    }

    /// Moves the instructions from position `at` on, and the terminator, to a new block.
    pub fn split_block(&mut self, block: BasicBlock, at: usize) -> BasicBlock {
        let insts = self[block].insts.split_off(at);
        let terminator = std::mem::take(&mut self[block].terminator);
        let rest = self.blocks.push(BasicBlockData { params: Vec::new(), insts, terminator });
        self[block].terminator = Terminator::Jump(rest.into());
        rest
    }
}

macro_rules! index_by {
    ($($key:ty => $field:ident: $output:ty;)*) => {$(
        impl Index<$key> for Function {
            type Output = $output;
            fn index(&self, key: $key) -> &$output {
                &self.$field[key]
            }
        }

        impl IndexMut<$key> for Function {
            fn index_mut(&mut self, key: $key) -> &mut $output {
                &mut self.$field[key]
            }
        }
    )*};
}

index_by! {
    BasicBlock => blocks: BasicBlockData;
    Inst => insts: Instruction;
}
