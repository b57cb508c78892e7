//! What `--check` costs, in time and in memory, beside an unchecked run.

use crate::cases::Case;
use crate::comparison::verdict;
use crate::report;
use crate::worker::{self, Worker};

/// The kernel on which the cost has targets.
const TARGET_CASE: &str = "tiled_product";
/// The most that `--check=memory` and `--check=all` may take there, as multiples of the unchecked time.
const MAX_MEMORY_SLOWDOWN: f64 = 3.0;
const MAX_ALL_SLOWDOWN: f64 = 30.0;
/// The most memory that `--check=all` may use there, as a multiple of the device memory, which it includes.
const MAX_FOOTPRINT: f64 = 10.0;

pub fn run(cases: &[&Case], cores: usize, rounds: usize) {
    report::heading("Checks");
    report::table(&["Kernel", "Unchecked", "`memory`", "`all`", "Memory under `all`", "Targets met"]);
    for case in cases {
        // New processes for each, so that their memory is that of one kernel.
        let mut workers = ["off", "memory", "all"].map(|kinds| Worker::with_checks(kinds, cores));
        let [Some(unchecked), Some(memory), Some(all)] = worker::best_times(&mut workers, case, rounds)[..] else {
            unreachable!("the JIT runs every kernel");
        };
        let memory_slowdown = memory / unchecked;
        let all_slowdown = all / unchecked;

        let problem = (case.make)();
        let device_bytes = problem.inputs.iter().map(Vec::len).sum::<usize>() + problem.output_bytes();
        let [unchecked_worker, _, checked_worker] = &workers;
        let added_bytes = checked_worker.private_bytes() - unchecked_worker.private_bytes();
        let footprint = 1.0 + added_bytes / device_bytes as f64;

        let is_met =
            memory_slowdown <= MAX_MEMORY_SLOWDOWN && all_slowdown <= MAX_ALL_SLOWDOWN && footprint <= MAX_FOOTPRINT;
        let mut cells = vec![report::time(unchecked)];
        cells.extend([memory_slowdown, all_slowdown, footprint].map(|ratio| format!("{ratio:.1}x")));
        cells.push(if case.name == TARGET_CASE { verdict(is_met) } else { String::new() });
        report::row(case.name, cells);
    }
}
