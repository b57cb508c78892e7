//! What an allocation node does.
//!
//! The node's address is fixed when it is made, so its memory is set aside then and stays with it. Launching the node
//! only makes that memory live; freeing makes it dead.

use std::sync::Arc;

use cuda_types::*;
use understudy_backend::{Address, DeviceId};

use crate::memory::{GraphBuffer, Location};
use crate::{Driver, Result, require};

pub struct GraphAllocation {
    buffer: Arc<GraphBuffer>,
    bytes: u64,
    device: DeviceId,
    access: Vec<CUmemAccessDesc>,
}

impl GraphAllocation {
    pub fn new(driver: &'static Driver, device: DeviceId, bytes: u64, access: &[CUmemAccessDesc]) -> Result<Arc<Self>> {
        require(bytes > 0, "an allocation cannot be empty")?;
        let buffer = driver.memory.graph_buffer(device, bytes)?;
        let grants = access.iter().filter(|grant| grant.flags != CU_MEM_ACCESS_FLAGS_PROT_NONE);
        for peer in grants.filter_map(|grant| Location::parse(driver.devices(), &grant.location).ok()?.device()) {
            driver.devices()[peer.index()].grant_access_to(device);
        }
        driver.memory.graph_usage(device).add(&buffer, bytes);
        Ok(Arc::new(Self { buffer, bytes, device, access: access.into() }))
    }

    pub fn address(&self) -> Address {
        self.buffer.address()
    }

    pub(crate) fn buffer(&self) -> &Arc<GraphBuffer> {
        &self.buffer
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn device(&self) -> DeviceId {
        self.device
    }

    /// Its array of accesses lives as long as the node.
    pub fn describe(&self) -> CUDA_MEM_ALLOC_NODE_PARAMS_v2 {
        let location = Location::Device(self.device).to_cuda();
        CUDA_MEM_ALLOC_NODE_PARAMS_v2 {
            poolProps: CUmemPoolProps { allocType: CU_MEM_ALLOCATION_TYPE_PINNED, location, ..Default::default() },
            accessDescs: if self.access.is_empty() { std::ptr::null() } else { self.access.as_ptr() },
            accessDescCount: self.access.len(),
            bytesize: self.bytes as usize,
            dptr: self.address(),
        }
    }
}
