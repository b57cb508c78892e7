//! Computes on the fields of `float4`s and the like where they lie, if all fields are treated alike.
//!
//! A load parts its fields into a vector each and a store joins them again, which can take longer than the arithmetic
//! between. Here a store's values are traced back to such loads and computed once more, in the order of memory. LLVM then
//! removes whatever is no longer used.

use std::collections::HashMap;

use understudy_ir::{Instruction, Value};

use super::Warp;
use crate::code::Val;

/// The most operations that are traced back from one store.
const MAX_OPERATIONS: usize = 48;

/// Where a value for each field comes from.
enum Fields<'a, 'c> {
    Loaded(Val<'c>),
    /// Each is uniform, or all are one value.
    Repeated,
    Computed(Vec<&'a Instruction>),
}

impl<'a, 'c> Warp<'a, 'c> {
    /// The vector of lane 0's values, then lane 1's and so on, if that can be had without a transposition.
    pub(super) fn interleaved(&self, values: &[Value]) -> Option<Val<'c>> {
        let mut traced = HashMap::new();
        self.trace(values, &mut traced)?;
        let has_load = traced.values().any(|fields| matches!(fields, Fields::Loaded(_)));
        has_load.then(|| self.compute(values, &traced, &mut HashMap::new()))
    }

    fn trace(&self, values: &[Value], traced: &mut HashMap<Vec<Value>, Fields<'a, 'c>>) -> Option<()> {
        if traced.contains_key(values) {
            return Some(());
        }
        let is_repeated =
            values.iter().all(|&v| self.classes[v].is_uniform()) || values.iter().all(|&v| v == values[0]);
        if is_repeated {
            traced.insert(values.to_vec(), Fields::Repeated);
            return Some(());
        }
        let insts: Vec<&Instruction> = values.iter().map(|&value| self.producer(value)).collect::<Option<_>>()?;
        if *insts[0].results == *values {
            traced.insert(values.to_vec(), Fields::Loaded(*self.loaded.get(&values[0])?));
            return Some(());
        }
        let kind = |inst: &Instruction| (inst.op, self.function.types(&inst.args));
        let are_alike =
            insts[0].op.is_pure() && !insts[0].args.is_empty() && insts.iter().all(|i| kind(i) == kind(insts[0]));
        (are_alike && traced.len() < MAX_OPERATIONS).then_some(())?;
        traced.insert(values.to_vec(), Fields::Computed(insts.clone()));
        (0..insts[0].args.len()).try_for_each(|index| self.trace(&arguments(&insts, index), traced))
    }

    fn compute(
        &self,
        values: &[Value],
        traced: &HashMap<Vec<Value>, Fields<'a, 'c>>,
        done: &mut HashMap<Vec<Value>, Val<'c>>,
    ) -> Val<'c> {
        if let Some(&vector) = done.get(values) {
            return vector;
        }
        let (code, count) = (self.code, values.len() as u32);
        let elements = 0..count * code.lanes;
        let vector = match &traced[values] {
            Fields::Loaded(vector) => *vector,
            Fields::Repeated if self.classes[values[0]].is_uniform() => {
                let scalars: Vec<Val> = values.iter().map(|&value| self.scalar(value)).collect();
                code.shuffle(code.concat(&scalars), elements.map(|at| at % count))
            }
            Fields::Repeated => code.shuffle(self.vector(values[0]), elements.map(|at| at / count)),
            Fields::Computed(insts) => {
                let args = (0..insts[0].args.len()).map(|index| self.compute(&arguments(insts, index), traced, done));
                self.operate(insts[0], &args.collect::<Vec<_>>())
            }
        };
        done.insert(values.to_vec(), vector);
        vector
    }
}

fn arguments(insts: &[&Instruction], index: usize) -> Vec<Value> {
    insts.iter().map(|inst| inst.args[index]).collect()
}
