//! The allocator. What is smaller than a page takes a slot in a slab, which is a page of equal slots; all else takes a
//! run of pages.
//!
//! No metadata lies in the memory itself, where a kernel that overruns its buffer would damage it, and where writing
//! it would make untouched pages resident.

use std::io;

use rustc_hash::FxHashMap;
use understudy_backend::{Address, IpcHandle};

use super::runs::PageRuns;
use super::space::{AddressLimit, ArenaSpace};
use crate::sys::pages;

/// CUDA's texture alignment, which every allocation has.
const MIN_SLOT: u64 = 512;

pub struct Arena {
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

impl Arena {
    pub fn new(limit: AddressLimit, max_cached: u64) -> Self {
        let page = pages::size();
        let open = vec![Vec::new(); (page / MIN_SLOT).ilog2() as usize];
        Self { page, runs: PageRuns::new(limit, max_cached), slabs: FxHashMap::default(), open }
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
    /// The arguments are those of a live allocation from this arena, which nothing uses again.
    #[inline]
    pub unsafe fn free(&mut self, address: Address, bytes: u64) {
        // SAFETY: an allocation without a slot is a whole run, which nothing uses again.
        let Some((slot, class)) = self.slot_for(bytes) else { return unsafe { self.runs.give_back(address, bytes) } };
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
            unsafe { self.runs.give_back(page, self.page) };
        }
    }

    /// # Safety
    /// The arguments are those of a live allocation from this arena, and nothing writes to its pages meanwhile.
    pub unsafe fn export(&mut self, address: Address, bytes: u64) -> io::Result<IpcHandle> {
        // SAFETY: the allocation is live and of this arena, and nothing writes to its pages.
        unsafe { self.runs.exports.share(address, bytes) }
    }

    pub fn space(&mut self) -> &mut ArenaSpace {
        &mut self.runs.space
    }

    /// The slot's size and its index in `open`, if the allocation shares a page.
    fn slot_for(&self, bytes: u64) -> Option<(u64, usize)> {
        let slot = (bytes <= self.page / 2).then(|| bytes.max(MIN_SLOT).next_power_of_two())?;
        Some((slot, (slot / MIN_SLOT).ilog2() as usize))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const MIB: u64 = 1 << 20;

    fn touch(address: Address, bytes: u64, value: u8) {
        // SAFETY: the tests touch only what they have allocated.
        unsafe { (address as *mut u8).write_bytes(value, bytes as usize) }
    }

    fn free(arena: &mut Arena, address: Address, bytes: u64) {
        // SAFETY: the tests free only what they have allocated, once.
        unsafe { arena.free(address, bytes) }
    }

    #[test]
    fn random_allocations_are_aligned_apart_and_keep_their_contents() {
        for (seed, limit) in [(1u64, AddressLimit::None), (2, AddressLimit::None), (3, AddressLimit::Below4Gib)] {
            let mut state = seed;
            let mut random = move |below: u64| {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                (state >> 24) % below
            };
            let mut arena = Arena::new(limit, MIB << seed);
            let mut live = BTreeMap::new();
            let mut order = Vec::new();
            for step in 0..20_000 {
                if random(400) >= order.len() as u64 {
                    let magnitude = if random(20) == 0 { random(27) } else { 7 + random(8) };
                    let bytes = 1 + random(1 << magnitude);
                    let address = arena.allocate(bytes).unwrap();
                    assert_eq!(address % MIN_SLOT, 0);
                    assert!(limit == AddressLimit::None || address + bytes <= 1 << 32);
                    let before = live.range(..address + bytes).next_back();
                    assert!(before.is_none_or(|(start, (bytes, _))| start + bytes <= address), "seed {seed}");
                    touch(address, 1, step as u8);
                    touch(address + bytes - 1, 1, step as u8);
                    live.insert(address, (bytes, step as u8));
                    order.push(address);
                } else {
                    let address = order.swap_remove(random(order.len() as u64) as usize);
                    let (bytes, mark) = live.remove(&address).unwrap();
                    // SAFETY: both bytes belong to a live allocation.
                    let ends = [address, address + bytes - 1].map(|at| unsafe { *(at as *const u8) });
                    assert_eq!(ends, [mark; 2], "seed {seed}, step {step}");
                    free(&mut arena, address, bytes);
                }
            }
            for (address, (bytes, _)) in live {
                free(&mut arena, address, bytes);
            }
            assert!(arena.slabs.is_empty() && arena.open.iter().all(Vec::is_empty));
        }
    }

    #[test]
    fn only_touched_pages_are_resident() {
        let mut arena = Arena::new(AddressLimit::None, MIB);
        let address = arena.allocate(8192 * MIB).unwrap();
        for gib in 0..8 {
            touch(address + gib * 1024 * MIB, 1, 1);
        }
        assert_eq!(pages::resident(address..address + 8192 * MIB), 8 * pages::size());
    }

    #[test]
    fn freed_memory_beyond_the_cache_returns_to_the_system() {
        let mut arena = Arena::new(AddressLimit::None, MIB);
        let allocations: Vec<_> = (0..16_384).map(|_| arena.allocate(512).unwrap()).collect();
        for &address in &allocations {
            touch(address, 512, 1);
        }
        let all = *allocations.iter().min().unwrap()..allocations.iter().max().unwrap() + 512;
        assert_eq!(pages::resident(all.clone()), 8 * MIB);
        for address in allocations {
            free(&mut arena, address, 512);
        }
        assert!(pages::resident(all) <= MIB);
    }

    #[test]
    fn an_impossible_size_is_refused() {
        assert_eq!(Arena::new(AddressLimit::None, MIB).allocate(u64::MAX), None);
        assert_eq!(Arena::new(AddressLimit::None, MIB).allocate(1 << 60), None);
        assert_eq!(Arena::new(AddressLimit::Below4Gib, MIB).allocate(1 << 32), None);
    }

    #[test]
    fn an_exported_allocation_is_shared_until_it_is_freed() {
        let mut arena = Arena::new(AddressLimit::None, MIB);
        for bytes in [100, 100_000] {
            let [neighbour, address] = [(); 2].map(|()| arena.allocate(bytes).unwrap());
            touch(neighbour, bytes, 1);
            touch(address, bytes, 2);
            // SAFETY: every access is within a live allocation or an open import.
            unsafe {
                let handle = arena.export(address, bytes).unwrap();
                assert_eq!(arena.export(address, bytes).unwrap(), handle);
                let (view, size) = super::super::exports::import(&handle).unwrap();
                let last = |start: u64| ((start + bytes - 1) as *const u8).read_volatile();
                assert_eq!((size, last(view), last(neighbour)), (bytes, 2, 1));
                touch(view, bytes, 3);
                assert_eq!(last(address), 3);
                free(&mut arena, neighbour, bytes);
                free(&mut arena, address, bytes);
                touch(arena.allocate(bytes).unwrap(), bytes, 4);
                assert_eq!(last(view), 0);
            }
        }
    }
}
