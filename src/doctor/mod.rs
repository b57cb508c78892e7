//! `doctor`: says what works here, by running kernels through the real library.
//!
//! Each trial is a child process, because the library reads its settings once and a broken one may crash or hang.

mod driver;
mod kernels;
mod memory;

use std::env;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use understudy_ir::Target;
use understudy_options::{Backend, Engine};

use crate::settings::Settings;
use crate::{cache, library, sys};
use driver::Driver;

/// The hidden subcommand that runs a [`Trial`].
pub const TRIAL: &str = "self-test";
/// The trial that says what the device is.
const DEVICE: &str = "device";
/// What a trial prints if the device says that it lacks the feature.
const SKIPPED: &str = "skipped";
const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Doctor {
    /// Run built-in kernels and memory cases on the chosen back end, and print a report for a bug
    #[arg(long)]
    self_test: bool,
    #[command(flatten)]
    settings: Settings,
}

/// How a child ended, unless it had to be stopped, and what it wrote.
struct TrialResult {
    status: Option<ExitStatus>,
    output: String,
    errors: String,
}

impl TrialResult {
    fn is_good(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    fn print(&self, out: &mut impl Write, name: &str, good: &str) -> Result<bool> {
        let verdict = match self.status {
            None => format!("hangs (stopped after {} seconds)", TIME_LIMIT.as_secs()),
            Some(status) if status.success() => good.to_owned(),
            Some(status) => format!("fails ({status})"),
        };
        writeln!(out, "{name:16} {verdict}")?;
        for line in self.errors.lines() {
            writeln!(out, "{:16} {}", "", line.trim_start_matches("understudy: "))?;
        }
        Ok(self.is_good())
    }
}

impl Doctor {
    pub fn run(&self, out: &mut impl Write) -> Result<()> {
        let options = &self.settings.options;
        let library = library::folder(options)?.join(library::DRIVER.name);
        let vectors = match understudy_client::host_target() {
            Some(Target::Avx512) => "AVX-512",
            Some(Target::Neon) => "NEON",
            Some(_) => "AVX2",
            None => "no AVX2, which the JIT needs",
        };
        writeln!(out, "version          {}", env!("CARGO_PKG_VERSION"))?;
        writeln!(out, "library          {}", library.display())?;
        writeln!(out, "processor        {}, {vectors}", env::consts::ARCH)?;
        writeln!(out, "cache            {}", cache::summary(options).unwrap_or_else(|error| format!("{error:#}")))?;
        if self.self_test { self.test(&library, out) } else { self.try_each_backend(&library, out) }
    }

    /// A back end that was not chosen may well be missing.
    fn try_each_backend(&self, library: &Path, out: &mut impl Write) -> Result<()> {
        let chosen = self.settings.options.backend;
        let first_kernel = kernels::CASES[0].name;
        let mut works = true;
        for engine in [Engine::Interpreter, Engine::Jit] {
            let result = self.run_trial(library, first_kernel, Backend::Cpu, engine)?;
            works &= result.print(out, &format!("cpu {engine}"), "works")? || chosen != Backend::Cpu;
        }
        for backend in [Backend::Hip, Backend::Nvidia] {
            let result = self.run_trial(library, first_kernel, backend, Engine::Auto)?;
            match result.errors.lines().next().filter(|_| !result.is_good() && backend != chosen) {
                Some(why) => writeln!(out, "{backend:16} unavailable: {}", why.trim_start_matches("understudy: "))?,
                None => works &= result.print(out, &backend.to_string(), "works")? || backend != chosen,
            }
        }
        ensure!(works, "not everything works on this machine");
        Ok(())
    }

    fn test(&self, library: &Path, out: &mut impl Write) -> Result<()> {
        let options = &self.settings.options;
        let run_trial = |name| self.run_trial(library, name, options.backend, options.engine);
        writeln!(out, "system           {} {}", env::consts::OS, sys::release())?;
        writeln!(out, "back end         {}", options.backend)?;
        let device = run_trial(DEVICE)?;
        ensure!(device.print(out, DEVICE, device.output.trim())?, "there is no device to test");

        let names: Vec<_> =
            kernels::CASES.iter().map(|case| case.name).chain(memory::CASES.map(|case| case.name)).collect();
        let mut failed = 0;
        for &name in &names {
            let result = run_trial(name)?;
            let wanted = kernels::CASES.iter().find(|case| case.name == name).map_or("", |case| case.prints);
            let is_good = match result.output.as_str() {
                text if text.trim() == SKIPPED => result.print(out, name, "skipped: the device lacks it")?,
                text if text == wanted => result.print(out, name, "ok")?,
                text => result.print(out, name, &format!("fails (printed {text:?})")).map(|_| false)?,
            };
            failed += usize::from(!is_good);
        }
        writeln!(out, "{failed} of {} cases failed", names.len())?;
        ensure!(failed == 0, "the self-test failed; please report it with all of the above");
        Ok(())
    }

    fn run_trial(&self, library: &Path, name: &str, backend: Backend, engine: Engine) -> Result<TrialResult> {
        let stdout = tempfile::tempfile()?;
        let stderr = tempfile::tempfile()?;
        let mut command = Command::new(env::current_exe()?);
        command.arg(TRIAL).arg(library).arg(name).envs(self.settings.variables.iter().cloned());
        command.env("UNDERSTUDY_BACKEND", backend.to_string()).env("UNDERSTUDY_ENGINE", engine.to_string());
        let mut child = command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).spawn()?;
        let start = Instant::now();
        let mut status = None;
        while status.is_none() && start.elapsed() < TIME_LIMIT {
            std::thread::sleep(Duration::from_millis(5));
            status = child.try_wait()?;
        }
        // A process that is stuck in a GPU's driver may never end, so nobody waits for it.
        child.kill()?;
        Ok(TrialResult { status, output: read_from_start(stdout)?, errors: read_from_start(stderr)? })
    }
}

#[derive(clap::Args)]
pub struct Trial {
    library: PathBuf,
    name: String,
    #[command(flatten)]
    settings: Settings,
}

impl Trial {
    pub fn run(&self, out: &mut impl Write) -> Result<()> {
        let cu = Driver::start(&self.library)?;
        let options = &self.settings.options;
        if self.name == DEVICE {
            write!(out, "{}", cu.name()?)?;
            if options.backend == Backend::Hip {
                let device = &understudy_hip::describe(options)?[0];
                write!(out, ", {}, {}", device.gpu, device.runtime)?;
            }
            return Ok(writeln!(out)?);
        }
        if let Some(case) = kernels::CASES.iter().find(|case| case.name == self.name) {
            return case.run(&cu);
        }
        let case = memory::CASES.iter().find(|case| case.name == self.name).context("there is no such trial")?;
        if let Some(feature) = case.needs
            && !cu.has(feature)?
        {
            return Ok(writeln!(out, "{SKIPPED}")?);
        }
        (case.run)(&cu)
    }
}

fn read_from_start(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
