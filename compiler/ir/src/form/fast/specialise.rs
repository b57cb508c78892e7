//! Spells thread indices out in terms of the warp and the lane, from what is known of the block's shape.

use crate::passes::simplify;
use crate::{Axis, Binary, Builder, Function, LANES, Op, Shape, Special, Type, Value};
use smallvec::smallvec;

pub fn run(function: &mut Function, shape: Shape) {
    function.rewrite(|builder, inst| {
        let Op::Special(special) = inst.op else { return None };
        let value = match (special, shape) {
            (Special::BlockSize(axis), Shape::Exact(size)) => builder.constant(Type::B32, size[axis as usize].into()),
            (Special::ThreadIndex(axis), Shape::Exact(size)) => thread_index(builder, axis as usize, size),
            (Special::ThreadIndex(Axis::X), Shape::Linear) => {
                let warp = builder.special(Special::Warp);
                thread_in(builder, warp)
            }
            (Special::ThreadIndex(_), Shape::Linear) => builder.constant(Type::B32, 0),
            (Special::BlockSize(Axis::Y | Axis::Z), Shape::Linear) => builder.constant(Type::B32, 1),
            _ => return None,
        };
        Some(smallvec![value])
    });
    simplify::run(function);
}

/// `32 * warp + lane`
fn thread_in(builder: &mut Builder, warp: Value) -> Value {
    let (first, lane) = (builder.mul_imm(warp, LANES as u64), builder.special(Special::Lane));
    builder.add(first, lane)
}

/// `thread / below % length`, dividing the warp's number instead wherever whole warps fit, as that keeps lanes affine.
fn thread_index(builder: &mut Builder, axis: usize, size: [u32; 3]) -> Value {
    let lanes = LANES as u64;
    let product = |sides: &[u32]| sides.iter().map(|&side| u64::from(side)).product::<u64>();
    let (below, length) = (product(&size[..axis]), u64::from(size[axis]));
    if length == 1 {
        return builder.constant(Type::B32, 0);
    }
    let mut warp = builder.special(Special::Warp);
    let mut wraps = product(&size[axis + 1..]) > 1;
    if wraps && (below * length) % lanes == 0 {
        warp = builder.binary_imm(Binary::RemU, warp, below * length / lanes);
        wraps = false;
    }
    if below % lanes == 0 {
        return builder.binary_imm(Binary::DivU, warp, below / lanes);
    }
    let thread = thread_in(builder, warp);
    let index = builder.binary_imm(Binary::DivU, thread, below);
    if wraps { builder.binary_imm(Binary::RemU, index, length) } else { index }
}
