//! What a node does, and which changes to that an executable graph allows.

use std::sync::Arc;

use cuda_types::*;

use super::Graph;
use super::condition::Condition;
use crate::operation::MemsetOperation;
use crate::{Context, Live, Operation, Result, require};

/// Keeps a slip in the count of a `switch` from using up the handles.
const MAX_BODIES: u32 = 1 << 16;

#[derive(Clone)]
pub enum NodeWork {
    Empty,
    Operation(Operation),
    Child(Live<Graph>),
    Conditional(Arc<Conditional>),
}

impl From<Operation> for NodeWork {
    fn from(operation: Operation) -> Self {
        Self::Operation(operation)
    }
}

impl NodeWork {
    pub fn node_type(&self) -> CUgraphNodeType {
        match self {
            Self::Empty => CU_GRAPH_NODE_TYPE_EMPTY,
            Self::Operation(operation) => operation.node_type(),
            Self::Child(_) => CU_GRAPH_NODE_TYPE_GRAPH,
            Self::Conditional(_) => CU_GRAPH_NODE_TYPE_CONDITIONAL,
        }
    }

    /// The graphs that belong to the node.
    pub(super) fn graphs(&self) -> &[Live<Graph>] {
        match self {
            Self::Child(graph) => std::slice::from_ref(graph),
            Self::Conditional(conditional) => &conditional.bodies,
            Self::Empty | Self::Operation(_) => &[],
        }
    }

    pub(super) fn abandon_graphs(&self) {
        for graph in self.graphs() {
            graph.abandon();
        }
    }

    pub(super) fn manages_memory(&self) -> bool {
        matches!(self, Self::Operation(Operation::Allocate(_) | Operation::Free(_)))
    }

    /// Whether it is a kernel, a memcpy or a memset. Only those can be disabled, or stand in a conditional node's body.
    pub(super) fn is_device_work(&self) -> bool {
        matches!(self, Self::Operation(Operation::Kernel(_) | Operation::Memcpy(_) | Operation::Memset(_)))
    }

    /// Checks that an executable graph's node can change from this to `new`.
    pub(super) fn check_update(&self, new: &Self) -> std::result::Result<(), CUgraphExecUpdateResult> {
        if self.node_type() != new.node_type() {
            return Err(CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED);
        }
        let is_compatible = match (self, new) {
            (Self::Operation(Operation::Kernel(old)), Self::Operation(Operation::Kernel(new))) => {
                if old.function().context() != new.function().context() {
                    return Err(CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE);
                }
                if old.attributes().is_cooperative() != new.attributes().is_cooperative() {
                    return Err(CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED);
                }
                true
            }
            (Self::Operation(Operation::Memcpy(old)), Self::Operation(Operation::Memcpy(new))) => {
                old.memory_types() == new.memory_types()
            }
            (Self::Operation(Operation::Memset(old)), Self::Operation(Operation::Memset(new))) => {
                are_compatible_memsets(old, new)
            }
            (Self::Conditional(old), Self::Conditional(new)) => {
                old.kind == new.kind && old.bodies.len() == new.bodies.len()
            }
            _ => true,
        };
        if is_compatible { Ok(()) } else { Err(CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED) }
    }

    /// What the `SetParams` calls make of this and `new`: a kernel node keeps its attributes.
    pub(super) fn with_parameters_of(&self, new: Self) -> Result<Self> {
        require(self.node_type() == new.node_type(), "the node is of another type")?;
        match (self, new) {
            (Self::Operation(Operation::Kernel(old)), Self::Operation(Operation::Kernel(new))) => {
                Ok(Operation::Kernel(new.with_attributes(old.attributes().clone())?).into())
            }
            (_, new) => Ok(new),
        }
    }
}

/// A memset of one row may become any other of one row. One of several rows may change only its address and value.
fn are_compatible_memsets(old: &MemsetOperation, new: &MemsetOperation) -> bool {
    let old = old.command();
    let new = new.command();
    if old.extent.height == 1 && new.extent.height == 1 {
        return true;
    }
    old.extent == new.extent && old.to.row_pitch == new.to.row_pitch && old.pattern.bytes() == new.pattern.bytes()
}

/// An `if`, `while` or `switch` on a value that kernels set.
pub struct Conditional {
    pub(super) condition: Arc<Condition>,
    pub(super) kind: CUgraphConditionalNodeType,
    bodies: Vec<Live<Graph>>,
    /// The array that the program is given.
    body_handles: Vec<CUgraph>,
}

impl Conditional {
    /// A node with empty bodies, for the program to fill.
    pub fn new(
        context: &'static Context,
        handle: CUgraphConditionalHandle,
        kind: CUgraphConditionalNodeType,
        body_count: u32,
    ) -> Result<Arc<Self>> {
        let max_bodies = match kind {
            CU_GRAPH_COND_TYPE_IF => 2,
            CU_GRAPH_COND_TYPE_WHILE => 1,
            CU_GRAPH_COND_TYPE_SWITCH => MAX_BODIES,
            _ => 0,
        };
        require((1..=max_bodies).contains(&body_count), "that kind of conditional node cannot have that many bodies")?;
        let condition = context.driver().conditions.take_for_node(handle, context.handle())?;
        let bodies: Vec<_> = (0..body_count).map(|_| Graph::create(context.driver())).collect::<Result<_>>()?;
        let body_handles = bodies.iter().map(|body| body.handle()).collect();
        Ok(Arc::new(Self { condition, kind, bodies, body_handles }))
    }

    /// Its array of bodies lives as long as the node.
    pub fn describe(&self) -> CUDA_CONDITIONAL_NODE_PARAMS {
        CUDA_CONDITIONAL_NODE_PARAMS {
            handle: self.condition.address(),
            type_: self.kind,
            size: self.bodies.len() as u32,
            phGraph_out: self.body_handles.as_ptr().cast_mut(),
            ctx: self.condition.context,
        }
    }
}
