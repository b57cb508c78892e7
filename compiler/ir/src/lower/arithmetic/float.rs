//! Floating-point arithmetic, in every format.
//!
//! Rounding modes and `.ftz` stay on the operations, for [`crate::expand`] to remove once products have fused.

use super::operation::Operation;
use crate::expand::formats::{flush_half, widen};
use crate::expand::terms::{Bits, Like, Real};
use crate::expand::{Approximate, Compound, Format};
use crate::lower::{Result, Ty};
use crate::{Float, FloatCompare, FloatMode, Op, Rounding, Type};

pub(super) const FLOATS: &[Ty] = &[Ty::F32, Ty::F64, Ty::F16, Ty::F16x2, Ty::BF16, Ty::BF16x2];

pub(super) const ROUNDINGS: &[(&str, Rounding)] =
    &[("rn", Rounding::Nearest), ("rz", Rounding::Zero), ("rm", Rounding::Down), ("rp", Rounding::Up)];

/// How an instruction reads its floating-point operands, each of which is one number or a pair.
#[derive(Clone, Copy)]
pub(super) struct Floats {
    pub format: Format,
    pub flush: bool,
}

impl Floats {
    pub fn of(ty: Ty) -> Floats {
        let format = match ty {
            Ty::F16 | Ty::F16x2 => Format::F16,
            Ty::BF16 | Ty::BF16x2 => Format::BF16,
            Ty::F64 => Format::F64,
            _ => Format::F32,
        };
        Floats { format, flush: false }
    }

    /// Takes `.ftz` from the instruction, for the formats that have it.
    pub fn with_flush(op: &Operation, ty: Ty) -> Floats {
        let format = Floats::of(ty).format;
        Floats { format, flush: matches!(format, Format::F16 | Format::F32) && op.flag("ftz") }
    }

    pub fn elements(self, operand: Bits) -> Vec<Bits> {
        operand.unpack(self.format.ty())
    }

    /// One element as an `f32` or `f64`.
    pub fn real(self, element: Bits) -> Real {
        match self.format {
            Format::F16 if self.flush => widen(flush_half(element), self.format),
            Format::F16 | Format::BF16 => widen(element, self.format),
            _ if self.flush => Real(compound(Compound::Flush, &[element])),
            _ => Real(element),
        }
    }

    /// The way back from [`Floats::real`], to nearest even.
    pub fn element(self, real: Real) -> Bits {
        if self.format.is_narrow() { reformat(real.0, Format::F32, self.format, FloatMode::PLAIN) } else { real.0 }
    }

    /// `.sat`
    pub fn saturate(self, x: Bits) -> Bits {
        Bits::each_part(&[x], self.format.ty(), |x| match self.format.is_narrow() {
            // As unsigned numbers, those that are negative or NaN lie beyond infinity.
            true => x[0].min_u(self.format.one()).unless(x[0].gt_u(self.format.infinity()), 0),
            false => compound(Compound::Saturate, x),
        })
    }

    fn apply<'a>(self, op: Float, mode: FloatMode, args: &[Bits<'a>]) -> Bits<'a> {
        if self.format.is_narrow() {
            return compound(Compound::Narrow(op, self.format, mode), args);
        }
        Bits::each_part(args, self.format.ty(), |args| Bits::apply(Op::Float(op, mode), args, args[0].ty()))
    }

    fn mode(self) -> FloatMode {
        FloatMode { flush: self.flush, ..FloatMode::PLAIN }
    }
}

pub(super) fn compound<'a>(compound: Compound, args: &[Bits<'a>]) -> Bits<'a> {
    Bits::apply(Op::Compound(compound), args, args[0].ty())
}

pub(super) fn reformat(x: Bits, from: Format, to: Format, mode: FloatMode) -> Bits {
    Bits::apply(Op::Compound(Compound::Convert { from, to, mode }), &[x], to.ty())
}

/// `.relu`, on 16-bit results. Their NaN is positive, and stays.
pub(super) fn relu(x: Bits) -> Bits {
    Bits::each_part(&[x], Type::B16, |half| half[0].max_s(0))
}

/// `add`, `sub`, `mul`, `fma` and `mad`.
pub(super) fn arithmetic(op: &Operation, float: Float) -> Result<()> {
    let ty = op.ty_among(&[FLOATS, &[Ty::F32x2]])?;
    let floats = Floats::with_flush(op, ty);
    let narrow = floats.format.is_narrow();
    let rounding = op.choice(if narrow { &ROUNDINGS[..1] } else { ROUNDINGS });
    let fusable = rounding.is_none() && float != Float::Fma && op.may_fuse();
    let mode = FloatMode { rounding: rounding.unwrap_or(Rounding::Nearest), flush: floats.flush, fusable };
    let mixed =
        if ty == Ty::F32 && float != Float::Mul { op.choice(&[("f16", Ty::F16), ("bf16", Ty::BF16)]) } else { None };
    let args = match mixed {
        None => op.all_sources(float.arity(), ty)?,
        Some(short) => widened_sources(op, float.arity(), short)?,
    };
    let mut result = floats.apply(float, mode, &args);
    if op.flag("sat") {
        result = floats.saturate(result);
    } else if narrow && op.flag("relu") {
        result = relu(result);
    }
    op.write(ty, result)
}

/// The sources of `add.f32.f16` and its kin, as `f32`. All but the last are of type `short`.
fn widened_sources<'a>(op: &'a Operation, count: usize, short: Ty) -> Result<Vec<Bits<'a>>> {
    op.expect_operands(count + 1)?;
    let widened = (1..count).map(|index| Ok(Floats::of(short).real(op.read(index, short)?).0));
    widened.chain([op.read(count, Ty::F32)]).collect()
}

/// `abs` and `neg`.
pub(super) fn sign(op: &Operation, float: Float) -> Result<()> {
    let ty = op.ty(FLOATS)?;
    let floats = Floats::with_flush(op, ty);
    op.write(ty, floats.apply(float, floats.mode(), &op.sources([ty])?))
}

pub(super) fn copysign(op: &Operation) -> Result<()> {
    let ty = op.ty(&FLOATS[..2])?;
    let [sign, size] = op.sources([ty; 2])?;
    op.write(ty, size & !size.sign_bit() | Real(sign).sign())
}

/// `min` and `max`, of two operands or three.
pub(super) fn extreme(op: &Operation, float: Float) -> Result<()> {
    let ty = op.ty(FLOATS)?;
    let floats = Floats::with_flush(op, ty);
    let (keeps_nan, xor_signs, sizes) = (op.flag("NaN"), op.flag("xorsign"), op.flag("abs"));
    let count = if ty == Ty::F32 && op.operand_count() == 4 { 3 } else { 2 };
    let args = op.all_sources(count, ty)?;
    if !(keeps_nan || xor_signs || sizes) {
        let result = args.into_iter().reduce(|a, b| floats.apply(float, floats.mode(), &[a, b]));
        return op.write(ty, result.expect("there are operands"));
    }
    let result = Bits::each_part(&args, floats.format.ty(), |elements| {
        let reals = elements.iter().map(|&element| floats.real(element)).map(|x| if sizes { x.abs() } else { x });
        let extreme = reals.reduce(|a, b| match keeps_nan {
            true => a.binary(float, b).unless(a.compare(FloatCompare::Nan, b), Real(Format::F32.magnitude().like(a.0))),
            false => a.binary(float, b),
        });
        let extreme = extreme.expect("there are operands");
        let result = floats.element(extreme);
        if xor_signs {
            (result | Real(elements[0] ^ elements[1]).sign()).unless(extreme.is_nan(), result)
        } else {
            result
        }
    });
    op.write(ty, result)
}

/// `div`, `rcp` and `sqrt`.
pub(super) fn divide(op: &Operation, float: Float) -> Result<()> {
    let ty = op.ty(&FLOATS[..2])?;
    match (op.opcode(), ty) {
        ("div", Ty::F32) if op.flag("approx") => return fast_divide(op),
        ("div", Ty::F32) if op.flag("full") => return approximate_as(op, ty, Approximate::Quotient),
        ("sqrt", Ty::F32) if op.flag("approx") => return approximate_as(op, ty, Approximate::Root),
        ("rcp", _) if op.flag("approx") => return approximate_as(op, ty, Approximate::Reciprocal),
        _ => {}
    }
    let (floats, rounding) = (Floats::with_flush(op, ty), op.required(ROUNDINGS)?);
    let mut args = op.all_sources(1 + usize::from(op.opcode() == "div"), ty)?;
    if op.opcode() == "rcp" {
        // On `f64` the hardware takes `.ftz`, and ignores it.
        op.flag("ftz");
        args.insert(0, floats.format.one().like(args[0]));
    }
    op.write(ty, floats.apply(float, FloatMode { rounding, ..floats.mode() }, &args))
}

/// `div.approx`
fn fast_divide(op: &Operation) -> Result<()> {
    let floats = Floats::with_flush(op, Ty::F32);
    let [a, b] = op.sources([Ty::F32; 2])?;
    let approximate = |function, args: &[_]| compound(Compound::Approximate { function, flush: floats.flush }, args);
    let quotient = match floats.flush {
        true => floats.apply(
            Float::Mul,
            FloatMode { fusable: op.may_fuse(), ..floats.mode() },
            &[a, approximate(Approximate::Reciprocal, &[b])],
        ),
        false => approximate(Approximate::FastQuotient, &[a, b]),
    };
    op.write(Ty::F32, quotient)
}

/// `rsqrt`, `ex2`, `lg2`, `sin`, `cos` and `tanh`.
pub(super) fn approximate(op: &Operation, function: Approximate) -> Result<()> {
    op.required(&[("approx", ())])?;
    let ty = match function {
        Approximate::ReciprocalRoot => op.ty(&FLOATS[..2]),
        Approximate::Exp2 | Approximate::Tanh => op.ty_among(&[&FLOATS[..1], &FLOATS[2..]]),
        _ => op.ty(&FLOATS[..1]),
    };
    approximate_as(op, ty?, function)
}

fn approximate_as(op: &Operation, ty: Ty, function: Approximate) -> Result<()> {
    let (floats, flush) = (Floats::of(ty), op.flag("ftz"));
    let args = op.all_sources(1 + usize::from(function == Approximate::Quotient), ty)?;
    let result = Bits::each_part(&args, floats.format.ty(), |elements| {
        let reals: Vec<Bits> = elements.iter().map(|&element| floats.real(element).0).collect();
        floats.element(Real(compound(Compound::Approximate { function, flush }, &reals)))
    });
    op.write(ty, result)
}
