//! Arithmetic on affine values, which are kept as a scalar base and strides.
//!
//! Widening keeps a value affine only if no lane had wrapped, and in ordinary code some do: `a[i - 1]` in idle lane 0.
//! So a widened value carries a flag. Where the flag is false, on a cold path, its lanes are computed again as vectors.

use std::collections::HashMap;

use inkwell::IntPredicate;
use understudy_ir::simt::vectorised::{Affine, LANE_BITS};
use understudy_ir::{Binary, Compare, Convert, Instruction, LANES, Op, Type, Value, eval};

use super::{Held, Warp};
use crate::code::{Code, Val, constant_bits};

/// Lanes that are further apart than this are compared as vectors.
const MAX_TABLE: i64 = 128;

#[derive(Clone, Copy)]
pub struct Linear<'c> {
    /// The value in lane 0.
    pub base: Val<'c>,
    /// What each bit of the lane's number adds.
    pub strides: [Val<'c>; LANE_BITS],
    /// If the class may wrap, whether the base and strides are right for every lane.
    pub exact: Option<Val<'c>>,
    /// For such a value that no instruction computes, the row that has its lanes when they are not.
    pub row: Option<Val<'c>>,
}

impl<'c> Linear<'c> {
    pub fn uniform(code: &Code<'c>, base: Val<'c>) -> Linear<'c> {
        Linear { base, strides: [code.like(base, 0); LANE_BITS], exact: None, row: None }
    }

    /// The least and the greatest distance of a lane from the base, as 64 bits.
    pub fn extent(&self, code: &Code<'c>) -> [Val<'c>; 2] {
        let part =
            |op: Binary, stride: Val<'c>| code.integer(op, Type::B64, code.sign_extend(stride, Type::B64), code.i64(0));
        [Binary::MinS, Binary::MaxS]
            .map(|op| self.strides.iter().fold(code.i64(0), |sum, &s| code.add(sum, part(op, s))))
    }
}

impl<'c> Warp<'_, 'c> {
    pub(super) fn affine_result(&self, inst: &Instruction, class: Affine) -> Linear<'c> {
        let code = self.code;
        let ty = self.function.ty(inst.results[0]);
        let args: Vec<Linear> = inst.args.iter().map(|&arg| self.linear(arg)).collect();
        let bases: Vec<Val> = args.iter().map(|arg| arg.base).collect();
        let base = self.operate(inst, &bases);
        let stride = |bit: usize| {
            let mut operands: Vec<Val> = args.iter().map(|arg| arg.strides[bit]).collect();
            match inst.op {
                Op::Binary(Binary::Add | Binary::Sub) | Op::Convert(Convert::Truncate) => {}
                Op::Convert(_) => return code.sign_extend(operands[0], ty),
                Op::Select => operands[0] = bases[0],
                Op::Binary(Binary::Mul | Binary::Shl) if self.classes[inst.args[1]].is_uniform() => {
                    operands[1] = bases[1]
                }
                Op::Binary(Binary::Mul) => operands[0] = bases[0],
                _ => {
                    operands.iter_mut().zip(&bases).for_each(|(stride, &base)| *stride = code.add(base, *stride));
                    return code.sub(self.operate(inst, &operands), base);
                }
            }
            self.operate(inst, &operands)
        };
        let strides =
            std::array::from_fn(|bit| class.strides[bit].map_or_else(|| stride(bit), |s| code.int(ty, s as u64)));
        let exact = class.may_wrap.then(|| match inst.op {
            Op::Convert(op) => self.widens_exactly(&args[0], op),
            _ => code.all(args.iter().filter_map(|arg| arg.exact)),
        });
        Linear { base, strides, exact, row: None }
    }

    /// Whether every lane of a 32-bit value is on the base's side of the boundary that this extension has.
    fn widens_exactly(&self, narrow: &Linear<'c>, op: Convert) -> Val<'c> {
        let code = self.code;
        let bias = if op == Convert::SignExtend { i32::MIN.into() } else { 0 };
        let base = code.zero_extend(code.add_imm(narrow.base, bias), Type::B64);
        let ends = narrow.extent(code).into_iter().filter(|&distance| constant_bits(distance) != Some(0));
        code.all(ends.map(|distance| code.is(code.add(base, distance), IntPredicate::ULE, u32::MAX.into())))
    }

    /// The vector that the base and strides describe.
    pub(super) fn spread(&self, value: Value, linear: &Linear<'c>) -> Val<'c> {
        let (code, ty) = (self.code, self.function.ty(value));
        let splat = |scalar: Val<'c>| code.splat(scalar, code.lanes);
        let terms = linear.strides.iter().enumerate().filter(|&(_, &stride)| constant_bits(stride) != Some(0));
        let term = |(bit, &stride): (usize, &Val<'c>)| {
            code.and(
                splat(stride),
                code.ints(ty, (0..u64::from(code.lanes)).map(|lane| (lane >> bit & 1).wrapping_neg())),
            )
        };
        terms
            .map(term)
            .reduce(|a, b| code.add(a, b))
            .map_or(splat(linear.base), |sum| code.add(splat(linear.base), sum))
    }

    /// The true lanes of a value that may have wrapped, by doing its operations again on vectors.
    pub(super) fn wrapped_vector(&self, value: Value, done: &mut HashMap<Value, Val<'c>>) -> Val<'c> {
        let code = self.code;
        let Held::Linear(linear @ Linear { exact: Some(_), .. }) = self.held(value) else { return self.vector(value) };
        if let Some(&vector) = done.get(&value) {
            return vector;
        }
        let anchor = self.anchor(value);
        let vector = match (self.function.producer(value), linear.exact.zip(linear.row)) {
            (_, Some((exact, row))) => {
                code.select(exact, self.spread(value, &linear), self.runtime.load_row(self.function.ty(value), row))
            }
            _ if anchor != value => {
                let distance = code.sub(linear.base, self.scalar(anchor));
                code.add(self.wrapped_vector(anchor, done), code.splat(distance, code.lanes))
            }
            (inst, None) => self.on_vectors(inst.expect("a parameter has a row"), |arg| self.wrapped_vector(arg, done)),
        };
        done.insert(value, vector);
        vector
    }

    /// A pointer that was bumped many times is one addition away from where it started, which this gives.
    pub(super) fn anchor(&self, value: Value) -> Value {
        let before = |&value: &Value| self.linear(value).exact.and_then(|_| self.before_uniform_step(value));
        std::iter::successors(Some(value), before).last().unwrap_or(value)
    }

    /// If `value` is another plus or minus something uniform, that other.
    fn before_uniform_step(&self, value: Value) -> Option<Value> {
        let inst = self.function.producer(value)?;
        let uniform = inst.args.iter().position(|&arg| self.classes[arg].is_uniform())?;
        if !matches!((inst.op, uniform), (Op::Binary(Binary::Add), _) | (Op::Binary(Binary::Sub), 1)) {
            return None;
        }
        Some(inst.args[1 - uniform]).filter(|&other| self.linear(other).exact.is_some())
    }

    /// Compares an index whose lanes lie close together with a uniform bound, by looking the mask up in a table.
    pub(super) fn compare_lanes(&self, inst: &Instruction) -> Option<Val<'c>> {
        let (Op::Compare(op), &[a, b]) = (inst.op, &*inst.args) else { return None };
        let (op, index, bound) = if self.classes[a].is_uniform() { (op.mirrored(), b, a) } else { (op, a, b) };
        let (code, ty) = (self.code, self.function.ty(index));
        let class = self.classes[index].affine().filter(|class| class.cannot_wrap(ty))?;
        let offsets = class.offsets().filter(|offsets| offsets.iter().all(|offset| (0..MAX_TABLE).contains(offset)))?;
        if !self.classes[bound].is_uniform() {
            return None;
        }
        // Constants are folded if they are compared as vectors.
        if [index, bound].iter().all(|&value| constant_bits(self.scalar(value)).is_some()) {
            return None;
        }
        let signed = matches!(op, Compare::LtS | Compare::LeS | Compare::GtS | Compare::GeS);
        // Entry `n` is for a bound that is `n - 1` above lane 0, and those at the ends for any further out.
        let last = offsets.iter().max()? + 2;
        let holds = |entry: i64, lane: usize| eval::compare(op, Type::B64, offsets[lane] as u64 + 1, entry as u64);
        let table =
            code.table((0..=last).map(|entry| (0..LANES).map(|lane| u32::from(holds(entry, lane)) << lane).sum()));
        let (first, bound) = (self.scalar(index), self.scalar(bound));
        let is_below = code.compare(if signed { IntPredicate::SLT } else { IntPredicate::ULT }, bound, first);
        let above = code.zero_extend(code.sub(bound, first), Type::B64);
        let above = code.integer(Binary::MinU, Type::B64, above, code.i64(last - 1));
        let entry = code.select(is_below, code.i64(0), code.add_imm(above, 1));
        Some(code.load(code.int_type(Type::B32), code.add(table, code.mul(entry, code.i64(4))), 4, false))
    }
}
