//! State spaces, the addresses of variables, and `[...]` operands.

use std::rc::Rc;

use understudy_ptx::{Operand, Space as PtxSpace};

use crate::lower::parameter::Pieces;
use crate::lower::scope::{Binding, Storage};
use crate::lower::{Context, Parameter, Result, Ty, invalid, unsupported};
use crate::{Compare, Op, Space, Special, Type, Value};

/// What an instruction's state space means in the function at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Generic,
    Global,
    Const,
    Shared,
    Local,
    KernelParameters,
}

/// Where a `[...]` operand points.
pub enum Place {
    Memory(Space, Value),
    /// A fixed offset within one of the kernel's parameters.
    KernelParameter(Parameter, i64),
    Pieces(Rc<Pieces>, i64),
}

impl<'a> Context<'a, '_> {
    /// Takes the next state space among the modifiers.
    pub fn window(&mut self) -> Window {
        // A device function's parameter is in local memory once its address is taken.
        let parameters = if self.source.is_entry { Window::KernelParameters } else { Window::Local };
        let spaces = [
            ("global", Window::Global),
            ("const", Window::Const),
            ("shared", Window::Shared),
            ("shared::cta", Window::Shared),
            // Every block is a cluster of its own.
            ("shared::cluster", Window::Shared),
            ("local", Window::Local),
            ("param", parameters),
            ("param::entry", Window::KernelParameters),
            ("param::func", Window::Local),
        ];
        self.choice(&spaces).unwrap_or(Window::Generic)
    }

    /// The generic address at which a window starts, for those whose addresses are offsets.
    pub fn window_base(&mut self, window: Window) -> Option<Value> {
        let base = match window {
            Window::Generic | Window::Global | Window::Const => return None,
            Window::Shared => Special::SharedBase,
            Window::Local => Special::LocalBase,
            Window::KernelParameters => Special::ParameterBase,
        };
        Some(self.special(base))
    }

    /// The `B64` generic address of an address in `window`.
    pub fn generic_address(&mut self, window: Window, address: Value) -> Value {
        let wide = self.resize(address, Type::B64);
        self.window_base(window).map_or(wide, |base| self.add(base, wide))
    }

    /// Whether a generic address lies in `window`.
    pub fn window_holds(&mut self, window: Window, address: Value) -> Value {
        let size = match window {
            Window::Shared => self.total_shared_bytes(),
            Window::Local => self.special(Special::LocalBytes),
            Window::KernelParameters => self.b32(self.info.parameter_bytes),
            Window::Const => return self.constants_hold(address),
            Window::Global | Window::Generic => {
                let (shared, local) =
                    (self.window_holds(Window::Shared, address), self.window_holds(Window::Local, address));
                let elsewhere = self.or(shared, local);
                return self.not(elsewhere);
            }
        };
        let offset = self.window_base(window).map_or(address, |base| self.sub(address, base));
        let size = self.resize(size, Type::B64);
        self.compare(Compare::LtU, offset, size)
    }

    fn constants_hold(&mut self, address: Value) -> Value {
        let mut holds = self.constant(Type::B1, 0);
        for (global, index) in self.program.globals().iter().zip(0..).filter(|it| it.0.space == PtxSpace::Const) {
            let start = self.value(Op::GlobalAddress(index), &[], Type::B64);
            let offset = self.sub(address, start);
            let inside = self.compare_imm(Compare::LtU, offset, global.size);
            holds = self.or(holds, inside);
        }
        holds
    }

    pub fn total_shared_bytes(&mut self) -> Value {
        let fixed = self.kernel.static_shared_bytes(&mut self.builder);
        let dynamic = self.special(Special::DynamicSharedBytes);
        self.add(fixed, dynamic)
    }

    /// The address of `name`, `name+4` or `name[i]` in its own window, if `name` is a variable.
    pub fn variable_address(&mut self, operand: &'a Operand<'a>) -> Result<Option<(Window, Value)>> {
        let (Operand::Name(name) | Operand::Offset(name, _) | Operand::Element(name, _)) = operand else {
            return Ok(None);
        };
        let Some(Binding::Variable(storage, element_bytes)) = self.find(name)? else { return Ok(None) };
        let (window, start) = match storage {
            Storage::Global(index, space) => {
                let window = if space == PtxSpace::Const { Window::Const } else { Window::Global };
                (window, self.value(Op::GlobalAddress(index), &[], Type::B64))
            }
            Storage::Shared(key, variable) => {
                let start = self.kernel.shared_address(&mut self.builder, key, variable)?;
                (Window::Shared, self.mark_variable(start, Space::Shared, variable))
            }
            Storage::Local(offset, variable) => {
                let start = self.frame_address(offset);
                (Window::Local, self.mark_variable(start, Space::Local, variable))
            }
            Storage::Frame(offset) => (Window::Local, self.frame_address(offset)),
            Storage::Variadic(address) => (Window::Local, address),
            Storage::KernelParameter(parameter) => (Window::KernelParameters, self.b32(parameter.offset)),
            Storage::Pieces(_) => return Err(invalid(format!("the address of `{name}` cannot be taken here"))),
        };
        let address = match operand {
            Operand::Offset(_, offset) => self.add_imm(start, *offset as u64),
            Operand::Element(_, index) => {
                let index = self.integer_as(index, self.ty(start))?;
                let offset = self.mul_imm(index, element_bytes.into());
                self.add(start, offset)
            }
            _ => start,
        };
        Ok(Some((window, address)))
    }

    /// A constant, `register` or `register+4`, whatever the register's width.
    fn integer_as(&mut self, operand: &'a Operand<'a>, to: Type) -> Result<Value> {
        let (name, offset) = match *operand {
            Operand::Name(name) => (name, 0),
            Operand::Offset(name, offset) => (name, offset as u64),
            _ => return self.read(operand, Ty::U64).map(|value| self.resize(value, to)),
        };
        let ty = self.register_type(operand)?.ok_or_else(|| invalid(format!("`{name}` is not a declared register")))?;
        let base = self.read_register(name, ty)?;
        let base = self.resize(base, to);
        Ok(if offset == 0 { base } else { self.add_imm(base, offset) })
    }

    pub fn place(&mut self, window: Window, operand: &'a Operand<'a>) -> Result<Place> {
        let inner = match operand {
            Operand::Address(parts) if parts.len() == 1 => &parts[0],
            Operand::Element(..) => operand,
            _ => return Err(invalid("an address must be written `[base+offset]`")),
        };
        if let (Operand::Name(name) | Operand::Offset(name, _), Window::KernelParameters | Window::Local) =
            (inner, window)
        {
            let offset = if let Operand::Offset(_, offset) = inner { *offset } else { 0 };
            match self.find(name)? {
                Some(Binding::Variable(Storage::Pieces(pieces), _)) => return Ok(Place::Pieces(pieces, offset)),
                Some(Binding::Variable(Storage::KernelParameter(it), _)) => {
                    return Ok(Place::KernelParameter(it, offset));
                }
                _ => {}
            }
        }
        let (window, address) = match self.variable_address(inner)? {
            // In a kernel, `.param` may also name an argument for a call, which is in the frame.
            Some((Window::Local, address)) if window == Window::KernelParameters => (Window::Local, address),
            Some((own, _)) if window != own && window != Window::Generic => {
                return Err(invalid("the variable is in another state space"));
            }
            Some(found) => found,
            None if matches!(window, Window::Generic | Window::Global | Window::Const) => {
                if self.register_type(inner)?.is_some_and(|ty| ty.bits() != 64) {
                    return Err(unsupported("a 32-bit address of global or constant memory"));
                }
                (window, self.integer_as(inner, Type::B64)?)
            }
            None => (window, self.integer_as(inner, Type::B32)?),
        };
        Ok(match window {
            Window::Generic => Place::Memory(Space::Generic, address),
            Window::Global => Place::Memory(Space::Global, address),
            Window::Shared => Place::Memory(Space::Shared, address),
            Window::Local => Place::Memory(Space::Local, address),
            Window::Const | Window::KernelParameters => {
                Place::Memory(Space::Constant, self.generic_address(window, address))
            }
        })
    }

    /// An address that must be in memory proper.
    pub fn address(&mut self, window: Window, operand: &'a Operand<'a>) -> Result<(Space, Value)> {
        match self.place(window, operand)? {
            Place::Memory(space, address) => Ok((space, address)),
            _ => Err(invalid("it cannot reach a parameter")),
        }
    }

    /// An address that the instruction writes to.
    pub fn writable_address(&mut self, window: Window, operand: &'a Operand<'a>) -> Result<(Space, Value)> {
        match self.address(window, operand)? {
            (Space::Constant, _) => Err(invalid("constants and kernel parameters cannot be written")),
            found => Ok(found),
        }
    }
}
