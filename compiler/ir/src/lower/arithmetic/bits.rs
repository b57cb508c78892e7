//! Logic, shifts and bit fields.
//!
//! The IR's shifts clamp their count as PTX's do, which takes care of most fields that reach past the top bit. With
//! constant operands, each sequence folds to a few shifts and masks.

use super::operation::{BITS, INTEGERS, Operation, WORDS};
use crate::expand::terms::{Bits, Like};
use crate::lower::{Result, Ty, invalid};
use crate::{Binary, Type, Unary};

const LONG_INTEGERS: &[Ty] = &[Ty::U32, Ty::S32, Ty::U64, Ty::S64];
const LONG_BITS: &[Ty] = &[Ty::B32, Ty::B64];

/// The predicate operations that `setp`, `set` and `lop3` may end with.
pub(super) const BOOLEAN: &[(&str, Binary)] = &[("and", Binary::And), ("or", Binary::Or), ("xor", Binary::Xor)];

/// `count` low bits, or all of them.
fn low_mask(count: Bits) -> Bits {
    !(u64::MAX.like(count) << count)
}

pub(super) fn logic(op: &Operation, binary: Binary) -> Result<()> {
    let ty = op.ty_among(&[&[Ty::Pred], BITS])?;
    let [a, b] = op.sources([ty; 2])?;
    op.write(ty, a.binary(binary, b))
}

pub(super) fn not(op: &Operation) -> Result<()> {
    let ty = op.ty_among(&[&[Ty::Pred], BITS])?;
    let [a] = op.sources([ty])?;
    op.write(ty, !a)
}

pub(super) fn cnot(op: &Operation) -> Result<()> {
    let ty = op.ty(BITS)?;
    let [a] = op.sources([ty])?;
    op.write(ty, a.eq(0).resize(a.ty()))
}

/// The function of `inputs` with this truth table, in which the first input chooses the half.
fn truth_table<'a>(table: u64, inputs: &[Bits<'a>], like: Bits<'a>) -> Bits<'a> {
    let Some((&first, rest)) = inputs.split_first() else { return table.wrapping_neg().like(like) };
    let half = 1 << rest.len();
    let (clear, set) = (table & ((1 << half) - 1), table >> half);
    match (clear, clear ^ set) {
        (_, 0) => truth_table(clear, rest, like),
        (0, _) => first & truth_table(set, rest, like),
        (_, change) => truth_table(clear, rest, like) ^ (first & truth_table(change, rest, like)),
    }
}

pub(super) fn lop3(op: &Operation) -> Result<()> {
    let ty = op.ty(&[Ty::B32])?;
    let boolean = op.choice(&BOOLEAN[..2]);
    op.expect_operands(5 + usize::from(boolean.is_some()))?;
    let inputs = [op.read(1, ty)?, op.read(2, ty)?, op.read(3, ty)?];
    let table = op.read(4, ty)?.as_constant().ok_or_else(|| invalid("its truth table must be a constant"))?;
    let result = truth_table(table & 0xff, &inputs, inputs[0]);
    let Some(boolean) = boolean else { return op.write(ty, result) };
    let predicate = result.ne(0).binary(boolean, op.read(5, Ty::Pred)?);
    op.write_pair(result, || predicate)
}

/// `shl` and `shr`.
pub(super) fn shift(op: &Operation) -> Result<()> {
    let ty = op.ty_among(&[BITS, INTEGERS])?;
    let [a, count] = op.sources([ty, Ty::U32])?;
    let count = if a.ty() == Type::B16 { count.min_u(16) } else { count }.resize(a.ty());
    let result = match op.opcode() {
        "shl" => a << count,
        _ if ty.is_signed() => a.shr_s(count),
        _ => a >> count,
    };
    op.write(ty, result)
}

/// Reads `.clamp` or `.wrap`, and gives what it does to a count of bits in a word.
pub(super) fn count_limit(op: &Operation) -> Result<fn(Bits) -> Bits> {
    op.required::<fn(Bits) -> Bits>(&[("clamp", |count| count.min_u(32)), ("wrap", |count| count & 31)])
}

pub(super) fn funnel_shift(op: &Operation) -> Result<()> {
    let left = op.required(&[("l", true), ("r", false)])?;
    let ty = op.ty(&[Ty::B32])?;
    let [low, high, count] = op.sources([ty; 3])?;
    let count = count_limit(op)?(count);
    let rest = 32.like(count) - count;
    op.write(ty, if left { high << count | low >> rest } else { high << rest | low >> count })
}

/// `popc` and `clz`.
pub(super) fn count(op: &Operation, unary: Unary) -> Result<()> {
    let [a] = op.sources([op.ty(LONG_BITS)?])?;
    op.write(Ty::U32, a.unary(unary).resize(Type::B32))
}

pub(super) fn reverse(op: &Operation) -> Result<()> {
    let ty = op.ty(LONG_BITS)?;
    let [a] = op.sources([ty])?;
    op.write(ty, a.unary(Unary::ReverseBits))
}

pub(super) fn find_top(op: &Operation) -> Result<()> {
    let ty = op.ty(LONG_INTEGERS)?;
    let [a] = op.sources([ty])?;
    let top = a.width() - 1;
    let a = if ty.is_signed() { a ^ a.shr_s(top) } else { a };
    let zeros = a.unary(Unary::LeadingZeros).resize(Type::B32);
    op.write(Ty::U32, if op.flag("shiftamt") { zeros.unless(a.eq(0), u64::MAX) } else { top.like(zeros) - zeros })
}

/// `fns`: the position of the nth set bit, counting up or down from a base.
pub(super) fn find_nth(op: &Operation) -> Result<()> {
    let ty = op.ty(&[Ty::B32])?;
    let [mask, base, offset] = op.sources([ty; 3])?;
    let downwards = offset.lt_s(0);
    let mirror = downwards.choose(Type::B32, 31, 0);
    let reach = offset.eq(0).choose(Type::B32, 1, u64::MAX);
    let candidates = mask.unless(downwards, mask.unary(Unary::ReverseBits)) & reach << (base ^ mirror);
    let wanted = offset.max_s(-offset).binary(Binary::MaxU, 1);
    let too_few = |bits| Bits::unary(bits, Unary::CountOnes).lt_u(wanted);
    let position = [16, 8, 4, 2, 1].into_iter().fold(0.like(mask), |position, step| {
        position.unless(too_few(candidates & low_mask(position + step)), position + step)
    });
    op.write(ty, (position ^ mirror).unless(too_few(candidates), u64::MAX))
}

/// A field's position or length, at the width of the value that holds the field.
fn field_count<'a>(count: Bits<'a>, value: Bits<'a>) -> Bits<'a> {
    if value.ty() == Type::B32 { count & 0xff } else { count.resize(value.ty()) }
}

/// The field's bits that exist, extended with zeros or with the last of them.
fn extract<'a>(a: Bits<'a>, position: Bits<'a>, length: Bits<'a>, signed: bool) -> Bits<'a> {
    if !signed {
        return a >> position & low_mask(length);
    }
    let above = a.width().like(a) - (position + length).min_u(a.width());
    (a << above).shr_s(above + position).unless(length.eq(0), 0)
}

pub(super) fn extract_field(op: &Operation) -> Result<()> {
    let ty = op.ty(LONG_INTEGERS)?;
    let [a, position, length] = op.sources([ty, Ty::U32, Ty::U32])?;
    op.write(ty, extract(a, field_count(position, a), field_count(length, a), ty.is_signed()))
}

pub(super) fn insert_field(op: &Operation) -> Result<()> {
    let ty = op.ty(LONG_BITS)?;
    let [field, base, position, length] = op.sources([ty, ty, Ty::U32, Ty::U32])?;
    let position = field_count(position, base);
    let mask = low_mask(field_count(length, base)) << position;
    op.write(ty, base & !mask | field << position & mask)
}

pub(super) fn field_mask(op: &Operation) -> Result<()> {
    let ty = op.ty(&[Ty::B32])?;
    let [position, length] = op.sources([ty; 2])?.map(count_limit(op)?);
    op.write(ty, low_mask(length) << position)
}

/// `szext`
pub(super) fn extend_field(op: &Operation) -> Result<()> {
    let ty = op.ty(WORDS)?;
    let [a, length] = op.sources([ty, Ty::U32])?;
    op.write(ty, extract(a, 0.like(a), count_limit(op)?(length), ty.is_signed()))
}

/// The four selectors that each of `prmt`'s modes chooses from, the first in the lowest bits.
const PERMUTATIONS: &[(&str, u64)] = &[
    ("f4e", 0x6543_5432_4321_3210),
    ("b4e", 0x0123_7012_6701_5670),
    ("rc8", 0x3333_2222_1111_0000),
    ("ecl", 0x3333_3222_3211_3210),
    ("ecr", 0x3210_2210_1110_0000),
    ("rc16", 0x3232_1010_3232_1010),
];

pub(super) fn permute(op: &Operation) -> Result<()> {
    let ty = op.ty(&[Ty::B32])?;
    let [low, high, mut selector] = op.sources([ty; 3])?;
    if let Some(table) = op.choice(PERMUTATIONS) {
        selector = (selector & 2).ne(0).choose(Type::B32, table >> 32, table) >> ((selector & 1) << 4);
    }
    let byte = |index: u64| {
        let choice = selector >> (4 * index);
        let byte = low.unless((choice & 4).ne(0), high) >> ((choice & 3) << 3);
        (byte.unless((choice & 8).ne(0), (byte << 24).shr_s(31)) & 0xff) << (8 * index)
    };
    op.write(ty, byte(0) | byte(1) | byte(2) | byte(3))
}
