//! Questions about the address space, and files as memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::ptr::null;

use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Memory::{
    CreateFileMappingW, FILE_MAP_WRITE, MEM_COMMIT, MEMORY_BASIC_INFORMATION, MapViewOfFileEx, PAGE_READWRITE,
    VirtualQuery,
};

/// The run of pages with equal attributes that starts at the page of `address`, and those attributes.
/// `None` beyond the last address.
pub fn region_at(address: u64) -> Option<(Range<u64>, MEMORY_BASIC_INFORMATION)> {
    let mut info = MEMORY_BASIC_INFORMATION::default();
    // SAFETY: the address is not followed, and the result has that size.
    let is_known = unsafe { VirtualQuery(address as _, &mut info, size_of_val(&info)) } != 0;
    is_known.then_some((info.BaseAddress as u64..info.BaseAddress as u64 + info.RegionSize as u64, info))
}

/// Whether there is memory behind all of the range.
pub fn is_mapped(mut range: Range<u64>) -> bool {
    while !range.is_empty() {
        let Some((pages, _)) = region_at(range.start).filter(|(_, info)| info.State == MEM_COMMIT) else {
            return false;
        };
        range.start = pages.end;
    }
    true
}

/// Memory that can be mapped more than once. Its mappings outlive this value.
pub struct Section(OwnedHandle);

impl Section {
    /// The first `bytes` of a file, or else new memory that holds zeros.
    pub fn new(file: Option<&File>, bytes: u64) -> io::Result<Self> {
        let file = file.map_or(INVALID_HANDLE_VALUE, File::as_raw_handle);
        // SAFETY: the file is open, and the handle that comes back is new.
        unsafe {
            let handle = CreateFileMappingW(file, null(), PAGE_READWRITE, (bytes >> 32) as u32, bytes as u32, null());
            if handle.is_null() {
                Err(io::Error::last_os_error())
            } else {
                Ok(Self(OwnedHandle::from_raw_handle(handle)))
            }
        }
    }

    /// Maps a part for reading and writing: at `address`, which must be free, or else anywhere.
    pub fn map(&self, part: Range<u64>, address: Option<u64>) -> io::Result<u64> {
        let offset_high = (part.start >> 32) as u32;
        let offset_low = part.start as u32;
        let bytes = (part.end - part.start) as usize;
        let section = self.0.as_raw_handle();
        let address = address.unwrap_or(0);
        // SAFETY: the call replaces no mapping.
        let start =
            unsafe { MapViewOfFileEx(section, FILE_MAP_WRITE, offset_high, offset_low, bytes, address as _) }.Value;
        if start.is_null() { Err(io::Error::last_os_error()) } else { Ok(start as u64) }
    }
}
