//! How far a queue has come, as a counter of its items: a timeline, like Vulkan's timeline semaphore.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// It also names its queue to the pool. It is written under the pool's lock, and may be read without it.
pub struct Timeline {
    submitted: AtomicU64,
    finished: AtomicU64,
    pub(super) stride: u64,
}

impl Timeline {
    /// A queue's share of time slices is in inverse proportion to its `stride`.
    pub fn new(stride: u64) -> Arc<Self> {
        Arc::new(Self { submitted: AtomicU64::new(0), finished: AtomicU64::new(0), stride })
    }

    pub fn is_idle(&self) -> bool {
        let submitted = self.submitted.load(Ordering::Acquire);
        self.finished.load(Ordering::Acquire) >= submitted
    }

    /// The point after all that has been submitted.
    pub fn fence(self: &Arc<Self>) -> FenceValue {
        FenceValue { timeline: Arc::clone(self), items: self.submitted.load(Ordering::Acquire) }
    }

    pub(super) fn count_submitted(&self) {
        increment(&self.submitted);
    }

    /// Gives how many have finished now.
    pub(super) fn count_finished(&self) -> u64 {
        increment(&self.finished)
    }
}

/// The pool's lock keeps other writers out, so this needs no locked instruction.
fn increment(counter: &AtomicU64) -> u64 {
    let count = counter.load(Ordering::Relaxed) + 1;
    counter.store(count, Ordering::Release);
    count
}

/// A point in a queue: it is reached when so many items have finished.
#[derive(Clone)]
pub struct FenceValue {
    pub(super) timeline: Arc<Timeline>,
    pub(super) items: u64,
}

impl FenceValue {
    pub fn is_reached(&self) -> bool {
        self.timeline.finished.load(Ordering::Acquire) >= self.items
    }
}
