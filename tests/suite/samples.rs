//! Runs every program in `tests/samples` under both engines.
//!
//! A sample's opening comment may hold `// nvcc: FLAGS`, `// options: FLAGS` for `understudy run`, and
//! `// stderr: TEXT` that must appear there. Without the last, standard error must stay empty.

use std::fs;
use std::path::{Path, PathBuf};

use understudy_testkit::{ENGINES, Nvcc, ProcessOutput, Run, arm, files_in, repository, understudy};

pub struct Sample {
    source: PathBuf,
    text: String,
}

impl Sample {
    pub fn named(name: &str) -> Self {
        let source = repository().join("tests/samples").join(name).with_extension("cu");
        Self { text: fs::read_to_string(&source).unwrap(), source }
    }

    fn directive(&self, name: &str) -> Option<&str> {
        self.text.lines().find_map(|line| line.strip_prefix("// ")?.strip_prefix(name)?.strip_prefix(": "))
    }

    fn flags(&self, name: &str) -> impl Iterator<Item = &str> {
        self.directive(name).unwrap_or_default().split_whitespace()
    }

    pub fn nvcc(&self) -> Nvcc {
        Nvcc::new(&self.source).flags(self.flags("nvcc"))
    }

    /// Panics unless `outcome` is that of this sample passing.
    #[track_caller]
    pub fn judge(&self, outcome: ProcessOutput) {
        let outcome = outcome.expect_success();
        let stderr_fits =
            self.directive("stderr").map_or(outcome.stderr.is_empty(), |text| outcome.stderr.contains(text));
        assert!(outcome.stdout == "ok\n" && stderr_fits, "{outcome}");
    }

    /// Runs a build of this sample with further options of `understudy run`.
    #[track_caller]
    pub fn passes(&self, program: &Path, options: &[&str]) {
        self.judge(understudy().arg("run").args(self.flags("options")).args(options).arg(program).run());
    }

    #[track_caller]
    fn passes_under_both_engines(&self, flags: &[&str]) {
        let program = self.nvcc().flags(flags.iter().copied()).program();
        for engine in ENGINES {
            self.passes(&program, &["--engine", engine]);
        }
    }
}

macro_rules! samples {
    ($($name:ident)*) => {
        pub const NAMES: &[&str] = &[$(stringify!($name)),*];
        $(#[test]
        fn $name() {
            Sample::named(stringify!($name)).passes_under_both_engines(&[]);
        })*
    };
}

samples! {
    async_barrier atomics bad_handles bitonic_sort block_chain carved_arena cooperative_groups cub_algorithms
    device_assert device_heap device_reset divergent_loop driver_api early_return graph_capture graph_loop
    half_precision histogram host_handshake host_threads image_workspace local_arrays managed_memory math_functions
    matrix_product nbody nested_conditions null_store old_binding page_edges peer_devices pinned_vector printf
    ray_tracer recursion reduction rotated_image scan shared_event stencil streams symbols tensor_cores textures
    thrust_algorithms two_processes untidy_exit vector_add virtual_call warp_lock warp_shuffles
}

#[test]
fn every_sample_has_a_test() {
    let files = files_in("tests/samples", "cu");
    let mut names: Vec<_> = files.iter().map(|file| file.file_stem().unwrap().to_str().unwrap()).collect();
    names.retain(|name| !NAMES.contains(name));
    assert!(names.is_empty(), "{names:?}");
}

#[test]
fn samples_pass_on_arm() {
    const SLICE: &str = "vector_add atomics block_chain matrix_product null_store printf textures warp_shuffles";
    for sample in SLICE.split(' ').map(Sample::named) {
        let program = arm::cross(sample.nvcc()).program();
        for engine in ENGINES {
            sample.judge(arm::emulated(&program, engine).run());
        }
    }
}

#[test]
fn debug_builds_pass() {
    for name in ["warp_shuffles", "virtual_call", "matrix_product"] {
        let sample = Sample::named(name);
        sample.passes_under_both_engines(&["-G"]);
        sample.passes(&sample.nvcc().flags(["-G"]).program(), &["--debug-kernels"]);
    }
}

#[test]
fn relocatable_device_code_passes() {
    Sample::named("symbols").passes_under_both_engines(&["-rdc=true"]);
}

#[test]
fn every_way_of_packing_the_ptx_passes() {
    for flag in ["--compress-mode=none", "--compress-mode=speed", "--compress-mode=size", "-arch=sm_86", "-lineinfo"] {
        Sample::named("vector_add").passes_under_both_engines(&[flag]);
    }
}

#[test]
fn the_default_engine_passes_with_one_thread_and_with_many() {
    for sample in ["block_chain", "streams", "warp_lock", "reduction"].map(Sample::named) {
        for threads in ["1", "7"] {
            sample.passes(&sample.nvcc().program(), &["--threads", threads]);
        }
    }
}
