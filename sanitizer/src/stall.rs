//! Tells a block that will spin for ever from one that waits for something slow.
//!
//! A block is *stuck* when it polls device memory and its own state has stopped changing. That is a deadlock once nothing
//! else has moved for a while either, with the host waiting: only another of the host's threads could still help.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PATIENCE: Duration = Duration::from_secs(2);
/// For a program that submits work from several threads.
const LONG_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Stalls {
    /// Changes whenever anything gets on.
    progress: AtomicU64,
    /// The blocks that are running and not known to be stuck, and host functions.
    busy: AtomicU64,
    /// When each stuck block that is running was resumed. It may have been set free, and be at work.
    resumed: Mutex<Vec<Instant>>,
    waiters: AtomicU64,
    first_thread: OnceLock<ThreadId>,
    has_other_threads: AtomicBool,
}

/// What a stuck block remembers.
#[derive(Clone, Copy)]
pub struct Stuck {
    progress: u64,
    since: Instant,
}

/// A block's time slice, while it runs.
pub enum Slice {
    Busy,
    /// The block was stuck, and was resumed at this time.
    Resumed(Instant),
}

impl Stalls {
    pub fn note_progress(&self) {
        self.progress.fetch_add(1, Relaxed);
    }

    pub(crate) fn note_submission(&self, is_private: bool) {
        self.note_progress();
        let thread = thread::current().id();
        if !is_private && *self.first_thread.get_or_init(|| thread) != thread {
            self.has_other_threads.store(true, Relaxed);
        }
    }

    pub(crate) fn waiting<T>(&self, wait: impl FnOnce() -> T) -> T {
        counted(&self.waiters, wait)
    }

    pub fn busy<T>(&self, work: impl FnOnce() -> T) -> T {
        counted(&self.busy, || {
            let result = work();
            self.note_progress();
            result
        })
    }

    /// A block is about to run.
    pub fn begin_slice(&self, is_stuck: bool) -> Slice {
        if !is_stuck {
            self.busy.fetch_add(1, Relaxed);
            return Slice::Busy;
        }
        let started = Instant::now();
        self.resumed.lock().push(started);
        Slice::Resumed(started)
    }

    pub fn end_slice(&self, slice: Slice) {
        match slice {
            Slice::Busy => {
                self.note_progress();
                self.busy.fetch_sub(1, Relaxed);
            }
            Slice::Resumed(started) => {
                let mut resumed = self.resumed.lock();
                let own = resumed.iter().position(|&it| it == started).expect("`begin_slice` added it");
                resumed.swap_remove(own);
            }
        }
    }

    /// Takes the word of a block that is still stuck, and says whether that is for good.
    pub fn is_hopeless(&self, stuck: &mut Option<Stuck>) -> bool {
        let progress = self.progress.load(Relaxed);
        let is_still = self.busy.load(Relaxed) == 0 && self.waiters.load(Relaxed) > 0;
        let earlier = stuck.filter(|stuck| is_still && stuck.progress == progress);
        let since = stuck.insert(earlier.unwrap_or_else(|| Stuck { progress, since: Instant::now() })).since;
        let patience = if self.has_other_threads.load(Relaxed) { LONG_PATIENCE } else { PATIENCE };
        since.elapsed() > patience && self.resumed.lock().iter().all(|started| started.elapsed() < patience / 2)
    }
}

fn counted<T>(count: &AtomicU64, body: impl FnOnce() -> T) -> T {
    count.fetch_add(1, Relaxed);
    let result = body();
    count.fetch_sub(1, Relaxed);
    result
}
