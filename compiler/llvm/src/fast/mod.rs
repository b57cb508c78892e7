//! Emits the fast form. What a warp does within a region is the same at either pace.

mod by_turns;
mod home;
mod in_step;
mod region;
mod solo;

use cranelift_entity::PrimaryMap;
use understudy_ir::Shape;
use understudy_ir::form::fast::{Carried, Pace, Plan};

use crate::code::Code;
use crate::runtime::Runtime;
use home::{Frame, Home};

/// What the regions of one LLVM function share.
struct Emitter<'a, 'c> {
    runtime: &'a Runtime<'a, 'c>,
    plan: &'a Plan,
    frame: &'a Frame<'c>,
    homes: &'a PrimaryMap<Carried, Home<'c>>,
}

pub fn emit(code: &Code, plan: &Plan, shape: Shape) {
    let frame = Frame::new(code);
    match plan.pace {
        Pace::InStep { exits_early } => in_step::emit(code, plan, &frame, shape, exits_early),
        Pace::ByTurns => by_turns::emit(code, plan, &frame, shape),
    }
    frame.finish(code);
}
