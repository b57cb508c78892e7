//! Converts between a node's operation and the C records that describe it.
//!
//! [`CUgraphNodeParams`] can describe every kind of node, so it is the one form that is read and written here. The
//! older records, one for each kind, are converted to and from it.

use std::sync::Arc;

use cuda_types::*;
use understudy_backend::{Memset, Pattern};
use zluda_api::graph::{Allocation, Conditional, CopyNode, Graph, HostCall, Node, Operation};
use zluda_api::launch::{Attributes, KernelLaunch};
use zluda_api::memory::fill::MemsetRequest;
use zluda_api::module::Function;
use zluda_api::stream::Values;
use zluda_api::{Context, Error, LiveCheck, Result, require};

use crate::Call;
use crate::from_cuda::slice;
use crate::launch::{read_arguments, shape_of};

/// What becomes of the graph that a child node's record names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Child {
    /// The node gets it, or a clone of it, as the record says.
    Kept,
    /// Only its parameters are wanted.
    Read,
}

fn not_empty<T>(planned: Option<T>) -> Result<T> {
    planned.ok_or_else(|| Error::invalid_value("a node cannot have a size of zero"))
}

impl Call {
    /// The context that a record names, or else the current one.
    fn node_context(self, handle: CUcontext) -> Result<&'static Context> {
        if handle == CUcontext::NULL { self.context() } else { Context::find(handle)?.active() }
    }

    /// # Safety
    /// The member that the record's type names is initialised, and its pointers are as the API demands.
    pub(super) unsafe fn read_node(self, record: &CUgraphNodeParams, child: Child) -> Result<Operation> {
        require(record.reserved0 == [0; 3] && record.reserved2 == 0, "a reserved field is not zero")?;
        let (driver, members) = (self.driver()?, &record.inner);
        let event = |handle| LiveCheck::find(handle).map_err(|error| error.with_code(CUDA_ERROR_INVALID_VALUE));
        // SAFETY: the caller's promise.
        unsafe {
            Ok(match record.type_ {
                CU_GRAPH_NODE_TYPE_EMPTY => Operation::Empty,
                CU_GRAPH_NODE_TYPE_KERNEL => Operation::Kernel(self.read_kernel(&members.kernel)?),
                CU_GRAPH_NODE_TYPE_MEMCPY => {
                    let CUDA_MEMCPY_NODE_PARAMS { flags, copyCtx, copyParams, .. } = members.memcpy;
                    require(flags == 0, "a copy node takes no flags")?;
                    let context = self.node_context(copyCtx)?;
                    let transfer = not_empty(driver.memory.plan_3d(&copyParams)?)?.transfer;
                    Operation::Memcpy(Arc::new(CopyNode { transfer, described: copyParams, context }))
                }
                CU_GRAPH_NODE_TYPE_MEMSET => {
                    let context = self.node_context(members.memset.ctx)?;
                    Operation::Memset(not_empty(plan_fill(context, &members.memset)?)?, context)
                }
                CU_GRAPH_NODE_TYPE_HOST => Operation::Host(HostCall::new(members.host.fn_, members.host.userData)?),
                CU_GRAPH_NODE_TYPE_GRAPH => {
                    let graph = LiveCheck::<Graph>::find(members.graph.graph)?;
                    match (members.graph.ownership, child) {
                        (CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE, Child::Kept) => Operation::Child(graph.duplicate()?),
                        (CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE | CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE, _) => {
                            Operation::Child(graph)
                        }
                        _ => return Err(Error::invalid_value("unknown ownership")),
                    }
                }
                CU_GRAPH_NODE_TYPE_EVENT_RECORD => Operation::Record(event(members.eventRecord.event)?),
                CU_GRAPH_NODE_TYPE_WAIT_EVENT => Operation::Wait(event(members.eventWait.event)?),
                CU_GRAPH_NODE_TYPE_MEM_ALLOC => {
                    let CUDA_MEM_ALLOC_NODE_PARAMS_v2 {
                        poolProps: pool, accessDescs, accessDescCount, bytesize, ..
                    } = members.alloc;
                    let is_plain =
                        pool.allocType == CU_MEM_ALLOCATION_TYPE_PINNED && pool.handleTypes == CU_MEM_HANDLE_TYPE_NONE;
                    require(
                        is_plain && pool.location.type_ == CU_MEM_LOCATION_TYPE_DEVICE,
                        "a graph allocates only plain device memory",
                    )?;
                    let device = driver.device(pool.location.inner.id)?;
                    Operation::Allocate(Allocation::new(device, bytesize as u64, slice(accessDescs, accessDescCount)?)?)
                }
                CU_GRAPH_NODE_TYPE_MEM_FREE => Operation::free(driver, members.free.dptr)?,
                CU_GRAPH_NODE_TYPE_BATCH_MEM_OP => {
                    let CUDA_BATCH_MEM_OP_NODE_PARAMS_v2 { ctx, count, paramArray, flags } = members.memOp;
                    Operation::Values(Values::new(self.node_context(ctx)?, slice(paramArray, count as usize)?, flags)?)
                }
                CU_GRAPH_NODE_TYPE_CONDITIONAL => {
                    let CUDA_CONDITIONAL_NODE_PARAMS { handle, type_, size, ctx, .. } = members.conditional;
                    Conditional::operation(self.node_context(ctx)?, handle, type_, size)?
                }
                CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL | CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT => {
                    return Err(Error::unsupported("a node for a graphics API's semaphores"));
                }
                _ => return Err(Error::invalid_value("unknown type of node")),
            })
        }
    }

    unsafe fn read_kernel(self, record: &CUDA_KERNEL_NODE_PARAMS_v3) -> Result<KernelLaunch> {
        let handle = if record.func == CUfunction::NULL { CUfunction(record.kern.0) } else { record.func };

        let function = Function::resolve(handle, || self.node_context(record.ctx))?;
        // SAFETY: the caller passes the API's contract on.
        let parameters = unsafe { read_arguments(&function, record.kernelParams, record.extra) }?;
        KernelLaunch::new(function, shape_of!(record), parameters, Attributes::default())
    }
}

fn plan_fill(context: &Context, record: &CUDA_MEMSET_NODE_PARAMS_v2) -> Result<Option<Memset>> {
    let pattern = match record.elementSize {
        1 => Pattern::U8(record.value as u8),
        2 => Pattern::U16(record.value as u16),
        4 => Pattern::U32(record.value),
        _ => return Err(Error::invalid_value("an element has 1, 2 or 4 bytes")),
    };
    let [pitch, width, height] = [record.pitch, record.width, record.height].map(|it| it as u64);
    context.driver().memory.plan_fill(MemsetRequest { address: record.dst, pitch, pattern, width, height })
}

/// The record for `operation`. What it points to belongs to `node`.
pub fn describe(node: &Node, operation: &Operation) -> CUgraphNodeParams {
    let mut record = CUgraphNodeParams { type_: operation.kind(), ..Default::default() };
    let members = &mut record.inner;
    match operation {
        Operation::Empty => {}
        Operation::Kernel(launch) => {
            let shape = launch.shape();
            let ([gridDimX, gridDimY, gridDimZ], [blockDimX, blockDimY, blockDimZ]) = (shape.grid, shape.block);
            members.kernel = CUDA_KERNEL_NODE_PARAMS_v3 {
                func: launch.function().handle(),
                gridDimX,
                gridDimY,
                gridDimZ,
                blockDimX,
                blockDimY,
                blockDimZ,
                sharedMemBytes: shape.dynamic_shared,
                kernelParams: node.lend_arguments(launch),
                extra: std::ptr::null_mut(),
                kern: launch.function().kernel(),
                ctx: launch.function().context().handle(),
            };
        }
        Operation::Memcpy(copy) => {
            members.memcpy = CUDA_MEMCPY_NODE_PARAMS {
                copyCtx: copy.context.handle(),
                copyParams: copy.described,
                ..Default::default()
            };
        }
        Operation::Memset(fill, context) => {
            use Pattern::*;
            members.memset = CUDA_MEMSET_NODE_PARAMS_v2 {
                dst: fill.to.address,
                pitch: fill.to.row_pitch as usize,
                value: match fill.pattern {
                    U8(value) => value.into(),
                    U16(value) => value.into(),
                    U32(value) => value,
                },
                elementSize: fill.pattern.bytes() as u32,
                width: (fill.extent.width / fill.pattern.bytes()) as usize,
                height: fill.extent.height as usize,
                ctx: context.handle(),
            };
        }
        Operation::Host(call) => {
            let (fn_, userData) = call.parts();
            members.host = CUDA_HOST_NODE_PARAMS_v2 { fn_, userData, ..Default::default() };
        }
        Operation::Child(graph) => {
            members.graph = CUDA_CHILD_GRAPH_NODE_PARAMS {
                graph: graph.handle(),
                ownership: CU_GRAPH_CHILD_GRAPH_OWNERSHIP_INVALID,
            };
        }
        Operation::Record(event) => {
            members.eventRecord = CUDA_EVENT_RECORD_NODE_PARAMS { event: event.handle(), ..Default::default() }
        }
        Operation::Wait(event) => members.eventWait = CUDA_EVENT_WAIT_NODE_PARAMS { event: event.handle() },
        Operation::Allocate(allocation) => members.alloc = allocation.describe(),
        Operation::Free(block) => members.free = CUDA_MEM_FREE_NODE_PARAMS { dptr: block.address() },
        Operation::Values(values) => members.memOp = values.describe(),
        Operation::Conditional(conditional) => members.conditional = conditional.describe(),
    }
    record
}

/// An older record or a bare handle, which has the layout of the start of one member of [`CUgraphNodeParams`].
///
/// # Safety
/// That member starts at [`Part::OFFSET`] with exactly `Self`'s fields, and the rest of it may be zero.
pub unsafe trait Part: Copy {
    const OFFSET: usize = std::mem::offset_of!(CUgraphNodeParams, inner);

    fn widen(self, kind: CUgraphNodeType) -> CUgraphNodeParams {
        let mut record = CUgraphNodeParams { type_: kind, ..Default::default() };
        // SAFETY: the implementor's promise.
        unsafe { (&raw mut record).byte_add(Self::OFFSET).cast::<Self>().write(self) };
        record
    }

    fn narrow(record: &CUgraphNodeParams, kind: CUgraphNodeType) -> Result<Self> {
        require(record.type_ == kind, "the node is of another type")?;
        // SAFETY: the implementor's promise.
        Ok(unsafe { std::ptr::from_ref(record).byte_add(Self::OFFSET).cast::<Self>().read() })
    }
}

macro_rules! parts {
    ($($record:ty),+) => {$(
        // SAFETY: NVIDIA's newer records extend the older ones at their ends.
        unsafe impl Part for $record {}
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
unsafe impl Part for CUDA_MEMCPY3D {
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
