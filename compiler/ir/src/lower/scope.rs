//! The symbol table of one function: what the names in its nested scopes stand for.
//!
//! `%r<9000>` declares a range of registers (the manual's "parameterized variable names"), of which only those that are
//! used become IR variables.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use understudy_ptx::{Prototype, Space, Variable as Declaration};

use super::calling_convention::SplitParameter;
use super::error::{Result, unexpected};
use super::link::{FunctionIndex, Parameter};
use super::shared_layout::SharedKey;
use super::types::{PtxType, ir_type, ir_value_count};
use crate::{BasicBlock, Builder, Value, Variable};

/// Keeps look-ups cheap. Compilers nest a handful deep.
const MAX_DEPTH: usize = 1024;
/// The digits of the largest index in a range, which is a `u32`.
const MAX_INDEX_DIGITS: usize = 10;

/// What a name stands for.
#[derive(Clone)]
pub(super) enum Binding<'a> {
    Register(Register),
    /// A variable in any state space but `.reg`.
    Variable {
        storage: VariableStorage<'a>,
        element_bytes: u32,
    },
    Function(FunctionIndex),
    Label(BasicBlock),
    /// The names in a `.branchtargets` or `.calltargets`.
    Targets(&'a [String]),
    /// A `.callprototype`.
    Prototype(&'a Prototype),
}

#[derive(Clone)]
pub(super) struct Register {
    pub ty: PtxType,
    /// One for each element of a vector, and two for a `.b128`.
    pub parts: SmallVec<[Variable; 4]>,
}

impl Register {
    pub fn new(builder: &mut Builder, declaration: &Declaration) -> Register {
        let ty = declaration.ty;
        let count = declaration.vector_length as usize * ir_value_count(ty);
        Register { ty, parts: (0..count).map(|_| builder.new_variable(ir_type(ty))).collect() }
    }
}

/// Where a variable lives.
#[derive(Clone)]
pub(super) enum VariableStorage<'a> {
    /// An entry of the table of globals, in `.global` or `.const`.
    Global(u32, Space),
    Shared(SharedKey, &'a Declaration),
    /// A `.local` variable, at this offset in the function's frame.
    Local(u32, &'a Declaration),
    KernelParameter(Parameter),
    /// A parameter of a device function, or an argument for one, whose address is never taken.
    SplitParameter(Rc<SplitParameter>),
    /// One whose address is taken, at this offset in the function's frame.
    FrameParameter(u32),
    /// A function's last parameter, if it has no size: its local address, in the caller's frame.
    VariadicParameter(Value),
}

#[derive(Default)]
struct LexicalScope<'a> {
    names: FxHashMap<&'a str, Binding<'a>>,
    /// Ranges, by their common prefix.
    ranges: FxHashMap<&'a str, &'a Declaration>,
}

/// The open scopes, outermost first.
#[derive(Default)]
pub(super) struct ScopeStack<'a>(Vec<LexicalScope<'a>>);

pub(super) enum ScopeLookup<'a> {
    Bound(Binding<'a>),
    /// A name that is used for the first time, out of a `range` that is declared at this `depth`.
    InRange {
        depth: usize,
        range: &'a Declaration,
    },
}

impl<'a> ScopeStack<'a> {
    pub fn open(&mut self) -> Result<()> {
        if self.0.len() == MAX_DEPTH {
            return Err(unexpected(format!("scopes are nested more than {MAX_DEPTH} deep")));
        }
        self.0.push(LexicalScope::default());
        Ok(())
    }

    pub fn close(&mut self) {
        self.0.pop();
    }

    /// Declares `name` in the innermost scope.
    pub fn bind(&mut self, name: &'a str, binding: Binding<'a>) -> Result<()> {
        match self.0.last_mut().and_then(|scope| scope.names.insert(name, binding)) {
            Some(_) => Err(unexpected(format!("`{name}` is declared twice"))),
            None => Ok(()),
        }
    }

    /// Declares the range `name<N>` in the innermost scope.
    pub fn bind_range(&mut self, range: &'a Declaration) {
        if let Some(scope) = self.0.last_mut() {
            scope.ranges.insert(&range.name, range);
        }
    }

    /// Records the binding of a name for which [`ScopeStack::look_up`] gave [`ScopeLookup::InRange`].
    pub fn bind_range_member(&mut self, depth: usize, name: &'a str, binding: Binding<'a>) {
        self.0[depth].names.insert(name, binding);
    }

    pub fn look_up(&self, name: &str) -> Option<ScopeLookup<'a>> {
        let digits = name.bytes().rev().take(MAX_INDEX_DIGITS).take_while(u8::is_ascii_digit).count();
        for (depth, scope) in self.0.iter().enumerate().rev() {
            if let Some(binding) = scope.names.get(name) {
                return Some(ScopeLookup::Bound(binding.clone()));
            }
            // A prefix may itself end in digits: `%r12` may come from `%r<13>` or from `%r1<3>`.
            for prefix_length in name.len() - digits..name.len() {
                let (prefix, index) = name.split_at(prefix_length);
                if let Some(&range) = scope.ranges.get(prefix)
                    && let (Ok(index), Some(length)) = (index.parse::<u32>(), range.range_length)
                    && index < length
                {
                    return Some(ScopeLookup::InRange { depth, range });
                }
            }
        }
        None
    }
}
