//! Emits the fast form: a loop over blocks, in which each region is a loop over the block's warps.

mod home;
mod region;

use cranelift_entity::PrimaryMap;
use inkwell::IntPredicate;
use inkwell::values::InstructionOpcode;
use understudy_ir::form::fast::{Carried, Plan, Region};
use understudy_ir::{Binary, Function, LANES, Op, Shape, Space, Special, Type, abi};

use crate::code::{Code, Label, Val};
use crate::runtime::{Runtime, field};
use crate::warp::Warp;
use home::{Frame, Home};

/// The next region of a block whose threads have all exited.
const NO_REGION: u32 = 0;

/// What all regions share.
struct Emitter<'a, 'c> {
    runtime: &'a Runtime<'a, 'c>,
    plan: &'a Plan,
    frame: Frame<'c>,
    homes: PrimaryMap<Carried, Home<'c>>,
    /// If threads exit early, where in its frame a warp keeps the mask of the others.
    alive: Option<u32>,
    /// The variable that says which region is next.
    next_region: Val<'c>,
    threads: Val<'c>,
}

pub fn emit<'c>(code: &Code<'c>, plan: &Plan, shape: Shape) {
    let runtime = Runtime::begin(code, abi::FAST_ENTRY, 1, true);
    let word = code.int_type(Type::B32);
    let side = |axis: u32| runtime.field(field!(block_size) + 4 * axis, Type::B32);
    let threads =
        shape.threads().map_or_else(|| code.mul(code.mul(side(0), side(1)), side(2)), |count| code.u32(count));
    let frame = Frame::new(&runtime);
    let emitter = Emitter {
        homes: plan.carried.values().map(|&(ty, class)| Home::between_regions(&runtime, &frame, ty, class)).collect(),
        alive: plan.exits_early.then(|| frame.reserve(4)),
        next_region: code.variable(word),
        runtime: &runtime,
        plan,
        frame,
        threads,
    };

    let first = runtime.field(field!(block_index), Type::B32);
    let end = code.add(first, runtime.arg(1));
    let warps = code.binary(InstructionOpcode::UDiv, code.add_imm(threads, LANES as i64 - 1), code.u32(LANES as u32));
    let run_blocks = |warps: [Val<'c>; 2]| {
        count(code, first, end, |block_x| {
            runtime.poll_cancel(runtime.leave);
            runtime.set_field(field!(block_index), block_x);
            let labels: Vec<Label> = plan.regions.iter().map(|_| code.label()).collect();
            let done = code.label();
            code.jump(labels[0]);
            for (number, &label) in labels.iter().enumerate() {
                code.at(label);
                emitter.region(number, block_x, warps, &labels, done);
            }
            code.at(done);
        });
    };
    match warps_per_row(plan, shape) {
        None => run_blocks([code.u32(0), warps]),
        Some(step) => count(code, code.u32(0), code.binary(InstructionOpcode::UDiv, warps, code.u32(step)), |row| {
            run_blocks([0, step.into()].map(|offset| code.add_imm(code.mul(row, code.u32(step)), offset)));
        }),
    }
    code.leave();
    emitter.frame.finish(code);
}

/// If it pays to take each row of warps across all the blocks before the next, how many warps a row has.
///
/// A block of several rows touches a little of many rows of memory, which defeats the prefetcher. But warps that work
/// together cannot be parted, and those that loop are likely to share what they read.
fn warps_per_row(plan: &Plan, shape: Shape) -> Option<u32> {
    let (Shape::Exact([x, y, z]), [Region { function, flow, .. }]) = (shape, &*plan.regions) else { return None };
    let is_shared =
        |op: Op| op == Op::Special(Special::SharedBase) || op.access().is_some_and(|a| a.space == Space::Shared);
    let is_loose =
        !function.all_instructions().any(|inst| is_shared(inst.op)) && !flow.order.iter().any(|&b| flow.is_header(b));
    (is_loose && y * z > 1).then(|| if x % LANES as u32 == 0 { x / LANES as u32 } else { 1 })
}

/// Emits `body` for each number from `first` up to `end`, which is greater.
fn count<'c>(code: &Code<'c>, first: Val<'c>, end: Val<'c>, body: impl FnOnce(Val<'c>)) {
    let counter = code.variable(first.get_type());
    code.store(first, counter, 4, false);
    let (head, after) = (code.label(), code.label());
    code.jump(head);
    code.at(head);
    let index = code.load(first.get_type(), counter, 4, false);
    body(index);
    let next = code.add_imm(index, 1);
    code.store(next, counter, 4, false);
    code.branch(code.compare(IntPredicate::ULT, next, end), head, after);
    code.at(after);
}

impl<'c> Emitter<'_, 'c> {
    /// Takes a range of warps through a region, and then jumps to the next.
    fn region(
        &self,
        number: usize,
        block_x: Val<'c>,
        [first, end]: [Val<'c>; 2],
        labels: &[Label<'c>],
        done: Label<'c>,
    ) {
        let (runtime, code) = (self.runtime, self.runtime.code);
        let region = &self.plan.regions[number];
        let inputs =
            || region.function[Function::ENTRY].params.iter().zip(&region.carried).map(|(&p, &c)| (p, &self.homes[c]));
        // The first warp may overwrite what all warps share, so that is read before it runs.
        let shared =
            inputs().filter(|(_, home)| !home.is_in_frame()).map(|(param, home)| (param, home.read(runtime, None)));
        let shared: Vec<_> = shared.collect();
        code.store(code.u32(NO_REGION), self.next_region, 4, false);

        count(code, first, end, |number_of_warp| {
            let finished = code.label();
            let frame = self.frame.of_warp(runtime, number_of_warp);
            let mask = self.start_warp(number, number_of_warp, frame, finished);
            let mut warp =
                Warp::new(runtime, &region.function, region.classes.clone(), [number_of_warp, block_x, mask]);
            shared.iter().for_each(|&(param, held)| warp.define(param, held));
            for (param, home) in inputs().filter(|(_, home)| home.is_in_frame()) {
                warp.define(param, home.read(runtime, Some(frame)));
            }
            region::emit(self, region, warp, frame, finished);
            code.at(finished);
        });

        let mut successors: Vec<usize> = region.flow.order.iter().filter_map(|&b| Some(region.barrier(b)?.0)).collect();
        successors.sort_unstable();
        if successors.first().is_some_and(|&earliest| earliest <= number) {
            runtime.poll_cancel(runtime.leave);
        }
        let next = code.load(code.int_type(Type::B32), self.next_region, 4, false);
        code.switch(next, successors.into_iter().map(|next| (next as u32, labels[next])), done);
    }

    /// Gives the lanes with which a warp enters a region, or jumps to `finished` if there are none.
    fn start_warp(&self, region: usize, warp: Val<'c>, frame: Val<'c>, finished: Label<'c>) -> Val<'c> {
        let code = self.runtime.code;
        self.runtime.set_field(field!(warp), warp);
        let is_whole = crate::code::constant_bits(self.threads).is_some_and(|threads| threads % LANES as u64 == 0);
        let left = code.sub(self.threads, code.mul(warp, code.u32(LANES as u32)));
        let all = code.u32(u32::MAX);
        let mut mask = if is_whole { all } else { code.not(code.integer(Binary::Shl, Type::B32, all, left)) };
        if let Some(offset) = self.alive {
            let alive = code.add_imm(frame, offset.into());
            if region != 0 {
                mask = code.load(mask.get_type(), alive, 4, false);
                code.expect(code.is(mask, IntPredicate::NE, 0), finished);
            }
            code.store(code.u32(0), alive, 4, false);
        }
        mask
    }
}
