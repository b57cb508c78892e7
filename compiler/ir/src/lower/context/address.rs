//! State spaces, the addresses of variables, and `[...]` operands.
//!
//! A global or constant address is also a generic one. Shared memory, local memory and the kernel's parameters are each
//! a *window* of the generic address space: an address in one is a `B32` offset, and `cvta` adds the window's base.

use std::rc::Rc;

use understudy_ptx::{Operand, Space as PtxSpace};

use super::LoweringContext;
use crate::lower::calling_convention::SplitParameter;
use crate::lower::error::{Failure, Result, unexpected, unsupported};
use crate::lower::link::Parameter;
use crate::lower::scope::{Binding, VariableStorage};
use crate::lower::types::PtxType;
use crate::{Compare, Op, Space, Special, Type, Value};

/// What an instruction's state space means in the function at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::lower) enum StateSpace {
    /// The instruction names none.
    Generic,
    Global,
    Const,
    Shared,
    Local,
    KernelParameters,
}

impl StateSpace {
    /// Whether its addresses are generic ones, which need 64 bits.
    pub fn has_generic_addresses(self) -> bool {
        matches!(self, StateSpace::Generic | StateSpace::Global | StateSpace::Const)
    }
}

/// An address, with the IR's space for it.
#[derive(Clone, Copy)]
pub(in crate::lower) struct MemoryAddress {
    pub space: Space,
    pub address: Value,
}

/// Where a `[...]` operand points.
pub(in crate::lower) enum AddressOperand {
    Memory(MemoryAddress),
    /// A fixed offset within one of the kernel's parameters.
    KernelParameter(Parameter, i64),
    /// A fixed offset within a `.param` variable that is held in IR variables.
    SplitParameter(Rc<SplitParameter>, i64),
}

pub(in crate::lower) fn narrow_address_error() -> Failure {
    unsupported("a 32-bit address of global or constant memory")
}

pub(in crate::lower) fn read_only_error() -> Failure {
    unexpected("constants and kernel parameters cannot be written")
}

impl<'a> LoweringContext<'a, '_> {
    /// Takes the next state space among the modifiers.
    pub fn take_state_space(&mut self) -> StateSpace {
        // A device function's parameter is in local memory once its address is taken.
        let parameters = if self.source.is_entry { StateSpace::KernelParameters } else { StateSpace::Local };
        let spaces = [
            ("global", StateSpace::Global),
            ("const", StateSpace::Const),
            ("shared", StateSpace::Shared),
            ("shared::cta", StateSpace::Shared),
            // Every block is a cluster of its own.
            ("shared::cluster", StateSpace::Shared),
            ("local", StateSpace::Local),
            ("param", parameters),
            ("param::entry", StateSpace::KernelParameters),
            ("param::func", StateSpace::Local),
        ];
        self.take_choice(&spaces).unwrap_or(StateSpace::Generic)
    }

    /// The generic address at which a state space's window starts, if it has one.
    fn window_base(&mut self, space: StateSpace) -> Option<Value> {
        let base = match space {
            StateSpace::Generic | StateSpace::Global | StateSpace::Const => return None,
            StateSpace::Shared => Special::SharedBase,
            StateSpace::Local => Special::LocalBase,
            StateSpace::KernelParameters => Special::ParameterBase,
        };
        Some(self.special(base))
    }

    /// `cvta`: the `B64` generic address of an address in `space`.
    pub fn convert_to_generic(&mut self, space: StateSpace, address: Value) -> Value {
        let address = self.resize(address, Type::B64);
        match self.window_base(space) {
            Some(base) => self.add(base, address),
            None => address,
        }
    }

    /// `cvta.to`: the `B64` address in `space` of a generic address.
    pub fn convert_from_generic(&mut self, space: StateSpace, generic: Value) -> Value {
        match self.window_base(space) {
            Some(base) => self.sub(generic, base),
            None => generic,
        }
    }

    /// `isspacep`: whether a generic address lies in `space`.
    pub fn is_in_space(&mut self, space: StateSpace, generic: Value) -> Value {
        let window_bytes = match space {
            StateSpace::Shared => self.total_shared_bytes(),
            StateSpace::Local => self.special(Special::LocalBytes),
            StateSpace::KernelParameters => self.b32(self.kernel_info.parameter_bytes),
            StateSpace::Const => return self.is_in_a_constant(generic),
            StateSpace::Global | StateSpace::Generic => {
                let is_shared = self.is_in_space(StateSpace::Shared, generic);
                let is_local = self.is_in_space(StateSpace::Local, generic);
                let is_elsewhere = self.or(is_shared, is_local);
                return self.not(is_elsewhere);
            }
        };
        let offset = self.convert_from_generic(space, generic);
        let window_bytes = self.resize(window_bytes, Type::B64);
        self.compare(Compare::LtU, offset, window_bytes)
    }

    /// Each `.const` variable is allocated by itself, so each is tested.
    fn is_in_a_constant(&mut self, generic: Value) -> Value {
        let mut is_in_any = self.constant(Type::B1, 0);
        for (index, global) in (0..).zip(&self.program.globals) {
            if global.space == PtxSpace::Const {
                let start = self.value(Op::GlobalAddress(index), &[], Type::B64);
                let offset = self.sub(generic, start);
                let is_inside = self.compare_imm(Compare::LtU, offset, global.size);
                is_in_any = self.or(is_in_any, is_inside);
            }
        }
        is_in_any
    }

    /// The address of `name`, `name+4` or `name[i]` in its own state space, if `name` is a variable.
    pub fn variable_address(&mut self, operand: &'a Operand<'a>) -> Result<Option<(StateSpace, Value)>> {
        let (Operand::Name(name) | Operand::Offset(name, _) | Operand::Element(name, _)) = operand else {
            return Ok(None);
        };
        let Some(Binding::Variable { storage, element_bytes }) = self.look_up(name)? else { return Ok(None) };
        let (space, start) = match storage {
            VariableStorage::Global(index, space) => {
                let space = if space == PtxSpace::Const { StateSpace::Const } else { StateSpace::Global };
                (space, self.value(Op::GlobalAddress(index), &[], Type::B64))
            }
            VariableStorage::Shared(key, variable) => {
                let start = self.kernel.shared.address(&mut self.builder, self.id, key, variable)?;
                (StateSpace::Shared, self.instrument_variable(start, Space::Shared, variable))
            }
            VariableStorage::Local(offset, variable) => {
                let start = self.frame_address(offset);
                (StateSpace::Local, self.instrument_variable(start, Space::Local, variable))
            }
            VariableStorage::FrameParameter(offset) => (StateSpace::Local, self.frame_address(offset)),
            VariableStorage::VariadicParameter(address) => (StateSpace::Local, address),
            VariableStorage::KernelParameter(parameter) => (StateSpace::KernelParameters, self.b32(parameter.offset)),
            VariableStorage::SplitParameter(_) => {
                return Err(unexpected(format!("the address of `{name}` cannot be taken here")));
            }
        };
        let address = match operand {
            Operand::Offset(_, offset) => self.add_imm(start, *offset as u64),
            Operand::Element(_, index) => {
                let index = self.read_integer_as(index, self.ty(start))?;
                let offset = self.mul_imm(index, element_bytes.into());
                self.add(start, offset)
            }
            _ => start,
        };
        Ok(Some((space, address)))
    }

    /// A constant, `register` or `register+4`, whatever the register's width.
    fn read_integer_as(&mut self, operand: &'a Operand<'a>, to: Type) -> Result<Value> {
        let (name, offset) = match *operand {
            Operand::Name(name) => (name, 0),
            Operand::Offset(name, offset) => (name, offset as u64),
            _ => {
                let value = self.read(operand, PtxType::U64)?;
                return Ok(self.resize(value, to));
            }
        };
        let ty =
            self.register_type(operand)?.ok_or_else(|| unexpected(format!("`{name}` is not a declared register")))?;
        let base = self.read_register(name, ty)?;
        let base = self.resize(base, to);
        Ok(if offset == 0 { base } else { self.add_imm(base, offset) })
    }

    /// Reads `[...]` or `name[i]`, for an instruction on `space`.
    pub fn address_operand(&mut self, space: StateSpace, operand: &'a Operand<'a>) -> Result<AddressOperand> {
        let inner = match operand {
            Operand::Address(parts) if parts.len() == 1 => &parts[0],
            Operand::Element(..) => operand,
            _ => return Err(unexpected("an address must be written `[base+offset]`")),
        };
        if matches!(space, StateSpace::KernelParameters | StateSpace::Local)
            && let Some(parameter) = self.parameter_operand(inner)?
        {
            return Ok(parameter);
        }
        let (space, address) = self.address_expression(space, inner)?;
        Ok(AddressOperand::Memory(match space {
            StateSpace::Generic => MemoryAddress { space: Space::Generic, address },
            StateSpace::Global => MemoryAddress { space: Space::Global, address },
            StateSpace::Shared => MemoryAddress { space: Space::Shared, address },
            StateSpace::Local => MemoryAddress { space: Space::Local, address },
            StateSpace::Const | StateSpace::KernelParameters => {
                MemoryAddress { space: Space::Constant, address: self.convert_to_generic(space, address) }
            }
        }))
    }

    /// Reads `name` or `name+4`, if `name` is a parameter that can be reached without an address.
    fn parameter_operand(&mut self, operand: &'a Operand<'a>) -> Result<Option<AddressOperand>> {
        let (name, offset) = match *operand {
            Operand::Name(name) => (name, 0),
            Operand::Offset(name, offset) => (name, offset),
            _ => return Ok(None),
        };
        let Some(Binding::Variable { storage, .. }) = self.look_up(name)? else { return Ok(None) };
        Ok(match storage {
            VariableStorage::SplitParameter(parameter) => Some(AddressOperand::SplitParameter(parameter, offset)),
            VariableStorage::KernelParameter(parameter) => Some(AddressOperand::KernelParameter(parameter, offset)),
            _ => None,
        })
    }

    /// Reads what stands between the brackets. A variable's own state space takes the place of a generic one.
    fn address_expression(&mut self, space: StateSpace, operand: &'a Operand<'a>) -> Result<(StateSpace, Value)> {
        if let Some((own_space, address)) = self.variable_address(operand)? {
            // In a kernel, `.param` may also name an argument for a call, which is in the frame.
            let is_argument = space == StateSpace::KernelParameters && own_space == StateSpace::Local;
            if space != own_space && space != StateSpace::Generic && !is_argument {
                return Err(unexpected("the variable is in another state space"));
            }
            return Ok((own_space, address));
        }
        if !space.has_generic_addresses() {
            return Ok((space, self.read_integer_as(operand, Type::B32)?));
        }
        if self.register_type(operand)?.is_some_and(|ty| ty.bits() != 64) {
            return Err(narrow_address_error());
        }
        Ok((space, self.read_integer_as(operand, Type::B64)?))
    }

    /// Reads an address operand that must point into memory.
    pub fn memory_address(&mut self, space: StateSpace, operand: &'a Operand<'a>) -> Result<MemoryAddress> {
        match self.address_operand(space, operand)? {
            AddressOperand::Memory(address) => Ok(address),
            _ => Err(unexpected("it cannot reach a parameter")),
        }
    }

    /// Like [`LoweringContext::memory_address`], for an instruction that writes there.
    pub fn writable_address(&mut self, space: StateSpace, operand: &'a Operand<'a>) -> Result<MemoryAddress> {
        let address = self.memory_address(space, operand)?;
        if address.space == Space::Constant {
            return Err(read_only_error());
        }
        Ok(address)
    }
}
