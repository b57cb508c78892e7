//! Graphs: work that is described once and launched many times.
//!
//! A [`Graph`] is the editable description. Instantiating it takes a snapshot, which an [`Executable`] submits to a
//! stream node by node, so a back end knows nothing of graphs. A graph's lock covers its nodes and edges; a parent's is
//! taken before a child's.

mod capture;
mod condition;
mod dependency;
mod dot;
mod edges;
mod edit;
mod executable;
mod launch;
mod link;
mod node;
mod recapture;
mod snapshot;
#[cfg(test)]
mod tests;
mod update;
mod user_object;
mod work;

use std::collections::BTreeMap;
use std::sync::Arc;

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use understudy_backend::Address;

use crate::error::require_feature;
use crate::handle::{HandleKind, object};
use crate::{Context, Driver, Error, Live, LiveCheck, Result, Stream, require};
use condition::Condition;
pub(crate) use condition::Conditions;
pub use dependency::{Dependency, Edge};
pub use executable::Executable;
use link::{EdgeIndex, Links, NodeId};
pub use node::Node;
use recapture::Recapture;
pub use recapture::{NodeChange, OnChange};
pub use snapshot::InstantiateError;
pub use update::UpdateFailure;
use user_object::HeldObjects;
pub use user_object::UserObject;
pub use work::{Conditional, NodeWork};

pub struct Graph {
    driver: &'static Driver,
    id: u32,
    cloned_from: Option<CloneSource>,
    state: Mutex<GraphState>,
}

#[derive(Clone, Copy)]
struct CloneSource {
    graph: CUgraph,
    /// The nodes from this number up were added after the clone was made.
    next_id: NodeId,
}

/// Who may destroy a graph.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum GraphOwner {
    #[default]
    Program,
    Capture,
    Parent(CUgraph),
}

#[derive(Default)]
struct GraphState {
    entries: BTreeMap<NodeId, NodeEntry>,
    next_id: NodeId,
    edges: EdgeIndex,
    owner: GraphOwner,
    user_objects: HeldObjects,
    conditions: Vec<Arc<Condition>>,
    /// Whether it has allocation or free nodes, which may be neither removed nor duplicated.
    manages_memory: bool,
    /// What its free nodes free.
    freed: FxHashSet<Address>,
    /// The latest executable graph that was made from it, or null.
    instance: CUgraphExec,
    recapture: Option<Recapture>,
}

impl GraphState {
    fn entry(&mut self, id: NodeId) -> Result<&mut NodeEntry> {
        self.entries.get_mut(&id).ok_or_else(|| Error::invalid_value("the node has been destroyed"))
    }
}

/// What a graph keeps for one node.
struct NodeEntry {
    node: Live<Node>,
    work: NodeWork,
    dependencies: Links,
    dependents: Links,
}

impl NodeEntry {
    /// Ends the node's handle, and those of the graphs inside it.
    fn abandon(&self) {
        self.node.abandon();
        self.work.abandon_graphs();
    }
}

object!(Graph, CUgraph, HandleKind::Graph, CUDA_ERROR_INVALID_VALUE, retired = Graph::retired);

fn not_with_memory_nodes(what: &str) -> Error {
    Error::new(CUDA_ERROR_NOT_SUPPORTED, format!("a graph with allocation or free nodes cannot {what}"))
}

impl Graph {
    pub fn create(driver: &'static Driver) -> Result<Live<Self>> {
        Self::register(driver, None)
    }

    fn register(driver: &'static Driver, cloned_from: Option<CloneSource>) -> Result<Live<Self>> {
        LiveCheck::register(Self { driver, id: driver.new_id() as u32, cloned_from, state: Mutex::default() })
    }

    fn retired(graph: &LiveCheck<Self>) {
        // Dropped outside the lock, since user objects' destructors may run.
        let state = std::mem::take(&mut *graph.state.lock());
        for entry in state.entries.values() {
            entry.abandon();
        }
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// In the order in which they were added.
    pub fn nodes(&self) -> Vec<CUgraphNode> {
        self.state.lock().entries.values().map(|entry| entry.node.handle()).collect()
    }

    pub fn roots(&self) -> Vec<CUgraphNode> {
        let state = self.state.lock();
        state.entries.values().filter(|entry| entry.dependencies.is_empty()).map(|entry| entry.node.handle()).collect()
    }

    /// This clone's copy of `node`.
    pub fn find_clone_of(&self, node: &Node) -> Result<CUgraphNode> {
        let was_cloned = self.cloned_from.is_some_and(|source| source.graph == node.graph && node.id < source.next_id);
        match self.state.lock().entries.get(&node.id) {
            Some(entry) if was_cloned => Ok(entry.node.handle()),
            _ => Err(Error::invalid_value("the graph holds no clone of the node")),
        }
    }

    pub fn retain(&self, object: &Live<UserObject>, count: u32, flags: u32) -> Result {
        self.state.lock().user_objects.retain(object, count, flags)
    }

    /// Releasing an object that the graph does not hold changes nothing.
    pub fn release(&self, object: &Live<UserObject>, count: u32) -> Result {
        let released = self.state.lock().user_objects.release(object, count)?;
        // Outside the lock, since the object's destructor may run.
        drop(released);
        Ok(())
    }

    pub fn create_condition(
        &self,
        context: &'static Context,
        default: u32,
        flags: u32,
    ) -> Result<CUgraphConditionalHandle> {
        require_feature(context.capabilities().features.waiting_host_functions, "conditional graph nodes")?;
        require(flags & !CU_GRAPH_COND_ASSIGN_DEFAULT == 0, "unknown flags")?;
        let value =
            self.driver.memory.allocate_driver_buffer(Some(context), Condition::BYTES, Condition::BYTES, false)?;
        let handle = value.address();
        // SAFETY: the buffer was allocated with the size of a `u32`.
        unsafe { Stream::private(context)?.write(handle, &0u32.to_ne_bytes()) }?;
        let condition = self.driver.conditions.add(context.handle(), value, (flags != 0).then_some(default));
        self.state.lock().conditions.push(condition);
        Ok(handle)
    }
}

impl LiveCheck<Graph> {
    pub fn destroy(&self) -> Result {
        let owner = self.state.lock().owner;
        match owner {
            GraphOwner::Program => self.retire(),
            GraphOwner::Capture => Err(Error::new(CUDA_ERROR_ILLEGAL_STATE, "the graph is being captured")),
            GraphOwner::Parent(_) => Err(Error::invalid_value("the graph belongs to a node of another")),
        }
    }

    /// Becomes the parent of the graphs inside `work`.
    fn adopt(&self, work: &NodeWork) {
        for child in work.graphs() {
            child.state.lock().owner = GraphOwner::Parent(self.handle());
        }
    }
}
