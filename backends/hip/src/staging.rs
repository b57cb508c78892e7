//! Pinned staging buffers, for the snapshots of pageable memory that the driver takes.
//!
//! From pageable memory, HIP copies only after waiting for the stream. The buffers are reused and never freed, since
//! freeing would wait for all streams.

use parking_lot::Mutex;
use understudy_backend::{Address, Memory, Placement, Result};

use crate::memory::HipMemory;

const MIN_BUFFER_BYTES: u64 = 4096;

#[derive(Clone, Copy)]
struct PinnedRange {
    address: Address,
    bytes: u64,
}

#[derive(Default)]
pub struct StagingPool {
    unused: Mutex<Vec<PinnedRange>>,
}

/// It goes back to its pool when it is dropped.
pub struct StagingBuffer {
    pool: &'static StagingPool,
    range: PinnedRange,
}

impl StagingPool {
    /// A buffer that starts with a copy of `contents`.
    pub fn stage(&'static self, memory: &HipMemory, contents: &[u8]) -> Result<StagingBuffer> {
        let bytes = (contents.len() as u64).next_power_of_two().max(MIN_BUFFER_BYTES);
        let range = match self.take_unused(bytes) {
            Some(range) => range,
            None => PinnedRange { address: memory.allocate(Placement::Pinned, bytes)?, bytes },
        };
        // SAFETY: the range is host memory of at least that size, and is new or was just taken out of the pool.
        unsafe { std::ptr::copy_nonoverlapping(contents.as_ptr(), range.address as *mut u8, contents.len()) };
        Ok(StagingBuffer { pool: self, range })
    }

    fn take_unused(&self, bytes: u64) -> Option<PinnedRange> {
        let mut unused = self.unused.lock();
        let index = unused.iter().position(|range| range.bytes == bytes)?;
        Some(unused.swap_remove(index))
    }
}

impl StagingBuffer {
    pub fn address(&self) -> Address {
        self.range.address
    }
}

impl Drop for StagingBuffer {
    fn drop(&mut self) {
        self.pool.unused.lock().push(self.range);
    }
}
