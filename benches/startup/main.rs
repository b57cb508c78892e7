//! Times first runs, each in a new process: from loading a module to its first result, and a whole `understudy run`.
//! It also takes their peak memory, and the CPU time of a process that has a context and does nothing.

mod child;
mod generate;
#[path = "../report/mod.rs"]
mod report;

use std::path::Path;
use std::process::Command;

use understudy_testkit::{Nvcc, ProcessOutput, Run, Tool, understudy, with_test_settings};

use generate::Kernel;

const RUNS: usize = 21;
const LARGE_MODULE: usize = 20 << 20;

struct Measurement {
    seconds: f64,
    peak_bytes: f64,
}

/// Prints the best and the median time of [`RUNS`] runs, and their highest peak of memory. A first run warms up.
fn print(name: &str, target: Option<&str>, mut run: impl FnMut() -> Measurement) {
    run();
    let mut runs: Vec<Measurement> = (0..RUNS).map(|_| run()).collect();
    runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let peak_mib = runs.iter().map(|run| run.peak_bytes).fold(0.0, f64::max) / f64::from(1 << 20);
    let cells = [report::time(runs[0].seconds), report::time(runs[RUNS / 2].seconds), format!("{peak_mib:.0} MiB")];
    report::row(name, cells.into_iter().chain(target.map(String::from)));
}

fn new_folder() -> tempfile::TempDir {
    tempfile::tempdir().expect("a temporary folder")
}

fn whole_runs() {
    let program = Nvcc::new("tests/samples/vector_add.cu").program();
    let figures = |outcome: ProcessOutput| {
        let outcome = outcome.expect_success();
        Measurement { seconds: outcome.elapsed.as_secs_f64(), peak_bytes: outcome.peak_memory as f64 }
    };
    let run = |engine: &str, cache: &Path| {
        figures(understudy().args(["run", "--engine", engine, "--cache-dir"]).arg(cache).arg(&program).run())
    };
    let warm = new_folder();
    report::table(&["From start to exit", "Best", "Median", "Peak memory"]);
    print("`true` by itself", None, || figures(Command::new("true").run()));
    print("`understudy run true`", None, || figures(understudy().args(["run", "true"]).run()));
    print("Vector add, `jit`, warm cache", None, || run("jit", warm.path()));
    print("Vector add, `auto`, warm cache", None, || run("auto", warm.path()));
    print("Vector add, `auto`, empty cache", None, || run("auto", new_folder().path()));
    print("Vector add, `jit`, empty cache", None, || run("jit", new_folder().path()));
}

/// Does a job of [`child`] in a new process with an empty cache, and gives the two figures that it prints.
fn in_child(job: &str, image: &Path) -> [f64; 2] {
    let mut command = Command::new(std::env::current_exe().expect("this program has a path"));
    let cache = new_folder();
    with_test_settings(&mut command).env("UNDERSTUDY_CACHE_DIR", cache.path()).arg(job).arg(image);
    let answer = command.run().expect_success().stdout;
    let figures: Vec<f64> = answer.split_whitespace().map(|figure| figure.parse().expect("a number")).collect();
    figures.try_into().expect("two figures")
}

fn first_results(kernel: &Kernel) {
    let folder = new_folder();
    let [small, large, packed] = ["small.ptx", "large.ptx", "large.fatbin"].map(|name| folder.path().join(name));
    for (path, bytes) in [(&small, 0), (&large, LARGE_MODULE)] {
        std::fs::write(path, generate::module(kernel, bytes)).expect("the folder is writable");
    }
    // What nvcc runs to pack a program's PTX.
    let mut pack = Command::new(Tool::Cuda13.prefix().join("bin/fatbinary"));
    pack.args(["--create=large.fatbin", "-64", "--image3=kind=ptx,sm=80,file=large.ptx"]);
    pack.current_dir(&folder).run().expect_success();
    let packed_size = packed.metadata().expect("it was made").len() as f64 / 1e6;

    report::table(&["From module load to result, empty cache", "Best", "Median", "Peak memory", "Target"]);
    for (name, target, image) in [
        ("200 instructions on 256 threads", "2 ms", &small),
        ("The same from 20 MiB of PTX text", "300 ms, 150 MiB", &large),
        (&format!("The same packed in a fatbin of {packed_size:.1} MB"), "300 ms, 150 MiB", &packed),
    ] {
        print(name, Some(target), || {
            let [seconds, peak_bytes] = in_child("--first-result", image);
            Measurement { seconds, peak_bytes }
        });
    }
    let [seconds, wakes] = in_child("--idle", &small);
    report::table(&["A process with a context", "CPU time of the driver's threads", "Times that they woke"]);
    report::row(&format!("Idle for {:?}", child::IDLE), [report::time(seconds), wakes.to_string()]);
}

fn main() {
    let kernel = Kernel::new(0, 200);
    match &*std::env::args().collect::<Vec<_>>() {
        [_, job, image] if job == "--first-result" => child::first_result(image, &kernel),
        [_, job, image] if job == "--idle" => child::idle(image, &kernel),
        _ => {
            report::heading("First runs");
            // First, while this process is small: a child's peak memory starts from its parent's.
            whole_runs();
            first_results(&kernel);
        }
    }
}
