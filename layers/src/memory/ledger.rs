//! The record of what the program has allocated, in the sizes that it asked for.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use cuda_types::*;
use rustc_hash::FxHashMap;

use crate::per_process::{PerProcess, lock};

/// Where memory is. Only a device's has a budget: managed memory may exceed the card's on a real one too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Device(CUdevice),
    Managed,
    Pinned,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(device) => write!(f, "device {device}"),
            Self::Managed => f.write_str("managed"),
            Self::Pinned => f.write_str("pinned host"),
        }
    }
}

/// What the program frees an allocation by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Address(u64),
    /// The handle of an array, mipmapped or not.
    Array(u64),
    /// The handle from `cuMemCreate`.
    Physical(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub key: Key,
    pub bytes: u64,
    pub place: Place,
    /// The entry point that made it.
    pub call: &'static str,
    /// Counts the process's allocations from 1.
    pub serial: u64,
    /// The context that it dies with, if any.
    context: Option<CUcontext>,
    /// Physical memory lasts while it has a handle or a mapping.
    holds: u32,
}

#[derive(Default)]
struct Usage {
    used: u64,
    /// Promised to calls that are under way.
    reserved: u64,
    peak: u64,
    /// What [`report_changes`] last said.
    reported: u64,
}

#[derive(Default)]
struct Ledger {
    live: FxHashMap<Key, Allocation>,
    /// Those that only the end of their context freed.
    abandoned: Vec<Allocation>,
    /// The physical memory that is mapped at each address.
    mappings: BTreeMap<u64, Key>,
    usage: BTreeMap<Place, Usage>,
    count: u64,
}

static LEDGER: PerProcess<Mutex<Ledger>> = PerProcess::new(Mutex::default);
static HAS_CHANGED: AtomicBool = AtomicBool::new(false);

impl Ledger {
    fn usage(&mut self, place: Place) -> &mut Usage {
        self.usage.entry(place).or_default()
    }

    fn insert(&mut self, allocation: Allocation) {
        // The driver has given the key out again, so its last owner was freed in a way that no layer sees.
        self.remove(allocation.key);
        self.live.insert(allocation.key, allocation);
        let usage = self.usage(allocation.place);
        usage.used += allocation.bytes;
        usage.peak = usage.peak.max(usage.used);
        HAS_CHANGED.store(true, Ordering::Relaxed);
    }

    fn remove(&mut self, key: Key) -> Option<Allocation> {
        let allocation = self.live.remove(&key)?;
        self.usage(allocation.place).used -= allocation.bytes;
        HAS_CHANGED.store(true, Ordering::Relaxed);
        Some(allocation)
    }

    /// Takes one hold away, and returns the allocation as it was.
    fn let_go(&mut self, key: Key) -> Option<Allocation> {
        let allocation = self.live.get_mut(&key)?;
        let before = *allocation;
        allocation.holds -= 1;
        if allocation.holds == 0 {
            self.remove(key);
        }
        Some(before)
    }
}

/// Room for an allocation that is about to be made, so that threads cannot exceed the budget together.
pub struct Reservation {
    place: Place,
    bytes: u64,
}

impl Reservation {
    /// Fails if the budget has no room.
    pub fn new(place: Place, bytes: u64) -> Option<Self> {
        let mut ledger = lock(&LEDGER);
        let usage = ledger.usage(place);
        let reserved = match (place, crate::wanted().budget) {
            (Place::Device(_), Some(budget)) if bytes > budget.saturating_sub(usage.used + usage.reserved) => None,
            (Place::Device(_), Some(_)) => Some(bytes),
            _ => Some(0),
        }?;
        usage.reserved += reserved;
        Some(Self { place, bytes: reserved })
    }

    pub fn fill(mut self, key: Key, bytes: u64, call: &'static str, context: Option<CUcontext>) {
        let mut ledger = lock(&LEDGER);
        ledger.usage(self.place).reserved -= std::mem::take(&mut self.bytes);
        ledger.count += 1;
        let serial = ledger.count;
        ledger.insert(Allocation { key, bytes, place: self.place, call, serial, context, holds: 1 });
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            lock(&LEDGER).usage(self.place).reserved -= self.bytes;
        }
    }
}

/// Makes a call that frees `key`. The entry goes first, as another thread may be given the key at once.
pub fn freeing(key: Key, call: impl FnOnce() -> CUresult) -> CUresult {
    if let Key::Address(value) | Key::Array(value) = key {
        crate::leaks::given_back(value);
    }
    let before = lock(&LEDGER).let_go(key);
    let result = call();
    // A static destructor that comes too late for the driver has still done its duty.
    if let Some(allocation) = before.filter(|_| !matches!(result, CUDA_SUCCESS | CUDA_ERROR_DEINITIALIZED)) {
        lock(&LEDGER).insert(allocation);
    }
    result
}

/// Notes a further handle of physical memory, or its mapping at an address.
pub fn hold(key: Key, mapped_at: Option<u64>) {
    let ledger = &mut *lock(&LEDGER);
    if let Some(allocation) = ledger.live.get_mut(&key) {
        allocation.holds += 1;
        ledger.mappings.extend(mapped_at.map(|address| (address, key)));
    }
}

pub fn unmap(address: u64, bytes: u64) {
    let mut ledger = lock(&LEDGER);
    let unmapped: Vec<_> = ledger.mappings.extract_if(address..address.saturating_add(bytes), |_, _| true).collect();
    unmapped.into_iter().for_each(|(_, key)| _ = ledger.let_go(key));
}

pub fn forget_context(context: CUcontext) {
    let Some(mut ledger) = LEDGER.existing().map(lock) else { return };
    let dead: Vec<_> = ledger.live.values().filter(|live| live.context == Some(context)).copied().collect();
    dead.iter().for_each(|allocation| _ = ledger.remove(allocation.key));
    ledger.abandoned.extend(dead);
}

pub fn used(place: Place) -> u64 {
    lock(&LEDGER).usage(place).used
}

pub fn peaks() -> Vec<(Place, u64)> {
    lock(&LEDGER).usage.iter().map(|(place, usage)| (*place, usage.peak)).filter(|(_, peak)| *peak > 0).collect()
}

/// Gives `report` the bytes in use at each place where they have changed since it was last told.
#[inline]
pub fn report_changes(mut report: impl FnMut(Place, u64)) {
    if HAS_CHANGED.load(Ordering::Relaxed) {
        let mut ledger = lock(&LEDGER);
        HAS_CHANGED.store(false, Ordering::Relaxed);
        for (place, usage) in ledger.usage.iter_mut().filter(|(_, usage)| usage.used != usage.reported) {
            usage.reported = usage.used;
            report(*place, usage.used);
        }
    }
}

/// What the program has not freed, oldest first. That includes what went with a destroyed context.
pub fn never_freed() -> Vec<Allocation> {
    let ledger = lock(&LEDGER);
    let mut all: Vec<_> = ledger.live.values().chain(&ledger.abandoned).copied().collect();
    all.sort_by_key(|allocation| allocation.serial);
    all
}
