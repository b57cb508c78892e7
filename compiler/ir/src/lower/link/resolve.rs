//! Symbol resolution: chooses the declaration that counts for each name, by the usual rules for strong, weak and common
//! symbols.
//!
//! A name with no linkage directive belongs to its own module. All other declarations of one name are one symbol, and
//! the strongest of them counts; among equals the first does, except that two strong ones are an error.
//!
//! ```text
//! module 0                        module 1                         resolves to
//! .extern .func f;                .visible .func f {...}           1's f: a definition beats a declaration
//! .weak .func g {...}             .weak .func g {...}              0's g: the first among equals
//! .common .global .b8 c[4];       .common .global .b8 c[8];        1's c: the largest
//! .global .u32 n;                 .global .u32 n;                  two symbols: both are internal
//! .visible .global .u32 v;        .visible .global .u32 v;         an error: defined twice
//! ```

use rustc_hash::FxHashMap;
use understudy_ptx::{Function, Linkage, Variable};

use super::program::{DeclarationId, LinkedModule};
use crate::lower::error::LoadError;

pub(super) struct Resolution<'a> {
    /// The declaration that counts, for each distinct symbol.
    pub symbols: Vec<SymbolDeclaration<'a>>,
    /// For each module, the index in `symbols` of each of its names.
    pub names: Vec<FxHashMap<&'a str, usize>>,
}

/// One appearance of a name.
#[derive(Clone, Copy)]
pub(super) struct SymbolDeclaration<'a> {
    pub id: DeclarationId,
    pub item: ModuleItem<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum ModuleItem<'a> {
    Function(&'a Function),
    Variable(&'a Variable),
}

/// Weakest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    Declared,
    Weak,
    Common { size: u64 },
    Strong,
}

impl<'a> ModuleItem<'a> {
    fn name(self) -> &'a str {
        match self {
            ModuleItem::Function(function) => &function.name,
            ModuleItem::Variable(variable) => &variable.name,
        }
    }

    fn linkage(self) -> Linkage {
        match self {
            ModuleItem::Function(function) => function.linkage,
            ModuleItem::Variable(variable) => variable.linkage,
        }
    }

    fn line(self) -> u32 {
        match self {
            ModuleItem::Function(function) => function.line,
            ModuleItem::Variable(variable) => variable.line,
        }
    }

    fn strength(self) -> Strength {
        match (self, self.linkage()) {
            (ModuleItem::Function(function), _) if !function.is_defined() => Strength::Declared,
            (_, Linkage::Extern) => Strength::Declared,
            (_, Linkage::Weak) => Strength::Weak,
            (ModuleItem::Variable(variable), Linkage::Common) => Strength::Common { size: variable.size() },
            _ => Strength::Strong,
        }
    }
}

pub(super) fn resolve(modules: &[LinkedModule]) -> Result<Resolution<'_>, LoadError> {
    let mut resolution = Resolution { symbols: Vec::new(), names: Vec::new() };
    let mut external_names: FxHashMap<&str, usize> = FxHashMap::default();
    for (module, LinkedModule { ptx, .. }) in modules.iter().enumerate() {
        let mut names = FxHashMap::default();
        let functions = ptx.functions.iter().map(ModuleItem::Function).enumerate();
        let variables = ptx.variables.iter().map(ModuleItem::Variable).enumerate();
        for (index, item) in functions.chain(variables) {
            // The first declaration of a name in a module decides whether the name is internal there.
            let new_symbol = resolution.symbols.len();
            let symbol = *names.entry(item.name()).or_insert_with(|| match item.linkage() {
                Linkage::Internal => new_symbol,
                _ => *external_names.entry(item.name()).or_insert(new_symbol),
            });
            let declaration = SymbolDeclaration { id: DeclarationId { module, index }, item };
            match resolution.symbols.get_mut(symbol) {
                Some(chosen) => keep_stronger(chosen, declaration)?,
                None => resolution.symbols.push(declaration),
            }
        }
        resolution.names.push(names);
    }
    Ok(resolution)
}

fn keep_stronger<'a>(chosen: &mut SymbolDeclaration<'a>, new: SymbolDeclaration<'a>) -> Result<(), LoadError> {
    if chosen.item.strength() == Strength::Strong && new.item.strength() == Strength::Strong {
        return Err(LoadError::link(new.item.line(), format!("`{}` is defined twice", new.item.name())));
    }
    if new.item.strength() > chosen.item.strength() {
        *chosen = new;
    }
    Ok(())
}
