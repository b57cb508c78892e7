//! `mov`, and the instructions that compute addresses without touching memory.

use understudy_ptx::{Kind, Operand};

use super::address::Window;
use crate::lower::operand::immediate;
use crate::lower::scope::Binding;
use crate::lower::{Context, Result, Row, Ty, invalid, unsupported, width};
use crate::{Binary, Op, Type, Value, Values};

pub(super) const ROWS: &[Row] = &[
    Row::pure("mov", mov),
    Row::pure("cvta", cvta),
    Row::pure("isspacep", isspacep),
    Row::effect("alloca", alloca),
    Row::effect("stacksave", stacksave),
    Row::effect("stackrestore", stackrestore),
];

/// The types that `mov`, `ld` and `st` carry.
pub(super) const DATA: &[Ty] = {
    use Ty::*;
    &[B8, B16, B32, B64, B128, U8, U16, U32, U64, S8, S16, S32, S64, F32, F64, Pred]
};
const ADDRESSES: &[Ty] = &[Ty::U32, Ty::U64];

/// Takes `.v2`, `.v4` or `.v8`.
pub(super) fn lanes(cx: &mut Context) -> usize {
    cx.choice(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
}

fn mov(cx: &mut Context) -> Result<()> {
    let (lanes, ty) = (lanes(cx), cx.next_type(DATA)?);
    let [d, a] = cx.operands()?;
    if lanes > 1 {
        let values = cx.read_vector(a, ty, lanes)?;
        return cx.write_vector(d, ty, &values);
    }
    let values = match parts(cx, a, ty)? {
        Some((part, count)) => {
            let parts = cx.read_vector(a, part, count)?;
            parts.chunks((width(ty).bits() / part.bits()) as usize).map(|parts| cx.pack(parts, width(ty))).collect()
        }
        None if ty == Ty::B128 => cx.read_vector(a, ty, 1)?,
        None => Values::from_slice(&[scalar(cx, a, ty)?]),
    };
    match parts(cx, d, ty)? {
        Some((part, _)) => {
            let parts: Values = values.iter().flat_map(|&value| cx.unpack(value, width(part))).collect();
            cx.write_vector(d, part, &parts)
        }
        None if ty == Ty::B128 => cx.write_vector(d, ty, &values),
        None => cx.write(d, values[0]),
    }
}

/// For an operand that a `ty` is packed from or unpacked into: the type and number of its parts.
fn parts<'a>(cx: &mut Context<'a, '_>, operand: &'a Operand<'a>, ty: Ty) -> Result<Option<(Ty, usize)>> {
    let count = match operand {
        Operand::Vector(elements) => elements.len(),
        Operand::Name(name) => match cx.find(name)? {
            Some(Binding::Register(register)) if register.ty != Ty::B128 => register.parts.len(),
            _ => 1,
        },
        _ => 1,
    };
    if count == 1 {
        return Ok(None);
    }
    let part =
        [Ty::B8, Ty::B16, Ty::B32, Ty::B64].into_iter().find(|part| part.bits() as usize * count == ty.bits() as usize);
    let part = part.filter(|_| ty.kind() == Kind::Bits);
    Ok(Some((part.ok_or_else(|| invalid(format!("a {ty} cannot be made of {count} parts")))?, count)))
}

/// A register, a constant, or the address of a variable or function.
fn scalar<'a>(cx: &mut Context<'a, '_>, operand: &'a Operand<'a>, ty: Ty) -> Result<Value> {
    if let Some((window, address)) = cx.variable_address(operand)? {
        return narrowed(cx, window, address, ty);
    }
    if let Operand::Name(name) = operand
        && let Some(Binding::Function(function)) = cx.find(name)?
    {
        return Ok(cx.constant(width(ty), function.pointer()));
    }
    cx.read(operand, ty)
}

fn narrowed(cx: &mut Context, window: Window, address: Value, ty: Ty) -> Result<Value> {
    if ty.bits() < 64 && matches!(window, Window::Generic | Window::Global | Window::Const) {
        return Err(unsupported("a 32-bit address of global or constant memory"));
    }
    Ok(cx.resize(address, width(ty)))
}

fn cvta(cx: &mut Context) -> Result<()> {
    let (to_window, window, ty) = (cx.flag("to"), cx.window(), cx.next_type(ADDRESSES)?);
    let [d, a] = cx.operands()?;
    if window == Window::Generic {
        return Err(invalid("it needs a state space"));
    }
    let result = if to_window {
        let generic = cx.read(a, ty)?;
        let generic = narrowed(cx, Window::Generic, generic, ty)?;
        cx.window_base(window).map_or(generic, |base| cx.sub(generic, base))
    } else {
        let (window, address) = match cx.variable_address(a)? {
            Some(found) => found,
            None => (window, cx.read(a, ty)?),
        };
        let generic = cx.generic_address(window, address);
        narrowed(cx, Window::Generic, generic, ty)?
    };
    cx.write(d, result)
}

fn isspacep(cx: &mut Context) -> Result<()> {
    // Only a kernel's parameters have generic addresses of their own.
    let window = if cx.flag("param") { Window::KernelParameters } else { cx.window() };
    let [d, a] = cx.operands()?;
    if window == Window::Generic {
        return Err(invalid("it needs a state space"));
    }
    let ty = cx.register_type(a)?.unwrap_or(Ty::U64);
    let address = cx.read(a, ty)?;
    let address = narrowed(cx, Window::Generic, address, ty)?;
    let holds = cx.window_holds(window, address);
    cx.write(d, holds)
}

fn alloca(cx: &mut Context) -> Result<()> {
    cx.flag("local");
    let ty = cx.next_type(ADDRESSES)?;
    let (d, size, align) = match cx.operands {
        [d, size] => (d, size, 8),
        [d, size, align] => (d, size, immediate(align)?.max(8)),
        _ => return Err(invalid("it takes 2 or 3 operands")),
    };
    if !align.is_power_of_two() || align > 1 << 23 {
        return Err(invalid("its alignment must be a power of two, up to 2^23"));
    }
    // Any size that could wrap the sum round overflows the stack as well when it is clamped.
    let size = cx.read(size, ty)?;
    let size = cx.binary_imm(Binary::MinU, size, 1 << 30);
    let size = cx.resize(size, Type::B32);
    let top = cx.value(Op::StackTop, &[], Type::B32);
    let start = round_up(cx, top, align);
    let end = cx.add(start, size);
    let end = round_up(cx, end, 16);
    cx.emit(Op::SetStackTop, &[end], &[]);
    let start = cx.resize(start, width(ty));
    cx.write(d, start)
}

fn round_up(cx: &mut Context, value: Value, align: u64) -> Value {
    let raised = cx.add_imm(value, align - 1);
    cx.and_imm(raised, !(align - 1))
}

fn stacksave(cx: &mut Context) -> Result<()> {
    let (ty, [d]) = (cx.next_type(ADDRESSES)?, cx.operands()?);
    let top = cx.value(Op::StackTop, &[], Type::B32);
    let top = cx.resize(top, width(ty));
    cx.write(d, top)
}

fn stackrestore(cx: &mut Context) -> Result<()> {
    let (ty, [a]) = (cx.next_type(ADDRESSES)?, cx.operands()?);
    let top = cx.read(a, ty)?;
    let top = cx.resize(top, Type::B32);
    cx.emit(Op::SetStackTop, &[top], &[]);
    Ok(())
}
