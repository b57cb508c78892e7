//! Makes each suspend point a jump of its own, at which the function can be split into regions.
//!
//! A barrier always suspends. A polling loop and a divergent warp collective first have a fast path that does not,
//! because lanes that have suspended no longer reconverge with the others where their paths join:
//!
//! ```text
//! back edge of a polling loop:      polls += 1
//!                                   if polls >= 8 { suspend }
//!
//! divergent warp collective:        if the whole member mask is active { execute it here } else { suspend }
//! ```
//!
//! Regions that resume from those two have no fast paths. They end at the first suspend point, so little is duplicated.

use rustc_hash::FxHashSet;

use crate::abi::SuspendPoint;
use crate::analysis::{Cfg, polling_blocks};
use crate::{BasicBlock, Builder, Compare, Function, Instruction, Op, Terminator, Type, Value, Values, Variable};

/// How often a loop polls before it lets other threads run.
const POLLS_BEFORE_SUSPENDING: u64 = 8;

/// The edge at which one region ends and another starts.
pub struct RegionSplit {
    /// It ends with a jump to `resume`.
    pub suspend: BasicBlock,
    pub resume: BasicBlock,
    pub suspend_point: SuspendPoint,
    /// The arguments of the barrier or warp collective.
    pub operands: Vec<Variable>,
    /// Where `resume` expects that instruction's result.
    pub result: Option<Variable>,
}

#[derive(Default)]
pub struct RegionSplits {
    pub list: Vec<RegionSplit>,
    /// The basic blocks that branch to a fast path by their first edge, and to a suspend point by their second.
    fast_path_tests: Vec<BasicBlock>,
}

/// The back edge of a polling loop.
struct PollingEdge {
    latch: BasicBlock,
    /// Its index among the latch's edges.
    index: usize,
    header: BasicBlock,
    loop_has_barrier: bool,
}

/// `divergent_collectives` has the call sites of the warp collectives that are to be suspend points.
pub fn isolate(function: &mut Function, divergent_collectives: &FxHashSet<u32>) -> RegionSplits {
    let mut splits = RegionSplits::default();
    splits.split_polling_loops(function);
    function.rewrite(|builder, inst| match inst.op {
        Op::Barrier(barrier) => Some(splits.split(builder, SuspendPoint::Barrier(barrier), Some(inst))),
        Op::Warp(_) if divergent_collectives.contains(&inst.site) => Some(splits.split_collective(builder, inst)),
        _ => None,
    });
    splits
}

impl RegionSplits {
    /// A copy of the function that always suspends, if it has any fast paths.
    pub fn without_fast_paths(&self, function: &Function) -> Option<Function> {
        if self.fast_path_tests.is_empty() {
            return None;
        }
        let mut copy = function.clone();
        for &block in &self.fast_path_tests {
            let slow_path = copy[block].terminator.edges()[1].clone();
            copy[block].terminator = Terminator::Jump(slow_path);
        }
        Some(copy)
    }

    /// Ends the builder's basic block with a split in place of `inst`, and gives that instruction's results.
    fn split(&mut self, builder: &mut Builder, suspend_point: SuspendPoint, inst: Option<&Instruction>) -> Values {
        let mut operands = Vec::new();
        let mut result = None;
        if let Some(inst) = inst {
            for &arg in &inst.args {
                let variable = builder.new_variable(builder.ty(arg));
                builder.set(variable, arg);
                operands.push(variable);
            }
            if !inst.results.is_empty() {
                result = Some(builder.new_variable(Type::B32));
            }
        }
        let suspend = builder.block;
        let resume = builder.new_block();
        builder.jump(resume);
        builder.block = resume;
        self.list.push(RegionSplit { suspend, resume, suspend_point, operands, result });
        match result {
            Some(result) => Values::from_slice(&[builder.get(result)]),
            None => Values::new(),
        }
    }

    fn split_collective(&mut self, builder: &mut Builder, inst: &Instruction) -> Values {
        let fast_path = builder.new_block();
        let slow_path = builder.new_block();
        let join = builder.new_block();
        let member_mask = inst.args[0];
        let active = builder.value(Op::ActiveMask, &[], Type::B32);
        let present = builder.and(member_mask, active);
        let all_present = builder.compare(Compare::Eq, present, member_mask);
        let result = builder.new_variable(Type::B32);
        let end_path = |builder: &mut Builder, results: Values| {
            if let Some(&value) = results.first() {
                builder.set(result, value);
            }
            builder.jump(join);
        };
        self.branch_to_fast_path(builder, all_present, fast_path, slow_path);

        builder.block = fast_path;
        let copy = builder.function.new_inst(inst.op, &inst.args, &builder.function.types(&inst.results), 0);
        builder.function[copy].site = inst.site;
        builder.function[fast_path].insts.push(copy);
        let results = builder.function[copy].results.clone();
        end_path(builder, results);

        builder.block = slow_path;
        let results = self.split(builder, SuspendPoint::Collective(inst.site), Some(inst));
        end_path(builder, results);

        builder.block = join;
        inst.results.iter().map(|_| builder.get(result)).collect()
    }

    fn branch_to_fast_path(&mut self, builder: &mut Builder, condition: Value, fast: BasicBlock, slow: BasicBlock) {
        self.fast_path_tests.push(builder.block);
        builder.branch(condition, fast, slow);
    }

    fn split_polling_loops(&mut self, function: &mut Function) {
        let cfg = Cfg::new(function);
        for edge in polling_edges(function, &cfg) {
            let middle = function.split_edge(edge.latch, edge.index);
            let jump_back = std::mem::take(&mut function[middle].terminator);
            let mut builder = Builder::new(function, middle);
            // The count of polls would not survive the split at a barrier.
            if !edge.loop_has_barrier {
                let before_loop = cfg.dominator(edge.header).expect("no edge leads to the entry");
                self.count_polls(&mut builder, before_loop, &jump_back);
            }
            self.split(&mut builder, SuspendPoint::Poll, None);
            builder.terminate(jump_back);
        }
    }

    /// Adds the fast path of a polling loop, and leaves the builder on the slow path.
    fn count_polls(&mut self, builder: &mut Builder, before_loop: BasicBlock, jump_back: &Terminator) {
        let counter = builder.new_variable(Type::B32);
        let zero = builder.constant(Type::B32, 0);
        Builder::new(builder.function, before_loop).set(counter, zero);
        let count = builder.get(counter);
        let count = builder.add_imm(count, 1);
        builder.set(counter, count);

        let fast_path = builder.new_block();
        let slow_path = builder.new_block();
        let is_early = builder.compare_imm(Compare::LtU, count, POLLS_BEFORE_SUSPENDING);
        self.branch_to_fast_path(builder, is_early, fast_path, slow_path);
        builder.function[fast_path].terminator = jump_back.clone();
        builder.block = slow_path;
    }
}

fn polling_edges(function: &Function, cfg: &Cfg) -> Vec<PollingEdge> {
    let polling = polling_blocks(function, cfg);
    let mut edges = Vec::new();
    for &latch in cfg.order.iter().filter(|&&block| polling.contains(block)) {
        for (index, header) in function.successors(latch).enumerate() {
            if cfg.is_backward(latch, header) {
                let mut body = cfg.loop_blocks(header).iter().flat_map(|&block| function.instructions(block));
                let loop_has_barrier = body.any(|inst| inst.op.effects().is_block_collective());
                edges.push(PollingEdge { latch, index, header, loop_has_barrier });
            }
        }
    }
    edges
}
