//! The state of one function while it is lowered, and the reading of an instruction's modifiers.
//!
//! A `Context` dereferences to the IR's [`Builder`]. Operands are read and written in `operand`.

use std::ops::{Deref, DerefMut};

use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use understudy_ptx::{Function, Operand};

use super::kernel::KernelState;
use super::link::FunctionIndex;
use super::program::Unit;
use super::scope::{Binding, Scopes};
use super::{KernelInfo, Program, Result, Ty, invalid};
use crate::{Builder, Type, Value, Variable};

/// `'a` is the life of the PTX, and `'k` that of the kernel being made.
pub(super) struct Context<'a, 'k> {
    pub(super) builder: Builder<'k>,
    pub(super) program: &'a Program,
    pub(super) info: &'a KernelInfo,
    pub(super) kernel: &'k mut KernelState,
    pub(super) unit: &'a Unit,
    pub(super) index: FunctionIndex,
    pub(super) source: &'a Function,
    pub(super) scopes: Scopes<'a>,
    /// The `.param` variables that must be in memory.
    pub(super) escaping: FxHashSet<&'a str>,
    /// Where the function keeps its results.
    pub(super) results: Vec<Binding<'a>>,
    pub(super) carry: Variable,
    /// The current instruction's modifiers that nothing has read yet.
    pub(super) modifiers: SmallVec<[&'a str; 8]>,
    pub(super) operands: &'a [Operand<'a>],
    /// The predicate of a pure instruction, which its writes obey.
    pub(super) guard: Option<Value>,
}

impl<'k> Deref for Context<'_, 'k> {
    type Target = Builder<'k>;

    fn deref(&self) -> &Builder<'k> {
        &self.builder
    }
}

impl DerefMut for Context<'_, '_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.builder
    }
}

impl<'a> Context<'a, '_> {
    /// Takes the first modifier that `read` understands. Modifiers are spelt without their dots.
    pub fn take<T>(&mut self, mut read: impl FnMut(&'a str) -> Option<T>) -> Option<T> {
        let (at, value) = self.modifiers.iter().enumerate().find_map(|(at, &name)| Some((at, read(name)?)))?;
        self.modifiers.remove(at);
        Some(value)
    }

    /// Takes the modifier `name`, if it is there.
    pub fn flag(&mut self, name: &str) -> bool {
        self.choice(&[(name, ())]).is_some()
    }

    /// Takes the first modifier that is one of `choices`.
    pub fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take(|name| choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1))
    }

    /// Like [`Context::choice`], where the instruction must have one.
    pub fn required<T: Copy>(&mut self, choices: &[(&str, T)]) -> Result<T> {
        self.choice(choices).ok_or_else(|| invalid(format!("it needs one of {}", list(choices.iter().map(|it| it.0)))))
    }

    /// Takes every modifier that is among `hints`, which must have no effect on results.
    pub fn ignore(&mut self, hints: &[&str]) {
        self.modifiers.retain(|name| !hints.contains(name));
    }

    /// Takes the next type among the modifiers, which must be one of `allowed`.
    pub fn next_type(&mut self, allowed: &[Ty]) -> Result<Ty> {
        let found = self.take(Ty::from_name).filter(|ty| allowed.contains(ty));
        found.ok_or_else(|| invalid(format!("its type must be one of {}", list(allowed.iter().map(|ty| ty.name())))))
    }

    /// The next type among the modifiers, which stays there.
    pub fn peek_type(&self) -> Option<Ty> {
        self.modifiers.iter().copied().find_map(Ty::from_name)
    }

    /// The operands, which must number `N`. The field `operands` has them for instructions of several lengths.
    pub fn operands<const N: usize>(&self) -> Result<&'a [Operand<'a>; N]> {
        self.operands.try_into().map_err(|_| invalid(format!("it takes {N} operands, not {}", self.operands.len())))
    }

    /// Whether a multiplication may be fused into an addition: false if the module was built with `-fmad=false`.
    pub fn may_fuse(&self) -> bool {
        self.unit.fuse
    }

    /// The module's `.target`: 75 for `sm_75`.
    pub fn architecture(&self) -> u32 {
        self.unit.module.target.architecture
    }

    /// The `B1` carry flag.
    pub fn carry(&mut self) -> Value {
        self.builder.get(self.carry)
    }

    pub fn set_carry(&mut self, carry: Value) {
        self.assign(self.carry, carry);
    }

    /// Sets a variable if the instruction's guard holds.
    pub(super) fn assign(&mut self, variable: Variable, mut value: Value) {
        if let Some(guard) = self.guard {
            let old = self.get(variable);
            value = self.select(guard, value, old);
        }
        self.set(variable, value);
    }

    pub fn b32(&mut self, value: u32) -> Value {
        self.constant(Type::B32, value.into())
    }
}

fn list<'n>(names: impl Iterator<Item = &'n str>) -> String {
    names.map(|name| format!(".{name}")).collect::<Vec<_>>().join(" ")
}
