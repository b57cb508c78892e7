//! What one element of an array or texture takes.

use cuda_types::*;

use crate::{Error, Result, require};

/// The unit of storage: a texel or, in a compressed format, a square of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    pub bytes: u64,
    /// The texels along each side.
    pub side: u64,
}

impl Element {
    pub fn of(format: CUarray_format, channels: u32) -> Result<Self> {
        let any = |channel_bytes: u64| {
            require(matches!(channels, 1 | 2 | 4), "an element has 1, 2 or 4 channels")?;
            Ok(Self { bytes: channel_bytes * u64::from(channels), side: 1 })
        };
        let fixed = |expected: u32, bytes: u64, side: u64| {
            require(channels == expected, "the format has another number of channels").map(|()| Self { bytes, side })
        };
        match format {
            CU_AD_FORMAT_UNSIGNED_INT8 | CU_AD_FORMAT_SIGNED_INT8 => any(1),
            CU_AD_FORMAT_UNSIGNED_INT16 | CU_AD_FORMAT_SIGNED_INT16 | CU_AD_FORMAT_HALF => any(2),
            CU_AD_FORMAT_UNSIGNED_INT32 | CU_AD_FORMAT_SIGNED_INT32 | CU_AD_FORMAT_FLOAT => any(4),
            CU_AD_FORMAT_UNORM_INT8X1 | CU_AD_FORMAT_SNORM_INT8X1 => fixed(1, 1, 1),
            CU_AD_FORMAT_UNORM_INT8X2 | CU_AD_FORMAT_SNORM_INT8X2 => fixed(2, 2, 1),
            CU_AD_FORMAT_UNORM_INT8X4 | CU_AD_FORMAT_SNORM_INT8X4 | CU_AD_FORMAT_UNORM_INT_101010_2 => fixed(4, 4, 1),
            CU_AD_FORMAT_UNORM_INT16X1 | CU_AD_FORMAT_SNORM_INT16X1 => fixed(1, 2, 1),
            CU_AD_FORMAT_UNORM_INT16X2 | CU_AD_FORMAT_SNORM_INT16X2 => fixed(2, 4, 1),
            CU_AD_FORMAT_UNORM_INT16X4 | CU_AD_FORMAT_SNORM_INT16X4 => fixed(4, 8, 1),
            CU_AD_FORMAT_BC1_UNORM | CU_AD_FORMAT_BC1_UNORM_SRGB => fixed(4, 8, 4),
            CU_AD_FORMAT_BC4_UNORM | CU_AD_FORMAT_BC4_SNORM => fixed(1, 8, 4),
            CU_AD_FORMAT_BC5_UNORM | CU_AD_FORMAT_BC5_SNORM => fixed(2, 16, 4),
            CU_AD_FORMAT_BC6H_UF16 | CU_AD_FORMAT_BC6H_SF16 => fixed(3, 16, 4),
            CU_AD_FORMAT_BC2_UNORM
            | CU_AD_FORMAT_BC2_UNORM_SRGB
            | CU_AD_FORMAT_BC3_UNORM
            | CU_AD_FORMAT_BC3_UNORM_SRGB
            | CU_AD_FORMAT_BC7_UNORM
            | CU_AD_FORMAT_BC7_UNORM_SRGB => fixed(4, 16, 4),
            _ if format.name().is_some() && format != CU_AD_FORMAT_MAX => {
                Err(Error::unsupported(format_args!("the video format {format:?}")))
            }
            _ => Err(Error::invalid_value("unknown format")),
        }
    }
}
