//! `--cache-allocations`: a caching allocator, which keeps what the program frees for its next `cuMemAlloc`.
//!
//! The program should not be able to tell. So a cached allocation serves only requests of exactly its size, which
//! leaves the driver's address ranges and its checks of copies true. If the program passes a cached address to any
//! call, that allocation is really freed first, so that the driver answers as it would have. In any doubt, a call is
//! forwarded.
//!
//! Invariant: every allocation here is alive in the driver, and so is its context, since [`forget_context`] removes the
//! others.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, PoisonError, RwLock};

use cuda_types::*;

use crate::api::{Api, Below, interceptors, replace};
use crate::contexts::registry;
use crate::driver;
use crate::per_process::{PerProcess, lock};
use crate::pointers::{self, read_output};

const MAX_CACHED_ALLOCATIONS: usize = 1024;
/// The cache keeps at most the device's memory divided by this, since other processes cannot make it let go.
const DEVICE_MEMORY_DIVISOR: u64 = 4;

/// NVIDIA's driver takes memory from the device in pages of this size.
const PAGE: u64 = 2 << 20;

#[derive(Clone, Copy)]
struct TrackedAllocation {
    address: u64,
    bytes: u64,
    context: CUcontext,
    /// Whether the program has freed it.
    is_cached: bool,
}

#[derive(Default)]
struct Cache {
    /// The allocations that are cached, or will be when they are freed, by address.
    tracked: BTreeMap<u64, TrackedAllocation>,
    /// The cached ones, oldest first.
    free_list: VecDeque<TrackedAllocation>,
    cached_bytes: u64,
    /// Asked of the driver at the first free.
    max_bytes: Option<u64>,
}

static BELOW: Below = Below::new();
static CACHE: PerProcess<Mutex<Cache>> = PerProcess::new(Mutex::default);

/// How many captures are going on. Synchronizing a context invalidates them all, so the cache does that only while it
/// holds this lock and the count is zero.
static CAPTURES: PerProcess<RwLock<usize>> = PerProcess::new(RwLock::default);

pub fn install(api: &mut Api) {
    BELOW.set(api);
    replace!(api: cuMemAlloc_v2 cuMemFree_v2 cuMemFreeAsync cuMemFreeAsync_ptsz cuMemGetInfo_v2);
    replace!(api: cuIpcGetMemHandle cuMemGetHandleForAddressRange);
    replace!(api: cuPointerSetAttribute cuPointerGetAttribute cuPointerGetAttributes);
}

impl Cache {
    fn containing(&self, address: u64) -> Option<TrackedAllocation> {
        let (_, allocation) = self.tracked.range(..=address).next_back()?;
        (address - allocation.address < allocation.bytes).then_some(*allocation)
    }

    /// Records an allocation that the program is being given.
    fn track(&mut self, address: u64, bytes: u64, context: CUcontext) {
        self.tracked.insert(address, TrackedAllocation { address, bytes, context, is_cached: false });
    }

    fn put(&mut self, allocation: TrackedAllocation) {
        self.tracked.insert(allocation.address, TrackedAllocation { is_cached: true, ..allocation });
        self.free_list.push_back(allocation);
        self.cached_bytes += allocation.bytes;
    }

    fn take_at(&mut self, index: usize) -> Option<TrackedAllocation> {
        let allocation = self.free_list.remove(index)?;
        self.cached_bytes -= allocation.bytes;
        self.tracked.remove(&allocation.address);
        Some(allocation)
    }

    /// Takes the newest cached allocation that is wanted.
    fn take(&mut self, is_wanted: impl Fn(&TrackedAllocation) -> bool) -> Option<TrackedAllocation> {
        self.take_at(self.free_list.iter().rposition(is_wanted)?)
    }

    /// Takes the oldest cached allocation, if the cache is over a limit.
    fn take_excess(&mut self) -> Option<TrackedAllocation> {
        let has_too_many = self.free_list.len() > MAX_CACHED_ALLOCATIONS;
        let is_too_large = self.max_bytes.is_none_or(|max_bytes| self.cached_bytes > max_bytes);
        if has_too_many || is_too_large { self.take_at(0) } else { None }
    }

    /// Stops tracking the allocation that the program is freeing, and returns it if it may be cached.
    fn take_for_caching(&mut self, address: u64) -> Option<TrackedAllocation> {
        let allocation = *self.tracked.get(&address).filter(|allocation| !allocation.is_cached)?;
        self.tracked.remove(&address);
        if self.max_bytes.is_none() {
            // SAFETY: a tracked allocation's context is alive.
            let device = unsafe { driver::device_of(allocation.context) }?;
            self.max_bytes = Some(driver::total_memory(device)? / DEVICE_MEMORY_DIVISOR);
        }
        (allocation.bytes <= self.max_bytes?).then_some(allocation)
    }

    /// What the device would get back if the context's cached allocations were freed: the pages that only they touch.
    fn reclaimable(&self, context: CUcontext) -> u64 {
        if self.free_list.is_empty() {
            return 0;
        }
        let all = self.tracked.values().filter(|allocation| allocation.context == context);
        let in_use = all.clone().filter(|allocation| !allocation.is_cached);
        (pages_touched(all) - pages_touched(in_use)) * PAGE
    }
}

/// The allocations are in the order of their addresses.
fn pages_touched<'a>(allocations: impl Iterator<Item = &'a TrackedAllocation>) -> u64 {
    let mut count = 0;
    let mut first_uncounted = 0;
    for allocation in allocations {
        let start = first_uncounted.max(allocation.address / PAGE);
        let end = (allocation.address + allocation.bytes).div_ceil(PAGE);
        count += end.saturating_sub(start);
        first_uncounted = first_uncounted.max(end);
    }
    count
}

/// Really frees the allocations that `take_next` takes out of the cache, and says whether there were any.
fn evict(take_next: impl Fn(&mut Cache) -> Option<TrackedAllocation>) -> bool {
    let mut has_evicted = false;
    loop {
        // The lock is released before the driver is called.
        let Some(allocation) = take_next(&mut lock(&CACHE)) else { return has_evicted };
        // SAFETY: the allocation and its context are alive, and the program has already freed the allocation.
        driver::with_relaxed_capture(|| unsafe {
            driver::with_context(allocation.context, || (BELOW.cuMemFree_v2)(allocation.address))
        });
        has_evicted = true;
    }
}

/// Gives everything back to the driver, and says whether that was anything.
pub fn evict_all() -> bool {
    evict(|cache| cache.take_at(0))
}

/// Really frees the cached allocation that holds `address`, which the program is about to pass to the driver.
pub fn evict_containing(address: u64) {
    evict(|cache| {
        let found = cache.containing(address).filter(|allocation| allocation.is_cached)?;
        cache.take(|allocation| allocation.address == found.address)
    });
}

pub fn count_captures(change: isize) {
    let mut captures = CAPTURES.write().unwrap_or_else(PoisonError::into_inner);
    *captures = captures.saturating_add_signed(change);
}

pub fn forget_context(context: CUcontext) {
    if let Some(mut cache) = CACHE.existing().map(lock) {
        while cache.take(|allocation| allocation.context == context).is_some() {}
        cache.tracked.retain(|_, allocation| allocation.context != context);
        cache.max_bytes = None;
    }
}

/// Leaves the allocation at `address` to the driver, because the program has changed it, shared it or learnt its
/// identity.
fn untrack(address: u64) {
    let mut cache = lock(&CACHE);
    if let Some(allocation) = cache.containing(address).filter(|allocation| !allocation.is_cached) {
        cache.tracked.remove(&allocation.address);
    }
}

/// Makes `call` only if no capture is going on, and says whether it was made and succeeded.
fn succeeds_outside_captures(call: impl FnOnce() -> Option<CUresult>) -> bool {
    CAPTURES.try_read().is_ok_and(|captures| *captures == 0 && call() == Some(CUDA_SUCCESS))
}

/// The address of a cached allocation of this size, which is then in use again.
fn reuse(bytes: u64, context: CUcontext) -> Option<u64> {
    let allocation = lock(&CACHE).take(|allocation| allocation.bytes == bytes && allocation.context == context)?;
    // Freeing the null address fails where allocating would: after a fault, in a host function and during exit.
    // SAFETY: the null address names no allocation.
    if succeeds_outside_captures(|| Some(unsafe { (BELOW.cuMemFree_v2)(0) })) {
        lock(&CACHE).track(allocation.address, bytes, context);
        Some(allocation.address)
    } else {
        lock(&CACHE).put(allocation);
        None
    }
}

/// Caches the allocation that the program frees, after waiting for the device as a real free does. Says whether it did.
fn try_to_cache(address: u64) -> bool {
    let Some(allocation) = lock(&CACHE).take_for_caching(address) else { return false };
    // SAFETY: a tracked allocation's context is alive, and `cuCtxSynchronize` has no arguments.
    let synchronize = || unsafe { driver::with_context(allocation.context, || (BELOW.cuCtxSynchronize)()) };
    // With several contexts, only the driver knows whose work may be using the allocation.
    if !registry::is_only_context(allocation.context) || !succeeds_outside_captures(synchronize) {
        return false;
    }
    lock(&CACHE).put(allocation);
    evict(Cache::take_excess);
    true
}

/// Whether the attribute tells one allocation from the next at the same address.
fn is_identifying(attribute: CUpointer_attribute) -> bool {
    [CU_POINTER_ATTRIBUTE_BUFFER_ID, CU_POINTER_ATTRIBUTE_P2P_TOKENS].contains(&attribute)
}

interceptors! { BELOW;
    fn cuMemAlloc_v2(out: *mut u64, bytes: usize) |forward| {
        let Some(context) = driver::current_context().filter(|_| !out.is_null()) else { return forward() };
        if let Some(address) = reuse(bytes as u64, context) {
            // SAFETY: `out` is the call's output parameter, and is not null.
            unsafe { out.write(address) };
            return CUDA_SUCCESS;
        }
        let result = forward();
        if result == CUDA_SUCCESS {
            // SAFETY: the call has succeeded, and `out` is its output parameter.
            lock(&CACHE).track(unsafe { read_output(out) }, bytes as u64, context);
        }
        result
    }

    fn cuMemFree_v2(address: u64) |forward| {
        if try_to_cache(address) { CUDA_SUCCESS } else { forward() }
    }

    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize) |forward| {
        let result = forward();
        if result == CUDA_SUCCESS && !free.is_null() {
            let reclaimable = driver::current_context().map_or(0, |context| lock(&CACHE).reclaimable(context));
            // SAFETY: the call has succeeded, so the driver has written through `free`, and through `total` unless that
            // is null.
            unsafe { *free = (*free + reclaimable as usize).min(pointers::read(total).unwrap_or(usize::MAX)) };
        }
        result
    }

    fn cuPointerGetAttribute(out: *mut c_void, attribute: CUpointer_attribute, address: u64) |forward| {
        if is_identifying(attribute) {
            untrack(address);
        }
        forward()
    }

    fn cuPointerGetAttributes(
        count: u32,
        attributes: *mut CUpointer_attribute,
        out: *mut *mut c_void,
        address: u64,
    ) |forward| {
        // SAFETY: the entry point takes null or a list of `count` attributes, and the list is read only if it is there.
        let attribute = |index| unsafe { attributes.add(index).read() };
        if !attributes.is_null() && (0..count as usize).map(attribute).any(is_identifying) {
            untrack(address);
        }
        forward()
    }
}

/// The entry points after which the allocation at the given parameter is never cached.
macro_rules! untracking {
    ($($symbol:ident($($parameter:ident: $ty:ty),*) => $address:ident;)*) => {
        interceptors! { BELOW;
            $(fn $symbol($($parameter: $ty),*) |forward| {
                untrack($address);
                forward()
            })*
        }
    };
}

untracking! {
    cuMemFreeAsync(address: u64, stream: CUstream) => address;
    cuMemFreeAsync_ptsz(address: u64, stream: CUstream) => address;
    cuIpcGetMemHandle(out: *mut CUipcMemHandle, address: u64) => address;
    cuMemGetHandleForAddressRange(out: *mut c_void, address: u64, bytes: usize, kind: CUmemRangeHandleType, flags: u64)
        => address;
    cuPointerSetAttribute(value: *const c_void, attribute: CUpointer_attribute, address: u64) => address;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_a_live_allocation_touches_is_not_reclaimable() {
        let context = CUcontext(8);
        let mut cache = Cache::default();
        for (address, bytes) in [(PAGE, 512), (PAGE + 512, 512), (4 * PAGE, 2 * PAGE + 1)] {
            cache.put(TrackedAllocation { address, bytes, context, is_cached: false });
        }
        assert_eq!(cache.reclaimable(context), 4 * PAGE);
        cache.track(PAGE + 1024, 512, context);
        assert_eq!([cache.reclaimable(context), cache.reclaimable(CUcontext(16))], [3 * PAGE, 0]);
    }
}
