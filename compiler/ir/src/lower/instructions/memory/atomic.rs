//! `atom` and `red`.
//!
//! PTX makes packed and vector forms atomic element by element only, so each element is one IR atomic.

use understudy_ptx::Operand;

use super::modifiers::{ignore_cache_hints, take_order, take_vector_length};
use crate::legalise::{Compound, Format};
use crate::lower::context::LoweringContext;
use crate::lower::context::address::{MemoryAddress, StateSpace};
use crate::lower::error::{Result, unexpected};
use crate::lower::instructions::definition::{InstructionDef, effectful};
use crate::lower::types::{PtxType, ir_type};
use crate::{Access, Atomic, Compare, Float, FloatMode, Intrinsic, Op, Order, Space, Type, Value, Values};

pub(super) const INSTRUCTIONS: &[InstructionDef] = &[effectful("atom", atom), effectful("red", red)];

/// The operation as PTX names it. What it means depends on the type too.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PtxAtomicOp {
    And,
    Or,
    Xor,
    Cas,
    Exch,
    Add,
    Inc,
    Dec,
    Min,
    Max,
}

const OPERATIONS: &[(&str, PtxAtomicOp)] = {
    use PtxAtomicOp::*;
    &[
        ("and", And),
        ("or", Or),
        ("xor", Xor),
        ("cas", Cas),
        ("exch", Exch),
        ("add", Add),
        ("inc", Inc),
        ("dec", Dec),
        ("min", Min),
        ("max", Max),
    ]
};

/// How one element is updated.
#[derive(Clone, Copy)]
enum AtomicLowering {
    Native(Atomic),
    /// A floating-point sum, whose rounding and NaNs depend on the memory that it is in.
    FloatAdd,
    /// A 16-bit operation that the IR has no atomic for.
    CompareSwapLoop(Float, Format),
}

fn atom(cx: &mut LoweringContext) -> Result<()> {
    ignore_cache_hints(cx);
    let [d, rest @ ..] = cx.operands else { return Err(unexpected("it needs operands")) };
    let (ty, old_values) = read_modify_write(cx, rest)?;
    cx.write_vector(d, ty, &old_values)
}

fn red(cx: &mut LoweringContext) -> Result<()> {
    ignore_cache_hints(cx);
    read_modify_write(cx, cx.operands)?;
    Ok(())
}

/// Applies the operation to `[address], value` or `[address], expected, value`. Gives its type and the old values.
fn read_modify_write<'a>(cx: &mut LoweringContext<'a, '_>, operands: &'a [Operand<'a>]) -> Result<(PtxType, Values)> {
    let order = take_order(cx).unwrap_or(Order::Relaxed).max(Order::Relaxed);
    let state_space = cx.take_state_space();
    let operation = cx.require_choice(OPERATIONS)?;
    let length = take_vector_length(cx);
    cx.take_flag("noftz");
    let ty = cx.take_modifier(PtxType::from_name).ok_or_else(|| unexpected("it needs a type"))?;
    let (address, expected, value) = match operands {
        [address, value] if operation != PtxAtomicOp::Cas => (address, None, value),
        [address, expected, value] if operation == PtxAtomicOp::Cas => (address, Some(expected), value),
        _ => return Err(unexpected("it has the wrong number of operands")),
    };
    let values = cx.read_vector(value, ty, length)?;
    let target = cx.writable_address(state_space, address)?;
    if ty == PtxType::B128 && length == 1 && matches!(operation, PtxAtomicOp::Cas | PtxAtomicOp::Exch) {
        return Ok((ty, swap_128(cx, target, &values, expected)?));
    }

    let lowering = AtomicLowering::choose(operation, ty)?;
    let expected = expected.map(|expected| cx.read(expected, ty)).transpose()?;
    let element_type = if matches!(ty, PtxType::F16x2 | PtxType::BF16x2) { Type::B16 } else { ir_type(ty) };
    let access = Access { space: target.space, order };
    let mut address = target.address;
    let mut old_values = Values::new();
    for value in values {
        let mut old_elements = Values::new();
        for element in cx.unpack(value, element_type) {
            old_elements.push(match (lowering, expected) {
                (AtomicLowering::Native(atomic), Some(expected)) => {
                    cx.value(Op::Atomic(atomic, access), &[address, expected, element], element_type)
                }
                (AtomicLowering::Native(atomic), None) => {
                    cx.value(Op::Atomic(atomic, access), &[address, element], element_type)
                }
                (AtomicLowering::FloatAdd, _) => float_add(cx, access, address, element)?,
                (AtomicLowering::CompareSwapLoop(op, format), _) => {
                    compare_swap_loop(cx, Compound::Narrow(op, format, FloatMode::PLAIN), access, address, element)?
                }
            });
            address = cx.add_imm(address, element_type.bytes().into());
        }
        old_values.push(cx.pack(&old_elements, ir_type(ty)));
    }
    Ok((ty, old_values))
}

impl AtomicLowering {
    fn choose(operation: PtxAtomicOp, ty: PtxType) -> Result<AtomicLowering> {
        use {AtomicLowering::*, PtxAtomicOp::*, PtxType::*};
        Ok(match (operation, ty) {
            (And, B32 | B64) => Native(Atomic::And),
            (Or, B32 | B64) => Native(Atomic::Or),
            (Xor, B32 | B64) => Native(Atomic::Xor),
            (Cas, B16 | B32 | B64) => Native(Atomic::CompareSwap),
            (Exch, B32 | B64) => Native(Atomic::Swap),
            (Add, U32 | S32 | U64) => Native(Atomic::Add),
            (Add, F16 | F16x2) => Native(Atomic::AddFloat),
            (Add, BF16 | BF16x2) => CompareSwapLoop(Float::Add, Format::BF16),
            (Add, F32 | F64) => FloatAdd,
            (Inc, U32) => Native(Atomic::Increment),
            (Dec, U32) => Native(Atomic::Decrement),
            (Min, U32 | U64) => Native(Atomic::MinU),
            (Min, S32 | S64) => Native(Atomic::MinS),
            (Min, F16 | F16x2) => CompareSwapLoop(Float::Min, Format::F16),
            (Min, BF16 | BF16x2) => CompareSwapLoop(Float::Min, Format::BF16),
            (Max, U32 | U64) => Native(Atomic::MaxU),
            (Max, S32 | S64) => Native(Atomic::MaxS),
            (Max, F16 | F16x2) => CompareSwapLoop(Float::Max, Format::F16),
            (Max, BF16 | BF16x2) => CompareSwapLoop(Float::Max, Format::BF16),
            _ => return Err(unexpected(format!("its operation does not apply to {ty}"))),
        })
    }
}

/// `.exch.b128`, or `.cas.b128` if there is an `expected` operand.
fn swap_128<'a>(
    cx: &mut LoweringContext<'a, '_>,
    target: MemoryAddress,
    new: &[Value],
    expected: Option<&'a Operand<'a>>,
) -> Result<Values> {
    let space = if target.space == Space::Shared { StateSpace::Shared } else { StateSpace::Generic };
    let mut args = Values::new();
    args.push(cx.convert_to_generic(space, target.address));
    args.extend_from_slice(new);
    if let Some(expected) = expected {
        args.extend(cx.read_vector(expected, PtxType::B128, 1)?);
    }
    Ok(cx.emit(Op::Intrinsic(Intrinsic::AtomicSwap128), &args, &[Type::B64; 2]))
}

/// Computes the new value and swaps it in, until no other thread has come between.
fn compare_swap_loop(
    cx: &mut LoweringContext,
    operation: Compound,
    access: Access,
    address: Value,
    value: Value,
) -> Result<Value> {
    let old = cx.new_variable(Type::B16);
    cx.emit_do_while(|cx| {
        let expected = cx.load(Access { order: Order::Relaxed, ..access }, address, Type::B16);
        let new = cx.value(Op::Compound(operation), &[expected, value], Type::B16);
        let found = cx.value(Op::Atomic(Atomic::CompareSwap, access), &[address, expected, new], Type::B16);
        cx.set(old, found);
        Ok(cx.compare(Compare::Ne, found, expected))
    })?;
    Ok(cx.get(old))
}

/// A GPU's global memory has an adder of its own, while sums in shared memory are ordinary arithmetic. So a generic
/// address is tested for where it points.
fn float_add(cx: &mut LoweringContext, access: Access, address: Value, value: Value) -> Result<Value> {
    let ty = cx.ty(value);
    let add = |cx: &mut LoweringContext, atomic| cx.value(Op::Atomic(atomic, access), &[address, value], ty);
    Ok(match access.space {
        Space::Shared => add(cx, Atomic::AddFloat),
        Space::Generic => {
            let old = cx.new_variable(ty);
            let is_shared = cx.is_in_space(StateSpace::Shared, address);
            let is_global = cx.not(is_shared);
            for (condition, atomic) in [(is_shared, Atomic::AddFloat), (is_global, Atomic::AddFloatFlush)] {
                cx.emit_if(condition, |cx| {
                    let found = add(cx, atomic);
                    cx.set(old, found);
                    Ok(())
                })?;
            }
            cx.get(old)
        }
        _ => add(cx, Atomic::AddFloatFlush),
    })
}
