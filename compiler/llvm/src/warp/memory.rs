//! Decides how a load or store is done, and checks its addresses.
//!
//! Whatever is not provably fine for vector accesses is done lane by lane: here if that may be common, and else
//! by the runtime, which also reports all faults.
//! Accesses of a block that differ only by constants are checked together, so the rest is straight-line code.

use inkwell::{AtomicOrdering, IntPredicate};
use understudy_ir::simt::vectorised::Affine;
use understudy_ir::{Access, BasicBlock, Binary, Instruction, LANES, Op, Order, Space, Target, Trap, Type, Value, abi};

use super::runs::{Idle, Runs};
use super::{Linear, Warp};
use crate::code::{Val, constant_bits};
use crate::runtime::{Heat, field};

/// The most runs for which a load chooses between addresses, rather than between the values that it has read.
const FEW_RUNS: usize = 4;

/// The space, the address without its constant, the size of an access, and the constant's remainder by that.
pub type GroupKey = (Space, Value, u32, i64);

/// The accesses with the least and the greatest constant. If those are good, so are all between.
pub struct Group<'a> {
    ends: [(i64, &'a Instruction); 2],
}

/// A load or store, with its address as a value and a constant.
#[derive(Clone, Copy)]
pub struct Transfer<'a> {
    pub inst: &'a Instruction,
    pub access: Access,
    pub root: Value,
    pub offset: i64,
    pub ty: Type,
    pub values: u32,
}

impl Transfer<'_> {
    pub fn bytes(&self) -> u32 {
        self.ty.bytes() * self.values
    }

    pub fn is_store(&self) -> bool {
        self.inst.results.is_empty()
    }

    /// Only this thread sees the block's own memory, so its order needs no care.
    pub fn is_volatile(&self) -> bool {
        self.is_global() && self.access.order != Order::Weak
    }

    /// Whether its addresses are the host's, rather than offsets in a window.
    pub fn is_global(&self) -> bool {
        self.access.space.address_type() == Type::B64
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

/// Whether idle lanes at these offsets from an active one are within the slack of a window.
pub fn is_near(offsets: &[i64; LANES]) -> bool {
    offsets.iter().all(|offset| offset.unsigned_abs() < u64::from(abi::WINDOW_SLACK / 4))
}

impl<'a, 'c> Warp<'a, 'c> {
    pub(super) fn transfer(&self, inst: &'a Instruction) -> Option<Transfer<'a>> {
        let function = self.function;
        let (access, values) = match inst.op {
            Op::Load(access) => (access, &inst.results[..]),
            Op::Store(access) => (access, &inst.args[1..]),
            _ => return None,
        };
        let address = inst.args[0];
        let sum = self.producer(address).filter(|sum| sum.op == Op::Binary(Binary::Add));
        let split =
            sum.and_then(|sum| Some((sum.args[0], function.ty(address).signed(function.as_constant(sum.args[1])?))));
        let (root, offset) = split.filter(|(_, offset)| offset.unsigned_abs() < 1 << 30).unwrap_or((address, 0));
        Some(Transfer { inst, access, root, offset, ty: function.ty(values[0]), values: values.len() as u32 })
    }

    pub(super) fn group_accesses(&mut self, block: BasicBlock) {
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
                let start = self.local_base_of(code.and(self.first_thread(), code.u32(!(LANES as u32 - 1))));
                Some(Window { start, bytes: code.mul(self.local_bytes(), code.i64(LANES as i64)) })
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
        let is_good = if class.offsets().is_some_and(|offsets| transfer.is_global() || is_near(&offsets)) {
            if let Some(group) = self.groups.remove(&transfer.key()) {
                self.check_group(transfer, &root, &group);
            }
            None
        } else {
            Some(self.is_good(transfer, &root, [transfer.offset; 2]))
        };
        let (code, condition) = (self.code, self.code.all(is_good.into_iter().chain(root.exact)));
        let base = code.add_imm(self.in_space(transfer, code.sign_extend(root.base, Type::B64)), transfer.offset);
        if self.classes[transfer.root].is_uniform() {
            return self.uniform_access(transfer, base);
        }
        if let Some(results) = self.strip(transfer, base) {
            return results;
        }
        let runs = Runs::new(code, transfer, base, root.strides.map(|s| code.sign_extend(s, Type::B64)), class);
        let is_likely = class.strides[0].is_some();
        if transfer.is_store() {
            self.store(transfer, &runs, condition, is_likely)
        } else {
            self.load(transfer, runs, condition)
        }
    }

    /// Ends the launch unless the group is good in the active lanes. Idle ones are then within the window's slack.
    fn check_group(&self, transfer: Transfer, root: &Linear<'c>, group: &Group) {
        let (code, runtime) = (self.code, self.runtime);
        let ends = group.ends.map(|(offset, _)| offset);
        let (doubtful, fault) = (code.label(), code.label());
        code.expect(self.is_good(transfer, root, ends), doubtful);
        let good = code.here();

        code.at(doubtful);
        let has_idle_addresses = !self.is_always_full() && !self.classes[transfer.root].is_uniform();
        match self.window(transfer.access.space).filter(|_| has_idle_addresses) {
            None => code.jump(fault),
            Some(window) => {
                let size = i64::from(transfer.bytes());
                let last = code.splat(code.truncate(code.add_imm(window.bytes, -size), Type::B32), code.lanes);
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
        let ty = self.function.ty(transfer.root);
        for (offset, inst) in group.ends.into_iter().skip(usize::from(ty == Type::B64 || ends[0] == ends[1])) {
            self.pass_addresses(transfer.root, offset);
            runtime.execute(inst.site, self.mask, Heat::Cold);
        }
        runtime.trap(Trap::Instruction, self.mask);
        code.at(good);
    }

    /// The host's address for a 64-bit one in the access's space.
    fn in_space(&self, transfer: Transfer, address: Val<'c>) -> Val<'c> {
        self.window(transfer.access.space).map_or(address, |window| self.code.add(window.start, address))
    }

    /// Bets that the lanes turn out to be consecutive.
    fn varying_access(&mut self, transfer: Transfer) -> Vec<Val<'c>> {
        let (code, inst) = (self.code, transfer.inst);
        let is_known = self.classes[transfer.root].affine().is_some_and(|class| class.offsets().is_some());
        let may_hold = !(code.is_compact || is_known);
        let bet = may_hold.then(|| self.indexed(transfer.root)).and_then(|(index, parts)| {
            parts.are_consecutive(code, self.vector(index), self.function.ty(index), transfer.bytes())
        });
        let Some([holds, first]) = bet else { return self.by_lanes(inst) };
        let ty = self.function.ty(transfer.root);
        let strides = |ty: Type| std::array::from_fn(|bit| code.int(ty, u64::from(transfer.bytes()) << bit));
        let guess = Linear { strides: strides(ty), ..Linear::uniform(code, code.truncate(first, ty)) };
        let holds = code.all([holds, self.is_good(transfer, &guess, [transfer.offset; 2])]);
        let base = code.add_imm(self.in_space(transfer, code.sign_extend(guess.base, Type::B64)), transfer.offset);
        let mut runs = Runs::new(code, transfer, base, strides(Type::B64), Affine::LANE);
        if transfer.is_store() {
            return self.store(transfer, &runs, holds, false);
        }
        let is_readable = code.or(self.may_read_idle(transfer), self.stays_in_pages(&runs).0);
        let holds = code.all([holds, is_readable]);
        if transfer.values > 1 {
            return code.either(holds, || self.read_runs(&runs).0, || self.by_lanes(inst));
        }
        let gather = || {
            self.gather_to_row(transfer);
            vec![self.runtime.row(1)]
        };
        runs.addresses = code.either(holds, || runs.addresses.clone(), gather);
        self.load_runs(&runs, inst)
    }

    /// Does a load of one value into row 1. Lanes often swap words within one row of shared memory, as in a butterfly, and
    /// AVX-512 picks among so many words in one instruction.
    fn gather_to_row(&self, transfer: Transfer) {
        const LANE_VECTOR_BYTES: i64 = 4 * LANES as i64;
        let (code, inst) = (self.code, transfer.inst);
        let may_pick = code.target == Target::Avx512 && transfer.ty == Type::B32 && code.lanes == LANES as u32;
        let Some(window) = self.window(transfer.access.space).filter(|_| may_pick) else {
            return self.by_lanes_to_rows(inst);
        };
        let offsets = self.vector(inst.args[0]);
        let start = code.and(code.extract(offsets, code.u32(0)), code.like(code.u32(0), -LANE_VECTOR_BYTES));
        let within = code.xor(offsets, code.splat(start, code.lanes));
        let strays =
            code.pack(code.is(code.and(within, code.like(within, !(LANE_VECTOR_BYTES - 4))), IntPredicate::NE, 0));
        let start = code.zero_extend(start, Type::B64);
        let fits = code.compare(IntPredicate::ULE, code.add_imm(start, LANE_VECTOR_BYTES), window.bytes);
        let pick = || {
            let row = code.load(code.vector_type(Type::B32, code.lanes), code.add(window.start, start), 4, false);
            let picked = self.permute(row, code.shr(within, code.like(within, 2)));
            self.runtime.store_row(Type::B32, picked, self.runtime.row(1), None);
            Vec::new()
        };
        code.either(code.all([fits, code.is(code.and(strays, self.mask), IntPredicate::EQ, 0)]), pick, || {
            self.by_lanes_to_rows(inst);
            Vec::new()
        });
    }

    /// Whether the addresses of idle lanes are known to be readable, or there are none.
    fn may_read_idle(&self, transfer: Transfer) -> Val<'c> {
        if transfer.is_global() { self.is_full() } else { self.code.int(Type::B1, 1) }
    }

    /// Reads the runs if `condition` holds, and otherwise what the lanes' true addresses hold.
    ///
    /// Where it can, it only chooses where to read: either in place, or from a copy that the runtime has made. Choosing
    /// between vectors costs registers, and hides from LLVM which lanes are the same.
    fn load(&mut self, transfer: Transfer, mut runs: Runs<'c>, condition: Val<'c>) -> Vec<Val<'c>> {
        let (code, inst) = (self.code, transfer.inst);
        let is_plain = code.all([condition, self.may_read_idle(transfer)]);
        if runs.addresses.len() > FEW_RUNS {
            return code.either(is_plain, || self.read_runs(&runs).0, || self.by_lanes(inst));
        }
        let staged = || {
            self.pass_addresses(transfer.root, transfer.offset);
            self.runtime.load_to_stage(inst.site, self.mask, runs.places());
            runs.staged(code, self.runtime.stage())
        };
        let otherwise = || match constant_bits(self.may_read_idle(transfer)) {
            Some(_) => staged(),
            None => {
                let (is_safe, addresses) = self.stays_in_pages(&runs);
                code.usually(code.all([condition, is_safe]), || addresses, staged)
            }
        };
        runs.addresses = code.usually(is_plain, || runs.addresses.clone(), otherwise);
        self.load_runs(&runs, inst)
    }

    /// Writes the runs if `condition` holds, and otherwise goes lane by lane.
    fn store(&self, transfer: Transfer, runs: &Runs<'c>, condition: Val<'c>, is_likely: bool) -> Vec<Val<'c>> {
        let (code, inst) = (self.code, transfer.inst);
        let is_full = self.is_full();
        let idle = match self.window(transfer.access.space) {
            _ if self.is_always_full() => Some(Idle::MayTouch),
            Some(_) => runs.is_wide().then_some(Idle::MayTouch),
            None => (runs.is_wide() && !transfer.is_volatile()).then_some(Idle::MustAvoid),
        };
        let vectors = || {
            let data = self.data_of_runs(runs, &inst.args[1..]);
            let store = |idle: Option<Idle>| {
                self.store_runs(runs, &data, idle);
                Vec::new()
            };
            // Masked stores are slow on some CPUs, and most warps are full.
            if idle.is_some() { code.usually(is_full, || store(None), || store(idle)) } else { store(None) }
        };
        match idle {
            Some(_) if is_likely => code.usually(condition, vectors, || self.by_runtime(inst, Heat::Cold)),
            Some(_) => code.either(condition, vectors, || self.by_lanes(inst)),
            None => code.either(code.all([condition, is_full]), vectors, || self.by_lanes(inst)),
        }
    }

    /// All lanes use one address, which has been checked. Of the values that they store, the last lane's stays.
    fn uniform_access(&self, transfer: Transfer, address: Val<'c>) -> Vec<Val<'c>> {
        let (code, size, volatile) = (self.code, transfer.ty.bytes(), transfer.is_volatile());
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
