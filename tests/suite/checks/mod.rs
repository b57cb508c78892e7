//! The sanitizer, `--check`, and the debugging options beside it. `tests/checks` has the programs.

mod false_positives;
mod planted;
mod python;
mod reports;
mod tools;

use std::fs;
use std::path::{Path, PathBuf};

use understudy_testkit::{Nvcc, ProcessOutput, Run, repository, understudy};

/// A program in `tests/checks`, built with the lines of its kernels and of its host code.
pub fn program(name: &str) -> PathBuf {
    Nvcc::new(format!("tests/checks/{name}.cu"))
        .flags(["-lineinfo", "-g", "-gencode=arch=compute_80,code=compute_80"])
        .program()
}

fn source(name: &str) -> String {
    fs::read_to_string(repository().join(format!("tests/checks/{name}.cu"))).unwrap()
}

/// The number of the line that ends in this comment.
fn line_of(name: &str, comment: &str) -> usize {
    1 + source(name).lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap()
}

fn run(options: &[&str], program: &Path, arguments: &[&str]) -> ProcessOutput {
    understudy().arg("run").args(options).arg(program).args(arguments).run()
}

/// Each finding in an outcome, from its rule on.
fn findings(outcome: &ProcessOutput) -> Vec<&str> {
    outcome.stderr.split("understudy: ").filter_map(|message| message.strip_prefix("error: ")).collect()
}
