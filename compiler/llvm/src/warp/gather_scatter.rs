//! Gathers, scatters and simple atomics, as a short loop over the active lanes.
//!
//! That is as quick as a hardware gather on most CPUs, serves stores and shared atomics too, and is little code. In a
//! large kernel even that is too much to compile, so there all accesses of one signature call the same outlined loop.
//!
//! The loop takes its operands from the call site's lane vectors, as the runtime would, with the index in place of the
//! address.

use inkwell::{AtomicRMWBinOp, IntPredicate};
use understudy_ir::{Access, Atomic, Binary, Instruction, Op, Order, Space, Trap, Type, Value, abi};

use super::access::Window;
use super::address::{AddressMode, ConsecutiveTest};
use super::emitter::WarpEmitter;
use crate::builder::{Label, LlvmBuilder, Val};
use crate::runtime::{CallFrequency, Runtime};

/// How many lanes of a full warp each iteration takes.
const UNROLL: u32 = 4;
/// An inline loop gets a second version for full warps only if it has at most this many arguments and results.
const MAX_OPERANDS_TO_UNROLL: usize = 3;

/// The integer operation that an atomic applies, and LLVM's atomic form of it.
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

impl<'c> WarpEmitter<'_, 'c> {
    /// Whether [`WarpEmitter::access_each_lane`] should do this atomic, rather than the runtime. Shared memory needs no
    /// locking. Elsewhere the runtime does better if lanes have one address, since it combines them, and in a large
    /// kernel it saves code.
    pub(super) fn should_inline_atomic(&self, op: Atomic, access: Access, address: Value) -> bool {
        let is_integer = integer_operation(op).is_some();
        match access.space {
            Space::Shared => is_integer || matches!(op, Atomic::Swap | Atomic::CompareSwap),
            Space::Global | Space::Generic => {
                is_integer && (self.only_lane.is_some() || !(self.is_uniform(address) || self.llvm.optimise_for_size))
            }
            _ => false,
        }
    }

    /// Does a gather, a scatter or an atomic, and gives its results.
    pub(super) fn access_each_lane(&self, inst: &Instruction) -> Vec<Val<'c>> {
        self.access_each_lane_in_memory(inst);
        self.load_results(inst)
    }

    /// The same, leaving the results in the call site's lane vectors.
    pub(super) fn access_each_lane_in_memory(&self, inst: &Instruction) {
        let llvm = self.llvm;
        let runtime = self.runtime;
        let (index, mode) = self.match_address_mode(inst.args[0]);
        let moved = inst.results.first().or(inst.args.last()).expect("an access has an address");
        let signature = LoopSignature {
            op: inst.op,
            ty: self.function.ty(*moved),
            args: inst.args.len(),
            results: inst.results.len(),
            index_ty: self.function.ty(index),
            is_single_lane: self.only_lane.is_some(),
            needs_translation: self.needs_translation(inst),
        };
        runtime.store_lane_vector(signature.index_ty, self.lane_vector(index), runtime.site_operand(0));
        self.pass_arguments_from(1, inst);
        let window = match signature.access().space {
            Space::Local => Some(self.local_window()),
            space => self.window(space),
        };
        let site = llvm.u32(inst.site);
        if !llvm.optimise_for_size || signature.is_single_lane {
            LaneLoop::new(runtime, signature, mode, window, site, self.mask).emit(|| self.vector(index));
            return;
        }

        // An offset in a window is its own index, so an access has either a window or a base.
        let args = match window {
            Some(window) => vec![site, self.mask, window.start, window.bytes],
            None => vec![site, self.mask, mode.base],
        };
        let name = format!("{signature:?} {} {}", mode.scale, mode.is_signed);
        runtime.call_outlined(&name, &args, |runtime, params| {
            let lane_loop = match *params {
                [site, mask, start, bytes] => {
                    LaneLoop::new(runtime, signature, mode, Some(Window { start, bytes }), site, mask)
                }
                [site, mask, base] => LaneLoop::new(runtime, signature, AddressMode { base, ..mode }, None, site, mask),
                _ => unreachable!("it has the parameters above"),
            };
            lane_loop.emit(|| runtime.load_lane_vector(signature.index_ty, runtime.site_operand(0)));
        });
    }
}

/// All that shapes the loop, apart from its addressing mode.
#[derive(Clone, Copy, Debug)]
struct LoopSignature {
    op: Op,
    /// The type of each value that it moves.
    ty: Type,
    args: usize,
    results: usize,
    index_ty: Type,
    /// Whether it is in a scalarised loop.
    is_single_lane: bool,
    needs_translation: bool,
}

impl LoopSignature {
    fn access(self) -> Access {
        self.op.access().expect("it is an access")
    }

    /// How many values a lane moves.
    fn values(self) -> u32 {
        (if self.results == 0 { self.args - 1 } else { self.results }) as u32
    }

    fn bytes(self) -> u32 {
        self.ty.bytes() * self.values()
    }
}

struct LaneLoop<'a, 'c> {
    runtime: &'a Runtime<'a, 'c>,
    llvm: &'a LlvmBuilder<'c>,
    signature: LoopSignature,
    mode: AddressMode<'c>,
    /// For local memory, that of lane 0.
    window: Option<Window<'c>>,
    site: Val<'c>,
    mask: Val<'c>,
    /// The variable with the lane whose address is invalid.
    faulting_lane: Val<'c>,
    /// The basic block that reports that lane's fault.
    fault: Label<'c>,
}

impl<'a, 'c> LaneLoop<'a, 'c> {
    fn new(
        runtime: &'a Runtime<'a, 'c>,
        signature: LoopSignature,
        mode: AddressMode<'c>,
        window: Option<Window<'c>>,
        site: Val<'c>,
        mask: Val<'c>,
    ) -> Self {
        let llvm = runtime.llvm;
        let faulting_lane = llvm.word_variable();
        let fault = llvm.new_label();
        let lane_loop = LaneLoop { runtime, llvm, signature, mode, window, site, mask, faulting_lane, fault };
        lane_loop.emit_fault_path();
        lane_loop
    }

    /// Has the runtime try the faulting lane's access, and so raise the fault with its message.
    fn emit_fault_path(&self) {
        let LaneLoop { runtime, llvm, site, .. } = *self;
        let current = llvm.current_label();
        llvm.position_at(self.fault);
        let lane = llvm.load_word(self.faulting_lane);
        let ty = self.signature.access().space.address_type();
        runtime.store_lane(ty, llvm.truncate(self.address(lane), ty), runtime.site_operand(0), lane);
        runtime.execute(site, llvm.shl(llvm.u32(1), lane), CallFrequency::Cold);
        runtime.trap(Trap::Instruction, self.mask);
        llvm.position_at(current);
    }

    /// `indices` gives the index of each lane as a vector.
    fn emit(&self, indices: impl Fn() -> Val<'c>) {
        if !self.signature.needs_translation {
            return self.emit_in_place(indices);
        }
        let is_in_window = self.is_in_device_window(&indices);
        self.llvm.if_likely(is_in_window, || self.emit_in_place(&indices), || self.leave_to_runtime());
    }

    /// Whether every address is within the window's guard of the base.
    fn stays_near_base(&self) -> bool {
        self.signature.index_ty == Type::B32 && self.mode.scale.unsigned_abs() <= abi::WINDOW_GUARD_BYTES >> u32::BITS
    }

    fn is_in_device_window(&self, indices: impl Fn() -> Val<'c>) -> Val<'c> {
        let LaneLoop { runtime, llvm, .. } = *self;
        if self.stays_near_base() {
            return runtime.is_in_window(self.mode.base, 0);
        }
        if self.signature.is_single_lane {
            return runtime.is_in_window(self.address(llvm.first_lane(self.mask)), 0);
        }
        let outside = llvm.not(runtime.is_in_window(self.mode.address(llvm, indices()), 0));
        llvm.is_zero(llvm.and(llvm.predicates_to_mask(outside), self.mask))
    }

    /// Replaces the indices by addresses, and has the runtime do the access.
    fn leave_to_runtime(&self) {
        let LaneLoop { llvm, signature: LoopSignature { index_ty, .. }, mode, .. } = *self;
        let name = format!("access in runtime {index_ty:?} {}", mode.is_signed);
        self.runtime.call_outlined(
            &name,
            &[self.site, self.mask, mode.base, llvm.i64(mode.scale)],
            |runtime, params| {
                let &[site, mask, base, scale] = params else { unreachable!("it has the parameters above") };
                let unscaled = AddressMode { base: llvm.i64(0), scale: 1, ..mode };
                let indices = unscaled.address(llvm, runtime.load_lane_vector(index_ty, runtime.site_operand(0)));
                let addresses = llvm.add(llvm.broadcast(base), llvm.mul(indices, llvm.broadcast(scale)));
                runtime.store_lane_vector(Type::B64, addresses, runtime.site_operand(0));
                runtime.execute(site, mask, CallFrequency::Cold);
            },
        );
    }

    /// The host's address for one of the kernel's that has passed its checks.
    fn on_host(&self, address: Val<'c>) -> Val<'c> {
        let llvm = self.llvm;
        match self.window {
            Some(window) => llvm.add(window.start, address),
            None if !self.signature.needs_translation => address,
            // In this form the translation is folded into the base, and costs nothing for each lane.
            None if self.stays_near_base() => {
                llvm.add(self.runtime.in_backing(self.mode.base), llvm.sub(address, self.mode.base))
            }
            None => self.runtime.in_backing(address),
        }
    }

    fn emit_in_place(&self, indices: impl Fn() -> Val<'c>) {
        let LaneLoop { llvm, signature, .. } = *self;
        self.check_all_lanes(&indices);
        let loop_over_mask = || llvm.for_each_lane(self.mask, |lane| self.access(lane));
        let is_small = signature.args + signature.results <= MAX_OPERANDS_TO_UNROLL;
        if !signature.is_single_lane && (llvm.optimise_for_size || is_small) {
            let is_full = llvm.compare(IntPredicate::EQ, self.mask, llvm.full_mask());
            llvm.if_else(is_full, || self.emit_for_full_warp(&indices), loop_over_mask);
        } else {
            loop_over_mask();
        }
    }

    /// Makes the checks that need not be made lane by lane, which halves the work for each.
    fn check_all_lanes(&self, indices: impl Fn() -> Val<'c>) {
        let llvm = self.llvm;
        let lowest_if_any = |mask| llvm.intrinsic("llvm.cttz", &[mask, llvm.bool(false)]);
        if self.scale_keeps_alignment() {
            self.check(lowest_if_any(self.mask), self.is_aligned(self.mode.base));
        }
        if let Some(window) = self.window
            && !self.signature.is_single_lane
        {
            let invalid = llvm.and(llvm.predicates_to_mask(llvm.not(self.is_within(window, indices()))), self.mask);
            self.check(lowest_if_any(invalid), llvm.is_zero(invalid));
        }
    }

    /// Tries a coalesced access, then a broadcast, and then goes through all lanes without looking at the mask.
    fn emit_for_full_warp(&self, indices: impl Fn() -> Val<'c>) {
        let llvm = self.llvm;
        let unrolled_loop = || {
            llvm.for_range(llvm.u32(0), llvm.u32(llvm.lanes / UNROLL), |iteration| {
                for copy in 0..UNROLL {
                    self.access(llvm.add_imm(llvm.mul(iteration, llvm.u32(UNROLL)), copy.into()));
                }
            });
        };
        let not_coalesced = || match self.test_one_address(&indices) {
            Some(holds) => llvm.if_else(holds, || self.load_and_broadcast(), unrolled_loop),
            None => unrolled_loop(),
        };
        match self.test_consecutive(&indices) {
            Some(test) => llvm.if_else(test.holds, || self.access_coalesced(test.first_address), not_coalesced),
            None => not_coalesced(),
        }
    }

    /// Only an outlined loop tests this. An inline one is reached only after the same test has failed.
    fn test_consecutive(&self, indices: impl Fn() -> Val<'c>) -> Option<ConsecutiveTest<'c>> {
        let LaneLoop { llvm, signature, .. } = *self;
        let may_coalesce = !matches!(signature.op, Op::Atomic(..)) && signature.access().space != Space::Local;
        if !(llvm.optimise_for_size && may_coalesce) {
            return None;
        }
        let test = self.mode.test_consecutive(llvm, indices(), signature.index_ty, signature.bytes())?;
        let first_address = self.on_host(test.first_address);
        Some(ConsecutiveTest { holds: llvm.all([test.holds, self.is_aligned(test.first_address)]), first_address })
    }

    /// Tests whether all lanes of a load have one address, as they mostly do in `scale[i / width]`.
    fn test_one_address(&self, indices: impl Fn() -> Val<'c>) -> Option<Val<'c>> {
        let llvm = self.llvm;
        if !matches!(self.signature.op, Op::Load(access) if access.space != Space::Local) {
            return None;
        }
        let indices = indices();
        Some(llvm.all_equal(indices, llvm.broadcast(llvm.extract(indices, llvm.u32(0)))))
    }

    fn load_and_broadcast(&self) {
        let LaneLoop { runtime, llvm, signature: LoopSignature { ty, results, .. }, .. } = *self;
        self.access(llvm.u32(0));
        for index in 1..=results {
            let result = runtime.site_operand(index);
            runtime.store_lane_vector(ty, llvm.broadcast(runtime.load_lane(ty, result, llvm.u32(0))), result);
        }
    }

    /// Moves all lanes' values with one vector access.
    fn access_coalesced(&self, address: Val<'c>) {
        let LaneLoop { runtime, llvm, signature, .. } = *self;
        let ty = signature.ty;
        let values = signature.values();
        let operand = |value: u32| runtime.site_operand(1 + value as usize);
        if signature.results == 0 {
            let fields: Vec<Val> = (0..values).map(|value| runtime.load_lane_vector(ty, operand(value))).collect();
            let memory_order = (0..llvm.lanes * values).map(|element| element % values * llvm.lanes + element / values);
            let data = llvm.shuffle(llvm.concat(&fields), memory_order);
            llvm.store_qualified(data, address, ty.bytes(), self.is_volatile());
        } else {
            let whole = llvm.vector_type(ty, llvm.lanes * values);
            let data = llvm.load_qualified(whole, address, ty.bytes(), self.is_volatile());
            for value in 0..values {
                let field = llvm.shuffle(data, (0..llvm.lanes).map(|lane| lane * values + value));
                runtime.store_lane_vector(ty, field, operand(value));
            }
        }
    }

    fn is_volatile(&self) -> bool {
        self.window.is_none() && self.signature.access().order != Order::Weak
    }

    /// Whether a 32-bit offset, or each of a vector, is aligned and within the window.
    fn is_within(&self, window: Window<'c>, offset: Val<'c>) -> Val<'c> {
        let llvm = self.llvm;
        let shift = i64::from(self.signature.bytes().ilog2());
        let elements = llvm.truncate(llvm.shr(window.bytes, llvm.i64(shift)), Type::B32);
        // Rotating makes a misaligned offset a large index, so one comparison tests both.
        let element = llvm.intrinsic("llvm.fshr", &[offset, offset, llvm.int_like(offset, shift)]);
        llvm.compare(IntPredicate::ULT, element, llvm.splat_like(elements, offset))
    }

    /// Whether every lane is aligned if the base is.
    fn scale_keeps_alignment(&self) -> bool {
        self.mode.scale % i64::from(self.signature.bytes()) == 0
    }

    fn is_aligned(&self, address: Val<'c>) -> Val<'c> {
        self.llvm.is_zero(self.llvm.and_imm(address, i64::from(self.signature.bytes()) - 1))
    }

    /// Faults in that lane unless the condition holds.
    fn check(&self, lane: Val<'c>, is_valid: Val<'c>) {
        self.llvm.store_word(lane, self.faulting_lane);
        self.llvm.continue_if_likely(is_valid, self.fault);
    }

    /// The lane's address as the kernel has it, extended to 64 bits.
    fn address(&self, lane: Val<'c>) -> Val<'c> {
        let index = self.runtime.load_lane(self.signature.index_ty, self.runtime.site_operand(0), lane);
        self.mode.address(self.llvm, index)
    }

    /// The host's address for the lane, after whatever check is still to be made.
    fn checked_host_address(&self, lane: Val<'c>) -> Val<'c> {
        let llvm = self.llvm;
        let address = self.address(lane);
        let Some(window) = self.window else {
            if !self.scale_keeps_alignment() {
                self.check(lane, self.is_aligned(address));
            }
            return self.on_host(address);
        };
        if self.signature.is_single_lane {
            self.check(lane, self.is_within(window, llvm.truncate(address, Type::B32)));
        }
        let mut start = window.start;
        if self.signature.access().space == Space::Local {
            start = llvm.add(start, llvm.mul(llvm.zero_extend(lane, Type::B64), window.bytes));
        }
        llvm.add(start, address)
    }

    /// Does the access for one lane.
    fn access(&self, lane: Val<'c>) {
        let LaneLoop { runtime, llvm, signature: LoopSignature { op, ty, args, results, .. }, .. } = *self;
        let address = self.checked_host_address(lane);
        let arg = |index: usize| runtime.load_lane(ty, runtime.site_operand(index), lane);
        let set_result = |index: usize, value| runtime.store_lane(ty, value, runtime.site_operand(args + index), lane);
        if let Op::Atomic(op, _) = op
            && self.window.is_none()
        {
            let (_, atomic_op) = integer_operation(op).expect("other atomics are left to the runtime");
            set_result(0, llvm.atomic_rmw(atomic_op, address, arg(1)));
            return;
        }

        // No other thread of the host sees a window, so an atomic there is a plain load and store.
        let element = |index: usize| llvm.add_imm(address, index as i64 * i64::from(ty.bytes()));
        let load =
            |index: usize| llvm.load_qualified(llvm.int_type(ty), element(index), ty.bytes(), self.is_volatile());
        let store = |index: usize, value| llvm.store_qualified(value, element(index), ty.bytes(), self.is_volatile());
        let loaded: Vec<Val> = (0..results).map(load).collect();
        match op {
            Op::Atomic(Atomic::CompareSwap, _) => {
                let is_expected = llvm.compare(IntPredicate::EQ, loaded[0], arg(1));
                store(0, llvm.select(is_expected, arg(2), loaded[0]));
            }
            Op::Atomic(Atomic::Swap, _) => store(0, arg(1)),
            Op::Atomic(op, _) => {
                let (op, _) = integer_operation(op).expect("other atomics are left to the runtime");
                store(0, llvm.integer_operation(op, ty, loaded[0], arg(1)));
            }
            _ => {
                for index in 1..args {
                    store(index - 1, arg(index));
                }
            }
        }
        for (index, value) in loaded.into_iter().enumerate() {
            set_result(index, value);
        }
    }
}
