//! Floating-point arithmetic, in every format.
//!
//! Rounding modes and `.ftz` stay on the operations, for [legalisation](crate::expand) to remove after FMA contraction.

use super::instruction::ArithmeticInst;
use crate::legalise::expr::{FloatExpr, IntExpr, IntoExpr};
use crate::legalise::formats::{flush_half, widen};
use crate::legalise::{Approximate, Compound, Format};
use crate::lower::error::Result;
use crate::lower::types::PtxType;
use crate::{Float, FloatCompare, FloatMode, Op, Rounding, Type};

pub(super) const WIDE_FLOAT_TYPES: &[PtxType] = &[PtxType::F32, PtxType::F64];
pub(super) const NARROW_FLOAT_TYPES: &[PtxType] = &[PtxType::F16, PtxType::F16x2, PtxType::BF16, PtxType::BF16x2];

pub(in crate::lower::instructions) const ROUNDINGS: &[(&str, Rounding)] =
    &[("rn", Rounding::Nearest), ("rz", Rounding::Zero), ("rm", Rounding::Down), ("rp", Rounding::Up)];

/// How an instruction reads its floating-point operands, each of which is one element or a packed pair.
#[derive(Clone, Copy)]
pub(super) struct FloatOperands {
    pub format: Format,
    /// `.ftz`
    pub flush: bool,
}

/// The format of a floating-point type's elements.
pub(super) fn element_format(ty: PtxType) -> Format {
    match ty {
        PtxType::F16 | PtxType::F16x2 => Format::F16,
        PtxType::BF16 | PtxType::BF16x2 => Format::BF16,
        PtxType::F64 => Format::F64,
        _ => Format::F32,
    }
}

impl FloatOperands {
    /// Without `.ftz`.
    pub fn of(ty: PtxType) -> FloatOperands {
        FloatOperands { format: element_format(ty), flush: false }
    }

    /// Takes `.ftz` from the instruction, for the formats that have it.
    pub fn take(inst: &ArithmeticInst, ty: PtxType) -> FloatOperands {
        let format = element_format(ty);
        FloatOperands { format, flush: matches!(format, Format::F16 | Format::F32) && inst.take_flag("ftz") }
    }

    pub fn elements(self, operand: IntExpr) -> Vec<IntExpr> {
        operand.unpack(self.format.ty())
    }

    /// One element as an `f32` or `f64`, flushed if the instruction says so.
    pub fn promote(self, element: IntExpr) -> FloatExpr {
        match self.format {
            Format::F16 if self.flush => widen(flush_half(element), self.format),
            Format::F16 | Format::BF16 => widen(element, self.format),
            _ if self.flush => compound(Compound::Flush, &[element]).as_float(),
            _ => element.as_float(),
        }
    }

    /// The way back from [`FloatOperands::promote`], to nearest even.
    pub fn demote(self, x: FloatExpr) -> IntExpr {
        if self.format.is_narrow() {
            convert_format(x.bits(), Format::F32, self.format, FloatMode::PLAIN)
        } else {
            x.bits()
        }
    }

    /// `.sat`: clamps each element to between +0 and 1.
    pub fn saturate(self, x: IntExpr) -> IntExpr {
        IntExpr::elementwise(&[x], self.format.ty(), |args| {
            if !self.format.is_narrow() {
                return compound(Compound::Saturate, args);
            }
            // As unsigned integers, the numbers that are negative or NaN lie beyond infinity.
            let element = args[0];
            element.min_u(self.format.one()).replace_if(element.gt_u(self.format.infinity()), 0)
        })
    }

    /// Applies `op` to each element.
    fn apply<'a>(self, op: Float, mode: FloatMode, args: &[IntExpr<'a>]) -> IntExpr<'a> {
        if self.format.is_narrow() {
            return compound(Compound::Narrow(op, self.format, mode), args);
        }
        IntExpr::elementwise(args, self.format.ty(), |args| IntExpr::apply(Op::Float(op, mode), args, args[0].ty()))
    }

    fn mode(self) -> FloatMode {
        FloatMode { flush: self.flush, ..FloatMode::PLAIN }
    }
}

/// A compound operation whose result has the type of its operands.
pub(super) fn compound<'a>(compound: Compound, args: &[IntExpr<'a>]) -> IntExpr<'a> {
    IntExpr::apply(Op::Compound(compound), args, args[0].ty())
}

pub(super) fn convert_format(x: IntExpr, from: Format, to: Format, mode: FloatMode) -> IntExpr {
    IntExpr::apply(Op::Compound(Compound::Convert { from, to, mode }), &[x], to.ty())
}

/// `.relu`, on 16-bit results. Their NaN is positive, and stays.
pub(super) fn relu(x: IntExpr) -> IntExpr {
    IntExpr::elementwise(&[x], Type::B16, |half| half[0].max_s(0))
}

/// `add`, `sub`, `mul`, `fma` and `mad`.
pub(super) fn arithmetic(inst: &ArithmeticInst, op: Float) -> Result<()> {
    let ty = inst.take_type_among(&[WIDE_FLOAT_TYPES, NARROW_FLOAT_TYPES, &[PtxType::F32x2]])?;
    let operands = FloatOperands::take(inst, ty);
    let is_narrow = operands.format.is_narrow();
    let rounding = inst.take_choice(if is_narrow { &[("rn", Rounding::Nearest)] } else { ROUNDINGS });
    // An instruction that names its rounding must be rounded by itself.
    let contractible = rounding.is_none() && op != Float::Fma && inst.allows_contraction();
    let mode = FloatMode { rounding: rounding.unwrap_or(Rounding::Nearest), flush: operands.flush, contractible };

    let args = if ty == PtxType::F32
        && op != Float::Mul
        && let Some(narrow_type) = inst.take_choice(&[("f16", PtxType::F16), ("bf16", PtxType::BF16)])
    {
        mixed_precision_sources(inst, op.arity(), narrow_type)?
    } else {
        inst.source_list(op.arity(), ty)?
    };
    let mut result = operands.apply(op, mode, &args);
    if inst.take_flag("sat") {
        result = operands.saturate(result);
    } else if is_narrow && inst.take_flag("relu") {
        result = relu(result);
    }
    inst.write(ty, result)
}

/// The sources of `add.f32.f16` and the like, as `f32`. All but the last are of `narrow_type`.
fn mixed_precision_sources<'a>(
    inst: &'a ArithmeticInst,
    count: usize,
    narrow_type: PtxType,
) -> Result<Vec<IntExpr<'a>>> {
    inst.expect_sources(count)?;
    let mut sources = Vec::new();
    for index in 1..count {
        sources.push(widen(inst.read(index, narrow_type)?, element_format(narrow_type)).bits());
    }
    sources.push(inst.read(count, PtxType::F32)?);
    Ok(sources)
}

pub(super) fn abs_neg(inst: &ArithmeticInst, op: Float) -> Result<()> {
    let ty = inst.take_type_among(&[WIDE_FLOAT_TYPES, NARROW_FLOAT_TYPES])?;
    let operands = FloatOperands::take(inst, ty);
    inst.write(ty, operands.apply(op, operands.mode(), &inst.sources([ty])?))
}

pub(super) fn copysign(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type(WIDE_FLOAT_TYPES)?;
    let [sign, magnitude] = inst.sources([ty; 2])?;
    inst.write(ty, (magnitude & !magnitude.sign_bit()) | sign.as_float().sign())
}

/// `min` and `max`, of two operands or, in `f32`, three.
pub(super) fn min_max(inst: &ArithmeticInst, op: Float) -> Result<()> {
    let ty = inst.take_type_among(&[WIDE_FLOAT_TYPES, NARROW_FLOAT_TYPES])?;
    let operands = FloatOperands::take(inst, ty);
    let propagates_nan = inst.take_flag("NaN");
    let xors_signs = inst.take_flag("xorsign");
    let compares_magnitudes = inst.take_flag("abs");
    let count = if ty == PtxType::F32 && inst.source_count() == 3 { 3 } else { 2 };
    let args = inst.source_list(count, ty)?;
    if !(propagates_nan || xors_signs || compares_magnitudes) {
        let result = args[1..].iter().fold(args[0], |a, &b| operands.apply(op, operands.mode(), &[a, b]));
        return inst.write(ty, result);
    }

    let result = IntExpr::elementwise(&args, operands.format.ty(), |elements| {
        let operand = |element| {
            let x = operands.promote(element);
            if compares_magnitudes { x.abs() } else { x }
        };
        let mut chosen = operand(elements[0]);
        for &element in &elements[1..] {
            let next = operand(element);
            chosen = if propagates_nan { propagating_nan(op, chosen, next) } else { chosen.binary(op, next) };
        }
        let result = operands.demote(chosen);
        if !xors_signs {
            return result;
        }
        let sign = (elements[0] ^ elements[1]) & result.sign_bit();
        (result | sign).replace_if(chosen.is_nan(), result)
    });
    inst.write(ty, result)
}

/// `Min` or `Max`, but the canonical `f32` NaN if either operand is a NaN.
fn propagating_nan<'a>(op: Float, a: FloatExpr<'a>, b: FloatExpr<'a>) -> FloatExpr<'a> {
    let chosen = a.binary(op, b);
    let has_nan = a.compare(FloatCompare::Nan, b);
    chosen.replace_if(has_nan, Format::F32.magnitude().typed_like(a.bits()).as_float())
}

pub(super) fn div_rcp_sqrt(inst: &ArithmeticInst, op: Float) -> Result<()> {
    let ty = inst.take_type(WIDE_FLOAT_TYPES)?;
    match (inst.opcode, ty) {
        ("div", PtxType::F32) if inst.take_flag("approx") => return div_approx(inst),
        ("div", PtxType::F32) if inst.take_flag("full") => return approximate_as(inst, ty, Approximate::Quotient),
        ("sqrt", PtxType::F32) if inst.take_flag("approx") => return approximate_as(inst, ty, Approximate::Root),
        ("rcp", _) if inst.take_flag("approx") => return approximate_as(inst, ty, Approximate::Reciprocal),
        _ => {}
    }
    let operands = FloatOperands::take(inst, ty);
    let rounding = inst.require_choice(ROUNDINGS)?;
    let mut args = inst.source_list(if inst.opcode == "div" { 2 } else { 1 }, ty)?;
    if inst.opcode == "rcp" {
        // On `f64` the hardware takes `.ftz`, and ignores it.
        inst.take_flag("ftz");
        args.insert(0, operands.format.one().typed_like(args[0]));
    }
    inst.write(ty, operands.apply(op, FloatMode { rounding, ..operands.mode() }, &args))
}

/// With `.ftz` it is an ordinary product with the reciprocal, which may be contracted like any other.
fn div_approx(inst: &ArithmeticInst) -> Result<()> {
    let operands = FloatOperands::take(inst, PtxType::F32);
    let [a, b] = inst.sources([PtxType::F32; 2])?;
    let quotient = if operands.flush {
        let reciprocal = compound(Compound::Approximate { function: Approximate::Reciprocal, flush: true }, &[b]);
        let mode = FloatMode { contractible: inst.allows_contraction(), ..operands.mode() };
        operands.apply(Float::Mul, mode, &[a, reciprocal])
    } else {
        compound(Compound::Approximate { function: Approximate::FastQuotient, flush: false }, &[a, b])
    };
    inst.write(PtxType::F32, quotient)
}

/// `rsqrt`, `ex2`, `lg2`, `sin`, `cos` and `tanh`.
pub(super) fn approximate(inst: &ArithmeticInst, function: Approximate) -> Result<()> {
    inst.require_flag("approx")?;
    let ty = match function {
        Approximate::ReciprocalRoot => inst.take_type(WIDE_FLOAT_TYPES)?,
        Approximate::Exp2 | Approximate::Tanh => inst.take_type_among(&[&[PtxType::F32], NARROW_FLOAT_TYPES])?,
        _ => inst.take_type(&[PtxType::F32])?,
    };
    approximate_as(inst, ty, function)
}

/// The compound operation does the flushing, so the operands are read without `.ftz`.
fn approximate_as(inst: &ArithmeticInst, ty: PtxType, function: Approximate) -> Result<()> {
    let operands = FloatOperands::of(ty);
    let operation = Compound::Approximate { function, flush: inst.take_flag("ftz") };
    let args = inst.source_list(if function == Approximate::Quotient { 2 } else { 1 }, ty)?;
    let result = IntExpr::elementwise(&args, operands.format.ty(), |elements| {
        let promoted: Vec<IntExpr> = elements.iter().map(|&element| operands.promote(element).bits()).collect();
        operands.demote(compound(operation, &promoted).as_float())
    });
    inst.write(ty, result)
}
