//! Legalisation: rewrites the floating-point operations that no CPU does as the GPU does into the IR's primitives.
//! Those are directed rounding, `.ftz`, the 16-bit formats and the approximate functions.
//!
//! Every sequence is free of branches, so it becomes plain vector code, and uses only exactly specified operations, so
//! every engine and CPU gives the same bits. Afterwards there is no [`Op::Compound`], and every [`Op::Float`] is in
//! [`FloatMode::PLAIN`], though the kernel may need the CPU's flush-to-zero mode: see
//! [`Requirements::flush_to_zero`](crate::Requirements::flush_to_zero).

mod approximate;
mod compound;
pub(crate) mod expr;
pub(crate) mod formats;
pub(crate) mod rounding;
mod subnormals;
#[cfg(test)]
mod tests;

pub use compound::{Approximate, Compound, Format};

use crate::{Float, FloatMode, Function, Instruction, Kernel, Op, Type, Value};
use expr::{FloatExpr, IntExpr, IntoExpr};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use std::cell::RefCell;

/// `can_flush` says whether the target has a mode that flushes subnormals exactly as `.ftz` does.
pub fn run(kernel: &mut Kernel, can_flush: bool) {
    let cpu_flushes = can_flush && subnormals::suits_flush_to_zero_mode(kernel.entry());
    kernel.requirements.flush_to_zero = cpu_flushes;
    let function = kernel.entry_mut();

    // An expansion depends on what produced the operands, which rewriting hides. So all are chosen first.
    let mut expansions: FxHashMap<Value, Expansion> = FxHashMap::default();
    for inst in function.all_instructions() {
        if let Some(&result) = inst.results.first()
            && let Some(expansion) = Expansion::choose(function, inst, cpu_flushes)
        {
            expansions.insert(result, expansion);
        }
    }

    function.rewrite(|builder, inst| {
        let expansion = expansions.get(inst.results.first()?)?;
        let builder = RefCell::new(builder);
        let mut args = Vec::new();
        for (&value, &needs_flush) in inst.args.iter().zip(&expansion.flushes_operand) {
            let arg = IntExpr::new(&builder, value).as_float();
            args.push(if needs_flush { rounding::flush(arg) } else { arg });
        }
        Some(smallvec![expansion.sequence.emit(&args).value])
    });
}

/// What replaces one instruction.
struct Expansion {
    sequence: LegalSequence,
    /// For each operand, whether it must first be flushed to zero if it is subnormal.
    flushes_operand: SmallVec<[bool; 4]>,
}

#[derive(Clone, Copy)]
enum LegalSequence {
    Float(Float, FloatMode),
    /// See [`rounding::is_near_addend`].
    FmaNearAddend,
    /// `Neg` of an `f64`, which on the GPU leaves a NaN's sign alone.
    NegF64,
    /// `Abs` of an `f64`, which does so too.
    AbsF64,
    Compound(Compound),
}

impl Expansion {
    /// `None` if the instruction is legal as it is.
    fn choose(function: &Function, inst: &Instruction, cpu_flushes: bool) -> Option<Expansion> {
        let mut flushes = subnormals::has_ftz(function, inst);
        let is_f64 = || function.ty(inst.args[0]) == Type::B64;
        let sequence = match inst.op {
            Op::Float(Float::Neg, _) if is_f64() => LegalSequence::NegF64,
            Op::Float(Float::Abs, _) if is_f64() => LegalSequence::AbsF64,
            Op::Float(_, FloatMode::PLAIN) => return None,
            Op::Float(op, mode) if cpu_flushes && subnormals::is_flushed_by_cpu(op, mode) => {
                // LLVM may fold away an operation with ±0 or ±1, and with it the CPU's flush.
                let is_identity = |bits: u64| [0, Format::F32.one()].contains(&(bits & Format::F32.magnitude()));
                flushes = inst.args.iter().any(|&arg| function.as_constant(arg).is_some_and(is_identity));
                LegalSequence::Float(op, FloatMode::PLAIN)
            }
            Op::Float(..) if rounding::is_near_addend(function, inst) => LegalSequence::FmaNearAddend,
            Op::Float(op, mode) => LegalSequence::Float(op, mode),
            Op::Compound(compound) => {
                flushes &= !matches!(compound, Compound::Approximate { function, .. } if function.ignores_subnormals());
                LegalSequence::Compound(compound)
            }
            _ => return None,
        };
        let needs_flush = |&arg: &Value| flushes && !subnormals::is_never_subnormal(function, arg);
        Some(Expansion { sequence, flushes_operand: inst.args.iter().map(needs_flush).collect() })
    }
}

impl LegalSequence {
    /// The operands have been flushed where that is needed.
    fn emit<'a>(self, args: &[FloatExpr<'a>]) -> IntExpr<'a> {
        let x = args[0];
        match self {
            LegalSequence::Float(op, mode) => rounding::in_mode(op, mode, args).bits(),
            LegalSequence::FmaNearAddend => rounding::fma_near_addend(args).bits(),
            // The JIT folds this product into the operation that uses it, where it costs nothing.
            LegalSequence::NegF64 => (x * -1.0).bits(),
            LegalSequence::AbsF64 => x.abs().replace_if(x.is_nan(), x).bits(),
            LegalSequence::Compound(compound) => emit_compound(compound, args),
        }
    }
}

fn emit_compound<'a>(compound: Compound, args: &[FloatExpr<'a>]) -> IntExpr<'a> {
    let x = args[0];
    match compound {
        Compound::Approximate { function, flush } => approximate::evaluate(function, flush, args).bits(),
        Compound::Narrow(op, format, mode) => {
            let args: Vec<IntExpr> = args.iter().map(|arg| arg.bits()).collect();
            IntExpr::elementwise(&args, Type::B16, |halves| formats::arithmetic(op, format, mode.flush, halves))
        }
        Compound::Convert { from, to, mode } => formats::convert(x.bits(), from, to, mode),
        // Flushing the operand was all that it does.
        Compound::Flush => x.bits(),
        Compound::Saturate => 0.0.typed_like(x).replace_if(x.gt(0.0), x).at_most(1.0).bits(),
    }
}
