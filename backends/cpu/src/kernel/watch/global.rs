//! What happens at an access to global memory that is known to be in bounds.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;
use understudy_checker::region::{Region, Sort};
use understudy_checker::shadow::{PAGE, Page, Strength, WORD};
use understudy_checker::{Kind, Rule, Touch, count};
use understudy_ir::probes::{Action, Member};
use understudy_ir::{Atomic, Order};

use super::clocks::strength;
use super::unset::may_be_padding;
use super::{Accesses, Watch, verb};
use crate::kernel::row::lanes_of;

/// Each word of an access, with a bit for each of its bytes there, and those bytes of `value` in their places.
#[inline(always)]
pub fn words(offset: u64, bytes: u32, value: u64) -> impl Iterator<Item = (usize, u32, u32)> {
    let (first, skipped) = ((offset / WORD) as usize, (offset % WORD) as u32);
    let part = ((1 << bytes.min(WORD as u32)) - 1) << skipped & 0xf;
    (0..bytes.div_ceil(WORD as u32))
        .map(move |at| (first + at as usize, part, (value.wrapping_shr(32 * at) as u32) << (8 * skipped)))
}

impl Watch<'_> {
    /// The region is at `place` in the cache, and holds these members for these lanes.
    pub(super) fn global(&mut self, accesses: &mut Accesses, place: usize, lanes: u32, members: Range<usize>) {
        let entry = &self.known.regions.entries[place];
        // SAFETY: the cache keeps the region, and nothing below looks another up. Cloning would have all threads write
        // to one count.
        let region = unsafe { &*Arc::as_ptr(&entry.region) };
        let (group, is_exposed) = (accesses.group, region.is_exposed());
        self.known.waits.has_moved |= is_exposed || group.action == Action::Write;
        if is_exposed && group.action != Action::Read {
            self.checker.note_signal(self.operation);
            self.operation.has_fenced.fetch_or(group.order != Order::Weak, Ordering::Relaxed);
        }
        if region.sort == Sort::Internal {
            return;
        }
        for index in members.clone() {
            match group.action {
                Action::Read => self.read_global(accesses, region, lanes, index),
                _ => self.write_global(accesses, region, lanes, index),
            }
        }
        let copies = &mut self.known.regions.entries[place].copies;
        if copies.0 != region.copies_version() {
            *copies = (region.copies_version(), region.enter(self.operation));
        }
        if !copies.1.is_empty() && strength(group) != Strength::Flag {
            members.for_each(|index| self.against_copies(accesses, place, lanes, &group.members[index]));
        }
    }

    /// Volatile reads poll what may not have been written yet, and by plain writes too.
    fn read_global(&mut self, accesses: &mut Accesses, region: &Region, lanes: u32, index: usize) {
        let (group, calm) = (accesses.group, self.operation.calm);
        let (member, finds_races) = (&group.members[index], self.known.clocks.serial != 0);
        let is_traced = accesses.call.results() != 0 && region.is_traced();
        if group.order != Order::Weak || !(finds_races || is_traced) {
            return;
        }
        let (shift, all_set) = ((member.offset as u64).wrapping_sub(region.range.start), (1 << member.bytes) - 1);
        let (mut held, mut last) = (None, u64::MAX);
        for lane in lanes_of(lanes.reverse_bits()).map(|lane| 31 - lane) {
            let offset = accesses.call.row::<u64>(0)[lane].wrapping_add(shift);
            if std::mem::replace(&mut last, offset) == offset {
                continue;
            }
            let page = hold(&mut held, region, offset, finds_races);
            if is_traced && page.set_from(offset % PAGE) & all_set == 0 {
                let is_padding = may_be_padding(offset, page.set_from((offset % PAGE) & !15));
                self.read_unset(accesses, lane, index, None, is_padding, None);
                last = u64::MAX;
            }
            for (word, bytes, _) in words(offset % PAGE, member.bytes, 0).filter(|_| finds_races) {
                let own = self.stamp(group.first_member + index as u32, lane, Strength::Plain, bytes);
                if let Some(clash) = page.cells.get_mut(word).and_then(|cell| self.read_cell(cell, own, calm)) {
                    self.report_race(group, member, lane, clash, &|| {
                        ("global", region.locate(region.range.start + offset))
                    });
                }
            }
        }
    }

    fn write_global(&mut self, accesses: &mut Accesses, region: &Region, lanes: u32, index: usize) {
        let (group, calm, strength) = (accesses.group, self.operation.calm, strength(accesses.group));
        let (member, finds_races) = (&group.members[index], self.known.clocks.serial != 0);
        let is_traced = self.checker.has(Kind::Init) && region.is_traced();
        // Flags are set and cleared bit by bit in words that nobody has zeroed.
        let needs_value =
            matches!(group.action, Action::Update(op) if ![Atomic::Swap, Atomic::And, Atomic::Or].contains(&op));
        let mut held = None;
        for lane in lanes_of(lanes) {
            let address = accesses.call.row::<u64>(0)[lane].wrapping_add_signed(member.offset);
            let (offset, (value, taint)) = (address - region.range.start, accesses.written(index, lane));
            if taint != 0 {
                self.keep_taint(taint, group, member, lane);
            }
            let page = hold(&mut held, region, offset, finds_races);
            if is_traced {
                if needs_value && page.set_from(offset % PAGE) & ((1 << member.bytes) - 1) == 0 {
                    self.update_unset(member, lane, &|| region.locate(address));
                }
                page.mark(offset % PAGE..offset % PAGE + u64::from(member.bytes));
            }
            for (word, bytes, value) in words(offset % PAGE, member.bytes, value).filter(|_| finds_races) {
                let own = self.stamp(group.first_member + index as u32, lane, strength, bytes);
                // Not in shared memory, where a tile that is refilled too early often gets a test's constant again.
                if let Some(cell) = page.cells.get_mut(word)
                    && !cell.absorb(own, value)
                    && let Some(clash) = self.write_cell(cell, own, value, calm)
                {
                    self.report_race(group, member, lane, clash, &|| ("global", region.locate(address)));
                }
            }
        }
    }

    #[cold]
    fn against_copies(&self, accesses: &Accesses, place: usize, lanes: u32, member: &Member) {
        let (entry, action) = (&self.known.regions.entries[place], accesses.group.action);
        let may_clash = |touch: &&Touch| {
            (touch.writes || action != Action::Read)
                && touch.operation.races_with(self.operation)
                && !self.known.clocks.has_looked_out
        };
        for touch in entry.copies.1.iter().filter(may_clash) {
            let address = |lane: usize| accesses.call.row::<u64>(0)[lane].wrapping_add_signed(member.offset);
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

type Held<'r> = Option<(u64, MutexGuard<'r, Page>)>;

/// The page of `offset`, which stays locked for the next lanes.
#[inline(always)]
fn hold<'h, 'r>(held: &'h mut Held<'r>, region: &'r Region, offset: u64, with_cells: bool) -> &'h mut Page {
    let number = offset / PAGE;
    held.take_if(|(other, _)| *other != number);
    let lock = || (number, if with_cells { region.shadow.page_with_cells(number) } else { region.shadow.page(number) });
    &mut held.get_or_insert_with(lock).1
}

impl Accesses<'_, '_> {
    /// What a lane writes for a member, and that value's taint.
    #[inline(always)]
    pub fn written(&self, index: usize, lane: usize) -> (u64, u32) {
        (self.call.arg(1 + index, lane), self.call.row::<u32>(1 + self.group.members.len() + index)[lane])
    }
}
