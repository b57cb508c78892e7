//! Structured control flow and shorthands, with which the passes for AMD write their code.

use super::wave::Wave;
use crate::Type::{B1, B32};
use crate::{Access, Atomic, Axis, Barrier, Builder, Compare, Intrinsic, Op, Order, Scope, Space, Special};
use crate::{Terminator, Type, Value, Variable};

pub const fn relaxed(space: Space) -> Access {
    Access { space, order: Order::Relaxed }
}

impl Builder<'_> {
    pub(super) fn word(&mut self, value: u32) -> Value {
        self.constant(B32, value.into())
    }

    pub(super) fn boolean(&mut self, value: bool) -> Value {
        self.constant(B1, value.into())
    }

    pub(super) fn equals(&mut self, value: Value, bits: u64) -> Value {
        self.compare_imm(Compare::Eq, value, bits)
    }

    /// A new variable, which is set to `initial`.
    pub(super) fn variable_from(&mut self, initial: Value) -> Variable {
        let variable = self.new_variable(self.ty(initial));
        self.set(variable, initial);
        variable
    }

    /// Sets the variable by a selection, without a branch.
    pub(super) fn set_if(&mut self, condition: Value, variable: Variable, value: Value) {
        let old = self.get(variable);
        let new = self.select(condition, value, old);
        self.set(variable, new);
    }

    pub(super) fn unless(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        let opposite = self.not(condition);
        self.when(opposite, body);
    }

    pub(super) fn exit_if(&mut self, condition: Value) {
        let exit = self.new_block();
        let rest = self.new_block();
        self.branch(condition, exit, rest);
        self.function[exit].terminator = Terminator::Exit;
        self.block = rest;
    }

    /// Runs `body`, and again for as long as it gives true.
    pub(super) fn do_while(&mut self, body: impl FnOnce(&mut Self) -> Value) {
        let header = self.new_block();
        self.jump(header);
        self.block = header;
        let again = body(self);
        let after = self.new_block();
        self.branch(again, header, after);
        self.block = after;
    }

    pub(super) fn wave(&mut self, op: Wave, args: &[Value], ty: Type) -> Value {
        self.value(Op::Intrinsic(Intrinsic::Wave(op)), args, ty)
    }

    /// A wave operation without arguments or results.
    pub(super) fn wave_effect(&mut self, op: Wave) {
        self.emit(Op::Intrinsic(Intrinsic::Wave(op)), &[], &[]);
    }

    /// The barrier of the whole block.
    pub(super) fn block_barrier(&mut self) {
        let zero = self.word(0);
        self.emit(Op::Barrier(Barrier::Sync), &[zero, zero], &[]);
    }

    pub(super) fn fence(&mut self, scope: Scope) {
        self.emit(Op::Fence(scope), &[], &[]);
    }

    /// The thread's linear index in its block.
    pub(super) fn thread_in_block(&mut self) -> Value {
        let mut linear = self.word(0);
        for &axis in Axis::ALL.iter().rev() {
            let size = self.special(Special::BlockSize(axis));
            let index = self.special(Special::ThreadIndex(axis));
            let start = self.mul(linear, size);
            linear = self.add(start, index);
        }
        linear
    }

    /// Atomically replaces a word of memory by what `change` makes of it, and gives the old value.
    pub(super) fn compare_swap_loop(
        &mut self,
        space: Space,
        address: Value,
        ty: Type,
        change: impl FnOnce(&mut Self, Value) -> Value,
    ) -> Value {
        let first = self.load(relaxed(space), address, ty);
        let seen = self.variable_from(first);
        self.do_while(|b| {
            let old = b.get(seen);
            let new = change(b, old);
            let found = b.value(Op::Atomic(Atomic::CompareSwap, relaxed(space)), &[address, old, new], ty);
            b.set(seen, found);
            b.compare(Compare::Ne, found, old)
        });
        self.get(seen)
    }
}
