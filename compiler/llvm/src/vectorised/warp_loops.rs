//! The vectorised form as warp loops, which PoCL calls work-item loops: a barrier is the end of one loop over the
//! block's warps and the start of another. It needs no scheduler, and no call between barriers.
//!
//! All warps that have not exited ask for the same region, as convergence analysis has shown. This is the CFG for a
//! kernel with a barrier in a loop, which makes two regions:
//!
//! ```text
//!  .--> next block along x
//!  |          |
//!  |          v
//!  |     .--> next warp: region 0, spill, next_region = 1
//!  |     '----|
//!  |          v
//!  |     switch next_region ------------------------------------.
//!  |          | 1                                               |
//!  |          v                                                 |
//!  |  .-----> reload what all warps share                       |
//!  |  |       |                                                 |
//!  |  |  .--> next warp: reload from its frame, region 1,       |
//!  |  |  '----|          and spill and next_region = 1, or exit |
//!  |  |       v                                                 |
//!  |  '-- switch next_region                                    |
//!  |   1      | none: every thread has exited                   | none
//!  '----------+<------------------------------------------------'
//!             v
//!           return
//! ```

use inkwell::module::Linkage;
use understudy_ir::simt::vectorised::{Region, RegionExit, VectorisedPlan};
use understudy_ir::{Axis, Binary, BlockShape, LANES, Op, Space, Special, Type, Value, abi};

use super::frame::FrameLayout;
use super::region::{self, RegionEnvironment};
use super::spill::Slot;
use crate::builder::{Label, LlvmBuilder, Val, WORD_BYTES, constant_bits};
use crate::runtime::{InvariantLoads, Runtime, field};
use crate::warp::{ValueRepr, WarpEmitter, WarpPosition};

/// The next region of a block whose threads have all exited. No suspend point leads to the first region, so its number
/// is free for this.
const NO_REGION: u32 = 0;

/// For each counted loop, LLVM's loop strength reduction looks at all the loops before it. Beyond this many regions that
/// would take most of a compile.
const MAX_REGIONS_WITH_LSR: usize = 64;

struct WarpLoops<'a, 'c> {
    llvm: &'a LlvmBuilder<'c>,
    environment: RegionEnvironment<'a, 'c>,
    /// The number of threads in a block.
    threads: Val<'c>,
    /// If threads exit early, the offset in a warp's frame of the mask of its lanes that have not.
    live_mask_offset: Option<u32>,
    /// The variable that says which region is next.
    next_region: Val<'c>,
    /// The variable in which a barrier counts true predicates.
    barrier_count: Val<'c>,
}

#[derive(Clone, Copy)]
struct WarpRange<'c> {
    first: Val<'c>,
    count: Val<'c>,
}

pub fn emit<'c>(
    llvm: &LlvmBuilder<'c>,
    plan: &VectorisedPlan,
    layout: &FrameLayout<'c>,
    shape: BlockShape,
    exits_early: bool,
) {
    llvm.defeat_lsr.set(plan.regions.len() > MAX_REGIONS_WITH_LSR);
    let (runtime, [block_count]) =
        Runtime::begin_function(llvm, abi::WARP_LOOPS_ENTRY, Linkage::External, InvariantLoads::Hoisted);
    let size = |axis: Axis| runtime.field(field!(block_size) + WORD_BYTES * axis as u32, Type::B32);
    let threads = match shape.threads() {
        Some(count) => llvm.u32(count),
        None => llvm.mul(llvm.mul(size(Axis::X), size(Axis::Y)), size(Axis::Z)),
    };
    let spill_slots = plan.spill_slots.values().map(|&data| Slot::for_warp_loops(llvm, layout, data)).collect();
    let loops = WarpLoops {
        llvm,
        environment: RegionEnvironment { runtime: &runtime, plan, layout, spill_slots: &spill_slots },
        threads,
        live_mask_offset: exits_early.then(|| layout.reserve(WORD_BYTES)),
        next_region: llvm.word_variable(),
        barrier_count: llvm.word_variable(),
    };
    llvm.store_word(llvm.u32(0), loops.barrier_count);

    let first_block = runtime.field(field!(block_index), Type::B32);
    let end_block = llvm.add(first_block, block_count);
    let warp_count = llvm.udiv(llvm.add_imm(threads, i64::from(llvm.lanes) - 1), llvm.u32(llvm.lanes));
    let loop_over_blocks = |warps| llvm.for_range(first_block, end_block, |block_x| loops.thread_block(block_x, warps));
    if let Some(count) = warps_per_row_if_interchanged(plan, shape) {
        let count = llvm.u32(count);
        llvm.for_range(llvm.u32(0), llvm.udiv(warp_count, count), |row| {
            loop_over_blocks(WarpRange { first: llvm.mul(row, count), count });
        });
    } else {
        loop_over_blocks(WarpRange { first: llvm.u32(0), count: warp_count });
    }
    llvm.ret();
}

/// Decides on a loop interchange that takes each row of a block across all the blocks before the next row. Gives the
/// number of warps in a row.
///
/// A block of several rows touches a little of many rows of memory, which defeats the prefetcher. But warps that use
/// shared memory or barriers cannot be separated, and those that loop are likely to share what they read.
fn warps_per_row_if_interchanged(plan: &VectorisedPlan, shape: BlockShape) -> Option<u32> {
    let BlockShape::Exact([x, y, z]) = shape else { return None };
    let [Region { function, cfg, .. }] = &*plan.regions else { return None };
    let uses_shared_memory = function.all_instructions().any(|inst| {
        let accesses_it = inst.op.effects().access().is_some_and(|access| access.space == Space::Shared);
        accesses_it || inst.op == Op::Special(Special::SharedBase)
    });
    let has_loop = cfg.order.iter().any(|&block| cfg.is_header(block));
    if uses_shared_memory || has_loop || y * z <= 1 {
        return None;
    }
    Some(if x % plan.width == 0 { x / plan.width } else { 1 })
}

impl<'c> WarpLoops<'_, 'c> {
    /// Takes these warps of one block through the whole kernel.
    fn thread_block(&self, block_x: Val<'c>, warps: WarpRange<'c>) {
        let llvm = self.llvm;
        let RegionEnvironment { runtime, plan, .. } = self.environment;
        runtime.return_if_cancelled();
        runtime.set_field(field!(block_index), block_x);
        let labels: Vec<Label> = plan.regions.iter().map(|_| llvm.new_label()).collect();
        let done = llvm.new_label();
        llvm.jump(labels[0]);
        for (number, region) in plan.regions.iter().enumerate() {
            llvm.position_at(labels[number]);
            self.warp_loop(region, block_x, warps);
            if region.successors().any(|next| next <= number) {
                runtime.return_if_cancelled();
            }
            let cases = region.successors().map(|next| (next as u32, labels[next]));
            llvm.switch(llvm.load_word(self.next_region), cases, done);
        }
        llvm.position_at(done);
    }

    /// Takes each of the warps through a region.
    fn warp_loop(&self, region: &Region, block_x: Val<'c>, warps: WarpRange<'c>) {
        let llvm = self.llvm;
        let RegionEnvironment { runtime, layout, spill_slots, .. } = self.environment;
        let shared_inputs = self.reload_shared_inputs(region);
        llvm.store_word(llvm.u32(NO_REGION), self.next_region);

        let run_warp = |number| {
            let finished = llvm.new_label();
            let frame = layout.frame_of(runtime, number);
            let mask = self.start_warp(region, number, frame, finished);
            let position = WarpPosition { number, block_x };
            let mut warp = WarpEmitter::new(runtime, &region.function, region.uniformity.clone(), position, mask);
            for &(param, repr) in &shared_inputs {
                warp.define(param, repr);
            }
            for (param, slot) in region.reloaded_params().filter(|&(_, slot)| spill_slots[slot].is_in_frame()) {
                warp.define(param, spill_slots[slot].reload(runtime, Some(frame)));
            }
            let suspend = |warp: &WarpEmitter<'_, 'c>, exit: &RegionExit| self.arrive_at_barrier(warp, frame, exit);
            region::emit(&self.environment, region, warp, frame, finished, &suspend);
            llvm.position_at(finished);
        };
        // Without a loop here, LLVM can hoist what depends only on the warp out of the loop over blocks.
        if constant_bits(warps.count) == Some(1) {
            run_warp(warps.first);
        } else {
            llvm.for_range(warps.first, llvm.add(warps.first, warps.count), run_warp);
        }
    }

    /// The parameters of which all warps share one copy. The first warp may overwrite that, so it is read before the loop.
    fn reload_shared_inputs(&self, region: &Region) -> Vec<(Value, ValueRepr<'c>)> {
        let llvm = self.llvm;
        let RegionEnvironment { runtime, spill_slots, .. } = self.environment;
        let mut inputs = Vec::new();
        for (param, slot) in region.reloaded_params().filter(|&(_, slot)| !spill_slots[slot].is_in_frame()) {
            inputs.push((param, spill_slots[slot].reload(runtime, None)));
        }
        if let Some(param) = region.suspend_result() {
            inputs.push((param, ValueRepr::uniform(llvm, llvm.load_word(self.barrier_count))));
            llvm.store_word(llvm.u32(0), self.barrier_count);
        }
        inputs
    }

    /// Gives the mask with which a warp enters a region, or jumps to `finished` if all its lanes have exited.
    fn start_warp(&self, region: &Region, number: Val<'c>, frame: Val<'c>, finished: Label<'c>) -> Val<'c> {
        let llvm = self.llvm;
        let RegionEnvironment { runtime, plan, .. } = self.environment;
        let first_thread = llvm.mul(number, llvm.u32(llvm.lanes));
        runtime.set_field(field!(warp), llvm.shr(first_thread, llvm.u32(LANES.ilog2())));
        if llvm.lanes != LANES as u32 {
            runtime.set_field(field!(first_lane), llvm.and_imm(first_thread, LANES as i64 - 1));
        }

        let remaining_threads = llvm.sub(self.threads, first_thread);
        let mut mask = llvm.full_mask();
        let may_be_partial = constant_bits(self.threads).is_none_or(|threads| threads % u64::from(llvm.lanes) != 0);
        if may_be_partial {
            let beyond_block = llvm.integer_operation(Binary::Shl, Type::B32, mask, remaining_threads);
            mask = llvm.and(mask, llvm.not(beyond_block));
        }

        if let Some(offset) = self.live_mask_offset {
            let address = llvm.add_imm(frame, offset.into());
            if region.suspend_point.is_some() {
                let live_mask = llvm.load_word(address);
                llvm.continue_if_likely(llvm.is_nonzero(live_mask), finished);
                // Otherwise only whole warps exit, and the mask can stay a constant.
                if plan.lanes_exit_early {
                    mask = live_mask;
                }
            }
            llvm.store_word(llvm.u32(0), address);
        }
        mask
    }

    fn arrive_at_barrier(&self, warp: &WarpEmitter<'_, 'c>, frame: Val<'c>, exit: &RegionExit) {
        let llvm = self.llvm;
        llvm.store_word(llvm.u32(exit.next as u32), self.next_region);
        if let Some(offset) = self.live_mask_offset {
            llvm.store_word(warp.mask, llvm.add_imm(frame, offset.into()));
        }
        if let &[_barrier, _threads, predicate] = exit.operands {
            let so_far = llvm.load_word(self.barrier_count);
            let votes = llvm.intrinsic("llvm.ctpop", &[warp.lanes_where(predicate)]);
            llvm.store_word(llvm.add(so_far, votes), self.barrier_count);
        }
    }
}
