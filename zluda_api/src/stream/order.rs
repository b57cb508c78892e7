//! The legacy default stream's implicit order, and the list of a context's streams that it needs.
//!
//! Work in the legacy stream waits for all earlier work in its context's blocking streams, and the other way round.
//! Each stream counts its submissions, so that a wait is added only when there is something new to wait for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use understudy_backend::{Command, Event, Timing};

use super::{Mode, Stream};
use crate::{Live, LiveCheck, Result, check};

#[derive(Default)]
pub(super) struct Progress {
    submitted: AtomicU64,
    /// How many of the legacy stream's submissions this stream is behind.
    follows_legacy: AtomicU64,
    /// How many of this stream's submissions the legacy stream is behind.
    followed_by_legacy: AtomicU64,
}

impl Progress {
    fn is_ahead_of_legacy(&self) -> bool {
        self.submitted.load(Ordering::Acquire) > self.followed_by_legacy.load(Ordering::Acquire)
    }

    pub(super) fn count_submission(&self) {
        self.submitted.fetch_add(1, Ordering::Release);
    }
}

impl Stream {
    /// Comes before all real work: applies the rules of capture, and adds the waits that the legacy stream implies.
    #[inline]
    pub(super) fn order(&self) -> Result {
        self.driver().captures.forbid_on(self)?;
        if self.mode == Mode::NonBlocking || self.driver().is_settled() {
            return Ok(());
        }
        if self.mode == Mode::Blocking {
            return self.follow(self.context.legacy_stream(), &self.progress.follows_legacy);
        }
        let has_news = |stream: &Stream| stream.mode == Mode::Blocking && stream.progress.is_ahead_of_legacy();
        self.context
            .streams
            .those(has_news)
            .iter()
            .try_for_each(|stream| self.follow(stream, &stream.progress.followed_by_legacy))
    }

    fn follow(&self, leader: &Stream, followed: &AtomicU64) -> Result {
        let submitted = leader.progress.submitted.load(Ordering::Acquire);
        if submitted > followed.load(Ordering::Acquire) {
            if check::checking().is_some() || !self.driver().observe(leader.queue.is_idle())? {
                let point = self.driver().observe(leader.queue.record(Timing::Untimed))?;
                // SAFETY: a wait names no memory.
                self.driver().observe(unsafe { self.queue.submit(Command::Wait(point)) })?;
            }
            // Only now, or a second thread could skip the wait and get ahead of it.
            followed.fetch_max(submitted, Ordering::Release);
        }
        Ok(())
    }
}

/// A context's streams other than the legacy one.
#[derive(Default)]
pub(crate) struct Streams(Mutex<Lists>);

#[derive(Default)]
struct Lists {
    live: FxHashMap<u64, Live<Stream>>,
    /// Destroyed, but with work that others may still have to wait for.
    draining: Vec<Live<Stream>>,
    /// What `cuCtxWaitEvent` has said that new streams must wait for.
    gates: Vec<Arc<dyn Event>>,
}

impl Streams {
    pub(super) fn add(&self, stream: &Live<Stream>) -> Result {
        let mut lists = self.0.lock();
        lists.live.insert(stream.id, stream.clone());
        lists.gates.retain(|gate| gate.has_happened() == Ok(false));
        let gates = lists.gates.clone();
        drop(lists);
        gates.into_iter().try_for_each(|gate| stream.wait_for(gate))
    }

    pub(crate) fn add_gate(&self, gate: Arc<dyn Event>) {
        let gates = &mut self.0.lock().gates;
        gates.retain(|gate| gate.has_happened() == Ok(false));
        gates.push(gate);
    }

    pub(super) fn remove(&self, stream: &LiveCheck<Stream>) {
        let mut lists = self.0.lock();
        let stream = lists.live.remove(&stream.id);
        lists.draining.extend(stream);
        lists.draining.retain(|stream| stream.queue.is_idle() == Ok(false));
    }

    fn those(&self, wanted: impl Fn(&Stream) -> bool) -> Vec<Live<Stream>> {
        let lists = self.0.lock();
        lists.live.values().chain(&lists.draining).filter(|stream| wanted(stream)).cloned().collect()
    }

    pub(crate) fn all(&self) -> Vec<Live<Stream>> {
        self.those(|_| true)
    }

    pub(crate) fn clear(&self) {
        self.all().iter().for_each(|stream| stream.abandon());
        self.0.lock().draining.clear();
    }
}
