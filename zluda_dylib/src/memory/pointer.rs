//! Questions about a pointer.

use cuda_types::*;
use understudy_ffi::{Out, write_optional};
use zluda_api::context::ApiVersion::V3020;
use zluda_api::{Result, require};

use super::common::write_value;
use crate::ApiCall;
use crate::from_cuda::slice;

impl ApiCall {
    pub fn cuMemGetAddressRange_v2(
        self,
        base: Option<Out<CUdeviceptr>>,
        size: Option<Out<usize>>,
        pointer: CUdeviceptr,
    ) -> Result {
        let range = self.context()?.require_api(V3020)?.driver().memory.address_range(pointer);
        let (address, bytes) = range.clone().unwrap_or_default();
        write_optional(&base, address);
        write_optional(&size, bytes as usize);
        range.map(drop)
    }

    pub unsafe fn cuPointerGetAttribute(
        self,
        data: *mut c_void,
        attribute: CUpointer_attribute,
        pointer: CUdeviceptr,
    ) -> Result {
        let current =
            if attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER { Some(self.context()?) } else { self.context().ok() };
        let value = self.driver()?.memory.attribute(current, attribute, pointer)?;
        // SAFETY: the program gives room for the attribute's type.
        unsafe { write_value(data, value) }
    }

    pub unsafe fn cuPointerGetAttributes(
        self,
        count: u32,
        attributes: *mut CUpointer_attribute,
        data: *mut *mut c_void,
        pointer: CUdeviceptr,
    ) -> Result {
        // SAFETY: the program gives `count` attributes.
        let attributes = unsafe { slice(attributes, count as usize) }?;
        // SAFETY: the program gives a pointer for each attribute.
        let data = unsafe { slice(data, count as usize) }?;
        require(count != 0 && !data.iter().any(|place| place.is_null()), "there is nowhere to put a value")?;
        let values = self.driver()?.memory.attributes(self.context().ok(), attributes, pointer)?;
        for (&place, value) in data.iter().zip(values) {
            if let Some(value) = value {
                // SAFETY: the program gives room for each attribute's type.
                unsafe { write_value(place, value) }?;
            }
        }
        Ok(())
    }

    pub unsafe fn cuPointerSetAttribute(
        self,
        value: *const c_void,
        attribute: CUpointer_attribute,
        pointer: CUdeviceptr,
    ) -> Result {
        require(!value.is_null(), "there is no value")?;
        // SAFETY: the one attribute that can be set is a boolean, which programs pass at various widths. The first byte
        // is there in all of them, and is the lowest.
        let value = unsafe { value.cast::<u8>().read() };
        self.working_driver()?.memory.set_attribute(attribute, pointer, value.into())
    }
}
