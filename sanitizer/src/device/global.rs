//! What happens at an access to global memory that is known to be in bounds.
//!
//! A word that two blocks have read keeps the first one's stamp, whoever reads it next. It is then *settled*, and
//! neighbouring lanes that read such words are passed over together.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use understudy_backend::lanes::{lanes_downward, lanes_of};
use understudy_ir::instrument::{Action, ElementAccess};
use understudy_ir::{LANES, Order, Space};

use super::clocks::strength;
use super::unset::may_be_padding;
use super::{Accesses, Watch, verb};
use crate::region::{Region, RegionKind};
use crate::shadow::{PAGE, Strength, WORD};
use crate::{Check, Rule, Touch, count};

/// Lanes whose roots are no further apart than the widest access are taken for one run.
const WIDEST: u32 = 16;

/// Each word of an access, with a bit for each of its bytes there, and those bytes of `value` in their places.
#[inline(always)]
pub fn words(offset: u64, bytes: u32, value: u64) -> impl Iterator<Item = (usize, u32, u32)> {
    let (first, skipped) = ((offset / WORD) as usize, if bytes < WORD as u32 { (offset % WORD) as u32 } else { 0 });
    let part = ((1 << bytes.min(WORD as u32)) - 1) << skipped & 0xf;
    (0..bytes.div_ceil(WORD as u32))
        .map(move |at| (first + at as usize, part, (value.wrapping_shr(32 * at) as u32) << (8 * skipped)))
}

impl Watch<'_> {
    /// The region is at `place` in the cache, and holds these elements for these lanes.
    pub(super) fn global(&mut self, accesses: &mut Accesses, place: usize, lanes: u32, elements: Range<usize>) {
        let entry = &self.known.regions.entries[place];
        // SAFETY: the cache keeps the region, and nothing below looks another up. Cloning would have all threads write
        // to one count.
        let region = unsafe { &*Arc::as_ptr(&entry.region) };
        let (group, is_exposed) = (accesses.group, region.is_exposed());
        self.known.waits.has_moved |= is_exposed || group.action == Action::Write;
        if is_exposed && group.action != Action::Read {
            self.sanitizer.note_signal(self.operation);
            self.operation.has_fenced.fetch_or(group.order != Order::Weak, Ordering::Relaxed);
        }
        if region.sort == RegionKind::Internal {
            return;
        }
        if group.action != Action::Read {
            elements.clone().for_each(|index| self.word_by_word_in(region, accesses, lanes, index));
        } else if group.order == Order::Weak {
            // Volatile reads poll what may not have been written yet, and by plain writes too.
            let starts = starts_of_runs(accesses.call.arg_vector(0), region, lanes);
            for index in elements.clone() {
                let unsettled = self.unsettled(accesses, region, [lanes, starts], &group.elements[index]);
                if unsettled != 0 {
                    self.word_by_word_in(region, accesses, unsettled, index);
                }
            }
        }
        let copies = &mut self.known.regions.entries[place].copies;
        if copies.0 != region.copies_version() {
            *copies = (region.copies_version(), region.enter(self.operation));
        }
        if !copies.1.is_empty() && strength(group) != Strength::Flag {
            elements.for_each(|index| self.against_copies(accesses, place, lanes, &group.elements[index]));
        }
    }

    /// The lanes of the runs in which a member reads a word that is not settled.
    #[inline(always)]
    fn unsettled(
        &self,
        accesses: &Accesses,
        region: &Region,
        [lanes, starts]: [u32; 2],
        member: &ElementAccess,
    ) -> u32 {
        let (roots, shift) =
            (accesses.call.arg_vector::<u64>(0), (member.offset as u64).wrapping_sub(region.range.start));
        lanes_of(starts).fold(0, |unsettled, first| {
            let last = first + ((lanes & !starts) >> first >> 1).trailing_ones() as usize;
            let [start, end] = [first, last].map(|lane| roots[lane % LANES].wrapping_add(shift));
            match region.shadow.is_settled(self.operation.number, start..end + u64::from(member.bytes)) {
                true => unsettled,
                false => unsettled | (u32::MAX << first & u32::MAX >> (LANES - 1 - last)),
            }
        })
    }

    /// Twice the same, so that the commonest size is a constant in one of them.
    #[inline(never)]
    fn word_by_word_in(&mut self, region: &Region, accesses: &mut Accesses, lanes: u32, index: usize) {
        const USUAL: u32 = WORD as u32;
        match (accesses.group.action, accesses.group.elements[index].bytes) {
            (Action::Read, USUAL) => self.read_global(accesses, region, lanes, index, USUAL),
            (Action::Read, size) => self.read_global(accesses, region, lanes, index, size),
            (_, USUAL) => self.write_global(accesses, region, lanes, index, USUAL),
            (_, size) => self.write_global(accesses, region, lanes, index, size),
        }
    }

    #[inline(always)]
    fn read_global(&mut self, accesses: &mut Accesses, region: &Region, lanes: u32, index: usize, size: u32) {
        let (group, moment, launch) = (accesses.group, self.moment(Space::Global), self.operation.number);
        let (member, finds_races) = (&group.elements[index], moment.serial != 0);
        let (starts_unset, number) = (region.is_traced(), group.first_element + index as u32);
        let is_traced = starts_unset && accesses.call.result_count() != 0;
        if !(finds_races || is_traced) {
            return;
        }
        let offsets = accesses.offsets(region, member);
        let (mut lanes, mut last) = (lanes_downward(lanes).peekable(), u64::MAX);
        while let Some(start) = lanes.peek().map(|&lane| offsets[lane % LANES] & !(PAGE - 1)) {
            let (mut guard, settled) = region.shadow.open(start / PAGE, finds_races);
            let page = &mut *guard;
            while let Some(lane) = lanes.next_if(|&lane| offsets[lane % LANES] ^ start < PAGE) {
                let offset = offsets[lane % LANES];
                if std::mem::replace(&mut last, offset) == offset {
                    continue;
                }
                if is_traced && page.set_from(offset % PAGE) & ((1 << size) - 1) == 0 {
                    let is_padding = may_be_padding(offset, page.set_from((offset % PAGE) & !15));
                    self.read_unset(accesses, lane, index, None, is_padding, None);
                    last = u64::MAX;
                }
                for (word, bytes, _) in words(offset % PAGE, size, 0) {
                    let mut is_settled = true;
                    if finds_races && let Some(cell) = page.cells.get_mut(word) {
                        let reader = cell.read.block;
                        is_settled =
                            reader >= moment.first_block && reader != moment.serial && cell.write.block < moment.calm;
                        let own = moment.stamp(number, lane, Strength::Plain, bytes);
                        if let Some(clash) = self.read_cell(cell, own, moment) {
                            self.report_race(group, member, lane, clash, &move || place(region, offset));
                        }
                    }
                    if is_settled && (!starts_unset || page.set_from(word as u64 * WORD) & 0xf == 0xf) {
                        settled.add(launch, word);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn write_global(&mut self, accesses: &mut Accesses, region: &Region, lanes: u32, index: usize, size: u32) {
        let (group, moment, strength) = (accesses.group, self.moment(Space::Global), strength(accesses.group));
        let (member, finds_races) = (&group.elements[index], moment.serial != 0);
        let (is_traced, number) =
            (self.sanitizer.has(Check::Init) && region.is_traced(), group.first_element + index as u32);
        let (offsets, (values, taints)) = (accesses.offsets(region, member), accesses.written(index));
        let (needs_value, mut lanes) = (group.action.needs_value(), lanes_of(lanes).peekable());
        while let Some(start) = lanes.peek().map(|&lane| offsets[lane % LANES] & !(PAGE - 1)) {
            let (mut guard, settled) = region.shadow.open(start / PAGE, finds_races);
            let (page, may_be_settled) = (&mut *guard, !settled.is_empty());
            while let Some(lane) = lanes.next_if(|&lane| offsets[lane % LANES] ^ start < PAGE) {
                let offset = offsets[lane % LANES];
                if taints[lane % LANES] != 0 {
                    self.keep_taint(taints[lane], group, member, lane);
                }
                if is_traced {
                    if needs_value && page.set_from(offset % PAGE) & ((1 << size) - 1) == 0 {
                        self.update_unset(member, lane, &move || place(region, offset).1);
                    }
                    page.mark_access(offset % PAGE, size);
                }
                for (word, bytes, value) in words(offset % PAGE, size, values[lane % LANES]) {
                    if may_be_settled {
                        settled.remove(word);
                    }
                    let own = moment.stamp(number, lane, strength, bytes);
                    // Not in shared memory, where a tile that is refilled too early often gets a test's constant again.
                    if finds_races
                        && let Some(cell) = page.cells.get_mut(word)
                        && !cell.absorb(own, value)
                        && let Some(clash) = self.write_cell(cell, own, value, moment)
                    {
                        self.report_race(group, member, lane, clash, &move || place(region, offset));
                    }
                }
            }
        }
    }

    #[cold]
    fn against_copies(&self, accesses: &Accesses, place: usize, lanes: u32, member: &ElementAccess) {
        let (entry, action) = (&self.known.regions.entries[place], accesses.group.action);
        let may_clash = |touch: &&Touch| {
            (touch.writes || action != Action::Read)
                && touch.operation.races_with(self.operation)
                && !self.known.clocks.has_looked_out
        };
        for touch in entry.copies.1.iter().filter(may_clash) {
            let address = |lane: usize| accesses.call.arg_vector::<u64>(0)[lane].wrapping_add_signed(member.offset);
            if let Some(lane) = lanes_of(lanes).find(|&lane| touch.footprint.holds(address(lane))) {
                self.report(Rule::StreamRace, [member.line, 0], || {
                    let bytes = count(member.bytes.into(), "byte");
                    let summary = format!(
                        "{} of {bytes} in global memory is not ordered with another stream's access",
                        verb(action)
                    );
                    let finding = self.actor(Some(self.thread(lane)), member.line).finding(Rule::StreamRace, summary);
                    finding.note(touch.describe()).note(entry.region.locate(address(lane)))
                });
            }
        }
    }
}

/// The first lane of each run: of neighbours among `lanes`, whose roots rise by little.
#[inline(always)]
fn starts_of_runs(roots: &[u64; LANES], region: &Region, lanes: u32) -> u32 {
    // Below this size, the low halves tell how far apart two roots are.
    if region.bytes() >= 1 << 31 {
        return lanes;
    }
    let mut is_leap = [0u8; LANES];
    for lane in 1..LANES {
        is_leap[lane] = u8::from((roots[lane] as u32).wrapping_sub(roots[lane - 1] as u32) > WIDEST);
    }
    // The product has the lowest bit of each of eight bytes in its top byte.
    let pack = |bytes: &[u8; 8]| (u64::from_le_bytes(*bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u32;
    let leaps = is_leap.as_chunks().0.iter().rev().fold(0, |leaps, bytes| leaps << 8 | pack(bytes));
    lanes & (leaps | !(lanes << 1))
}

fn place(region: &Region, offset: u64) -> (&'static str, String) {
    ("global", region.locate(region.range.start + offset))
}

impl Accesses<'_, '_> {
    /// Where in a region each lane's member is.
    #[inline(always)]
    fn offsets(&self, region: &Region, member: &ElementAccess) -> [u64; LANES] {
        let (mut offsets, shift) =
            (*self.call.arg_vector::<u64>(0), (member.offset as u64).wrapping_sub(region.range.start));
        offsets.iter_mut().for_each(|offset| *offset = offset.wrapping_add(shift));
        offsets
    }

    /// What each lane writes for a member, and that value's taint.
    #[inline(always)]
    pub fn written(&self, index: usize) -> ([u64; LANES], [u32; LANES]) {
        (self.call.widened_arg_vector(1 + index), *self.call.arg_vector(1 + self.group.elements.len() + index))
    }

    /// Whether one of these lanes writes a tainted value.
    #[inline(always)]
    pub fn has_taint(&self, lanes: u32) -> bool {
        let elements = self.group.elements.len();
        (0..elements).map(|index| self.call.arg_vector::<u32>(1 + elements + index)).any(|taints| {
            taints.iter().fold(0, |any, taint| any | taint) != 0 && lanes_of(lanes).any(|lane| taints[lane] != 0)
        })
    }
}
