//! Builds, tests and measures Understudy. Each task first installs what it needs, and says so.

mod clients;
mod conformance;
mod dist;
mod generate;
mod install;
mod shell;
mod tasks;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Install LLVM, NVIDIA's compiler and runtimes, and the Python clients, where they are missing
    Setup,
    /// Build a ray tracer with NVIDIA's nvcc, run it on the CPU and write its picture
    Demo,
    /// Build Understudy and install it with `cargo install`
    Install {
        /// For `cargo install`, such as --root DIR
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Build the tarball and the Python wheel of a release, in target/dist
    Dist {
        /// Then try them, the GitHub action and `cargo install --git` as a user would
        #[arg(long)]
        check: bool,
    },
    /// Run every check: formatting, lints and all tests
    Test,
    /// Run the benchmarks: kernels beside PoCL, memory, and start-up
    Bench {
        /// Only this one
        #[arg(value_parser = ["forwarding", "hip", "kernels", "memory", "startup"])]
        name: Option<String>,
        /// For the benchmark itself
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Compare a driver's answers with those recorded on NVIDIA's hardware, record them, or run a client's own tests
    Conformance(conformance::Arguments),
    /// Write the driver API's types and its table of entry points from the toolkit's headers
    Generate,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Setup => tasks::setup().map(drop),
        Task::Demo => tasks::demo(),
        Task::Bench { name, arguments } => tasks::bench(name.as_deref(), &arguments),
        Task::Install { arguments } => tasks::install(&arguments),
        Task::Dist { check } => dist::run(check),
        Task::Test => tasks::test(),
        Task::Conformance(arguments) => conformance::run(arguments),
        Task::Generate => install::headers(&generate::WHEELS)
            .and_then(|include| generate::run(&include, understudy_testkit::repository())),
    };
    outcome.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
