//! `printf`, `assert` and traps, as code that writes to the [mailbox and the fault record](super::mailbox).
//!
//! A trap only ends its thread: the hardware's own would make HIP abort the process.

use super::builder::relaxed;
use super::implicit_args::{ImplicitArg, ImplicitArgs};
use super::records::{self, MAX_STRING_BYTES};
use super::{mailbox, printf};
use crate::Type::{B32, B64};
use crate::{Access, Atomic, Axis, Builder, Function, Intrinsic, Kernel, Op, Space, Special, Terminator, Trap, Values};

/// Replaces the two intrinsics by calls of their builtins, which the inliner then treats like any other function.
pub fn link_builtins(kernel: &mut Kernel, implicit_args: &mut ImplicitArgs) {
    link(kernel, Intrinsic::Printf, || printf::builtin(implicit_args));
    link(kernel, Intrinsic::AssertFail, || assert_fail_builtin(implicit_args));
}

fn link(kernel: &mut Kernel, intrinsic: Intrinsic, builtin: impl FnOnce() -> Function) {
    let op = Op::Intrinsic(intrinsic);
    if !kernel.functions.values().flat_map(Function::all_instructions).any(|inst| inst.op == op) {
        return;
    }
    let callee = kernel.functions.push(builtin());
    for function in kernel.functions.values_mut() {
        function.rewrite(|b, inst| {
            (inst.op == op).then(|| b.emit(Op::Call(callee), &inst.args, &b.function.types(&inst.results)))
        });
    }
}

pub fn replace_traps(function: &mut Function, implicit_args: &mut ImplicitArgs) {
    for block in function.order() {
        if let Terminator::Trap(trap) = function[block].terminator {
            fault(&mut Builder::new(function, block), implicit_args, Some(trap));
        }
    }
}

fn assert_fail_builtin(implicit_args: &mut ImplicitArgs) -> Function {
    let mut function = Function::new("assert", &[B64, B64, B32, B64, B64], &[]);
    let &[condition, file, line, caller, _] = function.params() else { unreachable!("it has five parameters") };
    let mut b = Builder::new(&mut function, Function::ENTRY);
    records::append(&mut b, implicit_args, mailbox::ASSERTION, |b, writer| {
        let limit = b.constant(B64, MAX_STRING_BYTES);
        for text in [condition, file, caller] {
            writer.string(b, text, limit);
        }
        let location = thread_location(b);
        writer.number(b, line);
        for index in location {
            writer.number(b, index);
        }
    });
    fault(&mut b, implicit_args, None);
    function
}

/// The block's index and the thread's, along each axis.
fn thread_location(b: &mut Builder) -> Values {
    let mut location = Values::new();
    for special in [Special::BlockIndex, Special::ThreadIndex] {
        location.extend(Axis::ALL.iter().map(|&axis| b.special(special(axis))));
    }
    location
}

/// Fills in the fault record if this thread is the first to fault, and ends the thread.
fn fault(b: &mut Builder, implicit_args: &mut ImplicitArgs, trap: Option<Trap>) {
    let record = implicit_args.get(b, ImplicitArg::FaultRecord);
    let kernel = implicit_args.get(b, ImplicitArg::KernelNumber);
    let one = b.word(1);
    let claim = b.add_imm(record, mailbox::FAULT_CLAIM);
    let was_claimed = b.value(Op::Atomic(Atomic::Swap, relaxed(Space::Global)), &[claim, one], B32);
    let is_first = b.equals(was_claimed, 0);
    b.when(is_first, |b| {
        for (offset, index) in (mailbox::FAULT_LOCATION..).step_by(size_of::<u32>()).zip(thread_location(b)) {
            let address = b.add_imm(record, offset);
            b.store(Access::weak(Space::Global), address, &[index]);
        }
        let address = b.add_imm(record, mailbox::FAULT_STATUS);
        let kernel = b.shl_imm(kernel, mailbox::CAUSE_BITS.into());
        let status = b.or_imm(kernel, mailbox::cause(trap).into());
        records::store_release(b, address, status);
    });
    b.terminate(Terminator::Exit);
}
