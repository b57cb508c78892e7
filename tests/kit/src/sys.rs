//! The kit's calls to the operating system.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{io, mem};

/// Makes `link` a symbolic link to `target`, unless someone else already has.
pub fn ensure_link(target: &Path, link: &Path) -> io::Result<()> {
    match std::os::unix::fs::symlink(target, link) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        other => other,
    }
}

/// A child that leads a process group of its own. Its id stays reserved until [`Self::reap`], so [`Self::kill`]
/// can never reach an unrelated process.
pub struct ProcessGroup(libc::pid_t);

impl ProcessGroup {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        Ok(Self(command.process_group(0).spawn()?.id() as libc::pid_t))
    }

    pub fn kill(&self) {
        // SAFETY: no memory is involved, and the group is ours.
        unsafe { libc::killpg(self.0, libc::SIGKILL) };
    }

    pub fn wait_for_leader(&self) {
        // SAFETY: all zeros is a valid `siginfo_t`.
        let mut info = unsafe { mem::zeroed() };
        // SAFETY: `info` is writable.
        retry(|| unsafe { libc::waitid(libc::P_PID, self.0 as libc::id_t, &mut info, libc::WEXITED | libc::WNOWAIT) });
    }

    /// The leader's exit status and its peak resident memory in bytes.
    pub fn reap(self) -> (ExitStatus, u64) {
        let mut status = 0;
        // SAFETY: all zeros is a valid `rusage`.
        let mut usage: libc::rusage = unsafe { mem::zeroed() };
        // SAFETY: both results are writable.
        retry(|| unsafe { libc::wait4(self.0, &mut status, 0, &mut usage) });
        (ExitStatus::from_raw(status), usage.ru_maxrss as u64 * 1024)
    }
}

fn retry(mut call: impl FnMut() -> libc::c_int) {
    while call() == -1 {
        let error = io::Error::last_os_error();
        assert_eq!(error.kind(), io::ErrorKind::Interrupted, "cannot wait for a child: {error}");
    }
}
