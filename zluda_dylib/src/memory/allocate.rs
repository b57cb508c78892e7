//! Allocating and freeing linear memory, on the device and on the host.

use cuda_types::*;
use zluda_api::context::Api::{self, V3010, V3020};
use zluda_api::{Context, Result, require};

use super::{narrow, saturate};
use crate::from_cuda::{null_argument, write_optional};
use crate::{Call, Out};

/// A required result, which is zero if the call fails.
#[inline]
fn cleared<T: Default>(out: Option<Out<T>>) -> Result<Out<T>> {
    write_optional(&out, T::default());
    out.ok_or_else(null_argument)
}

fn allocate_pitched(context: &Context, width: u64, height: u64, element_bytes: u32) -> Result<(u64, u64)> {
    require(matches!(element_bytes, 4 | 8 | 16), "an element has 4, 8 or 16 bytes")?;
    context.driver().memory.allocate_pitched(context, width, height)
}

impl Call {
    #[inline]
    pub fn cuMemAlloc_v2(self, pointer: Option<Out<CUdeviceptr>>, bytes: usize) -> Result {
        let (pointer, context) = (cleared(pointer), self.allocating()?.serving(V3020)?);
        pointer?.put(context.driver().memory.allocate(context, bytes as u64)?)
    }

    pub fn cuMemAlloc(self, pointer: Option<Out<CUdeviceptr_v1>>, bytes: u32) -> Result {
        let (pointer, context) = (cleared(pointer), self.allocating()?.serving(V3010)?);
        pointer?.put(narrow(context.driver().memory.allocate(context, bytes.into())?)?)
    }

    pub fn cuMemAllocPitch_v2(
        self,
        pointer: Option<Out<CUdeviceptr>>,
        pitch: Option<Out<usize>>,
        width: usize,
        height: usize,
        element_bytes: u32,
    ) -> Result {
        let (context, pointer, pitch) = (self.allocating()?.serving(V3020)?, cleared(pointer)?, cleared(pitch)?);
        let (address, row) = allocate_pitched(context, width as u64, height as u64, element_bytes)?;
        pitch.write(row as usize);
        pointer.put(address)
    }

    pub fn cuMemAllocPitch(
        self,
        pointer: Option<Out<CUdeviceptr_v1>>,
        pitch: Option<Out<u32>>,
        width: u32,
        height: u32,
        element_bytes: u32,
    ) -> Result {
        let (context, pointer, pitch) = (self.allocating()?.serving(V3010)?, cleared(pointer)?, cleared(pitch)?);
        let (address, row) = allocate_pitched(context, width.into(), height.into(), element_bytes)?;
        pitch.write(saturate(row));
        pointer.put(narrow(address)?)
    }

    #[inline]
    pub fn cuMemFree_v2(self, pointer: CUdeviceptr) -> Result {
        let driver = self.freeing()?;
        // No context is needed, but one of the other generation is refused.
        if let Ok(context) = self.context() {
            context.serving(V3020)?;
        }
        driver.memory.free(driver, pointer)
    }

    pub fn cuMemFree(self, pointer: CUdeviceptr_v1) -> Result {
        let driver = self.allocating()?.serving(V3010)?.driver();
        driver.memory.free(driver, pointer.into())
    }

    fn memory_info(self, api: Api) -> Result<(u64, u64)> {
        let context = self.context()?.serving(api)?;
        Ok(context.driver().memory.info(context.device_id()))
    }

    pub fn cuMemGetInfo_v2(self, free: Option<Out<usize>>, total: Option<Out<usize>>) -> Result {
        let info = self.memory_info(V3020)?;
        write_optional(&free, info.0 as usize);
        write_optional(&total, info.1 as usize);
        Ok(())
    }

    pub fn cuMemGetInfo(self, free: Option<Out<u32>>, total: Option<Out<u32>>) -> Result {
        let info = self.memory_info(V3010)?;
        write_optional(&free, saturate(info.0));
        write_optional(&total, saturate(info.1));
        Ok(())
    }

    pub fn cuMemHostAlloc(self, pointer: Option<Out<*mut c_void>>, bytes: usize, flags: u32) -> Result {
        let (context, pointer) = (self.allocating()?, pointer.ok_or_else(null_argument)?);
        pointer.put(context.driver().memory.allocate_pinned(context, bytes as u64, flags)? as *mut c_void)
    }

    pub fn cuMemAllocHost_v2(self, pointer: Option<Out<*mut c_void>>, bytes: usize) -> Result {
        self.context()?.serving(V3020)?;
        self.cuMemHostAlloc(pointer, bytes, 0)
    }

    pub fn cuMemAllocHost(self, pointer: Option<Out<*mut c_void>>, bytes: u32) -> Result {
        self.context()?.serving(V3010)?;
        self.cuMemHostAlloc(pointer, bytes as usize, 0)
    }

    pub fn cuMemFreeHost(self, pointer: *mut c_void) -> Result {
        let driver = self.freeing()?;
        driver.memory.free_pinned(driver, pointer as u64)
    }

    pub fn cuMemHostRegister_v2(self, pointer: *mut c_void, bytes: usize, flags: u32) -> Result {
        let context = self.allocating()?;
        context.driver().memory.register(context, pointer as u64, bytes as u64, flags)
    }

    pub fn cuMemHostRegister(self, pointer: *mut c_void, bytes: usize, flags: u32) -> Result {
        self.cuMemHostRegister_v2(pointer, bytes, flags)
    }

    pub fn cuMemHostUnregister(self, pointer: *mut c_void) -> Result {
        let driver = self.freeing()?;
        driver.memory.unregister(driver, pointer as u64)
    }

    pub fn cuMemHostGetFlags(self, flags: Out<u32>, pointer: *mut c_void) -> Result {
        flags.put(self.context()?.driver().memory.host_flags(pointer as u64)?)
    }

    pub fn cuMemHostGetDevicePointer_v2(self, device: Out<CUdeviceptr>, host: *mut c_void, flags: u32) -> Result {
        device.put(self.context()?.serving(V3020)?.driver().memory.device_pointer(host as u64, flags)?)
    }

    pub fn cuMemHostGetDevicePointer(self, device: Out<CUdeviceptr_v1>, host: *mut c_void, flags: u32) -> Result {
        device.put(narrow(self.context()?.serving(V3010)?.driver().memory.device_pointer(host as u64, flags)?)?)
    }
}
