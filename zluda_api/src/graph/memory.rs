//! Allocation and free nodes, and the figures that a device keeps about them.
//!
//! An allocation node's address is fixed when the node is made, so its memory is set aside then and stays with it.
//! Launching the node only makes that memory live; freeing makes it dead.

use std::sync::{Arc, Weak};

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::Address;

use super::Operation;
use crate::memory::GraphBlock;
use crate::{Device, Driver, Error, Result, Stream, require};

pub struct Allocation {
    pub(super) block: Arc<GraphBlock>,
    pub(super) bytes: u64,
    device: &'static Device,
    access: Vec<CUmemAccessDesc>,
}

impl Allocation {
    pub fn new(device: &'static Device, bytes: u64, access: &[CUmemAccessDesc]) -> Result<Arc<Self>> {
        require(bytes > 0, "an allocation cannot be empty")?;
        let block = device.driver().memory.graph_block(device.id(), bytes)?;
        device.graph_memory.add(&block, bytes);
        Ok(Arc::new(Self { block, bytes, device, access: access.into() }))
    }

    pub fn address(&self) -> Address {
        self.block.address()
    }

    /// Its array of accesses lives as long as the node.
    pub fn describe(&self) -> CUDA_MEM_ALLOC_NODE_PARAMS_v2 {
        let location = CUmemLocation {
            type_: CU_MEM_LOCATION_TYPE_DEVICE,
            inner: CUmemLocation_v1_inner { id: self.device.ordinal() },
        };
        CUDA_MEM_ALLOC_NODE_PARAMS_v2 {
            poolProps: CUmemPoolProps { allocType: CU_MEM_ALLOCATION_TYPE_PINNED, location, ..Default::default() },
            accessDescs: if self.access.is_empty() { std::ptr::null() } else { self.access.as_ptr() },
            accessDescCount: self.access.len(),
            bytesize: self.bytes as usize,
            dptr: self.address(),
        }
    }
}

impl Operation {
    pub fn free(driver: &Driver, address: Address) -> Result<Self> {
        let block = driver.memory.find_graph_block(address);
        block.map(Self::Free).ok_or_else(|| Error::invalid_value("a graph can free only what a graph allocates"))
    }
}

impl Stream {
    /// `cuMemAllocAsync` during a capture.
    pub fn capture_allocation(&self, device: &'static Device, bytes: u64) -> Result<Address> {
        let node = self.driver().captures.add(self, Operation::Allocate(Allocation::new(device, bytes, &[])?))?;
        // A recapture keeps the allocation that the node already had.
        match node.operation()? {
            Operation::Allocate(allocation) => Ok(allocation.address()),
            _ => Err(Error::new(CUDA_ERROR_ILLEGAL_STATE, "the node changed while it was captured")),
        }
    }

    /// `cuMemFreeAsync` during a capture.
    pub fn capture_free(&self, address: Address) -> Result {
        self.capture(Operation::free(self.driver(), address)?)
    }
}

#[derive(Default)]
pub struct GraphMemory(Mutex<Usage>);

#[derive(Default)]
struct Usage {
    blocks: Vec<(Weak<GraphBlock>, u64)>,
    used_high: u64,
    reserved_high: u64,
}

impl Usage {
    fn total(&self, counts: impl Fn(&GraphBlock) -> bool) -> u64 {
        self.blocks.iter().filter(|(block, _)| block.upgrade().is_some_and(|block| counts(&block))).map(|it| it.1).sum()
    }
}

impl GraphMemory {
    fn add(&self, block: &Arc<GraphBlock>, bytes: u64) {
        let mut usage = self.0.lock();
        usage.blocks.retain(|(block, _)| block.strong_count() > 0);
        usage.blocks.push((Arc::downgrade(block), bytes));
        usage.reserved_high = usage.reserved_high.max(usage.blocks.iter().map(|it| it.1).sum());
    }

    pub(super) fn note_launch(&self, allocations: &[Arc<Allocation>]) {
        let here = allocations.iter().filter(|allocation| std::ptr::eq(&allocation.device.graph_memory, self));
        let mut usage = self.0.lock();
        let used = usage.total(GraphBlock::is_live) + here.map(|allocation| allocation.bytes).sum::<u64>();
        usage.used_high = usage.used_high.max(used);
    }

    pub fn figure(&self, attribute: CUgraphMem_attribute) -> Result<u64> {
        let usage = self.0.lock();
        match attribute {
            CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT => Ok(usage.total(GraphBlock::is_live)),
            CU_GRAPH_MEM_ATTR_USED_MEM_HIGH => Ok(usage.used_high),
            CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT => Ok(usage.total(|_| true)),
            CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH => Ok(usage.reserved_high),
            _ => Err(Error::invalid_value("unknown attribute")),
        }
    }

    /// Brings a high mark down to the present figure.
    pub fn reset(&self, attribute: CUgraphMem_attribute) -> Result {
        let mut usage = self.0.lock();
        match attribute {
            CU_GRAPH_MEM_ATTR_USED_MEM_HIGH => usage.used_high = usage.total(GraphBlock::is_live),
            CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH => usage.reserved_high = usage.total(|_| true),
            _ => return Err(Error::invalid_value("only a high mark can be reset")),
        }
        Ok(())
    }
}
