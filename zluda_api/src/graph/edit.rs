//! Adding, changing, removing and cloning a graph's nodes.

use cuda_types::*;

use super::link::Links;
use super::{
    CloneSource, Dependency, Graph, GraphOwner, GraphState, Node, NodeEntry, NodeWork, not_with_memory_nodes, recapture,
};
use crate::handle::Object;
use crate::launch::{Attributes, KernelLaunch};
use crate::{Error, Live, LiveCheck, Operation, Result, require};

fn parent_of(graph: CUgraph) -> Option<CUgraph> {
    match Graph::table().get(graph.0)?.state.lock().owner {
        GraphOwner::Parent(parent) => Some(parent),
        GraphOwner::Program | GraphOwner::Capture => None,
    }
}

impl LiveCheck<Graph> {
    /// Adds a node, which takes over the graphs inside `work`.
    pub fn add(&self, dependencies: &[Dependency], work: NodeWork) -> Result<Live<Node>> {
        let children_manage_memory = self.check_adoption(&work)?;
        let mut state = self.state.lock();
        let links = state.links(self, dependencies, work.node_type())?;
        if state.recapture.is_some() {
            return recapture::replace_next(self, state, &links, work);
        }
        if let NodeWork::Operation(Operation::Free(buffer)) = &work {
            require(state.freed.insert(buffer.address()), "the graph frees that allocation already")?;
        }
        let id = state.next_id;
        let node = Node::register(self.handle(), id)?;
        state.next_id += 1;
        state.manages_memory |= work.manages_memory() || children_manage_memory;
        self.adopt(&work);
        let entry = NodeEntry { node: node.clone(), work, dependencies: Links::new(), dependents: Links::new() };
        state.entries.insert(id, entry);
        for link in links {
            state.connect(link, id);
        }
        Ok(node)
    }

    /// Checks that the graphs inside `work` are free to become children. True if they manage memory.
    fn check_adoption(&self, work: &NodeWork) -> Result<bool> {
        let mut manages_memory = false;
        for child in work.graphs() {
            let mut ancestors = std::iter::successors(Some(self.handle()), |&graph| parent_of(graph));
            require(!ancestors.any(|graph| graph == child.handle()), "a graph cannot contain itself")?;
            let child = child.state.lock();
            require(child.owner == GraphOwner::Program, "the graph is not the program's to give away")?;
            manages_memory |= child.manages_memory;
        }
        Ok(manages_memory)
    }

    /// A deep copy, which belongs to the program.
    pub fn duplicate(&self) -> Result<Live<Graph>> {
        let state = self.state.lock();
        if state.manages_memory {
            return Err(not_with_memory_nodes("be cloned"));
        }
        let clone = Graph::register(self.driver, Some(CloneSource { graph: self.handle(), next_id: state.next_id }))?;
        clone.copy_from(&state).inspect_err(|_| clone.abandon())?;
        Ok(clone)
    }

    fn copy_from(&self, source: &GraphState) -> Result {
        let mut state = self.state.lock();
        for (&id, entry) in &source.entries {
            let work = match &entry.work {
                NodeWork::Child(child) => NodeWork::Child(child.duplicate()?),
                NodeWork::Conditional(_) => {
                    let reason = "a graph with conditional nodes cannot be cloned";
                    return Err(Error::new(CUDA_ERROR_NOT_SUPPORTED, reason));
                }
                other => other.clone(),
            };
            self.adopt(&work);
            let copy = NodeEntry {
                node: Node::register(self.handle(), id)?,
                work,
                dependencies: entry.dependencies.clone(),
                dependents: entry.dependents.clone(),
            };
            state.entries.insert(id, copy);
        }
        state.next_id = source.next_id;
        state.edges = source.edges.clone();
        state.user_objects = source.user_objects.clone();
        Ok(())
    }
}

impl Node {
    pub fn graph(&self) -> Result<Live<Graph>> {
        LiveCheck::find(self.graph)
    }

    fn with_state<T>(&self, body: impl FnOnce(&mut GraphState) -> Result<T>) -> Result<T> {
        body(&mut self.graph()?.state.lock())
    }

    pub fn work(&self) -> Result<NodeWork> {
        self.with_state(|state| Ok(state.entry(self.id)?.work.clone()))
    }

    /// Changes the node's parameters. Its type stays.
    pub fn set_work(&self, work: NodeWork) -> Result {
        require(!work.manages_memory(), "an allocation or free node cannot be changed")?;
        let graph = self.graph()?;
        graph.check_adoption(&work)?;
        let mut state = graph.state.lock();
        let current = &mut state.entry(self.id)?.work;
        let old = std::mem::replace(current, current.with_parameters_of(work)?);
        graph.adopt(current);
        drop(state);
        old.abandon_graphs();
        Ok(())
    }

    pub fn kernel(&self) -> Result<KernelLaunch> {
        match self.work()? {
            NodeWork::Operation(Operation::Kernel(launch)) => Ok(launch),
            _ => Err(Error::invalid_value("the node is not a kernel node")),
        }
    }

    pub fn set_attributes(&self, attributes: Attributes) -> Result {
        let launch = self.kernel()?.with_attributes(attributes)?;
        self.with_state(|state| {
            state.entry(self.id)?.work = Operation::Kernel(launch).into();
            Ok(())
        })
    }

    pub fn dependencies(&self) -> Result<Vec<Dependency>> {
        self.with_state(|state| {
            let links = state.entry(self.id)?.dependencies.clone();
            Ok(state.far_ends(&links))
        })
    }

    pub fn dependents(&self) -> Result<Vec<Dependency>> {
        self.with_state(|state| {
            let links = state.entry(self.id)?.dependents.clone();
            Ok(state.far_ends(&links))
        })
    }

    pub fn destroy(&self) -> Result {
        let removed = self.with_state(|state| {
            if state.manages_memory {
                return Err(not_with_memory_nodes("lose nodes"));
            }
            state.isolate(self.id)?;
            Ok(state.entries.remove(&self.id))
        })?;
        if let Some(entry) = removed {
            entry.abandon();
        }
        Ok(())
    }
}
