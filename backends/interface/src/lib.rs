//! What a device must provide to Understudy's driver.
//!
//! The driver validates every call and owns all of CUDA's rules: default streams, capture, graphs, pools, budgets and
//! sticky errors. A back end only acts. It never validates and never calls up, other than to run a [`HostFunction`]
//! or one of the [`hooks`].
//! An [`Address`] is a number to the driver, which must work where device memory cannot be dereferenced.

mod backend;
mod capabilities;
mod command;
mod device;
mod error;
pub mod hooks;
pub mod lanes;
mod memory;
mod queue;

pub use backend::Backend;
pub use capabilities::{Capabilities, Features};
pub use command::{
    Command, Comparison, Extent, HeapSlot, HostFunction, Launch, Memcpy, Memset, Pattern, Pitched, Word,
};
pub use device::{DeviceId, Kernel};
pub use error::{Error, Fault, FaultKind, FaultLocation, Result};
pub use memory::{Access, Address, IpcHandle, Memory, Physical, Placement, SharedHandle, Sharing, VirtualMemory};
pub use queue::{Event, Queue, Timing};
