//! Checks affine addresses for alignment and for bounds: those of shared or local memory, or the [device's window](super::device_window).
//!
//! The accesses of a basic block that differ only by constants are an access group, which is checked once, so the rest is
//! straight-line code.

use inkwell::IntPredicate;
use understudy_ir::abi::GroupLayout;
use understudy_ir::{BasicBlock, Binary, LANES, Space, Trap, Type};

use super::access::{AccessGroup, LoadOrStore, Window, fit_window_slack};
use super::anchor::AnchoredAddress;
use super::emitter::{MAX_CONSTANT_OFFSET, WarpEmitter};
use super::repr::AffineValue;
use crate::builder::{Val, constant_bits};
use crate::runtime::CallFrequency;

impl<'c> WarpEmitter<'_, 'c> {
    pub(super) fn find_access_groups(&mut self, block: BasicBlock) {
        self.unchecked_groups.clear();
        self.checked_groups.clear();
        for inst in self.function.instructions(block) {
            let Some(access) = self.load_or_store(inst) else { continue };
            let alone = AccessGroup { lowest: access, highest: access };
            let group = self.unchecked_groups.entry(access.check_key()).or_insert(alone);
            if access.offset < group.lowest.offset {
                group.lowest = access;
            }
            if access.offset >= group.highest.offset {
                group.highest = access;
            }
        }
    }

    /// Whether the access is aligned and within its window in all lanes, the inactive ones too, if its root is this. Gives
    /// also the host's address for the root in lane 0, if so.
    pub(super) fn test_root(
        &self,
        access: LoadOrStore,
        root: &AffineValue<'c>,
        anchored: impl FnOnce() -> AnchoredAddress<'c>,
    ) -> (Val<'c>, Val<'c>) {
        let llvm = self.llvm;
        let is_valid = self.is_group_valid(&AccessGroup { lowest: access, highest: access }, root);
        if !self.needs_translation(access.inst) {
            return (is_valid, self.untranslated_root(access, root.base));
        }
        let address = anchored();
        let is_in_window = self.are_all_lanes_in_window(address.anchor, root);
        (llvm.all([is_valid, is_in_window]), address.moved_to(llvm, self.runtime.in_backing(address.anchor)))
    }

    /// The host's address for an offset, or for an address in the runtime's own memory.
    fn untranslated_root(&self, access: LoadOrStore, root: Val<'c>) -> Val<'c> {
        let llvm = self.llvm;
        self.window(access.access.space)
            .map_or(root, |window| llvm.add(window.start, llvm.sign_extend(root, Type::B64)))
    }

    /// Whether lanes at these offsets from each other are near enough for [`Self::check_access_group`].
    pub(super) fn can_check_as_group(&self, access: LoadOrStore, offsets: &[i64; LANES]) -> bool {
        if !access.is_global() {
            return fit_window_slack(offsets);
        }
        offsets.iter().all(|offset| offset.unsigned_abs() < MAX_CONSTANT_OFFSET / 2)
    }

    /// Strides that are constants are taken to be aligned.
    fn is_group_valid(&self, AccessGroup { lowest, highest }: &AccessGroup, root: &AffineValue<'c>) -> Val<'c> {
        let llvm = self.llvm;
        let bytes = i64::from(lowest.bytes());
        let mut any_bits = llvm.add_imm(root.base, lowest.offset % bytes);
        for stride in root.strides.into_iter().filter(|&stride| constant_bits(stride).is_none()) {
            any_bits = llvm.or(any_bits, stride);
        }
        let is_aligned = llvm.is_zero(llvm.and_imm(any_bits, bytes - 1));
        let Some(window) = self.window(lowest.access.space) else { return is_aligned };

        let range = root.offset_range(llvm);
        let start = llvm.add_imm(llvm.add(llvm.sign_extend(root.base, Type::B64), range.least), lowest.offset);
        let span = llvm.add_imm(llvm.sub(range.greatest, range.least), highest.offset - lowest.offset + bytes);
        let last_start = llvm.sub(window.bytes, span);
        // One unsigned comparison covers both ends, and its bound is loop-invariant.
        let starts = llvm.integer_operation(Binary::MaxS, Type::B64, llvm.add_imm(last_start, 1), llvm.i64(0));
        llvm.all([is_aligned, llvm.compare(IntPredicate::ULT, start, starts)])
    }

    /// If this is the first access of its group, ends the launch unless the whole group is valid in the active lanes.
    /// Gives the host's address for the root in lane 0.
    pub(super) fn check_access_group(&mut self, access: LoadOrStore, root: &AffineValue<'c>) -> Val<'c> {
        let Some(group) = self.unchecked_groups.remove(&access.check_key()) else {
            return self.checked_groups[&access.check_key()];
        };
        let host_root = if [group.lowest, group.highest].iter().any(|end| self.needs_translation(end.inst)) {
            self.translate_group(&group, root)
        } else {
            self.fault_unless_valid(&group, root);
            self.untranslated_root(access, root.base)
        };
        self.checked_groups.insert(access.check_key(), host_root);
        host_root
    }

    fn translate_group(
        &self,
        group @ AccessGroup { lowest, highest }: &AccessGroup,
        root: &AffineValue<'c>,
    ) -> Val<'c> {
        let llvm = self.llvm;
        let bytes = i64::from(lowest.bytes());
        let elsewhere = |first_lane| {
            // Lanes that have wrapped take each access's slow path, which checks their true addresses.
            let mask = root.is_exact.map_or(self.mask, |is_exact| llvm.select(is_exact, self.mask, llvm.u32(0)));
            let is_generic = highest.access.space == Space::Generic;
            self.runtime.translate_group(&self.layout_of(group), is_generic, first_lane, mask)
        };
        let address = self.split_at_anchor(lowest.root);
        if address.terms.is_empty() {
            let is_usable =
                self.runtime.is_in_window(llvm.add_imm(root.base, lowest.offset.rem_euclid(bytes)), bytes - 1);
            let in_backing = self.runtime.in_backing(root.base);
            return llvm.if_likely(is_usable, || in_backing, || elsewhere(root.base));
        }
        // An anchor is on the same side of the window's edge as its address, so the cold path only has to check. Without a
        // phi, LLVM can take the translation out of loops.
        let is_usable = llvm.all([self.is_group_valid(group, root), self.runtime.is_in_window(address.anchor, 0)]);
        let host_anchor = self.runtime.on_host(address.anchor);
        let host_root = address.moved_to(llvm, host_anchor);
        // Working back from the host's address keeps the kernel's own out of the hot path.
        llvm.if_likely(is_usable, || {}, || _ = elsewhere(llvm.add(host_root, llvm.sub(address.anchor, host_anchor))));
        host_root
    }

    fn layout_of(&self, AccessGroup { lowest, highest }: &AccessGroup) -> GroupLayout {
        let known = self.uniformity[lowest.root].affine().expect("a group's root is affine");
        let strides = known.strides.map(|stride| stride.expect("a group's strides are known") as i32);
        let used = &strides[..self.llvm.lanes.ilog2() as usize];
        let least: i32 = used.iter().map(|&stride| stride.min(0)).sum();
        let greatest: i32 = used.iter().map(|&stride| stride.max(0)).sum();
        let offsets = [lowest.offset as i32, highest.offset as i32];
        GroupLayout {
            sites: [lowest.inst.site, highest.inst.site],
            offsets,
            span: [offsets[0] + least, offsets[1] + greatest + lowest.bytes() as i32],
            alignment_bits: lowest.bytes() - 1,
            strides,
        }
    }

    fn fault_unless_valid(&self, group: &AccessGroup, root: &AffineValue<'c>) {
        let access = group.lowest;
        let llvm = self.llvm;
        let some_lane_invalid = llvm.new_label();
        let fault = llvm.new_label();
        llvm.continue_if_likely(self.is_group_valid(group, root), some_lane_invalid);
        let valid = llvm.current_label();

        // An inactive lane may be outside a window, since it is still within the window's slack.
        llvm.position_at(some_lane_invalid);
        let may_be_inactive_lane = !self.is_always_full() && !self.is_uniform(access.root);
        match self.window(access.access.space) {
            Some(window) if may_be_inactive_lane => {
                llvm.branch(llvm.is_zero(self.invalid_active_lanes(group, window)), valid, fault);
            }
            _ => llvm.jump(fault),
        }

        // The runtime raises the fault with its message, by trying the two accesses of which one must have it. An address
        // in the runtime's own memory can only be misaligned here, and then both are.
        llvm.position_at(fault);
        if !access.is_global() && group.lowest.offset != group.highest.offset {
            self.retry_in_runtime(group.lowest);
        }
        self.retry_in_runtime(group.highest);
        self.runtime.trap(Trap::Instruction, self.mask);
        llvm.position_at(valid);
    }

    /// The mask of the active lanes in which either end of the group is misaligned or outside the window.
    fn invalid_active_lanes(&self, group: &AccessGroup, window: Window<'c>) -> Val<'c> {
        let llvm = self.llvm;
        let bytes = i64::from(group.lowest.bytes());
        let last_offset = llvm.broadcast(llvm.truncate(llvm.add_imm(window.bytes, -bytes), Type::B32));
        let is_invalid = |access: LoadOrStore| {
            let offsets = llvm.add_imm(self.vector(access.root), access.offset);
            let is_below = llvm.compare_imm(IntPredicate::SLT, offsets, 0);
            let is_outside = llvm.or(is_below, llvm.compare(IntPredicate::SGT, offsets, last_offset));
            llvm.or(is_outside, llvm.is_nonzero(llvm.and_imm(offsets, bytes - 1)))
        };
        let either = llvm.or(is_invalid(group.lowest), is_invalid(group.highest));
        llvm.and(llvm.predicates_to_mask(either), self.mask)
    }

    fn retry_in_runtime(&self, access: LoadOrStore) {
        self.pass_addresses(access.root, access.offset);
        self.runtime.execute(self.llvm.u32(access.inst.site), self.mask, CallFrequency::Cold);
    }
}
