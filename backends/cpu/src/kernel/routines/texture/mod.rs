//! Texture reads, and formatted stores to surfaces, with the arithmetic of NVIDIA's texture units.
//!
//! The rules here and in the modules below were fitted to an H100's answers. Coordinates and levels have eight
//! fractional bits, and the weights of all the texels in a read are integers that add up to 256.

mod blend;
mod cube;
#[cfg(target_arch = "x86_64")]
mod eights;
mod position;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;

use understudy_backend::FaultKind;
use understudy_ir::texture::{Descriptor, Filter, Geometry, Level, Method, Sample, Sampler, field, nearest_half};

use crate::kernel::call::Call;
use crate::kernel::guard::Guard;
use crate::kernel::machine::Outcome;
use crate::kernel::row::lanes_of;
use blend::Blend;
#[cfg(target_arch = "x86_64")]
use eights::sample_together;
use position::{Axis, ONE, corner_weights, split};

/// The stored bits of each channel.
type Texel = [u32; 4];

/// A descriptor, as far as every read needs it. It owns nothing, since a bad address abandons it.
struct Image<'a> {
    guard: &'a Guard,
    handle: u64,
    sampler: Sampler,
    layers: u32,
    last_level: u32,
}

/// One thread's arguments.
struct Request {
    shape: Geometry,
    is_layered: bool,
    layer: u32,
    at: [f32; 3],
    offsets: [i32; 3],
}

fn load<T: Copy>(guard: &Guard, address: u64) -> T {
    // SAFETY: the guard takes a fault, and every `T` here is made of integers.
    guard.touch(|| unsafe { (address as *const T).read_unaligned() })
}

impl<'a> Image<'a> {
    fn open(call: &Call<'a>, lane: usize) -> Outcome<Self> {
        let (guard, handle) = (call.machine.guard, call.arg(0, lane));
        let Some(sampler) = Sampler::decode(&load(guard, handle.wrapping_add(field::SAMPLER))) else {
            return Err(call.machine.fault(
                FaultKind::IllegalAddress,
                Some(lane),
                "used a texture or surface that is not bound",
            ));
        };
        let [layers, levels]: [u32; 2] = [field::LAYERS, field::LEVEL_COUNT].map(|at| load(guard, handle + at));
        Ok(Self { guard, handle, sampler, layers, last_level: levels.clamp(1, Descriptor::MAX_LEVELS as u32) - 1 })
    }

    fn level(&self, index: u32) -> Level {
        Level::decode(load(self.guard, self.handle + field::LEVELS + u64::from(index) * Level::BYTES as u64))
    }

    /// The border if any coordinate is `None`.
    #[inline]
    fn texel(&self, level: &Level, x: Option<u32>, y: Option<u32>, slice: Option<u32>) -> Texel {
        let (Some(x), Some(y), Some(slice)) = (x, y, slice) else { return self.sampler.border };
        let in_slice = u64::from(y) * u64::from(level.row_pitch) + u64::from(x) * u64::from(self.sampler.texel_bytes());
        let address = level.address.wrapping_add(level.slice_pitch.wrapping_mul(slice.into())).wrapping_add(in_slice);
        let mut texel = [0; 4];
        for (index, channel) in (0..).zip(&mut texel[..self.sampler.channels.into()]) {
            *channel = match self.sampler.channel.bytes() {
                1 => load::<u8>(self.guard, address.wrapping_add(index)).into(),
                2 => load::<u16>(self.guard, address.wrapping_add(2 * index)).into(),
                _ => load(self.guard, address.wrapping_add(4 * index)),
            };
        }
        texel
    }

    /// A read at whole coordinates. It is never filtered, and gives zeroes outside the texture.
    fn fetch(&self, request: &Request, level: u32) -> Texel {
        if level > self.last_level {
            return [0; 4];
        }
        let level = &self.level(level);
        let within = |axis: usize| {
            let index = request.at[axis].to_bits().wrapping_add_signed(request.offsets[axis]);
            (index < level.sides[axis]).then_some(index)
        };
        let (Some(x), Some(y), Some(z)) = (within(0), within(1), within(2)) else { return [0; 4] };
        self.texel(level, Some(x), Some(y), Some(z.saturating_add(request.layer)))
    }

    fn axes(&self, request: &Request, level: &Level, filter: Filter) -> [Axis; 3] {
        std::array::from_fn(|axis| match (axis, request.shape) {
            (2, Geometry::Line | Geometry::Plane | Geometry::Cube) => Axis::fixed(request.layer),
            (1, Geometry::Line) if request.is_layered => Axis::fixed(0),
            // Any other line is a plane one texel high, read at its very edge, so a border shows through.
            _ => Axis::new(&self.sampler, axis, request, level.sides[axis], filter),
        })
    }

    /// The four texels of one slice round a position: the upper two from the left, then the lower two.
    fn corners(&self, request: &Request, level: &Level, [x, y]: [&Axis; 2], slice: Option<u32>) -> [Texel; 4] {
        std::array::from_fn(|corner| match (x.texels[corner % 2], y.texels[corner / 2]) {
            (None, _) | (_, None) if request.shape == Geometry::Cube && self.sampler.seamless => {
                let outside = [x.first + (corner % 2) as i64, y.first + (corner / 2) as i64];
                let (face, [x, y]) = cube::neighbour(request.layer % 6, outside, level.sides[0]);
                self.texel(level, Some(x), Some(y), Some(request.layer - request.layer % 6 + face))
            }
            (x, y) => self.texel(level, x, y, slice),
        })
    }

    /// Adds one level's part in a filtered read, which has `weight` in all.
    fn accumulate(&self, blend: &mut Blend, request: &Request, level: &Level, weight: u32) {
        let [x, y, z] = self.axes(request, level, self.sampler.filter);
        // A texel is read, and may be infinite, even if its weight is rounded to nothing.
        let is_read = [true, x.fraction > 0, y.fraction > 0, x.fraction > 0 && y.fraction > 0];
        for (slice, weight) in z.texels.into_iter().zip(split(weight, z.fraction)).take(1 + usize::from(z.fraction > 0))
        {
            let mut weights = corner_weights(weight, x.fraction, y.fraction);
            if request.shape == Geometry::Cube && self.sampler.seamless {
                cube::share_out_corner(&mut weights, [&x, &y]);
            }
            blend.add(
                self.corners(request, level, [&x, &y], slice),
                std::array::from_fn(|at| (is_read[at] || weights[at] > 0).then_some(weights[at])),
            );
        }
    }

    /// `detail` is the level that the instruction asks for, in 256ths.
    fn sample(&self, request: &Request, detail: i32) -> [u32; 4] {
        let sampler = &self.sampler;
        let detail = if self.last_level == 0 { 0 } else { position::level(sampler, detail, self.last_level) };
        let blends_levels = sampler.level_filter == Filter::Linear;
        let first = if blends_levels { detail / ONE } else { (detail + ONE / 2) / ONE };
        let level = self.level(first);

        // Linear memory can only be fetched from.
        if level.row_pitch == 0 {
            return [0; 4];
        }
        let second_weight = if blends_levels { detail % ONE } else { 0 };
        if sampler.filter == Filter::Point && second_weight == 0 {
            let [x, y, z] = self.axes(request, &level, Filter::Point).map(|axis| axis.texels[0]);
            return blend::convert(sampler, self.texel(&level, x, y, z));
        }
        let mut blend = Blend::new(sampler);
        self.accumulate(&mut blend, request, &level, ONE - second_weight);
        if second_weight > 0 {
            self.accumulate(&mut blend, request, &self.level(first + 1), second_weight);
        }
        blend.finish()
    }

    fn gather(&self, request: &Request, channel: usize) -> [u32; 4] {
        let level = self.level(0);
        let [x, y, z] = self.axes(request, &level, Filter::Linear);
        let corners = self.corners(request, &level, [&x, &y], z.texels[0]);
        [2, 3, 1, 0].map(|corner| blend::convert(&self.sampler, corners[corner])[channel])
    }

    fn read(&self, sample: Sample, mut arguments: impl Iterator<Item = u32>) -> [u32; 4] {
        let count = sample.shape.coordinates();
        let mut take = |count: usize| -> [u32; 3] {
            std::array::from_fn(|at| if at < count { arguments.next().unwrap_or(0) } else { 0 })
        };
        let (layer, at) = (take(1)[0], take(count).map(f32::from_bits));
        let mut request = Request {
            shape: sample.shape,
            is_layered: sample.is_layered,
            layer: layer.min(self.layers.saturating_sub(1)),
            at,
            offsets: [0; 3],
        };
        if sample.shape == Geometry::Cube {
            let (face, [s, t]) = cube::project(at);
            (request.layer, request.at) = (layer.min((self.layers / 6).saturating_sub(1)) * 6 + face, [s, t, 0.0]);
        }
        let detail = match sample.method {
            Method::Base | Method::Gather { .. } => 0,
            Method::Gradient if sample.by_index => 0,
            Method::Level if sample.by_index => take(1)[0].cast_signed(),
            Method::Level => position::fixed_level(f32::from_bits(take(1)[0])),
            Method::Gradient => {
                let gradients = [take(count), take(count)].map(|gradient| gradient.map(f32::from_bits));
                let on_face = |gradient| {
                    if sample.shape == Geometry::Cube { cube::project_gradient(at, gradient) } else { gradient }
                };
                position::level_of_gradients(gradients.map(on_face), self.level(0).sides)
            }
        };
        if sample.has_offsets {
            // Each has four bits.
            request.offsets = take(count).map(|offset| offset.cast_signed() << 28 >> 28);
        }
        match sample.method {
            Method::Gather { channel } => self.gather(&request, channel.into()),
            _ if sample.by_index => blend::convert(&self.sampler, self.fetch(&request, detail.cast_unsigned())),
            _ => self.sample(&request, detail),
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn sample_together(call: &mut Call, _: &Image, _: Sample) -> u32 {
    call.mask()
}

pub(super) fn sample(call: &mut Call, sample: Sample) -> Outcome {
    let Some(first) = call.lanes().next() else { return Ok(()) };
    let mut image = Image::open(call, first)?;
    for lane in lanes_of(sample_together(call, &image, sample)) {
        if image.handle != call.arg(0, lane) {
            image = Image::open(call, lane)?;
        }
        let results = image.read(sample, (1..call.arg_count()).map(|index| call.arg(index, lane) as u32));
        for (index, result) in results.into_iter().enumerate() {
            call.set_result(
                index,
                lane,
                if sample.as_halves { nearest_half(f32::from_bits(result)) } else { result }.into(),
            );
        }
    }
    Ok(())
}

pub(super) fn store_texel(call: &mut Call) -> Outcome {
    for lane in call.lanes() {
        let (image, address) = (Image::open(call, lane)?, call.arg(1, lane) as *mut u8);
        let (channel, bytes) = (image.sampler.channel, image.sampler.channel.bytes() as usize);
        for index in 0..usize::from(image.sampler.channels) {
            let stored = channel
                .narrow(if 2 + index < call.arg_count() { call.arg(2 + index, lane) as u32 } else { 0 })
                .to_le_bytes();
            // SAFETY: the guard takes a fault, and a kernel may write whatever else its address reaches.
            let write = |at: usize| unsafe { address.wrapping_add(index * bytes + at).write_volatile(stored[at]) };
            image.guard.touch(|| (0..bytes).for_each(write));
        }
    }
    Ok(())
}
