//! Warp operations where all the lanes that will take part are the active ones.

use inkwell::IntPredicate;
use understudy_ir::{Binary, Instruction, LANES, Target, Type, WarpOp};

use super::Warp;
use crate::code::{Val, built, length};
use crate::runtime::Heat;

/// The lanes that one `vpermd` chooses among.
const PART: u32 = 8;

impl<'c> Warp<'_, 'c> {
    pub(super) fn collective(&self, op: WarpOp, inst: &Instruction) -> Vec<Val<'c>> {
        let code = self.code;
        let arg = |index: usize| match self.classes[inst.args[index]].is_uniform() {
            true => self.scalar(inst.args[index]),
            false => self.vector(inst.args[index]),
        };
        match op {
            WarpOp::Sync => Vec::new(),
            WarpOp::Ballot => {
                let members = arg(0);
                vec![code.and(members, code.shaped_like(self.lanes_where(inst.args[1]), members))]
            }
            WarpOp::Shuffle => {
                let (values, sources) = (self.vector(inst.args[1]), arg(2));
                let values =
                    code.select(code.unpack(self.mask, Type::B32, 0..LANES as u32), values, code.like(values, 0));
                let sources = code.and(sources, code.like(sources, LANES as i64 - 1));
                vec![match length(sources) {
                    None => code.extract(values, sources),
                    Some(_) if sources.into_vector_value().is_const() => code.shuffle_by(values, values, sources),
                    Some(_) => self.permute(values, sources),
                }]
            }
            WarpOp::Reduce(op) if self.classes[inst.args[0]].is_uniform() => {
                vec![self.reduce(op, self.vector(inst.args[1]), code.and(arg(0), self.mask))]
            }
            WarpOp::Match | WarpOp::Reduce(_) => self.by_runtime(inst, Heat::Hot),
        }
    }

    fn reduce(&self, op: Binary, values: Val<'c>, lanes: Val<'c>) -> Val<'c> {
        let (name, neutral) = match op {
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
        let code = self.code;
        let values =
            code.select(code.unpack(lanes, Type::B32, 0..LANES as u32), values, code.like(values, neutral.into()));
        code.apply(&format!("llvm.vector.reduce.{name}"), &[values])
    }

    /// Permutes each part of `values` for each part of the result, and keeps what came from the right one.
    pub(super) fn permute(&self, values: Val<'c>, sources: Val<'c>) -> Val<'c> {
        let code = self.code;
        if code.target == Target::Avx512 {
            let [low, high] = [0, 16].map(|at| code.shuffle(values, at..at + 16));
            let pick = |sources| code.intrinsic("llvm.x86.avx512.vpermi2var.d.512", &[], &[low, sources, high]);
            return code.by_pieces(sources, 16, |sources| pick(sources).expect("it has a result"));
        }
        if code.target == Target::Neon {
            return self.look_up(values, sources);
        }
        let parts =
            |whole: Val<'c>| (0..LANES as u32).step_by(PART as usize).map(move |at| code.shuffle(whole, at..at + PART));
        let pick = |sources: Val<'c>| {
            let permuted =
                |part| code.intrinsic("llvm.x86.avx2.permd", &[], &[part, sources]).expect("it has a result");
            (0..).zip(parts(values)).fold(code.vector_type(Type::B32, PART).const_zero(), |so_far, (index, part)| {
                code.select(code.is(sources, IntPredicate::SGT, index * i64::from(PART) - 1), permuted(part), so_far)
            })
        };
        code.by_pieces(sources, PART, pick)
    }

    /// The same by Arm's look-ups of bytes in four registers, which give zero for an index beyond them.
    fn look_up(&self, values: Val<'c>, sources: Val<'c>) -> Val<'c> {
        let code = self.code;
        let (bytes, words) = (code.vector_type(Type::B8, 16), code.vector_type(Type::B32, 4));
        let as_bytes = |words: Val<'c>| built(code.builder.build_bit_cast(words, bytes, ""));
        code.by_pieces(sources, 4, |sources| {
            let indices = code.add(code.mul(sources, code.like(sources, 0x0404_0404)), code.like(sources, 0x0302_0100));
            let [low, high] = [0, 16].map(|first: u32| {
                let table = (first..first + 16).step_by(4).map(|at| code.shuffle(values, at..at + 4));
                let indices = code.xor(indices, code.like(indices, i64::from(first) * 0x0404_0404));
                let args: Vec<_> = table.chain([indices]).map(as_bytes).collect();
                code.intrinsic("llvm.aarch64.neon.tbl4", &[bytes], &args).expect("it has a result")
            });
            built(code.builder.build_bit_cast(code.or(low, high), words, ""))
        })
    }
}
