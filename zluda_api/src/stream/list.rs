//! The list of a context's streams.
//!
//! A stream that is destroyed stays in the list until its work has drained, since others may have to wait for that.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use understudy_backend::Event;

/// `S` is a shared reference to a stream.
pub(crate) struct DrainingList<S>(Mutex<Lists<S>>);

struct Lists<S> {
    /// By the stream's id.
    live: FxHashMap<u64, S>,
    draining: Vec<S>,
    /// What `cuCtxWaitEvent` has said that new streams must wait for.
    gates: Vec<Arc<dyn Event>>,
}

impl<S> Default for DrainingList<S> {
    fn default() -> Self {
        Self(Mutex::new(Lists { live: FxHashMap::default(), draining: Vec::new(), gates: Vec::new() }))
    }
}

fn is_pending(gate: &Arc<dyn Event>) -> bool {
    gate.has_happened() == Ok(false)
}

impl<S: Clone> DrainingList<S> {
    /// Adds a new stream, and gives the points that it must wait for.
    pub fn add(&self, id: u64, stream: S) -> Vec<Arc<dyn Event>> {
        let mut lists = self.0.lock();
        lists.live.insert(id, stream);
        lists.gates.retain(is_pending);
        lists.gates.clone()
    }

    /// Makes the streams that are added from now on wait for `gate`.
    pub fn add_gate(&self, gate: Arc<dyn Event>) {
        let gates = &mut self.0.lock().gates;
        gates.retain(is_pending);
        gates.push(gate);
    }

    /// Marks a stream as destroyed, and forgets each destroyed stream that is no longer busy.
    pub fn remove(&self, id: u64, is_busy: impl Fn(&S) -> bool) {
        let mut lists = self.0.lock();
        if let Some(stream) = lists.live.remove(&id) {
            lists.draining.push(stream);
        }
        lists.draining.retain(is_busy);
    }

    pub fn matching(&self, is_wanted: impl Fn(&S) -> bool) -> Vec<S> {
        let lists = self.0.lock();
        lists.live.values().chain(&lists.draining).filter(|stream| is_wanted(stream)).cloned().collect()
    }

    pub fn all(&self) -> Vec<S> {
        self.matching(|_| true)
    }

    pub fn forget_destroyed(&self) {
        self.0.lock().draining.clear();
    }
}
