//! Creating a 32-bit context, and the size of its device.

use cuda_types::*;
use understudy_ffi::Out;
use zluda_api::context::ApiVersion;
use zluda_api::{Context, Device, Result};

use super::narrow::saturate;
use crate::ApiCall;

impl ApiCall {
    pub fn cuCtxCreate(self, context: Out<CUcontext>, flags: u32, device: &'static Device) -> Result {
        context.put(Context::create(self.driver()?, device, flags, ApiVersion::V3010)?.handle())
    }

    pub fn cuDeviceTotalMem(self, bytes: Out<u32>, device: &'static Device) -> Result {
        bytes.put(saturate(device.capabilities().memory_bytes))
    }
}
