//! What each pure operation computes, on zero-extended bits.
//!
//! Constant folding and the interpreter both call these, so there is one definition. They are always inlined: the
//! interpreter calls them in loops over lanes with a constant operation and type, which the compiler then vectorises.
//!
//! Every host gives the same results, except for the bits of a NaN where the IR leaves them unspecified. Floating-point
//! operations run in the calling thread's floating-point mode, which the caller must have set.

use crate::{Atomic, Binary, Compare, Convert, Float, FloatCompare, Function, Op, Type, Unary, Value};

#[inline(always)]
pub fn unary(op: Unary, ty: Type, a: u64) -> u64 {
    let unused = 64 - ty.bits();
    match op {
        Unary::CountOnes => a.count_ones().into(),
        Unary::LeadingZeros => (a.leading_zeros() - unused).into(),
        Unary::ReverseBits => a.reverse_bits() >> unused,
    }
}

#[inline(always)]
pub fn binary(op: Binary, ty: Type, a: u64, b: u64) -> u64 {
    let signed_a = ty.signed(a);
    let signed_b = ty.signed(b);
    let bits = u64::from(ty.bits());
    let result = match op {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::MulHighS => ((i128::from(signed_a) * i128::from(signed_b)) >> bits) as u64,
        Binary::MulHighU => ((u128::from(a) * u128::from(b)) >> bits) as u64,
        Binary::DivS | Binary::DivU | Binary::RemS | Binary::RemU if b == 0 => u64::MAX,
        Binary::DivS => signed_a.wrapping_div(signed_b) as u64,
        Binary::DivU => a / b,
        Binary::RemS => signed_a.wrapping_rem(signed_b) as u64,
        Binary::RemU => a % b,
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl | Binary::ShrU if b >= bits => 0,
        Binary::Shl => a << b,
        Binary::ShrU => a >> b,
        Binary::ShrS => (signed_a >> b.min(bits - 1)) as u64,
        Binary::MinS => signed_a.min(signed_b) as u64,
        Binary::MinU => a.min(b),
        Binary::MaxS => signed_a.max(signed_b) as u64,
        Binary::MaxU => a.max(b),
    };
    result & ty.ones()
}

#[inline(always)]
pub fn compare(op: Compare, ty: Type, a: u64, b: u64) -> bool {
    let signed_a = ty.signed(a);
    let signed_b = ty.signed(b);
    match op {
        Compare::Eq => a == b,
        Compare::Ne => a != b,
        Compare::LtS => signed_a < signed_b,
        Compare::LeS => signed_a <= signed_b,
        Compare::GtS => signed_a > signed_b,
        Compare::GeS => signed_a >= signed_b,
        Compare::LtU => a < b,
        Compare::LeU => a <= b,
        Compare::GtU => a > b,
        Compare::GeU => a >= b,
    }
}

/// Evaluates `$body` with the named bits read as `f32` or as `f64`, and `$float` naming that type.
macro_rules! as_floats {
    ($ty:expr, $float:ident, [$($arg:ident),*], $body:expr) => {
        if $ty == Type::B32 {
            type $float = f32;
            $(let $arg = $float::from_bits($arg as u32);)*
            $body
        } else {
            type $float = f64;
            $(let $arg = $float::from_bits($arg);)*
            $body
        }
    };
}

/// Arguments beyond the operation's arity are ignored.
#[inline(always)]
#[allow(clippy::useless_conversion, reason = "the conversion to u64 is needed for one of the two float types")]
pub fn float(op: Float, ty: Type, a: u64, b: u64, c: u64) -> u64 {
    as_floats!(ty, F, [a, b, c], {
        let result = match op {
            Float::Add => a + b,
            Float::Sub => a - b,
            Float::Mul => a * b,
            Float::Div => a / b,
            Float::Fma => a.mul_add(b, c),
            Float::Sqrt => a.sqrt(),
            // Equal numbers differ at most in the sign of a zero, and -0 is the smaller.
            Float::Min if a == b => F::from_bits(a.to_bits() | b.to_bits()),
            Float::Max if a == b => F::from_bits(a.to_bits() & b.to_bits()),
            Float::Min if a < b || b.is_nan() => a,
            Float::Max if a > b || b.is_nan() => a,
            Float::Min | Float::Max => b,
            Float::Neg => -a,
            Float::Abs => a.abs(),
            Float::Floor => a.floor(),
            Float::Ceil => a.ceil(),
            Float::Trunc => a.trunc(),
            Float::RoundEven => a.round_ties_even(),
        };
        result.to_bits().into()
    })
}

#[inline(always)]
pub fn float_compare(op: FloatCompare, ty: Type, a: u64, b: u64) -> bool {
    as_floats!(ty, F, [a, b], {
        let nan = a.is_nan() | b.is_nan();
        match op {
            FloatCompare::Eq => a == b,
            FloatCompare::Ne => !nan & (a != b),
            FloatCompare::Lt => a < b,
            FloatCompare::Le => a <= b,
            FloatCompare::Gt => a > b,
            FloatCompare::Ge => a >= b,
            FloatCompare::EqU => nan | (a == b),
            FloatCompare::NeU => a != b,
            FloatCompare::LtU => nan | (a < b),
            FloatCompare::LeU => nan | (a <= b),
            FloatCompare::GtU => nan | (a > b),
            FloatCompare::GeU => nan | (a >= b),
            FloatCompare::Number => !nan,
            FloatCompare::Nan => nan,
        }
    })
}

#[inline(always)]
#[allow(clippy::useless_conversion, reason = "the conversion to u64 is needed for one of the two float types")]
pub fn convert(op: Convert, from: Type, to: Type, a: u64) -> u64 {
    let result = match (op, to) {
        (Convert::ZeroExtend | Convert::Truncate, _) => a,
        (Convert::SignExtend, _) => from.signed(a) as u64,
        (Convert::SignedToFloat, _) => as_floats!(to, F, [], (from.signed(a) as F).to_bits().into()),
        (Convert::UnsignedToFloat, _) => as_floats!(to, F, [], (a as F).to_bits().into()),
        (Convert::FloatToSigned, Type::B32) => as_floats!(from, F, [a], a as i32 as u64),
        (Convert::FloatToSigned, _) => as_floats!(from, F, [a], a as i64 as u64),
        (Convert::FloatToUnsigned, Type::B32) => as_floats!(from, F, [a], (a as u32).into()),
        (Convert::FloatToUnsigned, _) => as_floats!(from, F, [a], a as u64),
        (Convert::FloatToFloat, Type::B16) => half::f16::from_f32_const(f32::from_bits(a as u32)).to_bits().into(),
        (Convert::FloatToFloat, Type::B64) => f64::from(f32::from_bits(a as u32)).to_bits(),
        (Convert::FloatToFloat, _) if from == Type::B16 => {
            half::f16::from_bits(a as u16).to_f32_const().to_bits().into()
        }
        (Convert::FloatToFloat, _) => (f64::from_bits(a) as f32).to_bits().into(),
    };
    result & to.ones()
}

/// The `f64` NaN that a GPU gives for an invalid operation on numbers, such as `∞ - ∞`.
pub const DEFAULT_NAN: u64 = 0xfff8 << 48;

/// The bit that tells a quiet `f64` NaN from a signalling one.
pub(crate) const F64_QUIET_BIT: u64 = 1 << 51;

/// The `result` of arithmetic on `operands`, with a GPU's bits if it is NaN: the first NaN among the operands, made
/// quiet, or else [`DEFAULT_NAN`].
#[inline(always)]
pub fn with_gpu_nan(result: f64, operands: &[f64]) -> f64 {
    if !result.is_nan() {
        return result;
    }
    let propagated = operands.iter().find(|operand| operand.is_nan());
    f64::from_bits(propagated.map_or(DEFAULT_NAN, |nan| nan.to_bits() | F64_QUIET_BIT))
}

/// Turns a subnormal `f32` into a zero of the same sign.
#[inline(always)]
fn flush_f32(bits: u64) -> u64 {
    const EXPONENT: u64 = 0x7f80_0000;
    const SIGN: u64 = 0x8000_0000;
    if bits & EXPONENT == 0 { bits & SIGN } else { bits }
}

/// The NaN that a GPU makes in `f16` and `f32`: every bit but the sign.
#[inline(always)]
fn canonical_nan(ty: Type) -> u64 {
    ty.ones() >> 1
}

/// An `f32` sum whose NaN is the canonical one.
#[inline(always)]
fn add_f32(a: u64, b: u64) -> u64 {
    let sum = float(Float::Add, Type::B32, a, b, 0);
    if f32::from_bits(sum as u32).is_nan() { canonical_nan(Type::B32) } else { sum }
}

/// An `f16` sum whose NaN is the canonical one. An `f32` has more than twice the precision of a half, so rounding twice
/// gives the same result as rounding once.
#[inline(always)]
fn add_f16(a: u64, b: u64) -> u64 {
    let widen = |bits: u64| convert(Convert::FloatToFloat, Type::B16, Type::B32, bits);
    let sum = add_f32(widen(a), widen(b));
    if sum == canonical_nan(Type::B32) {
        canonical_nan(Type::B16)
    } else {
        convert(Convert::FloatToFloat, Type::B32, Type::B16, sum)
    }
}

/// What an atomic with the operands `a` and `b` leaves in memory. Only [`Atomic::CompareSwap`] reads `b`.
#[inline(always)]
pub fn atomic(op: Atomic, ty: Type, old: u64, a: u64, b: u64) -> u64 {
    match op {
        Atomic::Add => binary(Binary::Add, ty, old, a),
        Atomic::And => old & a,
        Atomic::Or => old | a,
        Atomic::Xor => old ^ a,
        Atomic::MinS => binary(Binary::MinS, ty, old, a),
        Atomic::MinU => old.min(a),
        Atomic::MaxS => binary(Binary::MaxS, ty, old, a),
        Atomic::MaxU => old.max(a),
        Atomic::Increment if old >= a => 0,
        Atomic::Increment => old + 1,
        Atomic::Decrement if old == 0 || old > a => a,
        Atomic::Decrement => old - 1,
        Atomic::Swap => a,
        Atomic::CompareSwap if old == a => b,
        Atomic::CompareSwap => old,
        Atomic::AddFloatFlush if ty == Type::B64 => match (f64::from_bits(old), f64::from_bits(a)) {
            (_, added) if added.is_nan() => a,
            (stored, _) if stored.is_nan() => old,
            (stored, added) => with_gpu_nan(stored + added, &[]).to_bits(),
        },
        Atomic::AddFloatFlush => flush_f32(add_f32(flush_f32(old), flush_f32(a))),
        Atomic::AddFloat if ty == Type::B64 => {
            let operands = [old, a].map(f64::from_bits);
            with_gpu_nan(operands[0] + operands[1], &operands).to_bits()
        }
        Atomic::AddFloat if ty == Type::B32 => add_f32(old, a),
        Atomic::AddFloat => add_f16(old, a),
    }
}

/// Constant folding: the result of an integer operation on constants.
///
/// Floating-point operations are left alone: the thread that loads a kernel may have any floating-point mode.
pub fn fold(function: &Function, op: Op, args: &[Value], to: Type) -> Option<u64> {
    let arg = |index: usize| function.as_constant(*args.get(index)?);
    let a = arg(0)?;
    let ty = function.ty(args[0]);
    match op {
        Op::Unary(op) => Some(unary(op, ty, a)),
        Op::Binary(op) => Some(binary(op, ty, a, arg(1)?)),
        Op::Compare(op) => Some(compare(op, ty, a, arg(1)?).into()),
        Op::Convert(op @ (Convert::ZeroExtend | Convert::SignExtend | Convert::Truncate)) => {
            Some(convert(op, ty, to, a))
        }
        Op::Select => arg(if a != 0 { 1 } else { 2 }),
        _ => None,
    }
}
