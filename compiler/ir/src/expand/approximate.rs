//! The approximate functions.
//!
//! The hardware interpolates in tables that NVIDIA does not publish. These sequences are closer to the true function
//! than its documented error, agree with it on special values, and use only exactly specified operations, so that they
//! give the same bits everywhere. Each polynomial interpolates its function at Chebyshev points.

use super::compound::Approximate;
use super::rounding::{flush, flush_result};
use super::terms::{Bits, Like, Real};
use crate::{Convert, Float, FloatCompare, Type};
use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E, TAU};

/// With `.ftz`, the caller has flushed the `f32` operands for which that matters.
pub(super) fn evaluate<'a>(function: Approximate, ftz: bool, args: &[Real<'a>]) -> Real<'a> {
    let x = args[0];
    match function {
        Approximate::Reciprocal if !x.is_single() => on_high_word(x, reciprocal),
        Approximate::ReciprocalRoot if !x.is_single() && ftz => on_high_word(x, reciprocal_root),
        Approximate::ReciprocalRoot if !x.is_single() => refined_reciprocal_root(x),
        Approximate::Reciprocal if ftz => flush(reciprocal(x)),
        Approximate::Reciprocal => reciprocal(x),
        Approximate::ReciprocalRoot => reciprocal_root(x),
        Approximate::Root => x.unary(Float::Sqrt),
        Approximate::Quotient if ftz => flush_result(x / args[1], (x + x) / args[1]),
        Approximate::Quotient => x / args[1],
        Approximate::FastQuotient => {
            let subnormal = args[1].abs().lt(f32::MIN_POSITIVE);
            let [a, b] = [x, args[1]].map(|x| x.unless(subnormal, x * x.power_of_two(24)));
            a * flush(reciprocal(b))
        }
        Approximate::Exp2 if ftz => exp2_flushed(x),
        Approximate::Exp2 => {
            let subnormal = x.lt(-126.0);
            let result = exp2_flushed(x.unless(subnormal, x + 64.0));
            result.unless(subnormal, result * x.power_of_two(-64))
        }
        Approximate::Log2 if ftz => log2_normal(x),
        Approximate::Log2 => {
            let subnormal = x.lt(f32::MIN_POSITIVE);
            let result = log2_normal(x.unless(subnormal, x * x.power_of_two(24)));
            result.unless(subnormal, result - 24.0)
        }
        Approximate::Sin => {
            let turn = fraction_of_turn(x);
            let folded = turn.abs().at_most(0.5.like(x) - turn.abs());
            Real(sine_of_quarter(folded).0 ^ Real(x.0 ^ turn.0).sign())
        }
        Approximate::Cos => {
            let turn = 0.25.like(x) - fraction_of_turn(x).abs();
            Real(sine_of_quarter(turn.abs()).0 ^ turn.sign())
        }
        Approximate::Tanh => tanh(x),
    }
}

/// Coefficients come lowest power first.
fn polynomial<'a>(x: Real<'a>, coefficients: &[f32]) -> Real<'a> {
    let (highest, rest) = coefficients.split_last().expect("a polynomial has coefficients");
    rest.iter().rev().fold(highest.like(x), |sum, &coefficient| sum.fma(x, coefficient))
}

fn reciprocal(x: Real) -> Real {
    1.0.like(x) / x
}

fn reciprocal_root(x: Real) -> Real {
    reciprocal(x.unary(Float::Sqrt))
}

/// Two roundings can cost over an ulp, which the hardware's `f64` result never does. A Newton step wins it back.
fn refined_reciprocal_root(x: Real) -> Real {
    let estimate = reciprocal_root(x);
    let root = x * estimate;
    let shortfall = root.fma(-estimate, 1.0) - x.fma(estimate, -root) * estimate;
    (estimate * 0.5).fma(shortfall, estimate).unless(shortfall.is_nan(), estimate)
}

/// The coarse `f64` functions read and write only the upper 32 bits, and flush subnormal numbers.
fn on_high_word<'a>(x: Real<'a>, function: fn(Real<'a>) -> Real<'a>) -> Real<'a> {
    let high_word = |x: Real<'a>| -> Bits<'a> { (x.0 & u64::MAX << 32).unless((x.0 & 0x7ff << 52).eq(0), x.sign()) };
    let result = function(Real(high_word(x)));
    Real(high_word(result).unless(result.is_nan(), 0x7fff_ffff << 32))
}

/// `2^x`, or zero where that is subnormal. It is exact for whole numbers.
fn exp2_flushed(x: Real) -> Real {
    #[expect(clippy::approx_constant, reason = "a fitted coefficient, three ulps from ln 2")]
    const ON_ZERO_TO_ONE: [f32; 7] = [1.0, 0.693147, 0.24023005, 0.055481654, 0.009683101, 0.0012394987, 0.00021870059];
    let x = x.at_least(-127.0).at_most(128.0);
    let whole = x.unary(Float::Floor);
    // Adding 2^23 leaves the biased exponent in the low bits. Its two extremes make 0 and infinity.
    let scale = Real((whole + (8_388_608.0 + 127.0)).0 << 23);
    polynomial(x - whole, &ON_ZERO_TO_ONE) * scale
}

/// `log2(x)` for an `x` that is not subnormal. It is exact for powers of two.
fn log2_normal(x: Real) -> Real {
    const OVER_ITS_ARGUMENT: [f32; 9] =
        [LOG2_E, -0.72134745, 0.48091075, -0.3606932, 0.28790283, -0.23917143, 0.21608476, -0.2058524, 0.1230774];
    // x = 2^exponent * (1 + rest), with the second factor between the roots of 1/2 and 2.
    let exponent = (x.0 - u64::from(FRAC_1_SQRT_2.to_bits())).shr_s(23);
    let rest = Real(x.0 - (exponent << 23)) - 1.0;
    let result =
        polynomial(rest, &OVER_ITS_ARGUMENT).fma(rest, Real(exponent.convert(Convert::SignedToFloat, Type::B32)));
    let result = result.unless(x.eq(f32::INFINITY), x).unless(x.eq(0.0), f32::NEG_INFINITY);
    result.unless(x.compare(FloatCompare::LtU, 0.0), f32::NAN)
}

/// `|x|` in turns, less the nearest whole number.
///
/// The hardware truncates the product with `1/2π` to an `f32`, which is nearly all of its error for large angles. Doing
/// the same keeps us beside it for every angle.
fn fraction_of_turn(x: Real) -> Real {
    const TURNS_PER_RADIAN: f32 = 1.0 / TAU;
    // The hardware's sine is zero well above this, and no step below may come near the subnormal numbers.
    let angle = x.abs().unless(x.abs().lt(x.power_of_two(-48)), 0.0);
    let nearest = angle * TURNS_PER_RADIAN;
    let turns = nearest.unless(angle.fma(TURNS_PER_RADIAN, -nearest).lt(0.0), Real(nearest.0 - 1));
    turns - turns.unary(Float::RoundEven)
}

/// The sine of 0 to 1/4 of a turn.
fn sine_of_quarter(turn: Real) -> Real {
    (polynomial(turn * turn, &[TAU, -41.34168, 81.602264, -76.57495, 39.703667]) * turn).at_most(1.0)
}

fn tanh(x: Real) -> Real {
    let size = x.abs();
    let large = reciprocal(exp2_flushed(size * (2.0 * LOG2_E)) + 1.0).fma(-2.0, 1.0);
    // Near zero that difference cancels, and the series takes over.
    let small = polynomial(size * size, &[1.0, -1.0 / 3.0, 2.0 / 15.0]) * size;
    Real(large.unless(size.lt(0.125), small).0 | x.sign()).unless(size.lt(x.power_of_two(-13)), x)
}
