//! Host memory that devices can reach: pinned by us, or the program's own and registered.
//!
//! All of it is mapped and portable whatever the flags say, as on every NVIDIA device with unified addressing.
//! Registration is by byte, so ranges may share a page.

use cuda_types::*;
use understudy_backend::Address;

use super::Memory;
use super::address_map::starting_at;
use super::allocation::{Allocation, AllocationKind, MemoryKind, Registration};
use crate::error::require_feature;
use crate::{Context, Driver, Error, Result, require};

const ALLOCATION_FLAGS: u32 = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
const REGISTRATION_FLAGS: u32 = CU_MEMHOSTREGISTER_PORTABLE
    | CU_MEMHOSTREGISTER_DEVICEMAP
    | CU_MEMHOSTREGISTER_IOMEMORY
    | CU_MEMHOSTREGISTER_READ_ONLY;

impl Memory {
    /// `cuMemHostAlloc`. No bytes give a null pointer.
    pub fn allocate_pinned(&'static self, context: &Context, bytes: u64, flags: u32) -> Result<Address> {
        require(flags & !ALLOCATION_FLAGS == 0, "unknown flags for pinned memory")?;
        if bytes == 0 {
            return Ok(0);
        }
        self.hooks().before_allocation()?;
        let buffer = self.allocate_buffer(context.pinned_placement(), bytes)?;
        let address = buffer.address();
        let kind = AllocationKind::Pinned { _buffer: buffer, flags };
        Ok(self.address_map.write().insert(address, bytes, context.allocation_owner(), kind))
    }

    pub fn free_pinned(&self, driver: &Driver, address: Address) -> Result {
        if address != 0 {
            let may_remove = starting_at(address, |kind| matches!(kind, AllocationKind::Pinned { .. }));
            self.remove_when_unused(driver, address, may_remove).map_err(|error| self.refused_free(address, error))?;
        }
        Ok(())
    }

    pub fn register(&'static self, context: &Context, address: Address, bytes: u64, flags: u32) -> Result {
        require_feature(context.capabilities().features.host_registration, "host registration")?;
        require(flags & !REGISTRATION_FLAGS == 0, "unknown flags for registration")?;
        require(address != 0 && bytes != 0, "a registered range cannot be null or empty")?;
        let end = address.checked_add(bytes).ok_or_else(|| Error::invalid_value("the range wraps round"))?;

        let mut map = self.address_map.write();
        let known = map.allocations.overlapping(address..end);
        let is_foreign = known.iter().all(|other| matches!(other.kind, AllocationKind::Registered(_)));
        require(is_foreign && map.reservation(address).is_none(), "CUDA's own memory cannot be registered")?;
        if !known.is_empty() {
            return Err(Error::new(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the range overlaps a registered one"));
        }
        require(self.allocator.backend.memory().register_host(address, bytes)?, "the range is not all mapped")?;

        let on_device = self.allocator.backend.memory().device_address(address);
        if on_device != address {
            map.insert(on_device, bytes, context.allocation_owner(), AllocationKind::Alias(address));
        }
        let registration = Registration { allocator: &self.allocator, address, bytes, on_device, flags };
        map.insert(address, bytes, context.allocation_owner(), AllocationKind::Registered(registration));
        Ok(())
    }

    pub fn unregister(&self, driver: &Driver, address: Address) -> Result {
        require(address != 0, "a null pointer cannot be unregistered")?;
        let is_registration = starting_at(address, |kind| matches!(kind, AllocationKind::Registered(_)));
        let may_remove = |allocation: Option<&Allocation>| match allocation {
            None => Err(Error::new(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the pointer is not registered")),
            known => is_registration(known),
        };
        self.remove_when_unused(driver, address, may_remove).map(drop)
    }

    /// `cuMemHostGetFlags`, which does not echo what was asked for.
    pub fn host_flags(&self, address: Address) -> Result<u32> {
        match self.address_map.read().find(address)?.kind {
            AllocationKind::Pinned { flags, .. } => {
                Ok(flags & CU_MEMHOSTALLOC_WRITECOMBINED | CU_MEMHOSTALLOC_DEVICEMAP)
            }
            AllocationKind::Registered(Registration { flags, .. }) => {
                Ok(flags & CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)
            }
            AllocationKind::Mapped(_) => Ok(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
            _ => Err(Error::invalid_value("the pointer is not to pinned memory")),
        }
    }

    /// `cuMemHostGetDevicePointer`.
    pub fn device_pointer(&self, address: Address, flags: u32) -> Result<Address> {
        require(flags == 0, "a device pointer is asked for without flags")?;
        let map = self.address_map.read();
        let found = map.find(address)?;
        match (&found.kind, found.kind.memory_kind()) {
            // NVIDIA's driver drops the offset.
            (AllocationKind::Mapped(_), MemoryKind::Device) => Ok(found.address),
            (_, MemoryKind::Device) => Err(Error::invalid_value("the pointer is not to host memory")),
            _ => Ok(found.on_device(address)),
        }
    }
}
