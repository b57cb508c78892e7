//! Host memory that devices can reach: pinned by us, or the program's own and registered.
//!
//! All of it is mapped and portable whatever the flags say, as on every NVIDIA device with unified addressing.
//! Registration is by byte, so ranges may share a page.

use cuda_types::*;
use understudy_backend::{Address, Placement};

use super::allocation::{Allocation, Kind, Owner, Residence};
use super::block::Store;
use super::{Memory, needs, refused_free, starting_at};
use crate::context::Api;
use crate::{Context, Driver, Error, Result, check, require};

const ALLOCATION_FLAGS: u32 = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
const REGISTRATION_FLAGS: u32 = CU_MEMHOSTREGISTER_PORTABLE
    | CU_MEMHOSTREGISTER_DEVICEMAP
    | CU_MEMHOSTREGISTER_IOMEMORY
    | CU_MEMHOSTREGISTER_READ_ONLY;

pub struct Registration {
    store: &'static Store,
    address: Address,
    bytes: u64,
    pub on_device: Address,
    pub flags: u32,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.store.backend.memory().unregister_host(self.address, self.bytes);
    }
}

impl Memory {
    /// `cuMemHostAlloc`. No bytes give a null pointer.
    pub fn allocate_pinned(&'static self, context: &Context, bytes: u64, flags: u32) -> Result<Address> {
        require(flags & !ALLOCATION_FLAGS == 0, "unknown flags for pinned memory")?;
        if bytes == 0 {
            return Ok(0);
        }
        check::allocation()?;
        let placement = if context.api() == Api::V3010 { Placement::LowPinned } else { Placement::Pinned };
        let block = self.block(placement, bytes)?;
        Ok(self.table.write().insert(block.address(), bytes, Owner::of(context), Kind::Pinned { _block: block, flags }))
    }

    pub fn free_pinned(&self, driver: &Driver, address: Address) -> Result {
        if address != 0 {
            let may_go = starting_at(address, |kind| matches!(kind, Kind::Pinned { .. }));
            self.remove_when_unused(driver, address, may_go).map_err(|error| refused_free(address, error))?;
        }
        Ok(())
    }

    pub fn register(&'static self, context: &Context, address: Address, bytes: u64, flags: u32) -> Result {
        needs(context.capabilities().features.host_registration, "host registration")?;
        require(flags & !REGISTRATION_FLAGS == 0, "unknown flags for registration")?;
        require(address != 0 && bytes != 0, "a registered range cannot be null or empty")?;
        let end = address.checked_add(bytes).ok_or_else(|| Error::invalid_value("the range wraps round"))?;

        let mut table = self.table.write();
        let known = table.allocations.overlapping(address..end);
        let is_foreign = known.iter().all(|other| matches!(other.kind, Kind::Registered(_)));
        require(is_foreign && table.reservation(address).is_none(), "CUDA's own memory cannot be registered")?;
        if !known.is_empty() {
            return Err(Error::new(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the range overlaps a registered one"));
        }
        require(self.store.backend.memory().register_host(address, bytes)?, "the range is not all mapped")?;

        let on_device = self.store.backend.memory().device_address(address);
        if on_device != address {
            table.insert(on_device, bytes, Owner::of(context), Kind::Alias(address));
        }
        let registration = Registration { store: &self.store, address, bytes, on_device, flags };
        table.insert(address, bytes, Owner::of(context), Kind::Registered(registration));
        Ok(())
    }

    pub fn unregister(&self, driver: &Driver, address: Address) -> Result {
        require(address != 0, "a null pointer cannot be unregistered")?;
        let is_registration = starting_at(address, |kind| matches!(kind, Kind::Registered(_)));
        let may_go = |allocation: Option<&Allocation>| match allocation {
            None => Err(Error::new(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "the pointer is not registered")),
            known => is_registration(known),
        };
        self.remove_when_unused(driver, address, may_go).map(drop)
    }

    /// `cuMemHostGetFlags`, which does not echo what was asked for.
    pub fn host_flags(&self, address: Address) -> Result<u32> {
        match self.table.read().find(address)?.kind {
            Kind::Pinned { flags, .. } => Ok(flags & CU_MEMHOSTALLOC_WRITECOMBINED | CU_MEMHOSTALLOC_DEVICEMAP),
            Kind::Registered(Registration { flags, .. }) => {
                Ok(flags & CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)
            }
            Kind::Mapped(_) => Ok(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
            _ => Err(Error::invalid_value("the pointer is not to pinned memory")),
        }
    }

    /// `cuMemHostGetDevicePointer`.
    pub fn device_pointer(&self, address: Address, flags: u32) -> Result<Address> {
        require(flags == 0, "a device pointer is asked for without flags")?;
        let table = self.table.read();
        let found = table.find(address)?;
        match (&found.kind, found.kind.residence()) {
            // NVIDIA's driver drops the offset.
            (Kind::Mapped(_), Residence::Device) => Ok(found.address),
            (_, Residence::Device) => Err(Error::invalid_value("the pointer is not to host memory")),
            _ => Ok(found.on_device(address)),
        }
    }
}
