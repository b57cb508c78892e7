//! The actions on graphs. Each graph is a chain, so that its work has one order.

use cuda_types::*;

use super::driver;
use super::model::{Graph, LEGACY, Model, Object};
use super::work::{Effect, Work};

/// The error for a graph that has been destroyed.
const DEAD: CUresult = CUDA_ERROR_INVALID_VALUE;
/// Graphs that hold copies of one another would double at each step.
const MAX_NODES: usize = 40;

impl Model<'_> {
    pub fn on_graph(&mut self, stream: usize) -> Option<()> {
        let choice = self.below(16);
        let graph = match self.pick(|model| &model.graphs) {
            Some(graph) if choice > 1 => graph,
            _ => return self.capture(stream),
        };
        let handle = self.graphs[graph].handle;
        let expected = self.graphs[graph].expected_result(DEAD);
        match choice {
            2..5 => self.extend(graph)?,
            5 => {
                let mut copy = CUgraph::NULL;
                self.accepted(cu!(cuGraphClone(&mut copy, handle) => expected))?;
                self.graphs.push(Object::new(copy, self.graphs[graph].state.clone()));
            }
            6 => {
                self.accepted(cu!(cuGraphDestroy(handle) => expected))?;
                self.graphs[graph].is_live = false;
            }
            7..10 => {
                let mut executable = CUgraphExec::NULL;
                self.accepted(cu!(cuGraphInstantiateWithFlags(&mut executable, handle, 0) => expected))?;
                self.executables.push(Object::new(executable, self.graphs[graph].state.clone()));
            }
            10 => self.update(graph)?,
            11 => {
                let executable = self.pick(|model| &model.executables)?;
                let it = &self.executables[executable];
                self.accepted(cu!(cuGraphExecDestroy(it.handle) => it.expected_result(DEAD)))?;
                self.executables[executable].is_live = false;
            }
            _ => self.launch(stream)?,
        }
        Some(())
    }

    /// Makes a graph by capture. Another thread's wait for the context would invalidate that, so if there are other
    /// threads it makes an empty graph instead.
    fn capture(&mut self, stream: usize) -> Option<()> {
        let mut handle = CUgraph::NULL;
        let mut works = Vec::new();
        let stream_handle = self.streams[stream].handle;
        if self.is_alone {
            let expected = self.streams[stream].expected_result(CUDA_ERROR_INVALID_HANDLE);
            let expected = if stream == LEGACY { CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED } else { expected };
            let mode = CUstreamCaptureMode(self.below(3) as _);
            self.accepted(cu!(cuStreamBeginCapture_v2(stream_handle, mode) => expected))?;
            works = (0..self.below(6)).filter_map(|_| self.work()).collect();
            for work in &works {
                self.issue(work, stream, CUDA_SUCCESS);
            }
            let is_invalidated = self.below(8) == 7;
            if is_invalidated {
                _ = cu!(cuStreamSynchronize(stream_handle) => CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
            }
            let expected = if is_invalidated { CUDA_ERROR_STREAM_CAPTURE_INVALIDATED } else { CUDA_SUCCESS };
            self.accepted(cu!(cuStreamEndCapture(stream_handle, &mut handle) => expected))?;
        } else {
            cu!(cuGraphCreate(&mut handle, 0));
        }
        self.graphs.push(Object::new(handle, Graph { nodes: works.len(), works, past: 0 }));
        Some(())
    }

    pub fn last_node(&self, graph: usize) -> Option<CUgraphNode> {
        let it = &self.graphs[graph];
        let mut nodes = [CUgraphNode::NULL; MAX_NODES];
        let mut count = MAX_NODES;
        let is_accepted = cu!(cuGraphGetNodes(it.handle, nodes.as_mut_ptr(), &mut count) => it.expected_result(DEAD));
        if is_accepted { nodes[..count].last().copied() } else { None }
    }

    /// Appends a memset node, or another graph as a child.
    fn extend(&mut self, graph: usize) -> Option<()> {
        let handle = self.graphs[graph].handle;
        let expected = self.graphs[graph].expected_result(DEAD);
        let last = self.last_node(graph);
        let after = last.as_slice().as_ptr();
        let count = last.as_slice().len();
        let mut node = CUgraphNode::NULL;
        let child = self.pick(|model| &model.graphs).filter(|&child| child != graph && self.graphs[child].is_live);
        let added = match child {
            Some(child) => self.graphs[child].state.clone(),
            None => Graph { works: vec![Work { effect: Effect::Memset(9), ..self.work()? }], ..Graph::default() },
        };
        let nodes = self.graphs[graph].state.nodes + added.nodes + 1;
        if nodes > MAX_NODES {
            return None;
        }
        self.accepted(if let Some(child) = child {
            cu!(cuGraphAddChildGraphNode(&mut node, handle, after, count, self.graphs[child].handle) => expected)
        } else {
            let dst = self.address(&added.works[0]);
            let width = added.works[0].count;
            let mut context = CUcontext::NULL;
            let memset = CUDA_MEMSET_NODE_PARAMS { dst, pitch: 0, value: 9, elementSize: 4, width, height: 1 };
            cu!(cuCtxGetCurrent(&mut context));
            cu!(cuGraphAddMemsetNode(&mut node, handle, after, count, &memset, context) => expected)
        })?;
        self.graphs[graph].state.nodes = nodes;
        self.graphs[graph].state.works.extend(added.works);
        Some(())
    }

    /// The model does not say which updates are possible, only that one changes all or nothing.
    fn update(&mut self, graph: usize) -> Option<()> {
        let executable = self.pick(|model| &model.executables)?;
        let from = &self.graphs[graph];
        let to = &mut self.executables[executable];
        // SAFETY: the only pointer is to a live value.
        match unsafe { driver::cuGraphExecUpdate_v2(to.handle, from.handle, &mut Default::default()) } {
            result if !(from.is_live && to.is_live) => assert_eq!(result, DEAD),
            CUDA_SUCCESS => to.state.works.clone_from(&from.state.works),
            result => assert_eq!(result, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE),
        }
        Some(())
    }

    fn launch(&mut self, stream: usize) -> Option<()> {
        let executable = self.pick(|model| &model.executables)?;
        let Graph { works, past, .. } = self.executables[executable].state.clone();
        if !self.streams[stream].is_live || !works.iter().all(|work| self.is_possible(work)) {
            return None;
        }
        if self.executables[executable].is_live {
            // Its launches run one at a time.
            self.streams[stream].state.past |= past;
            let buffers: Vec<usize> = works.iter().flat_map(Work::buffers).collect();
            self.record_use(stream, &buffers);
            for work in &works {
                self.apply(work);
            }
            self.executables[executable].state.past = self.streams[stream].state.past;
        }
        let it = &self.executables[executable];
        self.accepted(cu!(cuGraphLaunch(it.handle, self.streams[stream].handle) => it.expected_result(DEAD)))
    }

    pub fn destroy_graphs(&mut self) {
        for graph in &self.graphs {
            _ = cu!(cuGraphDestroy(graph.handle) => graph.expected_result(DEAD));
        }
        for executable in &self.executables {
            _ = cu!(cuGraphExecDestroy(executable.handle) => executable.expected_result(DEAD));
        }
    }
}
