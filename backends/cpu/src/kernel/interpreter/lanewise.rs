//! A function for each pure operation and type, which applies [`eval`] to every lane of its rows.
//!
//! With the operation and type constant, the compiler makes each a few vector instructions. On x86-64 each is compiled
//! twice, and the one with AVX2 is chosen where the CPU has it.

use understudy_ir::{Binary, Compare, Convert, Float, FloatCompare, LANES, Op, Type, Unary, eval};

use crate::kernel::row::{Lane, Row, with_lane};

/// Takes the result's row, which is apart from the others, then the arguments'. Unused ones repeat the last.
pub type Handler = unsafe fn(Row, Row, Row, Row);
/// Copies the lanes of the mask from the second row to the first, which is another.
pub type Blend = unsafe fn(Row, Row, u32);

/// A pointer to a function with these parameters and this body, compiled for the best instructions that the CPU has.
macro_rules! vectorised {
    (|$($param:tt: $ty:ty),*| $body:expr) => {{
        unsafe fn plain($($param: $ty),*) {
            // SAFETY: a handler is only given rows of the types that it was chosen for.
            unsafe { $body }
        }
        let chosen: unsafe fn($($ty),*) = plain;
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
        unsafe fn wide($($param: $ty),*) {
            // SAFETY: as above.
            unsafe { $body }
        }
        #[cfg(target_arch = "x86_64")]
        let chosen = if understudy_ir::Target::host().is_some() { wide } else { chosen };
        chosen
    }};
}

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

/// A [`Handler`] whose result in each lane is `$body`, of the arguments' bits in that lane.
macro_rules! each_lane {
    ($from:ident -> $to:ident, |$a:tt, $b:tt, $c:tt| $body:expr) => {
        vectorised!(|to: Row, a: Row, b: Row, c: Row| {
            let (a, b, c) = (*a.lanes::<$from>(), *b.lanes::<$from>(), *c.lanes::<$from>());
            let to = to.lanes_mut::<$to>();
            for lane in 0..LANES {
                let ($a, $b, $c) = (a[lane].bits(), b[lane].bits(), c[lane].bits());
                to[lane] = $to::from_bits($body);
            }
        })
    };
}

/// Like [`each_lane`], for a result that is a predicate.
macro_rules! test_lanes {
    ($from:ident, |$a:ident, $b:ident| $body:expr) => {
        vectorised!(|to: Row, a: Row, b: Row, _: Row| {
            let (a, b, mut mask) = (a.lanes::<$from>(), b.lanes::<$from>(), 0);
            for lane in 0..LANES {
                let ($a, $b) = (a[lane].bits(), b[lane].bits());
                mask |= BITS[lane] & u32::from($body).wrapping_neg();
            }
            *to.mask() = mask;
        })
    };
}

const BITS: [u32; LANES] = {
    let (mut bits, mut lane) = ([0; LANES], 0);
    while lane < LANES {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

/// Sets each lane of `to` to that of `yes` if it is in `mask`, and else to that of `no`.
#[inline(always)]
fn choose<T: Lane>(to: &mut [T; LANES], mask: u32, yes: [T; LANES], no: [T; LANES]) {
    for lane in 0..LANES {
        let chosen = u64::from(mask & BITS[lane] != 0).wrapping_neg();
        to[lane] = T::from_bits(yes[lane].bits() & chosen | no[lane].bits() & !chosen);
    }
}

pub fn blend(ty: Type) -> Blend {
    if ty == Type::B1 {
        return vectorised!(|to: Row, from: Row, mask: u32| *to.mask() = *from.mask() & mask | *to.mask() & !mask);
    }
    with_lane!(ty, T => vectorised!(|to: Row, from: Row, mask: u32| {
        let (to, from) = (to.lanes_mut::<T>(), *from.lanes::<T>());
        if mask == u32::MAX { *to = from } else { choose(to, mask, from, *to) }
    }))
}

/// The handler of a pure operation whose first argument has type `from`.
pub fn handler(op: Op, from: Type, to: Type) -> Handler {
    match op {
        Op::Unary(op) => with_constant!(op, OP: Unary [CountOnes LeadingZeros ReverseBits] => {
            with_lane!(to, T => each_lane!(T -> T, |a, _, _| eval::unary(OP, T::TYPE, a)))
        }),
        Op::Binary(op) if to == Type::B1 => with_constant!(op, OP: Binary [And Or Xor] => {
            vectorised!(|to: Row, a: Row, b: Row, _: Row| {
                *to.mask() = eval::binary(OP, Type::B32, a.mask().bits(), b.mask().bits()) as u32
            })
        }),
        Op::Binary(op) => with_constant!(
            op,
            OP: Binary [Add Sub Mul MulHighS MulHighU DivS DivU RemS RemU And Or Xor Shl ShrS ShrU MinS MinU MaxS MaxU] => {
                with_lane!(to, T => each_lane!(T -> T, |a, b, _| eval::binary(OP, T::TYPE, a, b)))
            }
        ),
        Op::Compare(op) => with_constant!(op, OP: Compare [Eq Ne LtS LeS GtS GeS LtU LeU GtU GeU] => {
            with_lane!(from, T => test_lanes!(T, |a, b| eval::compare(OP, T::TYPE, a, b)))
        }),
        Op::Float(op, _) => {
            with_constant!(op, OP: Float [Add Sub Mul Div Fma Sqrt Min Max Neg Abs Floor Ceil Trunc RoundEven] => {
                with_lane!(to, [B32 u32, B64 u64], T => each_lane!(T -> T, |a, b, c| eval::float(OP, T::TYPE, a, b, c)))
            })
        }
        Op::FloatCompare(op) => {
            with_constant!(op, OP: FloatCompare [Eq Ne Lt Le Gt Ge EqU NeU LtU LeU GtU GeU Number Nan] => {
                with_lane!(from, [B32 u32, B64 u64], T => test_lanes!(T, |a, b| eval::float_compare(OP, T::TYPE, a, b)))
            })
        }
        Op::Convert(op) => convert(op, from, to),
        Op::Select if to == Type::B1 => vectorised!(|to: Row, condition: Row, yes: Row, no: Row| {
            let condition = *condition.mask();
            *to.mask() = *yes.mask() & condition | *no.mask() & !condition
        }),
        Op::Select => with_lane!(to, T => vectorised!(|to: Row, condition: Row, yes: Row, no: Row| {
            choose::<T>(to.lanes_mut(), *condition.mask(), *yes.lanes(), *no.lanes())
        })),
        _ => unreachable!("`{op}` is not a primitive on lanes"),
    }
}

fn convert(op: Convert, from: Type, to: Type) -> Handler {
    macro_rules! between {
        ($op:expr, [$($variant:ident)*], $types:tt) => {
            with_constant!($op, OP: Convert [$($variant)*] => with_lane!(from, $types, F => with_lane!(to, $types, T => {
                each_lane!(F -> T, |a, _, _| eval::convert(OP, F::TYPE, T::TYPE, a))
            })))
        };
    }
    match op {
        _ if from == Type::B1 => with_constant!(op, OP: Convert [ZeroExtend SignExtend] => {
            with_lane!(to, T => vectorised!(|to: Row, a: Row, _: Row, _: Row| {
                let one = T::from_bits(eval::convert(OP, Type::B1, T::TYPE, 1));
                choose(to.lanes_mut(), *a.mask(), [one; LANES], [0; LANES])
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
