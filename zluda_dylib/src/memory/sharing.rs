//! The three ways to share memory with another process: an allocation, physical memory, and a pool with its pointers.

use cuda_types::*;
use understudy_backend::{IpcHandle, SharedHandle};
use understudy_ffi::{ApiError, Out};
use zluda_api::memory::Physical;
use zluda_api::memory::pool::Pool;
use zluda_api::{Error, Live, Result, require};

use super::common::no_flags;
use crate::ApiCall;

fn check_type(type_: CUmemAllocationHandleType) -> Result {
    require(type_ == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, "memory is shared by file descriptor only")
}

/// A descriptor comes in as the pointer's own value.
fn descriptor(handle: *mut c_void, type_: CUmemAllocationHandleType) -> Result<SharedHandle> {
    check_type(type_).map(|()| SharedHandle(handle as isize))
}

/// A descriptor goes out through the pointer, as an `int`.
///
/// # Safety
/// `place` is null or has room for one.
unsafe fn put_descriptor(
    place: *mut c_void,
    type_: CUmemAllocationHandleType,
    flags: u64,
    export: impl FnOnce() -> Result<SharedHandle>,
) -> Result {
    no_flags(flags)?;
    check_type(type_)?;
    // SAFETY: `place` is null or has room for an `int`.
    let place = unsafe { Out::new(place.cast::<i32>()) }.ok_or_else(Error::null_pointer)?;
    place.put(export()?.0 as i32)
}

impl ApiCall {
    pub fn cuIpcGetMemHandle(self, handle: Out<CUipcMemHandle>, pointer: CUdeviceptr) -> Result {
        let context = self.context()?;
        let IpcHandle(bytes) = context.driver().memory.export(context, pointer)?;
        handle.put(CUipcMemHandle { reserved: bytes.map(|byte| byte as c_char) })
    }

    pub fn cuIpcOpenMemHandle_v2(self, pointer: Out<CUdeviceptr>, handle: CUipcMemHandle, flags: u32) -> Result {
        let context = self.context()?;
        pointer.put(context.driver().memory.open(context, IpcHandle(handle.reserved.map(|byte| byte as u8)), flags)?)
    }

    pub fn cuIpcOpenMemHandle(self, pointer: Out<CUdeviceptr>, handle: CUipcMemHandle, flags: u32) -> Result {
        self.cuIpcOpenMemHandle_v2(pointer, handle, flags)
    }

    pub fn cuIpcCloseMemHandle(self, pointer: CUdeviceptr) -> Result {
        let driver = self.context()?.driver();
        driver.memory.close(driver, pointer)
    }

    pub unsafe fn cuMemExportToShareableHandle(
        self,
        handle: *mut c_void,
        physical: Live<Physical>,
        type_: CUmemAllocationHandleType,
        flags: u64,
    ) -> Result {
        // SAFETY: the program gives room for the type of handle that it asks for.
        unsafe { put_descriptor(handle, type_, flags, || physical.export()) }
    }

    pub fn cuMemImportFromShareableHandle(
        self,
        physical: Out<CUmemGenericAllocationHandle>,
        handle: *mut c_void,
        type_: CUmemAllocationHandleType,
    ) -> Result {
        physical.put(Physical::import(self.working_driver()?, descriptor(handle, type_)?)?.handle() as u64)
    }

    pub unsafe fn cuMemPoolExportToShareableHandle(
        self,
        handle: *mut c_void,
        pool: Live<Pool>,
        type_: CUmemAllocationHandleType,
        flags: u64,
    ) -> Result {
        // SAFETY: the program gives room for the type of handle that it asks for.
        unsafe { put_descriptor(handle, type_, flags, || pool.export(self.driver()?)) }
    }

    pub fn cuMemPoolImportFromShareableHandle(
        self,
        pool: Out<CUmemoryPool>,
        handle: *mut c_void,
        type_: CUmemAllocationHandleType,
        flags: u64,
    ) -> Result {
        no_flags(flags)?;
        pool.put(Pool::import(self.working_driver()?, descriptor(handle, type_)?)?.handle())
    }

    pub fn cuMemPoolExportPointer(self, data: Out<CUmemPoolPtrExportData>, pointer: CUdeviceptr) -> Result {
        let driver = self.working_driver()?;
        data.put(CUmemPoolPtrExportData { reserved: driver.memory.export_pooled(pointer)?.0 })
    }

    pub fn cuMemPoolImportPointer(
        self,
        pointer: Out<CUdeviceptr>,
        pool: Live<Pool>,
        data: &CUmemPoolPtrExportData,
    ) -> Result {
        pointer.put(self.driver()?.memory.open_pooled(pool, IpcHandle(data.reserved))?)
    }
}
