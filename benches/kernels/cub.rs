//! CUB's device-wide algorithms beside plain loops. `cub.cu` times both, since CUB needs the CUDA runtime.

use understudy_testkit::{Nvcc, Run, understudy};

use crate::report;
use crate::worker::Runtime;

pub const SCAN: &str = "cub_scan";
pub const NAMES: [&str; 3] = [SCAN, "cub_reduce", "cub_radix_sort"];

/// Prints a row for each algorithm, run on one thread, and returns its time as a multiple of the loop's.
pub fn compare<'a>(names: &[&'a str], engine: Runtime) -> Vec<(&'a str, f64)> {
    if !names.is_empty() {
        report::table(&["Algorithm", &format!("{engine:?}"), "Plain loop", "Time / loop's"]);
    }
    let measure = |&name: &&'a str| {
        let flags = ["-O3", "-gencode=arch=compute_80,code=compute_80"];
        let program = Nvcc::new("benches/kernels/cub.cu").flags(flags).program();
        let mut run = understudy();
        run.args(["run", "--threads", "1", "--engine", &format!("{engine:?}")]).arg(program).arg(name);
        let answer = run.run().expect_success().stdout;
        let times: Vec<f64> = answer.split_whitespace().map(|time| time.parse().expect("a time")).collect();
        let [ours, plain] = times[..] else { panic!("`{answer}` is not two times") };
        let ratio = ours / plain;
        report::row(name, [report::time(ours), report::time(plain), format!("{ratio:.2}")]);
        (name, ratio)
    };
    names.iter().map(measure).collect()
}
