//! The pool's threads: when they start, spin, sleep and wake.
//!
//! At most `threads` threads work on one job. A thread of the program's that waits is one of them, but only for work
//! that its wait depends on: anything else might be a kernel that runs until this very thread does something. Waking a
//! thread takes tens of microseconds, so one with nothing to do spins briefly before it sleeps. Threads start at first
//! need, and an idle pool uses no CPU.
//!
//! Under `--schedule` one thread runs everything, and work is held back until the program waits. The order then depends
//! on the seed and not on timing, unless the program stays away for long or polls.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use understudy_backend::Fault;

use super::run_queue::{PoolLoad, QueueId, QueueItem, RunQueue};
use super::timeline::{FenceValue, Timeline};
use crate::sys;

/// How long a thread spins after the last sign of life.
const SPIN: Duration = Duration::from_micros(100);
/// How long a spinning worker leaves new work alone. A thread that launches and then waits takes it within this time,
/// which is quicker than moving it to another core and back.
const GRACE: Duration = Duration::from_nanos(1500);
/// How often a queue that waits for a value in memory looks at it.
const POLL_INTERVAL: Duration = Duration::from_micros(100);
/// The stack that a thread of the program must have left to be given work.
const HELPER_STACK_BYTES: usize = 1 << 20;
/// Under `--schedule`, how long work is held back for a program that neither adds more nor waits.
const HOLD_BACK: Duration = Duration::from_millis(200);
/// How often a worker looks whether it still is.
const HOLD_BACK_INTERVAL: Duration = Duration::from_millis(1);

/// What the pool shares with its threads.
pub struct PoolShared {
    pub threads: u32,
    cores: u32,
    pub is_shuffled: bool,
    state: Mutex<PoolState>,
    for_workers: Condvar,
    for_waiters: Condvar,
    for_host_thread: Condvar,
    /// The run queue's, to be read without the lock.
    pub fault: Arc<OnceLock<Fault>>,
    is_idle: AtomicBool,
    /// An [`Activity`], on which threads spin.
    activity: CachePadded<AtomicU64>,
}

/// Keeps what spinning threads read off the cache lines that busy ones write.
#[repr(align(128))]
struct CachePadded<T>(T);

/// Changes whenever an item ends, or a worker could or could no longer take a slice.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Activity(u64);

impl Activity {
    fn new(items_ended: u64, offers_slice: bool) -> Self {
        Self(items_ended << 1 | u64::from(offers_slice))
    }

    fn offers_slice(self) -> bool {
        self.0 & 1 == 1
    }
}

#[derive(Default)]
struct PoolState {
    run_queue: RunQueue,
    /// Threads in a time slice, the program's included.
    running: u32,
    workers: u32,
    /// Workers that will look for a slice without being woken: those that spin, and those that are waking or starting.
    searching: u32,
    /// Workers that sleep with a timeout, to look at values in memory.
    polling: u32,
    has_host_thread: bool,
    is_closed: bool,
    /// Under `--schedule`, workers leave the work alone until then.
    held_until: Option<Instant>,
}

impl PoolState {
    /// Whether the threads should end.
    fn is_over(&self) -> bool {
        self.is_closed && self.run_queue.is_empty()
    }

    fn is_held_back(&self) -> bool {
        self.held_until.is_some_and(|end| Instant::now() < end)
    }
}

/// What the program's threads do.
impl PoolShared {
    pub fn new(threads: u32, cores: u32, seed: Option<u64>) -> Self {
        let run_queue = RunQueue::new(seed);
        Self {
            threads,
            cores,
            is_shuffled: seed.is_some(),
            fault: Arc::clone(&run_queue.fault),
            state: Mutex::new(PoolState { run_queue, ..PoolState::default() }),
            for_workers: Condvar::new(),
            for_waiters: Condvar::new(),
            for_host_thread: Condvar::new(),
            is_idle: AtomicBool::new(true),
            activity: CachePadded(AtomicU64::new(0)),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.is_idle.load(Ordering::Acquire)
    }

    /// Fails if a thread that the item needs cannot be started.
    pub fn submit(self: &Arc<Self>, queue: &Arc<Timeline>, item: QueueItem) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.workers == 0 {
            self.start_worker(&mut state)?;
        }
        if matches!(item, QueueItem::Host(_)) && !state.has_host_thread {
            let shared = Arc::clone(self);
            sys::threads::spawn("understudy-host", move || shared.call_host_functions())?;
            state.has_host_thread = true;
        }
        self.hold_back(&mut state);
        if state.run_queue.push(queue, item) {
            self.announce(&mut state);
        }
        Ok(())
    }

    pub fn help_until(self: &Arc<Self>, fence: &FenceValue) {
        let can_help = sys::threads::stack_left() >= HELPER_STACK_BYTES && !sys::threads::blocks_faults();
        let mut state = self.state.lock();
        let mut may_spin = true;
        while !fence.is_reached() {
            if can_help && let Some(queue) = self.queue_to_help(&state, fence) {
                self.run_slice(&mut state, queue);
                self.hold_back(&mut state);
                may_spin = true;
                continue;
            }
            state.held_until = None;
            self.announce(&mut state);
            if may_spin && state.running < self.cores {
                let seen = self.activity();
                let has_news = || fence.is_reached() || self.activity() != seen;
                may_spin = MutexGuard::unlocked(&mut state, || spin(SPIN, has_news));
            } else {
                state.run_queue.wake_at(fence);
                self.for_waiters.wait(&mut state);
            }
        }
        self.announce(&mut state);
    }

    fn queue_to_help(&self, state: &PoolState, fence: &FenceValue) -> Option<QueueId> {
        if !self.is_shuffled {
            state.run_queue.needed_for(fence, self.load(state))
        } else if state.running == 0 {
            state.run_queue.next(PoolLoad::Saturated)
        } else {
            None
        }
    }

    /// Under `--schedule`, keeps the worker from starting on what the program may be about to add to.
    #[inline]
    fn hold_back(&self, state: &mut PoolState) {
        if self.is_shuffled {
            state.held_until = Some(Instant::now() + HOLD_BACK);
        }
    }

    pub fn close(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.is_closed = true;
        self.announce(&mut state);
    }

    #[cfg(test)]
    pub fn are_all_asleep(&self) -> bool {
        let state = self.state.lock();
        state.running == 0 && state.searching == 0 && state.polling == 0
    }
}

/// What the pool's own threads do.
impl PoolShared {
    fn start_worker(self: &Arc<Self>, state: &mut PoolState) -> io::Result<()> {
        let shared = Arc::clone(self);
        sys::threads::spawn("understudy-work", move || shared.work())?;
        state.workers += 1;
        state.searching += 1;
        Ok(())
    }

    fn work(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.searching -= 1;
        let mut may_spin = true;
        while !state.is_over() {
            if self.is_shuffled && (state.running > 0 || state.is_held_back()) {
                MutexGuard::unlocked(&mut state, || std::thread::sleep(HOLD_BACK_INTERVAL));
                continue;
            }
            if let Some(queue) = state.run_queue.next(self.load(&state)) {
                self.run_slice(&mut state, queue);
                may_spin = true;
                continue;
            }
            // This thread is about to look at values in memory itself, so no other needs waking for that.
            state.polling += 1;
            self.announce(&mut state);
            state.polling -= 1;
            // The program's own thread needs a core too.
            if may_spin && state.running.max(1) + state.searching < self.cores {
                state.searching += 1;
                may_spin = MutexGuard::unlocked(&mut state, || self.spin_for_slice());
                state.searching -= 1;
            } else {
                may_spin = self.sleep(&mut state);
            }
            state.run_queue.retire_finished();
        }
        self.announce(&mut state);
    }

    /// Returns whether the worker was woken, as opposed to finding that it is time to poll.
    fn sleep(&self, state: &mut MutexGuard<PoolState>) -> bool {
        let was_woken = if state.polling == 0 && state.run_queue.needs_polling() {
            state.polling += 1;
            let timed_out = self.for_workers.wait_for(state, POLL_INTERVAL).timed_out();
            state.polling -= 1;
            !timed_out
        } else {
            self.for_workers.wait(state);
            true
        };
        // Whoever woke it counted it as searching.
        state.searching -= u32::from(was_woken);
        was_woken
    }

    /// Returns true when a slice has been on offer for a moment, and false when nothing has happened for long.
    fn spin_for_slice(&self) -> bool {
        let mut seen = self.activity();
        let mut since = Instant::now();
        loop {
            spin(GRACE, || false);
            let activity = self.activity();
            if activity != seen {
                seen = activity;
                since = Instant::now();
            } else if activity.offers_slice() || since.elapsed() > SPIN {
                return activity.offers_slice();
            }
        }
    }

    fn call_host_functions(self: &Arc<Self>) {
        let mut state = self.state.lock();
        while !state.is_over() {
            let Some((queue, function)) = state.run_queue.host_calls.pop_front() else {
                self.for_host_thread.wait(&mut state);
                continue;
            };
            // Dropping the function may call the driver as well, so that too happens here, after a fault or not.
            MutexGuard::unlocked(&mut state, move || {
                if self.fault.get().is_none() {
                    function();
                }
            });
            state.run_queue.host_call_returned(queue);
            self.announce(&mut state);
        }
    }
}

/// What both do.
impl PoolShared {
    /// Leaves the result to be announced, because the caller may take the next slice itself and so save a wake-up.
    fn run_slice(self: &Arc<Self>, state: &mut MutexGuard<PoolState>, queue: QueueId) {
        let slice = state.run_queue.take_slice(queue);
        state.running += 1;
        self.announce(state);
        let report = MutexGuard::unlocked(state, || slice.run());
        state.running -= 1;
        state.run_queue.end_slice(queue, report);
    }

    /// Tells the other threads what they need to know. Every change to the run queue is followed by this before the
    /// lock is released.
    fn announce(self: &Arc<Self>, state: &mut PoolState) {
        let offers_slice = state.run_queue.next(self.load(state)).is_some();
        let activity = Activity::new(state.run_queue.ended, offers_slice);
        if self.activity() != activity {
            self.activity.0.store(activity.0, Ordering::Relaxed);
        }
        self.is_idle.store(state.run_queue.is_empty(), Ordering::Release);
        if std::mem::take(&mut state.run_queue.should_wake_waiters) {
            self.for_waiters.notify_all();
        }
        if !state.run_queue.host_calls.is_empty() || state.is_over() {
            self.for_host_thread.notify_one();
        }
        if state.is_over() {
            state.searching += self.for_workers.notify_all() as u32;
        }
        self.wake_workers(state, offers_slice);
    }

    #[inline]
    fn wake_workers(self: &Arc<Self>, state: &mut PoolState, offers_slice: bool) {
        let wanted = if offers_slice {
            // As many as are at work already, and each that finds a slice announces again. So their number doubles
            // while work lasts, and a short job wakes few.
            state.running.min(self.threads.saturating_sub(state.running)).max(1)
        } else {
            u32::from(state.searching == 0 && state.polling == 0 && state.run_queue.needs_polling())
        };
        for _ in state.searching..wanted {
            if self.for_workers.notify_one() {
                state.searching += 1;
            } else if offers_slice && state.workers < self.threads {
                // Failing that, the workers that there are will get to it.
                let _ = self.start_worker(state);
            } else {
                break;
            }
        }
    }

    fn load(&self, state: &PoolState) -> PoolLoad {
        if state.running < self.threads { PoolLoad::Spare } else { PoolLoad::Saturated }
    }

    fn activity(&self) -> Activity {
        Activity(self.activity.0.load(Ordering::Relaxed))
    }
}

/// Returns whether `done` came true within `limit`.
fn spin(limit: Duration, done: impl Fn() -> bool) -> bool {
    const PAUSES_BETWEEN_LOOKS: u32 = 4;
    let started = Instant::now();
    while !done() {
        if started.elapsed() > limit {
            return false;
        }
        for _ in 0..PAUSES_BETWEEN_LOOKS {
            std::hint::spin_loop();
        }
    }
    true
}
