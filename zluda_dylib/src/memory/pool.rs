//! Stream-ordered allocation and pools.

use cuda_types::*;
use understudy_ffi::Out;
use zluda_api::memory::pointer::AttributeValue;
use zluda_api::memory::pool::{Pool, PoolClass};
use zluda_api::{Device, Live, Result, StreamRef, require};

use super::common::write_value;
use crate::ApiCall;
use crate::from_cuda::{from_handle, slice};

from_handle!(CUmemoryPool => Pool);

fn on_device(id: CUdevice) -> CUmemLocation {
    CUmemLocation { type_: CU_MEM_LOCATION_TYPE_DEVICE, inner: CUmemLocation_v1_inner { id } }
}

impl ApiCall {
    pub fn cuMemAllocAsync(self, pointer: Out<CUdeviceptr>, bytes: usize, stream: StreamRef) -> Result {
        pointer.put(stream.driver().memory.allocate_async(&stream, None, bytes as u64)?)
    }

    pub fn cuMemAllocFromPoolAsync(
        self,
        pointer: Out<CUdeviceptr>,
        bytes: usize,
        pool: Live<Pool>,
        stream: StreamRef,
    ) -> Result {
        pointer.put(stream.driver().memory.allocate_async(&stream, Some(pool), bytes as u64)?)
    }

    pub fn cuMemFreeAsync(self, pointer: CUdeviceptr, stream: StreamRef) -> Result {
        stream.driver().memory.free_async(&stream, pointer)
    }

    pub fn cuMemPoolCreate(self, pool: Out<CUmemoryPool>, properties: &CUmemPoolProps) -> Result {
        pool.put(Pool::create(self.working_driver()?, properties)?.handle())
    }

    pub fn cuMemPoolDestroy(self, pool: Live<Pool>) -> Result {
        Pool::destroy(self.driver()?, &pool)
    }

    pub fn cuMemPoolTrimTo(self, pool: Live<Pool>, keep: usize) -> Result {
        pool.trim(keep as u64);
        Ok(())
    }

    pub unsafe fn cuMemPoolGetAttribute(
        self,
        pool: Live<Pool>,
        attribute: CUmemPool_attribute,
        value: *mut c_void,
    ) -> Result {
        // SAFETY: the program gives room for the attribute's type.
        unsafe { write_value(value, pool.attribute(attribute)?) }
    }

    pub unsafe fn cuMemPoolSetAttribute(
        self,
        pool: Live<Pool>,
        attribute: CUmemPool_attribute,
        value: *mut c_void,
    ) -> Result {
        require(!value.is_null(), "there is no value")?;
        // SAFETY: the program gives a value of the attribute's type, whose width the present value shows.
        let value = unsafe {
            match pool.attribute(attribute)? {
                AttributeValue::U32(_) => value.cast::<u32>().read_unaligned().into(),
                AttributeValue::U64(_) => value.cast::<u64>().read_unaligned(),
            }
        };
        pool.set_attribute(attribute, value)
    }

    pub fn cuMemPoolGetAccess(
        self,
        flags: Out<CUmemAccess_flags>,
        pool: Live<Pool>,
        location: &CUmemLocation,
    ) -> Result {
        flags.put(pool.access_flags(self.driver()?.devices(), location)?)
    }

    pub unsafe fn cuMemPoolSetAccess(self, pool: Live<Pool>, grants: *const CUmemAccessDesc, count: usize) -> Result {
        // SAFETY: the program gives an array of this length.
        pool.set_access(self.driver()?.devices(), unsafe { slice(grants, count) }?)
    }

    pub fn cuDeviceGetDefaultMemPool(self, pool: Out<CUmemoryPool>, device: &Device) -> Result {
        let driver = self.driver()?;
        pool.put(driver.memory.default_pool(driver, PoolClass::device(device.id()))?.handle())
    }

    pub fn cuDeviceGetMemPool(self, pool: Out<CUmemoryPool>, device: CUdevice) -> Result {
        self.cuMemGetMemPool(pool, &on_device(device), CU_MEM_ALLOCATION_TYPE_PINNED)
    }

    pub fn cuDeviceSetMemPool(self, device: CUdevice, pool: Live<Pool>) -> Result {
        self.cuMemSetMemPool(&on_device(device), CU_MEM_ALLOCATION_TYPE_PINNED, pool)
    }

    pub fn cuMemGetDefaultMemPool(
        self,
        pool: Out<CUmemoryPool>,
        location: &CUmemLocation,
        type_: CUmemAllocationType,
    ) -> Result {
        let driver = self.driver()?;
        pool.put(driver.memory.default_pool(driver, PoolClass::parse(driver.devices(), location, type_)?)?.handle())
    }

    pub fn cuMemGetMemPool(
        self,
        pool: Out<CUmemoryPool>,
        location: &CUmemLocation,
        type_: CUmemAllocationType,
    ) -> Result {
        let driver = self.driver()?;
        pool.put(driver.memory.current_pool(driver, PoolClass::parse(driver.devices(), location, type_)?)?.handle())
    }

    pub fn cuMemSetMemPool(self, location: &CUmemLocation, type_: CUmemAllocationType, pool: Live<Pool>) -> Result {
        let driver = self.driver()?;
        driver.memory.set_current_pool(driver, PoolClass::parse(driver.devices(), location, type_)?, pool)
    }
}
