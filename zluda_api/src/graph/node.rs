//! A node's handle. What the node does and its edges are its graph's to keep.

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Dependency, Graph, NodeId, Operation, State, not_with_memory_nodes};
use crate::handle::{Kind, object};
use crate::launch::{Attributes, KernelLaunch};
use crate::{Error, Live, LiveCheck, Result, require};

pub struct Node {
    pub(super) graph: CUgraph,
    pub(super) id: NodeId,
    lent: Mutex<FxHashMap<CUfunction, LentArguments>>,
}

/// A copy of a kernel's arguments that the program may point into. Programs change them in place and hand them back,
/// again and again, so the copy stays where it is for as long as the node lives.
#[derive(Default)]
struct LentArguments {
    bytes: Vec<u128>,
    pointers: Vec<usize>,
}

object!(Node, CUgraphNode, Kind::GraphNode, CUDA_ERROR_INVALID_VALUE);

impl Node {
    pub(super) fn register(graph: &LiveCheck<Graph>, id: NodeId) -> Result<Live<Self>> {
        LiveCheck::register(Self { graph: graph.handle(), id, lent: Mutex::default() })
    }

    /// A stand-in with no handle, to lend a second set of arguments.
    pub fn scratch(&self) -> Self {
        Self { lent: Mutex::default(), ..*self }
    }

    pub fn graph(&self) -> Result<Live<Graph>> {
        LiveCheck::find(self.graph)
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    fn with_state<T>(&self, body: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        body(&mut self.graph()?.state.lock())
    }

    pub fn operation(&self) -> Result<Operation> {
        self.with_state(|state| Ok(state.entry(self.id)?.operation.clone()))
    }

    /// Changes the node's parameters. Its type stays.
    pub fn set_operation(&self, operation: Operation) -> Result {
        require(!operation.manages_memory(), "an allocation or free node cannot be changed")?;
        let graph = self.graph()?;
        graph.check_adoption(&operation)?;
        let mut state = graph.state.lock();
        let current = &mut state.entry(self.id)?.operation;
        let old = std::mem::replace(current, current.changed_to(operation)?);
        graph.adopt(current);
        drop(state);
        old.graphs().iter().for_each(|child| child.abandon());
        Ok(())
    }

    pub fn kernel(&self) -> Result<KernelLaunch> {
        match self.operation()? {
            Operation::Kernel(launch) => Ok(launch),
            _ => Err(Error::invalid_value("the node is not a kernel node")),
        }
    }

    pub fn set_attributes(&self, attributes: Attributes) -> Result {
        let launch = self.kernel()?.with_attributes(attributes)?;
        self.with_state(|state| state.entry(self.id).map(|entry| entry.operation = Operation::Kernel(launch)))
    }

    /// An array with a pointer to each of `launch`'s arguments, in memory that belongs to the node.
    pub fn lend_arguments(&self, launch: &KernelLaunch) -> *mut *mut c_void {
        let mut lent = self.lent.lock();
        let LentArguments { bytes, pointers } = lent.entry(launch.function().handle()).or_default();
        let word = |chunk: &[u8]| u128::from_ne_bytes(std::array::from_fn(|at| chunk.get(at).copied().unwrap_or(0)));
        // One function's arguments always have one length, so neither vector moves.
        bytes.clear();
        bytes.extend(launch.parameters().chunks(size_of::<u128>()).map(word));
        let start = bytes.as_mut_ptr().expose_provenance();
        pointers.clear();
        pointers.extend(launch.function().view().info().parameters.iter().map(|it| start + it.offset as usize));
        if pointers.is_empty() { std::ptr::null_mut() } else { pointers.as_mut_ptr().cast() }
    }

    pub fn dependencies(&self) -> Result<Vec<Dependency>> {
        self.with_state(|state| {
            state.entry(self.id).map(|entry| entry.dependencies.clone()).map(|links| state.named(&links))
        })
    }

    pub fn dependents(&self) -> Result<Vec<Dependency>> {
        self.with_state(|state| {
            state.entry(self.id).map(|entry| entry.dependents.clone()).map(|links| state.named(&links))
        })
    }

    pub fn destroy(&self) -> Result {
        let entry = self.with_state(|state| {
            if state.manages_memory {
                return Err(not_with_memory_nodes("lose nodes"));
            }
            state.isolate(self.id).map(|()| state.entries.remove(&self.id))
        });
        entry?.iter().for_each(|entry| entry.abandon());
        Ok(())
    }
}
