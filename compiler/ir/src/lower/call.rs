//! `call`. An indirect call is a switch over the functions that its pointer could lead to.

use understudy_ptx::{Operand, Prototype, Statement};

use super::link::{FunctionIndex, Symbol};
use super::scope::{Binding, Storage};
use super::{Context, Program, Result, Row, invalid, parameter, runtime};
use crate::{Op, Terminator, Trap, Type, Value, Values};

pub(super) const ROWS: &[Row] = &[Row::effect("call", call).note("Direct and indirect, recursive and variadic")];

fn call(cx: &mut Context) -> Result<()> {
    cx.flag("uni");
    let (results, rest) = leading_list(cx.operands);
    let [Operand::Name(callee), rest @ ..] = rest else { return Err(invalid("it names no function")) };
    let (arguments, rest) = leading_list(rest);
    let (prototype, target) = match (cx.binding(callee)?, rest) {
        (Binding::Function(function), []) => (&cx.program.function(function).1.prototype, Target::Direct(function)),
        (Binding::Register(register), [Operand::Name(description)]) => {
            let (prototype, candidates) = candidates(cx, description)?;
            (prototype, Target::Indirect(cx.read_register(callee, register.ty)?, candidates))
        }
        _ => return Err(invalid(format!("`{callee}` is neither a function nor a pointer with a prototype"))),
    };
    // A variadic function need not be given its array.
    let omits_array = matches!(prototype.params.get(arguments.len()..), Some([last]) if last.elements == 0);
    if arguments.len() + usize::from(omits_array) != prototype.params.len() || results.len() != prototype.returns.len()
    {
        return Err(invalid(format!("its arguments or results do not match the declaration of `{callee}`")));
    }
    let mut values = Values::new();
    for (argument, formal) in arguments.iter().zip(&prototype.params) {
        values.extend(cx.argument(argument, formal)?);
        cx.check_size()?;
    }
    values.extend(omits_array.then(|| cx.b32(0)));
    let returns = parameter::types(&prototype.returns)?;
    let returned = match target {
        Target::Direct(function) => invoke(cx, function, &values, &returns)?,
        Target::Indirect(pointer, candidates) => dispatch(cx, pointer, &candidates, &values, &returns)?,
    };
    let mut returned = returned.into_iter();
    results.iter().zip(&prototype.returns).try_for_each(|(result, formal)| match result {
        Operand::Name(name) => cx.scatter(name, formal, &mut returned),
        _ => Err(invalid("a result must go to a register or a .param variable")),
    })
}

enum Target {
    Direct(FunctionIndex),
    Indirect(Value, Vec<FunctionIndex>),
}

fn leading_list<'a>(operands: &'a [Operand<'a>]) -> (&'a [Operand<'a>], &'a [Operand<'a>]) {
    match operands {
        [Operand::List(list), rest @ ..] => (list, rest),
        _ => (&[], operands),
    }
}

/// The prototype and possible targets of an indirect call, from its last operand.
fn candidates<'a>(cx: &mut Context<'a, '_>, description: &'a str) -> Result<(&'a Prototype, Vec<FunctionIndex>)> {
    let program = cx.program;
    let (prototype, mut functions) = match cx.binding(description)? {
        Binding::Prototype(prototype) => (Some(prototype), program.address_taken().to_vec()),
        Binding::Targets(names) => {
            let function = |name: &'a String| match cx.binding(name)? {
                Binding::Function(function) => Ok(function),
                _ => Err(invalid(format!("`{name}` is not a function"))),
            };
            (None, names.iter().map(function).collect::<Result<_>>()?)
        }
        Binding::Variable(Storage::Global(table, _), _) => (None, program.globals[table as usize].functions.clone()),
        _ => (None, Vec::new()),
    };
    let prototype = prototype.or(functions.first().map(|&first| &program.function(first).1.prototype));
    let prototype = prototype.ok_or_else(|| invalid(format!("`{description}` describes no functions")))?;
    let wanted = (parameter::types(&prototype.params)?, parameter::types(&prototype.returns)?);
    functions.retain(|&function| {
        let function = program.function(function).1;
        let exists = function.is_defined() || runtime::provides(&function.name);
        exists && !function.is_entry && parameter::signature(function).is_ok_and(|signature| signature == wanted)
    });
    functions.sort_unstable();
    functions.dedup();
    Ok((prototype, functions))
}

fn invoke(cx: &mut Context, index: FunctionIndex, arguments: &[Value], returns: &[Type]) -> Result<Values> {
    let function = cx.program.function(index).1;
    if function.is_entry {
        return Err(invalid(format!("`{}` is a kernel", function.name)));
    }
    if !function.is_defined() {
        return runtime::call(cx, &function.name, arguments, returns);
    }
    let id = cx.kernel.want(index);
    Ok(cx.emit(Op::Call(id), arguments, returns))
}

fn dispatch(
    cx: &mut Context,
    pointer: Value,
    candidates: &[FunctionIndex],
    arguments: &[Value],
    returns: &[Type],
) -> Result<Values> {
    let results: Vec<_> = returns.iter().map(|&ty| cx.new_variable(ty)).collect();
    let cases: Vec<_> = candidates.iter().map(|function| (function.pointer(), cx.new_block())).collect();
    let (pointer, bad) = (cx.resize(pointer, Type::B64), cx.new_block());
    cx.switch(pointer, &cases, bad);
    cx.block = bad;
    cx.terminate(Terminator::Trap(Trap::BadTarget));
    let after = cx.new_block();
    for (&function, &(_, block)) in candidates.iter().zip(&cases) {
        cx.block = block;
        let values = invoke(cx, function, arguments, returns)?;
        results.iter().zip(values).for_each(|(&result, value)| cx.set(result, value));
        cx.jump(after);
        cx.check_size()?;
    }
    cx.block = after;
    Ok(results.into_iter().map(|result| cx.get(result)).collect())
}

/// The functions that stand in an initialiser or are the source of a `mov`, anywhere in the program: a pointer may
/// have been made by another kernel.
pub(super) fn address_taken(program: &Program) -> Vec<FunctionIndex> {
    let mut taken: Vec<FunctionIndex> = program.globals.iter().flat_map(|global| &global.functions).copied().collect();
    for index in 0..program.functions.len() as u32 {
        let (unit, function) = program.function(FunctionIndex(index));
        // A body that does not parse never runs, so it makes no pointers.
        for statement in unit.module.body(function).unwrap_or_default().statements {
            if let Statement::Instruction(instruction) = statement
                && let ("mov", [_, Operand::Name(name)]) = (instruction.opcode, &instruction.operands[..])
                && let Some(&Symbol::Function(function)) = unit.symbols.get(*name)
            {
                taken.push(function);
            }
        }
    }
    taken
}
