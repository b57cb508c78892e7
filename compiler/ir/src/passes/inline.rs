//! Inlines calls, callees first. Recursive functions stay, and so do those whose copies would swell the kernel.

use super::simplify;
use crate::copy::Copier;
use crate::instrument::InstrumentationPoint;
use crate::{Builder, Edge, Function, FunctionId, Instruction, Kernel, Op, Type, Values};
use cranelift_entity::SecondaryMap;
use smallvec::smallvec;

/// How many instructions the extra copies of one function may add.
const MAX_GROWTH: usize = 20_000;
/// Inlining a chain of calls copies its deepest function once for each level. A longer chain keeps a call at this interval.
const MAX_DEPTH: usize = 256;

/// The function of each call that `function` makes.
pub fn callees(function: &Function) -> impl Iterator<Item = FunctionId> {
    function.all_instructions().filter_map(|inst| if let Op::Call(callee) = inst.op { Some(callee) } else { None })
}

pub fn run(kernel: &mut Kernel) {
    let mut callers: SecondaryMap<FunctionId, Vec<FunctionId>> = SecondaryMap::new();
    let mut unfinished_callees: SecondaryMap<FunctionId, usize> = SecondaryMap::new();
    for (caller, function) in &kernel.functions {
        for callee in callees(function) {
            callers[callee].push(caller);
            unfinished_callees[caller] += 1;
        }
    }
    let mut should_inline: SecondaryMap<FunctionId, bool> = SecondaryMap::new();
    let mut depth: SecondaryMap<FunctionId, usize> = SecondaryMap::new();
    let mut ready: Vec<FunctionId> = kernel.functions.keys().filter(|&id| unfinished_callees[id] == 0).collect();
    while let Some(id) = ready.pop() {
        inline_into(kernel, id, &should_inline);
        // A function can have many blocks and no instruction.
        let size = kernel.functions[id].all_instructions().count().max(kernel.functions[id].order().len());
        should_inline[id] = depth[id] < MAX_DEPTH && size * callers[id].len().saturating_sub(1) <= MAX_GROWTH;
        for &caller in &callers[id] {
            depth[caller] = depth[caller].max(if should_inline[id] { depth[id] + 1 } else { 0 });
            unfinished_callees[caller] -= 1;
            if unfinished_callees[caller] == 0 {
                ready.push(caller);
            }
        }
    }
    // What is left is recursive, or calls something that is.
    for id in kernel.functions.keys().filter(|&id| unfinished_callees[id] != 0) {
        inline_into(kernel, id, &should_inline);
    }
}

fn inline_into(kernel: &mut Kernel, id: FunctionId, should_inline: &SecondaryMap<FunctionId, bool>) {
    if !callees(&kernel.functions[id]).any(|callee| should_inline[callee]) {
        return;
    }
    let mut caller = std::mem::replace(&mut kernel.functions[id], Function::new("", &[], &[]));
    let own_frame = caller.frame_bytes;
    caller.rewrite(|builder, inst| match inst.op {
        Op::Call(callee) if should_inline[callee] => {
            let relocated = as_called_from(kernel, callee, inst.line);
            Some(inline_call(builder, inst, relocated.as_ref().unwrap_or(&kernel.functions[callee]), own_frame))
        }
        _ => None,
    });
    simplify::run(&mut caller);
    kernel.functions[id] = caller;
}

/// One call ends before the next begins, so all callees' frames start at the end of the caller's own.
fn inline_call(builder: &mut Builder, call: &Instruction, callee: &Function, own_frame: u32) -> Values {
    let offset = own_frame.checked_next_multiple_of(callee.frame_align).unwrap_or(u32::MAX);
    builder.function.frame_bytes = builder.function.frame_bytes.max(offset.saturating_add(callee.frame_bytes));
    builder.function.frame_align = builder.function.frame_align.max(callee.frame_align);
    let mut body = callee.clone();
    let mut moves_stack = false;
    body.rewrite(|builder, inst| {
        moves_stack |= inst.op == Op::SetStackTop;
        (inst.op == Op::FrameBase).then(|| {
            let base = builder.value(Op::FrameBase, &[], Type::B32);
            smallvec![builder.add_imm(base, offset.into())]
        })
    });

    let top = moves_stack.then(|| builder.value(Op::StackTop, &[], Type::B32));
    let mut copier = Copier::new(&body);
    let entry = copier.copy(&body.order(), builder.function);
    builder.jump(Edge { block: entry, args: call.args.clone() });
    builder.block = builder.new_block();
    copier.redirect_returns(builder.function, builder.block);
    if let Some(top) = top {
        builder.emit(Op::SetStackTop, &[top], &[]);
    }
    callee.returns.iter().map(|&ty| builder.function.add_param(builder.block, ty)).collect()
}

/// A copy of a function that is about to be inlined, with the line of the call in place of those that are not the
/// program's own. Under `-G` even `atomicAdd` is a call. `None` if the call has no source line.
fn as_called_from(kernel: &Kernel, callee: FunctionId, line: u32) -> Option<Function> {
    let debug_info = kernel.debug_info.as_ref().filter(|debug_info| !debug_info.sources(line).is_empty())?;
    let callee = &kernel.functions[callee];
    let counts_its_line = |op| {
        let point = kernel.metadata.as_ref().and_then(|metadata| metadata.point_of(op));
        matches!(point, Some(InstrumentationPoint::Count))
    };
    let mut copy = callee.clone();
    for &inst in callee.blocks.values().flat_map(|block| &block.insts) {
        if debug_info.is_in_library(callee[inst].line) && !counts_its_line(callee[inst].op) {
            copy[inst].line = line;
        }
    }
    Some(copy)
}
