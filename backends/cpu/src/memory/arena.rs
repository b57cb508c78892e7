//! The memory of one placement, handed out as NVIDIA's driver does it.
//!
//! A block of a chunk or more has chunks of its own: they fault once it is freed, and a new one is zeros. Smaller blocks
//! share chunks, which keep their contents until the last of those blocks is freed.
//!
//! Mapping and unmapping take microseconds. So device memory that is freed before any command could have touched it
//! stays mapped until the next command, and serves the next allocation.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use understudy_backend::{Address, IpcHandle};

use super::chunks::{CHUNK_BYTES, ChunkPlace, Chunks};
use super::exports::Exports;
use super::runs::PageRuns;
use super::small_heap::SmallHeap;
use super::space::AddressSpace;
use crate::sys::pages::{self, PageSize};

/// The most untouched large blocks that stay mapped.
const MAX_SPARE_BLOCKS: usize = 8;

/// When an arena unmaps what has been freed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unmapping {
    /// For memory that only commands can touch: at once, unless none has come since it was mapped.
    BeforeNextCommand,
    AtOnce,
    /// The chunks of small blocks stay for good.
    LargeBlocksOnly,
}

pub struct Arena {
    space: &'static AddressSpace,
    place: ChunkPlace,
    unmapping: Unmapping,
    /// Counts the calls of [`Arena::prepare_for_use`].
    epoch: u64,
    small: SmallHeap,
    live_small_blocks: u64,
    /// The epoch in which the small heap was first mapped.
    small_epoch: u64,
    /// By their starts.
    large: BTreeMap<Address, LargeBlock>,
    /// Large blocks that were freed untouched, the oldest first.
    spare: Vec<Chunks>,
    exports: Exports,
}

struct LargeBlock {
    chunks: Chunks,
    /// The epoch in which it was allocated.
    epoch: u64,
    has_huge_pages: bool,
}

impl Arena {
    /// `max_cached` is the most memory of freed small blocks that stays resident.
    pub fn new(space: &'static AddressSpace, place: ChunkPlace, unmapping: Unmapping, max_cached: u64) -> Self {
        Self {
            space,
            place,
            unmapping,
            epoch: 0,
            small: SmallHeap::new(PageRuns::new(space, place, max_cached)),
            live_small_blocks: 0,
            small_epoch: 0,
            large: BTreeMap::new(),
            spare: Vec::new(),
            exports: Exports::default(),
        }
    }

    /// Gives the host's address.
    #[inline]
    pub fn allocate(&mut self, bytes: u64) -> Option<Address> {
        if bytes >= CHUNK_BYTES {
            return self.allocate_large(bytes);
        }
        if !self.small.is_mapped() {
            self.small_epoch = self.epoch;
        }
        let address = self.small.allocate(bytes)?;
        self.live_small_blocks += 1;
        Some(address)
    }

    fn allocate_large(&mut self, bytes: u64) -> Option<Address> {
        let rounded = bytes.checked_next_multiple_of(CHUNK_BYTES)?;
        let chunks = match self.spare.iter().rposition(|chunks| chunks.bytes() == rounded) {
            Some(position) => self.spare.remove(position),
            None => Chunks::map(self.space, self.place, rounded).or_else(|| {
                self.spare.clear();
                Chunks::map(self.space, self.place, rounded)
            })?,
        };
        let start = chunks.range().start;
        self.large.insert(start, LargeBlock { chunks, epoch: self.epoch, has_huge_pages: false });
        Some(start)
    }

    /// # Safety
    /// The arguments are those of a live allocation from this arena, which nothing uses again.
    #[inline]
    pub unsafe fn free(&mut self, address: Address, bytes: u64) {
        if bytes >= CHUNK_BYTES {
            // SAFETY: the block is live, and nothing uses it again.
            return unsafe { self.free_large(address) };
        }
        // SAFETY: a live block of this size is the small heap's, and nothing uses it again.
        unsafe { self.small.free(address, bytes, &mut self.exports) };
        self.live_small_blocks -= 1;
        let stays_mapped = self.unmapping == Unmapping::LargeBlocksOnly || self.is_untouched_since(self.small_epoch);
        if self.live_small_blocks == 0 && !stays_mapped {
            self.small.release();
        }
    }

    /// # Safety
    /// Nothing uses the block again.
    unsafe fn free_large(&mut self, address: Address) {
        let block = self.large.remove(&address).expect("a live large block is listed");
        // SAFETY: the block's contents are not needed. If this fails, unmapping the chunks still ends the sharing.
        let _ = unsafe { self.exports.withdraw(address, self.place) };
        if self.is_untouched_since(block.epoch) {
            if self.spare.len() == MAX_SPARE_BLOCKS {
                self.spare.remove(0);
            }
            self.spare.push(block.chunks);
        }
    }

    #[inline]
    fn is_untouched_since(&self, epoch: u64) -> bool {
        self.unmapping == Unmapping::BeforeNextCommand && epoch == self.epoch
    }

    /// Must come before anything touches memory that has been allocated or freed since the last call.
    pub fn prepare_for_use(&mut self) {
        self.epoch += 1;
        self.spare.clear();
        if self.live_small_blocks == 0 && self.unmapping == Unmapping::BeforeNextCommand && self.small.is_mapped() {
            self.small.release();
        }
    }

    /// # Safety
    /// The arguments are those of a live allocation from this arena.
    pub unsafe fn export(&mut self, address: Address, bytes: u64) -> io::Result<IpcHandle> {
        self.prepare_for_use();
        // SAFETY: the allocation is live, and in this arena's place.
        unsafe { self.exports.share(address, bytes, self.place) }
    }

    /// Asks for huge pages under the large block that holds `address`, if there is one of no more than `most` bytes.
    pub fn enlarge_pages_of_block(&mut self, address: Address, most: u64) {
        if let Some((_, block)) = self.large.range_mut(..=address).next_back()
            && block.chunks.range().contains(&address)
            && block.chunks.bytes() <= most.saturating_add(CHUNK_BYTES - 1)
            && !block.has_huge_pages
        {
            block.has_huge_pages = true;
            pages::prefer(block.chunks.range(), PageSize::Huge);
        }
    }

    /// Asks for huge pages under a range of whole ones, if it lies in a large block.
    pub fn enlarge_pages(&mut self, range: Range<Address>) {
        if let Some((_, block)) = self.large.range_mut(..=range.start).next_back()
            && range.end <= block.chunks.range().end
            && !block.has_huge_pages
        {
            block.has_huge_pages = range == block.chunks.range();
            pages::prefer(range, PageSize::Huge);
        }
    }
}

#[cfg(test)]
mod tests {
    use understudy_backend::DeviceId;

    use super::*;
    use crate::exec::traps::{access, install_fault_handler};
    use crate::memory::exports::ImportedPages;
    use crate::memory::layout::Zone;

    const MIB: u64 = 1 << 20;
    const ON_DEVICE: ChunkPlace = ChunkPlace::Zone(Zone::Device(DeviceId(0)));

    fn new_arena(place: ChunkPlace, max_cached: u64) -> Arena {
        Arena::new(AddressSpace::of_process(1).unwrap(), place, Unmapping::LargeBlocksOnly, max_cached)
    }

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
        for (seed, place) in [(1u64, ON_DEVICE), (2, ON_DEVICE), (3, ChunkPlace::Below4Gib)] {
            let mut state = seed;
            let mut random = move |below: u64| {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                (state >> 24) % below
            };
            let mut arena = new_arena(place, MIB << seed);
            let mut live = BTreeMap::new();
            let mut order = Vec::new();
            for step in 0..20_000 {
                if random(400) >= order.len() as u64 {
                    let magnitude = if random(20) == 0 { random(27) } else { 7 + random(8) };
                    let bytes = 1 + random(1 << magnitude);
                    let address = arena.allocate(bytes).unwrap();
                    assert_eq!(address % 512, 0);
                    assert!(place == ON_DEVICE || address + bytes <= 1 << 32);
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
            assert!(arena.large.is_empty() && arena.live_small_blocks == 0);
            arena.small.release();
        }
    }

    #[test]
    fn only_touched_pages_are_resident() {
        let mut arena = new_arena(ON_DEVICE, MIB);
        let address = arena.allocate(8192 * MIB).unwrap();
        for gib in 0..8 {
            touch(address + gib * 1024 * MIB, 1, 1);
        }
        assert_eq!(pages::resident(address..address + 8192 * MIB), 8 * pages::size());
    }

    #[test]
    fn freed_memory_beyond_the_cache_returns_to_the_system() {
        let mut arena = new_arena(ON_DEVICE, MIB);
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
    fn an_untouched_block_is_kept_only_until_the_next_command() {
        install_fault_handler();
        for bytes in [100, 4 * MIB] {
            let space = AddressSpace::of_process(1).unwrap();
            let mut arena = Arena::new(space, ON_DEVICE, Unmapping::BeforeNextCommand, MIB);
            let is_mapped = |arena: &Arena| arena.small.is_mapped() || !arena.spare.is_empty();
            let first = arena.allocate(bytes).unwrap();
            free(&mut arena, first, bytes);
            assert!(is_mapped(&arena));
            assert_eq!(arena.allocate(bytes), Some(first));

            arena.prepare_for_use();
            touch(first, bytes, 1);
            free(&mut arena, first, bytes);
            assert!(!is_mapped(&arena));
            let second = arena.allocate(bytes).unwrap();
            assert_eq!(access::load::<u8>(second).ok(), Some(0));
            free(&mut arena, second, bytes);
            arena.prepare_for_use();
            assert!(!is_mapped(&arena));
        }
    }

    #[test]
    fn an_impossible_size_is_refused() {
        assert_eq!(new_arena(ON_DEVICE, MIB).allocate(u64::MAX), None);
        assert_eq!(new_arena(ON_DEVICE, MIB).allocate(1 << 60), None);
        assert_eq!(new_arena(ChunkPlace::Below4Gib, MIB).allocate(1 << 32), None);
    }

    #[test]
    fn an_exported_allocation_is_shared_until_it_is_freed() {
        let mut arena = new_arena(ON_DEVICE, MIB);
        for bytes in [100, 100_000, 3 * MIB] {
            let [neighbour, address] = [(); 2].map(|()| arena.allocate(bytes).unwrap());
            touch(neighbour, bytes, 1);
            touch(address, bytes, 2);
            // SAFETY: every access is within a live allocation or an open import.
            unsafe {
                let handle = arena.export(address, bytes).unwrap();
                assert_eq!(arena.export(address, bytes).unwrap(), handle);
                let view = ImportedPages::open(arena.space, DeviceId(0), &handle).unwrap();
                let last = |start: u64| ((start + bytes - 1) as *const u8).read_volatile();
                assert_eq!((view.bytes, last(view.address), last(neighbour)), (bytes, 2, 1));
                touch(view.address, bytes, 3);
                assert_eq!(last(address), 3);
                free(&mut arena, neighbour, bytes);
                free(&mut arena, address, bytes);
                touch(arena.allocate(bytes).unwrap(), bytes, 4);
                assert_eq!(last(view.address), 0);
            }
        }
    }
}
