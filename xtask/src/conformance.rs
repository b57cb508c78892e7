//! Replays the conformance cases on any driver, or records NVIDIA's answers to them, or runs a client's tests.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use understudy_testkit::conformance;

use crate::clients::{self, Client, Extent, RunOptions};
use crate::install::{self, Llvm};
use crate::{shell, tasks};

#[derive(clap::Args)]
pub struct Arguments {
    /// Files in tests/conformance/cases, without their extension [default: all that have answers]; or clients, which
    /// are the folders in tests/clients that have an expected.txt
    #[arg(value_name = "AREA|CLIENT")]
    areas: Vec<String>,
    /// The libcuda.so.1 to ask [default: ours]
    #[arg(long, value_name = "FILE")]
    library: Option<PathBuf>,
    /// Replace the recorded answers with this library's, which must be NVIDIA's
    #[arg(long, requires = "library")]
    record: bool,
    /// Run only the part of a client's tests that CI runs
    #[arg(long, conflicts_with = "sample")]
    slice: bool,
    /// Run only this percentage of a client's tests, chosen by a digest of their names
    #[arg(long, value_name = "PERCENT")]
    sample: Option<f64>,
    /// Keep a client's caches and outcomes from the last run, and run only what failed or was not reached
    #[arg(long)]
    resume: bool,
    /// Run a client's tests under --check, and list the findings in findings.sarif beside their log
    #[arg(long)]
    check: bool,
}

pub fn run(Arguments { areas, library, record, slice, sample, resume, check }: Arguments) -> Result<()> {
    let clients: Vec<_> = areas.iter().filter_map(|name| Client::from_str(name, false).ok()).collect();
    if clients.is_empty() {
        let is_for_clients = slice || sample.is_some() || resume || check;
        ensure!(!is_for_clients, "--slice, --sample, --resume and --check need the name of a client");
        return run_areas(areas, library, record);
    }
    ensure!(clients.len() == areas.len() && !record, "clients do not go with areas, or with --record");
    let library = match library {
        Some(library) => std::path::absolute(library)?,
        None => tasks::install_for_clients(!slice)?,
    };
    ensure!(library.is_file(), "{} is not a file", library.display());
    let extent = if slice { Extent::Slice } else { sample.map_or(Extent::Whole, Extent::Sample) };
    let options = RunOptions { library: &library, extent, resume, check, jobs: clients::cores() };
    for client in clients {
        client.run(options)?;
    }
    Ok(())
}

fn run_areas(mut areas: Vec<String>, library: Option<PathBuf>, record: bool) -> Result<()> {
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
        for mismatch in &mismatches {
            println!("{mismatch}\n");
        }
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
