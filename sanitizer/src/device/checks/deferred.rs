//! Puts accesses to shared memory in the block's deferred access log, and replays the log when it has to be closed.

use understudy_backend::lanes::lanes_downward;
use understudy_ir::instrument::Action;
use understudy_ir::{LANES, Order, Space};

use crate::device::access::{WarpAccess, WordAccess, split_into_words};
use crate::device::context::CheckContext;
use crate::device::state::{LogEntry, PatternKey};
use crate::shadow::AccessKind;

impl CheckContext<'_> {
    /// Says whether the log has taken the access. If not, it is closed, and the shadow cells are up to date.
    #[inline(always)]
    pub(super) fn try_defer(&mut self, access: &WarpAccess, roots: &[u32; LANES], mask: u32) -> bool {
        if self.block.log.is_open && !self.try_log(access, roots, mask) {
            self.close_log();
        }
        self.block.log.is_open
    }

    #[inline(always)]
    fn try_log(&mut self, access: &WarpAccess, roots: &[u32; LANES], mask: u32) -> bool {
        let group = access.group;
        let is_read = group.action == Action::Read;
        let is_plain = group.order == Order::Weak && (is_read || group.action == Action::Write);
        if !is_plain || !self.block.log.has_room_for_entry() || (!is_read && access.writes_taint(mask)) {
            return false;
        }
        let pattern = if mask == u32::MAX {
            self.find_or_add_pattern(access, roots, mask)
        } else {
            let active_roots = std::array::from_fn(|lane| roots[lane] * (mask >> lane & 1));
            self.find_or_add_pattern(access, &active_roots, mask)
        };
        let Some(pattern) = pattern else { return false };

        let block = &mut *self.block;
        let entry = LogEntry { pattern, warp: self.warp.context().warp, time: block.clocks.now() };
        if is_read {
            block.log.try_log_read(entry, &block.shared)
        } else {
            block.log.try_log_write(entry, &mut block.shared)
        }
    }

    /// Gives `None` if a root is bad, or if there is no room for another pattern.
    #[inline(always)]
    fn find_or_add_pattern(&mut self, access: &WarpAccess, roots: &[u32; LANES], mask: u32) -> Option<usize> {
        let key = PatternKey { point: access.point, mask, roots };
        if let Some(pattern) = self.block.log.find_pattern(key) {
            return Some(pattern);
        }
        if !self.block.log.has_room_for_pattern() || !self.is_in_window(access.group, Space::Shared, roots, mask) {
            return None;
        }
        Some(self.block.log.add_pattern(key, access.group))
    }

    /// Gives the logged accesses their epochs. None of them races with another, and no byte that one of them wrote has been
    /// written since, so the values are still in shared memory.
    #[inline(never)]
    fn close_log(&mut self) {
        self.block.log.is_open = false;
        let mut clock = self.warp_clock(Space::Shared);
        if !clock.checks_races() {
            return;
        }
        // Both are taken out of the block's state for the loop, which needs the rest of that.
        let log = std::mem::take(&mut self.block.log);
        let mut cells = std::mem::take(&mut self.block.shared.cells);
        for entry in &log.entries {
            let pattern = &log.patterns[entry.pattern];
            let group = self.launch.kernel.access_group(pattern.point);
            clock.now = entry.time;
            clock.first_thread = entry.warp * LANES as u32;
            for (number, element) in (group.first_element..).zip(&group.elements) {
                // From the last lane, as reads that are not deferred go.
                for lane in lanes_downward(pattern.mask) {
                    let offset = pattern.roots[lane].wrapping_add(element.offset as u32);
                    for WordAccess { word, byte_mask, .. } in split_into_words(offset.into(), element.bytes, 0) {
                        let epoch = clock.epoch(number, lane, AccessKind::Plain, byte_mask);
                        if group.action == Action::Read {
                            self.record_read(&mut cells[word], epoch, clock);
                        } else {
                            self.record_write(&mut cells[word], epoch, self.warp.shared_words()[word], clock);
                        }
                    }
                }
            }
        }
        self.block.log = log;
        self.block.shared.cells = cells;
    }
}
