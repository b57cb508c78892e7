//! Memory that the program can use but that belongs to something else: a module's variables and a graph's allocations.

use std::sync::Arc;

use parking_lot::Mutex;
use understudy_backend::{Address, DeviceId, Placement};

use super::allocation::{Kind, Owner};
use super::block::{Block, UNIT, out_of_memory};
use super::managed::Advice;
use super::{Memory, device_placement};
use crate::{Context, Result};

/// One variable of a module. It must not be dropped while pending work uses it.
pub struct GlobalBlock {
    memory: &'static Memory,
    address: Address,
    _block: Block,
}

impl GlobalBlock {
    pub fn address(&self) -> Address {
        self.address
    }
}

impl Drop for GlobalBlock {
    fn drop(&mut self) {
        self.memory.table.write().allocations.remove(self.address);
    }
}

/// The memory of a graph's allocation node. It keeps its address for as long as anything holds it, and holds itself
/// while it is live: from the launch that allocates it to whatever frees it.
pub struct GraphBlock {
    storage: GlobalBlock,
    itself: Mutex<Option<Arc<Self>>>,
}

impl GraphBlock {
    pub fn address(&self) -> Address {
        self.storage.address
    }

    pub fn is_live(&self) -> bool {
        self.itself.lock().is_some()
    }

    pub fn set_live(self: &Arc<Self>, live: bool) {
        *self.itself.lock() = live.then(|| Arc::clone(self));
    }
}

impl Memory {
    /// Memory for a module's variable, with arbitrary contents. `alignment` is a power of two. A library's
    /// managed variables have no context.
    pub fn allocate_global(
        &'static self,
        context: Option<&Context>,
        bytes: u64,
        alignment: u64,
        managed: bool,
    ) -> Result<GlobalBlock> {
        let owner = context.map_or(Owner::device(DeviceId(0)), Owner::of);
        let placement = context.filter(|_| !managed).map_or(Placement::Managed, device_placement);
        let bytes = bytes.max(1);
        let block =
            self.block(placement, bytes.checked_add(alignment.saturating_sub(UNIT)).ok_or_else(out_of_memory)?)?;
        let address = block.address().next_multiple_of(alignment.max(1));
        self.table.write().insert(address, bytes, owner, Kind::Global(managed.then(Advice::default)));
        Ok(GlobalBlock { memory: self, address, _block: block })
    }

    /// Memory for an allocation node. It starts out not live.
    pub fn graph_block(&'static self, device: DeviceId, bytes: u64) -> Result<Arc<GraphBlock>> {
        let block = self.block(Placement::Device(device), bytes.max(1))?;
        let (address, bytes) = (block.address(), block.bytes());
        let storage = GlobalBlock { memory: self, address, _block: block };
        let graph_block = Arc::new(GraphBlock { storage, itself: Mutex::new(None) });
        self.table.write().insert(address, bytes, Owner::device(device), Kind::Graph(Arc::downgrade(&graph_block)));
        Ok(graph_block)
    }

    /// The graph's allocation that holds `address`, live or not.
    pub fn find_graph_block(&self, address: Address) -> Option<Arc<GraphBlock>> {
        match &self.table.read().allocations.get(address)?.kind {
            Kind::Graph(block) => block.upgrade(),
            _ => None,
        }
    }

    /// The live allocation of a graph that starts at `address`.
    pub(super) fn freeable_graph_block(&self, address: Address) -> Option<Arc<GraphBlock>> {
        self.find_graph_block(address).filter(|block| block.address() == address && block.is_live())
    }
}
