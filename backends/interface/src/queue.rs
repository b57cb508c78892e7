//! In-order queues of commands, and the events that mark points in them.

use std::any::Any;
use std::sync::Arc;

use crate::{Command, Error, Result};

/// Runs commands one after another, without the program's help and concurrently with every other queue. Dropping a
/// queue does not wait: what was submitted still runs.
pub trait Queue: Send + Sync {
    /// Adds a command, without waiting for any that came before it.
    ///
    /// It may still take time. A small command may be done on the calling thread. The first launch of a kernel with a
    /// shape of block may prepare or compile it here, so that a kernel which cannot run fails at its own launch.
    ///
    /// # Safety
    /// The memory that the command names must be valid for what it does there, until it has finished.
    unsafe fn submit(&self, command: Command) -> Result<()>;

    /// Adds a command and waits for it. A back end may do it on the calling thread.
    ///
    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn run(&self, command: Command) -> Result<()> {
        // SAFETY: the command's memory is valid until it has finished.
        unsafe { self.submit(command) }?;
        self.synchronize()
    }

    /// Has the sanitizer's function called when the queue gets here: on any thread, or at once if the queue is idle. It
    /// holds up this queue and no other, and must not call the driver. After a fault it is dropped instead.
    fn add_callback(&self, _callback: Box<dyn FnOnce() + Send>) -> Result<()> {
        Err(Error::Unsupported("checking for uninitialised memory"))
    }

    /// Marks the point after all that has been submitted so far.
    fn record(&self, timing: Timing) -> Result<Arc<dyn Event>>;

    /// Whether all that has been submitted has finished.
    fn is_idle(&self) -> Result<bool>;

    /// Waits for all that was submitted before the call.
    fn synchronize(&self) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    Timed,
    Untimed,
}

/// A point in a queue. It happens once; CUDA's event, which can be recorded again, holds the latest of these.
pub trait Event: Any + Send + Sync {
    fn has_happened(&self) -> Result<bool>;

    fn synchronize(&self) -> Result<()>;

    /// Negative if `earlier` was in fact later. Both are [`Timing::Timed`] and have happened.
    fn milliseconds_since(&self, earlier: &dyn Event) -> Result<f32>;
}
