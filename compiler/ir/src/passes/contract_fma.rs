//! FMA contraction: fuses products into the sums that use them, exactly where `ptxas` does, since that changes the rounding.
//!
//! The rule was measured on hardware. Neither instruction may name a rounding mode, and they must agree on `.ftz`. A
//! product fuses only if that leaves no use for it: every use must be such a sum, directly or through `neg`, with no
//! branch in between. Where two products want one sum, one that has no other use wins, and then the one on the left.
//!
//! ```text
//! p = a * b; q = c * d; r = p + q   =>   r = fma(a, b, q)    the left one wins
//! p = a * b; r = p + c; s = p - d   =>   r = fma(a, b, c); s = fma(a, b, -d)
//! p = a * b; r = p + c; store p     =>   unchanged
//! ```

use super::dead_code;
use crate::legalise::{Compound, Format};
use crate::{BasicBlock, Binary, Float, FloatMode, Function, Inst, Instruction, Op, Scope, Type, Value};
use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

/// A floating-point operation of any width.
#[derive(Clone, Copy)]
struct FloatOperation {
    op: Float,
    narrow: Option<Format>,
    mode: FloatMode,
}

impl FloatOperation {
    fn of(op: Op) -> Option<FloatOperation> {
        match op {
            Op::Float(op, mode) => Some(FloatOperation { op, narrow: None, mode }),
            Op::Compound(Compound::Narrow(op, format, mode)) => Some(FloatOperation { op, narrow: Some(format), mode }),
            _ => None,
        }
    }

    /// Another operation of the same format and mode.
    fn with(self, op: Float) -> Op {
        let mode = FloatMode { contractible: false, ..self.mode };
        self.narrow.map_or(Op::Float(op, mode), |format| Op::Compound(Compound::Narrow(op, format, mode)))
    }

    fn matches(self, other: FloatOperation) -> bool {
        self.narrow == other.narrow && self.mode.flush == other.mode.flush
    }
}

/// An operand of a sum that is a product or its negation.
#[derive(Clone, Copy)]
struct SumOperand {
    sum: Value,
    position: usize,
    negated: bool,
}

struct Multiplication {
    operation: FloatOperation,
    factors: [Value; 2],
    sum_operands: Vec<SumOperand>,
    /// The uses of it and of its negations that have not turned out to be operands of sums.
    other_uses: u32,
}

/// A sum that is to become an `fma`.
#[derive(Clone, Copy)]
struct Contraction {
    /// Which of its operands is the product.
    operand: SumOperand,
    factors: [Value; 2],
}

pub fn run(function: &mut Function) {
    let contractions = choose_contractions(function);
    // Rewriting renames values, the factors among them.
    let mut renamed: FxHashMap<Value, Value> = FxHashMap::default();
    function.rewrite(|builder, inst| {
        let &Contraction { operand, factors } = contractions.get(inst.results.first()?)?;
        let sum = FloatOperation::of(inst.op)?;
        let [a, b] = factors.map(|factor| renamed.get(&factor).copied().unwrap_or(factor));
        let ty = builder.ty(a);
        let is_subtracted = |position: usize| sum.op == Float::Sub && position == 1;
        let mut negated_if =
            |value, negate| if negate { builder.value(sum.with(Float::Neg), &[value], ty) } else { value };
        let addend_position = 1 - operand.position;
        let a = negated_if(a, operand.negated != is_subtracted(operand.position));
        let c = negated_if(inst.args[addend_position], is_subtracted(addend_position));
        let result = builder.value(sum.with(Float::Fma), &[a, b, c], ty);
        renamed.insert(operand.sum, result);
        Some(smallvec![result])
    });
    // The products have lost their uses, and must not look to the next passes like readers of their factors.
    dead_code::run(function);
}

/// The contractions, by the results of their sums.
fn choose_contractions(function: &Function) -> FxHashMap<Value, Contraction> {
    let uses = function.use_counts();
    let mut contractions = FxHashMap::default();
    let straight_line_runs =
        |block: BasicBlock| function[block].insts.split(|&inst| becomes_branch(function, &function[inst]));
    for run in function.order().into_iter().flat_map(straight_line_runs) {
        let mut products = find_products(function, run, &uses);
        products.retain(|product| product.other_uses == 0 && !product.sum_operands.is_empty());
        products.sort_by_key(|product| {
            let first = product.sum_operands[0];
            (product.sum_operands.len() > 1, first.sum, first.position)
        });
        for Multiplication { factors, sum_operands, .. } in products {
            let feeds_sum_twice = sum_operands.windows(2).any(|pair| pair[0].sum == pair[1].sum);
            let has_lost_a_sum = sum_operands.iter().any(|operand| contractions.contains_key(&operand.sum));
            if !feeds_sum_twice && !has_lost_a_sum {
                for operand in sum_operands {
                    contractions.insert(operand.sum, Contraction { operand, factors });
                }
            }
        }
    }
    contractions
}

/// Whether `ptxas` makes a branch or a call of `inst` before it looks for products.
fn becomes_branch(function: &Function, inst: &Instruction) -> bool {
    let is = |ty: Type| function.ty(inst.args[0]) == ty;
    match inst.op {
        Op::Float(Float::Div | Float::Sqrt, _) | Op::Fence(Scope::System) | Op::Binary(Binary::DivS) => true,
        Op::Binary(Binary::DivU | Binary::RemU) => !is(Type::B32),
        Op::Binary(Binary::RemS) => !is(Type::B32) || function.as_constant(inst.args[1]).is_some(),
        Op::Compound(Compound::Approximate { flush, .. }) => is(Type::B64) && !flush,
        _ => false,
    }
}

fn find_products(function: &Function, insts: &[Inst], uses: &SecondaryMap<Value, u32>) -> Vec<Multiplication> {
    let mut products: Vec<Multiplication> = Vec::new();
    // For each value that is a product or its negation: which product, and whether it is negated.
    let mut origins: FxHashMap<Value, (usize, bool)> = FxHashMap::default();
    for inst in insts.iter().map(|&inst| &function[inst]) {
        let Some(operation) = FloatOperation::of(inst.op) else { continue };
        let result = inst.results[0];
        if operation.op == Float::Mul && operation.mode.contractible {
            origins.insert(result, (products.len(), false));
            let factors = [inst.args[0], inst.args[1]];
            products.push(Multiplication { operation, factors, sum_operands: Vec::new(), other_uses: uses[result] });
            continue;
        }
        for (position, arg) in inst.args.iter().enumerate() {
            let Some(&(index, negated)) = origins.get(arg) else { continue };
            let product = &mut products[index];
            match operation.op {
                _ if !operation.matches(product.operation) => continue,
                Float::Neg => {
                    origins.insert(result, (index, !negated));
                    product.other_uses += uses[result];
                }
                Float::Add | Float::Sub if operation.mode.contractible => {
                    product.sum_operands.push(SumOperand { sum: result, position, negated });
                }
                _ => continue,
            }
            product.other_uses -= 1;
        }
    }
    products
}
