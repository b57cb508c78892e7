//! What the CUDA driver API means, for any back end.
//!
//! This crate validates each call once and owns all of CUDA's rules: handles, contexts, default streams, capture,
//! graphs and sticky errors. It names no back end and never dereferences a device address; its tests run on a mock
//! whose addresses lead nowhere. Where NVIDIA's driver returns a code we return the same, and where it crashes we
//! return an error.
//!
//! No lock is held while the program's own code runs, or while a thread waits for the device.
//!
//! # Layers
//!
//! Each layer uses only those listed before it. A later one may add methods to an earlier one's type.
//!
//! 1. State that knows no context or stream: errors, handles, the sanitizer's hooks, [`Device`], the address map and
//!    pools of [`memory`], and the bookkeeping of [`capture`].
//! 2. [`Driver`], [`Context`] and [`Stream`], which refer to each other. Here a stream takes the back end's commands.
//! 3. What lives in a context: events, allocations, arrays, modules and textures.
//! 4. [`Operation`]: validated work, as data.
//! 5. [`Graph`](graph::Graph), which keeps operations.
//! 6. [`Stream::submit`], which sends an operation to the back end or to a graph, and the launch of a graph.

pub mod capture;
#[cfg(test)]
mod concurrency;
pub mod context;
pub mod device;
mod driver;
mod error;
pub mod event;
pub mod graph;
pub mod handle;
mod hooks;
mod host_function;
pub mod launch;
pub mod launch_counter;
pub mod memory;
#[cfg(test)]
mod mock;
pub mod module;
pub mod operation;
pub mod stream;
pub mod texture;

pub use context::Context;
pub use device::Device;
pub use driver::{DRIVER_VERSION, Driver};
pub use error::{Error, Result, require};
pub use event::Event;
pub use handle::{Live, LiveCheck};
pub use host_function::HostFunction;
pub use operation::Operation;
pub use stream::{Stream, StreamRef};
