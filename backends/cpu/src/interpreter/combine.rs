//! Instruction selection for the interpreter. Every micro-op costs a call and a trip through memory, so there should be
//! few.
//!
//! The commonest chains of instructions become one superinstruction, and what is the same for every warp is marked, to
//! be computed once. Only instructions of one basic block are combined, since only there are their arguments sure to be
//! at hand.

use smallvec::smallvec;
use understudy_ir::effects::MemoryAccess;
use understudy_ir::simt::fallback::FallbackPlan;
use understudy_ir::{BasicBlock, Binary, Convert, FloatCompare, Function, Instruction, Op, Order, Space, Special};
use understudy_ir::{Type, Value, Values};

use super::memory::AddressMode;

/// An instruction, perhaps with some of those that lead to it folded in.
pub struct Superinstruction<'a> {
    pub inst: &'a Instruction,
    pub pattern: Pattern,
    /// What it reads, in place of the instruction's arguments.
    pub args: Values,
    /// Whether its result is the same for every warp of a thread block.
    pub is_warp_invariant: bool,
}

#[derive(Clone, Copy)]
pub enum Pattern {
    /// The instruction alone.
    Single,
    /// `(a)`: a shift by a constant that is less than the width.
    Shift(Binary, u64),
    /// `(a, b, c)`: `a * b + c` of integers.
    MulAdd,
    /// `(a, b)`: `b` where `a` is a NaN, and otherwise `a`.
    ReplaceNan,
    /// `(address or index, any base, values to store...)`
    Access(FoldedAddress),
}

/// The arithmetic that an access does on its address operands.
#[derive(Clone, Copy)]
pub struct FoldedAddress {
    pub mode: AddressMode,
    pub scale: u32,
    pub offset: u64,
}

#[derive(Clone, Copy, Default)]
struct ValueInfo {
    defined_in: Option<BasicBlock>,
    /// Whether all threads of a thread block have the same.
    is_uniform: bool,
    /// Whether all warps of a thread block have the same in each lane, and its basic block can compute it by itself.
    is_warp_invariant: bool,
}

pub struct Combiner<'a> {
    plan: &'a FallbackPlan,
    function: &'a Function,
    values: Vec<ValueInfo>,
    /// How often the superinstructions of the current basic block, and its terminator, have yet to read each value.
    pub reads: Vec<u32>,
}

pub fn index(value: Value) -> usize {
    value.as_u32() as usize
}

impl<'a> Combiner<'a> {
    pub fn new(plan: &'a FallbackPlan) -> Self {
        let function = &plan.function;
        let initial = |value| ValueInfo { is_uniform: function.as_constant(value).is_some(), ..ValueInfo::default() };
        let values = function.values().map(initial).collect();
        Combiner { plan, function, values, reads: vec![0; function.values().len()] }
    }

    /// Basic blocks must come in the plan's order, and the caller must count `reads` down to zero again.
    pub fn select(&mut self, block: BasicBlock) -> Vec<Superinstruction<'a>> {
        let function = self.function;
        for inst in function.instructions(block) {
            self.analyse(block, inst);
        }
        for value in function[block].terminator.uses() {
            self.reads[index(value)] += 1;
        }
        // Backwards, so that an instruction which has been folded into all its users is found dead.
        let mut selected = Vec::with_capacity(function[block].insts.len());
        for inst in function.instructions(block).rev() {
            let is_needed = |&result: &Value| self.reads[index(result)] > 0 || self.plan.spill_slots[result].is_some();
            if inst.op.is_pure() && !inst.results.iter().any(is_needed) {
                continue;
            }
            let is_warp_invariant = inst.results.first().is_some_and(|&result| self.info(result).is_warp_invariant);
            let (pattern, args) = self.combined(block, inst).unwrap_or_else(|| (Pattern::Single, inst.args.clone()));
            for &arg in &args {
                self.reads[index(arg)] += 1;
            }
            selected.push(Superinstruction { inst, pattern, args, is_warp_invariant });
        }
        selected.reverse();
        selected
    }

    fn info(&self, value: Value) -> ValueInfo {
        self.values[index(value)]
    }

    fn analyse(&mut self, block: BasicBlock, inst: &Instruction) {
        let depends_on_warp =
            matches!(inst.op, Op::Special(Special::ThreadIndex(_) | Special::Warp | Special::LocalBase));
        let mut is_warp_invariant = inst.op.is_pure() && !depends_on_warp;
        let mut is_uniform = is_warp_invariant && inst.op != Op::Special(Special::Lane);
        for &arg in &inst.args {
            let info = self.info(arg);
            is_uniform &= info.is_uniform;
            // A value from another basic block is in the frame, where only some lanes may have it.
            let is_at_hand = info.is_warp_invariant && info.defined_in == Some(block);
            is_warp_invariant &= is_at_hand || self.function.as_constant(arg).is_some();
        }
        for &result in &inst.results {
            self.values[index(result)] = ValueInfo { defined_in: Some(block), is_uniform, is_warp_invariant };
        }
    }

    /// The arguments of `op`, if that is how each warp computes `value` in this basic block.
    fn made_by(&self, block: BasicBlock, value: Value, op: Op) -> Option<&'a [Value]> {
        let info = self.info(value);
        let inst = self.function.producer(value)?;
        (inst.op == op && info.defined_in == Some(block) && !info.is_warp_invariant).then_some(&inst.args[..])
    }

    /// Like [`Self::made_by`], for an operation whose second argument is a constant.
    fn with_constant(&self, block: BasicBlock, value: Value, op: Binary) -> Option<(Value, u64)> {
        let args = self.made_by(block, value, Op::Binary(op))?;
        Some((args[0], self.function.as_constant(args[1])?))
    }

    fn combined(&self, block: BasicBlock, inst: &Instruction) -> Option<(Pattern, Values)> {
        let function = self.function;
        let args = &inst.args[..];
        match inst.op {
            Op::Binary(op @ (Binary::Shl | Binary::ShrS | Binary::ShrU)) => {
                let count = function.as_constant(args[1])?;
                (count < function.ty(args[0]).bits().into()).then(|| (Pattern::Shift(op, count), smallvec![args[0]]))
            }
            Op::Binary(Binary::Add) if function.ty(args[0]) == Type::B32 => [0, 1].into_iter().find_map(|side| {
                let factors = self.made_by(block, args[side], Op::Binary(Binary::Mul))?;
                Some((Pattern::MulAdd, smallvec![factors[0], factors[1], args[1 - side]]))
            }),
            Op::Select => {
                let tested = self.made_by(block, args[0], Op::FloatCompare(FloatCompare::Nan))?;
                (tested == [args[2]; 2]).then(|| (Pattern::ReplaceNan, smallvec![args[2], args[1]]))
            }
            op => self.plain_access(block, inst, op.effects().per_lane_access()?),
        }
    }

    /// An access that needs no fence and no atomicity beyond that of each value.
    fn plain_access(&self, block: BasicBlock, inst: &Instruction, access: MemoryAccess) -> Option<(Pattern, Values)> {
        let is_relaxed_scalar = access.order == Order::Relaxed && inst.accessed_values().len() == 1;
        if access.is_update() || (access.order != Order::Weak && !is_relaxed_scalar) {
            return None;
        }
        let (address, offset) = self.with_constant(block, inst.args[0], Binary::Add).unwrap_or((inst.args[0], 0));
        let (mode, scale, mut args) = match access.space {
            Space::Local | Space::WarpLocal => return None,
            Space::Shared => (AddressMode::Shared, 1, smallvec![address]),
            _ => self.indexed(block, address).unwrap_or((AddressMode::Flat, 1, smallvec![address])),
        };
        args.extend_from_slice(&inst.args[1..]);
        Some((Pattern::Access(FoldedAddress { mode, scale, offset }), args))
    }

    /// Finds `base + index * scale` with a 32-bit index, which is how nearly every array is reached. Gives the mode,
    /// the scale, and the index and base.
    fn indexed(&self, block: BasicBlock, address: Value) -> Option<(AddressMode, u32, Values)> {
        let terms = self.made_by(block, address, Op::Binary(Binary::Add))?;
        let side = terms.iter().position(|&term| self.info(term).is_uniform)?;
        let base = terms[side];
        let scaled = terms[1 - side];
        let (wide, scale) = match self.with_constant(block, scaled, Binary::Shl) {
            Some((wide, count)) if count < 32 => (wide, 1 << count),
            _ => self.with_constant(block, scaled, Binary::Mul).unwrap_or((scaled, 1)),
        };
        let scale = u32::try_from(scale).ok()?;
        let forms =
            [(Convert::SignExtend, AddressMode::SignedIndex), (Convert::ZeroExtend, AddressMode::UnsignedIndex)];
        forms.into_iter().find_map(|(extension, mode)| {
            let narrow = self.made_by(block, wide, Op::Convert(extension))?[0];
            (self.function.ty(narrow) == Type::B32).then(|| (mode, scale, smallvec![narrow, base]))
        })
    }
}
