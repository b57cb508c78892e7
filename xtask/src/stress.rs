//! The long checks: fuzzing, the soak, and ThreadSanitizer. CI runs only short versions of the first two.

use std::process::Command;

use anyhow::{Context, Result};
use understudy_testkit::repository;

use crate::install::{self, Llvm};
use crate::{shell, tasks};

pub const TARGETS: [&str; 5] = ["api", "cache_entry", "image", "ptx", "suppressions"];

/// Sanitizers and coverage need options that a stable compiler takes only with this variable.
fn unstable(mut command: Command) -> Command {
    command.current_dir(repository()).env("RUSTC_BOOTSTRAP", "1");
    command
}

pub fn fuzz(only: Option<&str>, seconds: u64) -> Result<()> {
    install::nvcc()?;
    let cargo_fuzz = install::cargo_fuzz()?;
    let root = shell::target_dir().join("fuzz");
    for target in TARGETS.into_iter().filter(|&target| only.is_none_or(|only| only == target)) {
        // The other targets are readers, which have no `unsafe`.
        let calls_driver = target == "api";
        let sanitizer = if calls_driver { "address" } else { "none" };
        let features = if calls_driver { "libfuzzer,driver" } else { "libfuzzer" };
        let corpus = root.join("corpus").join(target);
        std::fs::create_dir_all(&corpus)?;
        let mut run = unstable(Command::new(&cargo_fuzz));
        run.envs([("CARGO_PROFILE_RELEASE_LTO", "off"), ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "1")]);
        run.env("FUZZ_SEEDS", &corpus).envs([("UNDERSTUDY_ENGINE", "interpreter"), ("UNDERSTUDY_THREADS", "2")]);
        run.args(["run", "--sanitizer", sanitizer, "--no-default-features", "--features", features]);
        run.args(["--codegen-units", "16", "--target-dir"]).arg(root.join(sanitizer)).arg(target).arg(&corpus);
        run.args(["--", "-timeout=10", "-print_final_stats=1", &format!("-max_total_time={seconds}")]);
        if calls_driver {
            // libFuzzer's entropic schedule would take most of the time.
            run.args(["-max_len=600", "-entropic=0", "-detect_leaks=0"]);
        }
        shell::run(run.arg(format!("-dict={}", corpus.with_extension("dict").display())))?;
    }
    Ok(())
}

pub fn soak(seconds: u64) -> Result<()> {
    let llvm = Llvm::ensure()?;
    shell::run(llvm.cargo().arg("build").args(tasks::OPTIMISED))?;
    let test = "test --locked --release --package understudy_fuzz --test soak -- --nocapture";
    shell::run(llvm.cargo().args(test.split(' ')).env("SOAK_SECONDS", seconds.to_string()))
}

/// The standard library is built too, or its locks would not be seen.
pub fn races() -> Result<()> {
    let host = shell::output(Command::new("rustc").args(["--print", "host-tuple"])).context("rustc does not run")?;
    let mut cargo = unstable(Command::new("cargo"));
    cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", install::rust_source()?.join("lib/rustlib/src/rust/library"));
    cargo.env("RUSTFLAGS", "-Zsanitizer=thread -Copt-level=0").env("TSAN_OPTIONS", "halt_on_error=1");
    cargo.args(["test", "--locked", "--package", "zluda_api", "--lib", "-Zbuild-std", "--target", &host]);
    // `loom` runs its threads on stacks of its own, which ThreadSanitizer cannot follow.
    shell::run(cargo.arg("--target-dir").arg(shell::target_dir().join("races")).args(["--", "--skip", "handle::races"]))
}
