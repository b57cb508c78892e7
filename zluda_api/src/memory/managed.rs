//! Managed memory, and what a program says about where it wants it.
//!
//! Advice and prefetches change no result in CUDA, and the back end's managed memory is reachable from everywhere. So
//! they are checked and remembered, page by page, for the queries that report them, and nothing moves.

use std::ops::Range;

use cuda_types::*;
use understudy_backend::{Access, Address, Placement};

use super::address_map::{AddressMap, ExpectedMemory};
use super::advice::{Advice, Hints, accessor_bit};
use super::allocation::{AllocationKind, MemoryKind};
use super::{Location, Memory};
use crate::error::require_feature;
use crate::{Context, Driver, Error, Result, require};

const PAGE: u64 = 4096;

/// One range of a prefetch.
pub struct Prefetch {
    pub address: Address,
    pub bytes: u64,
    /// `None` for a range that is only discarded.
    pub destination: Option<Location>,
}

impl AddressMap {
    /// The advice of the managed allocation that holds the range, and the range's pages.
    fn advice(&mut self, address: Address, bytes: u64) -> Result<(&mut Advice, Range<u64>)> {
        let allocation = self.find_mut(address)?;
        require(bytes != 0 && bytes <= allocation.end() - address, "the range is empty or runs past its allocation")?;
        let is_managed = allocation.kind.memory_kind() == MemoryKind::Managed;
        match &mut allocation.kind {
            AllocationKind::Managed { advice, .. }
            | AllocationKind::DriverOwned(Some(advice))
            | AllocationKind::Pooled { advice, .. }
                if is_managed =>
            {
                Ok((advice, address / PAGE..(address + bytes).div_ceil(PAGE)))
            }
            _ => Err(Error::invalid_value("the range is not managed memory")),
        }
    }
}

impl Memory {
    pub fn allocate_managed(&'static self, context: &Context, bytes: u64, flags: u32) -> Result<Address> {
        require_feature(context.capabilities().features.managed_memory, "managed memory")?;
        require([CU_MEM_ATTACH_GLOBAL.0, CU_MEM_ATTACH_HOST.0].contains(&flags), "unknown flags for managed memory")?;
        require(bytes != 0, "an allocation cannot be empty")?;
        self.hooks().before_allocation()?;
        // Whole pages, so that advice about one allocation is never about another.
        let buffer = self.allocate_buffer(Placement::Managed, bytes.max(PAGE))?;
        let address = buffer.address();
        let kind = AllocationKind::Managed { _buffer: buffer, advice: Advice::default() };
        Ok(self.address_map.write().insert(address, bytes, context.allocation_owner(), kind))
    }

    pub fn advise(
        &self,
        driver: &Driver,
        address: Address,
        bytes: u64,
        what: CUmem_advise,
        location: &CUmemLocation,
    ) -> Result {
        let location = || Location::parse(driver.devices(), location);
        let accessor = || {
            let location = location()?;
            require(location != Location::HostNode, "a NUMA node accesses nothing")?;
            Ok::<_, Error>(accessor_bit(location.ordinal()))
        };
        let change: Box<dyn Fn(&mut Hints)> = match what {
            CU_MEM_ADVISE_SET_READ_MOSTLY => Box::new(|hints| hints.read_mostly = true),
            CU_MEM_ADVISE_UNSET_READ_MOSTLY => Box::new(|hints| hints.read_mostly = false),
            CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION => Box::new(|hints| hints.preferred = None),
            CU_MEM_ADVISE_SET_PREFERRED_LOCATION => {
                let location = location()?;
                Box::new(move |hints| hints.preferred = Some(location))
            }
            CU_MEM_ADVISE_SET_ACCESSED_BY => {
                let accessor = accessor()?;
                Box::new(move |hints| hints.accessed_by |= accessor)
            }
            CU_MEM_ADVISE_UNSET_ACCESSED_BY => {
                let accessor = accessor()?;
                Box::new(move |hints| hints.accessed_by &= !accessor)
            }
            _ => return Err(Error::invalid_value("unknown advice")),
        };
        let mut map = self.address_map.write();
        let (advice, pages) = map.advice(address, bytes)?;
        advice.update(pages, change);
        Ok(())
    }

    /// Records where each range was sent. All of them are validated before any is recorded.
    pub fn prefetch(&self, ranges: &[Prefetch]) -> Result {
        let mut map = self.address_map.write();
        for range in ranges {
            map.advice(range.address, range.bytes)?;
        }
        for &Prefetch { address, bytes, destination } in ranges {
            let (advice, pages) = map.advice(address, bytes)?;
            advice.update(pages, |hints| hints.last_prefetch = destination.or(hints.last_prefetch));
        }
        Ok(())
    }

    pub fn hints(&self, address: Address, bytes: u64) -> Result<Hints> {
        self.address_map.write().advice(address, bytes).map(|(advice, pages)| advice.common(pages))
    }

    /// `cuMemGetLocationInfo`: where each `step` bytes of managed or pageable memory are.
    pub fn locations(&self, address: Address, bytes: u64, step: u64) -> Result<Vec<Location>> {
        require(step != 0 && step <= bytes, "the step is zero or longer than the range")?;
        let mut map = self.address_map.write();
        let pageable = Advice::default();
        let advice = match map.validate_range(address, bytes, ExpectedMemory::Any, Access::None)? {
            MemoryKind::Pageable => &pageable,
            _ => map.advice(address, bytes)?.0,
        };
        let mut locations = Vec::new();
        locations
            .try_reserve(bytes.div_ceil(step) as usize)
            .map_err(|_| Error::invalid_value("there are too many steps"))?;
        let pages =
            |offset: u64| (address + offset) / PAGE..(address + offset + step.min(bytes - offset)).div_ceil(PAGE);
        locations.extend((0..bytes).step_by(step as usize).map(|offset| advice.commonest_location(pages(offset))));
        Ok(locations)
    }

    /// `cuStreamAttachMemAsync`. Attaching restricts nothing where host and device may use the memory at once.
    pub fn check_attachment(&self, address: Address, bytes: u64, flags: u32, is_legacy_stream: bool) -> Result {
        let is_known = [CU_MEM_ATTACH_GLOBAL.0, CU_MEM_ATTACH_HOST.0, CU_MEM_ATTACH_SINGLE.0].contains(&flags);
        require(is_known, "unknown flags for attaching")?;
        require(flags != CU_MEM_ATTACH_SINGLE.0 || !is_legacy_stream, "the legacy stream is not a single stream")?;
        let map = self.address_map.read();
        let allocation = map.find(address)?;
        require(allocation.kind.memory_kind() == MemoryKind::Managed, "only managed memory can be attached")?;
        require(
            allocation.address == address && [0, allocation.bytes].contains(&bytes),
            "only all of it can be attached",
        )
    }
}
