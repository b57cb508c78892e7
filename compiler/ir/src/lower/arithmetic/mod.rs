//! The instructions that compute registers from registers.
//!
//! Their results are the hardware's, as recorded in `tests/sweeps`, also where the PTX manual is silent or differs.

mod bits;
mod compare;
mod convert;
mod float;
mod integer;
mod operation;
mod video;

use super::{Result, Row};
use crate::expand::Approximate;
use crate::{Binary, Float, Unary};
use operation::Operation;
use video::Video;

/// Rows for instructions, each lowered by a function of the [`Operation`] and of any further arguments.
macro_rules! rows {
    ($($($name:literal)|+ => $lower:path $(, $argument:expr)*;)*) => {
        &[$(rows!(@each [$($name)+] $lower, ($($argument),*))),*]
    };
    (@each [$($name:literal)+] $lower:path, $arguments:tt) => {
        &[$(Row::pure($name, |context| rows!(@call $lower, &Operation::new(context, $name), $arguments))),+]
    };
    (@call $lower:path, $operation:expr, ($($argument:expr),*)) => {
        $lower($operation $(, $argument)*)
    };
}

pub(super) const ROWS: &[&[Row]] = rows! {
    "add" => by_type, integer::add, float::arithmetic, Float::Add;
    "sub" => by_type, integer::add, float::arithmetic, Float::Sub;
    "mul" => by_type, integer::multiply, float::arithmetic, Float::Mul;
    "mad" => by_type, integer::multiply, float::arithmetic, Float::Fma;
    "div" => by_type, integer::divide, float::divide, Float::Div;
    "min" => by_type, integer::extreme, float::extreme, Float::Min;
    "max" => by_type, integer::extreme, float::extreme, Float::Max;
    "abs" => by_type, integer::sign, float::sign, Float::Abs;
    "neg" => by_type, integer::sign, float::sign, Float::Neg;

    "addc" | "subc" => integer::add;
    "madc" | "mul24" | "mad24" => integer::multiply;
    "rem" => integer::divide;
    "sad" => integer::sad;
    "dp2a" | "dp4a" => integer::dot_product;

    "fma" => float::arithmetic, Float::Fma;
    "rcp" => float::divide, Float::Div;
    "sqrt" => float::divide, Float::Sqrt;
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
    "bfind" => bits::find_top;
    "fns" => bits::find_nth;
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

    "vadd" => video::scalar, Video::Add;
    "vsub" => video::scalar, Video::Sub;
    "vabsdiff" => video::scalar, Video::AbsDiff;
    "vmin" => video::scalar, Video::Min;
    "vmax" => video::scalar, Video::Max;
    "vshl" => video::scalar, Video::ShiftLeft;
    "vshr" => video::scalar, Video::ShiftRight;
    "vset" => video::scalar, Video::Set;
    "vmad" => video::multiply_add;
    "vadd2" | "vadd4" => video::simd, Video::Add;
    "vsub2" | "vsub4" => video::simd, Video::Sub;
    "vavrg2" | "vavrg4" => video::simd, Video::Average;
    "vabsdiff2" | "vabsdiff4" => video::simd, Video::AbsDiff;
    "vmin2" | "vmin4" => video::simd, Video::Min;
    "vmax2" | "vmax4" => video::simd, Video::Max;
    "vset2" | "vset4" => video::simd, Video::Set;
};

/// Lowers an instruction that has both integer and floating-point forms.
fn by_type(
    op: &Operation,
    integer: fn(&Operation) -> Result<()>,
    float: fn(&Operation, Float) -> Result<()>,
    meaning: Float,
) -> Result<()> {
    if op.is_float() { float(op, meaning) } else { integer(op) }
}
