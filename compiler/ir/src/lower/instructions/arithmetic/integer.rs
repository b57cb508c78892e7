//! Integer arithmetic and carry chains.
//!
//! Index arithmetic becomes the plainest primitives, so that the uniformity analysis sees through it.

use super::instruction::{ArithmeticInst, INTEGER_TYPES, WORD_TYPES};
use crate::legalise::expr::IntExpr;
use crate::lower::error::{Result, unexpected};
use crate::lower::types::{PtxType, ir_type};
use crate::{Binary, Type};

const PACKED_TYPES: &[PtxType] = &[PtxType::U16x2, PtxType::S16x2];

/// Clamps a signed number to the range of an integer of fewer `bits`.
pub(super) fn clamp(x: IntExpr, bits: u64, signed: bool) -> IntExpr {
    let limit = 1u64 << (bits - u64::from(signed));
    let least = if signed { limit.wrapping_neg() } else { 0 };
    x.max_s(least).min_s(limit - 1)
}

pub(super) fn min_op(signed: bool) -> Binary {
    if signed { Binary::MinS } else { Binary::MinU }
}

pub(super) fn max_op(signed: bool) -> Binary {
    if signed { Binary::MaxS } else { Binary::MaxU }
}

/// Reads `packed` as a vector of elements of so many `bits`, and extends element `index` to the whole width.
pub(super) fn extract_element(packed: IntExpr, bits: u64, index: u64, signed: bool) -> IntExpr {
    let width = packed.width();
    if signed {
        (packed << (width - bits * (index + 1))).shr_s(width - bits)
    } else {
        (packed >> (bits * index)) & ((1 << bits) - 1)
    }
}

/// `.sat.s32`
fn saturating<'a>(op: Binary, a: IntExpr<'a>, b: IntExpr<'a>) -> IntExpr<'a> {
    let exact = a.resize_signed(Type::B64).binary(op, b.resize_signed(Type::B64));
    clamp(exact, 32, true).resize(Type::B32)
}

fn has_carry_in(inst: &ArithmeticInst) -> bool {
    matches!(inst.opcode, "addc" | "subc" | "madc")
}

/// `Add` or `Sub` as a link of a carry chain: it takes the carry flag if the opcode says so, and sets it under `.cc`.
///
/// The flag is the adder's own, so after a subtraction it is set where nothing was borrowed.
fn with_carry<'a>(inst: &'a ArithmeticInst, op: Binary, a: IntExpr<'a>, b: IntExpr<'a>) -> IntExpr<'a> {
    // Turns the flag into a carry or borrow, and back.
    let invert_for_sub = |bit: IntExpr<'a>| if op == Binary::Sub { !bit } else { bit };
    let wrapped = |before: IntExpr<'a>, after: IntExpr<'a>| {
        if op == Binary::Sub { after.gt_u(before) } else { after.lt_u(before) }
    };

    let flag_in = has_carry_in(inst).then(|| inst.carry());
    let partial = a.binary(op, b);
    let result = match flag_in {
        Some(flag) => partial.binary(op, invert_for_sub(flag).resize(a.ty())),
        None => partial,
    };
    if inst.take_flag("cc") {
        let mut carry_out = wrapped(a, partial);
        if flag_in.is_some() {
            carry_out = carry_out | wrapped(partial, result);
        }
        inst.set_carry(invert_for_sub(carry_out));
    }
    result
}

/// `add`, `sub`, `addc` and `subc`.
pub(super) fn add_sub(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type_among(&[INTEGER_TYPES, PACKED_TYPES])?;
    let op = if matches!(inst.opcode, "sub" | "subc") { Binary::Sub } else { Binary::Add };
    let [a, b] = inst.sources([ty; 2])?;
    let result = if PACKED_TYPES.contains(&ty) {
        IntExpr::elementwise(&[a, b], Type::B16, |halves| halves[0].binary(op, halves[1]))
    } else if ty == PtxType::S32 && !has_carry_in(inst) && inst.take_flag("sat") {
        saturating(op, a, b)
    } else {
        with_carry(inst, op, a, b)
    };
    inst.write(ty, result)
}

/// Which bits of the full product are the result.
#[derive(Clone, Copy, PartialEq)]
enum ProductPart {
    Low,
    High,
    Wide,
}

/// `mul`, `mad`, `madc`, `mul24` and `mad24`.
pub(super) fn multiply(inst: &ArithmeticInst) -> Result<()> {
    use ProductPart::*;
    let is_24_bit = matches!(inst.opcode, "mul24" | "mad24");
    let has_addend = matches!(inst.opcode, "mad" | "madc" | "mad24");
    let ty = inst.take_type(if is_24_bit { WORD_TYPES } else { INTEGER_TYPES })?;
    let signed = ty.is_signed();
    let part = inst.require_choice(&[("lo", Low), ("hi", High), ("wide", Wide)])?;
    let result_type = match (part, ty.bits()) {
        (Wide, 16) => PtxType::B32,
        (Wide, 32) if !is_24_bit => PtxType::B64,
        (Wide, _) => return Err(unexpected("its types do not go together")),
        _ => ty,
    };
    inst.expect_sources(if has_addend { 3 } else { 2 })?;
    let mut a = inst.read(1, ty)?;
    let mut b = inst.read(2, ty)?;
    if is_24_bit {
        a = low_24_bits(a, signed);
        b = low_24_bits(b, signed);
    }
    let wide_product = |to: Type| a.extend(signed, to) * b.extend(signed, to);
    let product = match part {
        Low => a * b,
        // The upper 32 of the product's 48 bits.
        High if is_24_bit => (wide_product(Type::B64) >> 16).resize(Type::B32),
        High => a.binary(if signed { Binary::MulHighS } else { Binary::MulHighU }, b),
        Wide => wide_product(ir_type(result_type)),
    };
    if !has_addend {
        return inst.write(result_type, product);
    }
    let c = inst.read(3, result_type)?;
    let saturates = part == High && ty == PtxType::S32 && !has_carry_in(inst) && inst.take_flag("sat");
    let sum = if saturates { saturating(Binary::Add, product, c) } else { with_carry(inst, Binary::Add, product, c) };
    inst.write(result_type, sum)
}

fn low_24_bits(word: IntExpr, signed: bool) -> IntExpr {
    if signed { (word << 8).shr_s(8) } else { word & 0xff_ffff }
}

pub(super) fn div_rem(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type(INTEGER_TYPES)?;
    let [a, b] = inst.sources([ty; 2])?;
    let op = match inst.opcode {
        "div" if ty.is_signed() => Binary::DivS,
        "div" => Binary::DivU,
        _ if ty.is_signed() => Binary::RemS,
        _ => Binary::RemU,
    };
    inst.write(ty, a.binary(op, b))
}

pub(super) fn min_max(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type_among(&[INTEGER_TYPES, PACKED_TYPES])?;
    let op = if inst.opcode == "min" { min_op(ty.is_signed()) } else { max_op(ty.is_signed()) };
    let has_relu = ty.is_signed() && inst.take_flag("relu");
    let element_type = if PACKED_TYPES.contains(&ty) { Type::B16 } else { ir_type(ty) };
    let result = IntExpr::elementwise(&inst.sources([ty; 2])?, element_type, |args| {
        let chosen = args[0].binary(op, args[1]);
        if has_relu { chosen.max_s(0) } else { chosen }
    });
    inst.write(ty, result)
}

pub(super) fn abs_neg(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type(&[PtxType::S16, PtxType::S32, PtxType::S64])?;
    let [a] = inst.sources([ty])?;
    inst.write(ty, if inst.opcode == "abs" { a.max_s(-a) } else { -a })
}

/// The sum of `c` and the absolute difference of `a` and `b`.
pub(super) fn sad(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type(INTEGER_TYPES)?;
    let [a, b, c] = inst.sources([ty; 3])?;
    let smaller = a.binary(min_op(ty.is_signed()), b);
    let larger = a.binary(max_op(ty.is_signed()), b);
    inst.write(ty, larger - smaller + c)
}

/// `dp4a` multiplies the four bytes of `a` by those of `b`. `dp2a` multiplies the two halves of `a` by two bytes of `b`.
pub(super) fn dot_product(inst: &ArithmeticInst) -> Result<()> {
    let a_type = inst.take_type(WORD_TYPES)?;
    let b_type = inst.take_type(WORD_TYPES)?;
    let count = if inst.opcode == "dp4a" { 4 } else { 2 };
    let first_byte = if count == 4 { 0 } else { inst.require_choice(&[("lo", 0), ("hi", 2)])? };
    let [a, b, mut sum] = inst.sources([a_type, b_type, PtxType::B32])?;
    for index in 0..count {
        let a_element = extract_element(a, 32 / count, index, a_type.is_signed());
        let b_element = extract_element(b, 8, first_byte + index, b_type.is_signed());
        sum = sum + a_element * b_element;
    }
    inst.write(PtxType::B32, sum)
}
