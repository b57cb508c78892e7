//! The device's memory: an [address space](layout) of its own, and an [arena] in it for each placement.

mod arena;
mod chunks;
mod error;
mod exports;
mod free_ranges;
mod layout;
mod range_table;
mod runs;
mod small_heap;
mod space;
mod virtual_memory;

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use understudy_backend::{Address, DeviceId, Error, IpcHandle, Memory, Placement, Result};

use crate::sys::machine;
use crate::sys::pages;
use arena::{Arena, Unmapping};
use chunks::CHUNK_BYTES;
pub use chunks::{ChunkPlace, Chunks};
use error::system_error;
use exports::ImportedPages;
pub use free_ranges::FreeRanges;
pub use layout::Zone;
pub use space::AddressSpace;
pub use virtual_memory::CpuVirtualMemory;

/// The most freed memory that is kept for reuse.
const MAX_CACHED: u64 = 256 << 20;
/// A launch is taken to cover a buffer that has no more than this for each of its threads.
const BYTES_PER_THREAD: u64 = 32;

pub struct CpuMemory {
    pub space: &'static AddressSpace,
    devices: Box<[DeviceArenas]>,
    pinned: Mutex<Arena>,
    managed: Mutex<Arena>,
    low: Mutex<Arena>,
    /// By the addresses that the program has.
    imports: Mutex<FxHashMap<Address, ImportedPages>>,
    host_bytes: LazyLock<u64>,
}

struct DeviceArenas {
    program: Mutex<Arena>,
    /// Whether `program` has allocated or freed since it was last prepared for use. It changes under that lock.
    has_changed: AtomicBool,
    driver: Mutex<Arena>,
}

impl DeviceArenas {
    #[cold]
    fn prepare_for_use(&self) {
        let mut arena = self.program.lock();
        arena.prepare_for_use();
        self.has_changed.store(false, Ordering::Release);
    }
}

impl CpuMemory {
    /// `budget` is the size of each device.
    pub fn new(space: &'static AddressSpace, budget: u64) -> Self {
        let devices = space.layout.devices();
        let max_cached = (MAX_CACHED / u64::from(devices)).min(budget / 8);
        let arena = |place, unmapping| Mutex::new(Arena::new(space, place, unmapping, max_cached));
        let for_device = |device| {
            let place = ChunkPlace::Zone(Zone::Device(DeviceId(device)));
            DeviceArenas {
                program: arena(place, Unmapping::BeforeNextCommand),
                has_changed: AtomicBool::new(false),
                driver: arena(place, Unmapping::LargeBlocksOnly),
            }
        };
        Self {
            space,
            devices: (0..devices).map(for_device).collect(),
            pinned: arena(ChunkPlace::Zone(Zone::Host), Unmapping::AtOnce),
            managed: arena(ChunkPlace::Zone(Zone::Host), Unmapping::LargeBlocksOnly),
            low: arena(ChunkPlace::Below4Gib, Unmapping::LargeBlocksOnly),
            imports: Mutex::default(),
            host_bytes: LazyLock::new(machine::memory_bytes),
        }
    }

    /// Must come before each command that touches memory.
    #[inline(always)]
    pub fn prepare_for_use(&self) {
        for device in self.devices.iter().filter(|device| device.has_changed.load(Ordering::Acquire)) {
            device.prepare_for_use();
        }
    }

    /// Says that every byte of a range of the host's addresses is about to be written. Huge pages make that and later
    /// kernels faster, and here they cannot make anything resident that would not have been.
    pub fn prepare_to_fill(&self, range: Range<Address>) {
        let whole = pages::huge_within(range);
        if !whole.is_empty() {
            for arena in self.arenas_for_huge_pages() {
                arena.lock().enlarge_pages(whole.clone());
            }
        }
    }

    /// Announces a launch of `threads` with these parameters. A buffer that they could fill between them gets huge
    /// pages, since faulting small ones in takes longer than most kernels do. One that is used sparsely is far larger.
    #[inline]
    pub fn prepare_to_launch(&self, threads: u64, parameters: &[u8]) {
        let most = threads.saturating_mul(BYTES_PER_THREAD);
        if most >= CHUNK_BYTES {
            for arena in self.arenas_for_huge_pages() {
                let mut arena = arena.lock();
                for &word in parameters.as_chunks().0 {
                    arena.enlarge_pages_of_block(self.space.layout.to_host(Address::from_ne_bytes(word)), most);
                }
            }
        }
    }

    fn arenas_for_huge_pages(&self) -> impl Iterator<Item = &Mutex<Arena>> {
        self.devices.iter().flat_map(|device| [&device.program, &device.driver]).chain([&self.pinned, &self.managed])
    }

    #[inline(always)]
    fn change_arena<T>(&self, placement: Placement, change: impl FnOnce(&mut Arena) -> T) -> T {
        let mut arena = match placement {
            Placement::Device(device) => self.devices[device.index()].program.lock(),
            Placement::DriverData(device) => self.devices[device.index()].driver.lock(),
            Placement::Pinned => self.pinned.lock(),
            Placement::Managed => self.managed.lock(),
            Placement::Low(_) | Placement::LowPinned => self.low.lock(),
        };
        if let Placement::Device(device) = placement {
            self.devices[device.index()].has_changed.store(true, Ordering::Release);
        }
        change(&mut arena)
    }
}

impl Memory for CpuMemory {
    fn allocate(&self, placement: Placement, bytes: u64) -> Result<Address> {
        // No budget applies to pinned memory, and addresses alone would be granted for any size.
        if placement == Placement::Pinned && bytes > *self.host_bytes {
            return Err(Error::OutOfMemory);
        }
        let host = self.change_arena(placement, |arena| arena.allocate(bytes)).ok_or(Error::OutOfMemory)?;
        Ok(self.space.layout.to_program(host))
    }

    unsafe fn free(&self, placement: Placement, address: Address, bytes: u64) {
        // SAFETY: the allocation is live and unused, and came from this placement's arena.
        self.change_arena(placement, |arena| unsafe { arena.free(self.space.layout.to_host(address), bytes) });
    }

    fn device_addresses(&self) -> Range<Address> {
        self.space.layout.window()
    }

    fn map_for_host(&self, address: Address) -> Result<Address> {
        self.prepare_for_use();
        Ok(self.space.layout.to_host(address))
    }

    fn register_host(&self, address: Address, bytes: u64) -> Result<bool> {
        let is_mapped =
            pages::is_mapped(pages::enclosing(address, bytes)) && !self.device_addresses().contains(&address);
        if is_mapped {
            self.space.table.add_host_memory(address, bytes);
        }
        Ok(is_mapped)
    }

    fn unregister_host(&self, address: Address, _bytes: u64) {
        self.space.table.remove(address);
    }

    unsafe fn export(&self, address: Address, bytes: u64) -> Result<IpcHandle> {
        let layout = self.space.layout;
        let placement = match layout.owner(address) {
            Some(device) => Placement::Device(device),
            None if layout.backing_of(Zone::Host).contains(&address) => Placement::Pinned,
            None => Placement::LowPinned,
        };
        // SAFETY: the allocation is live, and its address shows which arena it is from.
        self.change_arena(placement, |arena| unsafe { arena.export(layout.to_host(address), bytes) })
            .map_err(system_error)
    }

    fn import(&self, device: DeviceId, handle: &IpcHandle) -> Result<(Address, u64)> {
        let import = ImportedPages::open(self.space, device, handle)
            .map_err(|error| Error::BadSharedHandle(error.to_string()))?;
        let address = self.space.layout.to_program(import.address);
        let bytes = import.bytes;
        self.imports.lock().insert(address, import);
        Ok((address, bytes))
    }

    unsafe fn close_import(&self, address: Address, _bytes: u64) {
        self.imports.lock().remove(&address);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_gets_huge_pages_from_a_launch_that_could_fill_it() {
        const BYTES: u64 = 8 << 20;
        let memory = CpuMemory::new(AddressSpace::of_process(1).unwrap(), 0);
        let [named, other] = [(); 2].map(|()| memory.allocate(Placement::Device(DeviceId(0)), BYTES).unwrap());
        let parameters = [7, named + 100].map(u64::to_ne_bytes);
        let are_huge = || [named, other].map(|start| pages::prefers_huge(memory.map_for_host(start).unwrap()));
        memory.prepare_to_launch((BYTES - CHUNK_BYTES) / BYTES_PER_THREAD, parameters.as_flattened());
        assert_eq!(are_huge(), [false, false]);
        memory.prepare_to_launch(BYTES / BYTES_PER_THREAD, parameters.as_flattened());
        assert_eq!(are_huge(), [std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists(), false]);
    }
}
