//! Allocating and freeing linear memory, on the device and on the host.

use cuda_types::*;
use understudy_ffi::{ApiError, Out, write_optional};
use zluda_api::context::ApiVersion::V3020;
use zluda_api::{Error, Result};

use super::common::cleared;
use crate::ApiCall;

impl ApiCall {
    #[inline]
    pub fn cuMemAlloc_v2(self, pointer: Option<Out<CUdeviceptr>>, bytes: usize) -> Result {
        // The result is cleared first, but a bad context is reported before a null pointer.
        let pointer = cleared(pointer);
        let context = self.context_for_allocation()?.require_api(V3020)?;
        pointer?.put(context.driver().memory.allocate(context, bytes as u64)?)
    }

    pub fn cuMemAllocPitch_v2(
        self,
        pointer: Option<Out<CUdeviceptr>>,
        pitch: Option<Out<usize>>,
        width: usize,
        height: usize,
        element_bytes: u32,
    ) -> Result {
        let context = self.context_for_allocation()?.require_api(V3020)?;
        let pointer = cleared(pointer)?;
        let pitch = cleared(pitch)?;
        let (address, row) =
            context.driver().memory.allocate_pitched(context, width as u64, height as u64, element_bytes)?;
        pitch.write(row as usize);
        pointer.put(address)
    }

    #[inline]
    pub fn cuMemFree_v2(self, pointer: CUdeviceptr) -> Result {
        let driver = self.driver_for_free()?;
        // No context is needed, but one of the other generation is refused.
        if let Ok(context) = self.context() {
            context.require_api(V3020)?;
        }
        driver.memory.free(driver, pointer)
    }

    pub fn cuMemGetInfo_v2(self, free: Option<Out<usize>>, total: Option<Out<usize>>) -> Result {
        let context = self.context()?.require_api(V3020)?;
        let (free_bytes, total_bytes) = context.driver().memory.info(context.device_id());
        write_optional(&free, free_bytes as usize);
        write_optional(&total, total_bytes as usize);
        Ok(())
    }

    pub fn cuMemHostAlloc(self, pointer: Option<Out<*mut c_void>>, bytes: usize, flags: u32) -> Result {
        let context = self.context_for_allocation()?;
        let pointer = pointer.ok_or_else(Error::null_pointer)?;
        pointer.put(context.driver().memory.allocate_pinned(context, bytes as u64, flags)? as *mut c_void)
    }

    pub fn cuMemAllocHost_v2(self, pointer: Option<Out<*mut c_void>>, bytes: usize) -> Result {
        self.context()?.require_api(V3020)?;
        self.cuMemHostAlloc(pointer, bytes, 0)
    }

    pub fn cuMemFreeHost(self, pointer: *mut c_void) -> Result {
        let driver = self.driver_for_free()?;
        driver.memory.free_pinned(driver, pointer as u64)
    }

    pub fn cuMemHostRegister_v2(self, pointer: *mut c_void, bytes: usize, flags: u32) -> Result {
        let context = self.context_for_allocation()?;
        context.driver().memory.register(context, pointer as u64, bytes as u64, flags)
    }

    pub fn cuMemHostRegister(self, pointer: *mut c_void, bytes: usize, flags: u32) -> Result {
        self.cuMemHostRegister_v2(pointer, bytes, flags)
    }

    pub fn cuMemHostUnregister(self, pointer: *mut c_void) -> Result {
        let driver = self.driver_for_free()?;
        driver.memory.unregister(driver, pointer as u64)
    }

    pub fn cuMemHostGetFlags(self, flags: Out<u32>, pointer: *mut c_void) -> Result {
        flags.put(self.context()?.driver().memory.host_flags(pointer as u64)?)
    }

    pub fn cuMemHostGetDevicePointer_v2(self, device: Out<CUdeviceptr>, host: *mut c_void, flags: u32) -> Result {
        device.put(self.context()?.require_api(V3020)?.driver().memory.device_pointer(host as u64, flags)?)
    }
}
