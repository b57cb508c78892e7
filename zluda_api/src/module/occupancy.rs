//! How many of a kernel's blocks a multiprocessor holds at once. Cooperative launches are held to the same figure.
//!
//! The answers are those of the toolkit's occupancy calculator, `cuda_occupancy.h`.

use understudy_options::Multiprocessor;

use super::registers;
use super::view::KernelView;
use crate::device::limits::WARP;
use crate::{Result, require};

impl KernelView<'_> {
    /// Zero if such a block is too large. As on NVIDIA's driver, the kernel's own bound on threads does not count.
    pub fn resident_blocks(&self, threads: u32, dynamic_shared: usize) -> Result<u32> {
        require(threads > 0, "a block cannot be empty")?;
        let registers = self.registers();
        if threads > registers::max_threads(registers) || dynamic_shared > self.max_dynamic_shared()? as usize {
            return Ok(0);
        }
        let room = &self.device.capabilities().multiprocessor;
        let warps = (room.threads / WARP).min(registers::resident_warps(registers, room.register_partitions));
        let own_bytes = self.loaded()?.shared_bytes + dynamic_shared as u32;
        let block_bytes = (own_bytes + room.reserved_shared_bytes).next_multiple_of(room.shared_granule);
        let by_shared = self.carveout(room, block_bytes).checked_div(block_bytes).unwrap_or(u32::MAX);
        Ok(room.blocks.min(warps / threads.div_ceil(WARP)).min(by_shared))
    }

    /// The size that a multiprocessor's shared memory has for this kernel: the smallest that is no less than the kernel
    /// prefers, and no less than `least_bytes`.
    fn carveout(&self, room: &Multiprocessor, least_bytes: u32) -> u32 {
        let wanted = (room.shared_bytes * self.preferred_shared_percent() / 100).max(least_bytes);
        room.carveouts.iter().copied().find(|&size| size >= wanted).unwrap_or(room.shared_bytes)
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

    /// The most dynamic shared memory for each of `blocks` such blocks on a multiprocessor.
    pub fn spare_shared(&self, blocks: u32, threads: u32) -> Result<u32> {
        require(blocks > 0 && blocks <= self.resident_blocks(threads, 0)?, "that many blocks are never resident")?;
        let room = &self.device.capabilities().multiprocessor;
        // A single block gets the carve-out that it needs, whatever it prefers.
        let all = if blocks == 1 { room.shared_bytes } else { self.carveout(room, 1) };
        let share = all / blocks / room.shared_granule * room.shared_granule;
        let taken = self.loaded()?.shared_bytes + room.reserved_shared_bytes;
        Ok(share.saturating_sub(taken).min(self.max_dynamic_shared()?))
    }
}
