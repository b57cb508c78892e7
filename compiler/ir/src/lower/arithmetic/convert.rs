//! `cvt`, between every pair of types.

use super::float::{Floats, ROUNDINGS, compound, reformat, relu};
use super::integer::clamp;
use super::operation::Operation;
use crate::expand::formats::widen;
use crate::expand::rounding::Nearest;
use crate::expand::terms::{Bits, Real};
use crate::expand::{Compound, Format};
use crate::lower::{Result, Ty, invalid, width};
use crate::{Convert, Float, FloatMode, Rounding, Type};

#[rustfmt::skip]
const TYPES: &[Ty] = &[
    Ty::U8, Ty::S8, Ty::U16, Ty::S16, Ty::U32, Ty::S32, Ty::U64, Ty::S64,
    Ty::F16, Ty::BF16, Ty::F32, Ty::F64,
    Ty::F16x2, Ty::BF16x2, Ty::TF32, Ty::E4M3x2, Ty::E5M2x2,
];
const SCALARS: usize = 12;

const TO_WHOLE: &[(&str, Float)] =
    &[("rni", Float::RoundEven), ("rzi", Float::Trunc), ("rmi", Float::Floor), ("rpi", Float::Ceil)];

pub(super) fn cvt(op: &Operation) -> Result<()> {
    if op.flag("pack") {
        return pack_integers(op);
    }
    let (to, from) = (op.ty(TYPES)?, op.ty(TYPES)?);
    let result = match (to, from) {
        (Ty::F16x2 | Ty::BF16x2, Ty::F32) => {
            let [high, low] = op.sources([from; 2])?.map(between_floats(op, from, to)?);
            Bits::pack(&[low, high], Type::B32)
        }
        (Ty::E4M3x2 | Ty::E5M2x2, Ty::F32 | Ty::F16x2) => to_bytes(op, from, to)?,
        (Ty::F16x2, Ty::E4M3x2 | Ty::E5M2x2) => from_bytes(op, from)?,
        (Ty::TF32, Ty::F32) => to_tensor_float(op)?,
        _ if !TYPES[..SCALARS].contains(&to) || !TYPES[..SCALARS].contains(&from) => {
            return Err(invalid("its types do not go together"));
        }
        _ => {
            let [a] = op.sources([from])?;
            match (from.is_float(), to.is_float()) {
                (false, false) => between_integers(op, a, from, to),
                (false, true) => integer_to_float(op, a, from, to)?,
                (true, false) => float_to_integer(op, a, from, to)?,
                (true, true) => between_floats(op, from, to)?(a),
            }
        }
    };
    op.write(to, result)
}

fn largest(ty: Ty) -> u64 {
    width(ty).ones() >> u32::from(ty.is_signed())
}

fn between_integers<'a>(op: &Operation, mut a: Bits<'a>, from: Ty, to: Ty) -> Bits<'a> {
    if op.flag("sat") {
        if from.is_signed() && (!to.is_signed() || to.bits() < from.bits()) {
            a = a.max_s(if to.is_signed() { !largest(to) } else { 0 });
        }
        if largest(to) < largest(from) {
            a = if from.is_signed() { a.min_s(largest(to)) } else { a.min_u(largest(to)) };
        }
    }
    a.extend(from.is_signed(), width(to))
}

fn integer_to_float<'a>(op: &Operation, a: Bits<'a>, from: Ty, to: Ty) -> Result<Bits<'a>> {
    let (rounding, floats) = (op.required(ROUNDINGS)?, Floats::with_flush(op, to));
    // A short integer fits a signed word, whose conversion every CPU has.
    let signed = from.is_signed() || from.bits() < 32;
    let a = a.extend(from.is_signed(), a.ty().max(Type::B32));
    let nearest = Nearest::from_integer(a, signed, width(to).max(Type::B32));
    let result = match floats.format {
        Format::F32 | Format::F64 => nearest.round(rounding),
        narrow => reformat(nearest.round_to_odd(), Format::F32, narrow, FloatMode { rounding, ..FloatMode::PLAIN }),
    };
    Ok(if op.flag("sat") { floats.saturate(result) } else { result })
}

fn float_to_integer<'a>(op: &Operation, a: Bits<'a>, from: Ty, to: Ty) -> Result<Bits<'a>> {
    // It saturates whether it says so or not.
    op.flag("sat");
    let whole = op.required(TO_WHOLE)?;
    let floats = Floats::with_flush(op, from);
    // Flushing changes only what rounds away from zero.
    let real = Floats { flush: floats.flush && matches!(whole, Float::Floor | Float::Ceil), ..floats }.real(a);
    let rounded = if whole == Float::Trunc { real } else { real.unary(whole) };
    let result = match width(to) {
        ty @ (Type::B8 | Type::B16) => {
            clamp(rounded.0.convert(Convert::FloatToSigned, Type::B32), to.bits().into(), to.is_signed()).resize(ty)
        }
        ty => rounded.0.convert(if to.is_signed() { Convert::FloatToSigned } else { Convert::FloatToUnsigned }, ty),
    };
    // Where either side has 64 bits, the hardware turns NaN into the top bit alone, not into 0.
    Ok(if from == Ty::F64 || to.bits() == 64 { result.unless(real.is_nan(), result.sign_bit()) } else { result })
}

/// Gives the function that converts one number. `to` may name a pair.
fn between_floats<'a>(op: &Operation, from: Ty, to: Ty) -> Result<impl Fn(Bits<'a>) -> Bits<'a>> {
    let (source, target, flush) = (Floats::of(from), Floats::of(to), op.flag("ftz"));
    let (whole, rounding) = if from == to { (op.choice(TO_WHOLE), None) } else { (None, op.choice(ROUNDINGS)) };
    if rounding.is_none() && target.format.ty() < source.format.ty() {
        return Err(invalid("it needs a rounding mode"));
    }
    let mode = FloatMode { rounding: rounding.unwrap_or(Rounding::Nearest), flush, fusable: false };
    let [saturates, stays_finite, rectifies] = [
        op.flag("sat"),
        target.format.is_narrow() && op.flag("satfinite"),
        target.format.is_narrow() && op.flag("relu"),
    ];
    // On the way to `f16` the hardware ignores `.ftz`.
    let flushes_source = flush && from == Ty::F32 && target.format != Format::F16;
    let flushes_result = flush && (from, to) == (Ty::BF16, Ty::F32);
    Ok(move |a: Bits<'a>| {
        let a = if flushes_source { compound(Compound::Flush, &[a]) } else { a };
        let mut result = match whole {
            _ if from != to => reformat(a, source.format, target.format, mode),
            // Not every CPU's rounding to a whole number quietens a NaN.
            Some(whole) if to == Ty::F64 => Real(a).unary(whole).0.unless(Real(a).is_nan(), a | 1 << 51),
            Some(whole) => target.element(source.real(a).unary(whole)),
            None => target.element(source.real(a)),
        };
        if flushes_result {
            result = compound(Compound::Flush, &[result]);
        }
        if saturates {
            result = target.saturate(result);
        }
        if stays_finite {
            result = result.unless((result & target.format.magnitude()).eq(target.format.infinity()), result - 1);
        }
        if rectifies { relu(result) } else { result }
    })
}

/// Drops the low `bits` of a magnitude, to nearest even.
fn shorten(magnitude: Bits, bits: u64) -> Bits {
    (magnitude + (magnitude >> bits & 1) + ((1 << (bits - 1)) - 1)) >> bits
}

fn to_tensor_float<'a>(op: &'a Operation) -> Result<Bits<'a>> {
    const DROPPED: u64 = 13;
    const STEP: u64 = 1 << DROPPED;
    let [a] = op.sources([Ty::F32])?;
    let is_finite = |x: Bits<'a>| (x & Format::F32.infinity()).ne(Format::F32.infinity());
    let held_finite = |x: Bits<'a>| if op.flag("satfinite") { (x - STEP).unless(is_finite(x), x) } else { x };
    if op.flag("rna") {
        // This one, alone, treats a NaN as it does an infinity.
        return Ok(held_finite(a.unless(is_finite(a), a + STEP / 2) & !(STEP - 1)));
    }
    let nearest = op.required(&ROUNDINGS[..2])? == Rounding::Nearest;
    let result = held_finite(if nearest { shorten(a, DROPPED) } else { a >> DROPPED } << DROPPED);
    let result = if op.flag("relu") { result.max_s(0) } else { result };
    Ok(result.unless(Real(a).is_nan(), Format::F32.magnitude() & !(STEP - 1)))
}

/// To a pair of 8-bit floats, which always saturates.
fn to_bytes<'a>(op: &'a Operation, from: Ty, to: Ty) -> Result<Bits<'a>> {
    op.required(&ROUNDINGS[..1])?;
    op.required(&[("satfinite", ())])?;
    let (fraction, bias, largest) = if to == Ty::E4M3x2 { (3, 7, 448.0) } else { (2, 15, 57344.0) };
    let numbers = match from {
        Ty::F32 => op.sources([from; 2])?.into_iter().rev().map(Real).collect::<Vec<_>>(),
        _ => op.sources([from])?[0].unpack(Type::B16).into_iter().map(|half| widen(half, Format::F16)).collect(),
    };
    let relu = op.flag("relu");
    let byte = |x: Real<'a>| {
        let size = x.abs().at_most(largest);
        let normal = shorten(size.0 - ((127 - bias as u64) << 23), 23 - fraction as u64);
        // Adding a number whose last bit is worth the smallest subnormal rounds there, and leaves the count in its bits.
        let subnormal = (size + size.power_of_two(24 - bias - fraction)).0 & 0xff;
        let byte = normal.unless(size.lt(size.power_of_two(1 - bias)), subnormal) | x.sign() >> 24;
        if relu { byte.unless(x.0.lt_s(0), 0) } else { byte }.unless(x.is_nan(), 0x7f).resize(Type::B8)
    };
    Ok(Bits::pack(&[byte(numbers[0]), byte(numbers[1])], Type::B16))
}

/// From a pair of 8-bit floats to a pair of halves, exactly.
fn from_bytes<'a>(op: &'a Operation, from: Ty) -> Result<Bits<'a>> {
    op.required(&ROUNDINGS[..1])?;
    let half = |byte: Bits<'a>| {
        let bits = byte.resize(Type::B16) << 8;
        let real = match from {
            Ty::E5M2x2 => widen(bits, Format::F16),
            _ => {
                let scaled = widen(bits.shr_s(1) & 0xbfff, Format::F16) * 256.0;
                scaled.unless((byte & 0x7f).eq(0x7f), f32::NAN)
            }
        };
        Floats::of(Ty::F16).element(real)
    };
    let halves: Vec<Bits> = op.sources([from])?[0].unpack(Type::B8).into_iter().map(half).collect();
    let pair = Bits::pack(&halves, Type::B32);
    Ok(if op.flag("relu") { relu(pair) } else { pair })
}

/// `cvt.pack`: saturates two integers and shifts them into a word.
fn pack_integers(op: &Operation) -> Result<()> {
    const ELEMENTS: &[(&str, (u64, bool))] = &[
        ("u16", (16, false)),
        ("s16", (16, true)),
        ("u8", (8, false)),
        ("s8", (8, true)),
        ("u4", (4, false)),
        ("s4", (4, true)),
        ("u2", (2, false)),
        ("s2", (2, true)),
    ];
    op.required(&[("sat", ())])?;
    let (bits, signed) = op.required(ELEMENTS)?;
    let ty = op.ty(&[Ty::S32])?;
    let has_rest = bits < 16 && op.ty(&[Ty::B32]).is_ok();
    let args = op.all_sources(2 + usize::from(has_rest), ty)?;
    let [high, low] = [args[0], args[1]].map(|x| clamp(x, bits, signed) & ((1 << bits) - 1));
    let pair = high << bits | low;
    op.write(Ty::U32, if has_rest { args[2] << (2 * bits) | pair } else { pair })
}
