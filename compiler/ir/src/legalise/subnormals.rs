//! Finds the values that cannot be subnormal, and the kernels that can run in the CPU's flush-to-zero mode.
//!
//! Spelt out, `.ftz` makes seven operations of an `fma`. But x86's flush-to-zero mode follows the GPU's rule exactly,
//! and a kernel built with `-ftz=true` or `--use_fast_math` often has no operation whose result would change if that
//! mode were always on.

use super::compound::{Approximate, Compound, Format};
use super::rounding::is_near_addend;
use crate::{Atomic, Convert, Float, FloatCompare, FloatMode, Function, Instruction, Op, Rounding, Type, Value};

/// How many operations that only pass an operand on are looked through.
const SEARCH_DEPTH: u32 = 3;

/// Whether `inst` flushes its `f32` operands and its result.
pub(super) fn has_ftz(function: &Function, inst: &Instruction) -> bool {
    let has_modifier = match inst.op {
        Op::Float(_, FloatMode { flush, .. }) | Op::Compound(Compound::Approximate { flush, .. }) => flush,
        op => op == Op::Compound(Compound::Flush),
    };
    has_modifier && function.ty(inst.args[0]) == Type::B32
}

/// Whether `value`, read as an `f32`, is sure not to be subnormal.
pub(super) fn is_never_subnormal(function: &Function, value: Value) -> bool {
    is_never_subnormal_within(function, value, SEARCH_DEPTH)
}

fn is_never_subnormal_within(function: &Function, value: Value, depth: u32) -> bool {
    let Some(inst) = function.producer(value) else {
        return function.as_constant(value).is_some_and(|bits| !f32::from_bits(bits as u32).is_subnormal());
    };
    let holds_for =
        |args: &[Value]| depth > 0 && args.iter().all(|&arg| is_never_subnormal_within(function, arg, depth - 1));
    match inst.op {
        _ if has_ftz(function, inst) => true,
        Op::Convert(Convert::SignedToFloat | Convert::UnsignedToFloat) => true,
        Op::Convert(Convert::FloatToFloat) => function.ty(inst.args[0]) == Type::B16,
        Op::Atomic(Atomic::AddFloatFlush, _) => function.ty(inst.results[0]) == Type::B32,
        Op::Compound(Compound::Convert { from: Format::F16, .. }) => true,
        Op::Float(Float::Floor | Float::Ceil | Float::Trunc | Float::RoundEven, _) => true,
        Op::Float(Float::Neg | Float::Abs | Float::Min | Float::Max, _) | Op::Compound(Compound::Saturate) => {
            holds_for(&inst.args)
        }
        Op::Select => holds_for(&inst.args[1..]),
        _ => false,
    }
}

/// Whether a CPU in flush-to-zero mode does this operation, with its `.ftz`, in one instruction.
pub(super) fn is_flushed_by_cpu(op: Float, mode: FloatMode) -> bool {
    use Float::*;
    mode.flush && mode.rounding == Rounding::Nearest && matches!(op, Add | Sub | Mul | Div | Fma | Sqrt)
}

/// Whether the whole of `function` may run in flush-to-zero mode, and that saves something.
pub(super) fn suits_flush_to_zero_mode(function: &Function) -> bool {
    let gains = |inst: &Instruction| matches!(inst.op, Op::Float(op, mode) if is_flushed_by_cpu(op, mode));
    function.all_instructions().any(gains)
        && function.all_instructions().all(|inst| tolerates_flush_to_zero_mode(function, inst))
}

/// Whether `inst`, once legalised, gives the right result in flush-to-zero mode, which affects `f64` too.
fn tolerates_flush_to_zero_mode(function: &Function, inst: &Instruction) -> bool {
    let is_f64 = |value: &Value| function.ty(*value) == Type::B64;
    let has_no_subnormal_operand = || inst.args.iter().all(|&arg| is_never_subnormal(function, arg));
    match inst.op {
        Op::Intrinsic(_) => false,
        Op::Atomic(Atomic::AddFloat, _) => function.ty(inst.results[0]) == Type::B16,
        Op::Atomic(Atomic::AddFloatFlush, _) => function.ty(inst.results[0]) == Type::B32,
        Op::Float(..) | Op::FloatCompare(_) | Op::Compound(_) if inst.args.iter().any(is_f64) => false,
        Op::Float(_, mode) if mode.rounding != Rounding::Nearest => {
            is_near_addend(function, inst) && (mode.flush || has_no_subnormal_operand())
        }
        Op::Float(Float::Neg | Float::Abs | Float::Trunc | Float::RoundEven, _) => true,
        Op::FloatCompare(FloatCompare::Nan | FloatCompare::Number) => true,
        _ if has_ftz(function, inst) => true,
        Op::Float(Float::Min | Float::Max | Float::Floor | Float::Ceil, _) => has_no_subnormal_operand(),
        Op::Float(..) => false,
        Op::FloatCompare(_) => {
            // Against a constant with a non-zero exponent, a subnormal number compares as zero does.
            let has_exponent = |bits: u64| bits & Format::F32.infinity() != 0;
            has_no_subnormal_operand()
                || inst.args.iter().any(|&arg| function.as_constant(arg).is_some_and(has_exponent))
        }
        Op::Compound(Compound::Approximate { function, .. }) => {
            matches!(function, Approximate::Sin | Approximate::Cos | Approximate::Tanh)
        }
        Op::Compound(Compound::Narrow(_, format, _)) => format == Format::F16,
        Op::Compound(Compound::Convert { to, mode, .. }) => to != Format::F64 && mode.rounding == Rounding::Nearest,
        Op::Compound(_) => has_no_subnormal_operand(),
        _ => true,
    }
}
