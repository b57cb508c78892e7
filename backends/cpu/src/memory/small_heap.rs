//! The allocator of blocks that share chunks. What is smaller than a page takes a slot in a slab, which is a page of equal
//! slots; all else takes a run of pages.
//!
//! No metadata lies in the memory itself, where a kernel that overruns its buffer would damage it, and where writing
//! it would make untouched pages resident.

use rustc_hash::FxHashMap;
use understudy_backend::Address;

use super::exports::Exports;
use super::runs::PageRuns;
use crate::sys::pages;

/// CUDA's texture alignment, which every allocation has.
const MIN_SLOT: u64 = 512;

pub struct SmallHeap {
    page: u64,
    runs: PageRuns,
    slabs: FxHashMap<Address, Slab>,
    /// For each slot size, by powers of two, the slabs that have a free slot.
    open: Vec<Vec<Address>>,
}

/// A page of slots, at least one of which is taken.
struct Slab {
    /// A bit for each slot. A page of 64 KiB has 128.
    taken: u128,
    /// The slab's index in its list of open ones, while it is there.
    position: usize,
}

impl SmallHeap {
    pub fn new(runs: PageRuns) -> Self {
        let page = pages::size();
        let open = vec![Vec::new(); (page / MIN_SLOT).ilog2() as usize];
        Self { page, runs, slabs: FxHashMap::default(), open }
    }

    #[inline]
    pub fn allocate(&mut self, bytes: u64) -> Option<Address> {
        let Some((slot, class)) = self.slot_for(bytes) else { return self.runs.take(bytes) };
        let open = &mut self.open[class];
        if open.is_empty() {
            open.push(self.runs.take(self.page)?);
        }
        let position = open.len() - 1;
        let page = open[position];
        let slab = self.slabs.entry(page).or_insert(Slab { taken: 0, position });
        let index = slab.taken.trailing_ones();
        slab.taken |= 1 << index;
        if u64::from(slab.taken.count_ones()) * slot == self.page {
            open.pop();
        }
        Some(page + u64::from(index) * slot)
    }

    /// # Safety
    /// The arguments are those of a live allocation from this heap, which nothing uses again.
    #[inline]
    pub unsafe fn free(&mut self, address: Address, bytes: u64, exports: &mut Exports) {
        let Some((slot, class)) = self.slot_for(bytes) else {
            // SAFETY: an allocation without a slot is a whole run, which nothing uses again.
            return unsafe { self.runs.give_back(address, bytes, exports) };
        };
        let page = address & !(self.page - 1);
        let open = &mut self.open[class];
        let slab = self.slabs.get_mut(&page).expect("a live slot has a slab");
        if u64::from(slab.taken.count_ones()) * slot == self.page {
            slab.position = open.len();
            open.push(page);
        }
        slab.taken &= !(1 << ((address - page) >> slot.ilog2()));
        if slab.taken == 0 {
            let position = slab.position;
            open.swap_remove(position);
            if let Some(moved) = open.get(position) {
                self.slabs.get_mut(moved).expect("an open slab is known").position = position;
            }
            self.slabs.remove(&page);
            // SAFETY: the page's last slot has just been freed.
            unsafe { self.runs.give_back(page, self.page, exports) };
        }
    }

    /// Whether any memory is mapped for it.
    pub fn is_mapped(&self) -> bool {
        self.runs.is_mapped()
    }

    /// Unmaps all its memory. Nothing may be allocated.
    pub fn release(&mut self) {
        debug_assert!(self.slabs.is_empty());
        self.runs.release();
    }

    /// The slot's size and its index in `open`, if the allocation shares a page.
    fn slot_for(&self, bytes: u64) -> Option<(u64, usize)> {
        let slot = (bytes <= self.page / 2).then(|| bytes.max(MIN_SLOT).next_power_of_two())?;
        Some((slot, (slot / MIN_SLOT).ilog2() as usize))
    }
}
