//! Address space and the pages in it, on Linux.

use std::io;
use std::ops::Range;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE, c_int, c_void};

use crate::sys::pages::{PageSize, Protection};

const ANONYMOUS: c_int = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
const NO_FILE: c_int = -1;

impl Protection {
    pub(super) fn bits(self) -> c_int {
        match self {
            Self::None => libc::PROT_NONE,
            Self::Read => libc::PROT_READ,
            Self::ReadWrite => libc::PROT_READ | libc::PROT_WRITE,
            Self::ReadExecute => libc::PROT_READ | libc::PROT_EXEC,
        }
    }
}

pub fn size() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// # Safety
/// With `MAP_FIXED`, the range must be ours and unused.
pub(super) unsafe fn mmap(
    address: u64,
    bytes: u64,
    protection: Protection,
    flags: c_int,
    descriptor: c_int,
    offset: u64,
) -> io::Result<u64> {
    // SAFETY: only `MAP_FIXED` can replace a mapping, and then the range is ours and unused.
    let start = unsafe { libc::mmap(address as _, bytes as _, protection.bits(), flags, descriptor, offset as _) };
    if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(start as u64) }
}

/// Maps zeroed pages, which cost nothing until touched. The address is a multiple of `alignment`.
pub fn map(bytes: u64, alignment: u64, protection: Protection) -> io::Result<u64> {
    let padded = bytes.checked_add(alignment.saturating_sub(size())).ok_or(io::ErrorKind::OutOfMemory)?;
    // SAFETY: the system picks a free range.
    let first = unsafe { mmap(0, padded, protection, ANONYMOUS, NO_FILE, 0) }?;
    let start = first.next_multiple_of(alignment);
    for excess in [first..start, start + bytes..first + padded].into_iter().filter(|range| !range.is_empty()) {
        // SAFETY: this is padding of the mapping just made.
        unsafe { unmap(excess) };
    }
    Ok(start)
}

/// Like [`map`], exactly at `address` if nothing is there.
pub fn map_at(address: u64, bytes: u64, protection: Protection) -> Option<u64> {
    // SAFETY: this flag never replaces a mapping.
    let start = unsafe { mmap(address, bytes, protection, ANONYMOUS | MAP_FIXED_NOREPLACE, NO_FILE, 0) }.ok()?;
    if start != address {
        // SAFETY: an old kernel took the address for a hint, and made this mapping elsewhere.
        unsafe { unmap(start..start + bytes) };
    }
    (start == address).then_some(start)
}

/// Reserves far more addresses than there is memory, unless they would cost something.
pub fn reserve_vast(bytes: u64, alignment: u64) -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for writing.
    let is_limited =
        unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) } == 0 && limit.rlim_cur != libc::RLIM_INFINITY;
    if is_limited || is_emulated() { None } else { map(bytes, alignment, Protection::None).ok() }
}

/// Whether this is qemu's emulation of a process, which keeps a record for each page that is reserved. It accepts advice
/// that Linux refuses.
fn is_emulated() -> bool {
    const NO_SUCH_ADVICE: c_int = -1;
    // SAFETY: the range is empty.
    unsafe { libc::madvise(std::ptr::null_mut(), 0, NO_SUCH_ADVICE) == 0 }
}

/// The start of a range in which nothing is mapped now. It reserves nothing.
pub fn find_unused(bytes: u64, alignment: u64) -> Option<u64> {
    let mappings = std::fs::read_to_string("/proc/self/maps").ok()?;
    let mut start = alignment;
    for mapping in mappings.lines().filter_map(range_of_mapping) {
        if mapping.start < start + bytes {
            start = start.max(mapping.end.checked_next_multiple_of(alignment)?);
        }
    }
    // Only trying shows where the process's addresses end.
    let last_page = map_at(start + bytes - size(), size(), Protection::None)?;
    // SAFETY: the page has just been mapped, and nothing uses it.
    unsafe { unmap(last_page..last_page + size()) };
    Some(start)
}

/// Reads the start of a line of `/proc/self/maps`.
fn range_of_mapping(line: &str) -> Option<Range<u64>> {
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
}

/// Puts zeroed private pages in place of whatever is mapped in the range.
///
/// # Safety
/// The range is ours, and its contents are not needed.
pub unsafe fn replace(range: Range<u64>, protection: Protection) -> io::Result<()> {
    // SAFETY: the range is ours and its contents are not needed, so `MAP_FIXED` replaces nothing that is in use.
    unsafe { mmap(range.start, range.end - range.start, protection, ANONYMOUS | MAP_FIXED, NO_FILE, 0) }.map(drop)
}

/// # Safety
/// The range is ours and nothing uses it again.
pub unsafe fn unmap(range: Range<u64>) {
    // SAFETY: the range is ours, and nothing uses it again. Failure, at the limit of mappings, only leaks it.
    unsafe { libc::munmap(range.start as *mut c_void, (range.end - range.start) as usize) };
}

/// # Safety
/// The range is ours, and no Rust reference points into it.
pub unsafe fn protect(range: Range<u64>, protection: Protection) -> io::Result<()> {
    // SAFETY: the range is ours, and no reference can be used to reach it against its new protection.
    let status = unsafe { libc::mprotect(range.start as _, (range.end - range.start) as usize, protection.bits()) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Has the processor fetch instructions that were written as data. x86 does so by itself.
///
/// # Safety
/// The range is readable.
pub unsafe fn publish_code(range: Range<u64>) {
    unsafe extern "C" {
        fn __clear_cache(start: u64, end: u64);
    }
    if cfg!(target_arch = "aarch64") {
        // SAFETY: cache maintenance changes no contents, and needs only that the range is readable.
        unsafe { __clear_cache(range.start, range.end) };
    }
}

/// Gives the pages back to the system and keeps the addresses.
///
/// # Safety
/// The range is ours, and its contents are not needed.
pub unsafe fn discard(range: Range<u64>) {
    // SAFETY: the range is ours, and its contents are not needed.
    unsafe { libc::madvise(range.start as _, (range.end - range.start) as usize, libc::MADV_DONTNEED) };
}

pub fn is_mapped(range: Range<u64>) -> bool {
    // SAFETY: this form of the call does nothing but check the range.
    unsafe { libc::msync(range.start as _, (range.end - range.start) as usize, libc::MS_ASYNC) == 0 }
}

/// Says which pages should back the range from now on. The system may ignore it.
pub fn prefer(range: Range<u64>, size: PageSize) {
    let advice = match size {
        PageSize::Small => libc::MADV_NOHUGEPAGE,
        PageSize::Huge => libc::MADV_HUGEPAGE,
    };
    // SAFETY: this advice changes no contents.
    unsafe { libc::madvise(range.start as _, (range.end - range.start) as usize, advice) };
}

/// Leaves the range out of any child that the process forks.
pub fn withhold_from_children(range: Range<u64>) {
    // SAFETY: this advice changes nothing in this process.
    unsafe { libc::madvise(range.start as _, (range.end - range.start) as usize, libc::MADV_DONTFORK) };
}

/// How many bytes of the range are in memory.
#[cfg(test)]
pub fn resident(range: Range<u64>) -> u64 {
    let mut pages = vec![0u8; ((range.end - range.start) / size()) as usize];
    // SAFETY: `pages` has one byte for each page of the range.
    let status = unsafe { libc::mincore(range.start as _, (range.end - range.start) as usize, pages.as_mut_ptr()) };
    assert_eq!(status, 0);
    pages.iter().filter(|page| *page & 1 == 1).count() as u64 * size()
}

/// Whether huge pages have been asked for at `address`, on a system that has them.
#[cfg(test)]
pub fn prefers_huge(address: u64) -> bool {
    let holds = |line: &str| range_of_mapping(line).map(|range| range.contains(&address));
    let mappings = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let mut lines = mappings.lines().skip_while(|line| holds(line) != Some(true));
    lines.find(|line| line.starts_with("VmFlags:")).unwrap().contains(" hg")
}
