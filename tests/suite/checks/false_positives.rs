//! Correct programs must get no finding.

use understudy_testkit::{ENGINES, Run, files_in, understudy};

use super::{findings, program, run, source};
use crate::samples::Sample;

/// The samples that make a mistake on purpose, to see what comes of it.
const MISTAKES: [(&str, &[&str]); 4] = [
    ("bad_handles", &["stale-handle", "leak"]),
    ("carved_arena", &["out-of-bounds"]),
    ("null_store", &["invalid-address"]),
    ("untidy_exit", &["uninitialised-read"]),
];

/// The samples that leave something for the end of the process to free.
const LEAKING: [&str; 9] = [
    "graph_capture",
    "graph_loop",
    "host_handshake",
    "managed_memory",
    "nested_conditions",
    "page_edges",
    "peer_devices",
    "rotated_image",
    "shared_event",
];

#[test]
fn the_samples_raise_only_what_they_do_on_purpose() {
    for file in files_in("tests/samples", "cu") {
        let name = file.file_stem().unwrap().to_str().unwrap();
        let sample = Sample::named(name);
        let program = sample.nvcc().program();
        if let Some((_, rules)) = MISTAKES.iter().find(|(sample, _)| *sample == name) {
            let outcome = understudy().args(["run", "--check", "--memory", "16GiB"]).arg(program).run();
            let is_expected = |finding: &&str| rules.iter().any(|rule| finding.starts_with(rule));
            assert!(!findings(&outcome).is_empty() && findings(&outcome).iter().all(is_expected), "{outcome}");
        } else {
            let checks = if LEAKING.contains(&name) { "--check=memory,init,race,sync,host" } else { "--check" };
            sample.passes(&program, &[checks]);
        }
    }
}

#[test]
fn samples_that_synchronise_raise_nothing_in_compiled_code() {
    const NAMES: &str = "async_barrier atomics bitonic_sort block_chain cooperative_groups cub_algorithms early_return \
                         matrix_product scan tensor_cores warp_lock warp_shuffles";
    for sample in NAMES.split(' ').map(Sample::named) {
        sample.passes(&sample.nvcc().program(), &["--check", "--engine", "jit"]);
    }
}

#[test]
fn idioms_that_look_like_bugs_raise_nothing() {
    for case in source("idioms").split("\nCASE(").skip(1).filter_map(|rest| rest.split(')').next()) {
        for engine in ENGINES {
            let outcome = run(&["--check", "--engine", engine], &program("idioms"), &[case, "fixed"]);
            assert_eq!(outcome.expect_success().stderr, "");
        }
    }
}

#[test]
fn strict_checks_report_what_a_correct_program_may_do() {
    for (case, rule) in [("buffer_partly_filled", "uninitialised-copy"), ("global_frees_after_exit", "leak")] {
        let outcome = run(&["--check=strict"], &program("idioms"), &[case, "fixed"]);
        assert!(matches!(findings(&outcome)[..], [finding] if finding.starts_with(rule)), "{outcome}");
    }
}
