//! Adding nodes, and reading and changing their parameters in a graph or an executable graph.

use cuda_types::*;
use zluda_api::graph::{Executable, Graph, Node, Operation};
use zluda_api::launch::Holder;
use zluda_api::{Live, Result, require};

use super::parameters::{Child, Part, describe, in_context};
use super::read_dependencies;
use crate::launch::{get_attribute, set_attribute};
use crate::{Call, Out};

/// Makes the calls for one kind of node out of the general ones.
///
/// Each row is `TYPE, PART, given as ARGUMENT` and then the calls that exist. `with CONTEXT` names a last argument
/// that the adding and executable forms take.
macro_rules! node_kinds {
    ($($kind:ident, $part:ty, given as $given:ty {
        $(add $add:ident $(with $add_context:ident)?;)?
        $(get $get:ident;)?
        $(set $set:ident;)?
        $(exec $exec:ident $(with $exec_context:ident)?;)?
    })+) => {
        impl Call {$(
            $(pub unsafe fn $add(
                self,
                node: Out<CUgraphNode>,
                graph: Live<Graph>,
                dependencies: *const CUgraphNode,
                count: usize,
                part: $given
                $(, $add_context: CUcontext)?
            ) -> Result {
                let mut record = part.widen($kind);
                $(record = in_context(record, $add_context);)?
                // SAFETY: the API's contract.
                unsafe { self.cuGraphAddNode(node, graph, dependencies, count, &mut record) }
            })?

            $(pub fn $get(self, node: Live<Node>, part: Out<$part>) -> Result {
                part.put(Part::narrow(&describe(&node, &node.operation()?), $kind)?)
            })?

            $(pub unsafe fn $set(self, node: Live<Node>, part: $given) -> Result {
                // SAFETY: the API's contract.
                unsafe { self.cuGraphNodeSetParams_v2(node, &part.widen($kind)) }
            })?

            $(pub unsafe fn $exec(
                self,
                executable: Live<Executable>,
                node: Live<Node>,
                part: $given
                $(, $exec_context: CUcontext)?
            ) -> Result {
                let record = part.widen($kind);
                $(let record = in_context(record, $exec_context);)?
                // SAFETY: the API's contract.
                unsafe { self.cuGraphExecNodeSetParams(executable, node, &record) }
            })?
        )+}
    };
}

node_kinds! {
    CU_GRAPH_NODE_TYPE_KERNEL, CUDA_KERNEL_NODE_PARAMS_v1, given as &CUDA_KERNEL_NODE_PARAMS_v1 {
        add cuGraphAddKernelNode;
        get cuGraphKernelNodeGetParams;
        set cuGraphKernelNodeSetParams;
        exec cuGraphExecKernelNodeSetParams;
    }
    CU_GRAPH_NODE_TYPE_KERNEL, CUDA_KERNEL_NODE_PARAMS_v2, given as &CUDA_KERNEL_NODE_PARAMS_v2 {
        add cuGraphAddKernelNode_v2;
        get cuGraphKernelNodeGetParams_v2;
        set cuGraphKernelNodeSetParams_v2;
        exec cuGraphExecKernelNodeSetParams_v2;
    }
    CU_GRAPH_NODE_TYPE_MEMCPY, CUDA_MEMCPY3D, given as &CUDA_MEMCPY3D {
        add cuGraphAddMemcpyNode with context;
        get cuGraphMemcpyNodeGetParams;
        set cuGraphMemcpyNodeSetParams;
        exec cuGraphExecMemcpyNodeSetParams with context;
    }
    CU_GRAPH_NODE_TYPE_MEMSET, CUDA_MEMSET_NODE_PARAMS, given as &CUDA_MEMSET_NODE_PARAMS {
        add cuGraphAddMemsetNode with context;
        get cuGraphMemsetNodeGetParams;
        set cuGraphMemsetNodeSetParams;
        exec cuGraphExecMemsetNodeSetParams with context;
    }
    CU_GRAPH_NODE_TYPE_HOST, CUDA_HOST_NODE_PARAMS, given as &CUDA_HOST_NODE_PARAMS {
        add cuGraphAddHostNode;
        get cuGraphHostNodeGetParams;
        set cuGraphHostNodeSetParams;
        exec cuGraphExecHostNodeSetParams;
    }
    CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, CUDA_BATCH_MEM_OP_NODE_PARAMS, given as &CUDA_BATCH_MEM_OP_NODE_PARAMS {
        add cuGraphAddBatchMemOpNode;
        get cuGraphBatchMemOpNodeGetParams;
        set cuGraphBatchMemOpNodeSetParams;
        exec cuGraphExecBatchMemOpNodeSetParams;
    }
    CU_GRAPH_NODE_TYPE_EVENT_RECORD, CUevent, given as CUevent {
        add cuGraphAddEventRecordNode;
        get cuGraphEventRecordNodeGetEvent;
        set cuGraphEventRecordNodeSetEvent;
        exec cuGraphExecEventRecordNodeSetEvent;
    }
    CU_GRAPH_NODE_TYPE_WAIT_EVENT, CUevent, given as CUevent {
        add cuGraphAddEventWaitNode;
        get cuGraphEventWaitNodeGetEvent;
        set cuGraphEventWaitNodeSetEvent;
        exec cuGraphExecEventWaitNodeSetEvent;
    }
    CU_GRAPH_NODE_TYPE_GRAPH, CUgraph, given as CUgraph {
        add cuGraphAddChildGraphNode;
        get cuGraphChildGraphNodeGetGraph;
        exec cuGraphExecChildGraphNodeSetParams;
    }
    CU_GRAPH_NODE_TYPE_MEM_ALLOC, CUDA_MEM_ALLOC_NODE_PARAMS, given as &CUDA_MEM_ALLOC_NODE_PARAMS {
        get cuGraphMemAllocNodeGetParams;
    }
    CU_GRAPH_NODE_TYPE_MEM_FREE, CUdeviceptr, given as CUdeviceptr {
        add cuGraphAddMemFreeNode;
        get cuGraphMemFreeNodeGetParams;
    }
}

impl Call {
    pub unsafe fn cuGraphAddNode_v3(
        self,
        out: Out<CUgraphNode>,
        graph: Live<Graph>,
        dependencies: *const CUgraphNode,
        data: *const CUgraphEdgeData,
        count: usize,
        record: &mut CUgraphNodeParams,
    ) -> Result {
        // SAFETY: the type says which member is in use.
        let is_itself =
            record.type_ == CU_GRAPH_NODE_TYPE_GRAPH && unsafe { record.inner.graph.graph } == graph.handle();
        require(!is_itself, "a graph cannot be its own child")?;
        // SAFETY: the API's contract.
        let dependencies = unsafe { read_dependencies(dependencies, data, count) }?;
        // First, since reading some records makes things that would then have to be undone.
        graph.check_members(&dependencies)?;
        // SAFETY: the API's contract.
        let node = graph.add(&dependencies, unsafe { self.read_node(record, Child::Kept) }?)?;
        match node.operation()? {
            Operation::Allocate(allocation) => record.inner.alloc.dptr = allocation.address(),
            Operation::Conditional(conditional) => {
                record.inner.conditional.phGraph_out = conditional.describe().phGraph_out
            }
            _ => {}
        }
        out.put(node.handle())
    }

    pub unsafe fn cuGraphAddNode(
        self,
        node: Out<CUgraphNode>,
        graph: Live<Graph>,
        dependencies: *const CUgraphNode,
        count: usize,
        record: &mut CUgraphNodeParams,
    ) -> Result {
        // SAFETY: the API's contract.
        unsafe { self.cuGraphAddNode_v3(node, graph, dependencies, std::ptr::null(), count, record) }
    }

    pub unsafe fn cuGraphAddEmptyNode(
        self,
        node: Out<CUgraphNode>,
        graph: Live<Graph>,
        dependencies: *const CUgraphNode,
        count: usize,
    ) -> Result {
        // SAFETY: the API's contract.
        node.put(
            graph
                .add(&unsafe { read_dependencies(dependencies, std::ptr::null(), count) }?, Operation::Empty)?
                .handle(),
        )
    }

    pub unsafe fn cuGraphAddMemAllocNode(
        self,
        node: Out<CUgraphNode>,
        graph: Live<Graph>,
        dependencies: *const CUgraphNode,
        count: usize,
        part: &mut CUDA_MEM_ALLOC_NODE_PARAMS,
    ) -> Result {
        let mut record = part.widen(CU_GRAPH_NODE_TYPE_MEM_ALLOC);
        // SAFETY: the API's contract.
        unsafe { self.cuGraphAddNode(node, graph, dependencies, count, &mut record) }?;
        Part::narrow(&record, record.type_).map(|answered| *part = answered)
    }

    pub fn cuGraphNodeGetParams(self, node: Live<Node>, record: Out<CUgraphNodeParams>) -> Result {
        record.put(describe(&node, &node.operation()?))
    }

    pub unsafe fn cuGraphNodeSetParams_v2(self, node: Live<Node>, record: &CUgraphNodeParams) -> Result {
        // SAFETY: the API's contract.
        node.set_operation(unsafe { self.read_change(&node, record, Child::Kept) }?)
    }

    pub unsafe fn cuGraphExecNodeSetParams(
        self,
        executable: Live<Executable>,
        node: Live<Node>,
        record: &CUgraphNodeParams,
    ) -> Result {
        // SAFETY: the API's contract.
        executable.set_operation(&node, unsafe { self.read_change(&node, record, Child::Read) }?)
    }

    /// Checks the type first, since reading some records makes things that would then have to be undone.
    unsafe fn read_change(self, node: &Node, record: &CUgraphNodeParams, child: Child) -> Result<Operation> {
        require(node.operation()?.kind() == record.type_, "the node is of another type")?;
        require(record.type_ != CU_GRAPH_NODE_TYPE_CONDITIONAL, "a conditional node cannot be changed")?;
        // SAFETY: the caller passes the API's contract on.
        unsafe { self.read_node(record, child) }
    }

    pub unsafe fn cuGraphKernelNodeGetAttribute(
        self,
        node: Live<Node>,
        id: CUkernelNodeAttrID,
        value: *mut CUkernelNodeAttrValue,
    ) -> Result {
        // SAFETY: the API's contract.
        unsafe { get_attribute(node.kernel()?.attributes(), Holder::Node, id, value) }
    }

    pub unsafe fn cuGraphKernelNodeSetAttribute(
        self,
        node: Live<Node>,
        id: CUkernelNodeAttrID,
        value: *const CUkernelNodeAttrValue,
    ) -> Result {
        let mut attributes = node.kernel()?.attributes().clone();
        // SAFETY: the API's contract.
        unsafe { set_attribute(&mut attributes, Holder::Node, id, value) }?;
        node.set_attributes(attributes)
    }

    pub fn cuGraphKernelNodeCopyAttributes(self, to: Live<Node>, from: Live<Node>) -> Result {
        to.set_attributes(from.kernel()?.attributes().clone())
    }
}
