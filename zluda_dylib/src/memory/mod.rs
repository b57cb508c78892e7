//! The memory entry points.

use cuda_types::*;
use zluda_api::Result;
use zluda_api::context::Api;

use crate::{Call, Out};

impl Call {
    pub fn cuMemAlloc_v2(self, pointer: Out<CUdeviceptr>, bytes: usize) -> Result {
        let context = self.context()?.serving(Api::V3020)?;
        context.driver().forbid_during_capture()?;
        pointer.put(context.driver().memory.allocate(context, bytes as u64)?)
    }
}

impl Call {
    pub fn cuMemcpyDtoD_v2(self, _to: CUdeviceptr, _from: CUdeviceptr, bytes: usize) -> Result {
        self.default_stream()?;
        if bytes == 0 { Ok(()) } else { Err(zluda_api::Error::unsupported("cuMemcpyDtoD")) }
    }
}
