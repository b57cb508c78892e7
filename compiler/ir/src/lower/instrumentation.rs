//! What lowering adds for a kernel that is to be [probed](crate::instrument): source lines, and the probes that need the PTX.

use std::sync::Arc;

use understudy_ptx::{Function, Instruction, Module, SourceLocation, Statement, Variable as Declaration};

use super::{Context, Program};
use crate::debug_info::{DebugInfo, LINE_BITS, SourceLine};
use crate::instrument::{BarrierFacts, InstrumentationPoint, NamedVariable};
use crate::{Space, Type, Value};

/// Each line of the PTX at which a function's source changes, with that source and the calls that it was inlined at.
fn sources(module: &Module, function: &Function) -> Vec<(u32, Vec<SourceLine>)> {
    let named = |at: SourceLocation| Some(SourceLine { file: module.file(at.file)?.to_owned(), line: at.line });
    let name_all = |(line, chain): (u32, Vec<SourceLocation>)| (line, chain.into_iter().filter_map(named).collect());
    [(function.line, Vec::new())].into_iter().chain(module.locations(function).into_iter().map(name_all)).collect()
}

impl Program {
    /// Every line of source that has an instruction, in any function.
    pub fn source_lines(&self) -> Vec<SourceLine> {
        let mut lines = Vec::new();
        for module in self.units.iter().map(|unit| &unit.module) {
            for function in &module.functions {
                let mut debug_info = DebugInfo::new(|_| false);
                for (line, sources) in sources(module, function) {
                    debug_info.insert(line, sources);
                }
                for statement in module.body(function).unwrap_or_default().statements {
                    if let Statement::Instruction(instruction) = statement {
                        lines.extend_from_slice(debug_info.sources(instruction.line));
                    }
                }
            }
            lines.sort_unstable();
            lines.dedup();
        }
        lines
    }
}

impl Context<'_, '_> {
    /// Records the finished function's sources, and makes its lines differ from those of every other module.
    pub(super) fn note_sources(&mut self) {
        let Some(debug_info) = &mut self.kernel.debug_info else { return };
        let unit = (self.program.functions[self.index.0 as usize].0 as u32) << LINE_BITS;
        for (line, sources) in sources(&self.unit.module, self.source) {
            debug_info.insert(unit | line, sources);
        }
        let function = &mut *self.builder.function;
        for inst in function.blocks.values().flat_map(|block| block.insts.clone()).collect::<Vec<_>>() {
            function[inst].line |= unit;
        }
    }

    /// Counts the threads that come to an instruction, unless the one before it has done for its line.
    pub(super) fn count_line(&mut self, instruction: &Instruction) {
        let Some(metadata) = self.kernel.metadata.as_mut().filter(|metadata| metadata.instrumentation.coverage) else {
            return;
        };
        let place = Some((self.builder.block, instruction.source));
        if instruction.source.is_some() && std::mem::replace(&mut self.kernel.counted, place) != place {
            metadata.emit(&mut self.builder, InstrumentationPoint::Count, &[], &[]);
        }
    }

    /// Gives the start of a shared or local variable, marked as such.
    pub(super) fn mark_variable(&mut self, start: Value, space: Space, declaration: &Declaration) -> Value {
        let Some(metadata) = self.kernel.metadata.as_mut().filter(|metadata| metadata.instrumentation.bounds) else {
            return start;
        };
        let bytes = (declaration.elements != 0).then(|| declaration.size() as u32);
        let variable = Arc::new(NamedVariable { name: declaration.name.clone(), space, bytes });
        metadata.emit(&mut self.builder, InstrumentationPoint::Variable(variable), &[start], &[Type::B32])[0]
    }

    /// `operands` are the barrier's number and count.
    pub(super) fn mark_barrier(&mut self, is_aligned: bool, waits: bool, operands: [Value; 2]) {
        let is_for_all = is_aligned && operands.iter().all(|&operand| self.as_constant(operand) == Some(0));
        if let Some(metadata) = self.kernel.metadata.as_mut().filter(|metadata| metadata.instrumentation.events) {
            let facts = BarrierFacts { is_aligned, is_for_all, waits, later: Vec::new() };
            metadata.emit(&mut self.builder, InstrumentationPoint::Barrier(facts), &[], &[]);
        }
    }
}
