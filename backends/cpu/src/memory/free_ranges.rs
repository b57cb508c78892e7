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
}
