//! Converts between a node's work and the C records that describe it.
//!
//! [`CUgraphNodeParams`] can describe every kind of node, so it is the one form that is read and written here. The
//! older records, one for each kind, are converted to and from it.

use cuda_types::*;
use understudy_backend::Pattern;
use zluda_api::graph::{Conditional, Graph, Node, NodeWork};
use zluda_api::launch::{Attributes, KernelLaunch};
use zluda_api::module::Function;
use zluda_api::operation::{GraphAllocation, MemOpBatch, MemcpyOperation, MemsetOperation, MemsetRequest};
use zluda_api::{Context, Error, Event, HostFunction, Live, LiveCheck, Operation, Result, require};

use crate::ApiCall;
use crate::from_cuda::slice;
use crate::launch::{geometry_of, read_arguments};

/// What becomes of the graph that a child node's record names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChildUse {
    /// The node gets it, or a clone of it, as the record says.
    Kept,
    /// Only its parameters are wanted.
    Read,
}

fn not_empty<T>(operation: Option<T>) -> Result<T> {
    operation.ok_or_else(|| Error::invalid_value("a node cannot have a size of zero"))
}

fn find_event(handle: CUevent) -> Result<Live<Event>> {
    LiveCheck::find(handle).map_err(|error| error.with_code(CUDA_ERROR_INVALID_VALUE))
}

impl ApiCall {
    /// The context that a record names, or else the current one.
    fn node_context(self, handle: CUcontext) -> Result<&'static Context> {
        if handle == CUcontext::NULL { self.context() } else { Context::find(handle)?.active() }
    }

    /// # Safety
    /// The member that the record's type names is initialised, and its pointers are as the API demands.
    pub(super) unsafe fn read_node(self, record: &CUgraphNodeParams, child: ChildUse) -> Result<NodeWork> {
        require(record.reserved0 == [0; 3] && record.reserved2 == 0, "a reserved field is not zero")?;
        let members = &record.inner;
        // SAFETY: each arm reads only the member that the type names, which is initialised and has valid pointers.
        let operation = unsafe {
            match record.type_ {
                CU_GRAPH_NODE_TYPE_EMPTY => return Ok(NodeWork::Empty),
                CU_GRAPH_NODE_TYPE_GRAPH => return read_child(&members.graph, child).map(NodeWork::Child),
                CU_GRAPH_NODE_TYPE_CONDITIONAL => {
                    let CUDA_CONDITIONAL_NODE_PARAMS { handle, type_, size, ctx, .. } = members.conditional;
                    return Conditional::new(self.node_context(ctx)?, handle, type_, size).map(NodeWork::Conditional);
                }
                CU_GRAPH_NODE_TYPE_KERNEL => self.read_kernel(&members.kernel)?,
                CU_GRAPH_NODE_TYPE_MEMCPY => self.read_memcpy(&members.memcpy)?,
                CU_GRAPH_NODE_TYPE_MEMSET => self.read_memset(&members.memset)?,
                CU_GRAPH_NODE_TYPE_HOST => Operation::Host(HostFunction::new(members.host.fn_, members.host.userData)?),
                CU_GRAPH_NODE_TYPE_EVENT_RECORD => Operation::Record(find_event(members.eventRecord.event)?),
                CU_GRAPH_NODE_TYPE_WAIT_EVENT => Operation::Wait(find_event(members.eventWait.event)?),
                CU_GRAPH_NODE_TYPE_MEM_ALLOC => self.read_allocation(&members.alloc)?,
                CU_GRAPH_NODE_TYPE_MEM_FREE => Operation::free(self.driver()?, members.free.dptr)?,
                CU_GRAPH_NODE_TYPE_BATCH_MEM_OP => {
                    let CUDA_BATCH_MEM_OP_NODE_PARAMS_v2 { ctx, count, paramArray, flags } = members.memOp;
                    let context = self.node_context(ctx)?;
                    Operation::MemOps(MemOpBatch::new(context, slice(paramArray, count as usize)?, flags)?)
                }
                CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL | CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT => {
                    return Err(Error::unsupported("a node for a graphics API's semaphores"));
                }
                _ => return Err(Error::invalid_value("unknown type of node")),
            }
        };
        Ok(operation.into())
    }

    /// # Safety
    /// The record's arguments are as for [`read_arguments`].
    unsafe fn read_kernel(self, record: &CUDA_KERNEL_NODE_PARAMS_v3) -> Result<Operation> {
        let handle = if record.func == CUfunction::NULL { CUfunction(record.kern.0) } else { record.func };
        let function = Function::resolve(handle, || self.node_context(record.ctx))?;
        // SAFETY: whichever of the two is not null holds this function's arguments.
        let parameters = unsafe { read_arguments(&function, record.kernelParams, record.extra) }?;
        KernelLaunch::new(function, geometry_of!(record), parameters, Attributes::default()).map(Operation::Kernel)
    }

    /// # Safety
    /// Any pageable memory that the record names is valid whenever the node is launched.
    unsafe fn read_memcpy(self, record: &CUDA_MEMCPY_NODE_PARAMS) -> Result<Operation> {
        require(record.flags == 0, "a copy node takes no flags")?;
        let context = self.node_context(record.copyCtx)?;
        // SAFETY: the operation becomes a node, and its pageable memory is valid at each launch.
        not_empty(unsafe { MemcpyOperation::for_node(context, &record.copyParams) }?).map(Operation::Memcpy)
    }

    fn read_memset(self, record: &CUDA_MEMSET_NODE_PARAMS_v2) -> Result<Operation> {
        let context = self.node_context(record.ctx)?;
        let pattern = match record.elementSize {
            1 => Pattern::U8(record.value as u8),
            2 => Pattern::U16(record.value as u16),
            4 => Pattern::U32(record.value),
            _ => return Err(Error::invalid_value("an element has 1, 2 or 4 bytes")),
        };
        let request = MemsetRequest {
            address: record.dst,
            pitch: record.pitch as u64,
            pattern,
            width: record.width as u64,
            height: record.height as u64,
        };
        not_empty(MemsetOperation::new(context, request)?).map(Operation::Memset)
    }

    /// # Safety
    /// The record's array of accesses has the length that it states.
    unsafe fn read_allocation(self, record: &CUDA_MEM_ALLOC_NODE_PARAMS_v2) -> Result<Operation> {
        let pool = &record.poolProps;
        let is_plain = pool.allocType == CU_MEM_ALLOCATION_TYPE_PINNED
            && pool.handleTypes == CU_MEM_HANDLE_TYPE_NONE
            && pool.location.type_ == CU_MEM_LOCATION_TYPE_DEVICE;
        require(is_plain, "a graph allocates only plain device memory")?;
        let driver = self.driver()?;
        // SAFETY: the location's type is that of a device, so `id` is the member in use.
        let device = driver.device(unsafe { pool.location.inner.id })?;
        // SAFETY: the array has `accessDescCount` elements.
        let access = unsafe { slice(record.accessDescs, record.accessDescCount) }?;
        GraphAllocation::new(driver, device.id(), record.bytesize as u64, access).map(Operation::Allocate)
    }
}

fn read_child(record: &CUDA_CHILD_GRAPH_NODE_PARAMS, child: ChildUse) -> Result<Live<Graph>> {
    let graph = LiveCheck::<Graph>::find(record.graph)?;
    match record.ownership {
        CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE if child == ChildUse::Kept => graph.duplicate(),
        CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE | CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE => Ok(graph),
        _ => Err(Error::invalid_value("unknown ownership")),
    }
}

/// The record for `work`. What it points to belongs to `node`.
pub fn describe(node: &Node, work: &NodeWork) -> CUgraphNodeParams {
    let mut record = CUgraphNodeParams { type_: work.node_type(), ..Default::default() };
    let members = &mut record.inner;
    match work {
        NodeWork::Empty => {}
        NodeWork::Child(graph) => {
            let ownership = CU_GRAPH_CHILD_GRAPH_OWNERSHIP_INVALID;
            members.graph = CUDA_CHILD_GRAPH_NODE_PARAMS { graph: graph.handle(), ownership };
        }
        NodeWork::Conditional(conditional) => members.conditional = conditional.describe(),
        NodeWork::Operation(operation) => match operation {
            Operation::Kernel(launch) => members.kernel = describe_kernel(node, launch),
            Operation::Memcpy(memcpy) => members.memcpy = memcpy.describe(),
            Operation::Memset(memset) => members.memset = memset.describe(),
            Operation::MemOps(batch) => members.memOp = batch.describe(),
            Operation::Host(host) => {
                members.host =
                    CUDA_HOST_NODE_PARAMS_v2 { fn_: host.function(), userData: host.data(), ..Default::default() };
            }
            Operation::Record(event) => {
                members.eventRecord = CUDA_EVENT_RECORD_NODE_PARAMS { event: event.handle(), ..Default::default() };
            }
            Operation::Wait(event) => members.eventWait = CUDA_EVENT_WAIT_NODE_PARAMS { event: event.handle() },
            Operation::Allocate(allocation) => members.alloc = allocation.describe(),
            Operation::Free(buffer) => members.free = CUDA_MEM_FREE_NODE_PARAMS { dptr: buffer.address() },
        },
    }
    record
}

fn describe_kernel(node: &Node, launch: &KernelLaunch) -> CUDA_KERNEL_NODE_PARAMS_v3 {
    let geometry = launch.geometry();
    CUDA_KERNEL_NODE_PARAMS_v3 {
        func: launch.function().handle(),
        gridDimX: geometry.grid[0],
        gridDimY: geometry.grid[1],
        gridDimZ: geometry.grid[2],
        blockDimX: geometry.block[0],
        blockDimY: geometry.block[1],
        blockDimZ: geometry.block[2],
        sharedMemBytes: geometry.dynamic_shared,
        kernelParams: node.expose_arguments(launch),
        extra: std::ptr::null_mut(),
        kern: launch.function().kernel(),
        ctx: launch.function().context().handle(),
    }
}

/// An older record or a bare handle, which has the layout of the start of one member of [`CUgraphNodeParams`].
///
/// # Safety
/// That member starts at [`PartialRecord::OFFSET`] with exactly `Self`'s fields, and the rest of it may be zero.
pub unsafe trait PartialRecord: Copy {
    const OFFSET: usize = std::mem::offset_of!(CUgraphNodeParams, inner);

    fn widen(self, kind: CUgraphNodeType) -> CUgraphNodeParams {
        let mut record = CUgraphNodeParams { type_: kind, ..Default::default() };
        // SAFETY: the record has a member that starts at `OFFSET` with the layout of `Self`.
        unsafe { (&raw mut record).byte_add(Self::OFFSET).cast::<Self>().write(self) };
        record
    }

    fn narrow(record: &CUgraphNodeParams, kind: CUgraphNodeType) -> Result<Self> {
        require(record.type_ == kind, "the node is of another type")?;
        // SAFETY: the record has a member that starts at `OFFSET` with the layout of `Self`.
        Ok(unsafe { std::ptr::from_ref(record).byte_add(Self::OFFSET).cast::<Self>().read() })
    }
}

macro_rules! parts {
    ($($record:ty),+) => {$(
        // SAFETY: NVIDIA's newer records extend the older ones at their ends.
        unsafe impl PartialRecord for $record {}
    )+};
}

parts!(
    CUDA_KERNEL_NODE_PARAMS_v1,
    CUDA_KERNEL_NODE_PARAMS_v2,
    CUDA_MEMSET_NODE_PARAMS_v1,
    CUDA_HOST_NODE_PARAMS_v1,
    CUDA_MEM_ALLOC_NODE_PARAMS_v1,
    CUDA_BATCH_MEM_OP_NODE_PARAMS_v1,
    CUgraph,
    CUevent,
    CUdeviceptr
);

// SAFETY: the offset is that of the field of this very type.
unsafe impl PartialRecord for CUDA_MEMCPY3D {
    const OFFSET: usize = std::mem::offset_of!(CUgraphNodeParams, inner.memcpy.copyParams);
}

/// Sets the context of a copy or memset node, which the older calls take as an argument of its own.
pub fn in_context(mut record: CUgraphNodeParams, context: CUcontext) -> CUgraphNodeParams {
    if record.type_ == CU_GRAPH_NODE_TYPE_MEMCPY {
        record.inner.memcpy.copyCtx = context;
    } else {
        record.inner.memset.ctx = context;
    }
    record
}
