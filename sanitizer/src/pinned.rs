//! Finds pinned buffers that the host changes while a copy from them may still be running.
//!
//! The host's stores are not instrumented. So the source of a copy is hashed when the copy is submitted, and again when the
//! host learns that it is over. A source is dropped as soon as anything else may rightly have changed it.

use std::hash::Hasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHasher;

use crate::footprint::Footprint;
use crate::order::{StreamOp, VectorClock};
use crate::region::{RangeAccess, Region};
use crate::sys;

/// Further sources are not checked.
const MAX_PENDING: usize = 256;

#[derive(Default)]
pub struct PinnedSources {
    pending: Mutex<Vec<PinnedSource>>,
    /// The number of the last launch that has written where the host can see it. Such a launch may have changed a source,
    /// or have told the host that a copy is over.
    last_visible_write: AtomicU64,
}

/// The pinned memory that a pending copy reads.
pub struct PinnedSource {
    pub read: RangeAccess,
    pub region: Arc<Region>,
    hash: u64,
}

impl PinnedSources {
    /// # Safety
    /// The footprint of `read` must be readable host memory for as long as it stays mapped.
    pub unsafe fn add(&self, read: &RangeAccess, region: &Arc<Region>) {
        let mut pending = self.pending.lock();
        if pending.len() == MAX_PENDING {
            return;
        }
        // SAFETY: this function requires that the footprint is readable while it is mapped.
        if let Some(hash) = unsafe { hash_bytes(read.footprint) } {
            pending.push(PinnedSource { read: read.clone(), region: Arc::clone(region), hash });
        }
    }

    pub fn forget_all(&self) {
        self.pending.lock().clear();
    }

    pub fn forget_overlapping(&self, written: Footprint) {
        self.pending.lock().retain(|source| source.read.footprint.overlap(written).is_none());
    }

    pub fn record_visible_write(&self, launch: &StreamOp) {
        self.last_visible_write.fetch_max(launch.number, Ordering::Relaxed);
    }

    /// Removes the sources of the copies that `clock` covers, and gives those that the host has changed. Launches with
    /// numbers up to `floor` were over before any of these copies began.
    pub fn take_changed(&self, clock: &VectorClock, floor: u64) -> Vec<PinnedSource> {
        let has_changed = |source: &PinnedSource| {
            // SAFETY: only `add` makes a pending source, and it requires that the footprint is readable while it is mapped.
            let hash = unsafe { hash_bytes(source.read.footprint) };
            hash.is_some_and(|hash| hash != source.hash) && self.last_visible_write.load(Ordering::Relaxed) <= floor
        };
        let mut pending = self.pending.lock();
        pending.extract_if(.., |source| clock.covers(&source.read.operation)).filter(has_changed).collect()
    }
}

/// Gives `None` if the memory has been unmapped.
///
/// # Safety
/// The footprint must be readable host memory if it is mapped.
unsafe fn hash_bytes(footprint: Footprint) -> Option<u64> {
    if !sys::is_mapped(footprint.span()) {
        return None;
    }
    let mut hasher = FxHasher::default();
    for row in footprint.rows() {
        // SAFETY: the row lies in the span, which is mapped and therefore readable.
        hasher.write(unsafe { std::slice::from_raw_parts(row.start as *const u8, (row.end - row.start) as usize) });
    }
    Some(hasher.finish())
}
