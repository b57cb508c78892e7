//! Queues and events: each command becomes an item for the pool, unless the caller can do it sooner than hand it over.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use understudy_backend::{Command, DeviceId, Event, Queue, Result, Timing};

use crate::device::DeviceState;
use crate::pool::{FenceValue, QueueItem, Timeline};
use crate::sys::threads;
use crate::transfer::{self, BoxWrite, Pieces};

/// Up to this size a memcpy or memset takes less time than handing it to another thread.
const MOST_INLINE_BYTES: u64 = 32 << 10;
/// The [stride](Timeline::new) of a queue with the default priority.
const DEFAULT_STRIDE: u64 = 1 << 16;

pub struct CpuQueue {
    state: Arc<DeviceState>,
    device: DeviceId,
    timeline: Arc<Timeline>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Submission {
    Asynchronous,
    Synchronous,
}

impl CpuQueue {
    /// Each level of `urgency` doubles the queue's share of time slices.
    pub fn new(state: Arc<DeviceState>, device: DeviceId, urgency: u32) -> Self {
        Self { state, device, timeline: Timeline::new(DEFAULT_STRIDE >> urgency) }
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn accept(&self, command: Command, submission: Submission) -> Result<()> {
        let memory = &self.state.memory;
        let layout = &memory.space.layout;
        memory.prepare_for_use();
        // SAFETY: the memory that the command names is valid until it has finished. The pool runs an item only until
        // then.
        let item = unsafe {
            match command {
                Command::Memcpy(memcpy) => return self.write_box(BoxWrite::Memcpy(memcpy), submission),
                Command::Memset(memset) => return self.write_box(BoxWrite::Memset(memset), submission),
                Command::Launch(launch) => {
                    let sides = launch.grid.into_iter().chain(launch.block).map(u64::from);
                    memory.prepare_to_launch(sides.fold(1, u64::saturating_mul), &launch.params);
                    self.state.pool.job(self.state.launcher.work_for(self.device, &launch)?)
                }
                Command::Wait(event) => QueueItem::Wait(CpuEvent::of(&*event).fence.clone()),
                Command::Host(function) => QueueItem::Host(Some(Arc::new(move || {
                    understudy_printf::flush_output();
                    function()
                }))),
                Command::WaitValue { address, value, comparison } => {
                    QueueItem::Poll(Box::new(move || transfer::compare(layout.to_host(address), value, comparison)))
                }
                Command::WriteValue { address, value } => QueueItem::Poll(Box::new(move || {
                    transfer::store(layout.to_host(address), value);
                    true
                })),
            }
        };
        self.push(item, submission)
    }

    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn write_box(&self, mut command: BoxWrite, submission: Submission) -> Result<()> {
        command.translate(|address| self.state.memory.space.layout.to_host(address));
        let pool = &self.state.pool;
        let bytes = command.bytes();
        let is_small = bytes <= MOST_INLINE_BYTES;
        if !is_small && let Some(range) = command.dense_range() {
            self.state.memory.prepare_to_fill(range);
        }
        let suits_caller = match submission {
            // `--schedule` must be free to put it off.
            Submission::Asynchronous => is_small && !pool.is_shuffled(),
            Submission::Synchronous => is_small || command.piece_bytes(pool.threads()) >= bytes,
        };
        if suits_caller && can_wait_for_moves() && self.is_idle()? {
            // SAFETY: the command's memory is valid, and the part is the whole box.
            unsafe { command.write(0..bytes) };
            return Ok(());
        }
        // SAFETY: the command's memory is valid until it has finished, when the pool drops it.
        self.push(pool.job(unsafe { Pieces::new(command, pool.threads()) }), submission)
    }

    fn push(&self, item: QueueItem, submission: Submission) -> Result<()> {
        self.state.pool.submit(&self.timeline, item)?;
        if submission == Submission::Synchronous { self.synchronize() } else { Ok(()) }
    }
}

/// Whether the caller's write would survive an [export](crate::exec::traps::while_writes_wait). A thread is asked once,
/// since the question takes longer than a small copy.
#[inline]
fn can_wait_for_moves() -> bool {
    thread_local!(static BLOCKS_FAULTS: bool = threads::blocks_faults());
    !BLOCKS_FAULTS.with(|&blocks| blocks)
}

impl Queue for CpuQueue {
    unsafe fn submit(&self, command: Command) -> Result<()> {
        // SAFETY: the command's memory is valid until it has finished.
        unsafe { self.accept(command, Submission::Asynchronous) }
    }

    unsafe fn run(&self, command: Command) -> Result<()> {
        // SAFETY: the command's memory is valid until it has finished.
        unsafe { self.accept(command, Submission::Synchronous) }
    }

    fn add_callback(&self, callback: Box<dyn FnOnce() + Send>) -> Result<()> {
        if self.timeline.is_idle() {
            callback();
            return Ok(());
        }
        self.push(self.state.pool.callback(callback), Submission::Asynchronous)
    }

    fn record(&self, timing: Timing) -> Result<Arc<dyn Event>> {
        let time = (timing == Timing::Timed).then(Arc::<OnceLock<Instant>>::default);
        if let Some(time) = &time {
            if self.timeline.is_idle() {
                time.get_or_init(Instant::now);
            } else {
                self.push(QueueItem::Timestamp(Arc::clone(time)), Submission::Asynchronous)?;
            }
        }
        Ok(Arc::new(CpuEvent { state: Arc::clone(&self.state), fence: self.timeline.fence(), time }))
    }

    fn is_idle(&self) -> Result<bool> {
        self.state.answer_query(self.timeline.is_idle())
    }

    fn synchronize(&self) -> Result<()> {
        if self.is_idle()? { Ok(()) } else { self.state.wait(&self.timeline.fence()) }
    }
}

struct CpuEvent {
    state: Arc<DeviceState>,
    fence: FenceValue,
    /// When it happened, if it is timed.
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
        self.state.answer_query(self.fence.is_reached())
    }

    fn synchronize(&self) -> Result<()> {
        self.state.wait(&self.fence)
    }

    fn milliseconds_since(&self, earlier: &dyn Event) -> Result<f32> {
        let start = Self::of(earlier).time();
        let end = self.time();
        // Subtraction saturates, so one of the two is zero.
        Ok((((end - start).as_secs_f64() - (start - end).as_secs_f64()) * 1e3) as f32)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use understudy_backend::{Backend, Word};
    use understudy_options::Options;

    use super::*;
    use crate::CpuBackend;

    const PATIENCE: Duration = Duration::from_secs(60);

    #[test]
    fn a_slow_callback_holds_its_own_queue_and_no_other() {
        let backend = CpuBackend::new(&Options::default()).unwrap();
        let [slow, other] = [(); 2].map(|()| backend.create_queue(DeviceId(0), 0).unwrap());
        let (log, events) = mpsc::channel();
        let (open_gate, gate) = mpsc::channel();
        let (release, released) = mpsc::channel();

        // While a host function holds the queue, the callbacks cannot be run by this thread as it adds them.
        let gate = parking_lot::Mutex::new(gate);
        // SAFETY: the command names no memory.
        unsafe { slow.submit(Command::Host(Arc::new(move || gate.lock().recv_timeout(PATIENCE).unwrap()))) }.unwrap();
        let first_log = log.clone();
        let first = move || {
            first_log.send("first begins").unwrap();
            first_log.send(released.recv_timeout(PATIENCE).unwrap_or("first gave up")).unwrap();
        };
        slow.add_callback(Box::new(first)).unwrap();
        slow.add_callback(Box::new(move || log.send("second").unwrap())).unwrap();
        open_gate.send(()).unwrap();
        assert_eq!(events.recv_timeout(PATIENCE), Ok("first begins"));

        let mut word = 0u32;
        // SAFETY: the word outlives the command, which is waited for.
        unsafe { other.run(Command::WriteValue { address: &raw mut word as u64, value: Word::U32(7) }) }.unwrap();
        assert_eq!(word, 7);
        assert_eq!(slow.is_idle(), Ok(false));

        release.send("first ends").unwrap();
        slow.synchronize().unwrap();
        assert_eq!(Vec::from_iter(events.try_iter()), ["first ends", "second"]);
    }
}
