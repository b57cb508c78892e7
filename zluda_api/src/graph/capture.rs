//! Builds a graph by stream capture: operations become nodes, and events between streams become edges.
//!
//! [`crate::capture`] keeps track of the streams, and of what each one's next node will depend on.

use cuda_types::*;

use super::{Dependency, Graph, GraphOwner, Node, OnChange};
use crate::capture::{Capture, CaptureTarget};
use crate::{Live, LiveCheck, Operation, Result, Stream, require};

impl Stream {
    /// Starts a capture into a new graph.
    pub fn begin_capture(&self, mode: CUstreamCaptureMode) -> Result {
        self.begin(mode, &[], || {
            let graph = Graph::create(self.driver())?;
            graph.state.lock().owner = GraphOwner::Capture;
            Ok(CaptureTarget { graph: graph.handle(), is_new: true, on_cancel })
        })
    }

    /// Starts a capture into an existing graph, after some of its nodes.
    pub fn begin_capture_to(
        &self,
        mode: CUstreamCaptureMode,
        graph: &LiveCheck<Graph>,
        after: &[Dependency],
    ) -> Result {
        self.begin(mode, after, || {
            graph.check_members(after)?;
            Ok(CaptureTarget { graph: graph.handle(), is_new: false, on_cancel })
        })
    }

    /// Starts a capture that gives an existing graph's nodes new parameters.
    pub fn begin_recapture(&self, mode: CUstreamCaptureMode, graph: &LiveCheck<Graph>, on_change: OnChange) -> Result {
        self.begin_capture_to(mode, graph, &[])?;
        graph.begin_recapture(on_change);
        Ok(())
    }

    /// `target` is called only if the stream can be captured.
    fn begin(
        &self,
        mode: CUstreamCaptureMode,
        after: &[Dependency],
        target: impl FnOnce() -> Result<CaptureTarget>,
    ) -> Result {
        require(mode.name().is_some(), "unknown capture mode")?;
        self.driver().captures.begin(self.identity(), || {
            let target = target()?;
            Ok(Capture::new(self.driver().new_id(), target, mode, self.identity(), after))
        })
    }

    pub fn end_capture(&self) -> Result<Live<Graph>> {
        let capture = self.driver().captures.end(self.identity())?;
        let graph = LiveCheck::<Graph>::find(capture.target.graph)?;
        let joined = graph.with_ancestors(capture.origin_dependencies());
        let recaptured = graph.end_recapture();
        let verdict = capture.check_complete(&joined).and(recaptured);
        if capture.target.is_new {
            graph.state.lock().owner = GraphOwner::Program;
            if verdict.is_err() {
                graph.abandon();
            }
        }
        verdict.map(|()| graph)
    }

    /// Adds to or replaces what the stream's next node will depend on.
    pub fn update_capture_dependencies(&self, dependencies: &[Dependency], replace: bool) -> Result {
        let validate = |graph| LiveCheck::<Graph>::find(graph)?.check_members(dependencies);
        self.driver().captures.update_dependencies(self.identity(), dependencies, replace, validate)
    }

    /// Adds a node to the stream's capture. It fails if there is none.
    pub(crate) fn add_captured_node(&self, operation: Operation) -> Result<Live<Node>> {
        let captures = &self.driver().captures;
        let (graph, dependencies) = captures.next_node(self.identity())?;
        // Outside the captures' lock, since a recapture calls the program.
        let added = LiveCheck::<Graph>::find(graph).and_then(|graph| graph.add(&dependencies, operation.into()));
        let node = added.inspect_err(|_| self.invalidate_capture())?;
        captures.update_dependencies(self.identity(), &[Dependency::plain(node.handle())], true, |_| Ok(()))?;
        Ok(node)
    }
}

fn on_cancel(target: CaptureTarget) {
    let Ok(graph) = LiveCheck::<Graph>::find(target.graph) else { return };
    // No call is there to be told that nodes were left over.
    let _ = graph.end_recapture();
    if target.is_new {
        graph.abandon();
    }
}
