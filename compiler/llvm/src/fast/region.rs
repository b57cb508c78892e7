//! Takes one warp through a region's blocks, as its schedule says.
//!
//! Each block has a variable for the lanes that wait at it. Values other than parameters need no variables and no
//! blending: a block runs once for all the lanes that will use them, and before any block that it dominates.

use cranelift_entity::{EntityRef, SecondaryMap};
use inkwell::IntPredicate;
use understudy_ir::form::fast::Region;
use understudy_ir::{Block, Edge, Function, Terminator, Type, Value};

use super::Emitter;
use super::home::{Delivery, Home, deliver};
use crate::code::{Code, Label, Val};
use crate::warp::Warp;

struct Walk<'a, 'c> {
    emitter: &'a Emitter<'a, 'c>,
    code: &'a Code<'c>,
    region: &'a Region,
    warp: Warp<'a, 'c>,
    frame: Val<'c>,
    finished: Label<'c>,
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
) {
    let (runtime, code, function) = (emitter.runtime, emitter.runtime.code, &region.function);
    let mut homes = SecondaryMap::new();
    // A block's variables start afresh in its nearest dominator that is in no other loops.
    let mut resets: SecondaryMap<Block, Vec<Block>> = SecondaryMap::new();
    for &block in &region.flow.order[1..] {
        for &param in &function[block].params {
            homes[param] = Some(Home::of_parameter(runtime, &emitter.frame, function.ty(param), region.classes[param]));
        }
        let mut dominators = std::iter::successors(region.flow.dominator(block), |&above| region.flow.dominator(above));
        resets[dominators.find(|&above| region.flow.left_loop(above, block).is_none()).unwrap_or(Function::ENTRY)]
            .push(block);
    }
    let labels: Vec<Label> = function.blocks.keys().map(|_| code.label()).collect();
    let waiting: Vec<Val> = function.blocks.keys().map(|_| code.variable(code.int_type(Type::B32))).collect();
    code.store(warp.mask, waiting[0], 4, false);
    code.jump(labels[0]);

    let mut masks: SecondaryMap<Block, Option<Val>> = SecondaryMap::new();
    let mut walk = Walk { emitter, code, region, warp, frame, finished, labels, waiting, homes };
    for &block in &region.flow.order {
        code.at(walk.labels[block.index()]);
        if block != Function::ENTRY {
            walk.warp.mask = walk.same_lanes(block).and_then(|other| masks[other]).unwrap_or_else(|| walk.guard(block));
            walk.take_parameters(block);
        }
        masks[block] = Some(walk.warp.mask);
        resets[block].iter().for_each(|&later| walk.reset(later));
        walk.warp.block(block, |_, _| {});
        walk.terminator(block);
    }
}

impl<'c> Walk<'_, 'c> {
    fn same_lanes(&self, block: Block) -> Option<Block> {
        self.region.schedule[block].same_lanes_as
    }

    fn lanes_at(&self, block: Block) -> Val<'c> {
        self.code.load(self.code.int_type(Type::B32), self.waiting[block.index()], 4, false)
    }

    /// Gives the lanes that wait at the block, and skips it if there are none.
    fn guard(&self, block: Block) -> Val<'c> {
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

    fn take_parameters(&mut self, block: Block) {
        for &param in &self.region.function[block].params {
            self.warp.define(param, self.home(param).read(self.emitter.runtime, Some(self.frame)));
        }
    }

    fn reset(&self, block: Block) {
        self.code.store(self.code.u32(0), self.waiting[block.index()], 4, false);
        self.region.function[block].params.iter().for_each(|&param| self.home(param).clear(self.emitter.runtime));
    }

    fn next(&self, block: Block, targets: &[Block]) -> Label<'c> {
        let next = self.region.schedule.next(&self.region.flow, block, targets);
        next.map_or(self.finished, |next| self.labels[next.index()])
    }

    fn terminator(&self, block: Block) {
        let (code, mask) = (self.code, self.warp.mask);
        let whole_edge = |edge: &Edge| {
            self.send(block, edge, mask, false);
            if self.region.flow.is_backward(block, edge.block) {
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
                let sides = [code.label(), code.label()];
                code.branch(self.warp.scalar(*condition), sides[0], sides[1]);
                for (side, edge) in sides.into_iter().zip(edges) {
                    code.at(side);
                    whole_edge(edge);
                }
            }
            Terminator::Trap(trap) => self.emitter.runtime.trap(*trap, mask),
            _ => {
                if let Some((next, args)) = self.region.barrier(block) {
                    self.arrive(block, next, args);
                }
                code.jump(self.next(block, &[]));
            }
        }
    }

    /// Leaves `lanes` waiting at the edge's target. `follows` says that the same branch has just sent others there.
    fn send(&self, from: Block, edge: &Edge, lanes: Val<'c>, follows: bool) {
        let code = self.code;
        let joins = follows || self.region.schedule[from].pending.contains(&edge.block);
        let all = if joins { code.or(self.lanes_at(edge.block), lanes) } else { lanes };
        code.store(all, self.waiting[edge.block.index()], 4, false);
        let pairs = edge.args.iter().zip(&self.region.function[edge.block].params);
        let deliveries: Vec<Delivery> = pairs
            .map(|(&value, &param)| Delivery { home: self.home(param), value, only: joins.then_some(lanes) })
            .collect();
        if joins && !deliveries.is_empty() && self.region.flow.left_loop(from, edge.block).is_some() {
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

    /// Leaves the warp at the barrier before region `next`.
    fn arrive(&self, block: Block, next: usize, args: &[Value]) {
        let (emitter, code, region) = (self.emitter, self.code, self.region);
        // Lanes that are still on their way out read the old values from the frame.
        let has_work = |&other: &Block| {
            region.function.uses(other).next().is_some() || region.function.successors(other).next().is_some()
        };
        let only = region.schedule[block].pending.iter().any(has_work).then_some(self.warp.mask);
        let is_unchanged = |value, carried| {
            region.function.params().iter().zip(&region.carried).any(|pair| pair == (&value, &carried))
        };
        let changed =
            args.iter().zip(&emitter.plan.regions[next].carried).filter(|&(&value, &to)| !is_unchanged(value, to));
        let deliveries: Vec<Delivery> =
            changed.map(|(&value, &to)| Delivery { home: &emitter.homes[to], value, only }).collect();
        deliver(&self.warp, self.frame, &deliveries);
        code.store(code.u32(next as u32), emitter.next_region, 4, false);
        if let Some(offset) = emitter.alive {
            code.store(self.warp.mask, code.add_imm(self.frame, offset.into()), 4, false);
        }
    }
}
