//! `cp.async` and its bulk form. A copy is complete when its instruction is, which PTX allows, so committing and
//! waiting emit nothing.

use understudy_ptx::Operand;

use super::mbarrier::{MbarrierUpdate, complete_transaction};
use super::modifiers::ignore_cache_hints;
use crate::lower::context::LoweringContext;
use crate::lower::context::address::{MemoryAddress, StateSpace};
use crate::lower::context::operand::immediate;
use crate::lower::error::{Result, unexpected};
use crate::lower::instructions::definition::{InstructionDef, effectful};
use crate::lower::types::PtxType;
use crate::{Access, Compare, Op, Type, Value};

const AT_ONCE: &str = "The copy is made at once";

pub(super) const INSTRUCTIONS: &[InstructionDef] = &[
    effectful("cp.async", copy).note(AT_ONCE),
    effectful("cp.async.commit_group", no_effect),
    effectful("cp.async.wait_group", wait_group),
    effectful("cp.async.wait_all", no_effect),
    effectful("cp.async.mbarrier.arrive", mbarrier_arrive),
    effectful("cp.async.bulk", bulk_copy).note(AT_ONCE),
    effectful("cp.async.bulk.commit_group", no_effect),
    effectful("cp.async.bulk.wait_group", wait_group),
    effectful("cp.async.bulk.prefetch.L2.global", bulk_prefetch),
];

/// A bulk copy's size and addresses are multiples of 16 bytes.
const BULK_UNIT: &[Type] = &[Type::B64; 2];

#[derive(Clone, Copy)]
struct CopyAddresses {
    destination: MemoryAddress,
    source: MemoryAddress,
}

impl CopyAddresses {
    fn read<'a>(cx: &mut LoweringContext<'a, '_>, to: &'a Operand<'a>, from: &'a Operand<'a>) -> Result<CopyAddresses> {
        let to_space = cx.take_state_space();
        let from_space = cx.take_state_space();
        if ![to_space, from_space].iter().all(|space| matches!(space, StateSpace::Shared | StateSpace::Global)) {
            return Err(unexpected("it needs the state spaces of its destination and source"));
        }
        let destination = cx.writable_address(to_space, to)?;
        let source = cx.memory_address(from_space, from)?;
        Ok(CopyAddresses { destination, source })
    }

    /// One load and one store, of values of the types in `unit`.
    fn copy_unit(self, cx: &mut LoweringContext, unit: &[Type]) {
        let values = cx.emit(Op::Load(Access::weak(self.source.space)), &[self.source.address], unit);
        cx.store(Access::weak(self.destination.space), self.destination.address, &values);
    }

    /// A loop that copies `bytes`, one `unit` at a time.
    fn copy_loop(self, cx: &mut LoweringContext, unit: &[Type], bytes: Value) -> Result<()> {
        let unit_bytes = unit.iter().map(|ty| u64::from(ty.bytes())).sum();
        let copied = cx.new_variable(Type::B32);
        let zero = cx.b32(0);
        cx.set(copied, zero);
        let has_bytes = cx.compare(Compare::Ne, bytes, zero);
        cx.emit_if(has_bytes, |cx| {
            cx.emit_do_while(|cx| {
                let offset = cx.get(copied);
                let destination = add_offset(cx, self.destination, offset);
                let source = add_offset(cx, self.source, offset);
                CopyAddresses { destination, source }.copy_unit(cx, unit);
                let next = cx.add_imm(offset, unit_bytes);
                cx.set(copied, next);
                Ok(cx.compare(Compare::LtU, next, bytes))
            })
        })
    }
}

fn add_offset(cx: &mut LoweringContext, start: MemoryAddress, offset: Value) -> MemoryAddress {
    let offset = cx.resize(offset, start.space.address_type());
    MemoryAddress { address: cx.add(start.address, offset), ..start }
}

/// An optional last operand is `src-size` or the predicate `ignore-src`. What is not read from the source is zero.
fn copy(cx: &mut LoweringContext) -> Result<()> {
    ignore_cache_hints(cx);
    cx.require_choice(&[("ca", ()), ("cg", ())])?;
    let [to, from, size, rest @ ..] = cx.operands else { return Err(unexpected("it takes 3 or 4 operands")) };
    let addresses = CopyAddresses::read(cx, to, from)?;
    let size = immediate(size)?;
    if ![4, 8, 16].contains(&size) {
        return Err(unexpected("it copies 4, 8 or 16 bytes"));
    }
    let words = vec![Type::B32; size as usize / 4];
    let copy_bytes = cx.b32(size as u32);
    let source_bytes = match rest {
        [] => {
            addresses.copy_unit(cx, &words);
            return Ok(());
        }
        [ignore] if matches!(ignore, Operand::Not(_)) || cx.register_type(ignore)? == Some(PtxType::Pred) => {
            let ignores_source = cx.read(ignore, PtxType::Pred)?;
            let zero = cx.b32(0);
            cx.select(ignores_source, zero, copy_bytes)
        }
        [source_bytes] => cx.read(source_bytes, PtxType::U32)?,
        _ => return Err(unexpected("it takes 3 or 4 operands")),
    };
    let is_whole = cx.compare(Compare::GeU, source_bytes, copy_bytes);
    let is_partial = cx.compare(Compare::LtU, source_bytes, copy_bytes);
    cx.emit_if(is_whole, |cx| {
        addresses.copy_unit(cx, &words);
        Ok(())
    })?;
    cx.emit_if(is_partial, |cx| {
        let zeros = vec![cx.b32(0); words.len()];
        cx.store(Access::weak(addresses.destination.space), addresses.destination.address, &zeros);
        addresses.copy_loop(cx, &[Type::B8], source_bytes)
    })
}

fn bulk_copy(cx: &mut LoweringContext) -> Result<()> {
    ignore_cache_hints(cx);
    let has_mbarrier = cx.require_choice(&[("mbarrier::complete_tx::bytes", true), ("bulk_group", false)])?;
    let [to, from, size, rest @ ..] = cx.operands else { return Err(unexpected("it takes 3 or 4 operands")) };
    let addresses = CopyAddresses::read(cx, to, from)?;
    let size = cx.read(size, PtxType::U32)?;
    addresses.copy_loop(cx, BULK_UNIT, size)?;
    match rest {
        [] if !has_mbarrier => Ok(()),
        [barrier] if has_mbarrier => {
            let barrier = cx.memory_address(StateSpace::Shared, barrier)?;
            complete_transaction(cx, barrier, size)
        }
        _ => Err(unexpected("it has the wrong number of operands")),
    }
}

/// Arrives once the thread's copies are complete, which is at once. Without `.noinc` it first raises the pending count
/// by one, so the two cancel.
fn mbarrier_arrive(cx: &mut LoweringContext) -> Result<()> {
    let has_noinc = cx.take_flag("noinc");
    let space = cx.take_state_space();
    let [barrier] = cx.expect_operands()?;
    cx.take_type(&[PtxType::B64])?;
    let barrier = cx.writable_address(space, barrier)?;
    if has_noinc {
        MbarrierUpdate { arrivals: Some(cx.b32(1)), ..MbarrierUpdate::default() }.apply(cx, barrier)?;
    }
    Ok(())
}

fn no_effect(cx: &mut LoweringContext) -> Result<()> {
    let [] = cx.expect_operands()?;
    Ok(())
}

fn wait_group(cx: &mut LoweringContext) -> Result<()> {
    cx.take_flag("read");
    let [pending_groups] = cx.expect_operands()?;
    immediate(pending_groups)?;
    Ok(())
}

fn bulk_prefetch(cx: &mut LoweringContext) -> Result<()> {
    ignore_cache_hints(cx);
    let [_address, _size] = cx.expect_operands()?;
    Ok(())
}
