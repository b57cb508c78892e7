//! Accesses to shared memory. Those that the deferred access log does not take are checked here, word by word.

use understudy_backend::lanes::{lanes_downward, lanes_of};
use understudy_ir::instrument::Action;
use understudy_ir::{LANES, Space};

use crate::device::access::{
    WORD_BYTES, WarpAccess, WordAccess, access_kind, describe_shared_offset, split_into_words,
};
use crate::device::context::CheckContext;
use crate::device::state::{PADDING_WINDOW, WarpClock, may_be_padding};
use crate::shadow::{AccessKind, ShadowCell, WHOLE_WORD};

/// What stays the same while one warp's access is checked.
struct SharedWalk<'a> {
    /// Taken out of the block's state, so that they can be changed while the rest of that is used.
    cells: &'a mut [ShadowCell],
    roots: &'a [u32; LANES],
    /// The lanes whose accesses are in bounds.
    lanes: u32,
    clock: WarpClock,
    kind: AccessKind,
    /// The size of every element, where that is a constant.
    element_bytes: Option<u32>,
}

impl CheckContext<'_> {
    #[inline(always)]
    pub(super) fn check_shared(&mut self, access: &mut WarpAccess, roots: &[u32; LANES], mask: u32) {
        if !self.has_events() {
            self.check_window(access.group, Space::Shared, roots, mask);
        } else if !self.try_defer(access, roots, mask) {
            self.check_shared_words(access, roots, mask);
        }
    }

    #[inline(never)]
    fn check_shared_words(&mut self, access: &mut WarpAccess, roots: &[u32; LANES], mask: u32) {
        if self.block.shared.is_access_redundant(access.point, mask, roots) {
            return;
        }
        let group = access.group;
        let lanes = self.check_window(group, Space::Shared, roots, mask);
        let mut cells = std::mem::take(&mut self.block.shared.cells);
        let clock = self.warp_clock(Space::Shared);
        let mut walk =
            SharedWalk { cells: &mut cells, roots, lanes, clock, kind: access_kind(group), element_bytes: None };
        // The walk is inlined twice, so that the commonest size is a constant in one copy.
        let is_redundant = if group.elements.iter().all(|element| element.bytes == WORD_BYTES) {
            self.walk_shared(access, &mut SharedWalk { element_bytes: Some(WORD_BYTES), ..walk })
        } else {
            self.walk_shared(access, &mut walk)
        };
        if is_redundant {
            self.block.shared.mark_access_redundant(access.point, mask, roots);
        }
        self.block.shared.cells = cells;
    }

    /// Says whether the same access by another warp would be a redundant read.
    #[inline(always)]
    fn walk_shared(&mut self, access: &mut WarpAccess, walk: &mut SharedWalk) -> bool {
        if access.group.action == Action::Read {
            return self.read_shared(access, walk);
        }
        self.block.shared.forget_redundant_accesses();
        for index in 0..access.group.elements.len() {
            self.write_shared(access, walk, index);
        }
        false
    }

    /// A cell keeps its first reader, and lane 0 is the likeliest to write the word next. So the last lane goes first.
    #[inline(always)]
    fn read_shared(&mut self, access: &mut WarpAccess, walk: &mut SharedWalk) -> bool {
        let group = access.group;
        let mut are_all_redundant = true;
        let mut last_redundant_root = None;
        for lane in lanes_downward(walk.lanes) {
            let root = walk.roots[lane];
            if last_redundant_root == Some(root) {
                continue;
            }
            let mut is_redundant = true;
            for (index, element) in group.elements.iter().enumerate() {
                let offset = root.wrapping_add(element.offset as u32);
                let is_in_one_word = walk.element_bytes.unwrap_or(element.bytes) <= WORD_BYTES;
                if !(is_in_one_word && self.block.shared.is_word_redundant((offset / WORD_BYTES) as usize)) {
                    is_redundant &= self.read_shared_element(access, walk, lane, index, offset);
                }
            }
            are_all_redundant &= is_redundant;
            last_redundant_root = is_redundant.then_some(root);
        }
        are_all_redundant
    }

    /// Says whether another thread's read of the same bytes would be redundant.
    #[inline(always)]
    fn read_shared_element(
        &mut self,
        access: &mut WarpAccess,
        walk: &mut SharedWalk,
        lane: usize,
        index: usize,
        offset: u32,
    ) -> bool {
        let group = access.group;
        let element = &group.elements[index];
        let SharedWalk { clock, kind, element_bytes, .. } = *walk;
        let mut is_redundant = true;
        let mut is_any_initialised = false;
        for WordAccess { word, byte_mask, .. } in
            split_into_words(offset.into(), element_bytes.unwrap_or(element.bytes), 0)
        {
            // A read that the compiler has widened may run past the end.
            let Some(cell) = walk.cells.get_mut(word) else { return false };
            let initialised = self.block.shared.initialised_bytes(word) & byte_mask;
            is_any_initialised |= initialised != 0;
            let epoch = clock.epoch(group.first_element + index as u32, lane, kind, byte_mask);
            if clock.checks_races()
                && let Some(earlier) = self.record_read(cell, epoch, clock)
            {
                self.report_race(group, element, lane, earlier, "shared", &move || {
                    describe_shared_offset(group, offset)
                });
            }
            is_redundant &= initialised == byte_mask && (!clock.checks_races() || clock.is_after(cell.write));
            if is_redundant && byte_mask == WHOLE_WORD && kind == AccessKind::Plain {
                self.block.shared.mark_word_redundant(word);
            }
        }
        if !is_any_initialised && access.wants_taints() {
            let shadow = &self.block.shared;
            let stored_taint = shadow.taints[(offset / WORD_BYTES) as usize];
            let around = shadow.initialised.bits_at(offset & !(PADDING_WINDOW - 1), PADDING_WINDOW);
            let is_padding = may_be_padding(offset.into(), around.into());
            self.taint_shared_read(access, lane, index, offset, is_padding, stored_taint);
        }
        is_redundant
    }

    /// Checks the write or atomic update of one element, in every lane.
    #[inline(always)]
    fn write_shared(&mut self, access: &mut WarpAccess, walk: &mut SharedWalk, index: usize) {
        let group = access.group;
        let element = &group.elements[index];
        let clock = walk.clock;
        let bytes = walk.element_bytes.unwrap_or(element.bytes);
        let needs_old_value = group.action.needs_value();
        let values = access.written_values(index);
        let taints = access.written_taints(index);
        for lane in lanes_of(walk.lanes) {
            let offset = walk.roots[lane].wrapping_add(element.offset as u32);
            let mut taint = taints[lane];
            if taint != 0 {
                taint = self.block.taints.taint_to_store(taint, group.is_computed);
            }
            for WordAccess { word, byte_mask, value } in split_into_words(offset.into(), bytes, values[lane]) {
                if needs_old_value && self.block.shared.initialised_bytes(word) & byte_mask == 0 {
                    taint = self.taint_shared_update(access, lane, offset, word);
                }
                self.block.shared.record_write(word, byte_mask, bytes.min(WORD_BYTES), taint);
                let epoch = clock.epoch(group.first_element + index as u32, lane, walk.kind, byte_mask);
                if clock.checks_races()
                    && let Some(earlier) = self.record_write(&mut walk.cells[word], epoch, value, clock)
                {
                    let describe_address = move || describe_shared_offset(group, offset);
                    self.report_race(group, element, lane, earlier, "shared", &describe_address);
                }
            }
        }
    }
}
