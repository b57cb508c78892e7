//! Memory that can be mapped twice in this process. Sharing it with another is refused.

use std::io;
use std::ops::Range;

use understudy_backend::SharedHandle;
use understudy_windows::Section;

use super::pages;
use crate::sys::Locator;
use crate::sys::pages::Protection;

pub struct SharedFile {
    section: Section,
    bytes: u64,
}

fn refuse<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "memory cannot be shared between processes on Windows"))
}

impl SharedFile {
    /// Whether only the parts that are used cost anything.
    pub const IS_SPARSE: bool = false;
    /// Whether other processes can get at it.
    pub const IS_EXPORTABLE: bool = false;

    pub fn new(bytes: u64) -> io::Result<Self> {
        Ok(Self { section: Section::new(None, bytes).map_err(|_| io::ErrorKind::OutOfMemory)?, bytes })
    }

    pub fn from_handle(_: SharedHandle) -> io::Result<Self> {
        refuse()
    }

    pub fn to_handle(&self) -> io::Result<SharedHandle> {
        refuse()
    }

    pub fn locator(&self) -> io::Result<Locator> {
        refuse()
    }

    pub fn locate(_: Locator) -> io::Result<Self> {
        refuse()
    }

    pub fn bytes(&self) -> io::Result<u64> {
        Ok(self.bytes)
    }

    /// Only an export needs this.
    pub fn write(&self, _offset: u64, _: &[u8]) -> io::Result<()> {
        refuse()
    }

    /// Only an export needs this.
    pub fn copy_part_to(&self, _part: Range<u64>, _target: &SharedFile) -> io::Result<()> {
        refuse()
    }

    /// Maps the file from `offset` in place of the range.
    ///
    /// # Safety
    /// The range is ours, and its contents are not needed.
    pub unsafe fn map_over(&self, range: Range<u64>, offset: u64, protection: Protection) -> io::Result<()> {
        let part = offset..offset + (range.end - range.start);
        // SAFETY: the range is ours and its contents are not needed, and nothing refers to the new view yet.
        unsafe {
            pages::refill(range.clone(), || self.section.map(part, Some(range.start)))?;
            pages::protect(range, protection)
        }
    }

    /// The memory goes back to the system whole, when nothing has it open or mapped.
    pub fn discard(&self, _: Range<u64>) {}
}
