//! How many of a kernel's blocks a multiprocessor holds at once. Cooperative launches are held to the same figure.

use super::KernelView;
use crate::device::limits::{THREADS_PER_BLOCK, WARP};
use crate::{Result, require};

impl KernelView<'_> {
    /// Zero if such a block is too large. As on NVIDIA's driver, the kernel's own bound on threads does not count.
    pub fn resident_blocks(&self, threads: u32, dynamic_shared: usize) -> Result<u32> {
        require(threads > 0, "a block cannot be empty")?;
        if threads > THREADS_PER_BLOCK || dynamic_shared > self.max_dynamic_shared()? as usize {
            return Ok(0);
        }
        let room = self.device.capabilities().multiprocessor;
        let by_shared = room.shared_bytes.checked_div(self.loaded()?.shared_bytes + dynamic_shared as u32);
        let by_threads = room.threads / threads.next_multiple_of(WARP);
        Ok(room.blocks.min(by_threads).min(by_shared.unwrap_or(u32::MAX)))
    }

    /// The largest block of at most `limit` threads that keeps the most threads resident, and the grid that fills the
    /// device with it: `(blocks, threads)`.
    pub fn best_block(&self, limit: u32, dynamic_shared: impl Fn(u32) -> usize) -> Result<(u32, u32)> {
        let limit = limit.min(self.max_threads());
        let mut best_blocks = 0;
        let mut best_threads = 0;
        for threads in (1..=limit.div_ceil(WARP)).rev().map(|warps| limit.min(warps * WARP)) {
            let blocks = self.resident_blocks(threads, dynamic_shared(threads))?;
            if blocks * threads > best_blocks * best_threads {
                best_blocks = blocks;
                best_threads = threads;
            }
        }
        Ok((best_blocks * self.device.capabilities().multiprocessors, best_threads))
    }

    /// The most dynamic shared memory with which `blocks` such blocks are still resident together.
    pub fn spare_shared(&self, blocks: u32, threads: u32) -> Result<u32> {
        require(blocks > 0 && blocks <= self.resident_blocks(threads, 0)?, "that many blocks are never resident")?;
        let share = self.device.capabilities().multiprocessor.shared_bytes / blocks;
        Ok((share - self.loaded()?.shared_bytes).min(self.max_dynamic_shared()?))
    }
}
