//! Events, as the driver sees them: finding that one has happened also collects what kernels have printed before it.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use understudy_backend::{Event, Result};

use crate::raw_event::RawEvent;
use crate::stream::Stream;

/// For this long a wait only yields. After that it sleeps, each time for a fraction of how long it has waited.
const YIELDING_TIME: Duration = Duration::from_millis(2);
const SLEEP_FRACTION: u32 = 64;
const MAX_SLEEP: Duration = Duration::from_millis(1);

pub struct HipEvent {
    pub raw: RawEvent,
    pub stream: Arc<Stream>,
}

impl HipEvent {
    pub fn of(event: &dyn Event) -> &Self {
        (event as &dyn Any).downcast_ref().expect("an event comes back to its own back end")
    }
}

impl Event for HipEvent {
    fn has_happened(&self) -> Result<bool> {
        let has_happened = self.raw.has_happened()?;
        if has_happened {
            self.stream.collect_reports();
        }
        self.stream.shared.reports.check()?;
        Ok(has_happened)
    }

    /// This polls. `hipEventSynchronize` locks the event, and so would hang another thread that queries the event before
    /// it does what the stream is waiting for.
    fn synchronize(&self) -> Result<()> {
        let start = Instant::now();
        while !self.has_happened()? {
            let waited = start.elapsed();
            if waited < YIELDING_TIME {
                std::thread::yield_now();
            } else {
                std::thread::sleep(MAX_SLEEP.min(waited / SLEEP_FRACTION));
            }
        }
        Ok(())
    }

    fn milliseconds_since(&self, earlier: &dyn Event) -> Result<f32> {
        self.raw.milliseconds_since(&Self::of(earlier).raw)
    }
}
