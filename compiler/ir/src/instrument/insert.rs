//! The pass that puts probes round a kernel's accesses, fences and warp operations.
//!
//! It runs after everything that decides how floating-point operations round, so a checked kernel computes the same.

use std::mem::offset_of;

use cranelift_entity::SecondaryMap;
use smallvec::smallvec;

use super::accesses::{Gathered, gather};
use super::definedness::{Taints, is_traced};
use super::provenance::Provenance;
use super::{
    AccessGroup, Action, AddressWindow, BoundsCache, ElementAccess, InstrumentationPoint, Metadata, Use, barriers,
};
use crate::analysis::Cfg;
use crate::matrix::MatrixLoad;
use crate::*;

/// The bytes that each lane's address stands for in a [`MatrixLoad`].
const TILE_LINE: u32 = 16;

pub fn run(kernel: &mut Kernel) {
    let Some(mut notes) = kernel.metadata.take() else { return };
    if notes.instrumentation.bounds || notes.instrumentation.events {
        insert(kernel.entry_mut(), &mut notes);
    }
    kernel.requirements.scheduler = notes.instrumentation.events;
    kernel.metadata = Some(notes);
}

fn insert(function: &mut Function, notes: &mut Metadata) {
    let uses = function.use_counts();
    let mut groups = gather(function, &Provenance::of(function, notes), &uses);
    let mut epilogues = barriers::survey(function, notes);
    let (cfg, taints) = (Cfg::new(function), Taints::new(function, notes.instrumentation.definedness));
    let guards_write = guards_of_writes(function, &cfg);
    let mut prober = Prober { notes, taints, uses };
    for &block in &cfg.order {
        let (insts, terminator) = (std::mem::take(&mut function[block].insts), function[block].terminator.clone());
        let mut builder = Builder::new(function, block);
        if let Some((line, barriers)) = epilogues[block].take() {
            builder.line = line;
            prober.emit(&mut builder, InstrumentationPoint::Epilogue(barriers), &[]);
        }
        for inst in insts {
            prober.instruction(&mut builder, inst, groups.remove(&inst));
        }
        if let Terminator::Branch(condition, _) = terminator {
            prober.uses(&mut builder, condition, Use::Branch { guards_write: guards_write[block] });
        }
        builder.terminate(terminator);
        prober.taints.pass_on(&mut builder);
    }
    let is_marker = |op: Op| matches!(notes.probe(op), Some(InstrumentationPoint::Variable(_)));
    function.rewrite(|_, inst| is_marker(inst.op).then(|| smallvec![inst.args[0]]));
}

/// The blocks that lead straight to a write of global memory, by the only way to it.
fn guards_of_writes(function: &Function, cfg: &Cfg) -> SecondaryMap<BasicBlock, bool> {
    let writes = |op: Op| matches!(op, Op::Store(access) | Op::Atomic(_, access) if access.space == Space::Global);
    let mut guards = SecondaryMap::new();
    for &block in &cfg.order {
        if let [only] = cfg.predecessors[block][..] {
            guards[only] |= function.instructions(block).any(|inst| writes(inst.op));
        }
    }
    guards
}

struct Prober<'a> {
    notes: &'a mut Metadata,
    taints: Taints,
    uses: SecondaryMap<Value, u32>,
}

impl Prober<'_> {
    fn emit(&mut self, builder: &mut Builder, probe: InstrumentationPoint, args: &[Value]) {
        self.notes.emit(builder, probe, args, &[]);
    }

    fn uses(&mut self, builder: &mut Builder, value: Value, how: Use) {
        if let Some(taint) = self.taints.get(value) {
            self.emit(builder, InstrumentationPoint::Use(how), &[taint]);
        }
    }

    fn instruction(&mut self, builder: &mut Builder, id: Inst, group: Option<Gathered>) {
        let inst = builder.function[id].clone();
        builder.line = inst.line;
        if let Some(group) = group {
            self.uses(builder, group.root, Use::Address(group.group.space));
            self.access(builder, group);
        }
        if let Some(window) = self.notes.instrumentation.translation {
            for index in 0..device_addresses(&inst) {
                builder.function[id].args[index] = translate(builder, window, inst.args[index]);
            }
        }
        builder.function[builder.block].insts.push(id);
        if inst.op.is_pure() {
            self.taints.follow(builder, &inst);
        } else if self.notes.instrumentation.events {
            self.after(builder, &inst);
        }
        if let Op::Intrinsic(Intrinsic::LoadMatrix(load)) = inst.op {
            self.tiles(builder, &inst, load);
        }
    }

    fn after(&mut self, builder: &mut Builder, inst: &Instruction) {
        let is_used = inst.results.iter().any(|&result| self.uses[result] > 0);
        let (probe, args): (InstrumentationPoint, Values) = match inst.op {
            Op::Fence(scope) => (InstrumentationPoint::Fence(scope), smallvec![]),
            Op::Intrinsic(Intrinsic::GlobalTimer) => (InstrumentationPoint::Clock, smallvec![]),
            Op::Warp(_) => (InstrumentationPoint::Converged, smallvec![inst.args[0]]),
            op if op.is_collective() => {
                (InstrumentationPoint::Converged, smallvec![builder.constant(Type::B32, u64::MAX)])
            }
            Op::Load(Access { space, order }) if order != Order::Weak => {
                (InstrumentationPoint::Observed { is_used, space }, smallvec![builder.constant(Type::B32, 0)])
            }
            Op::Atomic(op, Access { space, .. }) => {
                (InstrumentationPoint::Observed { is_used, space }, smallvec![changes(builder, op, inst)])
            }
            Op::Intrinsic(Intrinsic::AtomicSwap128) => (
                InstrumentationPoint::Observed { is_used, space: Space::Generic },
                smallvec![builder.constant(Type::B32, 1)],
            ),
            _ => return,
        };
        self.emit(builder, probe, &args);
    }

    /// The warp reads together, so this follows the meeting, and another meeting follows it.
    fn tiles(&mut self, builder: &mut Builder, inst: &Instruction, load: MatrixLoad) {
        for (first, &root) in (0..).step_by(4).zip(&inst.args) {
            let mut group = AccessGroup::new(Action::Read, Access::weak(load.space), None);
            group.add(ElementAccess {
                offset: 0,
                bytes: TILE_LINE,
                whole: (0, load.alignment.into()),
                line: inst.line,
            });
            let lane = builder.special(Special::Lane);
            let gives_line = builder.compare_imm(Compare::LtU, lane, 8 * (inst.results.len() - first) as u64);
            builder.when(gives_line, |builder| self.access(builder, Gathered { group, root, values: Vec::new() }));
        }
        if self.notes.instrumentation.events {
            let all = builder.constant(Type::B32, u64::MAX);
            builder.emit(Op::Warp(WarpOp::Sync), &[all], &[]);
            self.emit(builder, InstrumentationPoint::Converged, &[all]);
        }
    }

    fn access(&mut self, builder: &mut Builder, Gathered { mut group, root, values }: Gathered) {
        let wanted = self.notes.instrumentation;
        group.first_element = self.notes.element_lines.len() as u32;
        self.notes.element_lines.extend(group.elements.iter().map(|member| member.line));
        if group.space == Space::Local || !wanted.events {
            // Only the bounds are of interest, and those are cheap to test here.
            let strays = match group.space {
                Space::Local | Space::Shared => may_stray(builder, &group, root),
                _ => Some(lacks_clearance(builder, &group, root, self.notes.points.len())),
            };
            if let Some(strays) = strays {
                builder.when(strays, |builder| self.emit(builder, InstrumentationPoint::Access(group), &[root]));
            }
            return;
        }
        let mut args = vec![root];
        if group.action != Action::Read {
            group.is_computed = values.iter().any(|&value| self.taints.is_computed(value));
            args.extend(&values);
            args.extend(values.iter().map(|&value| self.taints.or_none(builder, value)));
        }
        if wanted.definedness && group.action == Action::Read && is_traced(group.space) && !values.is_empty() {
            let results = self.notes.emit(builder, InstrumentationPoint::Access(group), &args, &[Type::B32; 2]);
            self.taints.read(builder, &values, [results[0], results[1]]);
        } else {
            self.emit(builder, InstrumentationPoint::Access(group), &args);
        }
    }
}

/// Whether a shared or local group may leave its variable. Without one, shared memory is the runtime's to judge, and
/// the engines guard a thread's local memory themselves.
fn may_stray(builder: &mut Builder, group: &AccessGroup, root: Value) -> Option<Value> {
    let Some((variable, start)) = &group.variable else {
        return (group.space == Space::Shared).then(|| builder.constant(Type::B1, 1));
    };
    let needs = || group.elements.iter().map(|member| group.needs(member));
    let (least, most) = (needs().map(|it| it[0]).min()?, needs().map(|it| it[1]).max()?);
    let bytes = match variable.bytes {
        Some(bytes) => builder.constant(Type::B32, bytes.into()),
        None => builder.special(Special::DynamicSharedBytes),
    };
    let room = builder.add_imm(bytes, (1 - (most - least)) as u64);
    let starts = builder.binary_imm(Binary::MaxS, room, 0);
    let first = builder.add_imm(root, (least - i64::from(*start)) as u64);
    Some(builder.compare(Compare::GeU, first, starts))
}

/// Whether a root is misaligned, or outside the [`BoundsCache`] of the probe with this number.
fn lacks_clearance(builder: &mut Builder, group: &AccessGroup, root: Value, probe: usize) -> Value {
    let Some(alignment) = group.root_alignment else { return builder.constant(Type::B1, 1) };
    let table = builder.special(Special::BoundsCaches);
    let [least, count] = [offset_of!(BoundsCache, least), offset_of!(BoundsCache, count)].map(|field| {
        let address = builder.add_imm(table, (probe * size_of::<BoundsCache>() + field) as u64);
        builder.load(Access::weak(Space::Global), address, Type::B64)
    });
    let distance = builder.sub(root, least);
    let is_outside = builder.compare(Compare::GeU, distance, count);
    let low = builder.resize(root, Type::B32);
    let excess = builder.and_imm(low, u64::from(alignment) - 1);
    let is_misaligned = builder.compare_imm(Compare::Ne, excess, 0);
    builder.or(is_outside, is_misaligned)
}

/// How many of the first arguments are addresses that may be disguised.
fn device_addresses(inst: &Instruction) -> usize {
    let is_global = |space| matches!(space, Space::Generic | Space::Global);
    match inst.op {
        Op::Intrinsic(Intrinsic::AtomicSwap128) => 1,
        Op::Intrinsic(Intrinsic::LoadMatrix(load)) if is_global(load.space) => inst.args.len(),
        op => op.access().is_some_and(|access| is_global(access.space)).into(),
    }
}

/// The host's address for one that may lie in the window.
fn translate(builder: &mut Builder, window: AddressWindow, address: Value) -> Value {
    let tag = builder.shr_u_imm(address, window.shift.into());
    let is_in_window = builder.compare_imm(Compare::Eq, tag, window.tag);
    let moved = builder.add_imm(address, window.distance);
    builder.select(is_in_window, moved, address)
}

/// Whether an atomic may have changed memory, as a `B32`. One that waits for a lock does not.
fn changes(builder: &mut Builder, op: Atomic, inst: &Instruction) -> Value {
    let (old, operand) = (inst.results[0], inst.args[1]);
    let changes = match op {
        Atomic::CompareSwap => {
            let matches = builder.compare(Compare::Eq, old, operand);
            let differs = builder.compare(Compare::Ne, old, inst.args[2]);
            builder.and(matches, differs)
        }
        Atomic::Swap => builder.compare(Compare::Ne, old, operand),
        Atomic::Add | Atomic::Or | Atomic::Xor => builder.compare_imm(Compare::Ne, operand, 0),
        _ => builder.constant(Type::B1, 1),
    };
    builder.resize(changes, Type::B32)
}
