//! Stream memory operations. A single one is a batch of one.

use cuda_types::*;
use zluda_api::operation::MemOpBatch;
use zluda_api::{Operation, Result, StreamRef};

use crate::ApiCall;
use crate::from_cuda::slice;

/// # Safety
/// In each of `operations`, the member that its type names is initialised.
unsafe fn submit(stream: &StreamRef, operations: &[CUstreamBatchMemOpParams], flags: u32) -> Result {
    // SAFETY: in each operation, the member that its type names is initialised.
    let batch = unsafe { MemOpBatch::new(stream.context(), operations, flags) }?;
    stream.submit(Operation::MemOps(batch))
}

/// Each row is an entry point, the type of its value, that value's member of the C union, and the operation.
macro_rules! single_operations {
    ($($symbol:ident: $word:ty, $member:ident, $operation:ident;)+) => {
        impl ApiCall {$(
            pub fn $symbol(self, stream: StreamRef, address: CUdeviceptr, value: $word, flags: u32) -> Result {
                let mut only = CUstreamBatchMemOpParams::default();
                only.waitValue.operation = $operation;
                only.waitValue.address = address;
                only.waitValue.inner.$member = value;
                only.waitValue.flags = flags;
                // SAFETY: writes have the layout of waits, and the rest is zero.
                unsafe { submit(&stream, &[only], 0) }
            }
        )+}
    };
}

single_operations! {
    cuStreamWaitValue32_v2: u32, value, CU_STREAM_MEM_OP_WAIT_VALUE_32;
    cuStreamWaitValue64_v2: u64, value64, CU_STREAM_MEM_OP_WAIT_VALUE_64;
    cuStreamWriteValue32_v2: u32, value, CU_STREAM_MEM_OP_WRITE_VALUE_32;
    cuStreamWriteValue64_v2: u64, value64, CU_STREAM_MEM_OP_WRITE_VALUE_64;
}

impl ApiCall {
    pub unsafe fn cuStreamBatchMemOp_v2(
        self,
        stream: StreamRef,
        count: u32,
        operations: *mut CUstreamBatchMemOpParams,
        flags: u32,
    ) -> Result {
        // SAFETY: the program gives `count` operations, each with the member that its type names.
        unsafe { submit(&stream, slice(operations, count as usize)?, flags) }
    }
}
