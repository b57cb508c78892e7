//! Instantiating, updating and launching graphs.

use cuda_types::*;
use understudy_ffi::{Out, write_optional};
use zluda_api::graph::{Executable, Graph, Node};
use zluda_api::{Error, Live, Result, StreamRef, require};

use crate::ApiCall;
use crate::from_cuda::write_text;

const UPLOAD: u64 = CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD.0 as u64;

impl ApiCall {
    pub fn cuGraphInstantiateWithParams(
        self,
        out: Out<CUgraphExec>,
        graph: Live<Graph>,
        params: &mut CUDA_GRAPH_INSTANTIATE_PARAMS,
    ) -> Result {
        params.result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
        params.hErrNode_out = CUgraphNode::NULL;
        if params.flags & UPLOAD != 0 {
            self.stream(params.hUploadStream)?;
        }
        let executable = Executable::new(&graph, params.flags).map_err(|failure| {
            params.result_out = failure.result;
            params.hErrNode_out = failure.node;
            failure.error
        })?;
        params.result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
        out.put(executable.handle())
    }

    pub fn cuGraphInstantiateWithFlags(self, out: Out<CUgraphExec>, graph: Live<Graph>, flags: u64) -> Result {
        require(flags & UPLOAD == 0, "uploading needs a stream")?;
        self.cuGraphInstantiateWithParams(
            out,
            graph,
            &mut CUDA_GRAPH_INSTANTIATE_PARAMS { flags, ..Default::default() },
        )
    }

    pub unsafe fn cuGraphInstantiate_v2(
        self,
        out: Out<CUgraphExec>,
        graph: Live<Graph>,
        error_node: Option<Out<CUgraphNode>>,
        log: *mut c_char,
        capacity: usize,
    ) -> Result {
        let mut params = CUDA_GRAPH_INSTANTIATE_PARAMS::default();
        let result = self.cuGraphInstantiateWithParams(out, graph, &mut params);
        write_optional(&error_node, params.hErrNode_out);
        if let Err(error) = &result
            && !log.is_null()
        {
            // SAFETY: the program gives a log of `capacity` bytes.
            unsafe { write_text(log, capacity, &error.to_string()) }?;
        }
        result
    }

    pub fn cuGraphExecDestroy(self, executable: Live<Executable>) -> Result {
        executable.retire()
    }

    pub fn cuGraphExecGetFlags(self, executable: Live<Executable>, flags: Out<u64>) -> Result {
        flags.put(executable.flags())
    }

    pub fn cuGraphExecGetId(self, executable: Live<Executable>, id: Out<u32>) -> Result {
        id.put(executable.id())
    }

    pub fn cuGraphLaunch(self, executable: Live<Executable>, stream: StreamRef) -> Result {
        executable.launch(&stream)
    }

    pub fn cuGraphUpload(self, _: Live<Executable>, stream: StreamRef) -> Result {
        stream.forbid_capture()
    }

    pub fn cuGraphExecUpdate_v2(
        self,
        executable: Live<Executable>,
        graph: Live<Graph>,
        info: &mut CUgraphExecUpdateResultInfo,
    ) -> Result {
        *info = CUgraphExecUpdateResultInfo { result: CU_GRAPH_EXEC_UPDATE_ERROR, ..Default::default() };
        let Some(failure) = executable.update(&graph)? else {
            info.result = CU_GRAPH_EXEC_UPDATE_SUCCESS;
            return Ok(());
        };
        *info = CUgraphExecUpdateResultInfo {
            result: failure.result,
            errorNode: failure.node,
            errorFromNode: failure.from,
        };
        Err(Error::new(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, format!("{:?}", failure.result)))
    }

    pub fn cuGraphExecUpdate(
        self,
        executable: Live<Executable>,
        graph: Live<Graph>,
        error_node: Option<Out<CUgraphNode>>,
        outcome: Out<CUgraphExecUpdateResult>,
    ) -> Result {
        let mut info = CUgraphExecUpdateResultInfo::default();
        let result = self.cuGraphExecUpdate_v2(executable, graph, &mut info);
        write_optional(&error_node, info.errorNode);
        outcome.write(info.result);
        result
    }

    pub fn cuGraphNodeGetEnabled(self, executable: Live<Executable>, node: Live<Node>, enabled: Out<u32>) -> Result {
        enabled.put(executable.is_enabled(&node)?.into())
    }

    pub fn cuGraphNodeSetEnabled(self, executable: Live<Executable>, node: Live<Node>, enabled: u32) -> Result {
        executable.set_enabled(&node, enabled != 0)
    }
}
