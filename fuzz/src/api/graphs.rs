//! The actions on graphs. Each graph is a chain, so that its work has one order.

use cuda_types::*;

use super::driver;
use super::model::{Graph, LEGACY, Made, Model};
use super::work::{Effect, Work};

const DEAD: CUresult = CUDA_ERROR_INVALID_VALUE;
/// Graphs that hold copies of one another would double at each step.
const MOST_NODES: usize = 40;

impl Model<'_> {
    pub fn on_graph(&mut self, stream: usize) -> Option<()> {
        let choice = self.below(16);
        let Some(graph) = self.pick(|it| &it.graphs).filter(|_| choice > 1) else { return self.capture(stream) };
        let (handle, expected) = (self.graphs[graph].handle, self.graphs[graph].or(DEAD));
        match choice {
            2..5 => self.extend(graph)?,
            5 => {
                let mut copy = CUgraph::NULL;
                self.accepted(cu!(cuGraphClone(&mut copy, handle) => expected))?;
                self.graphs.push(Made::new(copy, self.graphs[graph].state.clone()));
            }
            6 => {
                self.accepted(cu!(cuGraphDestroy(handle) => expected))?;
                self.graphs[graph].is_live = false;
            }
            7..10 => {
                let mut executable = CUgraphExec::NULL;
                self.accepted(cu!(cuGraphInstantiateWithFlags(&mut executable, handle, 0) => expected))?;
                self.executables.push(Made::new(executable, self.graphs[graph].state.clone()));
            }
            10 => self.update(graph)?,
            11 => {
                let executable = self.pick(|it| &it.executables)?;
                let it = &self.executables[executable];
                self.accepted(cu!(cuGraphExecDestroy(it.handle) => it.or(DEAD)))?;
                self.executables[executable].is_live = false;
            }
            _ => self.launch(stream)?,
        }
        Some(())
    }

    /// Another thread's wait for the context would ruin a capture, so among others this makes an empty graph.
    fn capture(&mut self, stream: usize) -> Option<()> {
        let (mut handle, mut works, queue) = (CUgraph::NULL, Vec::new(), self.streams[stream].handle);
        if self.is_alone {
            let expected = self.streams[stream].or(CUDA_ERROR_INVALID_HANDLE);
            let expected = if stream == LEGACY { CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED } else { expected };
            let mode = CUstreamCaptureMode(self.below(3) as _);
            self.accepted(cu!(cuStreamBeginCapture_v2(queue, mode) => expected))?;
            works = (0..self.below(6)).filter_map(|_| self.work()).collect();
            works.iter().for_each(|work| _ = self.issue(work, stream, CUDA_SUCCESS));
            let is_ruined =
                self.below(8) == 7 && !cu!(cuStreamSynchronize(queue) => CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
            let expected = if is_ruined { CUDA_ERROR_STREAM_CAPTURE_INVALIDATED } else { CUDA_SUCCESS };
            self.accepted(cu!(cuStreamEndCapture(queue, &mut handle) => expected))?;
        } else {
            cu!(cuGraphCreate(&mut handle, 0));
        }
        self.graphs.push(Made::new(handle, Graph { nodes: works.len(), works, past: 0 }));
        Some(())
    }

    pub fn last_node(&self, graph: usize) -> Option<CUgraphNode> {
        let (it, mut nodes, mut count) = (&self.graphs[graph], [CUgraphNode::NULL; MOST_NODES], MOST_NODES);
        cu!(cuGraphGetNodes(it.handle, nodes.as_mut_ptr(), &mut count) => it.or(DEAD)).then_some(())?;
        nodes[..count].last().copied()
    }

    /// Adds a fill, or a copy of another graph.
    fn extend(&mut self, graph: usize) -> Option<()> {
        let (handle, expected, last) = (self.graphs[graph].handle, self.graphs[graph].or(DEAD), self.last_node(graph));
        let (after, count, mut node) = (last.as_slice().as_ptr(), last.as_slice().len(), CUgraphNode::NULL);
        let child = self.pick(|it| &it.graphs).filter(|&child| child != graph && self.graphs[child].is_live);
        let added = match child {
            Some(child) => self.graphs[child].state.clone(),
            None => Graph { works: vec![Work { effect: Effect::Fill(9), ..self.work()? }], ..Graph::default() },
        };
        let nodes = Some(self.graphs[graph].state.nodes + added.nodes + 1).filter(|&nodes| nodes <= MOST_NODES)?;
        self.accepted(if let Some(child) = child {
            cu!(cuGraphAddChildGraphNode(&mut node, handle, after, count, self.graphs[child].handle) => expected)
        } else {
            let (dst, width, mut context) = (self.address(&added.works[0]), added.works[0].count, CUcontext::NULL);
            let fill = CUDA_MEMSET_NODE_PARAMS { dst, pitch: 0, value: 9, elementSize: 4, width, height: 1 };
            cu!(cuCtxGetCurrent(&mut context));
            cu!(cuGraphAddMemsetNode(&mut node, handle, after, count, &fill, context) => expected)
        })?;
        self.graphs[graph].state.nodes = nodes;
        self.graphs[graph].state.works.extend(added.works);
        Some(())
    }

    /// The model does not say which updates are possible, only that one changes all or nothing.
    fn update(&mut self, graph: usize) -> Option<()> {
        let executable = self.pick(|it| &it.executables)?;
        let (from, to) = (&self.graphs[graph], &mut self.executables[executable]);
        // SAFETY: the only pointer is to a live value.
        match unsafe { driver::cuGraphExecUpdate_v2(to.handle, from.handle, &mut Default::default()) } {
            result if !(from.is_live && to.is_live) => assert_eq!(result, DEAD),
            CUDA_SUCCESS => to.state.works.clone_from(&from.state.works),
            result => assert_eq!(result, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE),
        }
        Some(())
    }

    fn launch(&mut self, stream: usize) -> Option<()> {
        let executable = self.pick(|it| &it.executables)?;
        let Graph { works, past, .. } = self.executables[executable].state.clone();
        (self.streams[stream].is_live && works.iter().all(|work| self.is_possible(work))).then_some(())?;
        if self.executables[executable].is_live {
            // Its launches run one at a time.
            self.streams[stream].state.past |= past;
            let buffers: Vec<usize> = works.iter().flat_map(Work::buffers).collect();
            self.claim(stream, &buffers);
            works.iter().for_each(|work| self.apply(work));
            self.executables[executable].state.past = self.streams[stream].state.past;
        }
        let it = &self.executables[executable];
        self.accepted(cu!(cuGraphLaunch(it.handle, self.streams[stream].handle) => it.or(DEAD)))
    }

    pub fn destroy_graphs(&mut self) {
        self.graphs.iter().for_each(|it| _ = cu!(cuGraphDestroy(it.handle) => it.or(DEAD)));
        self.executables.iter().for_each(|it| _ = cu!(cuGraphExecDestroy(it.handle) => it.or(DEAD)));
    }
}
