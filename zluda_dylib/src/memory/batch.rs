//! Batches of copies, and single copies with a batch's attributes.

use cuda_types::*;
use understudy_ffi::{Out, write_optional};
use zluda_api::operation::MemcpyOperation;
use zluda_api::operation::memcpy::expand_runs;
use zluda_api::{Operation, Result, Stream, StreamRef};

use super::common::{check_batch, no_flags};
use crate::ApiCall;
use crate::from_cuda::slice;

/// Submits all of the copies or none, and tells `failed` which one was refused.
fn submit_all(
    stream: &Stream,
    memcpys: impl Iterator<Item = Result<MemcpyOperation>>,
    failed: &Option<Out<usize>>,
) -> Result {
    let mut validated = Vec::new();
    for (index, memcpy) in memcpys.enumerate() {
        validated.push(memcpy.inspect_err(|_| write_optional(failed, index))?);
    }
    validated.into_iter().try_for_each(|memcpy| stream.submit(Operation::Memcpy(memcpy)))
}

impl ApiCall {
    pub unsafe fn cuMemcpyBatchAsync(
        self,
        targets: *mut CUdeviceptr,
        sources: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        attributes: *mut CUmemcpyAttributes,
        starts: *mut usize,
        attribute_count: usize,
        failed: Option<Out<usize>>,
        stream: StreamRef,
    ) -> Result {
        write_optional(&failed, usize::MAX);
        check_batch(&stream, count)?;
        // SAFETY: the program gives arrays of these lengths, and valid memory at each end that is on the host.
        unsafe {
            let targets = slice(targets, count)?;
            let sources = slice(sources, count)?;
            let sizes = slice(sizes, count)?;
            let attributes = expand_runs(slice(attributes, attribute_count)?, slice(starts, attribute_count)?, count)?;
            let memcpy = |at: usize| {
                MemcpyOperation::batched(stream.context(), targets[at], sources[at], sizes[at] as u64, attributes[at])
            };
            submit_all(&stream, (0..count).map(memcpy), &failed)
        }
    }

    pub unsafe fn cuMemcpyBatchAsync_v2(
        self,
        targets: *mut CUdeviceptr,
        sources: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        attributes: *mut CUmemcpyAttributes,
        starts: *mut usize,
        attribute_count: usize,
        stream: StreamRef,
    ) -> Result {
        // SAFETY: the program gives arrays of these lengths, and valid memory at each end that is on the host.
        unsafe {
            self.cuMemcpyBatchAsync(targets, sources, sizes, count, attributes, starts, attribute_count, None, stream)
        }
    }

    pub unsafe fn cuMemcpyWithAttributesAsync(
        self,
        to: CUdeviceptr,
        from: CUdeviceptr,
        bytes: usize,
        attributes: &CUmemcpyAttributes,
        stream: StreamRef,
    ) -> Result {
        // SAFETY: the program gives valid memory at whichever end is on the host.
        let memcpy = unsafe { MemcpyOperation::batched(stream.context(), to, from, bytes as u64, attributes) }?;
        stream.submit(Operation::Memcpy(memcpy))
    }

    pub unsafe fn cuMemcpy3DBatchAsync(
        self,
        count: usize,
        copies: *mut CUDA_MEMCPY3D_BATCH_OP,
        failed: Option<Out<usize>>,
        flags: u64,
        stream: StreamRef,
    ) -> Result {
        write_optional(&failed, usize::MAX);
        no_flags(flags)?;
        check_batch(&stream, count)?;
        // SAFETY: the program gives an array of this length, and valid memory at each end that is on the host.
        unsafe {
            let memcpys = slice(copies, count)?.iter().map(|copy| MemcpyOperation::batched_3d(stream.context(), copy));
            submit_all(&stream, memcpys, &failed)
        }
    }

    pub unsafe fn cuMemcpy3DBatchAsync_v2(
        self,
        count: usize,
        copies: *mut CUDA_MEMCPY3D_BATCH_OP,
        flags: u64,
        stream: StreamRef,
    ) -> Result {
        // SAFETY: the program gives an array of this length, and valid memory at each end that is on the host.
        unsafe { self.cuMemcpy3DBatchAsync(count, copies, None, flags, stream) }
    }

    pub unsafe fn cuMemcpy3DWithAttributesAsync(
        self,
        copy: &CUDA_MEMCPY3D_BATCH_OP,
        flags: u64,
        stream: StreamRef,
    ) -> Result {
        no_flags(flags)?;
        // SAFETY: the program gives valid memory at whichever end is on the host.
        let memcpy = unsafe { MemcpyOperation::batched_3d(stream.context(), copy) }?;
        stream.submit(Operation::Memcpy(memcpy))
    }
}
