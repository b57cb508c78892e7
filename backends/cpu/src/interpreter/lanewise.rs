//! A handler for each pure operation and type, which applies [`eval`] to every lane of its operands.
//!
//! With the operation and type constant, the compiler makes each a few SIMD instructions.

use understudy_backend::lanes::{Lane, LaneVector};
use understudy_backend::with_lane;
use understudy_ir::{Binary, Compare, Convert, Float, FloatCompare, LANES, Op, Type, Unary, eval};

use super::micro_op::{Activation, Handler, MicroOp};
use super::multiversion::{Multiversioned, multiversion};
use super::simd::{select, to_mask};
use crate::exec::ExecResult;

/// Copies the lanes of the mask from the second vector to the first.
///
/// # Safety
/// The two must be different vectors of the type that it was chosen for.
pub type MaskedCopy = unsafe fn(LaneVector, LaneVector, u32);

/// Evaluates `$body` with the constant `$name` equal to `$value`, which is one of the listed variants.
macro_rules! with_constant {
    ($value:expr, $name:ident: $ty:ident [$($variant:ident)*] => $body:expr) => {
        match $value {
            $($ty::$variant => {
                const $name: $ty = $ty::$variant;
                $body
            })*
            #[allow(unreachable_patterns, reason = "some lists have every variant")]
            other => unreachable!("{other:?} is not among these"),
        }
    };
}

/// A [`Handler`] that cannot fail. It names the micro-op's operands, from the result on, and perhaps its immediate.
macro_rules! on_operands {
    (|$($operand:ident),* $(; $immediate:ident)?| $body:expr) => {
        multiversion!(|micro_op: &MicroOp, activation: &mut Activation| -> ExecResult {
            let [$($operand),*, ..] = micro_op.operands;
            $(let $operand = activation.areas.vector($operand);)*
            $(let $immediate = micro_op.immediate;)?
            $body;
            Ok(())
        })
    };
}

/// A [`Handler`] whose result in each lane is `$body`, of the arguments' bits in that lane.
macro_rules! each_lane {
    ($from:ident -> $to:ident, |$($arg:ident),* $(; $immediate:ident)?| $body:expr) => {{
        // As parameters, the vectors are known not to overlap.
        #[inline(always)]
        fn apply(to: &mut [$to; LANES], $($arg: &[$from; LANES]),* $(, $immediate: u64)?) {
            for lane in 0..LANES {
                $(let $arg = $arg[lane].bits();)*
                to[lane] = $to::from_bits($body);
            }
        }
        on_operands!(|to, $($arg),* $(; $immediate)?| apply(to.lanes_mut(), $($arg.lanes()),* $(, $immediate)?))
    }};
}

/// Like [`each_lane`], for a result that is a predicate.
macro_rules! test_lanes {
    ($from:ident, |$a:ident, $b:ident| $body:expr) => {
        on_operands!(|to, a, b| {
            let a = a.lanes::<$from>();
            let b = b.lanes::<$from>();
            let mut holds = [0; LANES];
            for lane in 0..LANES {
                let $a = a[lane].bits();
                let $b = b[lane].bits();
                holds[lane] = $from::from($body).wrapping_neg();
            }
            *to.predicates_mut() = to_mask::<WIDE, $from>(&holds);
        })
    };
}

pub fn masked_copy(ty: Type) -> Multiversioned<MaskedCopy> {
    if ty == Type::B1 {
        return multiversion!(|to: LaneVector, from: LaneVector, mask: u32| -> () {
            *to.predicates_mut() = from.predicates() & mask | to.predicates() & !mask;
        });
    }
    with_lane!(ty, T => multiversion!(|to: LaneVector, from: LaneVector, mask: u32| -> () {
        match mask {
            u32::MAX => *to.lanes_mut::<T>() = *from.lanes(),
            _ => select::<WIDE, T>(to.0.cast(), mask, from.0.cast(), to.0.cast()),
        }
    }))
}

/// The version that runs on any CPU.
pub fn baseline_masked_copy(ty: Type) -> MaskedCopy {
    masked_copy(ty).baseline
}

/// A shift by the immediate, which is less than the width.
pub fn shift(op: Binary, ty: Type) -> Multiversioned<Handler> {
    with_constant!(op, OP: Binary [Shl ShrS ShrU] => with_lane!(ty, T => {
        each_lane!(T -> T, |a; count| eval::binary(OP, T::TYPE, a, count % u64::from(T::TYPE.bits())))
    }))
}

/// `a * b + c` of `B32`s.
pub fn mul_add() -> Multiversioned<Handler> {
    each_lane!(u32 -> u32, |a, b, c| a.wrapping_mul(b).wrapping_add(c))
}

/// `b` where `a` is a NaN, and otherwise `a`.
pub fn replace_nan(ty: Type) -> Multiversioned<Handler> {
    with_lane!(ty, [B32 u32, B64 u64], T => {
        each_lane!(T -> T, |a, b| if eval::float_compare(FloatCompare::Nan, T::TYPE, a, a) { b } else { a })
    })
}

/// A shuffle in which every lane takes part.
pub fn shuffle() -> Multiversioned<Handler> {
    on_operands!(|to, _members, values, sources| {
        let to = to.lanes_mut::<u32>();
        let values = values.lanes::<u32>();
        let sources = sources.lanes::<u32>();
        for lane in 0..LANES {
            to[lane] = values[sources[lane] as usize % LANES];
        }
    })
}

/// What [`eval::binary`] gives for a division of `B32`s. CPUs divide floats in vectors, but not integers, and an `f64`
/// is precise enough that the quotient's whole part is right.
#[inline(always)]
fn divide(op: Binary, a: u32, b: u32) -> u32 {
    /// Adding this leaves a whole number in the low bits.
    const TO_INTEGER: f64 = (3u64 << 51) as f64;
    let float = |x: u32| if matches!(op, Binary::DivS | Binary::RemS) { f64::from(x as i32) } else { f64::from(x) };
    let quotient = ((float(a) / float(b)).trunc() + TO_INTEGER).to_bits() as u32;
    let result =
        if matches!(op, Binary::DivS | Binary::DivU) { quotient } else { a.wrapping_sub(quotient.wrapping_mul(b)) };
    // Dividing by zero gives all ones.
    result | u32::from(b == 0).wrapping_neg()
}

/// The handler of a pure operation whose first argument has type `from`.
pub fn handler(op: Op, from: Type, to: Type) -> Multiversioned<Handler> {
    match op {
        Op::Unary(op) => with_constant!(op, OP: Unary [CountOnes LeadingZeros ReverseBits] => {
            with_lane!(to, T => each_lane!(T -> T, |a| eval::unary(OP, T::TYPE, a)))
        }),
        Op::Binary(op) if to == Type::B1 => with_constant!(op, OP: Binary [And Or Xor] => {
            on_operands!(|to, a, b| {
                *to.predicates_mut() = eval::binary(OP, Type::B32, a.predicates().into(), b.predicates().into()) as u32
            })
        }),
        Op::Binary(op @ (Binary::DivS | Binary::DivU | Binary::RemS | Binary::RemU)) if to == Type::B32 => {
            with_constant!(op, OP: Binary [DivS DivU RemS RemU] => {
                each_lane!(u32 -> u32, |a, b| divide(OP, a as u32, b as u32).into())
            })
        }
        Op::Binary(op) => with_constant!(
            op,
            OP: Binary [
                Add Sub Mul MulHighS MulHighU DivS DivU RemS RemU And Or Xor Shl ShrS ShrU MinS MinU MaxS MaxU
            ] => {
                with_lane!(to, T => each_lane!(T -> T, |a, b| eval::binary(OP, T::TYPE, a, b)))
            }
        ),
        Op::Compare(op) => with_constant!(op, OP: Compare [Eq Ne LtS LeS GtS GeS LtU LeU GtU GeU] => {
            with_lane!(from, T => test_lanes!(T, |a, b| eval::compare(OP, T::TYPE, a, b)))
        }),
        Op::Float(op, _) => with_lane!(to, [B32 u32, B64 u64], T => match op.arity() {
            1 => with_constant!(op, OP: Float [Sqrt Neg Abs Floor Ceil Trunc RoundEven] => {
                each_lane!(T -> T, |a| eval::float(OP, T::TYPE, a, 0, 0))
            }),
            2 => with_constant!(op, OP: Float [Add Sub Mul Div Min Max] => {
                each_lane!(T -> T, |a, b| eval::float(OP, T::TYPE, a, b, 0))
            }),
            _ => each_lane!(T -> T, |a, b, c| eval::float(Float::Fma, T::TYPE, a, b, c)),
        }),
        Op::FloatCompare(op) => {
            with_constant!(op, OP: FloatCompare [Eq Ne Lt Le Gt Ge EqU NeU LtU LeU GtU GeU Number Nan] => {
                with_lane!(from, [B32 u32, B64 u64], T => test_lanes!(T, |a, b| eval::float_compare(OP, T::TYPE, a, b)))
            })
        }
        Op::Convert(op) => convert(op, from, to),
        Op::Select if to == Type::B1 => on_operands!(|to, condition, yes, no| {
            let condition = condition.predicates();
            *to.predicates_mut() = yes.predicates() & condition | no.predicates() & !condition
        }),
        Op::Select => with_lane!(to, T => on_operands!(|to, condition, yes, no| {
            select::<WIDE, T>(to.0.cast(), condition.predicates(), yes.0.cast(), no.0.cast())
        })),
        _ => unreachable!("`{op}` is not a primitive on lanes"),
    }
}

fn convert(op: Convert, from: Type, to: Type) -> Multiversioned<Handler> {
    macro_rules! between {
        ($op:expr, [$($variant:ident)*], $types:tt) => {
            with_constant!($op, OP: Convert [$($variant)*] => with_lane!(from, $types, F => {
                with_lane!(to, $types, T => each_lane!(F -> T, |a| eval::convert(OP, F::TYPE, T::TYPE, a)))
            }))
        };
    }
    match op {
        _ if from == Type::B1 => with_constant!(op, OP: Convert [ZeroExtend SignExtend] => {
            with_lane!(to, T => on_operands!(|to, a| {
                let one = T::from_bits(eval::convert(OP, Type::B1, T::TYPE, 1));
                select::<WIDE, T>(to.0.cast(), a.predicates(), [one; LANES].as_ptr(), [0; LANES].as_ptr())
            }))
        }),
        // Truncating and zero-extending both keep the bits that fit.
        Convert::ZeroExtend | Convert::Truncate => {
            between!(Convert::ZeroExtend, [ZeroExtend], [B8 u8, B16 u16, B32 u32, B64 u64])
        }
        Convert::SignExtend => between!(op, [SignExtend], [B8 u8, B16 u16, B32 u32, B64 u64]),
        Convert::FloatToFloat => between!(op, [FloatToFloat], [B16 u16, B32 u32, B64 u64]),
        _ => between!(op, [SignedToFloat UnsignedToFloat FloatToSigned FloatToUnsigned], [B32 u32, B64 u64]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dividing_as_floats_is_exact() {
        let near = |middle: u32| (0..5).map(move |step| middle.wrapping_add(step).wrapping_sub(2));
        let powers = (0..32).flat_map(|bit| [1u32 << bit, (1u32 << bit).wrapping_neg(), u32::MAX / (bit + 2)]);
        let operands: Vec<u32> = powers.flat_map(near).collect();
        for op in [Binary::DivS, Binary::DivU, Binary::RemS, Binary::RemU] {
            for (&a, &b) in operands.iter().flat_map(|a| operands.iter().map(move |b| (a, b))) {
                assert_eq!(
                    u64::from(divide(op, a, b)),
                    eval::binary(op, Type::B32, a.into(), b.into()),
                    "{op:?} {a} {b}"
                );
            }
        }
    }
}
