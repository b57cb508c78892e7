//! Events.

use cuda_types::*;
use understudy_backend::IpcHandle;
use understudy_ffi::{ApiError, Out};
use zluda_api::{Context, Error, Event, Live, Operation, Result, StreamRef};

use crate::ApiCall;
use crate::from_cuda::from_handle;
use crate::stream::ready;

from_handle!(CUevent => Event);

impl ApiCall {
    pub fn cuEventCreate(self, event: Out<CUevent>, flags: u32) -> Result {
        event.put(Event::create(self.context()?, flags)?.handle())
    }

    pub fn cuEventDestroy_v2(self, event: Live<Event>) -> Result {
        event.retire()
    }

    pub fn cuEventRecord(self, event: Live<Event>, stream: StreamRef) -> Result {
        event.record(&stream)
    }

    pub fn cuEventRecordWithFlags(self, event: Live<Event>, stream: StreamRef, flags: u32) -> Result {
        match CUevent_record_flags(flags) {
            CU_EVENT_RECORD_DEFAULT => event.record(&stream),
            CU_EVENT_RECORD_EXTERNAL => stream.submit_as_node(Operation::Record(event)),
            _ => Err(Error::invalid_value("unknown flags")),
        }
    }

    pub fn cuStreamWaitEvent(self, stream: StreamRef, event: Live<Event>, flags: u32) -> Result {
        match CUevent_wait_flags(flags) {
            CU_EVENT_WAIT_DEFAULT => event.make_stream_wait(&stream),
            CU_EVENT_WAIT_EXTERNAL => stream.submit_as_node(Operation::Wait(event)),
            _ => Err(Error::invalid_value("unknown flags")),
        }
    }

    pub fn cuCtxRecordEvent(self, context: CUcontext, event: Live<Event>) -> Result {
        event.record_context(Context::find_or_top(context)?.active()?)
    }

    pub fn cuCtxWaitEvent(self, context: CUcontext, event: Live<Event>) -> Result {
        event.make_context_wait(Context::find_or_top(context)?.active()?)
    }

    pub fn cuIpcGetEventHandle(self, handle: Out<CUipcEventHandle>, event: Live<Event>) -> Result {
        // Programs tell a refusal by the zeros that NVIDIA's driver leaves.
        handle.write(CUipcEventHandle { reserved: [0; _] });
        handle.put(CUipcEventHandle { reserved: event.export()?.0.map(|byte| byte as c_char) })
    }

    pub fn cuIpcOpenEventHandle(self, event: Out<CUevent>, handle: CUipcEventHandle) -> Result {
        event.put(Event::import(self.context()?, &IpcHandle(handle.reserved.map(|byte| byte as u8)))?.handle())
    }

    pub fn cuEventQuery(self, event: Live<Event>) -> Result {
        ready(event.is_complete()?)
    }

    pub fn cuEventSynchronize(self, event: Live<Event>) -> Result {
        event.synchronize()
    }

    pub fn cuEventElapsedTime_v2(self, milliseconds: Option<Out<f32>>, start: Live<Event>, end: Live<Event>) -> Result {
        let milliseconds = milliseconds.ok_or_else(|| Error::null_pointer().with_code(CUDA_ERROR_INVALID_HANDLE))?;
        milliseconds.put(end.milliseconds_since(&start)?)
    }
}
