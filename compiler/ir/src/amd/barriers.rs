//! Builds PTX's sixteen named barriers from the workgroup's one, and from words of shared memory.
//!
//! A barrier for the whole block is the hardware's, whatever its number. One for some warps is a *state word* that
//! counts arrivals in its low half and completed phases in its high half, which waiting warps poll. A second word counts
//! true predicates for `bar.red`.

use smallvec::smallvec;

use super::builder::relaxed;
use super::collectives;
use super::implicit_args::{ImplicitArg, ImplicitArgs};
use crate::Type::{B32, B64};
use crate::{Access, Atomic, Axis, Barrier, Builder, Compare, Function, LANES, Op, Scope, Space, Special};
use crate::{Value, Values, WarpOp};

const BARRIERS: u32 = 16;
/// The state word, and then the count of predicates.
const BYTES_PER_BARRIER: u32 = 8;
const PREDICATE_COUNT_OFFSET: u64 = 4;
/// What a block needs of shared memory beyond its own, at [`ImplicitArg::BarrierState`].
pub const BARRIER_STATE_BYTES: u32 = BARRIERS * BYTES_PER_BARRIER;

/// What a completed phase adds to the state word.
const ONE_PHASE: u64 = 1 << 16;
const ARRIVALS_MASK: u64 = ONE_PHASE - 1;

pub fn run(function: &mut Function, implicit_args: &mut ImplicitArgs) {
    let has_arrivals = function.all_instructions().any(|inst| inst.op == Op::Barrier(Barrier::Arrive));
    let mut is_state_used = false;
    function.rewrite(|b, inst| {
        let Op::Barrier(kind) = inst.op else { return None };
        let threads = inst.args[1];
        let is_block_wide = b.as_constant(threads) == Some(0);
        if is_block_wide && kind == Barrier::Sync {
            b.block_barrier();
            return Some(Values::new());
        }
        is_state_used = true;
        let states = implicit_args.get(b, ImplicitArg::BarrierState);
        let offset = b.mul_imm(inst.args[0], BYTES_PER_BARRIER.into());
        let state = b.add(states, offset);
        let sync = |b: &mut Builder| {
            if is_block_wide { b.block_barrier() } else { arrive_and_wait(b, state, threads, has_arrivals) }
        };
        match kind {
            Barrier::Sync => sync(b),
            Barrier::Arrive => _ = arrive(b, state, threads),
            Barrier::Count => return Some(smallvec![count_predicates(b, state, inst.args[2], sync)]),
        }
        Some(Values::new())
    });
    if is_state_used {
        clear_state(function, implicit_args);
    }
}

/// The counter is never reset: the result is how much it grew. No thread adds to it again before all have read it,
/// since the next count also starts with a `sync`.
fn count_predicates(b: &mut Builder, state: Value, predicate: Value, sync: impl Fn(&mut Builder)) -> Value {
    let counter = b.add_imm(state, PREDICATE_COUNT_OFFSET);
    let before = b.load(relaxed(Space::Shared), counter, B32);
    sync(b);
    let vote = b.resize(predicate, B32);
    b.value(Op::Atomic(Atomic::Add, relaxed(Space::Shared)), &[counter, vote], B32);
    sync(b);
    let after = b.load(relaxed(Space::Shared), counter, B32);
    b.sub(after, before)
}

/// Has the block's first thread zero the barriers' state before the kernel starts.
fn clear_state(function: &mut Function, implicit_args: &mut ImplicitArgs) {
    let body = function.split_block(Function::ENTRY, 0);
    let mut b = Builder::new(function, Function::ENTRY);
    let thread = b.thread_in_block();
    let is_first = b.equals(thread, 0);
    b.when(is_first, |b| {
        let states = implicit_args.get(b, ImplicitArg::BarrierState);
        let zeros = [b.constant(B64, 0); 2];
        for offset in (0..BARRIER_STATE_BYTES).step_by(zeros.len() * B64.bytes() as usize) {
            let address = b.add_imm(states, offset.into());
            b.store(Access::weak(Space::Shared), address, &zeros);
        }
    });
    b.block_barrier();
    b.jump(body);
}

/// The hardware's barrier serves where it can, because it alone knows which warps have exited. If the kernel
/// `has_arrivals`, a count that covers the block is not enough for that: a warp that only arrives would be missed.
fn arrive_and_wait(b: &mut Builder, state: Value, threads: Value, has_arrivals: bool) {
    let mut is_block_wide = b.equals(threads, 0);
    if !has_arrivals {
        let [x, y, z] = [Axis::X, Axis::Y, Axis::Z].map(|axis| b.special(Special::BlockSize(axis)));
        let area = b.mul(x, y);
        let block_threads = b.mul(area, z);
        let covers_block = b.compare(Compare::GeU, threads, block_threads);
        is_block_wide = b.or(is_block_wide, covers_block);
    }
    b.when(is_block_wide, Builder::block_barrier);
    b.unless(is_block_wide, |b| {
        let on_arrival = arrive(b, state, threads);
        b.do_while(|b| {
            let now = b.load(relaxed(Space::Shared), state, B32);
            let changed_bits = b.xor(now, on_arrival);
            b.compare_imm(Compare::LtU, changed_bits, ONE_PHASE)
        });
        b.fence(Scope::Block);
    });
}

/// Counts the warp as arrived, once all its lanes are here, and gives the state word as it was before.
fn arrive(b: &mut Builder, state: Value, threads: Value) -> Value {
    let all_lanes = b.word(u32::MAX);
    let yes = b.boolean(true);
    let zero = b.word(0);
    b.fence(Scope::Block);
    let present = b.value(Op::Warp(WarpOp::Ballot), &[all_lanes, yes], B32);
    let leader = collectives::lowest_lane(b, present);
    let lane = b.special(Special::Lane);
    let before = b.variable_from(zero);
    let is_leader = b.compare(Compare::Eq, lane, leader);
    b.when(is_leader, |b| {
        let old = b.compare_swap_loop(Space::Shared, state, B32, |b, old| {
            let one_more = b.add_imm(old, 1);
            let saturated = b.or_imm(old, ARRIVALS_MASK);
            let warps_arrived = b.and_imm(one_more, ARRIVALS_MASK);
            let next_phase = b.add_imm(saturated, 1);
            let threads_arrived = b.mul_imm(warps_arrived, LANES as u64);
            let is_last = b.compare(Compare::GeU, threads_arrived, threads);
            b.select(is_last, next_phase, one_more)
        });
        b.set(before, old);
    });
    let before = b.get(before);
    b.value(Op::Warp(WarpOp::Shuffle), &[all_lanes, before, leader], B32)
}
