//! Checks CUDA's descriptions of a resource, a view and a way of sampling, and makes the descriptor that kernels read.

use cuda_types::*;
use understudy_backend::Address;
use understudy_ir::texture::{Addressing, Channel, Descriptor, Filter, Level, Reading, Sampler};

use crate::memory::array::{Array, Element, Geometry, MipmappedArray};
use crate::{Context, Error, Live, LiveCheck, Result, check, require};

pub const TEXTURE_FLAGS: u32 = CU_TRSF_READ_AS_INTEGER
    | CU_TRSF_NORMALIZED_COORDINATES
    | CU_TRSF_SRGB
    | CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION
    | CU_TRSF_SEAMLESS_CUBEMAP;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Format {
    pub format: CUarray_format,
    pub channels: u32,
}

impl Format {
    pub fn texel_bytes(self) -> Result<u64> {
        Ok(Element::of(self.format, self.channels)?.bytes)
    }

    /// The type of the channels, and whether the format itself says to read them as fractions.
    fn channel(self) -> Result<(Channel, bool)> {
        self.texel_bytes()?;
        Ok(match self.format {
            CU_AD_FORMAT_UNSIGNED_INT8 => (Channel::U8, false),
            CU_AD_FORMAT_SIGNED_INT8 => (Channel::S8, false),
            CU_AD_FORMAT_UNSIGNED_INT16 => (Channel::U16, false),
            CU_AD_FORMAT_SIGNED_INT16 => (Channel::S16, false),
            CU_AD_FORMAT_UNSIGNED_INT32 => (Channel::U32, false),
            CU_AD_FORMAT_SIGNED_INT32 => (Channel::S32, false),
            CU_AD_FORMAT_HALF => (Channel::F16, false),
            CU_AD_FORMAT_FLOAT => (Channel::F32, false),
            CU_AD_FORMAT_UNORM_INT8X1 | CU_AD_FORMAT_UNORM_INT8X2 | CU_AD_FORMAT_UNORM_INT8X4 => (Channel::U8, true),
            CU_AD_FORMAT_SNORM_INT8X1 | CU_AD_FORMAT_SNORM_INT8X2 | CU_AD_FORMAT_SNORM_INT8X4 => (Channel::S8, true),
            CU_AD_FORMAT_UNORM_INT16X1 | CU_AD_FORMAT_UNORM_INT16X2 | CU_AD_FORMAT_UNORM_INT16X4 => {
                (Channel::U16, true)
            }
            CU_AD_FORMAT_SNORM_INT16X1 | CU_AD_FORMAT_SNORM_INT16X2 | CU_AD_FORMAT_SNORM_INT16X4 => {
                (Channel::S16, true)
            }
            other => return Err(Error::unsupported(format_args!("a texture or surface in the format {other:?}"))),
        })
    }

    /// Views list three widths of each of the eight plain formats, in order.
    fn viewed_as(self, view: CUresourceViewFormat) -> Result<Self> {
        const PLAIN: [CUarray_format; 8] = [
            CU_AD_FORMAT_UNSIGNED_INT8,
            CU_AD_FORMAT_SIGNED_INT8,
            CU_AD_FORMAT_UNSIGNED_INT16,
            CU_AD_FORMAT_SIGNED_INT16,
            CU_AD_FORMAT_UNSIGNED_INT32,
            CU_AD_FORMAT_SIGNED_INT32,
            CU_AD_FORMAT_HALF,
            CU_AD_FORMAT_FLOAT,
        ];
        require(view.name().is_some(), "unknown format of view")?;
        let Some(place) = view.0.checked_sub(CU_RES_VIEW_FORMAT_UINT_1X8.0) else { return Ok(self) };
        let format =
            *PLAIN.get(place as usize / 3).ok_or_else(|| Error::unsupported(format_args!("the view {view:?}")))?;
        let viewed = Self { format, channels: 1 << (place % 3) };
        require(viewed.texel_bytes() == self.texel_bytes(), "the view's texels are of another size").map(|()| viewed)
    }
}

/// What a texture reads. It keeps arrays alive, but not linear memory.
#[derive(Clone)]
pub enum Resource {
    Array(Live<Array>),
    Mipmapped(Live<MipmappedArray>),
    Linear { address: Address, format: Format, bytes: u64 },
    Pitched { address: Address, format: Format, width: u64, height: u64, pitch: u64 },
}

impl Resource {
    /// # Safety
    /// The member that the record's type names is initialised.
    pub unsafe fn read(record: &CUDA_RESOURCE_DESC) -> Result<Self> {
        require(record.flags == 0, "a resource takes no flags")?;
        let as_value = |error: Error| error.with_code(CUDA_ERROR_INVALID_VALUE);
        // SAFETY: the caller's promise.
        unsafe {
            Ok(match record.resType {
                CU_RESOURCE_TYPE_ARRAY => Self::Array(LiveCheck::find(record.res.array.hArray).map_err(as_value)?),
                CU_RESOURCE_TYPE_MIPMAPPED_ARRAY => {
                    Self::Mipmapped(LiveCheck::find(record.res.mipmap.hMipmappedArray).map_err(as_value)?)
                }
                CU_RESOURCE_TYPE_LINEAR => {
                    let it = record.res.linear;
                    Self::Linear {
                        address: it.devPtr,
                        format: Format { format: it.format, channels: it.numChannels },
                        bytes: it.sizeInBytes as u64,
                    }
                }
                CU_RESOURCE_TYPE_PITCH2D => {
                    let it = record.res.pitch2D;
                    let [width, height, pitch] = [it.width, it.height, it.pitchInBytes].map(|number| number as u64);
                    Self::Pitched {
                        address: it.devPtr,
                        format: Format { format: it.format, channels: it.numChannels },
                        width,
                        height,
                        pitch,
                    }
                }
                _ => return Err(Error::invalid_value("unknown type of resource")),
            })
        }
    }

    pub fn record(&self) -> CUDA_RESOURCE_DESC {
        let mut record = CUDA_RESOURCE_DESC::default();
        match *self {
            Self::Array(ref array) => {
                (record.resType, record.res.array.hArray) = (CU_RESOURCE_TYPE_ARRAY, array.handle())
            }
            Self::Mipmapped(ref whole) => {
                (record.resType, record.res.mipmap.hMipmappedArray) =
                    (CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, whole.handle());
            }
            Self::Linear { address: devPtr, format: Format { format, channels: numChannels }, bytes } => {
                record.resType = CU_RESOURCE_TYPE_LINEAR;
                record.res.linear =
                    CUDA_RESOURCE_DESC_v1_res_linear { devPtr, format, numChannels, sizeInBytes: bytes as usize };
            }
            Self::Pitched {
                address: devPtr,
                format: Format { format, channels: numChannels },
                width,
                height,
                pitch,
            } => {
                let [width, height, pitchInBytes] = [width, height, pitch].map(|number| number as usize);
                record.resType = CU_RESOURCE_TYPE_PITCH2D;
                record.res.pitch2D =
                    CUDA_RESOURCE_DESC_v1_res_pitch2D { devPtr, format, numChannels, width, height, pitchInBytes };
            }
        }
        record
    }

    fn arrays(&self) -> &[Live<Array>] {
        match self {
            Self::Array(array) => std::slice::from_ref(array),
            Self::Mipmapped(whole) => whole.levels(),
            _ => &[],
        }
    }

    pub fn format(&self) -> Format {
        match self {
            Self::Linear { format, .. } | Self::Pitched { format, .. } => *format,
            _ => {
                let array = self.arrays()[0].shape().descriptor;
                Format { format: array.Format, channels: array.NumChannels }
            }
        }
    }

    /// The levels and the number of layers.
    fn layout(&self, context: &Context) -> Result<(Vec<Level>, u32)> {
        let (texel, limit) =
            (self.format().texel_bytes()?, |attribute| context.device().attribute(attribute).map(|it| it as u64));
        let (address, width, height, pitch) = match *self {
            Self::Linear { address, bytes, .. } => {
                require(
                    bytes / texel <= limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH)?,
                    "the texture is too long",
                )?;
                (address, bytes / texel, 1, 0)
            }
            Self::Pitched { address, width, height, pitch, .. } => {
                let fits = width <= limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_WIDTH)?
                    && height <= limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_HEIGHT)?
                    && pitch <= limit(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_LINEAR_PITCH)?;
                require(fits, "the texture is too large")?;
                let alignment = limit(CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT)?;
                require(pitch.is_multiple_of(alignment), "the pitch is misaligned")?;
                (address, width, height.max(1), pitch)
            }
            _ => {
                let first = &self.arrays()[0];
                let layers = if first.shape().geometry == Geometry::Volume { 1 } else { first.extent().depth };
                return Ok((self.arrays().iter().map(|array| level_of(array)).collect(), layers as u32));
            }
        };
        require(address.is_multiple_of(limit(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)?), "the texture is misaligned")?;
        // Like NVIDIA's driver, we leave it to kernels to find out whether there is memory there.
        Ok((
            vec![Level {
                address: check::reveal(address),
                slice_pitch: 0,
                row_pitch: pitch as u32,
                sides: [width as u32, height as u32, 1],
            }],
            1,
        ))
    }
}

fn level_of(array: &Array) -> Level {
    let extent = array.extent();
    let depth = if array.shape().geometry == Geometry::Volume { extent.depth } else { 1 };
    let sides = [extent.width / array.element().bytes, extent.height, depth].map(|side| side as u32);
    Level { address: array.address(), slice_pitch: extent.width * extent.height, row_pitch: extent.width as u32, sides }
}

fn addressing(mode: CUaddress_mode) -> Result<Addressing> {
    let known = [Addressing::Wrap, Addressing::Clamp, Addressing::Mirror, Addressing::Border];
    known.get(mode.0 as usize).copied().ok_or_else(|| Error::invalid_value("unknown address mode"))
}

fn filter(mode: CUfilter_mode) -> Result<Filter> {
    [Filter::Point, Filter::Linear].get(mode.0 as usize).copied().ok_or_else(|| Error::invalid_value("unknown filter"))
}

/// A channel of the border colour, cut down to what a texel could hold. For integers, the float's bits are the value.
fn stored(colour: f32, channel: Channel, reading: Reading) -> u32 {
    let mask = u32::MAX >> (32 - 8 * channel.bytes());
    match channel.range() {
        None => channel.narrow(colour.to_bits()),
        Some(_) if reading == Reading::Stored => colour.to_bits() & mask,
        Some((least, most)) => ((colour * most as f32) as i64).clamp(least.max(-most), most) as u32 & mask,
    }
}

fn sampler(resource: &Resource, format: Format, how: &CUDA_TEXTURE_DESC) -> Result<Sampler> {
    require(how.flags & !TEXTURE_FLAGS == 0, "unknown texture flags")?;
    let (has, (channel, is_fraction)) = (|flag| how.flags & flag != 0, format.channel()?);
    let can_be_fraction = channel.range().is_some() && channel.bytes() < 4;
    let reading = match is_fraction || (can_be_fraction && !has(CU_TRSF_READ_AS_INTEGER)) {
        true if has(CU_TRSF_SRGB) && channel == Channel::U8 => Reading::StandardRgb,
        true => Reading::Fraction,
        false => Reading::Stored,
    };
    let [x, y, z] = how.addressMode.map(addressing);
    let mut sampler = Sampler {
        channel,
        channels: format.channels as u8,
        reading,
        addressing: [x?, y?, z?],
        normalized: has(CU_TRSF_NORMALIZED_COORDINATES) || matches!(resource, Resource::Mipmapped(_)),
        filter: filter(how.filterMode)?,
        level_filter: filter(how.mipmapFilterMode)?,

        seamless: has(CU_TRSF_SEAMLESS_CUBEMAP),
        level_bias: how.mipmapLevelBias,
        level_range: [how.minMipmapLevelClamp, how.maxMipmapLevelClamp],
        border: std::array::from_fn(|at| {
            if at < format.channels as usize { stored(how.borderColor[at], channel, reading) } else { 0 }
        }),
    };
    if reading == Reading::Stored && channel.range().is_some() {
        (sampler.filter, sampler.level_filter) = (Filter::Point, Filter::Point);
    }
    Ok(sampler)
}

pub fn texture(
    context: &Context,
    resource: &Resource,
    how: &CUDA_TEXTURE_DESC,
    view: Option<&CUDA_RESOURCE_VIEW_DESC>,
) -> Result<Descriptor> {
    let ((mut levels, mut layers), mut format) = (resource.layout(context)?, resource.format());
    if let Some(view) = view {
        let array =
            resource.arrays().first().ok_or_else(|| Error::invalid_value("only an array can have a view"))?.shape();
        format = format.viewed_as(view.format)?;
        let CUDA_ARRAY3D_DESCRIPTOR { Width, Height, Depth, .. } = array.descriptor;
        require(
            [view.width, view.height, view.depth] == [Width, Height, Depth],
            "the view's sides are not the array's",
        )?;
        let kept =
            levels.get(view.firstMipmapLevel as usize..=view.lastMipmapLevel as usize).filter(|kept| !kept.is_empty());
        levels = kept.ok_or_else(|| Error::invalid_value("the array does not have the view's levels"))?.into();
        if array.descriptor.Flags & CUDA_ARRAY3D_LAYERED != 0 {
            require(
                view.firstLayer <= view.lastLayer && view.lastLayer < layers,
                "the array does not have the view's layers",
            )?;
            levels.iter_mut().for_each(|level| level.address += u64::from(view.firstLayer) * level.slice_pitch);
            layers = view.lastLayer - view.firstLayer + 1;
        }
    }
    // A query finds the layers in the first dimension that the texture does not use.
    let queried = match resource.arrays().first().map(|array| array.shape().geometry) {
        None if matches!(resource, Resource::Linear { .. }) => [Some(0), Some(0)],
        None | Some(Geometry::Line | Geometry::Plane | Geometry::Cube) => [None, Some(0)],
        Some(Geometry::Volume) => [None, None],
        Some(Geometry::LayeredLine) => [Some(layers), Some(0)],
        Some(Geometry::LayeredPlane) => [None, Some(layers)],
        Some(Geometry::LayeredCube) => [None, Some(layers / 6)],
    };
    Ok(Descriptor { sampler: sampler(resource, format, how)?, layers, queried, levels })
}

pub fn surface(context: &Context, resource: &Resource) -> Result<Descriptor> {
    require(matches!(resource, Resource::Array(_)), "a surface must be a single array")?;
    let how = CUDA_TEXTURE_DESC { flags: CU_TRSF_READ_AS_INTEGER, ..Default::default() };
    let mut descriptor = texture(context, resource, &how, None)?;
    match resource.arrays()[0].shape().geometry {
        Geometry::Line => descriptor.queried[0] = Some(0),
        Geometry::Cube | Geometry::LayeredCube => descriptor.queried[1] = Some(descriptor.layers),
        _ => {}
    }
    Ok(descriptor)
}
