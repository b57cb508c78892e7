//! Lowers the calls that inlining left to jumps, so that the kernel is one function with a stack in each thread's local
//! memory.
//!
//! A call pushes the values that are live across it, and jumps to the callee with a number that stands for its return
//! address. A return is a switch on that number. Lanes at different depths of a recursion are then simply lanes at
//! different blocks, or at the same one.
//!
//! ```text
//! r = call f(a)            push x; jump f_entry(a, 0)
//! use r, x           =>    ...
//!                          f_exit(r, return_to): switch return_to { 0: after_call, ... }
//!                          after_call: pop x; use r, x
//! ```

use std::cmp::Reverse;

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap};
use smallvec::smallvec;

use super::inline::callees;
use super::mem2reg::{demote, promote};
use crate::analysis::{Cfg, live_in};
use crate::copy::Copier;
use crate::{
    Access, BasicBlock, Builder, Compare, Edge, Function, FunctionId, Inst, Kernel, Op, Space, Special, Terminator,
    Trap, Type, Value, Values, Variable,
};

/// That of the widest value that is saved across a call.
const SAVE_AREA_ALIGNMENT: u32 = 8;

pub fn run(kernel: &mut Kernel) {
    let called = called_functions(kernel);
    let has_alloca = kernel.entry().all_instructions().any(|inst| inst.op == Op::SetStackTop);
    kernel.requirements.stack = !called.is_empty() || has_alloca;

    let mut joined = std::mem::replace(kernel.entry_mut(), Function::new("", &[], &[]));
    place_entry_frame(&mut joined);
    if kernel.requirements.stack {
        save_across_calls(&mut joined);
        let mut callees: SecondaryMap<FunctionId, Option<JoinedCallee>> = SecondaryMap::new();
        for id in called {
            callees[id] = Some(join_callee(&mut joined, &mut kernel.functions[id]));
        }
        replace_calls(&mut joined, callees);
    }
    replace_stack_top(&mut joined);
    kernel.functions = PrimaryMap::from_iter([joined]);
}

/// The functions that the entry calls, directly or not, breadth first.
fn called_functions(kernel: &Kernel) -> Vec<FunctionId> {
    let mut reached = vec![Kernel::ENTRY];
    let mut seen = EntitySet::new();
    let mut next = 0;
    while let Some(&id) = reached.get(next) {
        reached.extend(callees(&kernel.functions[id]).filter(|&callee| seen.insert(callee)));
        next += 1;
    }
    reached.split_off(1)
}

/// A callee within the joined function.
#[derive(Clone)]
struct JoinedCallee {
    /// Takes the arguments and then the return address.
    entry: BasicBlock,
    /// Takes the results and then the return address.
    exit: BasicBlock,
    /// Each return address, with the block that follows its call.
    continuations: Vec<(u64, BasicBlock)>,
}

/// The entry's frame is at the start of local memory, and returning from it ends the thread.
fn place_entry_frame(entry: &mut Function) {
    entry.rewrite(|builder, inst| (inst.op == Op::FrameBase).then(|| smallvec![builder.constant(Type::B32, 0)]));
    for block in entry.blocks.values_mut().filter(|block| matches!(block.terminator, Terminator::Return(_))) {
        block.terminator = Terminator::Exit;
    }
}

/// Takes `bytes` from the stack and gives their address.
fn push(builder: &mut Builder, bytes: u32, align: u32) -> Value {
    let top = builder.value(Op::StackTop, &[], Type::B32);
    let padded = builder.add_imm(top, (align - 1).into());
    let base = builder.and_imm(padded, (!(align - 1)).into());
    let new_top = builder.add_imm(base, bytes.into());
    builder.emit(Op::SetStackTop, &[new_top], &[]);
    base
}

/// Gives a callee a prologue and epilogues for its frame, and a return address to pass along.
fn add_prologue_and_epilogues(callee: &mut Function) {
    let return_address = callee.add_param(Function::ENTRY, Type::B32);
    let body = callee.split_block(Function::ENTRY, 0);
    let Function { frame_bytes, frame_align, .. } = *callee;
    let mut builder = Builder::new(callee, Function::ENTRY);
    let old_top = builder.value(Op::StackTop, &[], Type::B32);
    let base = push(&mut builder, frame_bytes, frame_align);
    callee.rewrite(|_, inst| (inst.op == Op::FrameBase).then(|| smallvec![base]));
    for block in callee.order_from(body) {
        if let Terminator::Return(values) = &mut callee[block].terminator {
            values.push(return_address);
            Builder::new(callee, block).emit(Op::SetStackTop, &[old_top], &[]);
        }
    }
}

/// Copies a callee into `joined`, where all its returns lead to one block.
fn join_callee(joined: &mut Function, callee: &mut Function) -> JoinedCallee {
    add_prologue_and_epilogues(callee);
    save_across_calls(callee);

    joined.frame_align = joined.frame_align.max(callee.frame_align);
    let mut copier = Copier::new(callee);
    let entry = copier.copy(&callee.order(), joined);
    let exit = joined.new_block();
    for &ty in callee.returns.iter().chain(&[Type::B32]) {
        joined.add_param(exit, ty);
    }
    copier.redirect_returns(joined, exit);
    JoinedCallee { entry, exit, continuations: Vec::new() }
}

struct CallWithLiveValues {
    block: BasicBlock,
    call: Inst,
    /// The widest first, so that each is aligned on the stack.
    live: Vec<Value>,
}

/// Where a value is kept during a call.
struct SaveSlot {
    variable: Variable,
    ty: Type,
    offset: u32,
}

/// Leaves no value live across a call: those that were are pushed before it and popped after it.
fn save_across_calls(function: &mut Function) {
    let splits = function.split_after(|op| matches!(op, Op::Call(_)));
    let live_in = live_in(function, &Cfg::new(function));
    let mut calls = Vec::new();
    for (block, after) in splits {
        let call = *function[block].insts.last().expect("the block was split after a call");
        let mut live = live_in[after].clone();
        live.retain(|value| !function[call].results.contains(value));
        live.sort_by_key(|&value| Reverse(function.ty(value)));
        calls.push(CallWithLiveValues { block, call, live });
    }
    let variables = demote(function, calls.iter().flat_map(|call| &call.live).copied());
    for CallWithLiveValues { block, call, live } in calls {
        let mut slots = Vec::new();
        let mut bytes = 0;
        for value in live {
            let ty = function.ty(value).max(Type::B32);
            slots.push(SaveSlot { variable: variables[value].expect("it was demoted"), ty, offset: bytes });
            bytes += ty.bytes();
        }
        surround_call(function, block, call, &slots, bytes);
    }
    promote(function);
}

fn surround_call(function: &mut Function, block: BasicBlock, call: Inst, slots: &[SaveSlot], bytes: u32) {
    let local = Access::weak(Space::Local);
    let index = function[block].insts.iter().position(|&inst| inst == call).expect("demotion keeps instructions");
    let call_and_rest = function[block].insts.split_off(index);
    let mut builder = Builder::new(function, block);
    builder.line = builder.function[call].line;

    let base = push(&mut builder, bytes, SAVE_AREA_ALIGNMENT);
    for slot in slots {
        let address = builder.add_imm(base, slot.offset.into());
        let value = builder.get(slot.variable);
        let value = builder.resize(value, slot.ty);
        builder.store(local, address, &[value]);
    }
    builder.function[block].insts.push(call);
    let top = builder.value(Op::StackTop, &[], Type::B32);
    let base = builder.sub_imm(top, bytes.into());
    builder.emit(Op::SetStackTop, &[base], &[]);
    for slot in slots {
        let address = builder.add_imm(base, slot.offset.into());
        let value = builder.load(local, address, slot.ty);
        let value = builder.resize(value, builder.function.variables[slot.variable]);
        builder.set(slot.variable, value);
    }
    function[block].insts.extend(&call_and_rest[1..]);
}

/// The index of a block's first call, and its callee.
fn first_call(function: &Function, block: BasicBlock) -> Option<(usize, FunctionId)> {
    function.instructions(block).enumerate().find_map(|(index, inst)| match inst.op {
        Op::Call(callee) => Some((index, callee)),
        _ => None,
    })
}

/// Replaces each call by a jump to its callee, whose exit then leads to what followed the call.
fn replace_calls(joined: &mut Function, mut callees: SecondaryMap<FunctionId, Option<JoinedCallee>>) {
    let mut replaced: SecondaryMap<Value, Option<Value>> = SecondaryMap::new();
    let mut worklist: Vec<BasicBlock> = joined.order();
    worklist.extend(callees.values().flatten().flat_map(|callee| joined.order_from(callee.entry)));
    while let Some(block) = worklist.pop() {
        let Some((index, id)) = first_call(joined, block) else { continue };
        let callee = callees[id].as_mut().expect("every callee was joined");
        let continuation = joined.split_block(block, index + 1);
        let call = joined[block].insts.pop().expect("the block was split after a call");
        let return_address = callee.continuations.len() as u64;
        callee.continuations.push((return_address, continuation));
        let mut args = joined[call].args.clone();
        args.push(joined.constant(Type::B32, return_address));
        joined[block].terminator = Terminator::Jump(Edge { block: callee.entry, args });
        for (&result, &param) in joined[call].results.iter().zip(&joined[callee.exit].params) {
            replaced[result] = Some(param);
        }
        worklist.push(continuation);
    }
    for callee in callees.values().flatten() {
        let return_address = *joined[callee.exit].params.last().expect("the exit takes the return address");
        let (&(_, default), cases) = callee.continuations.split_last().expect("a joined function is called");
        Builder::new(joined, callee.exit).switch(return_address, cases, default);
    }
    for block in joined.order() {
        joined.map_uses(block, |value| replaced[value].unwrap_or(value));
    }
}

/// Keeps the top of the stack in an SSA value, and checks each move of it for overflow.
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
