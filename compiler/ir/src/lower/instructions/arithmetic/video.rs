//! The video instructions: scalar ones on one byte, half or word of each operand, and SIMD ones on all its halves or
//! bytes.
//!
//! The SIMD ones do what the PTX manual says. The scalar ones have been emulated by `ptxas` since compute capability
//! 7.0, and where noted the emulation departs from the manual. We follow the hardware.

use super::bits::CountMode;
use super::instruction::{ArithmeticInst, WORD_TYPES};
use super::integer::{clamp, extract_element, max_op, min_op};
use crate::legalise::expr::IntExpr;
use crate::lower::error::{Failure, Result, unexpected};
use crate::lower::types::PtxType;
use crate::{Binary, Compare, Type};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum VideoOp {
    Add,
    Sub,
    AbsDiff,
    Min,
    Max,
    Average,
    ShiftLeft,
    ShiftRight,
    Set,
}

/// The operands are extended first, so every comparison is a signed one.
const COMPARISONS: &[(&str, Compare)] = {
    use Compare::*;
    &[("eq", Eq), ("ne", Ne), ("lt", LtS), ("le", LeS), ("gt", GtS), ("ge", GeS)]
};

/// The operation, with the modifiers that all video instructions share.
struct VideoModifiers {
    op: VideoOp,
    d_is_signed: bool,
    a_is_signed: bool,
    b_is_signed: bool,
    /// Only for [`VideoOp::Set`].
    comparison: Compare,
    saturates: bool,
}

impl VideoModifiers {
    fn take(inst: &ArithmeticInst, op: VideoOp) -> Result<VideoModifiers> {
        let take_is_signed = || inst.take_type(WORD_TYPES).map(PtxType::is_signed);
        // `vset` names no type for its destination, which takes that of `a`.
        let is_set = op == VideoOp::Set;
        let d_is_signed = take_is_signed()?;
        let comparison = if is_set { inst.require_choice(COMPARISONS)? } else { Compare::Eq };
        let a_is_signed = if is_set { d_is_signed } else { take_is_signed()? };
        let b_is_signed = take_is_signed()?;
        let saturates = !is_set && inst.take_flag("sat");
        Ok(VideoModifiers { op, d_is_signed, a_is_signed, b_is_signed, comparison, saturates })
    }

    /// The operation, on signed numbers that are wide enough not to overflow.
    fn apply<'a>(&self, a: IntExpr<'a>, b: IntExpr<'a>) -> IntExpr<'a> {
        match self.op {
            VideoOp::Add => a + b,
            VideoOp::Sub => a - b,
            VideoOp::AbsDiff => (a - b).max_s(b - a),
            VideoOp::Min => a.min_s(b),
            VideoOp::Max => a.max_s(b),
            // Halves round away from zero.
            VideoOp::Average => {
                let sum = a + b;
                (sum + 1).replace_if(sum.lt_s(0), sum).shr_s(1)
            }
            VideoOp::ShiftLeft => a << b,
            VideoOp::ShiftRight => a.shr_s(b),
            VideoOp::Set => a.compare(self.comparison, b).resize(a.ty()),
        }
    }
}

/// An operand's selector, such as `.h1` or `.b3210`.
struct VideoSelector {
    /// The size of an element: 8 or 16.
    bits: u64,
    /// Lowest first, which is the reverse of how they are written.
    indices: Vec<u64>,
}

impl VideoSelector {
    /// `words` is the number of words that the indices may reach into.
    fn of_operand(inst: &ArithmeticInst, operand: usize, words: u64) -> Result<Option<VideoSelector>> {
        let Some(text) = inst.selector(operand) else { return Ok(None) };
        let (bits, digits) = match text.split_at_checked(1) {
            Some(("b", digits)) if !digits.is_empty() => (8, digits),
            Some(("h", digits)) if !digits.is_empty() => (16, digits),
            _ => return Err(bad_selector()),
        };
        let element_count = 32 * words / bits;
        let index = |digit: char| digit.to_digit(10).map(u64::from).filter(|&index| index < element_count);
        let indices = digits.chars().rev().map(index).collect::<Option<_>>().ok_or_else(bad_selector)?;
        Ok(Some(VideoSelector { bits, indices }))
    }
}

fn bad_selector() -> Failure {
    unexpected("an operand's selector does not fit it")
}

/// One byte or half of a word.
#[derive(Clone, Copy, PartialEq)]
struct Subword {
    bits: u64,
    index: u64,
}

impl Subword {
    const UPPER_HALF: Subword = Subword { bits: 16, index: 1 };

    /// What an operand of a scalar instruction selects, unless that is the whole word.
    fn of_operand(inst: &ArithmeticInst, operand: usize) -> Result<Option<Subword>> {
        let Some(selector) = VideoSelector::of_operand(inst, operand, 1)? else { return Ok(None) };
        let [index] = selector.indices[..] else { return Err(bad_selector()) };
        Ok(Some(Subword { bits: selector.bits, index }))
    }

    /// `word` with this part of it replaced by the low bits of `new`.
    fn insert<'a>(self, word: IntExpr<'a>, new: IntExpr<'a>) -> IntExpr<'a> {
        let shift = self.bits * self.index;
        let mask = ((1 << self.bits) - 1) << shift;
        (word & !mask) | ((new << shift) & mask)
    }
}

/// What a scalar instruction's source selects, extended to a word.
fn read_selected<'a>(inst: &'a ArithmeticInst, operand: usize, signed: bool) -> Result<IntExpr<'a>> {
    let word = inst.read_whole(operand)?;
    Ok(match Subword::of_operand(inst, operand)? {
        Some(Subword { bits, index }) => extract_element(word, bits, index, signed),
        None => word,
    })
}

/// The result is either combined with `c` by a secondary operation, or merged into the part of `c` that the destination
/// selects, or left as it is.
pub(super) fn scalar(inst: &ArithmeticInst, op: VideoOp) -> Result<()> {
    let modifiers = VideoModifiers::take(inst, op)?;
    let VideoModifiers { d_is_signed, a_is_signed, b_is_signed, saturates, .. } = modifiers;
    let secondary =
        inst.take_choice(&[("add", Binary::Add), ("min", min_op(d_is_signed)), ("max", max_op(d_is_signed))]);
    let destination = Subword::of_operand(inst, 0)?;
    inst.expect_sources(if secondary.is_some() || destination.is_some() { 3 } else { 2 })?;
    let is_shift = matches!(op, VideoOp::ShiftLeft | VideoOp::ShiftRight);
    let a = read_selected(inst, 1, a_is_signed)?;
    let mut b = read_selected(inst, 2, b_is_signed)?;
    if is_shift {
        b = CountMode::take(inst)?.apply(b);
    }
    let mut result = modifiers.apply(a.extend(a_is_signed, Type::B64), b.extend(b_is_signed, Type::B64));

    if saturates {
        // Unlike the manual: a shift saturates from 34 bits and always to a word, a negative number saturates to a
        // subword's largest value, and an unsigned word saturates only at zero.
        result = match destination {
            _ if is_shift => clamp(extract_element(result, 34, 0, true), 32, d_is_signed),
            Some(Subword { bits, .. }) => result.min_u((1 << (bits - u64::from(d_is_signed))) - 1),
            None if d_is_signed => clamp(result, 32, true),
            None => result.max_s(0),
        };
    }
    let word = result.resize(Type::B32);
    let read_c = || inst.read(3, PtxType::B32);
    let result = match (secondary, destination) {
        (None, None) => word,
        // Unlike the manual: the upper half is taken from the result's upper half.
        (None, Some(Subword::UPPER_HALF)) => Subword::UPPER_HALF.insert(read_c()?, word >> 16),
        (None, Some(subword)) => subword.insert(read_c()?, word),
        (Some(secondary), None) => {
            // Unlike the manual: these results are truncated to a signed word first.
            let is_truncated = matches!(op, VideoOp::Add | VideoOp::Sub) || (is_shift && saturates);
            let result = if is_truncated { word.resize_signed(Type::B64) } else { result };
            result.binary(secondary, read_c()?.extend(d_is_signed, Type::B64)).resize(Type::B32)
        }
        (Some(_), Some(_)) => return Err(bad_selector()),
    };
    inst.write_whole(result)
}

/// `vmad`. Unlike the manual, it reads every whole word as signed.
pub(super) fn multiply_add(inst: &ArithmeticInst) -> Result<()> {
    let VideoModifiers { a_is_signed, b_is_signed, saturates, .. } = VideoModifiers::take(inst, VideoOp::Add)?;
    inst.expect_sources(3)?;
    let words = [read_selected(inst, 1, a_is_signed)?, read_selected(inst, 2, b_is_signed)?, inst.read_whole(3)?];
    let [a, b, c] = words.map(|word| word.resize_signed(Type::B64));
    let negates_product = inst.is_negated(1) != inst.is_negated(2);
    let negates_addend = inst.is_negated(3);
    let plus_one = u64::from(inst.take_flag("po"));
    let product = if negates_product { -(a * b) } else { a * b };
    let sum = if negates_addend { product - c } else { product + c };
    let sum = sum + plus_one;

    let is_signed = a_is_signed || b_is_signed || negates_product || negates_addend;
    let shift = inst.take_choice(&[("shr7", 7), ("shr15", 15)]).unwrap_or(0);
    let mut result = if is_signed { sum.shr_s(shift) } else { sum >> shift };
    if saturates {
        result = clamp(result, 32, is_signed);
    }
    inst.write(PtxType::B32, result.resize(Type::B32))
}

/// The instructions whose names end in the number of elements, 2 or 4. The selectors of `a` and `b` each pick from the
/// elements of both. That of `d` says which elements are computed; they are merged into `c`, or with `.add` added to it.
pub(super) fn simd(inst: &ArithmeticInst, op: VideoOp) -> Result<()> {
    let modifiers = VideoModifiers::take(inst, op)?;
    let count = if inst.opcode.ends_with('2') { 2 } else { 4 };
    let bits = 32 / count;
    inst.expect_sources(3)?;
    let computed = match VideoSelector::of_operand(inst, 0, 1)? {
        None => (0..count).collect(),
        Some(mask) if mask.bits == bits => mask.indices,
        Some(_) => return Err(bad_selector()),
    };
    let source_indices = |operand, default_first: u64| match VideoSelector::of_operand(inst, operand, 2)? {
        None => Ok((default_first..default_first + count).collect()),
        Some(selector) if selector.bits == bits && selector.indices.len() as u64 == count => Ok(selector.indices),
        Some(_) => Err(bad_selector()),
    };
    let a_indices: Vec<u64> = source_indices(1, 0)?;
    let b_indices: Vec<u64> = source_indices(2, count)?;
    let words = [inst.read_whole(1)?, inst.read_whole(2)?];
    let element = |index: u64, signed| extract_element(words[(index / count) as usize], bits, index % count, signed);

    let accumulates = inst.take_flag("add");
    let mut result = inst.read(3, PtxType::B32)?;
    for index in computed {
        let a = element(a_indices[index as usize], modifiers.a_is_signed);
        let b = element(b_indices[index as usize], modifiers.b_is_signed);
        let mut value = modifiers.apply(a, b);
        if modifiers.saturates {
            value = clamp(value, bits, modifiers.d_is_signed);
        }
        result = if accumulates { result + value } else { Subword { bits, index }.insert(result, value) };
    }
    inst.write_whole(result)
}
