//! Streams: a back end's queue, with CUDA's rules in front of it.
//!
//! The program's work comes in as an [`Operation`](crate::Operation), through [`Stream::submit`]. This file is the
//! level below that: it takes the back end's commands, orders them with the legacy stream and makes their faults
//! sticky. It captures nothing, and refuses a stream that is being captured.
//!
//! Work in the legacy stream waits for all earlier work in its context's blocking streams, and the other way round.
//! Each stream counts its submissions, so that a wait is added only when there is something new to wait for.

mod clock;
mod default;
mod list;
mod submit;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{self as backend, Address, Command, Extent, Memcpy, Pitched, Queue, Timing};

use crate::capture::{CaptureInfo, StreamIdentity};
use crate::handle::{HandleKind, object};
use crate::launch::Attributes;
use crate::{Context, Driver, Live, LiveCheck, Result, host_function, require};
use clock::StreamClock;
pub(crate) use clock::{ClockedPoint, Tick};
pub use default::StreamRef;

/// A context's streams other than the legacy one.
pub(crate) type StreamList = list::DrainingList<Live<Stream>>;

/// How a stream relates to the legacy stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum StreamMode {
    Legacy,
    Blocking,
    NonBlocking,
}

pub struct Stream {
    context: &'static Context,
    id: u64,
    mode: StreamMode,
    attributes: Mutex<Attributes>,
    queue: Arc<dyn Queue>,
    submissions: AtomicU64,
    /// How many of the legacy stream's submissions this stream has been made to wait for.
    awaited_of_legacy: AtomicU64,
    /// How many of this stream's submissions the legacy stream has been made to wait for.
    awaited_by_legacy: AtomicU64,
    pub(crate) clock: StreamClock,
}

object!(Stream, CUstream, HandleKind::Stream, CUDA_ERROR_INVALID_HANDLE, retired = Stream::retired);

impl Stream {
    /// A priority outside the device's range is moved into it.
    pub fn create(context: &'static Context, flags: u32, priority: i32) -> Result<Live<Self>> {
        require(flags & !CU_STREAM_NON_BLOCKING.0 == 0, "unknown stream flags")?;
        let mode = if flags == 0 { StreamMode::Blocking } else { StreamMode::NonBlocking };
        let stream = Self::with_handle(context, mode, priority)?;
        stream.report_created(&context.driver().hooks);
        Ok(stream)
    }

    fn with_handle(context: &'static Context, mode: StreamMode, priority: i32) -> Result<Live<Self>> {
        let stream = LiveCheck::register(Self::new(context, mode, priority, false)?)?;
        for gate in context.streams.add(stream.id, stream.clone()) {
            stream.wait_for(gate)?;
        }
        Ok(stream)
    }

    pub(crate) fn legacy(context: &'static Context) -> Result<Live<Self>> {
        LiveCheck::register(Self::new(context, StreamMode::Legacy, 0, false)?)
    }

    /// A stream for the driver's own work. It has no handle, and nothing waits for it or captures it.
    pub(crate) fn private(context: &'static Context) -> Result<Self> {
        Self::new(context, StreamMode::NonBlocking, 0, true)
    }

    fn new(context: &'static Context, mode: StreamMode, priority: i32, is_private: bool) -> Result<Self> {
        let driver = context.driver();
        let attributes = Attributes::default().with_priority(priority, &context.capabilities().priorities);
        let queue = driver.backend().create_queue(context.device_id(), attributes.priority())?;
        Ok(Self {
            context,
            mode,
            attributes: Mutex::new(attributes),
            queue: driver.hooks.wrap_queue(queue, is_private),
            id: driver.new_id(),
            submissions: AtomicU64::new(0),
            awaited_of_legacy: AtomicU64::new(0),
            awaited_by_legacy: AtomicU64::new(0),
            clock: StreamClock::new(),
        })
    }

    /// Destroying a stream does not wait: its work still runs.
    fn retired(stream: &LiveCheck<Self>) {
        stream.driver().captures.cancel(stream.identity());
        stream.context.streams.remove(stream.id, |other| other.queue.is_idle() == Ok(false));
    }

    #[inline]
    pub fn context(&self) -> &'static Context {
        self.context
    }

    #[inline]
    pub fn driver(&self) -> &'static Driver {
        self.context.driver()
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn flags(&self) -> u32 {
        if self.mode == StreamMode::NonBlocking { CU_STREAM_NON_BLOCKING.0 } else { CU_STREAM_DEFAULT.0 }
    }

    pub fn is_legacy(&self) -> bool {
        self.mode == StreamMode::Legacy
    }

    pub fn attributes(&self) -> Attributes {
        self.attributes.lock().clone()
    }

    /// The queue keeps the priority that it was made with, which is only a hint.
    pub fn set_attributes(&self, attributes: Attributes) {
        let priority = attributes.priority();
        *self.attributes.lock() = attributes.with_priority(priority, &self.context.capabilities().priorities);
    }

    pub(crate) fn identity(&self) -> StreamIdentity {
        StreamIdentity {
            id: self.id,
            context: self.context.handle(),
            resource_owner: self.context.resource_owner().handle(),
            is_legacy: self.mode == StreamMode::Legacy,
            is_blocking: self.mode == StreamMode::Blocking,
        }
    }

    /// Whether [`Stream::submit`] would add to a graph.
    #[inline]
    pub(crate) fn is_capturing(&self) -> bool {
        let captures = &self.driver().captures;
        captures.any() && captures.has(self.identity())
    }

    /// `None` if the stream is not being captured.
    pub fn capture_info(&self) -> Result<Option<CaptureInfo>> {
        let captures = &self.driver().captures;
        if captures.any() { captures.info(self.identity()) } else { Ok(None) }
    }

    /// Refuses a call that cannot be captured, and invalidates the stream's capture if it has one.
    #[inline]
    pub fn forbid_capture(&self) -> Result {
        let captures = &self.driver().captures;
        if captures.any() { captures.forbid_on(self.identity()) } else { Ok(()) }
    }

    /// Invalidates the stream's capture, if it has one, because work that was meant for it was refused.
    pub fn invalidate_capture(&self) {
        self.driver().captures.invalidate(self.identity());
    }
}

/// Commands for the back end.
impl Stream {
    /// Adds a command and returns at once.
    ///
    /// # Safety
    /// The memory that the command names must be valid for what it does there, until it has run.
    pub(crate) unsafe fn enqueue(&self, command: Command) -> Result {
        self.before_command()?;
        // SAFETY: the command's memory stays valid until it has run, which is all that the queue asks.
        self.driver().observe(unsafe { self.queue.submit(command) })?;
        self.submissions.fetch_add(1, Ordering::Release);
        Ok(())
    }

    /// Adds a command and waits for it.
    ///
    /// # Safety
    /// The memory that the command names must be valid for what it does there, until this returns.
    #[inline]
    pub(crate) unsafe fn run(&self, command: Command) -> Result {
        self.driver().check_caller()?;
        self.before_command()?;
        // SAFETY: the command's memory stays valid during this call, and the command has ended when `run` returns.
        self.driver().observe(unsafe { self.queue.run(command) })
    }

    /// Copies `bytes` to the device, and waits.
    ///
    /// # Safety
    /// There must be room for them at `address`.
    pub(crate) unsafe fn write(&self, address: Address, bytes: &[u8]) -> Result {
        // SAFETY: `address` has room for the slice, which is borrowed until the copy has ended.
        unsafe { self.copy(address, bytes.as_ptr() as Address, bytes.len()) }
    }

    /// Copies a word from the device, and waits.
    ///
    /// # Safety
    /// There must be four bytes at `address`.
    pub(crate) unsafe fn read_u32(&self, address: Address) -> Result<u32> {
        let mut word = 0;
        // SAFETY: both ends have four bytes, and `word` outlives the copy.
        unsafe { self.copy(&raw mut word as Address, address, size_of::<u32>()) }?;
        Ok(word)
    }

    /// # Safety
    /// There must be `bytes` bytes at both addresses, until this returns.
    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result {
        if bytes == 0 {
            return Ok(());
        }
        let extent = Extent::linear(bytes as u64);
        let memcpy = Memcpy { to: Pitched::linear(to), from: Pitched::linear(from), extent, staging: None };
        // SAFETY: the command names just the two ranges, which are valid during this call.
        unsafe { self.run(Command::Memcpy(memcpy)) }
    }

    /// Marks the point after all that the stream has been given.
    pub(crate) fn record(&self, timing: Timing) -> Result<Arc<dyn backend::Event>> {
        self.record_with_clock(timing).map(|recorded| recorded.point)
    }

    /// The same, with the frees that the point follows.
    #[inline]
    pub(crate) fn record_with_clock(&self, timing: Timing) -> Result<ClockedPoint> {
        self.before_command()?;
        let clock = self.clock.read();
        // In the legacy stream even this comes between what blocking streams are given before and after it.
        self.submissions.fetch_add(1, Ordering::Release);
        Ok(ClockedPoint { point: self.driver().observe(self.queue.record(timing))?, clock })
    }

    /// Holds the stream until `point` has happened.
    pub(crate) fn wait_for(&self, point: Arc<dyn backend::Event>) -> Result {
        // SAFETY: a wait names no memory.
        unsafe { self.enqueue(Command::Wait(point)) }
    }

    /// Runs `function` as a host function when the stream gets there. A closure cannot be captured.
    pub fn add_callback(&self, function: impl Fn() + Send + Sync + 'static) -> Result {
        // SAFETY: a host function names no memory.
        unsafe { self.enqueue(Command::Host(Arc::new(move || host_function::run(&function)))) }
    }

    /// Keeps `value` alive until the stream has done all that it has been given so far.
    pub(crate) fn keep_alive(&self, value: impl Send + Sync + 'static) -> Result {
        self.add_callback(move || _ = &value)
    }
}

/// The legacy stream's implicit order, and waiting.
impl Stream {
    /// Refuses a stream that is being captured, and adds the waits that the legacy stream implies.
    #[inline]
    fn before_command(&self) -> Result {
        self.forbid_capture()?;
        self.add_implicit_waits()
    }

    /// Makes the stream wait for what its next command would have to.
    #[inline]
    pub(crate) fn add_implicit_waits(&self) -> Result {
        if self.mode == StreamMode::NonBlocking || self.driver().try_elide_wait() {
            return Ok(());
        }
        if self.mode == StreamMode::Blocking {
            return self.catch_up_with(self.context.legacy_stream(), &self.awaited_of_legacy);
        }
        for stream in self.context.streams.matching(|stream| stream.has_new_work_for_legacy()) {
            self.catch_up_with(&stream, &stream.awaited_by_legacy)?;
        }
        Ok(())
    }

    fn has_new_work_for_legacy(&self) -> bool {
        self.mode == StreamMode::Blocking
            && self.submissions.load(Ordering::Acquire) > self.awaited_by_legacy.load(Ordering::Acquire)
    }

    /// Makes this stream wait for all of `other`'s submissions. `awaited` counts those that it waits for already.
    fn catch_up_with(&self, other: &Stream, awaited: &AtomicU64) -> Result {
        let submissions = other.submissions.load(Ordering::Acquire);
        if submissions <= awaited.load(Ordering::Acquire) {
            return Ok(());
        }
        let driver = self.driver();
        let clock = other.clock.read();
        if driver.hooks.is_checking() || !driver.observe(other.queue.is_idle())? {
            let point = driver.observe(other.queue.record(Timing::Untimed))?;
            // SAFETY: a wait names no memory.
            driver.observe(unsafe { self.queue.submit(Command::Wait(point)) })?;
        }
        self.clock.join(clock);
        // Only now, or a second thread could skip the wait and get ahead of it.
        awaited.fetch_max(submissions, Ordering::Release);
        Ok(())
    }

    /// The legacy stream counts as busy while a blocking stream is, but not the other way round.
    fn before_query(&self) -> Result {
        if self.is_legacy() { self.before_command() } else { self.forbid_capture() }
    }

    pub fn is_idle(&self) -> Result<bool> {
        self.before_query()?;
        self.driver().observe(self.queue.is_idle())
    }

    pub fn synchronize(&self) -> Result {
        self.driver().check_caller()?;
        self.before_query()?;
        self.drain()?;
        self.context.synchronized();
        Ok(())
    }

    /// Follows the launch of a kernel or a graph, and waits for it under `CUDA_LAUNCH_BLOCKING`.
    #[inline]
    pub(crate) fn after_launch(&self) -> Result {
        if self.driver().variables.launch_blocking && !self.is_capturing() { self.drain() } else { Ok(()) }
    }

    /// The point after the work in the stream's own queue, unless that has finished.
    pub(crate) fn pending_work(&self) -> Result<Option<Arc<dyn backend::Event>>> {
        let driver = self.driver();
        if driver.observe(self.queue.is_idle())? {
            return Ok(None);
        }
        driver.observe(self.queue.record(Timing::Untimed)).map(Some)
    }

    /// Waits for the stream's own queue, without regard to other streams or captures.
    pub(crate) fn drain(&self) -> Result {
        self.driver().observe(self.queue.synchronize())
    }
}
