//! Graphs: work that is described once and launched many times.
//!
//! A [`Graph`] is the editable description. Instantiating it takes a snapshot, which an [`Executable`] plays into a
//! stream node by node, so a back end knows nothing of graphs. A graph's lock covers its nodes and edges; a parent's is
//! taken before a child's.

mod capture;
mod conditional;
mod dot;
mod edges;
mod executable;
mod memory;
mod node;
mod operation;
mod plan;
mod recapture;
#[cfg(test)]
mod tests;
mod update;
mod user_object;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use understudy_backend::Address;

use crate::handle::{Kind, object};
use crate::{Driver, Error, Live, LiveCheck, Result, require};
pub(crate) use capture::CapturedPoint;
pub use capture::{CaptureInfo, Captures, exchange_capture_mode};
pub use conditional::Conditional;
pub(crate) use conditional::Conditions;
pub use edges::{Dependency, Edge};
pub use executable::Executable;
pub use memory::{Allocation, GraphMemory};
pub use node::Node;
pub use operation::{CopyNode, HostCall, Operation};
pub use plan::Refusal;
pub use recapture::{Change, OnChange};
pub use update::Mismatch;
pub use user_object::UserObject;

/// A node's number in its graph. Numbers count up, and a clone keeps them.
type NodeId = u32;

pub struct Graph {
    driver: &'static Driver,
    id: u32,
    /// The graph that this is a clone of, and how many nodes that had had by then.
    original: Option<(CUgraph, NodeId)>,
    state: Mutex<State>,
}

/// Who may destroy a graph.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Owner {
    #[default]
    Program,
    Capture,
    Parent(CUgraph),
}

#[derive(Default)]
struct State {
    entries: BTreeMap<NodeId, Entry>,
    next_id: NodeId,
    edges: edges::Numbers,
    owner: Owner,
    references: Vec<user_object::Reference>,
    conditions: Vec<Arc<conditional::Condition>>,
    /// Whether it has allocation or free nodes, which may be neither removed nor duplicated.
    manages_memory: bool,
    freed: FxHashSet<Address>,
    instance: Weak<LiveCheck<Executable>>,
    recapture: Option<recapture::Recapture>,
}

struct Entry {
    node: Live<Node>,
    operation: Operation,
    dependencies: edges::Links,
    dependents: edges::Links,
}

impl Entry {
    fn abandon(&self) {
        self.node.abandon();
        self.operation.graphs().iter().for_each(|graph| graph.abandon());
    }
}

object!(Graph, CUgraph, Kind::Graph, CUDA_ERROR_INVALID_VALUE, retired = Graph::retired);

fn not_with_memory_nodes(what: &str) -> Error {
    Error::new(CUDA_ERROR_NOT_SUPPORTED, format!("a graph with allocation or free nodes cannot {what}"))
}

impl Graph {
    pub fn create(driver: &'static Driver) -> Result<Live<Self>> {
        Self::register(driver, None)
    }

    fn register(driver: &'static Driver, original: Option<(CUgraph, NodeId)>) -> Result<Live<Self>> {
        LiveCheck::register(Self { driver, id: driver.new_id() as u32, original, state: Mutex::default() })
    }

    fn retired(graph: &LiveCheck<Self>) {
        // Dropped outside the lock, since user objects' destructors may run.
        let state = std::mem::take(&mut *graph.state.lock());
        state.entries.values().for_each(Entry::abandon);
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
    pub fn counterpart(&self, node: &Node) -> Result<CUgraphNode> {
        let was_cloned = self.original.is_some_and(|(graph, count)| graph == node.graph && node.id < count);
        let found = self.state.lock().entries.get(&node.id).filter(|_| was_cloned).map(|entry| entry.node.handle());
        found.ok_or_else(|| Error::invalid_value("the graph holds no clone of the node"))
    }
}

impl LiveCheck<Graph> {
    pub fn destroy(&self) -> Result {
        let owner = self.state.lock().owner;
        match owner {
            Owner::Program => self.retire(),
            Owner::Capture => Err(Error::new(CUDA_ERROR_ILLEGAL_STATE, "the graph is being captured")),
            Owner::Parent(_) => Err(Error::invalid_value("the graph belongs to a node of another")),
        }
    }

    /// Adds a node, which takes over the graphs inside `operation`.
    pub fn add(&self, dependencies: &[Dependency], operation: Operation) -> Result<Live<Node>> {
        let inner_memory = self.check_adoption(&operation)?;
        let mut state = self.state.lock();
        let links = state.links(self, dependencies, operation.kind())?;
        if state.recapture.is_some() {
            return recapture::replace_next(self, state, &links, operation);
        }
        if let Operation::Free(block) = &operation {
            require(state.freed.insert(block.address()), "the graph frees that allocation already")?;
        }
        let id = state.next_id;
        let node = Node::register(self, id)?;
        state.next_id += 1;
        state.manages_memory |= operation.manages_memory() || inner_memory;
        self.adopt(&operation);
        state.entries.insert(
            id,
            Entry { node: node.clone(), operation, dependencies: BTreeMap::new(), dependents: BTreeMap::new() },
        );
        links.into_iter().for_each(|link| state.connect(link, id));
        Ok(node)
    }

    /// Checks that the graphs inside `operation` are free to become children. True if they manage memory.
    fn check_adoption(&self, operation: &Operation) -> Result<bool> {
        let parent = |graph: &CUgraph| match <Graph as crate::handle::Object>::table().get(graph.0)?.state.lock().owner
        {
            Owner::Parent(parent) => Some(parent),
            _ => None,
        };
        operation.graphs().iter().try_fold(false, |manages_memory, child| {
            let mut ancestors = std::iter::successors(Some(self.handle()), parent);
            require(!ancestors.any(|graph| graph == child.handle()), "a graph cannot contain itself")?;
            let child = child.state.lock();
            require(child.owner == Owner::Program, "the graph is not the program's to give away")?;
            Ok(manages_memory || child.manages_memory)
        })
    }

    fn adopt(&self, operation: &Operation) {
        operation.graphs().iter().for_each(|child| child.state.lock().owner = Owner::Parent(self.handle()));
    }

    /// A deep copy, which belongs to the program.
    pub fn duplicate(&self) -> Result<Live<Graph>> {
        let state = self.state.lock();
        if state.manages_memory {
            return Err(not_with_memory_nodes("be cloned"));
        }
        let clone = Graph::register(self.driver, Some((self.handle(), state.next_id)))?;
        let mut copy = clone.state.lock();
        let copied = state.entries.iter().try_for_each(|(&id, entry)| {
            let operation = match &entry.operation {
                Operation::Child(child) => Operation::Child(child.duplicate()?),
                Operation::Conditional(_) => {
                    return Err(Error::new(
                        CUDA_ERROR_NOT_SUPPORTED,
                        "a graph with conditional nodes cannot be cloned",
                    ));
                }
                other => other.clone(),
            };
            clone.adopt(&operation);
            let (dependencies, dependents) = (entry.dependencies.clone(), entry.dependents.clone());
            copy.entries.insert(id, Entry { node: Node::register(&clone, id)?, operation, dependencies, dependents });
            Ok(())
        });
        (copy.next_id, copy.edges, copy.references) = (state.next_id, state.edges.clone(), state.references.clone());
        drop(copy);
        copied.inspect_err(|_| clone.abandon())?;
        Ok(clone)
    }
}
