//! The product for Windows, under Wine. The programs are in `tests/windows`, and are built by MinGW.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use understudy_testkit::windows::{Binding, Mingw, built_command, path, runtime, understudy, wine};
use understudy_testkit::{ENGINES, Nvcc, ProcessOutput, Product, Run, TIME_LIMIT, conformance};

const MEMORY_AREAS: [&str; 7] =
    ["arrays", "copies", "host_memory", "linear_memory", "memory_kinds", "pools", "virtual_memory"];
/// The other areas whose cases need nothing of Linux's.
const OTHER_AREAS: [&str; 6] = ["capture", "contexts", "launches", "streams", "surfaces", "textures"];

const PASSING_OUTPUT: &str =
    "histogram ok\nrecurse ok\nreverse_block ok\nscale ok\nsquare_root ok\nsum_warp ok\nuse_heap ok\n";

fn with_kernels(name: &str) -> Mingw {
    let fatbin = Nvcc::new("tests/windows/kernels.cu").flags(["-lineinfo"]).build(Product::Fatbin);
    Mingw::new([format!("tests/windows/{name}.cpp")]).flag(format!("-DFATBIN={:?}", fatbin.display()))
}

pub fn driver() -> PathBuf {
    with_kernels("driver").program(Binding::Imported)
}

fn parent() -> PathBuf {
    Mingw::new(["tests/windows/parent.cpp"]).program(Binding::None)
}

fn run(options: &[&str], program: &Path) -> Command {
    let mut run = understudy();
    run.arg("run").args(options).arg(path(program));
    run
}

fn output(outcome: &ProcessOutput) -> String {
    outcome.stdout.replace("\r\n", "\n")
}

#[track_caller]
pub fn runs_every_kernel(command: &mut Command) {
    let outcome = command.run().expect_success();
    let is_quiet = outcome.stderr.lines().all(|line| line == "understudy: 7 kernels launched, 0 refused");
    assert!(output(&outcome).starts_with(PASSING_OUTPUT) && is_quiet, "{outcome}");
}

fn conforms(areas: &[&str], start: impl Fn(&Mingw, &str) -> Command) {
    let runner = Mingw::new(conformance::sources(&[&MEMORY_AREAS[..], &OTHER_AREAS].concat(), "windows"));
    let mismatches = |area: &&str| {
        let transcript = output(&start(&runner, area).run().expect_success());
        let transcript = transcript.trim_end_matches("status 0\n");
        conformance::mismatches_under(&["differences", "differences/windows"], area, transcript)
    };
    let mismatches: Vec<_> = areas.iter().flat_map(mismatches).collect();
    assert!(mismatches.is_empty(), "- NVIDIA, + Understudy\n\n{}", mismatches.join("\n\n"));
}

/// Runs the kernels and the conformance cases about memory, in both engines. `start` makes the command for a program,
/// its argument and an engine.
fn serves(start: impl Fn(&Mingw, &str, &str) -> Command) {
    for engine in ENGINES {
        runs_every_kernel(&mut start(&with_kernels("driver"), "all", engine));
        conforms(&MEMORY_AREAS, |runner, area| start(runner, area, engine));
    }
}

fn run_with_binding(program: &Mingw, binding: Binding, argument: &str, engine: &str) -> Command {
    let mut command = run(&["--engine", engine], &program.program(binding));
    command.arg(argument);
    command
}

fn serves_a_program_that_loads_by(way: &str) {
    serves(|program, argument, engine| {
        let mut command = run_with_binding(program, Binding::Loaded, argument, engine);
        command.env("LOADING", way);
        command
    });
    let alone = wine(with_kernels("driver").program(Binding::Loaded)).env("LOADING", way).run();
    assert!(alone.stderr.contains("no driver"), "{alone}");
}

#[test]
fn a_program_that_imports_the_driver() {
    serves(|program, argument, engine| run_with_binding(program, Binding::Imported, argument, engine));
}

#[test]
fn a_program_that_loads_it_by_name() {
    serves_a_program_that_loads_by("name");
}

#[test]
fn a_program_that_searches_system32() {
    serves_a_program_that_loads_by("system32");
}

#[test]
fn a_program_that_loads_it_by_its_full_path() {
    serves_a_program_that_loads_by("path");
}

#[test]
fn a_child_process() {
    serves(|program, argument, engine| {
        let mut command = run(&["--engine", engine], &parent());
        let child = path(&program.program(Binding::Loaded));
        command.env("LOADING", "path").env("CHILD", format!("\"{child}\" {argument}"));
        command
    });
}

#[test]
fn a_batch_file() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("test all.bat"), format!("@\"{}\" %1\r\n", path(&driver()))).unwrap();
    runs_every_kernel(understudy().current_dir(&dir).args(["run", "test all", "all"]));
}

#[test]
fn streams_launches_and_textures_conform() {
    conforms(&OTHER_AREAS, |runner, area| run_with_binding(runner, Binding::Imported, area, "auto"));
}

fn on_runtime(version: u32, engine: &str) -> Command {
    let mut command = run(&["--engine", engine], &with_kernels("runtime").program(Binding::Runtime(version)));
    command.env("WINEPATH", path(runtime(version).parent().unwrap()));
    command
}

#[test]
fn nvidias_runtimes_11_and_12_allocate_copy_and_launch() {
    for version in [11, 12] {
        for engine in ENGINES {
            runs_every_kernel(&mut on_runtime(version, engine));
        }
    }
}

#[test]
fn nvidias_runtime_13_is_refused_with_the_reason() {
    let outcome = on_runtime(13, "auto").run();
    assert!(outcome.stderr.contains("build with CUDA 12") && outcome.stderr.contains("error 801"), "{outcome}");
}

#[test]
fn the_command_line_the_input_and_the_exit_code_are_kept() {
    const ARGUMENTS: &str = r#"plain  "two words" "" a\"b "c:\dir\\" --engine größe ^&| "unclosed"#;
    let installed = understudy().get_args().next().unwrap().to_owned();
    let program = path(&parent());
    let line = format!("\"{}\" run --threads \"2\" \"{program}\" {ARGUMENTS}", path(installed.as_ref()));
    let outcome = wine(parent()).env("CHILD", line).run_with(b"input\n", TIME_LIMIT);
    assert_eq!(output(&outcome), format!("\"{program}\" {ARGUMENTS}\ninput\nstatus 40001234\n"), "{outcome}");

    let outcome = understudy().args(["run", "no-such-program"]).run();
    assert!(outcome.status.code() == Some(127) && outcome.stderr.contains("no-such-program"), "{outcome}");
}

#[test]
fn killing_the_command_kills_the_program() {
    let killer = Mingw::new(["tests/windows/killer.cpp"]).program(Binding::None);
    let installed = understudy().get_args().next().unwrap().to_owned();
    let line = format!("\"{}\" run \"{}\"", path(installed.as_ref()), path(&killer));
    assert_eq!(output(&wine(killer).env("CHILD", line).run().expect_success()), "ended\n");
}

#[test]
fn a_kernels_fault_is_an_error_and_the_programs_is_its_own() {
    for engine in ENGINES {
        let outcome = run(&["--engine", engine], &driver()).arg("fault").run().expect_success();
        assert_eq!(output(&outcome), "the kernel's fault\nthe program's own fault\n");
        assert!(outcome.stderr.contains("illegal address") && outcome.stderr.contains("`scale`"), "{outcome}");
    }
}

#[test]
fn a_kernel_prints_in_order() {
    let outcome = run(&[], &driver()).arg("greet").run().expect_success();
    assert_eq!(
        outcome.stdout,
        "before\r\nthread 0 has 0.5 and 1099511627776\r\nthread 1 has 0.5 and 1099511627776\r\n"
    );
}

#[test]
fn the_checks_name_a_line_and_fail_the_run() {
    runs_every_kernel(&mut run(&["--check", "--require-gpu-use"], &driver()));
    let outcome = run(&["--check"], &driver()).arg("overrun").run();
    let is_named = outcome.stderr.contains("error: out-of-bounds") && outcome.stderr.contains("kernels.cu:5");
    assert!(is_named && outcome.status.code() == Some(1), "{outcome}");
}

#[test]
fn a_trace_has_every_call() {
    let dir = tempfile::tempdir().unwrap();
    runs_every_kernel(run(&["--trace=calls.txt"], &driver()).current_dir(&dir));
    assert_eq!(fs::read_to_string(dir.path().join("calls.txt")).unwrap().matches("cuLaunchKernel(").count(), 7);
}

#[test]
fn doctor_and_inspect_work() {
    understudy().arg("doctor").run().expect_success();
    let outcome = understudy().arg("inspect").arg(path(&driver())).run().expect_success();
    assert!(output(&outcome).ends_with("8 of 8 kernels can run\n"), "{outcome}");
}

#[test]
fn without_llvm_kernels_are_interpreted_and_the_jit_says_what_it_needs() {
    let cache = tempfile::tempdir().unwrap();
    let under = |engine| {
        let mut command = wine(built_command());
        command.args(["run", "--engine", engine, "--cache-dir", &path(cache.path()), &path(&driver())]).run()
    };
    assert_eq!(output(&under("auto").expect_success()), PASSING_OUTPUT);
    let outcome = under("jit");
    assert!(!outcome.status.success() && outcome.stderr.contains("LLVM-C.dll was not found; install"), "{outcome}");
}

#[test]
fn what_is_missing_or_unsupported_is_named() {
    for (backend, message) in [("hip", "HIP 6 or 7 was not found"), ("nvidia", "not supported on Windows")] {
        let outcome = run(&["--backend", backend], &driver()).run();
        assert!(!outcome.status.success() && outcome.stderr.contains(message), "{outcome}");
    }
}
