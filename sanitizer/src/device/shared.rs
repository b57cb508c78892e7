//! What happens at an access to shared memory that the [journal](super::journal) does not take.
//!
//! Most reads are of words that have been read before since the last barrier, and can show nothing new. Such words are
//! marked as *settled*, and so is a whole probe whose addresses the warp before had too.

use understudy_backend::lanes::{lanes_downward, lanes_of};
use understudy_ir::instrument::{AccessGroup, Action};
use understudy_ir::{LANES, Space};

use super::bytes::{Bytes, piece};
use super::clocks::{Moment, strength};
use super::global::words;
use super::unset::may_be_padding;
use super::{Accesses, Watch};
use crate::shadow::{Cell, Strength, WORD};

/// How many probes' last addresses are remembered.
const REPEATS: usize = 16;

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
    pub set: Bytes,
    /// For each word, the taint of what was put in those of its bytes that are not set.
    taints: Vec<u32>,
    /// A word is settled if this is the `era`.
    settled: Vec<u64>,
    /// Changes when threads synchronise.
    era: u64,
    /// Changes with the era, and at each write.
    writes: u64,
    repeats: [Repeat; REPEATS],
}

impl Shadow {
    pub fn restart(&mut self, bytes: u32) {
        let words = bytes as usize / WORD as usize;
        self.cells.resize(words, Cell::default());
        self.settled.resize(words, 0);
        self.set.reset(bytes);
        self.taints.clear();
        self.taints.resize(words, 0);
        self.unsettle();
    }

    pub fn unsettle(&mut self) {
        (self.era, self.writes) = (self.era + 1, self.writes + 1);
    }

    pub fn era(&self) -> u64 {
        self.era
    }

    /// Lends the cells out, so that they can be changed while the clocks are consulted.
    pub fn take_cells(&mut self) -> Vec<Cell> {
        std::mem::take(&mut self.cells)
    }

    pub fn return_cells(&mut self, cells: Vec<Cell>) {
        self.cells = cells;
    }

    /// A bit for each byte of a word that is set.
    #[inline(always)]
    fn set_in(&self, word: usize) -> u32 {
        self.set.at(word as u32 * WORD as u32, WORD as u32)
    }
}

/// One probe's pass over the cells.
struct Sweep<'a> {
    cells: &'a mut [Cell],
    roots: &'a [u32; LANES],
    lanes: u32,
    moment: Moment,
    strength: Strength,
    /// That of every member, if it is known.
    size: Option<u32>,
}

fn place(group: &AccessGroup, offset: u32) -> (&'static str, String) {
    ("shared", super::unset::locate_shared(group, offset))
}

impl Watch<'_> {
    #[inline(always)]
    pub(super) fn shared(&mut self, accesses: &mut Accesses, roots: &[u32; LANES], mask: u32) {
        if !self.has_events() {
            self.inside_window(accesses.group, Space::Shared, roots, mask);
        } else if !self.put_off(accesses, roots, mask) {
            self.word_by_word(accesses, roots, mask);
        }
    }

    #[inline(never)]
    fn word_by_word(&mut self, accesses: &mut Accesses, roots: &[u32; LANES], mask: u32) {
        let (group, probe) = (accesses.group, accesses.probe);
        let (writes, last) = (self.known.shared.writes, &self.known.shared.repeats[probe as usize % REPEATS]);
        if (last.writes, last.probe, last.mask) == (writes, probe, mask) && last.roots == *roots {
            return;
        }
        let lanes = self.inside_window(group, Space::Shared, roots, mask);
        let mut cells = self.known.shared.take_cells();
        let (moment, has_words) = (self.moment(Space::Shared), group.elements.iter().all(|it| it.bytes == WORD as u32));
        let mut sweep = Sweep { cells: &mut cells, roots, lanes, moment, strength: strength(group), size: None };
        // Twice the same, so that the commonest size is a constant in one of them.
        let are_settled = match has_words {
            true => self.sweep(accesses, &mut Sweep { size: Some(WORD as u32), ..sweep }),
            false => self.sweep(accesses, &mut sweep),
        };
        if are_settled {
            self.known.shared.repeats[probe as usize % REPEATS] = Repeat { writes, probe, mask, roots: *roots };
        }
        self.known.shared.return_cells(cells);
    }

    /// Gives whether it has read, and all the words are settled now.
    #[inline(always)]
    fn sweep(&mut self, accesses: &mut Accesses, sweep: &mut Sweep) -> bool {
        if accesses.group.action == Action::Read {
            return self.read_shared(accesses, sweep);
        }
        self.known.shared.writes += 1;
        for index in 0..accesses.group.elements.len() {
            self.write_shared(accesses, sweep, index);
        }
        false
    }

    /// The last lanes go first, since the first is the likeliest writer.
    #[inline(always)]
    fn read_shared(&mut self, accesses: &mut Accesses, sweep: &mut Sweep) -> bool {
        let (group, era) = (accesses.group, self.known.shared.era);
        let (mut are_settled, mut last) = (true, None);
        for lane in lanes_downward(sweep.lanes) {
            let root = sweep.roots[lane];
            if last == Some(root) {
                continue;
            }
            let mut is_settled = true;
            for (index, member) in group.elements.iter().enumerate() {
                let offset = root.wrapping_add(member.offset as u32);
                if sweep.size.unwrap_or(member.bytes) > WORD as u32
                    || self.known.shared.settled.get(offset as usize / WORD as usize) != Some(&era)
                {
                    is_settled &= self.read_member(accesses, sweep, lane, index, offset);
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
        sweep: &mut Sweep,
        lane: usize,
        index: usize,
        offset: u32,
    ) -> bool {
        let (group, Sweep { moment, strength, .. }) = (accesses.group, &*sweep);
        let (moment, strength) = (*moment, *strength);
        let (member, mut is_settled, mut any_set) = (&group.elements[index], true, false);
        for (word, bytes, _) in words(offset.into(), sweep.size.unwrap_or(member.bytes), 0) {
            let (Some(cell), state) = (sweep.cells.get_mut(word), self.known.shared.set_in(word)) else { return false };
            any_set |= state & bytes != 0;
            let own = moment.stamp(group.first_element + index as u32, lane, strength, bytes);
            if own.block != 0
                && let Some(clash) = self.read_cell(cell, own, moment)
            {
                self.report_race(group, member, lane, clash, &move || place(group, offset));
            }
            is_settled &= state & bytes == bytes && (own.block == 0 || moment.is_past(cell.write));
            if is_settled && bytes == 0xf && strength == Strength::Plain {
                self.known.shared.settled[word] = self.known.shared.era;
            }
        }
        if !any_set && accesses.call.result_count() != 0 {
            let shadow = &self.known.shared;
            let (earlier, is_padding) = (
                shadow.taints[offset as usize / WORD as usize],
                may_be_padding(offset.into(), shadow.set.at(offset & !15, 16).into()),
            );
            self.read_unset(accesses, lane, index, Some(offset), is_padding, (earlier != 0).then_some(earlier));
        }
        is_settled
    }

    #[inline(always)]
    fn write_shared(&mut self, accesses: &mut Accesses, sweep: &mut Sweep, index: usize) {
        let (group, moment) = (accesses.group, sweep.moment);
        let (member, needs_value) = (&group.elements[index], group.action.needs_value());
        let (size, (values, taints)) = (sweep.size.unwrap_or(member.bytes), accesses.written(index));
        for lane in lanes_of(sweep.lanes) {
            let (offset, mut taint) = (sweep.roots[lane].wrapping_add(member.offset as u32), taints[lane]);
            if taint != 0 {
                taint = self.known.unset.pass_on(taint, group.is_computed);
            }
            for (word, bytes, value) in words(offset.into(), size, values[lane]) {
                if needs_value && self.known.shared.set_in(word) & bytes == 0 {
                    taint = Some(self.known.shared.taints[word])
                        .filter(|&it| it != 0)
                        .unwrap_or_else(|| self.accumulate_unset(accesses, lane, offset));
                }
                let shadow = &mut self.known.shared;
                let start = word as u32 * WORD as u32 + bytes.trailing_zeros();
                shadow.set.put(piece(start, size.min(WORD as u32)), taint == 0);
                if taint != 0 {
                    shadow.taints[word] = taint;
                }
                shadow.settled[word] = 0;
                let own = moment.stamp(group.first_element + index as u32, lane, sweep.strength, bytes);
                if own.block != 0
                    && let Some(clash) = self.write_cell(&mut sweep.cells[word], own, value, moment)
                {
                    self.report_race(group, member, lane, clash, &move || place(group, offset));
                }
            }
        }
    }
}
