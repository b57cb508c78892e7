//! One run of one client: its options, its files, and the command that puts a program on the driver.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use understudy_testkit::with_test_settings;

/// How much of a suite runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Whole,
    /// This percentage, chosen by a digest of each test's name.
    Sample(f64),
    /// What CI has time for.
    Slice,
}

#[derive(Clone, Copy)]
pub struct RunOptions<'a> {
    /// The `libcuda.so.1` to run on.
    pub library: &'a Path,
    pub extent: Extent,
    /// Keep the last run's caches, and run only the tests that did not pass or skip.
    pub resume: bool,
    /// Run under `--check`. Findings fail no test, since suites have bugs of their own.
    pub check: bool,
    /// How many tests run at once.
    pub jobs: usize,
}

/// One run of one client.
pub struct ClientRun<'a> {
    pub options: RunOptions<'a>,
    /// `tests/clients/NAME`
    pub sources: PathBuf,
    /// Holds all that the run writes.
    pub dir: PathBuf,
}

impl ClientRun<'_> {
    /// Lines of `OUTCOME<TAB>TEST<TAB>DETAIL`.
    pub fn outcomes(&self) -> PathBuf {
        self.dir.join("outcomes.txt")
    }

    /// The tests that need not run again, one to a line.
    pub fn settled(&self) -> PathBuf {
        self.dir.join("settled.txt")
    }

    pub fn log(&self) -> PathBuf {
        self.dir.join("log.txt")
    }

    /// `program` on the driver, writing to the log: through `understudy run`, if that lies beside the library.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let understudy = self.options.library.with_file_name("understudy");
        let mut command = Command::new(if understudy.exists() { understudy.as_os_str() } else { program.as_ref() });
        with_test_settings(&mut command).env("UNDERSTUDY_CACHE_DIR", self.dir.join("cache"));
        if self.options.check {
            command.env("UNDERSTUDY_REPORT", self.dir.join("findings.sarif"));
        }
        if understudy.exists() {
            command.args(["run", "--"]).arg(program);
        } else {
            command.env("LD_PRELOAD", self.options.library);
        }
        let log = fs::File::create(self.log())?;
        command.current_dir(&self.dir).stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }
}
