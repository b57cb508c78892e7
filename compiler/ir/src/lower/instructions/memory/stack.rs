//! The instructions that move the top of a thread's stack, which grows upwards in local memory.

use super::modifiers::ADDRESS_TYPES;
use crate::lower::context::LoweringContext;
use crate::lower::context::operand::immediate;
use crate::lower::error::{Result, unexpected};
use crate::lower::instructions::definition::{InstructionDef, effectful};
use crate::lower::types::ir_type;
use crate::{Binary, Op, Type, Value};

pub(super) const INSTRUCTIONS: &[InstructionDef] =
    &[effectful("alloca", alloca), effectful("stacksave", stacksave), effectful("stackrestore", stackrestore)];

/// The manual's limits for `alloca`'s alignment.
const MIN_ALLOCA_ALIGN: u64 = 8;
const MAX_ALLOCA_ALIGN: u64 = 1 << 23;
/// Sizes are clamped to this, so that the new top cannot wrap round. It still overflows any stack.
const MAX_ALLOCA_BYTES: u64 = 1 << 30;
/// The top of the stack stays a multiple of this.
const STACK_ALIGN: u64 = 16;

fn alloca(cx: &mut LoweringContext) -> Result<()> {
    cx.take_flag("local");
    let ty = cx.take_type(ADDRESS_TYPES)?;
    let (d, size, align) = match cx.operands {
        [d, size] => (d, size, MIN_ALLOCA_ALIGN),
        [d, size, align] => (d, size, immediate(align)?.max(MIN_ALLOCA_ALIGN)),
        _ => return Err(unexpected("it takes 2 or 3 operands")),
    };
    if !align.is_power_of_two() || align > MAX_ALLOCA_ALIGN {
        return Err(unexpected(format!("its alignment must be a power of two, up to 2^{}", MAX_ALLOCA_ALIGN.ilog2())));
    }
    let size = cx.read(size, ty)?;
    let size = cx.binary_imm(Binary::MinU, size, MAX_ALLOCA_BYTES);
    let size = cx.resize(size, Type::B32);
    let top = cx.value(Op::StackTop, &[], Type::B32);
    let start = align_up(cx, top, align);
    let end = cx.add(start, size);
    let new_top = align_up(cx, end, STACK_ALIGN);
    cx.emit(Op::SetStackTop, &[new_top], &[]);
    let start = cx.resize(start, ir_type(ty));
    cx.write(d, start)
}

fn align_up(cx: &mut LoweringContext, value: Value, align: u64) -> Value {
    let raised = cx.add_imm(value, align - 1);
    cx.and_imm(raised, !(align - 1))
}

fn stacksave(cx: &mut LoweringContext) -> Result<()> {
    let ty = cx.take_type(ADDRESS_TYPES)?;
    let [d] = cx.expect_operands()?;
    let top = cx.value(Op::StackTop, &[], Type::B32);
    let top = cx.resize(top, ir_type(ty));
    cx.write(d, top)
}

fn stackrestore(cx: &mut LoweringContext) -> Result<()> {
    let ty = cx.take_type(ADDRESS_TYPES)?;
    let [a] = cx.expect_operands()?;
    let top = cx.read(a, ty)?;
    let top = cx.resize(top, Type::B32);
    cx.emit(Op::SetStackTop, &[top], &[]);
    Ok(())
}
