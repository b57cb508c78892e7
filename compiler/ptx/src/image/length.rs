//! The length of an image, and the limits on it.

use super::error::ImageError;
use crate::limits;

/// What the first bytes of an image say about its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// The image has at least this many bytes. Call [`measure`](super::measure) again with that many.
    AtLeast(usize),
    Exactly(usize),
    /// Text, which ends at a NUL.
    UntilNul,
    /// A [`Wrapper`](super::Wrapper), which has a fixed size.
    Wrapper,
}

/// `offset + length`, if an image can be that long.
pub(super) fn end_of(offset: u64, length: u64) -> Result<usize, ImageError> {
    within_limit("the image says that it", offset.saturating_add(length), limits::IMAGE_BYTES)
}

/// `bytes`, if that is at most `limit`. `what` is the subject of the error's sentence.
pub(super) fn within_limit(what: &'static str, bytes: u64, limit: u64) -> Result<usize, ImageError> {
    match usize::try_from(bytes) {
        Ok(size) if bytes <= limit => Ok(size),
        _ => Err(ImageError::TooLarge { what, bytes, limit }),
    }
}
