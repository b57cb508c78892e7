//! What every call that allocates goes through: the budget before it, and the ledger after it.

use cuda_types::*;

use super::ledger::{AllocationKey, MemoryLocation, Reservation};
use crate::config::config;
use crate::contexts::registry;
use crate::pointers::{ToU64, read_output};
use crate::{driver, leaks};

/// An allocation that the program wants.
pub struct AllocationRequest {
    /// The base name of the entry point.
    pub entry_point: &'static str,
    pub bytes: u64,
    /// Unknown when the call is bound to fail.
    pub location: Option<MemoryLocation>,
    /// The context whose destruction frees the memory, if any.
    pub owner: Option<CUcontext>,
}

/// What a successful call has allocated.
pub struct Allocated {
    pub key: AllocationKey,
    pub bytes: u64,
}

impl AllocationRequest {
    /// Memory that goes with the current context.
    pub fn in_context(entry_point: &'static str, location: Option<MemoryLocation>, bytes: impl ToU64) -> Self {
        Self { entry_point, bytes: bytes.to_u64(), location, owner: registry::current_owner() }
    }

    /// Memory of the current context's device.
    pub fn on_device(entry_point: &'static str, bytes: impl ToU64) -> Self {
        Self::in_context(entry_point, driver::current_device().map(MemoryLocation::Device), bytes)
    }

    /// Calls `allocate` if the budget allows. If that succeeds, enters what `allocated` then describes.
    pub fn serve_with(
        self,
        allocate: impl FnOnce() -> CUresult,
        allocated: impl FnOnce() -> Option<Allocated>,
    ) -> CUresult {
        let Some(location) = self.location else { return allocate() };
        let sanitizer = config().sanitizer;
        if sanitizer.is_some_and(|sanitizer| sanitizer.fails_allocation()) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        let Some(reservation) = Reservation::new(location, self.bytes) else {
            // What exceeds the real card too is left to the driver, which knows best what error that is.
            return if fits_real_device(location, self.bytes) { CUDA_ERROR_OUT_OF_MEMORY } else { allocate() };
        };
        let result = allocate();
        if result == CUDA_SUCCESS
            && let Some(Allocated { key, bytes }) = allocated()
            && bytes > 0
        {
            reservation.commit(key, bytes, self.entry_point, self.owner);
            if sanitizer.is_some()
                && let AllocationKey::Address(value) | AllocationKey::Array(value) = key
            {
                let size = understudy_sanitizer::count(bytes, "byte");
                leaks::created(value, &format!("an allocation of {size} in {location} memory"), self.owner);
            }
        }
        result
    }

    /// For a call that allocates just the requested size. `key` says what kind of value it writes through `out`.
    ///
    /// # Safety
    /// `out` is null, or `allocate` writes through it when it succeeds.
    pub unsafe fn serve(
        self,
        key: fn(u64) -> AllocationKey,
        out: *mut impl ToU64,
        allocate: impl FnOnce() -> CUresult,
    ) -> CUresult {
        let bytes = self.bytes;
        // SAFETY: `serve_with` calls this only after `allocate` has succeeded.
        self.serve_with(allocate, || Some(Allocated { key: key(unsafe { read_output(out) }), bytes }))
    }

    /// A graph's memory must fit, but comes and goes with the graph's launches, so it is not entered.
    pub fn serve_for_graph(self, allocate: impl FnOnce() -> CUresult) -> CUresult {
        self.serve_with(allocate, || None)
    }
}

fn fits_real_device(location: MemoryLocation, bytes: u64) -> bool {
    let MemoryLocation::Device(device) = location else { return false };
    driver::total_memory(device).is_some_and(|total| bytes <= total)
}

impl From<CUmemLocation> for MemoryLocation {
    fn from(location: CUmemLocation) -> Self {
        // SAFETY: any bits make an integer.
        let device = unsafe { location.inner.id };
        if location.type_ == CU_MEM_LOCATION_TYPE_DEVICE { Self::Device(device) } else { Self::Pinned }
    }
}
