//! Files and child processes, on Windows.

use std::collections::VecDeque;
use std::fs::{self, Metadata};
use std::io::{self, Read, Write};
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use understudy_windows::Module;
use windows_sys::Win32::System::Threading::{DETACHED_PROCESS, GetCurrentProcess, TerminateProcess};

/// The library or executable that this code was loaded from.
pub fn own_file() -> Option<PathBuf> {
    Module::own().map(|module| module.file())
}

/// The folder in which this user's programs keep caches.
pub fn user_cache_dir() -> Option<PathBuf> {
    std::env::var_os("LOCALAPPDATA").map(PathBuf::from).filter(|dir| dir.is_absolute())
}

/// A folder inherits who may use it, and those of a user's profile are private.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

/// Every file has a name on Windows, so the caller must write a temporary file and rename it.
pub fn write_via_unnamed_file(_: &Path, _: &[u8]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Who may write a file is left to its folder, as for a DLL.
pub fn is_trusted(file: &Metadata) -> bool {
    file.is_file()
}

/// Ends the process without running destructors under the feet of its other threads.
pub fn exit_now() -> ! {
    // SAFETY: the pseudo-handle of the current process is always valid, and neither call takes a pointer.
    unsafe { TerminateProcess(GetCurrentProcess(), 0) };
    std::process::abort()
}

/// Our end of a child's standard input and output. A pipe cannot give up waiting, so each has a thread that waits on it.
pub struct Channel {
    outgoing: Sender<Vec<u8>>,
    incoming: Receiver<Vec<u8>>,
    unread: VecDeque<u8>,
    reader: JoinHandle<()>,
    timeout: Duration,
}

/// Starts `command` without a window. The channel's calls give `WouldBlock` after `timeout`.
pub fn spawn(mut command: Command, timeout: Duration) -> io::Result<(Child, Channel)> {
    let (their_input, mut input) = io::pipe()?;
    let (mut output, their_output) = io::pipe()?;
    let (outgoing, to_write) = mpsc::channel::<Vec<u8>>();
    let (has_read, incoming) = mpsc::channel();
    thread::Builder::new().spawn(move || to_write.iter().try_for_each(|bytes| input.write_all(&bytes)))?;
    let reader = thread::Builder::new().spawn(move || {
        let mut buffer = [0; 1 << 14];
        while let Ok(length @ 1..) = output.read(&mut buffer) {
            if has_read.send(buffer[..length].to_vec()).is_err() {
                break;
            }
        }
    })?;
    command.stdin(their_input).stdout(their_output).creation_flags(DETACHED_PROCESS);
    Ok((command.spawn()?, Channel { outgoing, incoming, unread: VecDeque::new(), reader, timeout }))
}

impl Channel {
    /// A host cannot close handles that it does not know of.
    pub fn was_closed_by_host(&self) -> bool {
        false
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outgoing.send(bytes.to_vec()).map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    pub fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() {
            match self.incoming.recv_timeout(self.timeout) {
                Err(RecvTimeoutError::Timeout) => return Err(io::ErrorKind::WouldBlock.into()),
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
                Ok(bytes) => self.unread = bytes.into(),
            }
        }
        self.unread.read(buffer)
    }

    /// Whether the child still holds its end.
    pub fn is_open(&self) -> bool {
        !self.reader.is_finished()
    }
}
