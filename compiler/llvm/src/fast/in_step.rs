//! The fast form in step: a loop over blocks, in which each region is a loop over the block's warps.

use inkwell::IntPredicate;
use inkwell::module::Linkage;
use inkwell::values::InstructionOpcode;
use understudy_ir::simt::vectorised::{Departure, Region, VectorisedPlan};
use understudy_ir::{Binary, BlockShape, LANES, Op, Space, Special, Type, abi};

use super::home::{Frame, Home};
use super::{Emitter, region};
use crate::code::{Code, Label, Val, constant_bits};
use crate::runtime::{Runtime, field};
use crate::warp::{Held, Linear, Warp};

/// The next region of a block whose threads have all exited.
const NO_REGION: u32 = 0;

/// For each loop that it sees counting, LLVM's strength reduction looks at all the loops before it. Beyond this many
/// regions that would take most of a compile.
const MANY_REGIONS: usize = 64;

struct Steps<'a, 'c> {
    emitter: Emitter<'a, 'c>,
    /// If threads exit early, where in its frame a warp keeps the mask of the others.
    alive: Option<u32>,
    /// The variable that says which region is next.
    next_region: Val<'c>,
    /// The variable in which a barrier counts.
    count: Val<'c>,
    threads: Val<'c>,
}

pub fn emit<'c>(code: &Code<'c>, plan: &VectorisedPlan, frame: &Frame<'c>, shape: BlockShape, exits_early: bool) {
    code.hides_counts.set(plan.regions.len() > MANY_REGIONS);
    let runtime = Runtime::begin(code, abi::WARP_LOOPS_ENTRY, Linkage::External, 1, true);
    let word = code.int_type(Type::B32);
    let side = |axis: u32| runtime.field(field!(block_size) + 4 * axis, Type::B32);
    let threads =
        shape.threads().map_or_else(|| code.mul(code.mul(side(0), side(1)), side(2)), |count| code.u32(count));
    let homes = plan.carried.values().map(|&(ty, class)| Home::between_regions(code, frame, ty, class)).collect();
    let steps = Steps {
        emitter: Emitter { runtime: &runtime, plan, frame, homes: &homes },
        alive: exits_early.then(|| frame.reserve(4)),
        next_region: code.variable(word),
        count: code.variable(word),
        threads,
    };
    code.store(code.u32(0), steps.count, 4, false);

    let first = runtime.field(field!(block_index), Type::B32);
    let end = code.add(first, runtime.arg(1));
    let warps =
        code.binary(InstructionOpcode::UDiv, code.add_imm(threads, i64::from(code.lanes) - 1), code.u32(code.lanes));
    let run_blocks = |warps: [Val<'c>; 2]| {
        code.count(first, end, |block_x| {
            runtime.poll_cancel(runtime.leave);
            runtime.set_field(field!(block_index), block_x);
            let labels: Vec<Label> = plan.regions.iter().map(|_| code.label()).collect();
            let done = code.label();
            code.jump(labels[0]);
            for (number, &label) in labels.iter().enumerate() {
                code.at(label);
                steps.region(number, block_x, warps, &labels, done);
            }
            code.at(done);
        });
    };
    match warps_per_row(plan, shape) {
        None => run_blocks([code.u32(0), warps]),
        Some(step) => code.count(code.u32(0), code.binary(InstructionOpcode::UDiv, warps, code.u32(step)), |row| {
            run_blocks([code.mul(row, code.u32(step)), code.u32(step)]);
        }),
    }
    code.leave();
}

/// If it pays to take each row of warps across all the blocks before the next, how many warps a row has.
///
/// A block of several rows touches a little of many rows of memory, which defeats the prefetcher. But warps that work
/// together cannot be parted, and those that loop are likely to share what they read.
fn warps_per_row(plan: &VectorisedPlan, shape: BlockShape) -> Option<u32> {
    let (BlockShape::Exact([x, y, z]), [Region { function, cfg, .. }]) = (shape, &*plan.regions) else { return None };
    let is_shared =
        |op: Op| op == Op::Special(Special::SharedBase) || op.access().is_some_and(|a| a.space == Space::Shared);
    let is_loose =
        !function.all_instructions().any(|inst| is_shared(inst.op)) && !cfg.order.iter().any(|&b| cfg.is_header(b));
    (is_loose && y * z > 1).then(|| if x % plan.width == 0 { x / plan.width } else { 1 })
}

impl<'c> Steps<'_, 'c> {
    /// Takes `count` warps from `first` through a region, and then jumps to the next.
    fn region(
        &self,
        number: usize,
        block_x: Val<'c>,
        [first, count]: [Val<'c>; 2],
        labels: &[Label<'c>],
        done: Label<'c>,
    ) {
        let Emitter { runtime, plan, homes, .. } = self.emitter;
        let (code, region) = (runtime.code, &plan.regions[number]);
        let inputs = || region.function.params().iter().zip(&region.carried).map(|(&param, &c)| (param, &homes[c]));
        // The first warp may overwrite what all warps share, so that is read before it runs.
        let shared =
            inputs().filter(|(_, home)| !home.is_in_frame()).map(|(param, home)| (param, home.read(runtime, None)));
        let mut shared: Vec<_> = shared.collect();
        if let Some(answer) = region.answer() {
            let count = code.load(code.int_type(Type::B32), self.count, 4, false);
            shared.push((answer, Held::Linear(Linear::uniform(code, count))));
            code.store(code.u32(0), self.count, 4, false);
        }
        code.store(code.u32(NO_REGION), self.next_region, 4, false);

        let run_warp = |number_of_warp| {
            let finished = code.label();
            let frame = self.emitter.frame.of_warp(runtime, number_of_warp);
            let mask = self.start_warp(number, number_of_warp, frame, finished);
            let mut warp =
                Warp::new(runtime, &region.function, region.classes.clone(), [number_of_warp, block_x, mask]);
            shared.iter().for_each(|&(param, held)| warp.define(param, held));
            for (param, home) in inputs().filter(|(_, home)| home.is_in_frame()) {
                warp.define(param, home.read(runtime, Some(frame)));
            }
            region::emit(&self.emitter, region, warp, frame, finished, &|warp, to| self.arrive(warp, frame, to));
            code.at(finished);
        };
        // Without a loop, LLVM can take what depends only on the warp out of the loop over blocks.
        if constant_bits(count) == Some(1) {
            run_warp(first)
        } else {
            code.count(first, code.add(first, count), run_warp)
        }

        if region.successors().any(|next| next <= number) {
            runtime.poll_cancel(runtime.leave);
        }
        let next = code.load(code.int_type(Type::B32), self.next_region, 4, false);
        code.switch(next, region.successors().map(|next| (next as u32, labels[next])), done);
    }

    /// Gives the lanes with which a warp enters a region, or jumps to `finished` if there are none.
    fn start_warp(&self, region: usize, warp: Val<'c>, frame: Val<'c>, finished: Label<'c>) -> Val<'c> {
        let (runtime, code) = (self.emitter.runtime, self.emitter.runtime.code);
        let first_thread = code.mul(warp, code.u32(code.lanes));
        runtime.set_field(field!(warp), code.shr(first_thread, code.u32(LANES.ilog2())));
        if code.lanes != LANES as u32 {
            runtime.set_field(field!(first_lane), code.and(first_thread, code.u32(LANES as u32 - 1)));
        }
        let is_whole = constant_bits(self.threads).is_some_and(|threads| threads % u64::from(code.lanes) == 0);
        let left = code.sub(self.threads, first_thread);
        let all = code.all_lanes();
        let mut mask =
            if is_whole { all } else { code.and(all, code.not(code.integer(Binary::Shl, Type::B32, all, left))) };
        if let Some(offset) = self.alive {
            let alive = code.add_imm(frame, offset.into());
            if region != 0 {
                let lanes = code.load(mask.get_type(), alive, 4, false);
                code.expect(code.is(lanes, IntPredicate::NE, 0), finished);
                mask = if self.emitter.plan.loses_lanes { lanes } else { mask };
            }
            code.store(code.u32(0), alive, 4, false);
        }
        mask
    }

    /// Leaves the warp at a barrier.
    fn arrive(&self, warp: &Warp<'_, 'c>, frame: Val<'c>, to: &Departure) {
        let code = self.emitter.runtime.code;
        code.store(code.u32(to.region as u32), self.next_region, 4, false);
        if let Some(offset) = self.alive {
            code.store(warp.mask, code.add_imm(frame, offset.into()), 4, false);
        }
        if let Some(&counted) = to.operands.get(2) {
            let so_far = code.load(code.int_type(Type::B32), self.count, 4, false);
            code.store(code.add(so_far, code.apply("llvm.ctpop", &[warp.lanes_where(counted)])), self.count, 4, false);
        }
    }
}
