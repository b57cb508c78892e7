//! Follows values that were read from unset memory, by giving each value that may be one a [taint](super::InstrumentationPoint).
//!
//! Reading unset memory is no bug by itself. CUB fills partial tiles with whatever is there, computes on it, and throws
//! the result away; every copy of a structure moves its padding. So the runtime hears only of where such values end up.
//! Where part of a result may be sound, as when fields are packed into a word, the taint is dropped.

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::{Binary, Builder, Compare, Function, Instruction, Op, Space, Type, Value};

pub struct Taints {
    taints: SecondaryMap<Value, Option<Value>>,
    /// The values that may owe something to arithmetic on a value from memory.
    computed: EntitySet<Value>,
}

/// Whether a read of this space can give a taint.
pub fn is_traced(space: Space) -> bool {
    matches!(space, Space::Generic | Space::Global | Space::Shared)
}

fn is_arithmetic(op: Op) -> bool {
    use Binary::{And, Or, Shl, ShrS, ShrU};
    op.is_pure() && !matches!(op, Op::Convert(_) | Op::Select | Op::Binary(And | Or | Shl | ShrS | ShrU))
}

/// The values that `starts` picks, and all that are made of them.
fn spread(function: &Function, starts: impl Fn(&Instruction) -> bool) -> EntitySet<Value> {
    let (order, mut found, mut changed) = (function.order(), EntitySet::new(), true);
    while std::mem::take(&mut changed) {
        for &block in &order {
            for inst in function.instructions(block) {
                if starts(inst) || (inst.op.is_pure() && inst.args.iter().any(|&arg| found.contains(arg))) {
                    inst.results.iter().for_each(|&result| changed |= found.insert(result));
                }
            }
            for edge in function[block].terminator.edges() {
                for (&arg, &param) in edge.args.iter().zip(&function[edge.block].params) {
                    changed |= found.contains(arg) && found.insert(param);
                }
            }
        }
    }
    found
}

impl Taints {
    /// Gives each block a further parameter for each one that may be tainted. [`Taints::pass_on`] supplies them.
    pub fn new(function: &mut Function, is_wanted: bool) -> Taints {
        let loaded = spread(function, |inst| is_wanted && matches!(inst.op, Op::Load(it) if is_traced(it.space)));
        let computes = |inst: &Instruction| is_arithmetic(inst.op) && inst.args.iter().any(|&a| loaded.contains(a));
        let mut taints = Taints { taints: SecondaryMap::new(), computed: spread(function, computes) };
        for block in function.order() {
            for param in function[block].params.clone().into_iter().filter(|&param| loaded.contains(param)) {
                taints.taints[param] = Some(function.add_param(block, Type::B32));
            }
        }
        taints
    }

    /// Completes the edges of the builder's block.
    pub fn pass_on(&self, builder: &mut Builder) {
        let mut terminator = std::mem::take(&mut builder.function[builder.block].terminator);
        for edge in terminator.edges_mut() {
            for (arg, param) in edge.args.clone().into_iter().zip(builder.function[edge.block].params.clone()) {
                edge.args.extend(self.get(param).map(|_| self.or_none(builder, arg)));
            }
        }
        builder.terminate(terminator);
    }

    pub fn get(&self, value: Value) -> Option<Value> {
        self.taints[value]
    }

    pub fn or_none(&self, builder: &mut Builder, value: Value) -> Value {
        self.get(value).unwrap_or_else(|| builder.constant(Type::B32, 0))
    }

    pub fn is_computed(&self, value: Value) -> bool {
        self.computed.contains(value)
    }

    /// Takes the results of a read's probe.
    pub fn read(&mut self, builder: &mut Builder, values: &[Value], [unset, first]: [Value; 2]) {
        for (place, &value) in (0..).zip(values) {
            let bit = builder.shl_imm(unset, 31 - place);
            let (all, taint) = (builder.shr_s_imm(bit, 31), builder.or_imm(first, place));
            self.taints[value] = Some(builder.and(all, taint));
        }
    }

    /// Gives the result of a pure instruction its taint.
    pub fn follow(&mut self, builder: &mut Builder, inst: &Instruction) {
        if inst.args.iter().all(|&arg| self.get(arg).is_none()) {
            return;
        }
        let (result, args) = (inst.results[0], &inst.args[..]);
        let is_logic = builder.ty(result) == Type::B1;
        let parts = match (inst.op, args) {
            (Op::Select, &[condition, yes, no]) => {
                let (yes, no) = (self.or_none(builder, yes), self.or_none(builder, no));
                vec![self.get(condition), Some(builder.select(condition, yes, no))]
            }
            (Op::Binary(Binary::Or), &[a, b]) if is_logic => self.unless_absorbed(builder, [a, b], 1),
            (Op::Binary(Binary::And), &[a, b]) if is_logic || builder.as_constant(b).is_some() => {
                self.unless_absorbed(builder, [a, b], 0)
            }
            (Op::Binary(Binary::Mul), &[a, b]) => self.unless_absorbed(builder, [a, b], 0),
            (Op::Binary(Binary::And | Binary::Or), &[a, b]) => {
                vec![self.get(a).zip(self.get(b)).map(|(a, b)| builder.binary(Binary::MinU, a, b))]
            }
            _ => args.iter().map(|&arg| self.get(arg)).collect(),
        };
        self.taints[result] = parts.into_iter().flatten().reduce(|a, b| builder.binary(Binary::MaxU, a, b));
    }

    /// The taint of each argument, but none where the other is sound and decides the result by being `absorbing`.
    fn unless_absorbed(&self, builder: &mut Builder, [a, b]: [Value; 2], absorbing: u64) -> Vec<Option<Value>> {
        let part = |(own, other): (Value, Value)| {
            let (taint, wide) = (self.get(own)?, builder.resize(other, builder.ty(other).max(Type::B32)));
            let (doubt, none) = (self.or_none(builder, other), builder.constant(Type::B32, 0));
            let (absorbs, is_sound) =
                (builder.compare_imm(Compare::Eq, wide, absorbing), builder.compare(Compare::Eq, doubt, none));
            let decides = builder.and(absorbs, is_sound);
            Some(builder.select(decides, none, taint))
        };
        [(a, b), (b, a)].map(part).into()
    }
}
