//! Leaves only relaxed accesses and integer atomics. Orders become fences, and a sum of floats becomes a loop round a
//! compare-and-swap, since AMD's own has other rules for subnormals and NaNs and fails on some kinds of memory.

use smallvec::smallvec;

use super::control::relaxed;
use crate::Type::{B16, B32, B64};
use crate::{Atomic, Builder, Convert, Float, FloatCompare, Function, Op, Order, Scope, Space, Value};

pub fn run(function: &mut Function) {
    function.rewrite(|b, inst| {
        let access = inst.op.access().filter(|access| access.order != Order::Weak)?;
        let (space, order) = (access.space, access.order);
        let scope = if space == Space::Shared { Scope::Block } else { Scope::System };
        if matches!(order, Order::Release | Order::AcquireRelease) {
            b.fence(scope);
        }
        let types = b.function.types(&inst.results);
        let results = match inst.op {
            Op::Atomic(op @ (Atomic::AddFloat | Atomic::AddFloatFlush), _) => {
                smallvec![b.update((space, inst.args[0]), types[0], |b, old| sum(b, op, old, inst.args[1]))]
            }
            Op::Atomic(op, _) => b.emit(Op::Atomic(op, relaxed(space)), &inst.args, &types),
            Op::Load(_) => b.emit(Op::Load(relaxed(space)), &inst.args, &types),
            _ => b.emit(Op::Store(relaxed(space)), &inst.args, &types),
        };
        if matches!(order, Order::Acquire | Order::AcquireRelease) {
            b.fence(scope);
        }
        Some(results)
    });
}

fn is_nan(b: &mut Builder, value: Value) -> Value {
    b.float_compare(FloatCompare::Nan, value, value)
}

/// What [`crate::eval::atomic`] defines.
fn sum(b: &mut Builder, op: Atomic, old: Value, added: Value) -> Value {
    let (ty, flushes) = (b.ty(old), op == Atomic::AddFloatFlush);
    if ty == B64 {
        let (sum, was_nan, adds_nan) = (b.float(Float::Add, &[old, added]), is_nan(b, old), is_nan(b, added));
        let kept = if flushes { old } else { b.or_imm(old, 1 << 51) };
        let result = b.select(was_nan, kept, sum);
        return if flushes { b.select(adds_nan, added, result) } else { result };
    }
    let operands = [old, added].map(|value| match ty {
        B16 => b.convert(Convert::FloatToFloat, value, B32),
        _ if flushes => flush(b, value),
        _ => value,
    });
    let sum = b.float(Float::Add, &operands);
    let result = match ty {
        B16 => b.convert(Convert::FloatToFloat, sum, B16),
        _ if flushes => flush(b, sum),
        _ => sum,
    };
    let (is_nan, canonical) = (is_nan(b, sum), b.constant(ty, ty.ones() >> 1));
    b.select(is_nan, canonical, result)
}

fn flush(b: &mut Builder, value: Value) -> Value {
    let (exponent, sign) = (b.and_imm(value, 0x7f80_0000), b.and_imm(value, 0x8000_0000));
    let is_tiny = b.is(exponent, 0);
    b.select(is_tiny, sign, value)
}
