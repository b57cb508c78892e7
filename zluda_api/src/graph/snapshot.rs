//! A copy of a graph as it was when instantiated, with a topological order in which to launch its nodes.
//!
//! The nodes go into the launching stream one after another. A back end spreads each kernel over the whole device
//! anyway, and CUDA does not promise that branches overlap.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use cuda_types::*;
use rustc_hash::FxHashMap;

use super::condition::Condition;
use super::user_object::HeldObjects;
use super::{Graph, NodeWork};
use crate::{Error, Operation, Result};

/// Why a graph cannot be instantiated.
pub struct InstantiateError {
    pub error: Error,
    pub result: CUgraphInstantiateResult,
    /// The node at fault, or null.
    pub node: CUgraphNode,
}

impl InstantiateError {
    fn of_graph(result: CUgraphInstantiateResult, error: Error) -> Self {
        Self { error, result, node: CUgraphNode::NULL }
    }
}

impl From<Error> for InstantiateError {
    fn from(error: Error) -> Self {
        Self::of_graph(CUDA_GRAPH_INSTANTIATE_ERROR, error)
    }
}

#[derive(Clone)]
pub(super) struct Snapshot {
    /// In the order in which they were added.
    pub nodes: Vec<SnapshotNode>,
    indices: Arc<FxHashMap<CUgraphNode, usize>>,
    order: Arc<[usize]>,
    pub conditions: Vec<Arc<Condition>>,
    pub user_objects: HeldObjects,
}

#[derive(Clone)]
pub(super) struct SnapshotNode {
    pub handle: CUgraphNode,
    pub work: NodeWork,
    /// Indices into [`Snapshot::nodes`].
    pub dependencies: Vec<usize>,
    pub is_enabled: bool,
    /// One for each of the graphs inside `work`.
    pub children: Vec<Arc<Snapshot>>,
}

impl Snapshot {
    pub fn new(graph: &Graph) -> std::result::Result<Self, InstantiateError> {
        Self::take(graph, false)
    }

    /// `is_in_body` says whether the graph lies, at any depth, in the body of a conditional node.
    fn take(graph: &Graph, is_in_body: bool) -> std::result::Result<Self, InstantiateError> {
        let state = graph.state.lock();
        let ids: Vec<_> = state.entries.keys().copied().collect();
        let mut nodes = Vec::with_capacity(ids.len());
        for entry in state.entries.values() {
            let handle = entry.node.handle();
            let work = entry.work.clone();
            if is_in_body && matches!(work, NodeWork::Operation(_)) && !work.is_device_work() {
                let reason = "a conditional node's body holds a node that it may not";
                return Err(InstantiateError {
                    error: Error::new(CUDA_ERROR_NOT_SUPPORTED, reason),
                    result: CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED,
                    node: handle,
                });
            }
            let mut children = Vec::new();
            for child in work.graphs() {
                children.push(Arc::new(Self::take(child, is_in_body || matches!(work, NodeWork::Conditional(_)))?));
            }
            let dependencies =
                entry.dependencies.values().map(|link| ids.partition_point(|&id| id < link.node)).collect();
            nodes.push(SnapshotNode { handle, work, dependencies, is_enabled: true, children });
        }
        if state.conditions.iter().any(|condition| !condition.has_node()) {
            let error = Error::invalid_value("a conditional handle belongs to no node");
            return Err(InstantiateError::of_graph(CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED, error));
        }
        let Some(order) = topological_order(&nodes) else {
            let error = Error::invalid_value("the graph has a cycle");
            return Err(InstantiateError::of_graph(CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE, error));
        };
        Ok(Self {
            indices: Arc::new(nodes.iter().enumerate().map(|(index, node)| (node.handle, index)).collect()),
            nodes,
            order,
            conditions: state.conditions.clone(),
            user_objects: state.user_objects.clone(),
        })
    }

    pub fn in_launch_order(&self) -> impl Iterator<Item = &SnapshotNode> {
        self.order.iter().map(|&index| &self.nodes[index])
    }

    /// Visits every operation, those of child graphs too.
    pub fn visit(&self, visitor: &mut dyn FnMut(&Operation)) {
        for node in &self.nodes {
            if let NodeWork::Operation(operation) = &node.work {
                visitor(operation);
            }
            for child in &node.children {
                child.visit(visitor);
            }
        }
    }

    fn contains(&self, handle: CUgraphNode) -> bool {
        self.indices.contains_key(&handle)
            || self.nodes.iter().flat_map(|node| &node.children).any(|child| child.contains(handle))
    }

    /// The copy of a graph's node, here or in a child graph. A child that is shared is copied first.
    pub fn node_mut(&mut self, handle: CUgraphNode) -> Result<&mut SnapshotNode> {
        if let Some(&index) = self.indices.get(&handle) {
            return Ok(&mut self.nodes[index]);
        }
        let child = self.nodes.iter_mut().flat_map(|node| &mut node.children).find(|child| child.contains(handle));
        let child = child.ok_or_else(|| Error::invalid_value("the node is not one of the executable graph's"))?;
        Arc::make_mut(child).node_mut(handle)
    }
}

/// Kahn's algorithm. `None` if there is a cycle.
///
/// Of the nodes that are ready, the oldest goes first, except that one which may wait for something outside the graph
/// goes last, so that it holds up only what depends on it. With a wait `w`, an edge `w -> a` and a free node `b`, added
/// in that order, the result is `b, w, a`.
fn topological_order(nodes: &[SnapshotNode]) -> Option<Arc<[usize]>> {
    let mut dependents = vec![Vec::new(); nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        for &dependency in &node.dependencies {
            dependents[dependency].push(index);
        }
    }
    let priority = |index: usize| {
        let may_block = matches!(&nodes[index].work, NodeWork::Operation(operation) if operation.may_block());
        Reverse((may_block, index))
    };
    let mut unmet: Vec<usize> = nodes.iter().map(|node| node.dependencies.len()).collect();
    let mut ready: BinaryHeap<_> = (0..nodes.len()).filter(|&index| unmet[index] == 0).map(priority).collect();
    let mut order = Vec::with_capacity(nodes.len());
    while let Some(Reverse((_, index))) = ready.pop() {
        order.push(index);
        for &dependent in &dependents[index] {
            unmet[dependent] -= 1;
            if unmet[dependent] == 0 {
                ready.push(priority(dependent));
            }
        }
    }
    (order.len() == nodes.len()).then(|| order.into())
}
