//! What a block's threads wait for: at barriers, and by polling memory.

use std::hash::Hasher;
use std::time::{Duration, Instant};

use rustc_hash::FxHasher;
use understudy_ir::LANES;

use crate::progress::Stall;

/// How often a polling block's memory is compared with what it was.
const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(50);

/// A thread's arrival at an instrumentation point.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub point: u32,
    pub thread: u32,
    pub line: u32,
}

#[derive(Default)]
pub struct BarrierState {
    /// For each warp, the first of its threads that waits at a barrier.
    pub waiting: [Option<Arrival>; LANES],
    /// The first thread to have reached each epilogue point.
    pub epilogues: Vec<Arrival>,
}

#[derive(Clone, Copy)]
struct Snapshot {
    hash: u64,
    taken: Instant,
}

#[derive(Default)]
pub struct PollingState {
    /// The thread that made the last atomic or volatile read.
    pub last_poller: Option<u32>,
    /// The line of that read, or 0.
    pub last_poll_line: u32,
    /// Whether, since it was last parked, the block has changed global memory or read what the host or time can change.
    pub has_progressed: bool,
    /// Whether it polls, and its own state has stopped changing.
    pub is_stuck: bool,
    pub stall: Option<Stall>,
    snapshot: Option<Snapshot>,
}

impl PollingState {
    /// Updates `is_stuck` as the block is parked. `memory` holds all of its values.
    pub fn update(&mut self, memory: &[u8]) {
        if std::mem::take(&mut self.has_progressed) {
            self.snapshot = None;
            self.is_stuck = false;
            return;
        }
        if self.snapshot.is_some_and(|last| last.taken.elapsed() <= SNAPSHOT_INTERVAL) {
            return;
        }
        let mut hasher = FxHasher::default();
        // A block's first pause is seldom long, so its memory is not worth hashing yet.
        if self.snapshot.is_some() {
            hasher.write(memory);
        }
        let hash = hasher.finish();
        self.is_stuck = self.snapshot.is_some_and(|last| last.hash == hash);
        self.snapshot = Some(Snapshot { hash, taken: Instant::now() });
    }
}
