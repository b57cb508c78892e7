//! `cvt`, between every pair of types.

use super::float::{FloatOperands, ROUNDINGS, compound, convert_format, element_format, relu};
use super::instruction::ArithmeticInst;
use super::integer::clamp;
use crate::eval::F64_QUIET_BIT;
use crate::legalise::expr::{FloatExpr, IntExpr};
use crate::legalise::formats::{bias_to_nearest_even, widen};
use crate::legalise::rounding::NearestResult;
use crate::legalise::{Compound, Format};
use crate::lower::error::{Result, unexpected};
use crate::lower::types::{PtxType, ir_type};
use crate::{Convert, Float, FloatMode, Rounding, Type};

/// Any of these converts to any other.
const GENERAL_TYPES: &[PtxType] = {
    use PtxType::*;
    &[U8, S8, U16, S16, U32, S32, U64, S64, F16, BF16, F32, F64]
};
/// These have a few conversions each.
const SPECIAL_TYPES: &[PtxType] = &[PtxType::F16x2, PtxType::BF16x2, PtxType::TF32, PtxType::E4M3x2, PtxType::E5M2x2];

/// The modifiers that round to a whole number.
const INTEGER_ROUNDINGS: &[(&str, Float)] =
    &[("rni", Float::RoundEven), ("rzi", Float::Trunc), ("rmi", Float::Floor), ("rpi", Float::Ceil)];

pub(super) fn cvt(inst: &ArithmeticInst) -> Result<()> {
    if inst.take_flag("pack") {
        return pack_integers(inst);
    }
    let to = inst.take_type_among(&[GENERAL_TYPES, SPECIAL_TYPES])?;
    let from = inst.take_type_among(&[GENERAL_TYPES, SPECIAL_TYPES])?;
    let result = match (to, from) {
        (PtxType::F16x2 | PtxType::BF16x2, PtxType::F32) => {
            let sources = inst.sources([from; 2])?;
            let conversion = FloatConversion::take(inst, from, to)?;
            let [high, low] = sources.map(|source| conversion.apply(source));
            IntExpr::pack(&[low, high], Type::B32)
        }
        (PtxType::E4M3x2 | PtxType::E5M2x2, PtxType::F32 | PtxType::F16x2) => to_fp8_pair(inst, from, to)?,
        (PtxType::F16x2, PtxType::E4M3x2 | PtxType::E5M2x2) => from_fp8_pair(inst, from)?,
        (PtxType::TF32, PtxType::F32) => to_tf32(inst)?,
        _ if SPECIAL_TYPES.contains(&to) || SPECIAL_TYPES.contains(&from) => {
            return Err(unexpected("its types do not go together"));
        }
        _ => {
            let [a] = inst.sources([from])?;
            match (from.is_float(), to.is_float()) {
                (false, false) => integer_to_integer(inst, a, from, to),
                (false, true) => integer_to_float(inst, a, from, to)?,
                (true, false) => float_to_integer(inst, a, from, to)?,
                (true, true) => FloatConversion::take(inst, from, to)?.apply(a),
            }
        }
    };
    inst.write(to, result)
}

fn integer_max(ty: PtxType) -> u64 {
    ir_type(ty).ones() >> u32::from(ty.is_signed())
}

fn integer_to_integer<'a>(inst: &ArithmeticInst, mut a: IntExpr<'a>, from: PtxType, to: PtxType) -> IntExpr<'a> {
    if inst.take_flag("sat") {
        let may_be_too_small = from.is_signed() && (!to.is_signed() || to.bits() < from.bits());
        if may_be_too_small {
            a = a.max_s(if to.is_signed() { !integer_max(to) } else { 0 });
        }
        if integer_max(to) < integer_max(from) {
            a = if from.is_signed() { a.min_s(integer_max(to)) } else { a.min_u(integer_max(to)) };
        }
    }
    a.extend(from.is_signed(), ir_type(to))
}

fn integer_to_float<'a>(inst: &ArithmeticInst, a: IntExpr<'a>, from: PtxType, to: PtxType) -> Result<IntExpr<'a>> {
    let rounding = inst.require_choice(ROUNDINGS)?;
    let destination = FloatOperands::take(inst, to);
    // A short integer fits a signed word, whose conversion every CPU has.
    let signed = from.is_signed() || from.bits() < 32;
    let a = a.extend(from.is_signed(), a.ty().max(Type::B32));
    let nearest = NearestResult::of_integer(a, signed, ir_type(to).max(Type::B32));
    let result = if destination.format.is_narrow() {
        let mode = FloatMode { rounding, ..FloatMode::PLAIN };
        convert_format(nearest.round_to_odd(), Format::F32, destination.format, mode)
    } else {
        nearest.round(rounding)
    };
    Ok(if inst.take_flag("sat") { destination.saturate(result) } else { result })
}

fn float_to_integer<'a>(inst: &ArithmeticInst, a: IntExpr<'a>, from: PtxType, to: PtxType) -> Result<IntExpr<'a>> {
    // It saturates whether it says so or not.
    inst.take_flag("sat");
    let rounding = inst.require_choice(INTEGER_ROUNDINGS)?;
    let mut source = FloatOperands::take(inst, from);
    // Flushing changes only what rounds away from zero.
    source.flush &= matches!(rounding, Float::Floor | Float::Ceil);
    let x = source.promote(a);
    // The conversions below truncate by themselves.
    let rounded = if rounding == Float::Trunc { x } else { x.unary(rounding) };
    let result = match ir_type(to) {
        short @ (Type::B8 | Type::B16) => {
            let word = rounded.bits().convert(Convert::FloatToSigned, Type::B32);
            clamp(word, to.bits().into(), to.is_signed()).resize(short)
        }
        long if to.is_signed() => rounded.bits().convert(Convert::FloatToSigned, long),
        long => rounded.bits().convert(Convert::FloatToUnsigned, long),
    };
    // Where either side has 64 bits, the hardware turns NaN into the top bit alone, not into 0.
    let has_64_bits = from.bits() == 64 || to.bits() == 64;
    Ok(if has_64_bits { result.replace_if(x.is_nan(), result.sign_bit()) } else { result })
}

/// A conversion of one number between `f16`, `bf16`, `f32` and `f64`, or within one of them.
struct FloatConversion {
    source: FloatOperands,
    destination: FloatOperands,
    mode: FloatMode,
    /// Only within one format.
    integer_rounding: Option<Float>,
    /// `.sat`
    saturates: bool,
    /// `.satfinite`
    stays_finite: bool,
    has_relu: bool,
}

impl FloatConversion {
    /// `to` may name a packed pair.
    fn take(inst: &ArithmeticInst, from: PtxType, to: PtxType) -> Result<FloatConversion> {
        let source = FloatOperands::of(from);
        let destination = FloatOperands::of(to);
        let flush = inst.take_flag("ftz");
        let integer_rounding = if from == to { inst.take_choice(INTEGER_ROUNDINGS) } else { None };
        let rounding = if from == to { None } else { inst.take_choice(ROUNDINGS) };
        if rounding.is_none() && destination.format.ty() < source.format.ty() {
            return Err(unexpected("it needs a rounding mode"));
        }
        Ok(FloatConversion {
            source,
            destination,
            mode: FloatMode { rounding: rounding.unwrap_or(Rounding::Nearest), flush, contractible: false },
            integer_rounding,
            saturates: inst.take_flag("sat"),
            stays_finite: destination.format.is_narrow() && inst.take_flag("satfinite"),
            has_relu: destination.format.is_narrow() && inst.take_flag("relu"),
        })
    }

    fn apply<'a>(&self, mut a: IntExpr<'a>) -> IntExpr<'a> {
        let from = self.source.format;
        let to = self.destination.format;
        // On the way to `f16` the hardware ignores `.ftz`.
        if self.mode.flush && from == Format::F32 && to != Format::F16 {
            a = compound(Compound::Flush, &[a]);
        }
        let mut result = match self.integer_rounding {
            _ if from != to => convert_format(a, from, to, self.mode),
            // Not every CPU's rounding to a whole number quietens a NaN.
            Some(rounding) if to == Format::F64 => {
                a.as_float().unary(rounding).bits().replace_if(a.as_float().is_nan(), a | F64_QUIET_BIT)
            }
            Some(rounding) => self.destination.demote(self.source.promote(a).unary(rounding)),
            None => self.destination.demote(self.source.promote(a)),
        };
        if self.mode.flush && from == Format::BF16 && to == Format::F32 {
            result = compound(Compound::Flush, &[result]);
        }
        if self.saturates {
            result = self.destination.saturate(result);
        }
        if self.stays_finite {
            // The bits of the largest finite number are one less than those of infinity.
            let is_infinite = (result & to.magnitude()).eq(to.infinity());
            result = result.replace_if(is_infinite, result - 1);
        }
        if self.has_relu { relu(result) } else { result }
    }
}

/// Shifts out the low `dropped` bits of a float's magnitude, rounding to nearest even.
fn shift_right_rounding(magnitude: IntExpr, dropped: u64) -> IntExpr {
    bias_to_nearest_even(magnitude, dropped) >> dropped
}

/// A `tf32` is an `f32` that uses only 10 of its 23 fraction bits.
fn to_tf32<'a>(inst: &'a ArithmeticInst) -> Result<IntExpr<'a>> {
    const DROPPED_BITS: u64 = 13;
    const ULP: u64 = 1 << DROPPED_BITS;
    const KEPT_MASK: u64 = !(ULP - 1);
    let [a] = inst.sources([PtxType::F32])?;
    let stays_finite = inst.take_flag("satfinite");
    let is_finite = |x: IntExpr<'a>| (x & Format::F32.infinity()).ne(Format::F32.infinity());
    let apply_satfinite = |x: IntExpr<'a>| if stays_finite { (x - ULP).replace_if(is_finite(x), x) } else { x };
    if inst.take_flag("rna") {
        // Ties go away from zero. This mode, alone, treats a NaN as it does an infinity.
        return Ok(apply_satfinite(a.replace_if(is_finite(a), a + ULP / 2) & KEPT_MASK));
    }
    let kept = match inst.require_choice(&[("rn", Rounding::Nearest), ("rz", Rounding::Zero)])? {
        Rounding::Nearest => shift_right_rounding(a, DROPPED_BITS),
        _ => a >> DROPPED_BITS,
    };
    let mut result = apply_satfinite(kept << DROPPED_BITS);
    if inst.take_flag("relu") {
        result = result.max_s(0);
    }
    Ok(result.replace_if(a.as_float().is_nan(), Format::F32.magnitude() & KEPT_MASK))
}

/// An 8-bit floating-point format.
struct Fp8Format {
    fraction_bits: i64,
    bias: i64,
    max_finite: f32,
}

const E4M3: Fp8Format = Fp8Format { fraction_bits: 3, bias: 7, max_finite: 448.0 };
const E5M2: Fp8Format = Fp8Format { fraction_bits: 2, bias: 15, max_finite: 57344.0 };
/// A NaN in both formats, and with either sign the only one in `e4m3`.
const FP8_NAN: u64 = 0x7f;

impl Fp8Format {
    /// Rounds an `f32` to nearest even, and saturates.
    fn narrow<'a>(&self, x: FloatExpr<'a>, has_relu: bool) -> IntExpr<'a> {
        const F32_BIAS: i64 = 127;
        const F32_FRACTION_BITS: i64 = 23;
        let min_exponent = 1 - self.bias;
        let dropped_bits = F32_FRACTION_BITS - self.fraction_bits;

        let magnitude = x.abs().at_most(self.max_finite);
        let rebiased = magnitude.bits() - ((F32_BIAS - self.bias) << F32_FRACTION_BITS) as u64;
        let normal = shift_right_rounding(rebiased, dropped_bits as u64);
        // Adding a number whose ulp is the smallest subnormal rounds to a multiple of that, which is left in the low bits.
        let subnormal = (magnitude + magnitude.power_of_two(min_exponent + dropped_bits)).bits() & 0xff;
        let unsigned = normal.replace_if(magnitude.lt(magnitude.power_of_two(min_exponent)), subnormal);
        let mut byte = unsigned | (x.sign() >> 24);
        if has_relu {
            byte = byte.replace_if(x.bits().lt_s(0), 0);
        }
        byte.replace_if(x.is_nan(), FP8_NAN).resize(Type::B8)
    }
}

fn to_fp8_pair<'a>(inst: &'a ArithmeticInst, from: PtxType, to: PtxType) -> Result<IntExpr<'a>> {
    inst.require_flag("rn")?;
    inst.require_flag("satfinite")?;
    let format = if to == PtxType::E4M3x2 { E4M3 } else { E5M2 };
    let low_and_high: Vec<FloatExpr> = if from == PtxType::F32 {
        let [high, low] = inst.sources([from; 2])?;
        vec![low.as_float(), high.as_float()]
    } else {
        let [pair] = inst.sources([from])?;
        pair.unpack(Type::B16).into_iter().map(|half| widen(half, element_format(from))).collect()
    };
    let has_relu = inst.take_flag("relu");
    let bytes: Vec<IntExpr> = low_and_high.into_iter().map(|x| format.narrow(x, has_relu)).collect();
    Ok(IntExpr::pack(&bytes, Type::B16))
}

/// From a pair of 8-bit floats to a pair of halves, exactly.
fn from_fp8_pair<'a>(inst: &'a ArithmeticInst, from: PtxType) -> Result<IntExpr<'a>> {
    inst.require_flag("rn")?;
    let [pair] = inst.sources([from])?;
    let to_half = |byte| FloatOperands::of(PtxType::F16).demote(widen_fp8(byte, from));
    let halves: Vec<IntExpr> = pair.unpack(Type::B8).into_iter().map(to_half).collect();
    let result = IntExpr::pack(&halves, Type::B32);
    Ok(if inst.take_flag("relu") { relu(result) } else { result })
}

/// One element of `pair_type` as an `f32`.
fn widen_fp8(byte: IntExpr, pair_type: PtxType) -> FloatExpr {
    let upper_byte = byte.resize(Type::B16) << 8;
    if pair_type == PtxType::E5M2x2 {
        // An `e5m2` is the upper byte of an `f16`.
        return widen(upper_byte, Format::F16);
    }
    // An `e4m3` becomes an `f16` when a zero goes in above its exponent, except that its bias is 8 less.
    const TOP_EXPONENT_BIT: u64 = 0x4000;
    let number = widen(upper_byte.shr_s(1) & !TOP_EXPONENT_BIT, Format::F16) * 256.0;
    number.replace_if((byte & FP8_NAN).eq(FP8_NAN), f32::NAN)
}

/// `cvt.pack`: saturates two integers and packs them. If they do not fill the word, a third source is shifted in above.
fn pack_integers(inst: &ArithmeticInst) -> Result<()> {
    /// Each type's width, and whether it is signed.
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
    inst.require_flag("sat")?;
    let (bits, signed) = inst.require_choice(ELEMENTS)?;
    let ty = inst.take_type(&[PtxType::S32])?;
    let has_third = bits < 16 && inst.take_type(&[PtxType::B32]).is_ok();
    let args = inst.source_list(if has_third { 3 } else { 2 }, ty)?;
    let [high, low] = [args[0], args[1]].map(|x| clamp(x, bits, signed) & ((1 << bits) - 1));
    let pair = (high << bits) | low;
    inst.write(PtxType::U32, if has_third { (args[2] << (2 * bits)) | pair } else { pair })
}
