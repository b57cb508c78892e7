//! Streams: a back end's queue, with CUDA's rules in front of it.
//!
//! All work enters through [`Stream::enqueue`] or [`Stream::run`], so the default-stream rules, capture and sticky
//! errors are each applied in one place.

mod order;
mod per_thread;
#[cfg(test)]
pub(crate) mod tests;

use std::borrow::Cow;
use std::sync::Arc;

use cuda_types::*;
use understudy_backend::{self as backend, Address, Command, Extent, Pitched, Queue, Timing, Transfer};

use crate::handle::{Kind, object};
use crate::launch::KernelLaunch;
use crate::{Context, Driver, Live, LiveCheck, Result, context, require};
use order::Progress;
pub(crate) use order::Streams;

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
    priority: i32,
    queue: Arc<dyn Queue>,
    progress: Progress,
}

object!(Stream, CUstream, Kind::Stream, CUDA_ERROR_INVALID_HANDLE, retired = Stream::retired);

impl Stream {
    /// A priority outside the device's range is moved into it.
    pub fn create(context: &'static Context, flags: u32, priority: i32) -> Result<Live<Self>> {
        require(flags & !CU_STREAM_NON_BLOCKING.0 == 0, "unknown stream flags")?;
        let mode = if flags == 0 { Mode::Blocking } else { Mode::NonBlocking };
        let stream = LiveCheck::register(Self::new(context, mode, priority)?)?;
        context.streams.add(stream.clone());
        Ok(stream)
    }

    pub(crate) fn legacy(context: &'static Context) -> Result<Live<Self>> {
        LiveCheck::register(Self::new(context, Mode::Legacy, 0)?)
    }

    /// A stream for the driver's own work. It has no handle, and nothing waits for it or captures it.
    pub(crate) fn private(context: &'static Context) -> Result<Self> {
        Self::new(context, Mode::NonBlocking, 0)
    }

    fn new(context: &'static Context, mode: Mode, priority: i32) -> Result<Self> {
        let driver = context.driver();
        let range = &context.capabilities().priorities;
        let priority = priority.clamp(*range.start(), *range.end());
        let queue = driver.backend().create_queue(context.device_id(), priority)?;
        Ok(Self { context, id: driver.new_id(), mode, priority, queue, progress: Progress::default() })
    }

    /// The stream that a call means by `handle`, if it can be used. Default streams are the current context's.
    #[inline]
    pub fn resolve(driver: &Driver, handle: CUstream, default: DefaultStream) -> Result<StreamRef> {
        match (handle, default) {
            (CU_STREAM_LEGACY, _) | (CUstream::NULL, DefaultStream::Legacy) => {
                Ok(Cow::Borrowed(Context::current(driver)?.legacy_stream()))
            }
            (CU_STREAM_PER_THREAD | CUstream::NULL, _) => per_thread::stream_of(Context::current(driver)?),
            _ => driver.check().and_then(|()| LiveCheck::find(handle)).map(Cow::Owned),
        }
    }

    /// Destroying a stream does not wait: its work still runs.
    fn retired(stream: &LiveCheck<Self>) {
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

    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// Whether [`Stream::enqueue`] would add to a graph.
    #[inline]
    pub fn is_capturing(&self) -> bool {
        false
    }

    /// Adds a command to the stream or, during a capture, to the graph.
    ///
    /// # Safety
    /// The memory that the command names must be valid for what it does there, whenever it runs.
    pub unsafe fn enqueue(&self, command: Command) -> Result {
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

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result {
        let (to, from, extent) = (Pitched::linear(to), Pitched::linear(from), Extent::linear(bytes as u64));
        // SAFETY: the caller promises that both ranges are valid.
        if bytes == 0 {
            Ok(())
        } else {
            unsafe { self.run(Command::Copy(Transfer { to, from, extent, staging: None })) }
        }
    }

    pub(crate) fn launch(&self, launch: KernelLaunch) -> Result {
        // SAFETY: the module's variables outlive its pending work, and a back end guards what a kernel itself touches.
        unsafe { self.enqueue(launch.command()?) }
    }

    /// Marks the point after all that the stream has been given, which a capture does not allow.
    pub fn record(&self, timing: Timing) -> Result<Arc<dyn backend::Event>> {
        self.order()?;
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

    pub fn is_idle(&self) -> Result<bool> {
        if self.mode == Mode::Legacy {
            self.order()?;
        }
        self.driver().observe(self.queue.is_idle())
    }

    pub fn synchronize(&self) -> Result {
        if self.mode == Mode::Legacy {
            self.order()?;
        }
        self.drain()
    }

    /// Waits for the stream's own queue, without regard to other streams or captures.
    pub(crate) fn drain(&self) -> Result {
        self.driver().observe(self.queue.synchronize())
    }
}
