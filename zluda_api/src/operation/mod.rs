//! Work for a stream, as data. The same value is submitted at once or kept as a graph's node.
//!
//! Each variant that names memory wraps a type with private fields, whose constructors validate the addresses. So
//! [`Stream::submit`](crate::Stream::submit) can be safe. As in CUDA, it is then up to the program not to free that
//! memory while the operation can still be launched. A kernel's arguments are opaque bytes: what a kernel may
//! touch is the back end's to enforce.
//!
//! A new kind of work is a variant here, its commands in `Stream::issue`, and its node's type in
//! [`Operation::node_type`].

mod allocation;
mod bounds;
mod mem_ops;
pub mod memcpy;
mod memset;

use std::sync::Arc;

use cuda_types::*;
use understudy_backend::Address;

use crate::launch::KernelLaunch;
use crate::memory::GraphBuffer;
use crate::{Driver, Error, Event, HostFunction, Live, Result};
pub use allocation::GraphAllocation;
pub use mem_ops::MemOpBatch;
pub use memcpy::MemcpyOperation;
pub use memset::{MemsetOperation, MemsetRequest};

#[derive(Clone)]
pub enum Operation {
    Kernel(KernelLaunch),
    Memcpy(MemcpyOperation),
    Memset(MemsetOperation),
    MemOps(MemOpBatch),
    Host(HostFunction),
    Record(Live<Event>),
    Wait(Live<Event>),
    Allocate(Arc<GraphAllocation>),
    Free(Arc<GraphBuffer>),
}

impl Operation {
    /// Frees the allocation node's memory that holds `address`.
    pub fn free(driver: &Driver, address: Address) -> Result<Self> {
        let buffer = driver.memory.find_graph_buffer(address);
        buffer.map(Self::Free).ok_or_else(|| Error::invalid_value("a graph can free only what a graph allocates"))
    }

    pub fn node_type(&self) -> CUgraphNodeType {
        match self {
            Self::Kernel(_) => CU_GRAPH_NODE_TYPE_KERNEL,
            Self::Memcpy(_) => CU_GRAPH_NODE_TYPE_MEMCPY,
            Self::Memset(_) => CU_GRAPH_NODE_TYPE_MEMSET,
            Self::MemOps(_) => CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
            Self::Host(_) => CU_GRAPH_NODE_TYPE_HOST,
            Self::Record(_) => CU_GRAPH_NODE_TYPE_EVENT_RECORD,
            Self::Wait(_) => CU_GRAPH_NODE_TYPE_WAIT_EVENT,
            Self::Allocate(_) => CU_GRAPH_NODE_TYPE_MEM_ALLOC,
            Self::Free(_) => CU_GRAPH_NODE_TYPE_MEM_FREE,
        }
    }

    /// Whether it may wait for something outside its stream or graph.
    pub(crate) fn may_block(&self) -> bool {
        match self {
            Self::Wait(_) => true,
            Self::MemOps(batch) => batch.waits(),
            _ => false,
        }
    }

    /// Whether a recapture counts the two as having the same parameters.
    pub(crate) fn has_same_parameters(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Kernel(one), Self::Kernel(other)) => one == other,
            (Self::Memcpy(one), Self::Memcpy(other)) => one == other,
            (Self::Memset(one), Self::Memset(other)) => one == other,
            (Self::MemOps(one), Self::MemOps(other)) => one == other,
            (Self::Host(one), Self::Host(other)) => one == other,
            (Self::Record(one), Self::Record(other)) | (Self::Wait(one), Self::Wait(other)) => one == other,
            (Self::Allocate(one), Self::Allocate(other)) => one.bytes() == other.bytes(),
            (Self::Free(one), Self::Free(other)) => one.address() == other.address(),
            _ => false,
        }
    }
}

/// The operations that a call without a stream can ask for. They are borrowed, since moving one into an [`Operation`]
/// would add a fifth to the time of a small copy.
#[derive(Clone, Copy)]
pub enum SynchronousOperation<'a> {
    Memcpy(&'a MemcpyOperation),
    Memset(&'a MemsetOperation),
}
