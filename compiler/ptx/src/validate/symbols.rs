//! The names that a module declares outside its functions, and the rules for declaring one several times.

use rustc_hash::FxHashMap;

use crate::declarations::{Function, Linkage, Prototype, Variable};
use crate::module::Module;
use crate::parse::ParseError;

#[derive(Clone, Copy)]
pub(super) enum ModuleSymbol<'a> {
    Function(&'a Function),
    Variable(&'a Variable),
}

/// An index in a module's functions or variables.
#[derive(Clone, Copy, Debug)]
enum SymbolIndex {
    Function(usize),
    Variable(usize),
}

/// The first declaration of each name.
#[derive(Debug, Default)]
pub(super) struct ModuleSymbols {
    names: FxHashMap<Box<str>, SymbolIndex>,
    /// The variables declared as `stem<N>`.
    ranges: FxHashMap<Box<str>, usize>,
}

impl ModuleSymbol<'_> {
    pub fn line(self) -> u32 {
        match self {
            ModuleSymbol::Function(function) => function.line,
            ModuleSymbol::Variable(variable) => variable.line,
        }
    }
}

impl ModuleSymbols {
    pub fn new(module: &Module) -> Result<ModuleSymbols, ParseError> {
        let mut symbols = ModuleSymbols::default();
        symbols.names.reserve(module.variables.len() + module.functions.len());
        for (index, variable) in module.variables.iter().enumerate() {
            let name = variable.name.as_str();
            if variable.range_length.is_some() {
                symbols.ranges.insert(name.into(), index);
            } else if let SymbolIndex::Variable(first) = symbols.first(name, SymbolIndex::Variable(index))
                && first != index
            {
                check_variable_redeclaration(&module.variables[first], variable)
                    .map_err(|message| ParseError::invalid(variable.line, message))?;
            }
        }
        let mut is_defined = vec![false; module.functions.len()];
        for (index, function) in module.functions.iter().enumerate() {
            let name = &function.name;
            let checked = match symbols.first(name, SymbolIndex::Function(index)) {
                SymbolIndex::Variable(_) => Err(format!("`{name}` is both a variable and a function")),
                SymbolIndex::Function(first) if is_defined[first] => {
                    Err(format!("`{name}` is declared again after its definition"))
                }
                SymbolIndex::Function(first) => {
                    is_defined[first] = function.is_defined();
                    check_function_redeclaration(&module.functions[first], function)
                }
            };
            checked.map_err(|message| ParseError::invalid(function.line, message))?;
        }
        Ok(symbols)
    }

    /// The first declaration of `name`, which is `index` if it has had none.
    fn first(&mut self, name: &str, index: SymbolIndex) -> SymbolIndex {
        *self.names.entry(name.into()).or_insert(index)
    }

    pub fn find<'a>(&self, module: &'a Module, name: &str) -> Option<ModuleSymbol<'a>> {
        Some(match *self.names.get(name)? {
            SymbolIndex::Function(index) => ModuleSymbol::Function(&module.functions[index]),
            SymbolIndex::Variable(index) => ModuleSymbol::Variable(&module.variables[index]),
        })
    }

    pub fn find_range<'a>(&self, module: &'a Module, (stem, number): (&str, u32)) -> Option<ModuleSymbol<'a>> {
        let variable = &module.variables[*self.ranges.get(stem)?];
        (variable.range_length > Some(number)).then_some(ModuleSymbol::Variable(variable))
    }
}

fn check_variable_redeclaration(first: &Variable, again: &Variable) -> Result<(), String> {
    let name = &first.name;
    let is_same_size = first.size() == again.size() || first.is_unsized() || again.is_unsized();
    if first.linkage != Linkage::Extern && again.linkage != Linkage::Extern {
        Err(format!("`{name}` is defined twice"))
    } else if first.space != again.space || first.ty != again.ty || !is_same_size {
        Err(format!("`{name}` is declared differently on line {}", first.line))
    } else if again.linkage == Linkage::Internal {
        Err(format!("`{name}` is `.extern`, so its definition must be `.visible`"))
    } else {
        Ok(())
    }
}

fn check_function_redeclaration(first: &Function, again: &Function) -> Result<(), String> {
    let is_same_linkage =
        first.linkage == again.linkage || (again.linkage == Linkage::Internal && first.linkage != Linkage::Extern);
    let is_same = is_same_linkage
        && first.is_entry == again.is_entry
        && first.tuning.never_returns == again.tuning.never_returns
        && is_same_prototype(&first.prototype, &again.prototype);
    if is_same { Ok(()) } else { Err(format!("`{}` is declared differently on line {}", first.name, first.line)) }
}

pub(super) fn is_same_prototype(a: &Prototype, b: &Prototype) -> bool {
    let layout = |it: &Variable| (it.space, it.ty, it.vector_length, it.elements, it.align);
    let is_same = |a: &[Variable], b: &[Variable]| a.iter().map(layout).eq(b.iter().map(layout));
    is_same(&a.returns, &b.returns) && is_same(&a.params, &b.params)
}
