//! Textures and surfaces as kernels see them.
//!
//! A handle is the device address of a [`Descriptor`], which the driver writes. A `.texref` or `.surfref` variable is
//! itself a descriptor. Surface accesses and queries are lowered to ordinary loads of its fields, at the offsets in
//! [`field`]; sampling is an intrinsic.

use half::f16;
use serde::{Deserialize, Serialize};

/// Offsets in a descriptor.
pub mod field {
    /// 32 bytes of zeroes, for a load that is out of range to read.
    pub const ZEROES: u64 = 0;
    /// 32 bytes that nothing reads, for a store that is out of range to write.
    pub const SINK: u64 = 32;
    /// The encoded [`Sampler`](super::Sampler), up to [`TEXEL_BYTES`].
    pub const SAMPLER: u64 = 64;
    /// The size of a texel. This field and those up to [`LEVELS`] have 32 bits.
    pub const TEXEL_BYTES: u64 = 128;
    /// The number of layers, in which each face of a cube counts. Without layers it is 1.
    pub const LAYERS: u64 = 132;
    pub const LEVEL_COUNT: u64 = 136;
    /// [`Descriptor::queried`](super::Descriptor::queried), with [`OWN_SIDE`] for `None`.
    pub const QUERIED: [u64; 2] = [140, 144];
    /// Tells a query to give the level's own height or depth.
    pub const OWN_SIDE: u32 = u32::MAX;
    /// The array of [`Level`](super::Level)s. The fields that follow are those of the first.
    pub const LEVELS: u64 = 160;
    pub const ADDRESS: u64 = LEVELS;
    pub const SLICE_PITCH: u64 = LEVELS + 8;
    pub const ROW_PITCH: u64 = LEVELS + 16;
    /// Width, height and depth.
    pub const SIDES: [u64; 3] = [LEVELS + 20, LEVELS + 24, LEVELS + 28];
}

/// One mipmap level. Its slices are a volume's depth, or layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    pub address: u64,
    pub slice_pitch: u64,
    pub row_pitch: u32,
    /// Width, height and depth: in texels, and at least 1.
    pub sides: [u32; 3],
}

impl Level {
    pub const BYTES: usize = 32;

    fn encode(self) -> [u64; 4] {
        let pair = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        [self.address, self.slice_pitch, pair(self.row_pitch, self.sides[0]), pair(self.sides[1], self.sides[2])]
    }

    #[inline]
    pub fn decode(words: [u64; 4]) -> Self {
        let [address, slice_pitch, pitch_and_width, height_and_depth] = words;
        let high = |pair: u64| (pair >> 32) as u32;
        let sides = [high(pitch_and_width), height_and_depth as u32, high(height_and_depth)];
        Self { address, slice_pitch, row_pitch: pitch_and_width as u32, sides }
    }
}

/// How one channel of a texel is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    U8,
    S8,
    U16,
    S16,
    U32,
    S32,
    F16,
    F32,
}

impl Channel {
    #[inline]
    pub fn bytes(self) -> u32 {
        match self {
            Self::U8 | Self::S8 => 1,
            Self::U16 | Self::S16 | Self::F16 => 2,
            Self::U32 | Self::S32 | Self::F32 => 4,
        }
    }

    /// The least and the greatest value of an integer channel.
    #[inline]
    pub fn range(self) -> Option<(i64, i64)> {
        let span = 1 << (8 * self.bytes());
        match self {
            Self::U8 | Self::U16 | Self::U32 => Some((0, span - 1)),
            Self::S8 | Self::S16 | Self::S32 => Some((-span / 2, span / 2 - 1)),
            Self::F16 | Self::F32 => None,
        }
    }

    /// A stored value as a `u32`, an `i32` or an `f32`, whichever the channel is a form of.
    #[inline]
    pub fn widen(self, stored: u32) -> u32 {
        match self {
            Self::S8 => stored as i8 as u32,
            Self::S16 => stored as i16 as u32,
            Self::F16 => f16::from_bits(stored as u16).to_f32().to_bits(),
            _ => stored,
        }
    }

    /// The inverse of [`Channel::widen`]: what is stored for a 32-bit value. Integers saturate.
    pub fn narrow(self, wide: u32) -> u32 {
        match self.range() {
            Some((0, most)) => i64::from(wide).min(most) as u32,
            Some((least, most)) => {
                let mask = (most - least) as u32;
                i64::from(wide as i32).clamp(least, most) as u32 & mask
            }
            None if self == Self::F16 => narrow_to_half(f32::from_bits(wide)),
            None => wide,
        }
    }
}

/// The bits of the half that a read gives for a float.
pub fn nearest_half(value: f32) -> u32 {
    f16::from_f32(value).to_bits().into()
}

/// The bits of the half that is stored for a float, which is rounded towards zero.
fn narrow_to_half(value: f32) -> u32 {
    let was_rounded_away_from_zero = f16::from_f32(value).to_f32().abs() > value.abs();
    nearest_half(value) - u32::from(was_rounded_away_from_zero)
}

/// CUDA's read mode: what a kernel gets for a stored value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMode {
    /// The value itself, widened to 32 bits.
    Stored,
    /// A normalised float: an integer as a fraction of the greatest.
    Fraction,
    /// A normalised float whose colour channels are also converted from sRGB to linear.
    StandardRgb,
}

/// CUDA's address mode: what a coordinate outside the texture reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextureAddressMode {
    Wrap,
    Clamp,
    Mirror,
    Border,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    Point,
    Linear,
}

/// The format of a texture's texels, and how they are sampled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    pub channel: Channel,
    /// How many channels a texel has: 1 to 4.
    pub channels: u8,
    pub read_mode: ReadMode,
    /// For each axis.
    pub addressing: [TextureAddressMode; 3],
    /// Whether coordinates run from 0 to 1, and not to the texture's size.
    pub normalized: bool,
    /// Within a mipmap level.
    pub filter: Filter,
    /// Between mipmap levels.
    pub level_filter: Filter,
    /// Whether filtering crosses from one face of a cubemap to the next.
    pub seamless: bool,
    /// Added to the level of detail.
    pub level_bias: f32,
    /// The least and the greatest level of detail.
    pub level_range: [f32; 2],
    /// The border colour, as if it were a stored texel.
    pub border: [u32; 4],
}

/// Offsets in an encoded [`Sampler`]. Every field has a fixed one, since a warp decodes a sampler at every read.
mod sampler_field {
    // A byte for each enum, count or flag.
    pub const CHANNEL: usize = 0;
    pub const CHANNELS: usize = 1;
    pub const READ_MODE: usize = 2;
    pub const ADDRESSING: [usize; 3] = [3, 4, 5];
    pub const NORMALIZED: usize = 6;
    pub const FILTER: usize = 7;
    pub const LEVEL_FILTER: usize = 8;
    pub const SEAMLESS: usize = 9;
    // Little-endian words of 32 bits.
    pub const LEVEL_BIAS: usize = 16;
    pub const LEVEL_RANGE: [usize; 2] = [20, 24];
    pub const BORDER: [usize; 4] = [28, 32, 36, 40];
}

impl Sampler {
    pub const BYTES: usize = (field::TEXEL_BYTES - field::SAMPLER) as usize;

    /// `None` for a descriptor that is all zeroes, as that of an unbound reference is. A kernel can overwrite a
    /// descriptor, so no bytes make this panic.
    #[inline]
    pub fn decode(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        use {Channel::*, Filter::*, ReadMode::*, TextureAddressMode::*, sampler_field::*};
        let channels = bytes[CHANNELS];
        if !(1..=4).contains(&channels) {
            return None;
        }
        let variant = |offset: usize| usize::from(bytes[offset]);
        let word = |offset: usize| u32::from_le_bytes(bytes.as_chunks().0[offset / 4]);
        let float = |offset: usize| f32::from_bits(word(offset));
        let addressing = |offset: usize| [Wrap, Clamp, Mirror, Border][variant(offset) % 4];
        let filter = |offset: usize| [Point, Linear][variant(offset) % 2];
        Some(Self {
            channel: [U8, S8, U16, S16, U32, S32, F16, F32][variant(CHANNEL) % 8],
            channels,
            read_mode: *[Stored, Fraction, StandardRgb].get(variant(READ_MODE))?,
            addressing: [addressing(ADDRESSING[0]), addressing(ADDRESSING[1]), addressing(ADDRESSING[2])],
            normalized: bytes[NORMALIZED] != 0,
            filter: filter(FILTER),
            level_filter: filter(LEVEL_FILTER),
            seamless: bytes[SEAMLESS] != 0,
            level_bias: float(LEVEL_BIAS),
            level_range: [float(LEVEL_RANGE[0]), float(LEVEL_RANGE[1])],
            border: [word(BORDER[0]), word(BORDER[1]), word(BORDER[2]), word(BORDER[3])],
        })
    }

    fn encode(&self) -> [u8; Self::BYTES] {
        use sampler_field::*;
        let mut bytes = [0; Self::BYTES];
        bytes[CHANNEL] = self.channel as u8;
        bytes[CHANNELS] = self.channels;
        bytes[READ_MODE] = self.read_mode as u8;
        for (offset, mode) in ADDRESSING.into_iter().zip(self.addressing) {
            bytes[offset] = mode as u8;
        }
        bytes[NORMALIZED] = self.normalized.into();
        bytes[FILTER] = self.filter as u8;
        bytes[LEVEL_FILTER] = self.level_filter as u8;
        bytes[SEAMLESS] = self.seamless.into();

        let mut put_word = |offset: usize, word: u32| bytes[offset..][..4].copy_from_slice(&word.to_le_bytes());
        put_word(LEVEL_BIAS, self.level_bias.to_bits());
        for (offset, level) in LEVEL_RANGE.into_iter().zip(self.level_range) {
            put_word(offset, level.to_bits());
        }
        for (offset, channel) in BORDER.into_iter().zip(self.border) {
            put_word(offset, channel);
        }
        bytes
    }

    #[inline]
    pub fn texel_bytes(&self) -> u32 {
        self.channel.bytes() * u32::from(self.channels)
    }
}

/// All that a kernel needs to know of a texture or surface.
pub struct Descriptor {
    pub sampler: Sampler,
    pub layers: u32,
    /// What queries of the height and the depth give, where that is not a level's side.
    pub queried: [Option<u32>; 2],
    /// From 1 to [`Descriptor::MAX_LEVELS`].
    pub levels: Vec<Level>,
}

impl Descriptor {
    pub const MAX_LEVELS: usize = 18;
    pub const BYTES: usize = field::LEVELS as usize + Self::MAX_LEVELS * Level::BYTES;
    pub const ALIGNMENT: u64 = 32;

    /// Its [`Descriptor::BYTES`] bytes in device memory.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![0; Self::BYTES];
        let mut put = |offset: u64, value: &[u8]| bytes[offset as usize..][..value.len()].copy_from_slice(value);
        put(field::SAMPLER, &self.sampler.encode());
        put(field::TEXEL_BYTES, &self.sampler.texel_bytes().to_le_bytes());
        put(field::LAYERS, &self.layers.to_le_bytes());
        put(field::LEVEL_COUNT, &(self.levels.len() as u32).to_le_bytes());
        for (offset, side) in field::QUERIED.into_iter().zip(self.queried) {
            put(offset, &side.unwrap_or(field::OWN_SIDE).to_le_bytes());
        }
        for (index, level) in self.levels.iter().take(Self::MAX_LEVELS).enumerate() {
            put(field::LEVELS + (index * Level::BYTES) as u64, level.encode().map(u64::to_le_bytes).as_flattened());
        }
        bytes
    }
}

/// PTX's `.1d`, `.2d`, `.3d` and `.cube`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Geometry {
    Line,
    Plane,
    Volume,
    Cube,
}

impl Geometry {
    #[inline]
    pub fn coordinates(self) -> usize {
        match self {
            Self::Line => 1,
            Self::Plane => 2,
            Self::Volume | Self::Cube => 3,
        }
    }
}

/// How a read picks its mipmap level and its texels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SampleMethod {
    /// From the first level.
    Base,
    /// The level is one more argument.
    Level,
    /// Two more arguments for each coordinate: the derivatives along x, then those along y.
    Gradient,
    /// One channel of the four texels that a linear filter would blend.
    Gather { channel: u8 },
}

/// A `tex` or `tld4`. Its arguments are the handle, the layer, the coordinates, what the method needs and the
/// offsets, if any. Its results are four channels of 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sample {
    pub shape: Geometry,
    pub is_layered: bool,
    pub method: SampleMethod,
    /// The coordinates are whole texels, and not floats.
    pub by_index: bool,
    pub has_offsets: bool,
    /// Each result is a half in the low bits.
    pub as_halves: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sampler_round_trips_and_fields_lie_at_their_offsets() {
        let sampler = Sampler {
            channel: Channel::S16,
            channels: 4,
            read_mode: ReadMode::StandardRgb,
            addressing: [TextureAddressMode::Border; 3],
            normalized: true,
            filter: Filter::Linear,
            level_filter: Filter::Linear,
            seamless: true,
            level_bias: -1.0,
            level_range: [1.0, 2.0],
            border: [u32::MAX; 4],
        };
        let level = Level { address: 1, slice_pitch: 2, row_pitch: 3, sides: [4, 5, 6] };
        let bytes = Descriptor { sampler, layers: 7, queried: [None, Some(9)], levels: vec![level] }.encode();
        assert_eq!(Sampler::decode(bytes[field::SAMPLER as usize..].first_chunk().unwrap()), Some(sampler));
        let [width, height, depth] = field::SIDES;
        let fields = [
            field::ADDRESS,
            field::SLICE_PITCH,
            field::ROW_PITCH,
            width,
            height,
            depth,
            field::LAYERS,
            field::TEXEL_BYTES,
            field::QUERIED[1],
        ];
        assert_eq!(fields.map(|at| bytes[at as usize]), [1, 2, 3, 4, 5, 6, 7, 8, 9]);
        assert_eq!(Sampler::decode(&[0; _]), None);
    }
}
