//! Events. CUDA's event can be recorded many times; it stands for the latest of the back end's one-shot points.

use std::sync::Arc;

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{self as backend, Timing};

use crate::handle::{Kind, object};
use crate::{Context, Error, Live, LiveCheck, Result, Stream, require};

pub struct Event {
    context: &'static Context,
    timing: Timing,
    point: Mutex<Option<Arc<dyn backend::Event>>>,
}

object!(Event, CUevent, Kind::Event, CUDA_ERROR_INVALID_HANDLE, retired = Event::retired);

impl Event {
    pub fn create(context: &'static Context, flags: u32) -> Result<Live<Self>> {
        let known = CU_EVENT_BLOCKING_SYNC.0 | CU_EVENT_DISABLE_TIMING.0 | CU_EVENT_INTERPROCESS.0;
        require(flags & !known == 0, "unknown event flags")?;
        let timing = if flags & CU_EVENT_DISABLE_TIMING.0 == 0 { Timing::Timed } else { Timing::Untimed };
        require(flags & CU_EVENT_INTERPROCESS.0 == 0 || timing == Timing::Untimed, "a shared event cannot be timed")?;
        let event = LiveCheck::register(Self { context, timing, point: Mutex::default() })?;
        context.adopt(&event);
        Ok(event)
    }

    fn retired(event: &LiveCheck<Self>) {
        event.context.disown(event);
    }

    fn point(&self) -> Option<Arc<dyn backend::Event>> {
        self.point.lock().clone()
    }

    pub fn record(&self, stream: &Stream) -> Result {
        if stream.context() != self.context {
            return Err(Error::new(CUDA_ERROR_INVALID_HANDLE, "the event and the stream belong to different contexts"));
        }
        *self.point.lock() = Some(stream.record(self.timing)?);
        Ok(())
    }

    pub fn hold(&self, stream: &Stream) -> Result {
        self.point().map_or(Ok(()), |point| stream.wait_for(point))
    }

    /// An event that was never recorded counts as complete.
    pub fn is_complete(&self) -> Result<bool> {
        self.point().map_or(Ok(true), |point| self.context.driver().observe(point.has_happened()))
    }

    pub fn synchronize(&self) -> Result {
        self.point().map_or(Ok(()), |point| self.context.driver().observe(point.synchronize()))
    }

    pub fn milliseconds_since(&self, start: &Self) -> Result<f32> {
        let timed = |event: &Self| event.point().filter(|_| event.timing == Timing::Timed);
        let (Some(from), Some(to)) = (timed(start), timed(self)) else {
            return Err(Error::new(CUDA_ERROR_INVALID_HANDLE, "an event has no timing or was never recorded"));
        };
        let driver = self.context.driver();
        if !driver.observe(from.has_happened())? || !driver.observe(to.has_happened())? {
            return Err(Error::new(CUDA_ERROR_NOT_READY, "an event has not happened yet"));
        }
        driver.observe(to.milliseconds_since(&*from))
    }
}
