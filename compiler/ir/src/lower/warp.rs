//! Barriers, and the instructions through which the lanes of a warp exchange values.

use understudy_ptx::Operand;

use super::operand::pair;
use super::{Context, Result, Row, Ty, invalid};
use crate::{Barrier, Binary, Compare, Op, Special, Type, Unary, Value, WarpOp};

pub(super) const ROWS: &[Row] = &[
    Row::effect("bar", |cx| barrier(cx, true)),
    Row::effect("barrier", |cx| barrier(cx, false)),
    Row::effect("bar.warp.sync", warp_sync),
    Row::effect("shfl", shfl),
    Row::effect("vote", vote),
    Row::effect("match.sync", match_sync),
    Row::effect("redux.sync", redux).note("Integer forms"),
    Row::effect("elect.sync", elect),
    Row::effect("activemask", active_mask),
];

#[derive(Clone, Copy)]
enum Reduction {
    Count,
    All,
    Any,
}

fn barrier(cx: &mut Context, is_always_aligned: bool) -> Result<()> {
    cx.ignore(&["cta"]);
    let is_aligned = cx.flag("aligned") || is_always_aligned;
    let kind = cx.required(&[("sync", Barrier::Sync), ("arrive", Barrier::Arrive), ("red", Barrier::Count)])?;
    if kind != Barrier::Count {
        let args = number_and_count(cx, cx.operands)?;
        cx.mark_barrier(is_aligned, kind == Barrier::Sync, args);
        cx.emit(Op::Barrier(kind), &args, &[]);
        return Ok(());
    }
    let reduction = cx.required(&[("popc", Reduction::Count), ("and", Reduction::All), ("or", Reduction::Any)])?;
    cx.next_type(&[Ty::U32, Ty::Pred])?;
    let [d, middle @ .., predicate] = cx.operands else { return Err(invalid("it needs operands")) };
    let ([number, threads], predicate) = (number_and_count(cx, middle)?, cx.read(predicate, Ty::Pred)?);
    let counted = if let Reduction::All = reduction { cx.not(predicate) } else { predicate };
    cx.mark_barrier(is_aligned, true, [number, threads]);
    let count = cx.value(Op::Barrier(kind), &[number, threads, counted], Type::B32);
    let result = match reduction {
        Reduction::Count => count,
        Reduction::All => cx.compare_imm(Compare::Eq, count, 0),
        Reduction::Any => cx.compare_imm(Compare::Ne, count, 0),
    };
    cx.write(d, result)
}

fn number_and_count<'a>(cx: &mut Context<'a, '_>, operands: &'a [Operand<'a>]) -> Result<[Value; 2]> {
    let [number, threads] = match operands {
        [number] => [cx.read(number, Ty::U32)?, cx.b32(0)],
        [number, threads] => cx.read_all([number, threads], Ty::U32)?,
        _ => return Err(invalid("it takes a barrier's number, and perhaps a count of threads")),
    };
    if cx.as_constant(number).is_some_and(|number| number > 15) {
        return Err(invalid("a block has only barriers 0 to 15"));
    }
    Ok([cx.and_imm(number, 15), threads])
}

fn warp_sync(cx: &mut Context) -> Result<()> {
    let [mask] = cx.operands()?;
    let mask = cx.read(mask, Ty::B32)?;
    cx.emit(Op::Warp(WarpOp::Sync), &[mask], &[]);
    Ok(())
}

/// Takes the mask off the end of the operands. The forms from before `.sync` mean the lanes that are running.
fn members(cx: &mut Context, synchronizes: bool) -> Result<Value> {
    match cx.operands.split_last() {
        Some((mask, rest)) if synchronizes => {
            cx.operands = rest;
            cx.read(mask, Ty::B32)
        }
        _ => Ok(cx.value(Op::ActiveMask, &[], Type::B32)),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

fn shfl(cx: &mut Context) -> Result<()> {
    use Shuffle::*;
    let mode = cx.required(&[("up", Up), ("down", Down), ("bfly", Butterfly), ("idx", Index)])?;
    let (synchronizes, ty) = (cx.flag("sync"), cx.next_type(&[Ty::B32])?);
    let (mask, [d, a, b, c]) = (members(cx, synchronizes)?, cx.operands()?);
    let [value, b, c] = cx.read_all([a, b, c], ty)?;
    // `c` holds the last lane of a segment, and above it the bits of a lane's number that choose the segment.
    let (lane, b, segment_bits) = (cx.special(Special::Lane), cx.and_imm(b, 31), cx.shr_u_imm(c, 8));
    let segment_bits = cx.and_imm(segment_bits, 31);
    let (first, inner_bits) = (cx.and(lane, segment_bits), cx.xor_imm(segment_bits, 31));
    let clamp = cx.and(c, inner_bits);
    let limit = cx.or(first, clamp);
    let source = match mode {
        Up => cx.sub(lane, b),
        Down => cx.add(lane, b),
        Butterfly => cx.xor(lane, b),
        Index => {
            let inner = cx.and(b, inner_bits);
            cx.or(first, inner)
        }
    };
    // Where the whole warp is one segment, these two cannot leave it. Saying so keeps a broadcast uniform.
    let in_range = match (mode, cx.as_constant(clamp)) {
        (Butterfly | Index, Some(31)) => cx.constant(Type::B1, 1),
        _ => cx.compare(if mode == Up { Compare::GeS } else { Compare::LeS }, source, limit),
    };
    let source = cx.select(in_range, source, lane);
    let result = cx.value(Op::Warp(WarpOp::Shuffle), &[mask, value, source], Type::B32);
    write_pair(cx, d, result, in_range)
}

fn write_pair<'a>(cx: &mut Context<'a, '_>, operand: &'a Operand<'a>, value: Value, predicate: Value) -> Result<()> {
    let (d, p) = pair(operand);
    cx.write(d, value)?;
    p.map_or(Ok(()), |p| cx.write(p, predicate))
}

fn ballot(cx: &mut Context, mask: Value, predicate: Value) -> Value {
    cx.value(Op::Warp(WarpOp::Ballot), &[mask, predicate], Type::B32)
}

/// The lanes of `mask` that have not exited.
fn present(cx: &mut Context, mask: Value) -> Value {
    let yes = cx.constant(Type::B1, 1);
    ballot(cx, mask, yes)
}

#[derive(Clone, Copy)]
enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
}

fn vote(cx: &mut Context) -> Result<()> {
    let mode =
        cx.required(&[("all", Vote::All), ("any", Vote::Any), ("uni", Vote::Uniform), ("ballot", Vote::Ballot)])?;
    let synchronizes = cx.flag("sync");
    cx.next_type(&[Ty::Pred, Ty::B32])?;
    let (mask, [d, a]) = (members(cx, synchronizes)?, cx.operands()?);
    let yes = cx.read(a, Ty::Pred)?;
    let no = cx.not(yes);
    let nobody = |cx: &mut Context, predicate| {
        let lanes = ballot(cx, mask, predicate);
        cx.compare_imm(Compare::Eq, lanes, 0)
    };
    let result = match mode {
        Vote::Ballot => ballot(cx, mask, yes),
        Vote::All => nobody(cx, no),
        Vote::Any => {
            let none = nobody(cx, yes);
            cx.not(none)
        }
        Vote::Uniform => {
            let (all, none) = (nobody(cx, no), nobody(cx, yes));
            cx.or(all, none)
        }
    };
    cx.write(d, result)
}

fn match_sync(cx: &mut Context) -> Result<()> {
    let (all, ty) = (cx.required(&[("any", false), ("all", true)])?, cx.next_type(&[Ty::B32, Ty::B64])?);
    let (mask, [d, a]) = (members(cx, true)?, cx.operands()?);
    let value = cx.read(a, ty)?;
    let same = cx.value(Op::Warp(WarpOp::Match), &[mask, value], Type::B32);
    if !all {
        return cx.write(d, same);
    }
    let (everyone, zero) = (present(cx, mask), cx.b32(0));
    let agree = cx.compare(Compare::Eq, same, everyone);
    let result = cx.select(agree, same, zero);
    write_pair(cx, d, result, agree)
}

fn redux(cx: &mut Context) -> Result<()> {
    let ty = cx.next_type(&[Ty::U32, Ty::S32, Ty::B32])?;
    let operation = match ty {
        Ty::U32 => cx.required(&[("add", Binary::Add), ("min", Binary::MinU), ("max", Binary::MaxU)]),
        Ty::S32 => cx.required(&[("add", Binary::Add), ("min", Binary::MinS), ("max", Binary::MaxS)]),
        _ => cx.required(&[("and", Binary::And), ("or", Binary::Or), ("xor", Binary::Xor)]),
    }?;
    let (mask, [d, a]) = (members(cx, true)?, cx.operands()?);
    let value = cx.read(a, ty)?;
    let result = cx.value(Op::Warp(WarpOp::Reduce(operation)), &[mask, value], Type::B32);
    cx.write(d, result)
}

/// Elects the lowest lane.
fn elect(cx: &mut Context) -> Result<()> {
    let (mask, [d]) = (members(cx, true)?, cx.operands()?);
    let everyone = present(cx, mask);
    let reversed = cx.unary(Unary::ReverseBits, everyone);
    let (leader, lane) = (cx.unary(Unary::LeadingZeros, reversed), cx.special(Special::Lane));
    let elected = cx.compare(Compare::Eq, lane, leader);
    write_pair(cx, d, leader, elected)
}

fn active_mask(cx: &mut Context) -> Result<()> {
    cx.next_type(&[Ty::B32])?;
    let (mask, [d]) = (members(cx, false)?, cx.operands()?);
    cx.write(d, mask)
}
