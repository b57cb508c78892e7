//! What the model knows: every object that was made, living or dead, and which work is sure to precede which.

use cuda_types::*;

use super::work::Work;

/// A set of submissions, with a bit for each action.
pub type Past = u128;

pub struct Made<H, T> {
    pub handle: H,
    pub is_live: bool,
    pub state: T,
}

impl<H, T> Made<H, T> {
    pub fn new(handle: H, state: T) -> Self {
        Self { handle, is_live: true, state }
    }

    /// What a call on it must give, if `error` is the code for a dead one.
    pub fn or(&self, error: CUresult) -> CUresult {
        if self.is_live { CUDA_SUCCESS } else { error }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Device,
    Pooled,
    Managed,
    Pinned,
}

pub struct Buffer {
    pub memory: Memory,
    /// As they will be when all work is done.
    pub words: Vec<u32>,
    pub uses: Past,
}

#[derive(Default)]
pub struct Stream {
    pub is_blocking: bool,
    pub past: Past,
}

/// A chain of nodes.
#[derive(Clone, Default)]
pub struct Graph {
    pub works: Vec<Work>,
    /// Those of child graphs count too.
    pub nodes: usize,
    /// Of an executable graph: all up to its last launch.
    pub past: Past,
}

pub const LEGACY: usize = 0;

#[derive(Default)]
pub struct Model<'a> {
    choices: &'a [u8],
    /// Whether no other thread calls the driver.
    pub is_alone: bool,
    pub buffers: Vec<Made<CUdeviceptr, Buffer>>,
    pub streams: Vec<Made<CUstream, Stream>>,
    pub events: Vec<Made<CUevent, Past>>,
    pub modules: Vec<Made<CUmodule, CUfunction>>,
    pub graphs: Vec<Made<CUgraph, Graph>>,
    pub executables: Vec<Made<CUgraphExec, Graph>>,
    /// What this thread has waited for.
    pub done: Past,
    /// The current action's bit.
    now: Past,
    pub refusals: usize,
}

impl<'a> Model<'a> {
    pub fn new(choices: &'a [u8], is_alone: bool) -> Self {
        let streams = vec![Made::new(CUstream::NULL, Stream::default())];
        Self { choices, is_alone, streams, ..Self::default() }
    }

    /// Acts until the choices run out, checks all memory, and gives the number of actions.
    pub fn play(&mut self) -> usize {
        let mut actions = 0;
        while !self.choices.is_empty() && actions < Past::BITS as usize {
            self.now = 1 << actions;
            self.act();
            actions += 1;
        }
        // Each of these waits, so they need no bit.
        self.now = 0;
        (0..self.buffers.len()).for_each(|buffer| self.read(buffer, LEGACY));
        actions
    }

    pub fn below(&mut self, limit: usize) -> usize {
        usize::from(self.choices.split_off_first().copied().unwrap_or(0)) % limit.max(1)
    }

    /// A place in a list of objects: mostly that of a living one.
    pub fn pick<H, T>(&mut self, list: impl Fn(&Self) -> &Vec<Made<H, T>>) -> Option<usize> {
        let choice = self.below(256);
        let list = list(self);
        let fit: Vec<usize> = (0..list.len()).filter(|&at| list[at].is_live || choice >= 240).collect();
        fit.get(choice % fit.len().max(1)).copied()
    }

    /// Notes the outcome of a call that may be refused.
    pub fn accepted(&mut self, is_accepted: bool) -> Option<()> {
        self.refusals += usize::from(!is_accepted);
        is_accepted.then_some(())
    }

    /// What new work in a stream will follow.
    pub fn before(&self, stream: usize) -> Past {
        let is_blocking = |at: usize| self.streams[at].state.is_blocking;
        let leads = |at| at == stream || (at == LEGACY && is_blocking(stream)) || (stream == LEGACY && is_blocking(at));
        (0..self.streams.len()).filter(|&at| leads(at)).fold(self.done, |past, at| past | self.streams[at].state.past)
    }

    /// Notes that a stream is about to use these buffers, and waits first if that would be a race.
    pub fn claim(&mut self, stream: usize, buffers: &[usize]) {
        if buffers.iter().any(|&buffer| self.buffers[buffer].state.uses & !self.before(stream) != 0) {
            self.synchronize();
        }
        self.streams[stream].state.past = self.before(stream) | self.now;
        buffers.iter().for_each(|&buffer| self.buffers[buffer].state.uses |= self.now);
    }

    pub fn synchronize(&mut self) {
        cu!(cuCtxSynchronize());
        self.done = self.streams.iter().fold(self.done, |done, stream| done | stream.state.past);
    }
}
