//! An instantiated graph. Its launches run one at a time, whichever streams they go to, and a change to it affects
//! only later launches.

use std::sync::Arc;

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{self as backend, Timing};

use super::plan::{Plan, Player, Refusal, Step};
use super::{Allocation, Graph, Mismatch, Node, Operation, not_with_memory_nodes};
use crate::handle::{Kind, object};
use crate::{Context, Error, Live, LiveCheck, Result, Stream, check, require};

pub struct Executable {
    id: u32,
    flags: u64,
    /// `None` once destroyed.
    state: Mutex<Option<State>>,
}

struct State {
    plan: Plan,
    allocations: Vec<Arc<Allocation>>,
    last: Option<LastLaunch>,
}

#[derive(Clone)]
struct LastLaunch {
    stream: u64,
    context: &'static Context,
    end: Arc<dyn backend::Event>,
}

impl State {
    fn new(plan: Plan, last: Option<LastLaunch>) -> Self {
        let mut allocations = Vec::new();
        plan.visit(&mut |operation| {
            if let Operation::Allocate(allocation) = operation {
                allocations.push(allocation.clone());
            }
        });
        Self { plan, allocations, last }
    }

    /// Lets go of the plan's memory and user objects, once no launch uses them.
    fn discard(self) {
        let Some(last) = self.last.filter(|last| last.end.has_happened() == Ok(false)) else { return };
        let plan = Mutex::new(Some(self.plan));
        // This fails only after a fault, which has dropped the launch too.
        let _ = Stream::private(last.context).and_then(|stream| {
            stream.wait_for(last.end)?;
            stream.call(move || drop(plan.lock().take()))
        });
    }
}

object!(Executable, CUgraphExec, Kind::ExecutableGraph, CUDA_ERROR_INVALID_VALUE, retired = Executable::retired);

impl Executable {
    pub fn new(graph: &Graph, flags: u64) -> std::result::Result<Live<Self>, Refusal> {
        let has = |flag: CUgraphInstantiate_flags| flags & u64::from(flag.0) != 0;
        require(flags < u64::from(CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY.0) << 1, "unknown flags")?;
        if has(CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) {
            // Such a graph may still be launched from the host. A kernel that would launch it fails by itself.
            require(!has(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH), "the flags contradict each other")?;
        }
        let state = State::new(Plan::new(graph)?, None);
        let mut source = graph.state.lock();
        if source.manages_memory && source.instance.upgrade().is_some_and(|other| other.is_live()) {
            return Err(not_with_memory_nodes("have two executable graphs at once").into());
        }
        let flags =
            flags & !u64::from(CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD.0 | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY.0);
        let executable =
            LiveCheck::register(Self { id: graph.driver.new_id() as u32, flags, state: Mutex::new(Some(state)) })?;
        source.instance = Arc::downgrade(&executable);
        check::created(&executable);
        Ok(executable)
    }

    fn retired(executable: &LiveCheck<Self>) {
        let state = executable.state.lock().take();
        state.into_iter().for_each(State::discard);
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn flags(&self) -> u64 {
        self.flags
    }

    fn with_state<T>(&self, body: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        body(self.state.lock().as_mut().ok_or_else(|| Error::invalid_value("the executable graph is destroyed"))?)
    }

    pub fn launch(&self, stream: &Stream) -> Result {
        stream.forbid_capture()?;
        self.with_state(|state| {
            if !state.allocations.is_empty() {
                if self.flags & u64::from(CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH.0) != 0 {
                    state.allocations.iter().for_each(|allocation| allocation.block.set_live(false));
                }
                let all_freed = state.allocations.iter().all(|allocation| !allocation.block.is_live());
                require(all_freed, "what the graph allocated at its last launch has not been freed")?;
                stream.driver().devices().iter().for_each(|device| device.graph_memory.note_launch(&state.allocations));
            }
            if let Some(last) = state.last.as_ref().filter(|last| last.stream != stream.id()) {
                stream.wait_for(last.end.clone())?;
            }
            state.plan.play(stream, Player::Program)?;
            let end = stream.record(Timing::Untimed)?;
            state.last = Some(LastLaunch { stream: stream.id(), context: stream.context(), end });
            Ok(())
        })?;
        stream.launched()
    }

    /// Takes over the parameters of `graph`, or changes nothing.
    pub fn update(&self, graph: &Graph) -> Result<Option<Mismatch>> {
        let new = Plan::new(graph).map_err(|refusal| refusal.error)?;
        let outcome = self.with_state(|state| {
            let updated = state.plan.updated(&new).map(|plan| State::new(plan, state.last.clone()));
            Ok(updated.map(|updated| std::mem::replace(state, updated)))
        });
        Ok(outcome?.map(State::discard).err())
    }

    /// Changes one node's parameters. A child graph is only read.
    pub fn set_operation(&self, node: &LiveCheck<Node>, operation: Operation) -> Result {
        require(!operation.manages_memory(), "an allocation or free node cannot be changed")?;
        let child =
            operation.graphs().first().map(|graph| Plan::new(graph)).transpose().map_err(|refusal| refusal.error)?;
        let replaced = self.with_state(|state| {
            let last = state.last.clone();
            let step = state.plan.step(node.handle())?;
            let operation = step.operation.changed_to(operation)?;
            require(
                step.operation.obstacle_to(&operation).is_none(),
                "an executable graph does not allow that change",
            )?;
            let Some(child) = &child else {
                step.operation = operation;
                return Ok(None);
            };
            let updated = step.inner[0]
                .updated(child)
                .map_err(|_| Error::new(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, "the child graph has another shape"))?;
            let old = std::mem::replace(&mut step.inner[0], Arc::new(updated));
            Ok(Some(State::new(Arc::unwrap_or_clone(old), last)))
        });
        replaced?.into_iter().for_each(State::discard);
        Ok(())
    }

    fn with_switch<T>(&self, node: &LiveCheck<Node>, body: impl FnOnce(&mut bool) -> T) -> Result<T> {
        self.with_state(|state| match state.plan.step(node.handle())? {
            Step {
                operation: Operation::Kernel(_) | Operation::Memcpy(_) | Operation::Memset(..), enabled, ..
            } => Ok(body(enabled)),
            _ => Err(Error::invalid_value("only kernel, copy and memset nodes can be disabled")),
        })
    }

    pub fn is_enabled(&self, node: &LiveCheck<Node>) -> Result<bool> {
        self.with_switch(node, |enabled| *enabled)
    }

    pub fn set_enabled(&self, node: &LiveCheck<Node>, value: bool) -> Result {
        self.with_switch(node, |enabled| *enabled = value)
    }
}
