//! The approximate functions against the true ones, and the choice of kernels for flush-to-zero mode. The sweeps
//! compare all of the sequences with the hardware.

use super::*;
use crate::{Builder, Terminator, eval};
use cranelift_entity::SecondaryMap;
use std::f64::consts::PI;

/// Legalises a chain of operations on one `f32`, each taking its operands from the one before.
fn legalised(ops: &[(Op, usize)]) -> Kernel {
    let mut kernel = Kernel::new("chain");
    let mut builder = Builder::new(kernel.entry_mut(), Function::ENTRY);
    let input = builder.value(Op::Parameter(0), &[], Type::B32);
    let output = ops.iter().fold(input, |x, &(op, arity)| builder.value(op, &vec![x; arity], Type::B32));
    builder.terminate(Terminator::Return(smallvec![output]));
    run(&mut kernel, true);
    kernel
}

fn evaluate(function: &Function, input: f32) -> f32 {
    let mut values: SecondaryMap<Value, u64> = SecondaryMap::new();
    for inst in function.instructions(Function::ENTRY) {
        let arg = |at: usize| inst.args.get(at).map_or(0, |&arg| function.as_constant(arg).unwrap_or(values[arg]));
        let [a, b, c] = [0, 1, 2].map(arg);
        values[inst.results[0]] = match inst.op {
            Op::Binary(op) => eval::binary(op, function.ty(inst.args[0]), a, b),
            Op::Compare(op) => eval::compare(op, Type::B32, a, b).into(),
            Op::Float(op, _) => eval::float(op, Type::B32, a, b, c),
            Op::FloatCompare(op) => eval::float_compare(op, Type::B32, a, b).into(),
            Op::Convert(op) => eval::convert(op, Type::B32, Type::B32, a),
            Op::Select if a != 0 => b,
            Op::Select => c,
            _ => input.to_bits().into(),
        };
    }
    f32::from_bits(values[function[Function::ENTRY].terminator.operands()[0]] as u32)
}

/// Tries evenly spaced numbers in the range, and evenly spaced bit patterns up to its end.
fn assert_within(function: Approximate, exact: fn(f64) -> f64, range: [f64; 2], bound: impl Fn(f64) -> f64) {
    const STEPS: u32 = 10_007;
    let kernel = legalised(&[(Op::Compound(Compound::Approximate { function, flush: false }), 1)]);
    let evenly = (0..=STEPS).map(|step| (range[0] + (range[1] - range[0]) * f64::from(step) / f64::from(STEPS)) as f32);
    let by_bits = (1..=STEPS).map(|step| f32::from_bits((range[1] as f32).to_bits() / STEPS * step));
    for x in evenly.chain(by_bits) {
        let ours = f64::from(evaluate(kernel.entry(), x));
        let exact = exact(x.into());
        assert!((ours - exact).abs() <= bound(exact), "{function:?}({x:e}) gives {ours:e}, not {exact:e}");
    }
}

/// A relative error of `2^power`, but at least the smallest subnormal `f32`.
fn relative(power: f64) -> impl Fn(f64) -> f64 {
    move |exact| (exact.abs() * power.exp2()).max((-149f64).exp2())
}

/// The bounds are those of the PTX manual, or tighter.
#[test]
fn approximations_keep_to_the_documented_error() {
    assert_within(Approximate::Exp2, f64::exp2, [-152.0, 127.9], relative(-23.0));
    assert_within(Approximate::Log2, f64::log2, [0.5, 2.0], |exact| exact.abs().max(1.0) * (-23f64).exp2());
    assert_within(Approximate::Log2, f64::log2, [2.0, 3e38], |exact| exact.abs().max(1.0) * (-23f64).exp2());
    assert_within(Approximate::ReciprocalRoot, |x| x.sqrt().recip(), [1.0, 4.0], relative(-22.9));
    assert_within(Approximate::Tanh, f64::tanh, [-12.0, 12.0], relative(-18.0));
    for (function, exact) in [(Approximate::Sin, f64::sin as fn(f64) -> f64), (Approximate::Cos, f64::cos)] {
        assert_within(function, exact, [-2.0 * PI, 2.0 * PI], |_| (-20.5f64).exp2());
        assert_within(function, exact, [-100.0 * PI, 100.0 * PI], |_| (-14.7f64).exp2());
    }
}

#[test]
fn the_cpu_flushes_only_where_no_operation_would_notice() {
    let fma = |flush| (Op::Float(Float::Fma, FloatMode { flush, ..FloatMode::PLAIN }), 3);
    let all_flush = legalised(&[fma(true), fma(true)]);
    assert!(all_flush.requirements.flush_to_zero);
    assert_eq!(all_flush.entry().all_instructions().count(), 3);
    assert!(!legalised(&[fma(true), fma(false)]).requirements.flush_to_zero);
}
