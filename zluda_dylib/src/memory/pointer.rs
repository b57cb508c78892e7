//! Questions about a pointer.

use cuda_types::*;
use zluda_api::context::Api::{V3010, V3020};
use zluda_api::{Result, require};

use super::{narrow, saturate, write_value};
use crate::from_cuda::{slice, write_optional};
use crate::{Call, Out};

impl Call {
    pub fn cuMemGetAddressRange_v2(
        self,
        base: Option<Out<CUdeviceptr>>,
        size: Option<Out<usize>>,
        pointer: CUdeviceptr,
    ) -> Result {
        let range = self.context()?.serving(V3020)?.driver().memory.address_range(pointer);
        let (address, bytes) = range.clone().unwrap_or_default();
        write_optional(&base, address);
        write_optional(&size, bytes as usize);
        range.map(drop)
    }

    pub fn cuMemGetAddressRange(
        self,
        base: Option<Out<CUdeviceptr_v1>>,
        size: Option<Out<u32>>,
        pointer: CUdeviceptr_v1,
    ) -> Result {
        let range = self.context()?.serving(V3010)?.driver().memory.address_range(pointer.into());
        let (address, bytes) = range.clone().unwrap_or_default();
        write_optional(&base, narrow(address)?);
        write_optional(&size, saturate(bytes));
        range.map(drop)
    }

    pub unsafe fn cuPointerGetAttribute(
        self,
        data: *mut c_void,
        attribute: CUpointer_attribute,
        pointer: CUdeviceptr,
    ) -> Result {
        let viewer =
            if attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER { Some(self.context()?) } else { self.context().ok() };
        let value = self.driver()?.memory.attribute(viewer, attribute, pointer)?;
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
        // SAFETY: the program gives arrays of this length.
        let (attributes, data) = unsafe { (slice(attributes, count as usize)?, slice(data, count as usize)?) };
        require(count != 0 && !data.iter().any(|place| place.is_null()), "there is nowhere to put a value")?;
        let values = self.driver()?.memory.attributes(self.context().ok(), attributes, pointer)?;
        // SAFETY: the program gives room for each attribute's type.
        data.iter()
            .zip(values)
            .try_for_each(|(&place, value)| value.map_or(Ok(()), |value| unsafe { write_value(place, value) }))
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
