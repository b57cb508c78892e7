//! The ways in which a program comes to load our library, and the runtimes that it may bring.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use understudy_testkit::{Nvcc, Run, Tool, library, understudy, with_test_settings};

use crate::samples::Sample;

fn install(dir: &Path) {
    understudy().arg("install").arg(dir).run().expect_success();
}

/// The JIT is demanded, so that an installed library has to find its compiler by itself.
fn passes_three_ways(sample: &Sample, program: &Path) {
    sample.passes(program, &["--engine", "jit"]);
    let dir = tempfile::tempdir().unwrap();
    install(dir.path());
    for (variable, value) in [("LD_PRELOAD", dir.path().join("libcuda.so.1")), ("LD_LIBRARY_PATH", dir.path().into())] {
        let mut bare = Command::new(program);
        sample.judge(with_test_settings(&mut bare).env(variable, value).env("UNDERSTUDY_ENGINE", "jit").run());
    }
}

/// nvcc 13.0 builds for every runtime, since the wheels of earlier toolkits hold no nvcc. These samples call only
/// functions that have not changed.
fn shared_runtime_passes(runtime: Tool, file: &str, adapt: fn(Nvcc) -> Nvcc) {
    let dir = runtime.prefix().join("lib");
    let link = [format!("-L{}", dir.display()), format!("-Xlinker=-l:{file},-rpath,{}", dir.display())];
    for sample in ["symbols", "streams", "device_reset"].map(Sample::named) {
        let program = adapt(sample.nvcc()).flags(link.clone()).program();
        let needs = Command::new("readelf").arg("--dynamic").arg(&program).run().expect_success().stdout;
        assert!(needs.matches("[libcudart").count() == 1 && needs.contains(file), "{needs}");
        passes_three_ways(&sample, &program);
    }
}

#[test]
fn static_runtime() {
    let sample = Sample::named("vector_add");
    passes_three_ways(&sample, &sample.nvcc().program());
}

#[test]
fn linked_to_the_driver() {
    let sample = Sample::named("driver_api");
    passes_three_ways(&sample, &sample.nvcc().program());
}

#[test]
fn shared_runtime_13_0() {
    shared_runtime_passes(Tool::Cuda13, "libcudart.so.13", |nvcc| nvcc.flags(["-cudart", "shared"]));
}

#[test]
fn shared_runtime_12_9() {
    shared_runtime_passes(Tool::Cudart12, "libcudart.so.12", |nvcc| nvcc.flags(["-cudart", "none"]));
}

#[test]
fn shared_runtime_11_8() {
    shared_runtime_passes(Tool::Cudart11, "libcudart.so.11.0", |nvcc| {
        nvcc.flags(["-cudart", "none"]).source("tests/programs/launch_by_address.cpp")
    });
}

#[test]
fn a_program_built_with_address_sanitizer_starts() {
    let sample = Sample::named("vector_add");
    let program = sample.nvcc().flags(["-Xcompiler=-fsanitize=address"]).program();
    sample.passes(&program, &["--engine", "jit"]);
}

#[test]
fn an_installed_folder_can_be_moved_and_runs_programs_itself() {
    let root = tempfile::tempdir().unwrap();
    let first = root.path().join("new/folder");
    let moved = root.path().join("it's moved");
    install(&first);
    install(&first);
    fs::rename(first, &moved).unwrap();
    assert_eq!(fs::read_dir(&moved).unwrap().count(), 8);
    assert_eq!(fs::read(moved.join("libcuda.so")).unwrap(), fs::read(library()).unwrap());

    let sample = Sample::named("vector_add");
    let mut installed = Command::new(moved.join("understudy"));
    sample
        .judge(with_test_settings(&mut installed).args(["run", "--engine", "jit"]).arg(sample.nvcc().program()).run());
}

#[test]
fn install_leaves_another_driver_alone() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("libcuda.so.1"), "someone else's").unwrap();
    let outcome = understudy().arg("install").arg(dir.path()).run();
    assert!(outcome.status.code() == Some(1) && outcome.stderr.contains("is another driver"), "{outcome}");
    assert_eq!(fs::read_to_string(dir.path().join("libcuda.so.1")).unwrap(), "someone else's");
}

#[test]
fn a_folder_with_only_the_driver_works_and_keeps_its_own_nvidia_smi() {
    let whole = tempfile::tempdir().unwrap();
    let bare = tempfile::tempdir().unwrap();
    fs::write(whole.path().join("nvidia-smi"), "a stub").unwrap();
    let outcome = understudy().arg("install").arg(whole.path()).run().expect_success();
    assert!(outcome.stderr.contains("nvidia-smi is not Understudy's"), "{outcome}");
    assert_eq!(fs::read_to_string(whole.path().join("nvidia-smi")).unwrap(), "a stub");

    for name in ["libcuda.so.1", "understudy"] {
        fs::rename(whole.path().join(name), bare.path().join(name)).unwrap();
    }
    let mut command = Command::new(bare.path().join("understudy"));
    let sample = Sample::named("vector_add");
    let path = format!("/usr/bin:{}", bare.path().display());
    sample.judge(with_test_settings(&mut command).arg("run").arg(sample.nvcc().program()).run());

    let printed = |format| {
        let mut command = Command::new(bare.path().join("understudy"));
        with_test_settings(&mut command)
            .env("PATH", &path)
            .args(["env", "--format", format])
            .run()
            .expect_success()
            .stdout
    };
    assert!(printed("shell").contains(&format!("export PATH='{path}'")));
    assert!(!printed("plain").lines().any(|line| line.starts_with("PATH=")));
    assert_eq!(printed("path"), format!("{}\n", bare.path().display()));
}

#[test]
fn the_library_exports_the_table_and_nothing_else() {
    let mut nm = Command::new("nm");
    let symbols = nm.args(["--dynamic", "--defined-only"]).arg(library()).run().expect_success().stdout;
    let exported: BTreeSet<_> = symbols.lines().filter_map(|line| line.split(' ').next_back()).collect();
    let table: BTreeSet<_> = cuda_types::ENTRY_POINTS.iter().map(|entry| entry.symbol).collect();
    assert_eq!(exported.symmetric_difference(&table).collect::<Vec<_>>(), [&""; 0]);
}

#[test]
fn the_library_has_the_drivers_name_and_brings_no_llvm() {
    let dynamic = Command::new("readelf").arg("--dynamic").arg(library()).run().expect_success().stdout;
    assert!(dynamic.lines().any(|line| line.contains("SONAME") && line.contains("[libcuda.so.1]")), "{dynamic}");
    assert!(!dynamic.contains("libLLVM") && !dynamic.contains("libstdc++"), "{dynamic}");
}
