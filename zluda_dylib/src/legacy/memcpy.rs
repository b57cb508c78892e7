//! Memcpys with 32-bit pointers and sizes.

use cuda_types::*;
use zluda_api::context::ApiVersion::V3010;
use zluda_api::operation::memcpy::{Operand, Pointer};
use zluda_api::{Result, StreamRef};

use crate::ApiCall;
use crate::memory::{Submission, widen_2d, widen_3d};

impl ApiCall {
    pub unsafe fn cuMemcpyHtoD(self, to: CUdeviceptr_v1, from: *const c_void, bytes: u32) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3010)?;
        // SAFETY: the program gives `bytes` readable bytes at `from`.
        unsafe { submission.memcpy(Pointer::device(to.into()), Pointer::host(from), bytes as usize) }
    }

    pub unsafe fn cuMemcpyHtoDAsync(
        self,
        to: CUdeviceptr_v1,
        from: *const c_void,
        bytes: u32,
        stream: StreamRef,
    ) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3010)?;
        // SAFETY: the program gives `bytes` readable bytes at `from`.
        unsafe { submission.memcpy(Pointer::device(to.into()), Pointer::host(from), bytes as usize) }
    }

    pub unsafe fn cuMemcpyDtoH(self, to: *mut c_void, from: CUdeviceptr_v1, bytes: u32) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3010)?;
        // SAFETY: the program gives `bytes` writable bytes at `to`.
        unsafe { submission.memcpy(Pointer::host(to), Pointer::device(from.into()), bytes as usize) }
    }

    pub unsafe fn cuMemcpyDtoHAsync(
        self,
        to: *mut c_void,
        from: CUdeviceptr_v1,
        bytes: u32,
        stream: StreamRef,
    ) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3010)?;
        // SAFETY: the program gives `bytes` writable bytes at `to`.
        unsafe { submission.memcpy(Pointer::host(to), Pointer::device(from.into()), bytes as usize) }
    }

    pub fn cuMemcpyDtoD(self, to: CUdeviceptr_v1, from: CUdeviceptr_v1, bytes: u32) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3010)?;
        // SAFETY: the copy names no pageable memory.
        unsafe { submission.memcpy(Pointer::device(to.into()), Pointer::device(from.into()), bytes as usize) }
    }

    pub fn cuMemcpyDtoDAsync(self, to: CUdeviceptr_v1, from: CUdeviceptr_v1, bytes: u32, stream: StreamRef) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3010)?;
        // SAFETY: the copy names no pageable memory.
        unsafe { submission.memcpy(Pointer::device(to.into()), Pointer::device(from.into()), bytes as usize) }
    }

    pub unsafe fn cuMemcpyHtoA(self, to: CUarray, offset: u32, from: *const c_void, bytes: u32) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3010)?;
        // SAFETY: the program gives `bytes` readable bytes at `from`.
        unsafe {
            submission.memcpy_row(
                Operand::array_row(to, offset.into()),
                Operand::row(Pointer::host(from)),
                bytes as usize,
            )
        }
    }

    pub unsafe fn cuMemcpyHtoAAsync(
        self,
        to: CUarray,
        offset: u32,
        from: *const c_void,
        bytes: u32,
        stream: StreamRef,
    ) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3010)?;
        // SAFETY: the program gives `bytes` readable bytes at `from`.
        unsafe {
            submission.memcpy_row(
                Operand::array_row(to, offset.into()),
                Operand::row(Pointer::host(from)),
                bytes as usize,
            )
        }
    }

    pub unsafe fn cuMemcpyAtoH(self, to: *mut c_void, from: CUarray, offset: u32, bytes: u32) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3010)?;
        // SAFETY: the program gives `bytes` writable bytes at `to`.
        unsafe {
            submission.memcpy_row(
                Operand::row(Pointer::host(to)),
                Operand::array_row(from, offset.into()),
                bytes as usize,
            )
        }
    }

    pub unsafe fn cuMemcpyAtoHAsync(
        self,
        to: *mut c_void,
        from: CUarray,
        offset: u32,
        bytes: u32,
        stream: StreamRef,
    ) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3010)?;
        // SAFETY: the program gives `bytes` writable bytes at `to`.
        unsafe {
            submission.memcpy_row(
                Operand::row(Pointer::host(to)),
                Operand::array_row(from, offset.into()),
                bytes as usize,
            )
        }
    }

    pub fn cuMemcpyDtoA(self, to: CUarray, offset: u32, from: CUdeviceptr_v1, bytes: u32) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3010)?;
        // SAFETY: the copy names no pageable memory.
        unsafe {
            submission.memcpy_row(
                Operand::array_row(to, offset.into()),
                Operand::row(Pointer::device(from.into())),
                bytes as usize,
            )
        }
    }

    pub fn cuMemcpyAtoD(self, to: CUdeviceptr_v1, from: CUarray, offset: u32, bytes: u32) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3010)?;
        // SAFETY: the copy names no pageable memory.
        unsafe {
            submission.memcpy_row(
                Operand::row(Pointer::device(to.into())),
                Operand::array_row(from, offset.into()),
                bytes as usize,
            )
        }
    }

    pub fn cuMemcpyAtoA(self, to: CUarray, to_offset: u32, from: CUarray, from_offset: u32, bytes: u32) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3010)?;
        // SAFETY: the copy names no pageable memory.
        unsafe {
            submission.memcpy_row(
                Operand::array_row(to, to_offset.into()),
                Operand::array_row(from, from_offset.into()),
                bytes as usize,
            )
        }
    }

    pub unsafe fn cuMemcpy2D(self, record: &CUDA_MEMCPY2D_v1) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3010)?;
        // SAFETY: the program gives valid memory at whichever end is on the host.
        unsafe { submission.memcpy_3d(&widen_2d!(record)) }
    }

    pub unsafe fn cuMemcpy2DAsync(self, record: &CUDA_MEMCPY2D_v1, stream: StreamRef) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3010)?;
        // SAFETY: the program gives valid memory at whichever end is on the host.
        unsafe { submission.memcpy_3d(&widen_2d!(record)) }
    }

    pub unsafe fn cuMemcpy2DUnaligned(self, record: &CUDA_MEMCPY2D_v1) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3010)?;
        // SAFETY: the program gives valid memory at whichever end is on the host.
        unsafe { submission.memcpy_3d(&widen_2d!(record)) }
    }

    pub unsafe fn cuMemcpy3D(self, record: &CUDA_MEMCPY3D_v1) -> Result {
        let submission = Submission::synchronous(self)?.require_api(V3010)?;
        // SAFETY: the program gives valid memory at whichever end is on the host.
        unsafe { submission.memcpy_3d(&widen_3d!(record)) }
    }

    pub unsafe fn cuMemcpy3DAsync(self, record: &CUDA_MEMCPY3D_v1, stream: StreamRef) -> Result {
        let submission = Submission::asynchronous(stream).require_api(V3010)?;
        // SAFETY: the program gives valid memory at whichever end is on the host.
        unsafe { submission.memcpy_3d(&widen_3d!(record)) }
    }
}
