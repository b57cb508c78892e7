//! Specialises a kernel on its block shape: thread indices become formulas of the warp and the lane, which uniformity
//! analysis can see through.
//!
//! Afterwards [`Special::Warp`] and [`Special::Lane`] are those of a warp of `width` lanes.

use smallvec::smallvec;

use crate::passes::simplify;
use crate::{Axis, Binary, BlockShape, Builder, Function, LANES, Op, Special, Type, Value};

pub fn run(function: &mut Function, shape: BlockShape, width: u32) {
    let is_narrow = width != LANES as u32;
    let width = u64::from(width);
    function.rewrite(|builder, inst| {
        let Op::Special(special) = inst.op else { return None };
        let thread_in_block = |builder: &mut Builder| {
            let warp = builder.special(Special::Warp);
            linear_index(builder, warp, width)
        };
        let value = match (special, shape) {
            (Special::BlockSize(axis), BlockShape::Exact(size)) => {
                builder.constant(Type::B32, size[axis as usize].into())
            }
            (Special::ThreadIndex(axis), BlockShape::Exact(size)) => thread_index(builder, axis as usize, size, width),
            (Special::ThreadIndex(Axis::X), BlockShape::Linear) => thread_in_block(builder),
            (Special::ThreadIndex(_), BlockShape::Linear) => builder.constant(Type::B32, 0),
            (Special::BlockSize(Axis::Y | Axis::Z), BlockShape::Linear) => builder.constant(Type::B32, 1),
            // The program must still see warps of 32 lanes.
            (Special::Lane | Special::Warp, _) if is_narrow => {
                let thread = thread_in_block(builder);
                let op = if special == Special::Lane { Binary::RemU } else { Binary::DivU };
                builder.binary_imm(op, thread, LANES as u64)
            }
            _ => return None,
        };
        Some(smallvec![value])
    });
    simplify::run(function);
}

/// `width * warp + lane`
fn linear_index(builder: &mut Builder, warp: Value, width: u64) -> Value {
    let first = builder.mul_imm(warp, width);
    let mut lane = builder.special(Special::Lane);
    // Uniformity analysis assumes 32 lanes. This makes those that a narrow warp lacks copies of those that it has.
    if width < LANES as u64 {
        lane = builder.and_imm(lane, width - 1);
    }
    builder.add(first, lane)
}

/// `thread / stride % length`, where `stride` is the number of threads from one index along the axis to the next.
/// Wherever whole warps fit, it divides the warp's number instead, which keeps the lanes affine.
fn thread_index(builder: &mut Builder, axis: usize, size: [u32; 3], width: u64) -> Value {
    let product = |sides: &[u32]| sides.iter().map(|&side| u64::from(side)).product::<u64>();
    let stride = product(&size[..axis]);
    let length = u64::from(size[axis]);
    if length == 1 {
        return builder.constant(Type::B32, 0);
    }
    let mut warp = builder.special(Special::Warp);
    let mut needs_remainder = product(&size[axis + 1..]) > 1;
    if needs_remainder && (stride * length) % width == 0 {
        warp = builder.binary_imm(Binary::RemU, warp, stride * length / width);
        needs_remainder = false;
    }
    if stride % width == 0 {
        return builder.binary_imm(Binary::DivU, warp, stride / width);
    }
    let thread = linear_index(builder, warp, width);
    let index = builder.binary_imm(Binary::DivU, thread, stride);
    if needs_remainder { builder.binary_imm(Binary::RemU, index, length) } else { index }
}
