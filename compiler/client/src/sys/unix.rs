//! Files and child processes, on Linux.

use std::ffi::{CString, OsStr};
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

/// The library or executable that this code was loaded from. The loader's own name for it may be relative to a working
/// directory that the program has since left.
pub fn own_file() -> Option<PathBuf> {
    let here = own_file as *const () as usize;
    let maps = fs::read("/proc/self/maps").ok()?;
    let mut mappings = maps.split(|&byte| byte == b'\n').filter_map(parse_file_mapping);
    let (_, path) = mappings.find(|(addresses, _)| addresses.contains(&here))?;
    Some(path.to_owned())
}

/// Reads `start-end permissions offset device inode /path`, a line of `/proc/self/maps`.
fn parse_file_mapping(line: &[u8]) -> Option<(Range<usize>, &Path)> {
    let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
    let (start, end) = str::from_utf8(fields).ok()?.split(' ').next()?.split_once('-')?;
    let addresses = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
    Some((addresses, Path::new(OsStr::from_bytes(path))))
}

/// The folder in which this user's programs keep caches.
pub fn user_cache_dir() -> Option<PathBuf> {
    let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    configured.or_else(|| Some(std::env::home_dir().filter(|home| home.is_absolute())?.join(".cache")))
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Gives `path` the content of `bytes` in one step, and leaves nothing behind if the process is killed meanwhile. Not
/// every file system can do this.
pub fn write_via_unnamed_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    let mut file = File::options().write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(dir)?;
    file.write_all(bytes)?;
    let from = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let to = CString::new(path.as_os_str().as_bytes())?;
    // A link cannot replace a file. One that is there was unusable, or it would not be written again.
    let _ = fs::remove_file(path);
    // SAFETY: `from` and `to` are NUL-terminated, and outlive the call.
    let status =
        unsafe { libc::linkat(libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr(), libc::AT_SYMLINK_FOLLOW) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Whether only this user, or root, can have written the file.
pub fn is_trusted(file: &Metadata) -> bool {
    const ROOT: libc::uid_t = 0;
    // SAFETY: `geteuid` has no preconditions.
    let user = unsafe { libc::geteuid() };
    let is_writable_by_others = file.mode() & (libc::S_IWGRP | libc::S_IWOTH) != 0;
    [user, ROOT].contains(&file.uid()) && !is_writable_by_others
}

/// Ends the process without running destructors under the feet of its other threads.
pub fn exit_now() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}

/// Our end of a child's standard input and output. It is a socket because a write to a broken pipe would raise
/// `SIGPIPE` in the host.
///
/// A host may close every descriptor and use the numbers again, so each use first checks that this one is still ours.
pub struct Channel {
    stream: ManuallyDrop<UnixStream>,
    identity: Option<FileIdentity>,
}

#[derive(PartialEq)]
struct FileIdentity {
    device: u64,
    inode: u64,
}

/// What the descriptor refers to now, if it is open.
fn identity(stream: &UnixStream) -> Option<FileIdentity> {
    // SAFETY: `stat` holds only integers, so all zeros is a valid one.
    let mut status: libc::stat = unsafe { std::mem::zeroed() };
    // SAFETY: `fstat` writes only to `status`, and fails harmlessly on a descriptor that is closed.
    let is_open = unsafe { libc::fstat(stream.as_raw_fd(), &mut status) } == 0;
    is_open.then_some(FileIdentity { device: status.st_dev, inode: status.st_ino })
}

/// Starts `command` without the host's preloaded libraries. The channel's calls give `WouldBlock` after `timeout`.
pub fn spawn(mut command: Command, timeout: Duration) -> io::Result<(Child, Channel)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(timeout))?;
    ours.set_write_timeout(Some(timeout))?;
    command.env_remove("LD_PRELOAD").env_remove("LD_AUDIT");
    let child = command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).spawn()?;
    Ok((child, Channel { identity: identity(&ours), stream: ManuallyDrop::new(ours) }))
}

impl Drop for Channel {
    fn drop(&mut self) {
        if !self.was_closed_by_host() {
            // SAFETY: this is the only place that drops the stream, and `self` is not used after `drop`.
            unsafe { ManuallyDrop::drop(&mut self.stream) };
        }
    }
}

impl Channel {
    pub fn was_closed_by_host(&self) -> bool {
        identity(&self.stream) != self.identity
    }

    fn stream(&self) -> io::Result<&UnixStream> {
        if self.was_closed_by_host() { Err(io::ErrorKind::NotConnected.into()) } else { Ok(&self.stream) }
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // SAFETY: `send` reads `bytes.len()` bytes from `bytes`, and touches no other memory.
        let sent =
            unsafe { libc::send(self.stream()?.as_raw_fd(), bytes.as_ptr().cast(), bytes.len(), libc::MSG_NOSIGNAL) };
        usize::try_from(sent).map_err(|_| io::Error::last_os_error())
    }

    pub fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream()?.read(buffer)
    }

    /// Whether the child still holds its end.
    pub fn is_open(&self) -> bool {
        // With no events asked for, `poll` reports only a hang-up or an error.
        let mut entry = libc::pollfd { fd: self.stream.as_raw_fd(), events: 0, revents: 0 };
        // SAFETY: `poll` is given one entry, and `entry` is valid for writes.
        unsafe { libc::poll(&mut entry, 1, 0) == 0 }
    }
}
