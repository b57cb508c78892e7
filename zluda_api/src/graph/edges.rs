//! A graph's edges. Each is kept at both its ends, in the order in which it was added.
//!
//! A cycle is accepted here and refused at instantiation, as NVIDIA's driver does.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use cuda_types::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Entry, Graph, Node, NodeId, State, not_with_memory_nodes};
use crate::{Error, LiveCheck, Result, require};

/// The far end of an edge, as the program names it.
#[derive(Clone, Copy)]
pub struct Dependency {
    pub node: CUgraphNode,
    pub data: CUgraphEdgeData,
}

impl Dependency {
    pub fn plain(node: CUgraphNode) -> Self {
        Self { node, data: CUgraphEdgeData::default() }
    }

    /// Whether the edge is an ordinary one. The others let a kernel start early, and need not be honoured.
    pub fn is_plain(&self) -> bool {
        key(self.data) == [0; 3]
    }
}

#[derive(Clone, Copy)]
pub struct Edge {
    pub from: Dependency,
    pub to: CUgraphNode,
}

/// The far end of an edge, within a graph.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub node: NodeId,
    data: CUgraphEdgeData,
}

fn key(data: CUgraphEdgeData) -> [u8; 3] {
    [data.from_port, data.to_port, data.type_]
}

impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        self.node == other.node && key(self.data) == key(other.data)
    }
}

impl Eq for Link {}

impl Hash for Link {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.node, key(self.data)).hash(state);
    }
}

/// One end's edges, by their numbers, which count up.
pub(super) type Links = BTreeMap<u64, Link>;

/// Finds an edge's number without a search, since a node may have thousands.
#[derive(Clone, Default)]
pub(super) struct Numbers {
    of: FxHashMap<(Link, NodeId), u64>,
    last: u64,
}

impl Numbers {
    pub fn has(&self, from: Link, to: NodeId) -> bool {
        self.of.contains_key(&(from, to))
    }
}

impl State {
    pub(super) fn entry(&mut self, id: NodeId) -> Result<&mut Entry> {
        self.entries.get_mut(&id).ok_or_else(|| Error::invalid_value("the node has been destroyed"))
    }

    fn id_of(&mut self, graph: &LiveCheck<Graph>, node: CUgraphNode) -> Result<NodeId> {
        let node = LiveCheck::<Node>::find(node)?;
        require(node.graph == graph.handle(), "the node belongs to another graph")?;
        self.entry(node.id).map(|_| node.id)
    }

    /// Checks edges that are to lead to a node of type `target`.
    pub(super) fn links(
        &mut self,
        graph: &LiveCheck<Graph>,
        from: &[Dependency],
        target: CUgraphNodeType,
    ) -> Result<Vec<Link>> {
        let mut seen = FxHashSet::default();
        let link = |dependency: &Dependency| {
            let (node, data) = (self.id_of(graph, dependency.node)?, dependency.data);
            require(seen.insert((node, key(data))), "a dependency is named twice")?;
            let between_kernels = [self.entry(node)?.operation.kind(), target] == [CU_GRAPH_NODE_TYPE_KERNEL; 2];
            let known = matches!(key(data), [0..=2, 0, 0..=1]) && data.reserved == [0; 5];
            require(known && (between_kernels || dependency.is_plain()), "the edge's data is not valid for its nodes")?;
            Ok(Link { node, data })
        };
        from.iter().map(link).collect()
    }

    pub(super) fn connect(&mut self, from: Link, to: NodeId) {
        self.edges.last += 1;
        let number = self.edges.last;
        self.edges.of.insert((from, to), number);
        self.entries
            .entry(from.node)
            .and_modify(|entry| _ = entry.dependents.insert(number, Link { node: to, ..from }));
        self.entries.entry(to).and_modify(|entry| _ = entry.dependencies.insert(number, from));
    }

    pub(super) fn disconnect(&mut self, from: Link, to: NodeId) {
        let Some(number) = self.edges.of.remove(&(from, to)) else { return };
        self.entries.entry(from.node).and_modify(|entry| _ = entry.dependents.remove(&number));
        self.entries.entry(to).and_modify(|entry| _ = entry.dependencies.remove(&number));
    }

    pub(super) fn isolate(&mut self, id: NodeId) -> Result {
        let entry = self.entry(id)?;
        let (dependencies, dependents) = (entry.dependencies.clone(), entry.dependents.clone());
        dependencies.into_values().for_each(|from| self.disconnect(from, id));
        dependents.into_values().for_each(|to| self.disconnect(Link { node: id, ..to }, to.node));
        Ok(())
    }

    pub(super) fn named(&self, links: &Links) -> Vec<Dependency> {
        links
            .values()
            .map(|link| Dependency { node: self.entries[&link.node].node.handle(), data: link.data })
            .collect()
    }

    /// Checks that every edge is in the graph, or that none is.
    fn resolve(&mut self, graph: &LiveCheck<Graph>, edges: &[Edge], present: bool) -> Result<Vec<(Link, NodeId)>> {
        let mut seen = FxHashSet::default();
        let resolve = |edge: &Edge| {
            let to = self.id_of(graph, edge.to)?;
            let kind = self.entry(to)?.operation.kind();
            let from = self.links(graph, &[edge.from], kind)?[0];
            require(from.node != to, "a node cannot depend on itself")?;
            require(seen.insert((from.node, key(from.data), to)), "an edge is named twice")?;
            let reason = if present { "there is no such edge" } else { "the edge exists already" };
            require(self.edges.has(from, to) == present, reason)?;
            Ok((from, to))
        };
        edges.iter().map(resolve).collect()
    }
}

impl LiveCheck<Graph> {
    pub fn edges(&self) -> Vec<Edge> {
        let state = self.state.lock();
        let leaving = |entry: &Entry| {
            let node = entry.node.handle();
            state
                .named(&entry.dependents)
                .into_iter()
                .map(move |to| Edge { from: Dependency { node, ..to }, to: to.node })
        };
        state.entries.values().flat_map(leaving).collect()
    }

    /// Adds all of the edges, or none.
    pub fn connect(&self, edges: &[Edge]) -> Result {
        let mut state = self.state.lock();
        state.resolve(self, edges, false)?.into_iter().for_each(|(from, to)| state.connect(from, to));
        Ok(())
    }

    /// Removes all of the edges, or none.
    pub fn disconnect(&self, edges: &[Edge]) -> Result {
        let mut state = self.state.lock();
        if state.manages_memory {
            return Err(not_with_memory_nodes("lose edges"));
        }
        state.resolve(self, edges, true)?.into_iter().for_each(|(from, to)| state.disconnect(from, to));
        Ok(())
    }

    pub fn check_members(&self, nodes: &[Dependency]) -> Result {
        let mut state = self.state.lock();
        nodes.iter().try_for_each(|dependency| state.id_of(self, dependency.node).map(drop))
    }

    /// `nodes`, and all that they depend on.
    pub(super) fn with_ancestors(&self, nodes: &[CUgraphNode]) -> FxHashSet<CUgraphNode> {
        let mut state = self.state.lock();
        let mut due: Vec<NodeId> = nodes.iter().filter_map(|&node| state.id_of(self, node).ok()).collect();
        let mut found = FxHashSet::default();
        while let Some(entry) = due.pop().map(|id| &state.entries[&id]) {
            if found.insert(entry.node.handle()) {
                due.extend(entry.dependencies.values().map(|link| link.node));
            }
        }
        found
    }
}
