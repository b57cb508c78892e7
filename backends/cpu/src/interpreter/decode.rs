//! Turns the plan of the SIMT fallback into micro-ops, and allocates a lane vector to each value.

use smallvec::SmallVec;
use understudy_backend::lanes::LaneVector;
use understudy_ir::effects::Convergence;
use understudy_ir::simt::fallback::FallbackPlan;
use understudy_ir::{BasicBlock, Edge, Function, Instruction, Op, Scope, Special, Target, Terminator};
use understudy_ir::{Type, Value, WarpOp, abi};

use super::combine::{Combiner, FoldedAddress, Pattern, Superinstruction, index};
use super::memory::{self, Direction};
use super::micro_op::{AccessInfo, Handler, MicroOp, SideTables};
use super::multiversion::Multiversioned;
use super::operand::{Area, Operand};
use super::program::{BlockExit, DecodedBlock, DecodedEdge, DecodedSuspendPoint, MaskedMove, Program, SuspendKind};
use super::{lanewise, runtime};
use crate::exec::Buffer;

/// Lane vectors start at multiples of this, so that no SIMD register's worth crosses a cache line.
const SIMD_BYTES: u32 = 32;

impl Program {
    /// Its micro-ops use the instructions of `target`, which this CPU must have. Gives `None` if there is no memory for
    /// it.
    pub fn new(prepared: &Function, target: Option<Target>) -> Option<Program> {
        let plan = FallbackPlan::new(prepared);
        let function = &plan.function;
        let spare_frame = (function.blocks.len() as u32).next_multiple_of(SIMD_BYTES);
        let mut decoder = Decoder {
            plan: &plan,
            function,
            target,
            combiner: Combiner::new(&plan),
            tables: SideTables::default(),
            scratch_bytes: spare_frame + plan.frame_bytes,
            constants: Vec::new(),
            constant_bytes: 0,
            assignments: vec![None; function.values().len()],
            free: Vec::new(),
        };
        let blocks = function.blocks.keys().map(|block| decoder.block(block)).collect();
        if decoder.scratch_bytes.max(decoder.constant_bytes) >= Operand::OFFSET_LIMIT {
            return None;
        }
        let mut constants = Buffer::default();
        let start = constants.reserve(decoder.constant_bytes as usize)?;
        for Constant { offset, ty, bits } in decoder.constants {
            // SAFETY: the buffer has room for a vector of this type there.
            unsafe { LaneVector(start.add(offset as usize)).splat(ty, bits) };
        }
        Some(Program {
            blocks,
            constants,
            tables: decoder.tables,
            spare_frame,
            start: plan.pc(Function::ENTRY),
            frame_bytes: plan.frame_bytes,
            scratch_bytes: decoder.scratch_bytes,
        })
    }
}

struct Constant {
    offset: u32,
    ty: Type,
    bits: u64,
}

/// The lane vector that a value has been given.
#[derive(Clone, Copy)]
struct Assignment {
    operand: Operand,
    /// Whether the vector is free again after the value's last use.
    is_temporary: bool,
}

struct Decoder<'a> {
    plan: &'a FallbackPlan,
    function: &'a Function,
    target: Option<Target>,
    combiner: Combiner<'a>,
    tables: SideTables,
    scratch_bytes: u32,
    constants: Vec<Constant>,
    constant_bytes: u32,
    /// Those of constants, and of the values that the current basic block has computed.
    assignments: Vec<Option<Assignment>>,
    /// Temporaries are used again as soon as they can be, which keeps a long basic block's in the cache.
    free: Vec<Operand>,
}

/// Adds a vector of `bytes` to an area of `size`, and gives its offset.
fn grow(size: &mut u32, bytes: u32) -> u32 {
    let offset = *size;
    *size = size.saturating_add(bytes.next_multiple_of(SIMD_BYTES));
    offset
}

/// Allocating lane vectors.
impl Decoder<'_> {
    /// The value's spill slot, if it has one, in the frame or in the staged frame.
    fn slot(&self, value: Value, area: Area) -> Option<Operand> {
        self.plan.spill_slots[value].map(|offset| Operand::new(area, offset))
    }

    fn new_scratch(&mut self, bytes: u32) -> Operand {
        Operand::new(Area::Scratch, grow(&mut self.scratch_bytes, bytes))
    }

    /// Where an argument is.
    fn operand(&mut self, value: Value) -> Operand {
        if let Some(assignment) = self.assignments[index(value)] {
            return assignment.operand;
        }
        let Some(bits) = self.function.as_constant(value) else {
            return self.slot(value, Area::Frame).expect("a value from another basic block has a slot");
        };
        let ty = self.function.ty(value);
        let offset = grow(&mut self.constant_bytes, abi::lane_vector_bytes(ty));
        self.constants.push(Constant { offset, ty, bits });
        let operand = Operand::new(Area::Constants, offset);
        self.assignments[index(value)] = Some(Assignment { operand, is_temporary: false });
        operand
    }

    /// Gives a result a lane vector, and sees that it gets to its spill slot.
    fn assign(&mut self, selected: &Superinstruction, result: Value, decoded: &mut DecodedBlock) -> Operand {
        let ty = self.function.ty(result);
        let staged = self.slot(result, Area::Staged);
        let lasting = |operand| Assignment { operand, is_temporary: false };
        let assignment = if let Op::Special(Special::ThreadIndex(axis)) = selected.inst.op {
            lasting(Operand::new(Area::Threads, axis as u32 * abi::lane_vector_bytes(ty)))
        } else if selected.is_warp_invariant {
            lasting(self.new_scratch(abi::lane_vector_bytes(ty)))
        } else if let Some(staged) = staged {
            lasting(staged)
        } else {
            let operand = self.free.pop().unwrap_or_else(|| self.new_scratch(abi::LANE_VECTOR_BYTES));
            Assignment { operand, is_temporary: true }
        };
        self.assignments[index(result)] = Some(assignment);
        if let Some(slot) = self.slot(result, Area::Frame) {
            let moves = if staged == Some(assignment.operand) { &mut decoded.commits } else { &mut decoded.spills };
            moves.push(self.masked_move(ty, slot, assignment.operand));
        }
        assignment.operand
    }

    fn count_read(&mut self, value: Value) {
        self.combiner.reads[index(value)] -= 1;
        self.release_if_dead(value);
    }

    fn release_if_dead(&mut self, value: Value) {
        if self.combiner.reads[index(value)] == 0
            && let Some(Assignment { operand, is_temporary: true }) = self.assignments[index(value)]
        {
            self.free.push(operand);
        }
    }
}

/// Making micro-ops.
impl Decoder<'_> {
    fn block(&mut self, block: BasicBlock) -> DecodedBlock {
        let mut decoded = DecodedBlock { is_polling: self.plan.polling.contains(block), ..DecodedBlock::default() };
        for selected in self.combiner.select(block) {
            let inst = selected.inst;
            let args: SmallVec<[Operand; 8]> = selected.args.iter().map(|&arg| self.operand(arg)).collect();
            let results: SmallVec<[Operand; 8]> =
                inst.results.iter().map(|&result| self.assign(&selected, result, &mut decoded)).collect();
            if self.plan.suspend_point(block).is_some() {
                let operands = [&args[..], &results].concat();
                decoded.suspend_point = Some(Box::new(self.suspend_point(block, inst, operands, &decoded.commits)));
            }
            let micro_ops = if selected.is_warp_invariant { &mut decoded.warp_invariant } else { &mut decoded.body };
            match selected.pattern {
                Pattern::Access(address) => self.access(inst, address, &args, &results, micro_ops),
                _ => micro_ops.extend(self.computation(&selected, &args, &results)),
            }
            for &arg in &selected.args {
                self.count_read(arg);
            }
            for &result in &inst.results {
                self.release_if_dead(result);
            }
        }
        decoded.exit = self.exit(block, &mut decoded.spills);
        for value in self.function[block].terminator.uses() {
            self.count_read(value);
        }
        for value in self.function.definitions(block) {
            self.assignments[index(value)] = None;
        }
        decoded
    }

    fn masked_move(&self, ty: Type, to: Operand, from: Operand) -> MaskedMove {
        MaskedMove { copy: lanewise::masked_copy(ty).pick(self.target), to, from }
    }

    fn micro_op(
        &self,
        handler: Multiversioned<Handler>,
        operands: impl IntoIterator<Item = Operand>,
        immediate: u64,
    ) -> MicroOp {
        let mut operands = operands.into_iter();
        let operands = std::array::from_fn(|_| operands.next().unwrap_or_default());
        MicroOp { handler: handler.pick(self.target), operands, immediate, access: AccessInfo::default() }
    }

    /// Adds a micro-op for each value that a plain load or store moves.
    fn access(
        &self,
        inst: &Instruction,
        FoldedAddress { mode, scale, offset }: FoldedAddress,
        args: &[Operand],
        results: &[Operand],
        micro_ops: &mut Vec<MicroOp>,
    ) {
        let (address, stored) = args.split_at(mode.operand_count());
        let (direction, values) =
            if stored.is_empty() { (Direction::Load, results) } else { (Direction::Store, stored) };
        let ty = self.function.ty(inst.accessed_values()[0]);
        let handler = memory::handler(direction, mode, ty);
        let value_bytes = ty.bytes() as u16;
        let bytes = value_bytes * values.len() as u16;
        for (element, value) in (0..).zip(values) {
            let element_offset = element * value_bytes;
            micro_ops.push(MicroOp {
                access: AccessInfo { scale, site: inst.site, line: inst.line, bytes, element_offset },
                ..self.micro_op(handler, [value].into_iter().chain(address).copied(), offset)
            });
        }
    }

    /// The micro-op of anything else, if it needs one.
    fn computation(&mut self, selected: &Superinstruction, args: &[Operand], results: &[Operand]) -> Option<MicroOp> {
        let function = self.function;
        let inst = selected.inst;
        let result_type = || function.ty(inst.results[0]);
        let (handler, immediate) = match (selected.pattern, inst.op) {
            (Pattern::Shift(op, count), _) => (lanewise::shift(op, result_type()), count),
            (Pattern::MulAdd, _) => (lanewise::mul_add(), 0),
            (Pattern::ReplaceNan, _) => (lanewise::replace_nan(result_type()), 0),
            // Thread indices are read in place, one thread runs the block, and the lane scheduler does the waiting.
            (_, Op::Special(Special::ThreadIndex(_)) | Op::Fence(Scope::Block)) => return None,
            (_, Op::Barrier(_) | Op::Warp(WarpOp::Sync)) => return None,
            (_, Op::Fence(Scope::System)) => (runtime::FENCE, 0),
            (_, Op::Warp(WarpOp::Shuffle)) => (lanewise::shuffle(), 0),
            (_, op) if abi::is_call_site(op) => {
                let first = self.tables.site_operands.len() as u64;
                self.tables.site_operands.extend(args.iter().chain(results));
                let access = AccessInfo { site: inst.site, ..AccessInfo::default() };
                return Some(MicroOp { access, ..self.micro_op(runtime::CALL_SITE, [], first) });
            }
            (_, op) if args.is_empty() => {
                self.tables.sources.push((op, result_type()));
                (runtime::source(), self.tables.sources.len() as u64 - 1)
            }
            (_, op) => (lanewise::handler(op, function.ty(inst.args[0]), result_type()), 0),
        };
        Some(self.micro_op(handler, results.iter().chain(args).copied(), immediate))
    }

    fn suspend_point(
        &self,
        block: BasicBlock,
        inst: &Instruction,
        operands: Vec<Operand>,
        commits: &[MaskedMove],
    ) -> DecodedSuspendPoint {
        let kind = match inst.op {
            Op::Barrier(barrier) => SuspendKind::Barrier(barrier),
            op => SuspendKind::Collective {
                site: inst.site,
                has_member_mask: op.effects().convergence == Convergence::MemberMask,
            },
        };
        let next = self.function.successors(block).next().expect("a suspend point is followed by a jump");
        DecodedSuspendPoint { kind, operands: operands.into(), commits: commits.to_vec(), next: self.plan.pc(next) }
    }

    fn exit(&mut self, block: BasicBlock, spills: &mut Vec<MaskedMove>) -> BlockExit {
        let function = self.function;
        match &function[block].terminator {
            Terminator::Jump(edge) => BlockExit::Jump(self.edge(block, edge, spills)),
            Terminator::Branch(condition, edges) => {
                BlockExit::Branch(self.operand(*condition), edges.each_ref().map(|edge| self.edge(block, edge, spills)))
            }
            Terminator::Trap(trap) => BlockExit::Trap(*trap),
            _ => BlockExit::Exit,
        }
    }

    /// Sequentialises the parallel copy that binds the target's parameters. An argument whose slot an earlier move
    /// overwrites is first copied aside, by a move added to `spills`.
    fn edge(&mut self, block: BasicBlock, edge: &Edge, spills: &mut Vec<MaskedMove>) -> DecodedEdge {
        let mut moves: Vec<MaskedMove> = Vec::new();
        for (&arg, &param) in edge.args.iter().zip(&self.function[edge.block].params) {
            let ty = self.function.ty(arg);
            let to = self.slot(param, Area::Frame).expect("a parameter has a slot");
            // A staged vector may be the slot under another name.
            let mut from = self.slot(arg, Area::Frame).unwrap_or_else(|| self.operand(arg));
            if moves.iter().any(|earlier| earlier.to == from) {
                let aside = self.new_scratch(abi::lane_vector_bytes(ty));
                spills.push(self.masked_move(ty, aside, from));
                from = aside;
            }
            if to != from {
                moves.push(self.masked_move(ty, to, from));
            }
        }
        DecodedEdge { pc: self.plan.pc(edge.block), direct_jump: self.plan.direct_jump(block, edge.block), moves }
    }
}
