//! The vectorised form as coroutines: a function for each region, which the scheduler calls for some lanes of a warp.
//!
//! A warp is a stackless coroutine, as in llvmpipe, whose frame starts with a [`SuspendRecord`]. Its lanes may suspend
//! at different places, so one call can add several groups to the record:
//!
//! ```text
//! scheduler                                  compiled code
//! ---------                                  -------------
//! entry(region 0, all lanes)          ---->  region 0: lanes 0 to 15 keep polling, and the rest reach a barrier
//!                                            each group spills its live values, under its mask
//!                                     <----  groups = [(region 1 after polling, 0x0000ffff),
//! runs other warps                                     (region 2 after the barrier, 0xffff0000)]
//! entry(region 1, 0x0000ffff)         ---->  region 1: reloads, sees the flag, reaches the barrier
//!                                     <----  groups = [(region 2 after the barrier, 0x0000ffff)]
//! completes the barrier
//! entry(region 2, all lanes)          ---->  region 2: reloads, and exits
//!                                     <----  groups = []
//! ```

use std::mem::offset_of;

use inkwell::module::Linkage;
use understudy_ir::abi::{self, ResumePoint, SuspendPoint, SuspendRecord};
use understudy_ir::simt::vectorised::{Region, RegionExit, VectorisedPlan};
use understudy_ir::{BlockShape, LANES, Type};

use super::frame::FrameLayout;
use super::region::{self, RegionEnvironment};
use super::spill::Slot;
use crate::builder::{LlvmBuilder, Val, WORD_BYTES};
use crate::runtime::{InvariantLoads, Runtime, field};
use crate::warp::{ValueRepr, WarpEmitter, WarpPosition};

/// The size of an entry of [`SuspendRecord::groups`]: a resume point, and then a mask.
const GROUP_BYTES: u32 = 2 * WORD_BYTES;

pub fn emit<'c>(llvm: &LlvmBuilder<'c>, plan: &VectorisedPlan, layout: &FrameLayout<'c>, shape: BlockShape) {
    layout.reserve(size_of::<SuspendRecord>() as u32);
    let spill_slots = plan.spill_slots.values().map(|&data| Slot::in_frame(layout, data)).collect();
    let warps_stay_full = !plan.lanes_exit_early && shape.threads().is_some_and(|threads| threads % LANES as u32 == 0);

    let mut functions = Vec::new();
    for region in &plan.regions {
        // It takes the entry's arguments, so that the entry can tail-call it.
        let (runtime, [_region, mask]) =
            Runtime::begin_function(llvm, "region", Linkage::Internal, InvariantLoads::Hoisted);
        let mask = if warps_stay_full && !region.has_divergent_entry { llvm.u32(u32::MAX) } else { mask };
        emit_region(&RegionEnvironment { runtime: &runtime, plan, layout, spill_slots: &spill_slots }, region, mask);
        functions.push(runtime.function);
    }

    let (entry, [region, _mask]) =
        Runtime::begin_function(llvm, abi::COROUTINE_ENTRY, Linkage::External, InvariantLoads::AtEachUse);
    let labels: Vec<_> = functions.iter().map(|_| llvm.new_label()).collect();
    llvm.switch(region, (0..).zip(labels.iter().copied()), entry.return_label);
    for (label, function) in labels.into_iter().zip(functions) {
        llvm.position_at(label);
        llvm.call(function, &entry.function.get_params()).set_tail_call(true);
        llvm.ret();
    }
}

fn emit_region<'c>(environment: &RegionEnvironment<'_, 'c>, region: &Region, mask: Val<'c>) {
    let runtime = environment.runtime;
    let llvm = runtime.llvm;
    let frame = runtime.field(field!(frame), Type::B64);
    let position = WarpPosition::from_context(runtime);
    let mut warp = WarpEmitter::new(runtime, &region.function, region.uniformity.clone(), position, mask);
    for (param, slot) in region.reloaded_params() {
        warp.define(param, environment.spill_slots[slot].reload(runtime, Some(frame)));
    }
    if let Some(param) = region.suspend_result() {
        let results = llvm.add_imm(frame, offset_of!(SuspendRecord, result) as i64);
        let repr = if region.uniformity[param].is_uniform() {
            ValueRepr::uniform(llvm, runtime.load_lane(Type::B32, results, warp.first_active_lane()))
        } else {
            ValueRepr::InMemory(results)
        };
        warp.define(param, repr);
    }
    let suspend =
        |warp: &WarpEmitter<'_, 'c>, exit: &RegionExit| record_suspension(environment.plan, warp, frame, exit);
    region::emit(environment, region, warp, frame, runtime.return_label, &suspend);
}

/// Adds the warp's active lanes to its suspend record as a group, with the operands of their suspend point.
fn record_suspension<'c>(plan: &VectorisedPlan, warp: &WarpEmitter<'_, 'c>, record: Val<'c>, exit: &RegionExit) {
    let llvm = warp.runtime.llvm;
    let suspend_point = plan.regions[exit.next].suspend_point;
    let in_record = |offset: usize| llvm.add_imm(record, offset as i64);
    for (index, &operand) in exit.operands.iter().enumerate() {
        let ty = warp.function.ty(operand);
        let offset = SuspendRecord::operand(index, ty);
        if matches!(suspend_point, Some(SuspendPoint::Barrier(_))) && ty == Type::B32 {
            let word = warp.in_first_active_lane(operand);
            let lane = warp.first_active_lane();
            llvm.store_word(word, llvm.element_address(in_record(offset), lane, WORD_BYTES));
        } else {
            warp.runtime.store_lane_vector_masked(ty, warp.lane_vector(operand), in_record(offset), warp.mask);
        }
    }
    let group_count = in_record(offset_of!(SuspendRecord, group_count));
    let count = llvm.load_word(group_count);
    let group = llvm.element_address(in_record(offset_of!(SuspendRecord, groups)), count, GROUP_BYTES);
    llvm.store_word(llvm.u32(ResumePoint::new(exit.next as u32, suspend_point).0), group);
    llvm.store_word(warp.mask, llvm.add_imm(group, WORD_BYTES.into()));
    llvm.store_word(llvm.add_imm(count, 1), group_count);
}
