//! Reads little-endian fields of untrusted bytes, with their bounds checked.

use super::error::ImageError;

/// Every field is given as a `u64`, since most are offsets and sizes that go on to be added.
#[derive(Clone, Copy)]
pub(super) struct FieldReader<'a>(pub &'a [u8]);

impl<'a> FieldReader<'a> {
    pub fn slice(self, offset: u64, length: u64) -> Result<&'a [u8], ImageError> {
        let slice = || self.0.get(usize::try_from(offset).ok()?..)?.get(..usize::try_from(length).ok()?);
        slice().ok_or(ImageError::Damaged("an offset or size points past its end"))
    }

    fn field(self, offset: u64, length: u64) -> Result<u64, ImageError> {
        Ok(self.slice(offset, length)?.iter().rev().fold(0, |value, &byte| (value << 8) | u64::from(byte)))
    }

    pub fn u16(self, offset: u64) -> Result<u64, ImageError> {
        self.field(offset, 2)
    }

    pub fn u32(self, offset: u64) -> Result<u64, ImageError> {
        self.field(offset, 4)
    }

    pub fn u64(self, offset: u64) -> Result<u64, ImageError> {
        self.field(offset, 8)
    }
}
