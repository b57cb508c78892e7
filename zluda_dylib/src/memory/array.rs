//! Arrays and mipmapped arrays.

use cuda_types::*;
use understudy_ffi::Out;
use zluda_api::context::ApiVersion::V3020;
use zluda_api::memory::array::{Array, Element, MipmappedArray, map_arrays};
use zluda_api::{Device, Error, Live, Result, StreamRef};

use crate::ApiCall;
use crate::from_cuda::{from_handle, slice};

from_handle!(CUarray => Array, CUmipmappedArray => MipmappedArray);

/// Arrays that are sparse or made of planes cannot be created, so no array has what these calls ask for.
fn lacks(property: &str) -> Result {
    Err(Error::invalid_value(format!("the array is not {property}")))
}

impl ApiCall {
    pub fn cuArrayCreate_v2(self, array: Out<CUarray>, flat: &CUDA_ARRAY_DESCRIPTOR) -> Result {
        let CUDA_ARRAY_DESCRIPTOR { Width, Height, Format, NumChannels } = *flat;
        self.cuArray3DCreate_v2(
            array,
            &CUDA_ARRAY3D_DESCRIPTOR { Width, Height, Depth: 0, Format, NumChannels, Flags: 0 },
        )
    }

    pub fn cuArray3DCreate_v2(self, array: Out<CUarray>, descriptor: &CUDA_ARRAY3D_DESCRIPTOR) -> Result {
        array.put(Array::create(self.context_for_allocation()?.require_api(V3020)?, *descriptor)?.handle())
    }

    pub fn cuArrayDestroy(self, array: Live<Array>) -> Result {
        self.driver_for_free()?;
        Array::destroy(&array)
    }

    pub fn cuArrayGetDescriptor_v2(self, descriptor: Out<CUDA_ARRAY_DESCRIPTOR>, array: Live<Array>) -> Result {
        let CUDA_ARRAY3D_DESCRIPTOR { Width, Height, Format, NumChannels, .. } = array.descriptor(V3020)?;
        descriptor.put(CUDA_ARRAY_DESCRIPTOR { Width, Height, Format, NumChannels })
    }

    pub fn cuArray3DGetDescriptor_v2(self, descriptor: Out<CUDA_ARRAY3D_DESCRIPTOR>, array: Live<Array>) -> Result {
        descriptor.put(array.descriptor(V3020)?)
    }

    pub fn cuArrayGetPlane(self, _: Out<CUarray>, _: Live<Array>, _plane: u32) -> Result {
        lacks("made of planes")
    }

    pub fn cuArrayGetSparseProperties(self, _: Out<CUDA_ARRAY_SPARSE_PROPERTIES>, _: Live<Array>) -> Result {
        lacks("sparse")
    }

    pub fn cuArrayGetMemoryRequirements(
        self,
        requirements: Out<CUDA_ARRAY_MEMORY_REQUIREMENTS>,
        array: Live<Array>,
        _: &Device,
    ) -> Result {
        requirements.put(array.deferred()?.requirements()?)
    }

    pub unsafe fn cuMemMapArrayAsync(self, changes: *mut CUarrayMapInfo, count: u32, stream: StreamRef) -> Result {
        // SAFETY: the program gives an array of this length.
        map_arrays(&stream, unsafe { slice(changes, count as usize) }?)
    }

    pub fn cuMipmappedArrayCreate(
        self,
        array: Out<CUmipmappedArray>,
        descriptor: &CUDA_ARRAY3D_DESCRIPTOR,
        levels: u32,
    ) -> Result {
        array.put(MipmappedArray::create(self.context_for_allocation()?, *descriptor, levels)?.handle())
    }

    pub fn cuMipmappedArrayDestroy(self, array: Live<MipmappedArray>) -> Result {
        self.driver_for_free()?;
        MipmappedArray::destroy(&array)
    }

    pub fn cuMipmappedArrayGetLevel(self, array: Out<CUarray>, whole: Live<MipmappedArray>, level: u32) -> Result {
        array.put(whole.level(level)?.handle())
    }

    pub fn cuMipmappedArrayGetSparseProperties(
        self,
        _: Out<CUDA_ARRAY_SPARSE_PROPERTIES>,
        _: Live<MipmappedArray>,
    ) -> Result {
        lacks("sparse")
    }

    pub fn cuMipmappedArrayGetMemoryRequirements(
        self,
        requirements: Out<CUDA_ARRAY_MEMORY_REQUIREMENTS>,
        array: Live<MipmappedArray>,
        _: &Device,
    ) -> Result {
        requirements.put(array.deferred()?.requirements()?)
    }

    pub fn cuDeviceGetTexture1DLinearMaxWidth(
        self,
        width: Out<usize>,
        format: CUarray_format,
        channels: u32,
        device: &Device,
    ) -> Result {
        Element::of(format, channels)?;
        width.put(device.attribute(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH)? as usize)
    }
}
