//! Texture and surface references.

use std::ffi::CStr;

use cuda_types::*;
use zluda_api::context::Api;
use zluda_api::memory::array::{Array, MipmappedArray};
use zluda_api::module::{Function, Module};
use zluda_api::texture::{Format, Reference, Resource, Usage};
use zluda_api::{Error, Live, LiveCheck, Result, require};

use crate::from_cuda::{slice, write_array, write_optional};
use crate::{Call, FromCuda, Out};

type Ref = Live<Reference>;

fn find(handle: usize, usage: Usage) -> Result<Ref> {
    let reference = LiveCheck::<Reference>::find(handle)?;
    require(reference.usage() == usage, "the reference is of the other kind").map(|()| reference)
}

impl FromCuda<CUtexref> for Ref {
    unsafe fn from_cuda(handle: CUtexref, _: Call) -> Result<Self> {
        find(handle.0, Usage::Texture)
    }
}

impl FromCuda<CUsurfref> for Ref {
    unsafe fn from_cuda(handle: CUsurfref, _: Call) -> Result<Self> {
        find(handle.0, Usage::Surface)
    }
}

fn not_bound() -> Error {
    Error::invalid_value("the reference is not bound to such a resource")
}

fn axis(dimension: i32) -> Result<usize> {
    require((0..3).contains(&dimension), "a texture has three dimensions").map(|()| dimension as usize)
}

/// Each row is a setter, a getter, and the type and name of the field of `CUDA_TEXTURE_DESC` that they stand for.
macro_rules! settings {
    ($($set:ident, $get:ident: $ty:ty, $field:ident;)+) => {
        impl Call {$(
            pub fn $set(self, reference: Ref, value: $ty) -> Result {
                reference.change(|binding| binding.how.$field = value)
            }

            pub fn $get(self, value: Out<$ty>, reference: Ref) -> Result {
                value.put(reference.binding().how.$field)
            }
        )+}
    };
}

settings! {
    cuTexRefSetFilterMode, cuTexRefGetFilterMode: CUfilter_mode, filterMode;
    cuTexRefSetMipmapFilterMode, cuTexRefGetMipmapFilterMode: CUfilter_mode, mipmapFilterMode;
    cuTexRefSetMipmapLevelBias, cuTexRefGetMipmapLevelBias: f32, mipmapLevelBias;
    cuTexRefSetFlags, cuTexRefGetFlags: u32, flags;
}

impl Call {
    pub fn cuModuleGetTexRef(self, reference: Out<CUtexref>, module: Live<Module>, name: &CStr) -> Result {
        reference.put(module.reference(name, Usage::Texture)?.handle().into())
    }

    pub fn cuModuleGetSurfRef(self, reference: Out<CUsurfref>, module: Live<Module>, name: &CStr) -> Result {
        reference.put(module.reference(name, Usage::Surface)?.handle().into())
    }

    pub fn cuTexRefCreate(self, reference: Out<CUtexref>) -> Result {
        reference.put(LiveCheck::register(Reference::new(self.context()?, Usage::Texture, None))?.handle().into())
    }

    pub fn cuTexRefDestroy(self, reference: Ref) -> Result {
        require(!reference.is_in_module(), "a module's reference goes with the module")?;
        reference.retire()
    }

    /// A module's kernels see its references anyway.
    pub fn cuParamSetTexRef(self, _: Live<Function>, unit: i32, _: Ref) -> Result {
        require(unit == CU_PARAM_TR_DEFAULT, "the texture unit must be CU_PARAM_TR_DEFAULT")
    }

    pub fn cuTexRefSetArray(self, reference: Ref, array: Live<Array>, flags: u32) -> Result {
        require(flags <= CU_TRSA_OVERRIDE_FORMAT, "unknown flags")?;
        reference.bind(Resource::Array(array))
    }

    pub fn cuTexRefSetMipmappedArray(self, reference: Ref, array: Live<MipmappedArray>, flags: u32) -> Result {
        require(flags <= CU_TRSA_OVERRIDE_FORMAT, "unknown flags")?;
        reference.bind(Resource::Mipmapped(array))
    }

    pub fn cuSurfRefSetArray(self, reference: Ref, array: Live<Array>, flags: u32) -> Result {
        require(flags == 0, "a surface takes no flags")?;
        require(
            array.shape().descriptor.Flags & CUDA_ARRAY3D_SURFACE_LDST != 0,
            "the array is not meant for surfaces",
        )?;
        reference.bind(Resource::Array(array))
    }

    /// Binds from the aligned address below `address`, and tells the program how far its own data is from there.
    pub fn cuTexRefSetAddress_v2(
        self,
        offset: Option<Out<usize>>,
        reference: Ref,
        address: CUdeviceptr,
        bytes: usize,
    ) -> Result {
        let skipped = address % self.context()?.device().attribute(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)? as u64;
        require(skipped == 0 || offset.is_some(), "the address is misaligned, and the offset is declined")?;
        write_optional(&offset, skipped as usize);
        if address == 0 {
            return reference.change(|binding| binding.resource = None);
        }
        let (format, bytes) = (reference.binding().format, skipped.saturating_add(bytes as u64));
        reference.bind(Resource::Linear { address: address - skipped, format, bytes })
    }

    pub fn cuTexRefSetAddress(
        self,
        offset: Option<Out<u32>>,
        reference: Ref,
        address: CUdeviceptr_v1,
        bytes: u32,
    ) -> Result {
        self.context()?.serving(Api::V3010)?;
        let mut wide = 0;
        // SAFETY: `wide` outlives the call.
        let wide_offset = offset.as_ref().and_then(|_| unsafe { Out::new(&raw mut wide) });
        self.cuTexRefSetAddress_v2(wide_offset, reference, address.into(), bytes as usize)
            .map(|()| write_optional(&offset, wide as u32))
    }

    pub fn cuTexRefSetAddress2D_v3(
        self,
        reference: Ref,
        shape: &CUDA_ARRAY_DESCRIPTOR,
        address: CUdeviceptr,
        pitch: usize,
    ) -> Result {
        let format = Format { format: shape.Format, channels: shape.NumChannels };
        let [width, height, pitch] = [shape.Width, shape.Height, pitch].map(|number| number as u64);
        reference.bind(Resource::Pitched { address, format, width, height, pitch })
    }

    pub fn cuTexRefSetAddress2D(
        self,
        reference: Ref,
        shape: &CUDA_ARRAY_DESCRIPTOR_v1,
        address: CUdeviceptr_v1,
        pitch: u32,
    ) -> Result {
        self.context()?.serving(Api::V3010)?;
        let CUDA_ARRAY_DESCRIPTOR_v1 { Width, Height, Format, NumChannels } = *shape;
        let shape = CUDA_ARRAY_DESCRIPTOR { Width: Width as usize, Height: Height as usize, Format, NumChannels };
        self.cuTexRefSetAddress2D_v3(reference, &shape, address.into(), pitch as usize)
    }

    pub fn cuTexRefGetAddress_v2(self, out: Out<CUdeviceptr>, reference: Ref) -> Result {
        out.put(bound_address(&reference)?)
    }

    pub fn cuTexRefGetAddress(self, out: Out<CUdeviceptr_v1>, reference: Ref) -> Result {
        out.put(
            bound_address(&reference)?
                .try_into()
                .map_err(|_| Error::invalid_value("the address does not fit 32 bits"))?,
        )
    }

    pub fn cuTexRefGetArray(self, out: Out<CUarray>, reference: Ref) -> Result {
        let Some(Resource::Array(array)) = reference.binding().resource else { return Err(not_bound()) };
        out.put(array.handle())
    }

    pub fn cuSurfRefGetArray(self, out: Out<CUarray>, reference: Ref) -> Result {
        self.cuTexRefGetArray(out, reference)
    }

    pub fn cuTexRefGetMipmappedArray(self, out: Out<CUmipmappedArray>, reference: Ref) -> Result {
        let Some(Resource::Mipmapped(array)) = reference.binding().resource else { return Err(not_bound()) };
        out.put(array.handle())
    }

    pub fn cuTexRefSetFormat(self, reference: Ref, format: CUarray_format, channels: i32) -> Result {
        reference.change(|binding| binding.format = Format { format, channels: channels.cast_unsigned() })
    }

    pub fn cuTexRefGetFormat(
        self,
        format: Option<Out<CUarray_format>>,
        channels: Option<Out<i32>>,
        reference: Ref,
    ) -> Result {
        let current = reference.binding().format;
        write_optional(&format, current.format);
        write_optional(&channels, current.channels as i32);
        Ok(())
    }

    pub fn cuTexRefSetAddressMode(self, reference: Ref, dimension: i32, mode: CUaddress_mode) -> Result {
        axis(dimension).and_then(|axis| reference.change(|binding| binding.how.addressMode[axis] = mode))
    }

    pub fn cuTexRefGetAddressMode(self, mode: Out<CUaddress_mode>, reference: Ref, dimension: i32) -> Result {
        mode.put(reference.binding().how.addressMode[axis(dimension)?])
    }

    pub fn cuTexRefSetMaxAnisotropy(self, reference: Ref, most: u32) -> Result {
        reference.change(|binding| binding.how.maxAnisotropy = most)
    }

    pub fn cuTexRefGetMaxAnisotropy(self, most: Out<i32>, reference: Ref) -> Result {
        most.put(reference.binding().how.maxAnisotropy.cast_signed())
    }

    pub fn cuTexRefSetMipmapLevelClamp(self, reference: Ref, least: f32, most: f32) -> Result {
        reference.change(|binding| (binding.how.minMipmapLevelClamp, binding.how.maxMipmapLevelClamp) = (least, most))
    }

    pub fn cuTexRefGetMipmapLevelClamp(self, least: Out<f32>, most: Out<f32>, reference: Ref) -> Result {
        let how = reference.binding().how;
        least.write(how.minMipmapLevelClamp);
        most.put(how.maxMipmapLevelClamp)
    }

    pub unsafe fn cuTexRefSetBorderColor(self, reference: Ref, colour: *mut f32) -> Result {
        // SAFETY: the API's contract.
        let colour = unsafe { slice(colour, 4) }?;
        reference.change(|binding| binding.how.borderColor.copy_from_slice(colour))
    }

    pub unsafe fn cuTexRefGetBorderColor(self, colour: *mut f32, reference: Ref) -> Result {
        // SAFETY: the API's contract.
        unsafe { write_array(colour, &reference.binding().how.borderColor) }
    }
}

fn bound_address(reference: &Reference) -> Result<CUdeviceptr> {
    match reference.binding().resource {
        Some(Resource::Linear { address, .. } | Resource::Pitched { address, .. }) => Ok(address),
        _ => Err(not_bound()),
    }
}
