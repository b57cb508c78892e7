//! Legalises memory operations, leaving only relaxed accesses and integer atomics.
//!
//! Acquire and release become fences. An atomic sum of floats becomes a compare-and-swap loop, since AMD's own has other
//! rules for subnormals and NaNs and fails on some kinds of memory.

use smallvec::smallvec;

use super::builder::relaxed;
use crate::Type::{B16, B32, B64};
use crate::{Atomic, Builder, Convert, Float, FloatCompare, Function, Op, Order, Scope, Space, Value};

const F32_SIGN: u64 = 0x8000_0000;
const F32_EXPONENT: u64 = 0x7f80_0000;
const F64_QUIET_BIT: u64 = 1 << 51;

pub fn run(function: &mut Function) {
    function.rewrite(|b, inst| {
        let access = inst.op.access().filter(|access| access.order != Order::Weak)?;
        let space = access.space;
        let scope = if space == Space::Shared { Scope::Block } else { Scope::System };
        if matches!(access.order, Order::Release | Order::AcquireRelease) {
            b.fence(scope);
        }
        let types = b.function.types(&inst.results);
        let results = match inst.op {
            Op::Atomic(op @ (Atomic::AddFloat | Atomic::AddFloatFlush), _) => {
                let add = |b: &mut Builder, old| atomic_sum(b, op, old, inst.args[1]);
                smallvec![b.compare_swap_loop(space, inst.args[0], types[0], add)]
            }
            Op::Atomic(op, _) => b.emit(Op::Atomic(op, relaxed(space)), &inst.args, &types),
            Op::Load(_) => b.emit(Op::Load(relaxed(space)), &inst.args, &types),
            _ => b.emit(Op::Store(relaxed(space)), &inst.args, &types),
        };
        if matches!(access.order, Order::Acquire | Order::AcquireRelease) {
            b.fence(scope);
        }
        Some(results)
    });
}

/// The value that an atomic sum of floats stores, as [`crate::eval::atomic`] defines it.
fn atomic_sum(b: &mut Builder, op: Atomic, old: Value, added: Value) -> Value {
    let ty = b.ty(old);
    let flushes = op == Atomic::AddFloatFlush;
    if ty == B64 {
        let sum = b.float(Float::Add, &[old, added]);
        let old_is_nan = is_nan(b, old);
        let added_is_nan = is_nan(b, added);
        let old_nan = if flushes { old } else { b.or_imm(old, F64_QUIET_BIT) };
        let result = b.select(old_is_nan, old_nan, sum);
        return if flushes { b.select(added_is_nan, added, result) } else { result };
    }
    let operands = [old, added].map(|value| match ty {
        B16 => b.convert(Convert::FloatToFloat, value, B32),
        _ if flushes => flush_subnormal(b, value),
        _ => value,
    });
    let sum = b.float(Float::Add, &operands);
    let result = match ty {
        B16 => b.convert(Convert::FloatToFloat, sum, B16),
        _ if flushes => flush_subnormal(b, sum),
        _ => sum,
    };
    let sum_is_nan = is_nan(b, sum);
    let canonical_nan = b.constant(ty, ty.ones() >> 1);
    b.select(sum_is_nan, canonical_nan, result)
}

fn is_nan(b: &mut Builder, value: Value) -> Value {
    b.float_compare(FloatCompare::Nan, value, value)
}

fn flush_subnormal(b: &mut Builder, value: Value) -> Value {
    let exponent = b.and_imm(value, F32_EXPONENT);
    let signed_zero = b.and_imm(value, F32_SIGN);
    let is_subnormal = b.equals(exponent, 0);
    b.select(is_subnormal, signed_zero, value)
}
