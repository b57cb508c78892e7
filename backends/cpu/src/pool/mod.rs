//! The threads that run all queues.
//!
//! At most `threads` threads work on one job. A thread that waits is one of them, but only for work that its wait
//! depends on: anything else might be a kernel that runs until this very thread does something. Waking a thread takes
//! tens of microseconds, so one with nothing to do spins briefly before it sleeps. Threads start at first need, and an
//! idle pool uses no CPU.
//!
//! Under `--schedule` one thread runs everything, and work is held back until the program waits. The order then depends
//! on the seed and not on timing, unless the program stays away for long or polls.
//!
//! There is one lock. It is never held while work or a host function runs.

mod job;
mod lines;
#[cfg(test)]
mod tests;
mod work;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use understudy_backend::{Error, Fault, Result};

use crate::sys::threads;
use job::Job;
use lines::{Crowd, LineId, Lines};
pub use lines::{Mark, Progress, Step};
pub use work::{Cost, Outcome, Parked, Residency, Shape, Work};

/// How long a thread spins after the last sign of life.
const SPIN: Duration = Duration::from_micros(100);
/// How long a spinning worker leaves new work alone. A thread that launches and then waits takes it within this time,
/// which is quicker than moving it to another core and back.
const GRACE: Duration = Duration::from_nanos(1500);
/// How often a queue that waits for a value in memory looks at it.
const POLL: Duration = Duration::from_micros(100);
/// The stack that a thread of the program must have left to be given work.
const HELPER_STACK: usize = 1 << 20;

/// Under `--schedule`, how long work is held back for a program that neither adds more nor waits.
const HOLD: Duration = Duration::from_millis(200);

/// The threads end when this is dropped and their work is done.
pub struct Pool(Arc<Shared>);

struct Shared {
    threads: u32,
    cores: u32,
    is_shuffled: bool,
    state: Mutex<State>,
    for_workers: Condvar,
    for_waiters: Condvar,
    for_host_thread: Condvar,
    fault: Arc<OnceLock<Fault>>,
    is_idle: AtomicBool,
    /// What spinning threads watch: a [`Signal`].
    signal: Apart<AtomicU64>,
}

/// Keeps what spinning threads read off the cache lines that busy ones write.
#[repr(align(128))]
struct Apart<T>(T);

/// Changes whenever a step ends or a worker could or could no longer take a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Signal(u64);

impl Signal {
    fn new(steps_ended: u64, offers_turn: bool) -> Self {
        Self(steps_ended << 1 | u64::from(offers_turn))
    }

    fn offers_turn(self) -> bool {
        self.0 & 1 == 1
    }
}

#[derive(Default)]
struct State {
    lines: Lines,
    /// Threads in a turn, waiting ones included.
    running: u32,
    workers: u32,
    /// Workers that will look for a turn without being woken: those that spin, and those that are waking or starting.
    looking: u32,
    /// Workers that sleep with a timeout, to look at values in memory.
    polling: u32,
    has_host_thread: bool,
    closed: bool,
    /// Under `--schedule`, workers leave the work alone until then.
    held_until: Option<Instant>,
}

type Guard<'a> = MutexGuard<'a, State>;

impl Pool {
    pub fn new(threads: u32, cores: u32) -> Self {
        Self::with_seed(threads, cores, None)
    }

    pub fn shuffled(seed: u64) -> Self {
        Self::with_seed(1, 1, Some(seed))
    }

    pub fn is_shuffled(&self) -> bool {
        self.0.is_shuffled
    }

    fn with_seed(threads: u32, cores: u32, seed: Option<u64>) -> Self {
        let mut state = State::default();
        state.lines.seed = seed;
        Self(Arc::new(Shared {
            threads,
            cores,
            is_shuffled: seed.is_some(),
            fault: Arc::clone(&state.lines.fault),
            state: Mutex::new(state),
            for_workers: Condvar::new(),
            for_waiters: Condvar::new(),
            for_host_thread: Condvar::new(),
            is_idle: AtomicBool::new(true),
            signal: Apart(AtomicU64::new(0)),
        }))
    }

    pub fn threads(&self) -> u32 {
        self.0.threads
    }

    /// Whether all that was submitted has ended, well or not.
    pub fn is_idle(&self) -> bool {
        self.0.is_idle.load(Ordering::Acquire)
    }

    /// The first fault, if there has been one.
    pub fn check(&self) -> Result<()> {
        self.0.fault.get().map_or(Ok(()), |fault| Err(fault.clone().into()))
    }

    pub fn job(&self, work: impl Work + 'static) -> Step {
        Step::Job(Job::new(Arc::new(work), self.0.threads))
    }

    pub fn submit(&self, queue: &Arc<Progress>, step: Step) -> Result<()> {
        let shared = &self.0;
        let mut state = shared.state.lock();
        let no_thread = |error| Error::System(format!("a thread could not be started: {error}"));
        if state.workers == 0 {
            shared.start_worker(&mut state).map_err(no_thread)?;
        }
        if matches!(step, Step::Host(_)) && !state.has_host_thread {
            let shared = Arc::clone(shared);
            threads::spawn("understudy-host", move || shared.call_host_functions()).map_err(no_thread)?;
            state.has_host_thread = true;
        }
        shared.hold(&mut state);
        if state.lines.push(queue, step) {
            shared.announce(&mut state);
        }
        Ok(())
    }

    /// Returns when `mark` is reached, having helped to reach it.
    pub fn wait(&self, mark: &Mark) -> Result<()> {
        if !mark.is_reached() {
            self.0.help_until(mark);
        }
        self.check()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.closed = true;
        self.0.announce(&mut state);
    }
}

impl Shared {
    fn help_until(self: &Arc<Self>, mark: &Mark) {
        let can_help = threads::stack_left() >= HELPER_STACK;
        let mut state = self.state.lock();
        let mut may_spin = true;
        while !mark.is_reached() {
            let line = match self.is_shuffled {
                true => state.lines.next(Crowd::Full).filter(|_| state.running == 0),
                false => state.lines.needed_for(mark, self.crowd(&state)),
            };
            if let Some(line) = line.filter(|_| can_help) {
                self.take_turn(&mut state, line);
                self.hold(&mut state);
                may_spin = true;
                continue;
            }
            state.held_until = None;
            self.announce(&mut state);
            if may_spin && state.running < self.cores {
                let seen = self.signal();
                may_spin =
                    MutexGuard::unlocked(&mut state, || spin(SPIN, || mark.is_reached() || self.signal() != seen));
            } else {
                state.lines.wake_at(mark);
                self.for_waiters.wait(&mut state);
            }
        }
        self.announce(&mut state);
    }

    #[inline]
    fn hold(&self, state: &mut State) {
        if self.is_shuffled {
            state.held_until = Some(Instant::now() + HOLD);
        }
    }

    fn work(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.looking -= 1;
        let mut may_spin = true;
        while !state.is_over() {
            if self.is_shuffled && (state.running > 0 || state.held_until.is_some_and(|end| Instant::now() < end)) {
                MutexGuard::unlocked(&mut state, || std::thread::sleep(10 * POLL));
                continue;
            }
            if let Some(line) = state.lines.next(self.crowd(&state)) {
                self.take_turn(&mut state, line);
                may_spin = true;
                continue;
            }
            // This thread is about to look at values in memory itself, so no other needs waking for that.
            state.polling += 1;
            self.announce(&mut state);
            state.polling -= 1;
            // The program's own thread needs a core too.
            if may_spin && state.running.max(1) + state.looking < self.cores {
                state.looking += 1;
                may_spin = MutexGuard::unlocked(&mut state, || self.spin_for_turn());
                state.looking -= 1;
            } else {
                may_spin = self.sleep(&mut state);
            }
            state.lines.settle();
        }
        self.announce(&mut state);
    }

    /// Returns whether the worker was woken, as opposed to finding that it is time to poll.
    fn sleep(&self, state: &mut Guard) -> bool {
        let was_woken = if state.polling == 0 && state.lines.needs_polling() {
            state.polling += 1;
            let timed_out = self.for_workers.wait_for(state, POLL).timed_out();
            state.polling -= 1;
            !timed_out
        } else {
            self.for_workers.wait(state);
            true
        };
        state.looking -= u32::from(was_woken);
        was_woken
    }

    /// Returns true when a turn has been on offer for a moment, and false when nothing has happened for long.
    fn spin_for_turn(&self) -> bool {
        let (mut seen, mut since) = (self.signal(), Instant::now());
        loop {
            spin(GRACE, || false);
            let signal = self.signal();
            if signal != seen {
                (seen, since) = (signal, Instant::now());
            } else if signal.offers_turn() || since.elapsed() > SPIN {
                return signal.offers_turn();
            }
        }
    }

    /// Leaves the outcome to be announced, because the caller may take the next turn itself and so save a wake-up.
    fn take_turn(self: &Arc<Self>, state: &mut Guard, line: LineId) {
        let turn = state.lines.take_turn(line);
        state.running += 1;
        self.announce(state);
        let report = MutexGuard::unlocked(state, || turn.run());
        state.running -= 1;
        state.lines.report(line, report);
    }

    fn call_host_functions(self: &Arc<Self>) {
        let mut state = self.state.lock();
        while !state.is_over() {
            let Some((line, function)) = state.lines.host_calls.pop_front() else {
                self.for_host_thread.wait(&mut state);
                continue;
            };
            // Dropping the function may call the driver as well, so that too happens here, after a fault or not.
            MutexGuard::unlocked(&mut state, move || {
                if self.fault.get().is_none() {
                    function();
                }
            });
            state.lines.host_call_returned(line);
            self.announce(&mut state);
        }
    }

    /// Tells the other threads what they need to know. Every change to the lines is followed by this before the lock
    /// is let go.
    fn announce(self: &Arc<Self>, state: &mut State) {
        let offers_turn = state.lines.next(self.crowd(state)).is_some();
        let signal = Signal::new(state.lines.ended, offers_turn);
        if self.signal() != signal {
            self.signal.0.store(signal.0, Ordering::Relaxed);
        }
        self.is_idle.store(state.lines.is_empty(), Ordering::Release);
        if std::mem::take(&mut state.lines.should_wake_waiters) {
            self.for_waiters.notify_all();
        }
        if !state.lines.host_calls.is_empty() || state.is_over() {
            self.for_host_thread.notify_one();
        }
        if state.is_over() {
            state.looking += self.for_workers.notify_all() as u32;
        }
        // As many as are at work already, and each that finds a turn announces again. So the crew doubles while work
        // lasts, and a short job wakes few.
        let wanted = match offers_turn {
            true => state.running.min(self.threads.saturating_sub(state.running)).max(1),
            false => u32::from(state.looking == 0 && state.polling == 0 && state.lines.needs_polling()),
        };
        for _ in state.looking..wanted {
            if self.for_workers.notify_one() {
                state.looking += 1;
            } else if offers_turn && state.workers < self.threads {
                // Failing that, the workers that there are will get to it.
                let _ = self.start_worker(state);
            } else {
                break;
            }
        }
    }

    fn start_worker(self: &Arc<Self>, state: &mut State) -> std::io::Result<()> {
        let shared = Arc::clone(self);
        threads::spawn("understudy-work", move || shared.work())?;
        state.workers += 1;
        state.looking += 1;
        Ok(())
    }

    fn crowd(&self, state: &State) -> Crowd {
        if state.running < self.threads { Crowd::Room } else { Crowd::Full }
    }

    fn signal(&self) -> Signal {
        Signal(self.signal.0.load(Ordering::Relaxed))
    }
}

impl State {
    fn is_over(&self) -> bool {
        self.closed && self.lines.is_empty()
    }
}

/// Returns whether `done` came true within `limit`.
fn spin(limit: Duration, done: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !done() {
        if started.elapsed() > limit {
            return false;
        }
        (0..4).for_each(|_| std::hint::spin_loop());
    }
    true
}
