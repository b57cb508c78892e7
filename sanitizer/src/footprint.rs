//! The bytes that one side of a copy or fill touches.

use std::ops::Range;

use understudy_backend::{Address, Extent, Pitched};

#[derive(Clone, Copy)]
pub struct Footprint {
    pub side: Pitched,
    pub extent: Extent,
}

impl Footprint {
    pub fn rows(self) -> impl Iterator<Item = Range<Address>> {
        let starts =
            (0..self.extent.depth).flat_map(move |z| (0..self.extent.height).map(move |y| self.side.row(y, z)));
        starts.map(move |start| start..start + self.extent.width)
    }

    pub fn span(self) -> Range<Address> {
        self.side.address..self.side.row(self.extent.height - 1, self.extent.depth - 1) + self.extent.width
    }

    #[inline]
    pub fn holds(self, address: Address) -> bool {
        let within = |offset: u64, pitch: u64, count: u64| {
            offset - offset.checked_div(pitch).unwrap_or(0).min(count - 1) * pitch
        };
        let in_slice = |offset| within(offset, self.side.slice_pitch, self.extent.depth);
        let in_row = |offset| within(offset, self.side.row_pitch, self.extent.height);
        address.checked_sub(self.side.address).is_some_and(|offset| in_row(in_slice(offset)) < self.extent.width)
    }

    /// An address that both touch. Of two rows that overlap, one starts in the other.
    pub fn meeting(self, other: Footprint) -> Option<Address> {
        let (own, theirs) = (self.span(), other.span());
        let start_in = |a: Footprint, b: Footprint| a.rows().map(|row| row.start).find(|&start| b.holds(start));
        (own.start < theirs.end && theirs.start < own.end).then(|| start_in(self, other).or(start_in(other, self)))?
    }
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
    fn a_box_holds_its_rows_and_nothing_between_them() {
        let left = columns(100, 4);
        assert!((0..300).filter(|&address| left.holds(address)).eq(left.rows().flatten()));
        assert_eq!([left.meeting(columns(104, 6)), left.meeting(columns(104, 7))], [None, Some(110)]);
    }
}
