//! Stores the active lanes of a run, and leaves the memory of the others alone.
//!
//! With AVX-512 that is one instruction. Without, it is much code for something that most warps never do, so the data
//! goes by way of the stage to a small function that all stores of its size share.

use inkwell::IntPredicate;
use inkwell::values::FunctionValue;
use understudy_ir::{Target, Type};

use super::Warp;
use crate::code::{Code, Val, length};

/// The size of an AVX2 register.
const REGISTER_BYTES: u32 = 32;

impl<'c> Warp<'_, 'c> {
    /// `data` has `values` elements of type `ty` for each lane from `first` on.
    pub(super) fn store_active(&self, data: Val<'c>, ty: Type, values: u32, first: u32, address: Val<'c>) {
        let (code, elements) = (self.code, length(data).expect("it is a vector"));
        if code.target == Target::Avx512 {
            return masked_store(
                code,
                data,
                address,
                code.unpack(self.mask, ty, (0..elements).map(|at| first + at / values)),
            );
        }
        let lanes = code.and(code.shr(self.mask, code.u32(first)), code.u32(u32::MAX >> (32 - elements / values)));
        code.store(data, self.runtime.stage(), 4, false);
        code.call(copier(code, ty.bytes() * values), &[address, self.runtime.stage(), lanes]);
    }
}

fn masked_store<'c>(code: &Code<'c>, data: Val<'c>, address: Val<'c>, chosen: Val<'c>) {
    code.intrinsic(
        "llvm.masked.store",
        &[data.get_type(), code.pointer_type()],
        &[data, code.pointer(address), chosen],
    );
}

/// `fn(to, from, mask)`, which copies `bytes` for each lane of the mask.
fn copier<'c>(code: &Code<'c>, bytes: u32) -> FunctionValue<'c> {
    code.helper(
        &format!("copy_lanes_{bytes}"),
        &[Type::B64, Type::B64, Type::B32].map(|ty| code.int_type(ty)),
        |args| {
            let (to, from, done) = (args[0], args[1], code.label());
            code.go_on_if(code.is(args[2], IntPredicate::NE, 0), done);
            match Type::with_bits(8 * bytes).filter(|&ty| ty >= Type::B32 && code.target == Target::Avx2) {
                Some(ty) => copy_registers(code, ty, to, from, args[2]),
                None => code.each_lane(args[2], |lane| {
                    let offset = code.mul(code.zero_extend(lane, Type::B64), code.i64(bytes.into()));
                    let value = code.load(code.bits_type(8 * bytes).into(), code.add(from, offset), 1, false);
                    code.store(value, code.add(to, offset), 1, false);
                }),
            }
            code.jump(done);
            code.at(done);
        },
    )
}

/// Takes a register's worth of lanes at a time. A masked store is slow on some CPUs, so only one that must be is.
fn copy_registers<'c>(code: &Code<'c>, ty: Type, to: Val<'c>, from: Val<'c>, mask: Val<'c>) {
    let lanes = REGISTER_BYTES / ty.bytes();
    let all = code.u32((1 << lanes) - 1);
    code.repeat(mask, |rest| {
        let first = code.and(code.apply("llvm.cttz", &[rest, code.int(Type::B1, 1)]), code.u32(!(lanes - 1)));
        let offset = code.mul(code.zero_extend(first, Type::B64), code.i64(ty.bytes().into()));
        let (chosen, address) = (code.and(code.shr(rest, first), all), code.add(to, offset));
        let data = code.load(code.vector_type(ty, lanes), code.add(from, offset), 4, false);
        let plain = || {
            code.store(data, address, ty.bytes(), false);
            Vec::new()
        };
        code.either(code.compare(IntPredicate::EQ, chosen, all), plain, || {
            masked_store(code, data, address, code.unpack(chosen, ty, 0..lanes));
            Vec::new()
        });
        let rest = code.xor(rest, code.shl(chosen, first));
        [rest, code.is(rest, IntPredicate::NE, 0)]
    });
}
