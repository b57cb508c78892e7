//! Warp operations as wave operations. A wave of 64 holds two warps, and each looks only at its own half.

use smallvec::smallvec;

use super::Wave;
use crate::Type::{B1, B32, B64};
use crate::{Binary, Builder, Compare, Function, LANES, Op, Special, Unary, Value, Values, WarpOp};

/// Takes the lanes that run an operation together for its partners, as [`super::turns`] or the kernel's shape has ensured.
pub fn run(function: &mut Function) {
    function.rewrite(|b, inst| match inst.op {
        Op::ActiveMask => Some(smallvec![running(b)]),
        Op::Warp(op) => Some(operation(b, op, &inst.args)),
        _ => None,
    });
}

pub fn operation(b: &mut Builder, op: WarpOp, args: &[Value]) -> Values {
    let mask = args[0];
    let result = match op {
        WarpOp::Sync => {
            b.wave_effect(Wave::Sync);
            return Values::new();
        }
        WarpOp::Shuffle => from_lane(b, args[2], args[1]),
        WarpOp::Ballot => {
            let lanes = ballot(b, args[1]);
            b.and(lanes, mask)
        }
        WarpOp::Match => {
            let lanes = matching(b, args[1]);
            b.and(lanes, mask)
        }
        WarpOp::Reduce(op) => reduce(b, op, mask, args[1]),
    };
    smallvec![result]
}

/// The number in the wave of this warp's first lane.
fn half(b: &mut Builder) -> Value {
    let lane = b.wave(Wave::Lane, &[], B32);
    b.and_imm(lane, LANES as u64)
}

pub fn ballot(b: &mut Builder, predicate: Value) -> Value {
    let (lanes, half) = (b.wave(Wave::Ballot, &[predicate], B64), half(b));
    let half = b.resize(half, B64);
    let own = b.shr_u(lanes, half);
    b.resize(own, B32)
}

pub fn running(b: &mut Builder) -> Value {
    let yes = b.truth(true);
    ballot(b, yes)
}

pub fn lowest(b: &mut Builder, lanes: Value) -> Value {
    let reversed = b.unary(Unary::ReverseBits, lanes);
    b.unary(Unary::LeadingZeros, reversed)
}

fn from_lane(b: &mut Builder, lane: Value, value: Value) -> Value {
    let (half, lane) = (half(b), b.and_imm(lane, LANES as u64 - 1));
    let source = b.or(half, lane);
    let words: Values = b.unpack(value, B32).iter().map(|&word| b.wave(Wave::Permute, &[source, word], B32)).collect();
    b.pack(&words, b.ty(value))
}

/// Goes round until `visit`, which is given the lowest running lane that is left, has named them all as dealt with.
fn until_all_seen(b: &mut Builder, visit: impl FnOnce(&mut Builder, Value) -> Value) {
    let all = running(b);
    let left = b.variable(all);
    b.repeat(|b| {
        let lanes = b.get(left);
        let first = lowest(b, lanes);
        let seen = visit(b, first);
        let internal_calls = b.not(seen);
        let rest = b.and(lanes, internal_calls);
        b.set(left, rest);
        b.compare_imm(Compare::Ne, rest, 0)
    });
}

/// The running lanes of the warp that hold the same value. It goes round once for each value.
pub fn matching(b: &mut Builder, value: Value) -> Value {
    let none = b.word(0);
    let result = b.variable(none);
    until_all_seen(b, |b, first| {
        let wanted = from_lane(b, first, value);
        let is_same = b.compare(Compare::Eq, value, wanted);
        let same = ballot(b, is_same);
        b.set_if(is_same, result, same);
        same
    });
    b.get(result)
}

fn reduce(b: &mut Builder, op: Binary, mask: Value, value: Value) -> Value {
    let (total, lane, running) = (b.variable(value), b.special(Special::Lane), running(b));
    let partners = b.and(mask, running);
    let is_whole = b.is(partners, u32::MAX.into());
    b.when(is_whole, |b| {
        let mut sum = value;
        for distance in [1, 2, 4, 8, 16] {
            let partner = b.xor_imm(lane, distance);
            let other = from_lane(b, partner, sum);
            sum = b.binary(op, sum, other);
        }
        b.set(total, sum);
    });
    b.unless(is_whole, |b| {
        until_all_seen(b, |b, first| {
            let (other, old, one) = (from_lane(b, first, value), b.get(total), b.word(1));
            let (sum, shifted) = (b.binary(op, old, other), b.shr_u(partners, first));
            let (is_partner, is_other) = (b.resize(shifted, B1), b.compare(Compare::Ne, first, lane));
            let counts = b.and(is_partner, is_other);
            b.set_if(counts, total, sum);
            b.shl(one, first)
        });
    });
    b.get(total)
}
