//! Queues and events: each command becomes a step for the pool, unless doing it on the spot is quicker than asking.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use understudy_backend::{Command, DeviceId, Event, Queue, Result, Timing};

use crate::pool::{Mark, Progress, Step};
use crate::transfer::{self, BoxWrite, Pieces};
use crate::{Machine, kernel};

/// Up to this size a copy or fill takes less time than handing it to another thread.
const ON_THE_SPOT: u64 = 32 << 10;

pub struct CpuQueue {
    machine: Arc<Machine>,
    device: DeviceId,
    progress: Arc<Progress>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    GoesOn,
    Waits,
}

impl CpuQueue {
    /// Each step of `urgency` doubles the queue's share of turns.
    pub fn new(machine: Arc<Machine>, device: DeviceId, urgency: u32) -> Self {
        Self { machine, device, progress: Progress::new(1 << 16 >> urgency) }
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn accept(&self, command: Command, caller: Caller) -> Result<()> {
        let step = match command {
            // SAFETY: the caller vouches for the memory.
            Command::Memcpy(copy) => return unsafe { self.write_box(BoxWrite::Copy(copy), caller) },
            // SAFETY: likewise.
            Command::Memset(fill) => return unsafe { self.write_box(BoxWrite::Memset(fill), caller) },
            Command::Launch(launch) => {
                let sides = launch.grid.into_iter().chain(launch.block).map(u64::from);
                self.machine.memory.prepare_to_launch(sides.fold(1, u64::saturating_mul), &launch.params);
                self.machine.pool.job(self.machine.launcher.prepare(self.device, &launch)?)
            }
            Command::Wait(event) => Step::Wait(CpuEvent::of(&*event).mark.clone()),
            Command::Host(function) => Step::Host(Some(Arc::new(move || {
                kernel::flush_output();
                function()
            }))),
            Command::WaitValue { address, value, comparison } => {
                // SAFETY: the caller vouches for the word until the step has ended.
                Step::Until(Box::new(move || unsafe { transfer::compare(address, value, comparison) }))
            }
            Command::WriteValue { address, value } => Step::Until(Box::new(move || {
                // SAFETY: the caller vouches for the word until the step has ended.
                unsafe { transfer::store(address, value) };
                true
            })),
        };
        self.push(step, caller)
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn write_box(&self, command: BoxWrite, caller: Caller) -> Result<()> {
        let (pool, bytes) = (&self.machine.pool, command.bytes());
        let is_small = bytes <= ON_THE_SPOT;
        if !is_small && let Some(range) = command.dense_range() {
            self.machine.memory.prepare_to_fill(range);
        }
        let may_hurry = is_small && (caller == Caller::Waits || !pool.is_shuffled());
        if (may_hurry || (caller == Caller::Waits && command.piece(pool.threads()) >= bytes)) && self.is_idle()? {
            // SAFETY: the caller vouches for the memory.
            unsafe { command.write(0..bytes) };
            return Ok(());
        }
        // SAFETY: the caller vouches for the memory until the step has ended, when the pool drops it.
        self.push(pool.job(unsafe { Pieces::new(command, pool.threads()) }), caller)
    }

    fn push(&self, step: Step, caller: Caller) -> Result<()> {
        self.machine.pool.submit(&self.progress, step)?;
        if caller == Caller::Waits { self.synchronize() } else { Ok(()) }
    }
}

impl Queue for CpuQueue {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.accept(command, Caller::GoesOn) }
    }

    unsafe fn run(&self, command: Command) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.accept(command, Caller::Waits) }
    }

    fn note(&self, function: Box<dyn FnOnce() + Send>) -> Result<()> {
        if self.progress.is_idle() {
            function();
            return Ok(());
        }
        let function = std::cell::Cell::new(Some(function));
        let run = move || {
            function.take().into_iter().for_each(|function| function());
            true
        };
        self.push(Step::Until(Box::new(run)), Caller::GoesOn)
    }

    fn record(&self, timing: Timing) -> Result<Arc<dyn Event>> {
        let time = (timing == Timing::Timed).then(Arc::<OnceLock<Instant>>::default);
        match &time {
            Some(time) if self.progress.is_idle() => _ = time.set(Instant::now()),
            Some(time) => self.push(Step::Stamp(Arc::clone(time)), Caller::GoesOn)?,
            None => {}
        }
        Ok(Arc::new(CpuEvent { machine: Arc::clone(&self.machine), mark: self.progress.mark(), time }))
    }

    fn is_idle(&self) -> Result<bool> {
        self.machine.observe(self.progress.is_idle())
    }

    fn synchronize(&self) -> Result<()> {
        if self.is_idle()? { Ok(()) } else { self.machine.wait(&self.progress.mark()) }
    }
}

struct CpuEvent {
    machine: Arc<Machine>,
    mark: Mark,
    time: Option<Arc<OnceLock<Instant>>>,
}

impl CpuEvent {
    fn of(event: &dyn Event) -> &Self {
        (event as &dyn Any).downcast_ref().expect("an event comes back to its own back end")
    }

    fn time(&self) -> Instant {
        *self.time.as_ref().and_then(|time| time.get()).expect("the driver asks only of timed events that happened")
    }
}

impl Event for CpuEvent {
    fn has_happened(&self) -> Result<bool> {
        self.machine.observe(self.mark.is_reached())
    }

    fn synchronize(&self) -> Result<()> {
        self.machine.wait(&self.mark)
    }

    fn milliseconds_since(&self, earlier: &dyn Event) -> Result<f32> {
        let (end, start) = (self.time(), Self::of(earlier).time());
        // Subtraction saturates, so one of the two is zero.
        Ok((((end - start).as_secs_f64() - (start - end).as_secs_f64()) * 1e3) as f32)
    }
}
