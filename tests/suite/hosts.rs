//! Real hosts that have handlers for faults, or that start many processes. They are in `tests/programs/hosts`.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use understudy_testkit::{Nvcc, Run, client_environment, repository};

use crate::guest::{Scratch, passes_saying};

fn source(name: &str) -> PathBuf {
    repository().join("tests/programs/hosts").join(name)
}

fn kernels() -> Nvcc {
    Nvcc::new(source("kernels.cpp")).flags(["-cudart=none", "-lcuda"])
}

fn library() -> PathBuf {
    kernels().flags(["-shared", "-Xcompiler=-fPIC"]).program()
}

#[test]
fn pythons_faulthandler_reports_only_its_own_fault() {
    for order in ["before", "after"] {
        let scratch = Scratch::new();
        let outcome =
            scratch.command().arg("python3").args([source("with_faulthandler.py"), library()]).arg(order).run();
        assert!(outcome.stdout == "ok\n" && outcome.status.signal() == Some(libc::SIGSEGV), "{outcome}");
        assert_eq!(outcome.stderr.matches("Fatal Python error: Segmentation fault").count(), 1, "{outcome}");
    }
}

#[test]
fn a_jvm_keeps_its_null_checks() {
    let late = r#"LAUNCH_EARLY=1 LD_PRELOAD="$LD_PRELOAD:./kernels.so""#;
    for variables in ["", late] {
        let scratch = Scratch::new();
        std::os::unix::fs::symlink(library(), scratch.0.path().join("kernels.so")).unwrap();
        let script = format!(r#"{variables} exec java -XX:TieredStopAtLevel=1 -XX:-UsePerfData "$0" "$1""#);
        let outcome = scratch.command().args(["sh", "-c", &script]).args([source("Host.java"), library()]).run();
        passes_saying(outcome, "illegal address");
    }
}

#[test]
fn address_sanitizer_reports_only_the_programs_fault() {
    let program = kernels().source(source("sanitized.cpp")).flags(["-Xcompiler=-fsanitize=address"]).program();
    let scratch = Scratch::new();
    passes_saying(scratch.command().arg(&program).run(), "illegal address");
    let outcome = scratch.command().arg(&program).arg("crash").run();
    assert!(outcome.stdout == "ok\n" && outcome.stderr.contains("AddressSanitizer: SEGV"), "{outcome}");
}

#[test]
fn eight_workers_of_pytest_share_a_cache() {
    let scratch = Scratch::new();
    let mut run = scratch.command();
    run.env("KERNELS", library()).args(["--threads", "1"]).arg(client_environment("numba-cuda").join("bin/python"));
    run.args(["-B", "-m", "pytest", "-n", "8", "-p", "no:cacheprovider"]).arg(source("test_workers.py"));
    let outcome = run.env("PYTHONDONTWRITEBYTECODE", "1").run().expect_success();
    assert!(outcome.stdout.contains("8 workers") && outcome.stdout.contains("16 passed"), "{outcome}");
    assert_eq!(scratch.entries().len(), 1);
}

#[test]
fn four_ranks_of_mpi_share_a_cache() {
    let scratch = Scratch::new();
    let program = kernels().source(source("ranks.cpp")).flags(["-ccbin=mpicxx"]).program();
    let mut run = scratch.command();
    run.args(["--threads", "2", "mpirun", "-n", "4", "--oversubscribe", "--allow-run-as-root"]);
    // Nothing may leave this machine.
    for (name, value) in [("pml", "ob1"), ("btl", "self,vader"), ("osc", "sm"), ("oob_tcp_if_include", "lo")] {
        run.args(["--mca", name, value]);
    }
    assert_eq!(run.arg(program).run().expect_success().stdout, "168\n");
    assert_eq!(scratch.entries().len(), 1);
}
