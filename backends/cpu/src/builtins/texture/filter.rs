//! From stored texels to results: conversion, and the sum of a filter.
//!
//! Floats are not summed as floats. Each group of four texels is cut to a fixed number of bits below its largest
//! member, the products are summed exactly, and the total is rounded once, to the format's own precision. Fractions
//! are summed as 16-bit integers.

use understudy_ir::texture::{Channel, ReadMode, Sampler};

use super::position::ONE;

/// The stored bits of each channel.
pub type Texel = [u32; 4];

/// What the texture unit gives for any NaN.
const NAN_BITS: u32 = 0x7fff_ffff;

/// The hardware's linear value for each sRGB byte, in units of 2^-14.
const LINEAR: [u16; 256] = [
    0, 5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 55, 60, 66, 72, 78, 85, 92, 99, 107, 115, 123, 131, 140, 150, 159, 169,
    180, 190, 201, 213, 224, 236, 250, 262, 276, 290, 304, 318, 332, 348, 364, 380, 396, 412, 430, 448, 466, 484, 504,
    524, 544, 564, 584, 604, 624, 648, 672, 692, 716, 740, 764, 788, 816, 840, 864, 896, 920, 944, 976, 1000, 1032,
    1064, 1088, 1120, 1152, 1184, 1216, 1248, 1280, 1312, 1352, 1384, 1416, 1456, 1488, 1528, 1560, 1600, 1640, 1672,
    1712, 1752, 1792, 1832, 1872, 1920, 1952, 2000, 2048, 2080, 2128, 2176, 2224, 2272, 2320, 2368, 2416, 2464, 2512,
    2560, 2608, 2656, 2704, 2752, 2816, 2864, 2912, 2976, 3024, 3072, 3136, 3184, 3248, 3296, 3360, 3424, 3472, 3536,
    3600, 3664, 3712, 3776, 3840, 3904, 3968, 4032, 4096, 4160, 4224, 4288, 4352, 4416, 4512, 4576, 4640, 4704, 4768,
    4864, 4928, 4992, 5056, 5152, 5216, 5280, 5376, 5440, 5536, 5600, 5696, 5760, 5824, 5920, 6016, 6080, 6176, 6240,
    6336, 6400, 6496, 6592, 6688, 6752, 6848, 6944, 7008, 7104, 7200, 7296, 7392, 7488, 7584, 7680, 7744, 7872, 7936,
    8064, 8128, 8256, 8320, 8448, 8512, 8640, 8768, 8832, 8960, 9024, 9152, 9280, 9344, 9472, 9600, 9664, 9792, 9920,
    9984, 10112, 10240, 10304, 10432, 10560, 10688, 10816, 10880, 11008, 11136, 11264, 11392, 11456, 11584, 11712,
    11840, 11968, 12096, 12224, 12352, 12480, 12608, 12736, 12864, 12992, 13120, 13248, 13376, 13504, 13632, 13760,
    13888, 14016, 14144, 14272, 14400, 14528, 14656, 14848, 14976, 15104, 15232, 15360, 15488, 15616, 15744, 16000,
    16128, 16256, 16384,
];

/// Whether a channel is in sRGB, which alpha never is.
fn is_colour(sampler: &Sampler, index: usize) -> bool {
    sampler.read_mode == ReadMode::StandardRgb && index < 3
}

fn linear(stored: u32) -> f32 {
    f32::from(LINEAR[usize::from(stored as u8)]) / 16384.0
}

/// The bits of the `f32` that a normalised integer stands for.
fn fraction(value: i32, most: i64) -> u32 {
    (value as f32 / most as f32).max(-1.0).to_bits()
}

/// The result of reading one texel. Channels that the format lacks are zero.
#[inline]
pub fn convert(sampler: &Sampler, texel: Texel) -> [u32; 4] {
    std::array::from_fn(|index| match (sampler.channel.widen(texel[index]), sampler.channel.range()) {
        (wide, _) if is_colour(sampler, index) => linear(wide).to_bits(),
        (wide, Some((_, most))) if sampler.read_mode != ReadMode::Stored => fraction(wide.cast_signed(), most),
        (wide, _) => wide,
    })
}

/// How one channel's floats are summed.
#[derive(Clone, Copy)]
pub struct Precision {
    /// The bits that a texel keeps, counted from the top of the largest in its group.
    pub kept: i32,
    /// The significant bits of the result.
    pub result: i32,
    /// The exponent of the format's least step.
    pub least: i32,
}

pub const SINGLE: Precision = Precision { kept: 28, result: 24, least: -149 };
pub const HALF: Precision = Precision { kept: 15, result: 11, least: -24 };
const COLOUR: Precision = Precision { kept: 8, result: 11, least: -24 };

fn exponent(value: f64) -> i32 {
    (value.to_bits() >> 52 & 0x7ff) as i32 - 1023
}

pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// Drops what is below `2^step` once `nudge` steps have been added to the magnitude. The sign stays, that of zero too.
fn cut(value: f64, step: i32, nudge: f64) -> f64 {
    ((value.abs() * power_of_two(-step) + nudge) as i64 as f64 * power_of_two(step)).copysign(value)
}

/// One channel of a group of four texels, each cut to the bits that it keeps below the largest.
#[inline]
fn aligned_floats(wide: [u32; 4], weights: [Option<u32>; 4], precision: Precision, is_colour: bool) -> [f64; 4] {
    let values: [f64; 4] = std::array::from_fn(|corner| match f32::from_bits(wide[corner]) {
        _ if weights[corner].is_none() => 0.0,
        value if weights[corner] == Some(0) && value.is_finite() => 0f64.copysign(value.into()),
        _ if is_colour => linear(wide[corner]).into(),
        tiny if tiny.is_subnormal() => 0f64.copysign(tiny.into()),
        value => value.into(),
    });
    // Each eight colours share the exponent of their brightest.
    let size = |corner: usize| match values[corner] {
        value if value != 0.0 && is_colour => linear(wide[corner] | 7).into(),
        value => value,
    };
    let largest = (0..4).map(size).map(exponent).fold(precision.least, i32::max);
    let are_finite = largest <= f32::MAX_EXP;
    if are_finite { values.map(|value| cut(value, largest + 1 - precision.kept, 0.0)) } else { values }
}

/// A filter's sum over the texels that it reads.
pub struct WeightedSum<'a> {
    sampler: &'a Sampler,
    /// Every sum is exact, or as good as: a term has at most 37 bits.
    sums: [f64; 4],
}

impl<'a> WeightedSum<'a> {
    pub fn new(sampler: &'a Sampler) -> Self {
        Self { sampler, sums: [-0.0; 4] }
    }

    /// `None` for a channel that is summed as integers.
    fn precision(&self, index: usize) -> Option<Precision> {
        match self.sampler.channel {
            Channel::F32 => Some(SINGLE),
            Channel::F16 => Some(HALF),
            _ => is_colour(self.sampler, index).then_some(COLOUR),
        }
    }

    /// Adds a group of four texels. One without a weight is not looked at.
    #[inline]
    pub fn add(&mut self, texels: [Texel; 4], weights: [Option<u32>; 4]) {
        for index in 0..usize::from(self.sampler.channels) {
            let wide = texels.map(|texel| self.sampler.channel.widen(texel[index]));
            let values = match self.precision(index) {
                Some(precision) => aligned_floats(wide, weights, precision, is_colour(self.sampler, index)),
                None => wide.map(|wide| f64::from(wide.cast_signed())),
            };
            for (value, weight) in values.into_iter().zip(weights) {
                if let Some(weight) = weight {
                    self.sums[index] += if value.is_finite() { value * f64::from(weight) } else { value };
                }
            }
        }
    }

    #[inline]
    pub fn finish(self) -> [u32; 4] {
        std::array::from_fn(|index| {
            let mean = self.sums[index] / f64::from(ONE);
            match (self.precision(index), self.sampler.channel.range()) {
                _ if index >= self.sampler.channels.into() => 0,
                _ if mean.is_nan() => NAN_BITS,
                (Some(Precision { result, least, .. }), _) if mean.is_finite() => {
                    (cut(mean, (exponent(mean) + 1 - result).max(least), 0.5) as f32).to_bits()
                }
                // Ties go up, except that the hardware's product with 32767/127 is only three terms of a series.
                (None, Some((_, most))) => {
                    let sum = self.sums[index] as i32;
                    match self.sampler.channel {
                        Channel::U8 => fraction((sum * 257 + 128) >> 8, u16::MAX.into()),
                        Channel::S8 => fraction(sum + (((sum >> 4) + (sum >> 12) + 4) >> 3), i16::MAX.into()),
                        _ => fraction(sum.wrapping_add(128) >> 8, most),
                    }
                }
                _ => (mean as f32).to_bits(),
            }
        })
    }
}
