//! `run` and `env`: the variables that put a program on our driver.
//!
//! `run` replaces itself with the program, so arguments, streams, signals and the exit status need no forwarding. Only
//! `--require-gpu-use` and `--check` have to outlive it. On Windows it always does, and variables are not enough.

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use understudy_options::message::{Escaped, say};
use understudy_options::{Backend, Options, clients};

use crate::findings::{self, FindingsFile};
use crate::gpu_use::LaunchCounterFile;
use crate::settings::Settings;
use crate::{library, sys};

/// The statuses that `env` and `timeout` use, which programs seldom do.
const OWN_FAILURE: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Run {
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Fail if the program and its children launch no kernel, or if one is refused, and print the counts
    #[arg(long)]
    require_gpu_use: bool,
    #[command(flatten)]
    settings: Settings,
}

impl Run {
    pub fn run(self) -> ExitCode {
        self.start().unwrap_or_else(|error| {
            say(format_args!("{error:#}"));
            OWN_FAILURE.into()
        })
    }

    fn start(&self) -> Result<ExitCode> {
        let Options { backend, checks, .. } = &self.settings.options;
        ensure!(cfg!(unix) || *backend != Backend::Nvidia, "--backend nvidia is not supported on Windows");
        let dir = library::folder(&self.settings.options)?;
        let mut program = sys::command(&self.command, &dir)?;
        program.envs(variables(&self.settings, &dir)?).envs(findings::start_files(checks)?);
        let launch_counter = self.require_gpu_use.then(LaunchCounterFile::new).transpose()?;
        let findings_file = (!checks.kinds().is_empty()).then(FindingsFile::new).transpose()?;
        if launch_counter.is_none() && findings_file.is_none() {
            return Ok(self.did_not_start(&sys::replace_process(&mut program)));
        }
        if let Some(file) = &launch_counter {
            program.envs([file.variable()?]);
        }
        if let Some(file) = &findings_file {
            program.envs([file.variable()?]);
        }
        let status = match sys::supervise(&mut program) {
            Ok(status) => status,
            Err(error) => return Ok(self.did_not_start(&error)),
        };
        // Both print their summaries, whatever the other finds.
        let used_gpu = launch_counter.map_or(Ok(true), LaunchCounterFile::judge);
        let found_nothing = findings_file.map_or(Ok(true), FindingsFile::judge);
        let verdict = match (used_gpu, found_nothing) {
            (Ok(used_gpu), Ok(found_nothing)) => Ok(used_gpu && found_nothing),
            (Err(error), _) | (_, Err(error)) => Err(error),
        };
        if let Err(error) = &verdict {
            say(error);
        }
        Ok(match verdict {
            _ if !status.success() => sys::end_like(status),
            Ok(true) => ExitCode::SUCCESS,
            Ok(false) => ExitCode::FAILURE,
            Err(_) => OWN_FAILURE.into(),
        })
    }

    fn did_not_start(&self, error: &io::Error) -> ExitCode {
        let program = Path::new(&self.command[0]);
        let is_missing = error.kind() == io::ErrorKind::NotFound;
        let name = Escaped(program.display());
        if is_missing && program.components().count() == 1 && program.is_file() {
            say(format_args!("`{name}` is not on the search path; for the file in this folder, write ./{name}"));
        } else {
            say(format_args!("cannot run `{name}`: {error}"));
        }
        if is_missing { NOT_FOUND.into() } else { CANNOT_EXECUTE.into() }
    }
}

#[derive(clap::Args)]
pub struct Env {
    #[arg(long, value_enum, default_value = "shell")]
    format: EnvFormat,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum EnvFormat {
    /// export NAME='VALUE', for eval
    Shell,
    /// NAME=VALUE, for $GITHUB_ENV or docker's --env-file. It leaves PATH out, which a container has its own of
    Plain,
    /// The folder that belongs on PATH, for $GITHUB_PATH
    Path,
}

impl Env {
    pub fn print(self, out: &mut impl Write) -> Result<()> {
        ensure!(cfg!(unix), "no variable gives a Windows program our driver: start a shell with `understudy run cmd`");
        let dir = library::folder(&self.settings.options)?;
        let mut text = Vec::new();
        if let EnvFormat::Path = self.format {
            text.extend([dir.as_os_str().as_encoded_bytes(), b"\n"].concat());
        }
        for (name, value) in variables(&self.settings, &dir)? {
            let value = value.as_encoded_bytes();
            match self.format {
                EnvFormat::Shell => {
                    let quoted = value.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..]);
                    text.extend([b"export ", name.as_bytes(), b"='", &quoted, b"'\n"].concat());
                }
                EnvFormat::Path => {}
                EnvFormat::Plain if name == "PATH" => {}
                EnvFormat::Plain => {
                    ensure!(!value.contains(&b'\n'), "{name} holds a line break, which the plain format cannot carry");
                    text.extend([name.as_bytes(), b"=", value, b"\n"].concat());
                }
            }
        }
        Ok(out.write_all(&text)?)
    }
}

/// `dir` holds the libraries.
fn variables(settings: &Settings, dir: &Path) -> Result<Vec<sys::Variable>> {
    let options = &settings.options;
    let mut variables = sys::loader_variables(dir)?;
    // Only a back end that needs PTX, and has no NVIDIA card behind it, may come between a program and NVIDIA's tools.
    if options.backend != Backend::Nvidia {
        variables.extend(sys::build_variables(dir));
        variables.extend(clients::variables(dir, library::cache_root(options).as_deref(), |name| env::var_os(name)));
    }
    // Only there is device memory the host's.
    if options.backend == Backend::Cpu {
        variables.extend(sys::torch_variable(dir));
    }
    // A trace that only the environment names belongs to whoever set the variable, and is added to.
    let is_given = |variable| settings.variables.iter().any(|(name, _)| *name == variable);
    if let Some(trace) = options.layers.trace.as_ref().filter(|_| is_given(understudy_options::layers::TRACE)) {
        understudy_layers::start_afresh(trace).map_err(anyhow::Error::msg)?;
    }
    let paths = options.layers.paths();
    variables
        .extend(settings.variables.iter().filter(|(name, _)| paths.iter().all(|(other, _)| other != name)).cloned());
    Ok([variables, paths].concat())
}
