//! Gives an executable graph the parameters of another graph of the same shape.
//!
//! Nodes are paired as CUDA documents: those that nothing depends on in the order in which they were added, and from
//! there backwards along each node's edges, in their order.

use std::sync::Arc;

use cuda_types::*;

use super::plan::Plan;

/// Why an update is not possible.
#[derive(Debug, PartialEq, Eq)]
pub struct Mismatch {
    pub result: CUgraphExecUpdateResult,
    /// In the new graph: the node at fault and, if it is an edge, that edge's other end. Either may be null.
    pub node: CUgraphNode,
    pub from: CUgraphNode,
}

impl Mismatch {
    pub(super) fn at(result: CUgraphExecUpdateResult, node: CUgraphNode) -> Self {
        Self { result, node, from: CUgraphNode::NULL }
    }
}

fn topology(node: CUgraphNode) -> Mismatch {
    Mismatch::at(CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, node)
}

fn exits(plan: &Plan) -> Vec<usize> {
    let mut is_exit = vec![true; plan.steps.len()];
    plan.steps.iter().flat_map(|step| &step.dependencies).for_each(|&place| is_exit[place] = false);
    (0..is_exit.len()).filter(|&place| is_exit[place]).collect()
}

/// For each step of `old`, the place of its partner in `new`.
fn pair(old: &Plan, new: &Plan) -> Result<Vec<usize>, Mismatch> {
    if old.steps.len() != new.steps.len() {
        return Err(topology(CUgraphNode::NULL));
    }
    let (old_exits, new_exits) = (exits(old), exits(new));
    if old_exits.len() != new_exits.len() {
        return Err(topology(new_exits.get(old_exits.len()).map_or(CUgraphNode::NULL, |&extra| new.steps[extra].node)));
    }
    let (mut partners, mut taken) = (vec![None; old.steps.len()], vec![false; old.steps.len()]);
    let mut due: Vec<_> = old_exits.into_iter().zip(new_exits).rev().collect();
    due.iter().for_each(|&(here, there)| partners[here] = Some(there));
    while let Some((here, there)) = due.pop() {
        let (ours, theirs) = (&old.steps[here], &new.steps[there]);
        if ours.dependencies.len() != theirs.dependencies.len() {
            return Err(topology(theirs.node));
        }
        for (&here, &there) in ours.dependencies.iter().zip(&theirs.dependencies) {
            if partners[here].is_none() && !taken[there] {
                (partners[here], taken[there]) = (Some(there), true);
                due.push((here, there));
            } else if partners[here] != Some(there) {
                return Err(Mismatch { from: new.steps[there].node, ..topology(theirs.node) });
            }
        }
    }
    // Neither graph has a cycle, so every node leads to an exit and has been reached.
    Ok(partners.into_iter().flatten().collect())
}

impl Plan {
    /// This plan with `new`'s parameters. Nodes keep their handles, and stay enabled or disabled.
    pub fn updated(&self, new: &Plan) -> Result<Plan, Mismatch> {
        let mut plan = self.clone();
        for (ours, partner) in plan.steps.iter_mut().zip(pair(self, new)?) {
            let theirs = &new.steps[partner];
            if let Some(result) = ours.operation.obstacle_to(&theirs.operation) {
                return Err(Mismatch::at(result, theirs.node));
            }
            ours.operation = theirs.operation.clone();
            for (inner, new_inner) in ours.inner.iter_mut().zip(&theirs.inner) {
                *inner = Arc::new(inner.updated(new_inner)?);
            }
        }
        (plan.conditions, plan.references) = (new.conditions.clone(), new.references.clone());
        Ok(plan)
    }
}
