//! The fast form by turns: a function for each region, which the scheduler calls for some lanes of a warp.

use std::mem::offset_of;

use inkwell::module::Linkage;
use understudy_ir::abi::{self, ResumePoint, SuspendRecord};
use understudy_ir::simt::vectorised::{Departure, Region, SuspendPoint, VectorisedPlan};
use understudy_ir::{BlockShape, LANES, Type};

use super::home::{Frame, Home};
use super::{Emitter, region};
use crate::code::{Code, Val};
use crate::runtime::{Runtime, field};
use crate::warp::{Held, Linear, Warp};

pub fn emit<'c>(code: &Code<'c>, plan: &VectorisedPlan, frame: &Frame<'c>, shape: BlockShape) {
    frame.reserve(size_of::<SuspendRecord>() as u32);
    let homes = plan.carried.values().map(|&(ty, class)| Home::in_frame(code, frame, ty, class)).collect();
    let stays_full = !plan.loses_lanes && shape.threads().is_some_and(|threads| threads % LANES as u32 == 0);
    let function = |region: &Region| {
        let runtime = Runtime::begin(code, "region", Linkage::Internal, 2, true);
        let mask = if stays_full && !region.is_partial { code.u32(u32::MAX) } else { runtime.arg(2) };
        emit_region(&Emitter { runtime: &runtime, plan, frame, homes: &homes }, region, mask);
        runtime.function
    };
    let functions: Vec<_> = plan.regions.iter().map(function).collect();

    let entry = Runtime::begin(code, abi::COROUTINE_ENTRY, Linkage::External, 2, false);
    let labels: Vec<_> = functions.iter().map(|_| code.label()).collect();
    code.switch(entry.arg(1), (0..).zip(labels.iter().copied()), entry.leave);
    for (label, function) in labels.into_iter().zip(functions) {
        code.at(label);
        code.call(function, &entry.function.get_params()).set_tail_call(true);
        code.leave();
    }
}

fn emit_region<'c>(emitter: &Emitter<'_, 'c>, region: &Region, mask: Val<'c>) {
    let (runtime, code) = (emitter.runtime, emitter.runtime.code);
    let frame = runtime.field(field!(frame), Type::B64);
    let place = [runtime.field(field!(warp), Type::B32), runtime.field(field!(block_index), Type::B32), mask];
    let mut warp = Warp::new(runtime, &region.function, region.classes.clone(), place);
    for (&param, &carried) in region.function.params().iter().zip(&region.carried) {
        warp.define(param, emitter.homes[carried].read(runtime, Some(frame)));
    }
    if let Some(answer) = region.answer() {
        let row = code.add_imm(frame, offset_of!(SuspendRecord, answer) as i64);
        let count = || Held::Linear(Linear::uniform(code, runtime.load_lane(Type::B32, row, warp.first_lane())));
        let held = if region.classes[answer].is_uniform() { count() } else { Held::Row(row) };
        warp.define(answer, held);
    }
    region::emit(emitter, region, warp, frame, runtime.leave, &|warp, to| wait(emitter.plan, warp, frame, to));
}

/// Tells the scheduler what the warp's active lanes wait for.
fn wait<'c>(plan: &VectorisedPlan, warp: &Warp<'_, 'c>, record: Val<'c>, to: &Departure) {
    let (code, wait) = (warp.runtime.code, plan.regions[to.region].wait);
    let element = |offset: usize, index: Val<'c>, size: i64| {
        code.add(code.add_imm(record, offset as i64), code.mul(code.zero_extend(index, Type::B64), code.i64(size)))
    };
    for (index, &operand) in to.operands.iter().enumerate() {
        let ty = warp.function.ty(operand);
        let row = SuspendRecord::operand(index, ty);
        if matches!(wait, Some(SuspendPoint::Barrier(_))) && ty == Type::B32 {
            code.store(warp.in_first_lane(operand), element(row, warp.first_lane(), 4), 4, false);
        } else {
            warp.runtime.store_row(ty, warp.row(operand), code.add_imm(record, row as i64), Some(warp.mask));
        }
    }
    let counter = code.add_imm(record, offset_of!(SuspendRecord, group_count) as i64);
    let count = code.load(code.int_type(Type::B32), counter, 4, false);
    let group = element(offset_of!(SuspendRecord, groups), count, 8);
    code.store(code.u32(ResumePoint::new(to.region as u32, wait).0), group, 4, false);
    code.store(warp.mask, code.add_imm(group, 4), 4, false);
    code.store(code.add_imm(count, 1), counter, 4, false);
}
