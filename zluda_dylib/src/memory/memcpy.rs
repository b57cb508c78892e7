//! Memcpys between the host, devices and arrays.

use cuda_types::*;
use zluda_api::context::ApiVersion::V3020;
use zluda_api::operation::MemcpyOperation;
use zluda_api::operation::memcpy::{Operand, Pointer};
use zluda_api::{Context, Result, StreamRef};

use super::submission::Submission;
use super::widen::{widen_2d, widen_3d};
use crate::ApiCall;

impl ApiCall {
    #[inline]
    pub unsafe fn cuMemcpy(self, to: CUdeviceptr, from: CUdeviceptr, bytes: usize) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3020)?;
        // SAFETY: the program gives `bytes` valid bytes at whichever end is on the host.
        unsafe { submission.memcpy(Pointer::any(to), Pointer::any(from), bytes) }
    }

    #[inline]
    pub unsafe fn cuMemcpyAsync(self, to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: StreamRef) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3020)?;
        // SAFETY: the program gives `bytes` valid bytes at whichever end is on the host.
        unsafe { submission.memcpy(Pointer::any(to), Pointer::any(from), bytes) }
    }

    #[inline]
    pub unsafe fn cuMemcpyHtoD_v2(self, to: CUdeviceptr, from: *const c_void, bytes: usize) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3020)?;
        // SAFETY: the program gives `bytes` readable bytes at `from`.
        unsafe { submission.memcpy(Pointer::device(to), Pointer::host(from), bytes) }
    }

    #[inline]
    pub unsafe fn cuMemcpyHtoDAsync_v2(
        self,
        to: CUdeviceptr,
        from: *const c_void,
        bytes: usize,
        stream: StreamRef,
    ) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3020)?;
        // SAFETY: the program gives `bytes` readable bytes at `from`.
        unsafe { submission.memcpy(Pointer::device(to), Pointer::host(from), bytes) }
    }

    #[inline]
    pub unsafe fn cuMemcpyDtoH_v2(self, to: *mut c_void, from: CUdeviceptr, bytes: usize) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3020)?;
        // SAFETY: the program gives `bytes` writable bytes at `to`.
        unsafe { submission.memcpy(Pointer::host(to), Pointer::device(from), bytes) }
    }

    #[inline]
    pub unsafe fn cuMemcpyDtoHAsync_v2(
        self,
        to: *mut c_void,
        from: CUdeviceptr,
        bytes: usize,
        stream: StreamRef,
    ) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3020)?;
        // SAFETY: the program gives `bytes` writable bytes at `to`.
        unsafe { submission.memcpy(Pointer::host(to), Pointer::device(from), bytes) }
    }

    #[inline]
    pub fn cuMemcpyDtoD_v2(self, to: CUdeviceptr, from: CUdeviceptr, bytes: usize) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3020)?;
        // SAFETY: the copy names no pageable memory.
        unsafe { submission.memcpy(Pointer::device(to), Pointer::device(from), bytes) }
    }

    #[inline]
    pub fn cuMemcpyDtoDAsync_v2(self, to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: StreamRef) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3020)?;
        // SAFETY: the copy names no pageable memory.
        unsafe { submission.memcpy(Pointer::device(to), Pointer::device(from), bytes) }
    }

    pub unsafe fn cuMemcpyHtoA_v2(self, to: CUarray, offset: usize, from: *const c_void, bytes: usize) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3020)?;
        // SAFETY: the program gives `bytes` readable bytes at `from`.
        unsafe {
            submission.memcpy_row(Operand::array_row(to, offset as u64), Operand::row(Pointer::host(from)), bytes)
        }
    }

    pub unsafe fn cuMemcpyHtoAAsync_v2(
        self,
        to: CUarray,
        offset: usize,
        from: *const c_void,
        bytes: usize,
        stream: StreamRef,
    ) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3020)?;
        // SAFETY: the program gives `bytes` readable bytes at `from`.
        unsafe {
            submission.memcpy_row(Operand::array_row(to, offset as u64), Operand::row(Pointer::host(from)), bytes)
        }
    }

    pub unsafe fn cuMemcpyAtoH_v2(self, to: *mut c_void, from: CUarray, offset: usize, bytes: usize) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3020)?;
        // SAFETY: the program gives `bytes` writable bytes at `to`.
        unsafe {
            submission.memcpy_row(Operand::row(Pointer::host(to)), Operand::array_row(from, offset as u64), bytes)
        }
    }

    pub unsafe fn cuMemcpyAtoHAsync_v2(
        self,
        to: *mut c_void,
        from: CUarray,
        offset: usize,
        bytes: usize,
        stream: StreamRef,
    ) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3020)?;
        // SAFETY: the program gives `bytes` writable bytes at `to`.
        unsafe {
            submission.memcpy_row(Operand::row(Pointer::host(to)), Operand::array_row(from, offset as u64), bytes)
        }
    }

    pub fn cuMemcpyDtoA_v2(self, to: CUarray, offset: usize, from: CUdeviceptr, bytes: usize) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3020)?;
        // SAFETY: the copy names no pageable memory.
        unsafe {
            submission.memcpy_row(Operand::array_row(to, offset as u64), Operand::row(Pointer::device(from)), bytes)
        }
    }

    pub fn cuMemcpyAtoD_v2(self, to: CUdeviceptr, from: CUarray, offset: usize, bytes: usize) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3020)?;
        // SAFETY: the copy names no pageable memory.
        unsafe {
            submission.memcpy_row(Operand::row(Pointer::device(to)), Operand::array_row(from, offset as u64), bytes)
        }
    }

    pub fn cuMemcpyAtoA_v2(
        self,
        to: CUarray,
        to_offset: usize,
        from: CUarray,
        from_offset: usize,
        bytes: usize,
    ) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3020)?;
        // SAFETY: the copy names no pageable memory.
        unsafe {
            submission.memcpy_row(
                Operand::array_row(to, to_offset as u64),
                Operand::array_row(from, from_offset as u64),
                bytes,
            )
        }
    }

    pub unsafe fn cuMemcpy2D_v2(self, record: &CUDA_MEMCPY2D) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3020)?;
        // SAFETY: the program gives valid memory at whichever end is on the host.
        unsafe { submission.memcpy_3d(&widen_2d!(record)) }
    }

    pub unsafe fn cuMemcpy2DAsync_v2(self, record: &CUDA_MEMCPY2D, stream: StreamRef) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3020)?;
        // SAFETY: the program gives valid memory at whichever end is on the host.
        unsafe { submission.memcpy_3d(&widen_2d!(record)) }
    }

    pub unsafe fn cuMemcpy2DUnaligned_v2(self, record: &CUDA_MEMCPY2D) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3020)?;
        // SAFETY: the program gives valid memory at whichever end is on the host.
        unsafe { submission.memcpy_3d(&widen_2d!(record)) }
    }

    pub unsafe fn cuMemcpy3D_v2(self, record: &CUDA_MEMCPY3D) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3020)?;
        // SAFETY: the program gives valid memory at whichever end is on the host.
        unsafe { submission.memcpy_3d(record) }
    }

    pub unsafe fn cuMemcpy3DAsync_v2(self, record: &CUDA_MEMCPY3D, stream: StreamRef) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3020)?;
        // SAFETY: the program gives valid memory at whichever end is on the host.
        unsafe { submission.memcpy_3d(record) }
    }
}

/// Copies between peers. Their contexts may be null, since an address says where its memory is.
impl ApiCall {
    pub fn cuMemcpyPeer(
        self,
        to: CUdeviceptr,
        to_context: CUcontext,
        from: CUdeviceptr,
        from_context: CUcontext,
        bytes: usize,
    ) -> Result {
        let submission = Submission::synchronous(self)?;
        // SAFETY: the copy names no pageable memory.
        let memcpy = unsafe {
            MemcpyOperation::linear(submission.context(), Pointer::device(to), Pointer::device(from), bytes as u64)
        }?;
        submit_between_peers(&submission, memcpy, [to_context, from_context])
    }

    pub fn cuMemcpyPeerAsync(
        self,
        to: CUdeviceptr,
        to_context: CUcontext,
        from: CUdeviceptr,
        from_context: CUcontext,
        bytes: usize,
        stream: StreamRef,
    ) -> Result {
        find_peers([to_context, from_context])?;
        self.cuMemcpyDtoDAsync_v2(to, from, bytes, stream)
    }

    pub unsafe fn cuMemcpy3DPeer(self, record: &CUDA_MEMCPY3D_PEER) -> Result {
        let submission = Submission::synchronous(self)?;
        // SAFETY: the program gives valid memory at whichever end is on the host.
        let memcpy = unsafe { MemcpyOperation::from_record(submission.context(), &widen_3d!(record)) }?;
        submit_between_peers(&submission, memcpy, [record.dstContext, record.srcContext])
    }

    pub unsafe fn cuMemcpy3DPeerAsync(self, record: &CUDA_MEMCPY3D_PEER, stream: StreamRef) -> Result {
        find_peers([record.dstContext, record.srcContext])?;
        // SAFETY: the program gives valid memory at whichever end is on the host.
        unsafe { Submission::asynchronous(stream).memcpy_3d(&widen_3d!(record)) }
    }
}

fn find_peers(contexts: [CUcontext; 2]) -> Result<Vec<&'static Context>> {
    let named = contexts.into_iter().filter(|&context| context != CUcontext::NULL);
    named.map(|context| Context::find(context)?.active()).collect()
}

/// A synchronous copy between peers follows the earlier work of both, and precedes their later work.
fn submit_between_peers(submission: &Submission, memcpy: Option<MemcpyOperation>, contexts: [CUcontext; 2]) -> Result {
    let peers = find_peers(contexts)?;
    if memcpy.is_none() {
        return Ok(());
    }
    for peer in peers {
        peer.legacy_stream().synchronize()?;
    }
    submission.submit_memcpy(memcpy)?;
    submission.stream().synchronize()
}
