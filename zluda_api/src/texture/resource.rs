//! What a texture or surface reads, and the format of its texels.

use cuda_types::*;
use understudy_backend::Address;
use understudy_ir::texture::{Channel, Level};

use crate::memory::array::{Array, Element, Geometry, MipmappedArray};
use crate::{Context, Error, Live, LiveCheck, Result, require};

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
    pub(super) fn channel(self) -> Result<(Channel, bool)> {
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

    /// `CUresourceViewFormat` lists each of the eight plain formats with 1, 2 and 4 channels, in that order.
    pub(super) fn viewed_as(self, view: CUresourceViewFormat) -> Result<Self> {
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
        let Some(index) = view.0.checked_sub(CU_RES_VIEW_FORMAT_UINT_1X8.0) else { return Ok(self) };
        let format =
            *PLAIN.get(index as usize / 3).ok_or_else(|| Error::unsupported(format_args!("the view {view:?}")))?;
        let viewed = Self { format, channels: 1 << (index % 3) };
        require(viewed.texel_bytes() == self.texel_bytes(), "the view's texels are of another size")?;
        Ok(viewed)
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
        // SAFETY: each arm reads only the member that the type names, which is initialised.
        unsafe {
            Ok(match record.resType {
                CU_RESOURCE_TYPE_ARRAY => Self::Array(LiveCheck::find(record.res.array.hArray).map_err(as_value)?),
                CU_RESOURCE_TYPE_MIPMAPPED_ARRAY => {
                    Self::Mipmapped(LiveCheck::find(record.res.mipmap.hMipmappedArray).map_err(as_value)?)
                }
                CU_RESOURCE_TYPE_LINEAR => {
                    let member = record.res.linear;
                    Self::Linear {
                        address: member.devPtr,
                        format: Format { format: member.format, channels: member.numChannels },
                        bytes: member.sizeInBytes as u64,
                    }
                }
                CU_RESOURCE_TYPE_PITCH2D => {
                    let member = record.res.pitch2D;
                    let [width, height, pitch] =
                        [member.width, member.height, member.pitchInBytes].map(|number| number as u64);
                    Self::Pitched {
                        address: member.devPtr,
                        format: Format { format: member.format, channels: member.numChannels },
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
                record.resType = CU_RESOURCE_TYPE_ARRAY;
                record.res.array.hArray = array.handle();
            }
            Self::Mipmapped(ref array) => {
                record.resType = CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
                record.res.mipmap.hMipmappedArray = array.handle();
            }
            Self::Linear { address, format, bytes } => {
                record.resType = CU_RESOURCE_TYPE_LINEAR;
                record.res.linear = CUDA_RESOURCE_DESC_v1_res_linear {
                    devPtr: address,
                    format: format.format,
                    numChannels: format.channels,
                    sizeInBytes: bytes as usize,
                };
            }
            Self::Pitched { address, format, width, height, pitch } => {
                record.resType = CU_RESOURCE_TYPE_PITCH2D;
                record.res.pitch2D = CUDA_RESOURCE_DESC_v1_res_pitch2D {
                    devPtr: address,
                    format: format.format,
                    numChannels: format.channels,
                    width: width as usize,
                    height: height as usize,
                    pitchInBytes: pitch as usize,
                };
            }
        }
        record
    }

    pub(super) fn arrays(&self) -> &[Live<Array>] {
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
    pub(super) fn layout(&self, context: &Context) -> Result<(Vec<Level>, u32)> {
        let texel = self.format().texel_bytes()?;
        let limit = |attribute| context.device().attribute(attribute).map(|limit| limit as u64);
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
        let level = Level { address, slice_pitch: 0, row_pitch: pitch as u32, sides: [width as u32, height as u32, 1] };
        Ok((vec![level], 1))
    }
}

fn level_of(array: &Array) -> Level {
    let extent = array.extent();
    let depth = if array.shape().geometry == Geometry::Volume { extent.depth } else { 1 };
    let sides = [extent.width / array.element().bytes, extent.height, depth].map(|side| side as u32);
    Level { address: array.address(), slice_pitch: extent.width * extent.height, row_pitch: extent.width as u32, sides }
}
