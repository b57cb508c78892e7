//! The reference for texture reads: one thread's, of any kind.
//!
//! A handle is the address of a [`Descriptor`], which says where the texels are. Either may be bad, so every read can
//! fail.

use understudy_ir::texture::{Descriptor, Filter, Geometry, Level, Sample, SampleMethod, Sampler, field};

use super::cube::{self, FACE_COUNT};
use super::filter::{self, Texel, WeightedSum};
use super::position::{self, AxisPosition, Coordinates, ONE, corner_weights, split};
use crate::exec::traps::BadAddress;
use crate::exec::traps::access::load;

/// Each offset of a read is a signed number of so many bits.
pub const OFFSET_BITS: i32 = 4;

/// A descriptor, as far as every read needs it.
pub struct Image {
    pub handle: u64,
    /// The host's address of the descriptor.
    pub descriptor: u64,
    /// From the addresses in the descriptor to the host's.
    pub distance: u64,
    pub sampler: Sampler,
    pub layers: u32,
    pub last_level: u32,
}

impl Image {
    /// `None` if nothing is bound to the handle. `descriptor` is the host's address for it, and `translate` gives that
    /// of the texels if the kernel can reach them.
    #[inline]
    pub fn open(
        handle: u64,
        descriptor: u64,
        translate: impl FnOnce(u64) -> Option<u64>,
    ) -> Result<Option<Image>, BadAddress> {
        let Some(sampler) = Sampler::decode(&load(descriptor.wrapping_add(field::SAMPLER))?) else { return Ok(None) };
        let layers = load(descriptor + field::LAYERS)?;
        let levels: u32 = load(descriptor + field::LEVEL_COUNT)?;
        let last_level = levels.clamp(1, Descriptor::MAX_LEVELS as u32) - 1;
        let mut image = Image { handle, descriptor, distance: 0, sampler, layers, last_level };
        // Texels that are out of reach are put at the null pointer. Reading only the border is no fault.
        let texels = image.level(0)?.address;
        image.distance = translate(texels).unwrap_or(0).wrapping_sub(texels);
        Ok(Some(image))
    }

    /// With the host's address of its texels.
    #[inline]
    pub fn level(&self, index: u32) -> Result<Level, BadAddress> {
        let level = Level::decode(load(self.descriptor + field::LEVELS + u64::from(index) * Level::BYTES as u64)?);
        Ok(Level { address: level.address.wrapping_add(self.distance), ..level })
    }

    /// Executes one thread's instruction. `arguments` follow the handle.
    pub fn read(&self, sample: Sample, mut arguments: impl Iterator<Item = u32>) -> Result<[u32; 4], BadAddress> {
        let mut take = |count: usize| -> [u32; 3] {
            std::array::from_fn(|index| if index < count { arguments.next().unwrap_or(0) } else { 0 })
        };
        let dimensions = sample.shape.coordinates();
        let [layer, ..] = take(1);
        let at = take(dimensions).map(f32::from_bits);
        let mut coordinates = Coordinates {
            shape: sample.shape,
            is_layered: sample.is_layered,
            layer: layer.min(self.layers.saturating_sub(1)),
            at,
            offsets: [0; 3],
        };
        if sample.shape == Geometry::Cube {
            let (face, [s, t]) = cube::project(at);
            coordinates.layer = layer.min((self.layers / FACE_COUNT).saturating_sub(1)) * FACE_COUNT + face;
            coordinates.at = [s, t, 0.0];
        }
        let level_of_detail = match sample.method {
            SampleMethod::Base | SampleMethod::Gather { .. } => 0,
            SampleMethod::Gradient if sample.by_index => 0,
            SampleMethod::Level if sample.by_index => take(1)[0].cast_signed(),
            SampleMethod::Level => position::fixed_level(f32::from_bits(take(1)[0])),
            SampleMethod::Gradient => {
                let mut gradients = [take(dimensions), take(dimensions)].map(|gradient| gradient.map(f32::from_bits));
                if sample.shape == Geometry::Cube {
                    gradients = gradients.map(|gradient| cube::project_gradient(at, gradient));
                }
                position::level_of_gradients(gradients, self.level(0)?.sides)
            }
        };
        if sample.has_offsets {
            const UNUSED_BITS: i32 = 32 - OFFSET_BITS;
            coordinates.offsets = take(dimensions).map(|offset| offset.cast_signed() << UNUSED_BITS >> UNUSED_BITS);
        }
        match sample.method {
            SampleMethod::Gather { channel } => self.gather(&coordinates, channel.into()),
            _ if sample.by_index => {
                Ok(filter::convert(&self.sampler, self.fetch(&coordinates, level_of_detail.cast_unsigned())?))
            }
            _ => self.sample(&coordinates, level_of_detail),
        }
    }

    /// The border if any coordinate is `None`.
    #[inline]
    fn texel(&self, level: &Level, x: Option<u32>, y: Option<u32>, slice: Option<u32>) -> Result<Texel, BadAddress> {
        let (Some(x), Some(y), Some(slice)) = (x, y, slice) else { return Ok(self.sampler.border) };
        let in_slice = u64::from(y) * u64::from(level.row_pitch) + u64::from(x) * u64::from(self.sampler.texel_bytes());
        let address = level.address.wrapping_add(level.slice_pitch.wrapping_mul(slice.into())).wrapping_add(in_slice);
        let mut texel = [0; 4];
        for (index, channel) in (0..).zip(&mut texel[..self.sampler.channels.into()]) {
            *channel = match self.sampler.channel.bytes() {
                1 => load::<u8>(address.wrapping_add(index))?.into(),
                2 => load::<u16>(address.wrapping_add(2 * index))?.into(),
                _ => load(address.wrapping_add(4 * index))?,
            };
        }
        Ok(texel)
    }

    /// A read at whole coordinates. It is never filtered, and gives zeroes outside the texture.
    fn fetch(&self, coordinates: &Coordinates, level: u32) -> Result<Texel, BadAddress> {
        if level > self.last_level {
            return Ok([0; 4]);
        }
        let level = &self.level(level)?;
        let within = |axis: usize| {
            let index = coordinates.at[axis].to_bits().wrapping_add_signed(coordinates.offsets[axis]);
            (index < level.sides[axis]).then_some(index)
        };
        let (Some(x), Some(y), Some(z)) = (within(0), within(1), within(2)) else { return Ok([0; 4]) };
        self.texel(level, Some(x), Some(y), Some(z.saturating_add(coordinates.layer)))
    }

    fn axes(&self, coordinates: &Coordinates, level: &Level, filter: Filter) -> [AxisPosition; 3] {
        std::array::from_fn(|axis| match (axis, coordinates.shape) {
            (2, Geometry::Line | Geometry::Plane | Geometry::Cube) => AxisPosition::fixed(coordinates.layer),
            (1, Geometry::Line) if coordinates.is_layered => AxisPosition::fixed(0),
            // Any other line is a plane one texel high, read at its very edge, so a border shows through.
            _ => AxisPosition::new(&self.sampler, axis, coordinates, level.sides[axis], filter),
        })
    }

    fn is_seamless_cube(&self, coordinates: &Coordinates) -> bool {
        coordinates.shape == Geometry::Cube && self.sampler.seamless
    }

    /// The four texels of one slice round a position: the upper two from the left, then the lower two.
    fn corners(
        &self,
        coordinates: &Coordinates,
        level: &Level,
        [x, y]: [&AxisPosition; 2],
        slice: Option<u32>,
    ) -> Result<[Texel; 4], BadAddress> {
        let mut corners = [[0; 4]; 4];
        for (corner, texel) in corners.iter_mut().enumerate() {
            *texel = match (x.texels[corner % 2], y.texels[corner / 2]) {
                (None, _) | (_, None) if self.is_seamless_cube(coordinates) => {
                    let outside = [x.first + (corner % 2) as i64, y.first + (corner / 2) as i64];
                    let own_face = coordinates.layer % FACE_COUNT;
                    let (face, [x, y]) = cube::neighbour(own_face, outside, level.sides[0]);
                    self.texel(level, Some(x), Some(y), Some(coordinates.layer - own_face + face))?
                }
                (x, y) => self.texel(level, x, y, slice)?,
            };
        }
        Ok(corners)
    }

    /// Adds one level's part in a filtered read, which has `weight` in all.
    fn accumulate(
        &self,
        sum: &mut WeightedSum,
        coordinates: &Coordinates,
        level: &Level,
        weight: u32,
    ) -> Result<(), BadAddress> {
        let [x, y, z] = self.axes(coordinates, level, self.sampler.filter);
        // A texel is read, and may be infinite, even if its weight is rounded to nothing.
        let is_read = [true, x.fraction > 0, y.fraction > 0, x.fraction > 0 && y.fraction > 0];
        let slices = if z.fraction > 0 { 2 } else { 1 };
        for (slice, weight) in z.texels.into_iter().zip(split(weight, z.fraction)).take(slices) {
            let mut weights = corner_weights(weight, x.fraction, y.fraction);
            if self.is_seamless_cube(coordinates) {
                cube::share_out_corner(&mut weights, [&x, &y]);
            }
            let weights =
                std::array::from_fn(|corner| (is_read[corner] || weights[corner] > 0).then_some(weights[corner]));
            sum.add(self.corners(coordinates, level, [&x, &y], slice)?, weights);
        }
        Ok(())
    }

    /// `level_of_detail` is what the instruction asks for, in 256ths.
    fn sample(&self, coordinates: &Coordinates, level_of_detail: i32) -> Result<[u32; 4], BadAddress> {
        let sampler = &self.sampler;
        let detail = if self.last_level == 0 { 0 } else { position::level(sampler, level_of_detail, self.last_level) };
        let blends_levels = sampler.level_filter == Filter::Linear;
        let first = if blends_levels { detail / ONE } else { (detail + ONE / 2) / ONE };
        let level = self.level(first)?;

        // Linear memory can only be fetched from.
        if level.row_pitch == 0 {
            return Ok([0; 4]);
        }
        let second_weight = if blends_levels { detail % ONE } else { 0 };
        if sampler.filter == Filter::Point && second_weight == 0 {
            let [x, y, z] = self.axes(coordinates, &level, Filter::Point).map(|axis| axis.texels[0]);
            return Ok(filter::convert(sampler, self.texel(&level, x, y, z)?));
        }
        let mut sum = WeightedSum::new(sampler);
        self.accumulate(&mut sum, coordinates, &level, ONE - second_weight)?;
        if second_weight > 0 {
            self.accumulate(&mut sum, coordinates, &self.level(first + 1)?, second_weight)?;
        }
        Ok(sum.finish())
    }

    /// `tld4`: one channel of the four texels that a filter would blend, anticlockwise from the lower left.
    fn gather(&self, coordinates: &Coordinates, channel: usize) -> Result<[u32; 4], BadAddress> {
        let level = self.level(0)?;
        let [x, y, z] = self.axes(coordinates, &level, Filter::Linear);
        let corners = self.corners(coordinates, &level, [&x, &y], z.texels[0])?;
        Ok([2, 3, 1, 0].map(|corner| filter::convert(&self.sampler, corners[corner])[channel]))
    }
}
