//! Directed rounding and `.ftz`, from operations that round to nearest and keep subnormal numbers.
//!
//! A directed result is the nearest one, moved by one step if the exact result lies on the wanted side of it. That
//! side is the sign of a *residual*, the exact result minus the nearest. A residual need only have the right sign. It
//! is NaN or zero where nothing was rounded, and points back from an infinity that came from overflow.

use super::Compound;
use super::terms::{Bits, Real};
use crate::{Compare, Convert, Float, FloatMode, Function, Instruction, Op, Rounding, Type};

/// A result rounded to nearest, in any format, and where the exact result lies.
#[derive(Clone, Copy)]
pub(crate) struct Nearest<'a> {
    pub bits: Bits<'a>,
    pub exact_is_below: Bits<'a>,
    pub exact_is_above: Bits<'a>,
}

impl<'a> Nearest<'a> {
    /// `bits` stands for the number `rounded`, in place of `exact`.
    pub fn between(bits: Bits<'a>, rounded: Real<'a>, exact: Real<'a>) -> Self {
        Nearest { bits, exact_is_below: exact.lt(rounded), exact_is_above: exact.gt(rounded) }
    }

    fn with_residual(result: Real<'a>, residual: Real<'a>) -> Self {
        Nearest { bits: result.0, exact_is_below: residual.lt(0.0), exact_is_above: residual.gt(0.0) }
    }

    /// An integer of 32 or 64 bits as the float of type `to`.
    pub fn from_integer(integer: Bits<'a>, signed: bool, to: Type) -> Self {
        let (there, back, less) = match signed {
            true => (Convert::SignedToFloat, Convert::FloatToSigned, Compare::LtS),
            false => (Convert::UnsignedToFloat, Convert::FloatToUnsigned, Compare::LtU),
        };
        let result = Real(integer.convert(there, to));
        let back = result.0.convert(back, integer.ty());
        let saturated = result.ge(result.power_of_two(integer.width() as i64 - i64::from(signed)));
        let exact_is_below = integer.compare(less, back) | saturated;
        Nearest { bits: result.0, exact_is_below, exact_is_above: back.compare(less, integer) }
    }

    fn is_inexact(self) -> Bits<'a> {
        self.exact_is_below | self.exact_is_above
    }

    pub fn round(self, rounding: Rounding) -> Bits<'a> {
        let Nearest { bits, exact_is_below, exact_is_above } = self;
        // The bits count away from zero, so a step up is +1 for a positive number and -1 for a negative one.
        let up = || bits.shr_s(bits.width() - 1) | 1;
        match rounding {
            Rounding::Nearest => bits,
            Rounding::Down => bits.unless(exact_is_below, bits - up()),
            Rounding::Up => bits.unless(exact_is_above, bits + up()),
            Rounding::Zero => {
                let negative = bits.lt_s(0);
                bits.unless(negative & exact_is_above | !negative & exact_is_below, bits - 1)
            }
        }
    }

    /// Rounds an inexact result to its odd neighbour, from which a format two bits shorter can be rounded in any mode
    /// as if from the exact result.
    pub fn round_to_odd(self) -> Bits<'a> {
        self.round(Rounding::Zero) | self.is_inexact().resize(self.bits.ty())
    }

    /// The result of `Add`, `Mul`, `Div`, `Fma` or `Sqrt`.
    pub fn of(op: Float, args: &[Real<'a>]) -> Self {
        let result = Real::apply(op, args);
        let residual = match (op, args) {
            // The difference from the larger operand is exact. The other has the same sign, or is zero.
            (Float::Add, &[a, b]) => (b - (result - a)) + (a - (result - b)),
            (Float::Fma, &[a, b, c]) if result.is_single() => single_fma_residual(a, b, c, result),
            (Float::Fma, &[a, b, c]) => double_fma_residual(a, b, c, result),
            (Float::Mul, &[a, b]) => {
                let lift = lifter(result);
                lift(a, 1).fma(lift(b, 1), -lift(result, 2))
            }
            (Float::Div, &[a, b]) => {
                let lift = lifter(a);
                let remainder = (-lift(result, 1)).fma(b.doubled(), lift(a, 1));
                Real(remainder.0 ^ b.doubled().sign())
            }
            _ => {
                let lift = lifter(args[0]);
                let root = lift(result, 1);
                (-root).fma(root, lift(args[0], 2))
            }
        };
        Nearest::with_residual(result, residual)
    }
}

/// Below `2^TINY`, the rounding error of an `f64` product may be too small for an `f64`.
const TINY: i64 = -900;
const LIFT: i64 = 600;

/// Gives a function that moves an operand to where a residual cannot underflow: an `f32` to `f64`, and an `f64` up by
/// `2^LIFT`, so many times, if `size` is tiny.
fn lifter<'a>(size: Real<'a>) -> impl Fn(Real<'a>, u32) -> Real<'a> {
    let scale = (!size.is_single()).then(|| size.power_of_two(0).unless(is_below(size, TINY), size.power_of_two(LIFT)));
    move |x, times| scale.map_or_else(|| x.doubled(), |scale| (0..times).fold(x, |x, _| x * scale))
}

fn is_below(x: Real, power: i64) -> Bits {
    x.abs().lt(x.power_of_two(power))
}

/// The rounded sum and its exact error.
fn two_sum<'a>(a: Real<'a>, b: Real<'a>) -> (Real<'a>, Real<'a>) {
    let sum = a + b;
    let b_part = sum - a;
    (sum, (a - (sum - b_part)) + (b - b_part))
}

fn single_fma_residual<'a>(a: Real<'a>, b: Real<'a>, c: Real<'a>, result: Real<'a>) -> Real<'a> {
    let (sum, error) = two_sum(a.doubled() * b.doubled(), c.doubled());
    (sum - result.doubled()) + error
}

/// Boldo and Muller's exact error of an `fma`, on operands scaled so that no step overflows or underflows.
fn double_fma_residual<'a>(a: Real<'a>, b: Real<'a>, c: Real<'a>, result: Real<'a>) -> Real<'a> {
    let finite = |x: Real<'a>| x.abs().lt(f32::INFINITY);
    let beyond_range = (-result).unless(!(finite(a) & finite(b) & finite(c)), 0.0);

    // A tiny product is lifted. Otherwise everything is quartered, but for an addend so small that only its sign counts.
    let (tiny, lift, a_is_larger) = (is_below(a * b, TINY), a.power_of_two(LIFT), a.abs().gt(b.abs()));
    let x = a.unless(a_is_larger, a * 0.25).unless(tiny, a * lift);
    let y = (b * 0.25).unless(a_is_larger, b).unless(tiny, b * lift);
    // Beside a larger addend a tiny product changes nothing, and is itself the residual.
    let addend_is_tiny = is_below(c, TINY + 200);
    let lifted = |value: Real<'a>| (value * lift * lift).unless(!addend_is_tiny, 0.0);
    let z = (c * 0.25).unless(is_below(c, -1020), c).unless(tiny, lifted(c));
    let scaled_result = (result * 0.25).unless(tiny, lifted(result));

    let product = x * y;
    let (low, lowest) = two_sum(z, x.fma(y, -product));
    let (high, middle) = two_sum(product, low);
    (((high - scaled_result) + middle) + lowest).unless(!finite(result), beyond_range)
}

fn rounded<'a>(op: Float, rounding: Rounding, args: &[Real<'a>]) -> Real<'a> {
    if rounding == Rounding::Nearest {
        return Real::apply(op, args);
    }
    if op == Float::Sub {
        // Subtracting a NaN leaves its sign alone.
        let b = args[1];
        return rounded(Float::Add, rounding, &[args[0], (-b).unless(b.is_nan(), b)]);
    }
    let nearest = Nearest::of(op, args);
    let result = Real(nearest.round(rounding));
    let any_negative = match (op, rounding, args) {
        (Float::Add, Rounding::Down, &[a, b]) => a.0 | b.0,
        (Float::Fma, Rounding::Down, &[a, b, c]) => (a.0 ^ b.0) | c.0,
        _ => return result,
    };
    // Rounding down, terms that cancel give -0.
    result.unless(result.eq(0.0) & !nearest.is_inexact(), Real(Real(any_negative).sign()))
}

/// Turns a subnormal `f32` into a zero of the same sign.
pub(crate) fn flush(x: Real) -> Real {
    x.unless((x.0 & 0x7f80_0000).eq(0), Real(x.sign()))
}

/// Flushes an `f32` result as the hardware does: if it would be below the smallest normal number when rounded to full
/// precision. Rounding it as a subnormal may instead carry it up to that number. `twice` is the same operation's result
/// on operands that double it, which does have full precision there.
pub(crate) fn flush_result<'a>(result: Real<'a>, twice: Real<'a>) -> Real<'a> {
    result.unless(is_below(twice, -125), Real(result.sign()))
}

/// An operation in any mode. With `.ftz`, the caller has flushed the operands.
pub(super) fn in_mode<'a>(op: Float, mode: FloatMode, args: &[Real<'a>]) -> Real<'a> {
    let result = rounded(op, mode.rounding, args);
    match (op, args) {
        _ if !mode.flush => result,
        // A subnormal sum is exact.
        (Float::Add | Float::Sub, _) => flush(result),
        (Float::Mul | Float::Div, &[a, b]) => flush_result(result, rounded(op, mode.rounding, &[a + a, b])),
        (Float::Fma, &[a, b, c]) => flush_result(result, rounded(op, mode.rounding, &[a + a, b, c + c])),
        _ => result,
    }
}

/// Whether `inst` is an `fma.rm.f32` of the kind with which every `expf` takes a whole part: a saturated value times a
/// whole constant, plus a constant at least twice as large.
pub(crate) fn is_near_addend(function: &Function, inst: &Instruction) -> bool {
    let (Op::Float(Float::Fma, mode), &[a, b, c]) = (inst.op, &*inst.args) else { return false };
    let constant = |value| function.as_constant(value).map(|bits| f32::from_bits(bits as u32));
    let fits =
        |(factor, addend): (f32, f32)| factor >= 1.0 && factor.fract() == 0.0 && (2.0 * factor..1e30).contains(&addend);
    mode.rounding == Rounding::Down
        && function.ty(a) == Type::B32
        && function.producer(a).is_some_and(|it| it.op == Op::Compound(Compound::Saturate))
        && constant(b).zip(constant(c)).is_some_and(fits)
}

/// Such a result is so close to the addend that their difference is exact, and the residual needs no `f64`.
pub(super) fn fma_near_addend<'a>(args: &[Real<'a>]) -> Real<'a> {
    let (a, b, c) = (args[0], args[1], args[2]);
    let result = a.fma(b, c);
    Real(result.0 + a.fma(b, c - result).lt(0.0).extend(true, Type::B32))
}
