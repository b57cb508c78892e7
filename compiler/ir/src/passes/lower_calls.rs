//! Joins the functions that inlining left into one, with a stack in each thread's local memory.
//!
//! A call pushes the values that outlive it and jumps to the callee with the number of its site; a return is a switch on
//! that number. Lanes at different depths of a recursion are then simply lanes at different blocks, or at the same one.

use super::inline::callees;
use super::variables::{demote, promote};
use crate::analysis::{Cfg, live_in};
use crate::copy::Copier;
use crate::*;
use cranelift_entity::{PrimaryMap, SecondaryMap};
use smallvec::smallvec;

pub fn run(kernel: &mut Kernel) {
    let mut used = vec![Kernel::ENTRY];
    let mut seen: SecondaryMap<FunctionId, bool> = SecondaryMap::new();
    let mut next = 0;
    while let Some(&id) = used.get(next) {
        used.extend(callees(&kernel.functions[id]).filter(|&callee| !std::mem::replace(&mut seen[callee], true)));
        next += 1;
    }
    kernel.requirements.stack =
        used.len() > 1 || kernel.entry().all_instructions().any(|inst| inst.op == Op::SetStackTop);

    let mut joined = std::mem::replace(kernel.entry_mut(), Function::new("", &[], &[]));
    place_entry_frame(&mut joined);
    if kernel.requirements.stack {
        save_across_calls(&mut joined);
        let mut targets: SecondaryMap<FunctionId, Option<Target>> = SecondaryMap::new();
        for &id in &used[1..] {
            targets[id] = Some(adopt(&mut joined, &mut kernel.functions[id]));
        }
        connect(&mut joined, targets);
    }
    replace_stack_top(&mut joined);
    kernel.functions = PrimaryMap::from_iter([joined]);
}

/// A callee within the joined function.
#[derive(Clone)]
struct Target {
    /// Takes the arguments and then the number of the site.
    entry: BasicBlock,
    /// Takes the results and then the number of the site.
    exit: BasicBlock,
    continuations: Vec<(u64, BasicBlock)>,
}

fn place_entry_frame(entry: &mut Function) {
    entry.rewrite(|builder, inst| (inst.op == Op::FrameBase).then(|| smallvec![builder.constant(Type::B32, 0)]));
    for block in entry.blocks.values_mut().filter(|block| matches!(block.terminator, Terminator::Return(_))) {
        block.terminator = Terminator::Exit;
    }
}

/// Takes `bytes` from the stack and gives their address.
fn push(builder: &mut Builder, bytes: u32, align: u32) -> Value {
    let top = builder.value(Op::StackTop, &[], Type::B32);
    let beyond = builder.add_imm(top, (align - 1).into());
    let base = builder.and_imm(beyond, (!(align - 1)).into());
    let top = builder.add_imm(base, bytes.into());
    builder.emit(Op::SetStackTop, &[top], &[]);
    base
}

/// Copies a callee into `joined`, with code to make and drop its frame.
fn adopt(joined: &mut Function, callee: &mut Function) -> Target {
    let site = callee.add_param(Function::ENTRY, Type::B32);
    let body = callee.split_block(Function::ENTRY, 0);
    let (bytes, align) = (callee.frame_bytes, callee.frame_align);
    let mut builder = Builder::new(callee, Function::ENTRY);
    let old_top = builder.value(Op::StackTop, &[], Type::B32);
    let base = push(&mut builder, bytes, align);
    callee.rewrite(|_, inst| (inst.op == Op::FrameBase).then(|| smallvec![base]));
    for block in callee.order_from(body) {
        if let Terminator::Return(values) = &mut callee[block].terminator {
            values.push(site);
            Builder::new(callee, block).emit(Op::SetStackTop, &[old_top], &[]);
        }
    }
    save_across_calls(callee);

    joined.frame_align = joined.frame_align.max(align);
    let mut copier = Copier::new(callee);
    let entry = copier.copy(&callee.order(), joined);
    let exit = joined.new_block();
    for &ty in callee.returns.iter().chain(&[Type::B32]) {
        joined.add_param(exit, ty);
    }
    for &block in copier.blocks.values() {
        if let Terminator::Return(args) = joined[block].terminator.clone() {
            joined[block].terminator = Terminator::Jump(Edge { block: exit, args });
        }
    }
    Target { entry, exit, continuations: Vec::new() }
}

/// Leaves no value alive across a call: those that were are pushed before it and popped after it.
fn save_across_calls(function: &mut Function) {
    let calls = function.split_after(|op| matches!(op, Op::Call(_)));
    let live = live_in(function, &Cfg::new(function));
    let mut saved = Vec::new();
    for &(block, after) in &calls {
        let call = *function[block].insts.last().expect("the block was split after a call");
        let mut values: Vec<Value> =
            live[after].iter().copied().filter(|v| !function[call].results.contains(v)).collect();
        values.sort_by_key(|&value| std::cmp::Reverse(function.ty(value)));
        saved.push((block, call, values));
    }
    let variables = demote(function, saved.iter().flat_map(|(.., values)| values).copied());
    let local = Access::weak(Space::Local);
    for (block, call, values) in saved {
        let mut bytes = 0;
        let slots: Vec<(Variable, Type, u64)> = (values.iter())
            .map(|&value| {
                let ty = function.ty(value).max(Type::B32);
                bytes += ty.bytes();
                (variables[value].expect("it was demoted"), ty, (bytes - ty.bytes()).into())
            })
            .collect();
        let at = function[block].insts.iter().position(|&inst| inst == call).expect("demotion keeps instructions");
        let rest = function[block].insts.split_off(at + 1);
        function[block].insts.pop();
        let mut builder = Builder::new(function, block);
        builder.line = builder.function[call].line;
        let base = push(&mut builder, bytes, 8);
        for &(variable, ty, offset) in &slots {
            let (address, value) = (builder.add_imm(base, offset), builder.get(variable));
            let value = builder.resize(value, ty);
            builder.store(local, address, &[value]);
        }
        builder.function[block].insts.push(call);
        let top = builder.value(Op::StackTop, &[], Type::B32);
        let base = builder.sub_imm(top, bytes.into());
        builder.emit(Op::SetStackTop, &[base], &[]);
        for &(variable, ty, offset) in &slots {
            let address = builder.add_imm(base, offset);
            let value = builder.load(local, address, ty);
            let value = builder.resize(value, builder.function.variables[variable]);
            builder.set(variable, value);
        }
        function[block].insts.extend(rest);
    }
    promote(function);
}

/// Replaces each call by a jump to its callee, whose exit then leads to what followed the call.
fn connect(joined: &mut Function, mut targets: SecondaryMap<FunctionId, Option<Target>>) {
    let mut replaced: SecondaryMap<Value, Option<Value>> = SecondaryMap::new();
    let mut work: Vec<BasicBlock> = joined.order();
    work.extend(targets.values().flatten().flat_map(|target| joined.order_from(target.entry)));
    while let Some(block) = work.pop() {
        let call_at =
            |(at, inst): (usize, &Instruction)| if let Op::Call(id) = inst.op { Some((at, id)) } else { None };
        let Some((at, callee)) = joined.instructions(block).enumerate().find_map(call_at) else { continue };
        let target = targets[callee].as_mut().expect("every callee was adopted");
        let continuation = joined.split_block(block, at + 1);
        let call = joined[block].insts.pop().expect("the block was split after a call");
        let site = target.continuations.len() as u64;
        target.continuations.push((site, continuation));
        let mut args = joined[call].args.clone();
        args.push(joined.constant(Type::B32, site));
        joined[block].terminator = Terminator::Jump(Edge { block: target.entry, args });
        joined[call].results.iter().zip(&joined[target.exit].params).for_each(|(&old, &new)| replaced[old] = Some(new));
        work.push(continuation);
    }
    for target in targets.values().flatten() {
        let site = *joined[target.exit].params.last().expect("the exit takes the site");
        let (last, others) = target.continuations.split_last().expect("an adopted function is called");
        Builder::new(joined, target.exit).switch(site, others, last.1);
    }
    joined.order().into_iter().for_each(|block| joined.map_uses(block, |value| replaced[value].unwrap_or(value)));
}

/// Keeps the top of the stack in a value, and checks each move of it.
fn replace_stack_top(function: &mut Function) {
    if !function.all_instructions().any(|inst| matches!(inst.op, Op::StackTop | Op::SetStackTop)) {
        return;
    }
    let top = function.variables.push(Type::B32);
    let start = function.constant(Type::B32, function.frame_bytes.into());
    let set = function.new_inst(Op::Set(top), &[start], &[], 0);
    function[Function::ENTRY].insts.insert(0, set);
    function.rewrite(|builder, inst| match inst.op {
        Op::StackTop => Some(smallvec![builder.get(top)]),
        Op::SetStackTop => {
            let limit = builder.special(Special::LocalBytes);
            let overflows = builder.compare(Compare::GtU, inst.args[0], limit);
            builder.trap_if(overflows, Trap::StackOverflow);
            builder.set(top, inst.args[0]);
            Some(Values::new())
        }
        _ => None,
    });
    promote(function);
}
