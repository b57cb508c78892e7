//! Runs the same kernels on Understudy, PoCL and Intel's OpenCL runtime, taking turns, and prints the ratios.
//!
//! Arguments that are not options pick the kernels whose names contain them.

mod cases;
mod cuda;
mod opencl;
mod worker;

use cases::{CASES, Case};
use worker::Contestant::{Intel, Interpreter, Jit, Pocl};
use worker::Worker;

const ROUNDS: usize = 11;

/// A kernel's best times in seconds: ours, PoCL's and Intel's.
struct Times {
    one_core: [f64; 3],
    all_cores: [f64; 3],
    /// On one core.
    interpreted: f64,
}

type Ratio = (&'static str, fn(&Times) -> f64);

const RATIOS: [Ratio; 6] = [
    ("x PoCL, one core", |t| t.one_core[1] / t.one_core[0]),
    ("x better peer, one core", |t| t.one_core[1].min(t.one_core[2]) / t.one_core[0]),
    ("x PoCL, all cores", |t| t.all_cores[1] / t.all_cores[0]),
    ("x better peer, all cores", |t| t.all_cores[1].min(t.all_cores[2]) / t.all_cores[0]),
    ("All cores x one", |t| t.one_core[0] / t.all_cores[0]),
    ("Interpreter x PoCL", |t| t.one_core[1] / t.interpreted),
];

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, contestant, cores] = &*args
        && flag == worker::FLAG
    {
        return worker::serve(contestant, cores.parse().expect("a number of cores"));
    }
    let filters: Vec<&String> = args.iter().filter(|arg| !arg.starts_with('-')).collect();
    let is_chosen = |case: &&Case| filters.is_empty() || filters.iter().any(|filter| case.name.contains(*filter));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let entrants = [(Jit, 1), (Pocl, 1), (Intel, 1), (Jit, cores), (Pocl, cores), (Intel, cores), (Interpreter, 1)];
    let mut workers = entrants.map(|(contestant, cores)| Worker::start(contestant, cores));

    println!("Kernels on {cores} cores. Times are on one core, in milliseconds; ratios are of speeds.\n");
    println!("| Kernel | Understudy | PoCL | Intel | {} |", RATIOS.map(|(title, _)| title).join(" | "));
    println!("|---|{}", "--:|".repeat(3 + RATIOS.len()));
    let mut results = Vec::new();
    for case in CASES.iter().filter(is_chosen) {
        let mut best = [f64::INFINITY; 7];
        for _ in 0..ROUNDS {
            best.iter_mut().zip(&mut workers).for_each(|(best, worker)| *best = best.min(worker.time(case.name)));
        }
        let [a, b, c, d, e, f, interpreted] = best;
        let times = Times { one_core: [a, b, c], all_cores: [d, e, f], interpreted };
        let cells =
            times.one_core.map(|seconds| seconds * 1e3).into_iter().chain(RATIOS.map(|(_, ratio)| ratio(&times)));
        print_row(&format!("{}{}", case.name, if case.computes { " *" } else { "" }), 0, cells);
        results.push((case, times));
    }
    for (title, only_computing) in [("Geometric mean", false), ("The same of compute-bound kernels (*)", true)] {
        let chosen = || results.iter().filter(|(case, _)| case.computes || !only_computing).map(|(_, times)| times);
        let mean =
            |(_, ratio): Ratio| (chosen().map(|times| ratio(times).ln()).sum::<f64>() / chosen().count() as f64).exp();
        print_row(title, 3, RATIOS.map(mean));
    }
}

fn print_row(title: &str, blanks: usize, cells: impl IntoIterator<Item = f64>) {
    let cells: Vec<String> = cells.into_iter().map(|cell| format!("{cell:.2}")).collect();
    println!("| {title} |{} {} |", " |".repeat(blanks), cells.join(" | "));
}
