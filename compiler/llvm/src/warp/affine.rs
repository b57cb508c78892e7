//! Arithmetic on affine values, which is done on their scalar bases and strides.

use inkwell::IntPredicate;
use understudy_ir::simt::vectorised::Affine;
use understudy_ir::{Binary, Compare, Convert, Instruction, LANES, Op, Type, eval};

use super::emitter::WarpEmitter;
use super::repr::AffineValue;
use crate::builder::{Val, WORD_BYTES, constant_bits};

/// Lanes that are this far apart are compared as vectors, and not by a table.
const MAX_TABLE_OFFSET: i64 = 128;

impl<'c> WarpEmitter<'_, 'c> {
    /// Computes a result of which uniformity analysis has `known` this much.
    pub(super) fn affine_result(&self, inst: &Instruction, known: Affine) -> AffineValue<'c> {
        let llvm = self.llvm;
        let ty = self.function.ty(inst.results[0]);
        let args: Vec<AffineValue> = inst.args.iter().map(|&arg| self.affine(arg)).collect();
        let bases: Vec<Val> = args.iter().map(|arg| arg.base).collect();
        let base = self.operate(inst, &bases);
        let strides = std::array::from_fn(|bit| match known.strides[bit] {
            Some(stride) => llvm.int(ty, stride as u64),
            None => self.stride_at_run_time(inst, &args, base, bit),
        });
        let is_exact = known.may_wrap.then(|| match inst.op {
            Op::Convert(op) => self.widens_exactly(&args[0], op),
            _ => llvm.all(args.iter().filter_map(|arg| arg.is_exact)),
        });
        AffineValue { base, strides, is_exact, wrapped_lanes: None }
    }

    /// The stride for one bit of a result with this `base`.
    fn stride_at_run_time(&self, inst: &Instruction, args: &[AffineValue<'c>], base: Val<'c>, bit: usize) -> Val<'c> {
        let llvm = self.llvm;
        let stride = |arg: usize| args[arg].strides[bit];
        match inst.op {
            Op::Binary(Binary::Add | Binary::Sub) => self.operate(inst, &[stride(0), stride(1)]),
            Op::Convert(Convert::Truncate) => self.operate(inst, &[stride(0)]),
            // A stride is a signed distance, however the value is extended.
            Op::Convert(_) => llvm.sign_extend(stride(0), self.function.ty(inst.results[0])),
            Op::Select => self.operate(inst, &[args[0].base, stride(1), stride(2)]),
            Op::Binary(Binary::Mul | Binary::Shl) if self.is_uniform(inst.args[1]) => {
                self.operate(inst, &[stride(0), args[1].base])
            }
            Op::Binary(Binary::Mul) => self.operate(inst, &[args[0].base, stride(1)]),
            // Otherwise it is the result in the lane that has only this bit, less the base.
            _ => {
                let in_that_lane: Vec<Val> = args.iter().map(|arg| llvm.add(arg.base, arg.strides[bit])).collect();
                llvm.sub(self.operate(inst, &in_that_lane), base)
            }
        }
    }

    /// Whether every lane of a 32-bit value is on the base's side of the boundary at which this extension wraps.
    fn widens_exactly(&self, narrow: &AffineValue<'c>, op: Convert) -> Val<'c> {
        let llvm = self.llvm;
        // The bias moves the signed boundary to the unsigned one.
        let bias = if op == Convert::SignExtend { i32::MIN.into() } else { 0 };
        let base = llvm.zero_extend(llvm.add_imm(narrow.base, bias), Type::B64);
        let range = narrow.offset_range(llvm);
        let ends = [range.least, range.greatest].into_iter().filter(|&offset| constant_bits(offset) != Some(0));
        llvm.all(ends.map(|offset| llvm.compare_imm(IntPredicate::ULE, llvm.add(base, offset), u32::MAX.into())))
    }

    /// Compares an affine index whose lanes lie close together with a uniform bound, by looking the mask up in a table.
    /// That is the `if (i < n)` of most kernels, without any vector instruction.
    pub(super) fn compare_by_table(&self, inst: &Instruction) -> Option<Val<'c>> {
        let llvm = self.llvm;
        let Op::Compare(mut op) = inst.op else { return None };
        let &[mut index, mut bound] = &*inst.args else { return None };
        if self.is_uniform(index) {
            std::mem::swap(&mut index, &mut bound);
            op = op.mirrored();
        }
        let known = self.uniformity[index].affine()?;
        let offsets = known.offsets()?;
        let are_close = offsets.iter().all(|offset| (0..MAX_TABLE_OFFSET).contains(offset));
        if !(are_close && known.cannot_wrap(self.function.ty(index)) && self.is_uniform(bound)) {
            return None;
        }
        let first = self.scalar(index);
        let bound = self.scalar(bound);
        // Constants are folded if they are compared as vectors.
        if constant_bits(first).is_some() && constant_bits(bound).is_some() {
            return None;
        }

        // Entry `n` is for a bound that is `n - 1` above lane 0, and those at the ends for any further out.
        let last_entry = offsets.iter().max()? + 2;
        let holds = |entry: i64, lane: usize| eval::compare(op, Type::B64, offsets[lane] as u64 + 1, entry as u64);
        let mask_at = |entry: i64| (0..LANES).map(|lane| u32::from(holds(entry, lane)) << lane).sum();
        let table = llvm.constant_table((0..=last_entry).map(mask_at));

        let signed = matches!(op, Compare::LtS | Compare::LeS | Compare::GtS | Compare::GeS);
        let is_below = llvm.compare(if signed { IntPredicate::SLT } else { IntPredicate::ULT }, bound, first);
        let distance = llvm.zero_extend(llvm.sub(bound, first), Type::B64);
        let distance = llvm.integer_operation(Binary::MinU, Type::B64, distance, llvm.i64(last_entry - 1));
        let entry = llvm.select(is_below, llvm.i64(0), llvm.add_imm(distance, 1));
        Some(llvm.load_word(llvm.add(table, llvm.mul(entry, llvm.i64(WORD_BYTES.into())))))
    }
}
