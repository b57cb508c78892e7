//! Allocating, freeing and asking about memory, with 32-bit pointers and sizes.

use cuda_types::*;
use understudy_ffi::{Out, write_optional};
use zluda_api::Result;
use zluda_api::context::ApiVersion::V3010;

use super::narrow::{narrow, saturate};
use crate::ApiCall;
use crate::memory::cleared;

impl ApiCall {
    pub fn cuMemAlloc(self, pointer: Option<Out<CUdeviceptr_v1>>, bytes: u32) -> Result {
        // The result is cleared first, but a bad context is reported before a null pointer.
        let pointer = cleared(pointer);
        let context = self.context_for_allocation()?.require_api(V3010)?;
        pointer?.put(narrow(context.driver().memory.allocate(context, bytes.into())?)?)
    }

    pub fn cuMemAllocPitch(
        self,
        pointer: Option<Out<CUdeviceptr_v1>>,
        pitch: Option<Out<u32>>,
        width: u32,
        height: u32,
        element_bytes: u32,
    ) -> Result {
        let context = self.context_for_allocation()?.require_api(V3010)?;
        let pointer = cleared(pointer)?;
        let pitch = cleared(pitch)?;
        let (address, row) =
            context.driver().memory.allocate_pitched(context, width.into(), height.into(), element_bytes)?;
        pitch.write(saturate(row));
        pointer.put(narrow(address)?)
    }

    pub fn cuMemGetInfo(self, free: Option<Out<u32>>, total: Option<Out<u32>>) -> Result {
        let context = self.context()?.require_api(V3010)?;
        let (free_bytes, total_bytes) = context.driver().memory.info(context.device_id());
        write_optional(&free, saturate(free_bytes));
        write_optional(&total, saturate(total_bytes));
        Ok(())
    }

    pub fn cuMemFree(self, pointer: CUdeviceptr_v1) -> Result {
        let driver = self.context_for_allocation()?.require_api(V3010)?.driver();
        driver.memory.free(driver, pointer.into())
    }

    pub fn cuMemAllocHost(self, pointer: Option<Out<*mut c_void>>, bytes: u32) -> Result {
        self.context()?.require_api(V3010)?;
        self.cuMemHostAlloc(pointer, bytes as usize, 0)
    }

    pub fn cuMemHostGetDevicePointer(self, device: Out<CUdeviceptr_v1>, host: *mut c_void, flags: u32) -> Result {
        device.put(narrow(self.context()?.require_api(V3010)?.driver().memory.device_pointer(host as u64, flags)?)?)
    }

    pub fn cuMemGetAddressRange(
        self,
        base: Option<Out<CUdeviceptr_v1>>,
        size: Option<Out<u32>>,
        pointer: CUdeviceptr_v1,
    ) -> Result {
        let range = self.context()?.require_api(V3010)?.driver().memory.address_range(pointer.into());
        let (address, bytes) = range.clone().unwrap_or_default();
        write_optional(&base, narrow(address)?);
        write_optional(&size, saturate(bytes));
        range.map(drop)
    }
}
