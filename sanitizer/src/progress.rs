//! Tells a block that will spin for ever from one that waits for something slow.
//!
//! A block is *stuck* when it polls device memory and its own state has stopped changing. That is a deadlock once nothing
//! else has made progress for a while either, with the host waiting: only another of the host's threads could still help.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// For a program that submits work from several threads.
const THREADED_DEADLOCK_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ProgressMonitor {
    /// Changes whenever any work makes progress.
    progress: AtomicU64,
    /// How many host functions, and blocks that are not known to be stuck, are running.
    busy: AtomicU64,
    /// When each stuck block that is running was resumed. Its wait may have ended, so that it is at work.
    resumed: Mutex<Vec<Instant>>,
    /// How many of the host's threads wait for the device.
    waiters: AtomicU64,
    first_submitter: OnceLock<ThreadId>,
    has_several_submitters: AtomicBool,
}

/// A period without progress, as one stuck block has seen it.
#[derive(Clone, Copy)]
pub struct Stall {
    progress: u64,
    since: Instant,
}

/// A block's time slice, while it runs.
pub enum TimeSlice {
    Busy,
    /// The block was stuck, and was resumed at this time.
    Resumed(Instant),
}

impl ProgressMonitor {
    pub fn record_progress(&self) {
        self.progress.fetch_add(1, Relaxed);
    }

    /// `is_private` says that the queue is the driver's own, whose submitters are not the program's threads.
    pub fn record_submission(&self, is_private: bool) {
        self.record_progress();
        let thread = thread::current().id();
        if !is_private && *self.first_submitter.get_or_init(|| thread) != thread {
            self.has_several_submitters.store(true, Relaxed);
        }
    }

    pub fn while_host_waits<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.waiters.fetch_add(1, Relaxed);
        let result = wait();
        self.waiters.fetch_sub(1, Relaxed);
        result
    }

    pub fn while_busy(&self, work: impl FnOnce()) {
        let slice = self.begin_slice(false);
        work();
        self.end_slice(slice);
    }

    /// A block is about to run.
    pub fn begin_slice(&self, is_stuck: bool) -> TimeSlice {
        if !is_stuck {
            self.busy.fetch_add(1, Relaxed);
            return TimeSlice::Busy;
        }
        let started = Instant::now();
        self.resumed.lock().push(started);
        TimeSlice::Resumed(started)
    }

    pub fn end_slice(&self, slice: TimeSlice) {
        match slice {
            TimeSlice::Busy => {
                self.record_progress();
                self.busy.fetch_sub(1, Relaxed);
            }
            TimeSlice::Resumed(started) => {
                let mut resumed = self.resumed.lock();
                let own = resumed.iter().position(|&it| it == started).expect("`begin_slice` added it");
                resumed.swap_remove(own);
            }
        }
    }

    /// Says whether a block that is still stuck is deadlocked. The block keeps `stall` from one call to the next.
    pub fn is_deadlocked(&self, stall: &mut Option<Stall>) -> bool {
        let progress = self.progress.load(Relaxed);
        let is_idle = self.busy.load(Relaxed) == 0 && self.waiters.load(Relaxed) > 0;
        let since = match *stall {
            Some(earlier) if is_idle && earlier.progress == progress => earlier.since,
            _ => Instant::now(),
        };
        *stall = Some(Stall { progress, since });

        let timeout =
            if self.has_several_submitters.load(Relaxed) { THREADED_DEADLOCK_TIMEOUT } else { DEADLOCK_TIMEOUT };
        // A stuck block that has run for long without being parked again is doing real work.
        since.elapsed() > timeout && self.resumed.lock().iter().all(|started| started.elapsed() < timeout / 2)
    }
}
