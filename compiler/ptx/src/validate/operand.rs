//! The rules for whole operands that are not in square brackets: labels, pairs and vectors.

use super::scalar::{OperandChecker, is_integer, is_same_kind};
use super::scope::Named;
use super::table::{Flag, OperandKind, TypeRule};
use crate::ast::Operand;
use crate::types::{Space, Type, TypeClass};

fn untyped(bits: u32) -> Type {
    [Type::B8, Type::B16, Type::B32, Type::B64].into_iter().find(|ty| ty.bits() == bits).unwrap_or(Type::B128)
}

impl<'a> OperandChecker<'_, 'a> {
    pub fn check(&self, operand: &Operand<'a>) -> Result<(), String> {
        let takes_pair = self.rule.has(Flag::OrPredicate) || self.rule.has(Flag::WithPredicate);
        if let Some(requirement) = &self.rule.requirement
            && (!takes_pair || matches!(operand, Operand::Pair(..)))
        {
            requirement.check(self.names.isa, "it")?;
        }
        match (self.rule.kind, operand) {
            (OperandKind::Sink, Operand::Sink) | (OperandKind::Label, Operand::Name(_)) => Ok(()),
            (OperandKind::Sink, _) => Err("it must be `_`".to_owned()),
            (OperandKind::Label, _) => Err("it must be a label".to_owned()),
            (OperandKind::BranchTargets, Operand::Name(name))
                if matches!(self.names.look_up(name)?, Named::BranchTargets) =>
            {
                Ok(())
            }
            (OperandKind::BranchTargets, _) => Err("it must name a `.branchtargets` list".to_owned()),
            (OperandKind::Immediate, Operand::Constant(constant)) if constant.integer().is_some() => {
                self.constant(*constant, Type::B64)
            }
            (OperandKind::Immediate, _) => Err("it must be an integer constant".to_owned()),
            (_, Operand::Pair(first, second)) if takes_pair => self.pair(first, second),
            _ if self.rule.has(Flag::WithPredicate) => Err("it must be a pair, `d|p`".to_owned()),
            _ => self.value(operand),
        }
    }

    fn pair(&self, first: &Operand<'a>, second: &Operand<'a>) -> Result<(), String> {
        match (first, second) {
            (Operand::Sink, Operand::Sink) => Err("only one of a pair may be `_`".to_owned()),
            (_, Operand::Sink) => self.value(first),
            _ => self.value(first).and_then(|()| self.scalar(second, Type::Pred)),
        }
    }

    /// A scalar or a vector, as the rule has it.
    pub fn value(&self, operand: &Operand<'a>) -> Result<(), String> {
        let wanted = self.wanted_type();
        match self.length() {
            _ if matches!(operand, Operand::Sink) && self.rule.has(Flag::Sink) => Ok(()),
            _ if self.rule.has(Flag::Packed) => self.packed(operand, wanted),
            Some(length) if self.takes_scalar(length) && !self.is_vector(operand) => self.scalar(operand, wanted),
            Some(length) => self.vector(operand, wanted, length),
            None if matches!(self.rule.ty, TypeRule::Address) => {
                self.scalar(operand, wanted).or_else(|_| self.scalar(operand, Type::U32))
            }
            None if self.rule.has(Flag::Predicate) => {
                self.scalar(operand, Type::Pred).or_else(|_| self.scalar(operand, wanted))
            }
            // Of a `.bf16` operand, `ptxas` checks only the elements' type.
            None if matches!(wanted, Type::BF16 | Type::BF16x2) && self.is_vector(operand) => {
                self.vector(operand, wanted, self.vector_type(operand)?.1.next_power_of_two())
            }
            None => self.scalar(operand, wanted),
        }
    }

    fn takes_scalar(&self, length: u32) -> bool {
        self.rule.has(Flag::Scalar) || (length == 1 && !self.rule.has(Flag::Braces))
    }

    fn is_vector(&self, operand: &Operand<'a>) -> bool {
        match operand {
            Operand::Name(name) => {
                matches!(self.names.look_up(name), Ok(Named::Variable(variable, _)) if variable.vector_length > 1)
            }
            _ => matches!(operand, Operand::Vector(_)),
        }
    }

    /// The type of the elements and their number. The type is `None` if only constants are given.
    fn vector_type(&self, operand: &Operand<'a>) -> Result<(Option<Type>, u32), String> {
        let elements = match operand {
            Operand::Vector(elements) => elements,
            Operand::Name(name) => {
                return match self.names.look_up(name)? {
                    Named::Variable(variable, _) if variable.space == Space::Reg && variable.vector_length > 1 => {
                        Ok((Some(variable.ty), variable.vector_length))
                    }
                    Named::Special(register) if register.vector_length > 1 && self.rule.has(Flag::Special) => {
                        Ok((Some(Type::U32), register.vector_length))
                    }
                    _ => Err(format!("`{name}` is not a vector")),
                };
            }
            _ => return Err("it must be a vector".to_owned()),
        };
        let mut common: Option<Type> = None;
        let mut previous: Option<Type> = None;
        for (index, element) in elements.iter().enumerate() {
            let Some(ty) = self.element_type(element, previous)? else { continue };
            // The first coordinate may be the number of a layer, which is an integer even among floats.
            let is_layer = index == 0 && self.rule.has(Flag::Coordinates) && is_integer(ty);
            let ty = if is_layer { untyped(ty.bits()) } else { ty };
            if let Some(previous) = previous
                && (previous.bits() != ty.bits() || !is_same_kind(previous, ty))
            {
                return Err(format!("the vector has elements of both {previous} and {ty}"));
            }
            common = Some(if common.is_some_and(|common| common != ty) { untyped(ty.bits()) } else { ty });
            previous = Some(ty);
        }
        if elements.iter().all(|element| matches!(element, Operand::Sink)) {
            return Err("the vector needs a register".to_owned());
        }
        Ok((common, elements.len() as u32))
    }

    fn element_type(&self, element: &Operand<'a>, previous: Option<Type>) -> Result<Option<Type>, String> {
        match element {
            Operand::Sink if self.is_destination() => Ok(None),
            Operand::Constant(constant) if !self.is_destination() => match previous {
                Some(ty) if ty.class() != TypeClass::Bits && ty.is_float() != constant.integer().is_none() => {
                    Err(format!("the constant is not of type {ty}"))
                }
                _ => Ok(None),
            },
            Operand::Name(name) | Operand::Select(name, _) => match (self.names.look_up(name)?, element) {
                (Named::Variable(variable, _), Operand::Name(_)) if variable.is_array || variable.vector_length > 1 => {
                    Err(format!("`{name}` is not a scalar"))
                }
                // Beside a word, `ptxas` takes a predicate for one.
                (Named::Variable(variable, _), _) if variable.ty == Type::Pred => {
                    Ok(Some(if previous.is_some_and(|ty| ty == Type::B32) { Type::B32 } else { Type::Pred }))
                }
                (Named::Variable(variable, _), _) => Ok(Some(variable.ty)),
                (Named::Special(register), Operand::Name(_)) if register.vector_length > 1 => {
                    Err(format!("`{name}` is not a scalar"))
                }
                (Named::Special(register), _) => Ok(Some(register.ty)),
                _ => Err(format!("`{name}` is not a register")),
            },
            _ => Err("an element of a vector must be a register, or in a source a constant".to_owned()),
        }
    }

    fn vector(&self, operand: &Operand<'a>, wanted: Type, length: u32) -> Result<(), String> {
        let is_allowed_excess = |found: u32| self.rule.has(Flag::Longer) && found > length && [2, 4].contains(&found);
        // Unlike a scalar, a vector of integers may stand for floats.
        let is_lax = |found: Type| {
            is_integer(found) && found.bits() == wanted.bits() && wanted != Type::F16x2 && self.has_instructions_type()
        };
        match self.vector_type(operand)? {
            (_, found) if found != length && !is_allowed_excess(found) => {
                Err(format!("it must have {length} elements, not {found}"))
            }
            (Some(found), _) if !self.fits(found, wanted) && !is_lax(found) => {
                Err(format!("elements of type {found} cannot be used as {wanted}"))
            }
            (None, _) => match operand {
                Operand::Vector(constants) => constants.iter().try_for_each(|element| self.scalar(element, wanted)),
                _ => Ok(()),
            },
            _ => Ok(()),
        }
    }

    /// A vector that `mov` packs into one value, or unpacks from one.
    fn packed(&self, operand: &Operand<'a>, wanted: Type) -> Result<(), String> {
        let (element, length) = self.vector_type(operand)?;
        if [1, 2, 4].contains(&length) && element.is_none_or(|ty| ty.bits() * length == wanted.bits()) {
            return Ok(());
        }
        Err(format!("the vector's elements do not add up to a {wanted}"))
    }
}
