//! Checks affine addresses for alignment and, in shared and local memory, for bounds.
//!
//! The accesses of a basic block that differ only by constants are an access group, which is checked once, so the rest is
//! straight-line code. An invalid global address is left for the CPU to fault on.

use inkwell::IntPredicate;
use understudy_ir::{BasicBlock, Binary, Trap, Type};

use super::access::{AccessGroup, LoadOrStore, Window};
use super::emitter::WarpEmitter;
use super::repr::AffineValue;
use crate::builder::{Val, constant_bits};
use crate::runtime::CallFrequency;

impl<'c> WarpEmitter<'_, 'c> {
    pub(super) fn find_access_groups(&mut self, block: BasicBlock) {
        self.unchecked_groups.clear();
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

    /// Whether the access is aligned and within its window in all lanes, the inactive ones too, if its root is this.
    pub(super) fn is_valid(&self, access: LoadOrStore, root: &AffineValue<'c>) -> Val<'c> {
        self.is_group_valid(&AccessGroup { lowest: access, highest: access }, root)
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
    pub(super) fn check_access_group(&mut self, access: LoadOrStore, root: &AffineValue<'c>) {
        let Some(group) = self.unchecked_groups.remove(&access.check_key()) else { return };
        let llvm = self.llvm;
        let some_lane_invalid = llvm.new_label();
        let fault = llvm.new_label();
        llvm.continue_if_likely(self.is_group_valid(&group, root), some_lane_invalid);
        let valid = llvm.current_label();

        // An inactive lane may be outside a window, since it is still within the window's slack.
        llvm.position_at(some_lane_invalid);
        let may_be_inactive_lane = !self.is_always_full() && !self.is_uniform(access.root);
        match self.window(access.access.space) {
            Some(window) if may_be_inactive_lane => {
                llvm.branch(llvm.is_zero(self.invalid_active_lanes(&group, window)), valid, fault);
            }
            _ => llvm.jump(fault),
        }

        // The runtime raises the fault with its message, by trying the two accesses of which one must have it. A global
        // address can only be misaligned here, and then both are.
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
