//! Virtual memory management. None of it needs a context.

use cuda_types::*;
use understudy_ffi::Out;
use zluda_api::memory::virtual_memory::granularity;
use zluda_api::memory::{Location, Physical};
use zluda_api::{Live, LiveCheck, Result};

use super::common::no_flags;
use crate::from_cuda::slice;
use crate::{ApiCall, FromCuda};

impl FromCuda<CUmemGenericAllocationHandle> for Live<Physical> {
    unsafe fn from_cuda(handle: CUmemGenericAllocationHandle, call: ApiCall) -> Result<Self> {
        call.working_driver()?;
        LiveCheck::find(handle as usize)
    }
}

impl ApiCall {
    pub fn cuMemGetAllocationGranularity(
        self,
        bytes: Out<usize>,
        properties: &CUmemAllocationProp,
        option: CUmemAllocationGranularity_flags,
    ) -> Result {
        bytes.put(granularity(self.driver()?, properties, option)? as usize)
    }

    pub fn cuMemAddressReserve(
        self,
        pointer: Out<CUdeviceptr>,
        bytes: usize,
        alignment: usize,
        hint: CUdeviceptr,
        flags: u64,
    ) -> Result {
        no_flags(flags)?;
        let driver = self.working_driver()?;
        pointer.put(driver.memory.reserve(driver, bytes as u64, alignment as u64, hint)?)
    }

    pub fn cuMemAddressFree(self, pointer: CUdeviceptr, bytes: usize) -> Result {
        let driver = self.working_driver()?;
        driver.memory.release_addresses(driver, pointer, bytes as u64)
    }

    pub fn cuMemCreate(
        self,
        handle: Out<CUmemGenericAllocationHandle>,
        bytes: usize,
        properties: &CUmemAllocationProp,
        flags: u64,
    ) -> Result {
        no_flags(flags)?;
        handle.put(Physical::create(self.working_driver()?, bytes as u64, properties)?.handle() as u64)
    }

    pub fn cuMemRelease(self, physical: Live<Physical>) -> Result {
        Physical::release(&physical)
    }

    pub fn cuMemRetainAllocationHandle(
        self,
        handle: Out<CUmemGenericAllocationHandle>,
        pointer: *mut c_void,
    ) -> Result {
        handle.put(self.working_driver()?.memory.retain_physical(pointer as u64)?.handle() as u64)
    }

    pub fn cuMemGetAllocationPropertiesFromHandle(
        self,
        properties: Out<CUmemAllocationProp>,
        physical: Live<Physical>,
    ) -> Result {
        properties.put(physical.properties())
    }

    pub fn cuMemMap(
        self,
        pointer: CUdeviceptr,
        bytes: usize,
        offset: usize,
        physical: Live<Physical>,
        flags: u64,
    ) -> Result {
        no_flags(flags)?;
        let driver = self.driver()?;
        driver.memory.map(driver, pointer, bytes as u64, offset as u64, physical)
    }

    pub fn cuMemUnmap(self, pointer: CUdeviceptr, bytes: usize) -> Result {
        let driver = self.working_driver()?;
        driver.memory.unmap(driver, pointer, bytes as u64)
    }

    pub unsafe fn cuMemSetAccess(
        self,
        pointer: CUdeviceptr,
        bytes: usize,
        grants: *const CUmemAccessDesc,
        count: usize,
    ) -> Result {
        let driver = self.working_driver()?;
        // SAFETY: the program gives an array of this length.
        driver.memory.set_access(driver, pointer, bytes as u64, unsafe { slice(grants, count) }?)
    }

    pub fn cuMemGetAccess(self, flags: Out<u64>, location: &CUmemLocation, pointer: CUdeviceptr) -> Result {
        let driver = self.working_driver()?;
        flags.put(driver.memory.access(pointer, Location::parse(driver.devices(), location)?)?.0.into())
    }
}
