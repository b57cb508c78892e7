//! Texture and surface references.

use std::ffi::CStr;

use cuda_types::*;
use understudy_ffi::{Out, write_optional};
use zluda_api::memory::array::{Array, MipmappedArray};
use zluda_api::module::{Function, Module};
use zluda_api::texture::{Format, ImageKind, ImageReference, Resource};
use zluda_api::{Error, Live, LiveCheck, Result, require};

use crate::from_cuda::{slice, write_array};
use crate::{ApiCall, FromCuda};

fn find(handle: usize, kind: ImageKind) -> Result<Live<ImageReference>> {
    let reference = LiveCheck::<ImageReference>::find(handle)?;
    require(reference.kind() == kind, "the reference is of the other kind")?;
    Ok(reference)
}

impl FromCuda<CUtexref> for Live<ImageReference> {
    unsafe fn from_cuda(handle: CUtexref, _: ApiCall) -> Result<Self> {
        find(handle.0, ImageKind::Texture)
    }
}

impl FromCuda<CUsurfref> for Live<ImageReference> {
    unsafe fn from_cuda(handle: CUsurfref, _: ApiCall) -> Result<Self> {
        find(handle.0, ImageKind::Surface)
    }
}

fn not_bound() -> Error {
    Error::invalid_value("the reference is not bound to such a resource")
}

fn axis(dimension: i32) -> Result<usize> {
    require((0..3).contains(&dimension), "a texture has three dimensions")?;
    Ok(dimension as usize)
}

/// Each row is a setter, a getter, and the type and name of the field of `CUDA_TEXTURE_DESC` that they stand for.
macro_rules! settings {
    ($($set:ident, $get:ident: $ty:ty, $field:ident;)+) => {
        impl ApiCall {$(
            pub fn $set(self, reference: Live<ImageReference>, value: $ty) -> Result {
                reference.change(|binding| binding.description.$field = value)
            }

            pub fn $get(self, value: Out<$ty>, reference: Live<ImageReference>) -> Result {
                value.put(reference.binding().description.$field)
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

impl ApiCall {
    pub fn cuModuleGetTexRef(self, reference: Out<CUtexref>, module: Live<Module>, name: &CStr) -> Result {
        reference.put(module.reference(name, ImageKind::Texture)?.handle().into())
    }

    pub fn cuModuleGetSurfRef(self, reference: Out<CUsurfref>, module: Live<Module>, name: &CStr) -> Result {
        reference.put(module.reference(name, ImageKind::Surface)?.handle().into())
    }

    pub fn cuTexRefCreate(self, reference: Out<CUtexref>) -> Result {
        reference.put(LiveCheck::register(ImageReference::standalone(self.context()?))?.handle().into())
    }

    pub fn cuTexRefDestroy(self, reference: Live<ImageReference>) -> Result {
        require(!reference.is_in_module(), "a module's reference goes with the module")?;
        reference.retire()
    }

    /// A module's kernels see its references anyway.
    pub fn cuParamSetTexRef(self, _: Live<Function>, unit: i32, _: Live<ImageReference>) -> Result {
        require(unit == CU_PARAM_TR_DEFAULT, "the texture unit must be CU_PARAM_TR_DEFAULT")
    }

    pub fn cuTexRefSetArray(self, reference: Live<ImageReference>, array: Live<Array>, flags: u32) -> Result {
        require(flags <= CU_TRSA_OVERRIDE_FORMAT, "unknown flags")?;
        reference.bind(Resource::Array(array))
    }

    pub fn cuTexRefSetMipmappedArray(
        self,
        reference: Live<ImageReference>,
        array: Live<MipmappedArray>,
        flags: u32,
    ) -> Result {
        require(flags <= CU_TRSA_OVERRIDE_FORMAT, "unknown flags")?;
        reference.bind(Resource::Mipmapped(array))
    }

    pub fn cuSurfRefSetArray(self, reference: Live<ImageReference>, array: Live<Array>, flags: u32) -> Result {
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
        reference: Live<ImageReference>,
        address: CUdeviceptr,
        bytes: usize,
    ) -> Result {
        let skipped = address % self.context()?.device().attribute(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)? as u64;
        require(skipped == 0 || offset.is_some(), "the address is misaligned, and the offset is declined")?;
        write_optional(&offset, skipped as usize);
        if address == 0 {
            return reference.change(|binding| binding.resource = None);
        }
        let format = reference.binding().format;
        let bytes = skipped.saturating_add(bytes as u64);
        reference.bind(Resource::Linear { address: address - skipped, format, bytes })
    }

    pub fn cuTexRefSetAddress2D_v3(
        self,
        reference: Live<ImageReference>,
        shape: &CUDA_ARRAY_DESCRIPTOR,
        address: CUdeviceptr,
        pitch: usize,
    ) -> Result {
        let format = Format { format: shape.Format, channels: shape.NumChannels };
        let [width, height, pitch] = [shape.Width, shape.Height, pitch].map(|number| number as u64);
        reference.bind(Resource::Pitched { address, format, width, height, pitch })
    }

    pub fn cuTexRefGetAddress_v2(self, out: Out<CUdeviceptr>, reference: Live<ImageReference>) -> Result {
        out.put(bound_address(&reference)?)
    }

    pub fn cuTexRefGetArray(self, out: Out<CUarray>, reference: Live<ImageReference>) -> Result {
        let Some(Resource::Array(array)) = reference.binding().resource else { return Err(not_bound()) };
        out.put(array.handle())
    }

    pub fn cuSurfRefGetArray(self, out: Out<CUarray>, reference: Live<ImageReference>) -> Result {
        self.cuTexRefGetArray(out, reference)
    }

    pub fn cuTexRefGetMipmappedArray(self, out: Out<CUmipmappedArray>, reference: Live<ImageReference>) -> Result {
        let Some(Resource::Mipmapped(array)) = reference.binding().resource else { return Err(not_bound()) };
        out.put(array.handle())
    }

    pub fn cuTexRefSetFormat(self, reference: Live<ImageReference>, format: CUarray_format, channels: i32) -> Result {
        reference.change(|binding| binding.format = Format { format, channels: channels.cast_unsigned() })
    }

    pub fn cuTexRefGetFormat(
        self,
        format: Option<Out<CUarray_format>>,
        channels: Option<Out<i32>>,
        reference: Live<ImageReference>,
    ) -> Result {
        let current = reference.binding().format;
        write_optional(&format, current.format);
        write_optional(&channels, current.channels as i32);
        Ok(())
    }

    pub fn cuTexRefSetAddressMode(
        self,
        reference: Live<ImageReference>,
        dimension: i32,
        mode: CUaddress_mode,
    ) -> Result {
        let axis = axis(dimension)?;
        reference.change(|binding| binding.description.addressMode[axis] = mode)
    }

    pub fn cuTexRefGetAddressMode(
        self,
        mode: Out<CUaddress_mode>,
        reference: Live<ImageReference>,
        dimension: i32,
    ) -> Result {
        mode.put(reference.binding().description.addressMode[axis(dimension)?])
    }

    pub fn cuTexRefSetMaxAnisotropy(self, reference: Live<ImageReference>, most: u32) -> Result {
        reference.change(|binding| binding.description.maxAnisotropy = most)
    }

    pub fn cuTexRefGetMaxAnisotropy(self, most: Out<i32>, reference: Live<ImageReference>) -> Result {
        most.put(reference.binding().description.maxAnisotropy.cast_signed())
    }

    pub fn cuTexRefSetMipmapLevelClamp(self, reference: Live<ImageReference>, least: f32, most: f32) -> Result {
        reference.change(|binding| {
            binding.description.minMipmapLevelClamp = least;
            binding.description.maxMipmapLevelClamp = most;
        })
    }

    pub fn cuTexRefGetMipmapLevelClamp(
        self,
        least: Out<f32>,
        most: Out<f32>,
        reference: Live<ImageReference>,
    ) -> Result {
        let description = reference.binding().description;
        least.write(description.minMipmapLevelClamp);
        most.put(description.maxMipmapLevelClamp)
    }

    pub unsafe fn cuTexRefSetBorderColor(self, reference: Live<ImageReference>, colour: *mut f32) -> Result {
        // SAFETY: the program gives four channels.
        let colour = unsafe { slice(colour, 4) }?;
        reference.change(|binding| binding.description.borderColor.copy_from_slice(colour))
    }

    pub unsafe fn cuTexRefGetBorderColor(self, colour: *mut f32, reference: Live<ImageReference>) -> Result {
        // SAFETY: the program gives room for four channels.
        unsafe { write_array(colour, &reference.binding().description.borderColor) }
    }
}

/// The address of the linear memory that a reference is bound to.
pub fn bound_address(reference: &ImageReference) -> Result<CUdeviceptr> {
    match reference.binding().resource {
        Some(Resource::Linear { address, .. } | Resource::Pitched { address, .. }) => Ok(address),
        _ => Err(not_bound()),
    }
}
