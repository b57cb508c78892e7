//! Runs of whole pages, by size class, with a bounded cache of freed ones.
//!
//! A cached run keeps its pages, so a program that frees and allocates in a loop pays for no system call and no page
//! fault. Rounding a size up to its class costs addresses only, as the excess is never touched.

use std::collections::VecDeque;
use std::ops::Range;

use understudy_backend::Address;

use super::chunks::{CHUNK_BYTES, ChunkPlace, Chunks};
use super::exports::Exports;
use super::free_ranges::FreeRanges;
use super::space::AddressSpace;
use crate::sys::pages;

/// Each doubling of size has `1 << STEP_BITS` classes.
const STEP_BITS: u32 = 3;
/// How much is mapped at a time.
const REGION_BYTES: u64 = 16 * CHUNK_BYTES;

pub struct PageRuns {
    space: &'static AddressSpace,
    place: ChunkPlace,
    regions: Vec<Chunks>,
    /// The parts of regions that are neither taken nor cached. None has resident pages.
    unused: FreeRanges,
    page_bits: u32,
    /// For each class, oldest first.
    cached: Vec<VecDeque<CachedRun>>,
    cached_bytes: u64,
    max_cached: u64,
    frees: u64,
}

struct CachedRun {
    run: Range<Address>,
    /// The value of `frees` when it was freed.
    freed_at: u64,
}

impl PageRuns {
    pub fn new(space: &'static AddressSpace, place: ChunkPlace, max_cached: u64) -> Self {
        Self {
            space,
            place,
            regions: Vec::new(),
            unused: FreeRanges::default(),
            page_bits: pages::size().ilog2(),
            cached: Vec::new(),
            cached_bytes: 0,
            max_cached,
            frees: 0,
        }
    }

    pub fn is_mapped(&self) -> bool {
        !self.regions.is_empty()
    }

    /// Unmaps all regions. No run may be taken.
    pub fn release(&mut self) {
        *self = PageRuns::new(self.space, self.place, self.max_cached);
    }

    /// `bytes` is at most a chunk.
    #[inline]
    pub fn take(&mut self, bytes: u64) -> Option<Address> {
        let (class, size) = self.class_of(bytes);
        if let Some(cached) = self.cached.get_mut(class).and_then(VecDeque::pop_back) {
            self.cached_bytes -= size;
            return Some(cached.run.start);
        }
        self.carve(size).or_else(|| {
            self.shrink_cache(0);
            self.carve(size)
        })
    }

    #[inline(never)]
    fn carve(&mut self, bytes: u64) -> Option<Address> {
        self.unused.take(bytes).or_else(|| {
            let region = Chunks::map(self.space, self.place, REGION_BYTES)?;
            self.unused.add(region.range());
            self.regions.push(region);
            self.unused.take(bytes)
        })
    }

    /// Returns the runs' pages to the system.
    ///
    /// # Safety
    /// Each run was carved, and nothing uses it again.
    unsafe fn discard(&mut self, mut runs: Vec<Range<Address>>) {
        runs.sort_unstable_by_key(|run| run.start);
        for neighbours in runs.chunk_by(|run, next| run.end == next.start) {
            let range = neighbours[0].start..neighbours[neighbours.len() - 1].end;
            // SAFETY: the range is made of runs that nothing uses again.
            unsafe { pages::discard(range.clone()) };
            self.unused.add(range);
        }
    }

    /// # Safety
    /// The arguments are those of one [`PageRuns::take`], and nothing uses the run again.
    #[inline]
    pub unsafe fn give_back(&mut self, address: Address, bytes: u64, exports: &mut Exports) {
        let (class, size) = self.class_of(bytes);
        let run = address..address + size;
        // SAFETY: nothing uses the run again, so its contents are not needed.
        if unsafe { exports.withdraw(address, self.place) }.is_err() {
            // Another process may still write to it, so it must never be handed out again.
            return;
        }
        if size > self.max_cached {
            // SAFETY: the run was carved, and nothing uses it again.
            return unsafe { self.discard(vec![run]) };
        }
        if self.cached_bytes + size > self.max_cached {
            // Going well below the bound lets neighbouring runs leave in one system call.
            self.shrink_cache((self.max_cached - size).min(self.max_cached / 8 * 7));
        }
        if self.cached.len() <= class {
            self.cached.resize_with(class + 1, VecDeque::new);
        }
        self.frees += 1;
        self.cached_bytes += size;
        self.cached[class].push_back(CachedRun { run, freed_at: self.frees });
    }

    /// Gives the oldest runs back to the system until at most `bytes` are cached.
    #[cold]
    fn shrink_cache(&mut self, bytes: u64) {
        let mut classes: Vec<_> = self.cached.iter_mut().filter(|class| !class.is_empty()).collect();
        let mut leaving = Vec::new();
        while self.cached_bytes > bytes {
            let oldest =
                classes.iter_mut().min_by_key(|class| class.front().map_or(u64::MAX, |cached| cached.freed_at));
            let CachedRun { run, .. } =
                oldest.and_then(|class| class.pop_front()).expect("cached bytes lie in some run");
            self.cached_bytes -= run.end - run.start;
            leaving.push(run);
        }
        // SAFETY: cached runs are free.
        unsafe { self.discard(leaving) };
    }

    /// The class's index and size. Small runs have a class for every number of pages.
    fn class_of(&self, bytes: u64) -> (usize, u64) {
        let last_page = (bytes - 1) >> self.page_bits;
        let shift = last_page.max(1).ilog2().saturating_sub(STEP_BITS);
        let step = last_page >> shift;
        (((shift as usize) << STEP_BITS) + step as usize, (step + 1) << shift << self.page_bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_has_one_size_with_little_waste() {
        let runs = PageRuns::new(AddressSpace::of_process(1).unwrap(), ChunkPlace::Below4Gib, 0);
        let page = pages::size();
        let mut previous = (0, page);
        for bytes in (1..50_000).map(|pages| pages * page) {
            let (class, size) = runs.class_of(bytes);
            assert!(bytes <= size && size <= bytes + bytes / 8);
            assert!((class, size) == previous || (class == previous.0 + 1 && size > previous.1));
            previous = (class, size);
        }
    }
}
