//! Gives lanes in lockstep the forward progress of NVIDIA's independent thread scheduling, for kernels that rely on it.
//!
//! In lockstep, a lane that polls keeps the holder of its lock inactive for ever, and a shuffle on one side of a branch
//! cannot meet its members on the other. So the kernel becomes a state machine in one *scheduler loop*. In each
//! iteration, every lane that is ready runs from its resume point to its next suspend point, and then the whole wave
//! works out which lanes to wake:
//!
//! ```text
//! loop {
//!     if state == READY { switch resume_point { ...up to a barrier, a warp collective, or a poll's back edge... } }
//!     if state == FINISHED { exit }
//!     execute each warp collective whose members have all arrived, and make them READY
//!     if every lane is AT_BARRIER { execute the barrier, and make them READY }
//! }
//! ```
//!
//! That must be the only exit. Code that led straight to another would lie outside the loop, and lockstep would run it
//! only after every lane had left: too late for the holder of a lock.

use super::builder::relaxed;
use super::implicit_args::{ImplicitArg, ImplicitArgs};
use super::wave::Wave;
use super::{collectives, mailbox};
use crate::Type::{B1, B32};
use crate::analysis::{Cfg, live_in, polling_blocks};
use crate::passes::mem2reg::{demote, promote};
use crate::{BasicBlock, Builder, Compare, Function, Op, Space, Terminator, Type, Value, Values, Variable, WarpOp};

// The states of a lane.
const READY: u32 = 0;
const FINISHED: u32 = 1;
const AT_BARRIER: u32 = 2;
/// A lane at a warp collective has this state, plus the index in [`SchedulerLoop::collectives`].
const AT_COLLECTIVE: u32 = 3;

/// How often a polling lane checks whether any kernel has faulted, which takes a read of the host's memory.
const POLLS_PER_FAULT_CHECK: u64 = 256;

/// Variables that all suspend points share, since a lane is at one at a time.
#[derive(Default)]
struct SlotPool {
    slots: Vec<(Type, Variable)>,
}

impl SlotPool {
    /// A different variable for each of `types`.
    fn assign(&mut self, b: &mut Builder, types: impl IntoIterator<Item = Type>) -> Vec<Variable> {
        let mut free = self.slots.clone();
        let mut assigned = Vec::new();
        for wanted in types {
            if let Some(index) = free.iter().position(|&(ty, _)| ty == wanted) {
                let (_, variable) = free.remove(index);
                assigned.push(variable);
            } else {
                let variable = b.new_variable(wanted);
                self.slots.push((wanted, variable));
                assigned.push(variable);
            }
        }
        assigned
    }

    /// Sets them all to zero, which ends their live ranges, so that none takes a register while lanes run.
    fn clear(&self, b: &mut Builder) {
        for &(ty, variable) in &self.slots {
            let zero = b.constant(ty, 0);
            b.set(variable, zero);
        }
    }
}

/// A kind of warp collective, which the scheduler loop executes for all call sites of that kind.
#[derive(PartialEq)]
struct CollectiveKind {
    op: WarpOp,
    /// The first is the member mask, which is the same variable for all kinds.
    operands: Vec<Variable>,
}

/// A jump at which a lane suspends.
#[derive(Clone, Copy)]
struct SuspendEdge {
    from: BasicBlock,
    resume: BasicBlock,
}

struct SchedulerLoop {
    state: Variable,
    /// The result of the last warp collective.
    result: Variable,
    operand_slots: SlotPool,
    collectives: Vec<CollectiveKind>,
    has_barrier: bool,
    edges: Vec<SuspendEdge>,
}

/// Every barrier of the function must be for the whole block.
pub fn run(function: &mut Function, implicit_args: &mut ImplicitArgs) {
    promote(function);
    let mut scheduler = SchedulerLoop {
        state: function.variables.push(B32),
        result: function.variables.push(B32),
        operand_slots: SlotPool::default(),
        collectives: Vec::new(),
        has_barrier: false,
        edges: Vec::new(),
    };
    scheduler.suspend_in_polling_loops(function, implicit_args);
    scheduler.suspend_at_barriers_and_collectives(function);
    scheduler.close_loop(function);
}

impl SchedulerLoop {
    /// Ends the builder's basic block with a suspend point, at which the lane is in this state.
    fn suspend(&mut self, b: &mut Builder, state: u32) {
        let state = b.word(state);
        let resume = b.new_block();
        b.set(self.state, state);
        b.jump(resume);
        self.edges.push(SuspendEdge { from: b.block, resume });
        b.block = resume;
    }

    fn suspend_in_polling_loops(&mut self, function: &mut Function, implicit_args: &mut ImplicitArgs) {
        let cfg = Cfg::new(function);
        let polling = polling_blocks(function, &cfg);
        let polls = function.variables.push(B32);
        for &block in cfg.order.iter().filter(|&&block| polling.contains(block)) {
            let successors: Vec<BasicBlock> = function.successors(block).collect();
            for (edge, _) in successors.into_iter().enumerate().filter(|&(_, to)| cfg.is_backward(block, to)) {
                let middle = function.split_edge(block, edge);
                let jump_back = std::mem::take(&mut function[middle].terminator);
                let mut b = Builder::new(function, middle);
                exit_after_fault(&mut b, polls, implicit_args);
                self.suspend(&mut b, READY);
                b.terminate(jump_back);
            }
        }
    }

    fn suspend_at_barriers_and_collectives(&mut self, function: &mut Function) {
        function.rewrite(|b, inst| {
            match inst.op {
                Op::Barrier(_) => {
                    self.has_barrier = true;
                    self.suspend(b, AT_BARRIER);
                }
                Op::Warp(op) => {
                    let types = b.function.types(&inst.args);
                    let kind = CollectiveKind { op, operands: self.operand_slots.assign(b, types) };
                    for (&operand, &arg) in kind.operands.iter().zip(&inst.args) {
                        b.set(operand, arg);
                    }
                    let index = self.collectives.iter().position(|known| *known == kind).unwrap_or_else(|| {
                        self.collectives.push(kind);
                        self.collectives.len() - 1
                    });
                    self.suspend(b, AT_COLLECTIVE + index as u32);
                }
                _ => return None,
            }
            Some(inst.results.iter().map(|_| b.get(self.result)).collect())
        });
    }

    /// Sends every suspend point and exit to the end of the loop, and has the next iteration resume after it.
    fn close_loop(&mut self, function: &mut Function) {
        let live = live_in(function, &Cfg::new(function));
        let variables = demote(function, self.edges.iter().flat_map(|edge| &live[edge.resume]).copied());
        let kernel_start = function.split_block(Function::ENTRY, 0);
        let resume_point = function.variables.push(B32);
        let header = function.new_block();
        let dispatch = function.new_block();
        let wake = function.new_block();
        let mut exits = function.order();
        exits.retain(|&block| function[block].terminator == Terminator::Exit);
        let mut b = Builder::new(function, Function::ENTRY);
        b.jump(header);

        let mut spill_slots = SlotPool::default();
        let mut slots_by_edge = Vec::new();
        for edge in &self.edges {
            let types = b.function.types(&live[edge.resume]);
            slots_by_edge.push(spill_slots.assign(&mut b, types));
        }
        let mut resume_blocks = Vec::new();
        for ((number, edge), slots) in (1..).zip(&self.edges).zip(slots_by_edge) {
            let live_variables: Vec<Variable> =
                live[edge.resume].iter().filter_map(|&value| variables[value]).collect();
            b.block = if edge.from == Function::ENTRY { kernel_start } else { edge.from };
            spill_slots.clear(&mut b);
            copy_variables(&mut b, &live_variables, &slots);
            let next = b.word(number);
            b.set(resume_point, next);
            b.jump(wake);

            b.block = b.new_block();
            resume_blocks.push((u64::from(number), b.block));
            copy_variables(&mut b, &slots, &live_variables);
            self.operand_slots.clear(&mut b);
            b.jump(edge.resume);
        }

        for block in exits {
            b.block = block;
            spill_slots.clear(&mut b);
            let finished = b.word(FINISHED);
            b.set(self.state, finished);
            b.jump(wake);
        }

        b.block = header;
        b.wave_effect(Wave::Reconverge);
        let is_ready = self.is_in_state(&mut b, READY);
        b.branch(is_ready, dispatch, wake);
        b.block = dispatch;
        let resume_point = b.get(resume_point);
        b.switch(resume_point, &resume_blocks, kernel_start);
        b.block = wake;
        self.wake_lanes(&mut b);
        b.jump(header);
    }

    fn is_in_state(&self, b: &mut Builder, state: u32) -> Value {
        let own = b.get(self.state);
        b.equals(own, state.into())
    }

    /// The end of the loop, which all lanes that have not exited run together.
    fn wake_lanes(&self, b: &mut Builder) {
        let ready = b.word(READY);
        b.wave_effect(Wave::Reconverge);
        let is_finished = self.is_in_state(b, FINISHED);
        b.exit_if(is_finished);
        b.wave_effect(Wave::Reconverge);
        if let Some(first) = self.collectives.first() {
            let may_execute = self.may_execute_collective(b, first.operands[0]);
            for (state, kind) in (AT_COLLECTIVE..).zip(&self.collectives) {
                let is_at_this_kind = self.is_in_state(b, state);
                let executes = b.and(may_execute, is_at_this_kind);
                b.when(executes, |b| {
                    let args: Values = kind.operands.iter().map(|&operand| b.get(operand)).collect();
                    if let Some(&result) = collectives::lower(b, kind.op, &args).first() {
                        b.set(self.result, result);
                    }
                });
            }
            b.set_if(may_execute, self.state, ready);
            b.wave_effect(Wave::Reconverge);
        }
        if self.has_barrier {
            let is_at_barrier = self.is_in_state(b, AT_BARRIER);
            let all_at_barrier = b.wave(Wave::All, &[is_at_barrier], B1);
            b.when(all_at_barrier, Builder::block_barrier);
            b.set_if(all_at_barrier, self.state, ready);
        }
    }

    /// Whether the lane is at a warp collective whose members have all arrived with the same mask, or have exited.
    fn may_execute_collective(&self, b: &mut Builder, member_mask: Variable) -> Value {
        let state = b.get(self.state);
        let member_mask = b.get(member_mask);
        let zero = b.word(0);
        let is_at_collective = b.compare_imm(Compare::GeU, state, AT_COLLECTIVE.into());
        let key = b.select(is_at_collective, member_mask, zero);
        let arrived = collectives::match_any(b, key);
        let not_exited = collectives::active_mask(b);
        let awaited = b.and(member_mask, not_exited);
        let not_arrived = b.not(arrived);
        let missing = b.and(awaited, not_arrived);
        let none_missing = b.equals(missing, 0);
        let is_complete = b.and(is_at_collective, none_missing);

        // If no lane can go on, a member mask was wrong. As on NVIDIA's hardware, the lanes that are there go on.
        let is_ready = self.is_in_state(b, READY);
        let makes_progress = b.or(is_ready, is_complete);
        let progressing = collectives::ballot(b, makes_progress);
        let is_deadlocked = b.equals(progressing, 0);
        let is_released = b.and(is_at_collective, is_deadlocked);
        b.or(is_complete, is_released)
    }
}

fn copy_variables(b: &mut Builder, from: &[Variable], to: &[Variable]) {
    for (&from, &to) in from.iter().zip(to) {
        let value = b.get(from);
        b.set(to, value);
    }
}

/// A fault ends only the thread that has it, which others may be polling for. So they exit too, once they see it.
fn exit_after_fault(b: &mut Builder, polls: Variable, implicit_args: &mut ImplicitArgs) {
    let count = b.get(polls);
    let count = b.add_imm(count, 1);
    b.set(polls, count);
    let since_last_check = b.and_imm(count, POLLS_PER_FAULT_CHECK - 1);
    let is_due = b.equals(since_last_check, 0);
    b.when(is_due, |b| {
        let record = implicit_args.get(b, ImplicitArg::FaultRecord);
        let address = b.add_imm(record, mailbox::FAULT_STATUS);
        let status = b.load(relaxed(Space::Global), address, B32);
        let has_faulted = b.compare_imm(Compare::Ne, status, 0);
        b.exit_if(has_faulted);
    });
}
