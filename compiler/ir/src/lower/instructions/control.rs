//! Branches, and the ways in which a thread ends or waits.

use understudy_ptx::Operand;

use super::definition::{InstructionDef, effectful};
use crate::lower::context::LoweringContext;
use crate::lower::error::{Result, unexpected};
use crate::lower::scope::Binding;
use crate::lower::types::PtxType;
use crate::{Binary, Compare, Intrinsic, Op, Terminator, Trap, Type, Value};

pub(super) const INSTRUCTIONS: &[InstructionDef] = &[
    effectful("bra", bra),
    effectful("brx.idx", brx),
    effectful("ret", ret),
    effectful("exit", |cx| end_thread(cx, Terminator::Exit)),
    effectful("trap", trap),
    effectful("brkpt", trap).note("Acts as `trap`"),
    effectful("nanosleep", nanosleep).note("Under 10 µs it does not sleep, which PTX allows"),
    effectful("griddepcontrol", griddepcontrol).note("No effect: a kernel starts after the one before it has ended"),
    effectful("pmevent", pmevent).note("No effect: there are no performance counters"),
];

/// PTX's limit for one `nanosleep`.
const MAX_SLEEP_NANOSECONDS: u64 = 1_000_000;
/// PTX lets a sleep end at once. Shorter ones than this only ease a GPU's memory system, and would waste a core.
const MIN_SLEEP_NANOSECONDS: u64 = 10_000;

fn bra(cx: &mut LoweringContext) -> Result<()> {
    cx.take_flag("uni");
    let [Operand::Name(name)] = cx.expect_operands()? else { return Err(unexpected("its target must be a label")) };
    let target = cx.label(name)?;
    cx.jump(target);
    cx.start_unreachable_block();
    Ok(())
}

fn brx(cx: &mut LoweringContext) -> Result<()> {
    cx.take_flag("uni");
    let no_targets = || Err(unexpected("it needs a list of targets"));
    let [index, Operand::Name(list)] = cx.expect_operands()? else { return no_targets() };
    let Binding::Targets(labels) = cx.binding(list)? else { return no_targets() };
    let mut cases = Vec::new();
    for (key, label) in (0..).zip(labels) {
        cases.push((key, cx.label(label)?));
    }
    let index = cx.read(index, PtxType::U32)?;
    let out_of_range = cx.new_block();
    cx.switch(index, &cases, out_of_range);
    cx.block = out_of_range;
    cx.terminate(Terminator::Trap(Trap::BadTarget));
    cx.start_unreachable_block();
    Ok(())
}

fn ret(cx: &mut LoweringContext) -> Result<()> {
    cx.take_flag("uni");
    let [] = cx.expect_operands()?;
    cx.emit_return()?;
    cx.start_unreachable_block();
    Ok(())
}

fn trap(cx: &mut LoweringContext) -> Result<()> {
    end_thread(cx, Terminator::Trap(Trap::Instruction))
}

fn end_thread(cx: &mut LoweringContext, terminator: Terminator) -> Result<()> {
    let [] = cx.expect_operands()?;
    cx.terminate(terminator);
    cx.start_unreachable_block();
    Ok(())
}

fn nanosleep(cx: &mut LoweringContext) -> Result<()> {
    let ty = cx.take_type(&[PtxType::U32])?;
    let [duration] = cx.expect_operands()?;
    let duration = cx.read(duration, ty)?;
    let is_long = cx.compare_imm(Compare::GeU, duration, MIN_SLEEP_NANOSECONDS);
    cx.emit_if(is_long, |cx| sleep(cx, duration))
}

/// A loop that polls the clock, so that the scheduler runs other threads meanwhile.
fn sleep(cx: &mut LoweringContext, duration: Value) -> Result<()> {
    let duration = cx.binary_imm(Binary::MinU, duration, MAX_SLEEP_NANOSECONDS);
    let duration = cx.resize(duration, Type::B64);
    let start = cx.value(Op::Intrinsic(Intrinsic::GlobalTimer), &[], Type::B64);
    cx.emit_do_while(|cx| {
        let now = cx.value(Op::Intrinsic(Intrinsic::GlobalTimer), &[], Type::B64);
        let elapsed = cx.sub(now, start);
        Ok(cx.compare(Compare::LtU, elapsed, duration))
    })
}

fn griddepcontrol(cx: &mut LoweringContext) -> Result<()> {
    cx.require_choice(&[("wait", ()), ("launch_dependents", ())])?;
    let [] = cx.expect_operands()?;
    Ok(())
}

fn pmevent(cx: &mut LoweringContext) -> Result<()> {
    cx.take_flag("mask");
    let [_event] = cx.expect_operands()?;
    Ok(())
}
