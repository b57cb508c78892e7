//! Stands in front of a back end's queues and events, to follow the order of the program's work.
//!
//! It also takes the disguises off the addresses in commands.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use understudy_backend::{Command, Event, Queue, Result, Timing};

use crate::Sanitizer;
use crate::device::HookedLaunch;
use crate::device_va::to_host;
use crate::order::Clock;

struct WatchedQueue {
    sanitizer: &'static Sanitizer,
    inner: Arc<dyn Queue>,
    id: u64,
    /// The driver's own work is ordered in ways that do not show here.
    is_private: bool,
    clock: Mutex<Clock>,
}

struct WatchedEvent {
    sanitizer: &'static Sanitizer,
    inner: Arc<dyn Event>,
    clock: Clock,
}

fn watched(event: &dyn Event) -> &WatchedEvent {
    (event as &dyn Any).downcast_ref().expect("under checks every queue is watched")
}

/// The work that comes before an event of a watched queue.
pub fn clock_of(event: &dyn Event) -> Clock {
    watched(event).clock.clone()
}

impl Sanitizer {
    pub fn wrap_queue(&'static self, inner: Arc<dyn Queue>, is_private: bool) -> Arc<dyn Queue> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let id = LAST_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(WatchedQueue { sanitizer: self, inner, id, is_private, clock: Mutex::default() })
    }

    /// Passes on whether some work is over, and notes that the host knows it.
    fn observe(&self, clock: &Clock, is_over: Result<bool>) -> Result<bool> {
        match is_over {
            Ok(true) if !crate::IS_OURS.get() => {
                self.check_sources(clock);
                self.streams.learn(clock);
            }
            Ok(_) => {}
            Err(_) => self.note_fault(),
        }
        is_over
    }

    fn wait(&self, clock: &Clock, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        self.observe(clock, self.stalls.waiting(wait).map(|()| true)).map(drop)
    }
}

impl WatchedQueue {
    /// Checks a command, and gives what the back end should do.
    fn accept(&self, command: Command) -> Result<Command> {
        let (sanitizer, mut clock) = (self.sanitizer, self.clock.lock());
        sanitizer.stalls.note_submission(self.is_private);
        // Once the host has waited for all that a queue follows, what that may have followed is over too.
        clock.is_blind = self.is_private || (clock.is_blind && !sanitizer.streams.host_covers(&clock));
        let mut begin = |blocks| sanitizer.streams.begin(self.id, &mut clock, blocks);
        Ok(match command {
            Command::Launch(mut launch) => {
                let operation = begin(launch.grid.into_iter().map(u64::from).product());
                launch.hooks = Some(Arc::new(HookedLaunch { sanitizer, operation }));
                Command::Launch(launch)
            }
            Command::Memcpy(mut copy) => {
                sanitizer.copy(begin(0), &copy, &*self.inner)?;
                (copy.to.address, copy.from.address) = (to_host(copy.to.address), to_host(copy.from.address));
                Command::Memcpy(copy)
            }
            Command::Memset(mut fill) => {
                sanitizer.fill(begin(0), &fill, &*self.inner)?;
                fill.to.address = to_host(fill.to.address);
                Command::Memset(fill)
            }
            Command::Wait(event) => {
                let WatchedEvent { inner, clock: theirs, .. } = watched(&*event);
                clock.join(theirs);
                clock.is_blind |= theirs.is_blind;
                Command::Wait(Arc::clone(inner))
            }
            Command::Host(function) => {
                begin(0);
                let before = clock.clone();
                clock.is_blind = true;
                sanitizer.sources.forget_all();
                // The function may tell the program's other threads how far the queue has come.
                Command::Host(Arc::new(move || {
                    sanitizer.sources.forget_all();
                    sanitizer.streams.learn(&before);
                    sanitizer.stalls.busy(|| function());
                }))
            }
            Command::WaitValue { address, value, comparison } => {
                begin(0);
                clock.is_blind = true;
                Command::WaitValue { address: to_host(address), value, comparison }
            }
            Command::WriteValue { address, value } => {
                // Anyone may be waiting for the value.
                sanitizer.sources.forget_all();
                sanitizer.streams.learn(&clock);
                sanitizer.write_word(address, value);
                Command::WriteValue { address: to_host(address), value }
            }
        })
    }

    fn snapshot(&self) -> Clock {
        let mut clock = self.clock.lock();
        self.sanitizer.streams.catch_up(&mut clock);
        clock.clone()
    }
}

impl Queue for WatchedQueue {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.inner.submit(self.accept(command)?) }
    }

    unsafe fn run(&self, command: Command) -> Result<()> {
        let command = self.accept(command)?;
        // SAFETY: the caller's promise is the same.
        self.sanitizer.wait(&self.snapshot(), || unsafe { self.inner.run(command) })
    }

    fn record(&self, timing: Timing) -> Result<Arc<dyn Event>> {
        let clock = self.snapshot();
        Ok(Arc::new(WatchedEvent { sanitizer: self.sanitizer, inner: self.inner.record(timing)?, clock }))
    }

    fn is_idle(&self) -> Result<bool> {
        self.sanitizer.observe(&self.snapshot(), self.inner.is_idle())
    }

    fn synchronize(&self) -> Result<()> {
        self.sanitizer.wait(&self.snapshot(), || self.inner.synchronize())
    }
}

impl Event for WatchedEvent {
    fn has_happened(&self) -> Result<bool> {
        self.sanitizer.observe(&self.clock, self.inner.has_happened())
    }

    fn synchronize(&self) -> Result<()> {
        self.sanitizer.wait(&self.clock, || self.inner.synchronize())
    }

    fn milliseconds_since(&self, earlier: &dyn Event) -> Result<f32> {
        self.inner.milliseconds_since(&*watched(earlier).inner)
    }
}
