//! The device's memory, which is the process's own: every placement but the 32-bit one comes from the same arena.

mod arena;
mod error;
mod exports;
mod free_ranges;
mod runs;
mod space;
mod virtual_memory;

use std::ops::Range;
use std::sync::LazyLock;

use parking_lot::Mutex;
use understudy_backend::{Address, DeviceId, Error, IpcHandle, Memory, Placement, Result};

use crate::sys::machine;
use crate::sys::pages::{self, PageSize};
use arena::Arena;
use error::system_error;
pub use free_ranges::FreeRanges;
use space::AddressLimit;
pub use virtual_memory::CpuVirtualMemory;

/// The most freed memory that is kept for reuse.
const MAX_CACHED: u64 = 256 << 20;
/// A launch is taken to cover a buffer that has no more than this for each of its threads.
const BYTES_PER_THREAD: u64 = 32;

pub struct CpuMemory {
    anywhere: Mutex<Arena>,
    low: Mutex<Arena>,
    host_bytes: LazyLock<u64>,
}

impl CpuMemory {
    /// `budget` is the size of all devices together.
    pub fn new(budget: u64) -> Self {
        let arena = |limit| Mutex::new(Arena::new(limit, MAX_CACHED.min(budget / 8)));
        Self {
            anywhere: arena(AddressLimit::None),
            low: arena(AddressLimit::Below4Gib),
            host_bytes: LazyLock::new(machine::memory_bytes),
        }
    }

    /// Says that every byte of `range` is about to be written. Huge pages make that and later kernels faster, and here
    /// they cannot make anything resident that would not have been.
    pub fn prepare_to_fill(&self, range: Range<Address>) {
        let whole = pages::huge_within(range);
        if !whole.is_empty() && self.anywhere.lock().space().owns(&whole) {
            pages::prefer(whole, PageSize::Huge);
        }
    }

    /// Announces a launch of `threads` with these parameters. A buffer that they could fill between them gets huge
    /// pages, since faulting small ones in takes longer than most kernels do. One that is used sparsely is far larger.
    #[inline]
    pub fn prepare_to_launch(&self, threads: u64, parameters: &[u8]) {
        let most = threads.saturating_mul(BYTES_PER_THREAD);
        if most >= space::LARGE {
            let mut arena = self.anywhere.lock();
            for &word in parameters.as_chunks().0 {
                arena.space().enlarge_pages(Address::from_ne_bytes(word), most);
            }
        }
    }

    fn arena(&self, placement: Placement) -> &Mutex<Arena> {
        match placement {
            Placement::Low(_) | Placement::LowPinned => &self.low,
            Placement::Device(_) | Placement::Pinned | Placement::Managed => &self.anywhere,
        }
    }
}

impl Memory for CpuMemory {
    fn allocate(&self, placement: Placement, bytes: u64) -> Result<Address> {
        // No budget applies to pinned memory, and addresses alone would be granted for any size.
        if placement == Placement::Pinned && bytes > *self.host_bytes {
            return Err(Error::OutOfMemory);
        }
        self.arena(placement).lock().allocate(bytes).ok_or(Error::OutOfMemory)
    }

    unsafe fn free(&self, placement: Placement, address: Address, bytes: u64) {
        // SAFETY: the allocation is live and unused, and came from this placement's arena.
        unsafe { self.arena(placement).lock().free(address, bytes) }
    }

    /// Kernels already reach all of the process's memory.
    fn register_host(&self, address: Address, bytes: u64) -> Result<bool> {
        Ok(pages::is_mapped(pages::enclosing(address, bytes)))
    }

    fn unregister_host(&self, _address: Address, _bytes: u64) {}

    unsafe fn export(&self, address: Address, bytes: u64) -> Result<IpcHandle> {
        // SAFETY: the allocation is live, and no command writes to it. A device allocation is from this arena.
        unsafe { self.anywhere.lock().export(address, bytes) }.map_err(system_error)
    }

    fn import(&self, _device: DeviceId, handle: &IpcHandle) -> Result<(Address, u64)> {
        exports::import(handle).map_err(|error| Error::BadSharedHandle(error.to_string()))
    }

    unsafe fn close_import(&self, address: Address, bytes: u64) {
        // SAFETY: these are the pages that `import` mapped, and no command uses them.
        unsafe { pages::unmap(pages::enclosing(address, bytes)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_gets_huge_pages_from_a_launch_that_could_fill_it() {
        const BYTES: u64 = 8 << 20;
        let memory = CpuMemory::new(0);
        let [named, other] = [(); 2].map(|()| memory.allocate(Placement::Managed, BYTES).unwrap());
        let parameters = [7, named + 100].map(u64::to_ne_bytes);
        let are_huge = || [named, other].map(|start| pages::prefers_huge(start + BYTES / 2));
        memory.prepare_to_launch(BYTES / BYTES_PER_THREAD - 1, parameters.as_flattened());
        assert_eq!(are_huge(), [false, false]);
        memory.prepare_to_launch(BYTES / BYTES_PER_THREAD, parameters.as_flattened());
        assert_eq!(are_huge(), [std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists(), false]);
    }
}
