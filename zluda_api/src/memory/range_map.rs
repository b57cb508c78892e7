//! Finds the range that holds an address, as fast among a million ranges as among ten.
//!
//! Only small ranges can be very many. They are hashed by the granule that they start in, so one that holds an address
//! starts in its granule or the one before. Large ranges are in a tree.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use rustc_hash::FxHashMap;

const GRANULE: u64 = 16 << 10;

/// Ranges are never empty and never overlap.
pub struct RangeMap<V> {
    /// Each list is sorted, and only that of `emptied` can be empty.
    small: FxHashMap<u64, Vec<RangeEntry<V>>>,
    large: BTreeMap<u64, RangeEntry<V>>,
    /// The granule whose list was emptied last. It stays for now, since programs allocate and free in loops.
    emptied: u64,
}

struct RangeEntry<V> {
    range: Range<u64>,
    value: V,
}

impl<V> Default for RangeMap<V> {
    fn default() -> Self {
        Self { small: FxHashMap::default(), large: BTreeMap::new(), emptied: 0 }
    }
}

/// How many of the items start at or before `address`.
fn rank<V>(items: &[RangeEntry<V>], address: u64) -> usize {
    items.partition_point(|item| item.range.start <= address)
}

impl<V> RangeMap<V> {
    #[inline]
    pub fn insert(&mut self, range: Range<u64>, value: V) {
        let start = range.start;
        if range.end - start > GRANULE {
            self.large.insert(start, RangeEntry { range, value });
        } else {
            let items = self.small.entry(start / GRANULE).or_default();
            items.insert(rank(items, start), RangeEntry { range, value });
        }
    }

    /// Removes the range that starts at `start`.
    pub fn remove(&mut self, start: u64) -> Option<V> {
        self.remove_if(start, |_| true)
    }

    #[inline]
    pub fn remove_if(&mut self, start: u64, may_remove: impl Fn(&V) -> bool) -> Option<V> {
        let granule = start / GRANULE;
        if let Some(items) = self.small.get_mut(&granule)
            && let Ok(index) = items.binary_search_by_key(&start, |item| item.range.start)
        {
            let value = may_remove(&items[index].value).then(|| items.remove(index).value);
            if items.is_empty() && self.emptied != granule {
                let before = std::mem::replace(&mut self.emptied, granule);
                if self.small.get(&before).is_some_and(Vec::is_empty) {
                    self.small.remove(&before);
                }
            }
            return value;
        }
        match self.large.entry(start) {
            Entry::Occupied(item) if may_remove(&item.get().value) => Some(item.remove().value),
            _ => None,
        }
    }

    #[inline]
    pub fn get(&self, address: u64) -> Option<&V> {
        self.item(address).map(|item| &item.value)
    }

    pub fn get_mut(&mut self, address: u64) -> Option<&mut V> {
        let Range { start, end } = self.item(address)?.range;
        let item = if end - start > GRANULE {
            self.large.get_mut(&start)
        } else {
            self.small.get_mut(&(start / GRANULE))?.iter_mut().find(|item| item.range.start == start)
        };
        item.map(|item| &mut item.value)
    }

    /// The values whose ranges meet `range`, in no order.
    pub fn overlapping(&self, range: Range<u64>) -> Vec<&V> {
        let granules = range.start / GRANULE..=(range.end - 1) / GRANULE;
        let lists: Vec<_> = if granules.end() - granules.start() < self.small.len() as u64 {
            granules.filter_map(|granule| self.small.get(&granule)).collect()
        } else {
            self.small.values().collect()
        };
        let candidates = lists.into_iter().flatten().chain(self.large.range(range.clone()).map(|(_, item)| item));
        let later = candidates.filter(|item| range.start < item.range.start && item.range.start < range.end);
        self.item(range.start).into_iter().chain(later).map(|item| &item.value).collect()
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.small.values().flatten().chain(self.large.values()).map(|item| &item.value)
    }

    #[inline]
    fn item(&self, address: u64) -> Option<&RangeEntry<V>> {
        let holds = |item: &&RangeEntry<V>| address < item.range.end;
        let in_granule = |granule| {
            let items = self.small.get(&granule)?;
            items[..rank(items, address)].last().filter(holds)
        };
        in_granule(address / GRANULE)
            .or_else(|| in_granule((address / GRANULE).wrapping_sub(1)))
            .or_else(|| self.large.range(..=address).next_back().map(|(_, item)| item).filter(holds))
    }
}
