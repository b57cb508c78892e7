//! Takes one warp through a region's blocks, as its schedule says.
//!
//! Each block has a variable for the lanes that wait at it. Values other than parameters need no variables and no
//! blending: a block runs once for all the lanes that will use them, and before any block that it dominates.

use cranelift_entity::{EntityRef, SecondaryMap};
use inkwell::IntPredicate;
use understudy_ir::simt::vectorised::{Departure, Region};
use understudy_ir::{BasicBlock, Edge, Function, Terminator, Type, Value};

use super::home::{Delivery, Home, deliver};
use super::{Emitter, solo};
use crate::code::{Code, Label, Val};
use crate::warp::Warp;

/// Emits what makes a warp's active lanes wait.
type Depart<'a, 'c> = &'a dyn Fn(&Warp<'_, 'c>, &Departure);

struct Walk<'a, 'c> {
    emitter: &'a Emitter<'a, 'c>,
    code: &'a Code<'c>,
    region: &'a Region,
    warp: Warp<'a, 'c>,
    frame: Val<'c>,
    finished: Label<'c>,
    depart: Depart<'a, 'c>,
    labels: Vec<Label<'c>>,
    /// For each block, the variable of the lanes that wait at it.
    waiting: Vec<Val<'c>>,
    homes: SecondaryMap<Value, Option<Home<'c>>>,
}

/// Emits the region for `warp`, whose inputs are defined, and ends at `finished`.
pub fn emit<'a, 'c>(
    emitter: &'a Emitter<'a, 'c>,
    region: &'a Region,
    warp: Warp<'a, 'c>,
    frame: Val<'c>,
    finished: Label<'c>,
    depart: Depart<'a, 'c>,
) {
    let (runtime, code, function) = (emitter.runtime, emitter.runtime.code, &region.function);
    let mut homes = SecondaryMap::new();
    // A block's variables start afresh in its nearest dominator that is in no other loops.
    let mut resets: SecondaryMap<BasicBlock, Vec<BasicBlock>> = SecondaryMap::new();
    for &block in &region.cfg.order[1..] {
        for &param in &function[block].params {
            homes[param] = Some(Home::of_parameter(runtime, emitter.frame, function.ty(param), region.classes[param]));
        }
        let mut dominators = std::iter::successors(region.cfg.dominator(block), |&above| region.cfg.dominator(above));
        resets[dominators.find(|&above| region.cfg.left_loop(above, block).is_none()).unwrap_or(Function::ENTRY)]
            .push(block);
    }
    let labels: Vec<Label> = function.blocks.keys().map(|_| code.label()).collect();
    let waiting: Vec<Val> = function.blocks.keys().map(|_| code.variable(code.int_type(Type::B32))).collect();
    code.store(warp.mask, waiting[0], 4, false);
    code.jump(labels[0]);

    let mut masks: SecondaryMap<BasicBlock, Option<Val>> = SecondaryMap::new();
    let mut walk = Walk { emitter, code, region, warp, frame, finished, depart, labels, waiting, homes };
    for &block in &region.cfg.order {
        code.at(walk.labels[block.index()]);
        let stretch = region.solo.iter().find(|stretch| stretch.contains(&block));
        if stretch.is_some_and(|stretch| stretch[0] != block) {
            code.unreachable();
            continue;
        }
        if block != Function::ENTRY {
            walk.warp.mask = walk.same_lanes(block).and_then(|other| masks[other]).unwrap_or_else(|| walk.guard(block));
            walk.take_parameters(block);
        }
        masks[block] = Some(walk.warp.mask);
        if let Some(stretch) = stretch {
            walk.solo(stretch);
            continue;
        }
        resets[block].iter().for_each(|&later| walk.reset(later));
        walk.warp.is_in_loop = region.cfg.innermost_loop(block).is_some();
        walk.warp.block(block, |_, _| {});
        walk.terminator(block);
    }
}

impl<'c> Walk<'_, 'c> {
    fn same_lanes(&self, block: BasicBlock) -> Option<BasicBlock> {
        self.region.schedule[block].same_lanes_as
    }

    fn lanes_at(&self, block: BasicBlock) -> Val<'c> {
        self.code.load(self.code.int_type(Type::B32), self.waiting[block.index()], 4, false)
    }

    /// Gives the lanes that wait at the block, and skips it if there are none.
    fn guard(&self, block: BasicBlock) -> Val<'c> {
        let mask = self.lanes_at(block);
        if self.region.schedule[block].guarded {
            let body = self.code.label();
            self.code.branch(self.code.is(mask, IntPredicate::NE, 0), body, self.next(block, &[]));
            self.code.at(body);
        }
        mask
    }

    fn home(&self, param: Value) -> &Home<'c> {
        self.homes[param].as_ref().expect("every parameter has a home")
    }

    fn take_parameters(&mut self, block: BasicBlock) {
        for &param in &self.region.function[block].params {
            self.warp.define(param, self.home(param).read(self.emitter.runtime, Some(self.frame)));
        }
    }

    fn reset(&self, block: BasicBlock) {
        self.code.store(self.code.u32(0), self.waiting[block.index()], 4, false);
        self.region.function[block].params.iter().for_each(|&param| self.home(param).clear(self.emitter.runtime));
    }

    fn next(&self, block: BasicBlock, targets: &[BasicBlock]) -> Label<'c> {
        let next = self.region.schedule.next(&self.region.cfg, block, targets);
        next.map_or(self.finished, |next| self.labels[next.index()])
    }

    fn terminator(&self, block: BasicBlock) {
        let (code, mask) = (self.code, self.warp.mask);
        let whole_edge = |edge: &Edge| {
            self.send(block, edge, mask, false);
            if self.region.cfg.is_backward(block, edge.block) {
                self.emitter.runtime.poll_cancel(self.emitter.runtime.leave);
            }
            code.jump(self.next(block, &[edge.block]));
        };
        match &self.region.function[block].terminator {
            Terminator::Jump(edge) => whole_edge(edge),
            Terminator::Branch(condition, [yes, no]) if self.region.schedule[block].diverges => {
                let taken = self.warp.lanes_where(*condition);
                self.send(block, yes, taken, false);
                self.send(block, no, code.xor(taken, mask), yes.block == no.block);
                code.jump(self.next(block, &[yes.block, no.block]));
            }
            Terminator::Branch(condition, edges) => {
                code.fork(self.warp.scalar(*condition), |side| whole_edge(&edges[side]))
            }
            Terminator::Trap(trap) => self.emitter.runtime.trap(*trap, mask),
            _ => {
                if let Some(departure) = self.emitter.plan.departure(self.region, block) {
                    self.leave(block, &departure);
                }
                code.jump(self.next(block, &[]));
            }
        }
    }

    /// Leaves `lanes` waiting at the edge's target. `follows` says that the same branch has just sent others there.
    fn send(&self, from: BasicBlock, edge: &Edge, lanes: Val<'c>, follows: bool) {
        let code = self.code;
        let joins = follows || self.region.schedule[from].pending.contains(&edge.block);
        let all = if joins { code.or(self.lanes_at(edge.block), lanes) } else { lanes };
        code.store(all, self.waiting[edge.block.index()], 4, false);
        let pairs = edge.args.iter().zip(&self.region.function[edge.block].params);
        let deliveries: Vec<Delivery> = pairs
            .map(|(&value, &param)| Delivery { home: self.home(param), value, only: joins.then_some(lanes) })
            .collect();
        if joins && !deliveries.is_empty() && self.region.cfg.left_loop(from, edge.block).is_some() {
            // In most rounds of a loop no lane leaves it.
            let (some, after) = (code.label(), code.label());
            code.branch(code.is(lanes, IntPredicate::NE, 0), some, after);
            code.at(some);
            deliver(&self.warp, self.frame, &deliveries);
            code.jump(after);
            code.at(after);
        } else {
            deliver(&self.warp, self.frame, &deliveries);
        }
    }

    /// Takes each lane through the blocks by itself, and goes on at the earliest block where lanes then wait.
    fn solo(&self, blocks: &[BasicBlock]) {
        let (code, region) = (self.code, self.region);
        let mut onward = region.schedule[blocks[0]].pending.clone();
        for exit in solo::emit(self.emitter, region, &self.warp, self.frame, blocks) {
            code.store(code.or(self.lanes_at(exit.block), exit.lanes), self.waiting[exit.block.index()], 4, false);
            for (&param, row) in region.function[exit.block].params.iter().zip(exit.rows) {
                self.home(param).take_row(self.emitter.runtime, row, exit.lanes);
            }
            onward.push(exit.block);
        }
        onward.sort_unstable_by_key(|&block| region.cfg.position[block]);
        onward.dedup();
        for block in onward {
            code.go_on_if(code.is(self.lanes_at(block), IntPredicate::EQ, 0), self.labels[block.index()]);
        }
        code.jump(self.finished);
    }

    /// Leaves the active lanes at a wait.
    fn leave(&self, block: BasicBlock, to: &Departure) {
        let (emitter, region) = (self.emitter, self.region);
        // Lanes that are still on their way out read the old values from the frame.
        let has_work = |&other: &BasicBlock| {
            region.function.uses(other).next().is_some() || region.function.successors(other).next().is_some()
        };
        let only = (region.is_parted || region.schedule[block].pending.iter().any(has_work)).then_some(self.warp.mask);
        let pairs = to.carried.iter().zip(&emitter.plan.regions[to.region].carried);
        let changed = pairs.filter(|&(&value, &carried)| !region.passes_on(value, carried));
        let deliveries: Vec<Delivery> =
            changed.map(|(&value, &carried)| Delivery { home: &emitter.homes[carried], value, only }).collect();
        // An operand may be in a home that is about to change.
        (self.depart)(&self.warp, to);
        deliver(&self.warp, self.frame, &deliveries);
    }
}
