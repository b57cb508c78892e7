//! A set of free addresses that hands out the best fit and joins neighbours.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub struct FreeRanges {
    /// From start to end. No two ranges touch.
    by_start: BTreeMap<u64, u64>,
    /// The same ranges, as size and start.
    by_size: BTreeSet<(u64, u64)>,
}

impl FreeRanges {
    pub fn take(&mut self, bytes: u64) -> Option<u64> {
        let &(size, start) = self.by_size.range((bytes, 0)..).next()?;
        self.remove(start..start + size);
        if size > bytes {
            self.insert(start + bytes..start + size);
        }
        Some(start)
    }

    /// Takes a range that starts at a multiple of `alignment`.
    pub fn take_aligned(&mut self, bytes: u64, alignment: u64) -> Option<u64> {
        let aligned_start = |&(size, start): &(u64, u64)| {
            let aligned = start.checked_next_multiple_of(alignment)?;
            (aligned - start <= size - bytes).then_some(aligned)
        };
        let start = self.by_size.range((bytes, 0)..).find_map(aligned_start)?;
        self.take_at(start, bytes)
    }

    /// Takes exactly this range, if all of it is free.
    pub fn take_at(&mut self, at: u64, bytes: u64) -> Option<u64> {
        let (&start, &end) = self.by_start.range(..=at).next_back()?;
        let taken_end = at.checked_add(bytes).filter(|&taken_end| taken_end <= end)?;
        self.remove(start..end);
        for rest in [start..at, taken_end..end].into_iter().filter(|rest| !rest.is_empty()) {
            self.insert(rest);
        }
        Some(at)
    }

    /// Adds a range that overlaps none in the set.
    pub fn add(&mut self, mut range: Range<u64>) {
        if let Some((&start, &end)) = self.by_start.range(..range.start).next_back()
            && end == range.start
        {
            self.remove(start..end);
            range.start = start;
        }
        if let Some(&end) = self.by_start.get(&range.end) {
            self.remove(range.end..end);
            range.end = end;
        }
        self.insert(range);
    }

    fn insert(&mut self, range: Range<u64>) {
        self.by_start.insert(range.start, range.end);
        self.by_size.insert((range.end - range.start, range.start));
    }

    fn remove(&mut self, range: Range<u64>) {
        self.by_start.remove(&range.start);
        self.by_size.remove(&(range.end - range.start, range.start));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_range_is_used_and_neighbours_join() {
        let mut free = FreeRanges::default();
        free.add(0..10);
        free.add(20..25);
        assert_eq!((free.take(11), free.take(4)), (None, Some(20)));
        free.add(10..24);
        assert_eq!((free.take(25), free.take(1)), (Some(0), None));
    }

    #[test]
    fn a_range_can_be_taken_from_the_middle() {
        let mut free = FreeRanges::default();
        free.add(3..20);
        assert_eq!((free.take_aligned(13, 8), free.take_aligned(4, 8)), (None, Some(8)));
        assert_eq!((free.take_at(7, 2), free.take_at(12, 9), free.take_at(12, 8)), (None, None, Some(12)));
        assert_eq!((free.take(5), free.take(1)), (Some(3), None));
    }
}
