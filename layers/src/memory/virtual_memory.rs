//! Enters the physical memory of `cuMemCreate` in the ledger, where it stays while it has a handle or a mapping.

use cuda_types::*;

use super::ledger::{self, AllocationKey, freeing};
use super::request::AllocationRequest;
use crate::api::{Api, Below, interceptors, replace};
use crate::pointers::{self, ToU64, read_output};

static BELOW: Below = Below::new();

pub fn install(api: &mut Api) {
    BELOW.set(api);
    replace!(api: cuMemCreate cuMemRelease cuMemRetainAllocationHandle cuMemMap cuMemUnmap);
}

interceptors! { BELOW;
    fn cuMemCreate(out: *mut u64, bytes: usize, properties: *const CUmemAllocationProp, flags: u64) |forward| {
        // SAFETY: the entry point takes null or a pointer to the properties.
        let location = unsafe { pointers::read(properties) }.map(|properties| properties.location.into());
        let request = AllocationRequest { entry_point: "cuMemCreate", bytes: bytes.to_u64(), location, owner: None };
        // SAFETY: `out` is the forwarded call's output parameter.
        unsafe { request.serve(AllocationKey::Physical, out, forward) }
    }

    fn cuMemRelease(handle: u64) |forward| {
        freeing(AllocationKey::Physical(handle), forward)
    }

    fn cuMemRetainAllocationHandle(out: *mut u64, address: *mut c_void) |forward| {
        let result = forward();
        if result == CUDA_SUCCESS {
            // SAFETY: the call has succeeded, and `out` is its output parameter.
            ledger::retain(AllocationKey::Physical(unsafe { read_output(out) }), None);
        }
        result
    }

    fn cuMemMap(address: u64, bytes: usize, offset: usize, handle: u64, flags: u64) |forward| {
        let result = forward();
        if result == CUDA_SUCCESS {
            ledger::retain(AllocationKey::Physical(handle), Some(address));
        }
        result
    }

    fn cuMemUnmap(address: u64, bytes: usize) |forward| {
        let result = forward();
        if result == CUDA_SUCCESS {
            ledger::unmap(address, bytes.to_u64());
        }
        result
    }
}
