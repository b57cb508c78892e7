//! The state of one function while it is lowered.
//!
//! A [`LoweringContext`] dereferences to the IR's [`Builder`]. This file has its state and its control flow. Each
//! submodule adds the methods for one subject, and uses only the subjects listed before it: `modifiers`, `names`,
//! `instrumentation`, `special` (registers), `operand`, `parameter`, `address`.

pub(super) mod address;
mod instrumentation;
mod modifiers;
mod names;
pub(super) mod operand;
mod parameter;
mod special;

use std::ops::{Deref, DerefMut};

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use understudy_ptx::{Body, Function as PtxFunction, Operand, SourceLocation};

use super::calling_convention::address_taken_names;
use super::error::{Result, unsupported};
use super::kernel_state::KernelState;
use super::link::{FunctionIndex, KernelInfo, LinkedModule, LinkedProgram};
use super::scope::{Binding, ScopeStack};
use crate::{BasicBlock, Builder, FunctionId, Type, Value, Variable};

/// The registers that one function may use. It may declare any number.
const MAX_REGISTERS: usize = 1 << 22;

/// `'a` is the lifetime of the PTX, and `'k` that of the kernel being made.
pub(super) struct LoweringContext<'a, 'k> {
    builder: Builder<'k>,
    pub program: &'a LinkedProgram,
    pub kernel_info: &'a KernelInfo,
    pub kernel: &'k mut KernelState,

    // The function being lowered.
    pub module: &'a LinkedModule,
    source: &'a PtxFunction,
    /// Its number in the program.
    index: FunctionIndex,
    /// Its number in the kernel.
    id: FunctionId,
    pub scopes: ScopeStack<'a>,
    /// A `.param` variable with one of these names must be in memory.
    address_taken: FxHashSet<&'a str>,
    /// Where it keeps its results.
    results: Vec<Binding<'a>>,
    /// The `B1` carry flag, `CC.CF`.
    carry: Variable,
    /// Where the last coverage counter was put, and for which source line.
    last_counted: Option<(BasicBlock, SourceLocation)>,

    // The instruction being lowered.
    /// Its modifiers that nothing has read yet.
    pub modifiers: SmallVec<[&'a str; 8]>,
    pub operands: &'a [Operand<'a>],
    /// The guard predicate of a pure instruction, which its writes obey.
    guard: Option<Value>,
}

impl<'k> Deref for LoweringContext<'_, 'k> {
    type Target = Builder<'k>;

    fn deref(&self) -> &Builder<'k> {
        &self.builder
    }
}

impl DerefMut for LoweringContext<'_, '_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.builder
    }
}

impl<'a, 'k> LoweringContext<'a, 'k> {
    pub fn new(
        mut builder: Builder<'k>,
        program: &'a LinkedProgram,
        kernel_info: &'a KernelInfo,
        kernel: &'k mut KernelState,
        index: FunctionIndex,
        id: FunctionId,
        body: &'a Body<'a>,
    ) -> Self {
        let source = program.function(index);
        builder.line = source.line;
        let carry = builder.new_variable(Type::B1);
        LoweringContext {
            builder,
            program,
            kernel_info,
            kernel,
            module: program.module_of(index),
            source,
            index,
            id,
            scopes: ScopeStack::default(),
            address_taken: address_taken_names(body),
            results: Vec::new(),
            carry,
            last_counted: None,
            modifiers: SmallVec::new(),
            operands: &[],
            guard: None,
        }
    }

    /// Fails if the function has grown too large. A short statement can stand for much, such as a call with large
    /// arguments or many targets, so those check as they go.
    pub fn check_size(&self) -> Result<()> {
        if self.function.variables.len() > MAX_REGISTERS {
            return Err(unsupported(format!("a function that uses more than {MAX_REGISTERS} registers")));
        }
        self.kernel.check_size_budget(self.function)
    }

    /// A `B32` constant.
    pub fn b32(&mut self, value: u32) -> Value {
        self.constant(Type::B32, value.into())
    }

    pub fn carry(&mut self) -> Value {
        self.builder.get(self.carry)
    }

    pub fn set_carry(&mut self, carry: Value) {
        self.assign(self.carry, carry);
    }

    /// Sets a variable if the instruction's guard holds.
    fn assign(&mut self, variable: Variable, mut value: Value) {
        if let Some(guard) = self.guard {
            let old = self.get(variable);
            value = self.select(guard, value, old);
        }
        self.set(variable, value);
    }

    /// Emits `body` so that it always runs, but changes registers only where `guard` holds.
    pub fn with_guarded_writes(&mut self, guard: Value, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.guard = Some(guard);
        let result = body(self);
        self.guard = None;
        result
    }

    /// Emits `body` so that it runs where `condition` holds. Its basic blocks come before the one that follows it.
    pub fn emit_if(&mut self, condition: Value, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = self.block;
        let inside = self.new_block();
        self.block = inside;
        body(self)?;
        let after = self.new_block();
        self.jump(after);
        self.block = before;
        self.branch(condition, inside, after);
        self.block = after;
        Ok(())
    }

    /// Emits `body` as a loop that runs again while the `B1` that it gives is true.
    pub fn emit_do_while(&mut self, body: impl FnOnce(&mut Self) -> Result<Value>) -> Result<()> {
        let header = self.new_block();
        self.jump(header);
        self.block = header;
        let again = body(self)?;
        let after = self.new_block();
        self.branch(again, header, after);
        self.block = after;
        Ok(())
    }

    /// After a terminator: whatever follows, up to the next label, goes in a basic block that nothing reaches.
    pub fn start_unreachable_block(&mut self) {
        self.block = self.new_block();
    }
}
