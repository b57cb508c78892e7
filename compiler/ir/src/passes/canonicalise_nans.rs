//! Gives NaNs the hardware's bits, but only where a program can see them.
//!
//! Every `f32` operation on the GPU gives the one NaN `0x7fffffff`, where a CPU passes on its operand's. Mending each
//! result would make arithmetic three times slower, so a result stays *loose* while only floating-point operations read
//! it, and is mended where its bits are stored or computed on. A select or a block parameter whose inputs are
//! all loose is loose itself, which keeps the mending out of loops. One that mixes them with other bits needs mended
//! inputs if its own bits can be seen.
//!
//! `f64` operations pass on payloads as x86 does. Only their `neg` and `abs` differ: these quieten a NaN and leave its
//! sign. On Arm every `f64` result is mended.

use crate::expand::rounding::is_near_addend;
use crate::expand::{Compound, Format};
use crate::{BasicBlock, Builder, Convert, Edge, Float, FloatCompare, Function, Inst, Instruction, Op, Type, Value};
use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

/// What an instruction does with the bits of a NaN among its arguments.
enum Reading {
    /// It gives the same result for every NaN, as far as that is specified.
    Blind,
    /// It passes the argument on as its result.
    Carries,
    Sees,
}

fn reading(op: Op, position: usize) -> Reading {
    match op {
        Op::Compound(Compound::Convert { to: Format::F64, .. }) => Reading::Sees,
        Op::Compound(Compound::Narrow(..)) => Reading::Sees,
        Op::Float(..) | Op::FloatCompare(_) | Op::Compound(_) => Reading::Blind,
        Op::Convert(Convert::FloatToSigned | Convert::FloatToUnsigned) => Reading::Blind,
        Op::Select if position > 0 => Reading::Carries,
        _ => Reading::Sees,
    }
}

/// Whether `inst`, with a result of type `ty`, may give a NaN other than the hardware's.
fn loosens(function: &Function, inst: &Instruction, ty: Type) -> bool {
    match inst.op {
        // Every `expf` reads the bits of this one, which is never NaN.
        _ if is_near_addend(function, inst) => false,
        Op::Float(Float::Neg | Float::Abs, _) => true,
        Op::Float(..) | Op::Compound(Compound::Approximate { .. } | Compound::Flush) => ty == Type::B32,
        Op::Compound(Compound::Convert { from: Format::F16, to: Format::F32, .. }) => true,
        _ => false,
    }
}

struct Analysis {
    loose: FxHashSet<Value>,
    /// The values whose bits can be seen.
    visible: FxHashSet<Value>,
}

impl Analysis {
    fn new(function: &Function) -> Analysis {
        let mut loose = FxHashSet::default();
        let mut seen = Vec::new();
        // What each select and block parameter may carry.
        let mut inputs: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
        for block in function.order() {
            for inst in function.instructions(block) {
                loose.extend(inst.results.first().filter(|&&result| loosens(function, inst, function.ty(result))));
                for (position, &arg) in inst.args.iter().enumerate() {
                    match reading(inst.op, position) {
                        Reading::Blind => {}
                        Reading::Carries => inputs.entry(inst.results[0]).or_default().push(arg),
                        Reading::Sees => seen.push(arg),
                    }
                }
            }
            seen.extend(function[block].terminator.operands());
            for edge in function[block].terminator.edges() {
                let pairs = function[edge.block].params.iter().zip(&edge.args);
                pairs.for_each(|(&param, &arg)| inputs.entry(param).or_default().push(arg));
            }
        }

        let mut carriers: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
        for (&carrier, inputs) in &inputs {
            inputs.iter().for_each(|&input| carriers.entry(input).or_default().push(carrier));
        }
        // Bits that mending could spoil: anything but a loose `f32`, or a constant that it would leave alone.
        let is_foreign = |value: &Value| match function.as_constant(*value) {
            _ if function.ty(*value) != Type::B32 => true,
            Some(bits) => f32::from_bits(bits as u32).is_nan() && bits != Format::F32.magnitude(),
            None => !loose.contains(value) && !inputs.contains_key(value),
        };
        let mixed = reachable(carriers.keys().copied().filter(is_foreign).collect(), &carriers);
        let carried = reachable(loose.iter().copied().collect(), &carriers);
        loose.extend(carried.difference(&mixed));
        Analysis { loose, visible: reachable(seen, &inputs) }
    }

    /// Whether a loose value must be mended on its way into `carrier`.
    fn needs_exact_inputs(&self, carrier: Value) -> bool {
        self.visible.contains(&carrier) && !self.loose.contains(&carrier)
    }
}

fn reachable(mut work: Vec<Value>, next: &FxHashMap<Value, Vec<Value>>) -> FxHashSet<Value> {
    let mut reached = FxHashSet::default();
    while let Some(value) = work.pop() {
        if reached.insert(value) {
            work.extend(next.get(&value).into_iter().flatten());
        }
    }
    reached
}

fn mend(builder: &mut Builder, value: Value) -> Value {
    let nan = match builder.function.producer(value).filter(|_| builder.ty(value) == Type::B64) {
        Some(sign_change) => builder.or_imm(sign_change.args[0], 1 << 51),
        None => builder.constant(Type::B32, Format::F32.magnitude()),
    };
    let is_nan = builder.float_compare(FloatCompare::Nan, value, value);
    builder.select(is_nan, nan, value)
}

pub fn run(function: &mut Function) {
    let analysis = Analysis::new(function);
    let order = function.order();
    let mut positions: SecondaryMap<BasicBlock, usize> = SecondaryMap::new();
    order.iter().enumerate().for_each(|(position, &block)| positions[block] = position);
    for block in order {
        let insts = std::mem::take(&mut function[block].insts);
        let mut builder = Builder::new(function, block);
        for inst in insts {
            mend_arguments(&mut builder, &analysis, inst);
            builder.function[block].insts.push(inst);
        }
        let mut terminator = std::mem::take(&mut function[block].terminator);
        let goes_back = |edge: &Edge| positions[edge.block] <= positions[block];
        let is_latch = terminator.edges().iter().any(goes_back);
        for edge in terminator.edges_mut() {
            let leaves_loop = is_latch && !goes_back(edge);
            mend_edge(function, &analysis, block, edge, leaves_loop);
        }
        function[block].terminator = terminator;
    }
}

fn mend_arguments(builder: &mut Builder, analysis: &Analysis, inst: Inst) {
    for position in 0..builder.function[inst].args.len() {
        let instruction = &builder.function[inst];
        let arg = instruction.args[position];
        let needs_exact = match reading(instruction.op, position) {
            Reading::Blind => false,
            Reading::Carries => analysis.needs_exact_inputs(instruction.results[0]),
            Reading::Sees => true,
        };
        if needs_exact && analysis.loose.contains(&arg) {
            builder.line = instruction.line;
            builder.function[inst].args[position] = mend(builder, arg);
        }
    }
}

/// On an edge that leaves a loop the mending gets a block of its own, so that it runs once.
fn mend_edge(function: &mut Function, analysis: &Analysis, from: BasicBlock, edge: &mut Edge, leaves_loop: bool) {
    let params = &function[edge.block].params;
    let needed =
        |&index: &usize| analysis.loose.contains(&edge.args[index]) && analysis.needs_exact_inputs(params[index]);
    let indices: Vec<usize> = (0..params.len()).filter(needed).collect();
    let block = if leaves_loop && !indices.is_empty() { function.new_block() } else { from };
    let mut builder = Builder::new(function, block);
    for index in indices {
        edge.args[index] = mend(&mut builder, edge.args[index]);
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
    fn a_sum_that_starts_from_memory_is_mended_once_after_its_loop() {
        let mut function = Function::new("sum", &[Type::B64, Type::B1], &[]);
        let (address, again) = (function.params()[0], function.params()[1]);
        let (body, exit) = (function.new_block(), function.new_block());
        let (sum, total) = (function.add_param(body, Type::B32), function.add_param(exit, Type::B32));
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
