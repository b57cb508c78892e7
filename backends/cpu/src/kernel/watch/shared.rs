//! What happens at an access to shared memory.
//!
//! Most reads are of words that have been read before since the last barrier, and can show nothing new. Such words are
//! marked as *settled*, and so is a whole probe whose addresses the warp before had too.

use understudy_checker::shadow::{Cell, Strength, WORD};
use understudy_ir::probes::{Action, Group};
use understudy_ir::{Atomic, LANES, Space};

use super::clocks::strength;
use super::global::words;
use super::unset::may_be_padding;
use super::{Accesses, Watch};
use crate::kernel::row::lanes_of;

/// How many probes' last addresses are remembered.
const REPEATS: usize = 16;
/// A word's state has a bit for each byte that is set, and above those the taint of what was put in the others.
const TAINT_SHIFT: u32 = 4;

#[derive(Clone, Copy, Default, PartialEq)]
struct Repeat {
    writes: u64,
    probe: u32,
    mask: u32,
    roots: [u32; LANES],
}

#[derive(Default)]
pub struct Shadow {
    /// Those of earlier blocks have other serial numbers, and need no clearing.
    cells: Vec<Cell>,
    states: Vec<u32>,
    /// A word is settled if this is the `era`.
    settled: Vec<u32>,
    era: u32,
    /// Changes with the era, and at each write.
    writes: u64,
    repeats: [Repeat; REPEATS],
}

impl Shadow {
    pub fn restart(&mut self, bytes: u32) {
        let words = bytes as usize / WORD as usize;
        self.cells.resize(words, Cell::default());
        self.settled.resize(words, 0);
        self.states.clear();
        self.states.resize(words, 0);
        self.unsettle();
    }

    pub fn unsettle(&mut self) {
        (self.era, self.writes) = (self.era.checked_add(1).unwrap_or(1), self.writes + 1);
        if self.era == 1 {
            self.settled.fill(0);
        }
    }

    /// A bit for each byte that is set, among the sixteen that `offset` is in.
    fn set_around(&self, offset: u32) -> u64 {
        let words = self.states.iter().skip(offset as usize / 16 * 4).take(4);
        words.rev().fold(0, |bits, state| bits << 4 | u64::from(state & 0xf))
    }
}

fn place(group: &Group, offset: u32) -> (&'static str, String) {
    ("shared", super::unset::locate_shared(group, offset))
}

impl Watch<'_> {
    pub(super) fn shared(&mut self, accesses: &mut Accesses, roots: &[u32; LANES], mask: u32) {
        let (group, probe) = (accesses.group, accesses.probe);
        let is_read = group.action == Action::Read;
        let (writes, last) = (self.known.shared.writes, &self.known.shared.repeats[probe as usize % REPEATS]);
        if (last.writes, last.probe, last.mask) == (writes, probe, mask) && last.roots == *roots && self.has_events() {
            return;
        }
        let lanes = self.inside_window(group, Space::Shared, roots, mask);
        if !self.has_events() {
            return;
        }
        // Taken out, so that the cells can be changed while the clocks are consulted.
        let mut cells = std::mem::take(&mut self.known.shared.cells);
        if !is_read {
            self.known.shared.writes += 1;
            (0..group.members.len()).for_each(|index| self.write_shared(accesses, &mut cells, roots, lanes, index));
        } else if self.read_shared(accesses, &mut cells, roots, lanes) {
            self.known.shared.repeats[probe as usize % REPEATS] = Repeat { writes, probe, mask, roots: *roots };
        }
        self.known.shared.cells = cells;
    }

    /// Gives whether all the words are settled now. The last lanes go first, since the first is the likeliest writer.
    fn read_shared(&mut self, accesses: &mut Accesses, cells: &mut [Cell], roots: &[u32; LANES], lanes: u32) -> bool {
        let (group, era) = (accesses.group, self.known.shared.era);
        let (mut are_settled, mut last) = (true, None);
        for lane in lanes_of(lanes.reverse_bits()).map(|lane| LANES - 1 - lane) {
            let root = roots[lane];
            if last == Some(root) {
                continue;
            }
            let mut is_settled = true;
            for (index, member) in group.members.iter().enumerate() {
                let offset = root.wrapping_add(member.offset as u32);
                if member.bytes > WORD as u32
                    || self.known.shared.settled.get(offset as usize / WORD as usize) != Some(&era)
                {
                    is_settled &= self.read_member(accesses, cells, lane, index, offset);
                }
            }
            (are_settled, last) = (are_settled && is_settled, is_settled.then_some(root));
        }
        are_settled
    }

    /// Gives whether another thread's read of the same could show nothing.
    #[inline(always)]
    fn read_member(
        &mut self,
        accesses: &mut Accesses,
        cells: &mut [Cell],
        lane: usize,
        index: usize,
        offset: u32,
    ) -> bool {
        let (group, strength) = (accesses.group, strength(accesses.group));
        let (member, mut is_settled, mut any_set) = (&group.members[index], true, false);
        for (word, bytes, _) in words(offset.into(), member.bytes, 0) {
            let (Some(cell), Some(&state)) = (cells.get_mut(word), self.known.shared.states.get(word)) else {
                return false;
            };
            any_set |= state & bytes != 0;
            let own = self.stamp(group.first_member + index as u32, lane, strength, bytes);
            if own.block != 0
                && let Some(clash) = self.read_cell(cell, own, u32::MAX)
            {
                self.report_race(group, member, lane, clash, &|| place(group, offset));
            }
            is_settled &= state & bytes == bytes
                && (own.block == 0 || cell.write.block != own.block || cell.write.time < self.known.clocks.floor);
            if is_settled && bytes == 0xf && strength == Strength::Plain {
                self.known.shared.settled[word] = self.known.shared.era;
            }
        }
        if !any_set && accesses.call.results() != 0 {
            let shadow = &self.known.shared;
            let (earlier, is_padding) = (
                shadow.states[offset as usize / WORD as usize] >> TAINT_SHIFT,
                may_be_padding(offset.into(), shadow.set_around(offset)),
            );
            self.read_unset(accesses, lane, index, Some(offset), is_padding, (earlier != 0).then_some(earlier));
        }
        is_settled
    }

    fn write_shared(
        &mut self,
        accesses: &mut Accesses,
        cells: &mut [Cell],
        roots: &[u32; LANES],
        lanes: u32,
        index: usize,
    ) {
        let (group, strength) = (accesses.group, strength(accesses.group));
        let member = &group.members[index];
        let needs_value =
            matches!(group.action, Action::Update(op) if ![Atomic::Swap, Atomic::And, Atomic::Or].contains(&op));
        for lane in lanes_of(lanes) {
            let offset = roots[lane].wrapping_add(member.offset as u32);
            let (value, mut taint) = accesses.written(index, lane);
            if taint != 0 {
                taint = self.known.unset.pass_on(taint, group.is_computed);
            }
            for (word, bytes, value) in words(offset.into(), member.bytes, value) {
                let state = self.known.shared.states[word];
                if needs_value && state & bytes == 0 {
                    taint = Some(state >> TAINT_SHIFT)
                        .filter(|&it| it != 0)
                        .unwrap_or_else(|| self.accumulate_unset(accesses, lane, offset));
                }
                let shadow = &mut self.known.shared;
                shadow.states[word] =
                    if taint == 0 { state | bytes } else { taint << TAINT_SHIFT | state & 0xf & !bytes };
                shadow.settled[word] = 0;
                let own = self.stamp(group.first_member + index as u32, lane, strength, bytes);
                if own.block != 0
                    && let Some(clash) = self.write_cell(&mut cells[word], own, value, u32::MAX)
                {
                    self.report_race(group, member, lane, clash, &|| place(group, offset));
                }
            }
        }
    }
}
