//! The instructions that compute registers from registers.
//!
//! Their results are the hardware's, as recorded in `tests/sweeps`, also where the PTX manual is silent or differs.

mod bits;
mod compare;
mod convert;
mod float;
mod instruction;
mod integer;
mod video;

pub(super) use float::ROUNDINGS;

use super::definition::{InstructionDef, pure};
use crate::legalise::Approximate;
use crate::lower::error::Result;
use crate::{Binary, Float, Unary};
use instruction::ArithmeticInst;
use video::VideoOp;

/// A list of definitions for each line. `"a" | "b" => f, x;` lowers the instructions `a` and `b` by `f(inst, x)`.
macro_rules! instructions {
    ($($($name:literal)|+ => $lower:path $(, $argument:expr)*;)*) => {
        &[$(instructions!(@each [$($name)+] $lower, ($($argument),*))),*]
    };
    (@each [$($name:literal)+] $lower:path, $arguments:tt) => {
        &[$(pure($name, |cx| instructions!(@call $lower, &ArithmeticInst::new(cx, $name), $arguments))),+]
    };
    (@call $lower:path, $inst:expr, ($($argument:expr),*)) => {
        $lower($inst $(, $argument)*)
    };
}

pub(super) const INSTRUCTIONS: &[&[InstructionDef]] = instructions! {
    "add" => by_type, integer::add_sub, float::arithmetic, Float::Add;
    "sub" => by_type, integer::add_sub, float::arithmetic, Float::Sub;
    "mul" => by_type, integer::multiply, float::arithmetic, Float::Mul;
    "mad" => by_type, integer::multiply, float::arithmetic, Float::Fma;
    "div" => by_type, integer::div_rem, float::div_rcp_sqrt, Float::Div;
    "min" => by_type, integer::min_max, float::min_max, Float::Min;
    "max" => by_type, integer::min_max, float::min_max, Float::Max;
    "abs" => by_type, integer::abs_neg, float::abs_neg, Float::Abs;
    "neg" => by_type, integer::abs_neg, float::abs_neg, Float::Neg;

    "addc" | "subc" => integer::add_sub;
    "madc" | "mul24" | "mad24" => integer::multiply;
    "rem" => integer::div_rem;
    "sad" => integer::sad;
    "dp2a" | "dp4a" => integer::dot_product;

    "fma" => float::arithmetic, Float::Fma;
    "rcp" => float::div_rcp_sqrt, Float::Div;
    "sqrt" => float::div_rcp_sqrt, Float::Sqrt;
    "copysign" => float::copysign;
    "rsqrt" => float::approximate, Approximate::ReciprocalRoot;
    "ex2" => float::approximate, Approximate::Exp2;
    "lg2" => float::approximate, Approximate::Log2;
    "sin" => float::approximate, Approximate::Sin;
    "cos" => float::approximate, Approximate::Cos;
    "tanh" => float::approximate, Approximate::Tanh;

    "and" => bits::logic, Binary::And;
    "or" => bits::logic, Binary::Or;
    "xor" => bits::logic, Binary::Xor;
    "not" => bits::not;
    "cnot" => bits::cnot;
    "lop3" => bits::lop3;
    "shl" | "shr" => bits::shift;
    "shf" => bits::funnel_shift;
    "popc" => bits::count, Unary::CountOnes;
    "clz" => bits::count, Unary::LeadingZeros;
    "brev" => bits::reverse;
    "bfind" => bits::find_most_significant;
    "fns" => bits::find_nth_set;
    "bfe" => bits::extract_field;
    "bfi" => bits::insert_field;
    "bmsk" => bits::field_mask;
    "szext" => bits::extend_field;
    "prmt" => bits::permute;

    "setp" => compare::setp;
    "set" => compare::set;
    "selp" => compare::selp;
    "slct" => compare::slct;
    "testp" => compare::testp;
    "cvt" => convert::cvt;

    "vadd" => video::scalar, VideoOp::Add;
    "vsub" => video::scalar, VideoOp::Sub;
    "vabsdiff" => video::scalar, VideoOp::AbsDiff;
    "vmin" => video::scalar, VideoOp::Min;
    "vmax" => video::scalar, VideoOp::Max;
    "vshl" => video::scalar, VideoOp::ShiftLeft;
    "vshr" => video::scalar, VideoOp::ShiftRight;
    "vset" => video::scalar, VideoOp::Set;
    "vmad" => video::multiply_add;
    "vadd2" | "vadd4" => video::simd, VideoOp::Add;
    "vsub2" | "vsub4" => video::simd, VideoOp::Sub;
    "vavrg2" | "vavrg4" => video::simd, VideoOp::Average;
    "vabsdiff2" | "vabsdiff4" => video::simd, VideoOp::AbsDiff;
    "vmin2" | "vmin4" => video::simd, VideoOp::Min;
    "vmax2" | "vmax4" => video::simd, VideoOp::Max;
    "vset2" | "vset4" => video::simd, VideoOp::Set;
};

/// Lowers an instruction that has both integer and floating-point forms.
fn by_type(
    inst: &ArithmeticInst,
    lower_integer: fn(&ArithmeticInst) -> Result<()>,
    lower_float: fn(&ArithmeticInst, Float) -> Result<()>,
    float_op: Float,
) -> Result<()> {
    if inst.is_float() { lower_float(inst, float_op) } else { lower_integer(inst) }
}
