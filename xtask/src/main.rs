//! Builds, tests and measures Understudy. Each task first installs what it needs, and says so.

mod conformance;
mod generate;
mod install;
mod shell;
mod tasks;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Install LLVM and NVIDIA's compiler and runtimes, where they are missing
    Setup,
    /// Run every check: formatting, lints and all tests
    Test,
    /// Compare a driver's answers with those recorded on NVIDIA's hardware, or record them
    Conformance(conformance::Arguments),
    /// Write the driver API's types and its table of entry points from the toolkit's headers
    Generate,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Setup => tasks::setup().map(drop),
        Task::Test => tasks::test(),
        Task::Conformance(arguments) => conformance::run(arguments),
        Task::Generate => install::headers(&generate::WHEELS)
            .and_then(|include| generate::run(&include, understudy_testkit::repository())),
    };
    outcome.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
