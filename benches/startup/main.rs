//! Times a whole `understudy run` of vector add, from start to exit, and takes its peak memory.

use std::path::Path;
use std::process::Command;

use understudy_testkit::{Nvcc, Outcome, Run, understudy};

const RUNS: usize = 21;

fn report(label: &str, mut run: impl FnMut() -> Outcome) {
    run();
    let mut outcomes: Vec<_> = (0..RUNS).map(|_| run().expect_success()).collect();
    outcomes.sort_by_key(|outcome| outcome.elapsed);
    let [best, median] = [0, RUNS / 2].map(|rank| outcomes[rank].elapsed.as_secs_f64() * 1e3);
    let peak = outcomes.iter().map(|outcome| outcome.peak_memory).fold(0, u64::max) as f64 / f64::from(1 << 20);
    println!("{label:34} {best:7.1} {median:9.1} {peak:9.1}");
}

fn main() {
    let program = Nvcc::new("tests/samples/vector_add.cu").program();
    let run = |engine: &str, cache: &Path| {
        understudy().args(["run", "--engine", engine, "--cache-dir"]).arg(cache).arg(&program).run()
    };
    let new_cache = || tempfile::tempdir().expect("a temporary folder");
    let warm = new_cache();

    println!("{:34} {:>7} {:>9} {:>9}", "Whole process", "best ms", "median ms", "peak MiB");
    report("true, for comparison", || Command::new("true").run());
    report("understudy run true", || understudy().args(["run", "true"]).run());
    report("vector add, jit, warm cache", || run("jit", warm.path()));
    report("vector add, auto, warm cache", || run("auto", warm.path()));
    report("vector add, auto, empty cache", || run("auto", new_cache().path()));
    report("vector add, jit, empty cache", || run("jit", new_cache().path()));
}
