//! A generational table (a slot map) from handles to objects. A handle is looked up, never dereferenced.
//!
//! A handle is a tag, a slot's index and the slot's generation, laid out to look like an aligned user-space pointer,
//! because clients keep handles in pointer-sized fields and borrow their spare bits. No value is issued twice: a slot
//! whose generations are used up is left empty. Slots never move and have a lock each, so that threads using different
//! objects share nothing, and a look-up that races with a removal gets either the object or nothing.
//!
//! ```text
//! bit 46 | 45..41 | 40..28     | 27..4 | 3..0
//!      1 | tag    | generation | index | 0
//! ```

#[cfg(test)]
mod races;

use std::marker::PhantomData;
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::ApiError;

const INDEX_SHIFT: u32 = 4;
const INDEX_BITS: u32 = 24;
const GENERATION_SHIFT: u32 = INDEX_SHIFT + INDEX_BITS;
const GENERATION_BITS: u32 = 13;
const TAG_SHIFT: u32 = GENERATION_SHIFT + GENERATION_BITS;
/// Keeps every handle far from the small numbers that stand for default streams, and below 2^47.
const HIGH_BIT: usize = 1 << 46;

pub struct Slot<V> {
    /// The last handle issued here; zero before the first.
    handle: usize,
    value: Option<V>,
}

/// A lock round a slot. The tests put `loom`'s lock in its place.
pub trait SlotLock<V> {
    fn new(slot: Slot<V>) -> Self;
    fn with<R>(&self, body: impl FnOnce(&mut Slot<V>) -> R) -> R;
}

impl<V> SlotLock<V> for Mutex<Slot<V>> {
    fn new(slot: Slot<V>) -> Self {
        Mutex::new(slot)
    }

    #[inline]
    fn with<R>(&self, body: impl FnOnce(&mut Slot<V>) -> R) -> R {
        body(&mut self.lock())
    }
}

struct FreeSlots {
    /// For each emptied slot, its next handle.
    recycled: Vec<usize>,
    /// The first index that has never been used. Index zero is not, so that segment `n` starts at `2^n`.
    next_index: usize,
}

/// Segment `n` holds the slots from index `2^n` up, so the table grows without moving any.
pub struct HandleTable<V, L = Mutex<Slot<V>>> {
    tag: u8,
    segments: [OnceLock<Box<[L]>>; INDEX_BITS as usize],
    unused: Mutex<FreeSlots>,
    values: PhantomData<fn(V) -> V>,
}

impl<V: Clone, L: SlotLock<V>> HandleTable<V, L> {
    /// `tag` tells this table's handles from those of every other. It is below 32.
    pub const fn new(tag: u8) -> Self {
        assert!((tag as usize) << TAG_SHIFT < HIGH_BIT);
        Self {
            tag,
            segments: [const { OnceLock::new() }; INDEX_BITS as usize],
            unused: Mutex::new(FreeSlots { recycled: Vec::new(), next_index: 1 }),
            values: PhantomData,
        }
    }

    /// Stores what `make` builds from its new handle.
    pub fn register<E: ApiError>(&self, make: impl FnOnce(usize) -> V) -> Result<V, E> {
        self.insert(make).ok_or_else(E::out_of_handles)
    }

    /// `None` if the table is full.
    fn insert(&self, make: impl FnOnce(usize) -> V) -> Option<V> {
        let handle = self.reserve()?;
        let value = make(handle);
        self.slot(handle)?.with(|slot| *slot = Slot { handle, value: Some(value.clone()) });
        Some(value)
    }

    #[inline]
    pub fn get(&self, handle: usize) -> Option<V> {
        self.slot(handle)?.with(|slot| if slot.handle == handle { slot.value.clone() } else { None })
    }

    /// Of several threads that remove one handle, exactly one gets the value.
    pub fn remove(&self, handle: usize) -> Option<V> {
        let value = self.slot(handle)?.with(|slot| slot.value.take_if(|_| slot.handle == handle))?;
        let next = handle + (1 << GENERATION_SHIFT);
        if next >> TAG_SHIFT == handle >> TAG_SHIFT {
            self.unused.lock().recycled.push(next);
        }
        Some(value)
    }

    /// The handle for the next object: a recycled slot's next generation, or a new slot's first.
    fn reserve(&self) -> Option<usize> {
        let mut unused = self.unused.lock();
        if let Some(handle) = unused.recycled.pop() {
            return Some(handle);
        }
        let index = unused.next_index;
        let empty = |_| L::new(Slot { handle: 0, value: None });
        self.segments.get(index.ilog2() as usize)?.get_or_init(|| (0..index).map(empty).collect());
        unused.next_index += 1;
        Some(HIGH_BIT | (self.tag as usize) << TAG_SHIFT | index << INDEX_SHIFT)
    }

    #[inline]
    fn slot(&self, handle: usize) -> Option<&L> {
        let index = handle >> INDEX_SHIFT & ((1 << INDEX_BITS) - 1);
        let segment = index.checked_ilog2()?;
        self.segments[segment as usize].get()?.get(index - (1 << segment))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add<L: SlotLock<usize>>(table: &HandleTable<usize, L>) -> usize {
        table.insert(|handle| handle).unwrap()
    }

    #[test]
    fn handles_look_like_aligned_user_pointers_and_never_repeat() {
        let table = HandleTable::<usize>::new(31);
        let mut seen = std::collections::HashSet::new();
        for _ in 0..3 << GENERATION_BITS {
            let handle = add(&table);
            assert!(handle.is_multiple_of(16) && handle >> 46 == 1 && seen.insert(handle), "{handle:#x}");
            assert_eq!(table.remove(handle), Some(handle));
            assert_eq!(table.get(handle), None);
        }
    }

    #[test]
    fn a_handle_with_any_bit_changed_finds_nothing() {
        let table = HandleTable::<usize>::new(3);
        let handle = add(&table);
        for bit in 0..usize::BITS {
            assert_eq!((table.get(handle ^ 1 << bit), table.remove(handle ^ 1 << bit)), (None, None), "bit {bit}");
        }
        assert_eq!(table.get(handle), Some(handle));
    }

    #[test]
    fn objects_survive_growth() {
        let table = HandleTable::<usize>::new(0);
        let handles: Vec<_> = (0..1000).map(|_| add(&table)).collect();
        assert!(handles.iter().all(|&handle| table.get(handle) == Some(handle)));
    }
}
