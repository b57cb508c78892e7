//! Replays the conformance cases on any driver, or records NVIDIA's answers to them.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use understudy_testkit::conformance;

use crate::install::{self, Llvm};
use crate::shell;

#[derive(clap::Args)]
pub struct Arguments {
    /// Files in tests/conformance/cases, without their extension [default: all that have answers]
    areas: Vec<String>,
    /// The libcuda.so.1 to ask [default: ours]
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// Replace the recorded answers with this library's, which must be NVIDIA's
    #[arg(long, requires = "library")]
    record: bool,
}

pub fn run(Arguments { mut areas, library, record }: Arguments) -> Result<()> {
    install::nvcc()?;
    shell::run(Llvm::ensure()?.cargo().args(["build", "--quiet"]))?;
    let library = library.map_or_else(|| Ok(understudy_testkit::library()), fs::canonicalize)?;
    if areas.is_empty() {
        areas = conformance::areas();
    }
    if record {
        let card = shell::output(
            Command::new("nvidia-smi").args(["--query-gpu=name,driver_version", "--format=csv,noheader"]),
        );
        let card = card.context("answers are recorded on NVIDIA's hardware, and nvidia-smi finds none")?;
        for area in &areas {
            let transcript = conformance::transcript(&library, area);
            fs::write(conformance::answers_file(area), format!("# {}\n{transcript}", card.replace(", ", ", driver ")))?;
        }
        return Ok(());
    }

    let mut total = 0;
    for area in &areas {
        let mismatches = conformance::mismatches(area, &conformance::transcript(&library, area));
        println!("== {area}: {} cases differ (- NVIDIA, + this driver)", mismatches.len());
        mismatches.iter().for_each(|mismatch| println!("{mismatch}\n"));
        total += mismatches.len();
    }
    let runner = conformance::runner();
    ensure!(
        total == 0,
        "{total} cases differ. To run one: LD_PRELOAD={} {} AREA CASE",
        library.display(),
        runner.display()
    );
    Ok(())
}
