//! The deferred access log, which spares most accesses to shared memory their shadow cells.
//!
//! Between two barriers of a correct kernel, there is seldom a byte that is both written and accessed again, or read while
//! uninitialised. As long as there is none, an access can reveal no bug, and a few bitmaps prove it. So it is only logged,
//! and the next barrier of the whole block throws the log away. The first access that might reveal a bug *closes* the log:
//! the entries are replayed into the shadow cells, and all accesses up to that barrier are checked word by word.
//!
//! ```text
//! tile[t] = in[i];        logged for warps 0 and 1: no byte was touched before
//! __syncthreads();        the log is emptied
//! x = tile[t ^ 32];       logged for warp 0: the bytes are initialised, and not written since the barrier
//! tile[t] = x;            logged for warp 0: nobody has touched these bytes since the barrier
//!                         warp 1's read meets written bytes and closes the log, and the cells then show the race
//! ```
//!
//! Loops and blocks use the same addresses again and again, so the bytes of each access pattern are worked out once.

use std::ops::Range;

use understudy_backend::lanes::lanes_of;
use understudy_ir::LANES;
use understudy_ir::instrument::AccessGroup;

use super::byte_set::{ByteMask, ByteSet};
use super::shared_shadow::SharedShadow;

const TABLE_BITS: u32 = 12;
const MAX_PATTERNS: usize = 2048;
const MAX_ENTRIES: usize = 1 << 14;
/// 2^32 divided by the golden ratio, for Fibonacci hashing.
const HASH_MULTIPLIER: u32 = 0x9e37_79b9;

/// An instrumentation point with the lanes that run it and their roots. An inactive lane's root must be 0.
#[derive(Clone, Copy)]
pub struct PatternKey<'a> {
    pub point: u32,
    pub mask: u32,
    pub roots: &'a [u32; LANES],
}

impl PatternKey<'_> {
    /// Two roots are enough to tell most patterns apart.
    #[inline(always)]
    fn table_slot(self) -> usize {
        let first_root = self.roots[self.mask.trailing_zeros() as usize % LANES];
        let mut hash: u32 = 0;
        for part in [self.point, first_root, self.roots[LANES - 1], self.mask] {
            hash = (hash.rotate_left(9) ^ part).wrapping_mul(HASH_MULTIPLIER);
        }
        (hash >> (u32::BITS - TABLE_BITS)) as usize
    }
}

/// A [`PatternKey`] whose accesses are all in bounds, with the bytes that they touch.
pub struct AccessPattern {
    pub point: u32,
    pub mask: u32,
    pub roots: [u32; LANES],
    /// Its part of [`AccessLog::byte_masks`].
    byte_masks: Range<usize>,
    /// Whether it touches a byte twice.
    overlaps_itself: bool,
    /// The segment in which it was last logged as a read.
    read_in: u64,
}

impl AccessPattern {
    #[inline(always)]
    fn has_key(&self, key: PatternKey) -> bool {
        // This compiles to a few vector instructions, where `==` would call `memcmp`.
        let root_differences = || self.roots.iter().zip(key.roots).fold(0, |bits, (a, b)| bits | (a ^ b));
        self.point == key.point && self.mask == key.mask && root_differences() == 0
    }
}

/// A warp's access that has left no epochs yet.
pub struct LogEntry {
    pub pattern: usize,
    pub warp: u32,
    pub time: u32,
}

#[derive(Default)]
pub struct AccessLog {
    pub is_open: bool,
    pub entries: Vec<LogEntry>,
    /// What the entries have read or written.
    touched: ByteSet,
    written: ByteSet,
    pub patterns: Vec<AccessPattern>,
    /// The bytes of all patterns. Each has at most one mask for a chunk.
    byte_masks: Vec<ByteMask>,
    /// A direct-mapped table of indices of patterns. An index may be stale, so the key must be compared.
    table: Vec<u16>,
    /// Empty, except while a pattern is added.
    scratch: ByteSet,
}

impl AccessLog {
    /// Entries refer to patterns, so the log must be emptied before the next access.
    pub(super) fn forget_patterns(&mut self) {
        self.patterns.clear();
        self.byte_masks.clear();
    }

    pub(super) fn restart(&mut self, shared_bytes: u32) {
        self.touched.reset(shared_bytes);
        self.written.reset(shared_bytes);
        self.scratch.reset(shared_bytes);
        self.table.resize(1 << TABLE_BITS, 0);
        self.reopen();
    }

    /// Empties the log, when all that has happened in the block is ordered before all that will.
    pub(super) fn reopen(&mut self) {
        self.is_open = true;
        self.entries.clear();
        self.touched.clear();
        self.written.clear();
        if !self.has_room_for_pattern() {
            self.forget_patterns();
        }
    }

    #[inline(always)]
    pub fn has_room_for_entry(&self) -> bool {
        self.entries.len() < MAX_ENTRIES
    }

    #[inline(always)]
    pub fn has_room_for_pattern(&self) -> bool {
        self.patterns.len() < MAX_PATTERNS
    }

    #[inline(always)]
    pub fn find_pattern(&self, key: PatternKey) -> Option<usize> {
        let index = usize::from(self.table[key.table_slot()]);
        self.patterns.get(index).is_some_and(|pattern| pattern.has_key(key)).then_some(index)
    }

    /// Gives the new pattern's index. `group` is that of the key's point.
    pub fn add_pattern(&mut self, key: PatternKey, group: &AccessGroup) -> usize {
        let first_mask = self.byte_masks.len();
        let mut overlaps_itself = false;
        // Collects the bytes in `scratch`, and lists each chunk when it gets its first.
        for lane in lanes_of(key.mask) {
            for element in &group.elements {
                let bytes = ByteMask::of_access(key.roots[lane].wrapping_add(element.offset as u32), element.bytes);
                let earlier = self.scratch.chunk(bytes.chunk);
                if earlier == 0 {
                    self.byte_masks.push(bytes);
                }
                overlaps_itself |= earlier & bytes.bits != 0;
                self.scratch.insert(bytes);
            }
        }
        for bytes in &mut self.byte_masks[first_mask..] {
            *bytes = self.scratch.take_chunk(bytes.chunk);
        }

        let index = self.patterns.len();
        self.patterns.push(AccessPattern {
            point: key.point,
            mask: key.mask,
            roots: *key.roots,
            byte_masks: first_mask..self.byte_masks.len(),
            overlaps_itself,
            read_in: 0,
        });
        self.table[key.table_slot()] = index as u16;
        index
    }

    /// Logs a plain read, unless it might reveal a bug. Says whether it is dealt with.
    #[inline(always)]
    pub fn try_log_read(&mut self, entry: LogEntry, shadow: &SharedShadow) -> bool {
        let pattern = &mut self.patterns[entry.pattern];
        // Of the readers of a word in one segment, only the first would leave its epoch.
        if pattern.read_in == shadow.segment() {
            return true;
        }
        pattern.read_in = shadow.segment();
        let masks = &self.byte_masks[pattern.byte_masks.clone()];
        if masks.iter().any(|&bytes| self.written.contains_any(bytes) || !shadow.initialised.contains_all(bytes)) {
            return false;
        }
        for &bytes in masks {
            self.touched.insert(bytes);
        }
        self.entries.push(entry);
        true
    }

    /// The same for a plain write of untainted values.
    #[inline(always)]
    pub fn try_log_write(&mut self, entry: LogEntry, shadow: &mut SharedShadow) -> bool {
        let pattern = &self.patterns[entry.pattern];
        let masks = &self.byte_masks[pattern.byte_masks.clone()];
        if pattern.overlaps_itself || masks.iter().any(|&bytes| self.touched.contains_any(bytes)) {
            return false;
        }
        for &bytes in masks {
            self.touched.insert(bytes);
            self.written.insert(bytes);
            shadow.initialised.insert(bytes);
        }
        self.entries.push(entry);
        true
    }
}
