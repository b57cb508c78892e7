//! The transfer functions: the uniformity of an instruction's results, from that of its arguments.

use cranelift_entity::SecondaryMap;

use super::affine::Affine;
use super::lattice::Uniformity;
use crate::{BasicBlock, Convert, Function, Instruction, Intrinsic, Op, Space, Special, Type, Value, WarpOp};

/// Sets the uniformity of what one basic block of the SIMT fallback uses and computes. Its lanes may have come by any
/// paths, so whatever it did not compute itself is varying.
pub fn uniformity_within_block(
    function: &Function,
    block: BasicBlock,
    uniformity: &mut SecondaryMap<Value, Uniformity>,
) {
    for value in function.uses(block) {
        uniformity[value] = of_constant(function, value).unwrap_or(Uniformity::Varying);
    }
    for inst in function.instructions(block).filter(|inst| !inst.results.is_empty()) {
        let args: Vec<Uniformity> = inst.args.iter().map(|&arg| uniformity[arg]).collect();
        let computed = of_results(function, inst, &args);
        for &result in &inst.results {
            uniformity[result] = computed;
        }
    }
}

/// The uniformity of `value`, if it is a constant.
pub fn of_constant(function: &Function, value: Value) -> Option<Uniformity> {
    function.as_constant(value).map(|bits| Uniformity::Affine(Affine::constant(function.ty(value), bits)))
}

/// The uniformity that all results of the instruction have. None of `args` may be unknown.
pub fn of_results(function: &Function, inst: &Instruction, args: &[Uniformity]) -> Uniformity {
    let ty = function.ty(inst.results[0]);
    let all_uniform = args.iter().all(|arg| arg.is_uniform());
    let any_per_warp = !args.iter().all(|arg| arg.is_block_uniform());
    if let Some(read) = inst.op.effects().per_lane_read() {
        // Without a race, every warp reads the same from the same address between two barriers.
        let per_warp = any_per_warp || read.is_ordered() || read.space == Space::WarpLocal;
        return uniform_if(all_uniform && read.space != Space::Local).per_warp_if(per_warp);
    }
    match (inst.op, args) {
        (Op::Special(special), _) => of_special(special),
        (Op::Binary(op), &[Uniformity::Affine(a), Uniformity::Affine(b)]) if ty != Type::B1 => {
            Affine::binary(op, ty, a, b).into()
        }
        (Op::Compare(op), &[Uniformity::Affine(a), Uniformity::Affine(b)]) => {
            Affine::compare(op, function.ty(inst.args[0]), a, b).into()
        }
        (
            Op::Convert(op @ (Convert::ZeroExtend | Convert::SignExtend | Convert::Truncate)),
            &[Uniformity::Affine(a)],
        ) => a.resize(op, function.ty(inst.args[0]), ty).into(),
        (Op::Select, &[condition, a, b]) if condition.is_uniform() => {
            a.join(b).per_warp_if(!condition.is_block_uniform())
        }
        (Op::ActiveMask | Op::Intrinsic(Intrinsic::GlobalTimer), _) => Uniformity::Affine(Affine::PER_WARP),
        (Op::Warp(WarpOp::Shuffle), &[_, _, lane]) => uniform_if(lane.is_uniform()).per_warp_if(true),
        (Op::Warp(WarpOp::Ballot | WarpOp::Reduce(_)), &[mask, _]) => uniform_if(mask.is_uniform()).per_warp_if(true),
        (op, _) => uniform_if(op.is_pure() && all_uniform).per_warp_if(any_per_warp),
    }
}

pub fn uniform_if(condition: bool) -> Uniformity {
    if condition { Uniformity::Affine(Affine::UNIFORM) } else { Uniformity::Varying }
}

fn of_special(special: Special) -> Uniformity {
    match special {
        // Where the block's shape is known, `specialise` has already put these in terms of the warp and the lane.
        Special::ThreadIndex(_) => Uniformity::Varying,
        Special::Lane => Uniformity::Affine(Affine::LANE),
        Special::Warp => Uniformity::Affine(Affine::PER_WARP),
        Special::LocalBase => Uniformity::Affine(Affine::UNKNOWN_STRIDES),
        _ => Uniformity::Affine(Affine::UNIFORM),
    }
}
