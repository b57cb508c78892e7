//! A function for each pure operation and type, which applies [`eval`] to every lane of its rows.
//!
//! With the operation and type constant, the compiler makes each a few vector instructions.

use understudy_ir::{Binary, Compare, Convert, Float, FloatCompare, LANES, Op, Type, Unary, eval};

use super::step::{Handler, Running, Step, Versions, vectorised};
use super::vectors::{select, to_mask};
use crate::kernel::row::{Lane, Row, with_lane};

/// Copies the lanes of the mask from the second row to the first, which is another.
pub type Blend = unsafe fn(Row, Row, u32);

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

/// A [`Handler`] that names the step's rows, from the result on, and perhaps its immediate.
macro_rules! on_rows {
    (|$($row:ident),* $(; $immediate:ident)?| $body:expr) => {
        vectorised!(|step: &Step, warp: &mut Running| {
            let [$($row),*, ..] = step.rows;
            $(let $row = warp.areas.row($row);)*
            $(let $immediate = step.immediate;)?
            $body
        })
    };
}

/// A [`Handler`] whose result in each lane is `$body`, of the arguments' bits in that lane.
macro_rules! each_lane {
    ($from:ident -> $to:ident, |$($arg:ident),* $(; $immediate:ident)?| $body:expr) => {{
        // As parameters, the rows are known to be apart.
        #[inline(always)]
        fn apply(to: &mut [$to; LANES], $($arg: &[$from; LANES]),* $(, $immediate: u64)?) {
            for lane in 0..LANES {
                $(let $arg = $arg[lane].bits();)*
                to[lane] = $to::from_bits($body);
            }
        }
        on_rows!(|to, $($arg),* $(; $immediate)?| apply(to.lanes_mut(), $($arg.lanes()),* $(, $immediate)?))
    }};
}

/// Like [`each_lane`], for a result that is a predicate.
macro_rules! test_lanes {
    ($from:ident, |$a:ident, $b:ident| $body:expr) => {
        on_rows!(|to, a, b| {
            let (a, b, mut holds) = (a.lanes::<$from>(), b.lanes::<$from>(), [0; LANES]);
            for lane in 0..LANES {
                let ($a, $b) = (a[lane].bits(), b[lane].bits());
                holds[lane] = $from::from($body).wrapping_neg();
            }
            *to.predicates_mut() = to_mask::<WIDE, $from>(&holds);
        })
    };
}

pub fn blend(ty: Type) -> Versions<Blend> {
    if ty == Type::B1 {
        return vectorised!(|to: Row, from: Row, mask: u32| *to.predicates_mut() =
            *from.predicates_mut() & mask | *to.predicates_mut() & !mask);
    }
    with_lane!(ty, T => vectorised!(|to: Row, from: Row, mask: u32| match mask {
        u32::MAX => *to.lanes_mut::<T>() = *from.lanes(),
        _ => select::<WIDE, T>(to.0.cast(), mask, from.0.cast(), to.0.cast()),
    }))
}

/// A shift by the step's immediate, which is less than the width.
pub fn shift(op: Binary, ty: Type) -> Versions<Handler> {
    with_constant!(op, OP: Binary [Shl ShrS ShrU] => with_lane!(ty, T => {
        each_lane!(T -> T, |a; count| eval::binary(OP, T::TYPE, a, count % u64::from(T::TYPE.bits())))
    }))
}

pub fn mul_add() -> Versions<Handler> {
    each_lane!(u32 -> u32, |a, b, c| a.wrapping_mul(b).wrapping_add(c))
}

pub fn replace_nan(ty: Type) -> Versions<Handler> {
    with_lane!(ty, [B32 u32, B64 u64], T => {
        each_lane!(T -> T, |a, b| if eval::float_compare(FloatCompare::Nan, T::TYPE, a, a) { b } else { a })
    })
}

/// A shuffle in which every lane takes part.
pub fn shuffle() -> Versions<Handler> {
    on_rows!(|to, _members, values, sources| {
        let (to, values, sources) = (to.lanes_mut::<u32>(), values.lanes::<u32>(), sources.lanes::<u32>());
        (0..LANES).for_each(|lane| to[lane] = values[sources[lane] as usize % LANES]);
    })
}

/// What [`eval::binary`] gives for a division of `B32`s. CPUs divide floats in vectors, but not integers, and an `f64`
/// is precise enough that the quotient's whole part is right.
#[inline(always)]
fn divide(op: Binary, a: u32, b: u32) -> u32 {
    /// Adding this leaves a whole number in the low bits.
    const ALIGNER: f64 = (3u64 << 51) as f64;
    let float = |x: u32| if matches!(op, Binary::DivS | Binary::RemS) { f64::from(x as i32) } else { f64::from(x) };
    let quotient = ((float(a) / float(b)).trunc() + ALIGNER).to_bits() as u32;
    let result =
        if matches!(op, Binary::DivS | Binary::DivU) { quotient } else { a.wrapping_sub(quotient.wrapping_mul(b)) };
    result | u32::from(b == 0).wrapping_neg()
}

/// The handler of a pure operation whose first argument has type `from`.
pub fn handler(op: Op, from: Type, to: Type) -> Versions<Handler> {
    match op {
        Op::Unary(op) => with_constant!(op, OP: Unary [CountOnes LeadingZeros ReverseBits] => {
            with_lane!(to, T => each_lane!(T -> T, |a| eval::unary(OP, T::TYPE, a)))
        }),
        Op::Binary(op) if to == Type::B1 => with_constant!(op, OP: Binary [And Or Xor] => {
            on_rows!(|to, a, b| {
                *to.predicates_mut() = eval::binary(OP, Type::B32, a.predicates_mut().bits(), b.predicates_mut().bits()) as u32
            })
        }),
        Op::Binary(op @ (Binary::DivS | Binary::DivU | Binary::RemS | Binary::RemU)) if to == Type::B32 => {
            with_constant!(op, OP: Binary [DivS DivU RemS RemU] => {
                each_lane!(u32 -> u32, |a, b| divide(OP, a as u32, b as u32).into())
            })
        }
        Op::Binary(op) => with_constant!(
            op,
            OP: Binary [Add Sub Mul MulHighS MulHighU DivS DivU RemS RemU And Or Xor Shl ShrS ShrU MinS MinU MaxS MaxU] => {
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
        Op::Select if to == Type::B1 => on_rows!(|to, condition, yes, no| {
            let condition = condition.predicates();
            *to.predicates_mut() = *yes.predicates_mut() & condition | *no.predicates_mut() & !condition
        }),
        Op::Select => with_lane!(to, T => on_rows!(|to, condition, yes, no| {
            select::<WIDE, T>(to.0.cast(), condition.predicates(), yes.0.cast(), no.0.cast())
        })),
        _ => unreachable!("`{op}` is not a primitive on lanes"),
    }
}

fn convert(op: Convert, from: Type, to: Type) -> Versions<Handler> {
    macro_rules! between {
        ($op:expr, [$($variant:ident)*], $types:tt) => {
            with_constant!($op, OP: Convert [$($variant)*] => with_lane!(from, $types, F => with_lane!(to, $types, T => {
                each_lane!(F -> T, |a| eval::convert(OP, F::TYPE, T::TYPE, a))
            })))
        };
    }
    match op {
        _ if from == Type::B1 => with_constant!(op, OP: Convert [ZeroExtend SignExtend] => {
            with_lane!(to, T => on_rows!(|to, a| {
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
