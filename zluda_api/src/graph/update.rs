//! Gives an executable graph the parameters of another graph of the same topology.
//!
//! Nodes are paired as CUDA documents: the sinks, which nothing depends on, in the order in which they were added, and
//! from there backwards along each node's edges, in their order. So `a -> b` pairs with `y -> x` as `a` with `y` and
//! `b` with `x`, even if `x` was added first.

use std::sync::Arc;

use cuda_types::*;

use super::snapshot::Snapshot;

/// Why an update is not possible.
#[derive(Debug, PartialEq, Eq)]
pub struct UpdateFailure {
    pub result: CUgraphExecUpdateResult,
    /// In the new graph: the node at fault and, if it is an edge, that edge's other end. Either may be null.
    pub node: CUgraphNode,
    pub from: CUgraphNode,
}

impl UpdateFailure {
    fn at(result: CUgraphExecUpdateResult, node: CUgraphNode) -> Self {
        Self { result, node, from: CUgraphNode::NULL }
    }

    fn topology_changed(node: CUgraphNode) -> Self {
        Self::at(CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, node)
    }
}

fn sinks(snapshot: &Snapshot) -> Vec<usize> {
    let mut is_sink = vec![true; snapshot.nodes.len()];
    for &dependency in snapshot.nodes.iter().flat_map(|node| &node.dependencies) {
        is_sink[dependency] = false;
    }
    (0..is_sink.len()).filter(|&index| is_sink[index]).collect()
}

/// For each node of `old`, the index of its match in `new`.
fn match_nodes(old: &Snapshot, new: &Snapshot) -> Result<Vec<usize>, UpdateFailure> {
    if old.nodes.len() != new.nodes.len() {
        return Err(UpdateFailure::topology_changed(CUgraphNode::NULL));
    }
    let old_sinks = sinks(old);
    let new_sinks = sinks(new);
    if old_sinks.len() != new_sinks.len() {
        let extra = new_sinks.get(old_sinks.len()).map_or(CUgraphNode::NULL, |&extra| new.nodes[extra].handle);
        return Err(UpdateFailure::topology_changed(extra));
    }
    let mut matches = vec![None; old.nodes.len()];
    let mut is_matched_in_new = vec![false; new.nodes.len()];
    let mut worklist: Vec<_> = old_sinks.into_iter().zip(new_sinks).rev().collect();
    for &(old_index, new_index) in &worklist {
        matches[old_index] = Some(new_index);
    }
    while let Some((old_index, new_index)) = worklist.pop() {
        let old_node = &old.nodes[old_index];
        let new_node = &new.nodes[new_index];
        let failure = UpdateFailure::topology_changed(new_node.handle);
        if old_node.dependencies.len() != new_node.dependencies.len() {
            return Err(failure);
        }
        for (&old_source, &new_source) in old_node.dependencies.iter().zip(&new_node.dependencies) {
            if matches[old_source].is_none() && !is_matched_in_new[new_source] {
                matches[old_source] = Some(new_source);
                is_matched_in_new[new_source] = true;
                worklist.push((old_source, new_source));
            } else if matches[old_source] != Some(new_source) {
                return Err(UpdateFailure { from: new.nodes[new_source].handle, ..failure });
            }
        }
    }
    // Neither graph has a cycle, so every node leads to a sink and has been reached.
    Ok(matches.into_iter().flatten().collect())
}

impl Snapshot {
    /// This snapshot with `new`'s parameters. Nodes keep their handles, and stay enabled or disabled.
    pub fn updated(&self, new: &Self) -> Result<Self, UpdateFailure> {
        let mut updated = self.clone();
        for (node, new_index) in updated.nodes.iter_mut().zip(match_nodes(self, new)?) {
            let new_node = &new.nodes[new_index];
            node.work.check_update(&new_node.work).map_err(|result| UpdateFailure::at(result, new_node.handle))?;
            node.work = new_node.work.clone();
            for (child, new_child) in node.children.iter_mut().zip(&new_node.children) {
                *child = Arc::new(child.updated(new_child)?);
            }
        }
        updated.conditions = new.conditions.clone();
        updated.user_objects = new.user_objects.clone();
        Ok(updated)
    }
}
