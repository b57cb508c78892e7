//! Events. CUDA's event can be recorded many times; it stands for the latest of the back end's one-shot points, or for
//! a place in a capture.

mod shared;

use std::sync::{Arc, OnceLock};

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{self as backend, IpcHandle, Timing};

use crate::graph::CapturedPoint;
use crate::handle::{Kind, object};
use crate::{Context, Error, Live, LiveCheck, Result, Stream, check, require};
use shared::Shared;

#[derive(Clone)]
enum Mark {
    /// Counts as complete.
    Never,
    Point(Arc<dyn backend::Event>),
    Captured(CapturedPoint),
}

pub struct Event {
    context: &'static Context,
    flags: u32,
    mark: Mutex<Mark>,
    /// Set once another process can see the event. From then on it, and not `mark`, says when the event has happened.
    shared: OnceLock<Result<Arc<Shared>>>,
}

object!(Event, CUevent, Kind::Event, CUDA_ERROR_INVALID_HANDLE, retired = Event::retired);

const SHAREABLE: u32 = CU_EVENT_INTERPROCESS.0 | CU_EVENT_DISABLE_TIMING.0;

fn invalid_handle(reason: &'static str) -> Error {
    Error::new(CUDA_ERROR_INVALID_HANDLE, reason)
}

impl Event {
    pub fn create(context: &'static Context, flags: u32) -> Result<Live<Self>> {
        require(flags & !(SHAREABLE | CU_EVENT_BLOCKING_SYNC.0) == 0, "unknown event flags")?;
        require(flags & SHAREABLE != CU_EVENT_INTERPROCESS.0, "a shared event cannot be timed")?;
        let context = context.home();
        let event =
            LiveCheck::register(Self { context, flags, mark: Mutex::new(Mark::Never), shared: OnceLock::new() })?;
        context.adopt(&event);
        check::created(&event);
        Ok(event)
    }

    /// Opens another process's event.
    pub fn import(context: &'static Context, handle: &IpcHandle) -> Result<Live<Self>> {
        let shared = Shared::open(context, handle)?;
        Self::create(context, SHAREABLE).inspect(|event| _ = event.shared.set(Ok(shared)))
    }

    pub fn export(&self) -> Result<IpcHandle> {
        if self.flags & SHAREABLE != SHAREABLE {
            return Err(invalid_handle("the event was not created for sharing"));
        }
        let share = || Shared::create(self.context, self.point()?);
        self.shared.get_or_init(share).clone().map(|shared| shared.handle())
    }

    fn retired(event: &LiveCheck<Self>) {
        event.context.disown(event);
    }

    fn shared(&self) -> Option<&Arc<Shared>> {
        self.shared.get()?.as_ref().ok()
    }

    fn timing(&self) -> Timing {
        if self.flags & CU_EVENT_DISABLE_TIMING.0 == 0 { Timing::Timed } else { Timing::Untimed }
    }

    /// The real work that the event stands for, if any.
    fn point(&self) -> Result<Option<Arc<dyn backend::Event>>> {
        let mark = self.mark.lock().clone();
        match (mark, self.shared()) {
            (Mark::Captured(point), _) => Err(self.context.driver().captures.misuse(&point)),
            (_, Some(shared)) => shared.point(),
            (Mark::Point(point), None) => Ok(Some(point)),
            (Mark::Never, None) => Ok(None),
        }
    }

    fn check_context(&self, context: &Context) -> Result {
        if context.home() == self.context {
            Ok(())
        } else {
            Err(invalid_handle("the event belongs to another context"))
        }
    }

    pub fn record(&self, stream: &Stream) -> Result {
        self.check_context(stream.context())?;
        if !stream.is_capturing() {
            return self.mark(stream);
        }
        let point = stream.driver().captures.record(stream)?;
        *self.mark.lock() = Mark::Captured(point);
        Ok(())
    }

    /// Makes the event stand for all that a stream outside any capture has been given.
    pub(crate) fn mark(&self, stream: &Stream) -> Result {
        self.shared().map_or(Ok(()), |shared| shared.signal(stream))?;
        let point = stream.record(self.timing())?;
        *self.mark.lock() = Mark::Point(point);
        Ok(())
    }

    /// Makes the event stand for all that a context has been given.
    pub fn record_context(&self, context: &'static Context) -> Result {
        self.check_context(context)?;
        self.mark(&context.after_all_work()?)
    }

    /// Makes `stream` wait for the event.
    pub fn hold(&self, stream: &Stream) -> Result {
        let (mark, captures) = (self.mark.lock().clone(), &stream.driver().captures);
        match mark {
            Mark::Captured(point) => captures.join(stream, &point),
            Mark::Point(_) if stream.is_capturing() => captures.forbid_outside_wait(stream),
            _ => self.await_mark(stream),
        }
    }

    pub(crate) fn await_mark(&self, stream: &Stream) -> Result {
        self.point()?.map_or(Ok(()), |point| stream.wait_for(point))
    }

    /// Makes all later work of a context wait for the event.
    pub fn hold_context(&self, context: &Context) -> Result {
        context.driver().captures.forbid_in(context)?;
        self.point()?.map_or(Ok(()), |point| context.hold_all_work(&point))
    }

    pub fn is_complete(&self) -> Result<bool> {
        let (point, driver) = (self.point()?, self.context.driver());
        driver.forbid_during_capture()?;
        point.map_or(Ok(true), |point| driver.observe(point.has_happened()))
    }

    pub fn synchronize(&self) -> Result {
        let (point, driver) = (self.point()?, self.context.driver());
        driver.check()?;
        driver.forbid_during_capture()?;
        point.map_or(Ok(()), |point| driver.observe(point.synchronize())).map(|()| driver.memory.synchronized())
    }

    pub fn milliseconds_since(&self, start: &Self) -> Result<f32> {
        self.check_context(start.context)?;
        let timed = |event: &Self| if event.timing() == Timing::Timed { event.point() } else { Ok(None) };
        let (Some(from), Some(to)) = (timed(start)?, timed(self)?) else {
            return Err(invalid_handle("an event has no timing or was never recorded"));
        };
        let driver = self.context.driver();
        if !driver.observe(from.has_happened())? || !driver.observe(to.has_happened())? {
            return Err(Error::new(CUDA_ERROR_NOT_READY, "an event has not happened yet"));
        }
        driver.observe(to.milliseconds_since(&*from))
    }
}
