//! Decides what steps a block needs. Every step costs a call and a trip through memory, so there should be few.
//!
//! The commonest chains of instructions become one step, and what is the same for every warp is set apart, to be
//! computed once. Only instructions of one block are combined, since only there are their arguments sure to be at hand.

use smallvec::smallvec;
use understudy_ir::simt::fallback::FallbackPlan;
use understudy_ir::{BasicBlock, Binary, Convert, FloatCompare, Function, Instruction, Op, Order, Space, Special};
use understudy_ir::{Type, Value, Values};

use super::memory::Addressing;

/// An instruction, perhaps with some of those that lead to it.
pub struct Task<'a> {
    pub inst: &'a Instruction,
    pub kind: Kind,
    /// What it reads, in place of the instruction's arguments.
    pub args: Values,
    /// Whether its result is the same for every warp of a block of threads.
    pub is_shared: bool,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Plain,
    /// `(a)`: a shift by less than the width.
    Shift(Binary, u64),
    /// `(a, b, c)`: `a * b + c` of integers.
    MulAdd,
    /// `(a, b)`: `b` where `a` is a NaN, and otherwise `a`.
    ReplaceNan,
    /// `(address or index, any base, values to store...)`
    Access {
        addressing: Addressing,
        scale: u32,
        offset: u64,
    },
}

#[derive(Clone, Copy, Default)]
struct Facts {
    /// The block whose instruction gives it.
    home: Option<BasicBlock>,
    /// Whether all lanes of a block of threads have the same.
    is_uniform: bool,
    is_shared: bool,
}

pub struct Combiner<'a> {
    plan: &'a FallbackPlan,
    function: &'a Function,
    facts: Vec<Facts>,
    /// How often the tasks of the current block, and its terminator, read each value.
    pub reads: Vec<u32>,
}

pub fn index(value: Value) -> usize {
    value.as_u32() as usize
}

impl<'a> Combiner<'a> {
    pub fn new(plan: &'a FallbackPlan) -> Self {
        let function = &plan.function;
        let constant = |value| Facts { is_uniform: function.as_constant(value).is_some(), ..Facts::default() };
        Combiner {
            plan,
            function,
            facts: function.values().map(constant).collect(),
            reads: vec![0; function.values().len()],
        }
    }

    /// Blocks must come in the plan's order, and the caller must count `reads` down to zero again.
    pub fn tasks(&mut self, block: BasicBlock) -> Vec<Task<'a>> {
        let function = self.function;
        function.instructions(block).for_each(|inst| self.learn(block, inst));
        function[block].terminator.uses().for_each(|value| self.reads[index(value)] += 1);
        let mut tasks = Vec::with_capacity(function[block].insts.len());
        for inst in function.instructions(block).rev() {
            let is_needed = |&result: &Value| self.reads[index(result)] > 0 || self.plan.slots[result].is_some();
            if inst.op.is_pure() && !inst.results.iter().any(is_needed) {
                continue;
            }
            let is_shared = inst.results.first().is_some_and(|&result| self.facts[index(result)].is_shared);
            let (kind, args) = self.combined(block, inst).unwrap_or_else(|| (Kind::Plain, inst.args.clone()));
            args.iter().for_each(|&arg| self.reads[index(arg)] += 1);
            tasks.push(Task { inst, kind, args, is_shared });
        }
        tasks.reverse();
        tasks
    }

    fn learn(&mut self, block: BasicBlock, inst: &Instruction) {
        let by_warp = matches!(inst.op, Op::Special(Special::ThreadIndex(_) | Special::Warp | Special::LocalBase));
        let mut is_shared = inst.op.is_pure() && !by_warp;
        let mut is_uniform = is_shared && inst.op != Op::Special(Special::Lane);
        for &arg in &inst.args {
            let facts = self.facts[index(arg)];
            is_uniform &= facts.is_uniform;
            // A value from another block is in the frame, where only some lanes may have it.
            is_shared &= (facts.is_shared && facts.home == Some(block)) || self.function.as_constant(arg).is_some();
        }
        for &result in &inst.results {
            self.facts[index(result)] = Facts { home: Some(block), is_uniform, is_shared };
        }
    }

    /// The arguments of `op`, if that is how each warp computes `value` in this block.
    fn made_by(&self, block: BasicBlock, value: Value, op: Op) -> Option<&'a [Value]> {
        let facts = self.facts[index(value)];
        let inst = self.function.producer(value).filter(|_| facts.home == Some(block) && !facts.is_shared)?;
        (inst.op == op).then_some(&inst.args[..])
    }

    /// Like [`Self::made_by`], for an operation with a constant.
    fn with_constant(&self, block: BasicBlock, value: Value, op: Binary) -> Option<(Value, u64)> {
        let args = self.made_by(block, value, Op::Binary(op))?;
        Some((args[0], self.function.as_constant(args[1])?))
    }

    fn combined(&self, block: BasicBlock, inst: &Instruction) -> Option<(Kind, Values)> {
        let (function, args) = (self.function, &inst.args[..]);
        match inst.op {
            Op::Binary(op @ (Binary::Shl | Binary::ShrS | Binary::ShrU)) => {
                let count =
                    function.as_constant(args[1]).filter(|&count| count < function.ty(args[0]).bits().into())?;
                Some((Kind::Shift(op, count), smallvec![args[0]]))
            }
            Op::Binary(Binary::Add) if function.ty(args[0]) == Type::B32 => [0, 1].into_iter().find_map(|side| {
                let factors = self.made_by(block, args[side], Op::Binary(Binary::Mul))?;
                Some((Kind::MulAdd, smallvec![factors[0], factors[1], args[1 - side]]))
            }),
            Op::Select => {
                let tested = self.made_by(block, args[0], Op::FloatCompare(FloatCompare::Nan))?;
                (tested == [args[2]; 2]).then(|| (Kind::ReplaceNan, smallvec![args[2], args[1]]))
            }
            Op::Load(access) | Op::Store(access) => {
                let is_single = args.len() + inst.results.len() == 2;
                if access.order != Order::Weak && !(access.order == Order::Relaxed && is_single) {
                    return None;
                }
                let (address, offset) = self.with_constant(block, args[0], Binary::Add).unwrap_or((args[0], 0));
                let (addressing, scale, mut rows) = match access.space {
                    Space::Local | Space::WarpLocal => return None,
                    Space::Shared => (Addressing::Shared, 1, smallvec![address]),
                    _ => self.indexed(block, address).unwrap_or((Addressing::Flat, 1, smallvec![address])),
                };
                rows.extend_from_slice(&args[1..]);
                Some((Kind::Access { addressing, scale, offset }, rows))
            }
            _ => None,
        }
    }

    /// Finds `base + index * scale` with a 32-bit index, which is how nearly every array is reached.
    fn indexed(&self, block: BasicBlock, address: Value) -> Option<(Addressing, u32, Values)> {
        let terms = self.made_by(block, address, Op::Binary(Binary::Add))?;
        let side = terms.iter().position(|&term| self.facts[index(term)].is_uniform)?;
        let (base, scaled) = (terms[side], terms[1 - side]);
        let shifted = self.with_constant(block, scaled, Binary::Shl).filter(|&(_, count)| count < 32);
        let product = || self.with_constant(block, scaled, Binary::Mul);
        let (wide, scale) = shifted.map(|(wide, count)| (wide, 1 << count)).or_else(product).unwrap_or((scaled, 1));
        let forms = [(Convert::SignExtend, Addressing::SignedIndex), (Convert::ZeroExtend, Addressing::UnsignedIndex)];
        forms.into_iter().find_map(|(extension, addressing)| {
            let narrow = self.made_by(block, wide, Op::Convert(extension))?[0];
            (self.function.ty(narrow) == Type::B32).then_some((
                addressing,
                scale.try_into().ok()?,
                smallvec![narrow, base],
            ))
        })
    }
}
