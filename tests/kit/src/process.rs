//! Runs a child process to its end, with a time limit, because in CI a hang is worse than a failure.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::process::{Command, ExitStatus};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::sys;

/// Generous, so that only a hang reaches it on a busy machine.
pub const TIME_LIMIT: Duration = Duration::from_secs(240);

/// How a child process ended.
pub struct ProcessOutput {
    /// The command line, for messages.
    pub command: String,
    pub status: ExitStatus,
    /// Whether it was killed at its time limit.
    pub timed_out: bool,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
    /// The largest resident set that it had, in bytes.
    pub peak_memory: u64,
}

impl ProcessOutput {
    /// Panics, showing the output, unless the process exited with 0.
    #[track_caller]
    pub fn expect_success(self) -> Self {
        assert!(self.status.success(), "{self}");
        self
    }
}

impl fmt::Display for ProcessOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = if self.timed_out { "ran out of time".to_owned() } else { format!("ended with {}", self.status) };
        write!(f, "{} {how}\n--- stdout\n{}--- stderr\n{}", self.command, self.stdout, self.stderr)
    }
}

/// Runs a [`Command`] and captures its output.
pub trait Run {
    /// Feeds `input` to the process and kills it, with its own children, after `limit`.
    fn run_with(&mut self, input: &[u8], limit: Duration) -> ProcessOutput;

    /// Runs with no input, for at most [`TIME_LIMIT`].
    fn run(&mut self) -> ProcessOutput {
        self.run_with(&[], TIME_LIMIT)
    }
}

impl Run for Command {
    fn run_with(&mut self, input: &[u8], limit: Duration) -> ProcessOutput {
        // Files, not pipes: they never fill up, and a surviving grandchild cannot hold them open against us.
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().expect("a temporary file"));
        stdin.write_all(input).and_then(|()| stdin.rewind()).expect("a temporary file is writable");
        let share = |file: &File| file.try_clone().expect("a free file descriptor");
        self.stdin(stdin).stdout(share(&stdout)).stderr(share(&stderr));

        let command = format!("{self:?}");
        let start = Instant::now();
        let group = sys::ProcessGroup::spawn(self).unwrap_or_else(|error| panic!("cannot start {command}: {error}"));
        // Dropping the sender tells the watchdog that the process has ended.
        let (ended, ending) = mpsc::channel::<()>();
        let (elapsed, timed_out) = thread::scope(|scope| {
            let group = &group;
            let watchdog = scope.spawn(move || {
                let timed_out = ending.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout);
                if timed_out {
                    group.kill();
                }
                timed_out
            });
            group.wait_for_leader();
            let elapsed = start.elapsed();
            drop(ended);
            (elapsed, watchdog.join().expect("the watchdog does not panic"))
        });
        let (status, peak_memory) = group.reap();
        ProcessOutput { command, status, timed_out, stdout: text(stdout), stderr: text(stderr), elapsed, peak_memory }
    }
}

fn text(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).expect("a temporary file is readable");
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_and_status_are_captured() {
        let outcome = Command::new("sh").args(["-c", "cat; echo err >&2; exit 3"]).run_with(b"in", TIME_LIMIT);
        assert_eq!((outcome.status.code(), &*outcome.stdout, &*outcome.stderr), (Some(3), "in", "err\n"));
        assert!(!outcome.timed_out && outcome.peak_memory > 0);
    }

    #[test]
    fn a_hang_is_ended() {
        let outcome = Command::new("sleep").arg("1000").run_with(&[], Duration::from_millis(20));
        assert!(outcome.timed_out && !outcome.status.success());
    }
}
