//! Avoids AoS-SoA transposition where all fields of a `float4` or the like are treated alike.
//!
//! A load transposes its fields into a vector each and a store transposes them back, which can take longer than the
//! arithmetic between. Here a store's values are traced back to such loads, as an SLP vectoriser would trace them, and
//! computed once more in the order of memory. LLVM then removes whatever is no longer used.
//!
//! A *bundle* is one value for each field.

use std::collections::HashMap;

use understudy_ir::{Instruction, Value};

use super::emitter::WarpEmitter;
use crate::builder::Val;

/// The most bundles that are traced back from one store.
const MAX_BUNDLES: usize = 48;

enum BundleSource<'a, 'c> {
    /// One load gave the values, and read this vector.
    Loaded(Val<'c>),
    /// Each value is uniform, or all are the same value.
    Repeated,
    /// By these instructions, which have the same operation.
    Computed(Vec<&'a Instruction>),
}

type Bundles<'a, 'c> = HashMap<Vec<Value>, BundleSource<'a, 'c>>;

impl<'a, 'c> WarpEmitter<'a, 'c> {
    /// The vector of lane 0's values, then lane 1's and so on, if that can be had without a transposition.
    pub(super) fn interleaved(&self, bundle: &[Value]) -> Option<Val<'c>> {
        let mut traced = Bundles::new();
        let is_worthwhile = self.trace_bundle(bundle, &mut traced)
            && traced.values().any(|source| matches!(source, BundleSource::Loaded(_)));
        is_worthwhile.then(|| self.compute_bundle(bundle, &traced, &mut HashMap::new()))
    }

    /// Adds the bundle and those that it is computed from. Gives whether they all have a source.
    fn trace_bundle(&self, bundle: &[Value], traced: &mut Bundles<'a, 'c>) -> bool {
        if traced.contains_key(bundle) {
            return true;
        }
        if bundle.iter().all(|&value| self.is_uniform(value)) || bundle.iter().all(|&value| value == bundle[0]) {
            traced.insert(bundle.to_vec(), BundleSource::Repeated);
            return true;
        }
        let producers: Option<Vec<&Instruction>> = bundle.iter().map(|&value| self.producer(value)).collect();
        let Some(insts) = producers else { return false };
        let first = insts[0];
        if *first.results == *bundle {
            let Some(&loaded) = self.interleaved_loads.get(&bundle[0]) else { return false };
            traced.insert(bundle.to_vec(), BundleSource::Loaded(loaded));
            return true;
        }
        let is_like_first = |inst: &&Instruction| {
            inst.op == first.op && self.function.types(&inst.args) == self.function.types(&first.args)
        };
        let are_isomorphic = first.op.is_pure() && !first.args.is_empty() && insts.iter().all(is_like_first);
        if !are_isomorphic || traced.len() >= MAX_BUNDLES {
            return false;
        }
        traced.insert(bundle.to_vec(), BundleSource::Computed(insts.clone()));
        (0..first.args.len()).all(|index| self.trace_bundle(&argument_bundle(&insts, index), traced))
    }

    fn compute_bundle(
        &self,
        bundle: &[Value],
        traced: &Bundles<'a, 'c>,
        done: &mut HashMap<Vec<Value>, Val<'c>>,
    ) -> Val<'c> {
        if let Some(&vector) = done.get(bundle) {
            return vector;
        }
        let llvm = self.llvm;
        let fields = bundle.len() as u32;
        let elements = 0..fields * llvm.lanes;
        let vector = match &traced[bundle] {
            BundleSource::Loaded(vector) => *vector,
            BundleSource::Repeated if self.is_uniform(bundle[0]) => {
                let scalars: Vec<Val> = bundle.iter().map(|&value| self.scalar(value)).collect();
                llvm.shuffle(llvm.vector_from(&scalars), elements.map(|element| element % fields))
            }
            BundleSource::Repeated => llvm.shuffle(self.vector(bundle[0]), elements.map(|element| element / fields)),
            BundleSource::Computed(insts) => {
                let argument = |index| self.compute_bundle(&argument_bundle(insts, index), traced, done);
                let args: Vec<Val> = (0..insts[0].args.len()).map(argument).collect();
                self.operate(insts[0], &args)
            }
        };
        done.insert(bundle.to_vec(), vector);
        vector
    }
}

fn argument_bundle(insts: &[&Instruction], index: usize) -> Vec<Value> {
    insts.iter().map(|inst| inst.args[index]).collect()
}
