//! Memsets.

use cuda_types::*;
use understudy_backend::Pattern;
use zluda_api::context::Api::{V3010, V3020};
use zluda_api::memory::fill::MemsetRequest;
use zluda_api::{Result, StreamRef};

use super::Order;
use crate::Call;

impl Order {
    fn fill(&self, address: u64, pattern: Pattern, [pitch, width, height]: [usize; 3]) -> Result {
        let memset =
            MemsetRequest { address, pitch: pitch as u64, pattern, width: width as u64, height: height as u64 };
        self.memory().fill(&self.stream, memset, self.completion)
    }
}

/// The six calls for one size of element: linear and 2D, each in both generations and in stream order.
macro_rules! memsets {
    ($($pattern:ident($type:ty): $old:ident $new:ident $in_stream:ident, $old_2d:ident $new_2d:ident $in_stream_2d:ident;)*) => {
        impl Call {$(
            pub fn $old(self, to: CUdeviceptr_v1, value: $type, count: u32) -> Result {
                self.$old_2d(to, 0, value, count, 1)
            }

            pub fn $new(self, to: CUdeviceptr, value: $type, count: usize) -> Result {
                self.$new_2d(to, 0, value, count, 1)
            }

            pub fn $in_stream(self, to: CUdeviceptr, value: $type, count: usize, stream: StreamRef) -> Result {
                self.$in_stream_2d(to, 0, value, count, 1, stream)
            }

            pub fn $old_2d(self, to: CUdeviceptr_v1, pitch: u32, value: $type, width: u32, height: u32) -> Result {
                let shape = [pitch, width, height].map(|side| side as usize);
                self.synchronous()?.serving(V3010)?.fill(to.into(), Pattern::$pattern(value), shape)
            }

            pub fn $new_2d(self, to: CUdeviceptr, pitch: usize, value: $type, width: usize, height: usize) -> Result {
                self.synchronous()?.serving(V3020)?.fill(to, Pattern::$pattern(value), [pitch, width, height])
            }

            pub fn $in_stream_2d(
                self,
                to: CUdeviceptr,
                pitch: usize,
                value: $type,
                width: usize,
                height: usize,
                stream: StreamRef,
            ) -> Result {
                Order::in_stream(stream).serving(V3020)?.fill(to, Pattern::$pattern(value), [pitch, width, height])
            }
        )*}
    };
}

memsets! {
    U8(u8): cuMemsetD8 cuMemsetD8_v2 cuMemsetD8Async, cuMemsetD2D8 cuMemsetD2D8_v2 cuMemsetD2D8Async;
    U16(u16): cuMemsetD16 cuMemsetD16_v2 cuMemsetD16Async, cuMemsetD2D16 cuMemsetD2D16_v2 cuMemsetD2D16Async;
    U32(u32): cuMemsetD32 cuMemsetD32_v2 cuMemsetD32Async, cuMemsetD2D32 cuMemsetD2D32_v2 cuMemsetD2D32Async;
}
