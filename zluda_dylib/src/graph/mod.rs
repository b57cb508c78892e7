//! Graphs: their shape here, and nodes, executable graphs and capture in the modules below.

mod capture;
mod executable;
mod lists;
mod nodes;
mod parameters;

use std::ffi::CStr;

use cuda_types::*;
use understudy_ffi::Out;
use zluda_api::graph::{Executable, Graph, Node, UserObject};
use zluda_api::{Context, Device, HostFunction, Live, Result, require};

use crate::from_cuda::{from_handle, slice, write_array};
use crate::{ApiCall, sys};
use lists::{read_edges, write_dependencies, write_list};

from_handle!(even after a fault: CUgraph => Graph, CUgraphNode => Node, CUgraphExec => Executable);
from_handle!(CUuserObject => UserObject);

impl ApiCall {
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
        found.put(clone.find_clone_of(&node)?)
    }

    pub fn cuGraphGetId(self, graph: Live<Graph>, id: Out<u32>) -> Result {
        id.put(graph.id())
    }

    pub unsafe fn cuGraphGetNodes(self, graph: Live<Graph>, nodes: *mut CUgraphNode, count: &mut usize) -> Result {
        // SAFETY: each of the program's arrays is null or has room for `count` elements.
        unsafe { write_list(graph.nodes(), nodes, count) }
    }

    pub unsafe fn cuGraphGetRootNodes(self, graph: Live<Graph>, nodes: *mut CUgraphNode, count: &mut usize) -> Result {
        // SAFETY: each of the program's arrays is null or has room for `count` elements.
        unsafe { write_list(graph.roots(), nodes, count) }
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
        // SAFETY: each of the program's arrays is null or has room for `count` elements.
        unsafe {
            write_dependencies(&sources, from, data, &mut count.clone())?;
            write_list(targets, to, count)
        }
    }

    pub unsafe fn cuGraphGetEdges(
        self,
        graph: Live<Graph>,
        from: *mut CUgraphNode,
        to: *mut CUgraphNode,
        count: &mut usize,
    ) -> Result {
        // SAFETY: each of the program's arrays is null or has room for `count` elements.
        unsafe { self.cuGraphGetEdges_v2(graph, from, to, std::ptr::null_mut(), count) }
    }

    pub unsafe fn cuGraphNodeGetDependencies_v2(
        self,
        node: Live<Node>,
        nodes: *mut CUgraphNode,
        data: *mut CUgraphEdgeData,
        count: &mut usize,
    ) -> Result {
        // SAFETY: each of the program's arrays is null or has room for `count` elements.
        unsafe { write_dependencies(&node.dependencies()?, nodes, data, count) }
    }

    pub unsafe fn cuGraphNodeGetDependencies(
        self,
        node: Live<Node>,
        nodes: *mut CUgraphNode,
        count: &mut usize,
    ) -> Result {
        // SAFETY: each of the program's arrays is null or has room for `count` elements.
        unsafe { write_dependencies(&node.dependencies()?, nodes, std::ptr::null_mut(), count) }
    }

    pub unsafe fn cuGraphNodeGetDependentNodes_v2(
        self,
        node: Live<Node>,
        nodes: *mut CUgraphNode,
        data: *mut CUgraphEdgeData,
        count: &mut usize,
    ) -> Result {
        // SAFETY: each of the program's arrays is null or has room for `count` elements.
        unsafe { write_dependencies(&node.dependents()?, nodes, data, count) }
    }

    pub unsafe fn cuGraphNodeGetDependentNodes(
        self,
        node: Live<Node>,
        nodes: *mut CUgraphNode,
        count: &mut usize,
    ) -> Result {
        // SAFETY: each of the program's arrays is null or has room for `count` elements.
        unsafe { write_dependencies(&node.dependents()?, nodes, std::ptr::null_mut(), count) }
    }

    pub unsafe fn cuGraphAddDependencies_v2(
        self,
        graph: Live<Graph>,
        from: *const CUgraphNode,
        to: *const CUgraphNode,
        data: *const CUgraphEdgeData,
        count: usize,
    ) -> Result {
        // SAFETY: the program gives `count` elements in each array; only the edge data may be absent.
        graph.connect(&unsafe { read_edges(from, to, data, count) }?)
    }

    pub unsafe fn cuGraphAddDependencies(
        self,
        graph: Live<Graph>,
        from: *const CUgraphNode,
        to: *const CUgraphNode,
        count: usize,
    ) -> Result {
        // SAFETY: the program gives `count` nodes in each array.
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
        // SAFETY: the program gives `count` elements in each array; only the edge data may be absent.
        graph.disconnect(&unsafe { read_edges(from, to, data, count) }?)
    }

    pub unsafe fn cuGraphRemoveDependencies(
        self,
        graph: Live<Graph>,
        from: *const CUgraphNode,
        to: *const CUgraphNode,
        count: usize,
    ) -> Result {
        // SAFETY: the program gives `count` nodes in each array.
        graph.disconnect(&unsafe { read_edges(from, to, std::ptr::null(), count) }?)
    }

    pub fn cuGraphDestroyNode(self, node: Live<Node>) -> Result {
        node.destroy()
    }

    pub fn cuGraphNodeGetType(self, node: Live<Node>, kind: Out<CUgraphNodeType>) -> Result {
        kind.put(node.work()?.node_type())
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
        // SAFETY: the program gives a destructor that may be called with `data` on any thread.
        object.put(UserObject::create(unsafe { HostFunction::new(destructor, data) }?, count, flags)?.handle())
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
        // SAFETY: every attribute is a `u64`, for which the program gives room.
        unsafe { write_array(value.cast(), &[self.driver()?.memory.graph_usage(device.id()).attribute(attribute)?]) }
    }

    pub unsafe fn cuDeviceSetGraphMemAttribute(
        self,
        device: &'static Device,
        attribute: CUgraphMem_attribute,
        value: *mut c_void,
    ) -> Result {
        // SAFETY: every attribute is a `u64`, and the program gives one.
        require(unsafe { slice(value.cast::<u64>(), 1) }? == [0], "a high mark can only be reset")?;
        self.driver()?.memory.graph_usage(device.id()).reset(attribute)
    }

    pub fn cuDeviceGraphMemTrim(self, _: &'static Device) -> Result {
        Ok(())
    }
}
