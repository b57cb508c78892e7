//! Memcpy, memset and single words: the commands that touch memory themselves.
//!
//! A large box is cut into pieces by bytes, whatever its info, so that one long row and many short ones both spread
//! over the pool.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use understudy_backend::{Address, Comparison, Extent, Memcpy, Memset, Pattern, Pitched, Word};

use crate::pool::{Residency, UnitCost, Work, WorkInfo, WorkResult};

/// Less than this is not worth another thread's while.
const MIN_PIECE: u64 = 256 << 10;
/// More would keep other queues waiting. It is still large enough for the C library to write round the cache.
const MAX_PIECE: u64 = 64 << 20;
/// A multiple of every pattern of a memset, and of a cache line.
const PIECE_ALIGNMENT: u64 = 4096;

/// A command that writes a box of bytes.
pub enum BoxWrite {
    Memcpy(Memcpy),
    Memset(Memset),
}

impl BoxWrite {
    fn target(&self) -> (Pitched, Extent) {
        match self {
            Self::Memcpy(copy) => (copy.to, copy.extent),
            Self::Memset(memset) => (memset.to, memset.extent),
        }
    }

    /// Replaces each of its addresses by the host's.
    #[inline]
    pub fn translate(&mut self, to_host: impl Fn(Address) -> Address) {
        match self {
            Self::Memcpy(copy) => {
                copy.to.address = to_host(copy.to.address);
                copy.from.address = to_host(copy.from.address);
            }
            Self::Memset(memset) => memset.to.address = to_host(memset.to.address),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.target().1.bytes()
    }

    /// The addresses written, if what lies between the rows is too little to matter.
    pub fn dense_range(&self) -> Option<Range<Address>> {
        let (to, extent) = self.target();
        let span = span(to, extent);
        (span.end - span.start <= extent.bytes() + extent.bytes() / 4).then_some(span)
    }

    /// The size of the pieces in which `threads` threads should do it.
    pub fn piece_bytes(&self, threads: u32) -> u64 {
        if let Self::Memcpy(copy) = self {
            // CUDA leaves this undefined, but a program that shifts an array in place should get the same every time.
            let to = span(copy.to, copy.extent);
            let from = span(copy.from, copy.extent);
            if to.start < from.end && from.start < to.end {
                return self.bytes();
            }
        }
        self.bytes().div_ceil(threads.into()).clamp(MIN_PIECE, MAX_PIECE).next_multiple_of(PIECE_ALIGNMENT)
    }

    /// Writes the bytes that have these numbers when counted along the rows.
    ///
    /// # Safety
    /// The command's memory is valid. The part lies within the box, and is made of whole patterns.
    pub unsafe fn write(&self, part: Range<u64>) {
        let Extent { width, height, .. } = self.target().1;
        if part.end <= width {
            // SAFETY: the part lies in the first row. This spares small copies the divisions.
            return unsafe { self.write_row(part, 0, 0) };
        }
        let row = part.start / width;
        let mut x = part.start % width;
        let mut y = row % height;
        let mut z = row / height;
        let mut left = part.end - part.start;
        while left > 0 {
            let bytes = left.min(width - x);
            // SAFETY: these columns of this row are inside the box.
            unsafe { self.write_row(x..x + bytes, y, z) };
            left -= bytes;
            x = 0;
            y += 1;
            if y == height {
                y = 0;
                z += 1;
            }
        }
    }

    /// # Safety
    /// The command's memory is valid, and the columns and the row are inside the box.
    unsafe fn write_row(&self, columns: Range<u64>, y: u64, z: u64) {
        let at = |side: Pitched| (side.row(y, z) + columns.start) as *mut u8;
        let bytes = (columns.end - columns.start) as usize;
        // SAFETY: the bytes are inside the command's valid memory. A memset's rows and pieces are whole, aligned
        // patterns.
        unsafe {
            match self {
                Self::Memcpy(copy) => at(copy.to).copy_from(at(copy.from), bytes),
                Self::Memset(memset) => match memset.pattern {
                    Pattern::U8(value) => at(memset.to).write_bytes(value, bytes),
                    Pattern::U16(value) => std::slice::from_raw_parts_mut(at(memset.to).cast(), bytes / 2).fill(value),
                    Pattern::U32(value) => std::slice::from_raw_parts_mut(at(memset.to).cast(), bytes / 4).fill(value),
                },
            }
        }
    }
}

/// From a box's first byte to just past its last.
fn span(side: Pitched, extent: Extent) -> Range<Address> {
    side.address..side.row(extent.height - 1, extent.depth - 1) + extent.width
}

/// A [`BoxWrite`] as work for the pool.
pub struct Pieces {
    command: BoxWrite,
    piece_bytes: u64,
}

impl Pieces {
    /// # Safety
    /// The command's memory is valid for as long as this lives.
    pub unsafe fn new(command: BoxWrite, threads: u32) -> Self {
        Self { piece_bytes: command.piece_bytes(threads), command }
    }
}

impl Work for Pieces {
    fn info(&self) -> WorkInfo {
        WorkInfo {
            units: self.command.bytes().div_ceil(self.piece_bytes),
            cost: UnitCost::Large,
            residency: Residency::UNLIMITED,
        }
    }

    fn run(&self, units: &mut Range<u64>) -> WorkResult {
        let Range { start, end } = std::mem::take(units);
        // SAFETY: `new` requires the memory to be valid, and pieces are whole patterns within the box.
        unsafe { self.command.write(start * self.piece_bytes..(end * self.piece_bytes).min(self.command.bytes())) };
        Ok(None)
    }
}

/// # Safety
/// The word at `address` is aligned and writable.
pub unsafe fn store(address: Address, value: Word) {
    // SAFETY: the word is aligned and writable, and other threads use it only atomically or from kernels.
    unsafe {
        match value {
            Word::U32(value) => AtomicU32::from_ptr(address as _).store(value, Ordering::Release),
            Word::U64(value) => AtomicU64::from_ptr(address as _).store(value, Ordering::Release),
        }
    }
}

/// Whether `comparison` holds between the word in memory and `value`.
///
/// # Safety
/// The word at `address` is aligned and readable.
pub unsafe fn compare(address: Address, value: Word, comparison: Comparison) -> bool {
    // SAFETY: the word is aligned and readable. A relaxed load is allowed on read-only memory too.
    let (found, value, unused_bits) = unsafe {
        match value {
            Word::U32(value) => (AtomicU32::from_ptr(address as _).load(Ordering::Relaxed).into(), value.into(), 32),
            Word::U64(value) => (AtomicU64::from_ptr(address as _).load(Ordering::Relaxed), value, 0),
        }
    };
    std::sync::atomic::fence(Ordering::Acquire);
    match comparison {
        Comparison::AtLeast => (u64::wrapping_sub(found, value) << unused_bits) as i64 >= 0,
        Comparison::Equal => found == value,
        Comparison::And => found & value != 0,
        Comparison::Nor => !(found | value) << unused_bits != 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_is_the_same_wherever_it_is_cut() {
        let extent = Extent { width: 5, height: 3, depth: 2 };
        let source: Vec<u8> = (1..=60).collect();
        let mut expected = vec![0; 50];
        for (y, z) in (0..3).flat_map(|y| [(y, 0), (y, 1)]) {
            expected[y * 6 + z * 24..][..5].copy_from_slice(&source[y * 10 + z * 30..][..5]);
        }
        for cut in 0..=30 {
            let mut target = vec![0u8; 50];
            let to = Pitched { address: target.as_mut_ptr() as u64, row_pitch: 6, slice_pitch: 24 };
            let from = Pitched { address: source.as_ptr() as u64, row_pitch: 10, slice_pitch: 30 };
            let copy = BoxWrite::Memcpy(Memcpy { to, from, extent, staging: None });
            for part in [cut..30, 0..cut] {
                // SAFETY: both boxes lie inside their vectors.
                unsafe { copy.write(part) };
            }
            assert_eq!(target, expected, "cut at {cut}");
        }
    }

    #[test]
    fn a_32_bit_wait_wraps_and_ignores_the_upper_half() {
        let holds = |found: u32, comparison, value| {
            // SAFETY: `found` is an aligned word.
            unsafe { compare(&raw const found as u64, Word::U32(value), comparison) }
        };
        assert!(holds(1, Comparison::AtLeast, u32::MAX) && !holds(u32::MAX, Comparison::AtLeast, 1));
        assert!(holds(0xffff_0000, Comparison::Nor, 0x7fff) && !holds(0xffff_0000, Comparison::Nor, 0xffff));
        assert!(holds(6, Comparison::And, 2) && !holds(6, Comparison::And, 1));
    }
}
