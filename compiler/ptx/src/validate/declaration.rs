//! The rules for variables, parameters and the heads of functions.

use super::scope::Origin;
use super::symbols::{ModuleSymbol, ModuleSymbols, is_same_prototype};
use crate::declarations::{Alias, Function, Linkage, Prototype, Variable};
use crate::isa::Requirement;
use crate::module::Module;
use crate::types::{Space, Type, TypeClass};

const MAX_VECTOR_BYTES: u32 = 16;
/// The size of the bank that holds a module's `.const` variables.
const MAX_CONSTANT_BYTES: u64 = 64 << 10;
/// What a kernel's parameters could take before PTX 8.1.
const SMALL_PARAMETER_BYTES: u64 = 4352;

/// Checks a variable anywhere but among a kernel's parameters.
pub(super) fn check_variable(module: &Module, variable: &Variable, origin: Origin) -> Result<(), String> {
    if variable.ty.class() == TypeClass::Opaque && (origin != Origin::Module || variable.space != Space::Global) {
        return Err(format!("a {} must be a .global variable outside functions, or a kernel's parameter", variable.ty));
    }
    if variable.ty.class() == TypeClass::Opaque && variable.linkage == Linkage::Common {
        return Err(format!("a {} cannot be `.common`", variable.ty));
    }
    check_storage(module, variable, origin)
}

fn check_storage(module: &Module, variable: &Variable, origin: Origin) -> Result<(), String> {
    let &Variable { ref name, space, ty, vector_length, linkage, .. } = variable;
    let require = |requirement| Requirement::new(requirement).check(module.isa(), format_args!("the type {ty}"));
    match ty {
        Type::B128 if !variable.is_array => require("8.3/70")?,
        Type::F16x2 if !variable.is_array => require("4.2/53")?,
        Type::SamplerRef if !module.options.has_separate_samplers => {
            return Err("a .samplerref needs the target option `texmode_independent`".to_owned());
        }
        _ if ty.is_for_instructions_only() => return Err(format!("only instructions can have the type {ty}")),
        _ => {}
    }
    let is_formal = matches!(origin, Origin::Parameter | Origin::Result);
    let fault = if ty == Type::Pred && (space != Space::Reg || vector_length > 1) {
        "is a predicate, and so must be a scalar register"
    } else if vector_length > 1 && ty.class() == TypeClass::Opaque {
        "has a type that makes no vectors"
    } else if vector_length * ty.bytes() > MAX_VECTOR_BYTES {
        "is a vector of more than 128 bits"
    } else if space == Space::Reg && variable.is_array {
        "is a register, and so cannot be an array"
    } else if space == Space::Param && !variable.is_array && (vector_length > 1 || ty == Type::F16x2) {
        "has a type that .param space cannot hold"
    } else if variable.is_unsized() && linkage != Linkage::Extern && !is_formal {
        "is an array without a size, and is not `.extern`"
    } else if variable.initializer.is_some() && linkage == Linkage::Extern {
        "is `.extern`, and so cannot have an initialiser"
    } else if variable.initializer.is_some() && matches!(ty, Type::F16 | Type::F16x2) {
        "has a type that cannot have an initialiser"
    } else if space != Space::Global && (variable.managed || linkage == Linkage::Common) {
        "is managed or `.common`, and so must be .global"
    } else {
        return Ok(());
    };
    Err(format!("`{name}` {fault}"))
}

/// Checks a variable outside functions.
pub(super) fn check_module_variable(
    module: &Module,
    symbols: &ModuleSymbols,
    variable: &Variable,
) -> Result<(), String> {
    check_variable(module, variable, Origin::Module)?;
    for relocation in variable.initializer.iter().flat_map(|initializer| &initializer.relocations) {
        let name = &relocation.symbol;
        let is_later = match symbols.find(module, name) {
            Some(ModuleSymbol::Variable(target)) if std::ptr::eq(target, variable) => true,
            symbol => symbol.is_some_and(|symbol| symbol.line() > variable.line),
        };
        if is_later {
            return Err(format!("`{name}` is used before it is declared"));
        }
    }
    Ok(())
}

/// Where variables end, if `variable` is placed after `used` bytes.
pub(super) fn place(used: u64, variable: &Variable) -> u64 {
    let size = variable.size().saturating_mul(variable.range_length.unwrap_or(1).into());
    used.checked_next_multiple_of(variable.align.into()).unwrap_or(u64::MAX).saturating_add(size)
}

pub(super) fn check_constant_bytes(bytes: u64) -> Result<(), String> {
    if bytes > MAX_CONSTANT_BYTES {
        return Err(format!("{bytes} bytes of constant memory exceed the limit of {MAX_CONSTANT_BYTES}"));
    }
    Ok(())
}

/// Checks all of a function but its body.
pub(super) fn check_function(module: &Module, function: &Function) -> Result<(), String> {
    let name = &function.name;
    if function.linkage == Linkage::Extern && function.is_defined() {
        return Err(format!("`{name}` is `.extern`, and so cannot have a body"));
    }
    if function.tuning.never_returns && !function.prototype.returns.is_empty() {
        return Err(format!("`{name}` is `.noreturn`, and so cannot have a result"));
    }
    if !function.is_entry {
        return check_prototype(module, &function.prototype);
    }
    for parameter in &function.prototype.params {
        if parameter.space != Space::Param || parameter.is_unsized() {
            return Err(format!("`{}` is a kernel's parameter, and so needs .param space and a size", parameter.name));
        }
        check_storage(module, parameter, Origin::Parameter)?;
    }
    let bytes = function.prototype.params.iter().fold(0, place);
    if bytes > SMALL_PARAMETER_BYTES {
        let feature = format_args!("a kernel with more than {SMALL_PARAMETER_BYTES} bytes of parameters");
        Requirement::new("8.1/70").check(module.isa(), feature)?;
    }
    Ok(())
}

/// Checks the parameters and results of a device function.
pub(super) fn check_prototype(module: &Module, prototype: &Prototype) -> Result<(), String> {
    let Prototype { returns, params } = prototype;
    for formal in returns.iter().chain(params) {
        check_variable(module, formal, Origin::Parameter)?;
    }
    if returns.len() > 1 && returns.iter().any(|result| result.space != Space::Reg) {
        return Err("several results must all be registers".to_owned());
    }
    if returns.iter().chain(params.iter().rev().skip(1)).any(Variable::is_unsized) {
        return Err("only the last parameter may be an array without a size".to_owned());
    }
    if params.last().is_some_and(Variable::is_unsized) {
        Requirement::new("6.0/30").check(module.isa(), "a parameter without a size")?;
    }
    Ok(())
}

pub(super) fn check_alias(module: &Module, symbols: &ModuleSymbols, alias: &Alias) -> Result<(), String> {
    let function = |name: &str| match symbols.find(module, name) {
        Some(ModuleSymbol::Function(function)) if !function.is_entry && function.line <= alias.line => Ok(function),
        _ => Err(format!("`{name}` is not declared as a device function")),
    };
    let declared = function(&alias.name)?;
    if declared.is_defined() {
        return Err(format!("`{}` has a body, and so cannot be an alias", alias.name));
    }
    if !is_same_prototype(&declared.prototype, &function(&alias.target)?.prototype) {
        return Err(format!("`{}` and `{}` have different prototypes", alias.name, alias.target));
    }
    Ok(())
}
