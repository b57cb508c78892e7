//! Emits scalarised loops: a range of basic blocks that runs as scalar code, for one lane after another.
//!
//! To a warp of one lane every value is uniform, so the ordinary emitter serves. What the range reads from outside, and
//! what it passes on, goes through lane vectors in the frame.

use std::collections::{HashMap, HashSet};

use understudy_ir::simt::vectorised::Region;
use understudy_ir::{BasicBlock, Edge, Function, Terminator, Value};

use super::frame::FrameLayout;
use crate::builder::{Label, LlvmBuilder, Val};
use crate::warp::{ValueRepr, WarpEmitter};

/// The lanes that have left the range for one basic block.
pub struct ScalarisedExit<'c> {
    pub block: BasicBlock,
    pub mask: Val<'c>,
    /// For each of its parameters, the address of the lane vector in which they left their argument.
    pub arguments: Vec<Val<'c>>,
}

/// The same while lanes are still arriving.
struct ExitCollector<'c> {
    block: BasicBlock,
    mask_variable: Val<'c>,
    arguments: Vec<Val<'c>>,
}

struct ScalarEmitter<'a, 'c> {
    llvm: &'a LlvmBuilder<'c>,
    region: &'a Region,
    labels: HashMap<BasicBlock, Label<'c>>,
    /// The variable of each parameter within the range.
    variables: HashMap<Value, Val<'c>>,
    exits: Vec<ExitCollector<'c>>,
}

/// The parameters of the range's first basic block must be defined in `warp`.
pub fn emit<'c>(
    layout: &FrameLayout<'c>,
    region: &Region,
    warp: &WarpEmitter<'_, 'c>,
    frame: Val<'c>,
    range: &[BasicBlock],
) -> Vec<ScalarisedExit<'c>> {
    let runtime = warp.runtime;
    let llvm = runtime.llvm;
    let function = &region.function;
    let new_lane_vector = |value: Value| llvm.add_imm(frame, layout.reserve_lane_vector(function.ty(value)).into());

    // Each input, with the address to which it was spilled unless it is uniform.
    let mut inputs = Vec::new();
    for value in live_ins(function, range) {
        let spilled = (!region.uniformity[value].is_uniform()).then(|| new_lane_vector(value));
        if let Some(address) = spilled {
            runtime.store_lane_vector(function.ty(value), warp.lane_vector(value), address);
        }
        inputs.push((value, spilled));
    }
    let new_collector = |block: BasicBlock| {
        let mask_variable = llvm.word_variable();
        llvm.store_word(llvm.u32(0), mask_variable);
        let arguments = function[block].params.iter().copied().map(new_lane_vector).collect();
        ExitCollector { block, mask_variable, arguments }
    };
    let params = range.iter().flat_map(|&block| &function[block].params);
    let emitter = ScalarEmitter {
        llvm,
        region,
        labels: range.iter().map(|&block| (block, llvm.new_label())).collect(),
        variables: params.map(|&param| (param, llvm.variable(llvm.int_type(function.ty(param))))).collect(),
        exits: region.exit_blocks(range).into_iter().map(new_collector).collect(),
    };

    llvm.for_each_lane(warp.mask, |lane| {
        let mut thread = warp.single_lane(lane);
        let next_lane = llvm.new_label();
        for &(value, spilled) in &inputs {
            let scalar = match spilled {
                Some(address) => runtime.load_lane(function.ty(value), address, lane),
                None => warp.scalar(value),
            };
            match emitter.variables.get(&value) {
                Some(&variable) => llvm.store_scalar(scalar, variable),
                None => thread.define(value, ValueRepr::uniform(llvm, scalar)),
            }
        }
        llvm.jump(emitter.labels[&range[0]]);
        for &block in range {
            emitter.block(&mut thread, block, lane, next_lane);
        }
        llvm.position_at(next_lane);
    });

    let finish = |ExitCollector { block, mask_variable, arguments }| ScalarisedExit {
        block,
        mask: llvm.load_word(mask_variable),
        arguments,
    };
    emitter.exits.into_iter().map(finish).collect()
}

/// The values from outside that the range reads, and then the parameters of its first basic block.
fn live_ins(function: &Function, range: &[BasicBlock]) -> Vec<Value> {
    let defined: HashSet<Value> = range.iter().flat_map(|&block| function.definitions(block)).collect();
    let mut inputs: Vec<Value> = range.iter().flat_map(|&block| function.uses(block)).collect();
    inputs.retain(|&value| !defined.contains(&value) && function.as_constant(value).is_none());
    inputs.sort_unstable();
    inputs.dedup();
    inputs.extend(&function[range[0]].params);
    inputs
}

impl<'c> ScalarEmitter<'_, 'c> {
    fn block(&self, thread: &mut WarpEmitter<'_, 'c>, block: BasicBlock, lane: Val<'c>, next_lane: Label<'c>) {
        let llvm = self.llvm;
        let function = &self.region.function;
        llvm.position_at(self.labels[&block]);
        for &param in &function[block].params {
            let scalar = llvm.load_scalar(function.ty(param), self.variables[&param]);
            thread.define(param, ValueRepr::uniform(llvm, scalar));
        }
        thread.emit_block(block);

        let follow = |edge: &Edge| match self.exits.iter().find(|exit| exit.block == edge.block) {
            Some(exit) => {
                self.leave_range(thread, edge, exit, lane);
                llvm.jump(next_lane);
            }
            None => self.jump_within_range(thread, block, edge),
        };
        match &function[block].terminator {
            Terminator::Branch(condition, edges) => llvm.branch_edges(thread.scalar(*condition), edges, follow),
            Terminator::Jump(edge) => follow(edge),
            Terminator::Trap(trap) => thread.runtime.trap(*trap, thread.mask),
            _ => llvm.jump(next_lane),
        }
    }

    fn jump_within_range(&self, thread: &WarpEmitter<'_, 'c>, from: BasicBlock, edge: &Edge) {
        for (&arg, param) in edge.args.iter().zip(&self.region.function[edge.block].params) {
            self.llvm.store_scalar(thread.scalar(arg), self.variables[param]);
        }
        if self.region.cfg.is_backward(from, edge.block) {
            thread.runtime.return_if_cancelled();
        }
        self.llvm.jump(self.labels[&edge.block]);
    }

    fn leave_range(&self, thread: &WarpEmitter<'_, 'c>, edge: &Edge, exit: &ExitCollector<'c>, lane: Val<'c>) {
        let llvm = self.llvm;
        for (&arg, &lane_vector) in edge.args.iter().zip(&exit.arguments) {
            thread.runtime.store_lane(self.region.function.ty(arg), thread.scalar(arg), lane_vector, lane);
        }
        let so_far = llvm.load_word(exit.mask_variable);
        llvm.store_word(llvm.or(so_far, thread.mask), exit.mask_variable);
    }
}
