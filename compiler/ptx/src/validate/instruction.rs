//! Finds a form in the table that an instruction fits, or says why there is none.

use super::scalar::OperandChecker;
use super::scope::{NameScopes, Named};
use super::table::{self, Flag, Form, OperandKind, OperandRule, Row, WrittenModifiers};
use super::{address, call};
use crate::ast::{Instruction, Operand};
use crate::types::{Space, Type};

#[derive(Default)]
pub(super) struct InstructionChecker {
    written: WrittenModifiers,
}

/// How far an instruction got in a form with its modifiers. The error reported is the furthest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    OperandCount,
    Operand(usize),
    Availability,
}

impl InstructionChecker {
    /// Gives the label that the instruction branches to, which may be declared later.
    pub fn check<'a>(
        &mut self,
        names: &NameScopes<'a>,
        instruction: &'a Instruction<'a>,
    ) -> Result<Option<&'a str>, String> {
        let (forms, modifiers) = table::look_up(instruction)?;
        let in_instruction = |why: String| format!("in `{}`, {why}", instruction.spelling());
        check_guard(names, instruction).map_err(in_instruction)?;
        forms.read(modifiers, &mut self.written);

        let mut best: Option<(Progress, String)> = None;
        for row in &forms.rows {
            for form in row.matching_forms(&self.written) {
                let checked = self.check_operands(names, instruction, row, form).and_then(|()| {
                    let available = forms.check_availability(form, &self.written, names.isa);
                    available.map_err(|why| (Progress::Availability, why))
                });
                match checked {
                    Ok(()) => return Ok(label(row, instruction)),
                    Err(error) if best.as_ref().is_none_or(|best| error.0 > best.0) => best = Some(error),
                    Err(_) => {}
                }
            }
        }
        Err(in_instruction(best.map_or_else(|| forms.explain_mismatch(modifiers), |(_, why)| why)))
    }

    fn check_operands<'a>(
        &self,
        names: &NameScopes<'a>,
        instruction: &Instruction<'a>,
        row: &Row,
        form: &Form,
    ) -> Result<(), (Progress, String)> {
        let operands = &instruction.operands;
        let Some(rules) = &row.operands else {
            let declared = operands.iter().try_for_each(|operand| check_names(names, operand));
            return declared.map_err(|why| (Progress::Operand(0), why));
        };
        if rules.first().is_some_and(|rule| rule.kind == OperandKind::Call) {
            return call::check(names, operands).map_err(|why| (Progress::Operand(0), why));
        }

        let applies = |rule: &&OperandRule| rule.condition.is_none_or(|modifiers| self.written.has_any(modifiers));
        let most = rules.iter().filter(applies).count();
        let least = rules.iter().filter(applies).filter(|rule| !rule.has(Flag::Optional)).count();
        if !(least..=most).contains(&operands.len()) {
            let expected = if least == most { most.to_string() } else { format!("{least} to {most}") };
            return Err((Progress::OperandCount, format!("it takes {expected} operands, not {}", operands.len())));
        }

        // The operands beyond the least number go to the first optional rules.
        let mut spare = operands.len() - least;
        let is_present = |rule: &&OperandRule| {
            let is_present = !rule.has(Flag::Optional) || spare > 0;
            spare -= usize::from(rule.has(Flag::Optional) && is_present);
            is_present
        };
        for (index, (rule, operand)) in rules.iter().filter(applies).filter(is_present).zip(operands).enumerate() {
            let checker = OperandChecker { names, written: &self.written, form, rule };
            let checked = match rule.kind {
                OperandKind::Address(number) => address::check(names, instruction, operand, self.written.space(number)),
                OperandKind::Image(ty) => address::check_image(&checker, operand, ty),
                OperandKind::TensorMap => address::check_tensor_map(&checker, instruction, operand),
                _ => checker.check(operand),
            };
            checked.map_err(|why| (Progress::Operand(index), format!("operand {}: {why}", index + 1)))?;
        }
        Ok(())
    }
}

/// Checks only that all the names in an operand are declared.
fn check_names(names: &NameScopes<'_>, operand: &Operand<'_>) -> Result<(), String> {
    match operand {
        Operand::Name(name) | Operand::Select(name, _) | Operand::Offset(name, _) | Operand::Element(name, _) => {
            names.look_up(name).map(drop)
        }
        Operand::Constant(_) | Operand::Sink => Ok(()),
        Operand::Not(inner) | Operand::Minus(inner) => check_names(names, inner),
        Operand::Pair(first, second) => check_names(names, first).and_then(|()| check_names(names, second)),
        Operand::Vector(parts) | Operand::Address(parts) | Operand::List(parts) => {
            parts.iter().try_for_each(|part| check_names(names, part))
        }
    }
}

fn check_guard(names: &NameScopes<'_>, instruction: &Instruction<'_>) -> Result<(), String> {
    let Some(guard) = instruction.guard else { return Ok(()) };
    match names.look_up(guard.predicate)? {
        Named::Variable(variable, _) if variable.space == Space::Reg && variable.ty == Type::Pred => Ok(()),
        Named::Special(register) if register.ty == Type::Pred => Ok(()),
        _ => Err(format!("the guard `{}` is not a predicate", guard.predicate)),
    }
}

fn label<'a>(row: &Row, instruction: &Instruction<'a>) -> Option<&'a str> {
    match (row.operands.as_deref()?, &instruction.operands[..]) {
        ([rule], [Operand::Name(label)]) if rule.kind == OperandKind::Label => Some(label),
        _ => None,
    }
}
