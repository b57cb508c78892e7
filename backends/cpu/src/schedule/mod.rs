//! The lane scheduler, which runs a block that cannot run as warp loops, and keeps PTX's promise that every thread
//! makes progress.
//!
//! [`block`] rotates among a block's warps and keeps its barriers. [`lanes`] picks among the diverged lanes of one
//! warp. Neither knows what it runs: an [`executor`] is the SIMT fallback, interpreted or compiled, or the vectorised
//! form's coroutines.
//!
//! Invariant: all state is in the [`BlockScheduler`] and the block's memory. So a run can stop between any two calls of
//! the executor and go on later, on another thread, or in compiled code where it began in the interpreter.

mod block;
mod coroutines;
mod executor;
mod fallback;
mod lanes;

pub use block::{BlockScheduler, StopReason};
pub use coroutines::CoroutineExecutor;
pub use executor::LaneExecutor;
pub use fallback::FallbackExecutor;
