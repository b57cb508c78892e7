//! When kernels and copies ran, as the device saw it.
//!
//! Work is enclosed by two events in its stream, which any driver can time. Nothing here waits for the device: the
//! events are read once the program has waited, or when many have piled up.
//!
//! Events tell only the time between two of them, so each context has a base event whose moment on the host's clock is
//! estimated. An event cannot happen before it was recorded or after it was seen, and each time that the estimate
//! says otherwise it is corrected. That also takes care of the drift between the two clocks.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, Once};

use cuda_types::*;
use rustc_hash::FxHashMap;
use understudy_sanitizer::internal_calls;

use super::work::Work;
use crate::api::{ask, call};
use crate::per_process::{PerProcess, lock};
use crate::{DRIVER, contexts, summary, sys, trace};

/// A stream's spans are looked at each time that it has this many more.
const BATCH: usize = 128;
/// Elapsed time is an `f32`, which has 30 ns to spare at this distance. A later event becomes the base.
const REBASE_NS: i64 = 250_000_000;
/// Work starts at least this long after its call, or Perfetto may sort it first and drop the arrow between them.
const AFTER_CALL_NS: u64 = 100;
/// How long an event may take to happen in a stream that has nothing else to do.
const PROMPT_NS: u64 = 200_000;

/// A stream. The handles of default streams mean another in each context or thread.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lane {
    pub context: CUcontext,
    pub stream: CUstream,
    pub thread: Option<u32>,
}

pub struct Span {
    pub id: u64,
    pub lane: Lane,
    pub device: CUdevice,
    pub work: Work,
    pub start: u64,
    /// Missing if the work failed, or was still going on when its context or the process ended.
    pub duration: Option<u64>,
}

/// Work whose first event has been recorded.
#[derive(Clone, Copy)]
pub struct Started {
    pub id: u64,
    lane: Lane,
    events: [CUevent; 2],
    recorded: u64,
}

struct Pending {
    started: Started,
    work: Work,
    /// When the call that asked for the work began and ended.
    asked: u64,
    returned: u64,
}

/// The spans of one context.
#[derive(Default)]
struct Timeline {
    device: CUdevice,
    spare: Vec<[CUevent; 2]>,
    base: Option<(CUevent, i64)>,
    queues: FxHashMap<Lane, VecDeque<Pending>>,
    /// While a call may be destroying the context, its events are left alone.
    pauses: u32,
    /// A moment that has passed, which saves reading the clock for each span.
    past: i64,
}

static TIMELINES: PerProcess<Mutex<FxHashMap<CUcontext, Timeline>>> = PerProcess::new(Mutex::default);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Marks the start of work in `stream`, after `prepare`, unless the work is only being captured.
pub fn start(stream: CUstream, prepare: impl FnOnce(CUcontext)) -> Option<Started> {
    static COUNT: AtomicU64 = AtomicU64::new(1);
    let context = (!IS_EXITING.load(Ordering::Relaxed)).then(|| contexts::of_working_stream(stream))??;
    let spare = lock(&TIMELINES).get_mut(&context).and_then(|timeline| timeline.spare.pop());
    let events = spare.or_else(|| contexts::within(context, || new_events(context))?)?;
    prepare(context);
    let lane = Lane { context, stream, thread: (stream == CU_STREAM_PER_THREAD).then(sys::thread_id) };
    Started { id: COUNT.fetch_add(1, Ordering::Relaxed), lane, events, recorded: sys::now() }.record(0, true)
}

fn new_events(context: CUcontext) -> Option<[CUevent; 2]> {
    let device = ask!(cuCtxGetDevice(_))?;
    lock(&TIMELINES).entry(context).or_default().device = device;
    Some([new_event()?, new_event()?])
}

fn new_event() -> Option<CUevent> {
    internal_calls(|| ask!(cuEventCreate(_, 0)))
}

fn query(event: CUevent) -> CUresult {
    internal_calls(|| call!(DRIVER.cuEventQuery(event)))
}

impl Started {
    /// Gives the events back unless one is wanted and can be recorded.
    fn record(self, event: usize, is_wanted: bool) -> Option<Self> {
        if is_wanted && call!(DRIVER.cuEventRecord(self.events[event], self.lane.stream)) == CUDA_SUCCESS {
            return Some(self);
        }
        with_timeline(self.lane.context, |timeline| timeline.spare.push(self.events));
        None
    }

    /// Marks the end of the work, if the driver has taken it.
    pub fn stop(self, is_taken: bool) -> Option<Self> {
        self.record(1, is_taken)
    }

    /// After a call that `has_waited`, the program expects an idle stream, so the last event gets a moment to happen.
    pub fn submit(self, work: Work, [asked, returned]: [u64; 2], has_waited: bool) {
        if has_waited {
            let deadline = sys::now() + PROMPT_NS;
            let is_pending = || query(self.events[1]) == CUDA_ERROR_NOT_READY;
            contexts::beside_captures(|| while is_pending() && sys::now() < deadline {});
        }
        with_timeline(self.lane.context, |timeline| {
            let queue = timeline.queues.entry(self.lane).or_default();
            queue.push_back(Pending { started: self, work, asked, returned });
            if has_waited || queue.len().is_multiple_of(BATCH) {
                timeline.collect();
            }
        });
    }
}

impl Timeline {
    /// Reports the work that has finished.
    fn collect(&mut self) {
        if self.pauses > 0 || self.queues.is_empty() {
            return;
        }
        let (mut queues, mut spans) = (std::mem::take(&mut self.queues), Vec::new());
        contexts::beside_captures(|| {
            queues.retain(|_, queue| {
                while let Some(pending) = queue.front_mut() {
                    let times = match query(pending.started.events[1]) {
                        CUDA_ERROR_NOT_READY | CUDA_ERROR_NOT_PERMITTED => return true,
                        CUDA_SUCCESS => self.time(pending),
                        _ => None,
                    };
                    spans.push(self.span(pending, times));
                    self.spare.push(pending.started.events);
                    queue.pop_front();
                }
                false
            });
        });
        self.queues = queues;
        report(&spans);
    }

    /// The start and the end on the host's clock. The first event may be exchanged for another.
    fn time(&mut self, Pending { started, returned, .. }: &mut Pending) -> Option<(i64, i64)> {
        let elapsed = |from, to| {
            internal_calls(|| ask!(cuEventElapsedTime(_, from, to))).map(|ms: f32| (f64::from(ms) * 1e6) as i64)
        };
        let [first, last] = started.events;
        let duration = elapsed(first, last)?.max(0);
        let earliest = (started.recorded as i64).max(*returned as i64 - duration);
        let (base, estimate) = self.base.unwrap_or((first, earliest));
        let distance = elapsed(base, first)?;
        if estimate + distance + duration > self.past {
            self.past = sys::now() as i64;
        }
        let start = (estimate + distance).min(self.past - duration).max(earliest);
        self.base = if base == first {
            started.events[0] = contexts::within(started.lane.context, new_event)??;
            Some((first, start))
        } else if distance > REBASE_NS {
            started.events[0] = base;
            Some((first, start))
        } else {
            Some((base, start - distance))
        };
        Some((start, start + duration))
    }

    fn span(&self, pending: &Pending, times: Option<(i64, i64)>) -> Span {
        let Pending { started: Started { id, lane, .. }, work, asked, .. } = *pending;
        let earliest = asked + AFTER_CALL_NS;
        let start = times.map_or(earliest, |(start, end)| (start as u64).max(earliest).min(end as u64));
        Span { id, lane, device: self.device, work, start, duration: times.map(|(_, end)| end as u64 - start) }
    }

    fn abandon(self) {
        report(&self.queues.values().flatten().map(|pending| self.span(pending, None)).collect::<Vec<_>>());
    }
}

fn report(spans: &[Span]) {
    if !spans.is_empty() {
        summary::count_spans(spans);
        trace::spans(spans);
    }
}

fn with_timeline(context: CUcontext, body: impl FnOnce(&mut Timeline)) {
    if let Some(timelines) = TIMELINES.existing() {
        lock(timelines).get_mut(&context).map(body);
    }
}

/// Reports all work that has finished.
pub fn collect() {
    lock(&TIMELINES).values_mut().for_each(Timeline::collect);
}

/// Call this after `cuInit`, so that the driver's own exit handler comes after ours.
pub fn collect_at_exit() {
    extern "C" fn exiting() {
        IS_EXITING.store(true, Ordering::Relaxed);
        if let Some(timelines) = TIMELINES.existing() {
            collect();
            lock(timelines).drain().for_each(|(_, timeline)| timeline.abandon());
        }
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| sys::at_exit(exiting));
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
