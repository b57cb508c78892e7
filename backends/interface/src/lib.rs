//! What a device must provide to Understudy's driver.
//!
//! The driver validates every call and owns all of CUDA's rules: default streams, capture, graphs, pools, budgets and
//! sticky errors. A back end only acts. It never validates and never calls up, other than to run a [`HostFunction`]
//! or one of the [`hooks`].
//! An [`Address`] is a number to the driver, which must work where device memory cannot be dereferenced.

mod capabilities;
mod command;
mod error;
pub mod hooks;
pub mod lanes;
mod memory;
mod queue;

use std::any::Any;
use std::sync::Arc;

pub use capabilities::{Capabilities, Features, Multiprocessor};
pub use command::{
    Command, Comparison, Extent, HeapSlot, HostFunction, Launch, Memcpy, Memset, Pattern, Pitched, Word,
};
pub use error::{Error, Fault, FaultKind, FaultLocation, Result};
pub use memory::{Access, Address, IpcHandle, Memory, Physical, Placement, SharedHandle, Sharing, VirtualMemory};
pub use queue::{Event, Queue, Timing};

/// A device's index in [`Backend::devices`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId(pub u32);

impl DeviceId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A family of devices. Objects made by one back end are only ever handed back to the same one, which may downcast them.
pub trait Backend: Send + Sync {
    fn devices(&self) -> &[Capabilities];

    fn memory(&self) -> &dyn Memory;

    /// `None` where addresses and memory cannot be managed apart.
    fn virtual_memory(&self) -> Option<&dyn VirtualMemory>;

    /// `priority` is within the device's [`Capabilities::priorities`].
    fn create_queue(&self, device: DeviceId, priority: i32) -> Result<Arc<dyn Queue>>;

    /// Takes a kernel as lowering left it. This may be cheap and leave the compiling to the first launch.
    fn load_kernel(&self, device: DeviceId, kernel: understudy_ir::Kernel) -> Result<Arc<dyn Kernel>>;

    /// Whether it shows kernels to a debugger, and so wants them lowered with their source lines.
    fn debugs_kernels(&self) -> bool {
        false
    }

    /// True only if no queue has unfinished work and nothing has faulted. It costs about one load, so that callers can
    /// skip visiting their queues; a back end that cannot tell so cheaply says false.
    fn is_idle(&self) -> bool;

    /// Writes out what finished kernels have printed. Waiting for a queue or an event does so too; this is for a
    /// caller that skips its wait because the back end [is idle](Backend::is_idle). A back end that is idle
    /// only after such a wait has nothing left to write.
    fn flush_printf(&self) {}
}

/// A kernel that one device can launch.
pub trait Kernel: Any + Send + Sync {}
