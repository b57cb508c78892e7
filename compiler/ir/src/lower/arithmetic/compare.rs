//! Comparison and selection.

use super::bits::BOOLEAN;
use super::float::{FLOATS, Floats};
use super::operation::{BITS, INTEGERS, Operation};
use crate::expand::terms::{Bits, Real};
use crate::lower::{Result, Ty, invalid, width};
use crate::{Compare, FloatCompare, Type};

/// The signed and the unsigned meaning of each comparison of integers.
pub(super) const INTEGER_ORDERS: &[(&str, [Compare; 2])] = &[
    ("eq", [Compare::Eq; 2]),
    ("ne", [Compare::Ne; 2]),
    ("lt", [Compare::LtS, Compare::LtU]),
    ("le", [Compare::LeS, Compare::LeU]),
    ("gt", [Compare::GtS, Compare::GtU]),
    ("ge", [Compare::GeS, Compare::GeU]),
    ("lo", [Compare::LtU; 2]),
    ("ls", [Compare::LeU; 2]),
    ("hi", [Compare::GtU; 2]),
    ("hs", [Compare::GeU; 2]),
];

const FLOAT_ORDERS: &[(&str, FloatCompare)] = &[
    ("eq", FloatCompare::Eq),
    ("ne", FloatCompare::Ne),
    ("lt", FloatCompare::Lt),
    ("le", FloatCompare::Le),
    ("gt", FloatCompare::Gt),
    ("ge", FloatCompare::Ge),
    ("equ", FloatCompare::EqU),
    ("neu", FloatCompare::NeU),
    ("ltu", FloatCompare::LtU),
    ("leu", FloatCompare::LeU),
    ("gtu", FloatCompare::GtU),
    ("geu", FloatCompare::GeU),
    ("num", FloatCompare::Number),
    ("nan", FloatCompare::Nan),
];

fn number_type(op: &Operation) -> Result<Ty> {
    op.ty_among(&[BITS, INTEGERS, FLOATS])
}

/// Compares operands 1 and 2: one predicate, or one for each half of a pair.
fn comparison<'a>(op: &'a Operation, ty: Ty) -> Result<Vec<Bits<'a>>> {
    let (a, b) = (op.read(1, ty)?, op.read(2, ty)?);
    if !ty.is_float() {
        return Ok(vec![a.compare(op.required(INTEGER_ORDERS)?[usize::from(!ty.is_signed())], b)]);
    }
    let (order, floats) = (op.required(FLOAT_ORDERS)?, Floats::with_flush(op, ty));
    let pairs = floats.elements(a).into_iter().zip(floats.elements(b));
    Ok(pairs.map(|(a, b)| floats.real(a).compare(order, floats.real(b))).collect())
}

/// Gives the function that combines a comparison with the last operand, if the instruction has one.
fn combiner<'a>(op: &'a Operation) -> Result<impl Fn(Bits<'a>) -> Bits<'a>> {
    let boolean = op.choice(BOOLEAN);
    op.expect_operands(3 + usize::from(boolean.is_some()))?;
    let with = boolean.zip(boolean.map(|_| op.read(3, Ty::Pred)).transpose()?);
    Ok(move |holds: Bits<'a>| with.map_or(holds, |(boolean, other)| holds.binary(boolean, other)))
}

pub(super) fn setp(op: &Operation) -> Result<()> {
    let combine = combiner(op)?;
    let holds = comparison(op, number_type(op)?)?;
    op.write_pair(combine(holds[0]), || combine(holds.get(1).copied().unwrap_or_else(|| !holds[0])))
}

pub(super) fn set(op: &Operation) -> Result<()> {
    let (result_ty, combine) = (number_type(op)?, combiner(op)?);
    let holds = comparison(op, number_type(op)?)?;
    let part = match (holds.len(), width(result_ty)) {
        (1, whole) => whole,
        (_, Type::B32) => Type::B16,
        _ => return Err(invalid("its types do not go together")),
    };
    let truth = if result_ty.is_float() { Floats::of(result_ty).format.one() } else { u64::MAX };
    let parts: Vec<Bits> = holds.into_iter().map(|holds| combine(holds).choose(part, truth, 0)).collect();
    op.write(result_ty, Bits::pack(&parts, width(result_ty)))
}

pub(super) fn selp(op: &Operation) -> Result<()> {
    let ty = number_type(op)?;
    let [a, b, condition] = op.sources([ty, ty, Ty::Pred])?;
    op.write(ty, b.unless(condition, a))
}

pub(super) fn slct(op: &Operation) -> Result<()> {
    let (ty, sign_ty) = (number_type(op)?, op.ty(&[Ty::S32, Ty::F32])?);
    let [a, b, c] = op.sources([ty, ty, sign_ty])?;
    let condition = match sign_ty {
        Ty::S32 => c.compare(Compare::GeS, 0),
        _ => Floats::with_flush(op, sign_ty).real(c).ge(0.0),
    };
    op.write(ty, b.unless(condition, a))
}

pub(super) fn testp(op: &Operation) -> Result<()> {
    fn is_subnormal(size: Real) -> Bits {
        size.gt(0.0) & size.lt(size.power_of_two(if size.is_single() { -126 } else { -1022 }))
    }
    let test = op.required::<fn(Real) -> Bits>(&[
        ("finite", |size| size.lt(f32::INFINITY)),
        ("infinite", |size| size.eq(f32::INFINITY)),
        ("number", |size| !size.is_nan()),
        ("notanumber", |size| size.is_nan()),
        // Zero counts as normal.
        ("normal", |size| size.lt(f32::INFINITY) & !is_subnormal(size)),
        ("subnormal", is_subnormal),
    ])?;
    let [a] = op.sources([op.ty(&[Ty::F32, Ty::F64])?])?;
    op.write(Ty::Pred, test(Real(a).abs()))
}
