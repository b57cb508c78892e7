//! Memory from the back end, and the budget that it is charged to. Both go back when their owner is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_types::*;
use understudy_backend::{Address, Backend, DeviceId, Placement};

use crate::{Error, Result, check};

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

    pub fn charge(&'static self, device: DeviceId, bytes: u64) -> Result<Charge> {
        self.take(device, bytes).map(|()| Charge { store: self, device, bytes })
    }

    #[inline(always)]
    pub fn block(&'static self, placement: Placement, bytes: u64) -> Result<Block> {
        let payer = payer(placement);
        payer.map_or(Ok(()), |device| self.take(device, bytes))?;
        let address = match check::checking() {
            None => self.backend.memory().allocate(placement, bytes),
            Some(sanitizer) => (self.backend.memory().allocate(placement, sanitizer.padded(bytes)))
                .inspect(|&address| sanitizer.regions.add_block(address..address + sanitizer.padded(bytes))),
        };
        let address = address.inspect_err(|_| payer.into_iter().for_each(|device| self.refund(device, bytes)))?;
        Ok(Block { store: self, placement, address, bytes })
    }

    #[inline]
    fn take(&self, device: DeviceId, bytes: u64) -> Result {
        let left = |free: u64| free.checked_sub(bytes.checked_next_multiple_of(UNIT)?);
        let taken = self.budgets[device.index()].free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, left);
        taken.map(drop).map_err(|_| out_of_memory())
    }

    #[inline]
    fn refund(&self, device: DeviceId, bytes: u64) {
        self.budgets[device.index()].free.fetch_add(bytes.next_multiple_of(UNIT), Ordering::Relaxed);
    }
}

/// Host memory is charged to no device. Nor is managed memory, which CUDA lets a program oversubscribe.
#[inline]
fn payer(placement: Placement) -> Option<DeviceId> {
    match placement {
        Placement::Device(device) | Placement::Low(device) => Some(device),
        Placement::Pinned | Placement::LowPinned | Placement::Managed => None,
    }
}

/// A part of a budget, for memory that is not a [`Block`].
pub struct Charge {
    store: &'static Store,
    device: DeviceId,
    bytes: u64,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.store.refund(self.device, self.bytes);
    }
}

/// Its owner must not drop it while pending work uses it.
pub struct Block {
    store: &'static Store,
    placement: Placement,
    address: Address,
    bytes: u64,
}

impl Block {
    pub fn address(&self) -> Address {
        self.address
    }

    /// The address by which the program is to know it.
    #[inline]
    pub fn public_address(&self) -> Address {
        check::disguise(self.placement, self.address)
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
        let Self { store, placement, address, bytes } = *self;
        // SAFETY: this is the one owner of the allocation, and is dropped only when no work uses it.
        let free = move |bytes| unsafe { store.backend.memory().free(placement, address, bytes) };
        match check::checking().map(|sanitizer| (sanitizer, sanitizer.padded(bytes))) {
            None => free(bytes),
            Some((sanitizer, bytes)) => {
                sanitizer.regions.retire_block(address..address + bytes, Box::new(move || free(bytes)))
            }
        }
        if let Some(device) = payer(self.placement) {
            self.store.refund(device, self.bytes);
        }
    }
}
