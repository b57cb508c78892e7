//! The record of what the program has allocated, in the sizes that it asked for.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use cuda_types::*;
use rustc_hash::FxHashMap;

use crate::config::config;
use crate::leaks;
use crate::per_process::{PerProcess, lock};

/// Where memory is. Only a device's has a budget: managed memory may exceed the card's on a real one too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemoryLocation {
    Device(CUdevice),
    Managed,
    Pinned,
}

impl fmt::Display for MemoryLocation {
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
pub enum AllocationKey {
    Address(u64),
    /// The handle of an array, mipmapped or not.
    Array(u64),
    /// The handle from `cuMemCreate`.
    Physical(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub key: AllocationKey,
    pub bytes: u64,
    pub location: MemoryLocation,
    /// The entry point that made it.
    pub entry_point: &'static str,
    /// Counts the process's allocations from 1.
    pub serial: u64,
    /// The context that it dies with, if any.
    context: Option<CUcontext>,
    /// Physical memory lasts while it has a handle or a mapping.
    references: u32,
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
    live: FxHashMap<AllocationKey, Allocation>,
    /// Those that only the end of their context freed.
    abandoned: Vec<Allocation>,
    /// The physical memory that is mapped at each address.
    mappings: BTreeMap<u64, AllocationKey>,
    usage: BTreeMap<MemoryLocation, Usage>,
    /// How many allocations have been made.
    count: u64,
}

static LEDGER: PerProcess<Mutex<Ledger>> = PerProcess::new(Mutex::default);
static HAS_CHANGED: AtomicBool = AtomicBool::new(false);

impl Ledger {
    fn usage(&mut self, location: MemoryLocation) -> &mut Usage {
        self.usage.entry(location).or_default()
    }

    fn insert(&mut self, allocation: Allocation) {
        // The driver has given the key out again, so its last owner was freed in a way that no layer sees.
        self.remove(allocation.key);
        self.live.insert(allocation.key, allocation);
        let usage = self.usage(allocation.location);
        usage.used += allocation.bytes;
        usage.peak = usage.peak.max(usage.used);
        HAS_CHANGED.store(true, Ordering::Relaxed);
    }

    fn remove(&mut self, key: AllocationKey) -> Option<Allocation> {
        let allocation = self.live.remove(&key)?;
        self.usage(allocation.location).used -= allocation.bytes;
        HAS_CHANGED.store(true, Ordering::Relaxed);
        Some(allocation)
    }

    /// Drops one reference, and returns the allocation as it was.
    fn release(&mut self, key: AllocationKey) -> Option<Allocation> {
        let allocation = self.live.get_mut(&key)?;
        let before = *allocation;
        allocation.references -= 1;
        if allocation.references == 0 {
            self.remove(key);
        }
        Some(before)
    }
}

/// Room for an allocation that is about to be made, so that threads cannot exceed the budget together.
pub struct Reservation {
    location: MemoryLocation,
    bytes: u64,
}

impl Reservation {
    /// Fails if the budget has no room.
    pub fn new(location: MemoryLocation, bytes: u64) -> Option<Self> {
        let mut ledger = lock(&LEDGER);
        let usage = ledger.usage(location);
        let mut reserved = 0;
        if let MemoryLocation::Device(_) = location
            && let Some(budget) = config().budget
        {
            if bytes > budget.saturating_sub(usage.used + usage.reserved) {
                return None;
            }
            reserved = bytes;
        }
        usage.reserved += reserved;
        Some(Self { location, bytes: reserved })
    }

    /// Enters the allocation that was made, whose size may differ from the one that was reserved.
    pub fn commit(mut self, key: AllocationKey, bytes: u64, entry_point: &'static str, context: Option<CUcontext>) {
        let mut ledger = lock(&LEDGER);
        ledger.usage(self.location).reserved -= std::mem::take(&mut self.bytes);
        ledger.count += 1;
        let serial = ledger.count;
        ledger.insert(Allocation { key, bytes, location: self.location, entry_point, serial, context, references: 1 });
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            lock(&LEDGER).usage(self.location).reserved -= self.bytes;
        }
    }
}

/// Makes a call that frees `key`. The entry goes first, as another thread may be given the key at once.
pub fn freeing(key: AllocationKey, call: impl FnOnce() -> CUresult) -> CUresult {
    if let AllocationKey::Address(value) | AllocationKey::Array(value) = key {
        leaks::destroyed(value);
    }
    let before = lock(&LEDGER).release(key);
    let result = call();
    // A free that fails only because the driver has shut down, as one in a static destructor may, is no leak.
    if let Some(allocation) = before
        && !matches!(result, CUDA_SUCCESS | CUDA_ERROR_DEINITIALIZED)
    {
        lock(&LEDGER).insert(allocation);
    }
    result
}

/// Counts a further handle of physical memory, or its mapping at an address.
pub fn retain(key: AllocationKey, mapped_at: Option<u64>) {
    let ledger = &mut *lock(&LEDGER);
    if let Some(allocation) = ledger.live.get_mut(&key) {
        allocation.references += 1;
        if let Some(address) = mapped_at {
            ledger.mappings.insert(address, key);
        }
    }
}

pub fn unmap(address: u64, bytes: u64) {
    let mut ledger = lock(&LEDGER);
    let unmapped: Vec<_> = ledger.mappings.extract_if(address..address.saturating_add(bytes), |_, _| true).collect();
    for (_, key) in unmapped {
        ledger.release(key);
    }
}

pub fn forget_context(context: CUcontext) {
    let Some(mut ledger) = LEDGER.existing().map(lock) else { return };
    let dead: Vec<_> = ledger.live.values().filter(|live| live.context == Some(context)).copied().collect();
    for allocation in &dead {
        ledger.remove(allocation.key);
    }
    ledger.abandoned.extend(dead);
}

pub fn used(location: MemoryLocation) -> u64 {
    lock(&LEDGER).usage(location).used
}

pub fn peaks() -> Vec<(MemoryLocation, u64)> {
    lock(&LEDGER).usage.iter().map(|(location, usage)| (*location, usage.peak)).filter(|(_, peak)| *peak > 0).collect()
}

/// Gives `report` the bytes in use at each location where they have changed since the last report.
#[inline]
pub fn report_changes(mut report: impl FnMut(MemoryLocation, u64)) {
    if HAS_CHANGED.load(Ordering::Relaxed) {
        let mut ledger = lock(&LEDGER);
        HAS_CHANGED.store(false, Ordering::Relaxed);
        for (location, usage) in ledger.usage.iter_mut().filter(|(_, usage)| usage.used != usage.reported) {
            usage.reported = usage.used;
            report(*location, usage.used);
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
