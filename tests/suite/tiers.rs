//! Under the default engine, a kernel is compiled only once it has done enough work, and its results do not change when
//! it switches.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use understudy_testkit::{Nvcc, Run, TIME_LIMIT, understudy};

fn program(cache: &Path, blocks: u32, rounds: u32) -> Command {
    let mut run = understudy();
    run.args(["run", "--cache-dir"]).arg(cache).arg(Nvcc::new("tests/programs/hot_kernel.cu").program());
    run.args([blocks, rounds].map(|number| number.to_string()));
    run
}

fn compiled_kernels(cache: &Path) -> usize {
    let listing = understudy().args(["cache", "list"]).env("UNDERSTUDY_CACHE_DIR", cache).run().expect_success();
    listing.stdout.matches("churn_all").count()
}

/// Keeps the program launching until the cache has `variants` of its kernel, and a little longer.
fn runs_until_compiled(blocks: u32, rounds: u32, variants: usize) {
    let cache = tempfile::tempdir().unwrap();
    let mut child = program(cache.path(), blocks, rounds).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let start = Instant::now();
    while compiled_kernels(cache.path()) < variants
        && start.elapsed() < TIME_LIMIT
        && child.try_wait().unwrap().is_none()
    {
        std::thread::sleep(Duration::from_millis(50));
    }
    std::thread::sleep(Duration::from_millis(100));
    assert!(child.wait().unwrap().success());
    assert_eq!(compiled_kernels(cache.path()), variants);
}

#[test]
fn a_small_kernel_starts_no_compiler() {
    let cache = tempfile::tempdir().unwrap();
    let outcome = program(cache.path(), 2, 100).env("UNDERSTUDY_COMPILER", cache.path().join("none")).run();
    assert_eq!(outcome.expect_success().stderr, "", "a missing compiler is mentioned as soon as it is needed");
}

#[test]
fn a_busy_kernel_is_compiled() {
    runs_until_compiled(64, 1000, 1);
}

#[test]
fn a_long_block_gets_the_simt_fallback_too() {
    runs_until_compiled(1, 20_000_000, 2);
}
