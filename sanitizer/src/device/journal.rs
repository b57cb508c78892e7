//! Puts off the stamping of shared memory, which between two barriers of a correct kernel is mostly never needed.
//!
//! While no byte is both written and touched again, and none is read that is unset, an access can show nothing. It is
//! only listed, and the next barrier of the whole block throws the list away. The first access that might show something
//! *closes* the journal: what is listed gets its stamps after all, and the rest up to that barrier is done word by word.
//!
//! Loops and blocks use the same addresses again and again, so a probe's bytes are worked out once for each set of roots.

use std::ops::Range;

use understudy_backend::lanes::{lanes_downward, lanes_of};
use understudy_ir::instrument::{AccessGroup, Action, InstrumentationPoint};
use understudy_ir::{LANES, Order, Space};

use super::bytes::{Bytes, Piece, piece};
use super::global::words;
use super::{Accesses, Watch};
use crate::shadow::Strength;

const SLOT_BITS: u32 = 12;
const MOST_FOOTPRINTS: usize = 2048;
const MOST_ENTRIES: usize = 1 << 14;

/// What a probe touches when it has these roots, all of which are in bounds.
struct Footprint {
    probe: u32,
    mask: u32,
    /// 0 in idle lanes.
    roots: [u32; LANES],
    pieces: Range<usize>,
    /// Whether two lanes have a byte in common.
    overlaps: bool,
    /// The era in which it was last listed.
    era: u64,
}

/// An access without stamps.
struct Entry {
    footprint: usize,
    warp: u32,
    time: u32,
}

#[derive(Default)]
pub struct Journal {
    is_open: bool,
    entries: Vec<Entry>,
    /// What the entries have read or written, and what they have written.
    touched: Bytes,
    written: Bytes,
    footprints: Vec<Footprint>,
    pieces: Vec<Piece>,
    /// By a hash, the place of a footprint. It may be that of another, or of none.
    slots: Vec<u16>,
    /// Empty but while a footprint is made.
    scratch: Bytes,
}

impl Journal {
    /// There must be no entries by the next access.
    pub fn forget_footprints(&mut self) {
        self.footprints.clear();
        self.pieces.clear();
    }

    pub fn restart(&mut self, bytes: u32) {
        [&mut self.touched, &mut self.written, &mut self.scratch].into_iter().for_each(|set| set.reset(bytes));
        self.slots.resize(1 << SLOT_BITS, 0);
        self.reopen();
    }

    /// All that has happened is ordered before all that will.
    pub fn reopen(&mut self) {
        self.is_open = true;
        self.entries.clear();
        self.touched.clear();
        self.written.clear();
        if self.footprints.len() == MOST_FOOTPRINTS {
            self.forget_footprints();
        }
    }

    fn add_footprint(&mut self, group: &AccessGroup, probe: u32, mask: u32, roots: &[u32; LANES]) -> usize {
        let (first, mut overlaps) = (self.pieces.len(), false);
        for lane in lanes_of(mask) {
            for member in &group.elements {
                let own = piece(roots[lane].wrapping_add(member.offset as u32), member.bytes);
                let earlier = self.scratch.among((own.0, u64::MAX));
                self.pieces.extend((earlier == 0).then_some(own));
                overlaps |= earlier & own.1 != 0;
                self.scratch.put(own, true);
            }
        }
        self.pieces[first..].iter_mut().for_each(|own| *own = self.scratch.take(own.0));
        let pieces = first..self.pieces.len();
        self.footprints.push(Footprint { probe, mask, roots: *roots, pieces, overlaps, era: 0 });
        self.footprints.len() - 1
    }
}

impl Watch<'_> {
    /// Gives whether the accesses have been listed. If not, the journal is closed.
    #[inline(always)]
    pub(super) fn put_off(&mut self, accesses: &Accesses, roots: &[u32; LANES], mask: u32) -> bool {
        if self.known.journal.is_open && self.list(accesses, roots, mask).is_none() {
            self.close_journal();
        }
        self.known.journal.is_open
    }

    #[inline(always)]
    fn list(&mut self, accesses: &Accesses, roots: &[u32; LANES], mask: u32) -> Option<()> {
        let (group, is_read) = (accesses.group, accesses.group.action == Action::Read);
        let is_plain = group.order == Order::Weak && (is_read || group.action == Action::Write);
        if !is_plain || self.known.journal.entries.len() == MOST_ENTRIES || (!is_read && accesses.has_taint(mask)) {
            return None;
        }
        let place = match mask {
            u32::MAX => self.footprint(accesses, roots, mask),
            _ => self.footprint(accesses, &std::array::from_fn(|lane| roots[lane] * (mask >> lane & 1)), mask),
        }?;
        let known = &mut *self.known;
        let (journal, shadow) = (&mut known.journal, &mut known.shared);
        let footprint = &mut journal.footprints[place];
        let pieces = &journal.pieces[footprint.pieces.clone()];
        if is_read {
            // Of readers at one time, only the first would get a stamp.
            if std::mem::replace(&mut footprint.era, shadow.era()) == shadow.era() {
                return Some(());
            }
            if pieces.iter().any(|&own| journal.written.among(own) != 0 || shadow.set.among(own) != own.1) {
                return None;
            }
        } else {
            if footprint.overlaps || pieces.iter().any(|&own| journal.touched.among(own) != 0) {
                return None;
            }
            for &own in pieces {
                journal.written.put(own, true);
                shadow.set.put(own, true);
            }
        }
        pieces.iter().for_each(|&own| journal.touched.put(own, true));
        journal.entries.push(Entry { footprint: place, warp: self.warp.context().warp, time: known.clocks.now });
        Some(())
    }

    /// Gives its place, unless a root strays or there is no room.
    #[inline(always)]
    fn footprint(&mut self, accesses: &Accesses, roots: &[u32; LANES], mask: u32) -> Option<usize> {
        let (probe, journal) = (accesses.probe, &self.known.journal);
        let parts = [probe, roots[mask.trailing_zeros() as usize % LANES], roots[LANES - 1], mask];
        let hash = parts.into_iter().fold(0, |hash: u32, part| (hash.rotate_left(9) ^ part).wrapping_mul(0x9e37_79b9));
        let slot = (hash >> (u32::BITS - SLOT_BITS)) as usize;
        let place = usize::from(journal.slots[slot]);
        let is_it = |own: &Footprint| {
            (own.probe, own.mask) == (probe, mask) && own.roots.iter().zip(roots).fold(0, |d, (a, b)| d | a ^ b) == 0
        };
        if journal.footprints.get(place).is_some_and(is_it) {
            return Some(place);
        }
        if journal.footprints.len() == MOST_FOOTPRINTS || !self.is_in_window(accesses.group, Space::Shared, roots, mask)
        {
            return None;
        }
        let place = self.known.journal.add_footprint(accesses.group, probe, mask, roots);
        self.known.journal.slots[slot] = place as u16;
        Some(place)
    }

    /// Stamps what is listed. None of it clashes, and no byte that it wrote has been written since.
    #[inline(never)]
    fn close_journal(&mut self) {
        self.known.journal.is_open = false;
        let mut moment = self.moment(Space::Shared);
        if moment.serial == 0 {
            return;
        }
        let (journal, mut cells) = (std::mem::take(&mut self.known.journal), self.known.shared.take_cells());
        for &Entry { footprint, warp, time } in &journal.entries {
            let Footprint { probe, mask, roots, .. } = &journal.footprints[footprint];
            let InstrumentationPoint::Access(group) = &self.watched.program.notes.points[*probe as usize] else {
                unreachable!("only accesses are listed")
            };
            (moment.now, moment.first_thread) = (time, warp * LANES as u32);
            for (number, member) in (group.first_element..).zip(&group.elements) {
                // In the order that they would have had: the last lane reads first.
                for lane in lanes_downward(*mask) {
                    let offset = roots[lane].wrapping_add(member.offset as u32);
                    for (word, bytes, _) in words(offset.into(), member.bytes, 0) {
                        let own = moment.stamp(number, lane, Strength::Plain, bytes);
                        if group.action == Action::Read {
                            self.read_cell(&mut cells[word], own, moment);
                            continue;
                        }
                        let value = self.warp.shared_words()[word];
                        self.write_cell(&mut cells[word], own, value, moment);
                    }
                }
            }
        }
        self.known.journal = journal;
        self.known.shared.return_cells(cells);
    }
}
