//! Emits the general form: one function that the scheduler enters at any block.
//!
//! The mask never changes within a call, since the code returns as soon as its lanes diverge.

use std::collections::HashSet;

use cranelift_entity::{EntityRef, SecondaryMap};
use inkwell::IntPredicate;
use inkwell::module::Linkage;
use understudy_ir::simt::fallback::{FallbackPlan, Onward};
use understudy_ir::simt::vectorised::classes_within_block;
use understudy_ir::{BasicBlock, Edge, Terminator, Type, Value, abi, debug_info::LineTable};

use crate::code::{Code, Label, Val};
use crate::runtime::{Runtime, field};
use crate::warp::{Held, Warp};

pub fn emit(code: &Code, plan: &FallbackPlan, lines: Option<&LineTable>) {
    let runtime = Runtime::begin(code, abi::FALLBACK_ENTRY, Linkage::External, 3, false);
    lines.into_iter().for_each(|lines| code.describe(runtime.function, &plan.function, lines));
    code.set_line(None);
    let [pc, mask, limit] = [1, 2, 3].map(|index| runtime.arg(index));
    let frame = runtime.field(field!(frame), Type::B64);
    let place = [runtime.field(field!(warp), Type::B32), runtime.field(field!(block_index), Type::B32), mask];
    let function = &plan.function;
    let labels: Vec<Label> = function.blocks.keys().map(|_| code.label()).collect();
    code.switch(pc, (0..).zip(labels.iter().copied()), runtime.leave);

    let emitter = Emitter { runtime: &runtime, plan, labels, frame, mask, limit };
    let mut warp = Warp::new(&runtime, function, SecondaryMap::new(), place);
    for block in function.blocks.keys() {
        code.at(emitter.labels[block.index()]);
        if plan.wait(block).is_some_and(|wait| !wait.op.is_collective()) {
            code.unreachable();
            continue;
        }
        classes_within_block(function, block, &mut warp.classes);
        let computed: HashSet<Value> = function.instructions(block).flat_map(|inst| &inst.results).copied().collect();
        for value in function.uses(block).filter(|value| !computed.contains(value)) {
            if let Some(row) = emitter.row(value) {
                warp.define(value, Held::Row(row));
            }
        }
        warp.block(block, |warp, value| {
            if let Some(row) = emitter.row(value) {
                runtime.store_row(function.ty(value), warp.row(value), row, Some(mask));
            }
        });
        emitter.terminator(&warp, block);
    }
}

struct Emitter<'a, 'c> {
    runtime: &'a Runtime<'a, 'c>,
    plan: &'a FallbackPlan,
    labels: Vec<Label<'c>>,
    frame: Val<'c>,
    mask: Val<'c>,
    limit: Val<'c>,
}

impl<'c> Emitter<'_, 'c> {
    fn row(&self, value: Value) -> Option<Val<'c>> {
        self.plan.slots[value].map(|offset| self.runtime.code.add_imm(self.frame, offset.into()))
    }

    fn terminator(&self, warp: &Warp<'_, 'c>, block: BasicBlock) {
        let code = self.runtime.code;
        match &self.plan.function[block].terminator {
            Terminator::Jump(edge) => {
                self.pass_arguments(warp, [(edge, self.mask)]);
                self.go(block, edge.block);
            }
            Terminator::Branch(condition, [yes, no]) => {
                let taken = warp.lanes_where(*condition);
                let others = code.xor(taken, self.mask);
                self.pass_arguments(warp, [(yes, taken), (no, others)]);
                for (edge, absent) in [(yes, others), (no, taken)] {
                    let (all, some) = (code.label(), code.label());
                    code.branch(code.is(absent, IntPredicate::EQ, 0), all, some);
                    code.at(all);
                    self.go(block, edge.block);
                    code.at(some);
                }
                self.stop(block, &[(self.plan.pc(yes.block), taken), (self.plan.pc(no.block), others)]);
            }
            Terminator::Trap(trap) => self.runtime.trap(*trap, self.mask),
            _ => self.stop(block, &[(abi::EXITED, self.mask)]),
        }
    }

    /// All arguments are read before any parameter is written, since they may share rows.
    fn pass_arguments<const N: usize>(&self, warp: &Warp<'_, 'c>, edges: [(&Edge, Val<'c>); N]) {
        let function = &self.plan.function;
        let mut writes = Vec::new();
        for (edge, lanes) in edges {
            let pairs = edge.args.iter().zip(&function[edge.block].params).filter(|(arg, param)| arg != param);
            writes.extend(pairs.map(|(&arg, &param)| (param, warp.row(arg), lanes)));
        }
        for (param, vector, lanes) in writes {
            self.runtime.store_row(
                function.ty(param),
                vector,
                self.row(param).expect("a parameter has a slot"),
                Some(lanes),
            );
        }
    }

    /// Takes all the lanes to `to`, here or by way of the scheduler.
    fn go(&self, from: BasicBlock, to: BasicBlock) {
        let (code, pc) = (self.runtime.code, self.plan.pc(to));
        let onward = self.plan.onward(from, to);
        if onward != Onward::Never {
            let stop = code.label();
            if onward == Onward::WholeWarp {
                code.go_on_if(code.compare(IntPredicate::EQ, self.mask, code.all_lanes()), stop);
            }
            if to <= from {
                self.runtime.poll_cancel(stop);
            }
            code.branch(code.is(self.limit, IntPredicate::UGT, pc.into()), self.labels[to.index()], stop);
            code.at(stop);
        }
        self.stop(from, &[(pc, self.mask)]);
    }

    fn stop(&self, from: BasicBlock, groups: &[(u32, Val<'c>)]) {
        let (runtime, code) = (self.runtime, self.runtime.code);
        for index in 0..2 {
            let (pc, mask) = groups.get(index).copied().unwrap_or((abi::EXITED, code.u32(0)));
            runtime.set_field(field!(stop.pcs) + 4 * index as u32, code.u32(pc));
            runtime.set_field(field!(stop.masks) + 4 * index as u32, mask);
        }
        runtime.set_field(field!(stop.from), code.u32(from.as_u32()));
        code.leave();
    }
}
