//! Rewrites what no CPU does as the GPU does it into the IR's primitives: directed rounding, `.ftz`, narrow floats and
//! approximate functions.
//!
//! Every sequence is free of branches, so it becomes plain vector code, and uses only exactly specified operations, so
//! every engine and CPU gives the same bits. Afterwards there is no [`Op::Compound`], and every [`Op::Float`] is in
//! [`FloatMode::PLAIN`].

mod approximate;
pub(crate) mod formats;
pub(crate) mod rounding;
pub(crate) mod terms;

pub use approximate::Approximate;
pub use formats::Format;

use crate::{Float, FloatMode, Function, Op, Type, Value};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use smallvec::smallvec;
use std::cell::RefCell;
use terms::{Bits, Like, Real};

/// A floating-point operation that stays whole until the passes that fuse products and settle NaNs have seen it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Compound {
    Approximate {
        function: Approximate,
        flush: bool,
    },
    /// An operation on the `f16` or `bf16` in a `B16`, or on each of the two in a `B32`. It rounds to nearest.
    Narrow(Float, Format, FloatMode),
    Convert {
        from: Format,
        to: Format,
        mode: FloatMode,
    },
    /// Turns a subnormal `f32` into a zero of the same sign.
    Flush,
    /// Clamps an `f32` or `f64` to between +0 and 1. NaN gives +0.
    Saturate,
}

pub fn run(function: &mut Function) {
    // The values that cannot be subnormal, which `.ftz` need not look at again.
    let mut flushed: FxHashSet<Value> = FxHashSet::default();
    let mut saturated: FxHashSet<Value> = FxHashSet::default();
    function.rewrite(|builder, inst| {
        let flushes = match inst.op {
            Op::Float(_, FloatMode::PLAIN) => return None,
            Op::Float(_, FloatMode { flush, .. }) | Op::Compound(Compound::Approximate { flush, .. }) => flush,
            Op::Compound(compound) => compound == Compound::Flush,
            _ => return None,
        };
        let flushes = flushes && builder.ty(inst.args[0]) == Type::B32;
        let emit = RefCell::new(builder);
        let operand = |&value: &Value| {
            let x = Real(Bits::new(&emit, value));
            if flushes && !flushed.contains(&value) { rounding::flush(x) } else { x }
        };
        let args: Vec<Real> = inst.args.iter().map(operand).collect();
        let result = match inst.op {
            Op::Float(Float::Fma, mode) if saturated.contains(&inst.args[0]) => {
                rounding::fma_of_saturated(mode, &args).0
            }
            Op::Float(op, mode) => rounding::in_mode(op, mode, &args).0,
            Op::Compound(compound) => expand(compound, &args),
            _ => return None,
        };
        if flushes {
            flushed.insert(result.value);
        }
        if inst.op == Op::Compound(Compound::Saturate) {
            saturated.insert(result.value);
        }
        Some(smallvec![result.value])
    });
}

fn expand<'a>(compound: Compound, args: &[Real<'a>]) -> Bits<'a> {
    let x = args[0];
    match compound {
        Compound::Approximate { function, flush } => approximate::evaluate(function, flush, args).0,
        Compound::Narrow(op, format, mode) => {
            let args: Vec<Bits> = args.iter().map(|arg| arg.0).collect();
            Bits::each_part(&args, Type::B16, |halves| formats::arithmetic(op, format, mode.flush, halves))
        }
        Compound::Convert { from, to, mode } => formats::convert(x.0, from, to, mode),
        Compound::Flush => x.0,
        Compound::Saturate => 0.0.like(x).unless(x.gt(0.0), x).at_most(1.0).0,
    }
}
