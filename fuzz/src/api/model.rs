//! What the model knows: every object that was made, live or destroyed, and the happens-before order of the work.
//!
//! Each action has a bit. A stream's `past` holds the bits of all that happens before its next work, and a buffer's
//! `uses` those of all that touched it. If action 3 wrote a buffer in stream A, and stream B has not waited for A, then
//! B's `past` lacks bit 3, and the model synchronizes before it lets B use the buffer.

use cuda_types::*;

use super::work::Work;

/// A set of submissions, with a bit for each action.
pub type ActionSet = u128;

/// An object of the driver, with what the model knows of it. It stays in its list after it is destroyed.
pub struct Object<H, T> {
    pub handle: H,
    pub is_live: bool,
    pub state: T,
}

impl<H, T> Object<H, T> {
    pub fn new(handle: H, state: T) -> Self {
        Self { handle, is_live: true, state }
    }

    /// What a call on it must give, if `error` is the code for a dead one.
    pub fn expected_result(&self, error: CUresult) -> CUresult {
        if self.is_live { CUDA_SUCCESS } else { error }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum MemoryKind {
    Device,
    Pooled,
    Managed,
    Pinned,
}

pub struct Buffer {
    pub memory: MemoryKind,
    /// The contents as they will be when all work is done.
    pub words: Vec<u32>,
    pub uses: ActionSet,
}

#[derive(Default)]
pub struct Stream {
    pub is_blocking: bool,
    pub past: ActionSet,
}

/// A chain of nodes.
#[derive(Clone, Default)]
pub struct Graph {
    pub works: Vec<Work>,
    /// The number of nodes, with those of child graphs.
    pub nodes: usize,
    /// For an executable graph, all that happens before the end of its last launch.
    pub past: ActionSet,
}

/// One choice in 16 is this byte or above, and takes a destroyed object, a null pointer or the like.
pub const RARE: usize = 240;

/// The index of the legacy default stream.
pub const LEGACY: usize = 0;

#[derive(Default)]
pub struct Model<'a> {
    choices: &'a [u8],
    /// Whether no other thread calls the driver.
    pub is_alone: bool,
    pub buffers: Vec<Object<CUdeviceptr, Buffer>>,
    pub streams: Vec<Object<CUstream, Stream>>,
    pub events: Vec<Object<CUevent, ActionSet>>,
    pub modules: Vec<Object<CUmodule, CUfunction>>,
    pub graphs: Vec<Object<CUgraph, Graph>>,
    pub executables: Vec<Object<CUgraphExec, Graph>>,
    /// What this thread has waited for.
    pub done: ActionSet,
    /// The current action's bit.
    now: ActionSet,
    pub refusals: usize,
}

impl<'a> Model<'a> {
    pub fn new(choices: &'a [u8], is_alone: bool) -> Self {
        let streams = vec![Object::new(CUstream::NULL, Stream::default())];
        Self { choices, is_alone, streams, ..Self::default() }
    }

    /// Acts until the choices run out, checks all memory, and gives the number of actions.
    pub fn run_actions(&mut self) -> usize {
        let mut actions = 0;
        while !self.choices.is_empty() && actions < ActionSet::BITS as usize {
            self.now = 1 << actions;
            self.act();
            actions += 1;
        }
        // Each final read waits for its copy, so it needs no bit.
        self.now = 0;
        for buffer in 0..self.buffers.len() {
            self.read(buffer, LEGACY);
        }
        actions
    }

    /// Consumes a byte of the input, as a number below `limit`.
    pub fn below(&mut self, limit: usize) -> usize {
        usize::from(self.choices.split_off_first().copied().unwrap_or(0)) % limit.max(1)
    }

    /// Chooses an index in a list of objects, usually that of a live one.
    pub fn pick<H, T>(&mut self, list: impl Fn(&Self) -> &Vec<Object<H, T>>) -> Option<usize> {
        let choice = self.below(256);
        let list = list(self);
        let fit: Vec<usize> = (0..list.len()).filter(|&at| list[at].is_live || choice >= RARE).collect();
        fit.get(choice % fit.len().max(1)).copied()
    }

    /// Counts a refusal, and turns it into `None` so that the action can end with `?`.
    pub fn accepted(&mut self, is_accepted: bool) -> Option<()> {
        self.refusals += usize::from(!is_accepted);
        is_accepted.then_some(())
    }

    /// All that happens before new work in a stream. The legacy stream and the blocking ones wait for each other.
    pub fn before(&self, stream: usize) -> ActionSet {
        let is_blocking = |at: usize| self.streams[at].state.is_blocking;
        let is_awaited =
            |at| at == stream || (at == LEGACY && is_blocking(stream)) || (stream == LEGACY && is_blocking(at));
        (0..self.streams.len())
            .filter(|&at| is_awaited(at))
            .fold(self.done, |past, at| past | self.streams[at].state.past)
    }

    /// Records that a stream is about to use these buffers, and waits first if that would be a race.
    pub fn record_use(&mut self, stream: usize, buffers: &[usize]) {
        if buffers.iter().any(|&buffer| self.buffers[buffer].state.uses & !self.before(stream) != 0) {
            self.synchronize();
        }
        self.streams[stream].state.past = self.before(stream) | self.now;
        for &buffer in buffers {
            self.buffers[buffer].state.uses |= self.now;
        }
    }

    pub fn synchronize(&mut self) {
        cu!(cuCtxSynchronize());
        self.done = self.streams.iter().fold(self.done, |done, stream| done | stream.state.past);
    }
}
