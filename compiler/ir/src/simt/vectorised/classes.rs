//! How a value differs between the lanes of a warp, and what arithmetic does to that.
//!
//! An affine value is `base + Σ stride[i] * (bit i of the lane)`, wrapping. One stride for each bit, rather than one for
//! the lane, describes warps that span several rows of a block, and `lane % 4` or `lane / 8`, in the same terms.

use crate::{Binary, Compare, Convert, LANES, Type, eval};

pub const LANE_BITS: usize = LANES.ilog2() as usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Class {
    /// Nothing has reached it yet.
    #[default]
    Unknown,
    Affine(Affine),
    Varying,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Affine {
    /// `None` is a stride that is known only at run time. A known one is sign-extended from the value's width.
    pub strides: [Option<i64>; LANE_BITS],
    /// Whether the base or strides may differ between the warps of a block.
    pub per_warp: bool,
    /// It comes from a widened value, and is affine only if no lane of that had wrapped: a flag at run time says.
    pub may_wrap: bool,
    /// How many low bits of the base are known.
    known: u32,
    /// Those bits.
    low: u64,
}

fn low_bits(bits: u64, count: u32) -> u64 {
    bits & u64::MAX.checked_shr(64 - count).unwrap_or(0)
}

impl Class {
    pub fn affine(self) -> Option<Affine> {
        if let Class::Affine(affine) = self { Some(affine) } else { None }
    }

    /// The same in all active lanes.
    pub fn is_uniform(self) -> bool {
        self.affine().is_some_and(|affine| affine.is_uniform())
    }

    /// The same in all active threads of the block.
    pub fn is_block_uniform(self) -> bool {
        self.affine().is_some_and(|affine| affine.is_uniform() && !affine.per_warp)
    }

    /// The class of a value that is, for a whole warp, one or the other.
    pub fn join(self, other: Class) -> Class {
        match (self, other) {
            (Class::Unknown, class) | (class, Class::Unknown) => class,
            (Class::Affine(a), Class::Affine(b)) => {
                let known = a.known.min(b.known).min((a.low ^ b.low).trailing_zeros());
                Class::Affine(a.combine(b, |x, y| x.filter(|_| x == y), known, a.low))
            }
            _ => Class::Varying,
        }
    }

    pub fn per_warp_if(self, per_warp: bool) -> Class {
        self.affine().map_or(self, |affine| Class::Affine(Affine { per_warp: affine.per_warp | per_warp, ..affine }))
    }
}

impl From<Option<Affine>> for Class {
    fn from(affine: Option<Affine>) -> Class {
        affine.map_or(Class::Varying, Class::Affine)
    }
}

impl Affine {
    pub const UNIFORM: Affine =
        Affine { strides: [Some(0); LANE_BITS], per_warp: false, may_wrap: false, known: 0, low: 0 };
    pub const PER_WARP: Affine = Affine { per_warp: true, ..Affine::UNIFORM };
    pub const LANE: Affine =
        Affine { strides: [Some(1), Some(2), Some(4), Some(8), Some(16)], known: 32, ..Affine::UNIFORM };

    pub fn constant(ty: Type, bits: u64) -> Affine {
        Affine { known: ty.bits(), low: bits, ..Affine::UNIFORM }
    }

    pub fn is_uniform(&self) -> bool {
        self.strides == Affine::UNIFORM.strides && !self.may_wrap
    }

    /// How far each lane is from the base, if that is known.
    pub fn offsets(&self) -> Option<[i64; LANES]> {
        let mut offsets = [0i64; LANES];
        for lane in 1..LANES {
            offsets[lane] = offsets[lane & (lane - 1)].wrapping_add(self.strides[lane.trailing_zeros() as usize]?);
        }
        Some(offsets)
    }

    fn zeros(&self) -> u32 {
        self.low.trailing_zeros().min(self.known)
    }

    fn as_constant(&self, ty: Type) -> Option<u64> {
        (self.is_uniform() && self.known == ty.bits()).then_some(self.low)
    }

    fn combine(
        self,
        other: Affine,
        stride: impl Fn(Option<i64>, Option<i64>) -> Option<i64>,
        known: u32,
        low: u64,
    ) -> Affine {
        // Strides that cancel say nothing of lanes that have wrapped, and a stride of 0 promises that they are equal.
        let may_differ = |bit: usize| [self, other].iter().any(|part| part.may_wrap && part.strides[bit] != Some(0));
        let stride = |bit: usize| stride(self.strides[bit], other.strides[bit]).filter(|&s| s != 0 || !may_differ(bit));
        Affine {
            strides: std::array::from_fn(stride),
            per_warp: self.per_warp | other.per_warp,
            may_wrap: self.may_wrap | other.may_wrap,
            known,
            low: low_bits(low, known),
        }
    }

    /// The low `bits` of each lane, if they are known and all lanes agree in the bits above.
    fn window(&self, bits: u32) -> Option<[u64; LANES]> {
        let lanes = self.offsets()?.map(|offset| low_bits(self.low, bits).wrapping_add_signed(offset));
        (!self.may_wrap && bits <= self.known && lanes.iter().all(|&lane| low_bits(lane, bits) == lane))
            .then_some(lanes)
    }

    /// Whether no lane lies across a signed or an unsigned boundary from the base.
    pub fn cannot_wrap(&self, ty: Type) -> bool {
        self.window(self.known.min(ty.bits() - 1)).is_some()
    }

    /// Takes its strides from `lanes`, if those are affine.
    fn fitted(self, ty: Type, lanes: [u64; LANES]) -> Option<Affine> {
        let offset = |lane: usize| ty.signed(lanes[lane].wrapping_sub(lanes[0]));
        let fitted = Affine { strides: std::array::from_fn(|bit| Some(offset(1 << bit))), ..self };
        (fitted.offsets()? == std::array::from_fn(offset)).then_some(fitted)
    }

    /// In every case the result's base is the operation applied to the bases.
    pub fn binary(op: Binary, ty: Type, a: Affine, b: Affine) -> Option<Affine> {
        let known = a.known.min(b.known);
        let low = eval::binary(op, ty, a.low, b.low);
        let uniform = |known: u32| a.combine(b, |_, _| Some(0), known, low);
        let both_uniform = a.is_uniform() && b.is_uniform();
        let count = b.as_constant(ty).filter(|&count| count < ty.bits().into()).map(|count| count as u32);
        match (op, count) {
            (Binary::Add | Binary::Sub, _) => {
                Some(a.combine(b, |x, y| Some(ty.signed(eval::binary(op, ty, x? as u64, y? as u64))), known, low))
            }
            (Binary::Mul, _) if b.is_uniform() => Some(a.scaled(ty, b)),
            (Binary::Mul, _) if a.is_uniform() => Some(b.scaled(ty, a)),
            (Binary::Shl, Some(count)) => Some(a.scaled(ty, Affine::constant(ty, 1 << count))),
            (Binary::Shl, None) if b.is_uniform() => Some(a.scaled(ty, Affine { known: 0, low: 0, ..b })),
            (Binary::And | Binary::Or | Binary::Xor, _) => {
                let mask = b.as_constant(ty).filter(|&mask| op == Binary::And && low_bits(mask, a.known) == mask);
                let zeros = if op == Binary::And { a.zeros().max(b.zeros()) } else { 0 };
                let result = uniform(if mask.is_some() { ty.bits() } else { known.max(zeros) });
                if let (Some(mask), false) = (mask, a.may_wrap) {
                    return result.fitted(ty, a.offsets()?.map(|offset| a.low.wrapping_add_signed(offset) & mask));
                }
                let (x, y) = (a.window(known)?, b.window(known)?);
                result.fitted(ty, std::array::from_fn(|lane| eval::binary(op, ty, x[lane], y[lane])))
            }
            (Binary::ShrS | Binary::ShrU, Some(count)) => {
                let lanes = a.window(a.known.min(ty.bits() - 1))?.map(|lane| lane >> count);
                uniform(if a.known == ty.bits() { a.known } else { a.known.saturating_sub(count) }).fitted(ty, lanes)
            }
            _ => both_uniform.then(|| uniform(if known == ty.bits() { known } else { 0 })),
        }
    }

    fn scaled(self, ty: Type, by: Affine) -> Affine {
        let factor = by.as_constant(ty);
        let scale = |stride: Option<i64>, _| match stride? {
            0 => Some(0),
            stride => Some(ty.signed((stride as u64).wrapping_mul(factor?))),
        };
        let known = (self.known + by.zeros()).min(by.known + self.zeros()).min(ty.bits());
        self.combine(by, scale, known, self.low.wrapping_mul(by.low))
    }

    /// Uniform, if every lane compares as the bases do.
    pub fn compare(op: Compare, ty: Type, a: Affine, b: Affine) -> Option<Affine> {
        let bits = a.known.min(b.known).min(ty.bits() - 1);
        let (x, y) = (a.window(bits)?, b.window(bits)?);
        let agrees = |lane: usize| eval::compare(op, ty, x[lane], y[lane]) == eval::compare(op, ty, x[0], y[0]);
        (1..LANES).all(agrees).then(|| a.combine(b, |_, _| Some(0), 0, 0))
    }

    /// For the conversions between integers.
    pub fn resize(self, op: Convert, from: Type, to: Type) -> Option<Affine> {
        let low = eval::convert(op, from, to, self.low);
        let known = if self.known == from.bits() { to.bits() } else { self.known.min(to.bits()) };
        let resized = Affine { known, low: low_bits(low, known), ..self };
        if op == Convert::Truncate {
            // A wrapped lane is off by a multiple of 2^32, which truncation removes.
            return Some(Affine {
                strides: self.strides.map(|s| Some(to.signed(s? as u64))),
                may_wrap: false,
                ..resized
            });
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

    /// `256 * block + 32 * warp + lane`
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
