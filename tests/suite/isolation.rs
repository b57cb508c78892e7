//! The device is a separate machine: with default settings, a stray pointer gets the verdict that a GPU gives it.
//! `tests/isolation` has the programs and the answers.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use understudy_testkit::windows::{self, Binding, Mingw};
use understudy_testkit::{ENGINES, Nvcc, ProcessOutput, Run, arm, command, repository, understudy, with_test_settings};

/// One case for each way in which an address is tested or the host is kept out.
const SAMPLE: &[&str] = &[
    "write_each_on_heap",
    "gather_on_heap",
    "write_on_stack",
    "write_on_host_global",
    "write_on_freed_large_block",
    "legal_write_each_on_pinned",
    "legal_scatter_on_registered",
    "legal_table_of_rows_of_every_kind",
    "block_of_8_mib_again",
];

fn program(name: &str, flags: &[&str]) -> PathBuf {
    Nvcc::new(format!("tests/isolation/{name}.cu"))
        .flags(["-std=c++17", "-gencode=arch=compute_80,code=compute_80", "-lcuda"])
        .flags(flags.iter().copied())
        .program()
}

fn run(options: &[&str], program: &Path, cases: &[&str]) -> ProcessOutput {
    understudy().arg("run").args(options).arg(program).args(cases).run()
}

fn read_answers(name: &str) -> String {
    fs::read_to_string(repository().join(format!("tests/isolation/answers/{name}.txt"))).unwrap()
}

/// With no `cases`, the output must have every answer.
fn compare(output: &ProcessOutput, answers: &str, cases: &[&str]) {
    let answers = read_answers(answers);
    let is_wanted =
        |line: &&str| cases.is_empty() || line.split_once(':').is_some_and(|(name, _)| cases.contains(&name));
    let expected: BTreeSet<&str> = answers.lines().filter(is_wanted).collect();
    let found: BTreeSet<&str> = output.stdout.lines().collect();
    assert!(!expected.is_empty() && expected.len() >= cases.len());
    let missing: Vec<_> = expected.difference(&found).collect();
    let wrong: Vec<_> = found.difference(&expected).collect();
    assert!(missing.is_empty() && wrong.is_empty(), "expected {missing:#?}\nbut found {wrong:#?}");
}

fn replay(name: &str, flags: &[&str], options: &[&str]) {
    let program = program(name, flags);
    for engine in ENGINES {
        eprintln!("with --engine {engine}");
        compare(&run(&[options, &["--engine", engine]].concat(), &program, &[]), name, &[]);
    }
}

#[test]
fn stray_pointers_get_the_verdicts_of_a_gpu() {
    replay("cases", &["-lineinfo"], &[]);
}

#[test]
fn they_get_them_in_a_debug_build_too() {
    replay("cases", &["-G"], &[]);
}

#[test]
fn misaligned_matrices_fault_where_they_do_on_a_gpu() {
    replay("wmma", &[], &[]);
}

#[test]
fn peers_managed_memory_forks_and_exports_behave_as_documented() {
    replay("unrecorded", &[], &["--devices", "2"]);
}

#[test]
fn the_verdicts_hold_wherever_limits_move_the_process_s_map() {
    let program = program("cases", &["-lineinfo"]);
    for limits in ["ulimit -s unlimited", "ulimit -v 4000000", "ulimit -s unlimited && ulimit -v 4000000"] {
        for engine in ENGINES {
            let mut shell = Command::new("sh");
            with_test_settings(&mut shell).args(["-c", &format!(r#"{limits} && exec "$@""#), "sh"]).arg(command());
            compare(&shell.args(["run", "--engine", engine]).arg(&program).args(SAMPLE).run(), "cases", SAMPLE);
        }
    }
}

#[test]
fn the_verdicts_hold_under_address_sanitizer() {
    let program = program("cases", &["-Xcompiler=-fsanitize=address"]);
    for engine in ENGINES {
        let mut understudy = understudy();
        understudy.env("ASAN_OPTIONS", "detect_leaks=0").args(["run", "--engine", engine]);
        compare(&understudy.arg(&program).args(SAMPLE).run(), "cases", SAMPLE);
    }
}

#[test]
fn a_fault_names_the_kernel_the_source_line_and_the_cause() {
    let source = fs::read_to_string(repository().join("tests/isolation/cases.cu")).unwrap();
    let line = 1 + source.lines().position(|line| line.starts_with("__global__ void write_each")).unwrap();
    for engine in ENGINES {
        let output = run(&["--engine", engine], &program("cases", &["-lineinfo"]), &["write_each_on_heap"]);
        let place = format!("cases.cu:{line}, block (0, 0, 0), thread (0, 0, 0)");
        for part in
            ["kernel `write_each(int*, int*)` used an illegal address", "in host memory that is not pinned", &place]
        {
            assert!(output.stderr.contains(part), "no {part:?} in {output}");
        }
    }
}

#[test]
fn the_host_is_told_in_one_line_why_it_crashes() {
    let output = run(&[], &program("cases", &["-lineinfo"]), &["host_reads_device_memory"]);
    let lines: Vec<&str> = output.stderr.lines().collect();
    let is_explanation = |line: &str| line.starts_with("understudy: host code has dereferenced the device pointer 0x");
    assert!(matches!(lines[..], [line] if is_explanation(line)), "{output}");
}

const PORTABLE: &str = "tests/isolation/portable.cpp";

/// `start` gives the command that runs a platform's build of [`PORTABLE`] with an engine.
fn replay_portable_cases(start: impl Fn(&str) -> Command) {
    let answers = read_answers("cases");
    for engine in ENGINES {
        for case in [
            "write_each_on_heap",
            "scatter_on_heap",
            "write_on_freed_large_block",
            "legal_write_each_on_pinned",
            "legal_write_each_on_registered",
            "legal_scatter_on_registered",
        ] {
            let output = start(engine).arg(case).run().expect_success();
            let recorded = answers.lines().find(|line| line.starts_with(&format!("{case}:"))).unwrap();
            assert_eq!(output.stdout.trim_end(), recorded.trim_end_matches(", sum 0"), "{output}");
        }
    }
    let output = start("auto").arg("host_reads_device_memory").run();
    assert!(!output.status.success() && output.stderr.contains("has dereferenced the device pointer"), "{output}");
}

#[test]
fn the_verdicts_hold_on_arm() {
    let program = arm::driver_program(PORTABLE);
    replay_portable_cases(|engine| arm::emulated(&program, engine));
}

#[test]
fn the_verdicts_hold_on_windows() {
    let program = Mingw::new([PORTABLE]).program(Binding::Imported);
    replay_portable_cases(|engine| {
        let mut understudy = windows::understudy();
        understudy.args(["run", "--engine", engine]).arg(windows::path(&program));
        understudy
    });
}
