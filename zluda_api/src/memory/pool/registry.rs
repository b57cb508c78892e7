//! All of a driver's pools, and the release of the memory that they and pending frees hold back.
//!
//! Memory is held back only to be quick. Before any allocation fails, all of it is released, waiting for the frees if
//! need be, so a program runs out of memory only when what it has not freed exceeds the budget.

use std::sync::atomic::{AtomicBool, Ordering};

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::free_list::{FreePoint, has_happened};
use super::{Pool, PoolClass, PoolState};
use crate::memory::allocation::{Allocation, AllocationKind};
use crate::{Error, Live, Result};

#[derive(Default)]
pub(crate) struct PoolRegistry {
    /// Every pool that has a handle or still has memory.
    pub(super) all: Mutex<Vec<Live<Pool>>>,
    pub(super) selections: Mutex<FxHashMap<PoolClass, Selection>>,
    /// What was freed in a stream and has no pool to wait in.
    pending_frees: Mutex<Vec<(Allocation, Option<FreePoint>)>>,
    /// Whether anything may be waiting for a synchronisation to release it.
    is_holding: AtomicBool,
}

/// The default and the current pool for one class of memory.
pub(super) struct Selection {
    pub default: Live<Pool>,
    pub current: Live<Pool>,
}

impl PoolRegistry {
    /// Forgets the pools that have neither a handle nor memory.
    pub(super) fn forget_destroyed(&self) {
        self.all.lock().retain(|pool| pool.is_live() || pool.state.lock().reserved.now != 0);
    }

    /// Disposes of an allocation that has left the address map, and that work may use until `point`.
    #[inline]
    pub fn recycle(&self, allocation: Allocation, point: Option<FreePoint>) {
        if let AllocationKind::Pooled { buffer, pool, .. } = allocation.kind {
            let mut state = pool.state.lock();
            state.used.now -= allocation.bytes;
            state.free_list.put(buffer, point);
        } else if point.is_some() {
            self.pending_frees.lock().push((allocation, point));
        } else {
            return;
        }
        self.is_holding.store(true, Ordering::Release);
    }

    #[inline]
    pub fn shrink_to_thresholds(&self) {
        if self.is_holding.load(Ordering::Acquire) {
            self.release_unused(PoolState::release_limit);
        }
    }

    /// Releases what no work uses any more. `keep` says how much a pool may keep.
    fn release_unused(&self, keep: fn(&PoolState) -> u64) {
        self.is_holding.store(false, Ordering::Release);
        let mut pending_frees = self.pending_frees.lock();
        pending_frees.retain(|(_, point)| !has_happened(point));
        let mut is_holding = !pending_frees.is_empty();
        drop(pending_frees);
        for pool in self.all.lock().iter() {
            let mut state = pool.state.lock();
            let limit = keep(&state);
            state.release_down_to(limit);
            // Under the opportunistic policy, an allocation finds this out for itself.
            if !state.reuse.when_complete {
                state.free_list.settle();
            }
            is_holding |= state.free_list.len() != 0;
        }
        self.forget_destroyed();
        self.is_holding.fetch_or(is_holding, Ordering::Release);
    }

    /// Tries to get memory, taking back what is held if need be.
    pub fn attempt_with_reclaim<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        attempt().or_else(|error| self.reclaim_and_retry(error, attempt))
    }

    /// After `attempt` failed with `error`: releases what is unused and tries again, and then what is still being
    /// freed.
    #[cold]
    pub fn reclaim_and_retry<T>(&self, error: Error, attempt: impl Fn() -> Result<T>) -> Result<T> {
        if error.code() != CUDA_ERROR_OUT_OF_MEMORY {
            return Err(error);
        }
        self.release_unused(|_| 0);
        attempt().or_else(|_| {
            self.wait_for_frees();
            self.release_unused(|_| 0);
            attempt()
        })
    }

    fn wait_for_frees(&self) {
        let mut points: Vec<_> = self.pending_frees.lock().iter().filter_map(|(_, point)| point.clone()).collect();
        for pool in self.all.lock().iter() {
            points.extend(pool.state.lock().free_list.pending().cloned());
        }
        for point in points {
            // A fault is reported by the program's next synchronisation; here it only leaves the memory where it is.
            let _ = point.event.synchronize();
        }
    }
}
