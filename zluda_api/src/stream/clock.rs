//! Which stream-ordered frees a stream's later work is known to follow: a vector clock that ticks at each free.
//!
//! Stream A frees a buffer, which is its tick 1, and records an event, which takes the clock `{A: 1}`. Stream B waits
//! for the event and joins that clock to its own. B now follows the free, so a pool may give it the buffer at once, and
//! so may any stream that later waits for B.
//!
//! A clock may miss an order but never invents one. So a tick is added only after its free or wait is in the queue, and
//! a clock is read before the point that it goes with is recorded.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use understudy_backend::Event;

/// Stands for one stream, and lives for as long as that stream or any of its ticks.
struct Origin;

/// One free in a stream.
#[derive(Clone)]
pub(crate) struct Tick {
    origin: Arc<Origin>,
    count: u64,
}

/// For each stream, the count of its latest tick that is known. Streams whose ticks are all gone are forgotten.
#[derive(Clone, Default)]
pub(crate) struct VectorClock(Vec<(Weak<Origin>, u64)>);

impl VectorClock {
    fn count_of(&self, origin: *const Origin) -> u64 {
        self.0.iter().find(|(known, _)| known.as_ptr() == origin).map_or(0, |&(_, count)| count)
    }

    fn advance(&mut self, origin: &Weak<Origin>, count: u64) {
        match self.0.iter_mut().find(|(known, _)| known.ptr_eq(origin)) {
            Some((_, known)) => *known = count.max(*known),
            None => self.0.push((origin.clone(), count)),
        }
    }
}

/// A point in a stream, with the stream's clock there.
#[derive(Clone)]
pub(crate) struct ClockedPoint {
    pub point: Arc<dyn Event>,
    pub clock: Option<Arc<VectorClock>>,
}

pub(crate) struct StreamClock {
    origin: Arc<Origin>,
    /// Events share the value, which is copied when it changes.
    now: Mutex<Arc<VectorClock>>,
    /// Spares the lock in the many programs that free nothing in a stream.
    has_ticks: AtomicBool,
}

impl StreamClock {
    pub fn new() -> Self {
        Self { origin: Arc::new(Origin), now: Mutex::default(), has_ticks: AtomicBool::new(false) }
    }

    /// Counts a free that has just been put in the stream.
    pub fn tick(&self) -> Tick {
        let mut now = self.now.lock();
        let count = now.count_of(Arc::as_ptr(&self.origin)) + 1;
        Arc::make_mut(&mut now).advance(&Arc::downgrade(&self.origin), count);
        self.has_ticks.store(true, Ordering::Release);
        Tick { origin: Arc::clone(&self.origin), count }
    }

    /// `None` if the stream follows no free.
    #[inline]
    pub fn read(&self) -> Option<Arc<VectorClock>> {
        self.has_ticks.load(Ordering::Acquire).then(|| Arc::clone(&self.now.lock()))
    }

    /// Notes that the stream has been made to wait for a point that had the clock `other`.
    #[inline]
    pub fn join(&self, other: Option<Arc<VectorClock>>) {
        let Some(other) = other else { return };
        let mut now = self.now.lock();
        let now = Arc::make_mut(&mut now);
        for (origin, count) in &other.0 {
            now.advance(origin, *count);
        }
        now.0.retain(|(origin, _)| origin.strong_count() != 0);
        self.has_ticks.store(true, Ordering::Release);
    }

    pub fn is_own(&self, tick: &Tick) -> bool {
        Arc::ptr_eq(&self.origin, &tick.origin)
    }

    pub fn follows(&self, tick: &Tick) -> bool {
        self.now.lock().count_of(Arc::as_ptr(&tick.origin)) >= tick.count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_forgets_a_stream_only_when_its_ticks_are_gone() {
        let lasting = StreamClock::new();
        let follow_a_new_stream = || {
            let brief = StreamClock::new();
            let tick = brief.tick();
            lasting.join(brief.read());
            tick
        };
        let kept = follow_a_new_stream();
        for _ in 0..100 {
            follow_a_new_stream();
        }
        assert!(lasting.follows(&kept));
        assert_eq!(lasting.read().unwrap().0.len(), 2);
    }
}
