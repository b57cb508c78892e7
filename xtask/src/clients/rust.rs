//! The clients that are crates.
//!
//! Each client's folder is a small crate whose lock file pins it. Cargo builds and runs the tests on our driver, as a
//! user would, but each in a process of its own: some make their context fault on purpose, and some measure free
//! memory.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, iter};

use anyhow::{Result, ensure};
use understudy_testkit::{ProcessOutput, Run, TIME_LIMIT, tools_dir};

use super::run::{ClientRun, Extent};
use crate::install;

const BUILD_LIMIT: Duration = Duration::from_secs(1800);

type Variables = Vec<(&'static str, OsString)>;

pub struct CrateSuite {
    /// The package whose unit tests run.
    package: &'static str,
    /// Installs the toolkit. Returns its prefix, and the variables that the build and the tests need.
    prepare: fn() -> Result<(PathBuf, Variables)>,
    /// Tests that compare timings, so that the machine's load decides them. The slice leaves them out, and elsewhere a
    /// failure counts as skipped.
    timed: &'static [&'static str],
}

pub const CUDARC: CrateSuite = CrateSuite {
    package: "cudarc",
    // Some tests need a second device.
    prepare: || Ok((install::nvcc()?, vec![("UNDERSTUDY_DEVICES", "2".into())])),
    timed: &[
        "test_default_pinned_host_reads_are_faster_than_write_combined",
        "test_multi_stream_concurrent_reads",
        "test_par_launch",
        "test_pinned_copy_is_faster",
    ],
};

pub const NNCOMBINATOR: CrateSuite = CrateSuite {
    package: "nncombinator_memory",
    prepare: || {
        // Its memory needs neither cuBLAS nor cuDNN, so the runtime is linked in their place. Without `CUDA_PATH` it
        // builds no kernels, for which nvcc 13 is too new.
        let toolkit = install::nvcc()?;
        let folders = ["CUBLAS_LIB_DIR", "CUDNN_LIB_DIR"].map(|name| (name, toolkit.join("lib").into()));
        let others = [("CUBLAS_LIBS", "cudart"), ("CUDNN_LIBS", "cudart"), ("UNDERSTUDY_MEMORY", "10GiB")];
        Ok((toolkit, folders.into_iter().chain(others.map(|(name, value)| (name, value.into()))).collect()))
    },
    timed: &[],
};

pub const SINGE_NPP: CrateSuite = CrateSuite {
    package: "singe_npp_memory",
    prepare: || toolkit_with_npp().map(|toolkit| (toolkit.clone(), vec![("CUDA_PATH", toolkit.into())])),
    timed: &[],
};

fn toolkit_with_npp() -> Result<PathBuf> {
    const WHEELS: &str = "cuda-toolkit[cudart,npp,nvrtc]==13.0.*";
    let dir = tools_dir().join("npp-13.0");
    let prefix = dir.join("nvidia/cu13");
    install::once_in(&dir, WHEELS, "NPP 13.0 from NVIDIA's wheels", |dir| {
        install::pip(dir, &[WHEELS])?;
        // The linker looks for names that the wheels lack.
        for entry in fs::read_dir(prefix.join("lib"))?.collect::<Result<Vec<_>, _>>()? {
            if let Some(name) = entry.file_name().to_str().and_then(|name| name.strip_suffix(".13")) {
                symlink(entry.file_name(), entry.path().with_file_name(name))?;
            }
        }
        Ok(())
    })?;
    Ok(prefix)
}

impl CrateSuite {
    pub(super) fn run(&self, run: &ClientRun) -> Result<()> {
        ensure!(!matches!(run.options.extent, Extent::Sample(_)), "a crate's tests are too few to sample");
        let (toolkit, variables) = (self.prepare)()?;
        let mut log = String::new();
        let mut cargo_test = |arguments: &[&str], limit| -> Result<ProcessOutput> {
            let mut cargo = run.command(env::var_os("CARGO").unwrap_or("cargo".into()))?;
            let search_path = iter::once(toolkit.join("lib")).chain(run.options.library.parent().map(PathBuf::from));
            cargo.env_remove("CUDA_PATH").envs(variables.clone()).env("LD_LIBRARY_PATH", env::join_paths(search_path)?);
            cargo.args(["test", "--locked", "--lib", "--package", self.package]);
            cargo.arg("--manifest-path").arg(run.sources.join("Cargo.toml"));
            cargo.arg("--target-dir").arg(tools_dir().join("crates").join(self.package));
            let outcome = cargo.arg("--").args(arguments).run_with(&[], limit);
            log += &outcome.to_string();
            fs::write(run.log(), &log)?;
            Ok(outcome)
        };

        let list = cargo_test(&["--list"], BUILD_LIMIT)?;
        ensure!(list.status.success(), "{list}");
        let settled = fs::read_to_string(run.settled())?;
        let settled: BTreeSet<_> = settled.lines().collect();
        let mut outcomes = File::options().create(true).append(true).open(run.outcomes())?;
        for test in list.stdout.lines().filter_map(|line| line.strip_suffix(": test")) {
            let is_timed = self.timed.iter().any(|name| test.ends_with(name));
            if settled.contains(test) || (is_timed && run.options.extent == Extent::Slice) {
                continue;
            }
            let (word, detail) = classify(&cargo_test(&["--include-ignored", "--exact", test], TIME_LIMIT)?);
            writeln!(outcomes, "{}\t{test}\t{detail}", if is_timed && word == "failed" { "skipped" } else { word })?;
        }
        Ok(())
    }
}

/// The word for the file of outcomes, and the detail. A test whose process did not live to give its result has crashed.
fn classify(outcome: &ProcessOutput) -> (&'static str, String) {
    if outcome.status.success() && outcome.stdout.contains("test result: ok. 1 passed") {
        return ("passed", String::new());
    }
    let panic = outcome.stdout.lines().skip_while(|line| !line.contains("panicked at")).nth(1);
    let detail = panic.or(outcome.stdout.lines().find(|line| line.starts_with("Error: "))).unwrap_or_default();
    let word = if outcome.stdout.contains("test result: FAILED") { "failed" } else { "crashed" };
    (word, detail.replace('\t', " "))
}
