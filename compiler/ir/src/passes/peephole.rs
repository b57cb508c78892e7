//! Peephole optimisation: folds constants and applies integer identities, mostly so that addresses reach the uniformity
//! analysis in a plain form.

use crate::{Binary, Builder, Convert, Function, Instruction, Op, Type, Value, eval};
use smallvec::smallvec;

const UPPER_HALF: u64 = u64::MAX << 32;

pub fn run(function: &mut Function) {
    function.rewrite(|builder, inst| Some(smallvec![simplify(builder, inst)?]));
}

fn simplify(builder: &mut Builder, inst: &Instruction) -> Option<Value> {
    let ty = builder.ty(*inst.results.first()?);
    if let Some(bits) = eval::fold(builder.function, inst.op, &inst.args, ty) {
        return Some(builder.constant(ty, bits));
    }
    match (inst.op, &*inst.args) {
        (Op::Binary(op), &[a, b]) => match (builder.as_constant(a), builder.as_constant(b)) {
            (_, Some(constant)) => simplify_with_constant(builder, op, a, constant),
            (Some(constant), _) if matches!(op, Binary::Add | Binary::Mul | Binary::And | Binary::Or | Binary::Xor) => {
                Some(binary_with_constant(builder, op, b, constant))
            }
            _ => None,
        },
        (Op::Select, &[_, a, b]) if a == b => Some(a),
        (Op::Select, &[condition, a, b]) => builder.as_constant(condition).map(|holds| if holds != 0 { a } else { b }),
        (Op::Convert(Convert::Truncate), &[a]) => low_part(builder, a, ty),
        _ => None,
    }
}

fn binary_with_constant(builder: &mut Builder, op: Binary, a: Value, constant: u64) -> Value {
    simplify_with_constant(builder, op, a, constant).unwrap_or_else(|| builder.binary_imm(op, a, constant))
}

/// Something simpler than `a op constant`.
fn simplify_with_constant(builder: &mut Builder, op: Binary, a: Value, constant: u64) -> Option<Value> {
    use Binary::*;
    let ty = builder.ty(a);
    let constant = constant & ty.ones();
    match (op, constant) {
        (Add | Sub | Or | Xor | Shl | ShrS | ShrU, 0) | (Mul | DivS | DivU, 1) => Some(a),
        (Mul | And, 0) => Some(builder.constant(ty, 0)),
        (And, _) if constant == ty.ones() => Some(a),
        (Or, _) if constant == ty.ones() => Some(builder.constant(ty, constant)),
        (Sub, _) => Some(binary_with_constant(builder, Add, a, constant.wrapping_neg())),
        (Mul, _) if constant.is_power_of_two() => Some(builder.shl_imm(a, constant.ilog2().into())),
        (DivU, _) if constant.is_power_of_two() => Some(builder.shr_u_imm(a, constant.ilog2().into())),
        (RemU, _) if constant.is_power_of_two() => Some(binary_with_constant(builder, And, a, constant - 1)),
        // nvcc's test before a 64-bit division. An index's upper half is the same in a warp, but `a | b` is not affine.
        (And, UPPER_HALF) => {
            let args = builder.function.producer(a).filter(|inst| inst.op == Op::Binary(Or))?.args.clone();
            let [a, b] = [args[0], args[1]].map(|arg| builder.and_imm(arg, UPPER_HALF));
            Some(builder.or(a, b))
        }
        (Add | Xor, _) => {
            let (inner, first) = match_with_constant(builder.function, op, a)?;
            Some(binary_with_constant(builder, op, inner, eval::binary(op, ty, first, constant)))
        }
        _ => None,
    }
}

/// If `value` is `x op constant`, those two.
fn match_with_constant(function: &Function, op: Binary, value: Value) -> Option<(Value, u64)> {
    let inst = function.producer(value).filter(|inst| inst.op == Op::Binary(op))?;
    Some((inst.args[0], function.as_constant(inst.args[1])?))
}

/// The low part of `whole`, if it was widened or packed from one.
fn low_part(builder: &mut Builder, whole: Value, to: Type) -> Option<Value> {
    let inst = builder.function.producer(whole)?;
    match (inst.op, &*inst.args) {
        (Op::Convert(Convert::ZeroExtend | Convert::Truncate), &[narrow]) => Some(builder.resize(narrow, to)),
        (Op::Convert(Convert::SignExtend), &[narrow]) => Some(builder.resize_signed(narrow, to)),
        (Op::Binary(Binary::Or), &[low, high])
            if match_with_constant(builder.function, Binary::Shl, high)?.1 >= to.bits().into() =>
        {
            Some(low_part(builder, low, to).unwrap_or_else(|| builder.resize(low, to)))
        }
        _ => None,
    }
}
