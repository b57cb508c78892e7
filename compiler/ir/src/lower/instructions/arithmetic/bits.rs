//! Logic, shifts and bit fields.
//!
//! The IR's shifts clamp their count as PTX's do, which takes care of most fields that reach past the top bit. With
//! constant operands, each sequence folds to a few shifts and masks.

use super::instruction::{ArithmeticInst, BIT_TYPES, INTEGER_TYPES, WORD_TYPES};
use crate::legalise::expr::{IntExpr, IntoExpr};
use crate::lower::error::{Result, unexpected};
use crate::lower::types::PtxType;
use crate::{Binary, Type, Unary};

/// The types of at least 32 bits.
const LONG_INTEGER_TYPES: &[PtxType] = &[PtxType::U32, PtxType::S32, PtxType::U64, PtxType::S64];
const LONG_BIT_TYPES: &[PtxType] = &[PtxType::B32, PtxType::B64];

/// The result of a search that finds no bit.
const NOT_FOUND: u64 = u64::MAX;

/// `count` low bits, or all of them.
fn low_mask(count: IntExpr) -> IntExpr {
    !(u64::MAX.typed_like(count) << count)
}

pub(super) fn logic(inst: &ArithmeticInst, op: Binary) -> Result<()> {
    let ty = inst.take_type_among(&[&[PtxType::Pred], BIT_TYPES])?;
    let [a, b] = inst.sources([ty; 2])?;
    inst.write(ty, a.binary(op, b))
}

pub(super) fn not(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type_among(&[&[PtxType::Pred], BIT_TYPES])?;
    let [a] = inst.sources([ty])?;
    inst.write(ty, !a)
}

pub(super) fn cnot(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type(BIT_TYPES)?;
    let [a] = inst.sources([ty])?;
    inst.write(ty, a.eq(0).resize(a.ty()))
}

/// The bitwise function of `inputs` with this truth table, whose upper half is for a first input of 1. It is the
/// positive Davio expansion `f = f0 ^ (x & (f0 ^ f1))`, without the terms that are zero. `like` gives the type.
fn truth_table<'a>(table: u64, inputs: &[IntExpr<'a>], like: IntExpr<'a>) -> IntExpr<'a> {
    let Some((&x, rest)) = inputs.split_first() else {
        return if table == 0 { 0 } else { u64::MAX }.typed_like(like);
    };
    let half_length = 1 << rest.len();
    let f0 = table & ((1 << half_length) - 1);
    let f1 = table >> half_length;
    if f0 == f1 {
        truth_table(f0, rest, like)
    } else if f0 == 0 {
        x & truth_table(f1, rest, like)
    } else {
        truth_table(f0, rest, like) ^ (x & truth_table(f0 ^ f1, rest, like))
    }
}

/// With `.and` or `.or`, it also combines a predicate with whether the result is not zero.
pub(super) fn lop3(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type(&[PtxType::B32])?;
    let bool_op = inst.take_choice(&[("and", Binary::And), ("or", Binary::Or)]);
    inst.expect_sources(if bool_op.is_some() { 5 } else { 4 })?;
    let inputs = [inst.read(1, ty)?, inst.read(2, ty)?, inst.read(3, ty)?];
    let table = inst.read(4, ty)?.as_constant().ok_or_else(|| unexpected("its truth table must be a constant"))?;
    let result = truth_table(table & 0xff, &inputs, inputs[0]);
    let Some(bool_op) = bool_op else { return inst.write(ty, result) };
    let predicate = result.ne(0).binary(bool_op, inst.read(5, PtxType::Pred)?);
    inst.write_pair(result, || predicate)
}

/// `shl` and `shr`.
pub(super) fn shift(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type_among(&[BIT_TYPES, INTEGER_TYPES])?;
    let [a, mut count] = inst.sources([ty, PtxType::U32])?;
    if a.ty() == Type::B16 {
        // Truncating a large count could make it small.
        count = count.min_u(a.width());
    }
    let count = count.resize(a.ty());
    let result = match inst.opcode {
        "shl" => a << count,
        _ if ty.is_signed() => a.shr_s(count),
        _ => a >> count,
    };
    inst.write(ty, result)
}

/// What becomes of a count of bits that exceeds a word.
#[derive(Clone, Copy)]
pub(super) enum CountMode {
    Clamp,
    Wrap,
}

impl CountMode {
    pub fn take(inst: &ArithmeticInst) -> Result<CountMode> {
        inst.require_choice(&[("clamp", CountMode::Clamp), ("wrap", CountMode::Wrap)])
    }

    pub fn apply(self, count: IntExpr) -> IntExpr {
        match self {
            CountMode::Clamp => count.min_u(32),
            CountMode::Wrap => count & 31,
        }
    }
}

pub(super) fn funnel_shift(inst: &ArithmeticInst) -> Result<()> {
    let is_left = inst.require_choice(&[("l", true), ("r", false)])?;
    let ty = inst.take_type(&[PtxType::B32])?;
    let [low, high, count] = inst.sources([ty; 3])?;
    let count = CountMode::take(inst)?.apply(count);
    let rest = 32.typed_like(count) - count;
    inst.write(ty, if is_left { (high << count) | (low >> rest) } else { (high << rest) | (low >> count) })
}

/// `popc` and `clz`.
pub(super) fn count(inst: &ArithmeticInst, op: Unary) -> Result<()> {
    let ty = inst.take_type(LONG_BIT_TYPES)?;
    let [a] = inst.sources([ty])?;
    inst.write(PtxType::U32, a.unary(op).resize(Type::B32))
}

pub(super) fn reverse(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type(LONG_BIT_TYPES)?;
    let [a] = inst.sources([ty])?;
    inst.write(ty, a.unary(Unary::ReverseBits))
}

/// `bfind`: the position of the most significant bit that is not a sign bit, or with `.shiftamt` its distance from the
/// top. Without such a bit, `top - width` wraps to [`NOT_FOUND`] by itself.
pub(super) fn find_most_significant(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type(LONG_INTEGER_TYPES)?;
    let [a] = inst.sources([ty])?;
    let top = a.width() - 1;
    let a = if ty.is_signed() { a ^ a.shr_s(top) } else { a };
    let zeros = a.unary(Unary::LeadingZeros).resize(Type::B32);
    let result =
        if inst.take_flag("shiftamt") { zeros.replace_if(a.eq(0), NOT_FOUND) } else { top.typed_like(zeros) - zeros };
    inst.write(PtxType::U32, result)
}

/// `fns`: the position of the nth set bit from `base`, where `offset` is n and its sign is the direction. An offset of
/// zero tests the base alone.
pub(super) fn find_nth_set(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type(&[PtxType::B32])?;
    let [mask, base, offset] = inst.sources([ty; 3])?;
    // A search downwards is one upwards in the reversed word, where position `p` is `p ^ 31`.
    let is_downwards = offset.lt_s(0);
    let mirror = is_downwards.select_constant(Type::B32, 31, 0);
    let searched = offset.eq(0).select_constant(Type::B32, 1, u64::MAX);
    let oriented = mask.replace_if(is_downwards, mask.unary(Unary::ReverseBits));
    let candidates = oriented & (searched << (base ^ mirror));
    let n = offset.max_s(-offset).max_u(1);
    let has_too_few = |bits| IntExpr::unary(bits, Unary::CountOnes).lt_u(n);
    // A binary search for the highest position below which there are fewer than n candidates.
    let mut position = 0.typed_like(mask);
    for step in [16, 8, 4, 2, 1] {
        position = position.replace_if(has_too_few(candidates & low_mask(position + step)), position + step);
    }
    inst.write(ty, (position ^ mirror).replace_if(has_too_few(candidates), NOT_FOUND))
}

/// A field's position or length, at the width of the `value` that holds the field. The hardware reads only its low byte
/// for a value of 32 bits, and all of it for one of 64.
fn field_operand<'a>(operand: IntExpr<'a>, value: IntExpr<'a>) -> IntExpr<'a> {
    if value.ty() == Type::B32 { operand & 0xff } else { operand.resize(value.ty()) }
}

/// Those bits of the field that lie within `a`, extended with zeros or with the highest of them.
fn extract<'a>(a: IntExpr<'a>, position: IntExpr<'a>, length: IntExpr<'a>, signed: bool) -> IntExpr<'a> {
    if !signed {
        return (a >> position) & low_mask(length);
    }
    let bits_above = a.width().typed_like(a) - (position + length).min_u(a.width());
    (a << bits_above).shr_s(bits_above + position).replace_if(length.eq(0), 0)
}

/// `bfe`
pub(super) fn extract_field(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type(LONG_INTEGER_TYPES)?;
    let [a, position, length] = inst.sources([ty, PtxType::U32, PtxType::U32])?;
    inst.write(ty, extract(a, field_operand(position, a), field_operand(length, a), ty.is_signed()))
}

/// `bfi`
pub(super) fn insert_field(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type(LONG_BIT_TYPES)?;
    let [field, base, position, length] = inst.sources([ty, ty, PtxType::U32, PtxType::U32])?;
    let position = field_operand(position, base);
    let mask = low_mask(field_operand(length, base)) << position;
    inst.write(ty, (base & !mask) | ((field << position) & mask))
}

/// `bmsk`
pub(super) fn field_mask(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type(&[PtxType::B32])?;
    let [position, length] = inst.sources([ty; 2])?;
    let mode = CountMode::take(inst)?;
    let position = mode.apply(position);
    let length = mode.apply(length);
    inst.write(ty, low_mask(length) << position)
}

/// `szext`
pub(super) fn extend_field(inst: &ArithmeticInst) -> Result<()> {
    let ty = inst.take_type(WORD_TYPES)?;
    let [a, length] = inst.sources([ty, PtxType::U32])?;
    let position = 0.typed_like(a);
    let length = CountMode::take(inst)?.apply(length);
    inst.write(ty, extract(a, position, length, ty.is_signed()))
}

/// For each of `prmt`'s modes, the four rows of the manual's table, as 16-bit selectors of the default mode. The row
/// for `c & 3 == 0` is in the lowest bits.
const PERMUTE_MODES: &[(&str, u64)] = &[
    ("f4e", 0x6543_5432_4321_3210),
    ("b4e", 0x0123_7012_6701_5670),
    ("rc8", 0x3333_2222_1111_0000),
    ("ecl", 0x3333_3222_3211_3210),
    ("ecr", 0x3210_2210_1110_0000),
    ("rc16", 0x3232_1010_3232_1010),
];

/// `prmt`. Each nibble of the selector picks one byte of the result out of the eight in `low` and `high`.
pub(super) fn permute(inst: &ArithmeticInst) -> Result<()> {
    const BYTE_IN_WORD: u64 = 0b0011;
    const FROM_HIGH: u64 = 0b0100;
    const REPLICATE_SIGN: u64 = 0b1000;
    let ty = inst.take_type(&[PtxType::B32])?;
    let [low, high, mut selector] = inst.sources([ty; 3])?;
    if let Some(rows) = inst.take_choice(PERMUTE_MODES) {
        let two_rows = (selector & 2).ne(0).select_constant(Type::B32, rows >> 32, rows);
        selector = two_rows >> ((selector & 1) << 4);
    }
    let result_byte = |index: u64| {
        let nibble = selector >> (4 * index);
        let word = low.replace_if((nibble & FROM_HIGH).ne(0), high);
        let byte = word >> ((nibble & BYTE_IN_WORD) << 3);
        let byte = byte.replace_if((nibble & REPLICATE_SIGN).ne(0), (byte << 24).shr_s(31));
        (byte & 0xff) << (8 * index)
    };
    inst.write(ty, result_byte(0) | result_byte(1) | result_byte(2) | result_byte(3))
}
