//! Textures and surfaces as kernels see them.
//!
//! A handle is the device address of a [`Descriptor`], which the driver writes. A `.texref` or `.surfref` variable is
//! itself a descriptor. Surface accesses and queries are lowered to ordinary loads of its fields, at the offsets in
//! [`field`]; sampling is a intrinsic.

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
    pub const TEXEL_BYTES: u64 = 128;
    /// Each face of a cube counts. Without layers it is 1.
    pub const LAYERS: u64 = 132;
    pub const LEVEL_COUNT: u64 = 136;
    /// [`Descriptor::queried`](super::Descriptor::queried), with [`OWN_SIDE`] for `None`.
    pub const QUERIED: [u64; 2] = [140, 144];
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
    /// In texels, and at least 1.
    pub sides: [u32; 3],
}

impl Level {
    pub const BYTES: usize = 32;

    fn encode(self) -> [u64; 4] {
        let pair = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        [self.address, self.slice_pitch, pair(self.row_pitch, self.sides[0]), pair(self.sides[1], self.sides[2])]
    }

    #[inline]
    pub fn decode([address, slice_pitch, a, b]: [u64; 4]) -> Self {
        Self { address, slice_pitch, row_pitch: a as u32, sides: [(a >> 32) as u32, b as u32, (b >> 32) as u32] }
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

    /// A stored value as 32 bits of the same kind.
    #[inline]
    pub fn widen(self, stored: u32) -> u32 {
        match self {
            Self::S8 => stored as i8 as u32,
            Self::S16 => stored as i16 as u32,
            Self::F16 => f16::from_bits(stored as u16).to_f32().to_bits(),
            _ => stored,
        }
    }

    /// The nearest value that can be stored to 32 bits of the same kind.
    pub fn narrow(self, wide: u32) -> u32 {
        match self.range() {
            Some((0, most)) => i64::from(wide).min(most) as u32,
            Some((least, most)) => i64::from(wide as i32).clamp(least, most) as u32 & (2 * most + 1) as u32,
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
    nearest_half(value) - u32::from(f16::from_f32(value).to_f32().abs() > value.abs())
}

/// What a kernel gets for a stored value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Stored,
    /// An integer as a fraction of the greatest.
    Fraction,
    /// A fraction whose colour channels are also made linear.
    StandardRgb,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    pub channel: Channel,
    pub channels: u8,
    pub reading: Reading,
    pub addressing: [Addressing; 3],
    pub normalized: bool,
    pub filter: Filter,
    pub level_filter: Filter,
    pub seamless: bool,
    pub level_bias: f32,
    pub level_range: [f32; 2],
    /// As if it were a stored texel.
    pub border: [u32; 4],
}

impl Sampler {
    pub const BYTES: usize = (field::TEXEL_BYTES - field::SAMPLER) as usize;

    /// `None` for a descriptor that is all zeroes, as that of an unbound reference is.
    #[inline]
    pub fn decode(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        use {Addressing::*, Channel::*, Filter::*, Reading::*};
        let (choices, words) = bytes.split_at(16);
        let choice = |at: usize| usize::from(choices[at]);
        let word = |at: usize| u32::from_le_bytes(words.as_chunks().0[at]);
        let addressing = |at: usize| [Wrap, Clamp, Mirror, Border][choice(at) % 4];
        let filter = |at: usize| [Point, Linear][choice(at) % 2];
        Some(Self {
            channel: [U8, S8, U16, S16, U32, S32, F16, F32][choice(0) % 8],
            channels: Some(choices[1]).filter(|channels| (1..=4).contains(channels))?,
            reading: *[Stored, Fraction, StandardRgb].get(choice(2))?,
            addressing: [addressing(3), addressing(4), addressing(5)],
            normalized: choice(6) != 0,
            filter: filter(7),
            level_filter: filter(8),
            seamless: choice(9) != 0,
            level_bias: f32::from_bits(word(0)),
            level_range: [f32::from_bits(word(1)), f32::from_bits(word(2))],
            border: [word(3), word(4), word(5), word(6)],
        })
    }

    /// Every field has a fixed place, since a warp decodes this at every read.
    fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![self.channel as u8, self.channels, self.reading as u8];
        bytes.extend(self.addressing.map(|mode| mode as u8));
        bytes.extend([self.normalized.into(), self.filter as u8, self.level_filter as u8, self.seamless.into()]);
        bytes.resize(16, 0);
        let levels = [self.level_bias, self.level_range[0], self.level_range[1]].map(f32::to_bits);
        bytes.extend(levels.into_iter().chain(self.border).flat_map(u32::to_le_bytes));
        bytes
    }

    #[inline]
    pub fn texel_bytes(&self) -> u32 {
        self.channel.bytes() * u32::from(self.channels)
    }
}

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

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![0; field::SAMPLER as usize];
        bytes.extend(self.sampler.encode());
        bytes.resize(field::TEXEL_BYTES as usize, 0);
        bytes
            .extend([self.sampler.texel_bytes(), self.layers, self.levels.len() as u32].map(u32::to_le_bytes).concat());
        bytes.extend(self.queried.map(|side| side.unwrap_or(field::OWN_SIDE).to_le_bytes()).concat());
        bytes.resize(field::LEVELS as usize, 0);
        bytes.extend(self.levels.iter().flat_map(|level| level.encode()).flat_map(u64::to_le_bytes));
        bytes.resize(Self::BYTES, 0);
        bytes
    }
}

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

/// How a read picks its level and its texels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Method {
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
    pub method: Method,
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
    fn a_sampler_comes_back_and_fields_lie_where_kernels_look() {
        let sampler = Sampler {
            channel: Channel::S16,
            channels: 4,
            reading: Reading::StandardRgb,
            addressing: [Addressing::Border; 3],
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
