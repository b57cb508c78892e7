//! Warp collectives in converged code, where every lane of the member mask that has not exited is active.

use inkwell::IntPredicate;
use understudy_ir::{Binary, Instruction, LANES, Target, Type, WarpOp};

use super::emitter::WarpEmitter;
use crate::builder::{Val, built, vector_length};
use crate::runtime::CallFrequency;

// The words in a vector register.
const AVX512_WORDS: u32 = 16;
const AVX2_WORDS: u32 = 8;
const NEON_WORDS: u32 = 4;

impl<'c> WarpEmitter<'_, 'c> {
    pub(super) fn collective(&self, op: WarpOp, inst: &Instruction) -> Vec<Val<'c>> {
        let llvm = self.llvm;
        let member_mask = inst.args[0];
        let scalar_or_vector = |value| if self.is_uniform(value) { self.scalar(value) } else { self.vector(value) };
        match op {
            WarpOp::Sync => Vec::new(),
            WarpOp::Ballot => {
                let members = scalar_or_vector(member_mask);
                vec![llvm.and(members, llvm.splat_like(self.lanes_where(inst.args[1]), members))]
            }
            WarpOp::Shuffle => vec![self.shuffle(self.vector(inst.args[1]), scalar_or_vector(inst.args[2]))],
            WarpOp::Reduce(op) if self.is_uniform(member_mask) => {
                vec![self.reduce(op, self.vector(inst.args[1]), llvm.and(self.scalar(member_mask), self.mask))]
            }
            WarpOp::Match | WarpOp::Reduce(_) => self.call_runtime(inst, CallFrequency::Hot),
        }
    }

    /// `values` in the lanes of `mask`, and `other` elsewhere.
    fn in_mask_or(&self, mask: Val<'c>, values: Val<'c>, other: i64) -> Val<'c> {
        let llvm = self.llvm;
        llvm.select(llvm.mask_to_predicates(mask, Type::B32, 0..LANES as u32), values, llvm.int_like(values, other))
    }

    /// `sources` is one lane's number or a vector of them.
    fn shuffle(&self, values: Val<'c>, sources: Val<'c>) -> Val<'c> {
        let llvm = self.llvm;
        let values = self.in_mask_or(self.mask, values, 0);
        let sources = llvm.and_imm(sources, LANES as i64 - 1);
        if vector_length(sources).is_none() {
            llvm.extract(values, sources)
        } else if sources.into_vector_value().is_const() {
            llvm.shuffle_two(values, values, sources)
        } else {
            self.permute(values, sources)
        }
    }

    fn reduce(&self, op: Binary, values: Val<'c>, mask: Val<'c>) -> Val<'c> {
        let (name, identity) = match op {
            Binary::Add => ("add", 0),
            Binary::And => ("and", -1),
            Binary::Or => ("or", 0),
            Binary::Xor => ("xor", 0),
            Binary::MinS => ("smin", i32::MAX),
            Binary::MinU => ("umin", -1),
            Binary::MaxS => ("smax", i32::MIN),
            Binary::MaxU => ("umax", 0),
            _ => unreachable!("a warp does not reduce by {op:?}"),
        };
        self.llvm.intrinsic(&format!("llvm.vector.reduce.{name}"), &[self.in_mask_or(mask, values, identity.into())])
    }

    /// Gives each lane the word of the lane that `sources` names. LLVM has no shuffle whose indices are not constant.
    pub(super) fn permute(&self, values: Val<'c>, sources: Val<'c>) -> Val<'c> {
        match self.llvm.target {
            Target::Avx512 => self.permute_with_avx512(values, sources),
            Target::Neon => self.permute_with_neon(values, sources),
            _ => self.permute_with_avx2(values, sources),
        }
    }

    /// One instruction chooses among two registers, which hold the whole warp.
    fn permute_with_avx512(&self, values: Val<'c>, sources: Val<'c>) -> Val<'c> {
        let llvm = self.llvm;
        let low = llvm.shuffle(values, 0..AVX512_WORDS);
        let high = llvm.shuffle(values, AVX512_WORDS..2 * AVX512_WORDS);
        llvm.map_chunks(sources, AVX512_WORDS, |sources| {
            llvm.intrinsic_value("llvm.x86.avx512.vpermi2var.d.512", &[], &[low, sources, high])
        })
    }

    /// Permutes each register of `values` for each register of the result, and keeps what came from the right one.
    fn permute_with_avx2(&self, values: Val<'c>, sources: Val<'c>) -> Val<'c> {
        let llvm = self.llvm;
        llvm.map_chunks(sources, AVX2_WORDS, |sources| {
            let mut result = llvm.vector_type(Type::B32, AVX2_WORDS).const_zero();
            for first in (0..LANES as u32).step_by(AVX2_WORDS as usize) {
                let register = llvm.shuffle(values, first..first + AVX2_WORDS);
                let is_here_or_later = llvm.compare_imm(IntPredicate::SGT, sources, i64::from(first) - 1);
                let permuted = llvm.intrinsic_value("llvm.x86.avx2.permd", &[], &[register, sources]);
                result = llvm.select(is_here_or_later, permuted, result);
            }
            result
        })
    }

    /// `tbl` looks bytes up in four registers, which hold half a warp, and gives zero for an index beyond them.
    fn permute_with_neon(&self, values: Val<'c>, sources: Val<'c>) -> Val<'c> {
        const HALF_WARP: u32 = 4 * NEON_WORDS;
        /// Times a word's index, this has the index of that word's first byte in each of its four bytes.
        const FIRST_BYTE: i64 = 0x0404_0404;
        const BYTE_WITHIN_WORD: i64 = 0x0302_0100;

        let llvm = self.llvm;
        let bytes = llvm.vector_type(Type::B8, 4 * NEON_WORDS);
        let as_bytes = |words: Val<'c>| built(llvm.builder.build_bit_cast(words, bytes, ""));
        llvm.map_chunks(sources, NEON_WORDS, |sources| {
            let first_bytes = llvm.mul(sources, llvm.int_like(sources, FIRST_BYTE));
            let indices = llvm.add_imm(first_bytes, BYTE_WITHIN_WORD);
            let [low, high] = [0, HALF_WARP].map(|first: u32| {
                let indices = llvm.xor(indices, llvm.int_like(indices, i64::from(first) * FIRST_BYTE));
                let mut args = Vec::new();
                for start in (first..first + HALF_WARP).step_by(NEON_WORDS as usize) {
                    args.push(as_bytes(llvm.shuffle(values, start..start + NEON_WORDS)));
                }
                args.push(as_bytes(indices));
                llvm.intrinsic_value("llvm.aarch64.neon.tbl4", &[bytes], &args)
            });
            built(llvm.builder.build_bit_cast(llvm.or(low, high), llvm.vector_type(Type::B32, NEON_WORDS), ""))
        })
    }
}
