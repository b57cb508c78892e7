//! Finds the polling loops: those that may be spinning until another thread has done something.
//!
//! A loop polls if it reads memory in a way that sees other threads' writes, and whether it goes round again depends on
//! such a read. This is a taint analysis, which follows data dependence (through values, and through shared or local
//! memory) and control dependence. Missing a polling loop would be a hang, so doubt counts as polling.
//!
//! ```text
//! do {
//!     if (threadIdx.x == 0)
//!         done = atomicAdd(flag, 0);  // the atomic's result is tainted, and taints shared memory
//!     __syncthreads();
//! } while (!done);                    // so this load is tainted, and with it the branch on the back edge
//! ```

use cranelift_entity::{EntitySet, SecondaryMap};

use super::cas_loops::only_retries;
use super::cfg::Cfg;
use crate::effects::{Action, MemoryEffect};
use crate::{BasicBlock, Function, Instruction, Space, Terminator, Value};

/// The blocks whose back edges close a polling loop.
pub fn polling_blocks(function: &Function, cfg: &Cfg) -> EntitySet<BasicBlock> {
    let mut taint = PollingTaint {
        function,
        cfg,
        values: EntitySet::new(),
        memory: TaintedMemory::default(),
        controlling_branch: SecondaryMap::new(),
    };
    let read_positions = taint.taint_reads();
    let mut polling = EntitySet::new();
    if read_positions.is_empty() {
        return polling;
    }
    while taint.propagate() {}

    // The blocks of an irreducible cycle need not lie between the ends of its back edge.
    let all_may_poll = !cfg.reducible && cfg.order.iter().any(|&block| taint.controlling_branch[block].is_some());
    for &latch in &cfg.order {
        let polls = |header: BasicBlock| {
            let body = cfg.position[header]..=cfg.position[latch];
            taint.controlling_branch[latch].is_some_and(|branch| body.contains(&branch))
                && read_positions.iter().any(|read| body.contains(read))
                && !only_retries(function, cfg, latch, header)
        };
        let mut headers = function.successors(latch).filter(|&next| cfg.is_backward(latch, next));
        if headers.any(|header| all_may_poll || polls(header)) {
            polling.insert(latch);
        }
    }
    polling
}

/// What depends on a read that sees other threads.
struct PollingTaint<'a> {
    function: &'a Function,
    cfg: &'a Cfg,
    values: EntitySet<Value>,
    memory: TaintedMemory,
    /// The position of the last tainted branch that decides whether the block runs, or where it leads.
    controlling_branch: SecondaryMap<BasicBlock, Option<u32>>,
}

/// The memory to which a tainted value may have been stored. Threads pass on what they have polled through these two.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct TaintedMemory {
    shared: bool,
    local: bool,
}

impl TaintedMemory {
    fn reached_through(space: Space) -> TaintedMemory {
        TaintedMemory {
            shared: matches!(space, Space::Shared | Space::Generic),
            local: matches!(space, Space::Local | Space::WarpLocal | Space::Generic),
        }
    }

    fn add(&mut self, space: Space) {
        let reached = TaintedMemory::reached_through(space);
        self.shared |= reached.shared;
        self.local |= reached.local;
    }

    fn overlaps(self, space: Space) -> bool {
        let reached = TaintedMemory::reached_through(space);
        (self.shared && reached.shared) || (self.local && reached.local)
    }
}

impl PollingTaint<'_> {
    /// Taints the results of the reads that see other threads, and gives the positions of their blocks.
    fn taint_reads(&mut self) -> Vec<u32> {
        let cfg = self.cfg;
        // Programs wait on plain loads too, if a fence keeps the compiler from hoisting them.
        let is_fence = |inst: &Instruction| matches!(inst.op.effects().memory, MemoryEffect::Fence(_));
        let fenced_blocks = cfg.order.iter().filter(|&&block| self.function.instructions(block).any(is_fence));
        let fenced_loops: Vec<BasicBlock> = fenced_blocks.filter_map(|&block| cfg.innermost_loop(block)).collect();

        let mut positions = Vec::new();
        for &block in &cfg.order {
            let is_fenced = cfg.loops(block).any(|header| fenced_loops.contains(&header));
            for inst in self.function.instructions(block) {
                let effects = inst.op.effects();
                if effects.observes_other_threads() || (is_fenced && effects.per_lane_read().is_some()) {
                    self.values.extend(inst.results.iter().copied());
                    positions.push(cfg.position[block]);
                }
            }
        }
        positions.dedup();
        positions
    }

    /// One pass over the function. Says whether it tainted more.
    fn propagate(&mut self) -> bool {
        let function = self.function;
        let memory_before = self.memory;
        let mut changed = false;
        for &block in &self.cfg.order {
            for inst in function.instructions(block) {
                changed |= self.propagate_through(inst, block);
            }
            let terminator = &function[block].terminator;
            if let Terminator::Branch(condition, _) = terminator
                && self.values.contains(*condition)
            {
                changed |= self.mark_control_dependent(block);
            }
            for (arg, param) in function.edge_bindings(block) {
                if self.controlling_branch[block].is_some() || self.values.contains(arg) {
                    changed |= self.values.insert(param);
                }
            }
        }
        changed || self.memory != memory_before
    }

    fn propagate_through(&mut self, inst: &Instruction, block: BasicBlock) -> bool {
        let mut is_tainted = inst.args.iter().any(|&arg| self.values.contains(arg));
        if let Some(access) = inst.op.effects().per_lane_access() {
            match access.action {
                Action::Read => is_tainted |= self.memory.overlaps(access.space),
                Action::Write if is_tainted || self.controlling_branch[block].is_some() => {
                    self.memory.add(access.space);
                }
                Action::Write | Action::Update(_) => {}
            }
        }
        let mut changed = false;
        if is_tainted {
            for &result in &inst.results {
                changed |= self.values.insert(result);
            }
        }
        changed
    }

    /// The position of the first block that an edge does not skip. A back edge skips the rest of its loop.
    fn first_not_skipped(&self, from: BasicBlock, to: BasicBlock) -> u32 {
        let cfg = self.cfg;
        if !cfg.is_backward(from, to) {
            return cfg.position[to];
        }
        let rest = cfg.order[cfg.position[from] as usize..].iter().take_while(|&&block| cfg.in_loop(block, to));
        cfg.position[from] + rest.count() as u32
    }

    /// Marks the blocks from a tainted branch up to where its sides reconverge.
    fn mark_control_dependent(&mut self, branch: BasicBlock) -> bool {
        let start = self.cfg.position[branch];
        let mut end = start + 1;
        let mut changed = false;
        for (position, &block) in (start..).zip(&self.cfg.order[start as usize..]) {
            if position >= end {
                break;
            }
            for next in self.function.successors(block) {
                end = end.max(self.first_not_skipped(block, next));
            }
            if self.function[block].terminator == Terminator::Exit {
                end = u32::MAX;
            }
            if self.controlling_branch[block] < Some(start) {
                self.controlling_branch[block] = Some(start);
                changed = true;
            }
        }
        changed
    }
}
