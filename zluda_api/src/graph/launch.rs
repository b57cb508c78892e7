//! Submits a snapshot's nodes to a stream.
//!
//! A conditional node is a host function, which holds its stream while it reads the condition and launches bodies into
//! a stream of its own.

use std::sync::Arc;

use cuda_types::*;
use understudy_backend::{Command, Extent, Memset, Pattern, Pitched};

use super::condition::Condition;
use super::snapshot::Snapshot;
use super::{Conditional, NodeWork};
use crate::{Result, Stream};

/// The thread that launches a snapshot.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LaunchThread {
    Program,
    /// The one that runs a conditional node's host function. It may wait, but cannot have another host function run.
    HostFunction,
}

impl Snapshot {
    /// The caller keeps the snapshot until the stream has done its work.
    pub fn launch(&self, stream: &Stream) -> Result {
        self.launch_from(LaunchThread::Program, stream)
    }

    fn launch_from(&self, thread: LaunchThread, stream: &Stream) -> Result {
        for condition in &self.conditions {
            reset(condition, stream)?;
        }
        for node in self.in_launch_order().filter(|node| node.is_enabled) {
            match &node.work {
                NodeWork::Empty => {}
                NodeWork::Operation(operation) => stream.issue(operation)?,
                NodeWork::Child(_) => node.children[0].launch_from(thread, stream)?,
                NodeWork::Conditional(conditional) => match thread {
                    LaunchThread::Program => enqueue_conditional(conditional, &node.children, stream)?,
                    LaunchThread::HostFunction => run_conditional(conditional, &node.children, stream)?,
                },
            }
        }
        Ok(())
    }
}

/// Gives a condition its default value, if it has one.
fn reset(condition: &Condition, stream: &Stream) -> Result {
    let Some(value) = condition.default else { return Ok(()) };
    let to = Pitched::linear(condition.address());
    let memset = Memset { to, extent: Extent::linear(Condition::BYTES), pattern: Pattern::U32(value) };
    // SAFETY: the range is the condition's value, which the snapshot keeps until its last launch has ended.
    unsafe { stream.enqueue(Command::Memset(memset)) }
}

fn enqueue_conditional(conditional: &Arc<Conditional>, bodies: &[Arc<Snapshot>], stream: &Stream) -> Result {
    let conditional = conditional.clone();
    let bodies = bodies.to_vec();
    let body_stream = Stream::private(stream.context())?;
    let run = move || {
        if let Err(error) = run_conditional(&conditional, &bodies, &body_stream).and_then(|()| body_stream.drain()) {
            // No call is there to return it.
            body_stream.driver().poison(error);
        }
    };
    // SAFETY: a host function names no memory.
    unsafe { stream.enqueue(Command::Host(Arc::new(run))) }
}

/// Waits for the condition's value and launches the body that it selects, again and again for a `while`.
fn run_conditional(conditional: &Conditional, bodies: &[Arc<Snapshot>], stream: &Stream) -> Result {
    loop {
        // SAFETY: the value is a `u32`, which the node keeps alive.
        let value = unsafe { stream.read_u32(conditional.condition.address()) }?;
        // The second body of an `if` is its `else`.
        let index =
            if conditional.kind == CU_GRAPH_COND_TYPE_SWITCH { value as usize } else { usize::from(value == 0) };
        let Some(body) = bodies.get(index) else { return Ok(()) };
        body.launch_from(LaunchThread::HostFunction, stream)?;
        if conditional.kind != CU_GRAPH_COND_TYPE_WHILE {
            return Ok(());
        }
    }
}
