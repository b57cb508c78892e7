//! The shadow memory of an allocation: which of its bytes are initialised, and who last accessed each word.
//!
//! It is a two-level table whose pages are made when they are first touched, so an allocation that is used sparsely costs
//! little. A byte in use costs one bit, and under `--check=race` a word costs a [`ShadowCell`] of seven times its size.

mod cell;
mod page;

use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::{Mutex, MutexGuard};

pub use cell::{AccessKind, Epoch, ShadowCell, WHOLE_WORD, WORD};
use page::{CHUNK_BITS, FILTER_CHUNKS, ReadFilter, ShadowPage};
pub use page::{PAGE, split_range};

const PAGES_PER_TABLE: u64 = 512;

#[derive(Default)]
struct PageSlot {
    page: Mutex<ShadowPage>,
    read_filter: ReadFilter,
}

/// Its methods take offsets within the allocation.
pub struct ShadowMemory {
    bytes: u64,
    tables: Box<[OnceLock<Box<[PageSlot]>>]>,
}

impl ShadowMemory {
    pub fn new(bytes: u64) -> ShadowMemory {
        let table_count = bytes.div_ceil(PAGE * PAGES_PER_TABLE);
        ShadowMemory { bytes, tables: (0..table_count).map(|_| OnceLock::new()).collect() }
    }

    #[inline]
    fn slot(&self, page: u64) -> &PageSlot {
        let new_table = || (0..self.bytes.div_ceil(PAGE).min(PAGES_PER_TABLE)).map(|_| PageSlot::default()).collect();
        let table = self.tables[(page / PAGES_PER_TABLE) as usize].get_or_init(new_table);
        &table[(page % PAGES_PER_TABLE) as usize]
    }

    #[inline]
    pub fn lock_page(&self, page: u64) -> MutexGuard<'_, ShadowPage> {
        self.slot(page).page.lock()
    }

    /// Locks a page for a kernel's accesses, and makes its cells if they are wanted.
    #[inline]
    pub fn lock_for_kernel(&self, page: u64, needs_cells: bool) -> (MutexGuard<'_, ShadowPage>, &ReadFilter) {
        let slot = self.slot(page);
        let mut guard = slot.page.lock();
        if needs_cells && guard.cells.is_empty() {
            let words = (self.bytes - page * PAGE).min(PAGE).div_ceil(WORD);
            guard.cells = vec![ShadowCell::default(); words as usize].into();
        }
        (guard, &slot.read_filter)
    }

    /// Whether every word that has a byte in `range` is in the [`ReadFilter`] for the launch with this number.
    #[inline(always)]
    pub fn is_read_redundant(&self, launch: u64, range: Range<u64>) -> bool {
        split_range(range.start / WORD..range.end.div_ceil(WORD), CHUNK_BITS).all(|(chunk, words)| {
            self.slot(chunk / FILTER_CHUNKS).read_filter.contains(launch, chunk % FILTER_CHUNKS, words)
        })
    }

    pub fn initialise(&self, range: Range<u64>) {
        for (page, part) in split_range(range, PAGE) {
            self.lock_page(page).initialise(part);
        }
    }

    /// The longest ranges within `range` that are uninitialised, in order.
    pub fn uninitialised_ranges(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut found: Vec<Range<u64>> = Vec::new();
        for (number, part) in split_range(range, PAGE) {
            let page = self.lock_page(number);
            let mut at = part.start;
            while at < part.end {
                let bits = page.initialised_from(at);
                let is_initialised = bits & 1 != 0;
                let run = if is_initialised { bits.trailing_ones() } else { bits.trailing_zeros() };
                let length = u64::from(run).min(CHUNK_BITS - at % CHUNK_BITS).min(part.end - at);
                if !is_initialised {
                    let start = number * PAGE + at;
                    match found.last_mut() {
                        Some(last) if last.end == start => last.end += length,
                        _ => found.push(start..start + length),
                    }
                }
                at += length;
            }
        }
        found
    }

    /// Frees the pages.
    pub fn clear(&self) {
        for slot in self.tables.iter().filter_map(OnceLock::get).flatten() {
            *slot.page.lock() = ShadowPage::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uninitialised_ranges_join_across_chunks_and_pages() {
        let shadow = ShadowMemory::new(3 * PAGE + 5);
        for range in [3..70, 128..192, PAGE - 1..2 * PAGE + 1, 9..9] {
            shadow.initialise(range);
        }
        let expected = [1..3, 70..128, 192..PAGE - 1, 2 * PAGE + 1..3 * PAGE + 5];
        assert_eq!(shadow.uninitialised_ranges(1..3 * PAGE + 5), expected);
        assert_eq!(shadow.uninitialised_ranges(4..60), []);
    }

    #[test]
    fn reads_are_redundant_for_one_launch_at_a_time() {
        let shadow = ShadowMemory::new(2 * PAGE);
        for word in 1020..1030 {
            shadow.slot(word / 1024).read_filter.add(7, word as usize % 1024);
        }
        let ranges = [4080..4120, 4079..4084, 4117..4121];
        assert_eq!(ranges.clone().map(|range| shadow.is_read_redundant(7, range)), [true, false, false]);
        assert_eq!(ranges.map(|range| shadow.is_read_redundant(8, range)), [false; 3]);

        shadow.slot(1).read_filter.remove(2);
        assert!(shadow.is_read_redundant(7, 4080..4104));
        assert!(!shadow.is_read_redundant(7, 4080..4105));

        shadow.slot(0).read_filter.add(8, 0);
        assert!(!shadow.is_read_redundant(7, 4080..4084));
        assert!(!shadow.is_read_redundant(8, 4080..4084));
    }
}
