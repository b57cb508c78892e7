//! The arena's address space: private anonymous mappings, committed as they are touched.
//!
//! A process runs out of mappings near 65,000, so only very large runs get one each; the rest are carved from shared
//! regions and are never protected one by one. Every mapping has a margin at both ends, because on a GPU a kernel that
//! steps just outside its buffer goes unnoticed, and programs rely on that unawares.

use std::collections::BTreeMap;
use std::ops::Range;

use understudy_backend::Address;

use super::free_ranges::FreeRanges;
use crate::sys::pages::{self, HUGE_PAGE, PageSize, Protection};

/// The size from which a run has a mapping of its own.
const OWN_MAPPING_BYTES: u64 = 32 << 20;
const REGION_BYTES: u64 = 4 * OWN_MAPPING_BYTES;
/// A whole huge page, so that what follows stays aligned for them.
const MARGIN: u64 = HUGE_PAGE;

/// The size from which a run is sure to hold a whole huge page.
pub const LARGE: u64 = 2 * HUGE_PAGE;

/// Where addresses may lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressLimit {
    None,
    Below4Gib,
}

pub struct ArenaSpace {
    limit: AddressLimit,
    /// The start and end of each mapping, without its margins.
    mappings: BTreeMap<Address, Address>,
    /// The unused parts of regions. None has resident pages.
    free: FreeRanges,
    /// The start and end of each large run that [`ArenaSpace::enlarge_pages`] has not been applied to.
    small_paged: BTreeMap<Address, Address>,
}

impl ArenaSpace {
    pub fn new(limit: AddressLimit) -> Self {
        Self { limit, mappings: BTreeMap::new(), free: FreeRanges::default(), small_paged: BTreeMap::new() }
    }

    #[inline(never)]
    pub fn take(&mut self, bytes: u64) -> Option<Address> {
        let start = if bytes >= OWN_MAPPING_BYTES { self.map(bytes) } else { self.carve(bytes) }?;
        if bytes >= LARGE {
            self.small_paged.insert(start, start + bytes);
        }
        Some(start)
    }

    /// Asks for huge pages under the run that holds `address`, if there is one of no more than `most` bytes.
    pub fn enlarge_pages(&mut self, address: Address, most: u64) {
        if let Some((&start, &end)) = self.small_paged.range(..=address).next_back()
            && address < end
            && end - start <= most
        {
            self.small_paged.remove(&start);
            pages::prefer(pages::huge_within(start..end), PageSize::Huge);
        }
    }

    fn carve(&mut self, bytes: u64) -> Option<Address> {
        self.free.take(bytes).or_else(|| {
            let region = self.map(REGION_BYTES)?;
            self.free.add(region..region + REGION_BYTES);
            self.free.take(bytes)
        })
    }

    /// Returns the runs' pages to the system.
    ///
    /// # Safety
    /// Each run came from one [`ArenaSpace::take`], and nothing uses it again.
    pub unsafe fn give_back(&mut self, mut runs: Vec<Range<Address>>) {
        for run in &runs {
            self.small_paged.remove(&run.start);
        }
        for run in runs.extract_if(.., |run| run.end - run.start >= OWN_MAPPING_BYTES) {
            self.mappings.remove(&run.start);
            // SAFETY: the run is all that its mapping holds.
            unsafe { pages::unmap(with_margins(run)) };
        }
        runs.sort_unstable_by_key(|run| run.start);
        for neighbours in runs.chunk_by(|run, next| run.end == next.start) {
            let range = neighbours[0].start..neighbours[neighbours.len() - 1].end;
            // SAFETY: the range is made of runs that nothing uses again.
            unsafe { pages::discard(range.clone()) };
            if range.end - range.start >= HUGE_PAGE {
                pages::prefer(range.clone(), PageSize::Small);
            }
            self.free.add(range);
        }
    }

    /// Whether the addresses are ours, allocated or not.
    pub fn owns(&self, range: &Range<Address>) -> bool {
        self.mappings.range(..=range.start).next_back().is_some_and(|(_, &end)| range.end <= end)
    }

    fn map(&mut self, bytes: u64) -> Option<Address> {
        let padded = bytes + 2 * MARGIN;
        let first = match self.limit {
            AddressLimit::None => pages::map(padded, HUGE_PAGE, Protection::ReadWrite).ok()?,
            // From the top down, since an executable that is not position-independent has its heap at the bottom.
            AddressLimit::Below4Gib => (1..=(1u64 << 32).checked_sub(padded)? / HUGE_PAGE)
                .rev()
                .find_map(|step| pages::map_at(step * HUGE_PAGE, padded, Protection::ReadWrite))?,
        };
        // Where huge pages are the system's default, each touched byte would cost 2 MiB.
        pages::prefer(first..first + padded, PageSize::Small);
        self.mappings.insert(first + MARGIN, first + MARGIN + bytes);
        Some(first + MARGIN)
    }
}

fn with_margins(range: Range<Address>) -> Range<Address> {
    range.start - MARGIN..range.end + MARGIN
}

impl Drop for ArenaSpace {
    fn drop(&mut self) {
        for (&start, &end) in &self.mappings {
            // SAFETY: allocations do not outlive the device that they came from.
            unsafe { pages::unmap(with_margins(start..end)) };
        }
    }
}
