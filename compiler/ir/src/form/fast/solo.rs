//! Chooses the loops that are better run one lane at a time.
//!
//! When each thread walks a range of its own, such as a row of a sparse matrix, every vector access is a gather and the
//! longest range keeps the whole warp. Scalar code reads each range in order and stops when it ends.

use super::{Class, Region};
use crate::{Binary, Block, Instruction, Op, Order, Space, Type, Value};
use cranelift_entity::EntitySet;

/// Rough cycles for a warp of which half the lanes are still in the loop, as vectors and lane by lane.
const SCATTERED_ACCESS: [u32; 2] = [70, 16];
const OTHER_ACCESS: [u32; 2] = [8, 16];
const VARYING_OPERATION: [u32; 2] = [2, 6];
const SCALAR_OPERATION: [u32; 2] = [0, 6];
const DIVERGENT_BRANCH: [u32; 2] = [8, 40];

impl Region {
    /// The headers of those loops. None is inside another.
    pub(super) fn solo_loops(&self) -> Vec<Block> {
        let loaded = self.derived(|inst| matches!(inst.op, Op::Load(_)), Vec::new());
        let headers = || self.flow.order.iter().copied().filter(|&block| self.flow.is_header(block));
        let cursors = headers().flat_map(|header| self.cursors(header)).filter(|&cursor| loaded.contains(cursor));
        let cursors: Vec<Value> = cursors.collect();
        let mut chosen: Vec<Block> = Vec::new();
        if cursors.is_empty() {
            return chosen;
        }
        let scattered = self.derived(|_| false, cursors.clone());
        for header in headers() {
            let walks = self.function[header].params.iter().any(|param| cursors.contains(param));
            let is_free = !chosen.iter().any(|&outer| self.flow.in_loop(header, outer));
            if walks && is_free && self.may_go_solo(header) && self.gains(header, &scattered) {
                chosen.push(header);
            }
        }
        chosen
    }

    /// The varying values that come from `from`, or from the results of the instructions that `starts` picks.
    fn derived(&self, starts: impl Fn(&Instruction) -> bool, from: Vec<Value>) -> EntitySet<Value> {
        let (function, mut derived) = (&self.function, EntitySet::new());
        derived.extend(from);
        let varies = |value: &&Value| self.classes[**value] == Class::Varying;
        for &block in &self.flow.order {
            for inst in function.instructions(block) {
                if starts(inst) || inst.args.iter().any(|&arg| derived.contains(arg)) {
                    derived.extend(inst.results.iter().filter(varies).copied());
                }
            }
            for edge in function[block].terminator.edges() {
                for (&arg, &param) in edge.args.iter().zip(&function[edge.block].params) {
                    derived.extend(derived.contains(arg).then_some(param));
                }
            }
        }
        derived
    }

    /// The loop's varying indices and pointers that advance by a few elements in each round.
    fn cursors(&self, header: Block) -> Vec<Value> {
        let function = &self.function;
        let latches = self.flow.predecessors[header].iter().filter(|&&from| self.flow.is_backward(from, header));
        let edges = latches.flat_map(|&latch| function[latch].terminator.edges());
        let is_cursor = |&(&next, &param): &(&Value, &Value)| {
            let ty = function.ty(param);
            let sum = function.producer(next).filter(|sum| sum.op == Op::Binary(Binary::Add) && sum.args[0] == param);
            let step = sum.and_then(|sum| function.as_constant(sum.args[1])).map(|step| ty.signed(step).unsigned_abs());
            self.classes[param] == Class::Varying
                && step.is_some_and(|step| step <= if ty == Type::B64 { 64 } else { 8 })
        };
        edges.flat_map(|edge| edge.args.iter().zip(&function[header].params)).filter(is_cursor).map(|p| *p.1).collect()
    }

    /// Whether lanes leave the loop at different times, and nothing in it needs them together.
    fn may_go_solo(&self, header: Block) -> bool {
        let (function, blocks) = (&self.function, self.flow.loop_blocks(header));
        let is_private = |inst: &Instruction| match inst.op {
            Op::Load(access) | Op::Store(access) => access.order == Order::Weak && access.space != Space::Local,
            Op::Atomic(_, access) => access.space != Space::Local,
            op => op.is_pure(),
        };
        let exits = || self.flow.exits(function, header);
        blocks.iter().all(|&block| function.instructions(block).all(is_private))
            && exits().any(|exit| self.schedule[exit].merges)
            && exits().flat_map(|exit| &function[exit].params).all(|&param| self.classes[param] == Class::Varying)
    }

    fn gains(&self, header: Block, scattered: &EntitySet<Value>) -> bool {
        let cost = |inst: &Instruction| match inst.op.access() {
            Some(_) if scattered.contains(inst.args[0]) => SCATTERED_ACCESS,
            Some(_) => OTHER_ACCESS,
            None if self.classes[inst.results[0]] == Class::Varying => VARYING_OPERATION,
            None => SCALAR_OPERATION,
        };
        let costs = self.flow.loop_blocks(header).iter().flat_map(|&block| {
            let branch = self.schedule[block].diverges.then_some(DIVERGENT_BRANCH);
            self.function.instructions(block).map(cost).chain(branch)
        });
        let [together, alone] = costs.fold([0, 0], |sums, cost| [sums[0] + cost[0], sums[1] + cost[1]]);
        alone < together
    }
}
