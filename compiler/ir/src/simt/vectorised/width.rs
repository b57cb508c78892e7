//! Chooses the vectorisation width: how many lanes run together.
//!
//! Several vector registers for each value hide the CPU's latencies, but raise register pressure and code size. Where
//! no lane can tell, a kernel that is large or has many live values runs half a warp at a time, as if its warps were
//! narrower.

use rustc_hash::FxHashSet;

use super::plan::{ExecutionMode, Region, VectorisedPlan};
use super::uniformity::Uniformity;
use crate::analysis::live_in;
use crate::effects::{Action, Convergence, MemoryAccess};
use crate::{BlockShape, Instruction, LANES, Op, Space, Special, Target, Type, Value};

/// The number of instructions above which a kernel takes about a second to compile at full width.
pub const LARGE_KERNEL: usize = 700;
const HALF_WARP: u32 = LANES as u32 / 2;
const MIN_WIDTH: u32 = 4;

/// The width that suits a plan which was made for whole warps.
pub fn best_width(plan: &VectorisedPlan, shape: BlockShape, target: Target) -> u32 {
    let instructions = || plan.regions.iter().flat_map(|region| region.function.all_instructions());
    let sees_whole_warp = |inst: &Instruction| {
        let effects = inst.op.effects();
        effects.is_warp_collective() || effects.convergence == Convergence::ActiveLanes
    };
    if plan.mode == ExecutionMode::Coroutines || shape == BlockShape::Any || instructions().any(sees_whole_warp) {
        return plan.width;
    }
    if let Some(threads @ ..=HALF_WARP) = shape.threads() {
        return threads.next_power_of_two().max(MIN_WIDTH);
    }
    let runs_out_of_registers = plan.regions.iter().any(|region| register_pressure(region) > max_pressure(target));
    let is_better_narrow = runs_out_of_registers || instructions().count() > LARGE_KERNEL;
    if is_better_narrow && !plan.regions.iter().any(may_rely_on_lockstep) { HALF_WARP } else { plan.width }
}

/// The register pressure at which a loop spends about as long on spilling values as on computing them.
fn max_pressure(target: Target) -> u32 {
    if target == Target::Avx512 { 40 } else { 14 }
}

/// Whether lanes might pass values to each other without a barrier. That is a race, but one that a GPU forgives.
fn may_rely_on_lockstep(region: &Region) -> bool {
    let ops = || region.function.all_instructions().map(|inst| inst.op);
    // An atomic does not mind in what order lanes run.
    let loads_and_stores = || ops().filter_map(|op| op.effects().access()).filter(|access| !access.is_update());
    let in_shared = |action| loads_and_stores().any(|access| access.space == Space::Shared && access.action == action);
    let has_generic_shared_address = ops().any(|op| op == Op::Special(Special::SharedBase));
    loads_and_stores().any(MemoryAccess::is_ordered)
        || has_generic_shared_address
        || (in_shared(Action::Read) && in_shared(Action::Write))
}

/// The most 32-bit words that a lane has in vector registers at once, among the values that a basic block of a loop
/// uses or defines.
fn register_pressure(region: &Region) -> u32 {
    let Region { function, cfg, .. } = region;
    let live_in = live_in(function, cfg);
    let words = |value: Value| match (region.uniformity[value], function.ty(value)) {
        (Uniformity::Varying, Type::B64) => 2,
        (Uniformity::Varying, Type::B32) => 1,
        _ => 0,
    };
    let mut peak = 0;
    for &block in cfg.order.iter().filter(|&&block| cfg.innermost_loop(block).is_some()) {
        let touched: FxHashSet<Value> = function.uses(block).chain(function.definitions(block)).collect();
        let live_out = function.successors(block).flat_map(|next| &live_in[next]).copied();
        let mut live: FxHashSet<Value> = live_out.filter(|value| touched.contains(value)).collect();
        live.extend(function[block].terminator.uses());
        let mut pressure: u32 = live.iter().copied().map(words).sum();
        for inst in function.instructions(block).rev() {
            for &result in &inst.results {
                if live.remove(&result) {
                    pressure -= words(result);
                }
            }
            for &arg in &inst.args {
                if live.insert(arg) {
                    pressure += words(arg);
                }
            }
            peak = peak.max(pressure);
        }
    }
    peak
}
