//! Streams and the host functions that run in them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cuda_types::*;
use understudy_ffi::{ApiError, Out, write_optional};
use zluda_api::launch::AttributeHolder;
use zluda_api::{Driver, Error, HostFunction, Live, Operation, Result, Stream, StreamRef, require};

use crate::ApiCall;
use crate::from_cuda::from_handle;
use crate::launch::{get_attribute, set_attribute};
use crate::user_data::UserData;

from_handle!(CUstream => Stream);

/// The answer to a query.
pub fn ready(is_ready: bool) -> Result {
    if is_ready { Ok(()) } else { Err(Error::new(CUDA_ERROR_NOT_READY, "work is pending")) }
}

/// Unlike a host function, a callback runs exactly once: if a fault drops it from its stream, it is told of the fault.
struct Callback {
    function: unsafe extern "system" fn(CUstream, CUresult, *mut c_void),
    data: UserData,
    handle: CUstream,
    driver: &'static Driver,
    is_due: AtomicBool,
}

impl Callback {
    fn call(&self, status: CUresult) {
        if self.is_due.swap(false, Ordering::Relaxed) {
            // SAFETY: the program registered this callback with this data, and it is called at most once.
            unsafe { (self.function)(self.handle, status, self.data.get()) }
        }
    }
}

impl Drop for Callback {
    fn drop(&mut self) {
        if *self.is_due.get_mut() {
            self.call(self.driver.find_fault().err().map_or(CUDA_ERROR_LAUNCH_FAILED, |fault| fault.code()));
        }
    }
}

impl ApiCall {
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
        let is_idle = stream.is_idle()?;
        stream.driver().forbid_during_capture()?;
        ready(is_idle)
    }

    pub fn cuStreamSynchronize(self, stream: StreamRef) -> Result {
        stream.forbid_capture()?;
        stream.driver().forbid_during_capture()?;
        stream.synchronize()
    }

    pub fn cuStreamGetFlags(self, stream: StreamRef, flags: Out<u32>) -> Result {
        flags.put(stream.flags())
    }

    pub fn cuStreamGetPriority(self, stream: StreamRef, priority: Out<i32>) -> Result {
        priority.put(stream.attributes().priority())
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

    pub fn cuStreamGetCtx_v2(
        self,
        stream: StreamRef,
        context: Option<Out<CUcontext>>,
        green: Option<Out<CUgreenCtx>>,
    ) -> Result {
        require(context.is_some() || green.is_some(), "both results are declined")?;
        write_optional(&context, stream.context().resource_owner().handle());
        write_optional(&green, stream.context().green());
        Ok(())
    }

    pub unsafe fn cuStreamGetAttribute(
        self,
        stream: StreamRef,
        id: CUstreamAttrID,
        value: *mut CUstreamAttrValue,
    ) -> Result {
        // SAFETY: the program gives room for an attribute's value.
        unsafe { get_attribute(&stream.attributes(), AttributeHolder::Stream, id, value) }
    }

    pub unsafe fn cuStreamSetAttribute(
        self,
        stream: StreamRef,
        id: CUstreamAttrID,
        value: *const CUstreamAttrValue,
    ) -> Result {
        let mut attributes = stream.attributes();
        // SAFETY: the program gives a value whose member for `id` is set.
        unsafe { set_attribute(&mut attributes, AttributeHolder::Stream, id, value) }?;
        stream.set_attributes(attributes);
        Ok(())
    }

    pub fn cuStreamCopyAttributes(self, to: StreamRef, from: StreamRef) -> Result {
        require(to.context() == from.context(), "the streams belong to different contexts")?;
        to.set_attributes(from.attributes());
        Ok(())
    }

    pub unsafe fn cuLaunchHostFunc(self, stream: StreamRef, function: CUhostFn, data: *mut c_void) -> Result {
        // SAFETY: the program gives a function that may be called with `data` on any thread.
        stream.submit(Operation::Host(unsafe { HostFunction::new(function, data) }?))
    }

    pub unsafe fn cuLaunchHostFunc_v2(
        self,
        stream: StreamRef,
        function: CUhostFn,
        data: *mut c_void,
        waiting: u32,
    ) -> Result {
        require(CUhostTaskSyncMode(waiting).name().is_some(), "unknown way of waiting")?;
        // SAFETY: the program gives a function that may be called with `data` on any thread.
        unsafe { self.cuLaunchHostFunc(stream, function, data) }
    }

    pub unsafe fn cuStreamAddCallback(
        self,
        handle: CUstream,
        callback: CUstreamCallback,
        data: *mut c_void,
        flags: u32,
    ) -> Result {
        let stream = self.stream(handle)?;
        let function = callback.ok_or_else(Error::null_pointer)?;
        let data = UserData::new(data);
        require(flags == 0, "a callback takes no flags")?;
        let callback =
            Arc::new(Callback { function, data, handle, driver: stream.driver(), is_due: AtomicBool::new(true) });
        let queued = callback.clone();
        let result = stream.add_callback(move || queued.call(CUDA_SUCCESS));
        if result.is_err() {
            callback.is_due.store(false, Ordering::Relaxed);
        }
        result
    }
}
