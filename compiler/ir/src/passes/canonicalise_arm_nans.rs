//! NaN canonicalisation of `f64` results on Arm.
//!
//! The GPU's `f64` arithmetic passes on the first NaN among its operands, made quiet, as x86 does. Arm's own NaN is
//! positive, it prefers a signalling operand to the first, and its `fma` may drop a quiet one. So there each result that
//! is a NaN is replaced.

use smallvec::smallvec;

use crate::{Float, FloatCompare, Function, Op, Type, eval};

/// The bit that makes an `f64` NaN quiet.
pub const QUIET_BIT: u64 = 1 << 51;

pub fn run(function: &mut Function) {
    use Float::{Add, Div, Fma, Mul, Sqrt, Sub};
    function.rewrite(|builder, inst| {
        let Op::Float(op @ (Add | Sub | Mul | Div | Fma | Sqrt), _) = inst.op else { return None };
        if builder.ty(inst.args[0]) != Type::B64 {
            return None;
        }
        let result = builder.float(op, &inst.args);
        let mut first_nan = builder.constant(Type::B64, eval::DEFAULT_NAN);
        for &arg in inst.args.iter().rev() {
            let is_nan = builder.float_compare(FloatCompare::Nan, arg, arg);
            first_nan = builder.select(is_nan, arg, first_nan);
        }
        let is_nan = builder.float_compare(FloatCompare::Nan, result, result);
        let quiet = builder.or_imm(first_nan, QUIET_BIT);
        Some(smallvec![builder.select(is_nan, quiet, result)])
    });
}
