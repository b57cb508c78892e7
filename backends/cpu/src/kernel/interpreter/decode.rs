//! Turns the general form's plan into the interpreter's steps, and gives each value a row.

use smallvec::SmallVec;
use understudy_ir::simt::fallback::FallbackPlan;
use understudy_ir::{self as ir, BasicBlock, Function, Instruction, Op, Scope, Special, Target, Terminator};
use understudy_ir::{Type, Value, WarpOp, abi};

use super::combine::{Combiner, Kind, Task, index};
use super::memory::{self, Addressing, Direction};
use super::step::{AccessFacts, Area, Handler, Operand, Step, Versions};
use super::{Code, Edge, End, Move, Program, SuspendPoint, WaitKind, lanewise, runtime};
use crate::kernel::row::{Buffer, Row};
use crate::kernel::site::Site;

/// Rows start at multiples of this, so that no vector crosses a cache line.
const VECTOR_BYTES: u32 = 32;

impl Program {
    /// Its steps use the instructions of `target`, which this CPU must have. Gives `None` if there is no memory for it.
    pub fn new(prepared: &Function, target: Option<Target>) -> Option<Program> {
        let plan = FallbackPlan::new(prepared);
        let function = &plan.function;
        let spare_frame = (function.blocks.len() as u32).next_multiple_of(VECTOR_BYTES);
        let mut decoder = Decoder {
            plan: &plan,
            function,
            target,
            combiner: Combiner::new(&plan),
            program: Program {
                blocks: Vec::new(),
                constants: Buffer::default(),
                sources: Vec::new(),
                site_operands: Vec::new(),
                spare_frame,
                start: plan.pc(Function::ENTRY),
                frame_bytes: plan.frame_bytes,
                scratch_bytes: spare_frame + plan.frame_bytes,
            },
            constants: Vec::new(),
            constant_bytes: 0,
            places: vec![None; function.values().len()],
            free: Vec::new(),
        };
        decoder.program.blocks = function.blocks.keys().map(|block| decoder.block(block)).collect();
        let Decoder { mut program, constants, constant_bytes, .. } = decoder;
        let start = program.constants.reserve(constant_bytes as usize)?;
        for (offset, ty, bits) in constants {
            // SAFETY: the buffer has a row of this type there.
            unsafe { Row(start.add(offset as usize)).splat(ty, bits) };
        }
        (program.scratch_bytes.max(constant_bytes) < Operand::REACH).then_some(program)
    }
}

#[derive(Clone, Copy)]
struct Place {
    row: Operand,
    /// Whether the row is free again after the value's last use.
    is_lent: bool,
}

struct Decoder<'a> {
    plan: &'a FallbackPlan,
    function: &'a Function,
    target: Option<Target>,
    combiner: Combiner<'a>,
    program: Program,
    /// Each with its offset.
    constants: Vec<(u32, Type, u64)>,
    constant_bytes: u32,
    /// Those of constants, and of the values that the current block has computed.
    places: Vec<Option<Place>>,
    /// Scratch rows are used again as soon as they can be, which keeps a long block's in the cache.
    free: Vec<Operand>,
}

/// Adds a row to an area of `size`, and gives its offset.
fn grow(size: &mut u32, bytes: u32) -> u32 {
    std::mem::replace(size, size.saturating_add(bytes.next_multiple_of(VECTOR_BYTES)))
}

impl Decoder<'_> {
    fn block(&mut self, block: BasicBlock) -> Code {
        let mut code = Code { is_polling: self.plan.polling.contains(block), ..Code::default() };
        for task in self.combiner.tasks(block) {
            let args: SmallVec<[Operand; 8]> = task.args.iter().map(|&arg| self.operand(arg)).collect();
            let results: SmallVec<[Operand; 8]> =
                task.inst.results.iter().map(|&result| self.place(&task, result, &mut code)).collect();
            if self.plan.wait(block).is_some() {
                code.wait = Some(Box::new(self.wait(block, task.inst, [&args[..], &results].concat(), &code)));
            }
            let steps = if task.is_shared { &mut code.once } else { &mut code.steps };
            self.steps(block, &task, &args, &results, steps);
            task.args.iter().for_each(|&arg| self.count_read(arg));
            task.inst.results.iter().for_each(|&result| self.release_if_dead(result));
        }
        code.end = self.end(block, &mut code.saves);
        self.function[block].terminator.uses().for_each(|value| self.count_read(value));
        self.function.definitions(block).for_each(|value| self.places[index(value)] = None);
        code
    }

    fn slot(&self, value: Value, area: Area) -> Option<Operand> {
        self.plan.slots[value].map(|offset| Operand::new(area, offset))
    }

    fn new_scratch(&mut self, bytes: u32) -> Operand {
        Operand::new(Area::Scratch, grow(&mut self.program.scratch_bytes, bytes))
    }

    fn operand(&mut self, value: Value) -> Operand {
        if let (None, Some(bits)) = (self.places[index(value)], self.function.as_constant(value)) {
            let ty = self.function.ty(value);
            let offset = grow(&mut self.constant_bytes, abi::lane_vector_bytes(ty));
            self.constants.push((offset, ty, bits));
            self.places[index(value)] = Some(Place { row: Operand::new(Area::Constants, offset), is_lent: false });
        }
        let known = self.places[index(value)].map(|place| place.row);
        known.or_else(|| self.slot(value, Area::Frame)).expect("a value from another block has a slot")
    }

    /// Gives a task's result a row, and sees that it gets to its slot.
    fn place(&mut self, task: &Task, result: Value, code: &mut Code) -> Operand {
        let (ty, staged) = (self.function.ty(result), self.slot(result, Area::Staged));
        let (row, is_lent) = match (task.inst.op, staged) {
            (Op::Special(Special::ThreadIndex(axis)), _) => {
                (Operand::new(Area::Threads, axis as u32 * abi::lane_vector_bytes(ty)), false)
            }
            _ if task.is_shared => (self.new_scratch(abi::lane_vector_bytes(ty)), false),
            (_, Some(staged)) => (staged, false),
            _ => (self.free.pop().unwrap_or_else(|| self.new_scratch(abi::LANE_VECTOR_BYTES)), true),
        };
        self.places[index(result)] = Some(Place { row, is_lent });
        if let Some(slot) = self.slot(result, Area::Frame) {
            let moves = if staged == Some(row) { &mut code.commits } else { &mut code.saves };
            moves.push(self.copy(ty, slot, row));
        }
        row
    }

    fn count_read(&mut self, value: Value) {
        self.combiner.reads[index(value)] -= 1;
        self.release_if_dead(value);
    }

    fn release_if_dead(&mut self, value: Value) {
        let is_dead = self.combiner.reads[index(value)] == 0;
        self.free.extend(self.places[index(value)].filter(|place| is_dead && place.is_lent).map(|place| place.row));
    }

    fn copy(&self, ty: Type, to: Operand, from: Operand) -> Move {
        Move { blend: lanewise::blend(ty).pick(self.target), to, from }
    }

    fn step(&self, handler: Versions<Handler>, rows: impl IntoIterator<Item = Operand>, immediate: u64) -> Step {
        let mut rows = rows.into_iter();
        let rows = std::array::from_fn(|_| rows.next().unwrap_or_default());
        Step { run: handler.pick(self.target), rows, immediate, access: AccessFacts::default() }
    }

    fn steps(&mut self, block: BasicBlock, task: &Task, args: &[Operand], results: &[Operand], steps: &mut Vec<Step>) {
        let (function, inst) = (self.function, task.inst);
        let result_type = || function.ty(inst.results[0]);
        let (handler, immediate) = match (task.kind, inst.op) {
            (Kind::Access { addressing, scale, offset }, op) => {
                let (address, stored) =
                    args.split_at(2 - usize::from(matches!(addressing, Addressing::Flat | Addressing::Shared)));
                let (direction, values, ty) = match op {
                    Op::Load(_) => (Direction::Load, results, result_type()),
                    _ => (Direction::Store, stored, function.ty(inst.args[1])),
                };
                let (handler, size) = (memory::handler(direction, addressing, ty), ty.bytes() as u16);
                let (site, line, bytes) = (inst.site, inst.line, size * values.len() as u16);
                return steps.extend((0..).zip(values).map(|(at, value)| Step {
                    access: AccessFacts { scale, site, line, bytes, element: at * size },
                    ..self.step(handler, [value].into_iter().chain(address).copied(), offset)
                }));
            }
            (Kind::Shift(op, count), _) => (lanewise::shift(op, result_type()), count),
            (Kind::MulAdd, _) => (lanewise::mul_add(), 0),
            (Kind::ReplaceNan, _) => (lanewise::replace_nan(result_type()), 0),
            (_, Op::Special(Special::ThreadIndex(_)) | Op::Fence(Scope::Block)) => return,
            (_, Op::Barrier(_) | Op::Warp(WarpOp::Sync)) => return,
            (_, Op::Fence(Scope::System)) => (runtime::FENCE, 0),
            (_, Op::Warp(WarpOp::Shuffle)) => (lanewise::shuffle(), 0),
            (_, op) if op.is_collective() => (runtime::COLLECTIVE, block.as_u32().into()),
            (_, op) if abi::is_site(op) => {
                let first = self.program.site_operands.len() as u64;
                self.program.site_operands.extend(args.iter().chain(results));
                let access = AccessFacts { site: inst.site, ..AccessFacts::default() };
                return steps.push(Step { access, ..self.step(runtime::SITE, [], first) });
            }
            (_, op) if args.is_empty() => {
                self.program.sources.push((op, result_type()));
                (runtime::source(), self.program.sources.len() as u64 - 1)
            }
            (_, op) => (lanewise::handler(op, function.ty(inst.args[0]), result_type()), 0),
        };
        steps.push(self.step(handler, results.iter().chain(args).copied(), immediate));
    }

    fn wait(&self, block: BasicBlock, inst: &Instruction, operands: Vec<Operand>, code: &Code) -> SuspendPoint {
        let kind = match inst.op {
            Op::Barrier(barrier) => WaitKind::Barrier(barrier),
            Op::Warp(_) => WaitKind::Lanes(Site::new(self.function, inst)),
            _ => WaitKind::Warp(Site::new(self.function, inst)),
        };
        let next = self.function.successors(block).next().expect("a wait is followed by a jump");
        SuspendPoint { kind, operands: operands.into(), moves: code.commits.clone(), next: self.plan.pc(next) }
    }

    fn end(&mut self, block: BasicBlock, saves: &mut Vec<Move>) -> End {
        let function = self.function;
        match &function[block].terminator {
            Terminator::Jump(edge) => End::Jump(self.edge(block, edge, saves)),
            Terminator::Branch(condition, edges) => {
                End::Branch(self.operand(*condition), edges.each_ref().map(|edge| self.edge(block, edge, saves)))
            }
            Terminator::Trap(trap) => End::Trap(*trap),
            _ => End::Exit,
        }
    }

    /// An argument whose slot another move of the edge overwrites is first copied aside, by a move added to `saves`.
    fn edge(&mut self, block: BasicBlock, edge: &ir::Edge, saves: &mut Vec<Move>) -> Edge {
        let mut moves: Vec<Move> = Vec::new();
        for (&arg, &param) in edge.args.iter().zip(&self.function[edge.block].params) {
            let (ty, to) = (self.function.ty(arg), self.slot(param, Area::Frame).expect("a parameter has a slot"));
            // A staged row may be the slot under another name.
            let mut from = self.slot(arg, Area::Frame).unwrap_or_else(|| self.operand(arg));
            if moves.iter().any(|earlier| earlier.to == from) {
                let aside = self.new_scratch(abi::lane_vector_bytes(ty));
                saves.push(self.copy(ty, aside, from));
                from = aside;
            }
            moves.extend((to != from).then(|| self.copy(ty, to, from)));
        }
        Edge { pc: self.plan.pc(edge.block), onward: self.plan.onward(block, edge.block), moves }
    }
}
