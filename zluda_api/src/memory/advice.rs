//! What `cuMemAdvise` and prefetches have said of a managed allocation, page by page.

use std::collections::BTreeMap;
use std::ops::Range;

use cuda_types::*;
use rustc_hash::FxHashMap;

use super::Location;
use crate::{Error, Result, require};

/// What has been said of some pages.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Hints {
    pub(super) read_mostly: bool,
    pub(super) preferred: Option<Location>,
    /// A bit for each ordinal from `CU_DEVICE_CPU` up.
    pub(super) accessed_by: u128,
    pub(super) last_prefetch: Option<Location>,
}

/// An allocation's hints as an interval map: each applies from its page up to the next one's. Pages before the first
/// have none.
#[derive(Default)]
pub struct Advice(BTreeMap<u64, Hints>);

impl Advice {
    fn at(&self, page: u64) -> Hints {
        self.0.range(..=page).next_back().map(|(_, hints)| *hints).unwrap_or_default()
    }

    pub fn update(&mut self, pages: Range<u64>, change: impl Fn(&mut Hints)) {
        for edge in [pages.start, pages.end] {
            self.0.insert(edge, self.at(edge));
        }
        for (_, hints) in self.0.range_mut(pages) {
            change(hints);
        }
    }

    /// Where most of the pages were last sent. What was never sent anywhere is with the host.
    pub fn commonest_location(&self, pages: Range<u64>) -> Location {
        let mut counts = FxHashMap::<Location, u64>::default();
        let edges = self.0.range(pages.clone()).map(|(&edge, _)| edge).chain([pages.end]);
        let mut start = pages.start;
        for end in edges {
            *counts.entry(self.at(start).last_prefetch.unwrap_or(Location::Host)).or_default() += end - start;
            start = end;
        }
        counts.into_iter().max_by_key(|&(_, pages)| pages).map_or(Location::Host, |(location, _)| location)
    }

    /// What holds for all of the pages.
    pub fn common(&self, pages: Range<u64>) -> Hints {
        self.0.range(pages.clone()).fold(self.at(pages.start), |all, (_, one)| Hints {
            read_mostly: all.read_mostly && one.read_mostly,
            preferred: all.preferred.filter(|_| all.preferred == one.preferred),
            accessed_by: all.accessed_by & one.accessed_by,
            last_prefetch: all.last_prefetch.filter(|_| all.last_prefetch == one.last_prefetch),
        })
    }
}

/// A location's bit in [`Hints::accessed_by`].
pub fn accessor_bit(ordinal: CUdevice) -> u128 {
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
            CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY => (CU_DEVICE_CPU..u128::BITS as i32)
                .filter(|&ordinal| self.accessed_by & accessor_bit(ordinal) != 0)
                .collect(),
            _ => return Err(Error::invalid_value("unknown attribute of a range")),
        };
        let is_list = attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY;
        require(bytes == 4 || (is_list && bytes != 0 && bytes.is_multiple_of(4)), "the attribute has another size")?;
        Ok(words.into_iter().chain(std::iter::repeat(CU_DEVICE_INVALID)).take(bytes / 4))
    }
}
