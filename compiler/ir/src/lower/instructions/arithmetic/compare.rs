//! Comparison and selection.

use super::float::{FloatOperands, NARROW_FLOAT_TYPES, WIDE_FLOAT_TYPES, element_format};
use super::instruction::{ArithmeticInst, BIT_TYPES, INTEGER_TYPES};
use crate::legalise::expr::{FloatExpr, IntExpr};
use crate::legalise::rounding::{F32_MIN_EXPONENT, F64_MIN_EXPONENT};
use crate::lower::error::{Result, unexpected};
use crate::lower::types::{PtxType, ir_type};
use crate::{Binary, Compare, FloatCompare, Type};

const SIGNED_COMPARISONS: &[(&str, Compare)] = {
    use Compare::*;
    &[
        ("eq", Eq),
        ("ne", Ne),
        ("lt", LtS),
        ("le", LeS),
        ("gt", GtS),
        ("ge", GeS),
        ("lo", LtU),
        ("ls", LeU),
        ("hi", GtU),
        ("hs", GeU),
    ]
};

const FLOAT_COMPARISONS: &[(&str, FloatCompare)] = {
    use FloatCompare::*;
    &[
        ("eq", Eq),
        ("ne", Ne),
        ("lt", Lt),
        ("le", Le),
        ("gt", Gt),
        ("ge", Ge),
        ("equ", EqU),
        ("neu", NeU),
        ("ltu", LtU),
        ("leu", LeU),
        ("gtu", GtU),
        ("geu", GeU),
        ("num", Number),
        ("nan", Nan),
    ]
};

/// What a comparison's modifier means for a type that is not signed.
fn as_unsigned(comparison: Compare) -> Compare {
    match comparison {
        Compare::LtS => Compare::LtU,
        Compare::LeS => Compare::LeU,
        Compare::GtS => Compare::GtU,
        Compare::GeS => Compare::GeU,
        other => other,
    }
}

fn take_number_type(inst: &ArithmeticInst) -> Result<PtxType> {
    inst.take_type_among(&[BIT_TYPES, INTEGER_TYPES, WIDE_FLOAT_TYPES, NARROW_FLOAT_TYPES])
}

/// Compares the first two sources: one predicate, or one for each half of a packed pair.
fn compare_sources<'a>(inst: &'a ArithmeticInst) -> Result<Vec<IntExpr<'a>>> {
    let ty = take_number_type(inst)?;
    let a = inst.read(1, ty)?;
    let b = inst.read(2, ty)?;
    if !ty.is_float() {
        let comparison = inst.require_choice(SIGNED_COMPARISONS)?;
        return Ok(vec![a.compare(if ty.is_signed() { comparison } else { as_unsigned(comparison) }, b)]);
    }
    let comparison = inst.require_choice(FLOAT_COMPARISONS)?;
    let operands = FloatOperands::take(inst, ty);
    let pairs = operands.elements(a).into_iter().zip(operands.elements(b));
    Ok(pairs.map(|(a, b)| operands.promote(a).compare(comparison, operands.promote(b))).collect())
}

/// The manual's `BoolOp`: an operation and a predicate, with which `setp` and `set` may combine each comparison.
#[derive(Clone, Copy)]
struct BoolOp<'a>(Option<(Binary, IntExpr<'a>)>);

impl<'a> BoolOp<'a> {
    /// Also checks the number of operands, which depends on it.
    fn take(inst: &'a ArithmeticInst) -> Result<BoolOp<'a>> {
        let Some(op) = inst.take_choice(&[("and", Binary::And), ("or", Binary::Or), ("xor", Binary::Xor)]) else {
            inst.expect_sources(2)?;
            return Ok(BoolOp(None));
        };
        inst.expect_sources(3)?;
        Ok(BoolOp(Some((op, inst.read(3, PtxType::Pred)?))))
    }

    fn apply(self, comparison: IntExpr<'a>) -> IntExpr<'a> {
        match self.0 {
            Some((op, predicate)) => comparison.binary(op, predicate),
            None => comparison,
        }
    }
}

/// A second destination gets the comparison of the upper halves of packed pairs, and otherwise the complement.
pub(super) fn setp(inst: &ArithmeticInst) -> Result<()> {
    let bool_op = BoolOp::take(inst)?;
    let comparisons = compare_sources(inst)?;
    let second = || comparisons.get(1).copied().unwrap_or_else(|| !comparisons[0]);
    inst.write_pair(bool_op.apply(comparisons[0]), || bool_op.apply(second()))
}

/// True is 1.0 in a floating-point destination, and all ones in any other.
pub(super) fn set(inst: &ArithmeticInst) -> Result<()> {
    let result_type = take_number_type(inst)?;
    let bool_op = BoolOp::take(inst)?;
    let comparisons = compare_sources(inst)?;
    let element_type = match (comparisons.len(), ir_type(result_type)) {
        (1, whole) => whole,
        (_, Type::B32) => Type::B16,
        _ => return Err(unexpected("its types do not go together")),
    };
    let true_bits = if result_type.is_float() { element_format(result_type).one() } else { u64::MAX };
    let element = |comparison| bool_op.apply(comparison).select_constant(element_type, true_bits, 0);
    let elements: Vec<IntExpr> = comparisons.into_iter().map(element).collect();
    inst.write(result_type, IntExpr::pack(&elements, ir_type(result_type)))
}

pub(super) fn selp(inst: &ArithmeticInst) -> Result<()> {
    let ty = take_number_type(inst)?;
    let [a, b, condition] = inst.sources([ty, ty, PtxType::Pred])?;
    inst.write(ty, b.replace_if(condition, a))
}

/// `c >= 0 ? a : b`
pub(super) fn slct(inst: &ArithmeticInst) -> Result<()> {
    let ty = take_number_type(inst)?;
    let c_type = inst.take_type(&[PtxType::S32, PtxType::F32])?;
    let [a, b, c] = inst.sources([ty, ty, c_type])?;
    let condition = match c_type {
        PtxType::S32 => c.compare(Compare::GeS, 0),
        _ => FloatOperands::take(inst, c_type).promote(c).ge(0.0),
    };
    inst.write(ty, b.replace_if(condition, a))
}

pub(super) fn testp(inst: &ArithmeticInst) -> Result<()> {
    let test = inst.require_choice::<fn(FloatExpr) -> IntExpr>(&[
        ("finite", |magnitude| magnitude.lt(f32::INFINITY)),
        ("infinite", |magnitude| magnitude.eq(f32::INFINITY)),
        ("number", |magnitude| !magnitude.is_nan()),
        ("notanumber", |magnitude| magnitude.is_nan()),
        // Zero counts as normal.
        ("normal", |magnitude| magnitude.lt(f32::INFINITY) & !is_subnormal(magnitude)),
        ("subnormal", is_subnormal),
    ])?;
    let ty = inst.take_type(WIDE_FLOAT_TYPES)?;
    let [a] = inst.sources([ty])?;
    inst.write(PtxType::Pred, test(a.as_float().abs()))
}

fn is_subnormal(magnitude: FloatExpr) -> IntExpr {
    let min_exponent = if magnitude.is_f32() { F32_MIN_EXPONENT } else { F64_MIN_EXPONENT };
    magnitude.gt(0.0) & magnitude.lt(magnitude.power_of_two(min_exponent))
}
