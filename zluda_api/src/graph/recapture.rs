//! Capturing into a graph a second time. The same nodes must come in the same order; each takes its new parameters.

use std::sync::Arc;

use cuda_types::*;
use parking_lot::MutexGuard;

use super::edges::Link;
use super::{Graph, Node, NodeId, Operation, State};
use crate::{Error, Live, LiveCheck, Result};

/// A node whose parameters differ from what they were.
pub struct Change<'a> {
    pub node: &'a LiveCheck<Node>,
    pub old: &'a Operation,
    pub new: &'a Operation,
    pub status: CUgraphRecaptureStatus,
}

/// Hears of each change, and ends the recapture by failing.
pub type OnChange = Arc<dyn Fn(Change) -> Result + Send + Sync>;

pub(super) struct Recapture {
    next: NodeId,
    on_change: OnChange,
}

pub(super) fn failure(reason: &'static str) -> Error {
    Error::new(CUDA_ERROR_GRAPH_RECAPTURE_FAILURE, reason)
}

impl Graph {
    pub(super) fn begin_recapture(&self, on_change: OnChange) {
        let mut state = self.state.lock();
        state.recapture = Some(Recapture { next: 0, on_change });
        let references = std::mem::take(&mut state.references);
        drop(state);
        drop(references);
    }

    pub(super) fn end_recapture(&self) -> Result {
        let mut state = self.state.lock();
        let left_over = state.recapture.take().is_some_and(|it| state.entries.range(it.next..).next().is_some());
        if left_over { Err(failure("fewer nodes were captured than the graph has")) } else { Ok(()) }
    }
}

pub(super) fn replace_next(
    graph: &LiveCheck<Graph>,
    mut guard: MutexGuard<State>,
    links: &[Link],
    new: Operation,
) -> Result<Live<Node>> {
    let state = &mut *guard;
    let next = state.recapture.as_mut().and_then(|it| Some((state.entries.range_mut(it.next..).next()?, it)));
    let ((&id, entry), recapture) = next.ok_or_else(|| failure("more nodes were captured than the graph has"))?;
    let same_edges = links.len() == entry.dependencies.len() && links.iter().all(|&link| state.edges.has(link, id));
    if !same_edges || entry.operation.kind() != new.kind() {
        return Err(failure("the graph's shape has changed"));
    }
    recapture.next = id + 1;
    let node = entry.node.clone();
    if same_parameters(&entry.operation, &new) {
        return Ok(node);
    }
    if new.manages_memory() {
        return Err(failure("an allocation or a free has changed"));
    }
    graph.adopt(&new);
    let (old, on_change) = (std::mem::replace(&mut entry.operation, new.clone()), recapture.on_change.clone());
    drop(guard);
    let status = old
        .obstacle_to(&new)
        .map_or(CU_GRAPH_RECAPTURE_ELIGIBLE_FOR_UPDATE, |_| CU_GRAPH_RECAPTURE_INELIGIBLE_FOR_UPDATE);
    let verdict = on_change(Change { node: &node, old: &old, new: &new, status });
    old.graphs().iter().for_each(|child| child.abandon());
    verdict.map(|()| node)
}

fn same_parameters(old: &Operation, new: &Operation) -> bool {
    use Operation::*;
    match (old, new) {
        (Empty, Empty) => true,
        (Kernel(old), Kernel(new)) => old == new,
        (Memcpy(old), Memcpy(new)) => {
            let [old, new] = [old, new].map(|copy| (copy.transfer.to, copy.transfer.from, copy.transfer.extent));
            old == new
        }
        (Memset(old, _), Memset(new, _)) => (old.to, old.extent, old.pattern) == (new.to, new.extent, new.pattern),
        (Host(old), Host(new)) => {
            let [old, new] = [old, new].map(|call| (call.parts().0.map(|function| function as usize), call.parts().1));
            old == new
        }
        (Record(old), Record(new)) | (Wait(old), Wait(new)) => old == new,
        (Allocate(old), Allocate(new)) => old.bytes == new.bytes,
        (Free(old), Free(new)) => old.address() == new.address(),
        (Values(old), Values(new)) => old == new,
        _ => false,
    }
}
