//! Pointer provenance: which shared or local variable each address was derived from, so that an overrun into the next
//! variable shows.
//!
//! An address keeps its variable only through sums, conversions and selects. Any doubt loses it, which costs a check and no
//! more.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;

use super::metadata::{InstrumentationPoint, Metadata, NamedVariable};
use crate::{Binary, Function, Instruction, Op, Value};

/// A lattice, from `Unreached` up to `Unknown`.
#[derive(Clone, Default, PartialEq)]
enum Origin {
    #[default]
    Unreached,
    /// It owes nothing to a variable.
    Number,
    /// With the variable's offset in its space.
    Variable(Arc<NamedVariable>, u32),
    Unknown,
}

impl Origin {
    fn join(&self, other: &Origin) -> Origin {
        match (self, other) {
            (Origin::Unreached, known) | (known, Origin::Unreached) => known.clone(),
            _ if self == other => self.clone(),
            _ => Origin::Unknown,
        }
    }
}

pub struct Provenance {
    origins: SecondaryMap<Value, Origin>,
}

impl Provenance {
    pub fn new(function: &Function, metadata: &Metadata) -> Provenance {
        let mut provenance = Provenance { origins: SecondaryMap::new() };
        for value in function.values().filter(|&value| function.as_constant(value).is_some()) {
            provenance.origins[value] = Origin::Number;
        }
        let order = function.order();
        let mut changed = true;
        while changed {
            changed = false;
            for &block in &order {
                for inst in function.instructions(block) {
                    let origin = provenance.of_results(function, metadata, inst);
                    for &result in &inst.results {
                        changed |= provenance.join(result, &origin);
                    }
                }
                for (arg, param) in function.edge_bindings(block) {
                    changed |= provenance.join(param, &provenance.origins[arg].clone());
                }
            }
        }
        provenance
    }

    pub fn variable(&self, address: Value) -> Option<(Arc<NamedVariable>, u32)> {
        match &self.origins[address] {
            Origin::Variable(variable, start) => Some((variable.clone(), *start)),
            _ => None,
        }
    }

    /// Says whether the value's origin has changed.
    fn join(&mut self, value: Value, other: &Origin) -> bool {
        let joined = self.origins[value].join(other);
        let changed = self.origins[value] != joined;
        self.origins[value] = joined;
        changed
    }

    fn of_results(&self, function: &Function, metadata: &Metadata, inst: &Instruction) -> Origin {
        let arg = |index: usize| &self.origins[inst.args[index]];
        if let Some(InstrumentationPoint::Variable(variable)) = metadata.point_of(inst.op) {
            let start = function.as_constant(inst.args[0]);
            return start.map_or(Origin::Unknown, |start| Origin::Variable(variable.clone(), start as u32));
        }
        let is_from_memory = inst.op.effects().per_lane_access().is_some();
        if is_from_memory || inst.args.iter().all(|&arg| self.origins[arg] == Origin::Number) {
            return Origin::Number;
        }
        match inst.op {
            Op::Compare(_) => Origin::Number,
            Op::Binary(Binary::Add | Binary::Sub) if *arg(1) == Origin::Number => arg(0).clone(),
            Op::Binary(Binary::Add) if *arg(0) == Origin::Number => arg(1).clone(),
            Op::Convert(_) => arg(0).clone(),
            Op::Select => arg(1).join(arg(2)),
            _ => Origin::Unknown,
        }
    }
}
