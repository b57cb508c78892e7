//! Turns the general form's plan into the interpreter's steps, and gives each value a row.

use std::collections::HashMap;

use understudy_ir::form::general::Plan;
use understudy_ir::{self as ir, Block, Function, Instruction, Op, Terminator, Type, Value, abi};

use super::{Area, Code, Edge, End, Move, Operand, Program, Step, Wait, WaitKind, blend, lanewise};
use crate::kernel::row::{Buffer, Row};
use crate::kernel::site::Site;

impl Program {
    /// Gives `None` if there is no memory for it.
    pub fn new(prepared: &Function) -> Option<Program> {
        let plan = Plan::new(prepared);
        let mut decoder = Decoder {
            plan: &plan,
            function: &plan.function,
            constants: Vec::new(),
            operands: vec![None; plan.function.values().len()],
            uses_left: HashMap::new(),
            free: Vec::new(),
            scratch_rows: 0,
            most_scratch_rows: 0,
        };
        let blocks = plan.function.blocks.keys().map(|block| decoder.block(block)).collect();
        let mut constants = Buffer::default();
        let start = constants.reserve(decoder.constants.len() * abi::ROW_BYTES as usize)?;
        for (index, &(ty, bits)) in decoder.constants.iter().enumerate() {
            // SAFETY: the buffer has the widest row for each constant.
            unsafe { Row(start.add(index * abi::ROW_BYTES as usize)).fill(ty, bits) };
        }
        Some(Program {
            blocks,
            polling: plan.function.blocks.keys().map(|block| plan.polling.contains(block)).collect(),
            constants,
            start: plan.pc(Function::ENTRY),
            frame_bytes: plan.frame_bytes,
            scratch_bytes: decoder.most_scratch_rows * abi::ROW_BYTES,
        })
    }
}

struct Decoder<'a> {
    plan: &'a Plan,
    function: &'a Function,
    constants: Vec<(Type, u64)>,
    /// The rows of constants, and of the values that the current block has computed.
    operands: Vec<Option<Operand>>,
    /// How often the rest of the current block reads each value.
    uses_left: HashMap<Value, u32>,
    /// Scratch rows are used again as soon as they can be, which keeps a long block's in the cache.
    free: Vec<Operand>,
    scratch_rows: u32,
    most_scratch_rows: u32,
}

impl Decoder<'_> {
    fn block(&mut self, block: Block) -> Code {
        (self.scratch_rows, self.uses_left) = (0, HashMap::new());
        self.free.clear();
        let function = self.function;
        function.uses(block).for_each(|value| *self.uses_left.entry(value).or_default() += 1);
        let code = match self.plan.wait(block) {
            Some(inst) => Code::Wait(self.wait(block, inst)),
            None => {
                let mut steps = Vec::new();
                function.instructions(block).for_each(|inst| self.instruction(inst, &mut steps));
                let end = self.end(block, &mut steps);
                Code::Steps(steps, end)
            }
        };
        function.definitions(block).for_each(|value| self.operands[value.as_u32() as usize] = None);
        code
    }

    fn scratch(&mut self) -> Operand {
        self.free.pop().unwrap_or_else(|| {
            self.scratch_rows += 1;
            self.most_scratch_rows = self.most_scratch_rows.max(self.scratch_rows);
            Operand { area: Area::Scratch, offset: (self.scratch_rows - 1) * abi::ROW_BYTES }
        })
    }

    fn slot(&self, value: Value) -> Option<Operand> {
        self.plan.slots[value].map(|offset| Operand { area: Area::Frame, offset })
    }

    fn operand(&mut self, value: Value) -> Operand {
        let known = &mut self.operands[value.as_u32() as usize];
        if let (None, Some(bits)) = (*known, self.function.as_constant(value)) {
            *known = Some(Operand { area: Area::Constants, offset: self.constants.len() as u32 * abi::ROW_BYTES });
            self.constants.push((self.function.ty(value), bits));
        }
        known
            .or_else(|| self.plan.slots[value].map(|offset| Operand { area: Area::Frame, offset }))
            .expect("a value from another block has a slot")
    }

    /// The rows of the arguments and then of the results, and the moves that put results in their slots.
    fn rows(&mut self, inst: &Instruction) -> (Vec<Operand>, Vec<Move>) {
        let mut rows: Vec<Operand> = inst.args.iter().map(|&arg| self.operand(arg)).collect();
        let mut moves = Vec::new();
        for &result in &inst.results {
            let from = self.scratch();
            rows.push(from);
            self.operands[result.as_u32() as usize] = Some(from);
            moves.extend(self.slot(result).map(|to| Move { blend: blend(self.function.ty(result)), to, from }));
        }
        for (index, (value, row)) in inst.args.iter().chain(&inst.results).zip(&rows).enumerate() {
            let left = self.uses_left.entry(*value).or_default();
            *left -= u32::from(index < inst.args.len());
            if *left == 0 && row.area == Area::Scratch {
                self.free.push(*row);
            }
        }
        (rows, moves)
    }

    fn instruction(&mut self, inst: &Instruction, steps: &mut Vec<Step>) {
        let (rows, moves) = self.rows(inst);
        steps.push(match inst.op {
            Op::Fence(scope) => Step::Fence(scope),
            op if abi::is_site(op) => Step::Site(inst.site, rows.into()),
            op if inst.args.is_empty() => Step::Source(op, self.function.ty(inst.results[0]), rows[0]),
            op => {
                let handler = lanewise::handler(op, self.function.ty(inst.args[0]), self.function.ty(inst.results[0]));
                let arg = |index: usize| rows[index.min(inst.args.len() - 1)];
                Step::Pure(handler, [rows[inst.args.len()], arg(0), arg(1), arg(2)])
            }
        });
        steps.extend(moves.into_iter().map(Step::Move));
    }

    fn wait(&mut self, block: Block, inst: &Instruction) -> Wait {
        let kind = match inst.op {
            Op::Barrier(barrier) => WaitKind::Barrier(barrier),
            Op::Warp(_) => WaitKind::Lanes(Site::new(self.function, inst)),
            _ => WaitKind::Warp(Site::new(self.function, inst)),
        };
        let (operands, moves) = self.rows(inst);
        let next = self.function.successors(block).next().expect("a wait is followed by a jump");
        Wait { kind, operands: operands.into(), moves, next: self.plan.pc(next) }
    }

    fn end(&mut self, block: Block, steps: &mut Vec<Step>) -> End {
        let function = self.function;
        match &function[block].terminator {
            Terminator::Jump(edge) => End::Jump(self.edge(block, edge, steps)),
            Terminator::Branch(condition, edges) => {
                End::Branch(self.operand(*condition), edges.each_ref().map(|edge| self.edge(block, edge, steps)))
            }
            Terminator::Trap(trap) => End::Trap(*trap),
            _ => End::Exit,
        }
    }

    /// An argument whose slot another move of the edge overwrites is first copied aside, by a step added to `steps`.
    fn edge(&mut self, block: Block, edge: &ir::Edge, steps: &mut Vec<Step>) -> Edge {
        let mut moves: Vec<Move> = Vec::new();
        for (&arg, &param) in edge.args.iter().zip(&self.function[edge.block].params) {
            let (blend, to) = (blend(self.function.ty(arg)), self.slot(param).expect("a parameter has a slot"));
            let mut from = self.operand(arg);
            if moves.iter().any(|earlier| earlier.to == from) {
                let aside = self.scratch();
                steps.push(Step::Move(Move { blend, to: aside, from }));
                from = aside;
            }
            moves.extend((to != from).then_some(Move { blend, to, from }));
        }
        Edge { pc: self.plan.pc(edge.block), is_direct: self.plan.is_direct(block, edge.block), moves }
    }
}
