//! An instantiated graph. Its launches run one at a time, whichever streams they go to, and a change to it affects
//! only later launches.

use std::sync::Arc;

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{self as backend, Timing};

use super::snapshot::{InstantiateError, Snapshot};
use super::{Graph, Node, NodeWork, UpdateFailure, not_with_memory_nodes};
use crate::handle::{HandleKind, Object, object};
use crate::operation::GraphAllocation;
use crate::{Context, Driver, Error, Live, LiveCheck, Operation, Result, Stream, require};

const AUTO_FREE_ON_LAUNCH: u64 = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH.0 as u64;
const UPLOAD: u64 = CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD.0 as u64;
const DEVICE_LAUNCH: u64 = CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH.0 as u64;
const USE_NODE_PRIORITY: u64 = CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY.0 as u64;

pub struct Executable {
    id: u32,
    flags: u64,
    /// `None` once destroyed.
    state: Mutex<Option<ExecutableState>>,
}

struct ExecutableState {
    snapshot: Snapshot,
    /// Those of the snapshot's allocation nodes, at any depth.
    allocations: Vec<Arc<GraphAllocation>>,
    last_launch: Option<LastLaunch>,
}

#[derive(Clone)]
struct LastLaunch {
    stream: u64,
    context: &'static Context,
    end: Arc<dyn backend::Event>,
}

impl ExecutableState {
    fn new(snapshot: Snapshot, last_launch: Option<LastLaunch>) -> Self {
        let mut allocations = Vec::new();
        snapshot.visit(&mut |operation| {
            if let Operation::Allocate(allocation) = operation {
                allocations.push(allocation.clone());
            }
        });
        Self { snapshot, allocations, last_launch }
    }

    /// Checks that what the last launch allocated has been freed, and counts what the next will allocate.
    fn prepare_allocations(&self, driver: &Driver, frees_automatically: bool) -> Result {
        for allocation in &self.allocations {
            if frees_automatically {
                allocation.buffer().set_live(false);
            }
            require(!allocation.buffer().is_live(), "what the graph allocated at its last launch has not been freed")?;
        }
        for device in driver.devices() {
            let on_device = self.allocations.iter().filter(|allocation| allocation.device() == device.id());
            driver.memory.graph_usage(device.id()).count_launch(on_device.map(|allocation| allocation.bytes()).sum());
        }
        Ok(())
    }

    /// Lets go of the snapshot's memory and user objects, once no launch uses them.
    fn discard(self) {
        let Some(last) = self.last_launch.filter(|last| last.end.has_happened() == Ok(false)) else { return };
        let snapshot = Mutex::new(Some(self.snapshot));
        // This fails only after a fault, which has dropped the launch too.
        let _ = Stream::private(last.context).and_then(|stream| {
            stream.wait_for(last.end)?;
            stream.add_callback(move || drop(snapshot.lock().take()))
        });
    }
}

object!(Executable, CUgraphExec, HandleKind::ExecutableGraph, CUDA_ERROR_INVALID_VALUE, retired = Executable::retired);

impl Executable {
    pub fn new(graph: &Graph, flags: u64) -> std::result::Result<Live<Self>, InstantiateError> {
        require(flags & !(AUTO_FREE_ON_LAUNCH | UPLOAD | DEVICE_LAUNCH | USE_NODE_PRIORITY) == 0, "unknown flags")?;
        if flags & DEVICE_LAUNCH != 0 {
            // Such a graph may still be launched from the host. A kernel that would launch it fails by itself.
            require(flags & AUTO_FREE_ON_LAUNCH == 0, "the flags contradict each other")?;
        }
        let state = ExecutableState::new(Snapshot::new(graph)?, None);
        let mut source = graph.state.lock();
        if source.manages_memory && Self::table().get(source.instance.0).is_some() {
            return Err(not_with_memory_nodes("have two executable graphs at once").into());
        }
        let executable = LiveCheck::register(Self {
            id: graph.driver.new_id() as u32,
            flags: flags & !(UPLOAD | USE_NODE_PRIORITY),
            state: Mutex::new(Some(state)),
        })?;
        source.instance = executable.handle();
        executable.report_created(&graph.driver.hooks);
        Ok(executable)
    }

    fn retired(executable: &LiveCheck<Self>) {
        let Some(state) = executable.state.lock().take() else { return };
        state.discard();
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn flags(&self) -> u64 {
        self.flags
    }

    fn with_state<T>(&self, body: impl FnOnce(&mut ExecutableState) -> Result<T>) -> Result<T> {
        body(self.state.lock().as_mut().ok_or_else(|| Error::invalid_value("the executable graph is destroyed"))?)
    }

    pub fn launch(&self, stream: &Stream) -> Result {
        stream.forbid_capture()?;
        self.with_state(|state| {
            if !state.allocations.is_empty() {
                state.prepare_allocations(stream.driver(), self.flags & AUTO_FREE_ON_LAUNCH != 0)?;
            }
            if let Some(last) = state.last_launch.as_ref().filter(|last| last.stream != stream.id()) {
                stream.wait_for(last.end.clone())?;
            }
            state.snapshot.launch(stream)?;
            let end = stream.record(Timing::Untimed)?;
            state.last_launch = Some(LastLaunch { stream: stream.id(), context: stream.context(), end });
            Ok(())
        })?;
        stream.after_launch()
    }

    /// Takes over the parameters of `graph`, or changes nothing and says why.
    pub fn update(&self, graph: &Graph) -> Result<Option<UpdateFailure>> {
        let new = Snapshot::new(graph).map_err(|failure| failure.error)?;
        let replaced = self.with_state(|state| match state.snapshot.updated(&new) {
            Ok(snapshot) => Ok(Ok(std::mem::replace(state, ExecutableState::new(snapshot, state.last_launch.clone())))),
            Err(failure) => Ok(Err(failure)),
        })?;
        match replaced {
            Ok(old) => {
                old.discard();
                Ok(None)
            }
            Err(failure) => Ok(Some(failure)),
        }
    }

    /// Changes one node's parameters. A child graph is only read.
    pub fn set_work(&self, node: &LiveCheck<Node>, work: NodeWork) -> Result {
        require(!work.manages_memory(), "an allocation or free node cannot be changed")?;
        let new_child = match work.graphs().first() {
            Some(graph) => Some(Snapshot::new(graph).map_err(|failure| failure.error)?),
            None => None,
        };
        let replaced = self.with_state(|state| {
            let node = state.snapshot.node_mut(node.handle())?;
            let work = node.work.with_parameters_of(work)?;
            require(node.work.check_update(&work).is_ok(), "an executable graph does not allow that change")?;
            let Some(new_child) = &new_child else {
                node.work = work;
                return Ok(None);
            };
            let Ok(updated) = node.children[0].updated(new_child) else {
                return Err(Error::new(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, "the child graph has another shape"));
            };
            let old_child = std::mem::replace(&mut node.children[0], Arc::new(updated));
            Ok(Some(ExecutableState::new(Arc::unwrap_or_clone(old_child), state.last_launch.clone())))
        })?;
        if let Some(old) = replaced {
            old.discard();
        }
        Ok(())
    }

    fn with_enabled_flag<T>(&self, node: &LiveCheck<Node>, body: impl FnOnce(&mut bool) -> T) -> Result<T> {
        self.with_state(|state| {
            let node = state.snapshot.node_mut(node.handle())?;
            require(node.work.is_device_work(), "only kernel, copy and memset nodes can be disabled")?;
            Ok(body(&mut node.is_enabled))
        })
    }

    pub fn is_enabled(&self, node: &LiveCheck<Node>) -> Result<bool> {
        self.with_enabled_flag(node, |is_enabled| *is_enabled)
    }

    pub fn set_enabled(&self, node: &LiveCheck<Node>, value: bool) -> Result {
        self.with_enabled_flag(node, |is_enabled| *is_enabled = value)
    }
}
