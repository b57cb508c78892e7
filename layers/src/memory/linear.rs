//! Enters linear memory in the ledger: device, pitched, managed and pinned.

use cuda_types::*;

use super::ledger::{AllocationKey, MemoryLocation, freeing};
use super::request::{Allocated, AllocationRequest};
use crate::api::{Api, Below, interceptors, replace};
use crate::pointers::{ToU64, read_output};

static BELOW: Below = Below::new();

/// What NVIDIA's driver rounds a row up to. The true pitch is entered afterwards.
const PITCH_ALIGNMENT: u64 = 512;

pub fn install(api: &mut Api) {
    BELOW.set(api);
    replace!(api: cuMemAlloc cuMemAlloc_v2 cuMemAllocPitch cuMemAllocPitch_v2 cuMemAllocManaged cuMemFree cuMemFree_v2);
    replace!(api: cuMemAllocHost cuMemAllocHost_v2 cuMemHostAlloc cuMemFreeHost);
}

/// NVIDIA's driver gives a null address with `CUDA_ERROR_OUT_OF_MEMORY`, so the budget does too.
///
/// # Safety
/// `out` is null or valid for writes.
unsafe fn clear_if_out_of_memory<T: Default>(out: *mut T, result: CUresult) -> CUresult {
    if result == CUDA_ERROR_OUT_OF_MEMORY && !out.is_null() {
        // SAFETY: `out` is not null, and so valid for writes.
        unsafe { out.write(T::default()) };
    }
    result
}

/// The entry points that exist with 32-bit and with 64-bit addresses and sizes.
macro_rules! for_width {
    ($address:ty, $size:ty: $alloc:ident $alloc_pitch:ident $alloc_host:ident $free:ident) => {
        interceptors! { BELOW;
            fn $alloc(out: *mut $address, bytes: $size) |forward| {
                let request = AllocationRequest::on_device("cuMemAlloc", bytes);
                // SAFETY: `out` is the forwarded call's output parameter.
                unsafe { clear_if_out_of_memory(out, request.serve(AllocationKey::Address, out, forward)) }
            }

            fn $alloc_pitch(
                out: *mut $address,
                pitch: *mut $size,
                width: $size,
                height: $size,
                element_bytes: u32,
            ) |forward| {
                let row_bytes = width.to_u64().div_ceil(PITCH_ALIGNMENT).saturating_mul(PITCH_ALIGNMENT);
                let expected_bytes = row_bytes.saturating_mul(height.to_u64());
                let request = AllocationRequest::on_device("cuMemAllocPitch", expected_bytes);
                // SAFETY: `out` and `pitch` are the forwarded call's output parameters, read only if it succeeds.
                unsafe {
                    let result = request.serve_with(forward, || {
                        let bytes = read_output(pitch).saturating_mul(height.to_u64());
                        Some(Allocated { key: AllocationKey::Address(read_output(out)), bytes })
                    });
                    clear_if_out_of_memory(out, result)
                }
            }

            fn $alloc_host(out: *mut *mut c_void, bytes: $size) |forward| {
                let request = AllocationRequest::in_context("cuMemAllocHost", Some(MemoryLocation::Pinned), bytes);
                // SAFETY: `out` is the forwarded call's output parameter.
                unsafe { request.serve(AllocationKey::Address, out, forward) }
            }

            fn $free(address: $address) |forward| {
                freeing(AllocationKey::Address(address.to_u64()), forward)
            }
        }
    };
}

for_width!(u32, u32: cuMemAlloc cuMemAllocPitch cuMemAllocHost cuMemFree);
for_width!(u64, usize: cuMemAlloc_v2 cuMemAllocPitch_v2 cuMemAllocHost_v2 cuMemFree_v2);

interceptors! { BELOW;
    fn cuMemAllocManaged(out: *mut u64, bytes: usize, flags: u32) |forward| {
        let request = AllocationRequest::in_context("cuMemAllocManaged", Some(MemoryLocation::Managed), bytes);
        // SAFETY: `out` is the forwarded call's output parameter.
        unsafe { request.serve(AllocationKey::Address, out, forward) }
    }

    fn cuMemHostAlloc(out: *mut *mut c_void, bytes: usize, flags: u32) |forward| {
        let request = AllocationRequest::in_context("cuMemHostAlloc", Some(MemoryLocation::Pinned), bytes);
        // SAFETY: `out` is the forwarded call's output parameter.
        unsafe { request.serve(AllocationKey::Address, out, forward) }
    }

    fn cuMemFreeHost(address: *mut c_void) |forward| {
        freeing(AllocationKey::Address(address.to_u64()), forward)
    }
}
