//! The device has the limits of a real GPU, and holds launches to them.

use std::path::{Path, PathBuf};

use understudy_testkit::{ENGINES, Nvcc, Run, Tool, understudy};

fn output(settings: &str, program: &Path, arguments: &[&str]) -> String {
    let mut run = understudy();
    run.arg("run").args(settings.split_whitespace()).arg(program).args(arguments).run().expect_success().stdout
}

/// It has the occupancy calculator of the release of CUDA that the driver claims to be.
fn device_model() -> PathBuf {
    let calculator = Tool::Headers.prefix().join("include/cuda_occupancy.h");
    Nvcc::new("tests/programs/device_model.cu").flags(["-lcuda", "-include", calculator.to_str().unwrap()]).program()
}

/// The compute capability and the multiprocessors; the threads, blocks and shared memory of each; a block's shared
/// memory by default, at most, and reserved; and the L2 cache. The figures are NVIDIA's published ones.
#[test]
fn each_compute_capability_has_a_real_gpus_limits() {
    let program = device_model();
    for (settings, limits) in [
        ("", "8.6 82 1536 16 102400 49152 101376 1024 6291456"),
        ("--threads 1", "8.6 82 1536 16 102400 49152 101376 1024 6291456"),
        ("--cc 6.0", "6.0 56 2048 32 65536 49152 49152 0 4194304"),
        ("--cc 6.1", "6.1 28 2048 32 98304 49152 49152 0 2883584"),
        ("--cc 7.0", "7.0 80 2048 32 98304 49152 98304 0 6291456"),
        ("--cc 7.5", "7.5 40 1024 16 65536 49152 65536 0 4194304"),
        ("--cc 8.0", "8.0 108 2048 32 167936 49152 166912 1024 41943040"),
        ("--cc 8.9", "8.9 58 1536 24 102400 49152 101376 1024 50331648"),
        ("--gpu RTX-4090", "8.9 128 1536 24 102400 49152 101376 1024 75497472"),
        ("--gpu a100 --multiprocessors 3", "8.0 3 2048 32 167936 49152 166912 1024 41943040"),
    ] {
        assert_eq!(output(settings, &program, &["limits"]).trim_end(), limits, "{settings}");
    }
}

#[test]
fn occupancy_is_what_nvidias_calculator_gives() {
    let program = device_model();
    for capability in ["6.0", "6.1", "7.0", "7.5", "8.0", "8.6", "8.9"] {
        assert_eq!(output(&format!("--cc {capability}"), &program, &["occupancy"]), "ok\n", "{capability}");
    }
}

#[test]
fn a_cooperative_grid_fills_every_multiprocessor_and_no_more() {
    let program = device_model();
    let by_engine = ENGINES.map(|engine| format!("--engine {engine} --threads 2"));
    let others = ["--gpu a100 --threads 1", "--multiprocessors 3 --threads 8", "--gpu t4 --schedule=1"];
    for settings in by_engine.iter().map(String::as_str).chain(others) {
        assert_eq!(output(settings, &program, &["cooperative"]), "ok\n", "{settings}");
    }
}

const TOO_MANY: &str = "refused refused ran ran ";
const ENOUGH: &str = "ran ran ran ran ";

fn many_registers(flags: &str) -> PathBuf {
    Nvcc::new("tests/programs/many_registers.cu").flags(flags.split(' ')).program()
}

#[test]
fn registers_are_those_of_the_cubin_that_the_gpu_would_run() {
    let cubins = "-gencode=arch=compute_75,code=[sm_75,compute_75] -gencode=arch=compute_86,code=sm_86";
    let program = many_registers(&format!("-DFEW_ON_75 -Xfatbin=-compress-all {cubins}"));
    for (gpu, launches) in [("t4", ENOUGH), ("a100", ENOUGH), ("rtx3090", TOO_MANY), ("l4", TOO_MANY)] {
        assert_eq!(output(&format!("--gpu {gpu}"), &program, &[]), launches, "{gpu}");
    }
}

/// nvcc builds for 7.5 by default, whose cubin stands in for what the GPU would compile from the PTX.
#[test]
fn registers_are_counted_after_a_device_link() {
    assert_eq!(output("", &many_registers("-rdc=true"), &[]), TOO_MANY);
}

#[test]
fn without_a_cubin_registers_limit_nothing() {
    assert_eq!(output("", &many_registers("-arch=compute_80"), &[]), ENOUGH);
}
