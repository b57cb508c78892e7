//! The rules for operands in square brackets: addresses, textures, surfaces and tensor maps.

use super::scalar::{OperandChecker, is_integer_or_bits};
use super::scope::{NameScopes, Named, Origin};
use crate::ast::{Instruction, Operand};
use crate::declarations::Variable;
use crate::isa::Requirement;
use crate::types::{Space, Type, TypeClass};

/// The instructions in which a global or generic address of 32 bits makes `ptxas` refuse the module as a 32-bit one.
const WITH_64_BIT_ADDRESSES: &[&str] =
    &["ld", "ldu", "st", "atom", "red", "prefetch", "prefetchu", "discard", "applypriority", "mbarrier"];

/// Checks `[base+offset]` or `array[index]`. `space` is `None` for generic addressing.
pub(super) fn check<'a>(
    names: &NameScopes<'a>,
    instruction: &Instruction<'a>,
    operand: &Operand<'a>,
    space: Option<Space>,
) -> Result<(), String> {
    match operand {
        Operand::Address(parts) if parts.len() == 1 => check_base(names, instruction, &parts[0], space),
        Operand::Element(name, index) => {
            if let Operand::Name(index) | Operand::Offset(index, _) = **index {
                names.look_up(index)?;
            }
            match names.look_up(name)? {
                Named::Variable(variable, origin) if variable.is_array => {
                    check_variable(instruction, variable, origin, space)
                }
                _ => Err(format!("`{name}` is not an array")),
            }
        }
        _ => Err("an address must be written `[base+offset]`".to_owned()),
    }
}

fn check_base<'a>(
    names: &NameScopes<'a>,
    instruction: &Instruction<'a>,
    base: &Operand<'a>,
    space: Option<Space>,
) -> Result<(), String> {
    let name = match base {
        Operand::Name(name) | Operand::Offset(name, _) => name,
        Operand::Constant(constant) if constant.integer().is_some() && space == Some(Space::Local) => return Ok(()),
        Operand::Constant(_) => return Err("only a .local address can be a constant".to_owned()),
        _ => return Err("an address must be written `[base+offset]`".to_owned()),
    };
    let &Variable { ty, vector_length, .. } = match names.look_up(name)? {
        Named::Variable(variable, _) if variable.space == Space::Reg => variable,
        Named::Variable(variable, origin) => return check_variable(instruction, variable, origin, space),
        Named::Special(register) if register.vector_length == 1 && instruction.opcode != "mbarrier" => return Ok(()),
        _ => return Err(format!("`{name}` is neither a register nor a variable")),
    };
    let needs_64_bits = matches!(space, None | Some(Space::Global))
        && WITH_64_BIT_ADDRESSES.contains(&instruction.opcode)
        && !instruction.modifiers.contains(&"async");
    if vector_length > 1 || !is_integer_or_bits(ty) || ty == Type::B128 || (needs_64_bits && ty.bits() == 32) {
        return Err(format!("`{name}` is declared {ty} and cannot hold this address"));
    }
    Ok(())
}

fn check_variable(
    instruction: &Instruction<'_>,
    variable: &Variable,
    origin: Origin,
    space: Option<Space>,
) -> Result<(), String> {
    let name = &variable.name;
    let is_reachable = match space {
        Some(space) => space == variable.space,
        None if instruction.opcode == "mbarrier" => variable.space == Space::Shared,
        None => matches!(variable.space, Space::Global | Space::Shared | Space::Local),
    };
    if !is_reachable || variable.ty.class() == TypeClass::Opaque {
        return Err("the variable is in another state space".to_owned());
    }
    match (variable.space, origin, instruction.opcode) {
        (Space::Param, Origin::Parameter, "st") => Err(format!("the parameter `{name}` cannot be written")),
        (Space::Param, Origin::Result, "ld") => Err(format!("the result `{name}` cannot be read")),
        (Space::Param, Origin::Body, _) if instruction.guard.is_some() => {
            Err(format!("`{name}` is for a call, so an access to it cannot have a guard"))
        }
        _ => Ok(()),
    }
}

/// Checks `[handle]`, `[handle, coordinates]` or `[texture, sampler, coordinates]`.
pub(super) fn check_image<'a>(checker: &OperandChecker<'_, 'a>, operand: &Operand<'a>, ty: Type) -> Result<(), String> {
    let names = checker.names;
    let parts = if let Operand::Address(parts) = operand { &parts[..] } else { &[] };
    let has_coordinates = checker.length() != Some(0);
    let has_sampler = ty == Type::TexRef && has_coordinates && names.has_separate_samplers();
    match parts {
        [handle] if !has_coordinates => check_handle(names, handle, ty),
        [handle, coordinates] if has_coordinates && !has_sampler => {
            check_handle(names, handle, ty)?;
            checker.value(coordinates)
        }
        [texture, sampler, coordinates] if ty == Type::TexRef && has_coordinates => {
            check_handle(names, texture, ty)?;
            check_handle(names, sampler, Type::SamplerRef)?;
            checker.value(coordinates)
        }
        _ if has_sampler => Err("it must be written `[texture, sampler, coordinates]`".to_owned()),
        _ if has_coordinates => Err("it must be written `[handle, coordinates]`".to_owned()),
        _ => Err("it must be written `[handle]`".to_owned()),
    }
}

fn check_handle(names: &NameScopes<'_>, handle: &Operand<'_>, ty: Type) -> Result<(), String> {
    if let Operand::Name(name) | Operand::Offset(name, _) = handle
        && let Named::Variable(variable, _) = names.look_up(name)?
    {
        let is_register = variable.space == Space::Reg && is_integer_or_bits(variable.ty) && variable.ty.bits() == 64;
        if is_register {
            return Requirement::new("3.1").check(names.isa, "a handle in a register");
        }
        if variable.ty == ty {
            return Ok(());
        }
    }
    Err(format!("a texture or surface must be a global variable of type {ty}, or a 64-bit register"))
}

/// Checks `[address, coordinates]`.
pub(super) fn check_tensor_map<'a>(
    checker: &OperandChecker<'_, 'a>,
    instruction: &Instruction<'a>,
    operand: &Operand<'a>,
) -> Result<(), String> {
    match operand {
        Operand::Address(parts) if parts.len() == 2 => {
            check_base(checker.names, instruction, &parts[0], None)?;
            checker.value(&parts[1])
        }
        _ => Err("it must be written `[tensor map, coordinates]`".to_owned()),
    }
}
