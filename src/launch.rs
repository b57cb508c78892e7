//! `run` and `env`: the variables that put a program on our driver.
//!
//! `run` replaces itself with the program, so arguments, streams, signals and the exit status need no forwarding.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use understudy_options::message::{Escaped, say};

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
    #[command(flatten)]
    settings: Settings,
}

impl Run {
    /// Returns only if the program could not be started.
    pub fn replace_process(self) -> ExitCode {
        let variables = match variables(&self.settings) {
            Ok(variables) => variables,
            Err(error) => {
                say(format_args!("{error:#}"));
                return OWN_FAILURE.into();
            }
        };
        let program = std::path::Path::new(&self.command[0]);
        let error = sys::replace_process(Command::new(program).args(&self.command[1..]).envs(variables));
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
    format: Format,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// export NAME='VALUE', for eval
    Shell,
    /// NAME=VALUE, for $GITHUB_ENV or docker's --env-file
    Plain,
}

impl Env {
    pub fn print(self, out: &mut impl Write) -> Result<()> {
        let mut text = Vec::new();
        for (name, value) in variables(&self.settings)? {
            let value = value.as_encoded_bytes();
            match self.format {
                Format::Shell => {
                    let quoted = value.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..]);
                    text.extend([b"export ", name.as_bytes(), b"='", &quoted, b"'\n"].concat());
                }
                Format::Plain => {
                    ensure!(!value.contains(&b'\n'), "{name} holds a line break, which the plain format cannot carry");
                    text.extend([name.as_bytes(), b"=", value, b"\n"].concat());
                }
            }
        }
        Ok(out.write_all(&text)?)
    }
}

fn variables(settings: &Settings) -> Result<Vec<(&'static str, OsString)>> {
    let loader = sys::loader_variables(&library::folder(&settings.options)?, library::NAME)?;
    Ok([loader, settings.variables.clone()].concat())
}
