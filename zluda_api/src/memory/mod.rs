//! The address space that all contexts share.
//!
//! One map says what lies at every address that CUDA knows of, whichever call put it there. An entry owns its memory,
//! so removing it frees it, and that happens only once no pending work can use it.
//!
//! This file and those that it imports hold the state, and know no context or stream. The calls that need one add their
//! methods in a file for each family: `linear`, `host`, `managed`, `ipc`, `pointer`, `virtual_memory` and `pool`.
//!
//! Locks are taken in this order: the selected pools, the list of pools, the map, then one pool or physical memory.
//! None is held across a wait.

mod address_map;
mod advice;
mod allocation;
pub mod array;
mod buffer;
mod graph_usage;
mod host;
mod ipc;
mod linear;
mod location;
mod managed;
mod non_owned;
mod physical;
pub mod pointer;
pub mod pool;
mod range_map;
#[cfg(test)]
mod tests;
pub mod virtual_memory;

use std::sync::Arc;

use cuda_types::*;
use parking_lot::{RwLock, RwLockReadGuard};
use understudy_backend::{Access, Address, Backend, DeviceId, Placement};

use crate::context::ContextId;
use crate::hooks::Hooks;
use crate::{Error, Result};
pub(crate) use address_map::AddressMap;
pub use address_map::ExpectedMemory;
use allocation::{Allocation, AllocationKind};
pub(crate) use allocation::{AllocationOwner, MemoryKind};
use buffer::{Allocator, Buffer};
pub use graph_usage::GraphMemoryUsage;
pub use location::Location;
pub use managed::Prefetch;
pub(crate) use non_owned::DriverBuffer;
pub use non_owned::GraphBuffer;
pub use physical::Physical;
use pool::PoolRegistry;

pub struct Memory {
    allocator: Allocator,
    address_map: RwLock<AddressMap>,
    pools: PoolRegistry,
    /// By device.
    graph_usage: Box<[GraphMemoryUsage]>,
}

impl Memory {
    pub(crate) fn new(backend: Arc<dyn Backend>, hooks: Hooks) -> Self {
        Self {
            graph_usage: backend.devices().iter().map(|_| GraphMemoryUsage::default()).collect(),
            address_map: RwLock::new(AddressMap::new(backend.memory().device_addresses(), hooks)),
            allocator: Allocator::new(backend, hooks),
            pools: PoolRegistry::default(),
        }
    }

    #[inline]
    fn hooks(&self) -> &Hooks {
        &self.allocator.hooks
    }

    #[inline]
    pub(crate) fn address_map(&self) -> RwLockReadGuard<'_, AddressMap> {
        self.address_map.read()
    }

    /// `cuMemGetInfo`: the bytes that are free, and all that there are.
    pub fn info(&self, device: DeviceId) -> (u64, u64) {
        self.allocator.info(device)
    }

    pub fn graph_usage(&self, device: DeviceId) -> &GraphMemoryUsage {
        &self.graph_usage[device.index()]
    }

    /// Checks that devices can use the `bytes` bytes at `address` in the given way.
    pub(crate) fn check_reachable(&self, address: Address, bytes: u64, access: Access) -> Result {
        self.address_map.read().validate_range(address, bytes, ExpectedMemory::Device, access).map(drop)
    }

    /// Where the host can read and write the `bytes` bytes at `address` in place, until they are freed. The caller orders
    /// its accesses against work in streams.
    pub fn map_for_host(&self, address: Address, bytes: u64) -> Result<Address> {
        self.check_reachable(address, bytes, Access::Read)?;
        Ok(self.allocator.backend.memory().map_for_host(address)?)
    }

    pub(crate) fn is_stream_ordered(&self, address: Address) -> bool {
        self.address_map.read().find(address).is_ok_and(|allocation| allocation.kind.is_stream_ordered())
    }

    /// What CUDA calls the memory at `address`. Memory that it does not know is the host's.
    pub(crate) fn memory_type(&self, address: Address) -> CUmemorytype {
        self.address_map
            .read()
            .find(address)
            .map_or(CU_MEMORYTYPE_HOST, |allocation| allocation.kind.memory_kind().into())
    }

    /// To be called when the program has synchronised with anything: pools then shrink to their thresholds.
    #[inline]
    pub fn synchronized(&self) {
        self.pools.shrink_to_thresholds();
    }

    /// Frees all that a context allocated. No work is pending.
    pub(crate) fn release_context(&self, context: ContextId) {
        let mut map = self.address_map.write();
        let is_owned =
            |allocation: &&Allocation| allocation.owner.is_context(context) && !allocation.kind.is_non_owned();
        let owned = map.allocations.values().map(Box::as_ref).filter(is_owned);
        let addresses: Vec<_> = owned.map(|allocation| allocation.address).collect();
        let mut removed = Vec::new();
        for address in addresses {
            self.hooks().abandoned(address);
            removed.push(map.remove(address, |_| Ok(())));
        }
        // The memory goes back to the back end outside the lock.
        drop(map);
        drop(removed);
        self.synchronized();
    }

    /// Memory from the back end. Before giving up, it takes back what pools and pending frees are holding.
    #[inline(always)]
    fn allocate_buffer(&'static self, placement: Placement, bytes: u64) -> Result<Buffer> {
        let attempt = || self.allocator.allocate_buffer(placement, bytes);
        attempt().or_else(|error| self.pools.reclaim_and_retry(error, attempt))
    }

    /// Passes on why a free failed. If the pointer was at fault, that is a finding for the sanitizer.
    #[cold]
    fn refused_free(&self, address: Address, error: Error) -> Error {
        if error.code() == CUDA_ERROR_INVALID_VALUE {
            self.hooks().free_refused(address);
        }
        error
    }

    /// Memory for an allocation node. It starts out not live.
    pub(crate) fn graph_buffer(&'static self, device: DeviceId, bytes: u64) -> Result<Arc<GraphBuffer>> {
        let buffer = self.allocate_buffer(Placement::Device(device), bytes.max(1))?;
        let address = buffer.address();
        let size = buffer.bytes();
        let graph_buffer = Arc::new(GraphBuffer::new(DriverBuffer::new(&self.address_map, address, buffer)));
        self.address_map.write().insert(
            address,
            size,
            AllocationOwner::device(device),
            AllocationKind::Graph(Arc::downgrade(&graph_buffer)),
        );
        Ok(graph_buffer)
    }

    /// The graph's allocation that holds `address`, live or not.
    pub(crate) fn find_graph_buffer(&self, address: Address) -> Option<Arc<GraphBuffer>> {
        match &self.address_map.read().allocations.get(address)?.kind {
            AllocationKind::Graph(buffer) => buffer.upgrade(),
            _ => None,
        }
    }

    /// The live allocation of a graph that starts at `address`.
    fn freeable_graph_buffer(&self, address: Address) -> Option<Arc<GraphBuffer>> {
        self.find_graph_buffer(address).filter(|buffer| buffer.address() == address && buffer.is_live())
    }
}
