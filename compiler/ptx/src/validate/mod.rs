//! Refuses the PTX that NVIDIA's assembler, `ptxas`, refuses for the module's own `.version` and `.target`.
//!
//! The parser has enforced the grammar. What is left is declarations, names, limits, and each instruction's form, which
//! is looked up in [`table`]. The rules are those that `ptxas` 13.0 was seen to apply, which are often laxer than the
//! manual's. A module whose version is newer than those rules is not checked.
//!
//! Like parsing, checking is lazy: [`Validator::new`] checks the declarations, and [`Validator::check_body`] one body.

mod address;
mod body;
mod call;
mod declaration;
mod instruction;
mod operand;
mod scalar;
mod scope;
mod special;
mod symbols;
mod table;

#[cfg(test)]
mod tests;

use rustc_hash::FxHashSet;

use crate::ast::Body;
use crate::declarations::{Function, Linkage};
use crate::module::Module;
use crate::parse::{self, ParseError};
use crate::types::Space;
use symbols::ModuleSymbols;

/// What is known of a module whose declarations are valid.
#[derive(Debug, Default)]
pub struct Validator {
    symbols: ModuleSymbols,
    /// The size of the `.const` variables outside functions.
    constant_bytes: u64,
}

impl Validator {
    /// Checks all that lies outside function bodies.
    pub fn new(module: &Module) -> Result<Validator, ParseError> {
        if !module.isa().is_known() {
            return Ok(Validator::default());
        }
        let at = |line| move |message| ParseError::invalid(line, message);
        let symbols = ModuleSymbols::new(module)?;
        let mut constant_bytes = 0;
        for variable in &module.variables {
            declaration::check_module_variable(module, &symbols, variable).map_err(at(variable.line))?;
            if variable.space == Space::Const && variable.linkage != Linkage::Extern {
                constant_bytes = declaration::place(constant_bytes, variable);
                declaration::check_constant_bytes(constant_bytes).map_err(at(variable.line))?;
            }
        }
        for function in &module.functions {
            declaration::check_function(module, function).map_err(at(function.line))?;
        }
        for alias in &module.aliases {
            declaration::check_alias(module, &symbols, alias).map_err(at(alias.line))?;
        }
        Ok(Validator { symbols, constant_bytes })
    }

    /// Checks one function of the `module` that this validator was made for.
    pub fn check_body(&self, module: &Module, function: &Function, body: &Body<'_>) -> Result<(), ParseError> {
        if !module.isa().is_known() {
            return Ok(());
        }
        body::check(module, &self.symbols, self.constant_bytes, function, body)
    }

    /// The checks that read all of a module's text, and so are too slow for a large one.
    pub fn check_text(module: &Module) -> Result<(), ParseError> {
        let text = module.text();
        if !module.isa().is_known() {
            return Ok(());
        }
        if !text.is_ascii() {
            let line = text.lines().take_while(|line| line.is_ascii()).count() as u32 + 1;
            return Err(ParseError::invalid(line, "PTX must be ASCII, even in comments and strings"));
        }
        let mut labels = FxHashSet::default();
        for section in &module.sections {
            labels.extend(parse::check_section(&text[section.range.clone()], section.line, module.isa())?);
        }
        // The PTX that a cubin keeps has lost its sections.
        if !module.sections.is_empty() {
            check_function_names(text, &labels)?;
        }
        match module.options.debug_line {
            Some(line) if module.sections.is_empty() => {
                Err(ParseError::invalid(line, "the target option `debug` needs a `.section` of debug information"))
            }
            _ => Ok(()),
        }
    }
}

/// The `function_name` of a `.loc` must be one of the sections' `labels`, or the name of a section.
fn check_function_names(text: &str, labels: &FxHashSet<&str>) -> Result<(), ParseError> {
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| line.trim_start().starts_with(".loc")) {
        let code = line.split('/').next().unwrap_or(line);
        if let Some((_, rest)) = code.split_once("function_name")
            && let Some(label) = rest.trim_start().split([',', '+', ' ', '\t']).next()
            && !(label.is_empty() || label.starts_with('.') || labels.contains(label))
        {
            return Err(ParseError::invalid(number, format!("no section defines the label `{label}`")));
        }
    }
    Ok(())
}
