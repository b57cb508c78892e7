//! What the layers need from Linux.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use super::LockMode;

/// No page is larger.
const LARGE_PAGE: u64 = 64 << 10;

/// Has `handler` run after every exit handler, which is when the loader runs `.fini_array`. Only one can be given.
pub fn after_exit_handlers(handler: extern "C" fn()) {
    static HANDLER: OnceLock<extern "C" fn()> = OnceLock::new();

    extern "C" fn run_handler() {
        if let Some(handler) = HANDLER.get() {
            handler();
        }
    }

    #[used]
    #[unsafe(link_section = ".fini_array")]
    static DESTRUCTOR: extern "C" fn() = run_handler;

    HANDLER.get_or_init(|| handler);
}

/// Handlers run in the reverse of the order in which they were given.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function in a library that is never unloaded.
    unsafe { libc::atexit(handler) };
}

static FORK_GENERATION: AtomicU32 = AtomicU32::new(1);

/// From now on, [`fork_generation`] goes up in the child of each `fork`.
pub fn count_forks() {
    extern "C" fn in_child() {
        FORK_GENERATION.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: the handler is a plain function in a library that is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// Differs from that of every ancestor, and is never zero.
#[inline]
pub fn fork_generation() -> u32 {
    FORK_GENERATION.load(Ordering::Relaxed)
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
    #[derive(Clone, Copy)]
    struct CachedId {
        generation: u32,
        id: u32,
    }
    thread_local!(static CACHED: Cell<CachedId> = const { Cell::new(CachedId { generation: 0, id: 0 }) });

    let generation = fork_generation();
    CACHED.with(|cached| {
        if cached.get().generation != generation {
            // SAFETY: the call has no arguments and cannot fail.
            let id = unsafe { libc::syscall(libc::SYS_gettid) } as u32;
            cached.set(CachedId { generation, id });
        }
        cached.get().id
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

/// Copies memory by a system call, which fails where a load would crash.
pub fn try_read(address: *const u8, bytes: usize) -> Option<Vec<u8>> {
    let mut copy = vec![0u8; bytes];
    let to = libc::iovec { iov_base: copy.as_mut_ptr().cast(), iov_len: bytes };
    let from = libc::iovec { iov_base: address.cast_mut().cast(), iov_len: bytes };
    // SAFETY: the kernel checks the source, and the copy has room.
    (unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) } == bytes as isize).then_some(copy)
}

/// Sets this process's lock on one byte of a file. It fails only if another process is in the way: a file system that
/// has no locks is used without them.
pub fn lock_byte(file: &File, byte: u64, mode: LockMode) -> bool {
    let (kind, command) = match mode {
        LockMode::Shared => (libc::F_RDLCK, libc::F_SETLKW),
        LockMode::Exclusive => (libc::F_WRLCK, libc::F_SETLKW),
        LockMode::TryExclusive => (libc::F_WRLCK, libc::F_SETLK),
        LockMode::Unlocked => (libc::F_UNLCK, libc::F_SETLK),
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
pub struct FileMapping {
    memory: *mut u8,
    range: Range<u64>,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for FileMapping {}

impl FileMapping {
    /// The file must reach to the end of `range`.
    pub fn new(file: &File, range: Range<u64>) -> Option<Self> {
        let range = range.start / LARGE_PAGE * LARGE_PAGE..range.end;
        let bytes = (range.end - range.start) as usize;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the system chooses the address, so the mapping replaces none.
        let memory = unsafe {
            libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), range.start as _)
        };
        if memory == libc::MAP_FAILED {
            return None;
        }
        // SAFETY: the range is the new mapping. Filling its page tables at once is cheaper than a fault for each page.
        unsafe { libc::madvise(memory, bytes, libc::MADV_POPULATE_WRITE) };
        Some(Self { memory: memory.cast(), range })
    }

    /// Writes at an offset in the file, if the mapping covers that place.
    #[inline]
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> bool {
        let is_covered = self.range.start <= offset && offset + bytes.len() as u64 <= self.range.end;
        if is_covered {
            // SAFETY: `is_covered` says that the bytes lie inside the mapping.
            unsafe { self.memory.add((offset - self.range.start) as usize).copy_from(bytes.as_ptr(), bytes.len()) };
        }
        is_covered
    }
}

impl Drop for FileMapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and has lent out no pointer into it.
        unsafe { libc::munmap(self.memory.cast(), (self.range.end - self.range.start) as usize) };
    }
}
