//! Conditional nodes: `if`, `while` and `switch` on a value that kernels set.
//!
//! A conditional handle is the device address of its value, so `cudaGraphSetConditional` is a plain store. The node is
//! a host function that holds its stream while it reads the value and plays bodies into a stream of its own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use cuda_types::*;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use understudy_backend::{Command, Extent, Memset, Pattern, Pitched};

use super::plan::{Plan, Player};
use super::{Graph, Operation};
use crate::memory::{GlobalBlock, needs};
use crate::{Context, Error, Live, Result, Stream, require};

/// Keeps a slip in the count of a `switch` from using up the handles.
const MAX_BODIES: u32 = 1 << 16;

pub(super) struct Condition {
    context: &'static Context,
    value: GlobalBlock,
    /// What each launch starts with, if anything.
    default: Option<u32>,
    used: AtomicBool,
}

/// A driver's conditions, by handle.
#[derive(Default)]
pub(crate) struct Conditions(Mutex<FxHashMap<CUgraphConditionalHandle, Weak<Condition>>>);

impl Condition {
    pub fn is_used(&self) -> bool {
        self.used.load(Ordering::Relaxed)
    }

    pub fn reset(&self, stream: &Stream) -> Result {
        let Some(value) = self.default else { return Ok(()) };
        let fill = Memset {
            to: Pitched::linear(self.value.address()),
            extent: Extent::linear(4),
            pattern: Pattern::U32(value),
        };
        // SAFETY: a plan keeps its conditions until its last launch has ended.
        unsafe { stream.enqueue(Command::Memset(fill)) }
    }

    fn read(&self, stream: &Stream) -> Result<usize> {
        let mut bytes = [0; 4];
        // SAFETY: the value has four bytes.
        unsafe { stream.read(self.value.address(), &mut bytes) }.map(|()| u32::from_ne_bytes(bytes) as usize)
    }
}

impl Graph {
    pub fn create_condition(
        &self,
        context: &'static Context,
        default: u32,
        flags: u32,
    ) -> Result<CUgraphConditionalHandle> {
        needs(context.capabilities().features.waiting_host_functions, "conditional graph nodes")?;
        require(flags & !CU_GRAPH_COND_ASSIGN_DEFAULT == 0, "unknown flags")?;
        let value = self.driver.memory.allocate_global(Some(context), 4, 4, false)?;
        let handle = value.address();
        // SAFETY: the value has four bytes.
        unsafe { Stream::private(context)?.write(handle, &[0; 4]) }?;
        let default = (flags != 0).then_some(default);
        let condition = Arc::new(Condition { context, value, default, used: AtomicBool::new(false) });
        let mut known = self.driver.conditions.0.lock();
        known.retain(|_, condition| condition.strong_count() > 0);
        known.insert(handle, Arc::downgrade(&condition));
        drop(known);
        self.state.lock().conditions.push(condition);
        Ok(handle)
    }
}

pub struct Conditional {
    condition: Arc<Condition>,
    pub(super) kind: CUgraphConditionalNodeType,
    pub(super) bodies: Vec<Live<Graph>>,
    /// The array that the program is given.
    body_handles: Vec<CUgraph>,
}

impl Conditional {
    /// A node with empty bodies, for the program to fill.
    pub fn operation(
        context: &'static Context,
        handle: CUgraphConditionalHandle,
        kind: CUgraphConditionalNodeType,
        size: u32,
    ) -> Result<Operation> {
        let most = match kind {
            CU_GRAPH_COND_TYPE_IF => 2,
            CU_GRAPH_COND_TYPE_WHILE => 1,
            CU_GRAPH_COND_TYPE_SWITCH => MAX_BODIES,
            _ => 0,
        };
        require((1..=most).contains(&size), "that kind of conditional node cannot have that many bodies")?;
        let condition = context.driver().conditions.0.lock().get(&handle).and_then(Weak::upgrade);
        let condition = condition.ok_or_else(|| Error::invalid_value("unknown conditional handle"))?;
        require(condition.context == context, "the conditional handle belongs to another context")?;
        require(!condition.used.swap(true, Ordering::Relaxed), "the conditional handle belongs to another node")?;
        let bodies: Vec<_> = (0..size).map(|_| Graph::create(context.driver())).collect::<Result<_>>()?;
        let body_handles = bodies.iter().map(|body| body.handle()).collect();
        Ok(Operation::Conditional(Arc::new(Self { condition, kind, bodies, body_handles })))
    }

    /// Its array of bodies lives as long as the node.
    pub fn describe(&self) -> CUDA_CONDITIONAL_NODE_PARAMS {
        CUDA_CONDITIONAL_NODE_PARAMS {
            handle: self.condition.value.address(),
            type_: self.kind,
            size: self.bodies.len() as u32,
            phGraph_out: self.body_handles.as_ptr().cast_mut(),
            ctx: self.condition.context.handle(),
        }
    }

    pub(super) fn play(self: &Arc<Self>, bodies: &[Arc<Plan>], stream: &Stream, player: Player) -> Result {
        if player == Player::Conditional {
            return self.decide(bodies, stream);
        }
        let (node, bodies, own) = (self.clone(), bodies.to_vec(), Stream::private(stream.context())?);
        let decide = move || {
            if let Err(error) = node.decide(&bodies, &own).and_then(|()| own.drain()) {
                own.driver().poison(error);
            }
        };
        // SAFETY: a host function names no memory.
        unsafe { stream.enqueue(Command::Host(Arc::new(decide))) }
    }

    fn decide(&self, bodies: &[Arc<Plan>], stream: &Stream) -> Result {
        loop {
            let value = self.condition.read(stream)?;
            let chosen = if self.kind == CU_GRAPH_COND_TYPE_SWITCH { value } else { usize::from(value == 0) };
            let Some(body) = bodies.get(chosen) else { return Ok(()) };
            body.play(stream, Player::Conditional)?;
            if self.kind != CU_GRAPH_COND_TYPE_WHILE {
                return Ok(());
            }
        }
    }
}
