//! The happens-before order of accesses by a kernel's threads.
//!
//! A vector clock for each thread would cost the square of the threads. Instead each block has one scalar clock, which
//! ticks whenever any of its threads synchronise, and remembers when each thread and each warp last did. An access's epoch
//! is its block, thread and time. The order that results has all that PTX promises and some more, so it can hide a race
//! but not invent one. An earlier access happens before a later one if, between them:
//!
//! | The two threads are in | Ordered by |
//! |---|---|
//! | one warp | a warp collective by each thread, or any of the below |
//! | one block | a barrier by each warp, or a release and then an acquire in the block |
//! | one launch | a release by the earlier block to all, and an acquire by the later block in global memory |
//! | two launches | the [order of streams](crate::order) |
//!
//! A *release* is a fence. If the earlier access was not a plain write, an atomic or volatile write will do too. An
//! *acquire* is an atomic or volatile read whose value is used. Which flag was written and read is not asked.
//!
//! ```text
//! time                                   the clocks                the verdict
//!  0    thread 0 writes x                                          x has the epoch (thread 0, time 0)
//!  0    thread 2 reads x                                           a race: thread 0 has not synchronised since
//!  1    threads 0 and 1: __syncwarp(3)   lane_synced[0], [1] = 1
//!  1    thread 1 reads x                                           ordered: both lanes have, at 1 > 0
//!  1    thread 32 reads x                                          a race: it is in another warp
//!  2    __syncthreads()                  block_synced = 2
//!  2    thread 32 reads x                                          ordered: 0 < block_synced
//!  3    thread 0: __threadfence()        the block publishes 3
//!       another block reads x                                      a race: that block has acquired nothing
//!       it polls a flag, and reads x                               ordered: it has acquired, and 0 < 3
//! ```

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use understudy_backend::lanes::lanes_of;
use understudy_ir::{LANES, Scope, Space};

use crate::device::launch::{LaunchState, ReleaseTimes};
use crate::order::StreamOp;
use crate::shadow::{AccessKind, Epoch};

/// The serial number of a block that is not checked for races.
const UNCHECKED: u32 = 0;
/// How many other launches a block remembers its verdict on, beside the last.
const MAX_OTHER_LAUNCHES: usize = 8;

/// An access that is recorded in a shadow cell.
#[derive(Clone, Copy)]
pub struct EarlierAccess {
    pub epoch: Epoch,
    pub is_write: bool,
}

/// What a warp's accesses need of the clocks. Loops over lanes keep it in registers, and it clears most words by itself.
#[derive(Clone, Copy)]
pub struct WarpClock {
    /// The block's serial number.
    pub block: u32,
    pub now: u32,
    block_synced: u32,
    /// Accesses by other blocks with serial numbers below this are of no concern.
    pub ordered_below: u32,
    /// The serial number of the launch's first block.
    pub first_block: u32,
    pub first_thread: u32,
}

impl WarpClock {
    #[inline(always)]
    pub fn checks_races(self) -> bool {
        self.block != UNCHECKED
    }

    /// The epoch of a lane's access. `element` is the number of the element access in its kernel.
    #[inline(always)]
    pub fn epoch(self, element: u32, lane: usize, kind: AccessKind, byte_mask: u32) -> Epoch {
        Epoch::new(self.block, self.now, self.first_thread + lane as u32, element, kind, byte_mask)
    }

    /// The fast test: whether an access is known to happen before all that any thread of this block does from now on.
    #[inline(always)]
    pub fn is_after(self, epoch: Epoch) -> bool {
        if epoch.block == self.block { epoch.time < self.block_synced } else { epoch.block < self.ordered_below }
    }
}

/// A launch whose epochs a block has met in global memory.
struct OtherLaunch {
    blocks: Range<u32>,
    /// `None` if it is ordered with the block's own launch, or is forgotten.
    concurrent: Option<Arc<StreamOp>>,
}

#[derive(Default)]
pub struct BlockClocks {
    /// The block's serial number, or [`UNCHECKED`].
    block: u32,
    now: u32,
    /// When the whole block was last at a barrier.
    block_synced: u32,
    /// When each warp was last at a barrier of a part of the block.
    warp_synced: [u32; LANES],
    /// When each thread was last in a warp collective.
    lane_synced: Vec<u32>,
    released: ReleaseTimes,
    /// What `released` was at the block's last acquire.
    acquired: ReleaseTimes,
    has_acquired_globally: bool,
    /// The latest first.
    other_launches: Vec<OtherLaunch>,
}

impl BlockClocks {
    pub fn restart(&mut self, launch: &StreamOp, index: u64, threads: u32, checks_races: bool) {
        let mut lane_synced = std::mem::take(&mut self.lane_synced);
        lane_synced.clear();
        lane_synced.resize((threads as usize).next_multiple_of(LANES), 0);
        let is_checked = checks_races && !launch.blocks.is_empty();
        let block = if is_checked { launch.blocks.start + index as u32 } else { UNCHECKED };
        *self = BlockClocks { block, lane_synced, ..BlockClocks::default() };
    }

    #[inline(always)]
    pub fn now(&self) -> u32 {
        self.now
    }

    /// Whether the block has made an acquire in global memory, by which it may be ordered after anything.
    pub fn has_acquired_globally(&self) -> bool {
        self.has_acquired_globally
    }

    #[inline(always)]
    pub fn warp_clock(&self, launch: &StreamOp, space: Space, first_thread: u32) -> WarpClock {
        WarpClock {
            block: self.block,
            now: self.now,
            block_synced: self.block_synced,
            // In shared memory, another block's epoch is left over from the memory's last user.
            ordered_below: if space == Space::Shared { u32::MAX } else { launch.ordered_below },
            first_block: launch.blocks.start,
            first_thread,
        }
    }

    /// A block whose clock runs out is checked no further.
    fn tick(&mut self) -> u32 {
        self.now = self.now.saturating_add(1);
        if self.now == u32::MAX {
            self.block = UNCHECKED;
        }
        self.now
    }

    pub(super) fn synchronize_lanes(&mut self, first_thread: u32, lanes: u32) {
        let now = self.tick();
        let first = first_thread as usize;
        // Written without a branch, so that it compiles to vector code.
        for (lane, synced) in self.lane_synced[first..first + LANES].iter_mut().enumerate() {
            *synced = if lanes >> lane & 1 != 0 { now } else { *synced };
        }
    }

    pub(super) fn synchronize_warps(&mut self, warps: u32) {
        let now = self.tick();
        for warp in lanes_of(warps) {
            self.warp_synced[warp] = now;
        }
    }

    pub(super) fn synchronize_block(&mut self) {
        self.block_synced = self.tick();
    }

    /// Programs poll with plain reads too, if there is a fence in the loop, so a fence also counts as an acquire.
    pub(super) fn fence(&mut self, launch: &LaunchState, scope: Scope) {
        let now = self.tick();
        self.acquired = self.released;
        self.released = ReleaseTimes { fence: now, signal: now };
        if scope == Scope::System {
            if self.block != UNCHECKED {
                launch.publish_fence(self.block, now);
            }
            // Storing only once keeps the cache line shared.
            if !launch.operation.has_fenced.load(Relaxed) {
                launch.operation.has_fenced.store(true, Relaxed);
            }
            self.has_acquired_globally = true;
        }
    }

    pub(super) fn signal(&mut self, launch: &LaunchState, space: Space) {
        let now = self.tick();
        self.released.signal = now;
        if space != Space::Shared && self.block != UNCHECKED {
            launch.publish_signal(self.block, now);
        }
    }

    pub fn acquire(&mut self, space: Space) {
        self.acquired = self.released;
        self.has_acquired_globally |= space != Space::Shared;
    }

    /// The full test, for an access of another thread that [`WarpClock::is_after`] has not cleared.
    #[inline(never)]
    pub fn happens_before(&mut self, launch: &LaunchState, earlier: EarlierAccess, current: Epoch) -> bool {
        let EarlierAccess { epoch, is_write } = earlier;
        let needs_fence = is_write && epoch.kind().is_non_atomic();
        let is_released = |times: ReleaseTimes| epoch.time < if needs_fence { times.fence } else { times.signal };
        // A lock is often opened by a plain write after a fence, which then meets the next owner's atomic.
        let may_be_unlock = |times: ReleaseTimes| current.kind() == AccessKind::Flag && times.fence != 0;

        if epoch.block == current.block {
            return self.have_synchronized(epoch.thread(), current.thread(), epoch.time)
                || is_released(self.acquired)
                || may_be_unlock(self.released);
        }
        if launch.operation.blocks.contains(&epoch.block) {
            let published = launch.published_by(epoch.block);
            // An atomic or volatile write is its own release, which its block may be just about to publish.
            let is_signal = is_write && !needs_fence;
            return (self.has_acquired_globally && (is_signal || is_released(published))) || may_be_unlock(published);
        }
        self.has_acquired_globally
            || epoch.kind() == AccessKind::Flag
            || current.kind() == AccessKind::Flag
            || self.concurrent_launch(launch, epoch.block).is_none()
    }

    /// Whether two threads of the block have both been in a warp collective, or both at a barrier, after `time`.
    #[inline(always)]
    fn have_synchronized(&self, first: u32, second: u32, time: u32) -> bool {
        let threads = [first as usize, second as usize];
        let warps = threads.map(|thread| thread / LANES);
        (warps[0] == warps[1] && threads.iter().all(|&thread| self.lane_synced[thread] > time))
            || warps.iter().all(|&warp| self.warp_synced[warp] > time)
    }

    /// The launch that has the block with this serial number, if nothing orders it with `own`.
    pub fn concurrent_launch(&mut self, own: &LaunchState, block: u32) -> Option<Arc<StreamOp>> {
        let is_concurrent = |launch: &Arc<StreamOp>| launch.is_concurrent_with(&own.operation);
        if let Some(known) = self.other_launches.iter().find(|other| other.blocks.contains(&block)) {
            // Either launch may have run a fence since.
            return known.concurrent.clone().filter(is_concurrent);
        }
        let launch = own.sanitizer.order.launch_of(block);
        let blocks = launch.as_ref().map_or(block..block + 1, |launch| launch.blocks.clone());
        let concurrent = launch.filter(is_concurrent);
        self.other_launches.truncate(MAX_OTHER_LAUNCHES);
        self.other_launches.insert(0, OtherLaunch { blocks, concurrent: concurrent.clone() });
        concurrent
    }
}
