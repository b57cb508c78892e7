//! Initialisation and the driver's version.

use understudy_ffi::Out;
use zluda_api::{DRIVER_VERSION, Result};

use crate::{ApiCall, process};

impl ApiCall {
    pub fn cuInit(self, flags: u32) -> Result {
        process::initialise(flags)
    }

    pub fn cuDriverGetVersion(self, version: Out<i32>) -> Result {
        version.put(DRIVER_VERSION)
    }
}
