//! Recognises the loop with which programs make an atomic operation out of compare-and-swap.
//!
//! It goes round again only because another thread has changed the word since this one read it. So it waits for nobody,
//! and ends even if every other thread stands still.

use super::Cfg;
use crate::{Atomic, BasicBlock, Binary, Compare, Definition, Function, Instruction, Op, Terminator, Value};

/// Whether the edge from `latch` back to `header` is taken only after a compare-and-swap of a fresh value has failed.
pub fn only_retries(function: &Function, cfg: &Cfg, latch: BasicBlock, header: BasicBlock) -> bool {
    let around = Loop { function, cfg, latch, header };
    let dominators = std::iter::successors(Some(latch), |&block| cfg.dominator(block));
    let mut tests = dominators.take_while(|&block| cfg.in_loop(block, header));
    tests.any(|block| around.swap_that_ends_it(block).is_some_and(|swap| around.expects_fresh(swap)))
}

struct Loop<'a> {
    function: &'a Function,
    cfg: &'a Cfg,
    latch: BasicBlock,
    header: BasicBlock,
}

impl<'a> Loop<'a> {
    /// The compare-and-swap on whose success `block` leaves the loop.
    fn swap_that_ends_it(&self, block: BasicBlock) -> Option<&'a Instruction> {
        let function = self.function;
        let Terminator::Branch(condition, edges) = &function[block].terminator else { return None };
        let mut test = function.producer(*condition)?;
        let is_negated = test.op == Op::Binary(Binary::Xor) && function.as_constant(test.args[1]) == Some(1);
        if is_negated {
            test = function.producer(test.args[0])?;
        }
        let Op::Compare(compare @ (Compare::Eq | Compare::Ne)) = test.op else { return None };
        let on_success = &edges[usize::from((compare == Compare::Ne) != is_negated)];
        let swap = |&(found, expected): &(Value, Value)| {
            let inst = function.producer(found)?;
            (matches!(inst.op, Op::Atomic(Atomic::CompareSwap, _)) && inst.args[1] == expected).then_some(inst)
        };
        let (a, b) = (test.args[0], test.args[1]);
        [(a, b), (b, a)].iter().find_map(swap).filter(|_| !self.cfg.in_loop(on_success.block, self.header))
    }

    /// Whether the expected value was read from the same word in this round, or by the last round's attempt.
    fn expects_fresh(&self, swap: &Instruction) -> bool {
        let (function, address, expected) = (self.function, swap.args[0], swap.args[1]);
        if let Some(index) = function[self.header].params.iter().position(|&param| param == expected) {
            let mut edges = function[self.latch].terminator.edges().iter().filter(|edge| edge.block == self.header);
            return self.is_constant(address) && edges.all(|edge| edge.args[index] == swap.results[0]);
        }
        let reads_word = |load: &Instruction| {
            matches!(load.op, Op::Load(_)) && load.results[0] == expected && self.is_same(load.args[0], address)
        };
        self.defines(expected) && function.producer(expected).is_some_and(reads_word)
    }

    fn is_same(&self, a: Value, b: Value) -> bool {
        let formula = |value| self.function.producer(value).filter(|i| i.op.is_pure()).map(|i| (i.op, &i.args));
        a == b || formula(a).is_some_and(|first| Some(first) == formula(b))
    }

    /// Whether the value is the same in every round.
    fn is_constant(&self, value: Value) -> bool {
        let from_outside = |inst: &Instruction| inst.op.is_pure() && !inst.args.iter().any(|&arg| self.defines(arg));
        !self.defines(value) || self.function.producer(value).is_some_and(from_outside)
    }

    fn defines(&self, value: Value) -> bool {
        let mut blocks = self.cfg.loop_blocks(self.header).iter();
        match self.function.definition(value) {
            Definition::Constant(_) => false,
            Definition::Parameter(block) => self.cfg.in_loop(block, self.header),
            Definition::Result(inst) => blocks.any(|&block| self.function[block].insts.contains(&inst)),
        }
    }
}
