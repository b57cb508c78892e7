//! Memsets. One of consecutive elements is a 2D memset of one row.

use cuda_types::*;
use understudy_backend::Pattern;
use zluda_api::context::ApiVersion::V3020;
use zluda_api::{Result, StreamRef};

use super::submission::Submission;
use crate::ApiCall;

impl ApiCall {
    pub fn cuMemsetD8_v2(self, to: CUdeviceptr, value: u8, count: usize) -> Result {
        self.cuMemsetD2D8_v2(to, 0, value, count, 1)
    }

    pub fn cuMemsetD8Async(self, to: CUdeviceptr, value: u8, count: usize, stream: StreamRef) -> Result {
        self.cuMemsetD2D8Async(to, 0, value, count, 1, stream)
    }

    pub fn cuMemsetD2D8_v2(self, to: CUdeviceptr, pitch: usize, value: u8, width: usize, height: usize) -> Result {
        Submission::synchronous(self)?.require_api(V3020)?.memset_2d(to, pitch, Pattern::U8(value), width, height)
    }

    pub fn cuMemsetD2D8Async(
        self,
        to: CUdeviceptr,
        pitch: usize,
        value: u8,
        width: usize,
        height: usize,
        stream: StreamRef,
    ) -> Result {
        Submission::asynchronous(stream).require_api(V3020)?.memset_2d(to, pitch, Pattern::U8(value), width, height)
    }

    pub fn cuMemsetD16_v2(self, to: CUdeviceptr, value: u16, count: usize) -> Result {
        self.cuMemsetD2D16_v2(to, 0, value, count, 1)
    }

    pub fn cuMemsetD16Async(self, to: CUdeviceptr, value: u16, count: usize, stream: StreamRef) -> Result {
        self.cuMemsetD2D16Async(to, 0, value, count, 1, stream)
    }

    pub fn cuMemsetD2D16_v2(self, to: CUdeviceptr, pitch: usize, value: u16, width: usize, height: usize) -> Result {
        Submission::synchronous(self)?.require_api(V3020)?.memset_2d(to, pitch, Pattern::U16(value), width, height)
    }

    pub fn cuMemsetD2D16Async(
        self,
        to: CUdeviceptr,
        pitch: usize,
        value: u16,
        width: usize,
        height: usize,
        stream: StreamRef,
    ) -> Result {
        Submission::asynchronous(stream).require_api(V3020)?.memset_2d(to, pitch, Pattern::U16(value), width, height)
    }

    pub fn cuMemsetD32_v2(self, to: CUdeviceptr, value: u32, count: usize) -> Result {
        self.cuMemsetD2D32_v2(to, 0, value, count, 1)
    }

    pub fn cuMemsetD32Async(self, to: CUdeviceptr, value: u32, count: usize, stream: StreamRef) -> Result {
        self.cuMemsetD2D32Async(to, 0, value, count, 1, stream)
    }

    pub fn cuMemsetD2D32_v2(self, to: CUdeviceptr, pitch: usize, value: u32, width: usize, height: usize) -> Result {
        Submission::synchronous(self)?.require_api(V3020)?.memset_2d(to, pitch, Pattern::U32(value), width, height)
    }

    pub fn cuMemsetD2D32Async(
        self,
        to: CUdeviceptr,
        pitch: usize,
        value: u32,
        width: usize,
        height: usize,
        stream: StreamRef,
    ) -> Result {
        Submission::asynchronous(stream).require_api(V3020)?.memset_2d(to, pitch, Pattern::U32(value), width, height)
    }
}
