//! Reading and writing operands, with PTX's rules for their types.
//!
//! A register must be as wide as the instruction's type. Only `ld`, `st` and `cvt` allow a wider one, through the
//! `_relaxed` methods. An instruction must read all that it needs before it writes: a register may be both.

use understudy_ptx::{Constant, Operand, TypeClass};

use super::LoweringContext;
use crate::lower::error::{Failure, Result, unexpected};
use crate::lower::scope::{Binding, Register};
use crate::lower::types::{PtxType, ir_type, ir_value_count};
use crate::{Type, Value, Values, Variable};

/// How closely a register has to match an instruction's type.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TypeCheck {
    /// The same width, and no float where an integer belongs or the reverse.
    Strict,
    /// At least as wide.
    Relaxed,
}

/// Splits `p|q`. Any other operand is a `p` with no `q`.
pub(in crate::lower) fn split_pair<'a>(operand: &'a Operand<'a>) -> (&'a Operand<'a>, Option<&'a Operand<'a>>) {
    match operand {
        Operand::Pair(first, second) => (first, Some(second)),
        _ => (operand, None),
    }
}

/// The value of an operand that must be an integer constant.
pub(in crate::lower) fn immediate(operand: &Operand<'_>) -> Result<u64> {
    let value = if let Operand::Constant(constant) = operand { constant.integer() } else { None };
    value.ok_or_else(|| unexpected("an operand must be an integer constant"))
}

impl<'a> LoweringContext<'a, '_> {
    /// The instruction's operands, which must number `N`.
    pub fn expect_operands<const N: usize>(&self) -> Result<&'a [Operand<'a>; N]> {
        self.operands.try_into().map_err(|_| unexpected(format!("it takes {N} operands, not {}", self.operands.len())))
    }

    /// Reads a register or constant of type `ty`. A predicate may be negated.
    pub fn read(&mut self, operand: &'a Operand<'a>, ty: PtxType) -> Result<Value> {
        self.read_checked(operand, ty, TypeCheck::Strict)
    }

    /// Like [`LoweringContext::read`], but a wider register gives its low bits.
    pub fn read_relaxed(&mut self, operand: &'a Operand<'a>, ty: PtxType) -> Result<Value> {
        self.read_checked(operand, ty, TypeCheck::Relaxed)
    }

    /// Reads the register `name`, for operands such as `a.b0` whose selector the instruction handles itself.
    pub fn read_register(&mut self, name: &'a str, ty: PtxType) -> Result<Value> {
        self.read_named(name, None, ty, TypeCheck::Strict)
    }

    /// Writes a register as wide as `value`. A `_` takes anything.
    pub fn write(&mut self, operand: &'a Operand<'a>, value: Value) -> Result<()> {
        match self.destination(operand)? {
            Some(variable) => self.write_variable(variable, value),
            None => Ok(()),
        }
    }

    /// Writes a value of type `ty`. A wider register gets it sign-extended if `ty` is signed, else zero-extended.
    pub fn write_relaxed(&mut self, operand: &'a Operand<'a>, ty: PtxType, mut value: Value) -> Result<()> {
        let Some(variable) = self.destination(operand)? else { return Ok(()) };
        let register_type = self.function.variables[variable];
        if self.ty(value) != Type::B1 && self.ty(value) < register_type {
            value = if ty.is_signed() {
                self.resize_signed(value, register_type)
            } else {
                self.resize(value, register_type)
            };
        }
        self.write_variable(variable, value)
    }

    /// Writes the register `name`; the counterpart of [`LoweringContext::read_register`].
    pub fn write_register(&mut self, name: &'a str, value: Value) -> Result<()> {
        let (_, variable) = self.scalar_register(name, None)?;
        self.write_variable(variable, value)
    }

    /// Reads `{a, b, ...}` or a vector register, of `length` elements. The registers may be wider than `ty`, and a
    /// single element may be a plain operand. A `.b128` element gives two `B64` values, the low one first.
    pub fn read_vector(&mut self, operand: &'a Operand<'a>, ty: PtxType, length: usize) -> Result<Values> {
        // A name that is not declared may be a special register such as `%tid`.
        if let (Operand::Name(name), 4) = (operand, length)
            && self.look_up(name)?.is_none()
        {
            let read = |selector| self.read_named(name, Some(selector), ty, TypeCheck::Strict);
            return ["x", "y", "z", "w"].into_iter().map(read).collect();
        }
        if let Some(register) = self.multipart_register(operand, ty, length)? {
            return Ok(register.parts.iter().map(|&part| self.get(part)).collect());
        }
        vector_elements(operand, length)?.iter().map(|element| self.read_relaxed(element, ty)).collect()
    }

    /// The counterpart of [`LoweringContext::read_vector`].
    pub fn write_vector(&mut self, operand: &'a Operand<'a>, ty: PtxType, values: &[Value]) -> Result<()> {
        let length = values.len() / ir_value_count(ty);
        if let Some(register) = self.multipart_register(operand, ty, length)? {
            for (&part, &value) in register.parts.iter().zip(values) {
                self.assign(part, value);
            }
        } else {
            for (element, &value) in vector_elements(operand, length)?.iter().zip(values) {
                self.write_relaxed(element, ty, value)?;
            }
        }
        Ok(())
    }

    /// The type with which the register in `operand` was declared, if it is a register.
    pub fn register_type(&mut self, operand: &'a Operand<'a>) -> Result<Option<PtxType>> {
        let (Operand::Name(name) | Operand::Select(name, _) | Operand::Offset(name, _)) = operand else {
            return Ok(None);
        };
        match self.look_up(name)? {
            Some(Binding::Register(register)) => Ok(Some(register.ty)),
            _ => Ok(None),
        }
    }

    /// The register, if `operand` names one that is more than one IR variable: a vector or a `.b128`.
    fn multipart_register(&mut self, operand: &'a Operand<'a>, ty: PtxType, length: usize) -> Result<Option<Register>> {
        match operand {
            Operand::Vector(elements) if ty == PtxType::B128 && elements.len() == 1 => {
                self.multipart_register(&elements[0], ty, length)
            }
            Operand::Name(name) if length > 1 || ty == PtxType::B128 => {
                let register = self.register(name)?;
                if register.ty.bits() != ty.bits() || register.parts.len() != length * ir_value_count(ty) {
                    return Err(type_mismatch(name, register.ty, ty));
                }
                Ok(Some(register))
            }
            _ if ty == PtxType::B128 => Err(unexpected("a .b128 operand must be a register")),
            _ => Ok(None),
        }
    }

    fn read_checked(&mut self, operand: &'a Operand<'a>, ty: PtxType, check: TypeCheck) -> Result<Value> {
        match operand {
            Operand::Name(name) => self.read_named(name, None, ty, check),
            Operand::Select(name, selector) => self.read_named(name, Some(selector), ty, check),
            Operand::Offset(name, offset) if !ty.is_float() && ty != PtxType::Pred => {
                let base = self.read_named(name, None, ty, check)?;
                Ok(self.add_imm(base, *offset as u64))
            }
            Operand::Constant(constant) => self.read_constant(*constant, ty),
            Operand::Not(inner) if ty == PtxType::Pred => {
                let value = self.read(inner, ty)?;
                Ok(self.not(value))
            }
            Operand::Vector(elements) if elements.len() == 1 => self.read_checked(&elements[0], ty, check),
            _ => Err(unexpected(format!("an operand must be a register or constant of type {ty}"))),
        }
    }

    fn read_constant(&mut self, constant: Constant, ty: PtxType) -> Result<Value> {
        let bits = constant.bits_as(ty).ok_or_else(|| unexpected(format!("a constant is not of type {ty}")))?;
        Ok(self.constant(ir_type(ty), bits))
    }

    /// Reads a declared register, or else a special register.
    fn read_named(&mut self, name: &'a str, selector: Option<&str>, ty: PtxType, check: TypeCheck) -> Result<Value> {
        if self.look_up(name)?.is_none() {
            let value = self.special_register(name, selector)?;
            return Ok(self.resize(value, ir_type(ty)));
        }
        let (declared, variable) = self.scalar_register(name, selector)?;
        if !check.accepts(declared, ty) {
            return Err(type_mismatch(name, declared, ty));
        }
        let value = self.get(variable);
        Ok(self.resize(value, ir_type(ty)))
    }

    /// The variable that a scalar result goes to, or `None` for the sink `_`.
    fn destination(&mut self, operand: &'a Operand<'a>) -> Result<Option<Variable>> {
        let (_, variable) = match operand {
            Operand::Sink => return Ok(None),
            Operand::Name(name) => self.scalar_register(name, None)?,
            Operand::Select(name, selector) => self.scalar_register(name, Some(selector))?,
            Operand::Vector(elements) if elements.len() == 1 => return self.destination(&elements[0]),
            _ => return Err(unexpected("a result must go to a register")),
        };
        Ok(Some(variable))
    }

    fn write_variable(&mut self, variable: Variable, value: Value) -> Result<()> {
        let value_bits = self.ty(value).bits();
        let register_bits = self.function.variables[variable].bits();
        if value_bits != register_bits {
            return Err(unexpected(format!("a {value_bits}-bit result does not fit a {register_bits}-bit register")));
        }
        self.assign(variable, value);
        Ok(())
    }

    /// The declared type and the variable of a scalar register, or of one element of a vector register.
    fn scalar_register(&mut self, name: &'a str, selector: Option<&str>) -> Result<(PtxType, Variable)> {
        let register = self.register(name)?;
        let index = match (selector, register.parts.len()) {
            _ if register.ty == PtxType::B128 => None,
            (None, 1) => Some(0),
            (Some(selector), 2..) => ["xyzw", "rgba"].iter().find_map(|letters| letters.find(selector)),
            _ => None,
        };
        match index.and_then(|index| register.parts.get(index)) {
            Some(&variable) => Ok((register.ty, variable)),
            None => Err(unexpected(format!("`{name}` is used with the wrong shape"))),
        }
    }
}

impl TypeCheck {
    /// Whether a register of type `declared` may be read as `used`.
    fn accepts(self, declared: PtxType, used: PtxType) -> bool {
        let is_float = |ty| matches!(ty, PtxType::F32 | PtxType::F64);
        let is_integer = |ty: PtxType| matches!(ty.class(), TypeClass::Signed | TypeClass::Unsigned);
        match self {
            TypeCheck::Strict => {
                let is_mixed = (is_float(declared) && is_integer(used)) || (is_integer(declared) && is_float(used));
                declared.bits() == used.bits() && !is_mixed
            }
            TypeCheck::Relaxed => {
                declared.bits() >= used.bits() && (used == PtxType::Pred) == (declared == PtxType::Pred)
            }
        }
    }
}

fn vector_elements<'a>(operand: &'a Operand<'a>, length: usize) -> Result<&'a [Operand<'a>]> {
    let elements = if let Operand::Vector(elements) = operand { elements } else { std::slice::from_ref(operand) };
    if elements.len() != length {
        return Err(unexpected(format!("an operand must have {length} elements")));
    }
    Ok(elements)
}

fn type_mismatch(name: &str, declared: PtxType, used: PtxType) -> Failure {
    unexpected(format!("`{name}` is declared {declared} and cannot be used as {used}"))
}
