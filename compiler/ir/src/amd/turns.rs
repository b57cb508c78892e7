//! Gives lanes in lockstep PTX's promise that each makes progress, for the kernels that rely on it.
//!
//! In lockstep, a lane that spins keeps the holder of its lock idle for ever, and a shuffle on one side of a branch cannot
//! meet its partner on the other. So the kernel becomes one loop. In each turn, every lane that is ready runs from where it
//! stopped to its next wait, and then the whole wave settles which waits are over:
//!
//! ```text
//! loop {
//!     if state == READY { switch place { ...up to a barrier, a warp operation, or the end of a poll... } }
//!     if state == FINISHED { exit }
//!     warp operations whose lanes have all arrived are done; if every lane is at a barrier, the wave is
//! }
//! ```
//!
//! That must be the only exit. Code that led straight to another would lie outside the loop, and lockstep would run it only
//! after every lane had left: too late for the holder of a lock.

use super::control::relaxed;
use super::extras::{Extra, Extras};
use super::{Wave, mailbox, warps};
use crate::Type::{B1, B32};
use crate::analysis::{Cfg, live_in, polling_blocks};
use crate::passes::variables::{demote, promote};
use crate::{BasicBlock, Builder, Compare, Function, Op, Space, Terminator, Type, Value, Values, Variable, WarpOp};

const READY: u32 = 0;
const FINISHED: u32 = 1;
const AT_BARRIER: u32 = 2;
/// A lane at a warp operation has this state, plus the operation's place in [`Turns::kinds`].
const AT_WARP: u32 = 3;
/// How often a polling lane looks whether any kernel has faulted. That takes a trip to the host's memory.
const POLLS_PER_LOOK: u64 = 256;

/// Variables that all waits share, since a lane is at one wait at a time.
#[derive(Default)]
struct Slots(Vec<(Type, Variable)>);

impl Slots {
    /// A different variable for each of `types`.
    fn take(&mut self, b: &mut Builder, types: impl IntoIterator<Item = Type>) -> Vec<Variable> {
        let mut free = self.0.clone();
        let slot = |ty| match free.iter().position(|slot| slot.0 == ty) {
            Some(at) => free.remove(at).1,
            None => {
                let variable = b.new_variable(ty);
                self.0.push((ty, variable));
                variable
            }
        };
        types.into_iter().map(slot).collect()
    }

    /// Sets them all, so that none takes a register while lanes run.
    fn clear(&self, b: &mut Builder) {
        for &(ty, variable) in &self.0 {
            let zero = b.constant(ty, 0);
            b.set(variable, zero);
        }
    }
}

struct Turns {
    state: Variable,
    answer: Variable,
    operands: Slots,
    /// The warp operations, each with the variables of its arguments. The first of those is the mask.
    kinds: Vec<(WarpOp, Vec<Variable>)>,
    has_barrier: bool,
    /// Each is a block that ends at a wait, and the block that it jumps to.
    cuts: Vec<(BasicBlock, BasicBlock)>,
}

pub fn run(function: &mut Function, extras: &mut Extras) {
    promote(function);
    let [state, answer] = [(); 2].map(|()| function.variables.push(B32));
    let (operands, kinds, cuts) = Default::default();
    let mut turns = Turns { state, answer, operands, kinds, has_barrier: false, cuts };
    turns.cut_polls(function, extras);
    turns.cut_waits(function);
    turns.join(function);
}

impl Turns {
    fn cut(&mut self, b: &mut Builder, state: u32) {
        let (state, after) = (b.word(state), b.new_block());
        b.set(self.state, state);
        b.jump(after);
        self.cuts.push((std::mem::replace(&mut b.block, after), after));
    }

    fn cut_polls(&mut self, function: &mut Function, extras: &mut Extras) {
        let cfg = Cfg::new(function);
        let (polling, polls) = (polling_blocks(function, &cfg), function.variables.push(B32));
        for block in cfg.order.iter().copied().filter(|&block| polling.contains(block)) {
            let edges = function.successors(block).enumerate().filter(|&(_, to)| cfg.is_backward(block, to));
            for (edge, _) in edges.collect::<Vec<_>>() {
                let middle = function.split_edge(block, edge);
                let back = std::mem::take(&mut function[middle].terminator);
                let mut b = Builder::new(function, middle);
                leave_after_fault(&mut b, polls, extras);
                self.cut(&mut b, READY);
                b.terminate(back);
            }
        }
    }

    fn cut_waits(&mut self, function: &mut Function) {
        function.rewrite(|b, inst| {
            match inst.op {
                Op::Barrier(_) => {
                    self.has_barrier = true;
                    self.cut(b, AT_BARRIER);
                }
                Op::Warp(op) => {
                    let types = b.function.types(&inst.args);
                    let kind = (op, self.operands.take(b, types));
                    kind.1.iter().zip(&inst.args).for_each(|(&variable, &arg)| b.set(variable, arg));
                    let known = self.kinds.iter().position(|known| *known == kind).unwrap_or_else(|| {
                        self.kinds.push(kind);
                        self.kinds.len() - 1
                    });
                    self.cut(b, AT_WARP + known as u32);
                }
                _ => return None,
            }
            Some(inst.results.iter().map(|_| b.get(self.answer)).collect())
        });
    }

    /// Sends every cut to the end of the turn, and has the next turn start after it.
    fn join(&mut self, function: &mut Function) {
        let live = live_in(function, &Cfg::new(function));
        let homes = demote(function, self.cuts.iter().flat_map(|&(_, after)| &live[after]).copied());
        let (body, place) = (function.split_block(Function::ENTRY, 0), function.variables.push(B32));
        let [start, dispatch, settle] = [(); 3].map(|()| function.new_block());
        let mut exits = function.order();
        exits.retain(|&block| function[block].terminator == Terminator::Exit);
        let mut b = Builder::new(function, Function::ENTRY);
        b.jump(start);

        let mut carried = Slots::default();
        let mut slots = Vec::new();
        for &(_, after) in &self.cuts {
            let types = b.function.types(&live[after]);
            slots.push(carried.take(&mut b, types));
        }
        let mut places = Vec::new();
        for ((number, &(block, after)), slots) in (1..).zip(&self.cuts).zip(slots) {
            let homes: Vec<Variable> = live[after].iter().filter_map(|&value| homes[value]).collect();
            b.block = if block == Function::ENTRY { body } else { block };
            carried.clear(&mut b);
            copy(&mut b, &homes, &slots);
            let next = b.word(number);
            b.set(place, next);
            b.jump(settle);

            b.block = b.new_block();
            places.push((u64::from(number), b.block));
            copy(&mut b, &slots, &homes);
            self.operands.clear(&mut b);
            b.jump(after);
        }

        for block in exits {
            b.block = block;
            carried.clear(&mut b);
            let finished = b.word(FINISHED);
            b.set(self.state, finished);
            b.jump(settle);
        }

        b.block = start;
        b.wave_effect(Wave::Gather);
        let is_ready = self.is_in(&mut b, READY);
        b.branch(is_ready, dispatch, settle);
        b.block = dispatch;
        let place = b.get(place);
        b.switch(place, &places, body);
        b.block = settle;
        self.settle(&mut b);
        b.jump(start);
    }

    fn is_in(&self, b: &mut Builder, state: u32) -> Value {
        let own = b.get(self.state);
        b.is(own, state.into())
    }

    fn settle(&self, b: &mut Builder) {
        let ready = b.word(READY);
        b.wave_effect(Wave::Gather);
        let is_finished = self.is_in(b, FINISHED);
        b.exit_if(is_finished);
        b.wave_effect(Wave::Gather);
        if let Some((_, operands)) = self.kinds.first() {
            let goes = self.may_meet(b, operands[0]);
            for (state, (op, operands)) in (AT_WARP..).zip(&self.kinds) {
                let is_its = self.is_in(b, state);
                let meets = b.and(goes, is_its);
                b.when(meets, |b| {
                    let args: Values = operands.iter().map(|&operand| b.get(operand)).collect();
                    warps::operation(b, *op, &args).iter().for_each(|&result| b.set(self.answer, result));
                });
            }
            b.set_if(goes, self.state, ready);
            b.wave_effect(Wave::Gather);
        }
        if self.has_barrier {
            let waits = self.is_in(b, AT_BARRIER);
            let all_wait = b.wave(Wave::All, &[waits], B1);
            b.when(all_wait, Builder::block_barrier);
            b.set_if(all_wait, self.state, ready);
        }
    }

    /// Whether the lane is at a warp operation whose lanes have all come, with the same mask, or have exited.
    fn may_meet(&self, b: &mut Builder, mask: Variable) -> Value {
        let (state, mask, zero) = (b.get(self.state), b.get(mask), b.word(0));
        let waits = b.compare_imm(Compare::GeU, state, AT_WARP.into());
        let key = b.select(waits, mask, zero);
        let (party, live) = (warps::matching(b, key), warps::running(b));
        let (wanted, others) = (b.and(mask, live), b.not(party));
        let missing = b.and(wanted, others);
        let none_missing = b.is(missing, 0);
        let is_complete = b.and(waits, none_missing);
        // If nobody can go on, a mask was wrong. As on NVIDIA's hardware, the lanes that are there go on.
        let is_ready = self.is_in(b, READY);
        let moves = b.or(is_ready, is_complete);
        let moving = warps::ballot(b, moves);
        let is_stuck = b.is(moving, 0);
        let is_released = b.and(waits, is_stuck);
        b.or(is_complete, is_released)
    }
}

fn copy(b: &mut Builder, from: &[Variable], to: &[Variable]) {
    for (&from, &to) in from.iter().zip(to) {
        let value = b.get(from);
        b.set(to, value);
    }
}

/// A fault ends only the thread that meets it, which others may be waiting for.
fn leave_after_fault(b: &mut Builder, polls: Variable, extras: &mut Extras) {
    let count = b.get(polls);
    let count = b.add_imm(count, 1);
    b.set(polls, count);
    let phase = b.and_imm(count, POLLS_PER_LOOK - 1);
    let looks = b.is(phase, 0);
    b.when(looks, |b| {
        let alarm = extras.get(b, Extra::Alarm);
        let address = b.add_imm(alarm, mailbox::FAULT);
        let fault = b.load(relaxed(Space::Global), address, B32);
        let has_faulted = b.compare_imm(Compare::Ne, fault, 0);
        b.exit_if(has_faulted);
    });
}
