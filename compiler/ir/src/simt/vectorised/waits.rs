//! Makes each place where a thread may have to wait a jump of its own, at which the function can be cut.
//!
//! A barrier always waits. A polling loop and a doubtful warp operation first try to do without, since lanes that have
//! waited no longer meet the others where their paths join. Code that runs after such a wait does not try again, so it
//! is cut at each of them, and little is copied.

use crate::abi::SuspendPoint;
use crate::analysis::{Cfg, polling_blocks};
use crate::{BasicBlock, Builder, Compare, Function, Instruction, Op, Terminator, Type, Value, Values, Variable};
use rustc_hash::FxHashSet;

/// How often a loop polls before it lets other threads run.
const POLLS: u64 = 8;

pub struct Cut {
    /// It jumps to `after`.
    pub block: BasicBlock,
    pub after: BasicBlock,
    pub wait: SuspendPoint,
    /// The arguments of the instruction that waits.
    pub operands: Vec<Variable>,
    /// Where `after` expects its result.
    pub answer: Option<Variable>,
}

#[derive(Default)]
pub struct Cuts {
    pub list: Vec<Cut>,
    /// The blocks that take their first edge if they can do without waiting.
    tries: Vec<BasicBlock>,
}

/// `doubtful` has the sites of the warp operations that lanes may reach without their partners.
pub fn isolate(function: &mut Function, doubtful: &FxHashSet<u32>) -> Cuts {
    let mut cuts = Cuts::default();
    cuts.polls(function);
    function.rewrite(|builder, inst| match inst.op {
        Op::Barrier(barrier) => Some(cuts.wait(builder, SuspendPoint::Barrier(barrier), Some(inst))),
        Op::Warp(_) if doubtful.contains(&inst.site) => Some(cuts.meeting(builder, inst)),
        _ => None,
    });
    cuts
}

impl Cuts {
    /// A copy of the function that never tries to do without waiting, if there is a place where it would.
    pub fn without_tries(&self, function: &Function) -> Option<Function> {
        let mut patient = (!self.tries.is_empty()).then(|| function.clone())?;
        for &block in &self.tries {
            patient[block].terminator = Terminator::Jump(patient[block].terminator.edges()[1].clone());
        }
        Some(patient)
    }

    /// Ends the builder's block with a cut in place of `inst`, and gives that instruction's results.
    fn wait(&mut self, builder: &mut Builder, wait: SuspendPoint, inst: Option<&Instruction>) -> Values {
        let operand = |&arg| {
            let variable = builder.new_variable(builder.ty(arg));
            builder.set(variable, arg);
            variable
        };
        let operands = inst.into_iter().flat_map(|inst| &inst.args).map(operand).collect();
        let answer = inst.filter(|inst| !inst.results.is_empty()).map(|_| builder.new_variable(Type::B32));
        let (block, after) = (builder.block, builder.new_block());
        builder.jump(after);
        builder.block = after;
        self.list.push(Cut { block, after, wait, operands, answer });
        answer.map(|answer| builder.get(answer)).into_iter().collect()
    }

    fn meeting(&mut self, builder: &mut Builder, inst: &Instruction) -> Values {
        let [at_once, later, join] = [(); 3].map(|()| builder.new_block());
        let active = builder.value(Op::ActiveMask, &[], Type::B32);
        let present = builder.and(inst.args[0], active);
        let complete = builder.compare(Compare::Eq, present, inst.args[0]);
        let result = builder.new_variable(Type::B32);
        self.try_if(builder, complete, at_once, later);
        for side in [at_once, later] {
            builder.block = side;
            let results = if side == later {
                self.wait(builder, SuspendPoint::Collective(inst.site), Some(inst))
            } else {
                let copy = builder.function.new_inst(inst.op, &inst.args, &builder.function.types(&inst.results), 0);
                builder.function[copy].site = inst.site;
                builder.function[side].insts.push(copy);
                builder.function[copy].results.clone()
            };
            results.iter().for_each(|&value| builder.set(result, value));
            builder.jump(join);
        }
        builder.block = join;
        inst.results.iter().map(|_| builder.get(result)).collect()
    }

    fn try_if(&mut self, builder: &mut Builder, condition: Value, yes: BasicBlock, no: BasicBlock) {
        self.tries.push(builder.block);
        builder.branch(condition, yes, no);
    }

    fn polls(&mut self, function: &mut Function) {
        let cfg = Cfg::new(function);
        let polling = polling_blocks(function, &cfg);
        let mut latches = Vec::new();
        for block in cfg.order.iter().copied().filter(|&block| polling.contains(block)) {
            for (edge, header) in function.successors(block).enumerate().filter(|&(_, to)| cfg.is_backward(block, to)) {
                let mut insts = cfg.loop_blocks(header).iter().flat_map(|&block| function.instructions(block));
                latches.push((block, edge, header, insts.any(|inst| matches!(inst.op, Op::Barrier(_)))));
            }
        }
        for (block, edge, header, has_barrier) in latches {
            let middle = function.split_edge(block, edge);
            let back = std::mem::take(&mut function[middle].terminator);
            let mut builder = Builder::new(function, middle);
            // A count would not survive the cut at a barrier.
            if !has_barrier {
                self.count_polls(&mut builder, cfg.dominator(header).expect("no edge leads to the entry"), &back);
            }
            self.wait(&mut builder, SuspendPoint::Poll, None);
            builder.terminate(back);
        }
    }

    /// Goes `back` at once for the first few times since `before`, and else leaves the builder in a new block.
    fn count_polls(&mut self, builder: &mut Builder, before: BasicBlock, back: &Terminator) {
        let (counter, zero) = (builder.new_variable(Type::B32), builder.constant(Type::B32, 0));
        Builder::new(builder.function, before).set(counter, zero);
        let count = builder.get(counter);
        let count = builder.add_imm(count, 1);
        builder.set(counter, count);
        let (again, rest) = (builder.new_block(), builder.new_block());
        let is_early = builder.compare_imm(Compare::LtU, count, POLLS);
        self.try_if(builder, is_early, again, rest);
        builder.function[again].terminator = back.clone();
        builder.block = rest;
    }
}
