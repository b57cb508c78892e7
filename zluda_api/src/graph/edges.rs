//! Validating, adding, removing and listing a graph's edges.
//!
//! A cycle is accepted here and refused at instantiation, as NVIDIA's driver does.

use cuda_types::*;
use rustc_hash::FxHashSet;

use super::dependency::{Dependency, Edge, edge_key};
use super::link::{Link, Links, NodeId};
use super::{Graph, GraphState, Node, not_with_memory_nodes};
use crate::{LiveCheck, Result, require};

/// Only an edge between two kernels can have data.
fn is_valid_data(data: CUgraphEdgeData, is_between_kernels: bool) -> bool {
    let is_known = u32::from(data.from_port) <= CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER
        && data.to_port == 0
        && u32::from(data.type_) <= CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC.0
        && data.reserved == [0; 5];
    is_known && (is_between_kernels || edge_key(data) == [0; 3])
}

impl GraphState {
    /// `graph` is the one whose state this is.
    fn id_of(&mut self, graph: &LiveCheck<Graph>, node: CUgraphNode) -> Result<NodeId> {
        let node = LiveCheck::<Node>::find(node)?;
        require(node.graph == graph.handle(), "the node belongs to another graph")?;
        self.entry(node.id)?;
        Ok(node.id)
    }

    /// Validates edges that are to lead to a node of type `target`.
    pub(super) fn links(
        &mut self,
        graph: &LiveCheck<Graph>,
        dependencies: &[Dependency],
        target: CUgraphNodeType,
    ) -> Result<Vec<Link>> {
        let mut seen = FxHashSet::default();
        let mut links = Vec::new();
        for dependency in dependencies {
            let link = Link { node: self.id_of(graph, dependency.node)?, data: dependency.data };
            require(seen.insert(link), "a dependency is named twice")?;
            let source = self.entry(link.node)?.work.node_type();
            let is_between_kernels = source == CU_GRAPH_NODE_TYPE_KERNEL && target == CU_GRAPH_NODE_TYPE_KERNEL;
            require(is_valid_data(link.data, is_between_kernels), "the edge's data is not valid for its nodes")?;
            links.push(link);
        }
        Ok(links)
    }

    pub(super) fn connect(&mut self, from: Link, to: NodeId) {
        let number = self.edges.insert(from, to);
        if let Some(source) = self.entries.get_mut(&from.node) {
            source.dependents.insert(number, Link { node: to, ..from });
        }
        if let Some(target) = self.entries.get_mut(&to) {
            target.dependencies.insert(number, from);
        }
    }

    fn disconnect(&mut self, from: Link, to: NodeId) {
        let Some(number) = self.edges.remove(from, to) else { return };
        if let Some(source) = self.entries.get_mut(&from.node) {
            source.dependents.remove(&number);
        }
        if let Some(target) = self.entries.get_mut(&to) {
            target.dependencies.remove(&number);
        }
    }

    /// Removes all of a node's edges.
    pub(super) fn isolate(&mut self, id: NodeId) -> Result {
        for from in self.entry(id)?.dependencies.clone().into_values() {
            self.disconnect(from, id);
        }
        for to in self.entry(id)?.dependents.clone().into_values() {
            self.disconnect(Link { node: id, ..to }, to.node);
        }
        Ok(())
    }

    /// The far ends of `links`, by their handles.
    pub(super) fn far_ends(&self, links: &Links) -> Vec<Dependency> {
        let far_end = |link: &Link| Dependency { node: self.entries[&link.node].node.handle(), data: link.data };
        links.values().map(far_end).collect()
    }

    /// Checks that every edge is in the graph, or that none is.
    fn resolve(&mut self, graph: &LiveCheck<Graph>, edges: &[Edge], must_exist: bool) -> Result<Vec<(Link, NodeId)>> {
        let mut seen = FxHashSet::default();
        let mut resolved = Vec::new();
        for edge in edges {
            let to = self.id_of(graph, edge.to)?;
            let target = self.entry(to)?.work.node_type();
            let from = self.links(graph, &[edge.from], target)?[0];
            require(from.node != to, "a node cannot depend on itself")?;
            require(seen.insert((from, to)), "an edge is named twice")?;
            let reason = if must_exist { "there is no such edge" } else { "the edge exists already" };
            require(self.edges.contains(from, to) == must_exist, reason)?;
            resolved.push((from, to));
        }
        Ok(resolved)
    }
}

impl LiveCheck<Graph> {
    pub fn edges(&self) -> Vec<Edge> {
        let state = self.state.lock();
        let mut edges = Vec::new();
        for entry in state.entries.values() {
            for to in state.far_ends(&entry.dependents) {
                edges.push(Edge { from: Dependency { node: entry.node.handle(), data: to.data }, to: to.node });
            }
        }
        edges
    }

    /// Adds all of the edges, or none.
    pub fn connect(&self, edges: &[Edge]) -> Result {
        let mut state = self.state.lock();
        for (from, to) in state.resolve(self, edges, false)? {
            state.connect(from, to);
        }
        Ok(())
    }

    /// Removes all of the edges, or none.
    pub fn disconnect(&self, edges: &[Edge]) -> Result {
        let mut state = self.state.lock();
        if state.manages_memory {
            return Err(not_with_memory_nodes("lose edges"));
        }
        for (from, to) in state.resolve(self, edges, true)? {
            state.disconnect(from, to);
        }
        Ok(())
    }

    /// Checks that the nodes are this graph's.
    pub fn check_members(&self, nodes: &[Dependency]) -> Result {
        let mut state = self.state.lock();
        for dependency in nodes {
            state.id_of(self, dependency.node)?;
        }
        Ok(())
    }

    /// `nodes`, and all that they depend on.
    pub(super) fn with_ancestors(&self, nodes: &[CUgraphNode]) -> FxHashSet<CUgraphNode> {
        let mut state = self.state.lock();
        let mut worklist: Vec<NodeId> = nodes.iter().filter_map(|&node| state.id_of(self, node).ok()).collect();
        let mut found = FxHashSet::default();
        while let Some(id) = worklist.pop() {
            let entry = &state.entries[&id];
            if found.insert(entry.node.handle()) {
                worklist.extend(entry.dependencies.values().map(|link| link.node));
            }
        }
        found
    }
}
