//! What the layers need from Windows.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::ptr::null_mut;

pub use understudy_windows::at_exit;
use windows_sys::Win32::Foundation::{ERROR_LOCK_VIOLATION, GetLastError, LocalFree};
use windows_sys::Win32::Storage::FileSystem::{
    LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx, UnlockFileEx,
};
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::IO::OVERLAPPED;
use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThread, GetCurrentThreadId, GetThreadDescription,
};

use super::Lock;

/// Has [`crate::process_ends`] run after every exit handler that is given later.
pub fn watch_end() {
    at_exit(crate::process_ends);
}

/// Windows has no `fork`.
pub fn in_forked_child(_: extern "C" fn()) {}

/// Nanoseconds on a clock that all processes share.
#[inline]
pub fn now() -> u64 {
    let (mut ticks, mut per_second) = (0, 1);
    // SAFETY: the results are locals.
    unsafe {
        QueryPerformanceCounter(&mut ticks);
        QueryPerformanceFrequency(&mut per_second);
    }
    (ticks / per_second * 1_000_000_000 + ticks % per_second * 1_000_000_000 / per_second) as u64
}

pub fn thread_id() -> u32 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { GetCurrentThreadId() }
}

/// Few threads have a name of their own. The others take the program's, as on Linux.
pub fn thread_name() -> String {
    let (mut text, mut name) = (null_mut(), Vec::new());
    // SAFETY: on success the text ends with a NUL, and is ours to free.
    unsafe {
        if GetThreadDescription(GetCurrentThread(), &mut text) >= 0 {
            name.extend((0..).map(|index| *text.add(index)).take_while(|&unit| unit != 0));
            LocalFree(text.cast());
        }
    }
    if name.is_empty() { super::process_name() } else { String::from_utf16_lossy(&name) }
}

pub fn standard_error() -> &'static File {
    // SAFETY: the file is never dropped, so the handle is only borrowed.
    Box::leak(Box::new(unsafe { File::from_raw_handle(io::stderr().as_raw_handle()) }))
}

/// A copy of memory that may not be there.
pub fn read_carefully(address: *const u8, bytes: usize) -> Option<Vec<u8>> {
    let mut copy = vec![0u8; bytes];
    // SAFETY: the system checks the source, and the copy has room.
    let status =
        unsafe { ReadProcessMemory(GetCurrentProcess(), address.cast(), copy.as_mut_ptr().cast(), bytes, null_mut()) };
    (status != 0).then_some(copy)
}

/// Sets this file's lock on one byte. It fails only if another process is in the way. A lock keeps others from writing
/// its bytes, so the one that is locked lies far beyond the file's end.
pub fn lock_byte(file: &File, byte: u64, lock: Lock) -> bool {
    let (handle, mut place) = (file.as_raw_handle(), OVERLAPPED::default());
    (place.Anonymous.Anonymous.OffsetHigh, place.Anonymous.Anonymous.Offset) = (1 << 30, byte as u32);
    // SAFETY: the handle is open, and the calls are over when they return.
    unsafe {
        let flags = match lock {
            Lock::Shared => 0,
            Lock::Exclusive => LOCKFILE_EXCLUSIVE_LOCK,
            Lock::IfFree => LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY,
            Lock::None => return UnlockFileEx(handle, 0, 1, 0, &mut place) != 0,
        };
        LockFileEx(handle, flags, 0, 1, 0, &mut place) != 0 || GetLastError() != ERROR_LOCK_VIOLATION
    }
}

pub fn read_at(mut file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.seek(SeekFrom::Start(range.start))?;
    file.read_exact(&mut bytes).map(|()| bytes)
}

pub fn write_at(mut file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.write_all(bytes)
}

/// There is none, and so every record is a call of the system: nobody could shorten a file that is mapped.
pub enum Window {}

impl Window {
    pub fn new(_: &File, _: Range<u64>) -> Option<Self> {
        None
    }

    pub fn write(&mut self, _: u64, _: &[u8]) -> bool {
        match *self {}
    }
}
