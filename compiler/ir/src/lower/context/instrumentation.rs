//! Debug information, and those points of [instrumentation](crate::instrument) that need to see the PTX.
//!
//! Each method does nothing unless the kernel's options ask for what it adds.

use std::sync::Arc;

use understudy_ptx::{Instruction, Variable as Declaration};

use super::LoweringContext;
use crate::debug_info::LINE_BITS;
use crate::instrument::{BarrierProperties, InstrumentationPoint, NamedVariable};
use crate::lower::source_lines;
use crate::{Inst, Space, Type, Value};

impl LoweringContext<'_, '_> {
    /// Records the finished function's source lines. The module's number goes into the upper bits of each PTX line, so
    /// that lines of different modules differ.
    pub fn record_source_lines(&mut self) {
        let Some(debug_info) = &mut self.kernel.debug_info else { return };
        let module_bits = (self.program.module_index(self.index) as u32) << LINE_BITS;
        source_lines::record(debug_info, &self.module.ptx, self.source, module_bits);
        let insts: Vec<Inst> = self.function.blocks.values().flat_map(|block| &block.insts).copied().collect();
        for inst in insts {
            self.function[inst].line |= module_bits;
        }
    }

    /// For coverage, counts the threads that reach `instruction`. One counter serves a run of instructions that have the
    /// same source line and basic block.
    pub fn instrument_line(&mut self, instruction: &Instruction) {
        if let Some(metadata) = &mut self.kernel.metadata
            && metadata.instrumentation.coverage
            && let Some(source) = instruction.source
            && self.last_counted != Some((self.builder.block, source))
        {
            self.last_counted = Some((self.builder.block, source));
            metadata.emit(&mut self.builder, InstrumentationPoint::Count, &[], &[]);
        }
    }

    /// For bounds checks, gives `start` again, marked as the address of this shared or local variable.
    pub(super) fn instrument_variable(&mut self, start: Value, space: Space, declaration: &Declaration) -> Value {
        let Some(metadata) = self.kernel.metadata.as_mut().filter(|metadata| metadata.instrumentation.bounds) else {
            return start;
        };
        let bytes = (!declaration.is_unsized()).then(|| declaration.size() as u32);
        let variable = Arc::new(NamedVariable { name: declaration.name.clone(), space, bytes });
        metadata.emit(&mut self.builder, InstrumentationPoint::Variable(variable), &[start], &[Type::B32])[0]
    }

    /// Describes the barrier that is emitted next, whose operands are `number` and `thread_count`.
    pub fn instrument_barrier(&mut self, is_aligned: bool, waits: bool, number: Value, thread_count: Value) {
        // Barrier 0 for the whole block is `__syncthreads`.
        let is_block_wide =
            is_aligned && self.as_constant(number) == Some(0) && self.as_constant(thread_count) == Some(0);
        if let Some(metadata) = &mut self.kernel.metadata
            && metadata.instrumentation.events
        {
            let facts = BarrierProperties { is_aligned, is_block_wide, waits, following: Vec::new() };
            metadata.emit(&mut self.builder, InstrumentationPoint::Barrier(facts), &[], &[]);
        }
    }
}
