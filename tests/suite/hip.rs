//! The HIP back end, on AMD's real runtime over the stand-in GPU of `tests/hip`. `kernels::amd` has the kernel cases.

use std::fs;
use std::process::Command;

use understudy_testkit::{Nvcc, ProcessOutput, Run, Tool, conformance, hip, library, understudy};

use crate::samples::{self, Sample};

fn on_hip(target: &str) -> Command {
    let mut command = understudy();
    command.envs(hip::variables(target));
    command
}

#[test]
fn the_bindings_agree_with_the_headers_of_both_versions() {
    let hip = ["6", "7"].map(|version| (Tool::HipHeaders.prefix().join(version), hip_runtime_sys::assertions()));
    for (prefix, source) in hip.into_iter().chain([(Tool::Hip.prefix(), hip_runtime_sys::comgr::assertions(2))]) {
        let mut compiler = Command::new("g++");
        compiler.args(["-std=c++17", "-fsyntax-only", "-xc++", "-", "-I"]).arg(prefix.join("include"));
        compiler.run_with(source.as_bytes(), understudy_testkit::TIME_LIMIT).expect_success();
    }
}

#[test]
fn the_conformance_cases_give_nvidias_answers() {
    let mut variables = hip::variables("gfx1100");
    variables.push(("LD_PRELOAD", format!("{} {}", hip::preload(), library().display())));
    let mut wrong = Vec::new();
    let memory = "copies host_memory linear_memory memory_kinds pools virtual_memory";
    for area in [memory, "capture contexts launches modules streams"].into_iter().flat_map(str::split_whitespace) {
        let transcript = conformance::transcript_with(variables.clone(), area);
        let found = conformance::mismatches_under(&["differences", "differences/hip"], area, &transcript);
        wrong.extend(found.into_iter().map(|case| format!("{area} {case}")));
    }
    assert!(wrong.is_empty(), "- NVIDIA, + Understudy\n\n{}", wrong.join("\n\n"));
}

/// Samples that need what the back end lacks, and what it must then say.
const REFUSED: [(&str, &str); 8] = [
    ("bad_handles", "CUDA arrays"),
    ("device_heap", "`malloc` or `free`"),
    ("graph_loop", "conditional graph nodes"),
    ("nested_conditions", "conditional graph nodes"),
    ("old_binding", "CUDA arrays"),
    ("rotated_image", "CUDA arrays"),
    ("tensor_cores", "tensor cores"),
    ("textures", "CUDA arrays"),
];

/// Of these, only that their kernels load is tested.
const CANNOT_PASS: [&str; 4] = [
    // It measures the process's memory, which here holds the stand-in's too.
    "carved_arena",
    // After a wild store, HIP aborts the process.
    "null_store",
    // The stand-in has one GPU.
    "peer_devices",
    // This HIP crashes at exit, with or without us, if a thread that has called it but did not load it ends the
    // process.
    "pinned_vector",
];

/// Each sample gets one of the targets, or with `EVERY_TARGET` set, all of them.
#[test]
fn the_samples_pass_or_say_what_is_missing() {
    for (index, &name) in samples::NAMES.iter().enumerate() {
        let sample = Sample::named(name);
        let one = &hip::TARGETS[index % hip::TARGETS.len()..][..1];
        for target in if hip::is_thorough() { &hip::TARGETS } else { one } {
            let outcome = on_hip(target).arg("run").arg(sample.nvcc().program()).run();
            match REFUSED.iter().find(|(refused, _)| *refused == name) {
                Some((_, why)) => assert!(!outcome.status.success() && outcome.stderr.contains(why), "{outcome}"),
                None if CANNOT_PASS.contains(&name) => assert!(!outcome.stderr.contains("cannot run"), "{outcome}"),
                None => sample.judge(outcome),
            }
        }
    }
}

#[test]
fn a_launch_reaches_the_dispatch_packet() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let program = Nvcc::new("tests/programs/odd_launch.cu").program();
    on_hip("gfx942").env("HSA_STAND_IN_LOG", log.path()).arg("run").arg(program).run().expect_success();
    let log = fs::read_to_string(log.path()).unwrap();
    // A packet counts threads. Shared memory is 1,000 static bytes and 5,000 dynamic ones, rounded up to 128.
    let sizes = "grid=35,12,6 group=7,4,3 lds=6016";
    // The parameters with CUDA's padding, and then the grid's width, which the kernel reads.
    let arguments = ["ab00", "3412", "00000000", "000000000000f83f", "0100000002000000", "0500000000000000"].concat();
    let (symbol, rest) = log.split_once(' ').unwrap();
    assert_eq!((symbol.split('.').next(), rest), (Some("odd"), &*format!("{sizes} arguments={arguments}\n")));
}

#[test]
fn exit_waits_for_hips_thread_however_late_it_is() {
    let late = || {
        let mut command = on_hip("gfx1100");
        command.env("HSA_STAND_IN_LAG", "20000");
        command
    };
    late().args(["doctor", "--self-test"]).run().expect_success();
    late().arg("run").arg(Nvcc::new("tests/programs/pending_exit.cu").program()).run().expect_success();
}

#[test]
fn every_target_compiles_without_a_gpu_and_a_run_finds_the_code() {
    let cache = tempfile::tempdir().unwrap();
    let program = Sample::named("warp_lock").nvcc().program();
    let compile = |target: &str| {
        let mut compile = understudy();
        compile
            .args(["compile", "--backend", "hip", "--target", target, "--cache-dir"])
            .arg(cache.path())
            .arg(&program);
        compile
    };
    for gpu in understudy_ir::amd::Gpu::all() {
        let listing = compile(gpu.name()).args(["--emit", "asm"]).run().expect_success().stdout;
        assert!(listing.contains(&format!("amdgcn-amd-amdhsa--{gpu}")) && listing.contains("s_endpgm"), "{listing}");
    }
    assert!(compile("gfx803").run().stderr.contains("the targets are gfx908, "));

    compile("GFX1100").run().expect_success();
    let entries = || understudy().args(["cache", "list", "--cache-dir"]).arg(cache.path()).run().stdout.lines().count();
    let before = entries();
    let log = cache.path().join("log");
    let mut run = on_hip("gfx1100");
    run.env_remove("UNDERSTUDY_COMPILER").env_remove("HSA_STAND_IN_EXECUTOR").env("HSA_STAND_IN_LOG", &log);
    run.arg("run").arg("--cache-dir").arg(cache.path()).arg(&program).run();
    assert!(before > 0 && entries() == before && fs::read_to_string(log).unwrap().contains("grid="));
}

#[test]
fn the_self_test_passes_on_both_widths_of_wave_and_on_the_cpu() {
    for mut command in [on_hip("gfx1100"), on_hip("gfx90a"), understudy()] {
        let report = command.args(["doctor", "--self-test"]).run().expect_success().stdout;
        assert!(report.contains("\n0 of 25 cases failed\n") && !report.contains("skipped"), "{report}");
    }
}

#[test]
fn the_self_test_notices_kernels_that_do_nothing() {
    let outcome = on_hip("gfx1100").env_remove("HSA_STAND_IN_EXECUTOR").args(["doctor", "--self-test"]).run();
    assert!(
        outcome.status.code() == Some(1) && outcome.stdout.contains("word 1 is 0x0, and should be 0x1"),
        "{outcome}"
    );
}

#[test]
fn without_hip_or_a_gpu_there_is_one_message_and_no_device() {
    let program = Sample::named("vector_add").nvcc().program();
    let fails_with = |mut command: Command, why: &str| {
        let outcome: ProcessOutput = command.arg("run").arg(&program).run();
        let said: Vec<_> = outcome.stderr.lines().filter(|line| line.starts_with("understudy: ")).collect();
        assert!(matches!(said[..], [line] if line.contains(why)) && outcome.stderr.contains("gave 100"), "{outcome}");
    };
    let with = |name: &str, value: &str| {
        let mut command = on_hip("gfx1100");
        command.env(name, value);
        command
    };
    fails_with(with("UNDERSTUDY_HIP_LIBRARY", "/nonexistent/libamdhip64.so"), "there is no /nonexistent/");
    fails_with(with("UNDERSTUDY_HIP_LIBRARY", &library().display().to_string()), "this is not HIP 6 or 7");
    fails_with(with("HIP_VISIBLE_DEVICES", "-1"), "HIP finds no AMD GPU");
    fails_with(with("HSA_STAND_IN_GPU", "gfx906"), "device 0 is a gfx906");

    let doctor = with("HIP_VISIBLE_DEVICES", "-1").arg("doctor").run();
    assert!(doctor.status.code() == Some(1) && doctor.stdout.contains("HIP finds no AMD GPU"), "{doctor}");
}
