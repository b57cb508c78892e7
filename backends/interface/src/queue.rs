//! In-order queues of commands, and the events that mark points in them.

use std::any::Any;
use std::sync::Arc;

use crate::{Command, Error, Result};

/// Runs commands one after another, without the program's help and concurrently with every other queue. Dropping a
/// queue does not wait: what was submitted still runs.
pub trait Queue: Send + Sync {
    /// Adds a command and returns at once.
    ///
    /// # Safety
    /// The memory that the command names must be valid for what it does there, until it has finished.
    unsafe fn submit(&self, command: Command) -> Result<()>;

    /// Adds a command and waits for it. A back end may do it on the calling thread.
    ///
    /// # Safety
    /// As for [`Queue::submit`].
    unsafe fn run(&self, command: Command) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.submit(command) }?;
        self.synchronize()
    }

    /// Has a brief function of the checker's run when the queue gets here, on any thread. It must not call the driver.
    fn note(&self, _function: Box<dyn FnOnce() + Send>) -> Result<()> {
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
