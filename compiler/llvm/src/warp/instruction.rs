//! Emits a basic block, by dispatching each instruction on its operation.

use inkwell::AtomicOrdering;
use understudy_ir::{BasicBlock, Instruction, Op, Scope, Type, Value};

use super::emitter::WarpEmitter;
use super::repr::ValueRepr;
use crate::builder::{Val, vector_length};
use crate::runtime::CallFrequency;

impl<'a, 'c> WarpEmitter<'a, 'c> {
    /// Emits the basic block's instructions, without its terminator.
    pub fn emit_block(&mut self, block: BasicBlock) {
        self.emit_block_with(block, |_, _| {});
    }

    /// The same, calling `on_result` for each result just after its instruction.
    pub fn emit_block_with(&mut self, block: BasicBlock, mut on_result: impl FnMut(&Self, Value)) {
        self.find_access_groups(block);
        self.find_combinable_accesses(block);
        for inst in self.function.instructions(block) {
            self.llvm.set_source_position(Some((block, inst.line)));
            self.instruction(inst);
            for &result in &inst.results {
                on_result(self, result);
            }
        }
    }

    fn instruction(&mut self, inst: &'a Instruction) {
        let results = match inst.op {
            Op::Load(_) | Op::Store(_) => self.emit_load_or_store(inst),
            Op::Atomic(op, access) if self.should_inline_atomic(op, access, inst.args[0]) => {
                self.access_each_lane(inst)
            }
            Op::Atomic(..) | Op::Intrinsic(_) => self.call_runtime(inst, CallFrequency::Hot),
            Op::Warp(op) => self.collective(op, inst),
            Op::ActiveMask => vec![self.mask],
            // A block runs on one thread of the host.
            Op::Fence(Scope::Block) => return self.llvm.compiler_fence(),
            Op::Fence(_) => return self.llvm.fence(AtomicOrdering::SequentiallyConsistent),
            _ => {
                self.values[inst.results[0]] = Some(self.pure(inst));
                return;
            }
        };
        for (&result, value) in inst.results.iter().zip(results) {
            self.values[result] = Some(self.to_repr(result, value));
        }
    }

    /// Brings a scalar, a vector or a mask into the representation that the result's uniformity calls for.
    fn to_repr(&self, result: Value, value: Val<'c>) -> ValueRepr<'c> {
        let llvm = self.llvm;
        let is_vector = vector_length(value).is_some();
        if self.is_uniform(result) {
            ValueRepr::uniform(llvm, if is_vector { llvm.extract(value, self.first_active_lane()) } else { value })
        } else if is_vector || self.function.ty(result) == Type::B1 {
            ValueRepr::Vector(value)
        } else {
            ValueRepr::Vector(llvm.broadcast(value))
        }
    }

    fn pure(&self, inst: &Instruction) -> ValueRepr<'c> {
        let result = inst.results[0];
        let ty = self.function.ty(result);
        if inst.args.is_empty() {
            return self.launch_value(inst.op, ty);
        }
        if let Some(known) = self.uniformity[result].affine() {
            return ValueRepr::Affine(self.affine_result(inst, known));
        }
        let mask = self.compare_by_table(inst).or_else(|| self.logic_on_masks(inst));
        ValueRepr::Vector(mask.unwrap_or_else(|| self.operate_on_vectors(inst, |arg| self.vector_for(arg, ty))))
    }

    /// Combines two predicates as masks, if either is one already.
    fn logic_on_masks(&self, inst: &Instruction) -> Option<Val<'c>> {
        let is_logic = self.function.ty(inst.results[0]) == Type::B1 && matches!(inst.op, Op::Binary(_));
        let has_mask = is_logic && inst.args.iter().any(|&arg| vector_length(self.vector_or_mask(arg)).is_none());
        has_mask.then(|| self.operate(inst, &[self.lane_vector(inst.args[0]), self.lane_vector(inst.args[1])]))
    }
}
