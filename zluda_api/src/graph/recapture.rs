//! Capturing into a graph a second time. The same nodes must come in the same order; each takes its new parameters.

use std::sync::Arc;

use cuda_types::*;
use parking_lot::MutexGuard;

use super::link::{Link, NodeId};
use super::{Graph, GraphState, Node, NodeWork};
use crate::{Error, Live, LiveCheck, Result};

/// A node whose parameters differ from what they were.
pub struct NodeChange<'a> {
    pub node: &'a LiveCheck<Node>,
    pub old: &'a NodeWork,
    pub new: &'a NodeWork,
    pub status: CUgraphRecaptureStatus,
}

/// Is told of each change, and ends the recapture by failing.
pub type OnChange = Arc<dyn Fn(NodeChange) -> Result + Send + Sync>;

pub(super) struct Recapture {
    /// The nodes below this number have been captured again.
    next: NodeId,
    on_change: OnChange,
}

fn failure(reason: &'static str) -> Error {
    Error::new(CUDA_ERROR_GRAPH_RECAPTURE_FAILURE, reason)
}

impl Graph {
    pub(super) fn begin_recapture(&self, on_change: OnChange) {
        let mut state = self.state.lock();
        state.recapture = Some(Recapture { next: 0, on_change });
        let user_objects = std::mem::take(&mut state.user_objects);
        // Their destructors run outside the lock.
        drop(state);
        drop(user_objects);
    }

    /// Does nothing if the graph is not being recaptured.
    pub(super) fn end_recapture(&self) -> Result {
        let mut state = self.state.lock();
        let Some(recapture) = state.recapture.take() else { return Ok(()) };
        if state.entries.range(recapture.next..).next().is_some() {
            return Err(failure("fewer nodes were captured than the graph has"));
        }
        Ok(())
    }
}

/// Gives the graph's next node `new` as its parameters. The lock is released before the program is told of a change.
pub(super) fn replace_next(
    graph: &LiveCheck<Graph>,
    mut guard: MutexGuard<GraphState>,
    links: &[Link],
    new: NodeWork,
) -> Result<Live<Node>> {
    let state = &mut *guard;
    let too_many = || failure("more nodes were captured than the graph has");
    let recapture = state.recapture.as_mut().ok_or_else(too_many)?;
    let (&id, entry) = state.entries.range_mut(recapture.next..).next().ok_or_else(too_many)?;
    let has_same_edges =
        links.len() == entry.dependencies.len() && links.iter().all(|&link| state.edges.contains(link, id));
    if !has_same_edges || entry.work.node_type() != new.node_type() {
        return Err(failure("the graph's shape has changed"));
    }
    recapture.next = id + 1;
    let node = entry.node.clone();
    if have_same_parameters(&entry.work, &new) {
        return Ok(node);
    }
    if new.manages_memory() {
        return Err(failure("an allocation or a free has changed"));
    }
    graph.adopt(&new);
    let old = std::mem::replace(&mut entry.work, new.clone());
    let on_change = recapture.on_change.clone();
    drop(guard);
    let status = match old.check_update(&new) {
        Ok(()) => CU_GRAPH_RECAPTURE_ELIGIBLE_FOR_UPDATE,
        Err(_) => CU_GRAPH_RECAPTURE_INELIGIBLE_FOR_UPDATE,
    };
    let verdict = on_change(NodeChange { node: &node, old: &old, new: &new, status });
    old.abandon_graphs();
    verdict.map(|()| node)
}

fn have_same_parameters(old: &NodeWork, new: &NodeWork) -> bool {
    match (old, new) {
        (NodeWork::Empty, NodeWork::Empty) => true,
        (NodeWork::Operation(old), NodeWork::Operation(new)) => old.has_same_parameters(new),
        _ => false,
    }
}
