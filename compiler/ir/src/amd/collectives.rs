//! Lowers warp collectives to wave operations. A wave of 64 holds two warps, and each looks only at its own half.
//!
//! The lanes of a member mask are taken to be active already. Either convergence analysis has shown that, or the
//! [scheduler loop](super::forward_progress) has waited for them.

use smallvec::smallvec;

use super::wave::Wave;
use crate::Type::{B1, B32, B64};
use crate::{Binary, Builder, Compare, Function, LANES, Op, Special, Unary, Value, Values, WarpOp};

pub fn run(function: &mut Function) {
    function.rewrite(|b, inst| match inst.op {
        Op::ActiveMask => Some(smallvec![active_mask(b)]),
        Op::Warp(op) => Some(lower(b, op, &inst.args)),
        _ => None,
    });
}

/// Emits one collective, and gives its result if it has one.
pub fn lower(b: &mut Builder, op: WarpOp, args: &[Value]) -> Values {
    let member_mask = args[0];
    let result = match op {
        WarpOp::Sync => {
            b.wave_effect(Wave::Sync);
            return Values::new();
        }
        WarpOp::Shuffle => read_lane(b, args[2], args[1]),
        WarpOp::Ballot => {
            let lanes = ballot(b, args[1]);
            b.and(lanes, member_mask)
        }
        WarpOp::Match => {
            let lanes = match_any(b, args[1]);
            b.and(lanes, member_mask)
        }
        WarpOp::Reduce(op) => reduce(b, op, member_mask, args[1]),
    };
    smallvec![result]
}

/// The number in the wave of this warp's first lane: 0 or 32.
fn warp_start(b: &mut Builder) -> Value {
    let lane = b.wave(Wave::Lane, &[], B32);
    b.and_imm(lane, LANES as u64)
}

/// The active lanes of this warp in which the predicate holds.
pub fn ballot(b: &mut Builder, predicate: Value) -> Value {
    let in_wave = b.wave(Wave::Ballot, &[predicate], B64);
    let start = warp_start(b);
    let start = b.resize(start, B64);
    let in_warp = b.shr_u(in_wave, start);
    b.resize(in_warp, B32)
}

pub fn active_mask(b: &mut Builder) -> Value {
    let yes = b.boolean(true);
    ballot(b, yes)
}

pub fn lowest_lane(b: &mut Builder, mask: Value) -> Value {
    let reversed = b.unary(Unary::ReverseBits, mask);
    b.unary(Unary::LeadingZeros, reversed)
}

/// What `value` is in that lane of this warp.
fn read_lane(b: &mut Builder, lane: Value, value: Value) -> Value {
    let start = warp_start(b);
    let lane = b.and_imm(lane, LANES as u64 - 1);
    let source = b.or(start, lane);
    let words: Values = b.unpack(value, B32).iter().map(|&word| b.wave(Wave::Permute, &[source, word], B32)).collect();
    b.pack(&words, b.ty(value))
}

/// A waterfall loop. `visit` is given the lowest active lane that remains, and gives the mask of those it dealt with.
fn waterfall(b: &mut Builder, visit: impl FnOnce(&mut Builder, Value) -> Value) {
    let active = active_mask(b);
    let remaining = b.variable_from(active);
    b.do_while(|b| {
        let lanes = b.get(remaining);
        let first = lowest_lane(b, lanes);
        let done = visit(b, first);
        let not_done = b.not(done);
        let rest = b.and(lanes, not_done);
        b.set(remaining, rest);
        b.compare_imm(Compare::Ne, rest, 0)
    });
}

/// The active lanes of the warp that hold the same value. It takes an iteration for each distinct value.
pub fn match_any(b: &mut Builder, value: Value) -> Value {
    let none = b.word(0);
    let result = b.variable_from(none);
    waterfall(b, |b, first| {
        let wanted = read_lane(b, first, value);
        let is_same = b.compare(Compare::Eq, value, wanted);
        let same = ballot(b, is_same);
        b.set_if(is_same, result, same);
        same
    });
    b.get(result)
}

/// A butterfly if the whole warp takes part, and otherwise a lane at a time.
fn reduce(b: &mut Builder, op: Binary, member_mask: Value, value: Value) -> Value {
    let total = b.variable_from(value);
    let lane = b.special(Special::Lane);
    let active = active_mask(b);
    let members = b.and(member_mask, active);
    let is_whole_warp = b.equals(members, u32::MAX.into());
    b.when(is_whole_warp, |b| {
        let mut combined = value;
        for bit in 0..LANES.ilog2() {
            let other_lane = b.xor_imm(lane, 1 << bit);
            let other = read_lane(b, other_lane, combined);
            combined = b.binary(op, combined, other);
        }
        b.set(total, combined);
    });
    b.unless(is_whole_warp, |b| {
        waterfall(b, |b, other_lane| {
            let other = read_lane(b, other_lane, value);
            let so_far = b.get(total);
            let one = b.word(1);
            let combined = b.binary(op, so_far, other);
            let shifted = b.shr_u(members, other_lane);
            let is_member = b.resize(shifted, B1);
            let is_not_own = b.compare(Compare::Ne, other_lane, lane);
            let counts = b.and(is_member, is_not_own);
            b.set_if(counts, total, combined);
            b.shl(one, other_lane)
        });
    });
    b.get(total)
}
