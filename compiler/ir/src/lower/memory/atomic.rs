//! `atom` and `red`.
//!
//! PTX makes packed and vector forms atomic element by element only, so each element is one IR atomic.

use understudy_ptx::Operand;

use super::address::Window;
use super::moves::lanes;
use crate::expand::{Compound, Format};
use crate::lower::{Context, Result, Row, Ty, invalid, width};
use crate::{Access, Atomic, Compare, Float, FloatMode, Intrinsic, Op, Order, Space, Type, Value, Values};

pub(super) const ROWS: &[Row] = &[Row::effect("atom", atom), Row::effect("red", red)];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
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

const OPERATIONS: &[(&str, Operation)] = {
    use Operation::*;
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

fn atom(cx: &mut Context) -> Result<()> {
    cx.cache_hints();
    let [d, rest @ ..] = cx.operands else { return Err(invalid("it needs operands")) };
    let (ty, old) = update(cx, rest)?;
    cx.write_vector(d, ty, &old)
}

fn red(cx: &mut Context) -> Result<()> {
    cx.cache_hints();
    update(cx, cx.operands).map(drop)
}

/// Applies the operation to `[address], value` or `[address], expected, value`, and gives the old values.
fn update<'a>(cx: &mut Context<'a, '_>, operands: &'a [Operand<'a>]) -> Result<(Ty, Values)> {
    let order = cx.order().unwrap_or(Order::Relaxed).max(Order::Relaxed);
    let (window, operation, lanes) = (cx.window(), cx.required(OPERATIONS)?, lanes(cx));
    cx.flag("noftz");
    let ty = cx.take(Ty::from_name).ok_or_else(|| invalid("it needs a type"))?;
    let (address, expected, value) = match (operands, operation == Operation::Cas) {
        ([address, value], false) => (address, None, value),
        ([address, expected, value], true) => (address, Some(expected), value),
        _ => return Err(invalid("it has the wrong number of operands")),
    };
    let values = cx.read_vector(value, ty, lanes)?;
    let (space, mut address) = cx.writable_address(window, address)?;
    if ty == Ty::B128 && lanes == 1 && matches!(operation, Operation::Cas | Operation::Exch) {
        let generic =
            cx.generic_address(if space == Space::Shared { Window::Shared } else { Window::Generic }, address);
        let expected = expected.map(|expected| cx.read_vector(expected, ty, 1)).transpose()?;
        let args: Values = [generic].into_iter().chain(values).chain(expected.into_iter().flatten()).collect();
        return Ok((ty, cx.emit(Op::Intrinsic(Intrinsic::AtomicSwap128), &args, &[Type::B64; 2])));
    }
    let (atomic, expected) = (choose(operation, ty)?, expected.map(|expected| cx.read(expected, ty)).transpose()?);
    let element = if matches!(ty, Ty::F16x2 | Ty::BF16x2) { Type::B16 } else { width(ty) };
    let mut old = Values::new();
    for value in values {
        let mut parts = cx.unpack(value, element);
        for part in &mut parts {
            let args: Values = [address].into_iter().chain(expected).chain([*part]).collect();
            let access = Access { space, order };
            *part = match atomic {
                Method::Primitive(atomic) => emit(cx, atomic, access, &args)?,
                Method::Narrow(float, format) => {
                    retry(cx, Compound::Narrow(float, format, FloatMode::PLAIN), access, address, *part)?
                }
            };
            address = cx.add_imm(address, element.bytes().into());
        }
        old.push(cx.pack(&parts, width(ty)));
    }
    Ok((ty, old))
}

#[derive(Clone, Copy)]
enum Method {
    Primitive(Atomic),
    /// A 16-bit operation that the IR has no atomic for.
    Narrow(Float, Format),
}

fn choose(operation: Operation, ty: Ty) -> Result<Method> {
    use Operation::*;
    let format = if matches!(ty, Ty::BF16 | Ty::BF16x2) { Format::BF16 } else { Format::F16 };
    Ok(Method::Primitive(match (operation, ty) {
        (And, Ty::B32 | Ty::B64) => Atomic::And,
        (Or, Ty::B32 | Ty::B64) => Atomic::Or,
        (Xor, Ty::B32 | Ty::B64) => Atomic::Xor,
        (Cas, Ty::B16 | Ty::B32 | Ty::B64) => Atomic::CompareSwap,
        (Exch, Ty::B32 | Ty::B64) => Atomic::Swap,
        (Add, Ty::U32 | Ty::S32 | Ty::U64) => Atomic::Add,
        (Add, Ty::F16 | Ty::F16x2) => Atomic::AddFloat,
        (Add, Ty::F32 | Ty::F64) => Atomic::AddFloatFlush,
        (Inc, Ty::U32) => Atomic::Increment,
        (Dec, Ty::U32) => Atomic::Decrement,
        (Min, Ty::U32 | Ty::U64) => Atomic::MinU,
        (Min, Ty::S32 | Ty::S64) => Atomic::MinS,
        (Max, Ty::U32 | Ty::U64) => Atomic::MaxU,
        (Max, Ty::S32 | Ty::S64) => Atomic::MaxS,
        (Add, Ty::BF16 | Ty::BF16x2) => return Ok(Method::Narrow(Float::Add, format)),
        (Min, Ty::F16 | Ty::F16x2 | Ty::BF16 | Ty::BF16x2) => return Ok(Method::Narrow(Float::Min, format)),
        (Max, Ty::F16 | Ty::F16x2 | Ty::BF16 | Ty::BF16x2) => return Ok(Method::Narrow(Float::Max, format)),
        _ => return Err(invalid(format!("its operation does not apply to {ty}"))),
    }))
}

/// Computes the new value and swaps it in, until no other thread has come between.
fn retry(cx: &mut Context, operation: Compound, access: Access, address: Value, value: Value) -> Result<Value> {
    let old = cx.new_variable(Type::B16);
    cx.repeat_while(|cx| {
        let expected = cx.load(Access { order: Order::Relaxed, ..access }, address, Type::B16);
        let new = cx.value(Op::Compound(operation), &[expected, value], Type::B16);
        let found = cx.value(Op::Atomic(Atomic::CompareSwap, access), &[address, expected, new], Type::B16);
        cx.set(old, found);
        Ok(cx.compare(Compare::Ne, found, expected))
    })?;
    Ok(cx.get(old))
}

/// Global memory has an adder of its own, and sums in shared memory are ordinary arithmetic.
fn emit(cx: &mut Context, atomic: Atomic, access: Access, args: &[Value]) -> Result<Value> {
    let ty = cx.ty(args[1]);
    let apply = |cx: &mut Context, atomic| cx.value(Op::Atomic(atomic, access), args, ty);
    Ok(match (atomic, access.space) {
        (Atomic::AddFloatFlush, Space::Shared) => apply(cx, Atomic::AddFloat),
        (Atomic::AddFloatFlush, Space::Generic) => {
            let (old, shared) = (cx.new_variable(ty), cx.window_holds(Window::Shared, args[0]));
            let global = cx.not(shared);
            for (condition, atomic) in [(shared, Atomic::AddFloat), (global, atomic)] {
                cx.only_if(condition, |cx| {
                    let value = apply(cx, atomic);
                    cx.set(old, value);
                    Ok(())
                })?;
            }
            cx.get(old)
        }
        _ => apply(cx, atomic),
    })
}
