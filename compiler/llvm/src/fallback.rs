//! Emits the SIMT fallback: one function, which the scheduler enters at any basic block.
//!
//! The mask never changes within a call, since the code returns as soon as its lanes diverge.

use std::collections::HashSet;

use cranelift_entity::{EntityRef, SecondaryMap};
use inkwell::IntPredicate;
use inkwell::module::Linkage;
use understudy_ir::debug_info::LineTable;
use understudy_ir::simt::fallback::{DirectJump, FallbackPlan};
use understudy_ir::simt::vectorised::uniformity_within_block;
use understudy_ir::{BasicBlock, Edge, Terminator, Type, Value, abi};

use crate::builder::{Label, LlvmBuilder, Val, WORD_BYTES};
use crate::runtime::{InvariantLoads, Runtime, field};
use crate::warp::{ValueRepr, WarpEmitter, WarpPosition};

pub fn emit(llvm: &LlvmBuilder, plan: &FallbackPlan, lines: Option<&LineTable>) {
    let function = &plan.function;
    let (runtime, [pc, mask, limit]) =
        Runtime::begin_function(llvm, abi::FALLBACK_ENTRY, Linkage::External, InvariantLoads::AtEachUse);
    if let Some(lines) = lines {
        llvm.add_line_table(runtime.function, function, lines);
    }
    llvm.set_source_position(None);
    let frame = runtime.field(field!(frame), Type::B64);
    let position = WarpPosition::from_context(&runtime);
    let labels: Vec<Label> = function.blocks.keys().map(|_| llvm.new_label()).collect();
    llvm.switch(pc, (0..).zip(labels.iter().copied()), runtime.return_label);

    let emitter = FallbackEmitter { llvm, runtime: &runtime, plan, labels, frame, mask, limit };
    let mut warp = WarpEmitter::new(&runtime, function, SecondaryMap::new(), position, mask);
    for block in function.blocks.keys() {
        emitter.block(&mut warp, block);
    }
}

struct FallbackEmitter<'a, 'c> {
    llvm: &'a LlvmBuilder<'c>,
    runtime: &'a Runtime<'a, 'c>,
    plan: &'a FallbackPlan,
    labels: Vec<Label<'c>>,
    /// The address of the warp's spill slots.
    frame: Val<'c>,
    mask: Val<'c>,
    /// Other lanes are due at this program counter, so these must not run that far.
    limit: Val<'c>,
}

/// Some lanes, and the program counter at which they are left.
#[derive(Clone, Copy)]
struct LaneGroup<'c> {
    pc: u32,
    mask: Val<'c>,
}

impl<'c> FallbackEmitter<'_, 'c> {
    fn spill_slot(&self, value: Value) -> Option<Val<'c>> {
        self.plan.spill_slots[value].map(|offset| self.llvm.add_imm(self.frame, offset.into()))
    }

    fn block(&self, warp: &mut WarpEmitter<'_, 'c>, block: BasicBlock) {
        let function = &self.plan.function;
        self.llvm.position_at(self.labels[block.index()]);
        // The scheduler executes every barrier. A warp collective is emitted, for when the whole warp arrives together.
        if self.plan.suspend_point(block).is_some_and(|inst| !inst.op.is_collective()) {
            self.llvm.unreachable();
            return;
        }
        uniformity_within_block(function, block, &mut warp.uniformity);
        let computed: HashSet<Value> = function.instructions(block).flat_map(|inst| &inst.results).copied().collect();
        for value in function.uses(block).filter(|value| !computed.contains(value)) {
            if let Some(slot) = self.spill_slot(value) {
                warp.define(value, ValueRepr::InMemory(slot));
            }
        }
        warp.emit_block_with(block, |warp, result| {
            if let Some(slot) = self.spill_slot(result) {
                self.runtime.store_lane_vector_masked(function.ty(result), warp.lane_vector(result), slot, self.mask);
            }
        });
        self.terminator(warp, block);
    }

    fn terminator(&self, warp: &WarpEmitter<'_, 'c>, block: BasicBlock) {
        let llvm = self.llvm;
        match &self.plan.function[block].terminator {
            Terminator::Jump(edge) => {
                self.pass_arguments(warp, &[(edge, self.mask)]);
                self.move_all_lanes(block, edge.block);
            }
            Terminator::Branch(condition, [yes, no]) => {
                let taken = warp.lanes_where(*condition);
                let not_taken = llvm.xor(taken, self.mask);
                self.pass_arguments(warp, &[(yes, taken), (no, not_taken)]);
                for (edge, on_other_edge) in [(yes, not_taken), (no, taken)] {
                    let all_on_this_edge = llvm.new_label();
                    let otherwise = llvm.new_label();
                    llvm.branch(llvm.is_zero(on_other_edge), all_on_this_edge, otherwise);
                    llvm.position_at(all_on_this_edge);
                    self.move_all_lanes(block, edge.block);
                    llvm.position_at(otherwise);
                }
                let first = LaneGroup { pc: self.plan.pc(yes.block), mask: taken };
                let second = LaneGroup { pc: self.plan.pc(no.block), mask: not_taken };
                self.return_diverged(block, [first, second]);
            }
            Terminator::Trap(trap) => self.runtime.trap(*trap, self.mask),
            _ => self.return_converged(block, abi::EXITED),
        }
    }

    /// Each edge comes with the lanes that take it. This is a parallel copy: all arguments are read before any parameter
    /// is written, since they may share spill slots.
    fn pass_arguments(&self, warp: &WarpEmitter<'_, 'c>, edges: &[(&Edge, Val<'c>)]) {
        let function = &self.plan.function;
        let mut writes = Vec::new();
        for &(edge, mask) in edges {
            for (&arg, &param) in edge.args.iter().zip(&function[edge.block].params) {
                if arg != param {
                    writes.push((param, warp.lane_vector(arg), mask));
                }
            }
        }
        for (param, lanes, mask) in writes {
            let slot = self.spill_slot(param).expect("a parameter has a spill slot");
            self.runtime.store_lane_vector_masked(function.ty(param), lanes, slot, mask);
        }
    }

    /// Takes all the lanes to `to`: by a jump where that is allowed, and otherwise by way of the scheduler.
    fn move_all_lanes(&self, from: BasicBlock, to: BasicBlock) {
        let llvm = self.llvm;
        let pc = self.plan.pc(to);
        let direct_jump = self.plan.direct_jump(from, to);
        if direct_jump != DirectJump::Never {
            let to_scheduler = llvm.new_label();
            if direct_jump == DirectJump::WholeWarp {
                llvm.continue_if(llvm.compare(IntPredicate::EQ, self.mask, llvm.full_mask()), to_scheduler);
            }
            if to <= from {
                self.runtime.jump_if_cancelled(to_scheduler);
            }
            let is_below_limit = llvm.compare_imm(IntPredicate::UGT, self.limit, pc.into());
            llvm.branch(is_below_limit, self.labels[to.index()], to_scheduler);
            llvm.position_at(to_scheduler);
        }
        self.return_converged(from, pc);
    }

    fn return_converged(&self, from: BasicBlock, pc: u32) {
        let no_lanes = LaneGroup { pc: abi::EXITED, mask: self.llvm.u32(0) };
        self.return_diverged(from, [LaneGroup { pc, mask: self.mask }, no_lanes]);
    }

    /// Tells the scheduler where the lanes are, and returns to it.
    fn return_diverged(&self, from: BasicBlock, groups: [LaneGroup<'c>; 2]) {
        for (index, group) in (0..).zip(groups) {
            self.runtime.set_field(field!(fallback_exit.pcs) + WORD_BYTES * index, self.llvm.u32(group.pc));
            self.runtime.set_field(field!(fallback_exit.masks) + WORD_BYTES * index, group.mask);
        }
        self.runtime.set_field(field!(fallback_exit.from), self.llvm.u32(from.as_u32()));
        self.llvm.ret();
    }
}
