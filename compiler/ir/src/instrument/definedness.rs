//! Follows values that were read from uninitialised memory, as MemorySanitizer and Valgrind's Memcheck do: each value that
//! may be one gets a shadow value, its [taint](super::InstrumentationPoint).
//!
//! Reading uninitialised memory is no bug by itself. CUB fills partial tiles with whatever is there, computes on it, and
//! throws the result away; every copy of a structure moves its padding. So the sanitizer hears only of where such values
//! end up. Where part of a result may be sound, as when fields are packed into a word, the taint is dropped.
//!
//! ```text
//! x = load p            taint(x) = what the sanitizer says of p: 0 if it is initialised
//! y = x + n             taint(y) = max(taint(x), taint(n))
//! z = select c, y, 0    taint(z) = max(taint(c), select c, taint(y), 0)
//! branch z > 0          a report, if taint(z) is not 0
//! ```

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

/// Whether it does more than move bits about.
fn is_arithmetic(op: Op) -> bool {
    use Binary::{And, Or, Shl, ShrS, ShrU};
    op.is_pure() && !matches!(op, Op::Convert(_) | Op::Select | Op::Binary(And | Or | Shl | ShrS | ShrU))
}

/// The results of the instructions that `is_source` picks, and all values that are computed from them.
fn forward_slice(function: &Function, is_source: impl Fn(&Instruction) -> bool) -> EntitySet<Value> {
    let order = function.order();
    let mut slice = EntitySet::new();
    let mut changed = true;
    while changed {
        changed = false;
        for &block in &order {
            for inst in function.instructions(block) {
                if is_source(inst) || (inst.op.is_pure() && inst.args.iter().any(|&arg| slice.contains(arg))) {
                    for &result in &inst.results {
                        changed |= slice.insert(result);
                    }
                }
            }
            for (arg, param) in function.edge_bindings(block) {
                if slice.contains(arg) {
                    changed |= slice.insert(param);
                }
            }
        }
    }
    slice
}

impl Taints {
    /// Gives each block a further parameter for each one that may be tainted. [`Taints::pass_along_edges`] supplies them.
    /// Unless `is_enabled`, nothing is ever tainted.
    pub fn new(function: &mut Function, is_enabled: bool) -> Taints {
        let is_traced_read = |inst: &Instruction| {
            is_enabled && inst.op.effects().per_lane_read().is_some_and(|read| is_traced(read.space))
        };
        let loaded = forward_slice(function, is_traced_read);
        let computes = |inst: &Instruction| is_arithmetic(inst.op) && inst.args.iter().any(|&arg| loaded.contains(arg));
        let mut taints = Taints { taints: SecondaryMap::new(), computed: forward_slice(function, computes) };
        for block in function.order() {
            for param in function[block].params.clone().into_iter().filter(|&param| loaded.contains(param)) {
                taints.taints[param] = Some(function.add_param(block, Type::B32));
            }
        }
        taints
    }

    /// Completes the edges of the builder's block.
    pub fn pass_along_edges(&self, builder: &mut Builder) {
        let mut terminator = std::mem::take(&mut builder.function[builder.block].terminator);
        for edge in terminator.edges_mut() {
            for (arg, param) in edge.args.clone().into_iter().zip(builder.function[edge.block].params.clone()) {
                if self.get(param).is_some() {
                    edge.args.push(self.get_or_clean(builder, arg));
                }
            }
        }
        builder.terminate(terminator);
    }

    /// `None` for a value that is never tainted.
    pub fn get(&self, value: Value) -> Option<Value> {
        self.taints[value]
    }

    pub fn get_or_clean(&self, builder: &mut Builder, value: Value) -> Value {
        self.get(value).unwrap_or_else(|| builder.constant(Type::B32, 0))
    }

    pub fn is_computed(&self, value: Value) -> bool {
        self.computed.contains(value)
    }

    /// Taints what a group has read. Its point gave a bit for each element that is uninitialised, and the taint that the
    /// first would have.
    pub fn taint_read(&mut self, builder: &mut Builder, values: &[Value], uninitialised: Value, first_taint: Value) {
        for (index, &value) in (0..).zip(values) {
            let in_sign_bit = builder.shl_imm(uninitialised, 31 - index);
            let all_ones_if_set = builder.shr_s_imm(in_sign_bit, 31);
            let taint = builder.or_imm(first_taint, index);
            self.taints[value] = Some(builder.and(all_ones_if_set, taint));
        }
    }

    /// Gives the result of a pure instruction its taint.
    pub fn propagate(&mut self, builder: &mut Builder, inst: &Instruction) {
        if inst.args.iter().all(|&arg| self.get(arg).is_none()) {
            return;
        }
        let result = inst.results[0];
        let is_logic = builder.ty(result) == Type::B1;
        let contributions = match (inst.op, &inst.args[..]) {
            (Op::Select, &[condition, if_true, if_false]) => {
                let if_true = self.get_or_clean(builder, if_true);
                let if_false = self.get_or_clean(builder, if_false);
                vec![self.get(condition), Some(builder.select(condition, if_true, if_false))]
            }
            (Op::Binary(Binary::Or), &[a, b]) if is_logic => self.unless_absorbed(builder, a, b, 1),
            (Op::Binary(Binary::And), &[a, b]) if is_logic || builder.as_constant(b).is_some() => {
                self.unless_absorbed(builder, a, b, 0)
            }
            (Op::Binary(Binary::Mul), &[a, b]) => self.unless_absorbed(builder, a, b, 0),
            // This may be packing fields, so the result is tainted only if both sides are.
            (Op::Binary(Binary::And | Binary::Or), &[a, b]) => match (self.get(a), self.get(b)) {
                (Some(a), Some(b)) => vec![Some(builder.binary(Binary::MinU, a, b))],
                _ => Vec::new(),
            },
            (_, args) => args.iter().map(|&arg| self.get(arg)).collect(),
        };
        self.taints[result] = contributions.into_iter().flatten().reduce(|a, b| builder.binary(Binary::MaxU, a, b));
    }

    /// The taint of each argument, but none where the other is clean and decides the result by being `absorbing`, as 0
    /// does in a product.
    fn unless_absorbed(&self, builder: &mut Builder, a: Value, b: Value, absorbing: u64) -> Vec<Option<Value>> {
        let mut contribution = |own: Value, other: Value| {
            let own_taint = self.get(own)?;
            let widened = builder.resize(other, builder.ty(other).max(Type::B32));
            let other_taint = self.get_or_clean(builder, other);
            let clean = builder.constant(Type::B32, 0);
            let absorbs = builder.compare_imm(Compare::Eq, widened, absorbing);
            let is_clean = builder.compare(Compare::Eq, other_taint, clean);
            let decides = builder.and(absorbs, is_clean);
            Some(builder.select(decides, clean, own_taint))
        };
        vec![contribution(a, b), contribution(b, a)]
    }
}
