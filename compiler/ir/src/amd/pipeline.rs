//! The passes that only a kernel for an AMD GPU goes through, in their order.

use super::implicit_args::ImplicitArgs;
use super::{barriers, collectives, forward_progress, memory, reports};
use crate::analysis::{Cfg, polling_blocks};
use crate::passes::{mem2reg, simplify};
use crate::pipeline::PassObserver;
use crate::simt::vectorised::{ExecutionMode, VectorisedPlan};
use crate::{BlockShape, Function, Kernel};

/// What the passes share while they lower one kernel.
pub struct AmdLowering {
    shape: BlockShape,
    pub(super) implicit_args: ImplicitArgs,
    /// Whether plain lockstep might not make progress.
    pub(super) needs_scheduler_loop: bool,
}

impl AmdLowering {
    pub fn new(kernel: &Kernel, shape: BlockShape) -> AmdLowering {
        AmdLowering { shape, implicit_args: ImplicitArgs::after(kernel.parameter_bytes), needs_scheduler_loop: false }
    }
}

pub struct AmdPass {
    pub name: &'static str,
    body: fn(&mut Kernel, &mut AmdLowering),
}

/// This runs before the common pipeline, which inlines what it adds.
pub const LINK_BUILTINS: AmdPass =
    AmdPass::new("amd-builtins", |kernel, lowering| reports::link_builtins(kernel, &mut lowering.implicit_args));

/// These run after it.
pub const PASSES: &[AmdPass] = &[
    // An analysis, which must see the kernel before the passes below add loops and barriers of their own.
    AmdPass::new("amd-convergence", |kernel, lowering| {
        lowering.needs_scheduler_loop = !suits_lockstep(kernel.entry(), lowering.shape);
    }),
    AmdPass::new("amd-traps", |kernel, lowering| {
        reports::replace_traps(kernel.entry_mut(), &mut lowering.implicit_args);
    }),
    AmdPass::new("amd-barriers", |kernel, lowering| barriers::run(kernel.entry_mut(), &mut lowering.implicit_args)),
    AmdPass::new("amd-forward-progress", |kernel, lowering| {
        if lowering.needs_scheduler_loop {
            forward_progress::run(kernel.entry_mut(), &mut lowering.implicit_args);
        }
    }),
    AmdPass::new("amd-collectives", |kernel, _| collectives::run(kernel.entry_mut())),
    AmdPass::new("amd-memory", |kernel, _| memory::run(kernel.entry_mut())),
    AmdPass::new("amd-launch-values", |kernel, lowering| {
        lowering.implicit_args.replace_launch_values(kernel.entry_mut(), lowering.shape);
    }),
    AmdPass::new("amd-clean-up", |kernel, _| clean_up(kernel.entry_mut())),
];

impl AmdPass {
    const fn new(name: &'static str, body: fn(&mut Kernel, &mut AmdLowering)) -> AmdPass {
        AmdPass { name, body }
    }

    pub fn run(&self, kernel: &mut Kernel, lowering: &mut AmdLowering, observer: &mut dyn PassObserver) {
        observer.before_pass(self.name);
        (self.body)(kernel, lowering);
        kernel.parameter_bytes = lowering.implicit_args.end();
        observer.after_pass(self.name, kernel);
    }
}

/// Whether lanes in lockstep are always converged at barriers and warp collectives, and never poll for what an
/// inactive lane must do. The CPU's warp loops need the same, so their convergence analysis answers it.
fn suits_lockstep(function: &Function, shape: BlockShape) -> bool {
    let mut effects = function.all_instructions().map(|inst| inst.op.effects());
    if effects.any(|effects| effects.is_block_collective() || effects.is_warp_collective()) {
        VectorisedPlan::new(function, shape).is_ok_and(|plan| matches!(plan.mode, ExecutionMode::WarpLoops { .. }))
    } else {
        polling_blocks(function, &Cfg::new(function)).is_empty()
    }
}

/// The other passes write their code with variables, and leave dead instructions behind.
fn clean_up(function: &mut Function) {
    mem2reg::promote(function);
    simplify::run(function);
    *function = function.compacted(&Cfg::new(function).order);
}
