//! Matches a varying address to an addressing mode. That avoids a vector of 64-bit addresses, which would take half the
//! vector registers.

use inkwell::IntPredicate;
use understudy_ir::{Binary, Convert, Op, Type, Value};

use super::emitter::WarpEmitter;
use crate::builder::{LlvmBuilder, Val};

/// `base + scale * extend(index)`, where only the index is varying.
#[derive(Clone, Copy)]
pub struct AddressMode<'c> {
    pub base: Val<'c>,
    pub scale: i64,
    /// Whether a 32-bit index is sign-extended.
    pub is_signed: bool,
}

/// A test at run time for whether the lanes of an access are coalesced.
pub struct ConsecutiveTest<'c> {
    /// Whether each lane's bytes directly follow those of the lane before.
    pub holds: Val<'c>,
    pub first_address: Val<'c>,
}

impl<'c> AddressMode<'c> {
    /// The 64-bit address that one lane's index gives, or that each of a vector does.
    pub fn address(&self, llvm: &LlvmBuilder<'c>, index: Val<'c>) -> Val<'c> {
        let wide = if self.is_signed { llvm.sign_extend(index, Type::B64) } else { llvm.zero_extend(index, Type::B64) };
        llvm.add(llvm.splat_like(self.base, wide), llvm.mul(wide, llvm.int_like(wide, self.scale)))
    }

    /// Tests whether these indices, of type `ty`, give addresses that are `bytes` apart. Gives `None` if the scale rules
    /// that out.
    pub fn test_consecutive(
        &self,
        llvm: &LlvmBuilder<'c>,
        indices: Val<'c>,
        ty: Type,
        bytes: u32,
    ) -> Option<ConsecutiveTest<'c>> {
        if self.scale <= 0 || i64::from(bytes) % self.scale != 0 {
            return None;
        }
        let step = u64::from(bytes) / self.scale as u64;
        let lanes = u64::from(llvm.lanes);
        let first = llvm.extract(indices, llvm.u32(0));
        let expected = llvm.add(llvm.broadcast(first), llvm.int_vector(ty, (0..lanes).map(|lane| lane * step)));
        let last = llvm.add_imm(first, (step * (lanes - 1)) as i64);
        let does_not_wrap =
            llvm.compare(if self.is_signed { IntPredicate::SLT } else { IntPredicate::ULT }, first, last);
        let holds = llvm.all([llvm.all_equal(indices, expected), does_not_wrap]);
        Some(ConsecutiveTest { holds, first_address: self.address(llvm, first) })
    }
}

impl<'c> WarpEmitter<'_, 'c> {
    /// Takes a 64-bit address apart, into an index and the rest. An offset in a window is its own index.
    pub(super) fn match_address_mode(&self, address: Value) -> (Value, AddressMode<'c>) {
        let llvm = self.llvm;
        let function = self.function;
        let mut index = address;
        let mut mode = AddressMode { base: llvm.i64(0), scale: 1, is_signed: false };
        while function.ty(index) == Type::B64
            && let Some(inst) = self.producer(index)
        {
            let constant = inst.args.get(1).and_then(|&arg| function.as_constant(arg));
            index = match (inst.op, constant) {
                (Op::Binary(Binary::Add), _) => {
                    let Some(uniform) = inst.args.iter().position(|&arg| self.is_uniform(arg)) else { break };
                    mode.base = llvm.add(mode.base, llvm.mul(self.scalar(inst.args[uniform]), llvm.i64(mode.scale)));
                    inst.args[1 - uniform]
                }
                (Op::Binary(Binary::Shl), Some(count @ ..64)) => {
                    mode.scale = mode.scale.wrapping_shl(count as u32);
                    inst.args[0]
                }
                (Op::Binary(Binary::Mul), Some(factor)) => {
                    mode.scale = mode.scale.wrapping_mul(factor as i64);
                    inst.args[0]
                }
                (Op::Convert(op @ (Convert::ZeroExtend | Convert::SignExtend)), _)
                    if function.ty(inst.args[0]) == Type::B32 =>
                {
                    mode.is_signed = op == Convert::SignExtend;
                    inst.args[0]
                }
                _ => break,
            };
        }
        (index, mode)
    }
}
