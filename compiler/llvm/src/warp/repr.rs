//! How a value of the kernel IR is represented for a whole warp.

use understudy_ir::simt::vectorised::LANE_BITS;
use understudy_ir::{Binary, Type};

use crate::builder::{LlvmBuilder, Val, constant_bits};

#[derive(Clone, Copy)]
pub enum ValueRepr<'c> {
    /// An affine or uniform value, in scalars.
    Affine(AffineValue<'c>),
    /// A varying value. A predicate is either a vector or a mask: whichever it was computed as.
    Vector(Val<'c>),
    /// A varying value in the lane vector at this address, to be loaded where it is used.
    InMemory(Val<'c>),
}

impl<'c> ValueRepr<'c> {
    pub fn uniform(llvm: &LlvmBuilder<'c>, scalar: Val<'c>) -> ValueRepr<'c> {
        ValueRepr::Affine(AffineValue::new(scalar, [llvm.int_like(scalar, 0); LANE_BITS]))
    }
}

/// `base + Σ strides[i] * (bit i of the lane)`
#[derive(Clone, Copy)]
pub struct AffineValue<'c> {
    /// The value in lane 0.
    pub base: Val<'c>,
    /// Those that uniformity analysis knows are constants.
    pub strides: [Val<'c>; LANE_BITS],
    /// If the value [may wrap](understudy_ir::simt::vectorised::Affine::may_wrap), whether the base and strides are
    /// right for every lane.
    pub is_exact: Option<Val<'c>>,
    /// For such a value that was reloaded, and so cannot be computed again, the address of the lane vector that has its
    /// lanes when it is not exact.
    pub wrapped_lanes: Option<Val<'c>>,
}

/// The least and the greatest offset of a lane from the base, as 64 bits.
pub struct OffsetRange<'c> {
    pub least: Val<'c>,
    pub greatest: Val<'c>,
}

impl<'c> AffineValue<'c> {
    /// One that cannot have wrapped.
    pub fn new(base: Val<'c>, strides: [Val<'c>; LANE_BITS]) -> AffineValue<'c> {
        AffineValue { base, strides, is_exact: None, wrapped_lanes: None }
    }

    pub fn offset_range(&self, llvm: &LlvmBuilder<'c>) -> OffsetRange<'c> {
        let sum_clamped_by = |clamp: Binary| {
            let mut sum = llvm.i64(0);
            for stride in self.strides {
                let clamped =
                    llvm.integer_operation(clamp, Type::B64, llvm.sign_extend(stride, Type::B64), llvm.i64(0));
                sum = llvm.add(sum, clamped);
            }
            sum
        };
        OffsetRange { least: sum_clamped_by(Binary::MinS), greatest: sum_clamped_by(Binary::MaxS) }
    }

    /// The vector that the base and strides describe.
    pub fn to_vector(self, llvm: &LlvmBuilder<'c>, ty: Type) -> Val<'c> {
        let mut offsets = None;
        for (bit, stride) in self.strides.into_iter().enumerate() {
            if constant_bits(stride) != Some(0) {
                let has_bit = (0..llvm.lanes).map(|lane| if lane >> bit & 1 == 1 { u64::MAX } else { 0 });
                let term = llvm.and(llvm.broadcast(stride), llvm.int_vector(ty, has_bit));
                offsets = Some(offsets.map_or(term, |sum| llvm.add(sum, term)));
            }
        }
        let bases = llvm.broadcast(self.base);
        offsets.map_or(bases, |offsets| llvm.add(bases, offsets))
    }

    /// What the base and strides give for one lane. Neighbouring bits whose strides double take one multiplication.
    pub fn in_lane(&self, llvm: &LlvmBuilder<'c>, ty: Type, lane: Val<'c>) -> Val<'c> {
        let doubles = |&a: &Val<'c>, &b: &Val<'c>| match (constant_bits(a), constant_bits(b)) {
            (Some(a), Some(b)) => (a << 1) & ty.ones() == b,
            _ => false,
        };
        let mut sum = self.base;
        let mut first_bit = 0;
        for strides in self.strides.chunk_by(doubles) {
            if constant_bits(strides[0]) != Some(0) {
                let steps = llvm.and_imm(llvm.shr(lane, llvm.u32(first_bit)), (1 << strides.len()) - 1);
                let steps = if ty < Type::B32 { llvm.truncate(steps, ty) } else { llvm.zero_extend(steps, ty) };
                sum = llvm.add(sum, llvm.mul(steps, strides[0]));
            }
            first_bit += strides.len() as u32;
        }
        sum
    }
}
