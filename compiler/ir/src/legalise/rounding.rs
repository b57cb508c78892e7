//! Directed rounding and `.ftz`, from operations that round to nearest and keep subnormal numbers.
//!
//! A directed result is the nearest one, moved by one ulp if the exact result lies on the wanted side of it. That side
//! is the sign of the *residual*, the exact result minus the nearest, which error-free transformations give. A residual
//! need only have the right sign. It is NaN or zero where nothing was rounded, and points back from an infinity that
//! came from overflow.
//!
//! Take the `f32` sum of `a = 1` and `b = 2^-30`. To nearest it is `r = 1`, with the bits `0x3f800000`. The residual
//! `b - (r - a)` is `2^-30`, so the exact sum lies above `r`:
//!
//! ```text
//! add.rp   the exact sum is above   bits + 1 = 0x3f800001
//! add.rm   it is not below          bits     = 0x3f800000
//! add.rz   as .rm, since r > 0      bits     = 0x3f800000
//! ```
//!
//! Adding to the bits also crosses a power of two correctly, and turns an overflow back into the largest finite number.

use super::compound::{Compound, Format};
use super::expr::{FloatExpr, IntExpr};
use crate::{Compare, Convert, Float, FloatMode, Function, Instruction, Op, Rounding, Type};

/// The exponents of the smallest normal numbers.
pub(crate) const F32_MIN_EXPONENT: i64 = -126;
pub(crate) const F64_MIN_EXPONENT: i64 = -1022;

/// Below `2^TINY_EXPONENT`, the rounding error of an `f64` product may be too small for an `f64`.
const TINY_EXPONENT: i64 = -900;
/// Each factor of such a product is scaled by `2^SCALE_EXPONENT`, which takes it clear of both underflow and overflow.
const SCALE_EXPONENT: i64 = 600;
/// An addend of `2^DOMINANT_EXPONENT` or more is so far above a tiny product that it is the `fma`'s nearest result.
const DOMINANT_EXPONENT: i64 = TINY_EXPONENT + 200;

/// A result rounded to nearest, in any format, with the predicates that say where the exact result lies.
#[derive(Clone, Copy)]
pub(crate) struct NearestResult<'a> {
    bits: IntExpr<'a>,
    exact_is_below: IntExpr<'a>,
    exact_is_above: IntExpr<'a>,
}

impl<'a> NearestResult<'a> {
    /// The result of a narrowing conversion of `exact`. `widened` is `bits` converted back, for the comparison.
    pub fn of_conversion(bits: IntExpr<'a>, widened: FloatExpr<'a>, exact: FloatExpr<'a>) -> Self {
        NearestResult { bits, exact_is_below: exact.lt(widened), exact_is_above: exact.gt(widened) }
    }

    /// An integer of 32 or 64 bits as the float of type `to`.
    pub fn of_integer(integer: IntExpr<'a>, signed: bool, to: Type) -> Self {
        let (to_float, to_integer, less) = if signed {
            (Convert::SignedToFloat, Convert::FloatToSigned, Compare::LtS)
        } else {
            (Convert::UnsignedToFloat, Convert::FloatToUnsigned, Compare::LtU)
        };
        let result = integer.convert(to_float, to).as_float();
        let round_trip = result.bits().convert(to_integer, integer.ty());
        // The largest integers round up to a power of two that is out of range, so the way back saturates.
        let saturated = result.ge(result.power_of_two(integer.width() as i64 - i64::from(signed)));
        let exact_is_below = integer.compare(less, round_trip) | saturated;
        NearestResult { bits: result.bits(), exact_is_below, exact_is_above: round_trip.compare(less, integer) }
    }

    /// The result of `Add`, `Mul`, `Div`, `Fma` or `Sqrt`.
    pub fn of(op: Float, args: &[FloatExpr<'a>]) -> Self {
        let result = FloatExpr::apply(op, args);
        let residual = match (op, args) {
            // Fast2Sum in both orders. The term from the larger operand is exact; the other has its sign, or is zero.
            (Float::Add, &[a, b]) => (b - (result - a)) + (a - (result - b)),
            (Float::Fma, &[a, b, c]) if result.is_f32() => f32_fma_residual(a, b, c, result),
            (Float::Fma, &[a, b, c]) => f64_fma_residual(a, b, c, result),
            // a * b - result
            (Float::Mul, &[a, b]) => {
                let scale = ResidualScale::for_magnitude(result);
                scale.once(a).fma(scale.once(b), -scale.twice(result))
            }
            // a - result * b, with the sign flipped for a negative b
            (Float::Div, &[a, b]) => {
                let scale = ResidualScale::for_magnitude(a);
                let remainder = (-scale.once(result)).fma(b.to_f64(), scale.once(a));
                (remainder.bits() ^ b.to_f64().sign()).as_float()
            }
            // a - result * result
            _ => {
                let scale = ResidualScale::for_magnitude(args[0]);
                let root = scale.once(result);
                (-root).fma(root, scale.twice(args[0]))
            }
        };
        NearestResult { bits: result.bits(), exact_is_below: residual.lt(0.0), exact_is_above: residual.gt(0.0) }
    }

    fn is_inexact(self) -> IntExpr<'a> {
        self.exact_is_below | self.exact_is_above
    }

    pub fn round(self, rounding: Rounding) -> IntExpr<'a> {
        let NearestResult { bits, exact_is_below, exact_is_above } = self;
        // The bits count away from zero, so one ulp up is +1 for a positive number and -1 for a negative one.
        let ulp_up = || bits.shr_s(bits.width() - 1) | 1;
        match rounding {
            Rounding::Nearest => bits,
            Rounding::Down => bits.replace_if(exact_is_below, bits - ulp_up()),
            Rounding::Up => bits.replace_if(exact_is_above, bits + ulp_up()),
            Rounding::Zero => {
                let is_negative = bits.lt_s(0);
                let exact_is_nearer_zero = (is_negative & exact_is_above) | (!is_negative & exact_is_below);
                bits.replace_if(exact_is_nearer_zero, bits - 1)
            }
        }
    }

    /// Rounds an inexact result to its odd neighbour, from which a format two bits shorter can be rounded in any mode
    /// as if from the exact result.
    pub fn round_to_odd(self) -> IntExpr<'a> {
        self.round(Rounding::Zero) | self.is_inexact().resize(self.bits.ty())
    }
}

/// Moves operands to where their residual cannot underflow.
#[derive(Clone, Copy)]
enum ResidualScale<'a> {
    /// For `f32`.
    WidenToF64,
    /// For `f64`: `2^SCALE_EXPONENT` or 1.
    Factor(FloatExpr<'a>),
}

impl<'a> ResidualScale<'a> {
    /// For a residual that is the rounding error of a product of about this `magnitude`.
    fn for_magnitude(magnitude: FloatExpr<'a>) -> Self {
        if magnitude.is_f32() {
            return ResidualScale::WidenToF64;
        }
        let one = magnitude.power_of_two(0);
        let is_tiny = is_below(magnitude, TINY_EXPONENT);
        ResidualScale::Factor(one.replace_if(is_tiny, magnitude.power_of_two(SCALE_EXPONENT)))
    }

    fn once(self, x: FloatExpr<'a>) -> FloatExpr<'a> {
        match self {
            ResidualScale::WidenToF64 => x.to_f64(),
            ResidualScale::Factor(factor) => x * factor,
        }
    }

    /// For what is compared with a product of two scaled factors.
    fn twice(self, x: FloatExpr<'a>) -> FloatExpr<'a> {
        self.once(self.once(x))
    }
}

/// `|x| < 2^exponent`
fn is_below(x: FloatExpr, exponent: i64) -> IntExpr {
    x.abs().lt(x.power_of_two(exponent))
}

/// Knuth's TwoSum: the rounded sum and its exact error.
fn two_sum<'a>(a: FloatExpr<'a>, b: FloatExpr<'a>) -> (FloatExpr<'a>, FloatExpr<'a>) {
    let sum = a + b;
    let b_part = sum - a;
    let error = (a - (sum - b_part)) + (b - b_part);
    (sum, error)
}

/// The product of two `f32` is exact in `f64`, so only the sum has an error there.
fn f32_fma_residual<'a>(a: FloatExpr<'a>, b: FloatExpr<'a>, c: FloatExpr<'a>, result: FloatExpr<'a>) -> FloatExpr<'a> {
    let (sum, error) = two_sum(a.to_f64() * b.to_f64(), c.to_f64());
    (sum - result.to_f64()) + error
}

/// Boldo and Muller's exact error of an `fma`, on operands scaled so that no step overflows or underflows.
fn f64_fma_residual<'a>(a: FloatExpr<'a>, b: FloatExpr<'a>, c: FloatExpr<'a>, result: FloatExpr<'a>) -> FloatExpr<'a> {
    let is_finite = |x: FloatExpr<'a>| x.abs().lt(f32::INFINITY);
    // An infinity from finite operands is an overflow. Any other infinity or NaN is exact.
    let non_finite_residual = (-result).replace_if(!(is_finite(a) & is_finite(b) & is_finite(c)), 0.0);

    // The factors of a tiny product are scaled up. Otherwise the larger factor, the addend and the result are
    // quartered, so that no sum below overflows.
    let product_is_tiny = is_below(a * b, TINY_EXPONENT);
    let scale = a.power_of_two(SCALE_EXPONENT);
    let a_is_larger = a.abs().gt(b.abs());
    let scaled_a = a.replace_if(a_is_larger, a * 0.25).replace_if(product_is_tiny, a * scale);
    let scaled_b = (b * 0.25).replace_if(a_is_larger, b).replace_if(product_is_tiny, b * scale);

    // Beside a dominant addend a tiny product is itself the residual, so the addend and the result count as zero.
    let addend_is_tiny = is_below(c, DOMINANT_EXPONENT);
    let scaled_up = |x: FloatExpr<'a>| (x * scale * scale).replace_if(!addend_is_tiny, 0.0);
    // Quartering could round an addend near the subnormals. Only the sign of such an addend counts, so it stays.
    let quartered_c = (c * 0.25).replace_if(is_below(c, F64_MIN_EXPONENT + 2), c);
    let scaled_c = quartered_c.replace_if(product_is_tiny, scaled_up(c));
    let scaled_result = (result * 0.25).replace_if(product_is_tiny, scaled_up(result));

    // The exact result is `high + middle + lowest`.
    let product = scaled_a * scaled_b;
    let product_error = scaled_a.fma(scaled_b, -product);
    let (low, lowest) = two_sum(scaled_c, product_error);
    let (high, middle) = two_sum(product, low);
    let residual = ((high - scaled_result) + middle) + lowest;
    residual.replace_if(!is_finite(result), non_finite_residual)
}

/// An operation with any rounding, and without `.ftz`.
fn rounded<'a>(op: Float, rounding: Rounding, args: &[FloatExpr<'a>]) -> FloatExpr<'a> {
    if rounding == Rounding::Nearest {
        return FloatExpr::apply(op, args);
    }
    if op == Float::Sub {
        // Subtracting a NaN leaves its sign alone.
        let b = args[1];
        return rounded(Float::Add, rounding, &[args[0], (-b).replace_if(b.is_nan(), b)]);
    }
    let nearest = NearestResult::of(op, args);
    let result = nearest.round(rounding).as_float();

    // Rounding down, terms that cancel give -0: an exact zero is negative if either term is.
    let either_sign = match (op, rounding, args) {
        (Float::Add, Rounding::Down, &[a, b]) => a.bits() | b.bits(),
        (Float::Fma, Rounding::Down, &[a, b, c]) => (a.bits() ^ b.bits()) | c.bits(),
        _ => return result,
    };
    let is_exact_zero = result.eq(0.0) & !nearest.is_inexact();
    result.replace_if(is_exact_zero, either_sign.as_float().signed_zero())
}

/// Turns a subnormal `f32` into a zero of the same sign.
pub(super) fn flush(x: FloatExpr) -> FloatExpr {
    let exponent = x.bits() & Format::F32.infinity();
    x.replace_if(exponent.eq(0), x.signed_zero())
}

/// Flushes an `f32` result as the hardware does: if it would be below the smallest normal number when rounded to full
/// precision. Rounding it as a subnormal may instead carry it up to that number. `twice` is the same operation's result
/// on operands that double it, which does have full precision there.
pub(super) fn flush_result<'a>(result: FloatExpr<'a>, twice: FloatExpr<'a>) -> FloatExpr<'a> {
    result.replace_if(is_below(twice, F32_MIN_EXPONENT + 1), result.signed_zero())
}

/// An operation in any mode. With `.ftz`, the caller has flushed the operands.
pub(super) fn in_mode<'a>(op: Float, mode: FloatMode, args: &[FloatExpr<'a>]) -> FloatExpr<'a> {
    let result = rounded(op, mode.rounding, args);
    if !mode.flush {
        return result;
    }
    match (op, args) {
        // A subnormal sum is exact.
        (Float::Add | Float::Sub, _) => flush(result),
        (Float::Mul | Float::Div, &[a, b]) => flush_result(result, rounded(op, mode.rounding, &[a + a, b])),
        (Float::Fma, &[a, b, c]) => flush_result(result, rounded(op, mode.rounding, &[a + a, b, c + c])),
        _ => result,
    }
}

/// Whether `inst` is an `fma.rm.f32` whose result stays near its addend: a saturated value times a whole constant, plus
/// a constant at least twice as large. Every `expf` takes a floor in this way, so it has a cheaper sequence.
pub(crate) fn is_near_addend(function: &Function, inst: &Instruction) -> bool {
    /// Keeps the result far from overflow.
    const MAX_ADDEND: f32 = 1e30;
    let (Op::Float(Float::Fma, mode), &[a, b, c]) = (inst.op, &*inst.args) else { return false };
    let is_saturated = || function.producer(a).is_some_and(|producer| producer.op == Op::Compound(Compound::Saturate));
    if mode.rounding != Rounding::Down || function.ty(a) != Type::B32 || !is_saturated() {
        return false;
    }
    let constant = |value| function.as_constant(value).map(|bits| f32::from_bits(bits as u32));
    let (Some(factor), Some(addend)) = (constant(b), constant(c)) else { return false };
    factor >= 1.0 && factor.fract() == 0.0 && (2.0 * factor..MAX_ADDEND).contains(&addend)
}

/// The `fma` of [`is_near_addend`]. By Sterbenz's lemma the addend minus the result is exact, so the residual needs no
/// `f64`. The result is positive, so rounding down takes 1 from its bits.
pub(super) fn fma_near_addend<'a>(args: &[FloatExpr<'a>]) -> FloatExpr<'a> {
    let &[a, b, c] = args else { unreachable!("an `fma` has three operands") };
    let result = a.fma(b, c);
    let residual = a.fma(b, c - result);
    let minus_one_if_below = residual.lt(0.0).resize_signed(Type::B32);
    (result.bits() + minus_one_if_below).as_float()
}
