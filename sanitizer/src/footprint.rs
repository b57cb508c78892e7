//! The bytes that one side of a memcpy or memset touches: a box of rows, with gaps between them if it is pitched.

use std::ops::Range;

use understudy_backend::{Address, Extent, Pitched};

#[derive(Clone, Copy)]
pub struct Footprint {
    pub side: Pitched,
    pub extent: Extent,
}

impl Footprint {
    pub fn rows(self) -> impl Iterator<Item = Range<Address>> {
        let Extent { width, height, depth } = self.extent;
        let starts = (0..depth).flat_map(move |z| (0..height).map(move |y| self.side.row(y, z)));
        starts.map(move |start| start..start + width)
    }

    /// From the first byte to the last, gaps included.
    pub fn span(self) -> Range<Address> {
        let last_row = self.side.row(self.extent.height - 1, self.extent.depth - 1);
        self.side.address..last_row + self.extent.width
    }

    #[inline]
    pub fn contains(self, address: Address) -> bool {
        let Some(offset) = address.checked_sub(self.side.address) else { return false };
        let in_slice = offset_in_item(offset, self.side.slice_pitch, self.extent.depth);
        let in_row = offset_in_item(in_slice, self.side.row_pitch, self.extent.height);
        in_row < self.extent.width
    }

    /// An address that both touch. Of two rows that overlap, one starts in the other, so only starts need testing.
    pub fn overlap(self, other: Footprint) -> Option<Address> {
        let own_span = self.span();
        let other_span = other.span();
        if own_span.end <= other_span.start || other_span.end <= own_span.start {
            return None;
        }
        self.row_start_in(other).or_else(|| other.row_start_in(self))
    }

    fn row_start_in(self, other: Footprint) -> Option<Address> {
        self.rows().map(|row| row.start).find(|&start| other.contains(start))
    }
}

/// Of `count` items that lie `pitch` apart, takes the last that starts at or before `offset`, and gives the offset in it.
#[inline]
fn offset_in_item(offset: u64, pitch: u64, count: u64) -> u64 {
    let item = offset.checked_div(pitch).unwrap_or(0).min(count - 1);
    offset - item * pitch
}

#[cfg(test)]
mod tests {
    use super::*;

    fn columns(address: Address, width: u64) -> Footprint {
        Footprint {
            side: Pitched { address, row_pitch: 10, slice_pitch: 40 },
            extent: Extent { width, height: 3, depth: 2 },
        }
    }

    #[test]
    fn a_box_contains_its_rows_and_nothing_between_them() {
        let left = columns(100, 4);
        assert!((0..300).filter(|&address| left.contains(address)).eq(left.rows().flatten()));
        assert_eq!(left.overlap(columns(104, 6)), None);
        assert_eq!(left.overlap(columns(104, 7)), Some(110));
    }
}
