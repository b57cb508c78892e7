//! Tensor-core instructions. [`crate::matrix`] says which lane holds what.

mod multiply;
mod transfer;

use super::{Context, Result, Row, Ty, invalid};
use crate::matrix::{Element, Fragment, Major, Role};
use crate::{Op, Special, Value, WarpOp};

pub(super) const ROWS: &[&[Row]] = &[multiply::ROWS, transfer::ROWS];

const MAJORS: &[(&str, Major)] = &[("row", Major::Row), ("col", Major::Column)];

const ELEMENTS: &[(&str, Element)] = {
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

/// Takes a modifier such as `.m16n8k16`.
fn shape(cx: &mut Context) -> Result<[u16; 3]> {
    cx.ignore(&["sync", "aligned"]);
    let read = |name: &str| {
        let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
    };
    cx.take(read).ok_or_else(|| invalid("it needs a shape"))
}

/// Whether `wmma` has this shape for inputs of type `element`.
fn is_wmma_shape(shape: [u16; 3], element: Element) -> bool {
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

fn register_type(fragment: Fragment) -> Ty {
    if fragment.element == Element::F64 { Ty::B64 } else { Ty::B32 }
}

/// `wmma` always names eight registers for an `f16` input. Those that the matrix does not need repeat the others.
fn wmma_registers(fragment: Fragment) -> usize {
    if fragment.element == Element::F16 && fragment.role != Role::C { 8 } else { fragment.registers() }
}

impl Context<'_, '_> {
    /// A lane's group of four, and its place in it.
    fn group_and_place(&mut self) -> (Value, Value) {
        let lane = self.special(Special::Lane);
        (self.shr_u_imm(lane, 2), self.and_imm(lane, 3))
    }

    /// The value that lane `lane` has, once the whole warp is here.
    fn fetch(&mut self, value: Value, lane: Value) -> Value {
        let (all, ty) = (self.b32(u32::MAX), self.ty(value));
        let mut words = self.unpack(value, crate::Type::B32);
        for word in &mut words {
            *word = self.value(Op::Warp(WarpOp::Shuffle), &[all, *word, lane], crate::Type::B32);
        }
        self.pack(&words, ty)
    }

    fn gather_warp(&mut self) {
        let all = self.b32(u32::MAX);
        self.emit(Op::Warp(WarpOp::Sync), &[all], &[]);
    }
}
