//! The shadow memory of a block's shared memory.
//!
//! A *segment* is the time between two synchronisations by any of the block's threads. Within one, reading a word again
//! is *redundant* once a read has found it initialised and its last write ordered before all threads: it can reveal no
//! bug. That is remembered for each word, and for a whole access whose addresses the next warp has too.

use understudy_ir::LANES;

use super::byte_set::{ByteMask, ByteSet};
use crate::shadow::{ShadowCell, WORD};

/// How many instrumentation points' last reads are remembered.
const REMEMBERED_READS: usize = 16;

/// A warp's run of an access group, in which every read was redundant or has become so.
#[derive(Clone, Copy, Default)]
struct RedundantRead {
    version: u64,
    point: u32,
    mask: u32,
    roots: [u32; LANES],
}

#[derive(Default)]
pub struct SharedShadow {
    /// One for each word. Those left by earlier blocks have other serial numbers, and need no clearing.
    pub cells: Vec<ShadowCell>,
    pub initialised: ByteSet,
    /// For each word, the taint of what was put in its uninitialised bytes, or 0.
    pub taints: Vec<u32>,
    /// For each word, the segment in which reads of it are redundant, or 0.
    redundant_in: Vec<u64>,
    /// The number of the current segment, from 1.
    segment: u64,
    /// Changes with the segment, and at each write.
    version: u64,
    redundant_reads: [RedundantRead; REMEMBERED_READS],
}

impl SharedShadow {
    pub(super) fn restart(&mut self, bytes: u32) {
        let words = bytes as usize / WORD as usize;
        self.cells.resize(words, ShadowCell::default());
        self.redundant_in.resize(words, 0);
        self.initialised.reset(bytes);
        self.taints.clear();
        self.taints.resize(words, 0);
        self.begin_segment();
    }

    pub(super) fn begin_segment(&mut self) {
        self.segment += 1;
        self.version += 1;
    }

    #[inline(always)]
    pub(super) fn segment(&self) -> u64 {
        self.segment
    }

    /// A bit for each initialised byte of a word.
    #[inline(always)]
    pub fn initialised_bytes(&self, word: usize) -> u32 {
        self.initialised.bits_at(word as u32 * WORD as u32, WORD as u32)
    }

    /// Records a write of `bytes` bytes within one word. They are initialised unless the value has a taint.
    #[inline(always)]
    pub fn record_write(&mut self, word: usize, byte_mask: u32, bytes: u32, taint: u32) {
        let start = word as u32 * WORD as u32 + byte_mask.trailing_zeros();
        self.initialised.set(ByteMask::of_access(start, bytes), taint == 0);
        if taint != 0 {
            self.taints[word] = taint;
        }
        self.redundant_in[word] = 0;
    }

    #[inline(always)]
    pub fn is_word_redundant(&self, word: usize) -> bool {
        self.redundant_in.get(word) == Some(&self.segment)
    }

    #[inline(always)]
    pub fn mark_word_redundant(&mut self, word: usize) {
        self.redundant_in[word] = self.segment;
    }

    #[inline(always)]
    pub fn is_access_redundant(&self, point: u32, mask: u32, roots: &[u32; LANES]) -> bool {
        let last = &self.redundant_reads[point as usize % REMEMBERED_READS];
        last.version == self.version && last.point == point && last.mask == mask && last.roots == *roots
    }

    #[inline(always)]
    pub fn mark_access_redundant(&mut self, point: u32, mask: u32, roots: &[u32; LANES]) {
        self.redundant_reads[point as usize % REMEMBERED_READS] =
            RedundantRead { version: self.version, point, mask, roots: *roots };
    }

    /// Must precede a warp's writes.
    #[inline(always)]
    pub fn forget_redundant_accesses(&mut self) {
        self.version += 1;
    }
}
