//! Runs a stretch of blocks for one lane after another, as scalar code.
//!
//! To a warp of one lane every value is uniform, so the ordinary emitter serves. What the stretch reads from outside, and
//! what it leaves, goes through rows of the frame.

use std::collections::{HashMap, HashSet};

use understudy_ir::simt::vectorised::Region;
use understudy_ir::{BasicBlock, Edge, Function, Terminator, Type, Value};

use super::Emitter;
use crate::code::{Code, Label, Val};
use crate::warp::{Held, Linear, Warp};

/// The lanes that left for one block, and the rows of its parameters.
pub struct Exit<'c> {
    pub block: BasicBlock,
    pub lanes: Val<'c>,
    pub rows: Vec<Val<'c>>,
}

struct Solo<'a, 'c> {
    code: &'a Code<'c>,
    function: &'a Function,
    /// The labels of the blocks.
    labels: HashMap<BasicBlock, Label<'c>>,
    /// The variables of their parameters.
    variables: HashMap<Value, Val<'c>>,
    /// Here `lanes` is the variable that collects them.
    exits: Vec<Exit<'c>>,
}

/// The first block's parameters must be defined in `warp`.
pub fn emit<'c>(
    emitter: &Emitter<'_, 'c>,
    region: &Region,
    warp: &Warp<'_, 'c>,
    frame: Val<'c>,
    blocks: &[BasicBlock],
) -> Vec<Exit<'c>> {
    let (runtime, code, function) = (emitter.runtime, emitter.runtime.code, &region.function);
    let new_row = |value: Value| code.add_imm(frame, emitter.frame.reserve_row(function.ty(value)).into());
    let hold = |&value: &Value| match region.classes[value].is_uniform() {
        true => (value, Held::Linear(warp.linear(value))),
        false => {
            let row = new_row(value);
            runtime.store_row(function.ty(value), warp.row(value), row, None);
            (value, Held::Row(row))
        }
    };
    let inputs: Vec<(Value, Held)> = inputs(function, blocks).iter().map(hold).collect();
    let exit = |block: BasicBlock| {
        let lanes = code.variable(code.int_type(Type::B32));
        code.store(code.u32(0), lanes, 4, false);
        Exit { block, lanes, rows: function[block].params.iter().copied().map(new_row).collect() }
    };
    let params = blocks.iter().flat_map(|&block| &function[block].params);
    let mut solo = Solo {
        code,
        function,
        labels: blocks.iter().map(|&block| (block, code.label())).collect(),
        variables: params.map(|&param| (param, code.variable(code.int_type(function.ty(param))))).collect(),
        exits: region.exits(blocks).into_iter().map(exit).collect(),
    };

    code.each_lane(warp.mask, |lane| {
        let (mut alone, done) = (warp.alone(lane), code.label());
        for &(value, held) in &inputs {
            let scalar = match held {
                Held::Row(row) => runtime.load_lane(function.ty(value), row, lane),
                _ => warp.scalar(value),
            };
            match solo.variables.get(&value) {
                Some(&variable) => code.store(scalar, variable, 1, false),
                None => alone.define(value, Held::Linear(Linear::uniform(code, scalar))),
            }
        }
        code.jump(solo.labels[&blocks[0]]);
        for &block in blocks {
            solo.block(&mut alone, block, lane, done, |to| region.cfg.is_backward(block, to));
        }
        code.at(done);
    });
    solo.exits.iter_mut().for_each(|exit| exit.lanes = code.load(code.int_type(Type::B32), exit.lanes, 4, false));
    solo.exits
}

/// The first block's parameters, and the values from outside that the blocks read.
fn inputs(function: &Function, blocks: &[BasicBlock]) -> Vec<Value> {
    let own: HashSet<Value> = blocks.iter().flat_map(|&block| function.definitions(block)).collect();
    let uses = blocks.iter().flat_map(|&block| function.uses(block));
    let mut inputs: Vec<Value> = uses.filter(|v| !own.contains(v) && function.as_constant(*v).is_none()).collect();
    inputs.sort_unstable();
    inputs.dedup();
    inputs.extend(&function[blocks[0]].params);
    inputs
}

impl<'c> Solo<'_, 'c> {
    fn block(
        &self,
        alone: &mut Warp<'_, 'c>,
        block: BasicBlock,
        lane: Val<'c>,
        done: Label<'c>,
        goes_back: impl Fn(BasicBlock) -> bool,
    ) {
        let (code, function, runtime) = (self.code, self.function, alone.runtime);
        code.at(self.labels[&block]);
        for &param in &function[block].params {
            let scalar = code.load(code.int_type(function.ty(param)), self.variables[&param], 1, false);
            alone.define(param, Held::Linear(Linear::uniform(code, scalar)));
        }
        alone.block(block, |_, _| {});
        let take = |edge: &Edge| {
            let Some(exit) = self.exits.iter().find(|exit| exit.block == edge.block) else {
                for (&arg, param) in edge.args.iter().zip(&function[edge.block].params) {
                    code.store(alone.scalar(arg), self.variables[param], 1, false);
                }
                if goes_back(edge.block) {
                    runtime.poll_cancel(runtime.leave);
                }
                return code.jump(self.labels[&edge.block]);
            };
            for (&arg, &row) in edge.args.iter().zip(&exit.rows) {
                runtime.store_lane(function.ty(arg), alone.scalar(arg), row, lane);
            }
            let so_far = code.load(code.int_type(Type::B32), exit.lanes, 4, false);
            code.store(code.or(so_far, alone.mask), exit.lanes, 4, false);
            code.jump(done);
        };
        match &function[block].terminator {
            Terminator::Branch(condition, edges) => code.fork(alone.scalar(*condition), |side| take(&edges[side])),
            Terminator::Jump(edge) => take(edge),
            Terminator::Trap(trap) => runtime.trap(*trap, alone.mask),
            _ => code.jump(done),
        }
    }
}
