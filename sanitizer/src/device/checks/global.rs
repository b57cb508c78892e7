//! Accesses to global memory that are known to be in bounds.
//!
//! Lanes are taken a shadow page at a time, under that page's lock. Reads mostly avoid the lock: a word that two blocks
//! have read keeps the first one's epoch whoever reads it next, so further reads are redundant and go in the page's read
//! filter. A *run* of neighbouring lanes with neighbouring addresses is tested against the filter at once.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use understudy_backend::lanes::{lanes_downward, lanes_of};
use understudy_ir::instrument::{Action, ElementAccess};
use understudy_ir::{LANES, Order, Space};
use understudy_options::checks::Check;

use crate::device::access::{
    WORD_BYTES, WarpAccess, WordAccess, access_kind, describe_access, root_to_offset, split_into_words,
};
use crate::device::context::CheckContext;
use crate::device::launch::RepeatKey;
use crate::device::state::{PADDING_WINDOW, may_be_padding};
use crate::region::{Region, RegionKind};
use crate::report::Rule;
use crate::shadow::{AccessKind, PAGE};

/// Lanes whose roots are no further apart than the widest access are in one run.
const MAX_RUN_STRIDE: u32 = 16;

/// Some lanes, divided into runs.
#[derive(Clone, Copy)]
struct LaneRuns {
    lanes: u32,
    /// The first lane of each run.
    starts: u32,
}

impl LaneRuns {
    #[inline(always)]
    fn new(roots: &[u64; LANES], region: &Region, lanes: u32) -> LaneRuns {
        // Only in a smaller region do the low halves of two roots tell how far apart they are.
        if region.bytes() >= 1 << 31 {
            return LaneRuns { lanes, starts: lanes };
        }
        let mut is_jump = [0u8; LANES];
        for lane in 1..LANES {
            is_jump[lane] = u8::from((roots[lane] as u32).wrapping_sub(roots[lane - 1] as u32) > MAX_RUN_STRIDE);
        }
        let (groups_of_eight, _) = is_jump.as_chunks();
        let jumps = groups_of_eight.iter().rev().fold(0, |jumps, flags| jumps << 8 | pack_flags(flags));
        let follows_inactive = !(lanes << 1);
        LaneRuns { lanes, starts: lanes & (jumps | follows_inactive) }
    }

    /// The last lane of the run that starts with `first`.
    #[inline(always)]
    fn last_lane(self, first: usize) -> usize {
        let continuing = self.lanes & !self.starts;
        first + (continuing >> first >> 1).trailing_ones() as usize
    }
}

/// Packs eight bytes that are 0 or 1 into eight bits. The multiplication shifts byte `i`'s bit to bit `56 + i`.
#[inline(always)]
fn pack_flags(flags: &[u8; 8]) -> u32 {
    (u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32
}

#[inline(always)]
fn is_in_page(offset: u64, page_start: u64) -> bool {
    (offset ^ page_start) < PAGE
}

fn describe_offset(region: &Region, offset: u64) -> String {
    region.describe_address(region.range.start + offset)
}

impl CheckContext<'_> {
    /// Checks some elements in some lanes, all of which lie in the region that is in this slot of the block's cache.
    pub(super) fn check_global(&mut self, access: &mut WarpAccess, slot: usize, lanes: u32, elements: Range<usize>) {
        // SAFETY: the cache's `Arc` keeps the region alive until its slot is replaced. Only the bounds check replaces one,
        // and nothing here calls that. (Cloning the `Arc` would have all threads write to one reference count.)
        let region = unsafe { &*Arc::as_ptr(&self.block.regions.slots[slot].region) };
        let group = access.group;
        let is_exposed = region.is_exposed();
        self.block.polling.has_progressed |= is_exposed || group.action == Action::Write;
        if is_exposed && group.action != Action::Read {
            self.sanitizer.pinned_sources.record_visible_write(self.operation);
            self.operation.has_fenced.fetch_or(group.order != Order::Weak, Ordering::Relaxed);
        }
        if region.kind == RegionKind::Internal {
            return;
        }

        if group.action != Action::Read {
            for index in elements.clone() {
                self.check_global_words(access, region, lanes, index);
            }
        } else if group.order == Order::Weak {
            // Other reads are not checked. They poll what may not have been written yet, and by plain writes too.
            let runs = LaneRuns::new(access.roots(), region, lanes);
            for index in elements.clone() {
                let unfiltered = self.unfiltered_lanes(access, region, runs, &group.elements[index]);
                if unfiltered != 0 {
                    self.check_global_words(access, region, unfiltered, index);
                }
            }
        }

        let cached = &mut self.block.regions.slots[slot];
        cached.refresh_copies(self.operation);
        if !cached.concurrent_copies.is_empty() && access_kind(group) != AccessKind::Flag {
            for element in &group.elements[elements] {
                self.check_against_copies(access, slot, lanes, element);
            }
        }
    }

    /// The lanes of the runs in which an element's read is not known to be redundant.
    #[inline(always)]
    fn unfiltered_lanes(&self, access: &WarpAccess, region: &Region, runs: LaneRuns, element: &ElementAccess) -> u32 {
        let roots = access.roots();
        let shift = root_to_offset(region, element);
        let mut unfiltered = 0;
        for first in lanes_of(runs.starts) {
            let last = runs.last_lane(first);
            let start = roots[first % LANES].wrapping_add(shift);
            let end = roots[last % LANES].wrapping_add(shift) + u64::from(element.bytes);
            if !region.shadow.is_read_redundant(self.operation.number, start..end) {
                unfiltered |= u32::MAX << first & u32::MAX >> (LANES - 1 - last);
            }
        }
        unfiltered
    }

    /// Each loop is inlined twice, so that the commonest size is a constant in one copy.
    #[inline(never)]
    fn check_global_words(&mut self, access: &mut WarpAccess, region: &Region, lanes: u32, index: usize) {
        match (access.group.action, access.group.elements[index].bytes) {
            (Action::Read, WORD_BYTES) => self.read_global(access, region, lanes, index, WORD_BYTES),
            (Action::Read, bytes) => self.read_global(access, region, lanes, index, bytes),
            (_, WORD_BYTES) => self.write_global(access, region, lanes, index, WORD_BYTES),
            (_, bytes) => self.write_global(access, region, lanes, index, bytes),
        }
    }

    /// A cell keeps its first reader, and lane 0 is the likeliest to write the word next. So the last lane goes first.
    #[inline(always)]
    fn read_global(&mut self, access: &mut WarpAccess, region: &Region, lanes: u32, index: usize, bytes: u32) {
        let group = access.group;
        let element = &group.elements[index];
        let element_number = group.first_element + index as u32;
        let clock = self.warp_clock(Space::Global);
        let launch_number = self.operation.number;
        let tracks_initialisation = region.tracks_initialisation();
        let gives_taints = tracks_initialisation && access.wants_taints();
        let checks_races = clock.checks_races();
        if !(checks_races || gives_taints) {
            return;
        }
        let offsets = access.offsets_in(region, element);
        let mut lanes = lanes_downward(lanes).peekable();
        // A lane that reads what the one before did is skipped, unless it needs a taint of its own.
        let mut offset_to_skip = u64::MAX;
        while let Some(page_start) = lanes.peek().map(|&lane| offsets[lane % LANES] & !(PAGE - 1)) {
            let (mut guard, read_filter) = region.shadow.lock_for_kernel(page_start / PAGE, checks_races);
            let page = &mut *guard;
            while let Some(lane) = lanes.next_if(|&lane| is_in_page(offsets[lane % LANES], page_start)) {
                let offset = offsets[lane % LANES];
                if std::mem::replace(&mut offset_to_skip, offset) == offset {
                    continue;
                }
                let in_page = offset % PAGE;
                if gives_taints && page.is_uninitialised(in_page, bytes) {
                    let around = page.initialised_from(in_page & !u64::from(PADDING_WINDOW - 1));
                    self.taint_global_read(access, lane, index, may_be_padding(offset, around));
                    offset_to_skip = u64::MAX;
                }
                for WordAccess { word, byte_mask, .. } in split_into_words(in_page, bytes, 0) {
                    let mut is_redundant = true;
                    if checks_races && let Some(cell) = page.cells.get_mut(word) {
                        let has_other_reader = cell.read.block >= clock.first_block && cell.read.block != clock.block;
                        is_redundant = has_other_reader && cell.write.block < clock.ordered_below;
                        let epoch = clock.epoch(element_number, lane, AccessKind::Plain, byte_mask);
                        if let Some(earlier) = self.record_read(cell, epoch, clock) {
                            let describe_address = move || describe_offset(region, offset);
                            self.report_race(group, element, lane, earlier, "global", &describe_address);
                        }
                    }
                    if is_redundant && (!tracks_initialisation || page.is_word_initialised(word)) {
                        read_filter.add(launch_number, word);
                    }
                }
            }
        }
    }

    /// Checks the write or atomic update of one element.
    #[inline(always)]
    fn write_global(&mut self, access: &mut WarpAccess, region: &Region, lanes: u32, index: usize, bytes: u32) {
        let group = access.group;
        let element = &group.elements[index];
        let element_number = group.first_element + index as u32;
        let clock = self.warp_clock(Space::Global);
        let checks_races = clock.checks_races();
        let kind = access_kind(group);
        let needs_old_value = group.action.needs_value();
        let tracks_initialisation = self.sanitizer.has(Check::Init) && region.tracks_initialisation();
        let offsets = access.offsets_in(region, element);
        let values = access.written_values(index);
        // A copy on the stack takes no register in the loop.
        let taints = *access.written_taints(index);
        let mut lanes = lanes_of(lanes).peekable();
        while let Some(page_start) = lanes.peek().map(|&lane| offsets[lane % LANES] & !(PAGE - 1)) {
            let (mut guard, read_filter) = region.shadow.lock_for_kernel(page_start / PAGE, checks_races);
            let page = &mut *guard;
            let is_filter_in_use = !read_filter.is_unused();
            while let Some(lane) = lanes.next_if(|&lane| is_in_page(offsets[lane % LANES], page_start)) {
                let offset = offsets[lane % LANES];
                let in_page = offset % PAGE;
                if taints[lane % LANES] != 0 {
                    self.check_tainted_store(taints[lane], group, element, lane);
                }
                if tracks_initialisation {
                    if needs_old_value && page.is_uninitialised(in_page, bytes) {
                        self.report_uninitialised_update(element, lane, &move || describe_offset(region, offset));
                    }
                    page.initialise_aligned(in_page, bytes);
                }
                for WordAccess { word, byte_mask, value } in split_into_words(in_page, bytes, values[lane % LANES]) {
                    if is_filter_in_use {
                        read_filter.remove(word);
                    }
                    let epoch = clock.epoch(element_number, lane, kind, byte_mask);
                    // A repeated write is excused only here. In shared memory, a tile that is refilled too early often
                    // gets the same values again, when a test's input is constant.
                    if checks_races
                        && let Some(cell) = page.cells.get_mut(word)
                        && !cell.record_if_repeat(epoch, value)
                        && let Some(earlier) = self.record_write(cell, epoch, value, clock)
                    {
                        self.report_race(group, element, lane, earlier, "global", &move || {
                            describe_offset(region, offset)
                        });
                    }
                }
            }
        }
    }

    /// Looks for a race with the memcpys and memsets that are concurrent with the launch.
    #[cold]
    fn check_against_copies(&self, access: &WarpAccess, slot: usize, lanes: u32, element: &ElementAccess) {
        if self.block.clocks.has_acquired_globally() {
            return;
        }
        let cached = &self.block.regions.slots[slot];
        let action = access.group.action;
        let address = |lane: usize| access.roots()[lane].wrapping_add_signed(element.offset);
        for copy in &cached.concurrent_copies {
            // The launch may have run a fence since the copy was listed.
            if (copy.is_write || action != Action::Read)
                && copy.operation.is_concurrent_with(self.operation)
                && let Some(lane) = lanes_of(lanes).find(|&lane| copy.footprint.contains(address(lane)))
            {
                self.report_once(Rule::StreamRace, RepeatKey::line(element.line), || {
                    let access = describe_access(action, element.bytes, "global");
                    self.lane_location(lane, element.line)
                        .finding(Rule::StreamRace, format!("{access} is not ordered with another stream's access"))
                        .with_note(copy.describe())
                        .with_note(cached.region.describe_address(address(lane)))
                });
            }
        }
    }
}
