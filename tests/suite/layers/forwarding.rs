//! Finding the driver, and passing everything on to it.

use std::fs;
use std::process::Command;
use std::ptr::null_mut;

use cuda_types::*;
use understudy_testkit::{
    Driver, Run, check, conformance, isolated, library, library_dir, repository, understudy, with_test_settings,
};

use super::{expect_line, forwarded, stand_in, stand_in_dir};
use crate::samples::Sample;

const EVERY_LAYER: [&str; 3] = ["--trace=/dev/null", "--cache-allocations", "--memory=1TiB"];

#[test]
fn samples_pass_with_no_layer_and_with_all() {
    let names = ["vector_add", "driver_api", "streams", "host_threads", "host_handshake", "graph_capture"];
    for sample in names.into_iter().chain(["device_reset", "two_processes", "untidy_exit"]).map(Sample::named) {
        for layers in [&[][..], &EVERY_LAYER] {
            sample.judge(forwarded().args(layers).arg(sample.nvcc().program()).run());
        }
    }
}

#[test]
fn the_layers_change_no_recorded_answer() {
    for area in ["capture", "contexts", "copies", "launches", "legacy", "linear_memory", "pools", "streams"] {
        let outcome = forwarded().args(&EVERY_LAYER[..2]).arg(conformance::runner()).arg(area).run().expect_success();
        let mismatches = conformance::mismatches(area, &outcome.stdout);
        assert!(mismatches.is_empty(), "- NVIDIA, + through the layers\n\n{}", mismatches.join("\n\n"));
    }
}

#[test]
fn the_search_passes_over_every_copy_of_understudy() {
    let copy = tempfile::tempdir().unwrap();
    fs::copy(library(), copy.path().join("libcuda.so.1")).unwrap();
    let path = std::env::join_paths([library_dir(), copy.path(), stand_in_dir()]).unwrap();
    let sample = Sample::named("vector_add");
    let mut bare = Command::new(sample.nvcc().program());
    with_test_settings(&mut bare).env("LD_LIBRARY_PATH", path).env("UNDERSTUDY_BACKEND", "nvidia");
    let outcome = bare.env("UNDERSTOOD_ENGINE", "interpreter").env("UNDERSTOOD_TRACE", "on").run().expect_success();
    expect_line(&outcome.stderr, &["cuLaunchKernel(", "= CUDA_SUCCESS"]);
}

#[test]
fn without_a_driver_there_is_one_message_and_no_device() {
    let itself = library();
    for (named, reason) in [
        ("/nonexistent/libcuda.so.1", "No such file"),
        (itself.to_str().unwrap(), "is Understudy itself"),
        (concat!(env!("CARGO_MANIFEST_DIR"), "/README.md"), "invalid ELF header"),
    ] {
        let mut run = understudy();
        run.args(["run", "--backend", "nvidia", "--nvidia-driver", named]);
        let outcome = run.arg(Sample::named("vector_add").nvcc().program()).run();
        expect_line(&outcome.stderr, &["understudy: cannot use UNDERSTUDY_NVIDIA_DRIVER", reason]);
        expect_line(&outcome.stderr, &["cudaMalloc", "gave 100"]);
        assert_eq!(outcome.stderr.lines().count(), 2, "{outcome}");
    }
}

#[test]
fn unknown_functions_pass_through_and_missing_ones_say_so() {
    let foreign = library_dir().with_file_name("foreign-driver.so");
    let variables = [("UNDERSTUDY_BACKEND", "nvidia"), ("UNDERSTUDY_NVIDIA_DRIVER", foreign.to_str().unwrap())];
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o"]).arg(&foreign).arg(repository().join("tests/programs/foreign_driver.c"));
    cc.run().expect_success();
    // SAFETY: each pointer is to a local, and the function that is called takes nothing.
    isolated(&variables, || unsafe {
        let driver = Driver::ours();
        let look_up = |name: &std::ffi::CStr, version| {
            let mut function = null_mut();
            check(driver.cuGetProcAddress_v2(name.as_ptr(), &mut function, version, 0, null_mut()));
            function
        };
        assert_eq!(Some(look_up(c"cuInit", 2000) as usize), driver.address("cuInit"));
        for function in [look_up(c"cuFromTheFuture", 13000), look_up(c"cuInit", 99000)] {
            assert_eq!(std::mem::transmute::<*mut c_void, extern "C" fn() -> i32>(function)(), 1234);
        }
        assert_eq!(driver.cuCtxSynchronize(), CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER);
    });
}

#[test]
fn nothing_but_the_driver_comes_between_a_program_and_nvidias_tools() {
    let mut env = understudy();
    env.args(["env", "--backend", "nvidia", "--nvidia-driver", "libcuda.so.1"]).current_dir(stand_in_dir());
    let printed = env.run().expect_success().stdout;
    let variables: Vec<_> = printed.lines().filter_map(|line| line.strip_prefix("export ")?.split_once('=')).collect();
    let names: Vec<_> =
        variables.iter().map(|(name, _)| *name).filter(|name| !name.starts_with("UNDERSTUDY_")).collect();
    assert_eq!(names, ["LD_PRELOAD", "LD_LIBRARY_PATH", "ASAN_OPTIONS"]);
    expect_line(&printed, &["UNDERSTUDY_NVIDIA_DRIVER", stand_in().to_str().unwrap()]);

    let [(_, preload), (_, search_path), ..] = variables[..] else { panic!("{printed}") };
    let folder = search_path.trim_matches('\'');
    assert_eq!(preload, format!("'{folder}/libcuda.so.1'"));
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    files.sort();
    assert_eq!(files, ["libcuda.so", "libcuda.so.1"]);
}

#[test]
fn launches_count_as_use_of_the_gpu() {
    let outcome = forwarded().arg("--require-gpu-use").arg(Sample::named("vector_add").nvcc().program()).run();
    assert_eq!(outcome.expect_success().stderr, "understudy: 1 kernel launched, 0 refused\n");
}

#[test]
fn a_plain_copy_of_the_library_can_be_named_as_the_driver() {
    let copy = tempfile::NamedTempFile::new().unwrap();
    fs::copy(library(), &copy).unwrap();
    let mut run = understudy();
    run.args(["run", "--backend", "nvidia", "--trace", "--nvidia-driver"]).arg(copy.path());
    let outcome = run.arg(Sample::named("vector_add").nvcc().program()).run().expect_success();
    assert_eq!(outcome.stderr.matches("] cuLaunchKernel(").count(), 1, "{outcome}");
}
