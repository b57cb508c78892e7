//! Lowers one function's statements, in order: scopes, declarations, labels and guards.
//!
//! Blocks are made in the order of the text, which the scheduler takes as a hint of where diverged lanes meet again.
//! A label that is used before it is reached is therefore a stand-in block, and its edges are moved at the end.

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;
use understudy_ptx::{Guard, Instruction, Space, Statement, Variable as Declaration, Version};

use super::kernel::KernelState;
use super::link::FunctionIndex;
use super::scope::{Binding, Register, Scopes, Storage};
use super::table::{self, Found, Row};
use super::{Context, KernelInfo, LowerError, Problem, Program, Result, Ty, invalid, parameter, unsupported};
use crate::{BasicBlock, Builder, Function, Type, Value};

/// The newest PTX whose every opcode and modifier the table knows of. Something unknown in a later one may be valid.
const KNOWN_VERSION: Version = Version { major: 9, minor: 0 };

/// The most local memory that CUDA gives a thread.
const MAX_FRAME_BYTES: u64 = 512 << 10;

/// The registers that one function may use. It may declare any number.
const MAX_REGISTERS: usize = 1 << 22;

pub(super) fn lower(
    program: &Program,
    info: &KernelInfo,
    kernel: &mut KernelState,
    index: FunctionIndex,
) -> std::result::Result<Function, LowerError> {
    let (unit, source) = program.function(index);
    let error = |line, origin, problem| LowerError {
        kernel: info.name.clone(),
        function: (!source.is_entry).then(|| source.name.clone()),
        line,
        origin,
        problem,
    };
    let body = unit.module.body(source).map_err(|it| error(it.line, None, Problem::Invalid(it.message)))?;
    let (params, returns) = parameter::signature(source).map_err(|problem| error(source.line, None, problem))?;
    let mut function = Function::new(&source.name, &params, &returns);
    let mut builder = Builder::new(&mut function, Function::ENTRY);
    builder.line = source.line;
    let mut context = Context {
        carry: builder.new_variable(Type::B1),
        builder,
        program,
        info,
        kernel,
        unit,
        index,
        source,
        scopes: Scopes::default(),
        escaping: parameter::escaping(&body),
        results: Vec::new(),
        modifiers: SmallVec::new(),
        operands: &[],
        guard: None,
    };
    let outcome = context.statements(&body.statements);
    let line = context.line;
    outcome.map_err(|problem| {
        let place = body.statements.iter().find_map(|statement| match statement {
            Statement::Instruction(instruction) if instruction.line == line => instruction.source,
            _ => None,
        });
        error(line, place.and_then(|place| Some(format!("{}:{}", unit.module.file(place.file)?, place.line))), problem)
    })?;
    context.note_sources();
    Ok(function)
}

/// For the outer scope and then for each `Open`, the numbers of the statements that define its labels.
fn labels_by_scope(statements: &[Statement<'_>]) -> Vec<Vec<usize>> {
    let (mut scopes, mut open) = (vec![Vec::new()], vec![0]);
    for (at, statement) in statements.iter().enumerate() {
        match statement {
            Statement::Open => {
                open.push(scopes.len());
                scopes.push(Vec::new());
            }
            Statement::Close => drop(open.pop()),
            Statement::Label { .. } | Statement::Targets { .. } | Statement::Prototype { .. } => {
                scopes[open.last().copied().unwrap_or(0)].push(at);
            }
            _ => {}
        }
    }
    scopes
}

impl<'a> Context<'a, '_> {
    fn statements(&mut self, statements: &'a [Statement<'a>]) -> Result<()> {
        let mut labels = labels_by_scope(statements).into_iter();
        let mut placed: SecondaryMap<BasicBlock, Option<BasicBlock>> = SecondaryMap::new();
        self.kernel.counted = None;
        self.scopes.open()?;
        self.bind_parameters()?;
        self.open_scope(statements, labels.next())?;
        for statement in statements {
            match statement {
                Statement::Open => self.open_scope(statements, labels.next())?,
                Statement::Close => self.scopes.close(),
                Statement::Variable(declaration) => self.declare(declaration)?,
                Statement::Label { name, .. } => {
                    let block = self.new_block();
                    placed[self.label(name)?] = Some(block);
                    self.jump(block);
                    self.block = block;
                }
                Statement::Targets { .. } | Statement::Prototype { .. } => {}
                Statement::Instruction(instruction) => self.instruction(instruction)?,
            }
            self.check_size()?;
        }
        self.leave()?;
        for edge in self.function.blocks.values_mut().flat_map(|block| block.terminator.edges_mut()) {
            edge.block = placed[edge.block].unwrap_or(edge.block);
        }
        Ok(())
    }

    /// A short statement can stand for much, such as a call with large arguments or many targets.
    pub(super) fn check_size(&self) -> Result<()> {
        if self.function.variables.len() > MAX_REGISTERS {
            return Err(unsupported(format!("a function that uses more than {MAX_REGISTERS} registers")));
        }
        self.kernel.check_room(self.function)
    }

    fn open_scope(&mut self, statements: &'a [Statement<'a>], labels: Option<Vec<usize>>) -> Result<()> {
        self.scopes.open()?;
        for at in labels.unwrap_or_default() {
            let (name, binding) = match &statements[at] {
                Statement::Label { name, line } => {
                    self.line = *line;
                    (name, Binding::Label(self.new_block()))
                }
                Statement::Targets { name, targets } => (name, Binding::Targets(targets)),
                Statement::Prototype { name, prototype } => (name, Binding::Prototype(prototype)),
                _ => continue,
            };
            self.scopes.bind(name, binding)?;
        }
        Ok(())
    }

    pub(super) fn label(&mut self, name: &'a str) -> Result<BasicBlock> {
        match self.binding(name)? {
            Binding::Label(block) => Ok(block),
            _ => Err(invalid(format!("`{name}` is not a label"))),
        }
    }

    /// Binds a declaration inside the function.
    pub(super) fn declare(&mut self, declaration: &'a Declaration) -> Result<()> {
        self.line = declaration.line;
        if declaration.count.is_some() {
            self.scopes.bind_range(declaration);
            return Ok(());
        }
        let binding = self.instantiate(&declaration.name, declaration)?;
        self.scopes.bind(&declaration.name, binding)
    }

    /// Makes room for one of the variables that `declaration` declares.
    pub(super) fn instantiate(&mut self, name: &str, declaration: &'a Declaration) -> Result<Binding<'a>> {
        let storage = match declaration.space {
            Space::Reg if declaration.elements != 1 => return Err(invalid("a register cannot be an array")),
            Space::Reg => return Ok(Binding::Register(Register::new(&mut self.builder, declaration))),
            Space::Param if !self.escaping.contains(name) => Storage::Pieces(self.new_pieces(declaration)?),
            Space::Param => Storage::Frame(self.reserve(declaration.size(), declaration.align)?),
            Space::Local => Storage::Local(self.reserve(declaration.size(), declaration.align)?, declaration),
            Space::Shared => Storage::Shared(self.kernel.new_shared_key(), declaration),
            space @ (Space::Global | Space::Const) => {
                let index = self.program.statics.get(&(self.index, declaration.line, name.to_owned()));
                Storage::Global(*index.ok_or_else(|| unsupported(format!("a range of {space} variables")))?, space)
            }
        };
        Ok(Binding::Variable(storage, declaration.ty.bytes()))
    }

    /// Makes room in the function's frame, and gives its offset.
    pub(super) fn reserve(&mut self, size: u64, align: u32) -> Result<u32> {
        let offset = u64::from(self.function.frame_bytes).next_multiple_of(align.into());
        if (offset + size).max(align.into()) > MAX_FRAME_BYTES {
            return Err(unsupported(format!("more than {MAX_FRAME_BYTES} bytes of local memory for a thread")));
        }
        self.function.frame_bytes = (offset + size) as u32;
        self.function.frame_align = self.function.frame_align.max(align);
        Ok(offset as u32)
    }

    fn instruction(&mut self, instruction: &'a Instruction<'a>) -> Result<()> {
        self.line = instruction.line;
        self.count_line(instruction);
        let is_newer = self.unit.module.version > KNOWN_VERSION;
        let not_supported = || unsupported(format!("`{}`", instruction.spelling()));
        let row = match table::find(instruction) {
            Found::Row(row) => row,
            Found::Unknown if !is_newer => return Err(invalid(format!("`{}` is no instruction", instruction.opcode))),
            Found::Unknown | Found::Missing => return Err(not_supported()),
        };
        self.modifiers = instruction.modifiers.iter().copied().collect();
        for word in row.name.split('.').skip(1) {
            self.flag(word);
        }
        self.operands = &instruction.operands;
        // Later architectures add types and forms to old instructions, which then look like mistakes.
        let may_be_valid = is_newer || self.architecture() >= 90;
        match self.guarded(row, instruction.guard) {
            Ok(()) if self.modifiers.is_empty() => Ok(()),
            Ok(()) => Err(unsupported(format!("`.{}` in `{}`", self.modifiers[0], instruction.spelling()))),
            Err(Problem::Invalid(why)) if may_be_valid => {
                Err(unsupported(format!("`{}` ({why})", instruction.spelling())))
            }
            Err(Problem::Invalid(why)) => Err(invalid(format!("in `{}`, {why}", instruction.spelling()))),
            Err(other) => Err(other),
        }
    }

    fn guarded(&mut self, row: &Row, guard: Option<Guard<'a>>) -> Result<()> {
        self.guard = None;
        let Some(guard) = guard else { return (row.lower)(self) };
        let predicate = self.read_register(guard.predicate, Ty::Pred)?;
        let holds = if guard.negated { self.not(predicate) } else { predicate };
        if row.is_pure {
            self.guard = Some(holds);
            let outcome = (row.lower)(self);
            self.guard = None;
            return outcome;
        }
        self.only_if(holds, row.lower)
    }

    /// Emits `body` so that it runs where `condition` holds.
    pub(super) fn only_if(&mut self, condition: Value, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (before, inside) = (self.block, self.new_block());
        self.block = inside;
        body(self)?;
        let after = self.new_block();
        self.jump(after);
        self.block = before;
        self.branch(condition, inside, after);
        self.block = after;
        Ok(())
    }

    /// After a terminator: whatever follows, up to the next label, goes in a block that nothing reaches.
    pub(super) fn unreachable(&mut self) {
        self.block = self.new_block();
    }
}
