//! Reading and writing operands, with PTX's rules for their types.
//!
//! A register must be as wide as the instruction's type. Only `ld`, `st` and `cvt` allow a wider one, through the
//! `_wide` forms. An instruction must read all that it needs before it writes: a register may be both.

use understudy_ptx::{Constant, Kind, Operand};

use super::scope::{Binding, Register};
use super::{Context, Result, Ty, invalid, width};
use crate::{Type, Value, Values, Variable};

/// How closely a register has to match an instruction's type.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    /// The same width, and no float where an integer belongs or the reverse.
    Exact,
    AtLeast,
}

/// Splits `p|q`. Any other operand is a `p` with no `q`.
pub(super) fn pair<'a>(operand: &'a Operand<'a>) -> (&'a Operand<'a>, Option<&'a Operand<'a>>) {
    match operand {
        Operand::Pair(first, second) => (first, Some(second)),
        _ => (operand, None),
    }
}

/// The value of an operand that must be an integer constant.
pub(super) fn immediate(operand: &Operand<'_>) -> Result<u64> {
    let value = if let Operand::Constant(constant) = operand { constant.integer() } else { None };
    value.ok_or_else(|| invalid("an operand must be an integer constant"))
}

impl<'a> Context<'a, '_> {
    /// Reads a register or constant of type `ty`. A predicate may be negated.
    pub fn read(&mut self, operand: &'a Operand<'a>, ty: Ty) -> Result<Value> {
        self.read_as(operand, ty, Fit::Exact)
    }

    /// Reads several operands of one type.
    pub fn read_all<const N: usize>(&mut self, operands: [&'a Operand<'a>; N], ty: Ty) -> Result<[Value; N]> {
        let values = operands.into_iter().map(|operand| self.read(operand, ty)).collect::<Result<Values>>()?;
        Ok(std::array::from_fn(|at| values[at]))
    }

    /// Like [`Context::read`], but a wider register gives its low bits.
    pub fn read_wide(&mut self, operand: &'a Operand<'a>, ty: Ty) -> Result<Value> {
        self.read_as(operand, ty, Fit::AtLeast)
    }

    /// Reads the register `name`, for operands such as `a.b0` whose selector the instruction handles itself.
    pub fn read_register(&mut self, name: &'a str, ty: Ty) -> Result<Value> {
        self.read_named(name, None, ty, Fit::Exact)
    }

    /// Writes a register as wide as `value`. A `_` takes anything.
    pub fn write(&mut self, operand: &'a Operand<'a>, value: Value) -> Result<()> {
        self.write_as(operand, value, false, Fit::Exact)
    }

    /// Writes a value of type `ty`. A wider register gets it sign-extended if `ty` is signed, else zero-extended.
    pub fn write_wide(&mut self, operand: &'a Operand<'a>, ty: Ty, value: Value) -> Result<()> {
        self.write_as(operand, value, ty.is_signed(), Fit::AtLeast)
    }

    /// Writes the register `name`; the counterpart of [`Context::read_register`].
    pub fn write_register(&mut self, name: &'a str, value: Value) -> Result<()> {
        let (_, variable) = self.scalar(name, None)?;
        self.store_in(variable, value, false, Fit::Exact)
    }

    /// Reads `{a, b, ...}` or a vector register, whose registers may be wider than `ty`. One lane may be a plain
    /// operand. A `.b128` lane gives two `B64` values, the low one first.
    pub fn read_vector(&mut self, operand: &'a Operand<'a>, ty: Ty, lanes: usize) -> Result<Values> {
        if let (Operand::Name(name), 4) = (operand, lanes)
            && self.find(name)?.is_none()
        {
            return ["x", "y", "z", "w"]
                .into_iter()
                .map(|axis| self.read_named(name, Some(axis), ty, Fit::Exact))
                .collect();
        }
        if let Some(register) = self.whole_register(operand, ty, lanes)? {
            return Ok(register.parts.iter().map(|&part| self.get(part)).collect());
        }
        elements(operand, lanes)?.iter().map(|element| self.read_wide(element, ty)).collect()
    }

    /// The counterpart of [`Context::read_vector`].
    pub fn write_vector(&mut self, operand: &'a Operand<'a>, ty: Ty, values: &[Value]) -> Result<()> {
        let lanes = values.len() / ty.bits().div_ceil(64) as usize;
        if let Some(register) = self.whole_register(operand, ty, lanes)? {
            register.parts.iter().zip(values).for_each(|(&part, &value)| self.assign(part, value));
            return Ok(());
        }
        elements(operand, lanes)?
            .iter()
            .zip(values)
            .try_for_each(|(element, &value)| self.write_wide(element, ty, value))
    }

    /// The type with which the register in `operand` was declared, if it is a register.
    pub fn register_type(&mut self, operand: &'a Operand<'a>) -> Result<Option<Ty>> {
        let (Operand::Name(name) | Operand::Select(name, _) | Operand::Offset(name, _)) = operand else {
            return Ok(None);
        };
        Ok(if let Some(Binding::Register(register)) = self.find(name)? { Some(register.ty) } else { None })
    }

    /// The register, if `operand` names one that is more than one IR variable.
    fn whole_register(&mut self, operand: &'a Operand<'a>, ty: Ty, lanes: usize) -> Result<Option<Register>> {
        match operand {
            Operand::Vector(elements) if ty == Ty::B128 && elements.len() == 1 => {
                self.whole_register(&elements[0], ty, lanes)
            }
            Operand::Name(name) if lanes > 1 || ty == Ty::B128 => {
                let register = self.register(name)?;
                let fits =
                    register.ty.bits() == ty.bits() && register.parts.len() == lanes * ty.bits().div_ceil(64) as usize;
                if fits { Ok(Some(register)) } else { Err(mismatch(name, register.ty, ty)) }
            }
            _ if ty == Ty::B128 => Err(invalid("a .b128 operand must be a register")),
            _ => Ok(None),
        }
    }

    fn read_as(&mut self, operand: &'a Operand<'a>, ty: Ty, fit: Fit) -> Result<Value> {
        match operand {
            Operand::Name(name) => self.read_named(name, None, ty, fit),
            Operand::Select(name, selector) => self.read_named(name, Some(selector), ty, fit),
            Operand::Offset(name, offset) if !ty.is_float() && ty != Ty::Pred => {
                let base = self.read_named(name, None, ty, fit)?;
                Ok(self.add_imm(base, *offset as u64))
            }
            Operand::Constant(constant) => self.read_constant(*constant, ty),
            Operand::Not(inner) if ty == Ty::Pred => {
                let value = self.read(inner, ty)?;
                Ok(self.not(value))
            }
            Operand::Vector(elements) if elements.len() == 1 => self.read_as(&elements[0], ty, fit),
            _ => Err(invalid(format!("an operand must be a register or constant of type {ty}"))),
        }
    }

    fn read_constant(&mut self, constant: Constant, ty: Ty) -> Result<Value> {
        let bits = constant.bits_as(ty).ok_or_else(|| invalid(format!("a constant is not of type {ty}")))?;
        Ok(self.constant(width(ty), bits))
    }

    fn read_named(&mut self, name: &'a str, selector: Option<&str>, ty: Ty, fit: Fit) -> Result<Value> {
        if self.find(name)?.is_none() {
            let value = self.special_register(name, selector)?;
            return Ok(self.resize(value, width(ty)));
        }
        let (declared, variable) = self.scalar(name, selector)?;
        let fits = match fit {
            Fit::Exact => declared.bits() == ty.bits() && !clashes(declared, ty) && !clashes(ty, declared),
            Fit::AtLeast => declared.bits() >= ty.bits() && (ty == Ty::Pred) == (declared == Ty::Pred),
        };
        if !fits {
            return Err(mismatch(name, declared, ty));
        }
        let value = self.get(variable);
        Ok(self.resize(value, width(ty)))
    }

    fn write_as(&mut self, operand: &'a Operand<'a>, value: Value, signed: bool, fit: Fit) -> Result<()> {
        let (_, variable) = match operand {
            Operand::Sink => return Ok(()),
            Operand::Name(name) => self.scalar(name, None)?,
            Operand::Select(name, selector) => self.scalar(name, Some(selector))?,
            Operand::Vector(elements) if elements.len() == 1 => return self.write_as(&elements[0], value, signed, fit),
            _ => return Err(invalid("a result must go to a register")),
        };
        self.store_in(variable, value, signed, fit)
    }

    fn store_in(&mut self, variable: Variable, value: Value, signed: bool, fit: Fit) -> Result<()> {
        let (from, to) = (self.ty(value), self.function.variables[variable]);
        if from != to && (fit == Fit::Exact || from > to || from == Type::B1) {
            return Err(invalid(format!("a {}-bit result does not fit a {}-bit register", from.bits(), to.bits())));
        }
        let value = if signed { self.resize_signed(value, to) } else { self.resize(value, to) };
        self.assign(variable, value);
        Ok(())
    }

    fn register(&mut self, name: &'a str) -> Result<Register> {
        match self.binding(name)? {
            Binding::Register(register) => Ok(register),
            _ => Err(invalid(format!("`{name}` is not a register"))),
        }
    }

    /// A scalar register, or one lane of a vector register.
    fn scalar(&mut self, name: &'a str, selector: Option<&str>) -> Result<(Ty, Variable)> {
        let register = self.register(name)?;
        let lane = match (selector, register.parts.len()) {
            (None, 1) => Some(0),
            (Some(selector), 2..) => ["xyzw", "rgba"].iter().find_map(|lanes| lanes.find(selector)),
            _ => None,
        };
        let part = lane.and_then(|lane| register.parts.get(lane)).filter(|_| register.ty != Ty::B128);
        Ok((register.ty, *part.ok_or_else(|| invalid(format!("`{name}` is used with the wrong shape")))?))
    }
}

fn elements<'a>(operand: &'a Operand<'a>, lanes: usize) -> Result<&'a [Operand<'a>]> {
    let elements = if let Operand::Vector(elements) = operand { elements } else { std::slice::from_ref(operand) };
    if elements.len() == lanes { Ok(elements) } else { Err(invalid(format!("an operand must have {lanes} elements"))) }
}

fn clashes(float: Ty, integer: Ty) -> bool {
    matches!(float, Ty::F32 | Ty::F64) && matches!(integer.kind(), Kind::Signed | Kind::Unsigned)
}

fn mismatch(name: &str, declared: Ty, wanted: Ty) -> super::Problem {
    invalid(format!("`{name}` is declared {declared} and cannot be used as {wanted}"))
}
