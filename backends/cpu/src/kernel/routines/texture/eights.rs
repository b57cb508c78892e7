//! The common reads, eight threads at a time, with the bits that the modules beside this one define.
//!
//! It takes a line, plane or volume with one level. Eight threads among which one reads far outside the texture, or
//! filters an infinity or a NaN, are left to the definition.

use understudy_ir::LANES;
use understudy_ir::texture::{Addressing, Channel, Filter, Geometry, Level, Method, Reading, Sample};

use super::blend::{HALF, Precision, SINGLE, power_of_two};
use super::position::{self, ONE};
use super::{Image, load};
use crate::kernel::call::Call;
use crate::kernel::routines::vector::{self, Doubles, Floats, Words};

/// A layer, and three each of coordinates, offsets and the two gradients.
const MAX_ARGUMENTS: usize = 13;

/// Makes what reads it can as vectors, if the warp agrees on the texture. Gives the lanes that are left.
pub(super) fn sample_together(call: &mut Call, image: &Image, sample: Sample) -> u32 {
    let handles = call.arg_vector::<u64>(0);
    let is_shared = handles.iter().fold(0, |any, handle| any | (handle ^ image.handle)) == 0
        || call.lanes().all(|lane| handles[lane] == image.handle);
    let Some(reader) = Reader::new(image, sample).filter(|_| is_shared) else { return call.mask() };
    let (mut arguments, mut results) = ([call.arg_vector(1); MAX_ARGUMENTS], [[0; LANES]; 4]);
    let arguments = &mut arguments[..call.arg_count() - 1];
    arguments.iter_mut().enumerate().for_each(|(index, row)| *row = call.arg_vector(1 + index));
    let rest = reader.read(call.mask(), arguments, &mut results);
    results.iter().enumerate().for_each(|(index, row)| *call.result_vector(index) = *row);
    rest
}

/// How far from the origin a read may be, in texels. Positions then fit a word, and their quotients an `f32`.
const REACH: u32 = 1 << 19;

/// Where eight coordinates fall along one side.
#[derive(Clone, Copy)]
struct Axis {
    /// The offsets in bytes of the first texel and of the next.
    offsets: [Words; 2],
    /// Whether each is a texel, and not the border.
    inside: [Words; 2],
    fraction: Words,
}

/// One instruction's reads of one texture. It exists only on a CPU that can make them.
pub struct Reader<'a> {
    image: &'a Image<'a>,
    sample: Sample,
    level: Level,
    /// The bytes from one texel to the next, along each side.
    strides: [i32; 3],
}

impl<'a> Reader<'a> {
    /// `None` if this CPU, this instruction or this texture needs the definition.
    #[inline]
    pub fn new(image: &'a Image<'a>, sample: Sample) -> Option<Self> {
        let (sampler, level) = (&image.sampler, image.level(0));
        let is_plain_read = match sample.method {
            Method::Base if sample.by_index => true,
            Method::Gather { .. } => false,
            _ => !sample.by_index && image.last_level == 0 && level.row_pitch != 0,
        };
        let strides = [sampler.texel_bytes().into(), level.row_pitch.into(), level.slice_pitch];
        let counts = [level.sides[0], level.sides[1], level.sides[2].saturating_mul(image.layers)];
        let bytes = (0..3).fold(0u64, |most, at| most.max(strides[at].saturating_mul(counts[at].into())));
        let suits = is_plain_read
            && sample.shape != Geometry::Cube
            && !sample.as_halves
            && sampler.channels.is_power_of_two()
            && sampler.reading != Reading::StandardRgb
            && level.sides.iter().all(|&side| side > 0 && (sample.by_index || side <= REACH / 4))
            && bytes <= i32::MAX as u64;
        (suits && vector::is_available()).then(|| Reader { image, sample, level, strides: strides.map(|it| it as i32) })
    }

    /// Makes the reads of the lanes of `mask`, and gives those that it could not. `arguments` follow the handle.
    /// Channels that the format lacks are not written.
    #[inline]
    pub fn read(&self, mask: u32, arguments: &[&[u32; LANES]], results: &mut [[u32; LANES]; 4]) -> u32 {
        // SAFETY: `new` found that the CPU has these instructions.
        unsafe { self.run(mask, arguments, results) }
    }

    /// Each step goes over the whole warp, so that the CPU can overlap the long chains of its four parts.
    #[target_feature(enable = "avx2,fma,f16c")]
    fn run(&self, mask: u32, arguments: &[&[u32; LANES]], results: &mut [[u32; LANES]; 4]) -> u32 {
        let (Sample { shape, is_layered, by_index, has_offsets, .. }, zero) = (self.sample, Words::splat(0));
        let argument = |index: usize, eight: usize| Words::new(arguments[index].as_chunks().0[eight]);
        let active =
            |eight: usize| (Words::splat((mask >> (8 * eight)) as i32) >> Words::lane_numbers()).sign_extend(1);
        let unused = Axis { offsets: [zero; 2], inside: [Words::splat(-1); 2], fraction: zero };
        let (mut places, mut rest, given) = ([[unused; 3]; 4], 0, shape.coordinates());
        // A line without layers is a plane one texel high, read at its very edge.
        for index in 0..given.max(2 - usize::from(is_layered || by_index)) {
            for (eight, axes) in places.iter_mut().enumerate() {
                let at = if index < given { argument(1 + index, eight) & active(eight) } else { zero };
                let moves = has_offsets && index < given;
                let offset = if moves { argument(arguments.len() - given + index, eight).sign_extend(4) } else { zero };
                if by_index {
                    axes[index].offsets[0] = (at + offset) * self.strides[index];
                    axes[index].inside[0] = (at + offset).is_up_to(self.level.sides[index] as i32 - 1);
                } else if self.locate(&mut axes[index], index, at.as_floats(), offset).is_none() {
                    rest |= 0xff << (8 * eight);
                }
            }
        }
        let is_filtered = !by_index && self.image.sampler.filter == Filter::Linear;
        for (eight, axes) in places.iter_mut().enumerate() {
            if (mask & !rest) >> (8 * eight) & 0xff == 0 {
                continue;
            }
            if is_layered {
                let layer = argument(0, eight).min_unsigned(self.image.layers.saturating_sub(1) as i32);
                axes[2].offsets[0] = layer * self.strides[2];
            }
            axes[2].inside = [axes[2].inside[0] & active(eight), axes[2].inside[1] & active(eight)];
            let take = |index: usize, words: Words| results[index].as_chunks_mut().0[eight] = words.array();
            if !is_filtered {
                self.nearest(axes, take);
            } else if self.filter(axes, active(eight), take).is_none() {
                rest |= 0xff << (8 * eight);
            }
        }
        rest & mask
    }

    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn locate(&self, axis: &mut Axis, index: usize, at: Floats, offset: Words) -> Option<()> {
        let (sampler, side) = (&self.image.sampler, self.level.sides[index]);
        let reach = if sampler.normalized { (REACH >> side.ilog2() >> 1).min(128) } else { REACH };
        if at.magnitude().exceeds(Words::splat((reach as f32).to_bits() as i32)).any() {
            return None;
        }
        // The position in halves of its last bit.
        let halves = if sampler.normalized {
            let kept = position::normalised_bits(side);
            let (fixed, dropped) = ((at * (1 << kept) as f32).floor(), kept - 9);
            fixed.shift_signed(dropped) * side as i32 + (((fixed & ((1 << dropped) - 1)) * side as i32) >> dropped)
        } else {
            (at * (2 * ONE) as f32).floor()
        };
        let is_filtered = sampler.filter == Filter::Linear;
        let fixed = if is_filtered { halves + 1 - ONE as i32 } else { halves }.shift_signed(1);
        let (first, last) = (fixed.shift_signed(8) + offset, side as i32 - 1);
        let mode = position::addressing(sampler, index);
        if is_filtered {
            let is_between = first.is_up_to(last).without(first.equals(Words::splat(last)));
            axis.fraction = fixed & 0xff & if mode == Addressing::Clamp { is_between } else { Words::splat(-1) };
        }
        for which in 0..1 + usize::from(is_filtered) {
            let texel = first + which as i32;
            let repeated = |period: i32| texel - ((texel.to_floats() + 0.5) / period as f32).floor() * period;
            let texel = match mode {
                Addressing::Clamp => texel.at_least(0).min_unsigned(last),
                _ if !Words::splat(-1).without(texel.is_up_to(last)).any() => texel,
                Addressing::Wrap => repeated(last + 1),
                Addressing::Mirror => {
                    let forth = repeated(2 * last + 2);
                    forth.min(Words::splat(2 * last + 1) - forth)
                }
                Addressing::Border => {
                    axis.inside[which] = axis.inside[which] & texel.is_up_to(last);
                    texel
                }
            };
            axis.offsets[which] = texel * self.strides[index];
        }
        Some(())
    }

    /// One `T` from each offset.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn gather<T: Copy + Into<u32>>(&self, offsets: Words) -> Words {
        let (places, mut words) = (offsets.array(), [0; 8]);
        let address = |lane: usize| self.level.address.wrapping_add(places[lane].into());
        let in_a_row = Words::lane_numbers() * size_of::<T>() as i32 + places[0] as i32;
        if (offsets ^ in_a_row).is_positive().any() {
            // SAFETY: the guard takes a fault, and `T` is an integer.
            let read = |lane: usize| words[lane] = unsafe { (address(lane) as *const T).read_unaligned() }.into();
            self.image.guard.touch(|| (0..8).for_each(read));
        } else {
            let row: [T; 8] = load(self.image.guard, address(0));
            (0..8).for_each(|lane| words[lane] = row[lane].into());
        }
        Words::new(words)
    }

    /// Calls `take` with each channel, widened, of one corner of the cell round each position.
    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn corner(&self, [x, y, z]: &[Axis; 3], [i, j, k]: [usize; 3], mut take: impl FnMut(usize, Words)) {
        let sampler = &self.image.sampler;
        let inside = x.inside[i] & y.inside[j] & z.inside[k];
        let (offsets, bits) =
            ((x.offsets[i] + y.offsets[j] + z.offsets[k]) & inside, 8 * sampler.channel.bytes() as i32);
        let mut word = Words::splat(0);
        for index in 0..usize::from(sampler.channels) {
            let start = index as i32 * bits;
            if start % 32 == 0 && inside.any() {
                word = match self.strides[0] {
                    1 => self.gather::<u8>(offsets),
                    2 => self.gather::<u16>(offsets),
                    _ => self.gather::<u32>(offsets + start / 8),
                };
            }
            let outside = Words::splat(if self.sample.by_index { 0 } else { sampler.border[index] as i32 });
            let stored = inside.select(word >> (start % 32) & (u32::MAX >> (32 - bits)) as i32, outside);
            let wide = match sampler.channel {
                Channel::S8 | Channel::S16 => stored.sign_extend(bits),
                Channel::F16 => stored.widen_half().bits(),
                _ => stored,
            };
            take(index, wide);
        }
    }

    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn nearest(&self, axes: &[Axis; 3], mut take: impl FnMut(usize, Words)) {
        let sampler = &self.image.sampler;
        let range = sampler.channel.range().filter(|_| sampler.reading != Reading::Stored);
        self.corner(axes, [0; 3], |index, wide| take(index, range.map_or(wide, |(_, most)| fraction(wide, most))));
    }

    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn filter(&self, axes @ [x, y, z]: &[Axis; 3], active: Words, mut take: impl FnMut(usize, Words)) -> Option<()> {
        let (sampler, zero) = (&self.image.sampler, Words::splat(0));
        let (channels, mut totals) = (usize::from(sampler.channels), [zero; 4]);
        let precision = match sampler.channel {
            Channel::F32 => Some(SINGLE),
            Channel::F16 => Some(HALF),
            _ => None,
        };
        let [right, lower, further] = [x.fraction.is_positive(), y.fraction.is_positive(), z.fraction.is_positive()];
        let mut doubt = zero;
        if precision.is_some() && !((right | lower | further) & active).any() {
            // At the centre of a texel the sum has one term.
            self.corner(axes, [0; 3], |index, wide| {
                doubt = doubt | wide.as_floats().is_not_finite();
                take(index, wide & ((wide & 0xff << 23).is_positive() | i32::MIN));
            });
            return (!(doubt & active).any()).then_some(());
        }
        let mut sums = [[Doubles::splat(-0.0); 2]; 4];
        let slices = split(Words::splat(ONE as i32), z.fraction);
        for (slice, reads_slice) in [active, active & further].into_iter().enumerate().filter(|it| it.1.any()) {
            let [left_weight, right_weight] = split(slices[slice], x.fraction);
            let [lower_left, upper_left] = split(left_weight, Words::splat(ONE as i32) - y.fraction);
            let [upper_right, lower_right] = split(right_weight, y.fraction);
            let weights = [upper_left, upper_right, lower_left, lower_right];
            // A corner that is not read counts as -0, which changes no sum.
            let mut values = [[Words::splat(i32::MIN); 4]; 4];
            for (corner, reads) in [active, right, lower, right & lower].into_iter().enumerate() {
                let reads = reads & reads_slice;
                if !reads.any() {
                    continue;
                }
                self.corner(axes, [corner % 2, corner / 2, slice], |index, wide| {
                    if precision.is_none() {
                        return totals[index] = totals[index] + wide * weights[corner];
                    }
                    doubt = doubt | wide.as_floats().is_not_finite() & reads;
                    let counts = (wide & 0xff << 23).is_positive() & weights[corner].is_positive();
                    values[index][corner] = reads.select(wide & (counts | i32::MIN), Words::splat(i32::MIN));
                });
            }
            if let Some(precision) = precision {
                (0..channels).for_each(|index| add_floats(&mut sums[index], values[index], weights, precision));
            }
        }
        for (index, (&result, &[low, high])) in totals.iter().zip(&sums).enumerate().take(channels) {
            let result = match (precision, sampler.channel) {
                (Some(precision), _) => Floats::from_doubles(mean(low, precision), mean(high, precision)).bits(),
                (None, Channel::U8) => fraction((result * 257 + 128) >> 8, u16::MAX.into()),
                (None, Channel::S8) => {
                    let rest = result.shift_signed(4) + result.shift_signed(12) + 4;
                    fraction(result + rest.shift_signed(3), i16::MAX.into())
                }
                (None, Channel::U16) => fraction((result + 128) >> 8, u16::MAX.into()),
                (None, _) => fraction((result + 128).shift_signed(8), i16::MAX.into()),
            };
            take(index, result);
        }
        (!doubt.any()).then_some(())
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn fraction(value: Words, most: i64) -> Words {
    (value.to_floats() / most as f32).at_least(-1.0).bits()
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn split(weight: Words, fraction: Words) -> [Words; 2] {
    let second = (weight * fraction + (ONE / 2) as i32) >> 8;
    [weight - second, second]
}

/// Cuts four texels under the largest of them, and adds their weighted sum.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn add_floats(sums: &mut [Doubles; 2], values: [Words; 4], weights: [Words; 4], precision: Precision) {
    let exponent = |value: Words| value >> 23 & 0xff;
    let top = values.iter().fold(Words::splat(0), |top, &value| top.max(exponent(value)));
    for (value, weight) in values.into_iter().zip(weights) {
        let dropped = (top - exponent(value) + (24 - precision.kept)).at_least(0);
        let kept = (Words::splat(-1) << dropped).without(dropped.exceeds(Words::splat(23))) | i32::MIN;
        let (value, weight) = ((value & kept).as_floats().to_doubles(), weight.to_floats().to_doubles());
        *sums = [sums[0] + value[0] * weight[0], sums[1] + value[1] * weight[1]];
    }
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn mean(sum: Doubles, precision: Precision) -> Doubles {
    let mean = sum * (1.0 / f64::from(ONE));
    let step = (mean.leading_bit() * power_of_two(1 - precision.result)).at_least(power_of_two(precision.least));
    (mean / step).round() * step
}
