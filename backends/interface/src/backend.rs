//! The trait from which the driver gets all else.

use std::sync::Arc;

use crate::{Capabilities, DeviceId, Kernel, Memory, Queue, Result, VirtualMemory};

/// A family of devices. Objects made by one back end are only ever handed back to the same one, which may downcast
/// them.
pub trait Backend: Send + Sync {
    fn devices(&self) -> &[Capabilities];

    fn memory(&self) -> &dyn Memory;

    /// `None` where addresses cannot be reserved and mapped separately.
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
