//! Builds, tests and measures Understudy. Each task first installs what it needs, and says so.

mod clients;
mod conformance;
mod dist;
mod install;
mod shell;
mod stress;
mod tasks;
mod tools;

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
    /// Build the tarball, the Python wheel and the Windows zip of a release, in target/dist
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
        #[arg(value_parser = ["forwarding", "hip", "kernels", "memory", "scale", "startup"])]
        name: Option<String>,
        /// For the benchmark itself
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Give random input to the readers and random calls to the driver, with libFuzzer
    Fuzz {
        /// Only this one
        #[arg(value_parser = stress::TARGETS)]
        target: Option<String>,
        /// For each target
        #[arg(long, default_value_t = 1200)]
        seconds: u64,
    },
    /// Call the driver from 32 threads, checking results and that memory stays flat
    Soak {
        #[arg(long, default_value_t = 600)]
        seconds: u64,
    },
    /// Run the API layer's tests under ThreadSanitizer
    Races,
    /// Compare a driver's answers with those recorded on NVIDIA's hardware, record them, or run a client's own tests
    Conformance(conformance::Arguments),
    /// Write the driver API's types and its table of entry points from the toolkit's headers
    Generate,
    /// Check that no cycle of imports spans more than three files, and that no crate has two types of one name
    Structure,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Setup => tasks::setup().map(drop),
        Task::Demo => tasks::demo(),
        Task::Bench { name, arguments } => tasks::bench(name.as_deref(), &arguments),
        Task::Install { arguments } => tasks::install(&arguments),
        Task::Dist { check } => dist::run(check),
        Task::Test => tasks::test(),
        Task::Fuzz { target, seconds } => stress::fuzz(target.as_deref(), seconds),
        Task::Soak { seconds } => stress::soak(seconds),
        Task::Races => stress::races(),
        Task::Conformance(arguments) => conformance::run(arguments),
        Task::Generate => tools::generate(),
        Task::Structure => tools::structure(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
