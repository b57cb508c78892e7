//! Finds the values that cannot be subnormal, and the kernels that can run with the CPU itself flushing.
//!
//! `.ftz` makes seven operations of an `fma`. But x86's flush-to-zero mode follows the GPU's rule exactly, and a kernel
//! built with `-ftz=true` or `--use_fast_math` often has no operation that would notice if that mode were always on.

use super::rounding::is_near_addend;
use super::{Approximate, Compound, Format};
use crate::{Atomic, Convert, Float, FloatCompare, FloatMode, Function, Instruction, Op, Rounding, Type, Value};

/// Whether `inst` flushes its `f32` operands and its result.
pub(super) fn flushes(function: &Function, inst: &Instruction) -> bool {
    let says_so = match inst.op {
        Op::Float(_, FloatMode { flush, .. }) | Op::Compound(Compound::Approximate { flush, .. }) => flush,
        op => op == Op::Compound(Compound::Flush),
    };
    says_so && function.ty(inst.args[0]) == Type::B32
}

/// Whether `value`, read as an `f32`, is sure not to be subnormal.
pub(super) fn is_flushed(function: &Function, value: Value) -> bool {
    const DEPTH: u32 = 3;
    fn within(function: &Function, value: Value, depth: u32) -> bool {
        let Some(inst) = function.producer(value) else {
            return function.as_constant(value).is_some_and(|bits| !f32::from_bits(bits as u32).is_subnormal());
        };
        let all = |args: &[Value]| depth > 0 && args.iter().all(|&arg| within(function, arg, depth - 1));
        match inst.op {
            _ if flushes(function, inst) => true,
            Op::Convert(Convert::SignedToFloat | Convert::UnsignedToFloat) => true,
            Op::Convert(Convert::FloatToFloat) => function.ty(inst.args[0]) == Type::B16,
            Op::Atomic(Atomic::AddFloatFlush, _) => function.ty(inst.results[0]) == Type::B32,
            Op::Compound(Compound::Convert { from: Format::F16, .. }) => true,
            Op::Float(Float::Floor | Float::Ceil | Float::Trunc | Float::RoundEven, _) => true,
            Op::Float(Float::Neg | Float::Abs | Float::Min | Float::Max, _) | Op::Compound(Compound::Saturate) => {
                all(&inst.args)
            }
            Op::Select => all(&inst.args[1..]),
            _ => false,
        }
    }
    within(function, value, DEPTH)
}

/// Whether a CPU that is flushing does this operation, in this mode, by itself.
pub(super) fn is_native(op: Float, mode: FloatMode) -> bool {
    use Float::*;
    mode.flush && mode.rounding == Rounding::Nearest && matches!(op, Add | Sub | Mul | Div | Fma | Sqrt)
}

/// Whether the CPU may flush for the whole of `function`, and that saves something.
pub(super) fn suits_flushing_cpu(function: &Function) -> bool {
    let gains = |inst: &Instruction| matches!(inst.op, Op::Float(op, mode) if is_native(op, mode));
    function.all_instructions().any(gains) && function.all_instructions().all(|inst| is_indifferent(function, inst))
}

/// Whether `inst`, once expanded, gives the right result on a CPU that is flushing. That mode affects `f64` too.
fn is_indifferent(function: &Function, inst: &Instruction) -> bool {
    let is_double = |value: &Value| function.ty(*value) == Type::B64;
    let has_flushed_operands = || inst.args.iter().all(|&arg| is_flushed(function, arg));
    match inst.op {
        Op::Intrinsic(_) => false,
        Op::Atomic(Atomic::AddFloat, _) => function.ty(inst.results[0]) == Type::B16,
        Op::Atomic(Atomic::AddFloatFlush, _) => function.ty(inst.results[0]) == Type::B32,
        Op::Float(..) | Op::FloatCompare(_) | Op::Compound(_) if inst.args.iter().any(is_double) => false,
        Op::Float(_, mode) if mode.rounding != Rounding::Nearest => {
            is_near_addend(function, inst) && (mode.flush || has_flushed_operands())
        }
        Op::Float(Float::Neg | Float::Abs | Float::Trunc | Float::RoundEven, _) => true,
        Op::FloatCompare(FloatCompare::Nan | FloatCompare::Number) => true,
        _ if flushes(function, inst) => true,
        Op::Float(Float::Min | Float::Max | Float::Floor | Float::Ceil, _) => has_flushed_operands(),
        Op::Float(..) => false,
        Op::FloatCompare(_) => {
            let is_far_from_zero = |&arg: &Value| function.as_constant(arg).is_some_and(|bits| bits & 0x7f80_0000 != 0);
            has_flushed_operands() || inst.args.iter().any(is_far_from_zero)
        }
        Op::Compound(Compound::Approximate { function, .. }) => {
            matches!(function, Approximate::Sin | Approximate::Cos | Approximate::Tanh)
        }
        Op::Compound(Compound::Narrow(_, format, _)) => format == Format::F16,
        Op::Compound(Compound::Convert { to, mode, .. }) => to != Format::F64 && mode.rounding == Rounding::Nearest,
        Op::Compound(_) => has_flushed_operands(),
        _ => true,
    }
}
