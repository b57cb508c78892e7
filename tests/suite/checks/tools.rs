//! `--schedule`, `--fail-allocation`, `--coverage` and gdb.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use understudy_testkit::{ENGINES, Run, command, with_test_settings};

use super::{line_of, program, run, source};
use crate::samples::Sample;

#[test]
fn a_seed_reorders_streams_blocks_and_warps_the_same_way_each_time() {
    let order = |seed: &str, engine: &str| -> Vec<u32> {
        let outcome = run(&["--schedule", seed, "--engine", engine], &program("order"), &[]).expect_success();
        outcome.stdout.split_whitespace().map(|warp| warp.parse().unwrap()).collect()
    };
    let orders = ["1", "2", "3"].map(|seed| order(seed, ENGINES[0]));
    assert_eq!([order("1", ENGINES[0]), order("1", ENGINES[1])], [orders[0].clone(), orders[0].clone()]);
    assert!(orders.iter().all(|order| BTreeSet::from_iter(order).len() == 64));
    // A warp prints `16 * stream + 2 * block + warp`. Some stream must overtake another, some block another of its
    // stream, and some warp another of its block.
    for (unit, whole) in [(16, 64), (2, 16), (1, 2)] {
        let overtakes = |pair: &[u32]| pair[0] / whole == pair[1] / whole && pair[0] / unit > pair[1] / unit;
        assert!(orders.iter().any(|order| order.windows(2).any(overtakes)), "{unit}: {orders:?}");
    }
}

#[test]
fn programs_whose_parts_wait_for_each_other_pass_under_a_seed() {
    for sample in ["block_chain", "host_handshake", "streams", "cooperative_groups", "graph_loop"].map(Sample::named) {
        sample.passes(&sample.nvcc().program(), &["--schedule", "5"]);
    }
}

#[test]
fn the_nth_allocation_fails_and_no_other() {
    for (nth, codes) in
        [("1", "2 0 0 0\n"), ("2", "0 2 0 0\n"), ("3", "0 0 2 0\n"), ("4", "0 0 0 2\n"), ("5", "0 0 0 0\n")]
    {
        let outcome = run(&["--fail-allocation", nth], &program("order"), &["allocate"]).expect_success();
        assert!(outcome.stdout == codes && outcome.stderr.contains("fails, as") == (nth != "5"), "{outcome}");
    }
}

#[test]
fn coverage_counts_threads_across_processes_and_genhtml_renders_it() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("kernels.info");
    let script = r#""$0" && UNDERSTUDY_ENGINE=jit "$0""#;
    run(&["--coverage", file.to_str().unwrap()], "sh".as_ref(), &["-c", script, program("order").to_str().unwrap()])
        .expect_success();
    let text = fs::read_to_string(&file).unwrap();
    for (comment, count) in [("each warp", 128), ("inlined", 128), ("never", 0), ("never launched", 0)] {
        assert!(text.contains(&format!("\nDA:{},{count}\n", line_of("order", comment))), "{comment}: {text}");
    }
    // The program may have been built in another checkout.
    let named = text.lines().filter_map(|line| line.strip_prefix("SF:")).collect::<Vec<_>>();
    assert!(named.len() == 1 && named[0].ends_with("/tests/checks/order.cu"), "{text}");
    let here = understudy_testkit::repository().join("tests/checks/order.cu");
    fs::write(&file, text.replace(named[0], here.to_str().unwrap())).unwrap();
    Command::new("genhtml").current_dir(&dir).args(["-o", "html", "kernels.info"]).run().expect_success();
    assert!(dir.path().join("html/index.html").exists());
}

#[test]
fn gdb_stops_at_each_line_of_a_kernel() {
    let source = source("lines");
    let program = program("lines");
    let lines: Vec<usize> =
        (1..).zip(source.lines()).filter(|(_, text)| text.ends_with("// stop")).map(|(number, _)| number).collect();
    let mut gdb = Command::new("gdb");
    with_test_settings(&mut gdb).args(["-nx", "-batch", "-ex", "set breakpoint pending on"]);
    for line in &lines {
        gdb.args(["-ex", &format!("tbreak lines.cu:{line}")]);
    }
    // It does not go on to the end: gdb can lose track of a process that exits with threads running, and then fails.
    for step in ["run"].into_iter().chain(vec!["continue"; lines.len() - 1]) {
        gdb.args(["-ex", step, "-ex", "bt 1"]);
    }
    let outcome = gdb.arg("--args").arg(command()).arg("run").arg(program).run().expect_success();
    let frames = outcome.stdout.lines().filter(|line| line.starts_with("#0 ") && line.contains("walk("));
    let stops: BTreeSet<usize> = frames.filter_map(|frame| frame.rsplit_once("lines.cu:")?.1.parse().ok()).collect();
    assert!(lines.len() == 6 && stops == BTreeSet::from_iter(lines), "{outcome}");
}
