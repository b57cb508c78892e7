//! Streams and the host functions that run in them.

use cuda_types::*;
use zluda_api::{Error, Live, Result, Stream, StreamRef, require};

use crate::from_cuda::{from_handle, null_argument};
use crate::{Call, Out};

from_handle!(CUstream => Stream);

/// A pointer that only the program follows.
#[derive(Clone, Copy)]
pub struct UserData(usize);

impl UserData {
    pub fn new(pointer: *mut c_void) -> Self {
        Self(pointer.expose_provenance())
    }

    pub fn get(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

/// The answer to a query.
pub fn ready(is_ready: bool) -> Result {
    if is_ready { Ok(()) } else { Err(Error::new(CUDA_ERROR_NOT_READY, "work is pending")) }
}

impl Call {
    pub fn cuStreamCreate(self, stream: Out<CUstream>, flags: u32) -> Result {
        self.cuStreamCreateWithPriority(stream, flags, 0)
    }

    pub fn cuStreamCreateWithPriority(self, stream: Out<CUstream>, flags: u32, priority: i32) -> Result {
        stream.put(Stream::create(self.context()?, flags, priority)?.handle())
    }

    pub fn cuStreamDestroy_v2(self, stream: Live<Stream>) -> Result {
        stream.retire()
    }

    pub fn cuStreamQuery(self, stream: StreamRef) -> Result {
        ready(stream.is_idle()?)
    }

    pub fn cuStreamSynchronize(self, stream: StreamRef) -> Result {
        stream.synchronize()
    }

    pub fn cuStreamGetFlags(self, stream: StreamRef, flags: Out<u32>) -> Result {
        flags.put(stream.flags())
    }

    pub fn cuStreamGetPriority(self, stream: StreamRef, priority: Out<i32>) -> Result {
        priority.put(stream.priority())
    }

    pub fn cuStreamGetId(self, stream: StreamRef, id: Out<u64>) -> Result {
        id.put(stream.id())
    }

    pub fn cuStreamGetDevice(self, stream: StreamRef, device: Out<CUdevice>) -> Result {
        device.put(stream.context().device().ordinal())
    }

    pub fn cuStreamGetCtx(self, stream: StreamRef, context: Out<CUcontext>) -> Result {
        context.put(stream.context().handle())
    }

    pub unsafe fn cuLaunchHostFunc(self, stream: StreamRef, function: CUhostFn, data: *mut c_void) -> Result {
        let (function, data) = (function.ok_or_else(null_argument)?, UserData::new(data));
        // SAFETY: the program asks for this call.
        stream.call(move || unsafe { function(data.get()) })
    }

    pub unsafe fn cuStreamAddCallback(
        self,
        handle: CUstream,
        callback: CUstreamCallback,
        data: *mut c_void,
        flags: u32,
    ) -> Result {
        let stream = self.stream(handle)?;
        let (callback, data) = (callback.ok_or_else(null_argument)?, UserData::new(data));
        require(flags == 0, "a callback takes no flags")?;
        // SAFETY: the program asks for this call.
        stream.call(move || unsafe { callback(handle, CUDA_SUCCESS, data.get()) })
    }
}
