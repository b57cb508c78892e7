//! Conversions between floating-point formats, and arithmetic on the 16-bit ones by way of `f32`.

use super::compound::Format;
use super::expr::{FloatExpr, IntExpr};
use super::rounding::{self, NearestResult};
use crate::{Convert, Float, FloatMode, Rounding, Type};

/// A `bf16` is the upper half of an `f32`.
const BF16_SHIFT: u64 = 16;

/// An `f16` or `bf16` as an `f32`, exactly.
pub(crate) fn widen(x: IntExpr, from: Format) -> FloatExpr {
    match from {
        Format::F16 => x.convert(Convert::FloatToFloat, Type::B32).as_float(),
        _ => (x.resize(Type::B32) << BF16_SHIFT).as_float(),
    }
}

/// Adds to a float's bits what makes dropping the lowest `dropped` of them round to nearest even: just under half of
/// the last bit that is kept, and one more if that bit is odd.
pub(crate) fn bias_to_nearest_even(bits: IntExpr, dropped: u64) -> IntExpr {
    let is_odd = (bits >> dropped) & 1;
    bits + is_odd + ((1 << (dropped - 1)) - 1)
}

/// An `f32` as an `f16` or `bf16`. A NaN keeps its sign and the top of its payload, if it is quiet.
fn narrow(x: FloatExpr, to: Format, rounding: Rounding) -> IntExpr {
    let nearest = match to {
        Format::F16 => x.bits().convert(Convert::FloatToFloat, Type::B16),
        _ => {
            let biased = bias_to_nearest_even(x.bits(), BF16_SHIFT).replace_if(x.is_nan(), x.bits());
            (biased >> BF16_SHIFT).resize(Type::B16)
        }
    };
    if rounding == Rounding::Nearest {
        return nearest;
    }
    NearestResult::of_conversion(nearest, widen(nearest, to), x).round(rounding)
}

/// Like [`narrow`], but every NaN becomes the canonical one.
fn narrow_canonical(x: FloatExpr, to: Format, rounding: Rounding) -> IntExpr {
    let canonical = x.bits().replace_if(x.is_nan(), Format::F32.magnitude());
    narrow(canonical.as_float(), to, rounding)
}

fn nearest_f32(x: FloatExpr) -> NearestResult {
    let nearest = x.bits().convert(Convert::FloatToFloat, Type::B32);
    NearestResult::of_conversion(nearest, nearest.as_float().to_f64(), x)
}

/// `cvt` between different formats. Only a conversion to or from `f64` keeps a NaN's payload. Of `mode.flush`, only
/// the flush of an `f64`'s result is done here.
pub(super) fn convert(x: IntExpr, from: Format, to: Format, mode: FloatMode) -> IntExpr {
    if from == Format::F64 {
        return convert_from_f64(x.as_float(), to, mode);
    }
    let as_f32 = if from.is_narrow() { widen(x, from) } else { x.as_float() };
    match to {
        Format::F64 => as_f32.to_f64().bits(),
        Format::F32 => as_f32.bits(),
        _ => narrow_canonical(as_f32, to, mode.rounding),
    }
}

fn convert_from_f64(x: FloatExpr, to: Format, mode: FloatMode) -> IntExpr {
    let to_f32 = |x| nearest_f32(x).round(mode.rounding).as_float();
    match to {
        Format::F32 if mode.flush => rounding::flush_result(to_f32(x), to_f32(x + x)).bits(),
        Format::F32 => to_f32(x).bits(),
        _ => narrow(nearest_f32(x).round_to_odd().as_float(), to, mode.rounding),
    }
}

/// Turns a subnormal `f16` into a zero of the same sign.
pub(crate) fn flush_half(x: IntExpr) -> IntExpr {
    let exponent = x & Format::F16.infinity();
    x.replace_if(exponent.eq(0), x & x.sign_bit())
}

/// One operation on `f16` or `bf16`, to nearest even.
///
/// An `f32` has over twice their precision, so rounding a sum or a product twice does no harm. An `fma` needs its
/// first rounding to be to odd.
pub(super) fn arithmetic<'a>(op: Float, format: Format, flush: bool, args: &[IntExpr<'a>]) -> IntExpr<'a> {
    let operand = |&arg| widen(if flush { flush_half(arg) } else { arg }, format);
    let args: Vec<FloatExpr> = args.iter().map(operand).collect();
    let mut result = match (op, format, args.as_slice()) {
        // The product of two halves is exact.
        (Float::Fma, Format::F16, &[a, b, c]) => NearestResult::of(Float::Add, &[a * b, c]).round_to_odd().as_float(),
        (Float::Fma, ..) => NearestResult::of(op, &args).round_to_odd().as_float(),
        _ => FloatExpr::apply(op, &args),
    };
    if flush {
        // The least number that rounds to the smallest normal half, 2^-14, at the full precision of 11 bits.
        const LEAST_NORMAL: f32 = (1.0 - 1.0 / 4096.0) / 16384.0;
        result = result.replace_if(result.abs().lt(LEAST_NORMAL), result.signed_zero());
    }
    narrow_canonical(result, format, Rounding::Nearest)
}
