//! Affine values, and what integer arithmetic does to them.
//!
//! An affine value is `base + Σ strides[i] * (bit i of the lane)`, wrapping. The low bits of the base are tracked too,
//! as in a known-bits analysis: `32 * warp + lane` has five zeros there, which shows that no carry leaves those bits,
//! and so that masks, shifts and comparisons can be worked out lane by lane.
//!
//! Invariant: the base of a result is the operation applied to the bases of its arguments. The emitter relies on it.

use crate::{Binary, Compare, Convert, LANES, Type, eval};

/// The number of bits in a lane's number.
pub const LANE_BITS: usize = LANES.ilog2() as usize;

/// What is known at compile time about an affine value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Affine {
    /// `None` is a stride that is known only at run time. A known one is sign-extended from the value's width.
    pub strides: [Option<i64>; LANE_BITS],
    /// Whether the base or strides may differ between the warps of a block.
    pub per_warp: bool,
    /// Whether it comes from a widened value, and so is affine only if no lane of that had wrapped. A flag says so at
    /// run time.
    pub may_wrap: bool,
    /// How many low bits of the base are known.
    known_bits: u32,
    /// The value of those bits.
    known_value: u64,
}

fn low_bits(value: u64, count: u32) -> u64 {
    value & u64::MAX.checked_shr(u64::BITS - count).unwrap_or(0)
}

impl Affine {
    /// The same in all threads of the block.
    pub const UNIFORM: Affine =
        Affine { strides: [Some(0); LANE_BITS], per_warp: false, may_wrap: false, known_bits: 0, known_value: 0 };
    /// The same in all lanes of a warp.
    pub const PER_WARP: Affine = Affine { per_warp: true, ..Affine::UNIFORM };
    /// The lane's number, as a `B32`.
    pub const LANE: Affine =
        Affine { strides: [Some(1), Some(2), Some(4), Some(8), Some(16)], known_bits: 32, ..Affine::UNIFORM };
    /// Affine, with nothing known before run time.
    pub(super) const UNKNOWN_STRIDES: Affine = Affine { strides: [None; LANE_BITS], ..Affine::PER_WARP };

    pub(super) fn constant(ty: Type, bits: u64) -> Affine {
        Affine { known_bits: ty.bits(), known_value: bits, ..Affine::UNIFORM }
    }

    pub fn is_uniform(&self) -> bool {
        self.strides == Affine::UNIFORM.strides && !self.may_wrap
    }

    /// How far each lane is from the base, if all strides are known.
    pub fn offsets(&self) -> Option<[i64; LANES]> {
        let mut offsets = [0i64; LANES];
        for lane in 1..LANES {
            let without_lowest_bit = lane & (lane - 1);
            offsets[lane] = offsets[without_lowest_bit].wrapping_add(self.strides[lane.trailing_zeros() as usize]?);
        }
        Some(offsets)
    }

    /// Whether no lane lies across a signed or an unsigned boundary from the base.
    pub fn cannot_wrap(&self, ty: Type) -> bool {
        self.low_bits_by_lane(self.known_bits.min(ty.bits() - 1)).is_some()
    }

    /// How many low bits of the base are known to be zero.
    fn trailing_zeros(&self) -> u32 {
        self.known_value.trailing_zeros().min(self.known_bits)
    }

    fn as_constant(&self, ty: Type) -> Option<u64> {
        (self.is_uniform() && self.known_bits == ty.bits()).then_some(self.known_value)
    }

    /// The low `count` bits of each lane, if they are known and all lanes agree in the bits above.
    fn low_bits_by_lane(&self, count: u32) -> Option<[u64; LANES]> {
        if self.may_wrap || count > self.known_bits {
            return None;
        }
        let base = low_bits(self.known_value, count);
        let lanes = self.offsets()?.map(|offset| base.wrapping_add_signed(offset));
        lanes.iter().all(|&lane| low_bits(lane, count) == lane).then_some(lanes)
    }

    /// Takes its strides from the values of `lanes`, if those are affine.
    fn with_strides_of(self, ty: Type, lanes: [u64; LANES]) -> Option<Affine> {
        let offset = |lane: usize| ty.signed(lanes[lane].wrapping_sub(lanes[0]));
        let fitted = Affine { strides: std::array::from_fn(|bit| Some(offset(1 << bit))), ..self };
        (fitted.offsets()? == std::array::from_fn(offset)).then_some(fitted)
    }

    /// A value made from two others, whose strides `combine_strides` gives bit by bit.
    fn combine(
        self,
        other: Affine,
        combine_strides: impl Fn(Option<i64>, Option<i64>) -> Option<i64>,
        known_bits: u32,
        known_value: u64,
    ) -> Affine {
        let stride = |bit: usize| {
            // A stride of 0 promises that lanes are equal, which strides that cancel do not show once a lane has wrapped.
            let may_differ = [self, other].iter().any(|part| part.may_wrap && part.strides[bit] != Some(0));
            combine_strides(self.strides[bit], other.strides[bit]).filter(|&stride| stride != 0 || !may_differ)
        };
        Affine {
            strides: std::array::from_fn(stride),
            per_warp: self.per_warp | other.per_warp,
            may_wrap: self.may_wrap | other.may_wrap,
            known_bits,
            known_value: low_bits(known_value, known_bits),
        }
    }

    /// Keeps the strides and the low bits on which both agree.
    pub(super) fn join(self, other: Affine) -> Affine {
        let agreeing_bits = (self.known_value ^ other.known_value).trailing_zeros();
        let known_bits = self.known_bits.min(other.known_bits).min(agreeing_bits);
        self.combine(other, |x, y| if x == y { x } else { None }, known_bits, self.known_value)
    }

    /// The result of the operation, if it is affine.
    pub(super) fn binary(op: Binary, ty: Type, a: Affine, b: Affine) -> Option<Affine> {
        let known_bits = a.known_bits.min(b.known_bits);
        let known_value = eval::binary(op, ty, a.known_value, b.known_value);
        let without_strides = |known_bits: u32| a.combine(b, |_, _| Some(0), known_bits, known_value);
        let shift = b.as_constant(ty).filter(|&count| count < ty.bits().into()).map(|count| count as u32);
        match (op, shift) {
            (Binary::Add | Binary::Sub, _) => {
                let stride =
                    |x: Option<i64>, y: Option<i64>| Some(ty.signed(eval::binary(op, ty, x? as u64, y? as u64)));
                Some(a.combine(b, stride, known_bits, known_value))
            }
            (Binary::Mul, _) if b.is_uniform() => Some(a.scaled(ty, b)),
            (Binary::Mul, _) if a.is_uniform() => Some(b.scaled(ty, a)),
            (Binary::Shl, Some(count)) => Some(a.scaled(ty, Affine::constant(ty, 1 << count))),
            (Binary::Shl, None) if b.is_uniform() => Some(a.scaled(ty, Affine { known_bits: 0, known_value: 0, ..b })),
            (Binary::And | Binary::Or | Binary::Xor, _) => {
                // A mask that keeps only known bits gives a constant for each lane.
                let mask = b.as_constant(ty).filter(|&mask| op == Binary::And && low_bits(mask, a.known_bits) == mask);
                let zeros = if op == Binary::And { a.trailing_zeros().max(b.trailing_zeros()) } else { 0 };
                let result = without_strides(if mask.is_some() { ty.bits() } else { known_bits.max(zeros) });
                if let Some(mask) = mask
                    && !a.may_wrap
                {
                    let lanes = a.offsets()?.map(|offset| a.known_value.wrapping_add_signed(offset) & mask);
                    return result.with_strides_of(ty, lanes);
                }
                let x = a.low_bits_by_lane(known_bits)?;
                let y = b.low_bits_by_lane(known_bits)?;
                result.with_strides_of(ty, std::array::from_fn(|lane| eval::binary(op, ty, x[lane], y[lane])))
            }
            (Binary::ShrS | Binary::ShrU, Some(count)) => {
                let lanes = a.low_bits_by_lane(a.known_bits.min(ty.bits() - 1))?.map(|lane| lane >> count);
                let known_bits = if a.known_bits == ty.bits() { ty.bits() } else { a.known_bits.saturating_sub(count) };
                without_strides(known_bits).with_strides_of(ty, lanes)
            }
            _ if a.is_uniform() && b.is_uniform() => {
                Some(without_strides(if known_bits == ty.bits() { known_bits } else { 0 }))
            }
            _ => None,
        }
    }

    /// The product with a uniform factor.
    fn scaled(self, ty: Type, factor: Affine) -> Affine {
        let constant = factor.as_constant(ty);
        let scale = |stride: Option<i64>, _| match stride? {
            0 => Some(0),
            stride => Some(ty.signed((stride as u64).wrapping_mul(constant?))),
        };
        let known_bits =
            (self.known_bits + factor.trailing_zeros()).min(factor.known_bits + self.trailing_zeros()).min(ty.bits());
        self.combine(factor, scale, known_bits, self.known_value.wrapping_mul(factor.known_value))
    }

    /// A uniform predicate, if every lane compares as the bases do.
    pub(super) fn compare(op: Compare, ty: Type, a: Affine, b: Affine) -> Option<Affine> {
        let count = a.known_bits.min(b.known_bits).min(ty.bits() - 1);
        let x = a.low_bits_by_lane(count)?;
        let y = b.low_bits_by_lane(count)?;
        let holds = |lane: usize| eval::compare(op, ty, x[lane], y[lane]);
        (1..LANES).all(|lane| holds(lane) == holds(0)).then(|| a.combine(b, |_, _| Some(0), 0, 0))
    }

    /// The result of an extension or a truncation, if it is affine.
    pub(super) fn resize(self, op: Convert, from: Type, to: Type) -> Option<Affine> {
        let known_bits = if self.known_bits == from.bits() { to.bits() } else { self.known_bits.min(to.bits()) };
        let known_value = low_bits(eval::convert(op, from, to, self.known_value), known_bits);
        let resized = Affine { known_bits, known_value, ..self };
        if op == Convert::Truncate {
            // A wrapped lane is off by a multiple of 2^32, which truncation removes.
            let strides = self.strides.map(|stride| stride.map(|stride| to.signed(stride as u64)));
            return Some(Affine { strides, may_wrap: false, ..resized });
        }
        if self.cannot_wrap(from) {
            return Some(resized);
        }
        (from == Type::B32).then_some(Affine { may_wrap: true, ..resized })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `32 * warp + lane`
    fn index() -> Affine {
        let first = Affine::PER_WARP.scaled(Type::B32, Affine::constant(Type::B32, 32));
        Affine::binary(Binary::Add, Type::B32, first, Affine::LANE).unwrap()
    }

    fn with(op: Binary, a: Affine, constant: u64) -> Option<Affine> {
        Affine::binary(op, Type::B32, a, Affine::constant(Type::B32, constant))
    }

    #[test]
    fn rows_and_columns_of_a_narrow_block_stay_affine() {
        assert_eq!(with(Binary::And, index(), 15).unwrap().strides, [1, 2, 4, 8, 0].map(Some));
        assert_eq!(with(Binary::ShrU, index(), 4).unwrap().strides, [0, 0, 0, 0, 1].map(Some));
        assert!(with(Binary::ShrU, index(), 5).unwrap().is_uniform());
        assert_eq!(with(Binary::And, with(Binary::Add, index(), 1).unwrap(), 15), None);
    }

    #[test]
    fn a_comparison_is_uniform_only_on_a_warp_boundary() {
        let compare = |op, bound| Affine::compare(op, Type::B32, index(), Affine::constant(Type::B32, bound)).is_some();
        assert!(compare(Compare::LtU, 64) && compare(Compare::GtS, 31));
        assert!(!compare(Compare::LtU, 16) && !compare(Compare::Eq, 0));
    }

    #[test]
    fn widening_needs_a_check_only_if_a_lane_can_wrap() {
        let widen = |a: Affine| a.resize(Convert::ZeroExtend, Type::B32, Type::B64).unwrap().may_wrap;
        assert!(!widen(index()));
        assert!(widen(with(Binary::Add, index(), u32::MAX.into()).unwrap()));
    }
}
