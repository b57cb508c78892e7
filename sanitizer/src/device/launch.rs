//! What the blocks of one instrumented launch share.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use understudy_backend::hooks::GridShape;

use crate::kernel::{KernelInfo, LaunchInfo};
use crate::order::StreamOp;
use crate::report::Rule;
use crate::sanitizer::Sanitizer;

/// Blocks beyond this many share their release times, which can only hide a race.
const MAX_RELEASE_SLOTS: usize = 1 << 16;

/// Tells apart the findings of one rule in one launch: by a line, and by the other side's line if there is one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RepeatKey(pub u32, pub u32);

impl RepeatKey {
    pub fn line(line: u32) -> RepeatKey {
        RepeatKey(line, 0)
    }
}

/// When, by its own clock, a block last released its earlier accesses to other threads.
#[derive(Clone, Copy, Default)]
pub struct ReleaseTimes<T = u32> {
    /// Its last fence.
    pub fence: T,
    /// Its last fence, or atomic or volatile write.
    pub signal: T,
}

pub struct LaunchState {
    pub sanitizer: &'static Sanitizer,
    pub kernel: Arc<KernelInfo>,
    pub operation: Arc<StreamOp>,
    pub shape: GridShape,
    /// What each block has released to the others. It is made when the first one releases anything.
    releases: OnceLock<Box<[ReleaseTimes<AtomicU32>]>>,
    /// Filters repeats before their text is formatted.
    reported: Mutex<FxHashSet<(Rule, RepeatKey)>>,
}

impl LaunchState {
    pub fn new(
        sanitizer: &'static Sanitizer,
        kernel: Arc<KernelInfo>,
        operation: Arc<StreamOp>,
        shape: GridShape,
    ) -> LaunchState {
        operation.launch.get_or_init(|| LaunchInfo { kernel: kernel.clone(), grid: shape.grid, block: shape.block });
        LaunchState { sanitizer, kernel, operation, shape, releases: OnceLock::new(), reported: Mutex::default() }
    }

    /// Whether the rule is on and has had no such finding in this launch. It will have had one from now on.
    pub fn is_new_finding(&self, rule: Rule, key: RepeatKey) -> bool {
        self.sanitizer.has(rule.check()) && self.reported.lock().insert((rule, key))
    }

    /// Tells the other blocks that the one with this serial number has run a fence.
    pub fn publish_fence(&self, block: u32, time: u32) {
        let times = self.release_times(block);
        times.fence.fetch_max(time, Relaxed);
        times.signal.fetch_max(time, Relaxed);
    }

    /// The same for an atomic or volatile write to global memory.
    pub fn publish_signal(&self, block: u32, time: u32) {
        self.release_times(block).signal.fetch_max(time, Relaxed);
    }

    pub fn published_by(&self, block: u32) -> ReleaseTimes {
        let Some(releases) = self.releases.get() else { return ReleaseTimes::default() };
        let times = &releases[self.release_slot(block)];
        ReleaseTimes { fence: times.fence.load(Relaxed), signal: times.signal.load(Relaxed) }
    }

    fn release_times(&self, block: u32) -> &ReleaseTimes<AtomicU32> {
        let slots = self.operation.blocks.len().min(MAX_RELEASE_SLOTS);
        let releases = self.releases.get_or_init(|| (0..slots).map(|_| ReleaseTimes::default()).collect());
        &releases[self.release_slot(block)]
    }

    fn release_slot(&self, block: u32) -> usize {
        (block - self.operation.blocks.start) as usize % MAX_RELEASE_SLOTS
    }
}
