//! The calls that tell a profiler when to collect. As on NVIDIA's driver, they succeed when none is attached.

use zluda_api::Result;

use crate::ApiCall;

impl ApiCall {
    pub fn cuProfilerStart(self) -> Result {
        self.context().map(drop)
    }

    pub fn cuProfilerStop(self) -> Result {
        self.context().map(drop)
    }
}
