//! The map from each address that CUDA knows of to its allocation, and the check that a range stays inside one.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use understudy_backend::{Access, Address, IpcHandle};

use super::allocation::{Allocation, AllocationKind, AllocationOwner, MemoryKind, Registration};
use super::physical::Mapping;
use super::range_map::RangeMap;
use crate::hooks::Hooks;
use crate::{Error, Result, require};

/// No system maps its first page, so a pointer into it is a null one with an offset.
const NULL_PAGE: Address = 4096;

/// What memory a call expects a pointer to be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpectedMemory {
    /// CUDA must know it, though it may be pinned.
    Device,
    /// It may also be pageable memory.
    Any,
}

#[derive(Default)]
pub(crate) struct AddressMap {
    pub allocations: RangeMap<Box<Allocation>>,
    /// The start and size of each range from `cuMemAddressReserve`. What is mapped in it is among the allocations.
    pub reservations: BTreeMap<Address, u64>,
    /// Where each handle from another process is open.
    pub imports: FxHashMap<IpcHandle, Address>,
    /// The handles that this process has made.
    pub exports: FxHashSet<IpcHandle>,
    /// [`Memory::device_addresses`](understudy_backend::Memory::device_addresses)
    device_addresses: Range<Address>,
    last_id: u64,
    hooks: Hooks,
}

impl AddressMap {
    pub fn new(device_addresses: Range<Address>, hooks: Hooks) -> Self {
        Self { device_addresses, hooks, ..Self::default() }
    }

    #[inline(always)]
    pub fn insert(&mut self, address: Address, bytes: u64, owner: AllocationOwner, kind: AllocationKind) -> Address {
        self.last_id += 1;
        self.hooks.allocated(address, bytes, || kind.region_kind());
        let allocation = Box::new(Allocation { address, bytes, id: self.last_id, owner, sync_memops: false, kind });
        self.allocations.insert(address..address + bytes, allocation);
        address
    }

    pub fn find(&self, address: Address) -> Result<&Allocation> {
        self.allocations.get(address).map(Box::as_ref).ok_or_else(|| unknown(address))
    }

    pub fn find_mut(&mut self, address: Address) -> Result<&mut Allocation> {
        self.allocations.get_mut(address).map(Box::as_mut).ok_or_else(|| unknown(address))
    }

    /// Removes the allocation that starts at `address`, if `may_remove` agrees. That is given `None` if there is none.
    #[inline]
    pub fn remove(
        &mut self,
        address: Address,
        may_remove: impl Fn(Option<&Allocation>) -> Result,
    ) -> Result<Box<Allocation>> {
        let removed = self.allocations.remove_if(address, |allocation| may_remove(Some(allocation)).is_ok());
        let Some(allocation) = removed else {
            // Asked again for its reason, which keeps errors off the path that succeeds.
            may_remove(self.find(address).ok())?;
            return Err(unknown(address));
        };
        match &allocation.kind {
            AllocationKind::Imported(import) => _ = self.imports.remove(&import.handle),
            AllocationKind::Registered(Registration { on_device, .. }) if *on_device != address => {
                self.allocations.remove(*on_device);
            }
            _ => {}
        }
        Ok(allocation)
    }

    /// Checks that a command may use the `bytes` bytes at `address`. What starts in an allocation must end in it.
    #[inline]
    pub fn validate_range(
        &self,
        address: Address,
        bytes: u64,
        expected: ExpectedMemory,
        access: Access,
    ) -> Result<MemoryKind> {
        require(address.checked_add(bytes).is_some(), "the range wraps round the address space")?;
        let Some(allocation) = self.allocations.get(address) else {
            if expected == ExpectedMemory::Any && self.may_be_pageable(address) {
                return Ok(MemoryKind::Pageable);
            }
            self.hooks.range_refused(address, bytes);
            return Err(unknown(address));
        };
        if let AllocationKind::Mapped(_) = allocation.kind {
            self.validate_mapped(address..address + bytes, access)?;
        } else if address + bytes > allocation.end() {
            self.hooks.range_refused(address, bytes);
            return Err(Error::invalid_value("the range runs past the end of its allocation"));
        }
        Ok(allocation.kind.memory_kind())
    }

    /// Whether the program's own memory can be at an address that is in no allocation.
    #[inline]
    fn may_be_pageable(&self, address: Address) -> bool {
        address >= NULL_PAGE && self.reservation(address).is_none() && !self.device_addresses.contains(&address)
    }

    /// The start and size of the reservation that holds `address`.
    #[inline]
    pub fn reservation(&self, address: Address) -> Option<(Address, u64)> {
        let (&start, &bytes) = self.reservations.range(..=address).next_back()?;
        (address - start < bytes).then_some((start, bytes))
    }

    pub fn mapping(&self, address: Address) -> Result<(&Allocation, &Mapping)> {
        match self.find(address)? {
            allocation @ Allocation { kind: AllocationKind::Mapped(mapping), .. } => Ok((allocation, mapping)),
            _ => Err(Error::invalid_value("the address was not mapped by cuMemMap")),
        }
    }

    /// The mappings that cover the range, in order.
    pub fn covering(&self, range: Range<Address>) -> Result<Vec<(&Allocation, &Mapping)>> {
        let mut found = Vec::new();
        let mut at = range.start;
        while at < range.end {
            let (allocation, mapping) = self.mapping(at)?;
            found.push((allocation, mapping));
            at = allocation.end();
        }
        Ok(found)
    }

    fn validate_mapped(&self, range: Range<Address>, access: Access) -> Result {
        let allows = |(_, mapping): (_, &Mapping)| mapping.permissions.all().iter().any(|&granted| granted >= access);
        require(self.covering(range)?.into_iter().all(allows), "access to the mapping has not been granted")
    }
}

#[cold]
fn unknown(address: Address) -> Error {
    Error::invalid_value(format!("{address:#x} is not in memory that CUDA knows"))
}

/// A check for [`AddressMap::remove`]: the allocation starts at `address`, and is of a kind that the call frees.
pub(super) fn starting_at(
    address: Address,
    is_freed: fn(&AllocationKind) -> bool,
) -> impl Fn(Option<&Allocation>) -> Result {
    move |allocation| {
        let allocation = allocation.ok_or_else(|| unknown(address))?;
        require(allocation.address == address, "the pointer is not the start of its allocation")?;
        require(is_freed(&allocation.kind), "this kind of memory is not freed by this call")
    }
}
