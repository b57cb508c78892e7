//! What `--check` costs, in time and in memory, beside an unchecked run.

use crate::cases::Case;
use crate::report;
use crate::worker::{self, Worker};

/// Each with the most that it may cost on [`TARGET_CASE`], as a multiple of the unchecked time.
const KINDS: [(&str, f64); 2] = [("memory", 3.0), ("all", 30.0)];
const TARGET_CASE: &str = "tiled_product";
/// The most memory that all checks may use there, the device's own included, as a multiple of that.
const MOST_MEMORY: f64 = 10.0;

pub fn run(cases: &[&Case], cores: usize, rounds: usize) {
    report::heading("Checks");
    report::table(&["Kernel", "Unchecked", "`memory`", "`all`", "Memory under `all`", "Targets met"]);
    for case in cases {
        // New processes for each, so that their memory is that of one kernel.
        let mut workers = ["off", KINDS[0].0, KINDS[1].0].map(|kinds| Worker::checking(kinds, cores));
        let times: Vec<f64> = worker::race(&mut workers, case, rounds).into_iter().flatten().collect();
        let ratios = [1, 2].map(|at| times[at] / times[0]);
        let problem = (case.make)();
        let device_bytes = problem.inputs.iter().map(Vec::len).sum::<usize>() + problem.output_bytes();
        let memory = 1.0 + (workers[2].private_bytes() - workers[0].private_bytes()) / device_bytes as f64;
        let is_met = ratios.iter().zip(KINDS).all(|(&ratio, (_, most))| ratio <= most) && memory <= MOST_MEMORY;
        let verdict = if case.name != TARGET_CASE {
            ""
        } else if is_met {
            "yes"
        } else {
            "NO"
        };
        let ratios = ratios.into_iter().chain([memory]).map(|ratio| format!("{ratio:.1}x"));
        report::row(case.name, [report::time(times[0])].into_iter().chain(ratios).chain([verdict.into()]));
    }
}
