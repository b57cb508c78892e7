//! Events.

use cuda_types::*;
use zluda_api::{Event, Live, Result, StreamRef, require};

use crate::from_cuda::from_handle;
use crate::stream::ready;
use crate::{Call, Out};

from_handle!(CUevent => Event);

impl Call {
    pub fn cuEventCreate(self, event: Out<CUevent>, flags: u32) -> Result {
        event.put(Event::create(self.context()?, flags)?.handle())
    }

    pub fn cuEventDestroy_v2(self, event: Live<Event>) -> Result {
        event.retire()
    }

    pub fn cuEventRecord(self, event: Live<Event>, stream: StreamRef) -> Result {
        event.record(&stream)
    }

    pub fn cuStreamWaitEvent(self, stream: StreamRef, event: Live<Event>, flags: u32) -> Result {
        require(flags == 0, "unknown flags")?;
        event.hold(&stream)
    }

    pub fn cuEventQuery(self, event: Live<Event>) -> Result {
        ready(event.is_complete()?)
    }

    pub fn cuEventSynchronize(self, event: Live<Event>) -> Result {
        event.synchronize()
    }

    pub fn cuEventElapsedTime_v2(self, milliseconds: Out<f32>, start: Live<Event>, end: Live<Event>) -> Result {
        milliseconds.put(end.milliseconds_since(&start)?)
    }
}
