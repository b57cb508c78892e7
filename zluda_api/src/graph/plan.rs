//! A snapshot of a graph, with an order in which to play it.
//!
//! The nodes go into the launching stream one after another. A back end spreads each kernel over the whole device
//! anyway, and CUDA does not promise that branches overlap. Nodes that wait for something outside the graph go as late
//! as their edges allow, so that they hold up only what depends on them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use cuda_types::*;
use rustc_hash::FxHashMap;

use super::conditional::Condition;
use super::user_object::Reference;
use super::{Graph, Operation};
use crate::{Error, Result, Stream};

/// Why a graph cannot be instantiated.
pub struct Refusal {
    pub error: Error,
    pub result: CUgraphInstantiateResult,
    /// The node at fault, or null.
    pub node: CUgraphNode,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, result: CUDA_GRAPH_INSTANTIATE_ERROR, node: CUgraphNode::NULL }
    }
}

#[derive(Clone)]
pub(super) struct Plan {
    /// In the order in which the nodes were added.
    pub steps: Vec<Step>,
    places: Arc<FxHashMap<CUgraphNode, usize>>,
    order: Arc<[usize]>,
    pub conditions: Vec<Arc<Condition>>,
    pub references: Vec<Reference>,
}

#[derive(Clone)]
pub(super) struct Step {
    pub node: CUgraphNode,
    pub operation: Operation,
    /// Places in [`Plan::steps`].
    pub dependencies: Vec<usize>,
    pub enabled: bool,
    /// One for each of the operation's graphs.
    pub inner: Vec<Arc<Plan>>,
}

/// Where a plan is played from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Player {
    Program,
    /// The host function that runs a conditional node. It may wait, but cannot have another host function run.
    Conditional,
}

impl Plan {
    pub fn new(graph: &Graph) -> std::result::Result<Self, Refusal> {
        Self::snapshot(graph, Player::Program)
    }

    fn snapshot(graph: &Graph, player: Player) -> std::result::Result<Self, Refusal> {
        let state = graph.state.lock();
        let ids: Vec<_> = state.entries.keys().copied().collect();
        let mut steps = Vec::with_capacity(ids.len());
        for entry in state.entries.values() {
            use Operation::*;
            let (node, operation) = (entry.node.handle(), entry.operation.clone());
            if player == Player::Conditional
                && !matches!(operation, Empty | Kernel(_) | Memcpy(_) | Memset(..) | Child(_) | Conditional(_))
            {
                let error =
                    Error::new(CUDA_ERROR_NOT_SUPPORTED, "a conditional node's body holds a node that it may not");
                return Err(Refusal { error, result: CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED, node });
            }
            let inner_player = if matches!(operation, Conditional(_)) { Player::Conditional } else { player };
            let inner = operation.graphs().iter().map(|graph| Self::snapshot(graph, inner_player).map(Arc::new));
            let inner = inner.collect::<std::result::Result<_, _>>()?;
            let dependencies =
                entry.dependencies.values().map(|link| ids.partition_point(|&id| id < link.node)).collect();
            steps.push(Step { node, operation, dependencies, enabled: true, inner });
        }
        if state.conditions.iter().any(|condition| !condition.is_used()) {
            let error = Error::invalid_value("a conditional handle belongs to no node");
            return Err(Refusal { result: CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED, ..error.into() });
        }
        let order = order(&steps).ok_or_else(|| Refusal {
            result: CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE,
            ..Error::invalid_value("the graph has a cycle").into()
        })?;
        let places = Arc::new(steps.iter().enumerate().map(|(place, step)| (step.node, place)).collect());
        Ok(Self { steps, places, order, conditions: state.conditions.clone(), references: state.references.clone() })
    }

    pub fn play(&self, stream: &Stream, player: Player) -> Result {
        self.conditions.iter().try_for_each(|condition| condition.reset(stream))?;
        for step in self.order.iter().map(|&place| &self.steps[place]).filter(|step| step.enabled) {
            match &step.operation {
                Operation::Child(_) => step.inner[0].play(stream, player)?,
                Operation::Conditional(conditional) => conditional.play(&step.inner, stream, player)?,
                operation => operation.issue(stream)?,
            }
        }
        Ok(())
    }

    /// Visits every operation, those of inner graphs too.
    pub fn visit(&self, visitor: &mut dyn FnMut(&Operation)) {
        for step in &self.steps {
            visitor(&step.operation);
            step.inner.iter().for_each(|plan| plan.visit(visitor));
        }
    }

    fn holds(&self, node: CUgraphNode) -> bool {
        self.places.contains_key(&node) || self.steps.iter().flat_map(|step| &step.inner).any(|plan| plan.holds(node))
    }

    /// The step that was made from `node`, here or in an inner graph.
    pub fn step(&mut self, node: CUgraphNode) -> Result<&mut Step> {
        if let Some(&place) = self.places.get(&node) {
            return Ok(&mut self.steps[place]);
        }
        let inner = self.steps.iter_mut().flat_map(|step| &mut step.inner).find(|plan| plan.holds(node));
        Arc::make_mut(inner.ok_or_else(|| Error::invalid_value("the node is not one of the executable graph's"))?)
            .step(node)
    }
}

/// `None` if there is a cycle.
fn order(steps: &[Step]) -> Option<Arc<[usize]>> {
    let mut dependents = vec![Vec::new(); steps.len()];
    for (place, step) in steps.iter().enumerate() {
        step.dependencies.iter().for_each(|&dependency| dependents[dependency].push(place));
    }
    let rank = |place: usize| Reverse((steps[place].operation.may_block(), place));
    let mut missing: Vec<usize> = steps.iter().map(|step| step.dependencies.len()).collect();
    let mut ready: BinaryHeap<_> = (0..steps.len()).filter(|&place| missing[place] == 0).map(rank).collect();
    let mut order = Vec::with_capacity(steps.len());
    while let Some(Reverse((_, place))) = ready.pop() {
        order.push(place);
        for &dependent in &dependents[place] {
            missing[dependent] -= 1;
            if missing[dependent] == 0 {
                ready.push(rank(dependent));
            }
        }
    }
    (order.len() == steps.len()).then(|| order.into())
}
