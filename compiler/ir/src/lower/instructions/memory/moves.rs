//! `mov`, and the instructions that compute addresses without touching memory.

use smallvec::smallvec;
use understudy_ptx::{Operand, TypeClass};

use super::modifiers::{ADDRESS_TYPES, DATA_TYPES, take_vector_length};
use crate::lower::context::LoweringContext;
use crate::lower::context::address::{StateSpace, narrow_address_error};
use crate::lower::error::{Result, unexpected};
use crate::lower::instructions::definition::{InstructionDef, pure};
use crate::lower::scope::Binding;
use crate::lower::types::{PtxType, ir_type};
use crate::{Value, Values};

pub(super) const INSTRUCTIONS: &[InstructionDef] = &[pure("mov", mov), pure("cvta", cvta), pure("isspacep", isspacep)];

/// Besides moving, `mov.b64 d, {a, b}` packs and `mov.b64 {d, e}, a` unpacks.
fn mov(cx: &mut LoweringContext) -> Result<()> {
    let length = take_vector_length(cx);
    let ty = cx.take_type(DATA_TYPES)?;
    let [d, a] = cx.expect_operands()?;
    if length > 1 {
        let values = cx.read_vector(a, ty, length)?;
        return cx.write_vector(d, ty, &values);
    }
    // One value, or the two halves of a `.b128`.
    let values: Values = match packed_elements(cx, a, ty)? {
        Some((element, count)) => {
            let elements = cx.read_vector(a, element, count)?;
            let elements_per_value = (ir_type(ty).bits() / element.bits()) as usize;
            elements.chunks(elements_per_value).map(|elements| cx.pack(elements, ir_type(ty))).collect()
        }
        None if ty == PtxType::B128 => cx.read_vector(a, ty, 1)?,
        None => smallvec![read_scalar(cx, a, ty)?],
    };
    match packed_elements(cx, d, ty)? {
        Some((element, _)) => {
            let elements: Values = values.iter().flat_map(|&value| cx.unpack(value, ir_type(element))).collect();
            cx.write_vector(d, element, &elements)
        }
        None if ty == PtxType::B128 => cx.write_vector(d, ty, &values),
        None => cx.write(d, values[0]),
    }
}

/// If `operand` is a vector that a `ty` is packed from or unpacked into: the type and number of its elements.
fn packed_elements<'a>(
    cx: &mut LoweringContext<'a, '_>,
    operand: &'a Operand<'a>,
    ty: PtxType,
) -> Result<Option<(PtxType, usize)>> {
    let count = match operand {
        Operand::Vector(elements) => elements.len(),
        Operand::Name(name) => match cx.look_up(name)? {
            Some(Binding::Register(register)) if register.ty != PtxType::B128 => register.parts.len(),
            _ => 1,
        },
        _ => 1,
    };
    if count == 1 {
        return Ok(None);
    }
    let fills_type = |element: &PtxType| element.bits() as usize * count == ty.bits() as usize;
    match [PtxType::B8, PtxType::B16, PtxType::B32, PtxType::B64].into_iter().find(fills_type) {
        Some(element) if ty.class() == TypeClass::Bits => Ok(Some((element, count))),
        _ => Err(unexpected(format!("a {ty} cannot be made of {count} parts"))),
    }
}

/// A register, a constant, or the address of a variable or function.
fn read_scalar<'a>(cx: &mut LoweringContext<'a, '_>, operand: &'a Operand<'a>, ty: PtxType) -> Result<Value> {
    if let Some((space, address)) = cx.variable_address(operand)? {
        return address_as(cx, space, address, ty);
    }
    if let Operand::Name(name) = operand
        && let Some(Binding::Function(function)) = cx.look_up(name)?
    {
        return Ok(cx.constant(ir_type(ty), function.pointer()));
    }
    cx.read(operand, ty)
}

/// An address in `space` as a `ty`, which must be wide enough for it.
fn address_as(cx: &mut LoweringContext, space: StateSpace, address: Value, ty: PtxType) -> Result<Value> {
    if ty.bits() < 64 && space.has_generic_addresses() {
        return Err(narrow_address_error());
    }
    Ok(cx.resize(address, ir_type(ty)))
}

fn cvta(cx: &mut LoweringContext) -> Result<()> {
    let is_from_generic = cx.take_flag("to");
    let space = cx.take_state_space();
    let ty = cx.take_type(ADDRESS_TYPES)?;
    let [d, a] = cx.expect_operands()?;
    if space == StateSpace::Generic {
        return Err(unexpected("it needs a state space"));
    }
    let result = if is_from_generic {
        let generic = cx.read(a, ty)?;
        let generic = address_as(cx, StateSpace::Generic, generic, ty)?;
        cx.convert_from_generic(space, generic)
    } else {
        let (space, address) = match cx.variable_address(a)? {
            Some(variable) => variable,
            None => (space, cx.read(a, ty)?),
        };
        let generic = cx.convert_to_generic(space, address);
        address_as(cx, StateSpace::Generic, generic, ty)?
    };
    cx.write(d, result)
}

fn isspacep(cx: &mut LoweringContext) -> Result<()> {
    // Only a kernel's parameters have generic addresses of their own.
    let space = if cx.take_flag("param") { StateSpace::KernelParameters } else { cx.take_state_space() };
    let [d, a] = cx.expect_operands()?;
    if space == StateSpace::Generic {
        return Err(unexpected("it needs a state space"));
    }
    let ty = cx.register_type(a)?.unwrap_or(PtxType::U64);
    let generic = cx.read(a, ty)?;
    let generic = address_as(cx, StateSpace::Generic, generic, ty)?;
    let is_in_space = cx.is_in_space(space, generic);
    cx.write(d, is_in_space)
}
