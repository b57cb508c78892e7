//! Allocating and freeing in a stream's order, and giving back what that leaves behind.
//!
//! Memory is held back only to be quick. Before any allocation fails, all of it is released, waiting for the frees if
//! need be, so a program runs out of memory only when what it has not freed exceeds the budget.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cuda_types::*;
use understudy_backend::{Address, Timing};

use super::shelf::{FreePoint, has_happened};
use super::{Class, Pool};
use crate::memory::allocation::{Allocation, Kind, Owner};
use crate::memory::block::{Block, UNIT, out_of_memory};
use crate::memory::managed::Advice;
use crate::memory::{Memory, refused_free, starting_at};
use crate::{Error, Live, Result, Stream, check, require};

/// Fewer shelved blocks than this are not worth a look between synchronisations.
const MIN_TIDY: usize = 8;

impl Memory {
    /// `cuMemAllocAsync`, from the current pool of the stream's device unless one is named. No bytes give null.
    pub fn allocate_async(&'static self, stream: &Stream, pool: Option<Live<Pool>>, bytes: u64) -> Result<Address> {
        let current = || self.current_pool(stream.driver(), Class::device(stream.context().device_id()));
        let pool = pool.map_or_else(current, Ok)?;
        require(!pool.is_imported(), "an imported pool cannot allocate")?;
        if bytes == 0 {
            return Ok(0);
        }
        check::allocation()?;
        if stream.is_capturing() {
            return stream.capture_allocation(&stream.driver().devices()[pool.device().index()], bytes);
        }
        let block =
            self.pooled_block(stream, &pool, bytes.checked_next_multiple_of(UNIT).ok_or_else(out_of_memory)?)?;
        pool.state.lock().used.raise(bytes);
        let (address, owner) = (block.public_address(), Owner::device(pool.device()));
        Ok(self.table.write().insert(address, bytes, owner, Kind::Pooled { block, pool, advice: Advice::default() }))
    }

    fn pooled_block(&'static self, stream: &Stream, pool: &Pool, bytes: u64) -> Result<Block> {
        let mut state = pool.state.lock();
        // Checks know one allocation at each address, so under them a block waits until its last one is out of use.
        let (reuse, is_eager) = (state.reuse, check::checking().is_none());
        let is_ours = |point: &Option<FreePoint>| {
            point.as_ref().is_none_or(|it| it.stream == stream.id() && (is_eager || has_happened(point)))
        };
        if let Some((block, _)) =
            state.shelf.take(bytes, |point| is_ours(point) || (reuse.when_complete && has_happened(point)))
        {
            return Ok(block);
        }
        // A program that never synchronises, and seldom asks for the same size, would otherwise only ever grow.
        if state.shelf.len() >= state.tidy_at.max(MIN_TIDY) {
            let threshold = state.release_threshold;
            state.release_down_to(threshold);
            state.tidy_at = 2 * state.shelf.len();
        }
        drop(state);

        if let Ok(block) = self.grow(pool, bytes) {
            return Ok(block);
        }
        let awaited = (reuse.by_waiting && is_eager).then(|| pool.state.lock().shelf.take(bytes, |_| true)).flatten();
        let Some((block, point)) = awaited else { return self.under_pressure(|| self.grow(pool, bytes)) };
        match point.as_ref().map_or(Ok(()), |point| stream.wait_for(Arc::clone(&point.event))) {
            Ok(()) => Ok(block),
            Err(error) => {
                pool.state.lock().shelf.put(block, point);
                Err(error)
            }
        }
    }

    fn grow(&'static self, pool: &Pool, bytes: u64) -> Result<Block> {
        let mut state = pool.state.lock();
        if pool.max_bytes != 0 && bytes > pool.max_bytes.saturating_sub(state.reserved.now) {
            return Err(out_of_memory());
        }
        let block = self.store.block(pool.class.placement(), bytes)?;
        state.reserved.raise(bytes);
        Ok(block)
    }

    /// `cuMemFreeAsync`, which takes what `cuMemFree` takes.
    pub fn free_async(&self, stream: &Stream, address: Address) -> Result {
        if address == 0 {
            return Ok(());
        }
        if stream.is_capturing() {
            return stream.capture_free(address);
        }
        let record = || stream.record(Timing::Untimed).map(|event| FreePoint { stream: stream.id(), event });
        let point = (!stream.driver().is_settled()).then(record).transpose()?;
        let removed = self.table.write().remove(address, starting_at(address, Kind::is_freeable));
        match removed {
            Ok(allocation) => {
                if let (Some(sanitizer), Some(point)) = (check::checking(), &point) {
                    sanitizer.freed_after(address, understudy_sanitizer::clock_of(&*point.event));
                }
                self.recycle(*allocation, point);
            }
            Err(error) => {
                let block = self.freeable_graph_block(address).ok_or_else(|| refused_free(address, error))?;
                block.set_live(false);
                // The graph may be gone, so the stream keeps the memory until it has got here.
                stream.call(move || _ = &block)?;
            }
        }
        Ok(())
    }

    /// Disposes of an allocation that has left the table, and that work may use until `point`.
    #[inline]
    pub(in crate::memory) fn recycle(&self, allocation: Allocation, point: Option<FreePoint>) {
        if let Kind::Pooled { block, pool, .. } = allocation.kind {
            let mut state = pool.state.lock();
            state.used.now -= allocation.bytes;
            state.shelf.put(block, point);
        } else if point.is_some() {
            self.pools.leaving.lock().push((allocation, point));
        } else {
            return;
        }
        self.pools.is_holding.store(true, Ordering::Release);
    }

    /// To be called when the program has synchronised with anything: pools then shrink to their thresholds.
    #[inline]
    pub fn synchronized(&self) {
        if self.pools.is_holding.load(Ordering::Acquire) {
            self.release_held(|threshold| threshold);
        }
    }

    /// Releases what no work uses any more. `keep` says how much a pool with a given threshold may keep.
    fn release_held(&self, keep: fn(u64) -> u64) {
        self.pools.is_holding.store(false, Ordering::Release);
        let mut leaving = self.pools.leaving.lock();
        leaving.retain(|(_, point)| !has_happened(point));
        let mut is_holding = !leaving.is_empty();
        drop(leaving);
        for pool in self.pools.all.lock().iter() {
            let mut state = pool.state.lock();
            let limit = keep(state.release_threshold);
            state.release_down_to(limit);
            is_holding |= state.shelf.len() != 0;
        }
        self.pools.forget_the_dead();
        self.pools.is_holding.fetch_or(is_holding, Ordering::Release);
    }

    /// Tries to get memory, taking back what is held if need be.
    pub(in crate::memory) fn under_pressure<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        attempt().or_else(|error| self.relieve_and_retry(error, attempt))
    }

    /// After `attempt` failed with `error`: releases what is unused and tries again, and then what is still being freed.
    #[cold]
    pub(in crate::memory) fn relieve_and_retry<T>(&self, error: Error, attempt: impl Fn() -> Result<T>) -> Result<T> {
        if error.code() != CUDA_ERROR_OUT_OF_MEMORY {
            return Err(error);
        }
        self.release_held(|_| 0);
        attempt().or_else(|_| {
            self.await_frees();
            self.release_held(|_| 0);
            attempt()
        })
    }

    fn await_frees(&self) {
        let mut points: Vec<_> = self.pools.leaving.lock().iter().filter_map(|(_, point)| point.clone()).collect();
        for pool in self.pools.all.lock().iter() {
            points.extend(pool.state.lock().shelf.pending().cloned());
        }
        // A fault is reported by the program's next synchronisation; here it only leaves the memory where it is.
        points.iter().for_each(|point| _ = point.event.synchronize());
    }
}
