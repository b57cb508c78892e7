//! What the names inside a function stand for.
//!
//! `%r<9000>` declares a range of registers, of which only those that are used become IR variables.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use understudy_ptx::{Prototype, Space, Variable as Declaration};

use super::kernel::SharedKey;
use super::link::{FunctionIndex, Symbol};
use super::parameter::Pieces;
use super::{Context, Parameter, Result, Ty, invalid, width};
use crate::{BasicBlock, Builder, Value, Variable};

/// Keeps look-ups cheap. Compilers nest a handful deep.
const MAX_DEPTH: usize = 1024;

#[derive(Clone)]
pub(super) enum Binding<'a> {
    Register(Register),
    /// A variable in memory, or a `.param` that need not be, with the size of its elements.
    Variable(Storage<'a>, u32),
    Function(FunctionIndex),
    Label(BasicBlock),
    Targets(&'a [String]),
    Prototype(&'a Prototype),
}

#[derive(Clone)]
pub(super) struct Register {
    pub ty: Ty,
    /// One for each lane of a vector, and two for a `.b128`.
    pub parts: SmallVec<[Variable; 4]>,
}

#[derive(Clone)]
pub(super) enum Storage<'a> {
    /// An entry of the table of globals.
    Global(u32, Space),
    Shared(SharedKey, &'a Declaration),
    /// An offset in the function's frame.
    Frame(u32),
    /// The same, of a `.local` variable.
    Local(u32, &'a Declaration),
    KernelParameter(Parameter),
    /// A function's last parameter, if it has no size: its local address, in the caller's frame.
    Variadic(Value),
    /// A parameter of a device function, or an argument for one, whose address is never taken.
    Pieces(Rc<Pieces>),
}

#[derive(Default)]
struct Scope<'a> {
    names: FxHashMap<&'a str, Binding<'a>>,
    /// Ranges, by their common prefix.
    ranges: FxHashMap<&'a str, &'a Declaration>,
}

#[derive(Default)]
pub(super) struct Scopes<'a>(Vec<Scope<'a>>);

impl<'a> Scopes<'a> {
    pub fn open(&mut self) -> Result<()> {
        self.0.push(Scope::default());
        if self.0.len() > MAX_DEPTH {
            Err(invalid(format!("scopes are nested more than {MAX_DEPTH} deep")))
        } else {
            Ok(())
        }
    }

    pub fn close(&mut self) {
        self.0.pop();
    }

    pub fn bind(&mut self, name: &'a str, binding: Binding<'a>) -> Result<()> {
        match self.0.last_mut().and_then(|scope| scope.names.insert(name, binding)) {
            Some(_) => Err(invalid(format!("`{name}` is declared twice"))),
            None => Ok(()),
        }
    }

    pub fn bind_range(&mut self, declaration: &'a Declaration) {
        if let Some(scope) = self.0.last_mut() {
            scope.ranges.insert(&declaration.name, declaration);
        }
    }

    fn find(&self, name: &str) -> Option<Found<'a>> {
        // The prefix may itself end in digits. A number has ten at most.
        let digits = name.len() - name.bytes().rev().take(10).take_while(u8::is_ascii_digit).count()..name.len();
        self.0.iter().enumerate().rev().find_map(|(depth, scope)| {
            if let Some(binding) = scope.names.get(name) {
                return Some(Found::Bound(binding.clone()));
            }
            digits.clone().find_map(|at| {
                let range = scope.ranges.get(&name[..at])?;
                (name[at..].parse::<u32>().ok()? < range.count?).then_some(Found::InRange(depth, range))
            })
        })
    }
}

enum Found<'a> {
    Bound(Binding<'a>),
    /// A name that is used for the first time, out of a range declared at this depth.
    InRange(usize, &'a Declaration),
}

impl Register {
    pub fn new(builder: &mut Builder<'_>, declaration: &Declaration) -> Register {
        let parts = declaration.lanes * declaration.ty.bits().div_ceil(64);
        Register {
            ty: declaration.ty,
            parts: (0..parts).map(|_| builder.new_variable(width(declaration.ty))).collect(),
        }
    }
}

impl<'a> Context<'a, '_> {
    /// What `name` stands for here, if it is declared.
    pub(super) fn find(&mut self, name: &'a str) -> Result<Option<Binding<'a>>> {
        match self.scopes.find(name) {
            Some(Found::Bound(binding)) => return Ok(Some(binding)),
            Some(Found::InRange(depth, range)) => {
                let binding = self.instantiate(name, range)?;
                self.scopes.0[depth].names.insert(name, binding.clone());
                return Ok(Some(binding));
            }
            None => {}
        }
        let program = self.program;
        let Some(&symbol) = self.unit.symbols.get(name) else { return Ok(None) };
        Ok(Some(match symbol {
            Symbol::Function(function) => Binding::Function(function),
            Symbol::Global(index) => {
                let global = &program.globals[index as usize];
                Binding::Variable(Storage::Global(index, global.space), global.ty.bytes())
            }
            Symbol::Shared(index) => {
                let (unit, place) = program.shared[index as usize];
                let variable = &program.units[unit].module.variables[place];
                Binding::Variable(Storage::Shared(SharedKey::Module(index), variable), variable.ty.bytes())
            }
            Symbol::Undefined => return Err(invalid(format!("the variable `{name}` is defined nowhere"))),
        }))
    }

    pub(super) fn binding(&mut self, name: &'a str) -> Result<Binding<'a>> {
        self.find(name)?.ok_or_else(|| invalid(format!("`{name}` is not declared")))
    }
}
