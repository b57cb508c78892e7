//! Events. CUDA's event can be recorded many times; it stands for the latest of the back end's one-shot points, or for
//! a place in a capture.

mod shared;

use std::sync::{Arc, OnceLock};

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{self as backend, IpcHandle, Timing};

use crate::capture::CapturedPoint;
use crate::handle::{HandleKind, object};
use crate::stream::ClockedPoint;
use crate::{Context, Error, Live, LiveCheck, Result, Stream, require};
use shared::IpcRing;

/// What the latest record made the event stand for.
#[derive(Clone)]
enum LastRecord {
    /// Counts as complete.
    Never,
    Point(ClockedPoint),
    Captured(CapturedPoint),
}

pub struct Event {
    context: &'static Context,
    flags: u32,
    last_record: Mutex<LastRecord>,
    /// Set once another process can see the event. From then on it, and not `last_record`, says when the event has
    /// happened.
    shared: OnceLock<Result<Arc<IpcRing>>>,
}

object!(Event, CUevent, HandleKind::Event, CUDA_ERROR_INVALID_HANDLE, retired = Event::retired);

const SHAREABLE: u32 = CU_EVENT_INTERPROCESS.0 | CU_EVENT_DISABLE_TIMING.0;

fn invalid_handle(reason: &'static str) -> Error {
    Error::new(CUDA_ERROR_INVALID_HANDLE, reason)
}

impl Event {
    pub fn create(context: &'static Context, flags: u32) -> Result<Live<Self>> {
        require(flags & !(SHAREABLE | CU_EVENT_BLOCKING_SYNC.0) == 0, "unknown event flags")?;
        require(flags & SHAREABLE != CU_EVENT_INTERPROCESS.0, "a shared event cannot be timed")?;
        let context = context.resource_owner();
        let event = LiveCheck::register(Self {
            context,
            flags,
            last_record: Mutex::new(LastRecord::Never),
            shared: OnceLock::new(),
        })?;
        context.adopt(&event);
        event.report_created(&context.driver().hooks);
        Ok(event)
    }

    /// Opens another process's event.
    pub fn import(context: &'static Context, handle: &IpcHandle) -> Result<Live<Self>> {
        let shared = IpcRing::open(context, handle)?;
        let event = Self::create(context, SHAREABLE)?;
        event.shared.get_or_init(|| Ok(shared));
        Ok(event)
    }

    pub fn export(&self) -> Result<IpcHandle> {
        if self.flags & SHAREABLE != SHAREABLE {
            return Err(invalid_handle("the event was not created for sharing"));
        }
        let share = || IpcRing::create(self.context, self.point()?);
        self.shared.get_or_init(share).clone().map(|shared| shared.handle())
    }

    fn retired(event: &LiveCheck<Self>) {
        event.context.disown(event);
    }

    fn shared(&self) -> Option<&Arc<IpcRing>> {
        self.shared.get()?.as_ref().ok()
    }

    fn timing(&self) -> Timing {
        if self.flags & CU_EVENT_DISABLE_TIMING.0 == 0 { Timing::Timed } else { Timing::Untimed }
    }

    /// The real work that the event stands for, if any.
    fn point(&self) -> Result<Option<Arc<dyn backend::Event>>> {
        let last_record = self.last_record.lock().clone();
        self.point_of(last_record)
    }

    fn point_of(&self, last_record: LastRecord) -> Result<Option<Arc<dyn backend::Event>>> {
        match (last_record, self.shared()) {
            (LastRecord::Captured(point), _) => Err(self.context.driver().captures.refuse_query(&point)),
            (_, Some(shared)) => shared.point(),
            (LastRecord::Point(recorded), None) => Ok(Some(recorded.point)),
            (LastRecord::Never, None) => Ok(None),
        }
    }

    fn check_context(&self, context: &Context) -> Result {
        if context.resource_owner() == self.context {
            Ok(())
        } else {
            Err(invalid_handle("the event belongs to another context"))
        }
    }

    pub fn record(&self, stream: &Stream) -> Result {
        self.check_context(stream.context())?;
        if !stream.is_capturing() {
            return self.record_uncaptured(stream);
        }
        let point = stream.driver().captures.record(stream.identity())?;
        *self.last_record.lock() = LastRecord::Captured(point);
        Ok(())
    }

    /// Makes the event stand for all that a stream outside any capture has been given.
    pub(crate) fn record_uncaptured(&self, stream: &Stream) -> Result {
        if let Some(shared) = self.shared() {
            shared.signal(stream)?;
        }
        let point = stream.record_with_clock(self.timing())?;
        *self.last_record.lock() = LastRecord::Point(point);
        Ok(())
    }

    /// Makes the event stand for all that a context has been given.
    pub fn record_context(&self, context: &'static Context) -> Result {
        self.check_context(context)?;
        self.record_uncaptured(&context.after_all_work()?)
    }

    /// Makes `stream` wait for the event.
    pub fn make_stream_wait(&self, stream: &Stream) -> Result {
        let last_record = self.last_record.lock().clone();
        let captures = &stream.driver().captures;
        match last_record {
            LastRecord::Captured(point) => captures.join(stream.identity(), &point),
            LastRecord::Point(_) if stream.is_capturing() => captures.forbid_outside_wait(stream.identity()),
            _ => self.wait_uncaptured(stream),
        }
    }

    /// Makes a stream outside any capture wait for the event.
    pub(crate) fn wait_uncaptured(&self, stream: &Stream) -> Result {
        let last_record = self.last_record.lock().clone();
        let clock = match &last_record {
            // Another process may have recorded a shared event since.
            LastRecord::Point(recorded) if self.shared().is_none() => recorded.clock.clone(),
            _ => None,
        };
        if let Some(point) = self.point_of(last_record)? {
            stream.wait_for(point)?;
            stream.clock.join(clock);
        }
        Ok(())
    }

    /// Makes all later work of a context wait for the event.
    pub fn make_context_wait(&self, context: &Context) -> Result {
        context.forbid_capture()?;
        self.point()?.map_or(Ok(()), |point| context.make_all_work_wait(&point))
    }

    pub fn is_complete(&self) -> Result<bool> {
        let point = self.point()?;
        let driver = self.context.driver();
        driver.forbid_during_capture()?;
        point.map_or(Ok(true), |point| driver.observe(point.has_happened()))
    }

    pub fn synchronize(&self) -> Result {
        let point = self.point()?;
        let driver = self.context.driver();
        driver.check()?;
        driver.forbid_during_capture()?;
        if let Some(point) = point {
            driver.observe(point.synchronize())?;
        }
        self.context.synchronized();
        Ok(())
    }

    pub fn milliseconds_since(&self, start: &Self) -> Result<f32> {
        self.check_context(start.context)?;
        let timed = |event: &Self| if event.timing() == Timing::Timed { event.point() } else { Ok(None) };
        let from = timed(start)?;
        let to = timed(self)?;
        let Some((from, to)) = from.zip(to) else {
            return Err(invalid_handle("an event has no timing or was never recorded"));
        };
        let driver = self.context.driver();
        if !driver.observe(from.has_happened())? || !driver.observe(to.has_happened())? {
            return Err(Error::new(CUDA_ERROR_NOT_READY, "an event has not happened yet"));
        }
        driver.observe(to.milliseconds_since(&*from))
    }
}
