//! Masked stores, which leave the memory of inactive lanes untouched.
//!
//! With AVX-512 that is one instruction. Without, it is much code for something that most warps never do, so the data
//! goes by way of the bounce buffer to an outlined function that all stores of its size share.

use inkwell::IntPredicate;
use inkwell::values::FunctionValue;
use understudy_ir::{Target, Type};

use super::emitter::WarpEmitter;
use crate::builder::{LlvmBuilder, Val, WORD_BYTES, vector_length};

const AVX2_REGISTER_BYTES: u32 = 32;

impl<'c> WarpEmitter<'_, 'c> {
    /// `data` has `values` elements of type `ty` for each lane from `first_lane` on.
    pub(super) fn masked_store(&self, data: Val<'c>, ty: Type, values: u32, first_lane: u32, address: Val<'c>) {
        let llvm = self.llvm;
        let elements = vector_length(data).expect("it is a vector");
        if llvm.target == Target::Avx512 {
            let lanes = (0..elements).map(|element| first_lane + element / values);
            native_masked_store(llvm, data, address, llvm.mask_to_predicates(self.mask, ty, lanes));
            return;
        }
        let all_its_lanes = llvm.u32(u32::MAX >> (u32::BITS - elements / values));
        let mask = llvm.and(llvm.shr(self.mask, llvm.u32(first_lane)), all_its_lanes);
        llvm.store(data, self.runtime.bounce_buffer(), WORD_BYTES);
        llvm.call(copy_lanes_function(llvm, ty.bytes() * values), &[address, self.runtime.bounce_buffer(), mask]);
    }
}

fn native_masked_store<'c>(llvm: &LlvmBuilder<'c>, data: Val<'c>, address: Val<'c>, predicates: Val<'c>) {
    let types = [data.get_type(), llvm.pointer_type()];
    llvm.call_intrinsic("llvm.masked.store", &types, &[data, llvm.pointer(address), predicates]);
}

/// `fn(to, from, mask)`, which copies `bytes` for each lane of the mask.
fn copy_lanes_function<'c>(llvm: &LlvmBuilder<'c>, bytes: u32) -> FunctionValue<'c> {
    let params = [Type::B64, Type::B64, Type::B32].map(|ty| llvm.int_type(ty));
    llvm.outlined(&format!("copy_lanes_{bytes}"), &params, |args| {
        let &[to, from, mask] = args else { unreachable!("it has three parameters") };
        let done = llvm.new_label();
        llvm.continue_if(llvm.is_nonzero(mask), done);
        match Type::with_bits(u8::BITS * bytes) {
            Some(ty @ (Type::B32 | Type::B64)) if llvm.target == Target::Avx2 => {
                copy_by_registers(llvm, ty, to, from, mask);
            }
            _ => llvm.for_each_lane(mask, |lane| {
                let offset = llvm.mul(llvm.zero_extend(lane, Type::B64), llvm.i64(bytes.into()));
                let value = llvm.load(llvm.bits_type(u8::BITS * bytes).into(), llvm.add(from, offset), 1);
                llvm.store(value, llvm.add(to, offset), 1);
            }),
        }
        llvm.jump(done);
        llvm.position_at(done);
    })
}

/// Takes a register's worth of lanes at a time. AVX2's masked store is slow on some CPUs, so it is used only for a
/// register that has both active and inactive lanes.
fn copy_by_registers<'c>(llvm: &LlvmBuilder<'c>, ty: Type, to: Val<'c>, from: Val<'c>, mask: Val<'c>) {
    let lanes = AVX2_REGISTER_BYTES / ty.bytes();
    let whole_register = llvm.u32((1 << lanes) - 1);
    llvm.do_while(mask, |remaining| {
        let first = llvm.and(llvm.first_lane(remaining), llvm.u32(!(lanes - 1)));
        let offset = llvm.mul(llvm.zero_extend(first, Type::B64), llvm.i64(ty.bytes().into()));
        let active = llvm.and(llvm.shr(remaining, first), whole_register);
        let address = llvm.add(to, offset);
        let data = llvm.load(llvm.vector_type(ty, lanes), llvm.add(from, offset), WORD_BYTES);
        llvm.if_else(
            llvm.compare(IntPredicate::EQ, active, whole_register),
            || llvm.store(data, address, ty.bytes()),
            || native_masked_store(llvm, data, address, llvm.mask_to_predicates(active, ty, 0..lanes)),
        );
        let remaining = llvm.xor(remaining, llvm.shl(active, first));
        (remaining, llvm.is_nonzero(remaining))
    });
}
