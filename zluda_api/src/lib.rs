//! What the CUDA driver API means, for any back end.
//!
//! This crate validates each call once and owns all of CUDA's rules: handles, contexts, default streams, capture,
//! graphs and sticky errors. It names no back end and never dereferences a device address; its tests run on a mock
//! whose addresses lead nowhere. Where NVIDIA's driver returns a code we return the same, and where it crashes we
//! return an error.
//!
//! No lock is held while the program's own code runs, or while a thread waits for the device.

mod check;
#[cfg(test)]
mod concurrency;
pub mod context;
pub mod device;
mod driver;
mod error;
pub mod event;
pub mod graph;
pub mod handle;
pub mod launch;
pub mod memory;
#[cfg(test)]
mod mock;
pub mod module;
pub mod stream;
pub mod tally;
pub mod texture;

pub use context::Context;
pub use device::Device;
pub use driver::{DRIVER_VERSION, Driver};
pub use error::{Error, Result, require};
pub use event::Event;
pub use handle::{Live, LiveCheck};
pub use stream::{Stream, StreamRef};
