//! Runs the same kernels on Understudy, PoCL and Intel's OpenCL runtime, in alternating rounds, and prints the ratios.
//!
//! A run of all kernels also prints how the targets stand, and draws the README's chart.

mod cases;
mod chart;
mod checks;
mod comparison;
mod cub;
mod cuda;
mod opencl;
mod plain;
#[path = "../report/mod.rs"]
mod report;
mod summary;
mod worker;

use clap::Parser;

use cases::{CASES, Case};
use worker::{CpuFeatures, Runtime, Worker};

const ROUNDS: usize = 11;
const BRIEF_ROUNDS: usize = 3;

#[derive(Parser)]
struct Arguments {
    /// Only the kernels whose names contain one of these
    names: Vec<String>,
    /// Time only these, briefly: jit, interpreter, pocl, intel or plain
    #[arg(long, value_delimiter = ',', group = "brief")]
    only: Vec<String>,
    /// Time Understudy with and without --check instead
    #[arg(long, group = "brief")]
    checks: bool,
    /// The cores that `--only` or `--checks` uses
    #[arg(long, default_value_t = 1, requires = "brief")]
    cores: usize,
    /// The rounds that each runtime gets for a kernel [default: 11, or 3 with --only]
    #[arg(long)]
    rounds: Option<usize>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    if let [_, flag, runtime, cores] = &*std::env::args().collect::<Vec<_>>()
        && flag == worker::FLAG
    {
        return worker::serve(Runtime::named(runtime), cores.parse().expect("a number of cores"));
    }
    let Arguments { names, only, checks, cores, rounds, .. } = Arguments::parse();
    let is_chosen = |name: &str| names.is_empty() || names.iter().any(|part| name.contains(part));
    let cases: Vec<&Case> = CASES.iter().filter(|case| is_chosen(case.name)).collect();
    let algorithms: Vec<&str> = cub::NAMES.into_iter().filter(|name| is_chosen(name)).collect();
    if checks {
        checks::run(&cases, cores, rounds.unwrap_or(ROUNDS));
    } else if only.is_empty() {
        report::heading("Kernels");
        let results = comparison::run(&cases, rounds.unwrap_or(ROUNDS));
        let algorithms = cub::compare(&algorithms, Runtime::Jit);
        if names.is_empty() {
            comparison::print_targets(&results, &algorithms);
            chart::draw(comparison::ratios(&results, comparison::ONE_CORE), &comparison::processor());
        }
    } else {
        let runtimes: Vec<Runtime> = only.iter().map(|name| Runtime::named(name)).collect();
        print_times(&cases, &runtimes, cores, rounds.unwrap_or(BRIEF_ROUNDS));
        for engine in [Runtime::Jit, Runtime::Interpreter].into_iter().filter(|ours| runtimes.contains(ours)) {
            cub::compare(&algorithms, engine);
        }
    }
}

fn print_times(cases: &[&Case], runtimes: &[Runtime], cores: usize, rounds: usize) {
    if cases.is_empty() {
        return;
    }
    let mut workers: Vec<Worker> =
        runtimes.iter().map(|&runtime| Worker::start(runtime, cores, CpuFeatures::All)).collect();
    let titles: Vec<String> = runtimes.iter().map(|runtime| format!("{runtime:?}")).collect();
    report::table(&["Kernel"].into_iter().chain(titles.iter().map(String::as_str)).collect::<Vec<_>>());
    for case in cases {
        let times = worker::best_times(&mut workers, case, rounds);
        report::row(case.name, times.into_iter().map(|time| time.map(report::time).unwrap_or_default()));
    }
}
