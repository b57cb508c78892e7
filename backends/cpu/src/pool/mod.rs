//! The thread pool that runs all queues.
//!
//! A queue is a [`Timeline`] and its [`QueueItem`]s. The [`run_queue`] decides whose item is next, a [`job`] cuts an
//! item that takes time into slices, and the [`threads`] run those.
//!
//! There is one lock. It is never held while work, a callback or a host function runs.

mod job;
mod run_queue;
#[cfg(test)]
mod tests;
mod threads;
mod timeline;
mod work;

use std::sync::Arc;

use understudy_backend::{Error, Result};

use job::Job;
pub use run_queue::QueueItem;
use threads::PoolShared;
pub use timeline::{FenceValue, Timeline};
use work::CallbackWork;
pub use work::{ParkedUnit, Residency, UnitCost, Work, WorkInfo, WorkResult};

/// The threads end when this is dropped and their work is done.
pub struct Pool(Arc<PoolShared>);

impl Pool {
    /// At most `threads` work on one job. None spins unless one of the `cores` would otherwise be idle.
    pub fn new(threads: u32, cores: u32) -> Self {
        Self(Arc::new(PoolShared::new(threads, cores, None)))
    }

    /// The pool of `--schedule`.
    pub fn shuffled(seed: u64) -> Self {
        Self(Arc::new(PoolShared::new(1, 1, Some(seed))))
    }

    pub fn is_shuffled(&self) -> bool {
        self.0.is_shuffled
    }

    pub fn threads(&self) -> u32 {
        self.0.threads
    }

    /// Whether all that was submitted has ended, well or not.
    pub fn is_idle(&self) -> bool {
        self.0.is_idle()
    }

    /// The first fault, if there has been one.
    pub fn check(&self) -> Result<()> {
        self.0.fault.get().map_or(Ok(()), |fault| Err(fault.clone().into()))
    }

    pub fn job(&self, work: impl Work + 'static) -> QueueItem {
        QueueItem::Job(Job::new(Arc::new(work), self.0.threads))
    }

    /// An item that calls a function as any other work is run, and so holds up no other queue. A fault cancels it.
    pub fn callback(&self, callback: Box<dyn FnOnce() + Send>) -> QueueItem {
        self.job(CallbackWork::new(callback))
    }

    pub fn submit(&self, queue: &Arc<Timeline>, item: QueueItem) -> Result<()> {
        self.0.submit(queue, item).map_err(|error| Error::System(format!("a thread could not be started: {error}")))
    }

    /// Returns when `fence` is reached, having helped to reach it.
    pub fn wait(&self, fence: &FenceValue) -> Result<()> {
        if !fence.is_reached() {
            self.0.help_until(fence);
        }
        self.check()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.close();
    }
}
