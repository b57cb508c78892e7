//! Whole programs for what only nvcc's own output shows: other kinds of build, and NVIDIA's C++ libraries.

use understudy_testkit::{ENGINES, Nvcc, Run, understudy};

fn source(name: &str) -> String {
    format!("tests/kernels/programs/{name}.cu")
}

fn passes(build: Nvcc) {
    let program = build.program();
    for engine in ENGINES {
        let outcome = understudy().args(["run", "--engine", engine]).arg(&program).run().expect_success();
        assert_eq!((&*outcome.stdout, &*outcome.stderr), ("ok\n", ""), "{engine}");
    }
}

#[test]
fn thrust_for_the_oldest_architecture() {
    passes(Nvcc::new(source("thrust")).flags(["-arch=compute_75"]));
}

/// Prebuilt libraries often carry PTX for this architecture only.
#[test]
fn thrust_for_the_newest_architecture() {
    passes(Nvcc::new(source("thrust")).flags(["-arch=compute_120"]));
}

#[test]
fn groups_barriers_and_tensor_cores() {
    passes(Nvcc::new(source("cooperation")).flags(["-arch=compute_80"]));
}

#[test]
fn accesses_and_divisions_that_are_regular_only_at_run_time() {
    passes(Nvcc::new(source("irregular")));
}

#[test]
fn a_missing_barrier_after_a_shared_read_is_inserted_unless_races_are_looked_for() {
    passes(Nvcc::new(source("forgiven")));
    let program = Nvcc::new(source("forgiven")).program();
    for (option, complaint) in [("--check=race", "race"), ("--schedule=1", "element 0 is")] {
        let outcome = understudy().args(["run", option]).arg(&program).run();
        assert!(!outcome.status.success() && outcome.stderr.contains(complaint), "{outcome}");
    }
}

#[test]
fn the_heap_ends_with_its_context() {
    passes(Nvcc::new(source("heap_reset")));
}

#[test]
fn relocatable_device_code() {
    passes(Nvcc::new(source("linked")).source(source("linked_library")).flags(["-rdc=true"]));
}

/// With no PTX entry, the text comes out of the cubins.
#[test]
fn relocatable_debug_build_with_only_machine_code() {
    let flags = ["-rdc=true", "-G", "-gencode=arch=compute_80,code=sm_80"];
    passes(Nvcc::new(source("linked")).source(source("linked_library")).flags(flags));
}

#[test]
fn debug_build() {
    passes(Nvcc::new(source("cooperation")).flags(["-arch=compute_80", "-G"]));
}
