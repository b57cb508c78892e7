//! Chooses how many lanes run together.
//!
//! Several vectors for each value hide the CPU's latencies, but take as many registers and as much code. Where no lane can
//! tell, a kernel that is large or has many values alive runs half a warp at a time, as if its warps were narrower.

use super::{Class, ExecutionMode, Region, VectorisedPlan};
use crate::analysis::live_in;
use crate::{BlockShape, Instruction, LANES, Op, Order, Space, Special, Target, Type, Value};
use rustc_hash::FxHashSet;

/// The instructions above which a kernel takes about a second to compile at full width.
pub const LARGE_KERNEL: usize = 700;
const HALF: u32 = LANES as u32 / 2;
const NARROWEST: u32 = 4;

impl VectorisedPlan {
    /// The width that suits a plan which was made for whole warps.
    pub(super) fn best_width(&self, shape: BlockShape, target: Target) -> u32 {
        let instructions = || self.regions.iter().flat_map(|region| region.function.all_instructions());
        let sees_warp = |inst: &Instruction| inst.op.is_collective() || inst.op == Op::ActiveMask;
        if self.mode == ExecutionMode::Coroutines || shape == BlockShape::Any || instructions().any(sees_warp) {
            return self.width;
        }
        if let Some(threads @ ..=HALF) = shape.threads() {
            return threads.next_power_of_two().max(NARROWEST);
        }
        // At these, a loop spends about as long on moving values to and from the stack as on computing them.
        let most_words = if target == Target::Avx512 { 40 } else { 14 };
        let is_crowded = self.regions.iter().any(|region| region.words_alive_in_loops() > most_words);
        let pays = is_crowded || instructions().count() > LARGE_KERNEL;
        if pays && !self.regions.iter().any(Region::may_rely_on_lockstep) { HALF } else { self.width }
    }
}

impl Region {
    /// Whether its lanes might pass values to each other without a barrier. That is a race, but one that a GPU forgives.
    fn may_rely_on_lockstep(&self) -> bool {
        let has = |wanted: fn(Op) -> bool| self.function.all_instructions().any(|inst| wanted(inst.op));
        has(|op| matches!(op, Op::Load(access) | Op::Store(access) if access.order != Order::Weak))
            || has(|op| op == Op::Special(Special::SharedBase))
            || (has(|op| matches!(op, Op::Load(access) if access.space == Space::Shared))
                && has(|op| matches!(op, Op::Store(access) if access.space == Space::Shared)))
    }

    /// The most 32-bit words that a lane has in vectors at once, among the values that a loop's block uses.
    fn words_alive_in_loops(&self) -> u32 {
        let (function, live) = (&self.function, live_in(&self.function, &self.cfg));
        let words = |value: Value| match (self.classes[value], function.ty(value)) {
            (Class::Varying, Type::B64) => 2,
            (Class::Varying, Type::B32) => 1,
            _ => 0,
        };
        let mut most = 0;
        for &block in self.cfg.order.iter().filter(|&&block| self.cfg.innermost_loop(block).is_some()) {
            let used: FxHashSet<Value> = function.uses(block).chain(function.definitions(block)).collect();
            let later = function.successors(block).flat_map(|next| &live[next]).copied();
            let mut alive: FxHashSet<Value> =
                later.filter(|value| used.contains(value)).chain(function[block].terminator.uses()).collect();
            let mut count: u32 = alive.iter().copied().map(words).sum();
            for inst in function.instructions(block).rev() {
                count -= inst.results.iter().copied().filter(|value| alive.remove(value)).map(words).sum::<u32>();
                count += inst.args.iter().copied().filter(|&value| alive.insert(value)).map(words).sum::<u32>();
                most = most.max(count);
            }
        }
        most
    }
}
