//! Adding nodes, and reading and changing their parameters in a graph or an executable graph.

use cuda_types::*;
use understudy_ffi::Out;
use zluda_api::graph::{Executable, Graph, Node, NodeWork};
use zluda_api::launch::AttributeHolder;
use zluda_api::{Live, Operation, Result, require};

use super::lists::read_dependencies;
use super::parameters::{ChildUse, PartialRecord, describe, in_context};
use crate::ApiCall;
use crate::launch::{get_attribute, set_attribute};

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
        impl ApiCall {$(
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
                // SAFETY: the program gives `count` nodes and a valid record.
                unsafe { self.cuGraphAddNode(node, graph, dependencies, count, &mut record) }
            })?

            $(pub fn $get(self, node: Live<Node>, part: Out<$part>) -> Result {
                part.put(PartialRecord::narrow(&describe(&node, &node.work()?), $kind)?)
            })?

            $(pub unsafe fn $set(self, node: Live<Node>, part: $given) -> Result {
                // SAFETY: `widen` has set the member that the type names, from the program's valid record.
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
                // SAFETY: `widen` has set the member that the type names, from the program's valid record.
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

impl ApiCall {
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
        // SAFETY: the program gives `count` nodes, and as much edge data or none.
        let dependencies = unsafe { read_dependencies(dependencies, data, count) }?;
        // First, since reading some records makes things that would then have to be undone.
        graph.check_members(&dependencies)?;
        // SAFETY: the member that the record's type names is set, and its pointers are valid.
        let node = graph.add(&dependencies, unsafe { self.read_node(record, ChildUse::Kept) }?)?;
        match node.work()? {
            NodeWork::Operation(Operation::Allocate(allocation)) => record.inner.alloc.dptr = allocation.address(),
            NodeWork::Conditional(conditional) => {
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
        // SAFETY: the program gives `count` nodes and a valid record.
        unsafe { self.cuGraphAddNode_v3(node, graph, dependencies, std::ptr::null(), count, record) }
    }

    pub unsafe fn cuGraphAddEmptyNode(
        self,
        node: Out<CUgraphNode>,
        graph: Live<Graph>,
        dependencies: *const CUgraphNode,
        count: usize,
    ) -> Result {
        // SAFETY: the program gives `count` nodes.
        let dependencies = unsafe { read_dependencies(dependencies, std::ptr::null(), count) }?;
        node.put(graph.add(&dependencies, NodeWork::Empty)?.handle())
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
        // SAFETY: the program gives `count` nodes and a valid record.
        unsafe { self.cuGraphAddNode(node, graph, dependencies, count, &mut record) }?;
        *part = PartialRecord::narrow(&record, record.type_)?;
        Ok(())
    }

    pub fn cuGraphNodeGetParams(self, node: Live<Node>, record: Out<CUgraphNodeParams>) -> Result {
        record.put(describe(&node, &node.work()?))
    }

    pub unsafe fn cuGraphNodeSetParams_v2(self, node: Live<Node>, record: &CUgraphNodeParams) -> Result {
        // SAFETY: the member that the record's type names is set, and its pointers are valid.
        node.set_work(unsafe { self.read_change(&node, record, ChildUse::Kept) }?)
    }

    pub unsafe fn cuGraphExecNodeSetParams(
        self,
        executable: Live<Executable>,
        node: Live<Node>,
        record: &CUgraphNodeParams,
    ) -> Result {
        // SAFETY: the member that the record's type names is set, and its pointers are valid.
        executable.set_work(&node, unsafe { self.read_change(&node, record, ChildUse::Read) }?)
    }

    /// Checks the type first, since reading some records makes things that would then have to be undone.
    ///
    /// # Safety
    /// As for [`ApiCall::read_node`].
    unsafe fn read_change(self, node: &Node, record: &CUgraphNodeParams, child: ChildUse) -> Result<NodeWork> {
        require(node.work()?.node_type() == record.type_, "the node is of another type")?;
        require(record.type_ != CU_GRAPH_NODE_TYPE_CONDITIONAL, "a conditional node cannot be changed")?;
        // SAFETY: the member that the record's type names is set, and its pointers are valid.
        unsafe { self.read_node(record, child) }
    }

    pub unsafe fn cuGraphKernelNodeGetAttribute(
        self,
        node: Live<Node>,
        id: CUkernelNodeAttrID,
        value: *mut CUkernelNodeAttrValue,
    ) -> Result {
        // SAFETY: the program gives room for an attribute's value.
        unsafe { get_attribute(node.kernel()?.attributes(), AttributeHolder::Node, id, value) }
    }

    pub unsafe fn cuGraphKernelNodeSetAttribute(
        self,
        node: Live<Node>,
        id: CUkernelNodeAttrID,
        value: *const CUkernelNodeAttrValue,
    ) -> Result {
        let mut attributes = node.kernel()?.attributes().clone();
        // SAFETY: the program gives a value whose member for `id` is set.
        unsafe { set_attribute(&mut attributes, AttributeHolder::Node, id, value) }?;
        node.set_attributes(attributes)
    }

    pub fn cuGraphKernelNodeCopyAttributes(self, to: Live<Node>, from: Live<Node>) -> Result {
        to.set_attributes(from.kernel()?.attributes().clone())
    }
}
