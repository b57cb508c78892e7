//! Branches, and the ways in which a thread ends or waits.

use understudy_ptx::Operand;

use super::scope::Binding;
use super::{Context, Result, Row, Ty, invalid};
use crate::{Binary, Compare, Intrinsic, Op, Terminator, Trap, Type, Value};

pub(super) const ROWS: &[Row] = &[
    Row::effect("bra", bra),
    Row::effect("brx.idx", brx),
    Row::effect("ret", ret),
    Row::effect("exit", |cx| end(cx, Terminator::Exit)),
    Row::effect("trap", |cx| end(cx, Terminator::Trap(Trap::Instruction))),
    Row::effect("brkpt", |cx| end(cx, Terminator::Trap(Trap::Instruction))).note("Acts as `trap`"),
    Row::effect("nanosleep", nanosleep).note("Under 10 µs it does not sleep, which PTX allows"),
    Row::effect("griddepcontrol", grid_dependency).note("No effect: a kernel starts after the one before it has ended"),
    Row::effect("pmevent", performance_event).note("No effect: there are no performance counters"),
];

/// PTX's limit for one `nanosleep`.
const MAX_SLEEP_NANOSECONDS: u64 = 1_000_000;
/// PTX lets a sleep end at once. Shorter ones than this only ease a GPU's memory system, and would waste a core.
const MIN_SLEEP_NANOSECONDS: u64 = 10_000;

fn bra(cx: &mut Context) -> Result<()> {
    cx.flag("uni");
    let [Operand::Name(name)] = cx.operands()? else { return Err(invalid("its target must be a label")) };
    let target = cx.label(name)?;
    cx.jump(target);
    cx.unreachable();
    Ok(())
}

fn brx(cx: &mut Context) -> Result<()> {
    cx.flag("uni");
    let [index, Operand::Name(list)] = cx.operands()? else { return Err(invalid("it needs a list of targets")) };
    let Binding::Targets(labels) = cx.binding(list)? else { return Err(invalid("it needs a list of targets")) };
    let cases = labels.iter().zip(0..).map(|(label, key)| Ok((key, cx.label(label)?))).collect::<Result<Vec<_>>>()?;
    let (index, bad) = (cx.read(index, Ty::U32)?, cx.new_block());
    cx.switch(index, &cases, bad);
    cx.block = bad;
    cx.terminate(Terminator::Trap(Trap::BadTarget));
    cx.unreachable();
    Ok(())
}

fn ret(cx: &mut Context) -> Result<()> {
    cx.flag("uni");
    let [] = cx.operands()?;
    cx.leave()?;
    cx.unreachable();
    Ok(())
}

fn end(cx: &mut Context, terminator: Terminator) -> Result<()> {
    let [] = cx.operands()?;
    cx.terminate(terminator);
    cx.unreachable();
    Ok(())
}

fn nanosleep(cx: &mut Context) -> Result<()> {
    let (ty, [duration]) = (cx.next_type(&[Ty::U32])?, cx.operands()?);
    let duration = cx.read(duration, ty)?;
    let is_long = cx.compare_imm(Compare::GeU, duration, MIN_SLEEP_NANOSECONDS);
    cx.only_if(is_long, |cx| sleep(cx, duration))
}

/// A loop that polls the clock, so that the scheduler runs other threads meanwhile.
fn sleep(cx: &mut Context, duration: Value) -> Result<()> {
    let duration = cx.binary_imm(Binary::MinU, duration, MAX_SLEEP_NANOSECONDS);
    let duration = cx.resize(duration, Type::B64);
    let start = cx.value(Op::Intrinsic(Intrinsic::GlobalTimer), &[], Type::B64);
    cx.repeat_while(|cx| {
        let now = cx.value(Op::Intrinsic(Intrinsic::GlobalTimer), &[], Type::B64);
        let passed = cx.sub(now, start);
        Ok(cx.compare(Compare::LtU, passed, duration))
    })
}

fn grid_dependency(cx: &mut Context) -> Result<()> {
    cx.required(&[("wait", ()), ("launch_dependents", ())])?;
    cx.operands().map(|[]| ())
}

fn performance_event(cx: &mut Context) -> Result<()> {
    cx.flag("mask");
    cx.operands().map(|[_]| ())
}

impl Context<'_, '_> {
    /// Emits `body` as a loop that runs again while the `B1` that it gives is true.
    pub(super) fn repeat_while(&mut self, body: impl FnOnce(&mut Self) -> Result<Value>) -> Result<()> {
        let head = self.new_block();
        self.jump(head);
        self.block = head;
        let again = body(self)?;
        let after = self.new_block();
        self.branch(again, head, after);
        self.block = after;
        Ok(())
    }
}
