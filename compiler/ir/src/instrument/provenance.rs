//! Finds which shared or local variable each address was derived from, so that one that strays into a neighbour shows.
//!
//! An address keeps its variable only through sums and choices. Any doubt loses it, which costs a check and no more.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;

use super::{InstrumentationPoint, Metadata, NamedVariable};
use crate::{Binary, Function, Instruction, Op, Value};

#[derive(Clone, Default, PartialEq)]
enum Origin {
    #[default]
    Unseen,
    /// It owes nothing to a variable.
    Number,
    Variable(Arc<NamedVariable>, u32),
    Doubtful,
}

impl Origin {
    fn or(&self, other: &Origin) -> Origin {
        match (self, other) {
            (Origin::Unseen, known) | (known, Origin::Unseen) => known.clone(),
            _ if self == other => self.clone(),
            _ => Origin::Doubtful,
        }
    }
}

pub struct Provenance(SecondaryMap<Value, Origin>);

impl Provenance {
    pub fn of(function: &Function, notes: &Metadata) -> Provenance {
        let mut origins = Provenance(SecondaryMap::new());
        for value in function.values().filter(|&value| function.as_constant(value).is_some()) {
            origins.0[value] = Origin::Number;
        }
        let (order, mut changed) = (function.order(), true);
        while std::mem::take(&mut changed) {
            for &block in &order {
                for inst in function.instructions(block) {
                    let origin = origins.result(function, notes, inst);
                    inst.results.iter().for_each(|&result| changed |= origins.widen(result, &origin));
                }
                for edge in function[block].terminator.edges() {
                    for (&arg, &param) in edge.args.iter().zip(&function[edge.block].params) {
                        changed |= origins.widen(param, &origins.0[arg].clone());
                    }
                }
            }
        }
        origins
    }

    pub fn variable(&self, address: Value) -> Option<(Arc<NamedVariable>, u32)> {
        if let Origin::Variable(variable, start) = &self.0[address] { Some((variable.clone(), *start)) } else { None }
    }

    fn widen(&mut self, value: Value, by: &Origin) -> bool {
        let wider = self.0[value].or(by);
        std::mem::replace(&mut self.0[value], wider) != self.0[value]
    }

    fn result(&self, function: &Function, notes: &Metadata, inst: &Instruction) -> Origin {
        let arg = |index: usize| &self.0[inst.args[index]];
        if let Some(InstrumentationPoint::Variable(variable)) = notes.probe(inst.op) {
            let start = function.as_constant(inst.args[0]);
            return start.map_or(Origin::Doubtful, |start| Origin::Variable(variable.clone(), start as u32));
        }
        match inst.op {
            Op::Load(_) | Op::Atomic(..) | Op::Compare(_) => Origin::Number,
            _ if inst.args.iter().all(|&arg| self.0[arg] == Origin::Number) => Origin::Number,
            Op::Binary(Binary::Add | Binary::Sub) if *arg(1) == Origin::Number => arg(0).clone(),
            Op::Binary(Binary::Add) if *arg(0) == Origin::Number => arg(1).clone(),
            Op::Convert(_) => arg(0).clone(),
            Op::Select => arg(1).or(arg(2)),
            _ => Origin::Doubtful,
        }
    }
}
