//! What the back end shares with its queues and events.

use understudy_backend::Result;
use understudy_printf::flush_output;

use crate::launch::Launcher;
use crate::memory::CpuMemory;
use crate::pool::{FenceValue, Pool};

/// However many devices the program sees, they have one of these.
pub struct DeviceState {
    pub pool: Pool,
    pub memory: CpuMemory,
    pub launcher: Launcher,
}

impl DeviceState {
    /// Answers the program's question whether some work is over. What kernels have printed appears when it learns that,
    /// as on a GPU.
    #[inline(always)]
    pub fn answer_query(&self, is_over: bool) -> Result<bool> {
        let health = self.pool.check();
        if is_over || health.is_err() {
            flush_output();
        }
        health.map(|()| is_over)
    }

    pub fn wait(&self, fence: &FenceValue) -> Result<()> {
        let result = self.pool.wait(fence);
        flush_output();
        result
    }
}
