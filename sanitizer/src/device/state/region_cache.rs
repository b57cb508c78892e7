//! The regions that a block has used last, so that most accesses need not lock the region map.

use std::sync::Arc;

use crate::order::StreamOp;
use crate::region::{RangeAccess, Region};

const CAPACITY: usize = 16;

pub struct CachedRegion {
    /// The region's, kept here so that a search follows no pointer.
    pub start: u64,
    pub bytes: u64,
    pub region: Arc<Region>,
    /// The memcpys and memsets of the region that are concurrent with the launch.
    pub concurrent_copies: Vec<RangeAccess>,
    /// The region's `copies_version` when they were listed.
    copies_version: u64,
}

impl CachedRegion {
    /// Lists the concurrent copies again, if any copy has been submitted since.
    #[inline(always)]
    pub fn refresh_copies(&mut self, launch: &Arc<StreamOp>) {
        let version = self.region.copies_version();
        if self.copies_version != version {
            self.copies_version = version;
            self.concurrent_copies = self.region.add_launch(launch);
        }
    }
}

/// Entries are replaced in turn, and named by their *slot* until then.
#[derive(Default)]
pub struct RegionCache {
    pub slots: Vec<CachedRegion>,
    next_slot: usize,
}

impl RegionCache {
    /// The slot of a region that holds `address`, and that the launch may use.
    #[inline(always)]
    pub fn find(&self, address: u64, launch: &StreamOp) -> Option<usize> {
        self.slots.iter().position(|it| address.wrapping_sub(it.start) < it.bytes && !it.region.is_freed_for(launch))
    }

    /// Records in the region that the launch uses it, and gives its slot.
    pub fn insert(&mut self, region: Arc<Region>, launch: &Arc<StreamOp>) -> usize {
        // The version is read first, so that a copy which comes in between is not missed.
        let copies_version = region.copies_version();
        let concurrent_copies = region.add_launch(launch);
        let entry = CachedRegion {
            start: region.range.start,
            bytes: region.bytes(),
            region,
            concurrent_copies,
            copies_version,
        };
        let slot = self.next_slot;
        match self.slots.get_mut(slot) {
            Some(old) => *old = entry,
            None => self.slots.push(entry),
        }
        self.next_slot = (slot + 1) % CAPACITY;
        slot
    }
}
