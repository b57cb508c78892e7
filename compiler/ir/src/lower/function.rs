//! Lowers one function's statements, in order: scopes, declarations, labels and guarded instructions.
//!
//! Basic blocks are made in the order of the text, which the SIMT fallback takes as a hint of where diverged lanes
//! reconverge. A label may be used before it is reached, so it is bound to a placeholder block; its real block is made
//! when it is reached, and the edges are redirected at the end.

use cranelift_entity::SecondaryMap;
use understudy_ptx::{Guard, Instruction, Module, Statement};

use super::calling_convention::FunctionType;
use super::context::LoweringContext;
use super::error::{Failure, LowerError, Problem, Result, unsupported};
use super::instructions::{self, InstructionDef};
use super::kernel_state::KernelState;
use super::link::{FunctionIndex, KernelInfo, LinkedProgram};
use super::scope::Binding;
use super::types::PtxType;
use crate::{BasicBlock, Builder, Function, FunctionId};

/// Lowers the PTX function `index`, which is to have the number `id` in its kernel.
pub(super) fn lower_function(
    program: &LinkedProgram,
    kernel_info: &KernelInfo,
    kernel: &mut KernelState,
    index: FunctionIndex,
    id: FunctionId,
) -> Result<Function, LowerError> {
    let module = &program.module_of(index).ptx;
    let source = program.function(index);
    let error = |line, origin, problem| LowerError {
        kernel: Some(kernel_info.name.clone()),
        function: (!source.is_entry).then(|| source.name.clone()),
        line,
        origin,
        problem,
    };
    let body = module.body(source).map_err(|parse| error(parse.line, None, Problem::Invalid(parse.message)))?;
    program.validate_body(index, &body).map_err(|invalid| {
        error(invalid.line, origin(module, &body.statements, invalid.line), Problem::Invalid(invalid.message))
    })?;
    let ty = FunctionType::of(source).map_err(|failure| error(source.line, None, failure.into()))?;

    let mut function = Function::new(&source.name, &ty.params, &ty.returns);
    let builder = Builder::new(&mut function, Function::ENTRY);
    let mut cx = LoweringContext::new(builder, program, kernel_info, kernel, index, id, &body);
    if let Err(failure) = lower_statements(&mut cx, &body.statements) {
        return Err(error(cx.line, origin(module, &body.statements, cx.line), failure.into()));
    }
    cx.record_source_lines();
    Ok(function)
}

/// The `file:line` in the original source of the instruction on this line of the PTX.
fn origin(module: &Module, statements: &[Statement], line: u32) -> Option<String> {
    let location = statements.iter().find_map(|statement| match statement {
        Statement::Instruction(instruction) if instruction.line == line => instruction.source,
        _ => None,
    })?;
    Some(format!("{}:{}", module.file(location.file)?, location.line))
}

fn lower_statements<'a>(cx: &mut LoweringContext<'a, '_>, statements: &'a [Statement<'a>]) -> Result<()> {
    let mut labels = labels_by_scope(statements).into_iter();
    let mut real_blocks: SecondaryMap<BasicBlock, Option<BasicBlock>> = SecondaryMap::new();
    // The parameters have a scope of their own, round the body's.
    cx.scopes.open()?;
    cx.bind_parameters()?;
    open_scope(cx, labels.next().unwrap_or_default())?;
    for statement in statements {
        match statement {
            Statement::Open => open_scope(cx, labels.next().unwrap_or_default())?,
            Statement::Close => cx.scopes.close(),
            Statement::Variable(declaration) => cx.declare(declaration)?,
            Statement::Label { name, .. } => {
                let block = cx.new_block();
                real_blocks[cx.label(name)?] = Some(block);
                cx.jump(block);
                cx.block = block;
            }
            Statement::Function(_) | Statement::Targets { .. } | Statement::Prototype { .. } => {}
            Statement::Instruction(instruction) => lower_instruction(cx, instruction)?,
        }
        cx.check_size()?;
    }
    cx.emit_return()?;
    for edge in cx.function.blocks.values_mut().flat_map(|block| block.terminator.edges_mut()) {
        edge.block = real_blocks[edge.block].unwrap_or(edge.block);
    }
    Ok(())
}

/// For the outer scope and then for each `Open`, the statements that define its labels. Unlike a variable, a label is
/// visible in the whole of its scope.
fn labels_by_scope<'a>(statements: &'a [Statement<'a>]) -> Vec<Vec<&'a Statement<'a>>> {
    let mut scopes = vec![Vec::new()];
    let mut open_scopes = Vec::new();
    for statement in statements {
        match statement {
            Statement::Open => {
                open_scopes.push(scopes.len());
                scopes.push(Vec::new());
            }
            Statement::Close => {
                open_scopes.pop();
            }
            Statement::Label { .. } | Statement::Targets { .. } | Statement::Prototype { .. } => {
                let innermost = open_scopes.last().copied().unwrap_or(0);
                scopes[innermost].push(statement);
            }
            Statement::Variable(_) | Statement::Function(_) | Statement::Instruction(_) => {}
        }
    }
    scopes
}

fn open_scope<'a>(cx: &mut LoweringContext<'a, '_>, labels: Vec<&'a Statement<'a>>) -> Result<()> {
    cx.scopes.open()?;
    for statement in labels {
        let (name, binding) = match statement {
            Statement::Label { name, line } => {
                cx.line = *line;
                (name, Binding::Label(cx.new_block()))
            }
            Statement::Targets { name, targets, .. } => (name, Binding::Targets(targets)),
            Statement::Prototype { name, prototype, .. } => (name, Binding::Prototype(prototype)),
            _ => continue,
        };
        cx.scopes.bind(name, binding)?;
    }
    Ok(())
}

fn lower_instruction<'a>(cx: &mut LoweringContext<'a, '_>, instruction: &'a Instruction<'a>) -> Result<()> {
    cx.line = instruction.line;
    cx.instrument_line(instruction);
    let definition = instructions::look_up(instruction);
    let definition = definition.ok_or_else(|| unsupported(format!("`{}`", instruction.spelling())))?;
    cx.modifiers = instruction.modifiers.iter().copied().collect();
    for modifier in definition.name.split('.').skip(1) {
        cx.take_flag(modifier);
    }
    cx.operands = &instruction.operands;

    match lower_guarded(cx, definition, instruction.guard) {
        Ok(()) => match cx.modifiers.first() {
            Some(unread) => Err(unsupported(format!("`.{unread}` in `{}`", instruction.spelling()))),
            None => Ok(()),
        },
        Err(Failure::Unexpected(why)) => Err(unsupported(format!("`{}` ({why})", instruction.spelling()))),
        Err(failure @ Failure::Known(_)) => Err(failure),
    }
}

/// Under a guard predicate, a pure instruction runs anyway and selects its results; any other is branched round.
fn lower_guarded<'a>(
    cx: &mut LoweringContext<'a, '_>,
    definition: &InstructionDef,
    guard: Option<Guard<'a>>,
) -> Result<()> {
    let Some(guard) = guard else { return (definition.lower)(cx) };
    let predicate = cx.read_register(guard.predicate, PtxType::Pred)?;
    let holds = if guard.negated { cx.not(predicate) } else { predicate };
    if definition.is_pure {
        cx.with_guarded_writes(holds, definition.lower)
    } else {
        cx.emit_if(holds, definition.lower)
    }
}
