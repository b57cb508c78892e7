//! `mbarrier`: a barrier that is a word of shared memory.
//!
//! The word's layout is ours to choose. Every change is one atomic addition to its fields, and whoever brings the
//! counts to zero starts the next phase with a second. Nothing can come between the two, because PTX lets no thread
//! touch a phase before it has seen the one before complete. Waiting is a load, which the scheduler treats as polling.

use crate::lower::{Context, Result, Row, Ty, invalid};
use crate::{Access, Atomic, Compare, Op, Order, Space, Type, Value};

pub(super) const ROWS: &[Row] = &[
    Row::effect("mbarrier.init", init),
    Row::effect("mbarrier.inval", invalidate),
    Row::effect("mbarrier.arrive", |cx| arrive(cx, false)),
    Row::effect("mbarrier.arrive_drop", |cx| arrive(cx, true)),
    Row::effect("mbarrier.expect_tx", |cx| transactions(cx, false)),
    Row::effect("mbarrier.complete_tx", |cx| transactions(cx, true)),
    Row::effect("mbarrier.test_wait", test),
    Row::effect("mbarrier.try_wait", test),
    Row::pure("mbarrier.pending_count", pending_count),
];

/// The lowest field counts the arrivals still awaited. This masks it, and the next field once shifted down.
const COUNT: u64 = (1 << 20) - 1;
/// The arrivals that each phase awaits.
const EXPECTED_SHIFT: u64 = 20;
/// The bytes still awaited. They may be fewer than none, so the field is biased.
const BYTES_SHIFT: u64 = 40;
const NO_BYTES: u64 = 1 << 61;
const PHASE: u64 = 1 << 63;

/// `B32` amounts.
#[derive(Clone, Copy, Default)]
pub(super) struct Change {
    pub arrivals: Option<Value>,
    /// Arrivals that later phases no longer await.
    pub dropped: Option<Value>,
    /// Signed: more bytes to await.
    pub bytes: Option<Value>,
}

/// Applies `change`, and gives the word as it was before.
pub(super) fn update(cx: &mut Context, (space, address): (Space, Value), change: Change) -> Result<Value> {
    let add = Op::Atomic(Atomic::Add, Access { space, order: Order::AcquireRelease });
    let fields = [(change.arrivals, -1i64), (change.dropped, -1 << EXPECTED_SHIFT), (change.bytes, 1 << BYTES_SHIFT)];
    let mut delta = cx.constant(Type::B64, 0);
    for (amount, unit) in fields {
        if let Some(amount) = amount {
            let amount = cx.resize_signed(amount, Type::B64);
            let field = cx.mul_imm(amount, unit as u64);
            delta = cx.add(delta, field);
        }
    }
    let old = cx.value(add, &[address, delta], Type::B64);
    let new = cx.add(old, delta);
    let awaited = cx.and_imm(new, !(PHASE | COUNT << EXPECTED_SHIFT));
    let (nothing_left, changed) =
        (cx.compare_imm(Compare::Eq, awaited, NO_BYTES), cx.compare_imm(Compare::Ne, delta, 0));
    let completes = cx.and(nothing_left, changed);
    cx.only_if(completes, |cx| {
        let expected = cx.shr_u_imm(new, EXPECTED_SHIFT);
        let expected = cx.and_imm(expected, COUNT);
        let next_phase = cx.or_imm(expected, PHASE);
        cx.value(add, &[address, next_phase], Type::B64);
        Ok(())
    })?;
    Ok(old)
}

/// Takes the modifiers that all forms share, and reads the address in operand number `at`.
fn barrier(cx: &mut Context, at: usize) -> Result<(Space, Value)> {
    cx.order();
    cx.next_type(&[Ty::B64])?;
    let window = cx.window();
    cx.writable_address(window, cx.operands.get(at).ok_or_else(|| invalid("it needs an address"))?)
}

fn init(cx: &mut Context) -> Result<()> {
    let ((space, address), [_, count]) = (barrier(cx, 0)?, cx.operands()?);
    let count = cx.read(count, Ty::U32)?;
    let count = cx.resize(count, Type::B64);
    let counts = cx.mul_imm(count, 1 + (1 << EXPECTED_SHIFT));
    let word = cx.add_imm(counts, NO_BYTES);
    cx.store(Access { space, order: Order::Relaxed }, address, &[word]);
    Ok(())
}

/// The word has no life outside memory, so there is nothing to release.
fn invalidate(cx: &mut Context) -> Result<()> {
    barrier(cx, 0).and_then(|_| cx.operands().map(|[_]| ()))
}

fn arrive(cx: &mut Context, drops: bool) -> Result<()> {
    cx.flag("noComplete");
    let (expects, barrier, one) = (cx.flag("expect_tx"), barrier(cx, 1)?, cx.b32(1));
    let (state, arrivals, bytes) = match cx.operands {
        [state, _] if !expects => (state, one, None),
        [state, _, count] if !expects => (state, cx.read(count, Ty::U32)?, None),
        [state, _, bytes] => (state, one, Some(cx.read(bytes, Ty::U32)?)),
        _ => return Err(invalid("it has the wrong number of operands")),
    };
    let old = update(cx, barrier, Change { arrivals: Some(arrivals), dropped: drops.then_some(arrivals), bytes })?;
    cx.write(state, old)
}

fn transactions(cx: &mut Context, complete: bool) -> Result<()> {
    let (barrier, [_, bytes]) = (barrier(cx, 0)?, cx.operands()?);
    let bytes = cx.read(bytes, Ty::U32)?;
    let bytes = Some(if complete { cx.neg(bytes) } else { bytes });
    update(cx, barrier, Change { bytes, ..Change::default() }).map(drop)
}

/// `try_wait` may give up at once, so it is the same as `test_wait` and its time limit is not needed.
fn test(cx: &mut Context) -> Result<()> {
    let (by_parity, (space, address)) = (cx.flag("parity"), barrier(cx, 1)?);
    let ([d, _, phase] | [d, _, phase, _]) = cx.operands else { return Err(invalid("it takes 3 or 4 operands")) };
    let awaited = if by_parity {
        let parity = cx.read(phase, Ty::U32)?;
        let parity = cx.resize(parity, Type::B64);
        cx.mul_imm(parity, PHASE)
    } else {
        cx.read(phase, Ty::B64)?
    };
    let word = cx.load(Access { space, order: Order::Acquire }, address, Type::B64);
    let differences = cx.xor(word, awaited);
    let is_over = cx.compare_imm(Compare::GeU, differences, PHASE);
    cx.write(d, is_over)
}

fn pending_count(cx: &mut Context) -> Result<()> {
    let (ty, [d, state]) = (cx.next_type(&[Ty::B64])?, cx.operands()?);
    let state = cx.read(state, ty)?;
    let count = cx.and_imm(state, COUNT);
    let count = cx.resize(count, Type::B32);
    cx.write(d, count)
}
