//! `cp.async` and its bulk form. A copy is complete when its instruction is, which PTX allows, so waiting is free.

use understudy_ptx::Operand;

use super::address::Window;
use super::mbarrier::{Change, update};
use crate::lower::operand::immediate;
use crate::lower::{Context, Result, Row, Ty, invalid};
use crate::{Access, Compare, Op, Space, Type, Value};

const AT_ONCE: &str = "The copy is made at once";

pub(super) const ROWS: &[Row] = &[
    Row::effect("cp.async", copy).note(AT_ONCE),
    Row::effect("cp.async.commit_group", nothing),
    Row::effect("cp.async.wait_group", wait_group),
    Row::effect("cp.async.wait_all", nothing),
    Row::effect("cp.async.mbarrier.arrive", arrive),
    Row::effect("cp.async.bulk", bulk).note(AT_ONCE),
    Row::effect("cp.async.bulk.commit_group", nothing),
    Row::effect("cp.async.bulk.wait_group", wait_group),
    Row::effect("cp.async.bulk.prefetch.L2.global", prefetch),
];

/// The destination and the source.
type Ends = [(Space, Value); 2];

fn ends<'a>(cx: &mut Context<'a, '_>, to: &'a Operand<'a>, from: &'a Operand<'a>) -> Result<Ends> {
    let windows = [cx.window(), cx.window()];
    if !windows.iter().all(|window| matches!(window, Window::Shared | Window::Global)) {
        return Err(invalid("it needs the state spaces of its destination and source"));
    }
    Ok([cx.writable_address(windows[0], to)?, cx.address(windows[1], from)?])
}

fn copy(cx: &mut Context) -> Result<()> {
    cx.cache_hints();
    cx.required(&[("ca", ()), ("cg", ())])?;
    let [to, from, size, limit @ ..] = cx.operands else { return Err(invalid("it takes 3 or 4 operands")) };
    let (ends, size) = (ends(cx, to, from)?, immediate(size)?);
    if ![4, 8, 16].contains(&size) {
        return Err(invalid("it copies 4, 8 or 16 bytes"));
    }
    let words = vec![Type::B32; size as usize / 4];
    let all = cx.b32(size as u32);
    // What is not read from the source is filled with zeros.
    let available = match limit {
        [] => {
            transfer(cx, ends, &words);
            return Ok(());
        }
        [ignore] if matches!(ignore, Operand::Not(_)) || cx.register_type(ignore)? == Some(Ty::Pred) => {
            let (ignore, none) = (cx.read(ignore, Ty::Pred)?, cx.b32(0));
            cx.select(ignore, none, all)
        }
        [available] => cx.read(available, Ty::U32)?,
        _ => return Err(invalid("it takes 3 or 4 operands")),
    };
    let (whole, part) = (cx.compare(Compare::GeU, available, all), cx.compare(Compare::LtU, available, all));
    cx.only_if(whole, |cx| {
        transfer(cx, ends, &words);
        Ok(())
    })?;
    cx.only_if(part, |cx| {
        let zeros = vec![cx.b32(0); words.len()];
        cx.store(Access::weak(ends[0].0), ends[0].1, &zeros);
        transfer_loop(cx, ends, &[Type::B8], available)
    })
}

fn transfer(cx: &mut Context, [to, from]: Ends, unit: &[Type]) {
    let values = cx.emit(Op::Load(Access::weak(from.0)), &[from.1], unit);
    cx.store(Access::weak(to.0), to.1, &values);
}

fn transfer_loop(cx: &mut Context, ends: Ends, unit: &[Type], bytes: Value) -> Result<()> {
    let (done, zero) = (cx.new_variable(Type::B32), cx.b32(0));
    cx.set(done, zero);
    let any = cx.compare(Compare::Ne, bytes, zero);
    cx.only_if(any, |cx| {
        cx.repeat_while(|cx| {
            let offset = cx.get(done);
            let moved = ends.map(|(space, start)| {
                let offset = cx.resize(offset, space.address_type());
                (space, cx.add(start, offset))
            });
            transfer(cx, moved, unit);
            let next = cx.add_imm(offset, unit.iter().map(|ty| u64::from(ty.bytes())).sum());
            cx.set(done, next);
            Ok(cx.compare(Compare::LtU, next, bytes))
        })
    })
}

fn bulk(cx: &mut Context) -> Result<()> {
    cx.cache_hints();
    let signals = cx.required(&[("mbarrier::complete_tx::bytes", true), ("bulk_group", false)])?;
    let [to, from, size, rest @ ..] = cx.operands else { return Err(invalid("it takes 3 or 4 operands")) };
    let (ends, size) = (ends(cx, to, from)?, cx.read(size, Ty::U32)?);
    transfer_loop(cx, ends, &[Type::B64; 2], size)?;
    match (signals, rest) {
        (false, []) => Ok(()),
        (true, [barrier]) => {
            let (barrier, bytes) = (cx.address(Window::Shared, barrier)?, cx.neg(size));
            update(cx, barrier, Change { bytes: Some(bytes), ..Change::default() }).map(drop)
        }
        _ => Err(invalid("it has the wrong number of operands")),
    }
}

/// Without `.noinc`, the instruction adds the arrival that it then makes.
fn arrive(cx: &mut Context) -> Result<()> {
    let (counts, window, [barrier]) = (cx.flag("noinc"), cx.window(), cx.operands()?);
    cx.next_type(&[Ty::B64])?;
    let barrier = cx.writable_address(window, barrier)?;
    if counts {
        let arrivals = Some(cx.b32(1));
        update(cx, barrier, Change { arrivals, ..Change::default() })?;
    }
    Ok(())
}

fn nothing(cx: &mut Context) -> Result<()> {
    cx.operands().map(|[]| ())
}

fn wait_group(cx: &mut Context) -> Result<()> {
    cx.flag("read");
    cx.operands().and_then(|[groups]| immediate(groups)).map(drop)
}

fn prefetch(cx: &mut Context) -> Result<()> {
    cx.cache_hints();
    cx.operands().map(|[_, _]| ())
}
