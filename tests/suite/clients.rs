//! What the clients of the driver rely on, each in a small program of our own. Their own suites are run by
//! `cargo xtask conformance`.

use std::path::Path;
use std::process::Command;

use understudy_testkit::{ENGINES, Nvcc, Product, Run, Tool, understudy, with_test_settings};

use crate::messages::says_once;

const COMPILERS: [&str; 2] = ["libnvrtc.so.13", "libnvJitLink.so.13"];

/// Runs a program that uses NVRTC and nvJitLink. It opens them in `folder`, or by their bare names if that is empty.
fn compile_link_and_run(flags: &[String], folder: &Path) {
    let libraries = Tool::Cuda13.prefix().join("lib");
    let program = Nvcc::new("tests/programs/run_time_compilers.cpp").flags(["-cudart=none", "-lcuda"]).flags(flags);
    let step = Nvcc::new("tests/programs/linked_step.cu").flags(["-rdc=true", "-arch=sm_86"]);
    let mut run = understudy();
    run.env("LD_LIBRARY_PATH", &libraries).arg("run").arg(program.program());
    run.args(COMPILERS.map(|name| folder.join(name))).arg(libraries.join("libcudadevrt.a"));
    run.arg(step.clone().flags(["-lib"]).program());
    let outcome = run.args([Product::Ptx, Product::Fatbin].map(|form| step.build(form))).run().expect_success();
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("ok\n", ""));
}

#[test]
fn cubins_run_when_the_compilers_are_linked() {
    let [nvrtc, linker] = COMPILERS.map(|name| format!("-l:{name}"));
    compile_link_and_run(&["-DLINKED".into(), nvrtc, linker], Path::new(""));
}

#[test]
fn cubins_run_when_the_compilers_are_opened_by_name() {
    compile_link_and_run(&[], Path::new(""));
}

#[test]
fn cubins_run_when_the_compilers_are_opened_by_path() {
    compile_link_and_run(&[], &Tool::Cuda13.prefix().join("lib"));
}

#[test]
fn the_bare_library_brings_the_shim_when_it_starts() {
    let program = Nvcc::new("tests/programs/finds_shim.cpp").flags(["-cudart=none", "-lcuda"]).program();
    let folder = tempfile::tempdir().unwrap();
    understudy().arg("install").arg(folder.path()).run().expect_success();
    let outcome = with_test_settings(&mut Command::new(program)).env("LD_LIBRARY_PATH", folder.path()).run();
    assert_eq!(outcome.stdout, "before 0, after 1\n", "{outcome}");
}

#[test]
fn a_closed_library_is_named_once_however_it_fails() {
    let program = Nvcc::new("tests/programs/closed_library.cpp").flags(["-cudart=none", "-lcuda"]).program();
    let cubin = Nvcc::new("tests/programs/linked_step.cu").flags(["-arch=sm_86"]).build(Product::Cubin);
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libcublas.so.13");
    std::os::unix::fs::symlink(&program, &library).unwrap();

    let outcome = understudy().arg("run").args([&library, &cubin]).run().expect_success();
    assert_eq!(outcome.stdout, "1 0 801 801 801 209\n");
    says_once(&outcome, &["libcublas.so.13", "closed libraries are not supported"]);

    let outcome = understudy().arg("run").args([&program, &cubin]).run().expect_success();
    assert!(["a library such as cuBLAS", "clear that cache"].iter().all(|it| outcome.stderr.contains(it)), "{outcome}");
}

/// An H200 allows reads up to that bound, and Numba's kernels rely on it.
#[test]
fn shared_memory_ends_at_a_multiple_of_128_bytes() {
    let program = Nvcc::new("tests/programs/shared_slack.cu").program();
    for engine in ENGINES {
        let read = |offset| understudy().args(["run", "--engine", engine]).arg(&program).arg(offset).run().stdout;
        assert_eq!(["124", "128"].map(read), ["0", "700"]);
    }
}

#[test]
fn clients_get_their_variables_unless_the_user_has_set_them() {
    let root = tempfile::tempdir().unwrap();
    let mut env = understudy();
    env.env_clear().env("CUPY_CACHE_DIR", "/mine").env("PYCUDA_DEFAULT_NVCC_FLAGS", "");
    let set = env.args(["env", "--format", "plain", "--cache-dir"]).arg(root.path()).run().expect_success().stdout;
    let value = |name: &str| set.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let folder = |name| Path::new(value(name).unwrap());

    assert_eq!([value("CUPY_CACHE_DIR"), value("PYCUDA_DEFAULT_NVCC_FLAGS")], [None, None]);
    assert_eq!(value("CUPY_COMPILE_WITH_PTX"), Some("1"));
    assert!(folder("TRITON_LIBCUDA_PATH").join("libcuda.so.1").exists());
    assert_eq!(folder("TRITON_CACHE_DIR"), root.path().join("clients/triton"));
    assert!(folder("PYCUDA_CACHE_DIR").starts_with(root.path()) && folder("PYCUDA_CACHE_DIR").is_dir());
}
