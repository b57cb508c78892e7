//! Chooses the loops that are better run one lane at a time.
//!
//! When each thread walks a range of its own, such as a row of a sparse matrix, every vector access is a gather and the
//! longest range keeps the whole warp. Scalar code reads each range in order and stops when it ends.

use super::{Class, Region};
use crate::{BasicBlock, Binary, Instruction, Op, Order, Space, Type, Value};
use cranelift_entity::EntitySet;

/// Rough cycles for a warp of which half the lanes are still in the loop, as vectors and lane by lane.
const SCATTERED_ACCESS: [u32; 2] = [70, 16];
const OTHER_ACCESS: [u32; 2] = [8, 16];
const VARYING_OPERATION: [u32; 2] = [2, 6];
const SCALAR_OPERATION: [u32; 2] = [0, 6];
const DIVERGENT_BRANCH: [u32; 2] = [8, 40];

/// The most instructions outside loops that may go with them.
const MAX_BETWEEN_LOOPS: usize = 48;

impl Region {
    /// The blocks of those loops. Loops that follow each other go together, as the two halves of an unrolled one do.
    pub(super) fn solo_stretches(&self) -> Vec<Vec<BasicBlock>> {
        let (loops, mut stretches) = (self.solo_loops(), Vec::<Vec<BasicBlock>>::new());
        for &header in &loops {
            if stretches.last().is_some_and(|last| last.contains(&header)) {
                continue;
            }
            let both = stretches.last().and_then(|last| self.around(last[0], header, &loops));
            let is_free = |both: &&[BasicBlock]| stretches.iter().rev().skip(1).all(|other| !both.contains(&other[0]));
            match both.filter(is_free) {
                Some(both) => *stretches.last_mut().expect("it was joined") = both.to_vec(),
                None => stretches.push(self.cfg.loop_blocks(header).to_vec()),
            }
        }
        stretches
    }

    /// All that the two blocks' common dominator dominates, if that is little more than some of `loops`.
    fn around(&self, first: BasicBlock, second: BasicBlock, loops: &[BasicBlock]) -> Option<&[BasicBlock]> {
        let cfg = &self.cfg;
        let mut dominators = std::iter::successors(Some(first), |&block| cfg.dominator(block));
        let start = dominators.find(|&block| cfg.dominates(block, second))?;
        let outer = cfg.loops(start).find(|header| !loops.contains(header));
        let rest = &cfg.order[cfg.position[start] as usize..];
        let belongs =
            |&&block: &&BasicBlock| cfg.dominates(start, block) && outer.is_none_or(|o| cfg.in_loop(block, o));
        let blocks = &rest[..rest.iter().take_while(belongs).count()];
        let is_chosen = |block: BasicBlock| cfg.loops(block).any(|header| loops.contains(&header));
        let others = || blocks.iter().copied().filter(|&block| !is_chosen(block));
        let is_little = others().map(|block| self.function[block].insts.len()).sum::<usize>() <= MAX_BETWEEN_LOOPS;
        let is_closed = others().all(|block| !cfg.is_header(block)) && (!is_chosen(start) || loops.contains(&start));
        (is_little && is_closed && blocks.contains(&second) && self.may_go_solo(blocks)).then_some(blocks)
    }

    /// The other blocks that a stretch leads to, each once.
    pub fn exits(&self, blocks: &[BasicBlock]) -> Vec<BasicBlock> {
        let mut exits: Vec<BasicBlock> = blocks.iter().flat_map(|&block| self.function.successors(block)).collect();
        let inside = self.cfg.position[blocks[0]]..=self.cfg.position[blocks[blocks.len() - 1]];
        exits.retain(|&exit| !inside.contains(&self.cfg.position[exit]));
        exits.sort_unstable();
        exits.dedup();
        exits
    }

    /// The headers of the loops that gain from it. None is inside another.
    fn solo_loops(&self) -> Vec<BasicBlock> {
        let loaded = self.derived(|inst| matches!(inst.op, Op::Load(_)), Vec::new());
        let headers = || self.cfg.order.iter().copied().filter(|&block| self.cfg.is_header(block));
        let cursors = headers().flat_map(|header| self.cursors(header)).filter(|&cursor| loaded.contains(cursor));
        let cursors: Vec<Value> = cursors.collect();
        let mut chosen: Vec<BasicBlock> = Vec::new();
        if cursors.is_empty() {
            return chosen;
        }
        let scattered = self.derived(|_| false, cursors.clone());
        for header in headers() {
            let walks = self.function.definitions(header).any(|value| cursors.contains(&value));
            let is_free = !chosen.iter().any(|&outer| self.cfg.in_loop(header, outer));
            let blocks = self.cfg.loop_blocks(header);
            let ends_apart = || self.exits(blocks).iter().any(|&exit| self.schedule[exit].merges);
            if walks && is_free && ends_apart() && self.may_go_solo(blocks) && self.gains(header, &scattered) {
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
        for &block in &self.cfg.order {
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
    fn cursors(&self, header: BasicBlock) -> Vec<Value> {
        let function = &self.function;
        let latches = self.cfg.predecessors[header].iter().filter(|&&from| self.cfg.is_backward(from, header));
        let edges = latches.flat_map(|&latch| function[latch].terminator.edges());
        let creeps = |&(&next, &param): &(&Value, &Value)| {
            let ty = function.ty(param);
            let sum = function.producer(next).filter(|sum| sum.op == Op::Binary(Binary::Add) && sum.args[0] == param);
            let step = sum.and_then(|sum| function.as_constant(sum.args[1])).map(|step| ty.signed(step).unsigned_abs());
            step.is_some_and(|step| step <= if ty == Type::B64 { 64 } else { 8 })
        };
        let pairs = edges.flat_map(|edge| edge.args.iter().zip(&function[header].params));
        let mut cursors: Vec<Value> = pairs.filter(creeps).map(|pair| *pair.1).collect();
        let is_based = |inst: &&Instruction| {
            inst.op == Op::Binary(Binary::Add)
                && inst.args.iter().any(|a| self.classes[*a].is_uniform() && cursors.contains(a))
        };
        let based: Vec<Value> = function.instructions(header).filter(is_based).map(|inst| inst.results[0]).collect();
        cursors.extend(based);
        cursors.retain(|&cursor| self.classes[cursor] == Class::Varying);
        cursors
    }

    /// Whether nothing in the blocks needs lanes together, and what follows expects them to differ.
    fn may_go_solo(&self, blocks: &[BasicBlock]) -> bool {
        let function = &self.function;
        let is_private = |inst: &Instruction| match inst.op {
            Op::Load(access) | Op::Store(access) => access.order == Order::Weak && access.space != Space::Local,
            Op::Atomic(_, access) => access.space != Space::Local,
            op => op.is_pure(),
        };
        let is_fit = |&exit: &BasicBlock| {
            !self.cfg.is_backward(blocks[0], exit)
                && function[exit].params.iter().all(|&p| self.classes[p] == Class::Varying)
        };
        blocks.iter().all(|&block| self.wait_at(block).is_none() && function.instructions(block).all(is_private))
            && self.exits(blocks).iter().all(is_fit)
    }

    fn gains(&self, header: BasicBlock, scattered: &EntitySet<Value>) -> bool {
        let cost = |inst: &Instruction| match inst.op.access() {
            Some(_) if scattered.contains(inst.args[0]) => SCATTERED_ACCESS,
            Some(_) => OTHER_ACCESS,
            None if self.classes[inst.results[0]] == Class::Varying => VARYING_OPERATION,
            None => SCALAR_OPERATION,
        };
        let costs = self.cfg.loop_blocks(header).iter().flat_map(|&block| {
            let branch = self.schedule[block].diverges.then_some(DIVERGENT_BRANCH);
            self.function.instructions(block).map(cost).chain(branch)
        });
        let [together, alone] = costs.fold([0, 0], |sums, cost| [sums[0] + cost[0], sums[1] + cost[1]]);
        alone < together
    }
}
