//! The address space that all contexts share.
//!
//! One table says what lies at every address that CUDA knows of, whichever call put it there. An entry owns its memory,
//! so removing it frees it, and that happens only once no pending work can use it.
//!
//! Locks are taken in this order: the chosen pools, the list of pools, the table, then one pool or physical memory. None
//! is held across a wait.

mod allocation;
pub mod array;
mod block;
pub mod copy;
pub mod fill;
mod host;
mod ipc;
mod lent;
mod location;
pub mod managed;
pub mod pointer;
pub mod pool;
mod range_map;
#[cfg(test)]
mod tests;
pub mod virtual_memory;

use std::collections::BTreeMap;
use std::sync::Arc;

use cuda_types::*;
use parking_lot::RwLock;
use rustc_hash::{FxHashMap, FxHashSet};
use understudy_backend::{Address, Backend, DeviceId, IpcHandle, Placement};

use crate::context::{Api, ContextId};
use crate::{Context, Driver, Error, Result, check, require};
use allocation::{Allocation, Kind, Owner};
use block::{Block, Store};
use host::Registration;
pub use lent::{GlobalBlock, GraphBlock};
pub use location::Location;
use range_map::RangeMap;

/// What the pitch of a pitched allocation is a multiple of, as on NVIDIA's devices.
const PITCH_ALIGNMENT: u64 = 512;

pub struct Memory {
    store: Store,
    table: RwLock<Table>,
    pools: pool::Pools,
}

#[derive(Default)]
struct Table {
    allocations: RangeMap<Box<Allocation>>,
    /// The start and size of each range from `cuMemAddressReserve`. What is mapped in it is among the allocations.
    reservations: BTreeMap<Address, u64>,
    /// Where each handle from another process is open.
    imports: FxHashMap<IpcHandle, Address>,
    /// The handles that this process has made.
    exports: FxHashSet<IpcHandle>,
    last_id: u64,
}

impl Table {
    #[inline(always)]
    fn insert(&mut self, address: Address, bytes: u64, owner: Owner, kind: Kind) -> Address {
        self.last_id += 1;
        if let Some(sanitizer) = check::checking() {
            sanitizer.allocated(address..address + bytes, kind.sort());
        }
        let allocation = Box::new(Allocation { address, bytes, id: self.last_id, owner, sync_memops: false, kind });
        self.allocations.insert(address..address + bytes, allocation);
        address
    }

    fn find(&self, address: Address) -> Result<&Allocation> {
        self.allocations.get(address).map(Box::as_ref).ok_or_else(|| unknown(address))
    }

    fn find_mut(&mut self, address: Address) -> Result<&mut Allocation> {
        self.allocations.get_mut(address).map(Box::as_mut).ok_or_else(|| unknown(address))
    }

    /// Removes the allocation that starts at `address`, if `may_go` agrees.
    #[inline]
    fn remove(&mut self, address: Address, may_go: impl Fn(Option<&Allocation>) -> Result) -> Result<Box<Allocation>> {
        let Some(allocation) = self.allocations.remove_if(address, |allocation| may_go(Some(allocation)).is_ok())
        else {
            return may_go(self.find(address).ok()).and_then(|()| Err(unknown(address)));
        };
        match &allocation.kind {
            Kind::Imported(import) => _ = self.imports.remove(&import.handle),
            Kind::Registered(Registration { on_device, .. }) if *on_device != address => {
                self.allocations.remove_if(*on_device, |_| true);
            }
            _ => {}
        }
        Ok(allocation)
    }
}

#[cold]
fn unknown(address: Address) -> Error {
    Error::invalid_value(format!("{address:#x} is not in memory that CUDA knows"))
}

/// Passes on why a free failed. If the pointer was at fault, that is a finding for `--check`.
#[cold]
fn refused_free(address: Address, error: Error) -> Error {
    if let Some(sanitizer) = check::checking().filter(|_| error.code() == CUDA_ERROR_INVALID_VALUE) {
        sanitizer.refused_free(address);
    }
    error
}

/// A check for [`Table::remove`]: the allocation starts at `address`, and is of a kind that the call frees.
fn starting_at(address: Address, is_freed: fn(&Kind) -> bool) -> impl Fn(Option<&Allocation>) -> Result {
    move |allocation| {
        let allocation = allocation.ok_or_else(|| unknown(address))?;
        require(allocation.address == address, "the pointer is not the start of its allocation")?;
        require(is_freed(&allocation.kind), "this kind of memory is not freed by this call")
    }
}

impl Memory {
    pub(crate) fn new(backend: Arc<dyn Backend>) -> Self {
        Self { store: Store::new(backend), table: RwLock::default(), pools: pool::Pools::default() }
    }

    /// `cuMemAlloc`.
    #[inline]
    pub fn allocate(&'static self, context: &Context, bytes: u64) -> Result<Address> {
        require(bytes != 0, "an allocation cannot be empty")?;
        check::allocation()?;
        let block = self.block(device_placement(context), bytes)?;
        Ok(self.table.write().insert(block.public_address(), bytes, Owner::of(context), Kind::Device(block)))
    }

    /// `cuMemAllocPitch`: the address and the pitch.
    pub fn allocate_pitched(&'static self, context: &Context, width: u64, height: u64) -> Result<(Address, u64)> {
        let pitch = width.checked_next_multiple_of(PITCH_ALIGNMENT).unwrap_or(u64::MAX);
        Ok((self.allocate(context, pitch.saturating_mul(height))?, pitch))
    }

    /// `cuMemFree`, which takes any context's memory and needs no context itself.
    #[inline]
    pub fn free(&self, driver: &Driver, address: Address) -> Result {
        if address == 0 {
            return Ok(());
        }
        match self.remove_when_unused(driver, address, starting_at(address, Kind::is_freeable)) {
            Ok(allocation) if allocation.kind.pool().is_none() => {}
            Ok(allocation) => self.recycle(*allocation, None),
            Err(error) => {
                let block = self.freeable_graph_block(address).ok_or_else(|| refused_free(address, error))?;
                driver.synchronize()?;
                block.set_live(false);
            }
        }
        Ok(())
    }

    /// `cuMemGetInfo`: the bytes that are free, and all that there are.
    pub fn info(&self, device: DeviceId) -> (u64, u64) {
        self.store.info(device)
    }

    /// Frees all that a context allocated. No work is pending.
    pub(crate) fn release_context(&self, context: ContextId) {
        let mut table = self.table.write();
        let is_its = |allocation: &&Allocation| allocation.owner.is(context) && !allocation.kind.is_lent();
        let owned = table.allocations.values().map(Box::as_ref).filter(is_its);
        let addresses: Vec<_> = owned.map(|allocation| allocation.address).collect();
        if let Some(sanitizer) = check::checking() {
            addresses.iter().for_each(|&address| sanitizer.abandoned(address));
        }
        let removed: Vec<_> = addresses.into_iter().map(|address| table.remove(address, |_| Ok(()))).collect();
        drop(table);
        drop(removed);
        self.synchronized();
    }

    /// Memory from the back end. Before giving up, it takes back what pools and pending frees are holding.
    #[inline(always)]
    fn block(&'static self, placement: Placement, bytes: u64) -> Result<Block> {
        self.store
            .block(placement, bytes)
            .or_else(|error| self.relieve_and_retry(error, || self.store.block(placement, bytes)))
    }

    /// Waits for pending work first, unless the call is going to be refused anyway.
    #[inline]
    fn remove_when_unused(
        &self,
        driver: &Driver,
        address: Address,
        may_go: impl Fn(Option<&Allocation>) -> Result,
    ) -> Result<Box<Allocation>> {
        if !driver.is_settled() {
            may_go(self.table.read().find(address).ok())?;
            driver.synchronize()?;
        }
        let allocation = self.table.write().remove(address, may_go)?;
        check::checking().into_iter().for_each(|sanitizer| sanitizer.freed(address));
        Ok(allocation)
    }
}

#[inline]
fn device_placement(context: &Context) -> Placement {
    if context.api() == Api::V3010 {
        Placement::Low(context.device_id())
    } else {
        Placement::Device(context.device_id())
    }
}

/// `feature` is a field of the device's features.
pub(crate) fn needs(feature: bool, name: &'static str) -> Result {
    if feature { Ok(()) } else { Err(Error::new(CUDA_ERROR_NOT_SUPPORTED, format!("the device has no {name}")).loud()) }
}
