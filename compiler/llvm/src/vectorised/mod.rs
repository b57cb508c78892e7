//! Emits the vectorised form. `region` takes one warp through one region, and is the same in both execution modes;
//! `warp_loops` and `coroutines` put the regions together.

mod coroutines;
mod frame;
mod region;
mod scalarised;
mod spill;
mod warp_loops;

use understudy_ir::BlockShape;
use understudy_ir::simt::vectorised::{ExecutionMode, VectorisedPlan};

use crate::builder::LlvmBuilder;
use frame::FrameLayout;

pub fn emit(llvm: &LlvmBuilder, plan: &VectorisedPlan, shape: BlockShape) {
    let layout = FrameLayout::new(llvm);
    match plan.mode {
        ExecutionMode::WarpLoops { exits_early } => warp_loops::emit(llvm, plan, &layout, shape, exits_early),
        ExecutionMode::Coroutines => coroutines::emit(llvm, plan, &layout, shape),
    }
    layout.finish(llvm);
}
