//! Batches of copies, and single copies with a batch's attributes.

use cuda_types::*;
use zluda_api::memory::copy::{Plan, runs};
use zluda_api::{Result, Stream, StreamRef, require};

use super::{Order, no_flags};
use crate::from_cuda::{slice, write_optional};
use crate::{Call, Out};

/// What every batch demands, of copies or of managed ranges.
pub(super) fn check_batch(stream: &Stream, count: usize) -> Result {
    require(count != 0, "a batch cannot be empty")?;
    require(!is_legacy(stream), "a batch cannot go in the legacy stream")
}

pub(super) fn is_legacy(stream: &Stream) -> bool {
    stream.id() == stream.context().legacy_stream().id()
}

/// Submits all of the copies or none, and tells `failed` which one was refused.
///
/// # Safety
/// Whatever pageable memory the copies name is valid for them.
unsafe fn submit_all(
    stream: StreamRef,
    plans: impl Iterator<Item = Result<Plan>>,
    failed: &Option<Out<usize>>,
) -> Result {
    let noted = plans.enumerate().map(|(index, plan)| plan.inspect_err(|_| write_optional(failed, index)));
    let (plans, order) = (noted.collect::<Result<Vec<_>>>()?, Order::in_stream(stream));
    // SAFETY: the caller's promise is the same.
    plans.into_iter().try_for_each(|plan| unsafe { order.submit(Some(plan)) })
}

impl Call {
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
        let memory = &stream.driver().memory;
        // SAFETY: the program gives arrays of these lengths, and vouches for its own memory.
        unsafe {
            let (targets, sources, sizes) = (slice(targets, count)?, slice(sources, count)?, slice(sizes, count)?);
            let attributes = runs(slice(attributes, attribute_count)?, slice(starts, attribute_count)?, count)?;
            let plan = |at: usize| memory.plan_batched(targets[at], sources[at], sizes[at] as u64, attributes[at]);
            submit_all(stream, (0..count).map(plan), &failed)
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
        // SAFETY: the contract is the same.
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
        let order = Order::in_stream(stream);
        // SAFETY: the program vouches for its own memory.
        unsafe { order.submit(Some(order.memory().plan_batched(to, from, bytes as u64, attributes)?)) }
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
        let memory = &stream.driver().memory;
        // SAFETY: the program gives an array of this length, and vouches for its own memory.
        unsafe { submit_all(stream, slice(copies, count)?.iter().map(|copy| memory.plan_batched_3d(copy)), &failed) }
    }

    pub unsafe fn cuMemcpy3DBatchAsync_v2(
        self,
        count: usize,
        copies: *mut CUDA_MEMCPY3D_BATCH_OP,
        flags: u64,
        stream: StreamRef,
    ) -> Result {
        // SAFETY: the contract is the same.
        unsafe { self.cuMemcpy3DBatchAsync(count, copies, None, flags, stream) }
    }

    pub unsafe fn cuMemcpy3DWithAttributesAsync(
        self,
        copy: &CUDA_MEMCPY3D_BATCH_OP,
        flags: u64,
        stream: StreamRef,
    ) -> Result {
        no_flags(flags)?;
        let order = Order::in_stream(stream);
        // SAFETY: the program vouches for its own memory.
        unsafe { order.submit(Some(order.memory().plan_batched_3d(copy)?)) }
    }
}
