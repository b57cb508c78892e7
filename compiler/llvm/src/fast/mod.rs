//! Emits the fast form. What a warp does within a region is the same in either mode.

mod by_turns;
mod home;
mod in_step;
mod region;
mod solo;

use cranelift_entity::PrimaryMap;
use understudy_ir::BlockShape;
use understudy_ir::simt::vectorised::{Carried, ExecutionMode, VectorisedPlan};

use crate::code::Code;
use crate::runtime::Runtime;
use home::{Frame, Home};

/// What the regions of one LLVM function share.
struct Emitter<'a, 'c> {
    runtime: &'a Runtime<'a, 'c>,
    plan: &'a VectorisedPlan,
    frame: &'a Frame<'c>,
    homes: &'a PrimaryMap<Carried, Home<'c>>,
}

pub fn emit(code: &Code, plan: &VectorisedPlan, shape: BlockShape) {
    let frame = Frame::new(code);
    match plan.mode {
        ExecutionMode::WarpLoops { exits_early } => in_step::emit(code, plan, &frame, shape, exits_early),
        ExecutionMode::Coroutines => by_turns::emit(code, plan, &frame, shape),
    }
    frame.finish(code);
}
