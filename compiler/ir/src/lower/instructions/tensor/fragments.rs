//! What the tensor-core instructions share: the modifiers that describe a fragment, its registers, and the warp
//! collectives that move its elements between lanes.

use crate::lower::context::LoweringContext;
use crate::lower::error::{Result, unexpected};
use crate::lower::types::PtxType;
use crate::matrix::{Element, Fragment, GROUP_LANES, MatrixLayout, MatrixRole};
use crate::{Op, Special, Type, Value, WarpOp};

pub(super) const LAYOUTS: &[(&str, MatrixLayout)] = &[("row", MatrixLayout::Row), ("col", MatrixLayout::Column)];

pub(super) const ELEMENTS: &[(&str, Element)] = {
    use Element::*;
    &[
        ("f16", F16),
        ("bf16", BF16),
        ("tf32", TF32),
        ("e4m3", E4M3),
        ("e5m2", E5M2),
        ("f32", F32),
        ("f64", F64),
        ("s32", S32),
        ("s8", S8),
        ("u8", U8),
        ("s4", S4),
        ("u4", U4),
        ("b1", B1),
    ]
};

/// The member mask of every tensor-core instruction.
const WHOLE_WARP: u32 = u32::MAX;

/// Takes `.sync.aligned` and a modifier such as `.m16n8k16`, and gives `[m, n, k]`.
pub(super) fn take_shape(cx: &mut LoweringContext) -> Result<[u16; 3]> {
    cx.ignore(&["sync", "aligned"]);
    let parse = |name: &str| {
        let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
    };
    cx.take_modifier(parse).ok_or_else(|| unexpected("it needs a shape"))
}

/// Whether `wmma` has this shape for inputs of type `element`.
pub(super) fn is_wmma_shape(shape: [u16; 3], element: Element) -> bool {
    match element {
        Element::F16 | Element::BF16 | Element::S8 | Element::U8 => {
            matches!(shape, [16, 16, 16] | [32, 8, 16] | [8, 32, 16])
        }
        Element::TF32 => shape == [16, 16, 8],
        Element::F64 => shape == [8, 8, 4],
        Element::S4 | Element::U4 => shape == [8, 8, 32],
        Element::B1 => shape == [8, 8, 128],
        _ => false,
    }
}

pub(super) fn register_type(fragment: Fragment) -> PtxType {
    if fragment.element == Element::F64 { PtxType::B64 } else { PtxType::B32 }
}

/// How many registers an operand of `wmma` lists. For an `f16` input that is always eight, and those that the fragment
/// does not need repeat the others.
pub(super) fn wmma_register_count(fragment: Fragment) -> usize {
    if fragment.element == Element::F16 && fragment.role != MatrixRole::C { 8 } else { fragment.registers() }
}

/// The lane's group of four, and its index in that group.
pub(super) fn group_and_index(cx: &mut LoweringContext) -> (Value, Value) {
    let lane = cx.special(Special::Lane);
    let group = cx.shr_u_imm(lane, GROUP_LANES.ilog2().into());
    let index_in_group = cx.and_imm(lane, GROUP_LANES as u64 - 1);
    (group, index_in_group)
}

/// What `value`, of 32 or 64 bits, is in `lane`.
pub(super) fn shuffle(cx: &mut LoweringContext, value: Value, lane: Value) -> Value {
    let mask = cx.b32(WHOLE_WARP);
    let ty = cx.ty(value);
    let mut words = cx.unpack(value, Type::B32);
    for word in &mut words {
        *word = cx.value(Op::Warp(WarpOp::Shuffle), &[mask, *word, lane], Type::B32);
    }
    cx.pack(&words, ty)
}

pub(super) fn sync_warp(cx: &mut LoweringContext) {
    let mask = cx.b32(WHOLE_WARP);
    cx.emit(Op::Warp(WarpOp::Sync), &[mask], &[]);
}
