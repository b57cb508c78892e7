//! Gives every module-level name its definition, by the usual rules for strong, weak and common symbols.
//!
//! A name that is declared and never defined is an error only where it is used: headers declare much that a program
//! never calls, and some functions, such as `vprintf`, are the driver's to provide.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use understudy_ptx::{Function, Linkage, Relocation, Space, Variable};

use super::LoadError;
use super::program::{Global, KernelInfo, Parameter, Program, Unit};

/// The limit of compute capability 7.0 and later.
const MAX_PARAMETER_BYTES: u64 = 32_764;

/// A function's place in the whole program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FunctionIndex(pub u32);

impl FunctionIndex {
    /// The value of a pointer to the function. It is not 0, and it is even: C++ marks virtual members with the low bit.
    pub fn pointer(self) -> u64 {
        (u64::from(self.0) + 1) * 16
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symbol {
    Function(FunctionIndex),
    /// A place in `Program::globals`.
    Global(u32),
    /// A place in `Program::shared`.
    Shared(u32),
    /// A variable that is declared `.extern` and defined nowhere.
    Undefined,
}

/// One appearance of a name.
#[derive(Clone, Copy)]
struct Declaration<'a> {
    unit: usize,
    place: usize,
    item: Item<'a>,
}

#[derive(Clone, Copy)]
enum Item<'a> {
    Function(&'a Function),
    Variable(&'a Variable),
}

/// Of two declarations of one name, the stronger counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    Declared,
    Weak,
    Common { size: u64 },
    Strong,
}

impl<'a> Item<'a> {
    fn head(self) -> (&'a str, Linkage, u32) {
        match self {
            Item::Function(function) => (&function.name, function.linkage, function.line),
            Item::Variable(variable) => (&variable.name, variable.linkage, variable.line),
        }
    }

    fn strength(self) -> Strength {
        match (self, self.head().1) {
            (Item::Function(function), _) if !function.is_defined() => Strength::Declared,
            (_, Linkage::Extern) => Strength::Declared,
            (_, Linkage::Weak) => Strength::Weak,
            (Item::Variable(variable), Linkage::Common) => Strength::Common { size: variable.size() },
            _ => Strength::Strong,
        }
    }
}

fn error(line: u32, message: String) -> LoadError {
    LoadError::Link { line, message }
}

pub(super) fn link(program: &mut Program) -> Result<(), LoadError> {
    let mut units = std::mem::take(&mut program.units);
    let resolved = resolve(&units)?;
    let symbols: Vec<Symbol> =
        resolved.chosen.iter().map(|&it| define(program, &units, it)).collect::<Result<_, _>>()?;
    let mut tables = Vec::new();
    for (unit, names) in units.iter().zip(&resolved.names) {
        let mut table: FxHashMap<_, _> = names.iter().map(|(&name, &at)| (name.to_owned(), symbols[at])).collect();
        for alias in &unit.module.aliases {
            let target = table.get(&alias.target).copied();
            let target = target.ok_or_else(|| error(alias.line, format!("`{}` is not declared", alias.target)))?;
            table.insert(alias.name.clone(), target);
        }
        tables.push(table);
    }
    for (declaration, &symbol) in resolved.chosen.iter().zip(&symbols) {
        match (declaration.item, symbol) {
            (Item::Variable(variable), Symbol::Global(index)) => {
                initialize(program, index, variable, |name| tables[declaration.unit].get(name).copied())?;
            }
            (Item::Function(function), Symbol::Function(index)) => {
                let mut inner = FxHashMap::default();
                for variable in units[declaration.unit].module.static_variables(function) {
                    let global = add_global(program, &variable);
                    inner.insert(variable.name.clone(), Symbol::Global(global));
                    let find = |name: &str| inner.get(name).or(tables[declaration.unit].get(name)).copied();
                    initialize(program, global, &variable, find)?;
                    program.statics.insert((index, variable.line, variable.name), global);
                }
            }
            _ => {}
        }
    }
    units.iter_mut().zip(tables).for_each(|(unit, table)| unit.symbols = table);
    program.units = units;
    Ok(())
}

struct Resolved<'a> {
    /// The declaration that counts, for each distinct symbol.
    chosen: Vec<Declaration<'a>>,
    /// For each unit, the place in `chosen` of each of its names.
    names: Vec<FxHashMap<&'a str, usize>>,
}

fn resolve(units: &[Unit]) -> Result<Resolved<'_>, LoadError> {
    let mut resolved = Resolved { chosen: Vec::new(), names: Vec::new() };
    // Internal names are kept apart by their unit's number.
    let mut places: FxHashMap<(Option<usize>, &str), usize> = FxHashMap::default();
    for (unit, Unit { module, .. }) in units.iter().enumerate() {
        let mut names = FxHashMap::default();
        let functions = module.functions.iter().map(Item::Function).enumerate();
        for (place, item) in functions.chain(module.variables.iter().map(Item::Variable).enumerate()) {
            let (name, linkage, line) = item.head();
            let declaration = Declaration { unit, place, item };
            let at = match names.entry(name) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let key = ((linkage == Linkage::Internal).then_some(unit), name);
                    *new.insert(*places.entry(key).or_insert(resolved.chosen.len()))
                }
            };
            match resolved.chosen.get_mut(at) {
                None => resolved.chosen.push(declaration),
                Some(old) if [old.item.strength(), item.strength()] == [Strength::Strong; 2] => {
                    return Err(error(line, format!("`{name}` is defined twice")));
                }
                Some(old) if old.item.strength() < item.strength() => *old = declaration,
                Some(_) => {}
            }
        }
        resolved.names.push(names);
    }
    Ok(resolved)
}

fn define(program: &mut Program, units: &[Unit], declaration: Declaration<'_>) -> Result<Symbol, LoadError> {
    let Declaration { unit, place, item } = declaration;
    match item {
        Item::Function(function) => {
            let index = FunctionIndex(program.functions.len() as u32);
            program.functions.push((unit, place));
            if function.is_entry && function.is_defined() {
                program.kernel_names.entry(function.name.clone()).or_insert(program.kernels.len());
                program.kernels.push(kernel_info(&units[unit], function, index)?);
            }
            Ok(Symbol::Function(index))
        }
        Item::Variable(variable) => match variable.space {
            Space::Shared => {
                program.shared.push((unit, place));
                Ok(Symbol::Shared(program.shared.len() as u32 - 1))
            }
            _ if variable.linkage == Linkage::Extern => Ok(Symbol::Undefined),
            Space::Global | Space::Const => {
                program.global_names.entry(variable.name.clone()).or_insert(program.globals.len());
                Ok(Symbol::Global(add_global(program, variable)))
            }
            space => Err(error(variable.line, format!("{space} variables must be declared inside functions"))),
        },
    }
}

fn kernel_info(unit: &Unit, function: &Function, index: FunctionIndex) -> Result<KernelInfo, LoadError> {
    let mut parameters = Vec::new();
    let mut end = 0u64;
    for parameter in &function.prototype.params {
        let offset = end.next_multiple_of(parameter.align.into());
        end = offset + parameter.size();
        if end > MAX_PARAMETER_BYTES {
            let message = format!("the parameters of `{}` exceed {MAX_PARAMETER_BYTES} bytes", function.name);
            return Err(error(function.line, message));
        }
        parameters.push(Parameter { offset: offset as u32, size: parameter.size() as u32 });
    }
    Ok(KernelInfo {
        name: function.name.clone(),
        parameters,
        parameter_bytes: end as u32,
        tuning: function.tuning,
        architecture: unit.module.target.architecture,
        function: index,
    })
}

fn add_global(program: &mut Program, variable: &Variable) -> u32 {
    let Variable { space, ty, align, managed, .. } = *variable;
    let (name, size) = (variable.name.clone(), variable.size());
    let (bytes, relocations, functions) = Default::default();
    program.globals.push(Global { name, space, ty, size, align, managed, bytes, relocations, functions });
    program.globals.len() as u32 - 1
}

/// Fills in the pointers to functions now, and leaves those to variables until they have addresses.
fn initialize(
    program: &mut Program,
    index: u32,
    variable: &Variable,
    find: impl Fn(&str) -> Option<Symbol>,
) -> Result<(), LoadError> {
    let Some(initializer) = &variable.initializer else { return Ok(()) };
    let global = &mut program.globals[index as usize];
    global.bytes.clone_from(&initializer.bytes);
    for relocation in &initializer.relocations {
        match find(&relocation.symbol) {
            Some(Symbol::Global(target)) => global.relocations.push((relocation.clone(), target)),
            Some(Symbol::Function(function)) => {
                relocate(&mut global.bytes, relocation, function.pointer());
                global.functions.push(function);
            }
            Some(Symbol::Undefined) => {
                return Err(LoadError::Undefined { line: variable.line, name: relocation.symbol.clone() });
            }
            _ => {
                let message = format!("`{}` is neither a function nor a defined global variable", relocation.symbol);
                return Err(error(variable.line, message));
            }
        }
    }
    Ok(())
}

pub(super) fn relocate(bytes: &mut [u8], relocation: &Relocation, address: u64) {
    let value = address.wrapping_add_signed(relocation.addend).to_le_bytes();
    let part = &value[relocation.bytes.start.into()..relocation.bytes.end.into()];
    bytes[relocation.offset as usize..][..part.len()].copy_from_slice(part);
}
