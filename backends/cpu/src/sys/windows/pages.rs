//! Address space and the pages in it, on Windows.
//!
//! Pages that can be used count against the system's limit from the start, but take no memory until they are touched.
//!
//! Windows cannot put one mapping in the place of another, nor free part of one. So a reservation is freed whole and
//! what should remain is reserved again. That is safe in [`AREA`], where nobody else allocates.

use std::io;
use std::ops::Range;

use parking_lot::Mutex;
pub use understudy_windows::is_mapped;
use understudy_windows::region_at;
use windows_sys::Win32::System::Diagnostics::Debug::FlushInstructionCache;
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_FREE, MEM_MAPPED, MEM_RELEASE, MEM_RESERVE, MEM_RESET, MEMORY_MAPPED_VIEW_ADDRESS,
    PAGE_EXECUTE_READ, PAGE_NOACCESS, PAGE_READONLY, PAGE_READWRITE, UnmapViewOfFile, VirtualAlloc, VirtualFree,
    VirtualProtect, VirtualUnlock,
};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use crate::sys::pages::{PageSize, Protection};

/// Every mapping starts at a multiple of this.
const GRANULE: u64 = 64 << 10;
/// Where the device's addresses go. The system allocates from the two ends of the address space.
const AREA: Range<u64> = 0x2000_0000_0000..0x5000_0000_0000;

/// Held while a reservation is taken apart.
static REARRANGING: Mutex<()> = Mutex::new(());

impl Protection {
    fn bits(self) -> u32 {
        match self {
            Self::None => PAGE_NOACCESS,
            Self::Read => PAGE_READONLY,
            Self::ReadWrite => PAGE_READWRITE,
            Self::ReadExecute => PAGE_EXECUTE_READ,
        }
    }
}

pub fn size() -> u64 {
    4096
}

fn length(range: &Range<u64>) -> usize {
    (range.end - range.start) as usize
}

/// Address 0 leaves the place to the system.
fn allocate(address: u64, bytes: u64, protection: Protection) -> io::Result<u64> {
    let kind = if protection == Protection::None { MEM_RESERVE } else { MEM_RESERVE | MEM_COMMIT };
    // SAFETY: reserving fails where anything is mapped.
    let start = unsafe { VirtualAlloc(address as _, bytes as usize, kind, protection.bits()) };
    if start.is_null() { Err(io::ErrorKind::OutOfMemory.into()) } else { Ok(start as u64) }
}

/// Maps zeroed pages. The address is a multiple of `alignment`, which is at most 64 KiB.
pub fn map(bytes: u64, alignment: u64, protection: Protection) -> io::Result<u64> {
    assert!(alignment <= GRANULE);
    allocate(0, bytes, protection)
}

/// Never: each change to a part of so large a reservation would free all of it for a moment.
pub fn reserve_vast(_bytes: u64, _alignment: u64) -> Option<u64> {
    None
}

/// The start of a range in which nothing is mapped now. It reserves nothing.
pub fn find_unused(bytes: u64, alignment: u64) -> Option<u64> {
    let mut from = AREA.start;
    loop {
        let start = from.checked_next_multiple_of(alignment)?;
        let end = start.checked_add(bytes).filter(|&end| end <= AREA.end)?;
        let (pages, info) = region_at(start)?;
        if info.State == MEM_FREE && end <= pages.end {
            return Some(start);
        }
        from = pages.end;
    }
}

/// Like [`map`], exactly at `address` if nothing is there.
pub fn map_at(address: u64, bytes: u64, protection: Protection) -> Option<u64> {
    let _lock = REARRANGING.lock();
    allocate(address, bytes, protection).ok()
}

/// Frees all that is in the range, and then has `fill` map something there.
///
/// # Safety
/// The range is ours, and its contents are not needed. Only reservations reach across its ends.
pub(super) unsafe fn refill<T>(range: Range<u64>, fill: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let _lock = REARRANGING.lock();
    let mut at = range.start;
    while let Some((pages, info)) = region_at(at).filter(|_| at < range.end) {
        at = pages.end;
        if info.State == MEM_FREE {
            continue;
        }
        let first = info.AllocationBase;
        while let Some((more, _)) = region_at(at).filter(|(_, info)| info.AllocationBase == first) {
            at = more.end;
        }
        // SAFETY: what is in the range is not needed, and what is outside holds nothing.
        let status = unsafe {
            match info.Type {
                MEM_MAPPED => UnmapViewOfFile(MEMORY_MAPPED_VIEW_ADDRESS { Value: first }),
                _ => VirtualFree(first, 0, MEM_RELEASE),
            }
        };
        if status == 0 {
            return Err(io::Error::last_os_error());
        }
        for rest in [first as u64..range.start, range.end..at].into_iter().filter(|rest| !rest.is_empty()) {
            allocate(rest.start, rest.end - rest.start, Protection::None)?;
        }
    }
    fill().inspect_err(|_| _ = allocate(range.start, range.end - range.start, Protection::None))
}

/// Puts zeroed private pages in place of whatever is mapped in the range.
///
/// # Safety
/// The range is ours, and its contents are not needed.
pub unsafe fn replace(range: Range<u64>, protection: Protection) -> io::Result<()> {
    // SAFETY: the range is ours and its contents are not needed, which is what `refill` asks.
    unsafe { refill(range.clone(), || allocate(range.start, range.end - range.start, protection).map(drop)) }
}

/// # Safety
/// The range is ours and nothing uses it again.
pub unsafe fn unmap(range: Range<u64>) {
    // SAFETY: the range is ours, and nothing uses it again. Failure only leaks the range.
    let _ = unsafe { refill(range, || Ok(())) };
}

/// # Safety
/// The range is ours, and no Rust reference points into it.
pub unsafe fn protect(range: Range<u64>, protection: Protection) -> io::Result<()> {
    // SAFETY: the range is ours, and no reference can be used to reach it against its new protection.
    let change = || unsafe { VirtualProtect(range.start as _, length(&range), protection.bits(), &mut 0) };
    if range.is_empty() || change() != 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Has the processor fetch instructions that were written as data. An emulator of x86 must be told.
///
/// # Safety
/// The range is readable.
pub unsafe fn publish_code(range: Range<u64>) {
    // SAFETY: flushing changes no contents, and needs only that the range is readable.
    unsafe { FlushInstructionCache(GetCurrentProcess(), range.start as _, length(&range)) };
}

/// Gives the pages back to the system and keeps the addresses.
///
/// # Safety
/// The range is ours, and its contents are not needed.
pub unsafe fn discard(range: Range<u64>) {
    // SAFETY: the range is ours, and its contents are not needed. Unlocking pages that are not locked takes them from
    // the process.
    unsafe {
        VirtualAlloc(range.start as _, length(&range), MEM_RESET, PAGE_READWRITE);
        VirtualUnlock(range.start as _, length(&range));
    }
}

/// Windows gives huge pages only to privileged programs, and never to memory that is mapped already.
pub fn prefer(_: Range<u64>, _: PageSize) {}

/// Windows has no `fork`.
pub fn withhold_from_children(_: Range<u64>) {}
