//! The video instructions, on one part of a word or on all its halves or bytes.
//!
//! The SIMD ones do what the PTX manual says. The scalar ones have been emulated by `ptxas` since compute capability
//! 7.0, and where noted the emulation departs from the manual. We follow the hardware.

use super::bits::count_limit;
use super::compare::INTEGER_ORDERS;
use super::integer::{clamp, element, extremes};
use super::operation::{Operation, WORDS};
use crate::expand::terms::Bits;
use crate::lower::{Problem, Result, Ty, invalid};
use crate::{Binary, Compare, Type};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Video {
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

/// What the modifiers that all of them share say.
struct Head {
    video: Video,
    /// Whether the result, and each of the first two sources, is signed.
    signed: [bool; 3],
    order: Compare,
    saturates: bool,
}

impl Head {
    fn read(op: &Operation, video: Video) -> Result<Head> {
        let signed = || op.ty(WORDS).map(Ty::is_signed);
        let first = signed()?;
        Ok(match video {
            Video::Set => {
                let order = op.required(&INTEGER_ORDERS[..6])?[0];
                Head { video, signed: [first, first, signed()?], order, saturates: false }
            }
            _ => Head { video, signed: [first, signed()?, signed()?], order: Compare::Eq, saturates: op.flag("sat") },
        })
    }

    /// The operation, on signed numbers with room to spare.
    fn apply<'a>(&self, a: Bits<'a>, b: Bits<'a>) -> Bits<'a> {
        match self.video {
            Video::Add => a + b,
            Video::Sub => a - b,
            Video::AbsDiff => (a - b).max_s(b - a),
            Video::Min => a.min_s(b),
            Video::Max => a.max_s(b),
            Video::Average => {
                let sum = a + b;
                (sum + 1).unless(sum.lt_s(0), sum).shr_s(1)
            }
            Video::ShiftLeft => a << b,
            Video::ShiftRight => a.shr_s(b),
            Video::Set => a.compare(self.order, b).resize(a.ty()),
        }
    }
}

/// The elements that an operand's selector names.
struct Selection {
    bits: u64,
    /// Lowest first, which is the reverse of how they are written.
    indices: Vec<u64>,
}

impl Selection {
    /// `words` is the number of words that the indices may reach into.
    fn read(op: &Operation, operand: usize, words: u64) -> Result<Option<Selection>> {
        let Some(selector) = op.selector(operand) else { return Ok(None) };
        let parse = || {
            let (bits, digits) =
                selector.strip_prefix('b').map(|rest| (8, rest)).or(Some(16).zip(selector.strip_prefix('h')))?;
            let index = |digit: char| digit.to_digit(10).map(u64::from).filter(|index| index * bits < 32 * words);
            Some(Selection { bits, indices: digits.chars().rev().map(index).collect::<Option<_>>()? })
        };
        parse().filter(|selection| !selection.indices.is_empty()).map(Some).ok_or_else(bad_selector)
    }

    /// The width and index of the one byte or half word that an operand of a scalar instruction names.
    fn single(op: &Operation, operand: usize) -> Result<Option<(u64, u64)>> {
        match Selection::read(op, operand, 1)? {
            Some(Selection { bits, indices }) if indices.len() == 1 => Ok(Some((bits, indices[0]))),
            Some(_) => Err(bad_selector()),
            None => Ok(None),
        }
    }
}

fn bad_selector() -> Problem {
    invalid("an operand's selector does not fit it")
}

/// A scalar instruction's source, as a word.
fn part<'a>(op: &'a Operation, operand: usize, signed: bool) -> Result<Bits<'a>> {
    let word = op.read_whole(operand)?;
    Ok(Selection::single(op, operand)?.map_or(word, |(bits, index)| element(word, bits, index, signed)))
}

/// `word` with one element replaced by the low bits of `new`.
fn merge<'a>(word: Bits<'a>, bits: u64, index: u64, new: Bits<'a>) -> Bits<'a> {
    let mask = ((1 << bits) - 1) << (bits * index);
    word & !mask | new << (bits * index) & mask
}

pub(super) fn scalar(op: &Operation, video: Video) -> Result<()> {
    let head = Head::read(op, video)?;
    let [signed, a_signed, b_signed] = head.signed;
    let [min, max] = extremes(signed);
    let second = op.choice(&[("add", Binary::Add), ("min", min), ("max", max)]);
    let target = Selection::single(op, 0)?;
    op.expect_operands(3 + usize::from(second.is_some() || target.is_some()))?;
    let shifts = matches!(video, Video::ShiftLeft | Video::ShiftRight);
    let (a, b) = (part(op, 1, a_signed)?, part(op, 2, b_signed)?);
    let b = if shifts { count_limit(op)?(b) } else { b };
    let mut result = head.apply(a.extend(a_signed, Type::B64), b.extend(b_signed, Type::B64));

    // Unlike the manual: a shift saturates from 34 bits and always to a word, a negative number saturates to a part's
    // largest value, and an unsigned word saturates only at zero.
    result = match target {
        _ if !head.saturates => result,
        _ if shifts => clamp(element(result, 34, 0, true), 32, signed),
        Some((bits, _)) => result.min_u((1 << (bits - u64::from(signed))) - 1),
        None if signed => clamp(result, 32, true),
        None => result.max_s(0),
    };
    let word = result.resize(Type::B32);
    let result = match (second, target) {
        (None, None) => word,
        // Unlike the manual: the upper half is taken from the result's upper half.
        (None, Some((16, 1))) => merge(op.read(3, Ty::B32)?, 16, 1, word >> 16),
        (None, Some((bits, index))) => merge(op.read(3, Ty::B32)?, bits, index, word),
        (Some(second), None) => {
            // Unlike the manual: these results are cut to a signed word first.
            let cut = matches!(video, Video::Add | Video::Sub) || shifts && head.saturates;
            let result = if cut { word.extend(true, Type::B64) } else { result };
            result.binary(second, op.read(3, Ty::B32)?.extend(signed, Type::B64)).resize(Type::B32)
        }
        (Some(_), Some(_)) => return Err(bad_selector()),
    };
    op.write_whole(result)
}

/// `vmad`. Unlike the manual, it reads every whole word as signed.
pub(super) fn multiply_add(op: &Operation) -> Result<()> {
    let Head { signed: [_, a_signed, b_signed], saturates, .. } = Head::read(op, Video::Add)?;
    op.expect_operands(4)?;
    let [a, b, c] =
        [part(op, 1, a_signed)?, part(op, 2, b_signed)?, op.read_whole(3)?].map(|x| x.extend(true, Type::B64));
    let (negates_product, negates_addend) = (op.is_negated(1) != op.is_negated(2), op.is_negated(3));
    let product = if negates_product { -(a * b) } else { a * b };
    let sum = if negates_addend { product - c } else { product + c } + u64::from(op.flag("po"));
    let signed = a_signed || b_signed || negates_product || negates_addend;
    let scale = op.choice(&[("shr7", 7), ("shr15", 15)]).unwrap_or(0);
    let scaled = if signed { sum.shr_s(scale) } else { sum >> scale };
    op.write(Ty::B32, if saturates { clamp(scaled, 32, signed) } else { scaled }.resize(Type::B32))
}

/// The instructions whose names end in the number of elements, 2 or 4.
pub(super) fn simd(op: &Operation, video: Video) -> Result<()> {
    let head = Head::read(op, video)?;
    let count = if op.opcode().ends_with('2') { 2 } else { 4 };
    let bits = 32 / count;
    op.expect_operands(4)?;
    let indices = |operand: usize, words: u64, first: u64| match Selection::read(op, operand, words)? {
        None => Ok((first..first + count).collect()),
        Some(selection) if selection.bits == bits && (operand == 0 || selection.indices.len() as u64 == count) => {
            Ok(selection.indices)
        }
        Some(_) => Err(bad_selector()),
    };
    let (written, selected) = (indices(0, 1, 0)?, [indices(1, 2, 0)?, indices(2, 2, count)?]);
    let words = [op.read_whole(1)?, op.read_whole(2)?];
    let accumulates = op.flag("add");
    let mut result = op.read(3, Ty::B32)?;
    for lane in written {
        let [a, b] = [0, 1].map(|source| {
            let index = selected[source][lane as usize];
            element(words[(index / count) as usize], bits, index % count, head.signed[source + 1])
        });
        let value = head.apply(a, b);
        let value = if head.saturates { clamp(value, bits, head.signed[0]) } else { value };
        result = if accumulates { result + value } else { merge(result, bits, lane, value) };
    }
    op.write_whole(result)
}
