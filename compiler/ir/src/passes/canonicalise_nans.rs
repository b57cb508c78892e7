//! NaN canonicalisation: gives NaNs the hardware's bits, but only where a program can see them.
//!
//! Every `f32` operation on the GPU gives the one NaN `0x7fffffff`, where a CPU passes on its operand's. Fixing each
//! result would make arithmetic three times slower. So a result stays *non-canonical* while only floating-point operations
//! read it, and is canonicalised where its bits are stored or computed on:
//!
//! ```text
//! t = a * b; u = t + c; store u   =>   t = a * b; u = t + c; store (is_nan(u) ? 0x7fffffff : u)
//! ```
//!
//! A select or a block parameter whose inputs are all non-canonical is so itself, which keeps the fix out of loops. One
//! that mixes them with other bits, which the fix might spoil, needs canonical inputs if its own bits can be seen.
//!
//! `f64` operations pass on payloads as x86 does. Only their `neg` and `abs` differ: these quieten a NaN and leave its
//! sign. Arm needs [a further pass](super::canonicalise_arm_nans).

use super::canonicalise_arm_nans::QUIET_BIT;
use crate::legalise::rounding::is_near_addend;
use crate::legalise::{Compound, Format};
use crate::{BasicBlock, Builder, Convert, Edge, Float, FloatCompare, Function, Inst, Instruction, Op, Type, Value};
use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

/// What an instruction does with the bits of a NaN among its arguments.
enum PayloadUse {
    /// It gives the same result for every NaN, as far as that is specified.
    Ignores,
    /// It passes the argument on as its result.
    Forwards,
    Observes,
}

fn payload_use(op: Op, position: usize) -> PayloadUse {
    match op {
        Op::Compound(Compound::Convert { to: Format::F64, .. }) => PayloadUse::Observes,
        Op::Compound(Compound::Narrow(..)) => PayloadUse::Observes,
        Op::Float(..) | Op::FloatCompare(_) | Op::Compound(_) => PayloadUse::Ignores,
        Op::Convert(Convert::FloatToSigned | Convert::FloatToUnsigned) => PayloadUse::Ignores,
        Op::Select if position > 0 => PayloadUse::Forwards,
        _ => PayloadUse::Observes,
    }
}

/// Whether `inst`, with a result of type `ty`, may give a NaN other than the hardware's.
fn may_give_other_nan(function: &Function, inst: &Instruction, ty: Type) -> bool {
    match inst.op {
        // Every `expf` reads the bits of this one, which is never NaN.
        _ if is_near_addend(function, inst) => false,
        Op::Float(Float::Neg | Float::Abs, _) => true,
        Op::Float(..) | Op::Compound(Compound::Approximate { .. } | Compound::Flush) => ty == Type::B32,
        Op::Compound(Compound::Convert { from: Format::F16, to: Format::F32, .. }) => true,
        _ => false,
    }
}

struct NanAnalysis {
    non_canonical: FxHashSet<Value>,
    /// The values whose bits a program can observe.
    observable: FxHashSet<Value>,
}

impl NanAnalysis {
    fn new(function: &Function) -> NanAnalysis {
        let mut non_canonical = FxHashSet::default();
        let mut observed = Vec::new();
        // What each select and block parameter may forward.
        let mut inputs: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
        for block in function.order() {
            for inst in function.instructions(block) {
                if let Some(&result) = inst.results.first()
                    && may_give_other_nan(function, inst, function.ty(result))
                {
                    non_canonical.insert(result);
                }
                for (position, &arg) in inst.args.iter().enumerate() {
                    match payload_use(inst.op, position) {
                        PayloadUse::Ignores => {}
                        PayloadUse::Forwards => inputs.entry(inst.results[0]).or_default().push(arg),
                        PayloadUse::Observes => observed.push(arg),
                    }
                }
            }
            observed.extend(function[block].terminator.operands());
            for (arg, param) in function.edge_bindings(block) {
                inputs.entry(param).or_default().push(arg);
            }
        }

        let mut forwarders: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
        for (&forwarder, inputs) in &inputs {
            for &input in inputs {
                forwarders.entry(input).or_default().push(forwarder);
            }
        }
        // Bits that the fix could spoil: anything but a non-canonical `f32`, or a constant that it would leave alone.
        let must_stay_as_it_is = |value: &Value| match function.as_constant(*value) {
            _ if function.ty(*value) != Type::B32 => true,
            Some(bits) => f32::from_bits(bits as u32).is_nan() && bits != Format::F32.magnitude(),
            None => !non_canonical.contains(value) && !inputs.contains_key(value),
        };
        let mixed = reachable(forwarders.keys().copied().filter(must_stay_as_it_is).collect(), &forwarders);
        let forwarded = reachable(non_canonical.iter().copied().collect(), &forwarders);
        non_canonical.extend(forwarded.difference(&mixed));
        NanAnalysis { non_canonical, observable: reachable(observed, &inputs) }
    }

    /// Whether a non-canonical value must be canonicalised on its way into `forwarder`.
    fn needs_canonical_inputs(&self, forwarder: Value) -> bool {
        self.observable.contains(&forwarder) && !self.non_canonical.contains(&forwarder)
    }
}

fn reachable(mut worklist: Vec<Value>, next: &FxHashMap<Value, Vec<Value>>) -> FxHashSet<Value> {
    let mut reached = FxHashSet::default();
    while let Some(value) = worklist.pop() {
        if reached.insert(value) {
            worklist.extend(next.get(&value).into_iter().flatten());
        }
    }
    reached
}

fn canonicalise(builder: &mut Builder, value: Value) -> Value {
    // The only `f64` results that need it are those of `neg` and `abs`.
    let nan = match builder.function.producer(value).filter(|_| builder.ty(value) == Type::B64) {
        Some(sign_change) => builder.or_imm(sign_change.args[0], QUIET_BIT),
        None => builder.constant(Type::B32, Format::F32.magnitude()),
    };
    let is_nan = builder.float_compare(FloatCompare::Nan, value, value);
    builder.select(is_nan, nan, value)
}

pub fn run(function: &mut Function) {
    let analysis = NanAnalysis::new(function);
    let order = function.order();
    let mut positions: SecondaryMap<BasicBlock, usize> = SecondaryMap::new();
    for (position, &block) in order.iter().enumerate() {
        positions[block] = position;
    }
    for block in order {
        let insts = std::mem::take(&mut function[block].insts);
        let mut builder = Builder::new(function, block);
        for inst in insts {
            canonicalise_arguments(&mut builder, &analysis, inst);
            builder.function[block].insts.push(inst);
        }
        let mut terminator = std::mem::take(&mut function[block].terminator);
        let goes_back = |edge: &Edge| positions[edge.block] <= positions[block];
        let is_latch = terminator.edges().iter().any(goes_back);
        for edge in terminator.edges_mut() {
            let leaves_loop = is_latch && !goes_back(edge);
            canonicalise_edge(function, &analysis, block, edge, leaves_loop);
        }
        function[block].terminator = terminator;
    }
}

fn canonicalise_arguments(builder: &mut Builder, analysis: &NanAnalysis, inst: Inst) {
    for position in 0..builder.function[inst].args.len() {
        let instruction = &builder.function[inst];
        let arg = instruction.args[position];
        let needs_canonical = match payload_use(instruction.op, position) {
            PayloadUse::Ignores => false,
            PayloadUse::Forwards => analysis.needs_canonical_inputs(instruction.results[0]),
            PayloadUse::Observes => true,
        };
        if needs_canonical && analysis.non_canonical.contains(&arg) {
            builder.line = instruction.line;
            builder.function[inst].args[position] = canonicalise(builder, arg);
        }
    }
}

/// On an edge that leaves a loop the fix gets a block of its own, so that it runs once.
fn canonicalise_edge(
    function: &mut Function,
    analysis: &NanAnalysis,
    from: BasicBlock,
    edge: &mut Edge,
    leaves_loop: bool,
) {
    let params = &function[edge.block].params;
    let needed = |&index: &usize| {
        analysis.non_canonical.contains(&edge.args[index]) && analysis.needs_canonical_inputs(params[index])
    };
    let indices: Vec<usize> = (0..params.len()).filter(needed).collect();
    let block = if leaves_loop && !indices.is_empty() { function.new_block() } else { from };
    let mut builder = Builder::new(function, block);
    for index in indices {
        edge.args[index] = canonicalise(&mut builder, edge.args[index]);
    }
    if block != from {
        builder.jump(std::mem::replace(edge, block.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Access, Space, Terminator};
    use smallvec::smallvec;

    #[test]
    fn a_sum_that_starts_from_memory_is_canonicalised_once_after_its_loop() {
        let mut function = Function::new("sum", &[Type::B64, Type::B1], &[]);
        let address = function.params()[0];
        let again = function.params()[1];
        let body = function.new_block();
        let exit = function.new_block();
        let sum = function.add_param(body, Type::B32);
        let total = function.add_param(exit, Type::B32);
        let with = |block, value| Edge { block, args: smallvec![value] };
        let mut builder = Builder::new(&mut function, Function::ENTRY);
        let start = builder.load(Access::weak(Space::Global), address, Type::B32);
        builder.branch(again, with(body, start), with(exit, start));
        builder.block = body;
        let next = builder.float(Float::Add, &[sum, start]);
        builder.branch(again, with(body, next), with(exit, next));
        builder.block = exit;
        builder.store(Access::weak(Space::Global), address, &[total]);
        builder.terminate(Terminator::Exit);

        run(&mut function);
        let selects = |block| function.instructions(block).filter(|inst| inst.op == Op::Select).count();
        assert_eq!(function.order().into_iter().map(selects).sum::<usize>(), 1);
        assert_eq!([Function::ENTRY, body, exit].map(selects), [0; 3]);
    }
}
