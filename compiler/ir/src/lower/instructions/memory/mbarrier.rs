//! `mbarrier`: a barrier that is a 64-bit word of shared memory, whose layout is ours to choose.
//!
//! ```text
//! bit  63      62..40                    39..20           19..0
//!      phase   tx-count, with a bias     expected count   pending count
//! ```
//!
//! Every change is one atomic addition to these fields. Whoever brings the pending count and the tx-count to zero starts
//! the next phase with a second addition, which flips the phase and refills the pending count. Nothing can come between
//! the two, because PTX lets no thread touch a phase before it has seen the one before complete. Waiting is a load,
//! which the scheduler treats as polling.

use super::modifiers::take_order;
use crate::lower::context::LoweringContext;
use crate::lower::context::address::MemoryAddress;
use crate::lower::error::{Result, unexpected};
use crate::lower::instructions::definition::{InstructionDef, effectful, pure};
use crate::lower::types::PtxType;
use crate::{Access, Atomic, Compare, Op, Order, Type, Value};

pub(super) const INSTRUCTIONS: &[InstructionDef] = &[
    effectful("mbarrier.init", init),
    effectful("mbarrier.inval", invalidate),
    effectful("mbarrier.arrive", |cx| arrive(cx, Arrival::Stay)),
    effectful("mbarrier.arrive_drop", |cx| arrive(cx, Arrival::Drop)),
    effectful("mbarrier.expect_tx", expect_tx),
    effectful("mbarrier.complete_tx", complete_tx),
    effectful("mbarrier.test_wait", test_wait),
    effectful("mbarrier.try_wait", test_wait),
    pure("mbarrier.pending_count", pending_count),
];

/// Masks the pending count, and the expected count once it is shifted down.
const COUNT_MASK: u64 = (1 << 20) - 1;
const EXPECTED_SHIFT: u64 = 20;
const TX_SHIFT: u64 = 40;
/// A tx-count of zero. Bytes may arrive before they are expected, so the count may be negative, and is biased.
const ZERO_TX_COUNT: u64 = 1 << 61;
const PHASE_BIT: u64 = 1 << 63;

/// A change to the fields, in `B32` amounts.
#[derive(Clone, Copy, Default)]
pub(super) struct MbarrierUpdate {
    /// Taken from the pending count.
    pub arrivals: Option<Value>,
    /// Taken from the expected count, so that later phases wait for fewer.
    pub dropped: Option<Value>,
    /// Added to the tx-count. It is signed.
    pub tx_bytes: Option<Value>,
}

impl MbarrierUpdate {
    /// Changes the barrier, and gives its word as it was before.
    pub fn apply(self, cx: &mut LoweringContext, barrier: MemoryAddress) -> Result<Value> {
        let mut delta = cx.constant(Type::B64, 0);
        let fields = [(self.arrivals, -1i64), (self.dropped, -1 << EXPECTED_SHIFT), (self.tx_bytes, 1 << TX_SHIFT)];
        for (amount, weight) in fields {
            if let Some(amount) = amount {
                let amount = cx.resize_signed(amount, Type::B64);
                let weighted = cx.mul_imm(amount, weight as u64);
                delta = cx.add(delta, weighted);
            }
        }
        let atomic_add = Op::Atomic(Atomic::Add, Access { space: barrier.space, order: Order::AcquireRelease });
        let old = cx.value(atomic_add, &[barrier.address, delta], Type::B64);
        let new = cx.add(old, delta);

        let outstanding = cx.and_imm(new, !(PHASE_BIT | (COUNT_MASK << EXPECTED_SHIFT)));
        let is_complete = cx.compare_imm(Compare::Eq, outstanding, ZERO_TX_COUNT);
        let has_changed = cx.compare_imm(Compare::Ne, delta, 0);
        let completes_phase = cx.and(is_complete, has_changed);
        cx.emit_if(completes_phase, |cx| {
            let expected = cx.shr_u_imm(new, EXPECTED_SHIFT);
            let expected = cx.and_imm(expected, COUNT_MASK);
            let next_phase = cx.or_imm(expected, PHASE_BIT);
            cx.value(atomic_add, &[barrier.address, next_phase], Type::B64);
            Ok(())
        })?;
        Ok(old)
    }
}

/// Takes the modifiers that all forms share, and reads the barrier's address from the operand with this index.
fn barrier_address(cx: &mut LoweringContext, operand: usize) -> Result<MemoryAddress> {
    take_order(cx);
    cx.take_type(&[PtxType::B64])?;
    let space = cx.take_state_space();
    let operand = cx.operands.get(operand).ok_or_else(|| unexpected("it needs an address"))?;
    cx.writable_address(space, operand)
}

fn init(cx: &mut LoweringContext) -> Result<()> {
    let barrier = barrier_address(cx, 0)?;
    let [_, count] = cx.expect_operands()?;
    let count = cx.read(count, PtxType::U32)?;
    let count = cx.resize(count, Type::B64);
    let pending_and_expected = cx.mul_imm(count, 1 + (1 << EXPECTED_SHIFT));
    let word = cx.add_imm(pending_and_expected, ZERO_TX_COUNT);
    cx.store(Access { space: barrier.space, order: Order::Relaxed }, barrier.address, &[word]);
    Ok(())
}

/// A barrier has no state outside its word, so there is nothing to release.
fn invalidate(cx: &mut LoweringContext) -> Result<()> {
    barrier_address(cx, 0)?;
    let [_] = cx.expect_operands()?;
    Ok(())
}

/// Whether later phases still wait for the threads that arrive.
#[derive(PartialEq)]
enum Arrival {
    Stay,
    Drop,
}

fn arrive(cx: &mut LoweringContext, arrival: Arrival) -> Result<()> {
    cx.take_flag("noComplete");
    let expects_tx = cx.take_flag("expect_tx");
    let barrier = barrier_address(cx, 1)?;
    let one = cx.b32(1);
    let (state, count, tx_bytes) = match cx.operands {
        [state, _] if !expects_tx => (state, one, None),
        [state, _, count] if !expects_tx => (state, cx.read(count, PtxType::U32)?, None),
        [state, _, bytes] => (state, one, Some(cx.read(bytes, PtxType::U32)?)),
        _ => return Err(unexpected("it has the wrong number of operands")),
    };
    let dropped = (arrival == Arrival::Drop).then_some(count);
    let old = MbarrierUpdate { arrivals: Some(count), dropped, tx_bytes }.apply(cx, barrier)?;
    cx.write(state, old)
}

/// The operands `[address], bytes`.
fn tx_operands(cx: &mut LoweringContext) -> Result<(MemoryAddress, Value)> {
    let barrier = barrier_address(cx, 0)?;
    let [_, bytes] = cx.expect_operands()?;
    Ok((barrier, cx.read(bytes, PtxType::U32)?))
}

fn expect_tx(cx: &mut LoweringContext) -> Result<()> {
    let (barrier, bytes) = tx_operands(cx)?;
    MbarrierUpdate { tx_bytes: Some(bytes), ..MbarrierUpdate::default() }.apply(cx, barrier)?;
    Ok(())
}

fn complete_tx(cx: &mut LoweringContext) -> Result<()> {
    let (barrier, bytes) = tx_operands(cx)?;
    complete_transaction(cx, barrier, bytes)
}

/// Tells the barrier that `bytes` of those that it expects have been copied.
pub(super) fn complete_transaction(cx: &mut LoweringContext, barrier: MemoryAddress, bytes: Value) -> Result<()> {
    MbarrierUpdate { tx_bytes: Some(cx.neg(bytes)), ..MbarrierUpdate::default() }.apply(cx, barrier)?;
    Ok(())
}

/// `try_wait` may give up at once, so it is the same as `test_wait` and its time limit is not needed.
fn test_wait(cx: &mut LoweringContext) -> Result<()> {
    let by_parity = cx.take_flag("parity");
    let barrier = barrier_address(cx, 1)?;
    let ([d, _, phase] | [d, _, phase, _]) = cx.operands else { return Err(unexpected("it takes 3 or 4 operands")) };
    // A word whose phase bit is that of the awaited phase.
    let awaited = if by_parity {
        let parity = cx.read(phase, PtxType::U32)?;
        let parity = cx.resize(parity, Type::B64);
        cx.mul_imm(parity, PHASE_BIT)
    } else {
        cx.read(phase, PtxType::B64)?
    };
    let word = cx.load(Access { space: barrier.space, order: Order::Acquire }, barrier.address, Type::B64);
    let differences = cx.xor(word, awaited);
    let phase_has_flipped = cx.compare_imm(Compare::GeU, differences, PHASE_BIT);
    cx.write(d, phase_has_flipped)
}

fn pending_count(cx: &mut LoweringContext) -> Result<()> {
    let ty = cx.take_type(&[PtxType::B64])?;
    let [d, state] = cx.expect_operands()?;
    let state = cx.read(state, ty)?;
    let count = cx.and_imm(state, COUNT_MASK);
    let count = cx.resize(count, Type::B32);
    cx.write(d, count)
}
