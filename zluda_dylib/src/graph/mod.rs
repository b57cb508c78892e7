//! Graphs: their shape here, and nodes, executable graphs and capture in the modules below.

mod capture;
mod executable;
mod nodes;
mod parameters;

use std::ffi::CStr;

use cuda_types::*;
use zluda_api::graph::{Dependency, Edge, Executable, Graph, HostCall, Node, UserObject};
use zluda_api::{Context, Device, Error, Live, Result, require};

use crate::from_cuda::{from_handle, slice, write_array};
use crate::{Call, Out, sys};

from_handle!(even after a fault: CUgraph => Graph, CUgraphNode => Node, CUgraphExec => Executable);
from_handle!(CUuserObject => UserObject);

/// # Safety
/// `nodes` has `count` elements, and so has `data` unless it is null.
unsafe fn read_dependencies(
    nodes: *const CUgraphNode,
    data: *const CUgraphEdgeData,
    count: usize,
) -> Result<Vec<Dependency>> {
    // SAFETY: the caller's promise.
    let (nodes, data) = unsafe { (slice(nodes, count)?, slice(data, if data.is_null() { 0 } else { count })?) };
    Ok(nodes
        .iter()
        .enumerate()
        .map(|(at, &node)| Dependency { node, data: data.get(at).copied().unwrap_or_default() })
        .collect())
}

/// # Safety
/// As for [`read_dependencies`], and `to` has `count` elements too.
unsafe fn read_edges(
    from: *const CUgraphNode,
    to: *const CUgraphNode,
    data: *const CUgraphEdgeData,
    count: usize,
) -> Result<Vec<Edge>> {
    // SAFETY: the caller's promise.
    let (from, to) = unsafe { (read_dependencies(from, data, count)?, slice(to, count)?) };
    Ok(from.into_iter().zip(to).map(|(from, &to)| Edge { from, to }).collect())
}

/// Answers a query for a list. With no array it gives the length; otherwise it fills the array's `count` places, with
/// zeroes after the list's end, and gives how many it took from the list.
///
/// # Safety
/// `out` is null or has room for `count` elements.
unsafe fn give_list<T: Copy + Default>(mut list: Vec<T>, out: *mut T, count: &mut usize) -> Result {
    if out.is_null() {
        *count = list.len();
        return Ok(());
    }
    require((1..=u32::MAX as usize).contains(count), "the array's length is zero or absurd")?;
    let given = list.len().min(*count);
    list.resize(std::mem::replace(count, given), T::default());
    // SAFETY: the caller's promise.
    unsafe { write_array(out, &list) }
}

fn lossy() -> Error {
    Error::new(CUDA_ERROR_LOSSY_QUERY, "an edge has data, which the call has no place for")
}

/// # Safety
/// Each array is null or has room for `count` elements.
unsafe fn give_dependencies(
    list: &[Dependency],
    nodes: *mut CUgraphNode,
    data: *mut CUgraphEdgeData,
    count: &mut usize,
) -> Result {
    require(data.is_null() || !nodes.is_null(), "edge data is asked for without its nodes")?;
    if !nodes.is_null() && data.is_null() && !list.iter().all(Dependency::is_plain) {
        return Err(lossy());
    }
    // SAFETY: the caller's promise.
    unsafe {
        give_list(list.iter().map(|it| it.data).collect(), data, &mut count.clone())?;
        give_list(list.iter().map(|it| it.node).collect(), nodes, count)
    }
}

impl Call {
    pub fn cuGraphCreate(self, graph: Out<CUgraph>, flags: u32) -> Result {
        require(flags == 0, "a graph takes no flags")?;
        graph.put(Graph::create(self.driver()?)?.handle())
    }

    pub fn cuGraphDestroy(self, graph: Live<Graph>) -> Result {
        graph.destroy()
    }

    pub fn cuGraphClone(self, clone: Out<CUgraph>, graph: Live<Graph>) -> Result {
        clone.put(graph.duplicate()?.handle())
    }

    pub fn cuGraphNodeFindInClone(self, found: Out<CUgraphNode>, node: Live<Node>, clone: Live<Graph>) -> Result {
        found.put(clone.counterpart(&node)?)
    }

    pub fn cuGraphGetId(self, graph: Live<Graph>, id: Out<u32>) -> Result {
        id.put(graph.id())
    }

    pub unsafe fn cuGraphGetNodes(self, graph: Live<Graph>, nodes: *mut CUgraphNode, count: &mut usize) -> Result {
        // SAFETY: the API's contract.
        unsafe { give_list(graph.nodes(), nodes, count) }
    }

    pub unsafe fn cuGraphGetRootNodes(self, graph: Live<Graph>, nodes: *mut CUgraphNode, count: &mut usize) -> Result {
        // SAFETY: the API's contract.
        unsafe { give_list(graph.roots(), nodes, count) }
    }

    pub unsafe fn cuGraphGetEdges_v2(
        self,
        graph: Live<Graph>,
        from: *mut CUgraphNode,
        to: *mut CUgraphNode,
        data: *mut CUgraphEdgeData,
        count: &mut usize,
    ) -> Result {
        require(from.is_null() == to.is_null(), "only one end of the edges is asked for")?;
        let (sources, targets): (Vec<_>, Vec<_>) = graph.edges().into_iter().map(|edge| (edge.from, edge.to)).unzip();
        // SAFETY: the API's contract.
        unsafe {
            give_dependencies(&sources, from, data, &mut count.clone()).and_then(|()| give_list(targets, to, count))
        }
    }

    pub unsafe fn cuGraphGetEdges(
        self,
        graph: Live<Graph>,
        from: *mut CUgraphNode,
        to: *mut CUgraphNode,
        count: &mut usize,
    ) -> Result {
        // SAFETY: the API's contract.
        unsafe { self.cuGraphGetEdges_v2(graph, from, to, std::ptr::null_mut(), count) }
    }

    pub unsafe fn cuGraphNodeGetDependencies_v2(
        self,
        node: Live<Node>,
        nodes: *mut CUgraphNode,
        data: *mut CUgraphEdgeData,
        count: &mut usize,
    ) -> Result {
        // SAFETY: the API's contract.
        unsafe { give_dependencies(&node.dependencies()?, nodes, data, count) }
    }

    pub unsafe fn cuGraphNodeGetDependencies(
        self,
        node: Live<Node>,
        nodes: *mut CUgraphNode,
        count: &mut usize,
    ) -> Result {
        // SAFETY: the API's contract.
        unsafe { give_dependencies(&node.dependencies()?, nodes, std::ptr::null_mut(), count) }
    }

    pub unsafe fn cuGraphNodeGetDependentNodes_v2(
        self,
        node: Live<Node>,
        nodes: *mut CUgraphNode,
        data: *mut CUgraphEdgeData,
        count: &mut usize,
    ) -> Result {
        // SAFETY: the API's contract.
        unsafe { give_dependencies(&node.dependents()?, nodes, data, count) }
    }

    pub unsafe fn cuGraphNodeGetDependentNodes(
        self,
        node: Live<Node>,
        nodes: *mut CUgraphNode,
        count: &mut usize,
    ) -> Result {
        // SAFETY: the API's contract.
        unsafe { give_dependencies(&node.dependents()?, nodes, std::ptr::null_mut(), count) }
    }

    pub unsafe fn cuGraphAddDependencies_v2(
        self,
        graph: Live<Graph>,
        from: *const CUgraphNode,
        to: *const CUgraphNode,
        data: *const CUgraphEdgeData,
        count: usize,
    ) -> Result {
        // SAFETY: the API's contract.
        graph.connect(&unsafe { read_edges(from, to, data, count) }?)
    }

    pub unsafe fn cuGraphAddDependencies(
        self,
        graph: Live<Graph>,
        from: *const CUgraphNode,
        to: *const CUgraphNode,
        count: usize,
    ) -> Result {
        // SAFETY: the API's contract.
        graph.connect(&unsafe { read_edges(from, to, std::ptr::null(), count) }?)
    }

    pub unsafe fn cuGraphRemoveDependencies_v2(
        self,
        graph: Live<Graph>,
        from: *const CUgraphNode,
        to: *const CUgraphNode,
        data: *const CUgraphEdgeData,
        count: usize,
    ) -> Result {
        // SAFETY: the API's contract.
        graph.disconnect(&unsafe { read_edges(from, to, data, count) }?)
    }

    pub unsafe fn cuGraphRemoveDependencies(
        self,
        graph: Live<Graph>,
        from: *const CUgraphNode,
        to: *const CUgraphNode,
        count: usize,
    ) -> Result {
        // SAFETY: the API's contract.
        graph.disconnect(&unsafe { read_edges(from, to, std::ptr::null(), count) }?)
    }

    pub fn cuGraphDestroyNode(self, node: Live<Node>) -> Result {
        node.destroy()
    }

    pub fn cuGraphNodeGetType(self, node: Live<Node>, kind: Out<CUgraphNodeType>) -> Result {
        kind.put(node.operation()?.kind())
    }

    pub fn cuGraphNodeGetContainingGraph(self, node: Live<Node>, graph: Out<CUgraph>) -> Result {
        graph.put(node.graph()?.handle())
    }

    pub fn cuGraphNodeGetLocalId(self, node: Live<Node>, id: Out<u32>) -> Result {
        id.put(node.id())
    }

    pub fn cuGraphNodeGetToolsId(self, node: Live<Node>, id: Out<u64>) -> Result {
        id.put(u64::from(node.graph()?.id()) << 32 | u64::from(node.id()))
    }

    pub fn cuGraphDebugDotPrint(self, graph: Live<Graph>, file: &CStr, flags: u32) -> Result {
        sys::write_file(file, &graph.dot(flags))
    }

    pub fn cuGraphConditionalHandleCreate(
        self,
        handle: Out<CUgraphConditionalHandle>,
        graph: Live<Graph>,
        context: &'static Context,
        default: u32,
        flags: u32,
    ) -> Result {
        handle.put(graph.create_condition(context, default, flags)?)
    }

    pub unsafe fn cuUserObjectCreate(
        self,
        object: Out<CUuserObject>,
        data: *mut c_void,
        destructor: CUhostFn,
        count: u32,
        flags: u32,
    ) -> Result {
        // SAFETY: the program asks for this call.
        object.put(UserObject::create(unsafe { HostCall::new(destructor, data) }?, count, flags)?.handle())
    }

    pub fn cuUserObjectRetain(self, object: Live<UserObject>, count: u32) -> Result {
        object.retain(count)
    }

    pub fn cuUserObjectRelease(self, object: Live<UserObject>, count: u32) -> Result {
        object.release(count)
    }

    pub fn cuGraphRetainUserObject(
        self,
        graph: Live<Graph>,
        object: Live<UserObject>,
        count: u32,
        flags: u32,
    ) -> Result {
        graph.retain(&object, count, flags)
    }

    pub fn cuGraphReleaseUserObject(self, graph: Live<Graph>, object: Live<UserObject>, count: u32) -> Result {
        graph.release(&object, count)
    }

    pub unsafe fn cuDeviceGetGraphMemAttribute(
        self,
        device: &'static Device,
        attribute: CUgraphMem_attribute,
        value: *mut c_void,
    ) -> Result {
        // SAFETY: the API's contract.
        unsafe { write_array(value.cast(), &[device.graph_memory.figure(attribute)?]) }
    }

    pub unsafe fn cuDeviceSetGraphMemAttribute(
        self,
        device: &'static Device,
        attribute: CUgraphMem_attribute,
        value: *mut c_void,
    ) -> Result {
        // SAFETY: the API's contract.
        require(unsafe { slice(value.cast::<u64>(), 1) }? == [0], "a high mark can only be reset")?;
        device.graph_memory.reset(attribute)
    }

    pub fn cuDeviceGraphMemTrim(self, _: &'static Device) -> Result {
        Ok(())
    }
}
