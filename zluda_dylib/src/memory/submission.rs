//! Makes the operation for a memcpy or a memset, and submits it as the call's form demands.
//!
//! The `unsafe` methods ask that any pageable memory which a copy names be valid for it, as CUDA does of the program:
//! during the call or, in a capture, at every launch of the graph.

use cuda_types::*;
use understudy_backend::{Extent, Pattern};
use zluda_api::context::ApiVersion;
use zluda_api::operation::memcpy::{Operand, Pointer};
use zluda_api::operation::{MemcpyOperation, MemsetOperation, MemsetRequest, SynchronousOperation};
use zluda_api::{Context, Operation, Result, Stream, StreamRef};

use crate::ApiCall;

/// The stream that a memcpy or memset goes to, and whether the call is a synchronous one.
pub struct Submission {
    stream: StreamRef,
    is_synchronous: bool,
}

impl Submission {
    /// For a call that takes no stream.
    #[inline]
    pub fn synchronous(call: ApiCall) -> Result<Self> {
        Ok(Self { stream: call.default_stream()?, is_synchronous: true })
    }

    /// For a call that takes a stream.
    #[inline]
    pub fn asynchronous(stream: StreamRef) -> Self {
        Self { stream, is_synchronous: false }
    }

    /// Refuses a call of the other generation than the stream's context.
    #[inline]
    pub fn require_api(self, api: ApiVersion) -> Result<Self> {
        self.context().require_api(api)?;
        Ok(self)
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    #[inline]
    pub fn context(&self) -> &'static Context {
        self.stream.context()
    }

    /// `None` stands for an empty copy.
    #[inline(always)]
    pub fn submit_memcpy(&self, memcpy: Option<MemcpyOperation>) -> Result {
        match memcpy {
            Some(ref memcpy) if self.is_synchronous => {
                self.stream.submit_synchronous(SynchronousOperation::Memcpy(memcpy))
            }
            Some(memcpy) => self.stream.submit(Operation::Memcpy(memcpy)),
            None => Ok(()),
        }
    }

    /// A copy of consecutive bytes.
    ///
    /// # Safety
    /// Any pageable memory that it names is valid for it.
    #[inline]
    pub unsafe fn memcpy(&self, to: Pointer, from: Pointer, bytes: usize) -> Result {
        if !self.is_synchronous {
            // SAFETY: either range is valid if it is pageable, and the operation is submitted at once.
            return self.submit_memcpy(unsafe { MemcpyOperation::linear(self.context(), to, from, bytes as u64) }?);
        }
        // An operation that only this arm uses can stay in registers.
        // SAFETY: either range is valid if it is pageable, and the copy is over when the call returns.
        match unsafe { MemcpyOperation::linear(self.context(), to, from, bytes as u64) }? {
            Some(memcpy) => self.stream.submit_synchronous(SynchronousOperation::Memcpy(&memcpy)),
            None => Ok(()),
        }
    }

    /// A copy that has an array at one end or both, and reaches only its first row.
    ///
    /// # Safety
    /// Any pageable memory that it names is valid for it.
    pub unsafe fn memcpy_row(&self, to: Operand, from: Operand, bytes: usize) -> Result {
        let extent = Extent::linear(bytes as u64);
        // SAFETY: either range is valid if it is pageable, and the operation is submitted at once.
        self.submit_memcpy(unsafe { MemcpyOperation::pitched(self.context(), &to, &from, extent) }?)
    }

    /// # Safety
    /// Any pageable memory that it names is valid for it.
    pub unsafe fn memcpy_3d(&self, record: &CUDA_MEMCPY3D) -> Result {
        // SAFETY: either range is valid if it is pageable, and the operation is submitted at once.
        self.submit_memcpy(unsafe { MemcpyOperation::from_record(self.context(), record) }?)
    }

    /// `width` is in patterns.
    pub fn memset_2d(
        &self,
        address: CUdeviceptr,
        pitch: usize,
        pattern: Pattern,
        width: usize,
        height: usize,
    ) -> Result {
        let request =
            MemsetRequest { address, pitch: pitch as u64, pattern, width: width as u64, height: height as u64 };
        match MemsetOperation::new(self.context(), request)? {
            Some(ref memset) if self.is_synchronous => {
                self.stream.submit_synchronous(SynchronousOperation::Memset(memset))
            }
            Some(memset) => self.stream.submit(Operation::Memset(memset)),
            None => Ok(()),
        }
    }
}
