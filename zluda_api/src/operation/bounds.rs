//! The range of addresses that a pitched memcpy or memset touches.

use understudy_backend::{Extent, Pitched};

/// The bytes from a box's first to just past its last. Saturating makes an overflow fail the check of the range.
pub(super) fn span(side: Pitched, extent: Extent) -> u64 {
    let slices = side.slice_pitch.saturating_mul(extent.depth - 1);
    slices.saturating_add(side.row_pitch.saturating_mul(extent.height - 1)).saturating_add(extent.width)
}
