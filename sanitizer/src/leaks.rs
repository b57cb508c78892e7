//! Leak records: what the program has created and not yet released, and the handles that it has destroyed.
//!
//! Resetting a context releases all that the context has, and is a fair way to do so if the program goes on to use the
//! device. A reset just before the exit would only hide leaks, though. So what a reset takes is kept as *abandoned*, and
//! counts as leaked unless the program creates something new afterwards.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::region::{Origin, Region, RegionKind};
use crate::stack::Stack;

/// How many destroyed handles are remembered.
const MAX_DESTROYED: usize = 1 << 12;

/// Something that is a leak unless the program releases it.
#[derive(Clone)]
pub struct LeakRecord {
    /// The pointer or handle that the program was given.
    pub value: u64,
    /// With its article: "a stream".
    pub noun: String,
    pub created: Stack,
}

impl LeakRecord {
    /// Gives `None` for memory that is not the program's to free.
    pub fn of_region(region: &Region) -> Option<LeakRecord> {
        use RegionKind::{Device, Managed, Mapped, Pinned, Registered};
        match (&region.kind, &region.allocated_by) {
            (Device | Managed | Pinned | Registered | Mapped, Origin::Host(stack)) => {
                Some(LeakRecord { value: region.range.start, noun: region.noun(), created: stack.clone() })
            }
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct DestroyedHandle {
    handle: usize,
    pub created: Option<Stack>,
    pub destroyed: Stack,
}

/// Live memory has no records here, since the region map lists it.
#[derive(Default)]
pub struct LeakTracker {
    live_handles: Mutex<FxHashMap<usize, LeakRecord>>,
    /// The latest first.
    destroyed_handles: Mutex<VecDeque<DestroyedHandle>>,
    abandoned: Mutex<Vec<LeakRecord>>,
    has_abandoned_memory: AtomicBool,
}

impl LeakTracker {
    pub fn add_handle(&self, handle: usize, record: LeakRecord) {
        self.live_handles.lock().insert(handle, record);
    }

    pub fn destroy_handle(&self, handle: usize, destroyed: Stack) {
        let created = self.live_handles.lock().remove(&handle).map(|record| record.created);
        let mut handles = self.destroyed_handles.lock();
        handles.truncate(MAX_DESTROYED);
        handles.push_front(DestroyedHandle { handle, created, destroyed });
    }

    pub fn find_destroyed(&self, handle: usize) -> Option<DestroyedHandle> {
        self.destroyed_handles.lock().iter().find(|it| it.handle == handle).cloned()
    }

    pub fn abandon_handle(&self, handle: usize) {
        let record = self.live_handles.lock().remove(&handle);
        if let Some(record) = record {
            self.abandoned.lock().push(record);
        }
    }

    pub fn abandon_region(&self, region: &Region) {
        if let Some(record) = LeakRecord::of_region(region) {
            self.has_abandoned_memory.store(true, Ordering::Relaxed);
            self.abandoned.lock().push(record);
        }
    }

    /// Whether any of the program's memory has ever gone with its context.
    pub fn has_abandoned_memory(&self) -> bool {
        self.has_abandoned_memory.load(Ordering::Relaxed)
    }

    /// The program has created something, so no earlier reset was its last use of the device.
    pub fn clear_abandoned(&self) {
        self.abandoned.lock().clear();
    }

    /// The live handles and all that is abandoned, for the report at exit.
    pub fn take_unreleased(&self) -> Vec<LeakRecord> {
        let mut records: Vec<LeakRecord> = self.live_handles.lock().values().cloned().collect();
        records.append(&mut self.abandoned.lock());
        records
    }
}
