//! The pass that puts instrumentation points round a kernel's accesses, fences and warp collectives.
//!
//! It runs after everything that decides how floating-point operations round, so a checked kernel computes the same.

use cranelift_entity::SecondaryMap;
use smallvec::smallvec;

use super::accesses::{GroupOperands, find_groups};
use super::definedness::{Taints, is_traced};
use super::metadata::{AccessGroup, ElementAccess, InstrumentationPoint, Metadata, ValueUse};
use super::provenance::Provenance;
use super::{barriers, bounds};
use crate::analysis::Cfg;
use crate::effects::{AccessExtent, Action, Convergence, MATRIX_ROW_BYTES, MemoryAccess, MemoryEffect};
use crate::{
    Atomic, BasicBlock, Builder, Compare, Function, Inst, Instruction, Intrinsic, Kernel, Op, Space, Special,
    Terminator, Type, Value, WarpOp,
};

/// How many lanes give the rows of one of `ldmatrix`'s results.
const ROWS_PER_RESULT: usize = 8;
/// So one argument, in 32 lanes, serves this many results.
const RESULTS_PER_ADDRESS: usize = 4;

pub fn run(kernel: &mut Kernel) {
    let Some(mut metadata) = kernel.metadata.take() else { return };
    if metadata.instrumentation.bounds || metadata.instrumentation.events {
        instrument_function(kernel.entry_mut(), &mut metadata);
    }
    kernel.requirements.scheduler = metadata.instrumentation.events;
    kernel.metadata = Some(metadata);
}

fn instrument_function(function: &mut Function, metadata: &mut Metadata) {
    let uses = function.use_counts();
    let mut groups = find_groups(function, &Provenance::new(function, metadata), &uses);
    let mut epilogues = barriers::analyse(function, metadata);
    let cfg = Cfg::new(function);
    let taints = Taints::new(function, metadata.instrumentation.definedness);
    let guards_write = branches_that_guard_writes(function, &cfg);
    let mut instrumenter = Instrumenter { metadata, taints, uses };
    for &block in &cfg.order {
        let insts = std::mem::take(&mut function[block].insts);
        let terminator = function[block].terminator.clone();
        let mut builder = Builder::new(function, block);
        if let Some(epilogue) = epilogues[block].take() {
            builder.line = epilogue.line;
            instrumenter.emit(&mut builder, InstrumentationPoint::Epilogue(epilogue.barriers), &[]);
        }
        for inst in insts {
            instrumenter.instrument(&mut builder, inst, groups.remove(&inst));
        }
        if let Terminator::Branch(condition, _) = terminator {
            instrumenter.check_use(&mut builder, condition, ValueUse::Branch { guards_write: guards_write[block] });
        }
        builder.terminate(terminator);
        instrumenter.taints.pass_along_edges(&mut builder);
    }
    let is_variable_marker = |op: Op| matches!(metadata.point_of(op), Some(InstrumentationPoint::Variable(_)));
    function.rewrite(|_, inst| is_variable_marker(inst.op).then(|| smallvec![inst.args[0]]));
}

/// The blocks that lead straight to a write of global memory, by the only way to it.
fn branches_that_guard_writes(function: &Function, cfg: &Cfg) -> SecondaryMap<BasicBlock, bool> {
    let writes_global = |inst: &Instruction| {
        inst.op.effects().access().is_some_and(|access| access.writes() && access.space == Space::Global)
    };
    let mut guards = SecondaryMap::new();
    for &block in &cfg.order {
        if let [only] = cfg.predecessors[block][..] {
            guards[only] |= function.instructions(block).any(writes_global);
        }
    }
    guards
}

struct Instrumenter<'a> {
    metadata: &'a mut Metadata,
    taints: Taints,
    uses: SecondaryMap<Value, u32>,
}

impl Instrumenter<'_> {
    fn emit(&mut self, builder: &mut Builder, point: InstrumentationPoint, args: &[Value]) {
        self.metadata.emit(builder, point, args, &[]);
    }

    /// Tells the sanitizer of a use that matters, if the value may be uninitialised.
    fn check_use(&mut self, builder: &mut Builder, value: Value, how: ValueUse) {
        if let Some(taint) = self.taints.get(value) {
            self.emit(builder, InstrumentationPoint::Use(how), &[taint]);
        }
    }

    /// Appends an instruction with its instrumentation. `group` is the one that starts with it.
    fn instrument(&mut self, builder: &mut Builder, id: Inst, group: Option<GroupOperands>) {
        let inst = builder.function[id].clone();
        let access = inst.op.effects().access();
        builder.line = inst.line;
        if let Some(operands) = group {
            self.check_use(builder, operands.root, ValueUse::Address(operands.group.space));
            self.check_group(builder, operands);
        }
        builder.function[builder.block].insts.push(id);
        if inst.op.is_pure() {
            self.taints.propagate(builder, &inst);
        } else if self.metadata.instrumentation.events {
            self.report_synchronisation(builder, &inst);
        }
        if let Some(access @ MemoryAccess { extent: AccessExtent::MatrixRows { alignment }, .. }) = access {
            self.check_matrix_rows(builder, &inst, access, alignment);
        }
    }

    /// Tells the sanitizer, after the instruction, of what may have ordered threads.
    fn report_synchronisation(&mut self, builder: &mut Builder, inst: &Instruction) {
        let effects = inst.op.effects();
        match (effects.convergence, effects.memory) {
            (Convergence::MemberMask, _) => self.emit(builder, InstrumentationPoint::Converged, &[inst.args[0]]),
            (Convergence::Warp, _) => {
                let all_lanes = builder.constant(Type::B32, u64::MAX);
                self.emit(builder, InstrumentationPoint::Converged, &[all_lanes]);
            }
            (_, MemoryEffect::Fence(scope)) => self.emit(builder, InstrumentationPoint::Fence(scope), &[]),
            (_, MemoryEffect::Access(access)) if effects.observes_other_threads() => {
                let is_used = inst.results.iter().any(|&result| self.uses[result] > 0);
                let has_changed = may_have_changed_memory(builder, access.action, inst);
                self.emit(builder, InstrumentationPoint::OrderedRead { is_used, space: access.space }, &[has_changed]);
            }
            _ if inst.op == Op::Intrinsic(Intrinsic::GlobalTimer) => {
                self.emit(builder, InstrumentationPoint::Clock, &[])
            }
            _ => {}
        }
    }

    /// The warp reads these rows together. So the check follows the collective, and the warp converges again after it.
    fn check_matrix_rows(&mut self, builder: &mut Builder, inst: &Instruction, access: MemoryAccess, alignment: u8) {
        for (index, &root) in inst.accessed_addresses().iter().enumerate() {
            let mut group = AccessGroup::new(access, None);
            group.add(ElementAccess {
                offset: 0,
                bytes: MATRIX_ROW_BYTES,
                instruction: (0, alignment.into()),
                line: inst.line,
            });
            let rows_left = ROWS_PER_RESULT * (inst.results.len() - index * RESULTS_PER_ADDRESS);
            let lane = builder.special(Special::Lane);
            let gives_row = builder.compare_imm(Compare::LtU, lane, rows_left as u64);
            builder.when(gives_row, |builder| {
                self.check_group(builder, GroupOperands { group, root, values: Vec::new() })
            });
        }
        if self.metadata.instrumentation.events {
            let all_lanes = builder.constant(Type::B32, u64::MAX);
            builder.emit(Op::Warp(WarpOp::Sync), &[all_lanes], &[]);
            self.emit(builder, InstrumentationPoint::Converged, &[all_lanes]);
        }
    }

    fn check_group(&mut self, builder: &mut Builder, operands: GroupOperands) {
        let GroupOperands { mut group, root, values } = operands;
        let instrumentation = self.metadata.instrumentation;
        group.first_element = self.metadata.element_lines.len() as u32;
        self.metadata.element_lines.extend(group.elements.iter().map(|element| element.line));
        if group.space == Space::Local || !instrumentation.events {
            // Only the bounds are of interest, and those are cheap to test inline.
            if let Some(needs_call) = bounds::needs_call(builder, &group, root, self.metadata.points.len()) {
                builder.when(needs_call, |builder| self.emit(builder, InstrumentationPoint::Access(group), &[root]));
            }
            return;
        }
        let mut args = vec![root];
        if group.action != Action::Read {
            group.is_computed = values.iter().any(|&value| self.taints.is_computed(value));
            args.extend(&values);
            args.extend(values.iter().map(|&value| self.taints.get_or_clean(builder, value)));
        }
        if instrumentation.definedness && group.action == Action::Read && is_traced(group.space) && !values.is_empty() {
            let results = self.metadata.emit(builder, InstrumentationPoint::Access(group), &args, &[Type::B32; 2]);
            self.taints.taint_read(builder, &values, results[0], results[1]);
        } else {
            self.emit(builder, InstrumentationPoint::Access(group), &args);
        }
    }
}

/// Whether an ordered access may have changed memory, as a `B32`. An atomic that waits for a lock has not.
fn may_have_changed_memory(builder: &mut Builder, action: Action, inst: &Instruction) -> Value {
    let op = match (action, &inst.results[..]) {
        (Action::Read, _) => return builder.constant(Type::B32, 0),
        (Action::Update(op), [_]) => op,
        _ => return builder.constant(Type::B32, 1),
    };
    let old = inst.results[0];
    let operand = inst.args[1];
    let has_changed = match op {
        Atomic::CompareSwap => {
            let matches = builder.compare(Compare::Eq, old, operand);
            let differs = builder.compare(Compare::Ne, old, inst.args[2]);
            builder.and(matches, differs)
        }
        Atomic::Swap => builder.compare(Compare::Ne, old, operand),
        Atomic::Add | Atomic::Or | Atomic::Xor => builder.compare_imm(Compare::Ne, operand, 0),
        _ => builder.constant(Type::B1, 1),
    };
    builder.resize(has_changed, Type::B32)
}
