//! Streams: a back end's queue, with CUDA's rules in front of it.
//!
//! All work ends up in [`Stream::enqueue`] or [`Stream::run`], so the default-stream rules, capture and sticky
//! errors are each applied in one place.

mod order;
mod per_thread;
#[cfg(test)]
pub(crate) mod tests;
mod values;

use std::borrow::Cow;
use std::sync::Arc;

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{self as backend, Address, Command, Extent, Memcpy, Pitched, Queue, Timing};

use crate::graph::{CopyNode, Operation};
use crate::handle::{Kind, object};
use crate::launch::Attributes;
use crate::{Context, Driver, Error, Live, LiveCheck, Result, check, context, require};
use order::Progress;
pub(crate) use order::Streams;
pub use values::Values;

/// A stream as a call sees it. The legacy stream is borrowed, so the commonest calls count no references.
pub type StreamRef = Cow<'static, Live<Stream>>;

/// How a stream relates to the legacy stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Legacy,
    Blocking,
    NonBlocking,
}

pub struct Stream {
    context: &'static Context,
    id: u64,
    mode: Mode,
    attributes: Mutex<Attributes>,
    queue: Arc<dyn Queue>,
    progress: Progress,
}

object!(Stream, CUstream, Kind::Stream, CUDA_ERROR_INVALID_HANDLE, retired = Stream::retired);

impl Stream {
    /// A priority outside the device's range is moved into it.
    pub fn create(context: &'static Context, flags: u32, priority: i32) -> Result<Live<Self>> {
        require(flags & !CU_STREAM_NON_BLOCKING.0 == 0, "unknown stream flags")?;
        let mode = if flags == 0 { Mode::Blocking } else { Mode::NonBlocking };
        Self::with_handle(context, mode, priority).inspect(|stream| check::created(stream))
    }

    fn with_handle(context: &'static Context, mode: Mode, priority: i32) -> Result<Live<Self>> {
        let stream = LiveCheck::register(Self::new(context, mode, priority, false)?)?;
        context.streams.add(&stream).map(|()| stream)
    }

    pub(crate) fn legacy(context: &'static Context) -> Result<Live<Self>> {
        LiveCheck::register(Self::new(context, Mode::Legacy, 0, false)?)
    }

    /// A stream for the driver's own work. It has no handle, and nothing waits for it or captures it.
    pub(crate) fn private(context: &'static Context) -> Result<Self> {
        Self::new(context, Mode::NonBlocking, 0, true)
    }

    fn new(context: &'static Context, mode: Mode, priority: i32, is_private: bool) -> Result<Self> {
        let driver = context.driver();
        let attributes = Attributes::default().with_priority(priority, &context.capabilities().priorities);
        let mut queue = driver.backend().create_queue(context.device_id(), attributes.priority())?;
        if let Some(sanitizer) = check::checking() {
            queue = sanitizer.wrap_queue(queue, is_private);
        }
        let attributes = Mutex::new(attributes);
        Ok(Self { context, id: driver.new_id(), mode, attributes, queue, progress: Progress::default() })
    }

    /// The stream that a call means by `handle`, if it can be used. Default streams are the current context's.
    #[inline]
    pub fn resolve(driver: &Driver, handle: CUstream, default: DefaultStream) -> Result<StreamRef> {
        match (handle, default) {
            (CU_STREAM_LEGACY, _) | (CUstream::NULL, DefaultStream::Legacy) => {
                Ok(Cow::Borrowed(Context::current(driver)?.legacy_stream()))
            }
            (CU_STREAM_PER_THREAD | CUstream::NULL, _) => per_thread::stream_of(Context::current(driver)?),
            _ => {
                driver.check_fault()?;
                let stream = LiveCheck::<Self>::find(handle)?;
                let detached = || Error::new(CUDA_ERROR_STREAM_DETACHED, "the stream's green context is destroyed");
                if stream.context.is_active() { Ok(Cow::Owned(stream)) } else { Err(detached()) }
            }
        }
    }

    /// Destroying a stream does not wait: its work still runs.
    fn retired(stream: &LiveCheck<Self>) {
        stream.driver().captures.cancel(stream);
        stream.context.streams.remove(stream);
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
        if self.mode == Mode::NonBlocking { CU_STREAM_NON_BLOCKING.0 } else { CU_STREAM_DEFAULT.0 }
    }

    pub fn is_legacy(&self) -> bool {
        self.mode == Mode::Legacy
    }

    pub fn attributes(&self) -> Attributes {
        self.attributes.lock().clone()
    }

    /// The queue keeps the priority that it was made with, which is only a hint.
    pub fn set_attributes(&self, attributes: Attributes) {
        let priority = attributes.priority();
        *self.attributes.lock() = attributes.with_priority(priority, &self.context.capabilities().priorities);
    }

    /// Whether [`Stream::enqueue`] would add to a graph.
    #[inline]
    pub fn is_capturing(&self) -> bool {
        self.driver().captures.holds(self)
    }

    /// Refuses a call that cannot be captured, and ruins the stream's capture if it has one.
    pub fn forbid_capture(&self) -> Result {
        self.driver().captures.forbid_on(self)
    }

    /// Does `operation` or, during a capture, adds it to the graph.
    pub fn submit(&self, operation: Operation) -> Result {
        if self.is_capturing() { self.capture(operation) } else { operation.issue(self) }
    }

    /// Adds a node to the stream's capture, which it must have.
    pub fn capture(&self, operation: Operation) -> Result {
        self.driver().captures.add(self, operation).map(drop)
    }

    /// Adds a command to the stream or, during a capture, to the graph.
    ///
    /// # Safety
    /// The memory that the command names must be valid for what it does there, whenever it runs.
    pub unsafe fn enqueue(&self, command: Command) -> Result {
        match command {
            Command::Memcpy(transfer) if self.is_capturing() => {
                return self.capture(Operation::Memcpy(Arc::new(CopyNode::captured(transfer, self.context))));
            }
            Command::Memset(fill) if self.is_capturing() => return self.capture(Operation::Memset(fill, self.context)),
            _ => {}
        }
        self.order()?;
        // SAFETY: the caller's promise is the same.
        self.driver().observe(unsafe { self.queue.submit(command) })?;
        self.progress.count_submission();
        Ok(())
    }

    /// Adds a command and waits for it, which a capture does not allow.
    ///
    /// # Safety
    /// The memory that the command names must be valid for what it does there, until this returns.
    #[inline]
    pub unsafe fn run(&self, command: Command) -> Result {
        self.driver().check_caller()?;
        self.order()?;
        // SAFETY: the caller's promise is the same.
        self.driver().observe(unsafe { self.queue.run(command) })
    }

    /// Copies `bytes` to the device, and waits.
    ///
    /// # Safety
    /// There must be room for them at `address`.
    pub(crate) unsafe fn write(&self, address: Address, bytes: &[u8]) -> Result {
        // SAFETY: the caller's promise, and `bytes` outlives the wait.
        unsafe { self.copy(address, bytes.as_ptr() as Address, bytes.len()) }
    }

    /// Copies from the device to `bytes`, and waits.
    ///
    /// # Safety
    /// There must be that many at `address`.
    pub(crate) unsafe fn read(&self, address: Address, bytes: &mut [u8]) -> Result {
        // SAFETY: the caller's promise, and `bytes` outlives the wait.
        unsafe { self.copy(bytes.as_mut_ptr() as Address, address, bytes.len()) }
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result {
        let (to, from, extent) = (Pitched::linear(to), Pitched::linear(from), Extent::linear(bytes as u64));

        if bytes == 0 {
            Ok(())
        } else {
            // SAFETY: the caller promises that both ranges are valid.
            unsafe { self.run(Command::Memcpy(Memcpy { to, from, extent, staging: None })) }
        }
    }

    /// Marks the point after all that the stream has been given, which a capture does not allow.
    pub fn record(&self, timing: Timing) -> Result<Arc<dyn backend::Event>> {
        self.order()?;
        // In the legacy stream even this comes between what blocking streams are given before and after it.
        self.progress.count_submission();
        self.driver().observe(self.queue.record(timing))
    }

    /// Holds the stream until `point` has happened.
    pub fn wait_for(&self, point: Arc<dyn backend::Event>) -> Result {
        // SAFETY: a wait names no memory.
        unsafe { self.enqueue(Command::Wait(point)) }
    }

    /// Runs a function of the program's when the stream gets there.
    pub fn call(&self, function: impl Fn() + Send + Sync + 'static) -> Result {
        // SAFETY: a host function names no memory.
        unsafe { self.enqueue(Command::Host(Arc::new(move || context::as_host_function(&function)))) }
    }

    /// The legacy stream counts as busy while a blocking stream is, but not the other way round.
    fn prepare_query(&self) -> Result {
        if self.is_legacy() { self.order() } else { self.forbid_capture() }
    }

    pub fn is_idle(&self) -> Result<bool> {
        self.prepare_query()?;
        self.driver().observe(self.queue.is_idle())
    }

    pub fn synchronize(&self) -> Result {
        self.driver().check_caller()?;
        self.prepare_query()?;
        self.drain().map(|()| self.driver().memory.synchronized())
    }

    /// Follows the launch of a kernel or a graph.
    #[inline]
    pub(crate) fn launched(&self) -> Result {
        if self.driver().variables.launch_blocking && !self.is_capturing() { self.drain() } else { Ok(()) }
    }

    /// Waits for the stream's own queue, without regard to other streams or captures.
    pub(crate) fn drain(&self) -> Result {
        self.driver().observe(self.queue.synchronize())
    }
}
