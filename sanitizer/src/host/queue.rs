//! Wraps a back end's queues and events, to give each command its place in the [happens-before order](crate::order).
//!
//! The wrapper also translates the device addresses in commands to the host's.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use understudy_backend::{Command, Event, Queue, Result, Timing};

use crate::device::SanitizedLaunch;
use crate::internal::is_internal_call;
use crate::order::VectorClock;
use crate::sanitizer::Sanitizer;

struct SanitizedQueue {
    sanitizer: &'static Sanitizer,
    inner: Arc<dyn Queue>,
    id: u64,
    is_private: bool,
    clock: Mutex<VectorClock>,
}

struct SanitizedEvent {
    sanitizer: &'static Sanitizer,
    inner: Arc<dyn Event>,
    clock: VectorClock,
}

fn downcast(event: &dyn Event) -> &SanitizedEvent {
    (event as &dyn Any).downcast_ref().expect("under `--check` every queue is wrapped")
}

/// The work that happens before an event, which must be from a [wrapped queue](Sanitizer::wrap_queue).
pub fn clock_of(event: &dyn Event) -> VectorClock {
    downcast(event).clock.clone()
}

impl Sanitizer {
    /// A private queue is the driver's own. Its work is ordered in ways that do not show here, and so races with nothing.
    pub fn wrap_queue(&'static self, inner: Arc<dyn Queue>, is_private: bool) -> Arc<dyn Queue> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(SanitizedQueue { sanitizer: self, inner, id, is_private, clock: Mutex::default() })
    }

    /// Passes on whether the work that `clock` covers is over, and records what the host learns from that.
    fn host_queried(&self, clock: &VectorClock, is_over: Result<bool>) -> Result<bool> {
        match is_over {
            Ok(true) if !is_internal_call() => {
                self.check_pinned_sources(clock);
                self.order.host_waited_for(clock);
            }
            Ok(_) => {}
            Err(_) => self.record_fault(),
        }
        is_over
    }

    /// Runs the host's wait for the work that `clock` covers.
    fn host_waits(&self, clock: &VectorClock, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        let waited = self.progress.while_host_waits(wait);
        self.host_queried(clock, waited.map(|()| true))?;
        Ok(())
    }
}

impl SanitizedQueue {
    /// Checks a command and advances the queue's clock. Gives the command for the back end.
    ///
    /// # Safety
    /// The command must be valid, as [`Queue::submit`] requires.
    unsafe fn prepare(&self, command: Command) -> Result<Command> {
        let sanitizer = self.sanitizer;
        let mut clock = self.clock.lock();
        sanitizer.progress.record_submission(self.is_private);
        // Once the host has waited for all of a queue's work, whatever that work waited for is over too.
        clock.has_unknown_order = self.is_private || (clock.has_unknown_order && !sanitizer.order.host_covers(&clock));
        let mut add_operation = |block_count| sanitizer.order.submit(self.id, &mut clock, block_count);
        Ok(match command {
            Command::Launch(mut launch) => {
                let operation = add_operation(launch.grid.into_iter().map(u64::from).product());
                launch.hooks = Some(Arc::new(SanitizedLaunch { sanitizer, operation }));
                Command::Launch(launch)
            }
            Command::Memcpy(copy) => {
                // SAFETY: this function requires a valid command, and the copy is that command.
                unsafe { sanitizer.check_memcpy(add_operation(0), &copy, &*self.inner) }?;
                Command::Memcpy(copy)
            }
            Command::Memset(memset) => {
                sanitizer.check_memset(add_operation(0), &memset, &*self.inner)?;
                Command::Memset(memset)
            }
            Command::Wait(event) => {
                let event = downcast(&*event);
                clock.join(&event.clock);
                clock.has_unknown_order |= event.clock.has_unknown_order;
                Command::Wait(Arc::clone(&event.inner))
            }
            Command::Host(function) => {
                add_operation(0);
                let before = clock.clone();
                clock.has_unknown_order = true;
                sanitizer.pinned_sources.forget_all();
                // The function may tell the program's other threads how far the queue has come.
                Command::Host(Arc::new(move || {
                    sanitizer.pinned_sources.forget_all();
                    sanitizer.order.host_waited_for(&before);
                    sanitizer.progress.while_busy(|| function());
                }))
            }
            Command::WaitValue { address, value, comparison } => {
                add_operation(0);
                clock.has_unknown_order = true;
                Command::WaitValue { address, value, comparison }
            }
            Command::WriteValue { address, value } => {
                // Anyone may be waiting for the value, the host included.
                sanitizer.pinned_sources.forget_all();
                sanitizer.order.host_waited_for(&clock);
                sanitizer.initialise_word(address, value);
                Command::WriteValue { address, value }
            }
        })
    }

    /// The work that happens before the queue's next command.
    fn current_clock(&self) -> VectorClock {
        let mut clock = self.clock.lock();
        self.sanitizer.order.join_host_into(&mut clock);
        clock.clone()
    }
}

impl Queue for SanitizedQueue {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        // SAFETY: `submit` requires a valid command, and `prepare` only changes its addresses to the host's for the same
        // memory.
        unsafe { self.inner.submit(self.prepare(command)?) }
    }

    unsafe fn run(&self, command: Command) -> Result<()> {
        // SAFETY: `run` requires a valid command.
        let command = unsafe { self.prepare(command) }?;
        // SAFETY: the command is still valid, since its translated addresses name the same memory.
        self.sanitizer.host_waits(&self.current_clock(), || unsafe { self.inner.run(command) })
    }

    fn record(&self, timing: Timing) -> Result<Arc<dyn Event>> {
        let clock = self.current_clock();
        Ok(Arc::new(SanitizedEvent { sanitizer: self.sanitizer, inner: self.inner.record(timing)?, clock }))
    }

    fn is_idle(&self) -> Result<bool> {
        self.sanitizer.host_queried(&self.current_clock(), self.inner.is_idle())
    }

    fn synchronize(&self) -> Result<()> {
        self.sanitizer.host_waits(&self.current_clock(), || self.inner.synchronize())
    }
}

impl Event for SanitizedEvent {
    fn has_happened(&self) -> Result<bool> {
        self.sanitizer.host_queried(&self.clock, self.inner.has_happened())
    }

    fn synchronize(&self) -> Result<()> {
        self.sanitizer.host_waits(&self.clock, || self.inner.synchronize())
    }

    fn milliseconds_since(&self, earlier: &dyn Event) -> Result<f32> {
        self.inner.milliseconds_since(&*downcast(earlier).inner)
    }
}
