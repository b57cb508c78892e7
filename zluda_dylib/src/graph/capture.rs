//! Stream capture.

use std::sync::Arc;

use cuda_types::*;
use understudy_ffi::{Out, write_optional};
use zluda_api::capture::exchange_capture_mode;
use zluda_api::graph::{Graph, NodeChange};
use zluda_api::{Error, Live, Result, StreamRef, require};

use super::lists::{lossy_query, read_dependencies};
use super::parameters::describe;
use crate::ApiCall;
use crate::user_data::UserData;

impl ApiCall {
    pub fn cuStreamBeginCapture(self, stream: StreamRef) -> Result {
        self.cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)
    }

    pub fn cuStreamBeginCapture_v2(self, stream: StreamRef, mode: CUstreamCaptureMode) -> Result {
        stream.begin_capture(mode)
    }

    pub unsafe fn cuStreamBeginCaptureToGraph(
        self,
        stream: StreamRef,
        graph: Live<Graph>,
        dependencies: *const CUgraphNode,
        data: *const CUgraphEdgeData,
        count: usize,
        mode: CUstreamCaptureMode,
    ) -> Result {
        // SAFETY: the program gives `count` nodes, and as much edge data or none.
        let dependencies = unsafe { read_dependencies(dependencies, data, count) }?;
        stream.begin_capture_to(mode, &graph, &dependencies)
    }

    pub unsafe fn cuStreamBeginRecaptureToGraph(
        self,
        stream: StreamRef,
        mode: CUstreamCaptureMode,
        graph: Live<Graph>,
        callback: CUgraphRecaptureCallback,
        data: *mut c_void,
    ) -> Result {
        let data = UserData::new(data);
        let on_change = move |change: NodeChange| {
            let Some(callback) = callback else { return Ok(()) };
            // A node exposes one copy of a kernel's arguments at a time, so a scratch node exposes the old ones.
            let scratch = change.node.scratch();
            let old = describe(&scratch, change.old);
            let new = describe(change.node, change.new);
            // SAFETY: the program registered this callback with this data, and both records outlive the call.
            match unsafe { callback(data.get(), change.node.handle(), &old, &new, change.status) } {
                CUDA_SUCCESS => Ok(()),
                _ => Err(Error::new(CUDA_ERROR_GRAPH_RECAPTURE_FAILURE, "the program's callback refused a change")),
            }
        };
        stream.begin_recapture(mode, &graph, Arc::new(on_change))
    }

    pub fn cuStreamEndCapture(self, stream: StreamRef, graph: Option<Out<CUgraph>>) -> Result {
        write_optional(&graph, CUgraph::NULL);
        write_optional(&graph, stream.end_capture()?.handle());
        Ok(())
    }

    pub fn cuThreadExchangeStreamCaptureMode(self, mode: &mut CUstreamCaptureMode) -> Result {
        *mode = exchange_capture_mode(*mode);
        Ok(())
    }

    pub fn cuStreamIsCapturing(self, stream: StreamRef, status: Out<CUstreamCaptureStatus>) -> Result {
        self.cuStreamGetCaptureInfo(stream, status, None)
    }

    pub fn cuStreamGetCaptureInfo(
        self,
        stream: StreamRef,
        status: Out<CUstreamCaptureStatus>,
        id: Option<Out<u64>>,
    ) -> Result {
        self.cuStreamGetCaptureInfo_v2(stream, status, id, None, None, None)
    }

    pub fn cuStreamGetCaptureInfo_v2(
        self,
        stream: StreamRef,
        status: Out<CUstreamCaptureStatus>,
        id: Option<Out<u64>>,
        graph: Option<Out<CUgraph>>,
        nodes: Option<Out<*const CUgraphNode>>,
        count: Option<Out<usize>>,
    ) -> Result {
        self.cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, None, count)
    }

    pub fn cuStreamGetCaptureInfo_v3(
        self,
        stream: StreamRef,
        status: Out<CUstreamCaptureStatus>,
        id: Option<Out<u64>>,
        graph: Option<Out<CUgraph>>,
        nodes: Option<Out<*const CUgraphNode>>,
        data: Option<Out<*const CUgraphEdgeData>>,
        count: Option<Out<usize>>,
    ) -> Result {
        require(data.is_none() || nodes.is_some(), "edge data is asked for without its nodes")?;
        let Some(info) = stream.capture_info()? else {
            return status.put(CU_STREAM_CAPTURE_STATUS_NONE);
        };
        if info.is_invalidated {
            return status.put(CU_STREAM_CAPTURE_STATUS_INVALIDATED);
        }
        if nodes.is_some() && data.is_none() && !info.all_plain {
            return Err(lossy_query());
        }
        write_optional(&id, info.id);
        write_optional(&graph, info.graph);
        let is_empty = info.nodes.is_empty();
        write_optional(&nodes, if is_empty { std::ptr::null() } else { info.nodes.cast() });
        write_optional(&data, if is_empty { std::ptr::null() } else { info.data });
        write_optional(&count, info.nodes.len());
        status.put(CU_STREAM_CAPTURE_STATUS_ACTIVE)
    }

    pub unsafe fn cuStreamUpdateCaptureDependencies(
        self,
        stream: StreamRef,
        nodes: *mut CUgraphNode,
        count: usize,
        flags: u32,
    ) -> Result {
        // SAFETY: the program gives `count` nodes.
        unsafe { self.cuStreamUpdateCaptureDependencies_v2(stream, nodes, std::ptr::null(), count, flags) }
    }

    pub unsafe fn cuStreamUpdateCaptureDependencies_v2(
        self,
        stream: StreamRef,
        nodes: *mut CUgraphNode,
        data: *const CUgraphEdgeData,
        count: usize,
        flags: u32,
    ) -> Result {
        require(CUstreamUpdateCaptureDependencies_flags(flags).name().is_some(), "unknown flags")?;
        // SAFETY: the program gives `count` nodes, and as much edge data or none.
        let dependencies = unsafe { read_dependencies(nodes, data, count) }?;
        stream.update_capture_dependencies(&dependencies, flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES.0)
    }
}
