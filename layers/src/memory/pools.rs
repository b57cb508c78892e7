//! Enters stream-ordered allocations in the ledger. They come from pools, which belong to no context.

use std::sync::Mutex;

use cuda_types::*;
use rustc_hash::FxHashMap;

use super::ledger::{AllocationKey, MemoryLocation, freeing};
use super::request::AllocationRequest;
use crate::api::{Api, Below, interceptors, replace};
use crate::driver::{self, CallStream};
use crate::per_process::{PerProcess, lock};
use crate::pointers::{self, ToU64};

static BELOW: Below = Below::new();

/// Where the memory of each pool that the program created is.
static POOLS: PerProcess<Mutex<FxHashMap<CUmemoryPool, MemoryLocation>>> = PerProcess::new(Mutex::default);

pub fn install(api: &mut Api) {
    BELOW.set(api);
    replace!(api: cuMemAllocAsync cuMemAllocAsync_ptsz cuMemFreeAsync cuMemFreeAsync_ptsz);
    replace!(api: cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz cuMemPoolCreate cuMemPoolDestroy);
}

/// # Safety
/// `out` is null, or `allocate` writes through it when it succeeds.
unsafe fn allocate_in_stream(
    entry_point: &'static str,
    out: *mut u64,
    bytes: usize,
    stream: CallStream,
    pool: Option<CUmemoryPool>,
    allocate: impl FnOnce() -> CUresult,
) -> CUresult {
    let executing_context = stream.executing_context();
    let device_of_stream = || {
        let context = executing_context.or_else(driver::current_context)?;
        // SAFETY: the driver has just given out this context.
        unsafe { driver::device_of(context) }.map(MemoryLocation::Device)
    };
    let location = pool.and_then(|pool| lock(&POOLS).get(&pool).copied()).or_else(device_of_stream);
    let request = AllocationRequest { entry_point, bytes: bytes.to_u64(), location, owner: None };
    if executing_context.is_none() {
        return request.serve_for_graph(allocate);
    }
    // SAFETY: `out` is the output parameter of `allocate`.
    unsafe { request.serve(AllocationKey::Address, out, allocate) }
}

/// The entry points that exist for each default stream.
macro_rules! for_default_stream {
    ($default:ident: $alloc:ident $alloc_from_pool:ident $free:ident) => {
        interceptors! { BELOW;
            fn $alloc(out: *mut u64, bytes: usize, stream: CUstream) |forward| {
                // SAFETY: `stream` is the forwarded call's stream, and `out` its output parameter.
                unsafe {
                    let stream = CallStream::new(stream, DefaultStream::$default);
                    allocate_in_stream("cuMemAllocAsync", out, bytes, stream, None, forward)
                }
            }

            fn $alloc_from_pool(out: *mut u64, bytes: usize, pool: CUmemoryPool, stream: CUstream) |forward| {
                // SAFETY: `stream` is the forwarded call's stream, and `out` its output parameter.
                unsafe {
                    let stream = CallStream::new(stream, DefaultStream::$default);
                    allocate_in_stream("cuMemAllocFromPoolAsync", out, bytes, stream, Some(pool), forward)
                }
            }

            fn $free(address: u64, stream: CUstream) |forward| {
                freeing(AllocationKey::Address(address), forward)
            }
        }
    };
}

for_default_stream!(Legacy: cuMemAllocAsync cuMemAllocFromPoolAsync cuMemFreeAsync);
for_default_stream!(PerThread: cuMemAllocAsync_ptsz cuMemAllocFromPoolAsync_ptsz cuMemFreeAsync_ptsz);

interceptors! { BELOW;
    fn cuMemPoolCreate(out: *mut CUmemoryPool, properties: *const CUmemPoolProps) |forward| {
        let result = forward();
        if result == CUDA_SUCCESS
            // SAFETY: the call has succeeded, so the driver has written the one and read the other.
            && let (Some(pool), Some(properties)) = unsafe { (pointers::read(out), pointers::read(properties)) }
        {
            let is_managed = properties.allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
            let location = if is_managed { MemoryLocation::Managed } else { properties.location.into() };
            lock(&POOLS).insert(pool, location);
        }
        result
    }

    fn cuMemPoolDestroy(pool: CUmemoryPool) |forward| {
        lock(&POOLS).remove(&pool);
        forward()
    }
}
