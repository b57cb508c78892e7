//! The general form, which runs any kernel: numbered blocks, and a frame for the values that cross between them.
//!
//! Lanes may be at different blocks, so a block writes only its own lanes of the frame. An operation that waits for
//! other threads is a block by itself, which the scheduler executes. The plan depends on nothing but the function: the
//! interpreter and the compiler process each make it, and agree.

use crate::analysis::{Cfg, live_in, polling_blocks};
use crate::{BasicBlock, Builder, Function, Instruction, Op, Terminator, Type, Value, abi};
use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

pub struct FallbackPlan {
    /// A block's number is its program counter.
    pub function: Function,
    /// The offset in a warp's frame of the row of each value that crosses blocks.
    pub slots: SecondaryMap<Value, Option<u32>>,
    pub frame_bytes: u32,
    /// The blocks whose backward edges must let other threads run.
    pub polling: EntitySet<BasicBlock>,
}

/// When lanes that all take an edge may go on without the scheduler, if no other lanes are due first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Onward {
    Always,
    /// It leads to an operation among lanes, and a whole warp has nobody to wait for.
    WholeWarp,
    Never,
}

fn waits(op: Op) -> bool {
    op.is_collective() || matches!(op, Op::Barrier(_))
}

impl FallbackPlan {
    pub fn new(prepared: &Function) -> FallbackPlan {
        let mut function = prepared.clone();
        isolate_waits(&mut function);
        repeat_cheap_values(&mut function);
        let function = function.compacted(&Cfg::new(&function).order);
        let cfg = Cfg::new(&function);
        let (slots, frame_bytes) = assign_slots(&function, &cfg);
        FallbackPlan { polling: polling_blocks(&function, &cfg), function, slots, frame_bytes }
    }

    /// The instruction of a block that is the scheduler's to execute.
    pub fn wait(&self, block: BasicBlock) -> Option<&Instruction> {
        self.function.instructions(block).next().filter(|inst| waits(inst.op))
    }

    /// The program counter of lanes that go to `block`.
    pub fn pc(&self, block: BasicBlock) -> u32 {
        let data = &self.function[block];
        if data.insts.is_empty() && data.terminator == Terminator::Exit { abi::EXITED } else { block.index() as u32 }
    }

    pub fn onward(&self, from: BasicBlock, to: BasicBlock) -> Onward {
        match self.wait(to) {
            _ if self.pc(to) == abi::EXITED || (to <= from && self.polling.contains(from)) => Onward::Never,
            None => Onward::Always,
            Some(wait) if wait.op.is_collective() => Onward::WholeWarp,
            Some(_) => Onward::Never,
        }
    }
}

impl std::fmt::Display for FallbackPlan {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        writeln!(out, "SIMT fallback: {} bytes of spill slots for each warp\n\n{}", self.frame_bytes, self.function)
    }
}

fn isolate_waits(function: &mut Function) {
    for (block, _) in function.split_after(waits) {
        let data = &function[block];
        if data.insts.len() > 1 || !data.params.is_empty() || block == Function::ENTRY {
            function.split_block(block, data.insts.len() - 1);
        }
    }
}

/// Reads parameters and special registers again in each block that needs them, which is cheaper than a slot.
fn repeat_cheap_values(function: &mut Function) {
    for block in function.order() {
        if function.instructions(block).any(|inst| waits(inst.op)) {
            continue;
        }
        let cheap =
            |value: Value| Some((value, function.producer(value).filter(|i| i.op.is_pure() && i.args.is_empty())?.op));
        let wanted: Vec<(Value, Op)> = function.uses(block).filter_map(cheap).collect();
        let rest = std::mem::take(&mut function[block].insts);
        let mut builder = Builder::new(function, block);
        let mut copies = FxHashMap::default();
        for (value, op) in wanted {
            copies.entry(value).or_insert_with(|| builder.value(op, &[], builder.ty(value)));
        }
        function[block].insts.extend(rest);
        function.map_uses(block, |value| copies.get(&value).copied().unwrap_or(value));
    }
    crate::passes::dead_code::run(function);
}

/// Values share a row if no thread needs both at once.
fn assign_slots(function: &Function, cfg: &Cfg) -> (SecondaryMap<Value, Option<u32>>, u32) {
    let live = live_in(function, cfg);
    let mut crosses = EntitySet::new();
    for &block in &cfg.order {
        let waited_for = function.instructions(block).filter(|inst| waits(inst.op)).flat_map(|inst| &inst.results);
        crosses.extend(live[block].iter().chain(&function[block].params).chain(waited_for).copied());
    }

    let mut rows: SecondaryMap<Value, Option<u32>> = SecondaryMap::new();
    // For each row of each type, the last block in which it was taken.
    let mut taken: [Vec<Option<BasicBlock>>; Type::ALL.len()] = Default::default();
    for &block in &cfg.order {
        for &value in &live[block] {
            let row = rows[value].expect("a definition comes before its uses");
            taken[function.ty(value) as usize][row as usize] = Some(block);
        }
        let mut first_free = [0; Type::ALL.len()];
        for value in function.definitions(block).filter(|&value| crosses.contains(value)) {
            let (taken, row) = (&mut taken[function.ty(value) as usize], &mut first_free[function.ty(value) as usize]);
            while taken.get(*row) == Some(&Some(block)) {
                *row += 1;
            }
            taken.resize(taken.len().max(*row + 1), None);
            taken[*row] = Some(block);
            rows[value] = Some(*row as u32);
        }
    }

    let mut starts = [0; Type::ALL.len()];
    let mut bytes = 0;
    for &ty in Type::ALL.iter().rev() {
        starts[ty as usize] = bytes;
        bytes += taken[ty as usize].len() as u32 * abi::lane_vector_bytes(ty);
    }
    for (value, row) in rows.iter_mut() {
        *row = row.map(|row| starts[function.ty(value) as usize] + row * abi::lane_vector_bytes(function.ty(value)));
    }
    (rows, bytes.next_multiple_of(64))
}
