//! What the sanitizer knows of one running block. Only the thread that runs the block uses it, so it has no locks.

mod access_log;
mod byte_set;
mod clocks;
mod region_cache;
mod shared_shadow;
mod taints;
mod waits;

use std::cell::Cell;

use understudy_ir::instrument::BoundsCache;
use understudy_ir::{Scope, Space};
use understudy_options::checks::Check;

use super::launch::LaunchState;
use access_log::AccessLog;
pub use access_log::{LogEntry, PatternKey};
use clocks::BlockClocks;
pub use clocks::{EarlierAccess, WarpClock};
use region_cache::RegionCache;
use shared_shadow::SharedShadow;
use taints::TaintTable;
pub use taints::{PADDING_WINDOW, UninitialisedRead, may_be_padding};
pub use waits::Arrival;
use waits::{BarrierState, PollingState};

/// It is used again for later blocks, of any launch, to save allocating.
#[derive(Default)]
pub struct BlockState {
    /// The number of the launch that `regions` and the patterns in `log` are for.
    launch_number: u64,
    pub regions: RegionCache,
    /// One for each instrumentation point, if only bounds are checked. The kernel's code reads them.
    pub bounds_caches: Vec<Cell<BoundsCache>>,
    pub clocks: BlockClocks,
    pub shared: SharedShadow,
    pub log: AccessLog,
    pub taints: TaintTable,
    pub barriers: BarrierState,
    pub polling: PollingState,
    /// Whether a bad address has been found, which explains the fault that may follow.
    pub has_bad_address: bool,
}

impl BlockState {
    /// Prepares for the block with this linear index, and for those after it if only bounds are checked.
    pub fn restart(&mut self, launch: &LaunchState, block: u64) {
        let metadata = &launch.kernel.metadata;
        self.bounds_caches.clear();
        if metadata.instrumentation.bounds && !metadata.instrumentation.events {
            self.bounds_caches.resize(metadata.points.len(), Cell::default());
        }
        if self.launch_number != launch.operation.number {
            self.launch_number = launch.operation.number;
            self.regions = RegionCache::default();
            self.log.forget_patterns();
        }
        self.has_bad_address = false;
        if metadata.instrumentation.events {
            let threads = launch.shape.block.iter().product();
            self.clocks.restart(&launch.operation, block, threads, launch.sanitizer.has(Check::Race));
            self.shared.restart(launch.shape.shared_bytes);
            self.log.restart(launch.shape.shared_bytes);
            self.taints.clear();
            self.barriers = BarrierState::default();
            self.polling = PollingState::default();
        }
    }

    /// Orders some lanes of the warp that starts with `first_thread`, as a warp collective does.
    pub fn synchronize_lanes(&mut self, first_thread: u32, lanes: u32) {
        self.shared.begin_segment();
        self.clocks.synchronize_lanes(first_thread, lanes);
    }

    /// Orders a set of warps, as a barrier does. `is_everyone` says that they are all that have not exited.
    pub fn synchronize_warps(&mut self, warps: u32, is_everyone: bool) {
        self.shared.begin_segment();
        if is_everyone {
            self.clocks.synchronize_block();
            self.log.reopen();
        } else {
            self.clocks.synchronize_warps(warps);
        }
    }

    pub fn fence(&mut self, launch: &LaunchState, scope: Scope) {
        self.shared.begin_segment();
        self.clocks.fence(launch, scope);
    }

    /// Records the release that an atomic or volatile write makes. Call it after recording the write's own epochs.
    pub fn signal(&mut self, launch: &LaunchState, space: Space) {
        self.shared.begin_segment();
        self.clocks.signal(launch, space);
    }
}
