//! Fuses products into the sums that use them, where `ptxas` does.
//!
//! The rule was measured on hardware. Neither instruction may name a rounding mode, and they must agree on `.ftz`. A
//! product fuses only if that leaves no use for it: every use must be such a sum, directly or through `neg`, with no
//! branch in between. Where two products want one sum, one that has no other use wins, and then the one on the left.

use super::dead_code;
use crate::expand::{Compound, Format};
use crate::{BasicBlock, Binary, Float, FloatMode, Function, Inst, Instruction, Op, Scope, Type, Value};
use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

/// A floating-point operation of any width.
#[derive(Clone, Copy)]
struct Arithmetic {
    op: Float,
    narrow: Option<Format>,
    mode: FloatMode,
}

impl Arithmetic {
    fn of(op: Op) -> Option<Arithmetic> {
        match op {
            Op::Float(op, mode) => Some(Arithmetic { op, narrow: None, mode }),
            Op::Compound(Compound::Narrow(op, format, mode)) => Some(Arithmetic { op, narrow: Some(format), mode }),
            _ => None,
        }
    }

    /// Another operation of the same format and mode.
    fn with(self, op: Float) -> Op {
        let mode = FloatMode { fusable: false, ..self.mode };
        self.narrow.map_or(Op::Float(op, mode), |format| Op::Compound(Compound::Narrow(op, format, mode)))
    }

    fn matches(self, other: Arithmetic) -> bool {
        self.narrow == other.narrow && self.mode.flush == other.mode.flush
    }
}

/// An operand of a sum that is a product or its negation.
#[derive(Clone, Copy)]
struct Site {
    sum: Value,
    position: usize,
    negated: bool,
}

struct Product {
    arithmetic: Arithmetic,
    factors: [Value; 2],
    sites: Vec<Site>,
    /// The uses of it and of its negations that have not turned out to be sites.
    other_uses: u32,
}

pub fn run(function: &mut Function) {
    let uses = function.use_counts();
    let mut fused: FxHashMap<Value, (Site, [Value; 2])> = FxHashMap::default();
    let blocks = function.order();
    let stretches =
        |&block: &BasicBlock| function[block].insts.split(|&inst| hides_branches(function, &function[inst]));
    for stretch in blocks.iter().flat_map(stretches) {
        let mut products = find_products(function, stretch, &uses);
        products.retain(|product| product.other_uses == 0 && !product.sites.is_empty());
        products.sort_by_key(|product| (product.sites.len() > 1, product.sites[0].sum, product.sites[0].position));
        for product in products {
            let doubled = product.sites.windows(2).any(|pair| pair[0].sum == pair[1].sum);
            if !doubled && product.sites.iter().all(|site| !fused.contains_key(&site.sum)) {
                fused.extend(product.sites.iter().map(|&site| (site.sum, (site, product.factors))));
            }
        }
    }

    // Rewriting renames values, the factors among them.
    let mut renamed: FxHashMap<Value, Value> = FxHashMap::default();
    function.rewrite(|builder, inst| {
        let &(site, factors) = fused.get(inst.results.first()?)?;
        let sum = Arithmetic::of(inst.op)?;
        let [a, b] = factors.map(|factor| renamed.get(&factor).copied().unwrap_or(factor));
        let ty = builder.ty(a);
        let subtracts = |position: usize| sum.op == Float::Sub && position == 1;
        let mut signed = |value, negate| if negate { builder.value(sum.with(Float::Neg), &[value], ty) } else { value };
        let a = signed(a, site.negated != subtracts(site.position));
        let c = signed(inst.args[1 - site.position], subtracts(1 - site.position));
        let result = builder.value(sum.with(Float::Fma), &[a, b, c], ty);
        renamed.insert(site.sum, result);
        Some(smallvec![result])
    });
    // The products have lost their uses, and must not look to the next passes like readers of their factors.
    dead_code::run(function);
}

/// Whether `ptxas` makes a branch or a call of `inst` before it looks for products.
fn hides_branches(function: &Function, inst: &Instruction) -> bool {
    let is = |ty: Type| function.ty(inst.args[0]) == ty;
    match inst.op {
        Op::Float(Float::Div | Float::Sqrt, _) | Op::Fence(Scope::System) | Op::Binary(Binary::DivS) => true,
        Op::Binary(Binary::DivU | Binary::RemU) => !is(Type::B32),
        Op::Binary(Binary::RemS) => !is(Type::B32) || function.as_constant(inst.args[1]).is_some(),
        Op::Compound(Compound::Approximate { flush, .. }) => is(Type::B64) && !flush,
        _ => false,
    }
}

fn find_products(function: &Function, insts: &[Inst], uses: &SecondaryMap<Value, u32>) -> Vec<Product> {
    let mut products: Vec<Product> = Vec::new();
    // For each value that is a product or its negation: which product, and whether it is negated.
    let mut origins: FxHashMap<Value, (usize, bool)> = FxHashMap::default();
    for inst in insts.iter().map(|&inst| &function[inst]) {
        let Some(arithmetic) = Arithmetic::of(inst.op) else { continue };
        let result = inst.results[0];
        if arithmetic.op == Float::Mul && arithmetic.mode.fusable {
            origins.insert(result, (products.len(), false));
            let factors = [inst.args[0], inst.args[1]];
            products.push(Product { arithmetic, factors, sites: Vec::new(), other_uses: uses[result] });
            continue;
        }
        for (position, arg) in inst.args.iter().enumerate() {
            let Some(&(index, negated)) = origins.get(arg) else { continue };
            let product = &mut products[index];
            match arithmetic.op {
                _ if !arithmetic.matches(product.arithmetic) => continue,
                Float::Neg => {
                    origins.insert(result, (index, !negated));
                    product.other_uses += uses[result];
                }
                Float::Add | Float::Sub if arithmetic.mode.fusable => {
                    product.sites.push(Site { sum: result, position, negated });
                }
                _ => continue,
            }
            product.other_uses -= 1;
        }
    }
    products
}
