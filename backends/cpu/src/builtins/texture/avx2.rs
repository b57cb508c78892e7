//! The SIMD sampler: the common reads, in batches of eight threads, with the bits of the reference.
//!
//! It takes a line, plane or volume with one level. A batch in which a thread reads far outside the texture, or filters
//! an infinity or a NaN, bails out to the reference.

use understudy_backend::lanes::Operands;
use understudy_ir::LANES;
use understudy_ir::texture::{Channel, Filter, Geometry, Level, ReadMode, Sample, SampleMethod, TextureAddressMode};

use super::filter::{HALF, Precision, SINGLE, power_of_two};
use super::image::{Image, OFFSET_BITS};
use super::position::{self, ONE};
use crate::builtins::simd::{self, Doubles, Floats, Words};
use crate::exec::traps::BadAddress;
use crate::exec::traps::access::{self, AnyBits};

/// The threads in a batch.
const BATCH: usize = 8;
const BATCH_MASK: u32 = (1 << BATCH) - 1;
/// A layer, and three each of coordinates, offsets and the two gradients.
const MAX_ARGUMENTS: usize = 13;
/// How far from the origin a read may be, in texels. Positions then fit a word, and their quotients an `f32`.
const MAX_DISTANCE: u32 = 1 << 19;
/// The same for normalised coordinates, in widths of the texture.
const MAX_REPEATS: u32 = 128;
const FRACTION_BITS: i32 = ONE.ilog2() as i32;
const F32_EXPONENT: i32 = 0xff << 23;
const F32_SIGN: i32 = i32::MIN;

/// Makes what reads it can, if the warp agrees on the texture. Gives the lanes that are left.
pub fn sample(operands: &mut Operands, image: &Image, sample: Sample) -> Result<u32, BadAddress> {
    let handles = operands.arg_vector::<u64>(0);
    let is_uniform = handles.iter().fold(0, |any, handle| any | (handle ^ image.handle)) == 0
        || operands.lanes().all(|lane| handles[lane] == image.handle);
    let Some(sampler) = SimdSampler::new(image, image.level(0)?, sample).filter(|_| is_uniform) else {
        return Ok(operands.mask());
    };
    let mut arguments = [operands.arg_vector(1); MAX_ARGUMENTS];
    let arguments = &mut arguments[..operands.arg_count() - 1];
    for (index, argument) in arguments.iter_mut().enumerate() {
        *argument = operands.arg_vector(1 + index);
    }
    let mut results = [[0; LANES]; 4];
    let remaining = sampler.read(operands.mask(), arguments, &mut results)?;
    for (index, result) in results.iter().enumerate() {
        *operands.result_vector(index) = *result;
    }
    Ok(remaining)
}

/// Where the coordinates of a batch fall along one side.
#[derive(Clone, Copy)]
struct AxisPositions {
    /// The offsets in bytes of the first texel and of the next.
    offsets: [Words; 2],
    /// Whether each is a texel, and not the border.
    inside: [Words; 2],
    fraction: Words,
}

/// One instruction's reads of one texture. It exists only on a CPU that can make them.
pub struct SimdSampler<'a> {
    image: &'a Image,
    sample: Sample,
    level: Level,
    /// The bytes from one texel to the next, along each side.
    strides: [i32; 3],
}

impl<'a> SimdSampler<'a> {
    /// `level` is the image's first. Gives `None` if this CPU, this instruction or this texture needs the reference.
    #[inline]
    pub fn new(image: &'a Image, level: Level, sample: Sample) -> Option<Self> {
        let sampler = &image.sampler;
        let is_plain_read = match sample.method {
            SampleMethod::Base if sample.by_index => true,
            SampleMethod::Gather { .. } => false,
            _ => !sample.by_index && image.last_level == 0 && level.row_pitch != 0,
        };
        let strides = [sampler.texel_bytes().into(), level.row_pitch.into(), level.slice_pitch];
        let counts = [level.sides[0], level.sides[1], level.sides[2].saturating_mul(image.layers)];
        let bytes = (0..3).fold(0u64, |most, axis| most.max(strides[axis].saturating_mul(counts[axis].into())));
        let is_suitable = is_plain_read
            && sample.shape != Geometry::Cube
            && !sample.as_halves
            && sampler.channels.is_power_of_two()
            && sampler.read_mode != ReadMode::StandardRgb
            && level.sides.iter().all(|&side| side > 0 && (sample.by_index || side <= MAX_DISTANCE / 4))
            && bytes <= i32::MAX as u64
            && simd::is_available();
        is_suitable.then(|| SimdSampler { image, sample, level, strides: strides.map(|stride| stride as i32) })
    }

    /// Makes the reads of the lanes of `mask`, and gives those that it could not. `arguments` follow the handle.
    /// Channels that the format lacks are not written.
    #[inline]
    pub fn read(
        &self,
        mask: u32,
        arguments: &[&[u32; LANES]],
        results: &mut [[u32; LANES]; 4],
    ) -> Result<u32, BadAddress> {
        // SAFETY: `new` found that the CPU has these instructions.
        unsafe { self.run(mask, arguments, results) }
    }

    /// Each stage goes over the whole warp, so that the CPU can overlap the long dependency chains of its four batches.
    #[target_feature(enable = "avx2,fma,f16c")]
    fn run(&self, mask: u32, arguments: &[&[u32; LANES]], results: &mut [[u32; LANES]; 4]) -> Result<u32, BadAddress> {
        let Sample { shape, is_layered, by_index, has_offsets, .. } = self.sample;
        let zero = Words::splat(0);
        let argument = |index: usize, batch: usize| Words::new(arguments[index].as_chunks().0[batch]);
        let active =
            |batch: usize| (Words::splat((mask >> (BATCH * batch)) as i32) >> Words::lane_numbers()).sign_extend(1);
        let unused = AxisPositions { offsets: [zero; 2], inside: [Words::splat(-1); 2], fraction: zero };
        let mut positions = [[unused; 3]; LANES / BATCH];
        let mut bailed_out = 0;

        let given = shape.coordinates();
        // A line without layers is a plane one texel high, read at its very edge.
        let dimensions = if is_layered || by_index { given } else { given.max(2) };
        for axis in 0..dimensions {
            for (batch, axes) in positions.iter_mut().enumerate() {
                let at = if axis < given { argument(1 + axis, batch) & active(batch) } else { zero };
                let offset = if has_offsets && axis < given {
                    argument(arguments.len() - given + axis, batch).sign_extend(OFFSET_BITS)
                } else {
                    zero
                };
                if by_index {
                    axes[axis].offsets[0] = (at + offset) * self.strides[axis];
                    axes[axis].inside[0] = (at + offset).is_up_to(self.level.sides[axis] as i32 - 1);
                } else if !self.locate(&mut axes[axis], axis, at.as_floats(), offset) {
                    bailed_out |= BATCH_MASK << (BATCH * batch);
                }
            }
        }

        let is_filtered = !by_index && self.image.sampler.filter == Filter::Linear;
        for (batch, axes) in positions.iter_mut().enumerate() {
            if (mask & !bailed_out) >> (BATCH * batch) & BATCH_MASK == 0 {
                continue;
            }
            if is_layered {
                let layer = argument(0, batch).min_unsigned(self.image.layers.saturating_sub(1) as i32);
                axes[2].offsets[0] = layer * self.strides[2];
            }
            axes[2].inside = [axes[2].inside[0] & active(batch), axes[2].inside[1] & active(batch)];
            let take = |channel: usize, words: Words| results[channel].as_chunks_mut().0[batch] = words.array();
            if !is_filtered {
                self.nearest(axes, take)?;
            } else if !self.filter(axes, active(batch), take)? {
                bailed_out |= BATCH_MASK << (BATCH * batch);
            }
        }
        Ok(bailed_out & mask)
    }

    /// Works out the positions along the axis `index`. Gives false to bail out.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn locate(&self, axis: &mut AxisPositions, index: usize, at: Floats, offset: Words) -> bool {
        let sampler = &self.image.sampler;
        let side = self.level.sides[index];
        let limit =
            if sampler.normalized { (MAX_DISTANCE >> side.ilog2() >> 1).min(MAX_REPEATS) } else { MAX_DISTANCE };
        if at.magnitude().exceeds(Words::splat((limit as f32).to_bits() as i32)).any() {
            return false;
        }
        // The position in texels, with one fractional bit more than is kept.
        let halves = if sampler.normalized {
            let kept = position::normalised_bits(side);
            let fixed = (at * (1 << kept) as f32).floor();
            let dropped = kept - (FRACTION_BITS + 1);
            // In two parts, since the whole product would overflow.
            fixed.shift_signed(dropped) * side as i32 + (((fixed & ((1 << dropped) - 1)) * side as i32) >> dropped)
        } else {
            (at * (2 * ONE) as f32).floor()
        };
        let is_filtered = sampler.filter == Filter::Linear;
        let fixed = if is_filtered { halves + 1 - ONE as i32 } else { halves }.shift_signed(1);
        let first = fixed.shift_signed(FRACTION_BITS) + offset;
        let last = side as i32 - 1;
        let mode = position::addressing(sampler, index);
        if is_filtered {
            let is_between = first.is_up_to(last).without(first.equals(Words::splat(last)));
            axis.fraction = fixed
                & (ONE - 1) as i32
                & if mode == TextureAddressMode::Clamp { is_between } else { Words::splat(-1) };
        }
        for which in 0..1 + usize::from(is_filtered) {
            let texel = first + which as i32;
            let repeated = |period: i32| texel - ((texel.to_floats() + 0.5) / period as f32).floor() * period;
            let texel = match mode {
                TextureAddressMode::Clamp => texel.at_least(0).min_unsigned(last),
                _ if !Words::splat(-1).without(texel.is_up_to(last)).any() => texel,
                TextureAddressMode::Wrap => repeated(last + 1),
                TextureAddressMode::Mirror => {
                    let forth = repeated(2 * last + 2);
                    forth.min(Words::splat(2 * last + 1) - forth)
                }
                TextureAddressMode::Border => {
                    axis.inside[which] = axis.inside[which] & texel.is_up_to(last);
                    texel
                }
            };
            axis.offsets[which] = texel * self.strides[index];
        }
        true
    }

    /// One `T` from each offset.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn gather<T: AnyBits + Default + Into<u32>>(&self, offsets: Words) -> Result<Words, BadAddress> {
        let lane_offsets = offsets.array();
        let address = |lane: usize| self.level.address.wrapping_add(lane_offsets[lane].into());
        let if_consecutive = Words::lane_numbers() * size_of::<T>() as i32 + lane_offsets[0] as i32;
        let mut words = [0; BATCH];
        if (offsets ^ if_consecutive).is_positive().any() {
            for (lane, word) in words.iter_mut().enumerate() {
                *word = access::load::<T>(address(lane))?.into();
            }
        } else {
            let mut texels = [T::default(); BATCH];
            // SAFETY: the target is a local for which any bits will do, and this function runs only with AVX.
            unsafe { access::copy::<true, [T; BATCH]>(&mut texels, address(0) as _) }?;
            for (word, texel) in words.iter_mut().zip(texels) {
                *word = texel.into();
            }
        }
        Ok(Words::new(words))
    }

    /// Calls `take` with each channel, widened, of one corner of the cell round each position.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn corner(
        &self,
        [x, y, z]: &[AxisPositions; 3],
        [i, j, k]: [usize; 3],
        mut take: impl FnMut(usize, Words),
    ) -> Result<(), BadAddress> {
        let sampler = &self.image.sampler;
        let inside = x.inside[i] & y.inside[j] & z.inside[k];
        // Lanes outside read the first texel, and then drop it.
        let offsets = (x.offsets[i] + y.offsets[j] + z.offsets[k]) & inside;
        let bits = 8 * sampler.channel.bytes() as i32;
        let mut word = Words::splat(0);
        for channel in 0..usize::from(sampler.channels) {
            let start = channel as i32 * bits;
            if start % 32 == 0 && inside.any() {
                word = match self.strides[0] {
                    1 => self.gather::<u8>(offsets)?,
                    2 => self.gather::<u16>(offsets)?,
                    _ => self.gather::<u32>(offsets + start / 8)?,
                };
            }
            let outside = Words::splat(if self.sample.by_index { 0 } else { sampler.border[channel] as i32 });
            let stored = inside.select(word >> (start % 32) & (u32::MAX >> (32 - bits)) as i32, outside);
            let wide = match sampler.channel {
                Channel::S8 | Channel::S16 => stored.sign_extend(bits),
                Channel::F16 => stored.widen_half().bits(),
                _ => stored,
            };
            take(channel, wide);
        }
        Ok(())
    }

    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn nearest(&self, axes: &[AxisPositions; 3], mut take: impl FnMut(usize, Words)) -> Result<(), BadAddress> {
        let sampler = &self.image.sampler;
        let range = sampler.channel.range().filter(|_| sampler.read_mode != ReadMode::Stored);
        self.corner(axes, [0; 3], |channel, wide| take(channel, range.map_or(wide, |(_, most)| fraction(wide, most))))
    }

    /// Linear filtering. Gives false to bail out.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn filter(
        &self,
        axes @ [x, y, z]: &[AxisPositions; 3],
        active: Words,
        mut take: impl FnMut(usize, Words),
    ) -> Result<bool, BadAddress> {
        let sampler = &self.image.sampler;
        let channels = usize::from(sampler.channels);
        let precision = match sampler.channel {
            Channel::F32 => Some(SINGLE),
            Channel::F16 => Some(HALF),
            _ => None,
        };
        // The lanes that read the second texel along each axis.
        let right = x.fraction.is_positive();
        let lower = y.fraction.is_positive();
        let further = z.fraction.is_positive();
        let mut not_finite = Words::splat(0);
        if precision.is_some() && !((right | lower | further) & active).any() {
            // At the centre of a texel the sum has one term, which is only flushed if it is subnormal.
            self.corner(axes, [0; 3], |channel, wide| {
                not_finite = not_finite | wide.as_floats().is_not_finite();
                take(channel, wide & ((wide & F32_EXPONENT).is_positive() | F32_SIGN));
            })?;
            return Ok(!(not_finite & active).any());
        }
        let mut integer_sums = [Words::splat(0); 4];
        let mut float_sums = [[Doubles::splat(-0.0); 2]; 4];
        let slice_weights = split(Words::splat(ONE as i32), z.fraction);
        for (slice, reads_slice) in [active, active & further].into_iter().enumerate() {
            if !reads_slice.any() {
                continue;
            }
            let [left_weight, right_weight] = split(slice_weights[slice], x.fraction);
            let [lower_left, upper_left] = split(left_weight, Words::splat(ONE as i32) - y.fraction);
            let [upper_right, lower_right] = split(right_weight, y.fraction);
            let weights = [upper_left, upper_right, lower_left, lower_right];
            // A corner that is not read counts as -0, which changes no sum.
            let mut floats = [[Words::splat(F32_SIGN); 4]; 4];
            for (corner, reads) in [active, right, lower, right & lower].into_iter().enumerate() {
                let reads = reads & reads_slice;
                if !reads.any() {
                    continue;
                }
                self.corner(axes, [corner % 2, corner / 2, slice], |channel, wide| {
                    if precision.is_none() {
                        integer_sums[channel] = integer_sums[channel] + wide * weights[corner];
                    } else {
                        not_finite = not_finite | wide.as_floats().is_not_finite() & reads;
                        let counts = (wide & F32_EXPONENT).is_positive() & weights[corner].is_positive();
                        floats[channel][corner] = reads.select(wide & (counts | F32_SIGN), Words::splat(F32_SIGN));
                    }
                })?;
            }
            if let Some(precision) = precision {
                for channel in 0..channels {
                    add_floats(&mut float_sums[channel], floats[channel], weights, precision);
                }
            }
        }
        for (channel, (&sum, &[low, high])) in integer_sums.iter().zip(&float_sums).enumerate().take(channels) {
            let result = match precision {
                Some(precision) => Floats::from_doubles(mean(low, precision), mean(high, precision)).bits(),
                None => integer_mean(sum, sampler.channel),
            };
            take(channel, result);
        }
        Ok(!not_finite.any())
    }
}

/// The result for a weighted sum of normalised integers, as `WeightedSum::finish` has it.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn integer_mean(sum: Words, channel: Channel) -> Words {
    match channel {
        Channel::U8 => fraction((sum * 257 + 128) >> 8, u16::MAX.into()),
        Channel::S8 => {
            let rest = sum.shift_signed(4) + sum.shift_signed(12) + 4;
            fraction(sum + rest.shift_signed(3), i16::MAX.into())
        }
        Channel::U16 => fraction((sum + 128) >> 8, u16::MAX.into()),
        _ => fraction((sum + 128).shift_signed(8), i16::MAX.into()),
    }
}

/// The bits of the `f32` that a normalised integer stands for.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn fraction(value: Words, most: i64) -> Words {
    (value.to_floats() / most as f32).at_least(-1.0).bits()
}

/// As [`position::split`].
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn split(weight: Words, fraction: Words) -> [Words; 2] {
    let second = (weight * fraction + (ONE / 2) as i32) >> FRACTION_BITS;
    [weight - second, second]
}

/// Cuts four texels under the largest of them, and adds their weighted sum.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn add_floats(sums: &mut [Doubles; 2], values: [Words; 4], weights: [Words; 4], precision: Precision) {
    let exponent = |value: Words| value >> 23 & 0xff;
    let largest = values.iter().fold(Words::splat(0), |largest, &value| largest.max(exponent(value)));
    for (value, weight) in values.into_iter().zip(weights) {
        let dropped = (largest - exponent(value) + (24 - precision.kept)).at_least(0);
        let kept = (Words::splat(-1) << dropped).without(dropped.exceeds(Words::splat(23))) | F32_SIGN;
        let value = (value & kept).as_floats().to_doubles();
        let weight = weight.to_floats().to_doubles();
        *sums = [sums[0] + value[0] * weight[0], sums[1] + value[1] * weight[1]];
    }
}

/// Divides by the total weight, and rounds to the precision of the format.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn mean(sum: Doubles, precision: Precision) -> Doubles {
    let mean = sum * (1.0 / f64::from(ONE));
    let step = (mean.leading_bit() * power_of_two(1 - precision.result)).at_least(power_of_two(precision.least));
    (mean / step).round() * step
}
