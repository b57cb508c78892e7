//! What the user is told when something cannot work: the cause, the place and the fix, once.

use std::fs;
use std::process::Command;

use understudy_testkit::{ENGINES, Nvcc, ProcessOutput, Run, library, understudy, with_test_settings};

use crate::samples::Sample;

/// Asserts that we wrote exactly one message, and that it holds all of `parts`.
#[track_caller]
pub fn says_once(outcome: &ProcessOutput, parts: &[&str]) {
    assert_eq!(outcome.stderr.matches("understudy: ").count(), 1, "{outcome}");
    assert!(parts.iter().all(|part| outcome.stderr.contains(part)), "{parts:?}: {outcome}");
}

#[test]
fn a_program_without_ptx_is_told_the_flag_that_adds_it() {
    let program = Sample::named("vector_add").nvcc().flags(["-gencode", "arch=compute_80,code=sm_80"]).program();
    let advice = ["no PTX", "sm_80", "-gencode arch=compute_80,code=compute_80", "rebuild from clean"];
    let outcome = understudy().arg("run").arg(&program).run();
    says_once(&outcome, &advice);
    assert!(outcome.stderr.contains("gave 209"), "{outcome}");

    let outcome = understudy().arg("inspect").arg(&program).run();
    assert!(outcome.status.code() == Some(1) && advice.iter().all(|part| outcome.stdout.contains(part)), "{outcome}");
}

#[test]
fn a_missing_instruction_is_named_and_spares_its_neighbours() {
    let program = Nvcc::new("tests/programs/missing_instruction.cu")
        .flags(["-gencode=arch=compute_90a,code=compute_90a", "-lineinfo"])
        .program();
    let facts = ["needs_hopper", "wgmma.fence", "PTX line", "missing_instruction.cu:"];
    for engine in ENGINES {
        let outcome = understudy().args(["run", "--engine", engine]).arg(&program).run().expect_success();
        says_once(&outcome, &facts);
    }
    let outcome = understudy().arg("inspect").arg(&program).run();
    assert!(facts.iter().all(|fact| outcome.stdout.contains(fact)), "{outcome}");
    assert!(outcome.status.code() == Some(1) && outcome.stdout.ends_with("1 of 2 kernels can run\n"), "{outcome}");
}

#[test]
fn a_fault_names_its_kernel() {
    for engine in ENGINES {
        let outcome =
            understudy().args(["run", "--engine", engine]).arg(Sample::named("null_store").nvcc().program()).run();
        says_once(&outcome, &["store_to", "address"]);
    }
}

#[test]
fn a_bad_setting_lists_the_good_values_in_the_command_and_in_the_bare_library() {
    let outcome = understudy().args(["run", "--engine", "fast", "echo", "started"]).run();
    assert!(outcome.status.code() == Some(2) && outcome.stdout.is_empty(), "{outcome}");
    assert!(outcome.stderr.contains("use auto, jit or interpreter"), "{outcome}");

    let mut bare = Command::new(Sample::named("vector_add").nvcc().program());
    let outcome = with_test_settings(&mut bare).env("LD_PRELOAD", library()).env("UNDERSTUDY_ENGINE", "fast").run();
    assert!(!outcome.status.success());
    says_once(&outcome, &["UNDERSTUDY_ENGINE", "use auto, jit or interpreter"]);
}

#[test]
fn without_a_compiler_jit_fails_and_auto_interprets() {
    let program = Sample::named("ray_tracer").nvcc().program();
    for (engine, succeeds) in [("jit", false), ("auto", true)] {
        let mut run = understudy();
        run.args(["run", "--compiler", "/nonexistent", "--engine", engine]).arg(&program);
        // A picture of this size makes the kernel hot. Until then nobody looks for the compiler.
        let outcome = run.args(["/dev/null", "320", "180", "16"]).run();
        assert_eq!(outcome.status.success(), succeeds, "{outcome}");
        says_once(&outcome, &["the compiler was not found at /nonexistent"]);
    }
}

#[test]
fn an_unusable_cache_costs_only_a_message() {
    let mut run = understudy();
    run.args(["run", "--engine", "jit", "--cache-dir", "/dev/null/cache"]).arg(Sample::named("scan").nvcc().program());
    says_once(&run.run().expect_success(), &["/dev/null/cache", "UNDERSTUDY_CACHE_DIR"]);
}

#[test]
fn files_that_hold_no_kernels_are_refused_without_a_crash() {
    let dir = tempfile::tempdir().unwrap();
    let program = fs::read(Sample::named("vector_add").nvcc().program()).unwrap();
    let contents: [&[u8]; 4] = [b"", b"\x1b[2J\xff\x00", &program[..5000], &fs::read("/bin/sh").unwrap()];
    for (index, bytes) in contents.into_iter().enumerate() {
        let file = dir.path().join(index.to_string());
        fs::write(&file, bytes).unwrap();
        for subcommand in ["inspect", "compile"] {
            let outcome = understudy().arg(subcommand).arg(&file).run();
            assert!(outcome.status.code() == Some(1) && outcome.stderr.starts_with("understudy: "), "{outcome}");
            assert!(!outcome.stdout.contains('\x1b') && !outcome.stderr.contains('\x1b'), "{outcome}");
        }
    }
    says_once(&understudy().args(["inspect", "/nonexistent"]).run(), &["cannot read /nonexistent"]);
    says_once(&understudy().args(["inspect", "/"]).run(), &["/ is not a plain file"]);
}
