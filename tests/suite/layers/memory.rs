//! The budget and the cache, in front of another driver.

use understudy_testkit::{Nvcc, ProcessOutput, Run};

use super::forwarded;

/// The driver behind has 256 MiB, and traces what reaches it.
fn scenario(name: &str, options: &[&str]) -> ProcessOutput {
    let program = Nvcc::new("tests/programs/forwarded_memory.cpp").flags(["-cudart", "none", "-lcuda"]).program();
    let mut run = forwarded();
    run.envs([("UNDERSTOOD_MEMORY", "256MiB"), ("UNDERSTOOD_TRACE", "on")]);
    run.args(options).arg(program).arg(name).run().expect_success()
}

#[test]
fn the_budget_is_enforced_and_reported() {
    scenario("budget", &["--memory", "64MiB"]);
    scenario("budget", &["--memory", "64MiB", "--cache-allocations"]);
}

#[test]
fn the_cache_spares_the_driver_only_when_it_is_asked_for() {
    let allocations = |options| scenario("reuse", options).stderr.matches("] cuMemAlloc_v2(").count();
    assert_eq!([allocations(&[]), allocations(&["--cache-allocations"])], [100, 1]);
}

#[test]
fn a_program_does_not_notice_the_cache() {
    scenario("unnoticed", &[]);
    scenario("unnoticed", &["--cache-allocations"]);
}

#[test]
fn the_cache_is_emptied_before_memory_runs_out() {
    let outcome = scenario("pressure", &["--cache-allocations"]);
    assert_eq!(outcome.stderr.matches("= CUDA_ERROR_OUT_OF_MEMORY").count(), 2, "{outcome}");
}
