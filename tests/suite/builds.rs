//! Builds under `run` and `env`. They call nvcc by its full path, and nothing in them knows of us.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use understudy_testkit::{ProcessOutput, Run, Tool, command, repository, understudy, with_test_settings};

fn nvcc() -> PathBuf {
    Tool::Cuda13.prefix().join("bin/nvcc")
}

/// Runs nvcc in `dir` on a program that checks its one kernel.
fn build(dir: &Path, options: &str) -> ProcessOutput {
    let source = repository().join("tests/programs/one_kernel.cu");
    let mut run = understudy();
    run.current_dir(dir).arg("run").arg(nvcc()).arg(source).args(options.split(' ')).args(["-o", "product"]);
    let outcome = run.run().expect_success();
    assert_eq!(outcome.stderr, "", "{outcome}");
    outcome
}

fn programs_run(builds: &[&str]) {
    let dir = tempfile::tempdir().unwrap();
    for options in builds {
        build(dir.path(), options);
        understudy().args(["run", "--require-gpu-use"]).arg(dir.path().join("product")).run().expect_success();
    }
}

#[test]
fn programs_built_for_real_architectures_run() {
    programs_run(&["-arch=native -G -Werror all-warnings", "-gencode arch=compute_80,code=sm_80 -rdc=true"]);
}

#[test]
fn a_program_optimised_at_link_time_runs() {
    programs_run(&["-arch=native -dlto"]);
}

#[test]
fn nvccs_other_products_are_still_made_and_have_ptx() {
    let dir = tempfile::tempdir().unwrap();
    for (options, start) in [
        ("-ptx -arch=native", &b"//"[..]),
        ("-cubin -arch=sm_80 -Werror all-warnings", b"\x7fELF"),
        ("-cubin -arch=native -G -Werror all-warnings", b"\x7fELF"),
        ("-fatbin -arch=compute_80 -code=sm_80", b"\x50\xed\x55\xba"),
    ] {
        build(dir.path(), options);
        let product = dir.path().join("product");
        assert!(fs::read(&product).unwrap().starts_with(start), "{options}");
        understudy().arg("inspect").arg(product).run().expect_success();
    }
}

/// Runs `script` in a shell that has applied `env`, in an empty folder, with the project's folder as `$1`.
fn project(name: &str, script: &str) -> ProcessOutput {
    let dir = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    with_test_settings(&mut shell).current_dir(&dir).env("CUDACXX", nvcc()).env("CUDA_PATH", Tool::Cuda13.prefix());
    shell.arg("-ec").arg(format!("eval \"$(\"$0\" env)\"; {script}"));
    shell.arg(command()).arg(repository().join("tests/projects").join(name)).run().expect_success()
}

fn cmake_project_passes(architectures: &str) {
    let configure = format!("cmake -S \"$1\" -B . -DCMAKE_CUDA_ARCHITECTURES={architectures}");
    let outcome = project("cmake", &format!("{configure}; cmake --build .; \"$0\" run --require-gpu-use ctest"));
    assert!(outcome.stdout.contains("100% tests passed") && outcome.stdout.contains("2/2 Test"), "{outcome}");
}

#[test]
fn a_cmake_project_for_the_native_architecture() {
    cmake_project_passes("native");
}

#[test]
fn a_cmake_project_for_a_real_architecture() {
    cmake_project_passes("80-real");
}

#[test]
fn a_crate_that_asks_nvidia_smi_and_runs_nvcc() {
    let test = format!("cp -r \"$1\"/. .; '{}' test --offline --lib --target-dir target", env!("CARGO"));
    let outcome = project("crate", &test);
    assert!(outcome.stdout.contains("1 passed"), "{outcome}");
}
