//! Integer arithmetic and carry chains.
//!
//! Index arithmetic becomes the plainest primitives, so that the address analysis sees through it.

use super::operation::{INTEGERS, Operation, WORDS};
use crate::expand::terms::Bits;
use crate::lower::{Result, Ty, invalid, width};
use crate::{Binary, Type};

const INTEGERS_AND_PAIRS: &[Ty] = &[Ty::U16, Ty::S16, Ty::U32, Ty::S32, Ty::U64, Ty::S64, Ty::U16x2, Ty::S16x2];

/// Applies `operation` to whole values, or to each half of a `.u16x2` or `.s16x2`.
fn on_elements<'a>(ty: Ty, args: &[Bits<'a>], mut operation: impl FnMut(&[Bits<'a>]) -> Bits<'a>) -> Bits<'a> {
    if matches!(ty, Ty::U16x2 | Ty::S16x2) { Bits::each_part(args, Type::B16, operation) } else { operation(args) }
}

/// Clamps a signed number to the range of an integer of fewer `bits`.
pub(super) fn clamp(x: Bits, bits: u64, signed: bool) -> Bits {
    let beyond = 1u64 << (bits - u64::from(signed));
    x.max_s(if signed { beyond.wrapping_neg() } else { 0 }).min_s(beyond - 1)
}

/// The smaller and the larger of two integers, as operations.
pub(super) fn extremes(signed: bool) -> [Binary; 2] {
    if signed { [Binary::MinS, Binary::MaxS] } else { [Binary::MinU, Binary::MaxU] }
}

fn saturating<'a>(op: Binary, a: Bits<'a>, b: Bits<'a>) -> Bits<'a> {
    clamp(a.extend(true, Type::B64).binary(op, b.extend(true, Type::B64)), 32, true).resize(Type::B32)
}

/// Adds, taking the carry flag if the opcode ends in `c` and setting it if the instruction has `.cc`.
///
/// The flag is the adder's own, so after a subtraction it is set where nothing was borrowed.
fn add_in_chain<'a>(op: &'a Operation, a: Bits<'a>, b: Bits<'a>, subtract: bool) -> Bits<'a> {
    let carry = op.opcode().ends_with('c').then(|| op.carry());
    let partial = if subtract { a - b } else { a + b };
    let extra = carry.map(|carry| if subtract { !carry } else { carry }.resize(a.ty()));
    let result = extra.map_or(partial, |extra| if subtract { partial - extra } else { partial + extra });
    if op.flag("cc") {
        let wrapped =
            |before: Bits<'a>, after: Bits<'a>| if subtract { after.gt_u(before) } else { after.lt_u(before) };
        let any = extra.map_or(wrapped(a, partial), |_| wrapped(a, partial) | wrapped(partial, result));
        op.set_carry(if subtract { !any } else { any });
    }
    result
}

/// `add`, `sub`, `addc` and `subc`.
pub(super) fn add(op: &Operation) -> Result<()> {
    let ty = op.ty(INTEGERS_AND_PAIRS)?;
    let subtract = op.opcode().starts_with("sub");
    let binary = if subtract { Binary::Sub } else { Binary::Add };
    let [a, b] = op.sources([ty; 2])?;
    let result = match ty {
        Ty::S32 if op.opcode().len() == 3 && op.flag("sat") => saturating(binary, a, b),
        Ty::U16x2 | Ty::S16x2 => on_elements(ty, &[a, b], |halves| halves[0].binary(binary, halves[1])),
        _ => add_in_chain(op, a, b, subtract),
    };
    op.write(ty, result)
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Low,
    High,
    Wide,
}

/// `mul`, `mad`, `madc`, `mul24` and `mad24`.
pub(super) fn multiply(op: &Operation) -> Result<()> {
    let short = op.opcode().ends_with("24");
    let ty = op.ty(if short { WORDS } else { INTEGERS })?;
    let signed = ty.is_signed();
    let part = op.required(&[("lo", Part::Low), ("hi", Part::High), ("wide", Part::Wide)])?;
    let result_ty = match (part, ty.bits()) {
        (Part::Wide, 16) => Ty::B32,
        (Part::Wide, 32) if !short => Ty::B64,
        (Part::Wide, _) => return Err(invalid("its types do not go together")),
        _ => ty,
    };
    let adds = op.opcode().starts_with("mad");
    op.expect_operands(3 + usize::from(adds))?;
    let [mut a, mut b] = [op.read(1, ty)?, op.read(2, ty)?];
    if short {
        [a, b] = [a, b].map(|x| if signed { (x << 8).shr_s(8) } else { x & 0xff_ffff });
    }
    let wide = |to: Type| a.extend(signed, to) * b.extend(signed, to);
    let product = match part {
        Part::Low => a * b,
        Part::High if short => (wide(Type::B64) >> 16).resize(Type::B32),
        Part::High => a.binary(if signed { Binary::MulHighS } else { Binary::MulHighU }, b),
        Part::Wide => wide(width(result_ty)),
    };
    if !adds {
        return op.write(result_ty, product);
    }
    let c = op.read(3, result_ty)?;
    let saturates = part == Part::High && ty == Ty::S32 && op.opcode() != "madc" && op.flag("sat");
    op.write(
        result_ty,
        if saturates { saturating(Binary::Add, product, c) } else { add_in_chain(op, product, c, false) },
    )
}

/// `div` and `rem`.
pub(super) fn divide(op: &Operation) -> Result<()> {
    let ty = op.ty(INTEGERS)?;
    let [a, b] = op.sources([ty; 2])?;
    let choices = if ty.is_signed() { [Binary::DivS, Binary::RemS] } else { [Binary::DivU, Binary::RemU] };
    op.write(ty, a.binary(choices[usize::from(op.opcode() == "rem")], b))
}

/// `min` and `max`.
pub(super) fn extreme(op: &Operation) -> Result<()> {
    let ty = op.ty(INTEGERS_AND_PAIRS)?;
    let binary = extremes(ty.is_signed())[usize::from(op.opcode() == "max")];
    let relu = ty.is_signed() && op.flag("relu");
    let result = on_elements(ty, &op.sources([ty; 2])?, |args| {
        let extreme = args[0].binary(binary, args[1]);
        if relu { extreme.max_s(0) } else { extreme }
    });
    op.write(ty, result)
}

/// `abs` and `neg`.
pub(super) fn sign(op: &Operation) -> Result<()> {
    let ty = op.ty(&[Ty::S16, Ty::S32, Ty::S64])?;
    let [a] = op.sources([ty])?;
    op.write(ty, if op.opcode() == "abs" { a.max_s(-a) } else { -a })
}

pub(super) fn sad(op: &Operation) -> Result<()> {
    let ty = op.ty(INTEGERS)?;
    let [a, b, c] = op.sources([ty; 3])?;
    let [smaller, larger] = extremes(ty.is_signed()).map(|extreme| a.binary(extreme, b));
    op.write(ty, larger - smaller + c)
}

/// Element `index` of a word's elements of so many `bits`, extended to the word's width.
pub(super) fn element(word: Bits, bits: u64, index: u64, signed: bool) -> Bits {
    let width = word.width();
    if signed {
        (word << (width - bits * (index + 1))).shr_s(width - bits)
    } else {
        word >> (bits * index) & ((1 << bits) - 1)
    }
}

/// `dp4a` and `dp2a`.
pub(super) fn dot_product(op: &Operation) -> Result<()> {
    let (a_ty, b_ty) = (op.ty(WORDS)?, op.ty(WORDS)?);
    let (count, first_byte) = if op.opcode() == "dp4a" { (4, 0) } else { (2, op.required(&[("lo", 0), ("hi", 2)])?) };
    let [a, b, c] = op.sources([a_ty, b_ty, Ty::B32])?;
    let product =
        |index| element(a, 32 / count, index, a_ty.is_signed()) * element(b, 8, first_byte + index, b_ty.is_signed());
    op.write(Ty::B32, (0..count).map(product).fold(c, |sum, product| sum + product))
}
