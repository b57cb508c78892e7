//! Recognises the lock-free retry loop with which programs build an atomic operation from compare-and-swap.
//!
//! ```text
//! do { expected = old; old = atomicCAS(address, expected, f(expected)); } while (old != expected);
//! ```
//!
//! It goes round again only because another thread has changed the word since this one read it. So unlike a spin lock,
//! which expects a constant, it waits for nobody, and ends even if every other thread stands still.

use super::cfg::Cfg;
use crate::effects::Action;
use crate::{Atomic, BasicBlock, Binary, Compare, Definition, Function, Instruction, Op, Terminator, Value};

/// Whether the edge from `latch` back to `header` is taken only after a compare-and-swap of a fresh value has failed.
pub fn only_retries(function: &Function, cfg: &Cfg, latch: BasicBlock, header: BasicBlock) -> bool {
    let candidate = CandidateLoop { function, cfg, latch, header };
    let dominators = std::iter::successors(Some(latch), |&block| cfg.dominator(block));
    dominators
        .take_while(|&block| cfg.in_loop(block, header))
        .filter_map(|block| candidate.cas_that_exits(block))
        .any(|cas| candidate.expects_fresh_value(cas))
}

struct CandidateLoop<'a> {
    function: &'a Function,
    cfg: &'a Cfg,
    latch: BasicBlock,
    header: BasicBlock,
}

impl<'a> CandidateLoop<'a> {
    /// The compare-and-swap on whose success `block` leaves the loop.
    fn cas_that_exits(&self, block: BasicBlock) -> Option<&'a Instruction> {
        let function = self.function;
        let Terminator::Branch(condition, [if_true, if_false]) = &function[block].terminator else { return None };
        let mut test = function.producer(*condition)?;
        let is_negated = test.op == Op::Binary(Binary::Xor) && function.as_constant(test.args[1]) == Some(1);
        if is_negated {
            test = function.producer(test.args[0])?;
        }
        let is_true_on_success = match test.op {
            Op::Compare(Compare::Eq) => !is_negated,
            Op::Compare(Compare::Ne) => is_negated,
            _ => return None,
        };
        let on_success = if is_true_on_success { if_true } else { if_false };
        if self.cfg.in_loop(on_success.block, self.header) {
            return None;
        }
        self.cas_of(test.args[0], test.args[1]).or_else(|| self.cas_of(test.args[1], test.args[0]))
    }

    /// The compare-and-swap that expects `expected` and gives `found`.
    fn cas_of(&self, found: Value, expected: Value) -> Option<&'a Instruction> {
        let inst = self.function.producer(found)?;
        let action = inst.op.effects().access()?.action;
        (action == Action::Update(Atomic::CompareSwap) && inst.args[1] == expected).then_some(inst)
    }

    /// Whether the expected value was read from the same word in this iteration, or by the last iteration's attempt.
    fn expects_fresh_value(&self, cas: &Instruction) -> bool {
        let function = self.function;
        let address = cas.args[0];
        let expected = cas.args[1];
        if let Some(index) = function[self.header].params.iter().position(|&param| param == expected) {
            let edges = function[self.latch].terminator.edges();
            let mut back_edges = edges.iter().filter(|edge| edge.block == self.header);
            return self.is_invariant(address) && back_edges.all(|edge| edge.args[index] == cas.results[0]);
        }
        let reads_same_word = |load: &Instruction| {
            load.op.effects().per_lane_read().is_some()
                && load.results[0] == expected
                && self.are_equal(load.args[0], address)
        };
        self.defines(expected) && function.producer(expected).is_some_and(reads_same_word)
    }

    /// Whether they are one value, or the same pure operation on the same values.
    fn are_equal(&self, a: Value, b: Value) -> bool {
        match (self.function.producer(a), self.function.producer(b)) {
            (Some(first), Some(second)) if first.op.is_pure() => first.op == second.op && first.args == second.args,
            _ => a == b,
        }
    }

    /// Whether the value is the same in every iteration.
    fn is_invariant(&self, value: Value) -> bool {
        let is_hoistable = |inst: &Instruction| inst.op.is_pure() && !inst.args.iter().any(|&arg| self.defines(arg));
        !self.defines(value) || self.function.producer(value).is_some_and(is_hoistable)
    }

    fn defines(&self, value: Value) -> bool {
        match self.function.definition(value) {
            Definition::Constant(_) => false,
            Definition::Parameter(block) => self.cfg.in_loop(block, self.header),
            Definition::Result(inst) => {
                self.cfg.loop_blocks(self.header).iter().any(|&block| self.function[block].insts.contains(&inst))
            }
        }
    }
}
