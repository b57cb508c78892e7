//! Memsets with 32-bit pointers and sizes.

use cuda_types::*;
use understudy_backend::Pattern;
use zluda_api::Result;
use zluda_api::context::ApiVersion::V3010;

use crate::ApiCall;
use crate::memory::Submission;

impl ApiCall {
    fn legacy_memset(self, to: CUdeviceptr_v1, pitch: u32, pattern: Pattern, width: u32, height: u32) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3010)?;
        submission.memset_2d(to.into(), pitch as usize, pattern, width as usize, height as usize)
    }

    pub fn cuMemsetD8(self, to: CUdeviceptr_v1, value: u8, count: u32) -> Result {
        self.legacy_memset(to, 0, Pattern::U8(value), count, 1)
    }

    pub fn cuMemsetD2D8(self, to: CUdeviceptr_v1, pitch: u32, value: u8, width: u32, height: u32) -> Result {
        self.legacy_memset(to, pitch, Pattern::U8(value), width, height)
    }

    pub fn cuMemsetD16(self, to: CUdeviceptr_v1, value: u16, count: u32) -> Result {
        self.legacy_memset(to, 0, Pattern::U16(value), count, 1)
    }

    pub fn cuMemsetD2D16(self, to: CUdeviceptr_v1, pitch: u32, value: u16, width: u32, height: u32) -> Result {
        self.legacy_memset(to, pitch, Pattern::U16(value), width, height)
    }

    pub fn cuMemsetD32(self, to: CUdeviceptr_v1, value: u32, count: u32) -> Result {
        self.legacy_memset(to, 0, Pattern::U32(value), count, 1)
    }

    pub fn cuMemsetD2D32(self, to: CUdeviceptr_v1, pitch: u32, value: u32, width: u32, height: u32) -> Result {
        self.legacy_memset(to, pitch, Pattern::U32(value), width, height)
    }
}
