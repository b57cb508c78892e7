//! Instrumentation points, which are passed on to the sanitizer's hooks.

use understudy_backend::lanes::Operands;

use crate::exec::{ExecResult, ExecutionContext};

#[inline]
pub fn reach_point(context: &ExecutionContext, operands: &mut Operands, point: u32) -> ExecResult {
    let kernel = context.kernel().instrumented.as_ref().expect("only an instrumented kernel has such points");
    if kernel.is_counter(point) {
        kernel.hooks.count(point, operands.mask().count_ones());
        return Ok(());
    }
    context.try_hook(|hooks, warp| hooks.point_reached(warp, point, operands))
}
