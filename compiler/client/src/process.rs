//! Runs one compiler process and sees it to its end.

use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use understudy_options::message::{Escaped, say_on_terminal};

use crate::sys::{self, Channel};
use crate::{CompileError, SUBCOMMAND, protocol};

/// Far beyond the largest real kernel; it is here so that a stuck compiler cannot hang a CI job.
pub const TIME_LIMIT: Duration = Duration::from_secs(600);
/// From here on a first run starts to look like a hang.
const SLOW: Duration = Duration::from_secs(2);
/// How often a silent compiler's time is checked.
const TICK: Duration = Duration::from_millis(250);

pub fn compile(path: &Path, request: &[u8], label: &str, limit: Duration) -> Result<Vec<u8>, CompileError> {
    let mut command = Command::new(path);
    command.arg(SUBCOMMAND);
    let (mut child, channel) = sys::spawn(command, TICK)
        .map_err(|error| CompileError::NotStarted { path: path.to_owned(), cause: error.to_string() })?;

    let started = Instant::now();
    let mut watched = Watched { channel, started, limit, unannounced: Some(label) };
    let answer = protocol::write_request(&mut watched, request).and_then(|()| protocol::read_answer(&mut watched));
    // Only a process that is known to be alive is signalled: the host may have reaped a dead one and freed its number.
    if answer.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::InvalidData))
        && watched.channel.is_open()
    {
        let _ = child.kill();
    }
    let is_lost = watched.channel.is_lost();
    drop(watched);
    let status = child.wait();
    match answer {
        Err(_) if is_lost && started.elapsed() < limit => {
            compile(path, request, label, limit - started.elapsed().min(limit))
        }
        Ok(answer) => answer.map_err(CompileError::Refused),
        Err(error) if error.kind() == ErrorKind::TimedOut => Err(CompileError::TimedOut(limit.as_secs())),
        Err(error) => Err(CompileError::NoAnswer(status.map_or(error.to_string(), |status| status.to_string()))),
    }
}

/// The channel, with an eye on the clock.
struct Watched<'a> {
    channel: Channel,
    started: Instant,
    limit: Duration,
    /// The kernel's name, until the user has been told that it is slow.
    unannounced: Option<&'a str>,
}

impl Watched<'_> {
    fn patiently(&mut self, mut step: impl FnMut(&mut Channel) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            match step(&mut self.channel) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                outcome => return outcome,
            }
            let elapsed = self.started.elapsed();
            if elapsed >= self.limit {
                return Err(ErrorKind::TimedOut.into());
            }
            if let Some(label) = self.unannounced.take_if(|_| elapsed >= SLOW) {
                say_on_terminal(format_args!("compiling kernel `{}`; later runs will find it cached", Escaped(label)));
            }
        }
    }
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.patiently(|channel| channel.receive(buffer))
    }
}

impl Write for Watched<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.patiently(|channel| channel.send(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
