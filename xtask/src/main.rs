//! Builds, tests and measures Understudy. Each task first installs what it needs, and says so.

mod generate;
mod install;
mod shell;
mod tasks;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Install LLVM and NVIDIA's compiler and runtimes, where they are missing
    Setup,
    /// Run every check: formatting, lints and all tests
    Test,
    /// Write the driver API's types and its table of entry points from the toolkit's headers
    Generate,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Setup => tasks::setup().map(drop),
        Task::Test => tasks::test(),
        Task::Generate => generate::run(&install::headers(&generate::WHEELS)?, understudy_testkit::repository()),
    }
}
