//! PTX's sixteen barriers from the workgroup's one, and from words of shared memory.
//!
//! A barrier for the whole block is the hardware's, whatever its number. One for some warps is a word that counts arrivals
//! in its low half and completions in its high half, which waiting warps poll. A second word counts true predicates.

use smallvec::smallvec;

use super::control::relaxed;
use super::extras::{Extra, Extras};
use super::{BARRIER_STATE_BYTES, warps};
use crate::Type::{B32, B64};
use crate::{Access, Atomic, Axis, Barrier, Builder, Compare, Function, LANES, Op, Scope, Space, Special};
use crate::{Value, Values, WarpOp};

const COMPLETION: u64 = 1 << 16;

pub fn run(function: &mut Function, extras: &mut Extras) {
    let has_arrivals = function.all_instructions().any(|inst| inst.op == Op::Barrier(Barrier::Arrive));
    let mut is_state_used = false;
    function.rewrite(|b, inst| {
        let Op::Barrier(kind) = inst.op else { return None };
        let threads = inst.args[1];
        let is_for_all = b.as_constant(threads) == Some(0);
        if is_for_all && kind == Barrier::Sync {
            b.block_barrier();
            return Some(Values::new());
        }
        is_state_used = true;
        let (state, offset) = (extras.get(b, Extra::BarrierState), b.mul_imm(inst.args[0], 8));
        let word = b.add(state, offset);
        let wait = |b: &mut Builder| match is_for_all {
            true => b.block_barrier(),
            false => wait_for(b, word, threads, has_arrivals),
        };
        match kind {
            Barrier::Sync => wait(b),
            Barrier::Arrive => _ = arrive(b, word, threads),
            Barrier::Count => {
                // Nobody adds again before all have read, since the next sum also starts with a wait.
                let counter = b.add_imm(word, 4);
                let before = b.load(relaxed(Space::Shared), counter, B32);
                wait(b);
                let vote = b.resize(inst.args[2], B32);
                b.value(Op::Atomic(Atomic::Add, relaxed(Space::Shared)), &[counter, vote], B32);
                wait(b);
                let after = b.load(relaxed(Space::Shared), counter, B32);
                return Some(smallvec![b.sub(after, before)]);
            }
        }
        Some(Values::new())
    });
    if is_state_used {
        clear_state(function, extras);
    }
}

fn clear_state(function: &mut Function, extras: &mut Extras) {
    let body = function.split_block(Function::ENTRY, 0);
    let mut b = Builder::new(function, Function::ENTRY);
    let thread = b.thread_number();
    let is_first = b.is(thread, 0);
    b.when(is_first, |b| {
        let (state, zero) = (extras.get(b, Extra::BarrierState), b.constant(B64, 0));
        for offset in (0..BARRIER_STATE_BYTES).step_by(16) {
            let address = b.add_imm(state, offset.into());
            b.store(Access::weak(Space::Shared), address, &[zero, zero]);
        }
    });
    b.block_barrier();
    b.jump(body);
}

/// The hardware's barrier serves where it can, because it alone knows which warps have exited.
fn wait_for(b: &mut Builder, word: Value, threads: Value, has_arrivals: bool) {
    let mut is_for_all = b.is(threads, 0);
    if !has_arrivals {
        let [x, y, z] = [Axis::X, Axis::Y, Axis::Z].map(|axis| b.special(Special::BlockSize(axis)));
        let area = b.mul(x, y);
        let block = b.mul(area, z);
        let covers = b.compare(Compare::GeU, threads, block);
        is_for_all = b.or(is_for_all, covers);
    }
    b.when(is_for_all, Builder::block_barrier);
    b.unless(is_for_all, |b| {
        let arrived = arrive(b, word, threads);
        b.repeat(|b| {
            let now = b.load(relaxed(Space::Shared), word, B32);
            let change = b.xor(now, arrived);
            b.compare_imm(Compare::LtU, change, COMPLETION)
        });
        b.fence(Scope::Block);
    });
}

/// Counts the warp as arrived, once all its lanes are here, and gives the word as that found it.
fn arrive(b: &mut Builder, word: Value, threads: Value) -> Value {
    let (all, yes, zero) = (b.word(u32::MAX), b.truth(true), b.word(0));
    b.fence(Scope::Block);
    let present = b.value(Op::Warp(WarpOp::Ballot), &[all, yes], B32);
    let (leader, lane, found) = (warps::lowest(b, present), b.special(Special::Lane), b.variable(zero));
    let leads = b.compare(Compare::Eq, lane, leader);
    b.when(leads, |b| {
        let old = b.update((Space::Shared, word), B32, |b, old| {
            let (more, full) = (b.add_imm(old, 1), b.or_imm(old, COMPLETION - 1));
            let (warps, next_round) = (b.and_imm(more, COMPLETION - 1), b.add_imm(full, 1));
            let arrived = b.mul_imm(warps, LANES as u64);
            let is_last = b.compare(Compare::GeU, arrived, threads);
            b.select(is_last, next_round, more)
        });
        b.set(found, old);
    });
    let found = b.get(found);
    b.value(Op::Warp(WarpOp::Shuffle), &[all, found, leader], B32)
}
