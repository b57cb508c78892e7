//! Managed memory, and what a program says about where it wants it.
//!
//! Advice and prefetches change no result in CUDA, and the back end's managed memory is reachable from everywhere. So
//! they are checked and remembered, page by page, for the queries that report them, and nothing moves.

use std::collections::BTreeMap;
use std::ops::Range;

use cuda_types::*;
use rustc_hash::FxHashMap;
use understudy_backend::{Access, Address, Placement};

use super::allocation::{Claim, Kind, Owner, Residence};
use super::{Location, Memory, Table, needs};
use crate::{Context, Driver, Error, Result, require};

const PAGE: u64 = 4096;

/// What has been said of some pages.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Hints {
    read_mostly: bool,
    preferred: Option<Location>,
    /// A bit for each ordinal from `CU_DEVICE_CPU` up.
    accessed_by: u128,
    last_prefetch: Option<Location>,
}

/// An allocation's hints, by the page from which each applies. Pages before the first have none.
#[derive(Default)]
pub struct Advice(BTreeMap<u64, Hints>);

impl Advice {
    fn at(&self, page: u64) -> Hints {
        self.0.range(..=page).next_back().map(|(_, hints)| *hints).unwrap_or_default()
    }

    fn update(&mut self, pages: Range<u64>, change: impl Fn(&mut Hints)) {
        for edge in [pages.start, pages.end] {
            self.0.insert(edge, self.at(edge));
        }
        self.0.range_mut(pages).for_each(|(_, hints)| change(hints));
    }

    /// Where most of the pages were last sent. What was never sent anywhere is with the host.
    fn commonest_place(&self, pages: Range<u64>) -> Location {
        let mut counts = FxHashMap::<Location, u64>::default();
        let edges = self.0.range(pages.clone()).map(|(&edge, _)| edge).chain([pages.end]);
        edges.fold(pages.start, |start, end| {
            *counts.entry(self.at(start).last_prefetch.unwrap_or(Location::Host)).or_default() += end - start;
            end
        });
        counts.into_iter().max_by_key(|&(_, pages)| pages).map_or(Location::Host, |(place, _)| place)
    }

    /// What holds for all of the pages.
    fn common(&self, pages: Range<u64>) -> Hints {
        self.0.range(pages.clone()).fold(self.at(pages.start), |all, (_, one)| Hints {
            read_mostly: all.read_mostly && one.read_mostly,
            preferred: all.preferred.filter(|_| all.preferred == one.preferred),
            accessed_by: all.accessed_by & one.accessed_by,
            last_prefetch: all.last_prefetch.filter(|_| all.last_prefetch == one.last_prefetch),
        })
    }
}

fn bit(ordinal: CUdevice) -> u128 {
    1u128.unbounded_shl((ordinal - CU_DEVICE_CPU) as u32)
}

impl Hints {
    /// The 32-bit words of an attribute whose buffer has `bytes` bytes.
    pub fn attribute(&self, attribute: CUmem_range_attribute, bytes: usize) -> Result<impl Iterator<Item = i32>> {
        let ordinal = |location: Option<Location>| location.map_or(CU_DEVICE_INVALID, Location::ordinal);
        let type_ =
            |location: Option<Location>| location.map_or(CU_MEM_LOCATION_TYPE_INVALID, Location::type_).0 as i32;
        let id = |location: Option<Location>| if location == Some(Location::HostNode) { 0 } else { ordinal(location) };
        let words = match attribute {
            CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY => vec![self.read_mostly.into()],
            CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION => vec![ordinal(self.preferred)],
            CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE => vec![type_(self.preferred)],
            CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID => vec![id(self.preferred)],
            CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION => vec![ordinal(self.last_prefetch)],
            CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE => vec![type_(self.last_prefetch)],
            CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID => vec![id(self.last_prefetch)],
            CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY => {
                (CU_DEVICE_CPU..u128::BITS as i32).filter(|&ordinal| self.accessed_by & bit(ordinal) != 0).collect()
            }
            _ => return Err(Error::invalid_value("unknown attribute of a range")),
        };
        let is_list = attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY;
        require(bytes == 4 || (is_list && bytes != 0 && bytes.is_multiple_of(4)), "the attribute has another size")?;
        Ok(words.into_iter().chain(std::iter::repeat(CU_DEVICE_INVALID)).take(bytes / 4))
    }
}

impl Table {
    /// The advice of the managed allocation that holds the range, and the range's pages.
    fn advice(&mut self, address: Address, bytes: u64) -> Result<(&mut Advice, Range<u64>)> {
        let allocation = self.find_mut(address)?;
        require(bytes != 0 && bytes <= allocation.end() - address, "the range is empty or runs past its allocation")?;
        let is_managed = allocation.kind.residence() == Residence::Managed;
        match &mut allocation.kind {
            Kind::Managed { advice, .. } | Kind::Global(Some(advice)) | Kind::Pooled { advice, .. } if is_managed => {
                Ok((advice, address / PAGE..(address + bytes).div_ceil(PAGE)))
            }
            _ => Err(Error::invalid_value("the range is not managed memory")),
        }
    }
}

impl Memory {
    pub fn allocate_managed(&'static self, context: &Context, bytes: u64, flags: u32) -> Result<Address> {
        needs(context.capabilities().features.managed_memory, "managed memory")?;
        require([CU_MEM_ATTACH_GLOBAL.0, CU_MEM_ATTACH_HOST.0].contains(&flags), "unknown flags for managed memory")?;
        require(bytes != 0, "an allocation cannot be empty")?;
        crate::check::allocation()?;
        // Whole pages, so that advice about one allocation is never about another.
        let block = self.block(Placement::Managed, bytes.max(PAGE))?;
        let (address, kind) = (block.address(), Kind::Managed { _block: block, advice: Advice::default() });
        Ok(self.table.write().insert(address, bytes, Owner::of(context), kind))
    }

    pub fn advise(
        &self,
        driver: &Driver,
        address: Address,
        bytes: u64,
        what: CUmem_advise,
        place: &CUmemLocation,
    ) -> Result {
        let location = || Location::parse(driver, place);
        let accessor = || {
            let location = location()?;
            require(location != Location::HostNode, "a NUMA node accesses nothing").map(|()| bit(location.ordinal()))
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
        self.table.write().advice(address, bytes).map(|(advice, pages)| advice.update(pages, change))
    }

    /// Notes where each range was sent, if anywhere: a range that is only discarded goes nowhere.
    pub fn prefetch(&self, ranges: &[(Address, u64, Option<Location>)]) -> Result {
        let mut table = self.table.write();
        ranges.iter().try_for_each(|&(address, bytes, _)| table.advice(address, bytes).map(drop))?;
        for &(address, bytes, location) in ranges {
            let (advice, pages) = table.advice(address, bytes)?;
            advice.update(pages, |hints| hints.last_prefetch = location.or(hints.last_prefetch));
        }
        Ok(())
    }

    pub fn hints(&self, address: Address, bytes: u64) -> Result<Hints> {
        self.table.write().advice(address, bytes).map(|(advice, pages)| advice.common(pages))
    }

    /// `cuMemGetLocationInfo`: where each `step` bytes of managed or pageable memory are.
    pub fn places(&self, address: Address, bytes: u64, step: u64) -> Result<Vec<Location>> {
        require(step != 0 && step <= bytes, "the step is zero or longer than the range")?;
        let mut table = self.table.write();
        let pageable = Advice::default();
        let advice = match table.reach(address, bytes, Claim::Any, Access::None)? {
            Residence::Pageable => &pageable,
            _ => table.advice(address, bytes)?.0,
        };
        let mut places = Vec::new();
        places
            .try_reserve(bytes.div_ceil(step) as usize)
            .map_err(|_| Error::invalid_value("there are too many steps"))?;
        let pages =
            |offset: u64| (address + offset) / PAGE..(address + offset + step.min(bytes - offset)).div_ceil(PAGE);
        places.extend((0..bytes).step_by(step as usize).map(|offset| advice.commonest_place(pages(offset))));
        Ok(places)
    }

    /// `cuStreamAttachMemAsync`. Attaching restricts nothing where host and device may use the memory at once.
    pub fn check_attachment(&self, address: Address, bytes: u64, flags: u32, is_legacy_stream: bool) -> Result {
        let is_known = [CU_MEM_ATTACH_GLOBAL.0, CU_MEM_ATTACH_HOST.0, CU_MEM_ATTACH_SINGLE.0].contains(&flags);
        require(is_known, "unknown flags for attaching")?;
        require(flags != CU_MEM_ATTACH_SINGLE.0 || !is_legacy_stream, "the legacy stream is not a single stream")?;
        let table = self.table.read();
        let allocation = table.find(address)?;
        require(allocation.kind.residence() == Residence::Managed, "only managed memory can be attached")?;
        require(
            allocation.address == address && [0, allocation.bytes].contains(&bytes),
            "only all of it can be attached",
        )
    }
}
