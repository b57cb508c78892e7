//! The `understudy` command. It starts programs on the driver library, and is that library's compiler process too.
//! Called as `nvidia-smi`, it is that program instead.
//!
//! A subcommand's product goes to standard output, and every complaint to standard error.

mod cache;
mod compile;
mod completions;
mod doctor;
mod findings;
mod gpu_use;
mod inspect;
mod jit;
mod kernels;
mod launch;
mod library;
mod package;
mod parallel;
mod pass_report;
#[cfg(unix)]
mod pytorch;
mod settings;
mod sys;
mod words;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use understudy_options::message::say;

#[derive(Parser)]
#[command(name = "understudy", version, about)]
enum Command {
    /// Run a program on Understudy's driver
    #[command(override_usage = "understudy run [OPTIONS] [--] <PROGRAM> [ARGS]...")]
    Run(launch::Run),
    #[command(about = sys::files::INSTALLS)]
    Install {
        /// The folder, which is created if need be
        dir: PathBuf,
    },
    /// Print the variables that `run` would set, for a shell or a CI job
    Env(launch::Env),
    /// List the kernels in a file and say whether each can run, or whether a wheel or a folder will
    Inspect(kernels::Selection),
    /// Compile the kernels in a file into the cache, or show their code
    Compile(compile::Compile),
    /// Show or clear the cache of compiled kernels
    Cache(cache::CacheCommand),
    /// Say what works on this machine
    Doctor(doctor::Doctor),
    /// Print the script with which a shell completes this command
    Completions { shell: clap_complete::Shell },
    #[command(name = understudy_client::SUBCOMMAND, hide = true)]
    CompilerProcess,
    #[command(name = doctor::TRIAL, hide = true)]
    Trial(doctor::Trial),
}

fn main() -> ExitCode {
    if let Some(status) = sys::run_as_other() {
        return status;
    }
    let out = &mut io::stdout();
    let outcome = match Command::parse() {
        Command::Run(run) => return run.run(),
        Command::CompilerProcess => return understudy_client::serve(jit::compile),
        Command::Install { dir } => library::install(&dir, out),
        Command::Env(env) => env.print(out),
        Command::Inspect(selection) => inspect::run(&selection, out),
        Command::Compile(compile) => compile.run(out),
        Command::Cache(cache) => cache.run(out),
        Command::Doctor(doctor) => doctor.run(out),
        Command::Trial(trial) => trial.run(out),
        Command::Completions { shell } => completions::print(shell, &Command::command(), out),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // A reader that has seen enough, such as `head`, needs no message.
    if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        say(format_args!("{error:#}"));
    }
    ExitCode::FAILURE
}
