//! What every check of a kernel works on, and how it reports.

use std::sync::Arc;

use understudy_backend::hooks::{Abort, RunningWarp};
use understudy_ir::Space;

use super::launch::{LaunchState, RepeatKey};
use super::state::{BlockState, WarpClock};
use crate::kernel::ThreadLocation;
use crate::order::StreamOp;
use crate::report::{Finding, Rule};
use crate::sanitizer::Sanitizer;

/// An error ends the launch.
pub type CheckResult = Result<(), Box<Abort>>;

/// The running warp, with its block and its launch. One is made for each call of a hook.
pub struct CheckContext<'a> {
    pub warp: &'a RunningWarp<'a>,
    pub block: &'a mut BlockState,
    pub launch: &'a LaunchState,
    pub sanitizer: &'static Sanitizer,
    pub operation: &'a Arc<StreamOp>,
}

impl<'a> CheckContext<'a> {
    #[inline(always)]
    pub fn new(warp: &'a RunningWarp, block: &'a mut BlockState, launch: &'a LaunchState) -> Self {
        CheckContext { warp, block, launch, sanitizer: launch.sanitizer, operation: &launch.operation }
    }

    /// Whether the kernel reports every access and all synchronisation. If not, only bounds are checked.
    #[inline(always)]
    pub fn has_events(&self) -> bool {
        self.launch.kernel.metadata.instrumentation.events
    }

    /// The time of the running warp's accesses to a space.
    #[inline(always)]
    pub fn warp_clock(&self, space: Space) -> WarpClock {
        self.block.clocks.warp_clock(self.operation, space, self.warp.thread(0))
    }

    /// A thread of this block, or the block as a whole, at a line.
    pub fn thread_location(&self, thread: Option<u32>, line: u32) -> ThreadLocation<'a> {
        let launch = self.operation.launch.get().expect("it was set with the launch's state");
        let [x, y, z] = self.warp.context().block_index.map(u64::from);
        let [width, height, _] = launch.grid.map(u64::from);
        ThreadLocation { launch, block: (z * height + y) * width + x, thread, line }
    }

    /// A lane of the running warp, at a line.
    pub fn lane_location(&self, lane: usize, line: u32) -> ThreadLocation<'a> {
        self.thread_location(Some(self.warp.thread(lane)), line)
    }

    /// Makes a finding and reports it, unless the launch has had one with this rule and key.
    #[cold]
    pub fn report_once(&self, rule: Rule, key: RepeatKey, finding: impl FnOnce() -> Finding) {
        if self.launch.is_new_finding(rule, key) {
            self.sanitizer.report(finding());
        }
    }
}
