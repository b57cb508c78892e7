//! Address space and the pages in it. Addresses and sizes are whole pages.

use std::ops::Range;

pub use super::system::pages::*;

/// The size of a transparent huge page.
pub const HUGE_PAGE: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    None,
    Read,
    ReadWrite,
    ReadExecute,
}

/// The whole huge pages in a range.
pub fn huge_within(range: Range<u64>) -> Range<u64> {
    range.start.next_multiple_of(HUGE_PAGE)..range.end / HUGE_PAGE * HUGE_PAGE
}

/// The pages that hold any of these bytes.
pub fn enclosing(address: u64, bytes: u64) -> Range<u64> {
    let page = size();
    address / page * page..(address + bytes).div_ceil(page).saturating_mul(page)
}

#[derive(Clone, Copy)]
pub enum PageSize {
    Small,
    Huge,
}
