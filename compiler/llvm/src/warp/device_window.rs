//! Tests and translates 64-bit addresses, which must lie in the [device's window](abi::DeviceWindow) to be used in place.
//!
//! | Access | Tested | If the test fails |
//! |---|---|---|
//! | Affine, with small constant strides | The root's [anchor](super::anchor), once for its access group | An outlined function checks the lanes |
//! | Affine otherwise, or found to be consecutive | The anchor, and that the strides are small | The access takes its slow path |
//! | A gather or scatter with a 32-bit index | The base | The runtime does the access |
//! | Any other | Each active lane, as a vector | The runtime does the access |
//!
//! One test can stand for addresses near it because the window has a [guard](abi::WINDOW_GUARD_BYTES). Where nothing is
//! mapped in the window, the CPU faults.

use std::mem::offset_of;

use inkwell::IntPredicate;
use understudy_ir::abi::{self, GroupLayout};
use understudy_ir::{Binary, Instruction, Op, Special, Type, Value};

use super::emitter::WarpEmitter;
use super::repr::AffineValue;
use crate::builder::{Val, WORD_BYTES};
use crate::runtime::{Runtime, field};

/// Five strides of less than this, and a constant offset, fit in what an anchor leaves of the guard.
const MAX_STRIDE: i64 = (abi::WINDOW_GUARD_BYTES / 32) as i64;
/// How many additions are looked through for the start of the runtime's own memory.
const MAX_ADDENDS: u32 = 4;

impl<'c> Runtime<'_, 'c> {
    /// Whether an address, or each of a vector, is in the window and has none of `alignment_bits`.
    pub(super) fn is_in_window(&self, address: Val<'c>, alignment_bits: i64) -> Val<'c> {
        let llvm = self.llvm;
        let tag = llvm.splat_like(self.field(field!(window.tag), Type::B64), address);
        let tested = llvm.or(self.field(field!(window.outside_bits), Type::B64), llvm.i64(alignment_bits));
        llvm.is_zero(llvm.and(llvm.xor(address, tag), llvm.splat_like(tested, address)))
    }

    /// The host's address for one that is in the window.
    pub(super) fn in_backing(&self, address: Val<'c>) -> Val<'c> {
        self.llvm.or(address, self.field(field!(window.backing_bit), Type::B64))
    }

    /// The host's address for any one, by whether it is in the window of any device.
    pub(super) fn on_host(&self, address: Val<'c>) -> Val<'c> {
        let llvm = self.llvm;
        let differing_bits = llvm.xor(address, self.field(field!(window.tag), Type::B64));
        let backing_bit = self.field(field!(window.backing_bit), Type::B64);
        llvm.select(llvm.compare(IntPredicate::ULT, differing_bits, backing_bit), self.in_backing(address), address)
    }

    /// The host's address for the root of an access group that has failed its test. It does not return from a fault.
    pub(super) fn translate_group(
        &self,
        layout: &GroupLayout,
        is_generic: bool,
        root: Val<'c>,
        mask: Val<'c>,
    ) -> Val<'c> {
        let llvm = self.llvm;
        let name = if is_generic { "translate generic group" } else { "translate group" };
        self.call_outlined(name, &[root, mask, llvm.constant_table(layout.words())], |runtime, params| {
            let &[root, mask, layout] = params else { unreachable!("it has the parameters above") };
            runtime.emit_group_translation(is_generic, root, mask, layout);
        });
        llvm.load_scalar(Type::B64, self.site_operand(0))
    }

    /// Asks the runtime only if the group is neither in shared memory nor in the range that was found last.
    fn emit_group_translation(&self, is_generic: bool, root: Val<'c>, mask: Val<'c>, layout: Val<'c>) {
        let llvm = self.llvm;
        let read = |offset: usize| llvm.sign_extend(llvm.load_word(llvm.add_imm(layout, offset as i64)), Type::B64);
        let start = llvm.add(root, read(offset_of!(GroupLayout, span)));
        let end = llvm.add(root, read(offset_of!(GroupLayout, span) + WORD_BYTES as usize));
        let is_aligned = llvm.is_zero(llvm.and(start, read(offset_of!(GroupLayout, alignment_bits))));
        let answer_if_within = |first: Val<'c>, bytes: Val<'c>, distance: Val<'c>| {
            let is_within = |address| llvm.compare(IntPredicate::ULE, llvm.sub(address, first), bytes);
            let elsewhere = llvm.new_label();
            llvm.continue_if(llvm.all([is_aligned, is_within(start), is_within(end)]), elsewhere);
            llvm.store_scalar(llvm.add(root, distance), self.site_operand(0));
            llvm.jump(self.return_label);
            llvm.position_at(elsewhere);
        };
        let wide = |offset| self.field(offset, Type::B64);
        if is_generic {
            let shared_bytes = llvm.zero_extend(self.field(field!(shared_bytes), Type::B32), Type::B64);
            answer_if_within(wide(field!(shared)), shared_bytes, llvm.i64(0));
        }
        answer_if_within(
            wide(field!(remembered.start)),
            wide(field!(remembered.bytes)),
            wide(field!(remembered.distance)),
        );
        llvm.store_scalar(root, self.site_operand(0));
        self.check_group(mask, layout);
    }
}

impl<'c> WarpEmitter<'_, 'c> {
    /// Whether an access has addresses that must be translated. Offsets need not be, and nor need a load from the
    /// parameters or the bounds caches, which are the runtime's own memory.
    pub(super) fn needs_translation(&self, inst: &Instruction) -> bool {
        let address = inst.args[0];
        let is_load = matches!(inst.op, Op::Load(_));
        self.function.ty(address) == Type::B64 && !(is_load && self.is_in_runtime_memory(address, MAX_ADDENDS))
    }

    fn is_in_runtime_memory(&self, address: Value, addends: u32) -> bool {
        self.function.producer(address).is_some_and(|inst| match inst.op {
            Op::Special(Special::ParameterBase | Special::BoundsCaches) => true,
            Op::Binary(Binary::Add) if addends > 0 => {
                inst.args.iter().any(|&arg| self.is_in_runtime_memory(arg, addends - 1))
            }
            _ => false,
        })
    }

    /// Whether the anchor is in the window, and the lanes are near enough to lane 0 for that to stand for them all.
    pub(super) fn are_all_lanes_in_window(&self, anchor: Val<'c>, root: &AffineValue<'c>) -> Val<'c> {
        let llvm = self.llvm;
        let biased = root.strides.into_iter().map(|stride| llvm.add_imm(stride, MAX_STRIDE));
        let any_bits = biased.fold(llvm.i64(0), |any_bits, stride| llvm.or(any_bits, stride));
        let are_near = llvm.compare_imm(IntPredicate::ULT, any_bits, 2 * MAX_STRIDE);
        llvm.all([are_near, self.runtime.is_in_window(anchor, 0)])
    }
}
