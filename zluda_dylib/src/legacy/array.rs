//! Arrays whose descriptors have 32-bit sides.

use cuda_types::*;
use understudy_ffi::Out;
use zluda_api::context::ApiVersion::V3010;
use zluda_api::memory::array::Array;
use zluda_api::{Live, Result};

use crate::ApiCall;

impl ApiCall {
    pub fn cuArrayCreate(self, array: Out<CUarray>, flat: &CUDA_ARRAY_DESCRIPTOR_v1) -> Result {
        let CUDA_ARRAY_DESCRIPTOR_v1 { Width, Height, Format, NumChannels } = *flat;
        self.cuArray3DCreate(
            array,
            &CUDA_ARRAY3D_DESCRIPTOR_v1 { Width, Height, Depth: 0, Format, NumChannels, Flags: 0 },
        )
    }

    pub fn cuArray3DCreate(self, array: Out<CUarray>, narrow: &CUDA_ARRAY3D_DESCRIPTOR_v1) -> Result {
        let descriptor = CUDA_ARRAY3D_DESCRIPTOR {
            Width: narrow.Width as usize,
            Height: narrow.Height as usize,
            Depth: narrow.Depth as usize,
            Format: narrow.Format,
            NumChannels: narrow.NumChannels,
            Flags: narrow.Flags,
        };
        array.put(Array::create(self.context_for_allocation()?.require_api(V3010)?, descriptor)?.handle())
    }

    pub fn cuArrayGetDescriptor(self, descriptor: Out<CUDA_ARRAY_DESCRIPTOR_v1>, array: Live<Array>) -> Result {
        let CUDA_ARRAY3D_DESCRIPTOR_v1 { Width, Height, Format, NumChannels, .. } = narrow_descriptor(&array)?;
        descriptor.put(CUDA_ARRAY_DESCRIPTOR_v1 { Width, Height, Format, NumChannels })
    }

    pub fn cuArray3DGetDescriptor(self, descriptor: Out<CUDA_ARRAY3D_DESCRIPTOR_v1>, array: Live<Array>) -> Result {
        descriptor.put(narrow_descriptor(&array)?)
    }
}

fn narrow_descriptor(array: &Array) -> Result<CUDA_ARRAY3D_DESCRIPTOR_v1> {
    let wide = array.descriptor(V3010)?;
    Ok(CUDA_ARRAY3D_DESCRIPTOR_v1 {
        Width: wide.Width as u32,
        Height: wide.Height as u32,
        Depth: wide.Depth as u32,
        Format: wide.Format,
        NumChannels: wide.NumChannels,
        Flags: wide.Flags,
    })
}
