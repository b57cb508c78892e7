//! The names that are visible at a point in a function.

use rustc_hash::FxHashMap;

use super::special::{self, SpecialRegister};
use super::symbols::{ModuleSymbol, ModuleSymbols};
use crate::declarations::{Function, Prototype, Variable};
use crate::isa::Isa;
use crate::module::Module;

#[derive(Clone, Copy)]
pub(super) enum Named<'a> {
    Variable(&'a Variable, Origin),
    Special(SpecialRegister),
    Function(&'a Function),
    Label,
    BranchTargets,
    CallTargets(&'a [String]),
    Prototype(&'a Prototype),
}

/// Where a variable is declared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Module,
    Parameter,
    Result,
    Body,
}

/// A name, or the stem of a range of names: `%r<8>` is `("%r", true)`.
type BindingKey<'a> = (&'a str, bool);

struct ScopedBinding<'a> {
    key: BindingKey<'a>,
    named: Named<'a>,
    /// The index of the binding that this one hides.
    hidden: Option<usize>,
}

pub(super) struct NameScopes<'a> {
    module: &'a Module,
    symbols: &'a ModuleSymbols,
    pub isa: Isa,
    /// The line being checked. A name outside functions is visible only from its own line on.
    pub line: u32,
    /// A stack, with the innermost scope last.
    bindings: Vec<ScopedBinding<'a>>,
    /// The index in `bindings` at which each nested scope starts.
    scope_starts: Vec<usize>,
    innermost: FxHashMap<BindingKey<'a>, usize>,
}

/// Splits `%r12` into `%r` and 12.
fn split_number(name: &str) -> Option<(&str, u32)> {
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    Some((stem, name[stem.len()..].parse().ok()?))
}

impl<'a> NameScopes<'a> {
    pub fn new(module: &'a Module, symbols: &'a ModuleSymbols, line: u32) -> Self {
        let innermost = FxHashMap::default();
        Self { module, symbols, isa: module.isa(), line, bindings: Vec::new(), scope_starts: Vec::new(), innermost }
    }

    pub fn has_separate_samplers(&self) -> bool {
        self.module.options.has_separate_samplers
    }

    pub fn open(&mut self) {
        self.scope_starts.push(self.bindings.len());
    }

    pub fn close(&mut self) {
        let start = self.scope_starts.pop().unwrap_or(0);
        for binding in self.bindings.drain(start..).rev() {
            match binding.hidden {
                Some(hidden) => self.innermost.insert(binding.key, hidden),
                None => self.innermost.remove(&binding.key),
            };
        }
    }

    pub fn declare(&mut self, name: &'a str, named: Named<'a>) -> Result<(), String> {
        let start = self.scope_starts.last().copied().unwrap_or(0);
        let range_length = if let Named::Variable(variable, _) = named { variable.range_length } else { None };
        let key = (name, range_length.is_some());
        let clash = match (named, range_length) {
            (Named::Variable(..), None) => self.find(name),
            _ => self.innermost.get(&key).copied(),
        };
        if clash.is_some_and(|index| index >= start) {
            return Err(format!("`{name}` is declared twice"));
        }
        let hidden = self.innermost.insert(key, self.bindings.len());
        self.bindings.push(ScopedBinding { key, named, hidden });
        Ok(())
    }

    /// The index of the innermost binding that covers `name`.
    fn find(&self, name: &str) -> Option<usize> {
        self.innermost.get(&(name, false)).copied().max(self.find_in_range(name))
    }

    fn find_in_range(&self, name: &str) -> Option<usize> {
        let (stem, number) = split_number(name)?;
        let mut index = *self.innermost.get(&(stem, true))?;
        loop {
            match self.bindings[index].named {
                Named::Variable(variable, _) if variable.range_length > Some(number) => return Some(index),
                _ => index = self.bindings[index].hidden?,
            }
        }
    }

    /// What `name` means inside the function, if it is declared there.
    pub fn local(&self, name: &str) -> Option<Named<'a>> {
        self.find(name).map(|index| self.bindings[index].named)
    }

    pub fn look_up(&self, name: &str) -> Result<Named<'a>, String> {
        if let Some(named) = self.local(name) {
            return Ok(named);
        }
        let in_range = || self.symbols.find_range(self.module, split_number(name)?);
        match self.symbols.find(self.module, name).or_else(in_range) {
            Some(symbol) if symbol.line() > self.line => Err(format!("`{name}` is used before it is declared")),
            Some(ModuleSymbol::Function(function)) => Ok(Named::Function(function)),
            Some(ModuleSymbol::Variable(variable)) => Ok(Named::Variable(variable, Origin::Module)),
            None => match special::look_up(name, self.isa) {
                Some(register) => register.map(Named::Special),
                None => Err(format!("`{name}` is not declared")),
            },
        }
    }
}
