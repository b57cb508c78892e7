//! Ways to come by a single lane's address without making a vector of 64-bit addresses, which takes half the registers.

use std::collections::HashMap;

use inkwell::IntPredicate;
use understudy_ir::{Binary, Convert, Op, Type, Value};

use super::{Held, Linear, Warp};
use crate::code::{Code, Val, constant_bits};

/// An address as `base + scale * index`, which is what a CPU's addressing modes compute.
#[derive(Clone, Copy)]
pub struct Indexed<'c> {
    pub base: Val<'c>,
    pub scale: i64,
    pub is_signed: bool,
}

impl<'c> Indexed<'c> {
    /// The 64-bit address that one lane's index gives.
    pub fn address_at(&self, code: &Code<'c>, index: Val<'c>) -> Val<'c> {
        let wide = if self.is_signed { code.sign_extend(index, Type::B64) } else { code.zero_extend(index, Type::B64) };
        code.add(self.base, code.mul(wide, code.i64(self.scale)))
    }

    /// Whether the lanes' addresses are `bytes` apart, as far as the scale allows that, and then lane 0's.
    pub fn are_consecutive(&self, code: &Code<'c>, indices: Val<'c>, ty: Type, bytes: u32) -> Option<[Val<'c>; 2]> {
        let step =
            (self.scale > 0 && i64::from(bytes) % self.scale == 0).then(|| u64::from(bytes) / self.scale as u64)?;
        let first = code.extract(indices, code.u32(0));
        let expected =
            code.add(code.splat(first, code.lanes), code.ints(ty, (0..u64::from(code.lanes)).map(|l| l * step)));
        let last = code.add_imm(first, (step * (u64::from(code.lanes) - 1)) as i64);
        let stays = code.compare(if self.is_signed { IntPredicate::SLT } else { IntPredicate::ULT }, first, last);
        let agree = code.is(code.union(code.xor(indices, expected)), IntPredicate::EQ, 0);
        Some([code.all([agree, stays]), self.address_at(code, first)])
    }
}

impl<'c> Warp<'_, 'c> {
    /// Takes a 64-bit address apart, into an index and the rest. A narrower one is its own index.
    pub(super) fn indexed(&self, address: Value) -> (Value, Indexed<'c>) {
        let (code, function) = (self.code, self.function);
        let (mut index, mut parts) = (address, Indexed { base: code.i64(0), scale: 1, is_signed: false });
        while function.ty(index) == Type::B64 {
            let Some(inst) = self.producer(index) else { break };
            let uniform = inst.args.iter().position(|&arg| self.classes[arg].is_uniform());
            let constant = inst.args.get(1).and_then(|&arg| function.as_constant(arg));
            match (inst.op, uniform, constant) {
                (Op::Binary(Binary::Add), Some(at), _) => {
                    parts.base = code.add(parts.base, code.mul(self.scalar(inst.args[at]), code.i64(parts.scale)));
                    index = inst.args[1 - at];
                    continue;
                }
                (Op::Binary(Binary::Shl), _, Some(count @ ..64)) => {
                    parts.scale = parts.scale.wrapping_shl(count as u32)
                }
                (Op::Binary(Binary::Mul), _, Some(factor)) => parts.scale = parts.scale.wrapping_mul(factor as i64),
                (Op::Convert(op @ (Convert::ZeroExtend | Convert::SignExtend)), ..)
                    if function.ty(inst.args[0]) == Type::B32 =>
                {
                    parts.is_signed = op == Convert::SignExtend;
                }
                _ => break,
            }
            index = inst.args[0];
        }
        (index, parts)
    }

    /// Gives the runtime `root + offset` as the addresses of an access, in little code and few registers.
    pub(super) fn pass_addresses(&self, root: Value, offset: i64) {
        let (code, runtime, ty) = (self.code, self.runtime, self.function.ty(root));
        if self.classes[root].affine().is_none() {
            return runtime.store_row(ty, code.add_imm(self.vector(root), offset), runtime.row(0), None);
        }
        code.count(code.u32(0), code.u32(code.lanes), |lane| {
            let address = code.add_imm(self.in_lane(root, lane, &mut HashMap::new()), offset);
            runtime.store_lane(ty, address, runtime.row(0), lane);
        });
    }

    /// An affine value in one lane, wrapped or not.
    fn in_lane(&self, value: Value, lane: Val<'c>, done: &mut HashMap<Value, Val<'c>>) -> Val<'c> {
        let (code, ty) = (self.code, self.function.ty(value));
        let Held::Linear(linear) = self.held(value) else { unreachable!("{value} is not affine") };
        if let Some(&scalar) = done.get(&value) {
            return scalar;
        }
        let anchor = self.anchor(value);
        let scalar = match (linear.exact, linear.row) {
            (None, _) => self.stepped(&linear, ty, lane),
            (Some(exact), Some(row)) => {
                code.select(exact, self.stepped(&linear, ty, lane), self.runtime.load_lane(ty, row, lane))
            }
            _ if anchor != value => {
                code.add(self.in_lane(anchor, lane, done), code.sub(linear.base, self.scalar(anchor)))
            }
            _ => {
                let inst = self.function.producer(value).expect("a parameter has a row");
                self.operate(inst, &inst.args.iter().map(|&arg| self.in_lane(arg, lane, done)).collect::<Vec<_>>())
            }
        };
        done.insert(value, scalar);
        scalar
    }

    /// What the base and strides give for one lane. Bits whose strides double are taken together.
    pub(super) fn stepped(&self, linear: &Linear<'c>, ty: Type, lane: Val<'c>) -> Val<'c> {
        let code = self.code;
        let doubles = |a: &Val<'c>, b: &Val<'c>| {
            constant_bits(*a).zip(constant_bits(*b)).is_some_and(|(a, b)| a << 1 & ty.ones() == b)
        };
        let (mut sum, mut bit) = (linear.base, 0);
        for strides in linear.strides.chunk_by(doubles) {
            if constant_bits(strides[0]) != Some(0) {
                let steps = code.and(code.shr(lane, code.u32(bit)), code.u32((1 << strides.len()) - 1));
                let steps = if ty < Type::B32 { code.truncate(steps, ty) } else { code.zero_extend(steps, ty) };
                sum = code.add(sum, code.mul(steps, strides[0]));
            }
            bit += strides.len() as u32;
        }
        sum
    }
}
