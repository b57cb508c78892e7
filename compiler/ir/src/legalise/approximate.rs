//! The approximate functions, by range reduction and a polynomial.
//!
//! The hardware interpolates in tables that NVIDIA does not publish. These sequences are closer to the true function
//! than its documented error, agree with it on special values, and use only exactly specified operations, so that they
//! give the same bits everywhere. Each table of coefficients here, lowest power first, interpolates its function at the
//! Chebyshev points of the reduced range, unless it says otherwise.
//!
//! For `ex2.approx` of 5.25, the reduction splits the operand into 5 and 0.25. [`EXP2_COEFFICIENTS`] gives
//! `2^0.25 = 1.189207`; the bits `(5 + 127) << 23` are `2^5`; and their product is 38.05463.

use super::compound::{Approximate, Format};
use super::expr::{FloatExpr, IntExpr, IntoExpr};
use super::rounding::{F32_MIN_EXPONENT, flush, flush_result};
use crate::{Convert, Float, FloatCompare, Type};
use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E, TAU};

/// `2^x`, for `x` from 0 to 1.
#[expect(clippy::approx_constant, reason = "a fitted coefficient, three ulps from ln 2")]
const EXP2_COEFFICIENTS: [f32; 7] = [1.0, 0.693147, 0.24023005, 0.055481654, 0.009683101, 0.0012394987, 0.00021870059];
/// `log2(1 + x) / x`, for `1 + x` from `√½` to `√2`.
const LOG2_COEFFICIENTS: [f32; 9] =
    [LOG2_E, -0.72134745, 0.48091075, -0.3606932, 0.28790283, -0.23917143, 0.21608476, -0.2058524, 0.1230774];
/// `sin(2πx) / x` as a polynomial in `x²`, for `x` from 0 to 1/4.
const SIN_COEFFICIENTS: [f32; 5] = [TAU, -41.34168, 81.602264, -76.57495, 39.703667];
/// `tanh(x) / x` as a polynomial in `x²`: the start of its Taylor series.
const TANH_COEFFICIENTS: [f32; 3] = [1.0, -1.0 / 3.0, 2.0 / 15.0];

/// Scaling by 2 to this power makes every subnormal `f32` normal.
const NORMALISING_EXPONENT: i64 = 24;

/// With `.ftz`, the caller has flushed the `f32` operands for which that matters.
pub(super) fn evaluate<'a>(function: Approximate, ftz: bool, args: &[FloatExpr<'a>]) -> FloatExpr<'a> {
    let x = args[0];
    match function {
        Approximate::Reciprocal if !x.is_f32() => on_high_word(x, reciprocal),
        Approximate::Reciprocal if ftz => flush(reciprocal(x)),
        Approximate::Reciprocal => reciprocal(x),
        Approximate::ReciprocalRoot if x.is_f32() => reciprocal_root(x),
        Approximate::ReciprocalRoot if ftz => on_high_word(x, reciprocal_root),
        Approximate::ReciprocalRoot => refined_reciprocal_root(x),
        Approximate::Root => x.unary(Float::Sqrt),
        Approximate::Quotient if ftz => flush_result(x / args[1], (x + x) / args[1]),
        Approximate::Quotient => x / args[1],
        Approximate::FastQuotient => fast_quotient(x, args[1]),
        Approximate::Exp2 if ftz => exp2_flushed(x),
        Approximate::Exp2 => exp2(x),
        Approximate::Log2 if ftz => log2_of_normal(x),
        Approximate::Log2 => log2(x),
        Approximate::Sin => sin(x),
        Approximate::Cos => cos(x),
        Approximate::Tanh => tanh(x),
    }
}

/// Horner's rule.
fn polynomial<'a>(x: FloatExpr<'a>, coefficients: &[f32]) -> FloatExpr<'a> {
    let (highest, rest) = coefficients.split_last().expect("a polynomial has coefficients");
    rest.iter().rev().fold(highest.typed_like(x), |sum, &coefficient| sum.fma(x, coefficient))
}

fn reciprocal(x: FloatExpr) -> FloatExpr {
    1.0.typed_like(x) / x
}

fn reciprocal_root(x: FloatExpr) -> FloatExpr {
    reciprocal(x.unary(Float::Sqrt))
}

/// Two roundings can cost over an ulp, which the hardware's `f64` result never does. A Newton step wins it back.
fn refined_reciprocal_root(x: FloatExpr) -> FloatExpr {
    let estimate = reciprocal_root(x);
    let root = x * estimate;
    // 1 - x * estimate², corrected for the rounding of `root`.
    let residual = root.fma(-estimate, 1.0) - x.fma(estimate, -root) * estimate;
    (estimate * 0.5).fma(residual, estimate).replace_if(residual.is_nan(), estimate)
}

/// The coarse `f64` functions read and write only the upper 32 bits, and flush subnormal numbers.
fn on_high_word<'a>(x: FloatExpr<'a>, function: fn(FloatExpr<'a>) -> FloatExpr<'a>) -> FloatExpr<'a> {
    const HIGH_WORD: u64 = u64::MAX << 32;
    let flushed_high_word = |x: FloatExpr<'a>| -> IntExpr<'a> {
        let high_word = x.bits() & HIGH_WORD;
        let exponent = x.bits() & Format::F64.infinity();
        high_word.replace_if(exponent.eq(0), x.sign())
    };
    let result = function(flushed_high_word(x).as_float());
    flushed_high_word(result).replace_if(result.is_nan(), Format::F64.magnitude() & HIGH_WORD).as_float()
}

/// The reciprocal of a subnormal divisor could overflow, so both operands are then scaled up.
fn fast_quotient<'a>(dividend: FloatExpr<'a>, divisor: FloatExpr<'a>) -> FloatExpr<'a> {
    let is_subnormal = divisor.abs().lt(f32::MIN_POSITIVE);
    let scaled = |x: FloatExpr<'a>| x.replace_if(is_subnormal, x * x.power_of_two(NORMALISING_EXPONENT));
    scaled(dividend) * flush(reciprocal(scaled(divisor)))
}

/// A subnormal result is computed `2^SHIFT` times too large, and scaled down.
fn exp2(x: FloatExpr) -> FloatExpr {
    const SHIFT: i64 = 64;
    let is_subnormal = x.lt(F32_MIN_EXPONENT as f32);
    let result = exp2_flushed(x.replace_if(is_subnormal, x + SHIFT as f32));
    result.replace_if(is_subnormal, result * x.power_of_two(-SHIFT))
}

/// `2^x`, or zero where that is subnormal. It is exact for whole numbers.
fn exp2_flushed(x: FloatExpr) -> FloatExpr {
    const BIAS: f32 = 127.0;
    /// From here on an ulp is 1, so adding it to a small whole number leaves that number in the low bits.
    const TWO_TO_23: f32 = 8_388_608.0;
    // At these two limits the biased exponent is 0 or 255, which make the scale zero or infinite.
    let x = x.at_least(-BIAS).at_most(BIAS + 1.0);
    let whole = x.unary(Float::Floor);
    let scale = ((whole + (TWO_TO_23 + BIAS)).bits() << Format::F32.fraction_bits()).as_float();
    polynomial(x - whole, &EXP2_COEFFICIENTS) * scale
}

fn log2(x: FloatExpr) -> FloatExpr {
    let is_subnormal = x.lt(f32::MIN_POSITIVE);
    let result = log2_of_normal(x.replace_if(is_subnormal, x * x.power_of_two(NORMALISING_EXPONENT)));
    result.replace_if(is_subnormal, result - NORMALISING_EXPONENT as f32)
}

/// `log2(x)` for an `x` that is not subnormal. It is exact for powers of two.
fn log2_of_normal(x: FloatExpr) -> FloatExpr {
    let fraction_bits = Format::F32.fraction_bits();
    // x = 2^exponent * (1 + rest), with the second factor between √½ and √2.
    let exponent = (x.bits() - u64::from(FRAC_1_SQRT_2.to_bits())).shr_s(fraction_bits);
    let rest = (x.bits() - (exponent << fraction_bits)).as_float() - 1.0;
    let slope = polynomial(rest, &LOG2_COEFFICIENTS);
    let result = slope.fma(rest, exponent.convert(Convert::SignedToFloat, Type::B32).as_float());
    result
        .replace_if(x.eq(f32::INFINITY), x)
        .replace_if(x.eq(0.0), f32::NEG_INFINITY)
        .replace_if(x.compare(FloatCompare::LtU, 0.0), f32::NAN)
}

fn sin(x: FloatExpr) -> FloatExpr {
    let angle = reduce_to_revolution(x);
    // The sine is symmetric about a quarter of a revolution.
    let folded = angle.abs().at_most(0.5.typed_like(x) - angle.abs());
    let magnitude = sin_in_first_quadrant(folded);
    let sign = (x.bits() ^ angle.bits()).as_float().sign();
    (magnitude.bits() ^ sign).as_float()
}

/// `cos(x) = sin(π/2 - |x|)`
fn cos(x: FloatExpr) -> FloatExpr {
    let angle = 0.25.typed_like(x) - reduce_to_revolution(x).abs();
    (sin_in_first_quadrant(angle.abs()).bits() ^ angle.sign()).as_float()
}

/// `|x|` in revolutions, less the nearest whole number: from -1/2 to 1/2.
///
/// The hardware truncates the product with `1/2π` to an `f32`, which is nearly all of its error for large angles.
/// Truncating here too keeps the two results close for every angle.
fn reduce_to_revolution(x: FloatExpr) -> FloatExpr {
    const REVOLUTIONS_PER_RADIAN: f32 = 1.0 / TAU;
    /// The hardware's sine is zero well above 2 to this power. Smaller angles count as zero, so that no step below
    /// comes near the subnormal numbers.
    const NEGLIGIBLE_EXPONENT: i64 = -48;
    let radians = x.abs().replace_if(x.abs().lt(x.power_of_two(NEGLIGIBLE_EXPONENT)), 0.0);
    let nearest = radians * REVOLUTIONS_PER_RADIAN;
    let was_rounded_up = radians.fma(REVOLUTIONS_PER_RADIAN, -nearest).lt(0.0);
    let truncated = nearest.replace_if(was_rounded_up, (nearest.bits() - 1).as_float());
    truncated - truncated.unary(Float::RoundEven)
}

/// The sine of 0 to 1/4 of a revolution.
fn sin_in_first_quadrant(angle: FloatExpr) -> FloatExpr {
    (polynomial(angle * angle, &SIN_COEFFICIENTS) * angle).at_most(1.0)
}

/// `tanh(x) = 1 - 2 / (e^2x + 1)`. Near zero that difference cancels, and the series takes over.
fn tanh(x: FloatExpr) -> FloatExpr {
    const SERIES_LIMIT: f32 = 0.125;
    /// Below 2 to this power, `tanh(x)` rounds to `x`.
    const IDENTITY_EXPONENT: i64 = -13;
    let magnitude = x.abs();
    let by_exponential = reciprocal(exp2_flushed(magnitude * (2.0 * LOG2_E)) + 1.0).fma(-2.0, 1.0);
    let by_series = polynomial(magnitude * magnitude, &TANH_COEFFICIENTS) * magnitude;
    let unsigned = by_exponential.replace_if(magnitude.lt(SERIES_LIMIT), by_series);
    let result = (unsigned.bits() | x.sign()).as_float();
    result.replace_if(magnitude.lt(x.power_of_two(IDENTITY_EXPONENT)), x)
}
