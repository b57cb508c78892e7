//! A module's variables and texture references, with 32-bit pointers and sizes.

use std::ffi::CStr;

use cuda_types::*;
use understudy_ffi::{Out, write_optional};
use zluda_api::context::ApiVersion::V3010;
use zluda_api::module::Module;
use zluda_api::texture::ImageReference;
use zluda_api::{Error, Live, Result, require};

use crate::ApiCall;
use crate::texture::bound_address;

impl ApiCall {
    pub fn cuModuleGetGlobal(
        self,
        address: Option<Out<CUdeviceptr_v1>>,
        size: Option<Out<u32>>,
        module: Live<Module>,
        name: &CStr,
    ) -> Result {
        module.context().require_api(V3010)?;
        let (start, bytes) = module.variable(name)?;
        require(address.is_some() || size.is_some(), "both results are declined")?;
        let narrow =
            |value| u32::try_from(value).or(Err(Error::invalid_value("the variable's address does not fit 32 bits")));
        let start = narrow(start)?;
        let bytes = narrow(bytes)?;
        write_optional(&address, start);
        write_optional(&size, bytes);
        Ok(())
    }

    pub fn cuTexRefSetAddress(
        self,
        offset: Option<Out<u32>>,
        reference: Live<ImageReference>,
        address: CUdeviceptr_v1,
        bytes: u32,
    ) -> Result {
        self.context()?.require_api(V3010)?;
        let mut wide = 0;
        // SAFETY: `wide` outlives the call.
        let wide_offset = offset.as_ref().and_then(|_| unsafe { Out::new(&raw mut wide) });
        self.cuTexRefSetAddress_v2(wide_offset, reference, address.into(), bytes as usize)?;
        write_optional(&offset, wide as u32);
        Ok(())
    }

    pub fn cuTexRefSetAddress2D(
        self,
        reference: Live<ImageReference>,
        shape: &CUDA_ARRAY_DESCRIPTOR_v1,
        address: CUdeviceptr_v1,
        pitch: u32,
    ) -> Result {
        self.context()?.require_api(V3010)?;
        let CUDA_ARRAY_DESCRIPTOR_v1 { Width, Height, Format, NumChannels } = *shape;
        let shape = CUDA_ARRAY_DESCRIPTOR { Width: Width as usize, Height: Height as usize, Format, NumChannels };
        self.cuTexRefSetAddress2D_v3(reference, &shape, address.into(), pitch as usize)
    }

    pub fn cuTexRefGetAddress(self, out: Out<CUdeviceptr_v1>, reference: Live<ImageReference>) -> Result {
        let address = bound_address(&reference)?.try_into();
        out.put(address.map_err(|_| Error::invalid_value("the address does not fit 32 bits"))?)
    }
}
