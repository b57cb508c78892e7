//! The layer that enters allocations in the ledger, and makes each device seem as small as the budget.
//!
//! It counts what the program asks for. What the driver takes for itself, for contexts, code and pools' spare memory,
//! cannot be seen from here.

mod arrays;
pub mod cache;
pub mod ledger;

use std::sync::Mutex;

use cuda_types::*;
use rustc_hash::FxHashMap;
use understudy_sanitizer::{Sanitizer, count};

use crate::api::{Api, Below, ask, call, replace};
use crate::per_process::{PerProcess, lock};
use crate::{contexts, leaks};
use ledger::{Key, Place, Reservation, freeing};

static BELOW: Below = Below::new();

/// Where the memory of each pool that the program created is.
static POOLS: PerProcess<Mutex<FxHashMap<CUmemoryPool, Place>>> = PerProcess::new(Mutex::default);

/// What NVIDIA's driver rounds a row up to. The true pitch is entered afterwards.
const PITCH: u64 = 512;

pub fn install(api: &mut Api) {
    BELOW.set(api);
    replace!(api: cuMemAlloc cuMemAlloc_v2 cuMemAllocPitch cuMemAllocPitch_v2 cuMemAllocManaged cuMemFree cuMemFree_v2);
    replace!(api: cuMemAllocHost cuMemAllocHost_v2 cuMemHostAlloc cuMemFreeHost);
    replace!(api: cuMemAllocAsync cuMemAllocAsync_ptsz cuMemFreeAsync cuMemFreeAsync_ptsz);
    replace!(api: cuMemAllocFromPoolAsync cuMemAllocFromPoolAsync_ptsz cuMemPoolCreate cuMemPoolDestroy);
    replace!(api: cuMemCreate cuMemRelease cuMemRetainAllocationHandle cuMemMap cuMemUnmap);
    arrays::install(api);
    if crate::wanted().budget.is_some() {
        replace!(api: cuMemGetInfo cuMemGetInfo_v2 cuDeviceTotalMem cuDeviceTotalMem_v2 cuGraphAddMemAllocNode);
    }
}

/// A number, address or handle in the width that some form of an entry point has for it.
pub trait Word: Copy {
    fn widen(self) -> u64;
}

macro_rules! words {
    ($($ty:ty => |$value:ident| $number:expr;)*) => {
        $(impl Word for $ty {
            fn widen(self) -> u64 {
                let $value = self;
                $number
            }
        })*
    };
}

words! {
    u32 => |value| value.into();
    u64 => |value| value;
    usize => |value| value as u64;
    *mut c_void => |value| value as u64;
    CUstream => |value| value.0 as u64;
    CUevent => |value| value.0 as u64;
    CUgraphExec => |value| value.0 as u64;
    CUarray => |value| value.0 as u64;
    CUmipmappedArray => |value| value.0 as u64;
}

/// The result of a call that has succeeded, or zero if the program declined it.
pub fn written(out: *mut impl Word) -> u64 {
    // SAFETY: the driver has just written through the program's pointer, unless that is null.
    unsafe { out.as_ref() }.map_or(0, |word| word.widen())
}

/// A record that the program passes to the driver.
fn given<T: Copy>(record: *const T) -> Option<T> {
    // SAFETY: the program promises that its pointer is null or good.
    unsafe { record.as_ref() }.copied()
}

/// An allocation that the program wants.
struct Request {
    call: &'static str,
    bytes: u64,
    /// Unknown when the call is bound to fail.
    place: Option<Place>,
    context: Option<CUcontext>,
}

impl Request {
    /// Memory that dies with the current context.
    fn at(place: Option<Place>, call: &'static str, bytes: impl Word) -> Self {
        Self { call, bytes: bytes.widen(), place, context: contexts::current().map(contexts::owner) }
    }

    fn on_device(call: &'static str, bytes: impl Word) -> Self {
        Self::at(ask!(cuCtxGetDevice(_)).map(Place::Device), call, bytes)
    }

    /// Calls `allocate` if the budget allows, and enters the key and the size that `made` then gives.
    fn serve_sized(self, allocate: impl FnOnce() -> CUresult, made: impl FnOnce() -> (Key, u64)) -> CUresult {
        let Some(place) = self.place else { return allocate() };
        if leaks::sanitizer().is_some_and(Sanitizer::fails_allocation) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        let Some(reservation) = Reservation::new(place, self.bytes) else {
            // The driver refuses what exceeds the real card too, and knows best whether that is for lack of memory.
            let real = if let Place::Device(device) = place { ask!(cuDeviceTotalMem_v2(_, device)) } else { None };
            let is_hopeless = real.is_none_or(|real: usize| self.bytes > real as u64);
            return if is_hopeless { allocate() } else { CUDA_ERROR_OUT_OF_MEMORY };
        };
        let result = allocate();
        if let Some((key, bytes @ 1..)) = (result == CUDA_SUCCESS).then(made) {
            reservation.fill(key, bytes, self.call, self.context);
            if let (Some(_), Key::Address(value) | Key::Array(value)) = (leaks::sanitizer(), key) {
                leaks::made(
                    value,
                    &format!("an allocation of {} in {place} memory", count(bytes, "byte")),
                    self.context,
                );
            }
        }
        result
    }

    fn serve(self, key: fn(u64) -> Key, out: *mut impl Word, allocate: impl FnOnce() -> CUresult) -> CUresult {
        let bytes = self.bytes;
        self.serve_sized(allocate, || (key(written(out)), bytes))
    }

    /// A graph's memory must fit, but comes and goes with the graph's launches, so it is not entered.
    fn serve_for_graph(self, allocate: impl FnOnce() -> CUresult) -> CUresult {
        self.serve_sized(allocate, || (Key::Address(0), 0))
    }
}

fn place_of(location: CUmemLocation) -> Place {
    // SAFETY: any bits make an integer.
    let device = unsafe { location.inner.id };
    if location.type_ == CU_MEM_LOCATION_TYPE_DEVICE { Place::Device(device) } else { Place::Pinned }
}

/// Lowers a size that the driver has written to at most `limit`.
fn lower<T: Word + TryFrom<u64>>(size: *mut T, limit: u64) {
    if let (true, Ok(limit)) = (written(size) > limit, T::try_from(limit)) {
        // SAFETY: the driver has just written there.
        unsafe { size.write(limit) };
    }
}

/// NVIDIA's driver gives a null address with this error.
fn cleared<T: Default>(out: *mut T, result: CUresult) -> CUresult {
    if result == CUDA_ERROR_OUT_OF_MEMORY && !out.is_null() {
        // SAFETY: the program promises a place for the result.
        unsafe { out.write(T::default()) };
    }
    result
}

/// The entry points that exist with 32-bit and with 64-bit sizes.
macro_rules! linear {
    ($address:ty, $size:ty: $alloc:ident $pitch:ident $host:ident $free:ident $info:ident $total:ident) => {
        unsafe extern "system" fn $alloc(out: *mut $address, bytes: $size) -> CUresult {
            let request = Request::on_device("cuMemAlloc", bytes);
            cleared(out, request.serve(Key::Address, out, || call!(BELOW.$alloc(out, bytes))))
        }

        unsafe extern "system" fn $pitch(
            out: *mut $address,
            pitch: *mut $size,
            width: $size,
            height: $size,
            element: u32,
        ) -> CUresult {
            let bytes = width.widen().div_ceil(PITCH).saturating_mul(PITCH).saturating_mul(height.widen());
            let result = Request::on_device("cuMemAllocPitch", bytes).serve_sized(
                || call!(BELOW.$pitch(out, pitch, width, height, element)),
                || (Key::Address(written(out)), written(pitch).saturating_mul(height.widen())),
            );
            cleared(out, result)
        }

        unsafe extern "system" fn $host(out: *mut *mut c_void, bytes: $size) -> CUresult {
            let request = Request::at(Some(Place::Pinned), "cuMemAllocHost", bytes);
            request.serve(Key::Address, out, || call!(BELOW.$host(out, bytes)))
        }

        unsafe extern "system" fn $free(address: $address) -> CUresult {
            freeing(Key::Address(address.widen()), || call!(BELOW.$free(address)))
        }

        unsafe extern "system" fn $info(free: *mut $size, total: *mut $size) -> CUresult {
            let result = call!(BELOW.$info(free, total));
            if let (CUDA_SUCCESS, Some(budget)) = (result, crate::wanted().budget) {
                let used = ask!(cuCtxGetDevice(_)).map_or(0, |device| ledger::used(Place::Device(device)));
                lower(free, budget.saturating_sub(used));
                lower(total, budget);
            }
            result
        }

        unsafe extern "system" fn $total(total: *mut $size, device: CUdevice) -> CUresult {
            let result = call!(BELOW.$total(total, device));
            if let (CUDA_SUCCESS, Some(budget)) = (result, crate::wanted().budget) {
                lower(total, budget);
            }
            result
        }
    };
}

linear!(u32, u32: cuMemAlloc cuMemAllocPitch cuMemAllocHost cuMemFree cuMemGetInfo cuDeviceTotalMem);
linear!(
    u64, usize: cuMemAlloc_v2 cuMemAllocPitch_v2 cuMemAllocHost_v2 cuMemFree_v2 cuMemGetInfo_v2 cuDeviceTotalMem_v2
);

unsafe extern "system" fn cuMemAllocManaged(out: *mut u64, bytes: usize, flags: u32) -> CUresult {
    let request = Request::at(Some(Place::Managed), "cuMemAllocManaged", bytes);
    request.serve(Key::Address, out, || call!(BELOW.cuMemAllocManaged(out, bytes, flags)))
}

unsafe extern "system" fn cuMemHostAlloc(out: *mut *mut c_void, bytes: usize, flags: u32) -> CUresult {
    let request = Request::at(Some(Place::Pinned), "cuMemHostAlloc", bytes);
    request.serve(Key::Address, out, || call!(BELOW.cuMemHostAlloc(out, bytes, flags)))
}

unsafe extern "system" fn cuMemFreeHost(address: *mut c_void) -> CUresult {
    freeing(Key::Address(address.widen()), || call!(BELOW.cuMemFreeHost(address)))
}

/// Allocates in a stream's order, from a pool that belongs to no context.
fn ordered(
    call: &'static str,
    (out, bytes): (*mut u64, usize),
    stream: CUstream,
    pool: Option<CUmemoryPool>,
    allocate: impl FnOnce() -> CUresult,
) -> CUresult {
    let working = contexts::of_working_stream(stream);
    let of_stream = || contexts::device_of(working.or_else(contexts::current)?).map(Place::Device);
    let place = pool.and_then(|pool| lock(&POOLS).get(&pool).copied()).or_else(of_stream);
    let request = Request { call, bytes: bytes.widen(), place, context: None };
    if working.is_some() { request.serve(Key::Address, out, allocate) } else { request.serve_for_graph(allocate) }
}

/// The entry points that exist for each default stream.
macro_rules! in_stream {
    ($default:ident: $alloc:ident $from_pool:ident $free:ident) => {
        unsafe extern "system" fn $alloc(out: *mut u64, bytes: usize, stream: CUstream) -> CUresult {
            let explicit = contexts::explicit(stream, DefaultStream::$default);
            ordered("cuMemAllocAsync", (out, bytes), explicit, None, || call!(BELOW.$alloc(out, bytes, stream)))
        }

        unsafe extern "system" fn $from_pool(
            out: *mut u64,
            bytes: usize,
            pool: CUmemoryPool,
            stream: CUstream,
        ) -> CUresult {
            let explicit = contexts::explicit(stream, DefaultStream::$default);
            let allocate = || call!(BELOW.$from_pool(out, bytes, pool, stream));
            ordered("cuMemAllocFromPoolAsync", (out, bytes), explicit, Some(pool), allocate)
        }

        unsafe extern "system" fn $free(address: u64, stream: CUstream) -> CUresult {
            freeing(Key::Address(address), || call!(BELOW.$free(address, stream)))
        }
    };
}

in_stream!(Legacy: cuMemAllocAsync cuMemAllocFromPoolAsync cuMemFreeAsync);
in_stream!(PerThread: cuMemAllocAsync_ptsz cuMemAllocFromPoolAsync_ptsz cuMemFreeAsync_ptsz);

unsafe extern "system" fn cuMemPoolCreate(out: *mut CUmemoryPool, properties: *const CUmemPoolProps) -> CUresult {
    let result = call!(BELOW.cuMemPoolCreate(out, properties));
    if result == CUDA_SUCCESS
        && let (Some(pool), Some(properties)) = (given(out), given(properties))
    {
        let is_managed = properties.allocType == CU_MEM_ALLOCATION_TYPE_MANAGED;
        lock(&POOLS).insert(pool, if is_managed { Place::Managed } else { place_of(properties.location) });
    }
    result
}

unsafe extern "system" fn cuMemPoolDestroy(pool: CUmemoryPool) -> CUresult {
    lock(&POOLS).remove(&pool);
    call!(BELOW.cuMemPoolDestroy(pool))
}

unsafe extern "system" fn cuGraphAddMemAllocNode(
    out: *mut CUgraphNode,
    graph: CUgraph,
    dependencies: *const CUgraphNode,
    count: usize,
    parameters: *mut CUDA_MEM_ALLOC_NODE_PARAMS,
) -> CUresult {
    let wanted = given(parameters).map(|wanted| (place_of(wanted.poolProps.location), wanted.bytesize.widen()));
    let (place, bytes) = wanted.unzip();
    let request = Request { call: "cuGraphAddMemAllocNode", bytes: bytes.unwrap_or(0), place, context: None };
    request.serve_for_graph(|| call!(BELOW.cuGraphAddMemAllocNode(out, graph, dependencies, count, parameters)))
}

unsafe extern "system" fn cuMemCreate(
    out: *mut u64,
    bytes: usize,
    properties: *const CUmemAllocationProp,
    flags: u64,
) -> CUresult {
    let place = given(properties).map(|properties| place_of(properties.location));
    let request = Request { call: "cuMemCreate", bytes: bytes.widen(), place, context: None };
    request.serve(Key::Physical, out, || call!(BELOW.cuMemCreate(out, bytes, properties, flags)))
}

unsafe extern "system" fn cuMemRelease(handle: u64) -> CUresult {
    freeing(Key::Physical(handle), || call!(BELOW.cuMemRelease(handle)))
}

/// Does `note` if the call has succeeded.
fn then(result: CUresult, note: impl FnOnce()) -> CUresult {
    if result == CUDA_SUCCESS {
        note();
    }
    result
}

unsafe extern "system" fn cuMemRetainAllocationHandle(out: *mut u64, address: *mut c_void) -> CUresult {
    then(call!(BELOW.cuMemRetainAllocationHandle(out, address)), || ledger::hold(Key::Physical(written(out)), None))
}

unsafe extern "system" fn cuMemMap(address: u64, bytes: usize, offset: usize, handle: u64, flags: u64) -> CUresult {
    let result = call!(BELOW.cuMemMap(address, bytes, offset, handle, flags));
    then(result, || ledger::hold(Key::Physical(handle), Some(address)))
}

unsafe extern "system" fn cuMemUnmap(address: u64, bytes: usize) -> CUresult {
    then(call!(BELOW.cuMemUnmap(address, bytes)), || ledger::unmap(address, bytes.widen()))
}
