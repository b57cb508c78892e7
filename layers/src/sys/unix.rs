//! What the layers need from Linux.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;

use super::Lock;
use crate::per_process::generation;

/// No page is larger.
const LARGE_PAGE: u64 = 64 << 10;

/// Has [`crate::process_ends`] run after every exit handler, as the loader does with this section.
pub fn watch_end() {
    #[used]
    #[unsafe(link_section = ".fini_array")]
    static LAST: extern "C" fn() = crate::process_ends;
}

pub fn in_forked_child(handler: extern "C" fn()) {
    // SAFETY: it is a plain function in a library that is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(handler)) };
}

/// Handlers run in the reverse of the order in which they were given.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: as above.
    unsafe { libc::atexit(handler) };
}

/// Nanoseconds on a clock that all processes share.
#[inline]
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the result is a local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn thread_id() -> u32 {
    thread_local!(static KNOWN: Cell<(u32, u32)> = const { Cell::new((0, 0)) });
    KNOWN.with(|known| {
        if known.get().0 != generation() {
            // SAFETY: the call has no arguments and cannot fail.
            known.set((generation(), unsafe { libc::syscall(libc::SYS_gettid) } as u32));
        }
        known.get().1
    })
}

pub fn thread_name() -> String {
    String::from_utf8_lossy(&fs::read("/proc/thread-self/comm").unwrap_or_default()).trim_end().to_owned()
}

/// Standard error, without the lock that Rust puts round it, which a forked child might find held.
pub fn standard_error() -> &'static File {
    // SAFETY: the file is never dropped, so the descriptor is only borrowed.
    Box::leak(Box::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) }))
}

/// A copy of memory that may not be there.
pub fn read_carefully(address: *const u8, bytes: usize) -> Option<Vec<u8>> {
    let mut copy = vec![0u8; bytes];
    let to = libc::iovec { iov_base: copy.as_mut_ptr().cast(), iov_len: bytes };
    let from = libc::iovec { iov_base: address.cast_mut().cast(), iov_len: bytes };
    // SAFETY: the kernel checks the source, and the copy has room.
    (unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) } == bytes as isize).then_some(copy)
}

/// Sets this process's lock on one byte of a file. It fails only if another process is in the way: a file system that
/// has no locks is used without them.
pub fn lock_byte(file: &File, byte: u64, lock: Lock) -> bool {
    let (kind, command) = match lock {
        Lock::Shared => (libc::F_RDLCK, libc::F_SETLKW),
        Lock::Exclusive => (libc::F_WRLCK, libc::F_SETLKW),
        Lock::IfFree => (libc::F_WRLCK, libc::F_SETLK),
        Lock::None => (libc::F_UNLCK, libc::F_SETLK),
    };
    let range =
        libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: byte as _, l_len: 1, l_pid: 0 };
    // SAFETY: the descriptor is open, and the range is a local.
    while unsafe { libc::fcntl(file.as_raw_fd(), command, &range) } != 0 {
        match io::Error::last_os_error().raw_os_error() {
            Some(libc::EINTR) => {}
            code => return !matches!(code, Some(libc::EAGAIN | libc::EACCES)),
        }
    }
    true
}

pub fn read_at(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start).map(|()| bytes)
}

pub fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

/// Part of a file as memory. What is written to it is in the file, however the process then ends.
pub struct Window {
    memory: *mut u8,
    range: Range<u64>,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for Window {}

impl Window {
    /// The file must reach to the end of `range`.
    pub fn new(file: &File, range: Range<u64>) -> Option<Self> {
        let range = range.start / LARGE_PAGE * LARGE_PAGE..range.end;
        let (bytes, access) = ((range.end - range.start) as usize, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the mapping is new. Filling its page tables at once is cheaper than a fault for each page.
        unsafe {
            let memory =
                libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), range.start as _);
            (memory != libc::MAP_FAILED).then(|| {
                libc::madvise(memory, bytes, libc::MADV_POPULATE_WRITE);
                Self { memory: memory.cast(), range }
            })
        }
    }

    /// Writes at an offset in the file, if the window covers that place.
    #[inline]
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> bool {
        let is_covered = self.range.start <= offset && offset + bytes.len() as u64 <= self.range.end;
        if is_covered {
            // SAFETY: the place is inside the mapping.
            unsafe { self.memory.add((offset - self.range.start) as usize).copy_from(bytes.as_ptr(), bytes.len()) };
        }
        is_covered
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: the mapping is this window's own.
        unsafe { libc::munmap(self.memory.cast(), (self.range.end - self.range.start) as usize) };
    }
}
