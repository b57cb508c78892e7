//! A context's descriptors for texture and surface objects, and when each may go to a new object.
//!
//! Destroying an object leaves its descriptor as it is, so kernels go on reading through the handle until a new object
//! takes it. That is the lowest one that is free, as in NVIDIA's driver, and a descriptor is free once all work from
//! before the destruction has finished.
//!
//! In NVIDIA's driver that work includes the uploads of new descriptors, which take a few microseconds. So an object
//! that is destroyed as soon as it is made does not pass its handle to the very next one, and programs depend on that
//! without knowing. Our uploads end at once, but count as pending until the program next waits for the device.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use understudy_backend::{Address, Event};

use crate::Result;
use crate::memory::DriverBuffer;

/// With this many descriptors held back, the oldest no longer waits for uploads. It bounds the table of a program
/// that never waits.
const MAX_AWAITING_UPLOADS: usize = 1024;

#[derive(Default)]
pub(crate) struct DescriptorTable {
    slots: Mutex<Slots>,
    /// Whether an object has been made since the program last waited. Changed only under the lock.
    has_pending_upload: AtomicBool,
}

#[derive(Default)]
struct Slots {
    /// In the order of their first use.
    descriptors: Vec<DriverBuffer>,
    by_address: FxHashMap<Address, Occupant>,
    free: BTreeSet<usize>,
    /// In the order of destruction.
    vacated: VecDeque<Vacated>,
}

/// The latest object to have a descriptor. It may have been destroyed.
#[derive(Clone, Copy)]
struct Occupant {
    index: usize,
    object: usize,
}

/// A descriptor whose object is destroyed, and what must finish before it is free.
struct Vacated {
    index: usize,
    earlier_work: Vec<Arc<dyn Event>>,
    awaits_uploads: bool,
}

/// A descriptor that has been set aside for a new object.
pub(super) struct ReservedDescriptor {
    index: usize,
    pub address: Address,
}

impl DescriptorTable {
    /// Takes the lowest free descriptor, or else a new one from `allocate`.
    pub(super) fn reserve(&self, allocate: impl FnOnce() -> Result<DriverBuffer>) -> Result<ReservedDescriptor> {
        let mut slots = self.slots.lock();
        slots.collect_vacated();
        if let Some(index) = slots.free.pop_first() {
            return Ok(ReservedDescriptor { index, address: slots.descriptors[index].address() });
        }
        // Allocating may wait for pending frees.
        drop(slots);
        let descriptor = allocate()?;
        let address = descriptor.address();
        let descriptors = &mut self.slots.lock().descriptors;
        descriptors.push(descriptor);
        Ok(ReservedDescriptor { index: descriptors.len() - 1, address })
    }

    /// `object` is a handle in the table of image objects.
    pub(super) fn occupy(&self, ReservedDescriptor { index, address }: ReservedDescriptor, object: usize) {
        let mut slots = self.slots.lock();
        slots.by_address.insert(address, Occupant { index, object });
        self.has_pending_upload.store(true, Ordering::Relaxed);
    }

    /// The latest object to have the descriptor at `address`.
    pub(super) fn object_at(&self, address: Address) -> Option<usize> {
        self.slots.lock().by_address.get(&address).map(|occupant| occupant.object)
    }

    /// Follows the destruction of the object at `address`.
    pub(super) fn vacate(&self, address: Address, earlier_work: Vec<Arc<dyn Event>>) {
        let mut slots = self.slots.lock();
        if let Some(&Occupant { index, .. }) = slots.by_address.get(&address) {
            let awaits_uploads = self.has_pending_upload.load(Ordering::Relaxed);
            slots.vacated.push_back(Vacated { index, earlier_work, awaits_uploads });
        }
    }

    /// To be called when the program has waited for the device.
    #[inline]
    pub fn finish_uploads(&self) {
        if self.has_pending_upload.load(Ordering::Relaxed) {
            let mut slots = self.slots.lock();
            self.has_pending_upload.store(false, Ordering::Relaxed);
            for vacated in slots.vacated.iter_mut().rev().take_while(|vacated| vacated.awaits_uploads) {
                vacated.awaits_uploads = false;
            }
        }
    }

    /// Frees every descriptor. No work is pending.
    pub fn clear(&self) {
        *self.slots.lock() = Slots::default();
    }
}

impl Slots {
    /// Frees the descriptors that have nothing left to wait for. A later one waits for all that an earlier one does.
    fn collect_vacated(&mut self) {
        while let Some(oldest) = self.vacated.front() {
            let awaits_uploads = oldest.awaits_uploads && self.vacated.len() < MAX_AWAITING_UPLOADS;
            if awaits_uploads || oldest.earlier_work.iter().any(|point| point.has_happened() != Ok(true)) {
                break;
            }
            self.free.insert(oldest.index);
            self.vacated.pop_front();
        }
    }
}
