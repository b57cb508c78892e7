//! Takes one warp through a region's basic blocks, in the order of its linearisation.
//!
//! Each basic block has a variable for the mask of the lanes that are pending at it, and a slot for each parameter.
//! Other values need no variables and no blending: a basic block runs once for all the lanes that will use them, and
//! before any that it dominates.

use cranelift_entity::{EntityRef, PrimaryMap, SecondaryMap};
use understudy_ir::simt::vectorised::{Region, RegionExit, SpillSlot, VectorisedPlan};
use understudy_ir::{BasicBlock, Edge, Function, Terminator, Value};

use super::frame::FrameLayout;
use super::scalarised;
use super::spill::{self, Slot, SlotWrite};
use crate::builder::{Label, LlvmBuilder, Val};
use crate::runtime::Runtime;
use crate::warp::WarpEmitter;

/// What the regions of one LLVM function share.
pub struct RegionEnvironment<'a, 'c> {
    pub runtime: &'a Runtime<'a, 'c>,
    pub plan: &'a VectorisedPlan,
    pub layout: &'a FrameLayout<'c>,
    pub spill_slots: &'a PrimaryMap<SpillSlot, Slot<'c>>,
}

/// Emits what the execution mode does, apart from spilling, when a warp's active lanes suspend.
type SuspendHook<'a, 'c> = &'a dyn Fn(&WarpEmitter<'_, 'c>, &RegionExit);

struct RegionEmitter<'a, 'c> {
    environment: &'a RegionEnvironment<'a, 'c>,
    llvm: &'a LlvmBuilder<'c>,
    region: &'a Region,
    warp: WarpEmitter<'a, 'c>,
    frame: Val<'c>,
    finished: Label<'c>,
    on_suspend: SuspendHook<'a, 'c>,
    labels: Vec<Label<'c>>,
    /// For each basic block, the variable with the mask of the lanes that are pending there.
    pending_masks: Vec<Val<'c>>,
    param_slots: SecondaryMap<Value, Option<Slot<'c>>>,
}

/// Emits the region for `warp`, in which its parameters must be defined. The code ends by jumping to `finished`.
pub fn emit<'a, 'c>(
    environment: &'a RegionEnvironment<'a, 'c>,
    region: &'a Region,
    warp: WarpEmitter<'a, 'c>,
    frame: Val<'c>,
    finished: Label<'c>,
    on_suspend: SuspendHook<'a, 'c>,
) {
    let llvm = environment.runtime.llvm;
    let function = &region.function;
    let mut param_slots = SecondaryMap::new();
    for &param in region.cfg.order[1..].iter().flat_map(|&block| &function[block].params) {
        let slot = Slot::in_variables(llvm, environment.layout, function.ty(param), region.uniformity[param]);
        param_slots[param] = Some(slot);
    }
    let labels: Vec<Label> = function.blocks.keys().map(|_| llvm.new_label()).collect();
    let pending_masks: Vec<Val> = function.blocks.keys().map(|_| llvm.word_variable()).collect();
    llvm.store_word(warp.mask, pending_masks[Function::ENTRY.index()]);
    llvm.jump(labels[Function::ENTRY.index()]);

    RegionEmitter { environment, llvm, region, warp, frame, finished, on_suspend, labels, pending_masks, param_slots }
        .emit_blocks();
}

/// For each basic block, the later ones whose variables it resets. That is done in their nearest dominator which is in
/// no loop that they are not in, so that lanes can collect at a loop's exit over many iterations.
fn reset_points(region: &Region) -> SecondaryMap<BasicBlock, Vec<BasicBlock>> {
    let cfg = &region.cfg;
    let mut resets: SecondaryMap<BasicBlock, Vec<BasicBlock>> = SecondaryMap::new();
    for &block in &cfg.order[1..] {
        let mut dominators = std::iter::successors(cfg.dominator(block), |&above| cfg.dominator(above));
        let point = dominators.find(|&above| cfg.left_loop(above, block).is_none()).unwrap_or(Function::ENTRY);
        resets[point].push(block);
    }
    resets
}

impl<'c> RegionEmitter<'_, 'c> {
    fn emit_blocks(&mut self) {
        let region = self.region;
        let resets = reset_points(region);
        let mut masks: SecondaryMap<BasicBlock, Option<Val>> = SecondaryMap::new();
        for &block in &region.cfg.order {
            self.llvm.position_at(self.labels[block.index()]);
            let scalarised = region.scalarised_loops.iter().find(|range| range.contains(&block));
            if scalarised.is_some_and(|range| range[0] != block) {
                self.llvm.unreachable();
                continue;
            }
            if block != Function::ENTRY {
                let known_mask = region.linearisation[block].same_mask_as.and_then(|earlier| masks[earlier]);
                self.warp.mask = known_mask.unwrap_or_else(|| self.load_mask_or_skip(block));
                self.reload_params(block);
            }
            masks[block] = Some(self.warp.mask);
            if let Some(range) = scalarised {
                self.emit_scalarised(range);
                continue;
            }
            for &later in &resets[block] {
                self.reset(later);
            }
            self.warp.is_in_loop = region.cfg.innermost_loop(block).is_some();
            self.warp.emit_block(block);
            self.terminator(block);
        }
    }

    fn pending_mask(&self, block: BasicBlock) -> Val<'c> {
        self.llvm.load_word(self.pending_masks[block.index()])
    }

    fn set_pending_mask(&self, block: BasicBlock, mask: Val<'c>) {
        self.llvm.store_word(mask, self.pending_masks[block.index()]);
    }

    /// Gives the lanes that are pending at the basic block, and skips it if there are none.
    fn load_mask_or_skip(&self, block: BasicBlock) -> Val<'c> {
        let mask = self.pending_mask(block);
        if self.region.linearisation[block].may_have_no_lanes {
            self.llvm.continue_if(self.llvm.is_nonzero(mask), self.next_label(block, &[]));
        }
        mask
    }

    fn param_slot(&self, param: Value) -> &Slot<'c> {
        self.param_slots[param].as_ref().expect("every parameter has a slot")
    }

    fn reload_params(&mut self, block: BasicBlock) {
        for &param in &self.region.function[block].params {
            self.warp.define(param, self.param_slot(param).reload(self.environment.runtime, Some(self.frame)));
        }
    }

    fn reset(&self, block: BasicBlock) {
        self.set_pending_mask(block, self.llvm.u32(0));
        for &param in &self.region.function[block].params {
            self.param_slot(param).end_live_range(self.environment.runtime);
        }
    }

    /// Where the warp goes once `block` has sent its lanes to `targets`.
    fn next_label(&self, block: BasicBlock, targets: &[BasicBlock]) -> Label<'c> {
        let next = self.region.linearisation.next(&self.region.cfg, block, targets);
        next.map_or(self.finished, |next| self.labels[next.index()])
    }

    fn terminator(&self, block: BasicBlock) {
        let llvm = self.llvm;
        let mask = self.warp.mask;
        let linearised = &self.region.linearisation[block];
        let has_pending = |edge: &Edge| linearised.pending.contains(&edge.block);
        let follow_with_all_lanes = |edge: &Edge| {
            self.send_lanes(block, edge, mask, has_pending(edge));
            if self.region.cfg.is_backward(block, edge.block) {
                self.environment.runtime.return_if_cancelled();
            }
            llvm.jump(self.next_label(block, &[edge.block]));
        };
        match &self.region.function[block].terminator {
            Terminator::Jump(edge) => follow_with_all_lanes(edge),
            Terminator::Branch(condition, [yes, no]) if linearised.diverges => {
                let taken = self.warp.lanes_where(*condition);
                self.send_lanes(block, yes, taken, has_pending(yes));
                self.send_lanes(block, no, llvm.xor(taken, mask), has_pending(no) || yes.block == no.block);
                llvm.jump(self.next_label(block, &[yes.block, no.block]));
            }
            Terminator::Branch(condition, edges) => {
                llvm.branch_edges(self.warp.scalar(*condition), edges, follow_with_all_lanes);
            }
            Terminator::Trap(trap) => self.environment.runtime.trap(*trap, mask),
            _ => {
                if let Some(exit) = self.environment.plan.region_exit(self.region, block) {
                    self.suspend(block, &exit);
                }
                llvm.jump(self.next_label(block, &[]));
            }
        }
    }

    /// Leaves the lanes of `mask` pending at the edge's target. If they `reconverge` with others that may be there
    /// already, their arguments are blended into the parameters.
    fn send_lanes(&self, from: BasicBlock, edge: &Edge, mask: Val<'c>, reconverge: bool) {
        let llvm = self.llvm;
        let pending = if reconverge { llvm.or(self.pending_mask(edge.block), mask) } else { mask };
        self.set_pending_mask(edge.block, pending);

        let mut writes = Vec::new();
        for (&value, &param) in edge.args.iter().zip(&self.region.function[edge.block].params) {
            writes.push(SlotWrite { slot: self.param_slot(param), value, mask: reconverge.then_some(mask) });
        }
        let leaves_loop = self.region.cfg.left_loop(from, edge.block).is_some();
        if reconverge && leaves_loop && !writes.is_empty() {
            // In most iterations of a loop no lane leaves it.
            let some_leave = llvm.new_label();
            let after = llvm.new_label();
            llvm.branch(llvm.is_nonzero(mask), some_leave, after);
            llvm.position_at(some_leave);
            spill::write_all(&self.warp, self.frame, &writes);
            llvm.jump(after);
            llvm.position_at(after);
        } else {
            spill::write_all(&self.warp, self.frame, &writes);
        }
    }

    /// Takes each lane through the range by itself, and goes on at the earliest basic block where lanes are then pending.
    fn emit_scalarised(&self, range: &[BasicBlock]) {
        let llvm = self.llvm;
        let region = self.region;
        let mut candidates = region.linearisation[range[0]].pending.clone();
        for exit in scalarised::emit(self.environment.layout, region, &self.warp, self.frame, range) {
            self.set_pending_mask(exit.block, llvm.or(self.pending_mask(exit.block), exit.mask));
            for (&param, source) in region.function[exit.block].params.iter().zip(exit.arguments) {
                self.param_slot(param).copy_lanes_from(self.environment.runtime, source, exit.mask);
            }
            candidates.push(exit.block);
        }
        candidates.sort_unstable_by_key(|&block| region.cfg.position[block]);
        candidates.dedup();
        for block in candidates {
            llvm.continue_if(llvm.is_zero(self.pending_mask(block)), self.labels[block.index()]);
        }
        llvm.jump(self.finished);
    }

    /// Suspends the active lanes, and spills their live values.
    fn suspend(&self, block: BasicBlock, exit: &RegionExit) {
        let RegionEnvironment { plan, spill_slots, .. } = self.environment;
        let region = self.region;
        // Pending lanes that are still on their way to an exit may yet read the old values from the frame.
        let may_read_slots = |&pending: &BasicBlock| {
            region.function.uses(pending).next().is_some() || region.function.successors(pending).next().is_some()
        };
        let keeps_other_lanes =
            region.has_divergent_exit || region.linearisation[block].pending.iter().any(may_read_slots);
        let mask = keeps_other_lanes.then_some(self.warp.mask);

        let mut writes = Vec::new();
        for (&value, &slot) in exit.spills.iter().zip(&plan.regions[exit.next].reloads) {
            if !region.is_reloaded_from(value, slot) {
                writes.push(SlotWrite { slot: &spill_slots[slot], value, mask });
            }
        }
        // This comes first, since an operand may lie in a slot that is about to change.
        (self.on_suspend)(&self.warp, exit);
        spill::write_all(&self.warp, self.frame, &writes);
    }
}
