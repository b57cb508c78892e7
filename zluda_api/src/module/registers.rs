//! The arithmetic of a multiprocessor's register file.
//!
//! Registers go to whole warps, in units of 256, and a warp's registers lie in one partition of the file. A kernel with
//! 72 registers takes 2,304 for each warp; a quarter of 65,536 holds 7 such warps; so a block can have 896 threads.

use crate::device::limits::{REGISTERS, THREADS_PER_BLOCK, WARP};

const GRANULE: u32 = 256;
/// A block must fit a file of this many partitions, even on a GPU that has fewer.
const LAUNCH_PARTITIONS: u32 = 4;
const MOST_PER_THREAD: u32 = 255;

/// A block of this many threads fits whatever its kernel is.
pub(super) const ALWAYS_FITTING_THREADS: u32 = max_threads(MOST_PER_THREAD);

/// The warps that a file of `partitions` holds, when each thread has `registers`.
pub(super) const fn resident_warps(registers: u32, partitions: u32) -> u32 {
    match (REGISTERS / partitions).checked_div((registers * WARP).next_multiple_of(GRANULE)) {
        Some(warps) => warps * partitions,
        None => u32::MAX,
    }
}

/// The largest block whose threads can each have `registers`.
pub(super) const fn max_threads(registers: u32) -> u32 {
    let warps = resident_warps(registers, LAUNCH_PARTITIONS);
    if warps < THREADS_PER_BLOCK / WARP { warps * WARP } else { THREADS_PER_BLOCK }
}

/// The most registers that each thread can have in a block of `threads`.
pub(super) fn max_registers(threads: u32) -> u32 {
    let warps = threads.div_ceil(WARP).max(1).next_multiple_of(LAUNCH_PARTITIONS);
    (REGISTERS / warps / GRANULE * GRANULE / WARP).min(MOST_PER_THREAD)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registers_and_threads_bound_each_other() {
        assert_eq!([0, 64, 65, 72, 73, 128, 129, 255].map(max_threads), [1024, 1024, 896, 896, 768, 512, 384, 256]);
        assert_eq!([1, 256, 257, 512, 800, 1024].map(max_registers), [255, 255, 168, 128, 72, 64]);
    }
}
