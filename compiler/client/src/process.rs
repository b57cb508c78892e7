//! Runs one compiler process and sees it to its end.

use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use understudy_options::message::{Escaped, say_on_terminal};

use crate::error::CompileError;
use crate::protocol::{self, SUBCOMMAND};
use crate::sys::{self, Channel};

/// Far beyond the largest real kernel; it is here so that a stuck compiler cannot hang a CI job.
pub const TIME_LIMIT: Duration = Duration::from_secs(600);
/// A compile that takes this long starts to look like a hang, so the user is told of it.
const ANNOUNCE_AFTER: Duration = Duration::from_secs(2);
/// How often a silent compiler's time is checked.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Has the executable at `path` answer `request` within `limit`. `label` names the kernel to the user.
pub fn compile(path: &Path, request: &[u8], label: &str, limit: Duration) -> Result<Vec<u8>, CompileError> {
    let mut command = Command::new(path);
    command.arg(SUBCOMMAND);
    let (mut child, channel) = sys::spawn(command, POLL_INTERVAL)
        .map_err(|error| CompileError::NotStarted { path: path.to_owned(), cause: error.to_string() })?;

    let started = Instant::now();
    let mut timed = TimedChannel { channel, started, limit, unannounced: Some(label) };
    let answer = protocol::write_request(&mut timed, request).and_then(|()| protocol::read_answer(&mut timed));
    let may_never_exit =
        answer.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::InvalidData));
    // Only a process that is known to be alive is signalled: the host may have reaped a dead one and freed its number.
    if may_never_exit && timed.channel.is_open() {
        let _ = child.kill();
    }
    let was_closed_by_host = timed.channel.was_closed_by_host();
    // Closing the channel tells the compiler to exit.
    drop(timed);
    let status = child.wait();
    let time_left = limit.saturating_sub(started.elapsed());
    match answer {
        // That is no fault of the compiler's, so try again.
        Err(_) if was_closed_by_host && !time_left.is_zero() => compile(path, request, label, time_left),
        Ok(answer) => answer.map_err(CompileError::Refused),
        Err(error) if error.kind() == ErrorKind::TimedOut => Err(CompileError::TimedOut(limit.as_secs())),
        Err(error) => Err(CompileError::NoAnswer(status.map_or(error.to_string(), |status| status.to_string()))),
    }
}

/// A channel whose reads and writes block until the time limit.
struct TimedChannel<'a> {
    channel: Channel,
    started: Instant,
    limit: Duration,
    /// The kernel's name, until the user has been told that it is slow.
    unannounced: Option<&'a str>,
}

impl TimedChannel<'_> {
    /// Repeats `attempt` while it would block, and checks the clock in between.
    fn retry(&mut self, mut attempt: impl FnMut(&mut Channel) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            match attempt(&mut self.channel) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return result,
            }
            let elapsed = self.started.elapsed();
            if elapsed >= self.limit {
                return Err(ErrorKind::TimedOut.into());
            }
            if elapsed >= ANNOUNCE_AFTER
                && let Some(label) = self.unannounced.take()
            {
                say_on_terminal(format_args!("compiling kernel `{}`; later runs will find it cached", Escaped(label)));
            }
        }
    }
}

impl Read for TimedChannel<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(|channel| channel.receive(buffer))
    }
}

impl Write for TimedChannel<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(|channel| channel.send(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
