//! What is remembered about the bytes of an allocation: which have been set, and who last touched each word.
//!
//! Pages are made when they are first touched, so an allocation that is used sparsely costs little. A word in use costs
//! one [`Cell`], which is seven times its size.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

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

    /// Marks the bytes of an aligned access.
    #[inline(always)]
    pub fn mark_access(&mut self, offset: u64, bytes: u32) {
        match self.set.get_mut((offset / 64) as usize) {
            Some(bits) => *bits |= ((1 << bytes) - 1) << (offset % 64),
            None => self.mark(offset..offset + u64::from(bytes)),
        }
    }

    #[inline(never)]
    pub fn mark(&mut self, range: Range<u64>) {
        if self.set.is_empty() {
            self.set = vec![0; (PAGE / 64) as usize].into();
        }
        for (word, bits) in pieces(range, 64) {
            self.set[word as usize] |= bits_of(bits);
        }
    }
}

/// A word that has the bits of a range which is not empty.
#[inline(always)]
fn bits_of(range: Range<u64>) -> u64 {
    u64::MAX >> (64 - (range.end - range.start)) << range.start
}

/// Cuts a range at the multiples of `unit`. Gives the number of each unit, and the part of it.
#[inline(always)]
pub fn pieces(range: Range<u64>, unit: u64) -> impl Iterator<Item = (u64, Range<u64>)> {
    let Range { start, end } = range;
    let units = if start < end { start / unit..end.div_ceil(unit) } else { 0..0 };
    units.map(move |it| (it, start.saturating_sub(it * unit)..(end - it * unit).min(unit)))
}

/// The words of a page at which further plain reads by one launch can show nothing, and need leave no stamp.
///
/// It is changed under the page's lock and read without. A stale answer can only hide a race.
#[derive(Default)]
pub struct Settled {
    /// Its number, which is never 0.
    launch: AtomicU64,
    words: [AtomicU64; (PAGE / WORD / 64) as usize],
}

impl Settled {
    #[inline(always)]
    pub fn add(&self, launch: u64, word: usize) {
        if self.launch.load(Ordering::Relaxed) != launch {
            self.words.iter().for_each(|bits| bits.store(0, Ordering::Relaxed));
            self.launch.store(launch, Ordering::Release);
        }
        let bits = &self.words[word / 64];
        bits.store(bits.load(Ordering::Relaxed) | 1 << (word % 64), Ordering::Relaxed);
    }

    /// Whether no launch has ever settled a word.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.launch.load(Ordering::Relaxed) == 0
    }

    #[inline(always)]
    pub fn remove(&self, word: usize) {
        let bits = &self.words[word / 64];
        bits.store(bits.load(Ordering::Relaxed) & !(1 << (word % 64)), Ordering::Relaxed);
    }
}

#[derive(Default)]
struct Slot {
    page: Mutex<Page>,
    settled: Settled,
}

/// Pages that are made together, when the first of them is needed.
type Chunk = OnceLock<Box<[Slot]>>;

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
    fn slot(&self, number: u64) -> &Slot {
        let new = || (0..self.bytes.div_ceil(PAGE).min(PAGES_PER_CHUNK)).map(|_| Slot::default()).collect();
        &self.chunks[(number / PAGES_PER_CHUNK) as usize].get_or_init(new)[(number % PAGES_PER_CHUNK) as usize]
    }

    #[inline]
    pub fn page(&self, number: u64) -> MutexGuard<'_, Page> {
        self.slot(number).page.lock()
    }

    /// Whether every word that has a byte in `range` is [`Settled`] for the launch with this number.
    #[inline(always)]
    pub fn is_settled(&self, launch: u64, range: Range<u64>) -> bool {
        const PER_PAGE: u64 = PAGE / WORD / 64;
        pieces(range.start / WORD..range.end.div_ceil(WORD), 64).all(|(unit, part)| {
            let (settled, wanted) = (&self.slot(unit / PER_PAGE).settled, bits_of(part));
            settled.launch.load(Ordering::Acquire) == launch
                && settled.words[(unit % PER_PAGE) as usize].load(Ordering::Relaxed) & wanted == wanted
        })
    }

    /// Locks a page for a kernel, whose accesses may need its cells.
    #[inline]
    pub fn open(&self, number: u64, with_cells: bool) -> (MutexGuard<'_, Page>, &Settled) {
        let slot = self.slot(number);
        let mut page = slot.page.lock();
        if with_cells && page.cells.is_empty() {
            page.cells = vec![Cell::default(); (self.bytes - number * PAGE).min(PAGE).div_ceil(WORD) as usize].into();
        }
        (page, &slot.settled)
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
        self.chunks.iter().filter_map(OnceLock::get).flatten().for_each(|slot| *slot.page.lock() = Page::default());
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

    #[test]
    fn words_are_settled_for_one_launch_at_a_time() {
        let shadow = Shadow::new(2 * PAGE);
        (1020..1030).for_each(|word| shadow.slot(word / 1024).settled.add(7, word as usize % 1024));
        let are_settled = |launch| [4080..4120, 4079..4084, 4117..4121].map(|range| shadow.is_settled(launch, range));
        assert_eq!([are_settled(7), are_settled(8)], [[true, false, false], [false; 3]]);
        shadow.slot(1).settled.remove(2);
        assert_eq!([4080..4104, 4080..4105].map(|range| shadow.is_settled(7, range)), [true, false]);
        shadow.slot(0).settled.add(8, 0);
        assert!(!shadow.is_settled(7, 4080..4084) && !shadow.is_settled(8, 4080..4084));
    }
}
