//! An access whose addresses follow no pattern, as a short loop over the active lanes.
//!
//! That is as quick as a hardware gather on most CPUs, serves stores and shared atomics too, and is little code.

use inkwell::{AtomicRMWBinOp, IntPredicate};
use understudy_ir::{Atomic, Binary, Compare, Instruction, Op, Order, Space, Trap, Type};

use super::Warp;
use super::address::Indexed;
use crate::code::{Label, Val};
use crate::runtime::Heat;

/// How many lanes of a full warp each round of the loop takes.
const UNROLL: u32 = 4;

/// The integer operation that an atomic applies, and LLVM's locked form of it.
fn integer_operation(op: Atomic) -> Option<(Binary, AtomicRMWBinOp)> {
    Some(match op {
        Atomic::Add => (Binary::Add, AtomicRMWBinOp::Add),
        Atomic::And => (Binary::And, AtomicRMWBinOp::And),
        Atomic::Or => (Binary::Or, AtomicRMWBinOp::Or),
        Atomic::Xor => (Binary::Xor, AtomicRMWBinOp::Xor),
        Atomic::MinS => (Binary::MinS, AtomicRMWBinOp::Min),
        Atomic::MinU => (Binary::MinU, AtomicRMWBinOp::UMin),
        Atomic::MaxS => (Binary::MaxS, AtomicRMWBinOp::Max),
        Atomic::MaxU => (Binary::MaxU, AtomicRMWBinOp::UMax),
        _ => return None,
    })
}

impl<'c> Warp<'_, 'c> {
    /// Whether [`Warp::by_lanes`] should do this atomic. Shared memory needs no locking. Elsewhere the runtime does better
    /// if lanes have one address, since it combines them.
    pub(super) fn can_update(&self, inst: &Instruction) -> bool {
        let Op::Atomic(op, access) = inst.op else { return false };
        let is_integer = integer_operation(op).is_some();
        match access.space {
            Space::Shared => is_integer || matches!(op, Atomic::Swap | Atomic::CompareSwap),
            Space::Global | Space::Generic => {
                is_integer && (self.lane.is_some() || !self.classes[inst.args[0]].is_uniform())
            }
            _ => false,
        }
    }

    pub(super) fn by_lanes(&self, inst: &Instruction) -> Vec<Val<'c>> {
        self.by_lanes_to_rows(inst);
        self.take_results(inst)
    }

    /// Leaves the results in their rows.
    pub(super) fn by_lanes_to_rows(&self, inst: &Instruction) {
        let (code, runtime) = (self.code, self.runtime);
        if code.is_compact && self.lane.is_none() {
            self.pass_arguments(inst, 0);
            return runtime.execute(inst.site, self.mask, Heat::Hot);
        }
        let parts = self.indexed(inst.args[0]);
        runtime.store_row(self.function.ty(parts.index), self.row(parts.index), runtime.row(0), None);
        self.pass_arguments(inst, 1);
        let lanes = Lanes::new(self, inst, parts);
        let some = || {
            code.each_lane(self.mask, |lane| lanes.access(lane));
            Vec::new()
        };
        // Finding the next bit of a mask takes longer than a plain access does.
        let all = || {
            code.count(code.u32(0), code.u32(code.lanes / UNROLL), |round| {
                (0..UNROLL).for_each(|at| lanes.access(code.add_imm(code.mul(round, code.u32(UNROLL)), at.into())));
            });
            Vec::new()
        };
        let is_plain = inst.args.len() + inst.results.len() <= 3 && self.lane.is_none();
        code.either(if is_plain { self.is_full() } else { code.int(Type::B1, 0) }, all, some);
    }
}

/// An access whose index is in row 0, with its other arguments after that.
struct Lanes<'w, 'a, 'c> {
    warp: &'w Warp<'a, 'c>,
    inst: &'w Instruction,
    parts: Indexed<'c>,
    ty: Type,
    /// How many bytes a lane moves.
    bytes: i64,
    /// The variable of the lane whose address is bad, and the block that reports it.
    culprit: Val<'c>,
    fault: Label<'c>,
}

impl<'w, 'a, 'c> Lanes<'w, 'a, 'c> {
    /// Also checks what is the same for all lanes.
    fn new(warp: &'w Warp<'a, 'c>, inst: &'w Instruction, parts: Indexed<'c>) -> Self {
        let (code, runtime) = (warp.code, warp.runtime);
        let ty = warp.function.ty(*inst.results.first().unwrap_or(&inst.args[inst.args.len() - 1]));
        let values = if inst.results.is_empty() { inst.args.len() - 1 } else { inst.results.len() };
        let (culprit, fault, here) = (code.variable(code.int_type(Type::B32)), code.label(), code.here());
        let lanes = Lanes { warp, inst, parts, ty, bytes: i64::from(ty.bytes()) * values as i64, culprit, fault };

        // The runtime tries the same access, and words its fault.
        code.at(fault);
        let (lane, address_type) =
            (code.load(code.int_type(Type::B32), culprit, 4, false), warp.function.ty(inst.args[0]));
        runtime.store_lane(address_type, code.truncate(lanes.address(lane), address_type), runtime.row(0), lane);
        runtime.execute(inst.site, code.shl(code.u32(1), lane), Heat::Cold);
        runtime.trap(Trap::Instruction, warp.mask);

        code.at(here);
        if lanes.scale_aligns() {
            lanes.check(warp.first_lane(), lanes.is_aligned(parts.base));
        }
        if lanes.is_checked_whole() {
            let bad = code.and(code.pack(code.not(lanes.is_within(warp.vector(parts.index)))), warp.mask);
            let first_bad = code.apply("llvm.cttz", &[bad, code.int(Type::B1, 0)]);
            lanes.check(first_bad, code.is(bad, IntPredicate::EQ, 0));
        }
        lanes
    }

    fn space(&self) -> Space {
        self.inst.op.access().expect("it is an access").space
    }

    /// Whether all lanes' offsets in a window are checked at once, which halves the work for each.
    fn is_checked_whole(&self) -> bool {
        self.space().address_type() == Type::B32 && self.warp.lane.is_none()
    }

    /// Whether a 32-bit offset, or each of a vector, is aligned and within the access's window.
    fn is_within(&self, offset: Val<'c>) -> Val<'c> {
        let (warp, code) = (self.warp, self.warp.code);
        let limit = warp.window(self.space()).map_or_else(|| warp.local_bytes(), |window| window.bytes);
        let shift = i64::from(self.bytes.ilog2());
        let elements = code.truncate(code.shr(limit, code.i64(shift)), Type::B32);
        // Rotating makes a misaligned address a large one.
        let element = code.apply("llvm.fshr", &[offset, offset, code.like(offset, shift)]);
        code.compare(IntPredicate::ULT, element, code.shaped_like(elements, offset))
    }

    fn scale_aligns(&self) -> bool {
        self.parts.scale % self.bytes == 0
    }

    fn is_aligned(&self, address: Val<'c>) -> Val<'c> {
        let code = self.warp.code;
        code.is(code.and(address, code.i64(self.bytes - 1)), IntPredicate::EQ, 0)
    }

    fn check(&self, lane: Val<'c>, is_good: Val<'c>) {
        self.warp.code.store(lane, self.culprit, 4, false);
        self.warp.code.expect(is_good, self.fault);
    }

    fn address(&self, lane: Val<'c>) -> Val<'c> {
        let (runtime, ty) = (self.warp.runtime, self.warp.function.ty(self.parts.index));
        self.warp.address_at(&self.parts, runtime.load_lane(ty, runtime.row(0), lane))
    }

    fn access(&self, lane: Val<'c>) {
        let Lanes { warp, inst, ty, .. } = *self;
        let (code, runtime, access) = (warp.code, warp.runtime, inst.op.access().expect("it is an access"));
        let mut address = self.address(lane);
        let own_start = || code.add(warp.local_base(), code.mul(code.zero_extend(lane, Type::B64), warp.local_bytes()));
        let window = match access.space {
            Space::Local => Some(own_start()),
            space => warp.window(space).map(|window| window.start),
        };
        if let Some(start) = window {
            if !self.is_checked_whole() {
                self.check(lane, self.is_within(code.truncate(address, Type::B32)));
            }
            address = code.add(start, address);
        } else if !self.scale_aligns() {
            self.check(lane, self.is_aligned(address));
        }

        let volatile = window.is_none() && access.order != Order::Weak;
        let arg = |row: usize| runtime.load_lane(ty, runtime.row(row), lane);
        if let (Op::Atomic(op, _), None) = (inst.op, window) {
            let old = code.update(integer_operation(op).expect("it can be done here").1, address, arg(1));
            return runtime.store_lane(ty, old, runtime.row(inst.args.len()), lane);
        }
        let at = |index: usize| code.add_imm(address, index as i64 * i64::from(ty.bytes()));
        let store = |index: usize, value: Val<'c>| code.store(value, at(index), ty.bytes(), volatile);
        let old: Vec<Val> = (0..inst.results.len())
            .map(|index| code.load(code.int_type(ty), at(index), ty.bytes(), volatile))
            .collect();
        match inst.op {
            Op::Atomic(Atomic::CompareSwap, _) => {
                let is_expected = code.operation(Op::Compare(Compare::Eq), ty, Type::B1, &[old[0], arg(1)]);
                store(0, code.select(is_expected, arg(2), old[0]));
            }
            Op::Atomic(op, _) => {
                store(0, integer_operation(op).map_or(arg(1), |(op, _)| code.integer(op, ty, old[0], arg(1))))
            }
            _ => (1..inst.args.len()).for_each(|row| store(row - 1, arg(row))),
        }
        (inst.args.len()..).zip(old).for_each(|(row, value)| runtime.store_lane(ty, value, runtime.row(row), lane));
    }
}
