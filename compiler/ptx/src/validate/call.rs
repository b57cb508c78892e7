//! The operands of `call (results), callee, (arguments), targets`.

use super::scalar::{is_integer_or_bits, is_same_kind};
use super::scope::{NameScopes, Named, Origin};
use crate::ast::Operand;
use crate::declarations::{Prototype, Variable};
use crate::types::{Space, TypeClass};

/// Takes a list in brackets from the start of `operands`, if there is one.
fn split_list<'o, 'a>(operands: &'o [Operand<'a>]) -> (&'o [Operand<'a>], &'o [Operand<'a>]) {
    match operands {
        [Operand::List(list), rest @ ..] => (list, rest),
        _ => (&[], operands),
    }
}

pub(super) fn check<'a>(names: &NameScopes<'a>, operands: &[Operand<'a>]) -> Result<(), String> {
    let (results, rest) = split_list(operands);
    let [Operand::Name(callee), rest @ ..] = rest else { return Err("it names no function".to_owned()) };
    let (arguments, rest) = split_list(rest);
    let check_against = |prototype| check_actuals(names, prototype, results, arguments);
    match (names.look_up(callee)?, rest) {
        (Named::Function(function), []) if function.is_entry => Err(format!("`{callee}` is a kernel")),
        (Named::Function(function), []) => check_against(&function.prototype),
        (Named::Variable(pointer, _), [Operand::Name(targets)]) if pointer.space == Space::Reg => {
            match names.look_up(targets)? {
                Named::Prototype(prototype) => check_against(prototype),
                Named::CallTargets(functions) => functions.iter().try_for_each(|name| match names.look_up(name)? {
                    Named::Function(function) => check_against(&function.prototype),
                    _ => Ok(()),
                }),
                // A table of function pointers.
                Named::Variable(table, _) if table.initializer.is_some() => Ok(()),
                _ => Err(format!("`{targets}` describes no functions")),
            }
        }
        _ => Err(format!("`{callee}` is neither a function nor a pointer with a prototype")),
    }
}

fn check_actuals<'a>(
    names: &NameScopes<'a>,
    prototype: &Prototype,
    results: &[Operand<'a>],
    arguments: &[Operand<'a>],
) -> Result<(), String> {
    let Prototype { returns, params } = prototype;
    let is_variadic = params.last().is_some_and(Variable::is_unsized);
    let omits_variadic_part = is_variadic && !arguments.is_empty() && arguments.len() + 1 == params.len();
    if results.len() != returns.len() || (arguments.len() != params.len() && !omits_variadic_part) {
        return Err(format!("the callee takes {} arguments and gives {} results", params.len(), returns.len()));
    }
    for (result, formal) in results.iter().zip(returns) {
        match result {
            Operand::Sink => {}
            Operand::Name(name) => check_actual(names, name, formal)?,
            _ => return Err("a result must go to a register or a .param variable".to_owned()),
        }
    }
    for (argument, formal) in arguments.iter().zip(params) {
        match argument {
            Operand::Name(name) => check_actual(names, name, formal)?,
            Operand::Constant(constant) if !formal.is_array => {
                let is_float = constant.integer().is_none();
                if formal.ty.class() != TypeClass::Bits && is_float != formal.ty.is_float() {
                    return Err(format!("a constant is not of type {}", formal.ty));
                }
            }
            _ => return Err("an argument must be a register, a constant or a .param variable".to_owned()),
        }
    }
    Ok(())
}

fn check_actual(names: &NameScopes<'_>, name: &str, formal: &Variable) -> Result<(), String> {
    let actual = match names.look_up(name)? {
        Named::Variable(actual, _) if actual.space == Space::Reg => actual,
        Named::Variable(actual, Origin::Body) if actual.space == Space::Param => actual,
        _ => return Err(format!("`{name}` is neither a register nor a .param variable of the body")),
    };
    let is_same_size = actual.size() == formal.size() || formal.is_unsized();
    let is_same_type = is_same_kind(actual.ty, formal.ty) || (formal.is_array && is_integer_or_bits(actual.ty));
    if actual.is_array != formal.is_array || !is_same_size || !is_same_type {
        return Err(format!("`{name}` does not have the type of `{}`", formal.name));
    }
    if formal.is_array && actual.align != formal.align {
        return Err(format!("`{name}` does not have the alignment of `{}`", formal.name));
    }
    Ok(())
}
