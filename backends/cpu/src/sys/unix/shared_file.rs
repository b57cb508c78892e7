//! Memory that can be mapped twice, here or in another process: a sparse file that lives in memory and has no name, so
//! that nothing is left behind however its users end.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};

use understudy_backend::SharedHandle;

use super::pages;
use crate::sys::Locator;
use crate::sys::pages::Protection;

pub struct SharedFile(File);

impl SharedFile {
    /// Whether only the parts that are used cost anything.
    pub const IS_SPARSE: bool = true;
    /// Whether other processes can get at it.
    pub const IS_EXPORTABLE: bool = true;

    pub fn new(bytes: u64) -> io::Result<Self> {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is valid for writing.
        if unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) } == 0 && limit.rlim_cur < bytes {
            // Trying would raise a signal that kills the program.
            return Err(io::Error::other("the limit on file size (ulimit -f) is too low for shared memory"));
        }
        // SAFETY: the name is a C string.
        let file = Self::adopt(unsafe { libc::memfd_create(c"understudy".as_ptr(), libc::MFD_CLOEXEC) })?;
        file.0.set_len(bytes)?;
        Ok(file)
    }

    /// Takes a descriptor that a system call has just made, or else that call's error.
    fn adopt(descriptor: libc::c_int) -> io::Result<Self> {
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so it has no other owner.
        Ok(Self(unsafe { File::from_raw_fd(descriptor) }))
    }

    /// Opens a copy of the program's descriptor.
    pub fn from_handle(handle: SharedHandle) -> io::Result<Self> {
        let descriptor = libc::c_int::try_from(handle.0).map_err(|_| io::ErrorKind::InvalidInput)?;
        // SAFETY: both calls only inspect or copy the descriptor, and fail if it is not open.
        unsafe {
            // Only files in memory have seals.
            if libc::fcntl(descriptor, libc::F_GET_SEALS) < 0 {
                return Err(io::Error::other("the descriptor is not one of exported memory"));
            }
            Self::adopt(libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0))
        }
    }

    /// A new descriptor for the program, which its children inherit.
    pub fn to_handle(&self) -> io::Result<SharedHandle> {
        // SAFETY: the descriptor is open.
        Ok(SharedHandle(Self::adopt(unsafe { libc::dup(self.0.as_raw_fd()) })?.0.into_raw_fd() as isize))
    }

    pub fn locator(&self) -> io::Result<Locator> {
        Ok(Locator {
            process: std::process::id().into(),
            descriptor: self.0.as_raw_fd() as u64,
            inode: self.0.metadata()?.ino(),
        })
    }

    pub fn locate(Locator { process, descriptor, inode }: Locator) -> io::Result<Self> {
        let path = format!("/proc/{process}/fd/{descriptor}");
        // The numbers may since have been given to something else, which must not even be opened.
        let is_ours = std::fs::read_link(&path)?.to_string_lossy().starts_with("/memfd:understudy");
        if !is_ours || std::fs::metadata(&path)?.ino() != inode {
            return Err(io::Error::other("the process that exported it has ended"));
        }
        File::options().read(true).write(true).open(path).map(Self)
    }

    pub fn bytes(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, offset)
    }

    /// Copies a part of the file to the start of another, which is zeros. Holes stay holes.
    pub fn copy_part_to(&self, part: Range<u64>, target: &SharedFile) -> io::Result<()> {
        let seek = |from: u64, whence| {
            // SAFETY: the descriptor is open, and nothing relies on its position.
            let found = unsafe { libc::lseek(self.0.as_raw_fd(), from as _, whence) };
            match u64::try_from(found).map_err(|_| io::Error::last_os_error()) {
                Err(error) if error.raw_os_error() == Some(libc::ENXIO) => Ok(part.end),
                found => found.map(|found| found.min(part.end)),
            }
        };
        let mut buffer = vec![0; 1 << 20];
        let mut at = seek(part.start, libc::SEEK_DATA)?;
        while at < part.end {
            let end = seek(at, libc::SEEK_HOLE)?;
            while at < end {
                let length = buffer.len().min((end - at) as usize);
                self.0.read_exact_at(&mut buffer[..length], at)?;
                target.write(at - part.start, &buffer[..length])?;
                at += length as u64;
            }
            at = seek(end, libc::SEEK_DATA)?;
        }
        Ok(())
    }

    /// Maps the file from `offset` in place of the range.
    ///
    /// # Safety
    /// The range is ours, and its contents are not needed.
    pub unsafe fn map_over(&self, range: Range<u64>, offset: u64, protection: Protection) -> io::Result<()> {
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: the range is ours and its contents are not needed, so `MAP_FIXED` replaces nothing that is in use.
        unsafe { pages::mmap(range.start, range.end - range.start, protection, flags, self.0.as_raw_fd(), offset) }
            .map(drop)
    }

    /// Gives a part of the file back to the system. It reads as zeros afterwards.
    pub fn discard(&self, part: Range<u64>) {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        // SAFETY: the descriptor is open, and no Rust reference points into its mappings.
        unsafe { libc::fallocate(self.0.as_raw_fd(), mode, part.start as _, (part.end - part.start) as _) };
    }
}
