//! Runs the same kernels on Understudy, PoCL and Intel's OpenCL runtime, taking turns, and prints the ratios.
//!
//! A run of all kernels also prints how the targets stand, and draws the README's chart.

mod cases;
mod chart;
mod checks;
mod contest;
mod cub;
mod cuda;
mod opencl;
mod plain;
#[path = "../report/mod.rs"]
mod report;
mod worker;

use clap::Parser;

use cases::{CASES, Case};
use worker::{Contestant, Features, Worker};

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
    /// The turns that each contestant gets at a kernel [default: 11, or 3 with --only]
    #[arg(long)]
    rounds: Option<usize>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    if let [_, flag, contestant, cores] = &*std::env::args().collect::<Vec<_>>()
        && flag == worker::FLAG
    {
        return worker::serve(Contestant::named(contestant), cores.parse().expect("a number of cores"));
    }
    let Arguments { names, only, checks, cores, rounds, .. } = Arguments::parse();
    let is_chosen = |name: &str| names.is_empty() || names.iter().any(|part| name.contains(part));
    let cases: Vec<&Case> = CASES.iter().filter(|case| is_chosen(case.name)).collect();
    let algorithms: Vec<&str> = cub::NAMES.into_iter().filter(|name| is_chosen(name)).collect();
    if checks {
        checks::run(&cases, cores, rounds.unwrap_or(11));
    } else if only.is_empty() {
        report::heading("Kernels");
        let results = contest::run(&cases, rounds.unwrap_or(11));
        let algorithms = cub::compare(&algorithms, Contestant::Jit);
        if names.is_empty() {
            contest::print_targets(&results, &algorithms);
            chart::draw(&results);
        }
    } else {
        let contestants: Vec<Contestant> = only.iter().map(|name| Contestant::named(name)).collect();
        print_times(&cases, &contestants, cores, rounds.unwrap_or(3));
        for engine in [Contestant::Jit, Contestant::Interpreter].into_iter().filter(|ours| contestants.contains(ours)) {
            cub::compare(&algorithms, engine);
        }
    }
}

fn print_times(cases: &[&Case], contestants: &[Contestant], cores: usize, rounds: usize) {
    if cases.is_empty() {
        return;
    }
    let mut workers: Vec<Worker> = contestants.iter().map(|&who| Worker::start(who, cores, Features::All)).collect();
    let titles: Vec<String> = contestants.iter().map(|contestant| format!("{contestant:?}")).collect();
    report::table(&["Kernel"].into_iter().chain(titles.iter().map(String::as_str)).collect::<Vec<_>>());
    for case in cases {
        let times = worker::race(&mut workers, case, rounds);
        report::row(case.name, times.into_iter().map(|time| time.map(report::time).unwrap_or_default()));
    }
}
