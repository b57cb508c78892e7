//! Measures when kernels and copies ran, as the device saw it.
//!
//! Work is enclosed by two events in its stream, which any driver can time. Nothing here waits for the device: the
//! events are read once the program has waited, or when many have piled up.
//!
//! Events tell only the time between two of them, so each context has a base event whose moment on the host's clock is
//! estimated. An event cannot happen before it was recorded or after it was seen, and each time that the estimate
//! says otherwise it is corrected. That also takes care of the drift between the two clocks. For example, if the base
//! is thought to be at 100, and an event 50 after it was only recorded at 160, the base moves to 110.
//!
//! Invariant: a timeline's context and events are alive, unless it is paused. `contexts::lifecycle` pauses it around
//! each call that may destroy the context, and removes it after one that did.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, Once};

use cuda_types::*;
use rustc_hash::FxHashMap;
use understudy_sanitizer::internal_calls;

use crate::driver::{self, CallStream, DRIVER, output_of};
use crate::per_process::{PerProcess, lock};
use crate::span::{Span, StreamKey};
use crate::work::DeviceWork;
use crate::{summary, sys, trace};

/// A stream's events are polled each time that it has this many more spans.
const POLL_INTERVAL: usize = 128;
/// Elapsed time is an `f32`, whose resolution is 30 ns at this distance. A later event becomes the base.
const REBASE_NS: i64 = 250_000_000;
/// Work starts at least this long after its call, or Perfetto may sort it first and drop the arrow between them.
const AFTER_CALL_NS: u64 = 100;
/// How long an event may take to happen in a stream that has nothing else to do.
const IDLE_EVENT_NS: u64 = 200_000;

/// An event that this module created, and that belongs to a timeline. Its calls are hidden from the sanitizer, which
/// would report the event as a leak and take a query for the program's synchronisation.
#[derive(Clone, Copy, PartialEq)]
struct TimingEvent(CUevent);

impl TimingEvent {
    /// In the current context.
    fn new() -> Option<Self> {
        // SAFETY: the output is a local.
        internal_calls(|| output_of(|event| unsafe { (DRIVER.cuEventCreate)(event, 0) })).map(Self)
    }

    fn record(self, stream: CallStream) -> bool {
        // SAFETY: a timeline's events are alive, and the program is giving the driver the same stream.
        unsafe { (DRIVER.cuEventRecord)(self.0, stream.handle()) == CUDA_SUCCESS }
    }

    fn query(self) -> CUresult {
        // SAFETY: a timeline's events are alive.
        internal_calls(|| unsafe { (DRIVER.cuEventQuery)(self.0) })
    }

    fn nanoseconds_since(self, earlier: Self) -> Option<i64> {
        // SAFETY: a timeline's events are alive, and the output is a local.
        let elapsed = |out: &mut f32| unsafe { (DRIVER.cuEventElapsedTime)(out, earlier.0, self.0) };
        let milliseconds = internal_calls(|| output_of(elapsed))?;
        Some((f64::from(milliseconds) * 1e6) as i64)
    }
}

#[derive(Clone, Copy)]
struct EventPair {
    start: TimingEvent,
    end: TimingEvent,
}

/// Work whose start event has been recorded, while its call is under way.
pub struct OpenSpan {
    pub id: u64,
    stream: CallStream,
    key: StreamKey,
    events: EventPair,
    /// A moment just before the start event was recorded.
    recorded: u64,
}

/// Work whose end event has not been seen to happen.
struct PendingSpan {
    id: u64,
    key: StreamKey,
    events: EventPair,
    recorded: u64,
    work: DeviceWork,
    /// When the call that asked for the work began and ended.
    call: Range<u64>,
}

/// The event from which a context's others are measured.
#[derive(Clone, Copy)]
struct BaseEvent {
    event: TimingEvent,
    /// The estimate of its moment on the host's clock.
    time: i64,
}

/// The spans of one context.
#[derive(Default)]
struct ContextTimeline {
    device: CUdevice,
    spare_events: Vec<EventPair>,
    base: Option<BaseEvent>,
    pending: FxHashMap<StreamKey, VecDeque<PendingSpan>>,
    /// How many calls may be destroying the context.
    pauses: u32,
    /// The latest reading of the host's clock, which saves reading it for each span.
    last_clock_reading: i64,
}

static TIMELINES: PerProcess<Mutex<FxHashMap<CUcontext, ContextTimeline>>> = PerProcess::new(Mutex::default);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Marks the start of work in `stream`, after `prepare`, unless the work is only being captured.
pub fn open_span(stream: CallStream, prepare: impl FnOnce(CUcontext)) -> Option<OpenSpan> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    if IS_EXITING.load(Ordering::Relaxed) {
        return None;
    }
    let context = stream.executing_context()?;
    let spare = lock(&TIMELINES).get_mut(&context).and_then(|timeline| timeline.spare_events.pop());
    let events = match spare {
        Some(events) => events,
        // SAFETY: the driver has just given out this context.
        None => unsafe { driver::with_context(context, || create_events(context)) }.flatten()?,
    };
    prepare(context);

    let handle = stream.handle();
    let key = StreamKey { context, handle, thread: (handle == CU_STREAM_PER_THREAD).then(sys::thread_id) };
    let span = OpenSpan { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), stream, key, events, recorded: sys::now() };
    if events.start.record(stream) {
        return Some(span);
    }
    span.discard();
    None
}

/// `context` is current. It gets its timeline here.
fn create_events(context: CUcontext) -> Option<EventPair> {
    let device = driver::current_device()?;
    lock(&TIMELINES).entry(context).or_default().device = device;
    Some(EventPair { start: TimingEvent::new()?, end: TimingEvent::new()? })
}

impl OpenSpan {
    /// Marks the end of the work, if the driver has accepted it.
    pub fn close(self, is_accepted: bool) -> Option<Self> {
        if is_accepted && self.events.end.record(self.stream) {
            return Some(self);
        }
        self.discard();
        None
    }

    fn discard(self) {
        with_timeline(self.key.context, |timeline| timeline.spare_events.push(self.events));
    }

    /// Queues a closed span. After a call that `has_waited`, the program expects an idle stream, so the end event gets
    /// a moment to happen.
    pub fn submit(self, work: DeviceWork, call: Range<u64>, has_waited: bool) {
        let Self { id, key, events, recorded, .. } = self;
        if has_waited {
            let deadline = sys::now() + IDLE_EVENT_NS;
            driver::with_relaxed_capture(
                || while events.end.query() == CUDA_ERROR_NOT_READY && sys::now() < deadline {},
            );
        }
        with_timeline(key.context, |timeline| {
            let queue = timeline.pending.entry(key).or_default();
            queue.push_back(PendingSpan { id, key, events, recorded, work, call });
            if has_waited || queue.len().is_multiple_of(POLL_INTERVAL) {
                timeline.collect();
            }
        });
    }
}

impl ContextTimeline {
    /// Reports the work that has finished.
    fn collect(&mut self) {
        if self.pauses > 0 || self.pending.is_empty() {
            return;
        }
        let mut pending = std::mem::take(&mut self.pending);
        let mut finished = Vec::new();
        driver::with_relaxed_capture(|| {
            pending.retain(|_, queue| {
                self.take_finished(queue, &mut finished);
                !queue.is_empty()
            });
        });
        self.pending = pending;
        report(&finished);
    }

    fn take_finished(&mut self, queue: &mut VecDeque<PendingSpan>, finished: &mut Vec<Span>) {
        while let Some(pending) = queue.front_mut() {
            let times = match pending.events.end.query() {
                CUDA_ERROR_NOT_READY | CUDA_ERROR_NOT_PERMITTED => return,
                CUDA_SUCCESS => self.measure(pending),
                _ => None,
            };
            finished.push(self.span(pending, times));
            self.spare_events.push(pending.events);
            queue.pop_front();
        }
    }

    /// When finished work ran, on the host's clock. If its start event becomes the base, the span gets another in its
    /// place, so that the pair can be reused.
    fn measure(&mut self, pending: &mut PendingSpan) -> Option<Range<i64>> {
        let events = pending.events;
        let duration = events.end.nanoseconds_since(events.start)?.max(0);
        // The end event was recorded after the call returned.
        let earliest_start = (pending.recorded as i64).max(pending.call.end as i64 - duration);
        let base = self.base.unwrap_or(BaseEvent { event: events.start, time: earliest_start });
        let distance = events.start.nanoseconds_since(base.event)?;
        let estimate = base.time + distance;
        if estimate + duration > self.last_clock_reading {
            self.last_clock_reading = sys::now() as i64;
        }
        let start = estimate.min(self.last_clock_reading - duration).max(earliest_start);

        self.base = Some(if base.event == events.start {
            // SAFETY: the context of a timeline that is not paused is alive.
            pending.events.start = unsafe { driver::with_context(pending.key.context, TimingEvent::new) }.flatten()?;
            BaseEvent { event: events.start, time: start }
        } else if distance > REBASE_NS {
            pending.events.start = base.event;
            BaseEvent { event: events.start, time: start }
        } else {
            BaseEvent { event: base.event, time: start - distance }
        });
        Some(start..start + duration)
    }

    fn span(&self, pending: &PendingSpan, times: Option<Range<i64>>) -> Span {
        let mut start = pending.call.start + AFTER_CALL_NS;
        let mut duration = None;
        if let Some(times) = times {
            let end = times.end as u64;
            start = start.max(times.start as u64).min(end);
            duration = Some(end - start);
        }
        Span { id: pending.id, stream: pending.key, device: self.device, work: pending.work, start, duration }
    }

    /// Reports all that is pending as unfinished.
    fn abandon(self) {
        report(&self.pending.values().flatten().map(|pending| self.span(pending, None)).collect::<Vec<_>>());
    }
}

fn report(spans: &[Span]) {
    if !spans.is_empty() {
        summary::count_spans(spans);
        trace::spans(spans);
    }
}

fn with_timeline(context: CUcontext, body: impl FnOnce(&mut ContextTimeline)) {
    if let Some(timelines) = TIMELINES.existing()
        && let Some(timeline) = lock(timelines).get_mut(&context)
    {
        body(timeline);
    }
}

/// Reports all work that has finished.
pub fn collect() {
    for timeline in lock(&TIMELINES).values_mut() {
        timeline.collect();
    }
}

/// Call this after `cuInit`, so that the driver's own exit handler comes after ours.
pub fn collect_at_exit() {
    extern "C" fn on_exit() {
        IS_EXITING.store(true, Ordering::Relaxed);
        if let Some(timelines) = TIMELINES.existing() {
            collect();
            for (_, timeline) in lock(timelines).drain() {
                timeline.abandon();
            }
        }
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| sys::at_exit(on_exit));
}

/// Reports the context's finished work, and leaves its events alone until it is resumed or forgotten.
pub fn pause(context: CUcontext) {
    with_timeline(context, |timeline| {
        timeline.collect();
        timeline.pauses += 1;
    });
}

pub fn resume(context: CUcontext) {
    with_timeline(context, |timeline| timeline.pauses = timeline.pauses.saturating_sub(1));
}

pub fn forget_context(context: CUcontext) {
    if let Some(timeline) = TIMELINES.existing().and_then(|timelines| lock(timelines).remove(&context)) {
        timeline.abandon();
    }
}
