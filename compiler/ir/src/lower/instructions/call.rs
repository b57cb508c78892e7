//! `call`. An indirect call is promoted to a switch over direct calls of the functions that its pointer could lead to.

use understudy_ptx::{Operand, Prototype};

use super::definition::{InstructionDef, effectful};
use super::driver_functions;
use crate::lower::calling_convention::{FunctionType, part_types};
use crate::lower::context::LoweringContext;
use crate::lower::error::{Result, unexpected};
use crate::lower::link::FunctionIndex;
use crate::lower::scope::{Binding, VariableStorage};
use crate::{Op, Terminator, Trap, Type, Value, Values};

pub(super) const INSTRUCTIONS: &[InstructionDef] =
    &[effectful("call", call).note("Direct and indirect, recursive and variadic")];

enum Callee {
    Direct(FunctionIndex),
    Indirect { pointer: Value, candidates: Vec<FunctionIndex> },
}

/// `call (results), function, (arguments)`, or `call (results), pointer, (arguments), targets`. Either list may be
/// left out.
fn call(cx: &mut LoweringContext) -> Result<()> {
    cx.take_flag("uni");
    let (results, rest) = split_leading_list(cx.operands);
    let [Operand::Name(name), rest @ ..] = rest else { return Err(unexpected("it names no function")) };
    let (arguments, rest) = split_leading_list(rest);
    let (prototype, callee) = match (cx.binding(name)?, rest) {
        (Binding::Function(function), []) => (&cx.program.function(function).prototype, Callee::Direct(function)),
        (Binding::Register(register), [Operand::Name(targets)]) => {
            let (prototype, candidates) = indirect_targets(cx, targets)?;
            (prototype, Callee::Indirect { pointer: cx.read_register(name, register.ty)?, candidates })
        }
        _ => return Err(unexpected(format!("`{name}` is neither a function nor a pointer with a prototype"))),
    };

    // A variadic function need not be given its array, and then gets a null address.
    let omits_array = matches!(prototype.params.get(arguments.len()..), Some([last]) if last.is_unsized());
    let arguments_match = omits_array || arguments.len() == prototype.params.len();
    if !arguments_match || results.len() != prototype.returns.len() {
        return Err(unexpected(format!("its arguments or results do not match the declaration of `{name}`")));
    }
    let mut parts = Values::new();
    for (argument, formal) in arguments.iter().zip(&prototype.params) {
        parts.extend(cx.read_argument(argument, formal)?);
        cx.check_size()?;
    }
    if omits_array {
        parts.push(cx.b32(0));
    }

    let returns = part_types(&prototype.returns)?;
    let returned = match callee {
        Callee::Direct(function) => call_direct(cx, function, &parts, &returns)?,
        Callee::Indirect { pointer, candidates } => call_indirect(cx, pointer, &candidates, &parts, &returns)?,
    };
    let mut returned = returned.into_iter();
    for (result, formal) in results.iter().zip(&prototype.returns) {
        let Operand::Name(name) = result else {
            return Err(unexpected("a result must go to a register or a .param variable"));
        };
        cx.write_parts(name, formal, &mut returned)?;
    }
    Ok(())
}

/// The list in parentheses at the start of `operands`, which is empty if there is none, and the operands after it.
fn split_leading_list<'a>(operands: &'a [Operand<'a>]) -> (&'a [Operand<'a>], &'a [Operand<'a>]) {
    match operands {
        [Operand::List(list), rest @ ..] => (list, rest),
        _ => (&[], operands),
    }
}

/// The prototype and the possible callees of an indirect call. Its last operand, `targets`, names a `.callprototype`, a
/// `.calltargets` list, or a variable that holds a table of functions.
fn indirect_targets<'a>(
    cx: &mut LoweringContext<'a, '_>,
    targets: &'a str,
) -> Result<(&'a Prototype, Vec<FunctionIndex>)> {
    let program = cx.program;
    let (declared_prototype, mut functions) = match cx.binding(targets)? {
        Binding::Prototype(prototype) => (Some(prototype), program.address_taken_functions().to_vec()),
        Binding::Targets(names) => {
            let function = |name: &'a String| match cx.binding(name)? {
                Binding::Function(function) => Ok(function),
                _ => Err(unexpected(format!("`{name}` is not a function"))),
            };
            (None, names.iter().map(function).collect::<Result<_>>()?)
        }
        Binding::Variable { storage: VariableStorage::Global(table, _), .. } => {
            (None, program.globals[table as usize].functions.clone())
        }
        _ => (None, Vec::new()),
    };
    let first_prototype = functions.first().map(|&first| &program.function(first).prototype);
    let Some(prototype) = declared_prototype.or(first_prototype) else {
        return Err(unexpected(format!("`{targets}` describes no functions")));
    };

    let expected_type = FunctionType::of_prototype(prototype)?;
    functions.retain(|&index| {
        let function = program.function(index);
        let exists = function.is_defined() || driver_functions::provides(&function.name);
        exists && !function.is_entry && FunctionType::of(function).is_ok_and(|ty| ty == expected_type)
    });
    functions.sort_unstable();
    functions.dedup();
    Ok((prototype, functions))
}

fn call_direct(
    cx: &mut LoweringContext,
    index: FunctionIndex,
    arguments: &[Value],
    returns: &[Type],
) -> Result<Values> {
    let function = cx.program.function(index);
    if function.is_entry {
        return Err(unexpected(format!("`{}` is a kernel", function.name)));
    }
    if !function.is_defined() {
        return driver_functions::call(cx, &function.name, arguments, returns);
    }
    let id = cx.kernel.callee_id(index);
    Ok(cx.emit(Op::Call(id), arguments, returns))
}

/// Traps if `pointer` is none of the `candidates`.
fn call_indirect(
    cx: &mut LoweringContext,
    pointer: Value,
    candidates: &[FunctionIndex],
    arguments: &[Value],
    returns: &[Type],
) -> Result<Values> {
    let results: Vec<_> = returns.iter().map(|&ty| cx.new_variable(ty)).collect();
    let cases: Vec<_> = candidates.iter().map(|function| (function.pointer(), cx.new_block())).collect();
    let pointer = cx.resize(pointer, Type::B64);
    let no_match = cx.new_block();
    if cases.is_empty() {
        // Testing the pointer keeps the load that gave it, which faults first if it reads a virtual table of the host's.
        let null = cx.new_block();
        cx.switch(pointer, &[(0, null)], no_match);
        cx.block = null;
        cx.terminate(Terminator::Trap(Trap::BadTarget));
    } else {
        cx.switch(pointer, &cases, no_match);
    }
    cx.block = no_match;
    cx.terminate(Terminator::Trap(Trap::BadTarget));

    let after = cx.new_block();
    for (&function, &(_, block)) in candidates.iter().zip(&cases) {
        cx.block = block;
        let values = call_direct(cx, function, arguments, returns)?;
        for (&result, value) in results.iter().zip(values) {
            cx.set(result, value);
        }
        cx.jump(after);
        cx.check_size()?;
    }
    cx.block = after;
    Ok(results.into_iter().map(|result| cx.get(result)).collect())
}
