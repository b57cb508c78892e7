//! Virtual memory management: reservations of addresses, physical memory, and mappings of the one to the other.
//!
//! Each mapping is an entry of the table. A command may run on from one mapping into the next, as a growing buffer
//! needs. Physical memory lives for as long as the program holds a reference to it or has it mapped anywhere.

use std::ops::Range;
use std::sync::Arc;

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{self as backend, Access, Address, DeviceId, SharedHandle, Sharing, VirtualMemory};

use super::allocation::{Allocation, Kind, Owner};
use super::block::Charge;
use super::location::{self, Permissions};
use super::{Location, Memory, Table};
use crate::handle::{self, object};
use crate::{Driver, Error, Live, LiveCheck, Result, check, require};

pub struct Physical {
    memory: Arc<dyn backend::Physical>,
    location: Location,
    handle_types: CUmemAllocationHandleType,
    /// For arrays that are mapped later, and for nothing else.
    is_tile_pool: bool,
    users: Mutex<Users>,
    _charge: Option<Charge>,
}

struct Users {
    references: u64,
    mappings: u64,
}

object!(Physical, usize, handle::Kind::PhysicalMemory, CUDA_ERROR_INVALID_VALUE);

pub(super) fn backend_of(driver: &Driver) -> Result<&dyn VirtualMemory> {
    driver.backend().virtual_memory().ok_or_else(|| Error::unsupported("virtual memory management on this device"))
}

/// NVIDIA's driver has no better code for a descriptor that is not one of its own.
pub(super) fn open(driver: &Driver, handle: SharedHandle) -> Result<Arc<dyn backend::Physical>> {
    backend_of(driver)?.import(handle).map_err(|error| Error::new(CUDA_ERROR_UNKNOWN, error.to_string()).loud())
}

fn check_properties(driver: &Driver, properties: &CUmemAllocationProp) -> Result<Location> {
    require(properties.type_ == CU_MEM_ALLOCATION_TYPE_PINNED, "physical memory must be of the pinned type")?;
    require(properties.location.type_ != CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT, "the NUMA node must be named")?;
    Location::parse(driver, &properties.location)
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
        let (location, handle_types) = (check_properties(driver, properties)?, properties.requestedHandleTypes);
        granules(driver, 0, bytes)?;
        location::check_handle_types(handle_types)?;
        let sharing = if handle_types == CU_MEM_HANDLE_TYPE_NONE { Sharing::Private } else { Sharing::Exportable };
        require(location != Location::Host || sharing == Sharing::Private, "only a NUMA node's memory can be shared")?;
        check::allocation()?;
        let charge = |device| driver.memory.under_pressure(|| driver.memory.store.charge(device, bytes));
        let charge = location.device().map(charge).transpose()?;
        let memory = backend_of(driver)?.create(location.device(), bytes, sharing)?;
        let is_tile_pool = u32::from(properties.allocFlags.usage) & CU_MEM_CREATE_USAGE_TILE_POOL != 0;
        LiveCheck::register(Self { is_tile_pool, _charge: charge, ..Self::new(memory, location, handle_types) })
    }

    /// The exporter has paid for the memory. A handle does not say which device that was; all can be granted access.
    pub fn import(driver: &Driver, handle: SharedHandle) -> Result<Live<Self>> {
        let memory = open(driver, handle)?;
        LiveCheck::register(Self::new(memory, Location::Device(DeviceId(0)), CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR))
    }

    fn new(memory: Arc<dyn backend::Physical>, location: Location, handle_types: CUmemAllocationHandleType) -> Self {
        let users = Mutex::new(Users { references: 1, mappings: 0 });
        Self { memory, location, handle_types, is_tile_pool: false, users, _charge: None }
    }

    /// Checks that an array on `device` can have `bytes` of this from `offset`.
    pub(super) fn check_tiles(&self, driver: &Driver, device: DeviceId, offset: u64, bytes: u64) -> Result {
        require(
            self.is_tile_pool && self.location == Location::Device(device),
            "the memory is no tile pool of this device",
        )?;
        require(granules(driver, offset, bytes)?.end <= self.memory.bytes(), "the array runs past the end of the pool")
    }

    pub fn export(&self) -> Result<SharedHandle> {
        require(self.handle_types != CU_MEM_HANDLE_TYPE_NONE, "the memory was not created for sharing")?;
        Ok(self.memory.export()?)
    }

    /// Compression and RDMA are requests, which the program is meant to find here ungranted.
    pub fn properties(&self) -> CUmemAllocationProp {
        CUmemAllocationProp {
            type_: CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: self.handle_types,
            location: self.location.to_cuda(),
            allocFlags: CUmemAllocationProp_v1_allocFlags { usage: self.is_tile_pool.into(), ..Default::default() },
            ..Default::default()
        }
    }

    /// `cuMemRelease`.
    pub fn release(physical: &LiveCheck<Self>) -> Result {
        let mut users = physical.users.lock();
        require(users.references != 0, "the handle has already been released")?;
        users.references -= 1;
        users.retire_if_none(physical);
        Ok(())
    }
}

impl Users {
    /// The handle outlives its references while it is mapped, since retaining it by address must give the same value.
    fn retire_if_none(&self, physical: &LiveCheck<Physical>) {
        if self.references == 0 && self.mappings == 0 {
            physical.abandon();
        }
    }
}

pub struct Mapping {
    physical: Live<Physical>,
    pub(super) permissions: Permissions,
}

impl Mapping {
    /// Maps `bytes` of the memory from `offset`, with no access. Whoever drops the result must unmap it first.
    ///
    /// # Safety
    /// The range is reserved and empty, and the memory is large enough.
    pub(super) unsafe fn new(
        driver: &Driver,
        address: Address,
        bytes: u64,
        physical: Live<Physical>,
        offset: u64,
    ) -> Result<Self> {
        let mut users = physical.users.lock();
        require(users.references != 0, "the handle has been released")?;
        // SAFETY: the caller's promise is the same.
        unsafe { backend_of(driver)?.map(address, bytes, &*physical.memory, offset) }?;
        users.mappings += 1;
        drop(users);
        Ok(Self { physical, permissions: Permissions::none(driver) })
    }

    pub(super) fn location(&self) -> Location {
        self.physical.location
    }

    pub(super) fn is_on_host(&self) -> bool {
        self.location().device().is_none()
    }

    pub(super) fn handle_types(&self) -> CUmemAllocationHandleType {
        self.physical.handle_types
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let mut users = self.physical.users.lock();
        users.mappings -= 1;
        users.retire_if_none(&self.physical);
    }
}

impl Table {
    /// The start and size of the reservation that holds `address`.
    #[inline]
    pub(super) fn reservation(&self, address: Address) -> Option<(Address, u64)> {
        let (&start, &bytes) = self.reservations.range(..=address).next_back()?;
        (address - start < bytes).then_some((start, bytes))
    }

    /// A range may cross from one reservation into a neighbour that was placed there on purpose.
    fn is_reserved(&self, range: &Range<Address>) -> bool {
        let ends =
            std::iter::successors(Some(range.start), |&at| self.reservation(at).map(|(start, bytes)| start + bytes));
        ends.into_iter().any(|end| end >= range.end)
    }

    fn mapping(&self, address: Address) -> Result<(&Allocation, &Mapping)> {
        match self.find(address)? {
            allocation @ Allocation { kind: Kind::Mapped(mapping), .. } => Ok((allocation, mapping)),
            _ => Err(Error::invalid_value("the address was not mapped by cuMemMap")),
        }
    }

    /// The mappings that cover the range, in order.
    fn covering(&self, range: Range<Address>) -> Result<Vec<(&Allocation, &Mapping)>> {
        let (mut found, mut at) = (Vec::new(), range.start);
        while at < range.end {
            let (allocation, mapping) = self.mapping(at)?;
            found.push((allocation, mapping));
            at = allocation.end();
        }
        Ok(found)
    }

    pub(super) fn reach_mapped(&self, range: Range<Address>, access: Access) -> Result {
        let allows = |(_, mapping): (_, &Mapping)| mapping.permissions.all().iter().any(|&granted| granted >= access);
        require(self.covering(range)?.into_iter().all(allows), "access to the mapping has not been granted")
    }

    /// The ranges of the mappings that meet `range`, which must hold all of each.
    fn whole_mappings(&self, range: Range<Address>) -> Result<Vec<Range<Address>>> {
        let whole = |allocation: &Allocation| {
            let is_inside = range.start <= allocation.address && allocation.end() <= range.end;
            require(
                is_inside && matches!(allocation.kind, Kind::Mapped(_)),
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
        self.table.write().reservations.insert(address, bytes);
        Ok(address)
    }

    /// `cuMemAddressFree`.
    pub fn release_addresses(&self, driver: &Driver, address: Address, bytes: u64) -> Result {
        let mut table = self.table.write();
        require(table.reservations.get(&address) == Some(&bytes), "the range is not that of a reservation")?;
        require(table.allocations.overlapping(address..address + bytes).is_empty(), "memory is still mapped there")?;
        table.reservations.remove(&address);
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
        let mut table = self.table.write();
        require(table.is_reserved(&range), "the range is not reserved")?;
        require(table.allocations.overlapping(range).is_empty(), "memory is already mapped there")?;
        // SAFETY: the range is reserved and empty, and the table's lock keeps it so.
        let mapping = unsafe { Mapping::new(driver, address, bytes, physical, 0) }?;
        let owner = Owner::device(mapping.location().device().unwrap_or(DeviceId(0)));
        table.insert(address, bytes, owner, Kind::Mapped(mapping));
        Ok(())
    }

    /// Unmaps all that is mapped in the range, which may be nothing.
    pub fn unmap(&self, driver: &Driver, address: Address, bytes: u64) -> Result {
        let range = granules(driver, address, bytes)?;
        require(self.table.read().is_reserved(&range), "the range is not reserved")?;
        driver.synchronize()?;
        let mut table = self.table.write();
        for mapping in table.whole_mappings(range)? {
            // SAFETY: this is one mapping, and pending work has just been waited for.
            unsafe { backend_of(driver)?.unmap(mapping.start, mapping.end - mapping.start) }?;
            table.allocations.remove(mapping.start);
            check::checking().into_iter().for_each(|sanitizer| sanitizer.freed(mapping.start));
        }
        Ok(())
    }

    pub fn set_access(&self, driver: &Driver, address: Address, bytes: u64, grants: &[CUmemAccessDesc]) -> Result {
        let range = granules(driver, address, bytes)?;

        let grants = location::parse_grants(driver, grants)?;
        if grants.iter().any(|&(_, access)| access != Access::ReadWrite) {
            // Pending copies were checked against the access that is about to go.
            driver.synchronize()?;
        }
        let mut table = self.table.write();
        let is_on_host = table.covering(range.clone())?.iter().all(|(_, mapping)| mapping.is_on_host());
        if !is_on_host && grants.iter().any(|(location, _)| location.device().is_none()) {
            return Err(Error::new(CUDA_ERROR_NOT_SUPPORTED, "the host cannot be given access to a device's memory"));
        }
        for range in table.whole_mappings(range)? {
            if let Kind::Mapped(Mapping { permissions, .. }) = &mut table.find_mut(range.start)?.kind {
                grants.iter().for_each(|&(location, access)| permissions.set(location, access));
                // SAFETY: the range is one mapping.
                unsafe { backend_of(driver)?.set_access(range.start, range.end - range.start, permissions.all()) }?;
            }
        }
        Ok(())
    }

    /// `cuMemGetAccess`.
    pub fn access(&self, address: Address, location: Location) -> Result<CUmemAccess_flags> {
        Ok(location::flags(self.table.read().mapping(address)?.1.permissions.get(location)))
    }

    /// `cuMemRetainAllocationHandle`.
    pub fn retain_physical(&self, address: Address) -> Result<Live<Physical>> {
        let table = self.table.read();
        let physical = &table.mapping(address)?.1.physical;
        physical.users.lock().references += 1;
        Ok(Arc::clone(physical))
    }
}
