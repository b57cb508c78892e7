//! Chooses how a load or a store is done, from the uniformity of its address.
//!
//! | Address | Access |
//! |---|---|
//! | Uniform | A scalar load or store |
//! | Affine | [Coalesced](super::coalesce) into a few vector accesses, or [combined](super::combine) with its neighbours |
//! | Varying | Coalesced if a test at run time finds it consecutive, and otherwise a [gather or scatter](super::gather_scatter) |
//!
//! Each vector access has a slow path for when a check fails: a gather or scatter if that may be common, and otherwise a
//! call of the runtime, which also reports all faults.

use inkwell::{AtomicOrdering, IntPredicate};
use understudy_ir::simt::vectorised::Affine;
use understudy_ir::{Access, Instruction, LANES, Order, Space, Target, Type, abi};

use super::access::{LoadOrStore, Window};
use super::address::ConsecutiveTest;
use super::anchor::AnchoredAddress;
use super::coalesce::{InactiveLanes, Segments};
use super::emitter::WarpEmitter;
use super::repr::AffineValue;
use crate::builder::{Val, WORD_BYTES, constant_bits};
use crate::runtime::CallFrequency;

/// The most segments for which a load's slow path chooses other addresses, rather than other values.
const MAX_REDIRECTED_SEGMENTS: usize = 4;
/// A wider volatile, acquiring or releasing access is left to the runtime.
const MAX_ORDERED_BYTES: u32 = 8;

impl<'a, 'c> WarpEmitter<'a, 'c> {
    /// Gives a load's results, each as a vector or a scalar.
    pub(super) fn emit_load_or_store(&mut self, inst: &'a Instruction) -> Vec<Val<'c>> {
        let access = self.load_or_store(inst).expect("it is a load or a store");
        let Access { space, order } = access.access;
        if order != Order::Weak && access.bytes() > MAX_ORDERED_BYTES {
            return self.call_runtime(inst, CallFrequency::Hot);
        }
        if order > Order::Relaxed && access.is_store() {
            self.llvm.fence(AtomicOrdering::Release);
        }
        let results = match self.uniformity[access.root].affine() {
            _ if space == Space::Local => self.access_each_lane(inst),
            Some(known) if has_useful_strides(&known, access.bytes()) => self.affine_access(access, known),
            _ => self.varying_access(access),
        };
        if order > Order::Relaxed && !access.is_store() {
            self.llvm.fence(AtomicOrdering::Acquire);
        }
        results
    }

    fn affine_access(&mut self, access: LoadOrStore<'a>, known: Affine) -> Vec<Val<'c>> {
        let llvm = self.llvm;
        let root = self.affine(access.root);
        let mut conditions = Vec::new();
        let host_root = if known.offsets().is_some_and(|offsets| self.can_check_as_group(access, &offsets)) {
            self.check_access_group(access, &root)
        } else {
            // An inactive lane may be anywhere, so a failed check need not be a fault.
            let (is_valid, host_root) = self.test_root(access, &root, || self.split_at_anchor(access.root));
            conditions.push(is_valid);
            host_root
        };
        conditions.extend(root.is_exact);
        let can_coalesce = llvm.all(conditions);

        let base = llvm.add_imm(host_root, access.offset);
        if self.is_uniform(access.root) {
            return self.uniform_access(access, base);
        }
        if let Some(results) = self.combined_access(access, base) {
            return results;
        }
        let strides = root.strides.map(|stride| llvm.sign_extend(stride, Type::B64));
        let segments = Segments::new(llvm, access, base, strides, known);
        if access.is_store() {
            let slow_path = if known.strides[0].is_some() { CallFrequency::Cold } else { CallFrequency::Hot };
            self.store_if(can_coalesce, access, &segments, slow_path)
        } else {
            self.load_if(can_coalesce, access, segments)
        }
    }

    /// Speculates that the lanes are consecutive.
    fn varying_access(&mut self, access: LoadOrStore) -> Vec<Val<'c>> {
        let llvm = self.llvm;
        let inst = access.inst;
        let Some(test) = self.test_consecutive(access) else { return self.access_each_lane(inst) };
        let root_ty = self.function.ty(access.root);
        let strides = |ty: Type| std::array::from_fn(|bit| llvm.int(ty, u64::from(access.bytes()) << bit));
        let root = AffineValue::new(llvm.truncate(test.first_address, root_ty), strides(root_ty));
        let (is_valid, host_root) =
            self.test_root(access, &root, || AnchoredAddress { anchor: root.base, terms: Vec::new() });
        let can_coalesce = llvm.all([test.holds, is_valid]);
        let base = llvm.add_imm(host_root, access.offset);
        let mut segments = Segments::new(llvm, access, base, strides(Type::B64), Affine::LANE);
        if access.is_store() {
            return self.store_if(can_coalesce, access, &segments, CallFrequency::Hot);
        }

        let is_readable = llvm.or(self.may_read_inactive_lanes(access), segments.each_within_a_page(llvm));
        let can_coalesce = llvm.all([can_coalesce, is_readable]);
        if access.values > 1 {
            return llvm.if_else(can_coalesce, || self.read_segments(&segments), || self.access_each_lane(inst));
        }
        // A gather of one value leaves it laid out like the one segment, so only the address needs a phi.
        let gather = || {
            self.gather_in_memory(access);
            vec![self.runtime.site_operand(1)]
        };
        segments.addresses = llvm.if_else(can_coalesce, || segments.addresses.clone(), gather);
        self.load_segments(&segments, inst)
    }

    /// Gives `None` if the lanes cannot be consecutive, or if the test is left to an outlined gather or scatter.
    fn test_consecutive(&self, access: LoadOrStore) -> Option<ConsecutiveTest<'c>> {
        let has_known_offsets = self.uniformity[access.root].affine().is_some_and(|known| known.offsets().is_some());
        if self.llvm.optimise_for_size || has_known_offsets {
            return None;
        }
        let (index, mode) = self.match_address_mode(access.root);
        mode.test_consecutive(self.llvm, self.vector(index), self.function.ty(index), access.bytes())
    }

    /// Gathers one value for each lane into the lane vector of the call site's result.
    fn gather_in_memory(&self, load: LoadOrStore) {
        let llvm = self.llvm;
        let can_permute = llvm.target == Target::Avx512 && load.ty == Type::B32 && llvm.lanes == LANES as u32;
        match self.window(load.access.space) {
            Some(window) if can_permute => self.permute_or_gather(load, window),
            _ => self.access_each_lane_in_memory(load.inst),
        }
    }

    /// Lanes often exchange words within 32 aligned words of shared memory, as in a butterfly. AVX-512 can load those
    /// and permute them.
    fn permute_or_gather(&self, load: LoadOrStore, window: Window<'c>) {
        const TILE_BYTES: i64 = abi::lane_vector_bytes(Type::B32) as i64;
        let llvm = self.llvm;
        let offsets = self.vector(load.inst.args[0]);
        let tile = llvm.and_imm(llvm.extract(offsets, llvm.u32(0)), -TILE_BYTES);
        let within_tile = llvm.xor(offsets, llvm.broadcast(tile));
        let word_index_bits = TILE_BYTES - i64::from(WORD_BYTES);
        let elsewhere = llvm.predicates_to_mask(llvm.is_nonzero(llvm.and_imm(within_tile, !word_index_bits)));
        let tile = llvm.zero_extend(tile, Type::B64);
        let tile_fits = llvm.compare(IntPredicate::ULE, llvm.add_imm(tile, TILE_BYTES), window.bytes);
        let permute = || {
            let words = self.runtime.load_lane_vector(Type::B32, llvm.add(window.start, tile));
            let sources = llvm.shr(within_tile, llvm.int_like(within_tile, WORD_BYTES.ilog2().into()));
            self.runtime.store_lane_vector(Type::B32, self.permute(words, sources), self.runtime.site_operand(1));
        };
        let can_permute = llvm.all([tile_fits, llvm.is_zero(llvm.and(elsewhere, self.mask))]);
        llvm.if_else(can_permute, permute, || self.access_each_lane_in_memory(load.inst));
    }

    /// Whether there are no inactive lanes, or their addresses are readable because a window has slack.
    fn may_read_inactive_lanes(&self, load: LoadOrStore) -> Val<'c> {
        if load.is_global() { self.is_full() } else { self.llvm.bool(true) }
    }

    /// Reads the segments if `can_coalesce` holds, and otherwise what the lanes' true addresses hold.
    ///
    /// Where it can, it only chooses where to read: either in place, or from the bounce buffer once the runtime has
    /// filled that. A phi of vectors would cost registers, and hide from LLVM which lanes are the same.
    fn load_if(&mut self, can_coalesce: Val<'c>, load: LoadOrStore, mut segments: Segments<'c>) -> Vec<Val<'c>> {
        let llvm = self.llvm;
        let can_read_in_place = llvm.all([can_coalesce, self.may_read_inactive_lanes(load)]);
        if segments.addresses.len() > MAX_REDIRECTED_SEGMENTS {
            let gather = || self.access_each_lane(load.inst);
            return llvm.if_else(can_read_in_place, || self.read_segments(&segments), gather);
        }
        let bounce = || {
            self.pass_addresses(load.root, load.offset);
            self.runtime.load_into_bounce_buffer(load.inst.site, self.mask, segments.packed_lane_offsets());
            segments.packed_addresses(llvm, self.runtime.bounce_buffer())
        };
        let slow_path = || {
            if constant_bits(self.may_read_inactive_lanes(load)).is_some() {
                return bounce();
            }
            // A masked load without a mask: a segment within one page faults only if its active lanes would.
            let cannot_fault = segments.each_within_a_page(llvm);
            let addresses = self.addresses_of_active_segments(&segments);
            llvm.if_likely(llvm.all([can_coalesce, cannot_fault]), || addresses, bounce)
        };
        segments.addresses = llvm.if_likely(can_read_in_place, || segments.addresses.clone(), slow_path);
        self.load_segments(&segments, load.inst)
    }

    /// Writes the segments if `can_coalesce` holds. Otherwise it scatters or, if that `slow_path` is cold, may leave
    /// the store to the runtime. Gives the store's results, of which there are none.
    fn store_if(
        &self,
        can_coalesce: Val<'c>,
        store: LoadOrStore,
        segments: &Segments<'c>,
        slow_path: CallFrequency,
    ) -> Vec<Val<'c>> {
        let llvm = self.llvm;
        let is_full = self.is_full();
        let scatter = || self.access_each_lane(store.inst);
        let data = || self.segment_data(segments, &store.inst.args[1..]);

        let Some(inactive_lanes) = self.masking_for(store, segments) else {
            let unmasked = || {
                self.store_segments(segments, &data());
                Vec::new()
            };
            return llvm.if_else(llvm.all([can_coalesce, is_full]), unmasked, scatter);
        };
        let coalesced = || {
            let data = data();
            // Masked stores are slow on some CPUs, and most warps are full.
            let masked = || self.store_segments_masked(segments, &data, inactive_lanes);
            llvm.if_likely(is_full, || self.store_segments(segments, &data), masked);
            Vec::new()
        };
        match slow_path {
            CallFrequency::Cold => llvm.if_likely(can_coalesce, coalesced, || self.call_runtime(store.inst, slow_path)),
            CallFrequency::Hot => llvm.if_else(can_coalesce, coalesced, scatter),
        }
    }

    /// How a coalesced store deals with inactive lanes. `None` means that a warp which has any must scatter.
    fn masking_for(&self, store: LoadOrStore, segments: &Segments) -> Option<InactiveLanes> {
        let has_window = self.window(store.access.space).is_some();
        if self.is_always_full() || (has_window && segments.are_worth_masking()) {
            Some(InactiveLanes::WriteBack)
        } else if segments.are_worth_masking() && !store.is_volatile() {
            Some(InactiveLanes::LeaveUntouched)
        } else {
            None
        }
    }

    /// All lanes use one address, which has been checked. Of the values that they store, the last lane's stays.
    fn uniform_access(&self, access: LoadOrStore, address: Val<'c>) -> Vec<Val<'c>> {
        let llvm = self.llvm;
        let size = access.ty.bytes();
        let volatile = access.is_volatile();
        let element = |index: u32| llvm.add_imm(address, (index * size).into());
        if !access.is_store() {
            let load = |index| llvm.load_qualified(llvm.int_type(access.ty), element(index), size, volatile);
            return (0..access.values).map(load).collect();
        }
        let lanes_above_last = llvm.intrinsic("llvm.ctlz", &[self.mask, llvm.bool(true)]);
        let last_lane = llvm.xor(lanes_above_last, llvm.u32(LANES as u32 - 1));
        for (index, &value) in (0..).zip(&access.inst.args[1..]) {
            let scalar =
                if self.is_uniform(value) { self.scalar(value) } else { llvm.extract(self.vector(value), last_lane) };
            llvm.store_qualified(scalar, element(index), size, volatile);
        }
        Vec::new()
    }
}

/// Whether some stride is known, and all that are known keep the lanes aligned.
fn has_useful_strides(known: &Affine, bytes: u32) -> bool {
    let strides = || known.strides.iter().flatten();
    strides().next().is_some() && strides().all(|stride| stride % i64::from(bytes) == 0)
}
