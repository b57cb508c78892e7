//! Spells thread indices out in terms of the warp and the lane, from what is known of the block's shape.
//!
//! Afterwards [`Special::Warp`] and [`Special::Lane`] are those of a warp of `width` lanes.

use crate::passes::simplify;
use crate::{Axis, Binary, BlockShape, Builder, Function, LANES, Op, Special, Type, Value};
use smallvec::smallvec;

pub fn run(function: &mut Function, shape: BlockShape, width: u32) {
    let (lanes, is_narrow) = (u64::from(width), width != LANES as u32);
    function.rewrite(|builder, inst| {
        let Op::Special(special) = inst.op else { return None };
        let thread = |builder: &mut Builder| {
            let warp = builder.special(Special::Warp);
            thread_in(builder, warp, lanes)
        };
        let value = match (special, shape) {
            (Special::BlockSize(axis), BlockShape::Exact(size)) => {
                builder.constant(Type::B32, size[axis as usize].into())
            }
            (Special::ThreadIndex(axis), BlockShape::Exact(size)) => thread_index(builder, axis as usize, size, lanes),
            (Special::ThreadIndex(Axis::X), BlockShape::Linear) => thread(builder),
            (Special::ThreadIndex(_), BlockShape::Linear) => builder.constant(Type::B32, 0),
            (Special::BlockSize(Axis::Y | Axis::Z), BlockShape::Linear) => builder.constant(Type::B32, 1),
            (Special::Lane | Special::Warp, _) if is_narrow => {
                let thread = thread(builder);
                builder.binary_imm(
                    if special == Special::Lane { Binary::RemU } else { Binary::DivU },
                    thread,
                    LANES as u64,
                )
            }
            _ => return None,
        };
        Some(smallvec![value])
    });
    simplify::run(function);
}

/// `lanes * warp + lane`
fn thread_in(builder: &mut Builder, warp: Value, lanes: u64) -> Value {
    let (first, lane) = (builder.mul_imm(warp, lanes), builder.special(Special::Lane));
    // The analysis thinks in whole warps. This makes the lanes that a narrow one lacks copies of those that it has.
    let lane = if lanes < LANES as u64 { builder.and_imm(lane, lanes - 1) } else { lane };
    builder.add(first, lane)
}

/// `thread / below % length`, dividing the warp's number instead wherever whole warps fit, as that keeps lanes affine.
fn thread_index(builder: &mut Builder, axis: usize, size: [u32; 3], lanes: u64) -> Value {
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
    let thread = thread_in(builder, warp, lanes);
    let index = builder.binary_imm(Binary::DivU, thread, below);
    if wraps { builder.binary_imm(Binary::RemU, index, length) } else { index }
}
