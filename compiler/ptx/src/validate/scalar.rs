//! The rules for scalar operands: registers, constants, and the addresses of symbols.

use super::scope::{NameScopes, Named, Origin};
use super::table::{Flag, Form, OperandKind, OperandRule, Quantity, TypeRule, WrittenModifiers};
use crate::ast::{Constant, Operand};
use crate::declarations::Variable;
use crate::types::{Space, Type, TypeClass};

/// Checks one operand of an instruction against its rule in one form.
pub(super) struct OperandChecker<'c, 'a> {
    pub names: &'c NameScopes<'a>,
    pub written: &'c WrittenModifiers,
    pub form: &'c Form,
    pub rule: &'c OperandRule,
}

pub(super) fn is_integer(ty: Type) -> bool {
    matches!(ty.class(), TypeClass::Signed | TypeClass::Unsigned) && !ty.is_for_instructions_only()
}

pub(super) fn is_integer_or_bits(ty: Type) -> bool {
    is_integer(ty) || ty.class() == TypeClass::Bits
}

/// Whether a value of type `found` can stand for a `wanted`, if their sizes allow.
pub(super) fn is_same_kind(found: Type, wanted: Type) -> bool {
    if found == Type::Pred || wanted == Type::Pred {
        return found == wanted;
    }
    let is_untyped = found.class() == TypeClass::Bits || wanted.class() == TypeClass::Bits;
    is_untyped || found == wanted || (is_integer(found) && is_integer(wanted))
}

/// Whether `selector` names a component of a vector.
fn is_component(selector: &str, vector_length: u32) -> bool {
    let index = ["xyzw", "rgba"].iter().find_map(|letters| letters.find(selector));
    selector.len() == 1 && vector_length > 1 && index.is_some_and(|index| index < vector_length as usize)
}

fn mismatch(name: &str, declared: Type, wanted: Type) -> String {
    format!("`{name}` is declared {declared} and cannot be used as {wanted}")
}

impl<'a> OperandChecker<'_, 'a> {
    pub fn is_destination(&self) -> bool {
        self.rule.kind == OperandKind::Destination
    }

    fn takes_constants(&self) -> bool {
        !matches!(self.rule.kind, OperandKind::Destination | OperandKind::Register)
    }

    /// Whether the operand's type is one of the instruction's own. `ptxas` is laxer with such operands.
    pub fn has_instructions_type(&self) -> bool {
        matches!(self.rule.ty, TypeRule::Given(Quantity::Number(_)) | TypeRule::Wide)
    }

    /// Whether a function's name, or any register with an offset, passes for a `wanted`.
    fn is_lax_with(&self, wanted: Type) -> bool {
        self.has_instructions_type() && !matches!(wanted, Type::BF16 | Type::BF16x2)
    }

    /// Whether it is an address in the instruction's state space, as in `cvta`.
    fn is_window(&self) -> bool {
        self.rule.has(Flag::Symbol) && self.written.space(1).is_some()
    }

    pub fn wanted_type(&self) -> Type {
        let nth = |number| self.written.ty(number).expect("the table refers to a type that the form has");
        match self.rule.ty {
            TypeRule::Given(quantity) => match self.form.resolve(quantity) {
                Quantity::Type(ty) => ty,
                Quantity::Number(number) => nth(number),
                _ => unreachable!("a type is given by its name or its number"),
            },
            TypeRule::Wide if nth(1).bits() == 16 => Type::U32,
            TypeRule::Wide | TypeRule::Address => Type::U64,
        }
    }

    /// The number of elements, if the rule is for a vector.
    pub fn length(&self) -> Option<u32> {
        match self.form.resolve(self.rule.length?) {
            Quantity::Number(length) => Some(length),
            Quantity::Columns(divisor) => Some(self.written.columns / divisor),
            _ => unreachable!("a length is a number"),
        }
    }

    pub fn fits(&self, found: Type, wanted: Type) -> bool {
        let is_wide_enough =
            found.bits() == wanted.bits() || (found.bits() > wanted.bits() && self.rule.has(Flag::Wider));
        let is_packed_as_integer = found == Type::F16x2 && !wanted.is_float() && self.has_instructions_type();
        is_wide_enough && (is_same_kind(found, wanted) || is_packed_as_integer)
    }

    fn require_fit(&self, name: &str, found: Type, wanted: Type) -> Result<(), String> {
        if self.fits(found, wanted) { Ok(()) } else { Err(mismatch(name, found, wanted)) }
    }

    pub fn scalar(&self, operand: &Operand<'a>, wanted: Type) -> Result<(), String> {
        match operand {
            Operand::Name(name) => self.named(name, None, wanted),
            Operand::Select(name, selector) if self.is_video_selector(selector) => self.named(name, None, wanted),
            Operand::Select(name, selector) => self.named(name, Some(selector), wanted),
            Operand::Constant(constant) if self.takes_constants() => self.constant(*constant, wanted),
            Operand::Not(inner) if wanted == Type::Pred && !self.is_destination() => self.scalar(inner, wanted),
            Operand::Minus(inner) if self.rule.has(Flag::Minus) => self.scalar(inner, wanted),
            Operand::Offset(name, _) if self.takes_constants() && wanted != Type::Pred => {
                match self.names.look_up(name)? {
                    Named::Variable(variable, _) if variable.space == Space::Reg && !self.is_lax_with(wanted) => {
                        self.require_fit(name, variable.ty, wanted)
                    }
                    Named::Variable(variable, _) if variable.space == Space::Reg || is_integer_or_bits(wanted) => {
                        Ok(())
                    }
                    Named::Special(_) => Ok(()),
                    _ => Err(format!("`{name}` cannot have an offset here")),
                }
            }
            Operand::Element(name, _) if self.rule.has(Flag::Symbol) => match self.names.look_up(name)? {
                Named::Variable(variable, origin) if variable.is_array => self.symbol(variable, origin, wanted),
                _ => Err(format!("`{name}` is not an array")),
            },
            _ if self.takes_constants() => Err(format!("it must be a register or constant of type {wanted}")),
            _ => Err(format!("it must be a register of type {wanted}")),
        }
    }

    fn named(&self, name: &str, selector: Option<&str>, wanted: Type) -> Result<(), String> {
        let require_scalar = |vector_length| match selector {
            None if vector_length == 1 => Ok(()),
            None => Err(format!("`{name}` is a vector")),
            Some(selector) if is_component(selector, vector_length) => Ok(()),
            Some(selector) => Err(format!("`{name}` has no part `.{selector}` here")),
        };
        match self.names.look_up(name)? {
            Named::Variable(variable, _) if variable.space == Space::Reg => {
                require_scalar(variable.vector_length)?;
                self.require_fit(name, variable.ty, wanted)
            }
            Named::Variable(variable, origin) if self.rule.has(Flag::Symbol) && selector.is_none() => {
                self.symbol(variable, origin, wanted)
            }
            Named::Special(register) if self.rule.has(Flag::Special) && !self.is_destination() => {
                require_scalar(register.vector_length)?;
                let is_narrowed = register.may_be_narrowed && wanted.bits() < register.ty.bits();
                if !wanted.is_float() && (self.fits(register.ty, wanted) || (is_narrowed && wanted != Type::Pred)) {
                    return Ok(());
                }
                Err(mismatch(name, register.ty, wanted))
            }
            Named::Special(_) => Err(format!("the special register `{name}` can only be read, by `mov` or `cvt`")),
            Named::Function(_) if self.takes_constants() && self.is_lax_with(wanted) && !self.is_window() => {
                require_scalar(1)
            }
            _ => Err(format!("`{name}` is not a register")),
        }
    }

    /// The address of a variable, as a value.
    fn symbol(&self, variable: &Variable, origin: Origin, wanted: Type) -> Result<(), String> {
        let name = &variable.name;
        if variable.space == Space::Param && origin == Origin::Body {
            return Err(format!("the address of `{name}`, which is for a call, cannot be taken"));
        }
        if self.written.space(1).is_some_and(|space| space != variable.space) {
            return Err(format!("`{name}` is in another state space"));
        }
        let is_opaque = variable.ty.class() == TypeClass::Opaque;
        let is_too_narrow = variable.space == Space::Global && wanted.bits() == 32;
        if !is_integer_or_bits(wanted) || is_too_narrow || (is_opaque && wanted != Type::U64) {
            return Err(format!("the address of `{name}` cannot be used as {wanted}"));
        }
        Ok(())
    }

    pub fn constant(&self, constant: Constant, wanted: Type) -> Result<(), String> {
        let fits = match constant {
            Constant::Signed(_) | Constant::Unsigned(_) => is_integer_or_bits(wanted) || wanted == Type::Pred,
            Constant::Single(_) => matches!(wanted, Type::F32 | Type::F64 | Type::B32),
            Constant::Double(_) => matches!(wanted, Type::F32 | Type::F64 | Type::B64),
        };
        match (&self.rule.values, constant.integer()) {
            _ if !fits => Err(format!("the constant is not of type {wanted}")),
            (_, Some(value)) if self.rule.has(Flag::PowerOfTwo) && !value.is_power_of_two() => {
                Err(format!("{value} is no power of two"))
            }
            (Some(values), Some(value)) => values.check((value as i32).into()),
            _ => Ok(()),
        }
    }

    /// Whether it picks bytes or halves as the instruction allows: `.b2` or `.h1`, `.h10`, or `.b3210`.
    fn is_video_selector(&self, selector: &str) -> bool {
        let (unit, digits) = selector.split_at(1);
        let (count, limit) = match unit {
            "b" if self.rule.has(Flag::Part) => (1, b'4'),
            "h" if self.rule.has(Flag::Part) => (1, b'2'),
            "h" if self.rule.has(Flag::Halves) => (2, b'4'),
            "b" if self.rule.has(Flag::Bytes) => (4, b'8'),
            _ => return false,
        };
        let is_below = |limit| !digits.is_empty() && digits.bytes().all(|digit| (b'0'..limit).contains(&digit));
        if self.is_destination() && count > 1 {
            // A mask lists the parts that are written, from the highest.
            return is_below(b'0' + count) && digits.as_bytes().is_sorted_by(|a, b| a > b);
        }
        digits.len() == count.into() && is_below(limit)
    }
}
