//! The allocations that kernels and copies may use, those that have been freed, and the memory that lies under them.
//!
//! A *region* is what the program may touch, to the byte. Its *backing* is what the back end gave, which may be larger: it
//! has the red zone, and a pool or a kernel's heap carves many regions from one. Regions never overlap, since a new one
//! displaces any others.

mod backing;
mod record;
mod uses;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use understudy_backend::Address;

use backing::{BackingMemory, ReleaseFn};
pub(crate) use record::{Deallocation, Origin, StreamPosition, describe_pointer};
pub use record::{Region, RegionKind};
pub(crate) use uses::RangeAccess;

/// How many freed regions are remembered.
const MAX_FREED: usize = 1 << 14;
/// An address that is this far from a region is not taken for an overrun of it.
const MAX_OVERRUN: u64 = 1 << 20;

#[derive(Default)]
pub struct RegionMap {
    /// Live and freed regions, by their starts.
    map: RwLock<BTreeMap<Address, Arc<Region>>>,
    /// The oldest first.
    freed: Mutex<VecDeque<Arc<Region>>>,
    backing: Mutex<BackingMemory>,
}

impl RegionMap {
    /// Adds a region, in place of any that it overlaps.
    pub(crate) fn add(&self, range: Range<Address>, kind: RegionKind, allocated_by: Origin) {
        let region = Arc::new(Region::new(range.clone(), kind, allocated_by));
        self.forget(range.clone());
        self.map.write().insert(range.start, region);
    }

    /// Drops the regions that overlap `range`.
    pub(crate) fn forget(&self, range: Range<Address>) {
        let mut map = self.map.write();
        while let Some((&start, region)) = map.range(..range.end).next_back()
            && region.range.end > range.start
        {
            map.remove(&start);
        }
    }

    /// Marks the region that starts at `address` as freed and gives it, if it is live.
    pub(crate) fn free(&self, address: Address, deallocation: Deallocation) -> Option<Arc<Region>> {
        let region = self.map.read().get(&address).cloned()?;
        let may_be_in_use = deallocation.in_stream.is_some();
        region.freed.set(deallocation).ok()?;
        if !may_be_in_use {
            region.shadow.clear();
        }
        let mut freed = self.freed.lock();
        freed.push_back(Arc::clone(&region));
        if freed.len() > MAX_FREED
            && let Some(oldest) = freed.pop_front()
        {
            self.forget_freed(&oldest);
        }
        Some(region)
    }

    /// Drops a freed region, unless work that was submitted before a stream-ordered free may still need to find it.
    fn forget_freed(&self, region: &Arc<Region>) {
        let start = region.range.start;
        let mut map = self.map.write();
        let is_unused = region.freed.get().is_some_and(|freed| freed.in_stream.is_none()) || !self.is_backed(start);
        if is_unused && map.get(&start).is_some_and(|current| Arc::ptr_eq(current, region)) {
            map.remove(&start);
        }
    }

    /// The region that holds `address`, live or freed.
    pub fn find(&self, address: Address) -> Option<Arc<Region>> {
        let map = self.map.read();
        let (_, region) = map.range(..=address).next_back()?;
        (address < region.range.end).then(|| Arc::clone(region))
    }

    /// For addresses that may be the host's own, since memory that CUDA does not know may lie where a freed region did.
    pub(crate) fn find_live(&self, address: Address) -> Option<Arc<Region>> {
        self.find(address).filter(|region| !region.is_freed())
    }

    /// The region that an address outside all of them was most likely meant for. A live one is likelier than a freed one.
    pub(crate) fn nearest(&self, address: Address) -> Option<Arc<Region>> {
        let map = self.map.read();
        let before = map.range(..=address).next_back().map(|(_, it)| (address.saturating_sub(it.range.end), it));
        let after = map.range(address..).next().map(|(start, it)| (start - address, it));
        let near = [before, after].into_iter().flatten().filter(|(distance, _)| *distance < MAX_OVERRUN);
        let (_, region) = near.min_by_key(|(distance, region)| (region.is_freed(), *distance))?;
        Some(Arc::clone(region))
    }

    pub(crate) fn all(&self) -> Vec<Arc<Region>> {
        self.map.read().values().cloned().collect()
    }

    /// Records backing memory.
    pub fn add_backing(&self, backing: Range<Address>) {
        self.backing.lock().add(backing);
    }

    /// Drops backing memory at once, with its regions.
    pub fn forget_backing(&self, backing: Range<Address>) {
        self.backing.lock().remove(backing.start);
        self.forget(backing);
    }

    /// Puts backing memory that no work uses any more in quarantine. `release` is called when it comes out.
    pub fn quarantine_backing(&self, backing: Range<Address>, release: ReleaseFn) {
        self.free(backing.start, Deallocation::immediate(Origin::Driver));
        if let Some(region) = self.find(backing.start) {
            region.shadow.clear();
        }
        self.backing.lock().quarantine(backing, release);
    }

    /// Whether there is backing memory at an address, so that a bad access to it harms only the program's device data.
    pub(crate) fn is_backed(&self, address: Address) -> bool {
        self.backing.lock().contains(address)
    }
}
