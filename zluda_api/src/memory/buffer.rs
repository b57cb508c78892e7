//! Memory from the back end, and the budget that it is charged to. Both go back when their owner is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_types::*;
use understudy_backend::{Address, Backend, DeviceId, Placement};

use crate::hooks::Hooks;
use crate::{Error, Result};

/// What a device's memory is counted in.
pub const ALLOCATION_UNIT: u64 = 512;

/// Gets memory from the back end, within each device's budget.
pub(crate) struct Allocator {
    pub backend: Arc<dyn Backend>,
    pub hooks: Hooks,
    budgets: Box<[Budget]>,
}

struct Budget {
    total: u64,
    free: AtomicU64,
}

#[cold]
pub fn out_of_memory() -> Error {
    Error::new(CUDA_ERROR_OUT_OF_MEMORY, "out of device memory")
}

impl Allocator {
    pub fn new(backend: Arc<dyn Backend>, hooks: Hooks) -> Self {
        let totals = backend.devices().iter().map(|device| device.memory_bytes);
        Self { budgets: totals.map(|total| Budget { total, free: AtomicU64::new(total) }).collect(), backend, hooks }
    }

    /// The bytes that are free, and all that there are.
    pub fn info(&self, device: DeviceId) -> (u64, u64) {
        let budget = &self.budgets[device.index()];
        (budget.free.load(Ordering::Relaxed), budget.total)
    }

    pub fn charge(&'static self, device: DeviceId, bytes: u64) -> Result<Charge> {
        self.take(device, bytes)?;
        Ok(Charge { allocator: self, device, bytes })
    }

    #[inline(always)]
    pub fn allocate_buffer(&'static self, placement: Placement, bytes: u64) -> Result<Buffer> {
        let device = charged_device(placement);
        if let Some(device) = device {
            self.take(device, bytes)?;
        }
        match self.hooks.allocate_buffer(bytes, |bytes| self.backend.memory().allocate(placement, bytes)) {
            Ok(address) => Ok(Buffer { allocator: self, placement, address, bytes }),
            Err(error) => {
                if let Some(device) = device {
                    self.refund(device, bytes);
                }
                Err(error.into())
            }
        }
    }

    #[inline]
    fn take(&self, device: DeviceId, bytes: u64) -> Result {
        let left = |free: u64| free.checked_sub(bytes.checked_next_multiple_of(ALLOCATION_UNIT)?);
        let taken = self.budgets[device.index()].free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, left);
        taken.map(drop).map_err(|_| out_of_memory())
    }

    #[inline]
    fn refund(&self, device: DeviceId, bytes: u64) {
        self.budgets[device.index()].free.fetch_add(bytes.next_multiple_of(ALLOCATION_UNIT), Ordering::Relaxed);
    }
}

/// Host memory is charged to no device. Nor is managed memory, which CUDA lets a program oversubscribe.
#[inline]
fn charged_device(placement: Placement) -> Option<DeviceId> {
    match placement {
        Placement::Device(device) | Placement::DriverData(device) | Placement::Low(device) => Some(device),
        Placement::Pinned | Placement::LowPinned | Placement::Managed => None,
    }
}

/// A part of a budget, for memory that is not a [`Buffer`].
pub struct Charge {
    allocator: &'static Allocator,
    device: DeviceId,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.allocator.refund(self.device, self.bytes);
    }
}

/// One allocation of the back end's. Its owner must not drop it while pending work uses it.
pub struct Buffer {
    allocator: &'static Allocator,
    placement: Placement,
    address: Address,
    bytes: u64,
}

impl Buffer {
    pub fn address(&self) -> Address {
        self.address
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn placement(&self) -> Placement {
        self.placement
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        let Self { allocator, placement, address, bytes } = *self;
        // SAFETY: this is the one owner of the allocation, and is dropped only when no work uses it.
        let free = move |bytes| unsafe { allocator.backend.memory().free(placement, address, bytes) };
        allocator.hooks.free_buffer(address, bytes, free);
        if let Some(device) = charged_device(self.placement) {
            self.allocator.refund(device, self.bytes);
        }
    }
}
