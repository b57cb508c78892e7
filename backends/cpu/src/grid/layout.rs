//! Where the parts of a block's memory lie.
//!
//! ```text
//! | each warp's frame | each thread's local memory | slack | shared memory | slack |
//! ```
//!
//! The same sizes give the same layout, so a parked block finds its values where it left them. Compiled code may reach
//! [`WINDOW_SLACK`] beyond local and shared memory on either side, for its inactive lanes. The slack between them also
//! keeps a generic address that has left one from landing in the other.

use understudy_ir::LANES;
use understudy_ir::abi::{BOUNCE_BUFFER, BOUNCE_BUFFER_BYTES, LANE_VECTOR_BYTES, WINDOW_SLACK};

use crate::exec::{BlockAddresses, Buffer, LaunchState};

/// What the code that runs a block needs, besides the kernel's own memory.
#[derive(Clone, Copy)]
pub struct CodeNeeds {
    /// For each warp.
    pub frame_bytes: u64,
    /// The interpreter's. Call sites use the same memory, at other times.
    pub scratch_bytes: u32,
}

pub struct BlockLayout {
    /// Offsets from the first frame.
    local: u64,
    shared: u64,
    /// With the slack.
    bytes: u64,
    scratch_bytes: usize,
}

impl BlockLayout {
    /// `most_operands` is the most that a call site of the kernel has.
    #[inline]
    pub fn new(launch: &LaunchState, needs: CodeNeeds, most_operands: usize) -> BlockLayout {
        let aligned = |offset: u64| offset.next_multiple_of(Buffer::ALIGN as u64);
        let slack = u64::from(WINDOW_SLACK);
        let warps = u64::from(launch.threads_per_block()).div_ceil(LANES as u64);
        let local = aligned((warps * needs.frame_bytes).max(slack));
        let shared = aligned(local + warps * LANES as u64 * u64::from(launch.local_bytes()) + slack);
        let for_calls =
            (most_operands * LANE_VECTOR_BYTES as usize).max((BOUNCE_BUFFER + BOUNCE_BUFFER_BYTES) as usize);
        BlockLayout {
            local,
            shared,
            bytes: shared + u64::from(launch.shared_bytes()) + slack,
            scratch_bytes: for_calls.max(needs.scratch_bytes as usize),
        }
    }

    /// Makes room in the two buffers. Gives `None` if there is no memory.
    #[inline]
    pub fn place(&self, memory: &mut Buffer, scratch: &mut Buffer) -> Option<BlockAddresses> {
        let frames = memory.reserve(self.bytes as usize)? as u64;
        let scratch = scratch.reserve(self.scratch_bytes)? as u64;
        Some(BlockAddresses { frames, local: frames + self.local, shared: frames + self.shared, scratch })
    }
}
