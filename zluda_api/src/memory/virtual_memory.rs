//! The calls of virtual memory management: reserving addresses, creating physical memory, and mapping one to the other.
//!
//! Each mapping is an entry of the address map. A command may run on from one mapping into the next, as a growing
//! buffer needs.

use std::ops::Range;
use std::sync::Arc;

use cuda_types::*;
use understudy_backend::{self as backend, Access, Address, DeviceId, SharedHandle, Sharing, VirtualMemory};

use super::allocation::{Allocation, AllocationKind, AllocationOwner};
use super::location::{self, Permissions};
use super::physical::{Mapping, Physical};
use super::{AddressMap, Location, Memory};
use crate::{Driver, Error, Live, LiveCheck, Result, require};

pub(super) fn backend_of(driver: &Driver) -> Result<&dyn VirtualMemory> {
    driver.backend().virtual_memory().ok_or_else(|| Error::unsupported("virtual memory management on this device"))
}

/// NVIDIA's driver has no better code for a descriptor that is not one of its own.
pub(super) fn import_handle(driver: &Driver, handle: SharedHandle) -> Result<Arc<dyn backend::Physical>> {
    backend_of(driver)?.import(handle).map_err(|error| Error::new(CUDA_ERROR_UNKNOWN, error.to_string()).user_visible())
}

fn check_properties(driver: &Driver, properties: &CUmemAllocationProp) -> Result<Location> {
    require(properties.type_ == CU_MEM_ALLOCATION_TYPE_PINNED, "physical memory must be of the pinned type")?;
    require(properties.location.type_ != CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT, "the NUMA node must be named")?;
    Location::parse(driver.devices(), &properties.location)
}

/// `cuMemGetAllocationGranularity`.
pub fn granularity(
    driver: &Driver,
    properties: &CUmemAllocationProp,
    option: CUmemAllocationGranularity_flags,
) -> Result<u64> {
    require(option.name().is_some(), "unknown kind of granularity")?;
    check_properties(driver, properties)?;
    Ok(backend_of(driver)?.granularity())
}

/// The range, if it is made of whole granules and at least one.
fn granules(driver: &Driver, address: Address, bytes: u64) -> Result<Range<Address>> {
    let is_whole = bytes != 0 && (address | bytes).is_multiple_of(backend_of(driver)?.granularity());
    require(is_whole && address.checked_add(bytes).is_some(), "the range is not made of whole granules")?;
    Ok(address..address + bytes)
}

impl Physical {
    pub fn create(driver: &'static Driver, bytes: u64, properties: &CUmemAllocationProp) -> Result<Live<Self>> {
        let location = check_properties(driver, properties)?;
        let handle_types = properties.requestedHandleTypes;
        granules(driver, 0, bytes)?;
        location::check_handle_types(handle_types)?;
        let sharing = if handle_types == CU_MEM_HANDLE_TYPE_NONE { Sharing::Private } else { Sharing::Exportable };
        require(location != Location::Host || sharing == Sharing::Private, "only a NUMA node's memory can be shared")?;
        driver.hooks.before_allocation()?;
        let charge =
            |device| driver.memory.pools.attempt_with_reclaim(|| driver.memory.allocator.charge(device, bytes));
        let charge = location.device().map(charge).transpose()?;
        let memory = backend_of(driver)?.create(location.device(), bytes, sharing)?;
        let mut physical = Self::new(memory, location, handle_types);
        physical.is_tile_pool = u32::from(properties.allocFlags.usage) & CU_MEM_CREATE_USAGE_TILE_POOL != 0;
        physical._charge = charge;
        LiveCheck::register(physical)
    }

    /// The exporter has paid for the memory. A handle does not say which device that was; all can be granted access.
    pub fn import(driver: &Driver, handle: SharedHandle) -> Result<Live<Self>> {
        let memory = import_handle(driver, handle)?;
        LiveCheck::register(Self::new(memory, Location::Device(DeviceId(0)), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
    }

    /// Checks that an array on `device` can have `bytes` of this from `offset`.
    pub(super) fn check_tiles(&self, driver: &Driver, device: DeviceId, offset: u64, bytes: u64) -> Result {
        require(
            self.is_tile_pool && self.location == Location::Device(device),
            "the memory is no tile pool of this device",
        )?;
        require(granules(driver, offset, bytes)?.end <= self.memory.bytes(), "the array runs past the end of the pool")
    }
}

impl AddressMap {
    /// A range may cross from one reservation into a neighbour that was placed there on purpose.
    fn is_reserved(&self, range: &Range<Address>) -> bool {
        let mut at = range.start;
        while at < range.end {
            let Some((start, bytes)) = self.reservation(at) else { return false };
            at = start + bytes;
        }
        true
    }

    /// The ranges of the mappings that meet `range`, which must hold all of each.
    fn whole_mappings(&self, range: Range<Address>) -> Result<Vec<Range<Address>>> {
        let whole = |allocation: &Allocation| {
            let is_inside = range.start <= allocation.address && allocation.end() <= range.end;
            require(
                is_inside && matches!(allocation.kind, AllocationKind::Mapped(_)),
                "the range is not made of whole mappings",
            )?;
            Ok(allocation.address..allocation.end())
        };
        self.allocations.overlapping(range.clone()).into_iter().map(Box::as_ref).map(whole).collect()
    }
}

impl Memory {
    pub fn reserve(&self, driver: &Driver, bytes: u64, alignment: u64, hint: Address) -> Result<Address> {
        require(alignment == 0 || alignment.is_power_of_two(), "the alignment is not a power of two")?;
        granules(driver, hint, bytes)?;
        let address = backend_of(driver)?.reserve(bytes, alignment.max(1), hint)?;
        self.address_map.write().reservations.insert(address, bytes);
        Ok(address)
    }

    /// `cuMemAddressFree`.
    pub fn release_addresses(&self, driver: &Driver, address: Address, bytes: u64) -> Result {
        let mut map = self.address_map.write();
        require(map.reservations.get(&address) == Some(&bytes), "the range is not that of a reservation")?;
        require(map.allocations.overlapping(address..address + bytes).is_empty(), "memory is still mapped there")?;
        map.reservations.remove(&address);
        // SAFETY: this is a whole reservation, with nothing mapped in it.
        unsafe { backend_of(driver)?.release(address, bytes) };
        Ok(())
    }

    pub fn map(&self, driver: &Driver, address: Address, bytes: u64, offset: u64, physical: Live<Physical>) -> Result {
        require(bytes != 0 && !physical.is_tile_pool, "the mapping is empty, or of a tile pool")?;
        if offset != 0 || bytes != physical.memory.bytes() {
            return Err(Error::new(CUDA_ERROR_NOT_SUPPORTED, "physical memory is mapped whole"));
        }
        let range = granules(driver, address, bytes)?;
        let mut map = self.address_map.write();
        require(map.is_reserved(&range), "the range is not reserved")?;
        require(map.allocations.overlapping(range).is_empty(), "memory is already mapped there")?;
        let no_access = Permissions::none(driver.devices());
        // SAFETY: the range is reserved and empty, and the map's lock keeps it so.
        let mapping = unsafe { Mapping::new(backend_of(driver)?, address, bytes, physical, 0, no_access) }?;
        let owner = AllocationOwner::device(mapping.location().device().unwrap_or(DeviceId(0)));
        map.insert(address, bytes, owner, AllocationKind::Mapped(mapping));
        Ok(())
    }

    /// Unmaps all that is mapped in the range, which may be nothing.
    pub fn unmap(&self, driver: &Driver, address: Address, bytes: u64) -> Result {
        let range = granules(driver, address, bytes)?;
        require(self.address_map.read().is_reserved(&range), "the range is not reserved")?;
        driver.synchronize()?;
        let mut map = self.address_map.write();
        for mapping in map.whole_mappings(range)? {
            // SAFETY: this is one mapping, and pending work has just been waited for.
            unsafe { backend_of(driver)?.unmap(mapping.start, mapping.end - mapping.start) }?;
            map.allocations.remove(mapping.start);
            self.hooks().freed(mapping.start);
        }
        Ok(())
    }

    pub fn set_access(&self, driver: &Driver, address: Address, bytes: u64, grants: &[CUmemAccessDesc]) -> Result {
        let range = granules(driver, address, bytes)?;
        let grants = location::parse_grants(driver.devices(), grants)?;
        if grants.iter().any(|&(_, access)| access != Access::ReadWrite) {
            // Pending copies were checked against the access that is about to go.
            driver.synchronize()?;
        }
        let mut map = self.address_map.write();
        let is_on_host = map.covering(range.clone())?.iter().all(|(_, mapping)| mapping.is_on_host());
        if !is_on_host && grants.iter().any(|(location, _)| location.device().is_none()) {
            return Err(Error::new(CUDA_ERROR_NOT_SUPPORTED, "the host cannot be given access to a device's memory"));
        }
        for range in map.whole_mappings(range)? {
            if let AllocationKind::Mapped(Mapping { permissions, .. }) = &mut map.find_mut(range.start)?.kind {
                for &(location, access) in &grants {
                    permissions.set(location, access);
                }
                // SAFETY: the range is one mapping.
                unsafe { backend_of(driver)?.set_access(range.start, range.end - range.start, permissions.all()) }?;
            }
        }
        Ok(())
    }

    /// `cuMemGetAccess`.
    pub fn access(&self, address: Address, location: Location) -> Result<CUmemAccess_flags> {
        let map = self.address_map.read();
        let (_, mapping) = map.mapping(address)?;
        Ok(location::flags(mapping.permissions.get(location)))
    }

    /// `cuMemRetainAllocationHandle`.
    pub fn retain_physical(&self, address: Address) -> Result<Live<Physical>> {
        let map = self.address_map.read();
        let (_, mapping) = map.mapping(address)?;
        Ok(mapping.retain_physical())
    }
}
