//! Finds the loops that may be waiting for another thread.
//!
//! A loop polls if it reads memory in a way that sees other threads' writes, and whether it goes round again depends on
//! such a read: through values, through branches, or through shared or local memory. Missing one would be a hang, so
//! doubt counts as polling.

use super::Cfg;
use super::retries::only_retries;
use crate::{BasicBlock, Function, Op, Order, Space, Terminator, Value};
use cranelift_entity::{EntitySet, SecondaryMap};

/// The blocks whose backward edges close a polling loop.
pub fn polling_blocks(function: &Function, cfg: &Cfg) -> EntitySet<BasicBlock> {
    let mut taint = Taint { function, cfg, values: EntitySet::new(), memory: 0, decider: SecondaryMap::new() };
    let reads = taint.mark_reads();
    let mut polling = EntitySet::new();
    if reads.is_empty() {
        return polling;
    }
    while taint.spread() {}

    let any_decision = cfg.order.iter().any(|&block| taint.decider[block].is_some());
    for &block in &cfg.order {
        let polls = |header: BasicBlock| {
            let range = cfg.position[header]..=cfg.position[block];
            // The blocks of an irreducible cycle need not lie between the ends of its backward edge.
            (!cfg.reducible && any_decision)
                || (taint.decider[block].is_some_and(|decider| range.contains(&decider))
                    && reads.iter().any(|read| range.contains(read))
                    && !only_retries(function, cfg, block, header))
        };
        if function.successors(block).filter(|&next| cfg.is_backward(block, next)).any(polls) {
            polling.insert(block);
        }
    }
    polling
}

/// What depends on a read that sees other threads.
struct Taint<'a> {
    function: &'a Function,
    cfg: &'a Cfg,
    values: EntitySet<Value>,
    /// The kinds of memory, as by [`kinds`], that such a value was stored to.
    memory: u8,
    /// The position of the last tainted branch that decides whether the block runs, or where it leads.
    decider: SecondaryMap<BasicBlock, Option<u32>>,
}

/// A bit for each kind of memory that the space reaches and that threads pass their conclusions through.
fn kinds(space: Space) -> u8 {
    match space {
        Space::Global | Space::Constant => 0,
        Space::Shared => 1,
        Space::Local | Space::WarpLocal => 2,
        Space::Generic => 3,
    }
}

impl Taint<'_> {
    /// Taints the results of the reads, and gives the positions of their blocks.
    fn mark_reads(&mut self) -> Vec<u32> {
        let (function, cfg) = (self.function, self.cfg);
        // Programs wait on plain loads too, if a fence keeps the compiler from hoisting them.
        let has_fence =
            |&&block: &&BasicBlock| function.instructions(block).any(|inst| matches!(inst.op, Op::Fence(_)));
        let fenced: Vec<BasicBlock> =
            cfg.order.iter().filter(has_fence).filter_map(|&b| cfg.innermost_loop(b)).collect();
        let mut reads = Vec::new();
        for &block in &cfg.order {
            let is_fenced = cfg.loops(block).any(|header| fenced.contains(&header));
            for inst in function.instructions(block) {
                let polls = match inst.op {
                    Op::Load(access) => is_fenced || access.order != Order::Weak,
                    Op::Atomic(..) => true,
                    Op::Intrinsic(intrinsic) => intrinsic.polls(),
                    _ => false,
                };
                if polls {
                    self.values.extend(inst.results.iter().copied());
                    reads.push(cfg.position[block]);
                }
            }
        }
        reads.dedup();
        reads
    }

    /// One pass over the function. Gives whether it found more.
    fn spread(&mut self) -> bool {
        let function = self.function;
        let memory = self.memory;
        let mut changed = false;
        for &block in &self.cfg.order {
            let decided = self.decider[block].is_some();
            for inst in function.instructions(block) {
                let mut tainted = inst.args.iter().any(|&arg| self.values.contains(arg));
                match inst.op {
                    Op::Load(access) => tainted |= self.memory & kinds(access.space) != 0,
                    Op::Store(access) if tainted || decided => self.memory |= kinds(access.space),
                    _ => {}
                }
                if tainted {
                    inst.results.iter().for_each(|&result| changed |= self.values.insert(result));
                }
            }
            if matches!(function[block].terminator, Terminator::Branch(condition, _) if self.values.contains(condition))
            {
                changed |= self.mark_decided(block);
            }
            for edge in function[block].terminator.edges() {
                for (&arg, &param) in edge.args.iter().zip(&function[edge.block].params) {
                    if self.decider[block].is_some() || self.values.contains(arg) {
                        changed |= self.values.insert(param);
                    }
                }
            }
        }
        changed || memory != self.memory
    }

    /// The position of the first block that an edge does not pass by. Going round a loop passes by the rest of it.
    fn reach(&self, from: BasicBlock, to: BasicBlock) -> u32 {
        let cfg = self.cfg;
        if !cfg.is_backward(from, to) {
            return cfg.position[to];
        }
        let rest = cfg.order[cfg.position[from] as usize..].iter().take_while(|&&block| cfg.in_loop(block, to));
        cfg.position[from] + rest.count() as u32
    }

    /// Marks the blocks from a tainted branch up to where its sides meet again.
    fn mark_decided(&mut self, branch: BasicBlock) -> bool {
        let start = self.cfg.position[branch];
        let mut changed = false;
        let mut end = start + 1;
        for (position, &block) in (start..).zip(&self.cfg.order[start as usize..]) {
            if position >= end {
                break;
            }
            end = self.function.successors(block).map(|next| self.reach(block, next)).fold(end, u32::max);
            if self.function[block].terminator == Terminator::Exit {
                end = u32::MAX;
            }
            if self.decider[block] < Some(start) {
                self.decider[block] = Some(start);
                changed = true;
            }
        }
        changed
    }
}
