//! PTX's types, which say how bits are read, beside the IR's, which are only widths.

pub(super) use understudy_ptx::Type as PtxType;

use crate::Type;

/// The IR type that holds a PTX type, or each half of a `.b128`.
pub(super) fn ir_type(ty: PtxType) -> Type {
    Type::with_bits(ty.bits()).unwrap_or(Type::B64)
}

/// How many IR values hold a PTX type: two for `.b128`, and otherwise one.
pub(super) fn ir_value_count(ty: PtxType) -> usize {
    ty.bits().div_ceil(Type::B64.bits()) as usize
}
