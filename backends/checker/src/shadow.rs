//! What is remembered about the bytes of an allocation: which have been set, and who last touched each word.
//!
//! Pages are made when they are first touched, so an allocation that is used sparsely costs little. A word in use costs
//! one [`Cell`], which is seven times its size.

use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::{Mutex, MutexGuard};

pub const WORD: u64 = 4;
pub const PAGE: u64 = 4096;
const PAGES_PER_CHUNK: u64 = 512;

/// How an access takes part in races.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strength {
    Plain,
    /// An atomic that counts or sums. A plain read beside it gets a partial result.
    Counting,
    /// Any other atomic, or a volatile access. Programs peek at these with plain reads, before a `CAS` or a `max`.
    Flag,
    /// Threads have written the same value, so the order does not matter to them or to a reader.
    Agreed,
}

/// One access to one word.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The block's serial number in the process, from 1. It is 0 if there has been no access.
    pub block: u32,
    /// By the block's own clock.
    pub time: u32,
    /// From the top: the member, the thread, the strength and a bit for each byte.
    pub bits: u32,
}

impl Stamp {
    const UNKNOWN_MEMBER: u32 = 0xffff;

    #[inline(always)]
    pub fn pack(member: u32, thread: u32, strength: Strength, bytes: u32) -> u32 {
        member.min(Stamp::UNKNOWN_MEMBER) << 16 | thread << 6 | (strength as u32) << 4 | bytes
    }

    pub fn member(self) -> Option<usize> {
        Some(self.bits >> 16).filter(|&member| member != Stamp::UNKNOWN_MEMBER).map(|member| member as usize)
    }

    #[inline(always)]
    pub fn thread(self) -> u32 {
        self.bits >> 6 & 0x3ff
    }

    #[inline(always)]
    pub fn strength(self) -> Strength {
        [Strength::Plain, Strength::Counting, Strength::Flag, Strength::Agreed][self.bits as usize >> 4 & 3]
    }

    #[inline(always)]
    pub fn bytes(self) -> u32 {
        self.bits & 0xf
    }

    /// Whether a cell's `read` is in truth a plain write, which an atomic one has pushed out of its place.
    #[inline(always)]
    pub fn is_displaced_write(self) -> bool {
        self.strength() == Strength::Agreed
    }

    pub fn agree(&mut self) {
        self.bits |= (Strength::Agreed as u32) << 4;
    }
}

/// Keeping one reader misses a race only if that one is ordered before the writer and another is not.
#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub write: Stamp,
    /// What the write put in its bytes.
    pub value: u32,
    pub read: Stamp,
}

impl Cell {
    /// Records a write if it only repeats one that its block made before synchronising, which no reader can notice.
    #[inline(always)]
    pub fn absorb(&mut self, own: Stamp, value: u32) -> bool {
        let is_repeat = (self.write.block, self.write.bytes(), self.value) == (own.block, own.bytes(), value)
            && self.write.time != own.time
            && own.strength() == Strength::Plain
            && matches!(self.write.strength(), Strength::Plain | Strength::Agreed);
        if is_repeat {
            self.write = own;
            self.write.agree();
        }
        is_repeat
    }
}

/// Its methods take offsets within the page.
#[derive(Default)]
pub struct Page {
    /// A bit for each byte. Empty until one is set.
    set: Box<[u64]>,
    /// Empty until a kernel has touched the page.
    pub cells: Box<[Cell]>,
}

impl Page {
    /// A bit for each of the bytes from `offset` to the next multiple of 64.
    #[inline(always)]
    pub fn set_from(&self, offset: u64) -> u64 {
        self.set.get((offset / 64) as usize).map_or(0, |bits| bits >> (offset % 64))
    }

    #[inline(always)]
    pub fn mark(&mut self, range: Range<u64>) {
        if self.set.is_empty() {
            self.set = vec![0; (PAGE / 64) as usize].into();
        }
        for (word, bits) in pieces(range, 64) {
            self.set[word as usize] |= u64::MAX >> (64 - (bits.end - bits.start)) << bits.start;
        }
    }
}

/// Cuts a range at the multiples of `unit`. Gives the number of each unit, and the part of it.
#[inline(always)]
pub fn pieces(range: Range<u64>, unit: u64) -> impl Iterator<Item = (u64, Range<u64>)> {
    let Range { start, end } = range;
    let units = if start < end { start / unit..end.div_ceil(unit) } else { 0..0 };
    units.map(move |it| (it, start.saturating_sub(it * unit)..(end - it * unit).min(unit)))
}

/// Pages that are made together, when the first of them is needed.
type Chunk = OnceLock<Box<[Mutex<Page>]>>;

/// Its methods take offsets within the allocation.
pub struct Shadow {
    bytes: u64,
    chunks: Box<[Chunk]>,
}

impl Shadow {
    pub fn new(bytes: u64) -> Shadow {
        Shadow { bytes, chunks: (0..bytes.div_ceil(PAGE * PAGES_PER_CHUNK)).map(|_| OnceLock::new()).collect() }
    }

    #[inline]
    pub fn page(&self, number: u64) -> MutexGuard<'_, Page> {
        let new = || (0..self.bytes.div_ceil(PAGE).min(PAGES_PER_CHUNK)).map(|_| Mutex::default()).collect();
        self.chunks[(number / PAGES_PER_CHUNK) as usize].get_or_init(new)[(number % PAGES_PER_CHUNK) as usize].lock()
    }

    /// A page that has its cells.
    #[inline]
    pub fn page_with_cells(&self, number: u64) -> MutexGuard<'_, Page> {
        let mut page = self.page(number);
        if page.cells.is_empty() {
            page.cells = vec![Cell::default(); (self.bytes - number * PAGE).min(PAGE).div_ceil(WORD) as usize].into();
        }
        page
    }

    pub fn mark(&self, range: Range<u64>) {
        pieces(range, PAGE).for_each(|(number, part)| self.page(number).mark(part));
    }

    /// The stretches of `range` that have not been set, in order.
    pub fn unset(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut found: Vec<Range<u64>> = Vec::new();
        for (number, part) in pieces(range, PAGE) {
            let (page, mut at) = (self.page(number), part.start);
            while at < part.end {
                let bits = page.set_from(at);
                let run = if bits & 1 == 0 { bits.trailing_zeros() } else { bits.trailing_ones() };
                let (start, length) = (number * PAGE + at, u64::from(run).min(64 - at % 64).min(part.end - at));
                match found.last_mut() {
                    _ if bits & 1 == 1 => {}
                    Some(last) if last.end == start => last.end += length,
                    _ => found.push(start..start + length),
                }
                at += length;
            }
        }
        found
    }

    pub fn clear(&self) {
        self.chunks.iter().filter_map(OnceLock::get).flatten().for_each(|page| *page.lock() = Page::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_marked_is_unset_across_words_and_pages() {
        let shadow = Shadow::new(3 * PAGE + 5);
        [3..70, 128..192, PAGE - 1..2 * PAGE + 1, 9..9].into_iter().for_each(|range| shadow.mark(range));
        assert_eq!(shadow.unset(1..3 * PAGE + 5), [1..3, 70..128, 192..PAGE - 1, 2 * PAGE + 1..3 * PAGE + 5]);
        assert_eq!(shadow.unset(4..60), []);
    }
}
