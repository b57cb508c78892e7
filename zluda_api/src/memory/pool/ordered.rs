//! `cuMemAllocAsync` and `cuMemFreeAsync`: allocating and freeing in a stream's order.

use std::sync::Arc;

use parking_lot::MutexGuard;
use understudy_backend::{Address, Command, Extent, Memset, Pattern, Pitched, Timing};

use super::free_list::{FreePoint, has_happened};
use super::{Pool, PoolClass};
use crate::memory::Memory;
use crate::memory::address_map::starting_at;
use crate::memory::advice::Advice;
use crate::memory::allocation::{AllocationKind, AllocationOwner};
use crate::memory::buffer::{ALLOCATION_UNIT, Buffer, out_of_memory};
use crate::{Live, Operation, Result, Stream, require};

/// A shorter free list than this is not worth trimming between synchronisations.
const MIN_TRIM_LENGTH: usize = 8;

/// Memory that is new to a pool is zero on NVIDIA's devices. A buffer up to this size may have had another use in the
/// back end, and so is cleared. A larger one is new memory there too.
const MAX_CLEARED_BYTES: u64 = 2 << 20;

impl Memory {
    /// `cuMemAllocAsync`, from the current pool of the stream's device unless one is named. No bytes give null.
    pub fn allocate_async(&'static self, stream: &Stream, pool: Option<Live<Pool>>, bytes: u64) -> Result<Address> {
        let pool = match pool {
            Some(pool) => pool,
            None => self.current_pool(stream.driver(), PoolClass::device(stream.context().device_id()))?,
        };
        require(!pool.is_imported(), "an imported pool cannot allocate")?;
        if bytes == 0 {
            return Ok(0);
        }
        self.hooks().before_allocation()?;
        if stream.is_capturing() {
            return stream.submit_allocation_node(pool.device(), bytes);
        }
        let rounded = bytes.checked_next_multiple_of(ALLOCATION_UNIT).ok_or_else(out_of_memory)?;
        let buffer = self.pooled_buffer(stream, &pool, rounded)?;
        pool.state.lock().used.raise(bytes);
        let address = buffer.address();
        let owner = AllocationOwner::device(pool.device());
        let kind = AllocationKind::Pooled { buffer, pool, advice: Advice::default() };
        Ok(self.address_map.write().insert(address, bytes, owner, kind))
    }

    /// Takes the first of these that there is: a free buffer that is ready, a new one, a free one that the stream can
    /// be made to wait for, and a new one after all that is held back has been released.
    fn pooled_buffer(&'static self, stream: &Stream, pool: &Pool, bytes: u64) -> Result<Buffer> {
        let mut state = pool.state.lock();
        let reuse = state.reuse;
        // The sanitizer knows one allocation at each address, so under it a buffer waits until its free has happened.
        let may_reuse_early = !self.hooks().is_checking();
        let is_ordered_after = |free: &FreePoint| {
            stream.clock.is_own(&free.tick) || (reuse.follows_events && stream.clock.follows(&free.tick))
        };
        let is_ready = |point: &Option<FreePoint>| match point {
            None => true,
            Some(free) if is_ordered_after(free) => may_reuse_early || has_happened(point),
            Some(_) => reuse.when_complete && has_happened(point),
        };
        if let Some(free) = state.free_list.take(bytes, is_ready) {
            return Ok(free.buffer);
        }
        if reuse.follows_events && may_reuse_early && state.free_list.len() != 0 {
            // The legacy stream's implicit order counts as an event's does.
            MutexGuard::unlocked(&mut state, || stream.add_implicit_waits())?;
            if let Some(free) = state.free_list.take(bytes, is_ready) {
                return Ok(free.buffer);
            }
        }
        // A program that never synchronises, and seldom asks for the same size, would otherwise only ever grow.
        if state.free_list.len() >= state.trim_at.max(MIN_TRIM_LENGTH) {
            let threshold = state.release_threshold;
            state.release_down_to(threshold);
            state.trim_at = 2 * state.free_list.len();
        }
        drop(state);

        if let Ok(buffer) = self.grow(pool, bytes) {
            return Ok(buffer);
        }
        let may_wait = reuse.by_waiting && may_reuse_early;
        let pending = if may_wait { pool.state.lock().free_list.take(bytes, |_| true) } else { None };
        let Some(free) = pending else { return self.pools.attempt_with_reclaim(|| self.grow(pool, bytes)) };
        if let Some(point) = &free.point
            && let Err(error) = stream.wait_for(Arc::clone(&point.event))
        {
            pool.state.lock().free_list.put(free.buffer, free.point);
            return Err(error);
        }
        Ok(free.buffer)
    }

    fn grow(&'static self, pool: &Pool, bytes: u64) -> Result<Buffer> {
        let mut state = pool.state.lock();
        if pool.max_bytes != 0 && bytes > pool.max_bytes.saturating_sub(state.reserved.now) {
            return Err(out_of_memory());
        }
        let buffer = self.allocator.allocate_buffer(pool.class.placement(), bytes)?;
        if bytes <= MAX_CLEARED_BYTES {
            self.clear(pool, &buffer)?;
        }
        state.reserved.raise(bytes);
        Ok(buffer)
    }

    /// Zeroes a new buffer at once, outside every stream and unseen by the sanitizer, to which it stays uninitialised.
    fn clear(&self, pool: &Pool, buffer: &Buffer) -> Result {
        let create_queue = || Ok(self.allocator.backend.create_queue(pool.device(), 0)?);
        let queue = pool.clearing_queue.get_or_init(create_queue).clone()?;
        let to = Pitched::linear(buffer.address());
        let memset = Memset { to, extent: Extent::linear(buffer.bytes()), pattern: Pattern::U8(0) };
        // SAFETY: the command names just the buffer, which is borrowed until `run` has finished it.
        Ok(unsafe { queue.run(Command::Memset(memset)) }?)
    }

    /// `cuMemFreeAsync`, which takes what `cuMemFree` takes.
    pub fn free_async(&self, stream: &Stream, address: Address) -> Result {
        if address == 0 {
            return Ok(());
        }
        if stream.is_capturing() {
            return stream.submit_as_node(Operation::free(stream.driver(), address)?);
        }
        let point = if stream.driver().try_elide_wait() {
            None
        } else {
            let event = stream.record(Timing::Untimed)?;
            Some(FreePoint { tick: stream.clock.tick(), event })
        };
        let removed = self.address_map.write().remove(address, starting_at(address, AllocationKind::is_freeable));
        match removed {
            Ok(allocation) => {
                if let Some(point) = &point {
                    self.hooks().freed_after(address, &*point.event);
                }
                self.pools.recycle(*allocation, point);
            }
            Err(error) => {
                let buffer = self.freeable_graph_buffer(address).ok_or_else(|| self.refused_free(address, error))?;
                buffer.set_live(false);
                // The graph may be gone, so the stream keeps the memory until it has got here.
                stream.keep_alive(buffer)?;
            }
        }
        Ok(())
    }
}
