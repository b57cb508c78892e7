//! Barriers, and the warp collectives through which lanes exchange values.

use understudy_ptx::Operand;

use super::definition::{InstructionDef, effectful};
use crate::lower::context::LoweringContext;
use crate::lower::context::operand::split_pair;
use crate::lower::error::{Result, unexpected};
use crate::lower::types::PtxType;
use crate::{Barrier, Binary, Compare, LANES, Op, Special, Type, Unary, Value, WarpOp};

pub(super) const INSTRUCTIONS: &[InstructionDef] = &[
    effectful("bar", bar),
    effectful("barrier", barrier),
    effectful("bar.warp.sync", bar_warp_sync),
    effectful("shfl", shfl),
    effectful("vote", vote),
    effectful("match.sync", match_sync),
    effectful("redux.sync", redux).note("Integer forms"),
    effectful("elect.sync", elect),
    effectful("activemask", activemask),
];

/// The highest barrier of a block, and the mask of a barrier's number.
const LAST_BARRIER: u64 = 15;
/// The highest lane of a warp, and the mask of a lane's number.
const LAST_LANE: u64 = LANES as u64 - 1;

/// `bar` is `barrier.aligned`.
fn bar(cx: &mut LoweringContext) -> Result<()> {
    cx.take_flag("aligned");
    block_barrier(cx, true)
}

fn barrier(cx: &mut LoweringContext) -> Result<()> {
    let is_aligned = cx.take_flag("aligned");
    block_barrier(cx, is_aligned)
}

fn block_barrier(cx: &mut LoweringContext, is_aligned: bool) -> Result<()> {
    cx.ignore(&["cta"]);
    let kind = cx.require_choice(&[("sync", Barrier::Sync), ("arrive", Barrier::Arrive), ("red", Barrier::Count)])?;
    if kind == Barrier::Count {
        return reducing_barrier(cx, is_aligned);
    }
    let (number, thread_count) = barrier_operands(cx, cx.operands)?;
    cx.instrument_barrier(is_aligned, kind == Barrier::Sync, number, thread_count);
    cx.emit(Op::Barrier(kind), &[number, thread_count], &[]);
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum BarrierReduction {
    Popc,
    And,
    Or,
}

/// `barrier.red`. Every reduction is made from a count: `.and` holds if no thread's predicate is false.
fn reducing_barrier(cx: &mut LoweringContext, is_aligned: bool) -> Result<()> {
    use BarrierReduction::*;
    let reduction = cx.require_choice(&[("popc", Popc), ("and", And), ("or", Or)])?;
    cx.take_type(&[PtxType::U32, PtxType::Pred])?;
    let [d, middle @ .., predicate] = cx.operands else { return Err(unexpected("it needs operands")) };
    let (number, thread_count) = barrier_operands(cx, middle)?;
    let predicate = cx.read(predicate, PtxType::Pred)?;
    let counted = if reduction == And { cx.not(predicate) } else { predicate };
    cx.instrument_barrier(is_aligned, true, number, thread_count);
    let count = cx.value(Op::Barrier(Barrier::Count), &[number, thread_count, counted], Type::B32);
    let result = match reduction {
        Popc => count,
        And => cx.compare_imm(Compare::Eq, count, 0),
        Or => cx.compare_imm(Compare::Ne, count, 0),
    };
    cx.write(d, result)
}

/// The barrier's number, and the count of threads, which is 0 for the whole block.
fn barrier_operands<'a>(cx: &mut LoweringContext<'a, '_>, operands: &'a [Operand<'a>]) -> Result<(Value, Value)> {
    let ([number] | [number, _]) = operands else {
        return Err(unexpected("it takes a barrier's number, and perhaps a count of threads"));
    };
    let number = cx.read(number, PtxType::U32)?;
    let thread_count = match operands.get(1) {
        Some(count) => cx.read(count, PtxType::U32)?,
        None => cx.b32(0),
    };
    if cx.as_constant(number).is_some_and(|number| number > LAST_BARRIER) {
        return Err(unexpected(format!("a block has only barriers 0 to {LAST_BARRIER}")));
    }
    Ok((cx.and_imm(number, LAST_BARRIER), thread_count))
}

fn bar_warp_sync(cx: &mut LoweringContext) -> Result<()> {
    let [mask] = cx.expect_operands()?;
    let mask = cx.read(mask, PtxType::B32)?;
    cx.emit(Op::Warp(WarpOp::Sync), &[mask], &[]);
    Ok(())
}

fn active_lanes(cx: &mut LoweringContext) -> Value {
    cx.value(Op::ActiveMask, &[], Type::B32)
}

/// Takes the member mask off the end of the operands. An instruction without `.sync` has none, and means the active
/// lanes.
fn take_member_mask(cx: &mut LoweringContext, has_sync: bool) -> Result<Value> {
    match cx.operands.split_last() {
        Some((mask, rest)) if has_sync => {
            cx.operands = rest;
            cx.read(mask, PtxType::B32)
        }
        _ => Ok(active_lanes(cx)),
    }
}

/// Writes `d` or `d|p`.
fn write_pair<'a>(
    cx: &mut LoweringContext<'a, '_>,
    operand: &'a Operand<'a>,
    value: Value,
    predicate: Value,
) -> Result<()> {
    let (d, p) = split_pair(operand);
    cx.write(d, value)?;
    if let Some(p) = p {
        cx.write(p, predicate)?;
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

/// Computes the source lane as the manual's pseudocode does. A shuffle stays within a segment of the warp: `c` holds
/// the limit within a segment in bits 0 to 4, and in bits 8 to 12 the mask of the lane bits that choose the segment.
fn shfl(cx: &mut LoweringContext) -> Result<()> {
    use ShuffleMode::*;
    const SEGMENT_MASK_SHIFT: u64 = 8;
    let mode = cx.require_choice(&[("up", Up), ("down", Down), ("bfly", Butterfly), ("idx", Index)])?;
    let has_sync = cx.take_flag("sync");
    let ty = cx.take_type(&[PtxType::B32])?;
    let mask = take_member_mask(cx, has_sync)?;
    let [d, a, b, c] = cx.expect_operands()?;
    let value = cx.read(a, ty)?;
    let b = cx.read(b, ty)?;
    let c = cx.read(c, ty)?;

    let lane = cx.special(Special::Lane);
    let b = cx.and_imm(b, LAST_LANE);
    let segment_mask = cx.shr_u_imm(c, SEGMENT_MASK_SHIFT);
    let segment_mask = cx.and_imm(segment_mask, LAST_LANE);
    let segment_start = cx.and(lane, segment_mask);
    let offset_mask = cx.xor_imm(segment_mask, LAST_LANE);
    let clamp = cx.and(c, offset_mask);
    let limit = cx.or(segment_start, clamp);
    let source = match mode {
        Up => cx.sub(lane, b),
        Down => cx.add(lane, b),
        Butterfly => cx.xor(lane, b),
        Index => {
            let offset = cx.and(b, offset_mask);
            cx.or(segment_start, offset)
        }
    };
    let in_range = match mode {
        // Where the whole warp is one segment, these two cannot leave it. Saying so keeps a broadcast uniform.
        Butterfly | Index if cx.as_constant(clamp) == Some(LAST_LANE) => cx.constant(Type::B1, 1),
        Up => cx.compare(Compare::GeS, source, limit),
        Down | Butterfly | Index => cx.compare(Compare::LeS, source, limit),
    };
    let source = cx.select(in_range, source, lane);
    let result = cx.value(Op::Warp(WarpOp::Shuffle), &[mask, value, source], Type::B32);
    write_pair(cx, d, result, in_range)
}

fn ballot(cx: &mut LoweringContext, mask: Value, predicate: Value) -> Value {
    cx.value(Op::Warp(WarpOp::Ballot), &[mask, predicate], Type::B32)
}

/// Whether `predicate` is false in every lane of `mask`.
fn holds_nowhere(cx: &mut LoweringContext, mask: Value, predicate: Value) -> Value {
    let lanes = ballot(cx, mask, predicate);
    cx.compare_imm(Compare::Eq, lanes, 0)
}

/// The lanes of `mask` that have not exited.
fn live_members(cx: &mut LoweringContext, mask: Value) -> Value {
    let always = cx.constant(Type::B1, 1);
    ballot(cx, mask, always)
}

#[derive(Clone, Copy)]
enum VoteMode {
    All,
    Any,
    Uniform,
    Ballot,
}

fn vote(cx: &mut LoweringContext) -> Result<()> {
    use VoteMode::*;
    let mode = cx.require_choice(&[("all", All), ("any", Any), ("uni", Uniform), ("ballot", Ballot)])?;
    let has_sync = cx.take_flag("sync");
    cx.take_type(&[PtxType::Pred, PtxType::B32])?;
    let mask = take_member_mask(cx, has_sync)?;
    let [d, a] = cx.expect_operands()?;
    let predicate = cx.read(a, PtxType::Pred)?;
    let negated = cx.not(predicate);
    let result = match mode {
        Ballot => ballot(cx, mask, predicate),
        All => holds_nowhere(cx, mask, negated),
        Any => {
            let none = holds_nowhere(cx, mask, predicate);
            cx.not(none)
        }
        Uniform => {
            let all = holds_nowhere(cx, mask, negated);
            let none = holds_nowhere(cx, mask, predicate);
            cx.or(all, none)
        }
    };
    cx.write(d, result)
}

fn match_sync(cx: &mut LoweringContext) -> Result<()> {
    let is_all = cx.require_choice(&[("any", false), ("all", true)])?;
    let ty = cx.take_type(&[PtxType::B32, PtxType::B64])?;
    let mask = take_member_mask(cx, true)?;
    let [d, a] = cx.expect_operands()?;
    let value = cx.read(a, ty)?;
    let matching = cx.value(Op::Warp(WarpOp::Match), &[mask, value], Type::B32);
    if !is_all {
        return cx.write(d, matching);
    }
    let members = live_members(cx, mask);
    let zero = cx.b32(0);
    let all_match = cx.compare(Compare::Eq, matching, members);
    let result = cx.select(all_match, matching, zero);
    write_pair(cx, d, result, all_match)
}

fn redux(cx: &mut LoweringContext) -> Result<()> {
    let ty = cx.take_type(&[PtxType::U32, PtxType::S32, PtxType::B32])?;
    let operation = cx.require_choice(match ty {
        PtxType::U32 => &[("add", Binary::Add), ("min", Binary::MinU), ("max", Binary::MaxU)],
        PtxType::S32 => &[("add", Binary::Add), ("min", Binary::MinS), ("max", Binary::MaxS)],
        _ => &[("and", Binary::And), ("or", Binary::Or), ("xor", Binary::Xor)],
    })?;
    let mask = take_member_mask(cx, true)?;
    let [d, a] = cx.expect_operands()?;
    let value = cx.read(a, ty)?;
    let result = cx.value(Op::Warp(WarpOp::Reduce(operation)), &[mask, value], Type::B32);
    cx.write(d, result)
}

/// Elects the lowest lane, which it finds by counting the members' trailing zeros.
fn elect(cx: &mut LoweringContext) -> Result<()> {
    let mask = take_member_mask(cx, true)?;
    let [d] = cx.expect_operands()?;
    let members = live_members(cx, mask);
    let reversed = cx.unary(Unary::ReverseBits, members);
    let leader = cx.unary(Unary::LeadingZeros, reversed);
    let lane = cx.special(Special::Lane);
    let is_leader = cx.compare(Compare::Eq, lane, leader);
    write_pair(cx, d, leader, is_leader)
}

fn activemask(cx: &mut LoweringContext) -> Result<()> {
    cx.take_type(&[PtxType::B32])?;
    let [d] = cx.expect_operands()?;
    let mask = active_lanes(cx);
    cx.write(d, mask)
}
