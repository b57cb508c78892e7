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

use super::LockMode;

/// Has `handler` run after every exit handler that is given later.
pub fn after_exit_handlers(handler: extern "C" fn()) {
    at_exit(handler);
}

/// Windows has no `fork`.
pub fn count_forks() {}

#[inline]
pub fn fork_generation() -> u32 {
    1
}

/// Nanoseconds on a clock that all processes share.
#[inline]
pub fn now() -> u64 {
    let mut ticks = 0;
    let mut per_second = 1;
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
    let mut text = null_mut();
    let mut name = Vec::new();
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

/// Copies memory by a system call, which fails where a load would crash.
pub fn try_read(address: *const u8, bytes: usize) -> Option<Vec<u8>> {
    let mut copy = vec![0u8; bytes];
    // SAFETY: the system checks the source, and the copy has room.
    let status =
        unsafe { ReadProcessMemory(GetCurrentProcess(), address.cast(), copy.as_mut_ptr().cast(), bytes, null_mut()) };
    (status != 0).then_some(copy)
}

/// Sets this file's lock on one byte. It fails only if another process is in the way. A lock keeps others from writing
/// its bytes, so the one that is locked lies far beyond the file's end.
pub fn lock_byte(file: &File, byte: u64, mode: LockMode) -> bool {
    const BEYOND_ANY_FILE: u32 = 1 << 30;
    let handle = file.as_raw_handle();
    let mut position = OVERLAPPED::default();
    position.Anonymous.Anonymous.OffsetHigh = BEYOND_ANY_FILE;
    position.Anonymous.Anonymous.Offset = byte as u32;
    // SAFETY: the handle is open, and the calls are over when they return.
    unsafe {
        let flags = match mode {
            LockMode::Shared => 0,
            LockMode::Exclusive => LOCKFILE_EXCLUSIVE_LOCK,
            LockMode::TryExclusive => LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY,
            LockMode::Unlocked => return UnlockFileEx(handle, 0, 1, 0, &mut position) != 0,
        };
        LockFileEx(handle, flags, 0, 1, 0, &mut position) != 0 || GetLastError() != ERROR_LOCK_VIOLATION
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

/// Windows lets nobody shorten a mapped file, so the trace is never mapped and each record costs a system call.
pub enum FileMapping {}

impl FileMapping {
    pub fn new(_: &File, _: Range<u64>) -> Option<Self> {
        None
    }

    pub fn write(&mut self, _: u64, _: &[u8]) -> bool {
        match *self {}
    }
}
