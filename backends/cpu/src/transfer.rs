//! Copies, fills and single words: the commands that touch memory themselves.
//!
//! A large box is cut into pieces by bytes, whatever its shape, so that one long row and many short ones both spread
//! over the pool.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use understudy_backend::{Address, Comparison, Extent, Memcpy, Memset, Pattern, Pitched, Word};

use crate::pool::{Cost, Outcome, Residency, Shape, Work};

/// Less than this is not worth another thread's while.
const MIN_PIECE: u64 = 256 << 10;
/// More would keep other queues waiting. It is still large enough for the C library to write round the cache.
const MAX_PIECE: u64 = 64 << 20;

/// A command that writes a box of bytes.
pub enum BoxWrite {
    Copy(Memcpy),
    Memset(Memset),
}

impl BoxWrite {
    fn target(&self) -> (Pitched, Extent) {
        match self {
            Self::Copy(copy) => (copy.to, copy.extent),
            Self::Memset(fill) => (fill.to, fill.extent),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.target().1.bytes()
    }

    /// The addresses written, if what lies between the rows is too little to matter.
    pub fn dense_range(&self) -> Option<Range<Address>> {
        let (to, extent) = self.target();
        Some(span(to, extent)).filter(|span| span.end - span.start <= extent.bytes() + extent.bytes() / 4)
    }

    /// The size of the pieces in which `threads` threads should do it.
    pub fn piece(&self, threads: u32) -> u64 {
        if let Self::Copy(copy) = self {
            // CUDA leaves this undefined, but a program that shifts an array in place should get the same every time.
            let (to, from) = (span(copy.to, copy.extent), span(copy.from, copy.extent));
            if to.start < from.end && from.start < to.end {
                return self.bytes();
            }
        }
        self.bytes().div_ceil(threads.into()).clamp(MIN_PIECE, MAX_PIECE).next_multiple_of(4096)
    }

    /// Writes the bytes that have these numbers when counted along the rows.
    ///
    /// # Safety
    /// The command's memory is valid.
    pub unsafe fn write(&self, part: Range<u64>) {
        let Extent { width, height, .. } = self.target().1;
        if part.end <= width {
            // SAFETY: the part lies in the first row. This spares small copies the divisions.
            return unsafe { self.write_row(part, 0, 0) };
        }
        let (row, mut x) = (part.start / width, part.start % width);
        let (mut y, mut z) = (row % height, row / height);
        let mut left = part.end - part.start;
        while left > 0 {
            let bytes = left.min(width - x);
            // SAFETY: these columns of this row are inside the box.
            unsafe { self.write_row(x..x + bytes, y, z) };
            left -= bytes;
            (x, y, z) = if y + 1 == height { (0, 0, z + 1) } else { (0, y + 1, z) };
        }
    }

    /// # Safety
    /// The command's memory is valid, and the columns and the row are inside the box.
    unsafe fn write_row(&self, columns: Range<u64>, y: u64, z: u64) {
        let at = |side: Pitched| (side.row(y, z) + columns.start) as *mut u8;
        let bytes = (columns.end - columns.start) as usize;
        // SAFETY: the caller vouches for the bytes. A fill's rows and pieces are whole, aligned patterns.
        unsafe {
            match self {
                Self::Copy(copy) => at(copy.to).copy_from(at(copy.from), bytes),
                Self::Memset(fill) => match fill.pattern {
                    Pattern::U8(value) => at(fill.to).write_bytes(value, bytes),
                    Pattern::U16(value) => std::slice::from_raw_parts_mut(at(fill.to).cast(), bytes / 2).fill(value),
                    Pattern::U32(value) => std::slice::from_raw_parts_mut(at(fill.to).cast(), bytes / 4).fill(value),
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
    piece: u64,
}

impl Pieces {
    /// # Safety
    /// The command's memory is valid for as long as this lives.
    pub unsafe fn new(command: BoxWrite, threads: u32) -> Self {
        Self { piece: command.piece(threads), command }
    }
}

impl Work for Pieces {
    fn shape(&self) -> Shape {
        Shape { units: self.command.bytes().div_ceil(self.piece), cost: Cost::Large, residency: Residency::UNLIMITED }
    }

    fn run(&self, units: &mut Range<u64>) -> Outcome {
        let Range { start, end } = std::mem::take(units);
        // SAFETY: promised to `new`.
        unsafe { self.command.write(start * self.piece..(end * self.piece).min(self.command.bytes())) };
        Ok(None)
    }
}

/// # Safety
/// The word at `address` is aligned and writable.
pub unsafe fn store(address: Address, value: Word) {
    // SAFETY: the caller vouches for the word.
    unsafe {
        match value {
            Word::U32(value) => AtomicU32::from_ptr(address as _).store(value, Ordering::Release),
            Word::U64(value) => AtomicU64::from_ptr(address as _).store(value, Ordering::Release),
        }
    }
}

/// Whether the word in memory compares so with `value`.
///
/// # Safety
/// The word at `address` is aligned and readable.
pub unsafe fn compare(address: Address, value: Word, comparison: Comparison) -> bool {
    // SAFETY: the caller vouches for the word. A relaxed load is allowed on read-only memory too.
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
            let copy = BoxWrite::Copy(Memcpy { to, from, extent, staging: None });
            // SAFETY: both boxes lie inside their vectors.
            [cut..30, 0..cut].into_iter().for_each(|part| unsafe { copy.write(part) });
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
