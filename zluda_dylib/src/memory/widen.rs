//! Widens each form of a pitched copy's record to a `CUDA_MEMCPY3D`.
//!
//! The forms have fields of the same names but of other types, so these are macros.

/// From any form of `CUDA_MEMCPY2D`. It also reads the fields that the 3D forms have in common with it.
macro_rules! widen_2d {
    ($record:expr) => {
        cuda_types::CUDA_MEMCPY3D {
            srcXInBytes: $record.srcXInBytes as _,
            srcY: $record.srcY as _,
            srcMemoryType: $record.srcMemoryType,
            srcHost: $record.srcHost,
            srcDevice: $record.srcDevice as _,
            srcArray: $record.srcArray,
            srcPitch: $record.srcPitch as _,
            dstXInBytes: $record.dstXInBytes as _,
            dstY: $record.dstY as _,
            dstMemoryType: $record.dstMemoryType,
            dstHost: $record.dstHost,
            dstDevice: $record.dstDevice as _,
            dstArray: $record.dstArray,
            dstPitch: $record.dstPitch as _,
            WidthInBytes: $record.WidthInBytes as _,
            Height: $record.Height as _,
            Depth: 1,
            ..Default::default()
        }
    };
}

/// From any form of `CUDA_MEMCPY3D`.
macro_rules! widen_3d {
    ($record:expr) => {
        cuda_types::CUDA_MEMCPY3D {
            srcZ: $record.srcZ as _,
            srcHeight: $record.srcHeight as _,
            dstZ: $record.dstZ as _,
            dstHeight: $record.dstHeight as _,
            Depth: $record.Depth as _,
            ..$crate::memory::widen_2d!($record)
        }
    };
}

pub(crate) use {widen_2d, widen_3d};
