//! The linker: gives every module-level name its definition, and every variable its initial bytes.
//!
//! A name that is declared and never defined is an error only where it is used: headers declare much that a program
//! never calls, and some functions, such as `vprintf`, are the driver's to provide.

mod program;
mod resolve;

pub(super) use program::{FunctionIndex, LinkedModule, LinkedProgram, StaticKey, Symbol};
pub use program::{Global, KernelInfo, Parameter};

use rustc_hash::FxHashMap;
use understudy_ptx::image::Source;
use understudy_ptx::{Function, Linkage, Module, Space, Variable};

use super::error::LoadError;
use resolve::{ModuleItem, SymbolDeclaration, resolve};

/// The limit of compute capability 7.0 and later.
const MAX_KERNEL_PARAMETER_BYTES: u64 = 32_764;

type SymbolTable = FxHashMap<String, Symbol>;

/// Indexes and links the modules.
pub(super) fn link(sources: Vec<Source>) -> Result<LinkedProgram, LoadError> {
    let mut program = LinkedProgram::default();
    let mut modules = Vec::new();
    for source in sources {
        program.text_bytes += source.text.len();
        let ptx = Module::parse(source.text).map_err(LoadError::Parse)?;
        modules.push(LinkedModule::new(ptx, source.allows_contraction));
    }

    let resolution = resolve(&modules)?;
    let mut symbols = Vec::new();
    for &declaration in &resolution.symbols {
        symbols.push(define(&mut program, &modules[declaration.id.module].ptx, declaration)?);
    }
    let mut tables = Vec::new();
    for (module, names) in modules.iter().zip(&resolution.names) {
        tables.push(symbol_table(&module.ptx, names, &symbols)?);
    }

    // An initialiser may name any symbol, so these come last.
    for (declaration, &symbol) in resolution.symbols.iter().zip(&symbols) {
        let table = &tables[declaration.id.module];
        match (declaration.item, symbol) {
            (ModuleItem::Variable(variable), Symbol::Global(index)) => {
                initialise(&mut program.globals[index as usize], variable, |name| table.get(name).copied())?;
            }
            (ModuleItem::Function(function), Symbol::Function(index)) => {
                let variables = modules[declaration.id.module].ptx.static_variables(function);
                define_statics(&mut program, index, variables, table)?;
            }
            _ => {}
        }
    }

    for (module, table) in modules.iter_mut().zip(tables) {
        module.symbols = table;
    }
    program.modules = modules;
    Ok(program)
}

/// Adds the function or variable that resolution has chosen to the program.
fn define(program: &mut LinkedProgram, module: &Module, declaration: SymbolDeclaration) -> Result<Symbol, LoadError> {
    match declaration.item {
        ModuleItem::Function(function) => {
            let index = FunctionIndex(program.functions.len() as u32);
            program.functions.push(declaration.id);
            if function.is_entry && function.is_defined() {
                program.kernels_by_name.entry(function.name.clone()).or_insert(program.kernels.len());
                program.kernels.push(kernel_info(module, function, index)?);
            }
            Ok(Symbol::Function(index))
        }
        ModuleItem::Variable(variable) => match variable.space {
            Space::Shared => {
                let index = program.shared_variables.len() as u32;
                program.shared_variables.push(declaration.id);
                Ok(Symbol::Shared(index))
            }
            _ if variable.linkage == Linkage::Extern => Ok(Symbol::Undefined),
            Space::Global | Space::Const => {
                program.globals_by_name.entry(variable.name.clone()).or_insert(program.globals.len());
                Ok(Symbol::Global(add_global(program, variable)))
            }
            space => {
                Err(LoadError::link(variable.line, format!("{space} variables must be declared inside functions")))
            }
        },
    }
}

/// What each of a module's names and aliases stands for. `names` gives indices in `symbols`.
fn symbol_table(module: &Module, names: &FxHashMap<&str, usize>, symbols: &[Symbol]) -> Result<SymbolTable, LoadError> {
    let mut table: SymbolTable = names.iter().map(|(&name, &index)| (name.to_owned(), symbols[index])).collect();
    for alias in &module.aliases {
        let Some(&target) = table.get(&alias.target) else {
            return Err(LoadError::link(alias.line, format!("`{}` is not declared", alias.target)));
        };
        table.insert(alias.name.clone(), target);
    }
    Ok(table)
}

/// Adds the `.global` and `.const` variables declared inside a function. Each may point to those before it.
fn define_statics(
    program: &mut LinkedProgram,
    function: FunctionIndex,
    variables: Vec<Variable>,
    module_table: &SymbolTable,
) -> Result<(), LoadError> {
    let mut function_table = SymbolTable::default();
    for variable in variables {
        let index = add_global(program, &variable);
        function_table.insert(variable.name.clone(), Symbol::Global(index));
        let find = |name: &str| function_table.get(name).or(module_table.get(name)).copied();
        initialise(&mut program.globals[index as usize], &variable, find)?;
        program.statics.insert(StaticKey { function, line: variable.line, name: variable.name }, index);
    }
    Ok(())
}

fn kernel_info(module: &Module, function: &Function, index: FunctionIndex) -> Result<KernelInfo, LoadError> {
    let mut parameters = Vec::new();
    let mut end = 0u64;
    for parameter in &function.prototype.params {
        let offset = end.next_multiple_of(parameter.align.into());
        end = offset + parameter.size();
        if end > MAX_KERNEL_PARAMETER_BYTES {
            let message = format!("the parameters of `{}` exceed {MAX_KERNEL_PARAMETER_BYTES} bytes", function.name);
            return Err(LoadError::link(function.line, message));
        }
        parameters.push(Parameter { offset: offset as u32, size: parameter.size() as u32 });
    }
    Ok(KernelInfo {
        name: function.name.clone(),
        parameters,
        parameter_bytes: end as u32,
        tuning: function.tuning,
        architecture: module.target.architecture,
        function: index,
    })
}

/// Adds a global that is all zeros, and gives its index.
fn add_global(program: &mut LinkedProgram, variable: &Variable) -> u32 {
    let index = program.globals.len() as u32;
    program.globals.push(Global {
        name: variable.name.clone(),
        space: variable.space,
        ty: variable.ty,
        size: variable.size(),
        align: variable.align,
        managed: variable.managed,
        bytes: Vec::new(),
        relocations: Vec::new(),
        functions: Vec::new(),
    });
    index
}

/// Fills in the pointers to functions now, and leaves those to variables until they have addresses.
fn initialise(
    global: &mut Global,
    variable: &Variable,
    find: impl Fn(&str) -> Option<Symbol>,
) -> Result<(), LoadError> {
    let Some(initializer) = &variable.initializer else { return Ok(()) };
    global.bytes.clone_from(&initializer.bytes);
    for relocation in &initializer.relocations {
        match find(&relocation.symbol) {
            Some(Symbol::Global(target)) => global.relocations.push((relocation.clone(), target)),
            Some(Symbol::Function(function)) => {
                relocation.apply(&mut global.bytes, function.pointer());
                global.functions.push(function);
            }
            Some(Symbol::Undefined) => {
                return Err(LoadError::Undefined { line: variable.line, name: relocation.symbol.clone() });
            }
            Some(Symbol::Shared(_)) | None => {
                let message = format!("`{}` is neither a function nor a defined global variable", relocation.symbol);
                return Err(LoadError::link(variable.line, message));
            }
        }
    }
    Ok(())
}
