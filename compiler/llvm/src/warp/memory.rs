//! Decides how a load or store is done, and checks its addresses.
//!
//! Whatever is not provably fine for vector accesses is done lane by lane: here if that may be common, and else
//! by the runtime, which also reports all faults.
//! Accesses of a block that differ only by constants are checked together, so the rest is straight-line code.

use inkwell::{AtomicOrdering, IntPredicate};
use understudy_ir::form::fast::{Affine, LANE_BITS};
use understudy_ir::{Access, Binary, Block, Instruction, LANES, Op, Order, Space, Trap, Type, Value, abi};

use super::runs::Idle;
use super::{Linear, Warp};
use crate::code::{Val, constant_bits};
use crate::runtime::{Heat, field};

/// The space, the address without its constant, the size of an access, and the constant's remainder by that.
pub type GroupKey = (Space, Value, u32, i64);

/// The accesses with the least and the greatest constant. If those are good, so are all between.
pub struct Group<'a> {
    ends: [(i64, &'a Instruction); 2],
}

/// A load or store, with its address as a value and a constant.
#[derive(Clone, Copy)]
struct Transfer<'a> {
    inst: &'a Instruction,
    access: Access,
    root: Value,
    offset: i64,
    ty: Type,
    values: u32,
}

impl Transfer<'_> {
    fn bytes(&self) -> u32 {
        self.ty.bytes() * self.values
    }

    fn is_store(&self) -> bool {
        self.inst.results.is_empty()
    }

    fn key(&self) -> GroupKey {
        (self.access.space, self.root, self.bytes(), self.offset.rem_euclid(self.bytes().into()))
    }
}

/// Shared or warp-local memory: its address, and its size as 64 bits.
#[derive(Clone, Copy)]
pub struct Window<'c> {
    pub start: Val<'c>,
    pub bytes: Val<'c>,
}

impl<'a, 'c> Warp<'a, 'c> {
    fn transfer(&self, inst: &'a Instruction) -> Option<Transfer<'a>> {
        let function = self.function;
        let (access, values) = match inst.op {
            Op::Load(access) => (access, &inst.results[..]),
            Op::Store(access) => (access, &inst.args[1..]),
            _ => return None,
        };
        let address = inst.args[0];
        // In the general form, a sum from another block is in the frame but its parts need not be.
        let sum =
            function.producer(address).filter(|sum| sum.op == Op::Binary(Binary::Add) && !self.is_in_row(address));
        let split =
            sum.and_then(|sum| Some((sum.args[0], function.ty(address).signed(function.as_constant(sum.args[1])?))));
        let (root, offset) = split.filter(|(_, offset)| offset.unsigned_abs() < 1 << 30).unwrap_or((address, 0));
        Some(Transfer { inst, access, root, offset, ty: function.ty(values[0]), values: values.len() as u32 })
    }

    fn is_in_row(&self, value: Value) -> bool {
        matches!(self.values[value], Some(super::Held::Row(_)))
    }

    pub(super) fn group_accesses(&mut self, block: Block) {
        self.groups.clear();
        for inst in self.function.instructions(block) {
            let Some(transfer) = self.transfer(inst) else { continue };
            let end = (transfer.offset, inst);
            let [least, most] = &mut self.groups.entry(transfer.key()).or_insert(Group { ends: [end; 2] }).ends;
            *least = std::cmp::min_by_key(*least, end, |end| end.0);
            *most = std::cmp::max_by_key(*most, end, |end| end.0);
        }
    }

    pub(super) fn access(&mut self, inst: &'a Instruction) -> Vec<Val<'c>> {
        let transfer = self.transfer(inst).expect("it is a load or a store");
        let Access { space, order } = transfer.access;
        if order != Order::Weak && transfer.bytes() > 8 {
            return self.by_runtime(inst, Heat::Hot);
        }
        if order > Order::Relaxed && transfer.is_store() {
            self.code.fence(AtomicOrdering::Release, false);
        }
        let is_aligned = |stride: &Option<i64>| stride.is_none_or(|stride| stride % i64::from(transfer.bytes()) == 0);
        let results = match self.classes[transfer.root].affine().filter(|class| class.strides.iter().all(is_aligned)) {
            _ if space == Space::Local => self.by_lanes(inst),
            Some(class) if class.strides.iter().any(Option::is_some) => self.affine_access(transfer, class),
            _ => self.varying_access(transfer),
        };
        if order > Order::Relaxed && !transfer.is_store() {
            self.code.fence(AtomicOrdering::Acquire, false);
        }
        results
    }

    pub(super) fn window(&self, space: Space) -> Option<Window<'c>> {
        let (code, runtime) = (self.code, self.runtime);
        match space {
            Space::Shared => Some(Window {
                start: runtime.field(field!(shared), Type::B64),
                bytes: code.zero_extend(runtime.field(field!(shared_bytes), Type::B32), Type::B64),
            }),
            Space::WarpLocal => {
                Some(Window { start: self.local_base(), bytes: code.mul(self.local_bytes(), code.i64(LANES as i64)) })
            }
            _ => None,
        }
    }

    /// Whether all lanes of `root` plus anything within `offsets` are aligned, and within the window if there is one.
    fn is_good(&self, transfer: Transfer, root: &Linear<'c>, [least, most]: [i64; 2]) -> Val<'c> {
        let code = self.code;
        let unknown = root.strides.into_iter().filter(|&stride| constant_bits(stride).is_none());
        let bits =
            unknown.fold(code.add_imm(root.base, least % i64::from(transfer.bytes())), |bits, s| code.or(bits, s));
        let aligned = code.is(code.and(bits, code.like(bits, i64::from(transfer.bytes()) - 1)), IntPredicate::EQ, 0);
        let Some(window) = self.window(transfer.access.space) else { return aligned };
        let [low, high] = root.extent(code);
        let first = code.add_imm(code.add(code.sign_extend(root.base, Type::B64), low), least);
        let room =
            code.sub(window.bytes, code.add_imm(code.sub(high, low), most - least + i64::from(transfer.bytes())));
        // One unsigned comparison covers both ends. The rest does not change within a loop.
        let starts = code.integer(Binary::MaxS, Type::B64, code.add_imm(room, 1), code.i64(0));
        code.all([aligned, code.compare(IntPredicate::ULT, first, starts)])
    }

    fn affine_access(&mut self, transfer: Transfer<'a>, class: Affine) -> Vec<Val<'c>> {
        let root = self.linear(transfer.root);
        let is_near =
            |offsets: [i64; LANES]| offsets.iter().all(|o| o.unsigned_abs() < u64::from(abi::WINDOW_SLACK / 4));
        let is_window = transfer.access.space.address_type() == Type::B32;
        let is_good = if class.offsets().is_some_and(|offsets| !is_window || is_near(offsets)) {
            if let Some(group) = self.groups.remove(&transfer.key()) {
                self.check_group(transfer, &root, &group);
            }
            None
        } else {
            Some(self.is_good(transfer, &root, [transfer.offset; 2]))
        };
        self.linear_access(transfer, &root, self.code.all(is_good.into_iter().chain(root.exact)))
    }

    /// Ends the launch unless the group is good in the active lanes. Idle ones are then within the window's slack.
    fn check_group(&self, transfer: Transfer, root: &Linear<'c>, group: &Group) {
        let (code, runtime) = (self.code, self.runtime);
        let ends = group.ends.map(|(offset, _)| offset);
        let (doubtful, fault) = (code.label(), code.label());
        code.expect(self.is_good(transfer, root, ends), doubtful);
        let good = code.here();

        code.at(doubtful);
        match self.window(transfer.access.space).filter(|_| !self.is_always_full()) {
            None => code.jump(fault),
            Some(window) => {
                let size = i64::from(transfer.bytes());
                let last = code.splat(code.truncate(code.add_imm(window.bytes, -size), Type::B32), LANES as u32);
                let bad = ends.map(|offset| {
                    let lanes = code.add_imm(self.vector(transfer.root), offset);
                    let outside =
                        code.or(code.is(lanes, IntPredicate::SLT, 0), code.compare(IntPredicate::SGT, lanes, last));
                    code.or(outside, code.is(code.and(lanes, code.like(lanes, size - 1)), IntPredicate::NE, 0))
                });
                let bad = code.and(code.pack(code.or(bad[0], bad[1])), self.mask);
                code.branch(code.is(bad, IntPredicate::EQ, 0), good, fault);
            }
        }

        // The runtime words the fault, by trying the two accesses of which one must have it.
        code.at(fault);
        let (ty, lanes) = (self.function.ty(transfer.root), self.vector(transfer.root));
        for (offset, inst) in group.ends.into_iter().skip(usize::from(ty == Type::B64 || ends[0] == ends[1])) {
            runtime.store_row(ty, code.add_imm(lanes, offset), runtime.row(0), None);
            runtime.execute(inst.site, self.mask, Heat::Cold);
        }
        runtime.trap(Trap::Instruction, self.mask);
        code.at(good);
    }

    /// Bets that the lanes turn out to be consecutive.
    fn varying_access(&self, transfer: Transfer) -> Vec<Val<'c>> {
        let (code, ty) = (self.code, self.function.ty(transfer.root));
        if code.is_compact
            || transfer.values > 1
            || self.classes[transfer.root].affine().is_some_and(|class| class.offsets().is_some())
        {
            return self.by_lanes(transfer.inst);
        }
        let lanes = self.vector(transfer.root);
        let strides = std::array::from_fn(|bit| code.int(ty, u64::from(transfer.bytes()) << bit));
        let guess = Linear { strides, ..Linear::uniform(code, code.extract(lanes, code.u32(0))) };
        let differs = code.xor(lanes, self.spread(transfer.root, &guess));
        let holds = code.is(
            code.intrinsic("llvm.vector.reduce.or", &[differs.get_type()], &[differs]).expect("it has a result"),
            IntPredicate::EQ,
            0,
        );
        let is_good = self.is_good(transfer, &guess, [transfer.offset; 2]);
        self.linear_access(transfer, &guess, code.all([holds, is_good]))
    }

    /// Accesses the addresses that `root` describes if `condition` holds, and otherwise goes lane by lane.
    fn linear_access(&self, transfer: Transfer, root: &Linear<'c>, condition: Val<'c>) -> Vec<Val<'c>> {
        let (code, inst) = (self.code, transfer.inst);
        let window = self.window(transfer.access.space);
        let base = code.sign_extend(root.base, Type::B64);
        let base = code.add_imm(window.map_or(base, |window| code.add(window.start, base)), transfer.offset);
        // Only this thread sees the block's own memory, so its order needs no care.
        let volatile = window.is_none() && transfer.access.order != Order::Weak;
        if self.classes[transfer.root].is_uniform() {
            return self.uniform_access(transfer, base, volatile);
        }

        let strides: [Val; LANE_BITS] = root.strides.map(|stride| code.sign_extend(stride, Type::B64));
        let mut runs = self.runs(base, strides, transfer.ty, transfer.values, transfer.is_store());
        runs.volatile = volatile;
        let is_full = code.is(self.mask, IntPredicate::EQ, -1);
        let (idle, copes) = match window {
            _ if self.is_always_full() => (Idle::MayTouch, true),
            Some(_) if !transfer.is_store() || runs.is_wide() => (Idle::MayTouch, true),
            None if self.can_avoid_idle(&runs, transfer.is_store()) => (Idle::MustAvoid, true),
            _ => (Idle::MayTouch, false),
        };
        let vectors = || {
            if !transfer.is_store() {
                return self.load_runs(&runs, idle);
            }
            let values: Vec<Val> = inst.args[1..].iter().map(|&value| self.vector(value)).collect();
            let store = |idle: Option<Idle>| {
                self.store_runs(&runs, &values, idle);
                Vec::new()
            };
            // Masked stores are slow on some CPUs, and most warps are full.
            if copes { code.usually(is_full, || store(None), || store(Some(idle))) } else { store(None) }
        };
        if copes && self.classes[transfer.root].affine().is_some_and(|class| class.strides[0].is_some()) {
            return code.usually(condition, vectors, || self.by_runtime(inst, Heat::Cold));
        }
        code.either(if copes { condition } else { code.all([condition, is_full]) }, vectors, || self.by_lanes(inst))
    }

    /// All lanes use one address, which has been checked. Of the values that they store, the last lane's stays.
    fn uniform_access(&self, transfer: Transfer, address: Val<'c>, volatile: bool) -> Vec<Val<'c>> {
        let (code, size) = (self.code, transfer.ty.bytes());
        let at = |index: u32| code.add_imm(address, (index * size).into());
        if !transfer.is_store() {
            return (0..transfer.values)
                .map(|index| code.load(code.int_type(transfer.ty), at(index), size, volatile))
                .collect();
        }
        let last_lane =
            code.xor(code.apply("llvm.ctlz", &[self.mask, code.int(Type::B1, 1)]), code.u32(LANES as u32 - 1));
        for (index, &value) in (0..).zip(&transfer.inst.args[1..]) {
            let is_uniform = self.classes[value].is_uniform();
            let scalar = if is_uniform { self.scalar(value) } else { code.extract(self.vector(value), last_lane) };
            code.store(scalar, at(index), size, volatile);
        }
        Vec::new()
    }
}
