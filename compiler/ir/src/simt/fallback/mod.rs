//! The SIMT fallback, which runs any kernel: each lane has a program counter, which is the number of a basic block.
//!
//! A value that crosses basic blocks has a spill slot in its warp's frame. Lanes may be at different basic blocks, so
//! each writes only its own lanes of a slot. A barrier or a warp collective is a basic block by itself, which the
//! scheduler executes.
//!
//! The plan depends on nothing but the function. The interpreter and the compiler process each make it and so agree,
//! which lets a running thread block move from one to the other.

mod print;
mod spill_slots;

use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;

use crate::analysis::{Cfg, polling_blocks};
use crate::passes::dead_code;
use crate::{BasicBlock, Builder, Function, Instruction, Op, Terminator, Value, abi};

pub struct FallbackPlan {
    /// A basic block's number is its program counter.
    pub function: Function,
    /// The spill slot of each value that crosses basic blocks: the offset of a lane vector in the warp's frame.
    pub spill_slots: SecondaryMap<Value, Option<u32>>,
    pub frame_bytes: u32,
    /// The basic blocks whose back edges must let other threads run.
    pub polling: EntitySet<BasicBlock>,
}

/// When lanes that all take an edge may go on without returning to the scheduler, if no other lanes are due first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DirectJump {
    Always,
    /// The edge leads to a warp collective, at which a full warp has nobody to wait for.
    WholeWarp,
    Never,
}

/// Whether the operation needs other threads: it is a barrier or a warp collective.
fn is_suspend_point(op: Op) -> bool {
    let effects = op.effects();
    effects.is_warp_collective() || effects.is_block_collective()
}

impl FallbackPlan {
    pub fn new(prepared: &Function) -> FallbackPlan {
        let mut function = prepared.clone();
        isolate_suspend_points(&mut function);
        rematerialise_launch_values(&mut function);
        let function = function.compacted(&Cfg::new(&function).order);
        let cfg = Cfg::new(&function);
        let (spill_slots, frame_bytes) = spill_slots::assign(&function, &cfg, is_suspend_point);
        FallbackPlan { polling: polling_blocks(&function, &cfg), function, spill_slots, frame_bytes }
    }

    /// The barrier or warp collective that `block` consists of, if it is one that the scheduler executes.
    pub fn suspend_point(&self, block: BasicBlock) -> Option<&Instruction> {
        self.function.instructions(block).next().filter(|inst| is_suspend_point(inst.op))
    }

    /// The program counter of lanes that go to `block`.
    pub fn pc(&self, block: BasicBlock) -> u32 {
        let data = &self.function[block];
        if data.insts.is_empty() && data.terminator == Terminator::Exit { abi::EXITED } else { block.index() as u32 }
    }

    /// Whether the edge can be taken without the scheduler.
    pub fn direct_jump(&self, from: BasicBlock, to: BasicBlock) -> DirectJump {
        let polls = to <= from && self.polling.contains(from);
        if polls || self.pc(to) == abi::EXITED {
            return DirectJump::Never;
        }
        match self.suspend_point(to) {
            None => DirectJump::Always,
            Some(inst) if inst.op.is_collective() => DirectJump::WholeWarp,
            Some(_) => DirectJump::Never,
        }
    }
}

/// Gives each suspend point a basic block of its own, without parameters.
fn isolate_suspend_points(function: &mut Function) {
    for (block, _) in function.split_after(is_suspend_point) {
        let data = &function[block];
        if data.insts.len() > 1 || !data.params.is_empty() || block == Function::ENTRY {
            function.split_block(block, data.insts.len() - 1);
        }
    }
}

/// Reads parameters and special registers again in each basic block that needs them, which is cheaper than a spill.
fn rematerialise_launch_values(function: &mut Function) {
    for block in function.order() {
        if function.instructions(block).any(|inst| is_suspend_point(inst.op)) {
            continue;
        }
        let mut launch_values: Vec<(Value, Op)> = Vec::new();
        for value in function.uses(block) {
            if let Some(inst) = function.producer(value)
                && inst.op.is_pure()
                && inst.args.is_empty()
            {
                launch_values.push((value, inst.op));
            }
        }
        let body = std::mem::take(&mut function[block].insts);
        let mut builder = Builder::new(function, block);
        let mut copies = FxHashMap::default();
        for (value, op) in launch_values {
            copies.entry(value).or_insert_with(|| builder.value(op, &[], builder.ty(value)));
        }
        function[block].insts.extend(body);
        function.map_uses(block, |value| copies.get(&value).copied().unwrap_or(value));
    }
    dead_code::run(function);
}
