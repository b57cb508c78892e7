//! Rewrites what no CPU does as the GPU does it into the IR's primitives: directed rounding, `.ftz`, narrow floats and
//! approximate functions.
//!
//! Every sequence is free of branches, so it becomes plain vector code, and uses only exactly specified operations, so
//! every engine and CPU gives the same bits. Afterwards there is no [`Op::Compound`], and every [`Op::Float`] is in
//! [`FloatMode::PLAIN`], though it may be for a CPU that is flushing: see [`Kernel::flushes`].

mod approximate;
mod compound;
pub(crate) mod formats;
pub(crate) mod rounding;
mod subnormals;
pub(crate) mod terms;
#[cfg(test)]
mod tests;

pub use compound::{Approximate, Compound, Format};

use crate::{Float, FloatMode, Function, Instruction, Kernel, Op, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use std::cell::RefCell;
use terms::{Bits, Like, Real};

/// `can_flush` says whether the target has a mode that flushes subnormals exactly as `.ftz` does.
pub fn run(kernel: &mut Kernel, can_flush: bool) {
    let cpu_flushes = can_flush && subnormals::suits_flushing_cpu(kernel.entry());
    kernel.requirements.flush_to_zero = cpu_flushes;
    let function = kernel.entry_mut();
    // Rewriting hides where values came from, so what depends on that is settled first.
    let plan = |inst: &Instruction| Some((*inst.results.first()?, Plan::new(function, inst, cpu_flushes)?));
    let plans: FxHashMap<Value, Plan> = function.all_instructions().filter_map(plan).collect();
    function.rewrite(|builder, inst| {
        let plan = plans.get(inst.results.first()?)?;
        let emit = RefCell::new(builder);
        let operand = |(&value, &flush): (&Value, &bool)| {
            let x = Real(Bits::new(&emit, value));
            if flush { rounding::flush(x) } else { x }
        };
        let args: Vec<Real> = inst.args.iter().zip(&plan.flushes_operand).map(operand).collect();
        let result = match plan.method {
            Method::Float(op, mode) => rounding::in_mode(op, mode, &args).0,
            Method::NearAddend => rounding::fma_near_addend(&args).0,
            // The JIT folds this product into the operation that uses it, where it costs nothing.
            Method::Sign(Float::Neg) => (args[0] * -1.0).0,
            Method::Sign(_) => args[0].abs().unless(args[0].is_nan(), args[0]).0,
            Method::Compound(compound) => expand(compound, &args),
        };
        Some(smallvec![result.value])
    });
}

/// How one instruction is expanded.
struct Plan {
    method: Method,
    flushes_operand: SmallVec<[bool; 4]>,
}

enum Method {
    Float(Float, FloatMode),
    NearAddend,
    /// `Neg` or `Abs` of an `f64`, which on the GPU leave a NaN's sign alone.
    Sign(Float),
    Compound(Compound),
}

impl Plan {
    fn new(function: &Function, inst: &Instruction, cpu_flushes: bool) -> Option<Plan> {
        let mut flushes = subnormals::flushes(function, inst);
        let method = match inst.op {
            Op::Float(op @ (Float::Neg | Float::Abs), _) if function.ty(inst.args[0]) == Type::B64 => Method::Sign(op),
            Op::Float(_, FloatMode::PLAIN) => return None,
            Op::Float(op, mode) if cpu_flushes && subnormals::is_native(op, mode) => {
                // A compiler may drop an operation with 0 or 1, and with it the flush.
                let is_neutral = |bits: u64| [0, Format::F32.one()].contains(&(bits & Format::F32.magnitude()));
                flushes = inst.args.iter().any(|&arg| function.as_constant(arg).is_some_and(is_neutral));
                Method::Float(op, FloatMode::PLAIN)
            }
            Op::Float(..) if rounding::is_near_addend(function, inst) => Method::NearAddend,
            Op::Float(op, mode) => Method::Float(op, mode),
            Op::Compound(compound) => {
                flushes &= !matches!(compound, Compound::Approximate { function, .. } if function.ignores_subnormals());
                Method::Compound(compound)
            }
            _ => return None,
        };
        let flushes_operand = inst.args.iter().map(|&arg| flushes && !subnormals::is_flushed(function, arg)).collect();
        Some(Plan { method, flushes_operand })
    }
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
