//! Points in a stream.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hip_runtime_sys::*;
use understudy_backend::{Event, Result, Timing};

use crate::memory::report;
use crate::queue::Line;
use crate::runtime::{Runtime, ask, call};

/// How long a wait only yields. From then on it naps for a small share of the time that it has waited.
const EAGER: Duration = Duration::from_millis(2);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// One of HIP's events, recorded once.
pub struct Mark {
    runtime: &'static Runtime,
    pub handle: Opaque,
}

impl Mark {
    pub fn record(line: &Line, timing: Timing) -> Result<Self> {
        let runtime = line.machine.runtime;
        let flags = if timing == Timing::Timed { hipEventDefault } else { hipEventDisableTiming };
        runtime.select(line.device)?;
        // SAFETY: the first writes one handle, and a line's stream is never destroyed.
        unsafe {
            let mark = Self { runtime, handle: ask!(runtime, hipEventCreateWithFlags(flags))? };
            call!(runtime, hipEventRecord(mark.handle, line.stream)).map(|()| mark)
        }
    }

    pub fn is_reached(&self) -> Result<bool> {
        // SAFETY: the handle is live.
        self.runtime.is_ready("hipEventQuery", unsafe { (self.runtime.hip.hipEventQuery)(self.handle) })
    }
}

impl Drop for Mark {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner. HIP keeps what pending waits need.
        report(unsafe { call!(self.runtime, hipEventDestroy(self.handle)) });
    }
}

pub struct HipEvent {
    pub mark: Mark,
    pub line: Arc<Line>,
}

impl HipEvent {
    pub fn of(event: &dyn Event) -> &Self {
        (event as &dyn Any).downcast_ref().expect("an event comes back to its own back end")
    }
}

impl Event for HipEvent {
    fn has_happened(&self) -> Result<bool> {
        let is_reached = self.mark.is_reached()?;
        if is_reached {
            self.line.collect();
        }
        self.line.machine.reports.check().map(|()| is_reached)
    }

    /// `hipEventSynchronize` locks the event, and so would hang the thread that queries it before it opens a gate.
    fn synchronize(&self) -> Result<()> {
        let start = Instant::now();
        while !self.has_happened()? {
            match start.elapsed() {
                waited if waited < EAGER => std::thread::yield_now(),
                waited => std::thread::sleep(LONGEST_NAP.min(waited / 64)),
            }
        }
        Ok(())
    }

    fn milliseconds_since(&self, earlier: &dyn Event) -> Result<f32> {
        // SAFETY: both handles are live, and it writes one number.
        unsafe { ask!(self.mark.runtime, hipEventElapsedTime(Self::of(earlier).mark.handle, self.mark.handle)) }
    }
}
