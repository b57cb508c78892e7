//! An access whose addresses follow no pattern, as a short loop over the active lanes.
//!
//! That is as quick as a hardware gather on most CPUs, serves stores and shared atomics too, and is little code.
//! In a large kernel even that is too much to compile, so there all accesses of one kind call the same loop.

use inkwell::{AtomicRMWBinOp, IntPredicate};
use understudy_ir::{Access, Atomic, Binary, Compare, Instruction, Op, Order, Space, Trap, Type};

use super::Warp;
use super::address::Indexed;
use super::memory::Window;
use crate::code::{Label, Val};
use crate::runtime::{Heat, Runtime};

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
    /// if lanes have one address, since it combines them, and in a large kernel it saves code.
    pub(super) fn can_update(&self, inst: &Instruction) -> bool {
        let Op::Atomic(op, access) = inst.op else { return false };
        let is_integer = integer_operation(op).is_some();
        match access.space {
            Space::Shared => is_integer || matches!(op, Atomic::Swap | Atomic::CompareSwap),
            Space::Global | Space::Generic => {
                let is_varying = !self.classes[inst.args[0]].is_uniform();
                is_integer && (self.lane.is_some() || (is_varying && !self.code.is_compact))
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
        let (index, parts) = self.indexed(inst.args[0]);
        let kind = Kind {
            op: inst.op,
            ty: self.function.ty(*inst.results.first().unwrap_or(&inst.args[inst.args.len() - 1])),
            args: inst.args.len(),
            results: inst.results.len(),
            index: self.function.ty(index),
            is_alone: self.lane.is_some(),
        };
        runtime.store_row(kind.index, self.row(index), runtime.row(0), None);
        self.pass_arguments(inst, 1);
        let window = match kind.access().space {
            Space::Local => Some(Window { start: self.local_base(), bytes: self.local_bytes() }),
            space => self.window(space),
        };
        let (site, mask) = (code.u32(inst.site), self.mask);
        if !code.is_compact || kind.is_alone {
            return Lanes::new(runtime, kind, parts, window, [site, mask]).emit(|| self.vector(index));
        }

        // An offset in a window is its own index, so an access has either a window or a base.
        let place = window.map_or(vec![parts.base], |window| vec![window.start, window.bytes]);
        let name = format!("{kind:?} {} {}", parts.scale, parts.is_signed);
        runtime.call_helper(&name, &[&[site, mask], &place[..]].concat(), |runtime, args| {
            let window = window.map(|_| Window { start: args[2], bytes: args[3] });
            let parts = if window.is_some() { parts } else { Indexed { base: args[2], ..parts } };
            let lanes = Lanes::new(runtime, kind, parts, window, [args[0], args[1]]);
            lanes.emit(|| runtime.load_row(kind.index, runtime.row(0)));
        });
    }
}

/// What shapes the loop, beside the way in which its index becomes an address.
#[derive(Clone, Copy, Debug)]
struct Kind {
    op: Op,
    /// Of each value that it moves.
    ty: Type,
    args: usize,
    results: usize,
    index: Type,
    /// Whether the warp is a single lane.
    is_alone: bool,
}

impl Kind {
    fn access(self) -> Access {
        self.op.access().expect("it is an access")
    }

    /// How many values a lane moves.
    fn values(self) -> u32 {
        (if self.results == 0 { self.args - 1 } else { self.results }) as u32
    }

    fn bytes(self) -> i64 {
        (self.ty.bytes() * self.values()).into()
    }
}

/// An access whose index is in row 0, with its other arguments after that.
struct Lanes<'r, 'c> {
    runtime: &'r Runtime<'r, 'c>,
    kind: Kind,
    parts: Indexed<'c>,
    /// For local memory, that of lane 0.
    window: Option<Window<'c>>,
    mask: Val<'c>,
    /// The variable of the lane whose address is bad, and the block that reports it.
    culprit: Val<'c>,
    fault: Label<'c>,
}

impl<'r, 'c> Lanes<'r, 'c> {
    fn new(
        runtime: &'r Runtime<'r, 'c>,
        kind: Kind,
        parts: Indexed<'c>,
        window: Option<Window<'c>>,
        [site, mask]: [Val<'c>; 2],
    ) -> Self {
        let code = runtime.code;
        let (culprit, fault, here) = (code.variable(code.int_type(Type::B32)), code.label(), code.here());
        let lanes = Lanes { runtime, kind, parts, window, mask, culprit, fault };

        // The runtime tries the same access, and words its fault.
        code.at(fault);
        let (lane, ty) = (code.load(code.int_type(Type::B32), culprit, 4, false), kind.access().space.address_type());
        runtime.store_lane(ty, code.truncate(lanes.address(lane), ty), runtime.row(0), lane);
        runtime.execute_site(site, code.shl(code.u32(1), lane), Heat::Cold);
        runtime.trap(Trap::Instruction, mask);
        code.at(here);
        lanes
    }

    /// `indices` gives row 0 as a vector.
    fn emit(&self, indices: impl Fn() -> Val<'c>) {
        let (code, kind) = (self.runtime.code, self.kind);
        let first_of = |mask| code.apply("llvm.cttz", &[mask, code.int(Type::B1, 0)]);
        if self.scale_aligns() {
            self.check(first_of(self.mask), self.is_aligned(self.parts.base));
        }
        // Checking all lanes' offsets at once halves the work for each.
        if let Some(window) = self.window.filter(|_| !kind.is_alone) {
            let bad = code.and(code.pack(code.not(self.is_within(window, indices()))), self.mask);
            self.check(first_of(bad), code.is(bad, IntPredicate::EQ, 0));
        }
        let some = || {
            code.each_lane(self.mask, |lane| self.access(lane));
            Vec::new()
        };
        // Finding the next bit of a mask takes longer than a plain access does.
        let all = || {
            code.count(code.u32(0), code.u32(code.lanes / UNROLL), |round| {
                (0..UNROLL).for_each(|at| self.access(code.add_imm(code.mul(round, code.u32(UNROLL)), at.into())));
            });
            Vec::new()
        };
        let scattered = || match self.are_alike(&indices) {
            Some(holds) => code.either(holds, || self.broadcast(), all),
            None => all(),
        };
        let full = || match self.consecutive(&indices) {
            Some([holds, first]) => code.either(holds, || self.copy_rows(first), scattered),
            None => scattered(),
        };
        match !kind.is_alone && (code.is_compact || kind.args + kind.results <= 3) {
            true => code.either(code.compare(IntPredicate::EQ, self.mask, code.all_lanes()), full, some),
            false => some(),
        };
    }

    /// Whether the lanes follow each other in memory, and from where. A small kernel has asked that already.
    fn consecutive(&self, indices: impl Fn() -> Val<'c>) -> Option<[Val<'c>; 2]> {
        let (code, kind) = (self.runtime.code, self.kind);
        (code.is_compact && !matches!(kind.op, Op::Atomic(..)) && kind.access().space != Space::Local).then_some(())?;
        let [holds, first] = self.parts.are_consecutive(code, indices(), kind.index, kind.bytes() as u32)?;
        let address = self.window.map_or(first, |window| code.add(window.start, first));
        Some([code.all([holds, self.is_aligned(first)]), address])
    }

    /// Whether all lanes of a load have one address, as they mostly do in `scale[i / width]`.
    fn are_alike(&self, indices: impl Fn() -> Val<'c>) -> Option<Val<'c>> {
        let code = self.runtime.code;
        matches!(self.kind.op, Op::Load(access) if access.space != Space::Local).then(|| {
            let indices = indices();
            let first = code.splat(code.extract(indices, code.u32(0)), code.lanes);
            code.is(code.union(code.xor(indices, first)), IntPredicate::EQ, 0)
        })
    }

    /// Loads for lane 0, and gives all lanes what it read.
    fn broadcast(&self) -> Vec<Val<'c>> {
        let (runtime, code, ty) = (self.runtime, self.runtime.code, self.kind.ty);
        self.access(code.u32(0));
        for row in (1..=self.kind.results).map(|row| runtime.row(row)) {
            runtime.store_row(ty, code.splat(runtime.load_lane(ty, row, code.u32(0)), code.lanes), row, None);
        }
        Vec::new()
    }

    fn copy_rows(&self, address: Val<'c>) -> Vec<Val<'c>> {
        let (runtime, code, ty, values) = (self.runtime, self.runtime.code, self.kind.ty, self.kind.values());
        let row = |value: u32| runtime.row(1 + value as usize);
        if self.kind.results == 0 {
            let rows: Vec<Val> = (0..values).map(|value| runtime.load_row(ty, row(value))).collect();
            let order = (0..code.lanes * values).map(|at| at % values * code.lanes + at / values);
            code.store(code.shuffle(code.concat(&rows), order), address, ty.bytes(), self.is_volatile());
        } else {
            let all = code.load(code.vector_type(ty, code.lanes * values), address, ty.bytes(), self.is_volatile());
            for value in 0..values {
                let lanes = code.shuffle(all, (0..code.lanes).map(|lane| lane * values + value));
                runtime.store_row(ty, lanes, row(value), None);
            }
        }
        Vec::new()
    }

    fn is_volatile(&self) -> bool {
        self.window.is_none() && self.kind.access().order != Order::Weak
    }

    /// Whether a 32-bit offset, or each of a vector, is aligned and within the window.
    fn is_within(&self, window: Window<'c>, offset: Val<'c>) -> Val<'c> {
        let (code, shift) = (self.runtime.code, i64::from(self.kind.bytes().ilog2()));
        let elements = code.truncate(code.shr(window.bytes, code.i64(shift)), Type::B32);
        // Rotating makes a misaligned address a large one.
        let element = code.apply("llvm.fshr", &[offset, offset, code.like(offset, shift)]);
        code.compare(IntPredicate::ULT, element, code.shaped_like(elements, offset))
    }

    fn scale_aligns(&self) -> bool {
        self.parts.scale % self.kind.bytes() == 0
    }

    fn is_aligned(&self, address: Val<'c>) -> Val<'c> {
        let code = self.runtime.code;
        code.is(code.and(address, code.i64(self.kind.bytes() - 1)), IntPredicate::EQ, 0)
    }

    fn check(&self, lane: Val<'c>, is_good: Val<'c>) {
        self.runtime.code.store(lane, self.culprit, 4, false);
        self.runtime.code.expect(is_good, self.fault);
    }

    fn address(&self, lane: Val<'c>) -> Val<'c> {
        let runtime = self.runtime;
        self.parts.address_at(runtime.code, runtime.load_lane(self.kind.index, runtime.row(0), lane))
    }

    fn access(&self, lane: Val<'c>) {
        let (runtime, code, Kind { op, ty, args, results, .. }) = (self.runtime, self.runtime.code, self.kind);
        let mut address = self.address(lane);
        if let Some(window) = self.window {
            if self.kind.is_alone {
                self.check(lane, self.is_within(window, code.truncate(address, Type::B32)));
            }
            let own_start = || code.add(window.start, code.mul(code.zero_extend(lane, Type::B64), window.bytes));
            address =
                code.add(if self.kind.access().space == Space::Local { own_start() } else { window.start }, address);
        } else if !self.scale_aligns() {
            self.check(lane, self.is_aligned(address));
        }

        let arg = |row: usize| runtime.load_lane(ty, runtime.row(row), lane);
        if let (Op::Atomic(op, _), None) = (op, self.window) {
            let old = code.update(integer_operation(op).expect("it can be done here").1, address, arg(1));
            return runtime.store_lane(ty, old, runtime.row(args), lane);
        }
        let at = |index: usize| code.add_imm(address, index as i64 * i64::from(ty.bytes()));
        let load = |index: usize| code.load(code.int_type(ty), at(index), ty.bytes(), self.is_volatile());
        let store = |index: usize, value: Val<'c>| code.store(value, at(index), ty.bytes(), self.is_volatile());
        let old: Vec<Val> = (0..results).map(load).collect();
        match op {
            Op::Atomic(Atomic::CompareSwap, _) => {
                let is_expected = code.operation(Op::Compare(Compare::Eq), ty, Type::B1, &[old[0], arg(1)]);
                store(0, code.select(is_expected, arg(2), old[0]));
            }
            Op::Atomic(op, _) => {
                store(0, integer_operation(op).map_or(arg(1), |(op, _)| code.integer(op, ty, old[0], arg(1))))
            }
            _ => (1..args).for_each(|row| store(row - 1, arg(row))),
        }
        (args..).zip(old).for_each(|(row, value)| runtime.store_lane(ty, value, runtime.row(row), lane));
    }
}
