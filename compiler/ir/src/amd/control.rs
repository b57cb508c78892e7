//! Structured control flow and short phrases for the code that these passes spell out.

use super::Wave;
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

    pub(super) fn truth(&mut self, value: bool) -> Value {
        self.constant(B1, value.into())
    }

    pub(super) fn is(&mut self, value: Value, bits: u64) -> Value {
        self.compare_imm(Compare::Eq, value, bits)
    }

    pub(super) fn variable(&mut self, first: Value) -> Variable {
        let variable = self.new_variable(self.ty(first));
        self.set(variable, first);
        variable
    }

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
        let (out, on) = (self.new_block(), self.new_block());
        self.branch(condition, out, on);
        self.function[out].terminator = Terminator::Exit;
        self.block = on;
    }

    /// Runs `body` again for as long as it gives true.
    pub(super) fn repeat(&mut self, body: impl FnOnce(&mut Self) -> Value) {
        let head = self.new_block();
        self.jump(head);
        self.block = head;
        let again = body(self);
        let after = self.new_block();
        self.branch(again, head, after);
        self.block = after;
    }

    pub(super) fn wave(&mut self, op: Wave, args: &[Value], ty: Type) -> Value {
        self.value(Op::Intrinsic(Intrinsic::Wave(op)), args, ty)
    }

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

    /// The thread's number in its block.
    pub(super) fn thread_number(&mut self) -> Value {
        let mut number = self.word(0);
        for &axis in Axis::ALL.iter().rev() {
            let (size, index) = (self.special(Special::BlockSize(axis)), self.special(Special::ThreadIndex(axis)));
            let start = self.mul(number, size);
            number = self.add(start, index);
        }
        number
    }

    /// Replaces a word of memory by what `change` makes of it, atomically, and gives the old value.
    pub(super) fn update(
        &mut self,
        (space, address): (Space, Value),
        ty: Type,
        change: impl FnOnce(&mut Self, Value) -> Value,
    ) -> Value {
        let first = self.load(relaxed(space), address, ty);
        let seen = self.variable(first);
        self.repeat(|b| {
            let old = b.get(seen);
            let new = change(b, old);
            let found = b.value(Op::Atomic(Atomic::CompareSwap, relaxed(space)), &[address, old, new], ty);
            b.set(seen, found);
            b.compare(Compare::Ne, found, old)
        });
        self.get(seen)
    }
}
