//! Memory from the back end, and the budget that it is charged to. Both go back when their owner is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_types::*;
use understudy_backend::{Address, Backend, DeviceId, Placement};

use crate::{Error, Result};

/// What a device's memory is counted in.
pub const UNIT: u64 = 512;

pub struct Store {
    pub backend: Arc<dyn Backend>,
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

impl Store {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        let totals = backend.devices().iter().map(|device| device.memory_bytes);
        Self { budgets: totals.map(|total| Budget { total, free: AtomicU64::new(total) }).collect(), backend }
    }

    pub fn info(&self, device: DeviceId) -> (u64, u64) {
        let budget = &self.budgets[device.index()];
        (budget.free.load(Ordering::Relaxed), budget.total)
    }

    #[inline]
    pub fn charge(&'static self, device: DeviceId, bytes: u64) -> Result<Charge> {
        let budget = &self.budgets[device.index()];
        let bytes = bytes.checked_next_multiple_of(UNIT).ok_or_else(out_of_memory)?;
        let taken = budget.free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |free| free.checked_sub(bytes));
        taken.map(|_| Charge { budget, bytes }).map_err(|_| out_of_memory())
    }

    /// Host memory is charged to no device. Nor is managed memory, which CUDA lets a program oversubscribe.
    #[inline]
    pub fn block(&'static self, placement: Placement, bytes: u64) -> Result<Block> {
        let charge = match placement {
            Placement::Device(device) | Placement::Low(device) => Some(self.charge(device, bytes)?),
            Placement::Pinned | Placement::LowPinned | Placement::Managed => None,
        };
        let address = self.backend.memory().allocate(placement, bytes)?;
        Ok(Block { store: self, placement, address, bytes, _charge: charge })
    }
}

pub struct Charge {
    budget: &'static Budget,
    bytes: u64,
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.budget.free.fetch_add(self.bytes, Ordering::Relaxed);
    }
}

/// Its owner must not drop it while pending work uses it.
pub struct Block {
    store: &'static Store,
    placement: Placement,
    address: Address,
    bytes: u64,
    _charge: Option<Charge>,
}

impl Block {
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

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the one owner of the allocation, and is dropped only when no work uses it.
        unsafe { self.store.backend.memory().free(self.placement, self.address, self.bytes) }
    }
}
