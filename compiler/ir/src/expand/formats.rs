//! Conversions between floating-point formats, and arithmetic on the 16-bit ones by way of `f32`.

use super::compound::Format;
use super::rounding::{self, Nearest};
use super::terms::{Bits, Real};
use crate::{Convert, Float, FloatMode, Rounding, Type};

/// An `f16` or `bf16` as an `f32`, exactly.
pub(crate) fn widen(x: Bits, from: Format) -> Real {
    Real(match from {
        Format::F16 => x.convert(Convert::FloatToFloat, Type::B32),
        _ => x.resize(Type::B32) << 16,
    })
}

/// An `f32` as an `f16` or `bf16`. A NaN keeps its sign and the top of its payload, if it is quiet.
fn narrow(x: Real, to: Format, rounding: Rounding) -> Bits {
    let bits = match to {
        Format::F16 => x.0.convert(Convert::FloatToFloat, Type::B16),
        _ => ((x.0 + (x.0 >> 16 & 1) + 0x7fff).unless(x.is_nan(), x.0) >> 16).resize(Type::B16),
    };
    if rounding == Rounding::Nearest { bits } else { Nearest::between(bits, widen(bits, to), x).round(rounding) }
}

/// The same, but every NaN becomes the canonical one.
fn narrow_canonical(x: Real, to: Format, rounding: Rounding) -> Bits {
    narrow(Real(x.0.unless(x.is_nan(), Format::F32.magnitude())), to, rounding)
}

fn nearest_single(x: Real) -> Nearest {
    let single = Real(x.0.convert(Convert::FloatToFloat, Type::B32));
    Nearest::between(single.0, single.doubled(), x)
}

/// `cvt` between different formats. Only a conversion to or from `f64` keeps a NaN's payload. Of `mode.flush`, only
/// the flush of an `f64`'s result is done here.
pub(super) fn convert(x: Bits, from: Format, to: Format, mode: FloatMode) -> Bits {
    if from == Format::F64 {
        let single = |x| Real(nearest_single(x).round(mode.rounding));
        return match to {
            Format::F32 if mode.flush => rounding::flush_result(single(Real(x)), single(Real(x) + Real(x))).0,
            Format::F32 => single(Real(x)).0,
            _ => narrow(Real(nearest_single(Real(x)).round_to_odd()), to, mode.rounding),
        };
    }
    let single = if from.is_narrow() { widen(x, from) } else { Real(x) };
    match to {
        Format::F64 => single.doubled().0,
        Format::F32 => single.0,
        _ => narrow_canonical(single, to, mode.rounding),
    }
}

/// Turns a subnormal `f16` into a zero of the same sign.
pub(crate) fn flush_half(x: Bits) -> Bits {
    x.unless((x & Format::F16.infinity()).eq(0), x & 0x8000)
}

/// One operation on `f16` or `bf16`, to nearest even.
///
/// An `f32` has over twice their precision, so rounding a sum or a product twice does no harm. An `fma` needs its
/// first rounding to be to odd.
pub(super) fn arithmetic<'a>(op: Float, format: Format, flush: bool, args: &[Bits<'a>]) -> Bits<'a> {
    let args: Vec<Real> = args.iter().map(|&arg| widen(if flush { flush_half(arg) } else { arg }, format)).collect();
    let mut result = match (op, format, args.as_slice()) {
        // The product of two halves is exact.
        (Float::Fma, Format::F16, &[a, b, c]) => Real(Nearest::of(Float::Add, &[a * b, c]).round_to_odd()),
        (Float::Fma, ..) => Real(Nearest::of(op, &args).round_to_odd()),
        _ => Real::apply(op, &args),
    };
    if flush {
        // The least number that rounds to the smallest normal half at full precision.
        const LEAST_NORMAL: f32 = (1.0 - 1.0 / 4096.0) / 16384.0;
        result = result.unless(result.abs().lt(LEAST_NORMAL), Real(result.sign()));
    }
    narrow_canonical(result, format, Rounding::Nearest)
}
