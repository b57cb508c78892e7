//! The shadow of one page of an allocation. Offsets here are within the page.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::cell::{ShadowCell, WHOLE_WORD, WORD};

pub const PAGE: u64 = 4096;
/// Bitmaps are kept in chunks of this many bits.
pub const CHUNK_BITS: u64 = u64::BITS as u64;
pub const FILTER_CHUNKS: u64 = PAGE / WORD / CHUNK_BITS;

#[derive(Default)]
pub struct ShadowPage {
    /// A bit for each byte. Empty until one is initialised.
    initialised: Box<[u64]>,
    /// One for each word. Empty until a kernel that is checked for races has touched the page.
    pub cells: Box<[ShadowCell]>,
}

impl ShadowPage {
    /// Which of the bytes from `offset` to the next multiple of 64 are initialised, a bit for each.
    #[inline(always)]
    pub fn initialised_from(&self, offset: u64) -> u64 {
        self.initialised.get((offset / CHUNK_BITS) as usize).map_or(0, |bits| bits >> (offset % CHUNK_BITS))
    }

    /// Whether no byte of an aligned access is initialised.
    #[inline(always)]
    pub fn is_uninitialised(&self, offset: u64, bytes: u32) -> bool {
        self.initialised_from(offset) & ((1 << bytes) - 1) == 0
    }

    /// Whether every byte of the word with this index is initialised.
    #[inline(always)]
    pub fn is_word_initialised(&self, word: usize) -> bool {
        self.initialised_from(word as u64 * WORD) as u32 & WHOLE_WORD == WHOLE_WORD
    }

    /// [`ShadowPage::initialise`] for an aligned access, which lies in one chunk.
    #[inline(always)]
    pub fn initialise_aligned(&mut self, offset: u64, bytes: u32) {
        match self.initialised.get_mut((offset / CHUNK_BITS) as usize) {
            Some(bits) => *bits |= ((1 << bytes) - 1) << (offset % CHUNK_BITS),
            None => self.initialise(offset..offset + u64::from(bytes)),
        }
    }

    #[inline(never)]
    pub fn initialise(&mut self, range: Range<u64>) {
        if self.initialised.is_empty() {
            self.initialised = vec![0; (PAGE / CHUNK_BITS) as usize].into();
        }
        for (chunk, bits) in split_range(range, CHUNK_BITS) {
            self.initialised[chunk as usize] |= bit_mask(bits);
        }
    }
}

/// The words of a page at which further plain reads by one launch are *redundant*: they can reveal no bug, and would
/// change no cell.
///
/// It is changed under the page's lock and read without. A stale answer can only hide a race.
#[derive(Default)]
pub struct ReadFilter {
    /// The number of that launch, which is never 0.
    launch: AtomicU64,
    words: [AtomicU64; FILTER_CHUNKS as usize],
}

impl ReadFilter {
    #[inline(always)]
    pub fn add(&self, launch: u64, word: usize) {
        if self.launch.load(Ordering::Relaxed) != launch {
            for bits in &self.words {
                bits.store(0, Ordering::Relaxed);
            }
            self.launch.store(launch, Ordering::Release);
        }
        let bits = &self.words[word / CHUNK_BITS as usize];
        bits.store(bits.load(Ordering::Relaxed) | 1 << (word % CHUNK_BITS as usize), Ordering::Relaxed);
    }

    #[inline(always)]
    pub fn remove(&self, word: usize) {
        let bits = &self.words[word / CHUNK_BITS as usize];
        bits.store(bits.load(Ordering::Relaxed) & !(1 << (word % CHUNK_BITS as usize)), Ordering::Relaxed);
    }

    /// Whether no launch has ever added a word.
    #[inline(always)]
    pub fn is_unused(&self) -> bool {
        self.launch.load(Ordering::Relaxed) == 0
    }

    /// Whether it has, for this launch, all of a range of the words in one chunk.
    #[inline(always)]
    pub fn contains(&self, launch: u64, chunk: u64, words: Range<u64>) -> bool {
        let wanted = bit_mask(words);
        self.launch.load(Ordering::Acquire) == launch
            && self.words[chunk as usize].load(Ordering::Relaxed) & wanted == wanted
    }
}

/// The mask of a range of bits, which must not be empty.
#[inline(always)]
fn bit_mask(range: Range<u64>) -> u64 {
    u64::MAX >> (CHUNK_BITS - (range.end - range.start)) << range.start
}

/// Cuts a range at the multiples of `unit`. Gives the number of each unit, and the offsets in it: with a unit of 10,
/// `17..32` gives `(1, 7..10)`, `(2, 0..10)` and `(3, 0..2)`.
#[inline(always)]
pub fn split_range(range: Range<u64>, unit: u64) -> impl Iterator<Item = (u64, Range<u64>)> {
    let Range { start, end } = range;
    let numbers = if start < end { start / unit..end.div_ceil(unit) } else { 0..0 };
    numbers.map(move |number| {
        let base = number * unit;
        (number, start.saturating_sub(base)..(end - base).min(unit))
    })
}
