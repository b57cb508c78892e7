//! What a node does. The same values describe work given straight to a stream, so a capture only has to keep them.

use std::sync::Arc;

use cuda_types::*;
use understudy_backend::{Command, Memcpy, Memset};

use super::{Allocation, Conditional, Graph};
use crate::launch::KernelLaunch;
use crate::memory::GraphBlock;
use crate::stream::Values;
use crate::{Context, Event, Live, Result, Stream};

#[derive(Clone)]
pub enum Operation {
    Empty,
    Kernel(KernelLaunch),
    Memcpy(Arc<CopyNode>),
    Memset(Memset, &'static Context),
    Host(HostCall),
    Child(Live<Graph>),
    Record(Live<Event>),
    Wait(Live<Event>),
    Allocate(Arc<Allocation>),
    Free(Arc<GraphBlock>),
    Values(Values),
    Conditional(Arc<Conditional>),
}

pub struct CopyNode {
    pub transfer: Memcpy,
    /// As the program gave it, to be given back.
    pub described: CUDA_MEMCPY3D,
    pub context: &'static Context,
}

// SAFETY: the description's pointers are only ever handed back to the program.
unsafe impl Send for CopyNode {}
// SAFETY: as above.
unsafe impl Sync for CopyNode {}

impl CopyNode {
    /// The node for a copy that was captured from a stream.
    pub(crate) fn captured(transfer: Memcpy, context: &'static Context) -> Self {
        let Memcpy { from, to, extent, .. } = transfer;
        let kind = |address| context.driver().memory.memory_type(address);
        let rows =
            |pitched: understudy_backend::Pitched| pitched.slice_pitch.checked_div(pitched.row_pitch).unwrap_or(0);
        let described = CUDA_MEMCPY3D {
            srcMemoryType: kind(from.address),
            srcHost: from.address as *const c_void,
            srcDevice: from.address,
            srcPitch: from.row_pitch as usize,
            srcHeight: rows(from) as usize,
            dstMemoryType: kind(to.address),
            dstHost: to.address as *mut c_void,
            dstDevice: to.address,
            dstPitch: to.row_pitch as usize,
            dstHeight: rows(to) as usize,
            WidthInBytes: extent.width as usize,
            Height: extent.height as usize,
            Depth: extent.depth as usize,
            ..Default::default()
        };
        Self { transfer, described, context }
    }
}

/// A function of the program's, and its argument.
#[derive(Clone, Copy)]
pub struct HostCall {
    function: unsafe extern "system" fn(*mut c_void),
    data: usize,
}

impl HostCall {
    /// # Safety
    /// Calling `function` with `data` must be sound, on any thread, whenever the program's work asks for it.
    pub unsafe fn new(function: CUhostFn, data: *mut c_void) -> Result<Self> {
        let function = function.ok_or_else(|| crate::Error::invalid_value("the host function is null"))?;
        Ok(Self { function, data: data.expose_provenance() })
    }

    pub fn parts(self) -> (CUhostFn, *mut c_void) {
        (Some(self.function), std::ptr::with_exposed_provenance_mut(self.data))
    }

    pub(super) fn call(self) {
        // SAFETY: promised to `new`.
        unsafe { (self.function)(self.parts().1) }
    }
}

impl Operation {
    pub fn kind(&self) -> CUgraphNodeType {
        match self {
            Self::Empty => CU_GRAPH_NODE_TYPE_EMPTY,
            Self::Kernel(_) => CU_GRAPH_NODE_TYPE_KERNEL,
            Self::Memcpy(_) => CU_GRAPH_NODE_TYPE_MEMCPY,
            Self::Memset(..) => CU_GRAPH_NODE_TYPE_MEMSET,
            Self::Host(_) => CU_GRAPH_NODE_TYPE_HOST,
            Self::Child(_) => CU_GRAPH_NODE_TYPE_GRAPH,
            Self::Record(_) => CU_GRAPH_NODE_TYPE_EVENT_RECORD,
            Self::Wait(_) => CU_GRAPH_NODE_TYPE_WAIT_EVENT,
            Self::Allocate(_) => CU_GRAPH_NODE_TYPE_MEM_ALLOC,
            Self::Free(_) => CU_GRAPH_NODE_TYPE_MEM_FREE,
            Self::Values(_) => CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
            Self::Conditional(_) => CU_GRAPH_NODE_TYPE_CONDITIONAL,
        }
    }

    /// The graphs that belong to the node.
    pub(super) fn graphs(&self) -> &[Live<Graph>] {
        match self {
            Self::Child(graph) => std::slice::from_ref(graph),
            Self::Conditional(conditional) => &conditional.bodies,
            _ => &[],
        }
    }

    pub(super) fn manages_memory(&self) -> bool {
        matches!(self, Self::Allocate(_) | Self::Free(_))
    }

    /// Whether it may wait for something outside its graph.
    pub(super) fn may_block(&self) -> bool {
        matches!(self, Self::Wait(_)) || matches!(self, Self::Values(values) if values.waits())
    }

    /// Gives a stream the operation's own work. That of the graphs inside it is the plan's to give.
    pub(crate) fn issue(&self, stream: &Stream) -> Result {
        // SAFETY: addresses were checked when the operation was made. As on NVIDIA's driver, the program must not free
        // them while work that uses them can still be launched.
        let enqueue = |command| unsafe { stream.enqueue(command) };
        match self {
            Self::Empty | Self::Child(_) | Self::Conditional(_) => Ok(()),
            Self::Kernel(launch) => {
                let tally = &stream.context().driver().tally;
                tally.watch(enqueue(launch.command()?)).map(|()| tally.launched())
            }
            Self::Memcpy(copy) => enqueue(Command::Memcpy(copy.transfer.clone())),
            Self::Memset(fill, _) => enqueue(Command::Memset(*fill)),
            &Self::Host(call) => stream.call(move || call.call()),
            Self::Record(event) => event.mark(stream),
            Self::Wait(event) => event.await_mark(stream),
            Self::Values(values) => values.commands().try_for_each(enqueue),
            Self::Allocate(allocation) => {
                allocation.block.set_live(true);
                Ok(())
            }
            Self::Free(block) => {
                block.set_live(false);
                Ok(())
            }
        }
    }

    /// Why an executable graph's node cannot change from this to `new`, if it cannot.
    pub(super) fn obstacle_to(&self, new: &Self) -> Option<CUgraphExecUpdateResult> {
        let unless = |holds: bool, result| (!holds).then_some(result);
        match (self, new) {
            (Self::Kernel(old), Self::Kernel(new)) => {
                let [here, there] = [old, new].map(|launch| launch.function().context());
                let same_mode = old.attributes().is_cooperative() == new.attributes().is_cooperative();
                unless(here == there, CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE)
                    .or(unless(same_mode, CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED))
            }
            (Self::Memcpy(old), Self::Memcpy(new)) => {
                let kinds = |copy: &CopyNode| {
                    [copy.transfer.from, copy.transfer.to]
                        .map(|end| copy.context.driver().memory.memory_type(end.address))
                };
                unless(kinds(old) == kinds(new), CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED)
            }
            (Self::Memset(old, _), Self::Memset(new, _)) => {
                let shape = |fill: &Memset| {
                    (fill.extent.height > 1).then_some((fill.extent, fill.to.row_pitch, fill.pattern.bytes()))
                };
                unless(shape(old) == shape(new), CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED)
            }
            (Self::Conditional(old), Self::Conditional(new)) => unless(
                old.kind == new.kind && old.bodies.len() == new.bodies.len(),
                CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED,
            ),
            _ => unless(self.kind() == new.kind(), CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED),
        }
    }

    /// What the `SetParams` calls make of this and `new`: a kernel node keeps its attributes.
    pub(super) fn changed_to(&self, new: Self) -> Result<Self> {
        crate::require(self.kind() == new.kind(), "the node is of another type")?;
        match (self, new) {
            (Self::Kernel(old), Self::Kernel(new)) => Ok(Self::Kernel(new.with_attributes(old.attributes().clone())?)),
            (_, new) => Ok(new),
        }
    }
}
