//! `run --require-gpu-use`.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use understudy_testkit::{Nvcc, ProcessOutput, Run, TIME_LIMIT, command, understudy, with_test_settings};

use crate::samples::Sample;

fn requiring() -> Command {
    let mut run = understudy();
    run.args(["run", "--require-gpu-use"]);
    run
}

/// Runs a script in which `$0` is a program with one kernel, and `$1` is `other`.
fn script(text: &str, other: &Path) -> ProcessOutput {
    requiring().args(["sh", "-c", text]).arg(Nvcc::new("tests/programs/one_kernel.cu").program()).arg(other).run()
}

#[track_caller]
fn ends(outcome: &ProcessOutput, status: i32, counts: &str) {
    assert!(outcome.status.code() == Some(status), "{outcome}");
    assert!(outcome.stderr.contains(&format!("understudy: {counts}")), "{outcome}");
}

#[test]
fn launches_count_in_every_process_however_it_ends() {
    let outcome = script(r#"cd /; "$0" & "$0" kill; "$0" _exit; "$0" replay; wait"#, "".as_ref());
    ends(&outcome, 0, "6 kernels launched, 0 refused\n");
}

#[test]
fn a_run_without_a_launch_fails() {
    for text in ["true", r#""$0" allocate"#, r#""$0" capture"#] {
        ends(&script(text, "".as_ref()), 1, "0 kernels launched, 0 refused: ");
    }
}

#[test]
fn a_refusal_fails_the_run_and_is_repeated_though_the_program_hid_it() {
    let without_ptx = Sample::named("vector_add").nvcc().flags(["-gencode", "arch=compute_80,code=sm_80"]);
    let unsupported = Nvcc::new("tests/programs/missing_instruction.cu")
        .flags(["-gencode=arch=compute_90a,code=compute_90a", "-lineinfo"]);
    for (build, counts, reason) in [
        (without_ptx, "1 kernel launched, 1 refused", "no PTX"),
        (unsupported, "2 kernels launched, 1 refused", "needs_hopper"),
    ] {
        let outcome = script(r#""$1" > /dev/null 2>&1; "$0""#, &build.program());
        ends(&outcome, 1, counts);
        assert!(outcome.stderr.contains(reason), "{outcome}");
    }
    let without_compiler = r#""$0"; UNDERSTUDY_ENGINE=jit UNDERSTUDY_COMPILER=/nonexistent "$0"; true"#;
    ends(&script(without_compiler, "".as_ref()), 1, "1 kernel launched, 1 refused");
}

#[test]
fn an_inner_run_counts_for_the_outer_one_too() {
    let outcome = script(r#""$0"; "$1" run --require-gpu-use "$0"; "$1" run "$0""#, &command());
    assert_eq!(outcome.stderr, "understudy: 1 kernel launched, 0 refused\nunderstudy: 3 kernels launched, 0 refused\n");
}

#[test]
fn the_program_keeps_its_arguments_its_streams_and_its_failure() {
    let mut run = requiring();
    run.args(["sh", "-c", r#"cat; echo "$0" >&2; exit 42"#, "--require-gpu-use"]);
    let outcome = run.run_with(b"in", TIME_LIMIT);
    ends(&outcome, 42, "0 kernels launched");
    assert!(outcome.stdout == "in" && outcome.stderr.starts_with("--require-gpu-use\n"), "{outcome}");
    assert_eq!(requiring().arg("/nonexistent").run().status.code(), Some(127));
}

#[test]
fn the_program_keeps_its_signals() {
    assert_eq!(requiring().args(["sh", "-c", "kill -SEGV $$"]).run().status.signal(), Some(libc::SIGSEGV));

    // The signal comes from a third process, as a CI runner's would.
    let catching = r#"trap 'exit 7' TERM; sh -c "kill -TERM $PPID"; while :; do sleep 0.01; done"#;
    assert_eq!(requiring().args(["sh", "-c", catching]).run().status.code(), Some(7));

    let [bare, ours] = ["", r#""$0" run --require-gpu-use"#].map(|run| {
        let script = format!("trap '' PIPE HUP CHLD; exec {run} grep -E 'Sig(Ign|Blk)' /proc/self/status");
        with_test_settings(&mut Command::new("bash")).args(["-c", &script]).arg(command()).run().stdout
    });
    assert!(bare.contains("SigBlk") && bare == ours, "{bare}{ours}");
}

#[test]
fn killing_the_command_kills_the_program() {
    // `cat` ends only when nothing holds the pipe any more.
    let script = r#""$0" run --require-gpu-use sh -c 'kill -KILL $PPID; exec sleep 1000' | cat"#;
    let dir = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    with_test_settings(&mut shell).env("TMPDIR", dir.path()).args(["-c", script]).arg(command()).run().expect_success();
}
