//! Arrays and mipmapped arrays.

use cuda_types::*;
use zluda_api::context::Api::{self, V3010, V3020};
use zluda_api::memory::array::{Array, Element, MipmappedArray, map_arrays};
use zluda_api::{Device, Error, Live, Result, StreamRef};

use crate::from_cuda::{from_handle, slice};
use crate::{Call, Out};

from_handle!(CUarray => Array, CUmipmappedArray => MipmappedArray);

/// `recast!(from => Type { fields })` copies the fields that all four forms of descriptor share, and adds the others.
macro_rules! recast {
    ($from:expr => $type:ident { $($field:ident: $value:expr),* }) => {
        $type {
            Width: $from.Width as _,
            Height: $from.Height as _,
            Format: $from.Format,
            NumChannels: $from.NumChannels,
            $($field: $value as _),*
        }
    };
}

/// Arrays that are sparse or made of planes cannot be created, so no array has what these calls ask for.
fn lacks(property: &str) -> Result {
    Err(Error::invalid_value(format!("the array is not {property}")))
}

impl Call {
    fn create_array(self, api: Api, array: Out<CUarray>, descriptor: CUDA_ARRAY3D_DESCRIPTOR) -> Result {
        array.put(Array::create(self.allocating()?.serving(api)?, descriptor)?.handle())
    }

    pub fn cuArrayCreate(self, array: Out<CUarray>, flat: &CUDA_ARRAY_DESCRIPTOR_v1) -> Result {
        self.create_array(V3010, array, recast!(flat => CUDA_ARRAY3D_DESCRIPTOR { Depth: 0, Flags: 0 }))
    }

    pub fn cuArrayCreate_v2(self, array: Out<CUarray>, flat: &CUDA_ARRAY_DESCRIPTOR) -> Result {
        self.create_array(V3020, array, recast!(flat => CUDA_ARRAY3D_DESCRIPTOR { Depth: 0, Flags: 0 }))
    }

    pub fn cuArray3DCreate(self, array: Out<CUarray>, old: &CUDA_ARRAY3D_DESCRIPTOR_v1) -> Result {
        self.create_array(V3010, array, recast!(old => CUDA_ARRAY3D_DESCRIPTOR { Depth: old.Depth, Flags: old.Flags }))
    }

    pub fn cuArray3DCreate_v2(self, array: Out<CUarray>, descriptor: &CUDA_ARRAY3D_DESCRIPTOR) -> Result {
        self.create_array(V3020, array, *descriptor)
    }

    pub fn cuArrayDestroy(self, array: Live<Array>) -> Result {
        self.freeing()?;
        Array::destroy(&array)
    }

    pub fn cuArrayGetDescriptor(self, descriptor: Out<CUDA_ARRAY_DESCRIPTOR_v1>, array: Live<Array>) -> Result {
        let flat = array.descriptor(V3010)?;
        descriptor.put(recast!(flat => CUDA_ARRAY_DESCRIPTOR_v1 {}))
    }

    pub fn cuArrayGetDescriptor_v2(self, descriptor: Out<CUDA_ARRAY_DESCRIPTOR>, array: Live<Array>) -> Result {
        let flat = array.descriptor(V3020)?;
        descriptor.put(recast!(flat => CUDA_ARRAY_DESCRIPTOR {}))
    }

    pub fn cuArray3DGetDescriptor(self, descriptor: Out<CUDA_ARRAY3D_DESCRIPTOR_v1>, array: Live<Array>) -> Result {
        let full = array.descriptor(V3010)?;
        descriptor.put(recast!(full => CUDA_ARRAY3D_DESCRIPTOR_v1 { Depth: full.Depth, Flags: full.Flags }))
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
        needs: Out<CUDA_ARRAY_MEMORY_REQUIREMENTS>,
        array: Live<Array>,
        _: &Device,
    ) -> Result {
        needs.put(array.deferred()?.requirements()?)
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
        array.put(MipmappedArray::create(self.allocating()?, *descriptor, levels)?.handle())
    }

    pub fn cuMipmappedArrayDestroy(self, array: Live<MipmappedArray>) -> Result {
        self.freeing()?;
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
        needs: Out<CUDA_ARRAY_MEMORY_REQUIREMENTS>,
        array: Live<MipmappedArray>,
        _: &Device,
    ) -> Result {
        needs.put(array.deferred()?.requirements()?)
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
