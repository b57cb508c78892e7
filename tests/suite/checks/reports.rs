//! What a finding says, where it goes, and what it does to the exit status.

use std::fs;
use std::process::Command;

use understudy_testkit::{Nvcc, Run, library, understudy, with_test_settings};

use super::{findings, line_of, program, run};

#[test]
fn a_finding_names_the_thread_and_the_allocation_and_is_not_repeated() {
    let outcome = run(&["--check"], &program("kernels"), &["use_after_free", "bug"]);
    let line = line_of("kernels", "use_after_free: use-after-free");
    let [finding] = findings(&outcome)[..] else { panic!("{outcome}") };
    for part in [
        "use-after-free: write of 4 bytes in global memory\n  --> ",
        &format!("kernels.cu:{line} in kernel `clear_k(int*)`, block (0, 0, 0), thread (0, 0, 0)\n"),
        "is at offset 0 of a device allocation of 128 bytes\n    made by cudaMalloc\n      in use_after_free() at ",
        &format!("kernels.cu:{}\n", line + 4),
        "freed by cudaFree\n",
        &format!("kernels.cu:{}\n", line + 5),
    ] {
        assert!(finding.contains(part), "no {part:?}: {outcome}");
    }
    assert!(outcome.stderr.ends_with("understudy: 1 finding: 1 use-after-free\n"), "{outcome}");
    assert_eq!(outcome.status.code(), Some(1));
}

#[test]
fn a_race_names_both_sides_by_their_ptx_lines_if_there_are_no_others() {
    let plain = Nvcc::new("tests/checks/host.cu").flags(["-gencode=arch=compute_80,code=compute_80"]).program();
    let outcome = run(&["--check"], &plain, &["missing_wait_for_kernel", "bug"]);
    let [finding] = findings(&outcome)[..] else { panic!("{outcome}") };
    assert!(finding.matches("PTX line ").count() == 2 && finding.contains("the other access is a "), "{outcome}");
    assert!(["`produce(int*)`", "`consume(int const*, int*)`"].iter().all(|name| finding.contains(name)), "{outcome}");
}

#[test]
fn a_read_that_comes_too_early_is_a_race_and_nothing_more() {
    let outcome = run(&["--check"], &program("kernels"), &["missing_barrier", "bug"]);
    assert!(matches!(findings(&outcome)[..], [finding] if finding.starts_with("data-race")), "{outcome}");
}

#[test]
fn a_debug_build_blames_the_call_of_an_intrinsic() {
    let debug =
        Nvcc::new("tests/checks/kernels.cu").flags(["-G", "-gencode=arch=compute_80,code=compute_80"]).program();
    let place = format!("kernels.cu:{} in", line_of("kernels", "atomic_past_end: out-of-bounds"));
    let outcome = run(&["--check"], &debug, &["atomic_past_end", "bug"]);
    assert!(outcome.stderr.contains(&place), "{outcome}");
}

#[test]
fn only_the_chosen_kinds_are_reported() {
    let status = |kinds, case| run(&[kinds], &program("kernels"), &[case, "bug"]).status.code();
    assert_eq!([status("--check=race", "shift_in_place"), status("--check=init", "unset_counter")], [Some(1); 2]);
    assert_eq!(status("--check=sync", "barrier_skipped"), Some(1));
    assert_eq!(
        [status("--check=memory,init,sync,leak", "shift_in_place"), status("--check=race", "write_past_end")],
        [Some(0); 2]
    );
    assert_eq!(status("--check=off", "write_past_end"), Some(0));
}

#[test]
fn a_finding_fails_the_run_from_any_process_and_with_the_bare_library() {
    let program = program("kernels");
    let script = |text| understudy().args(["run", "--check", "sh", "-c", text]).arg(&program).run().status.code();
    assert_eq!(script(r#""$0" write_past_end bug 2> /dev/null; true"#), Some(1));
    assert_eq!(script(r#""$0" write_past_end bug; exit 7"#), Some(7));
    for (version, status) in [("bug", 1), ("fixed", 0)] {
        let mut bare = Command::new(&program);
        with_test_settings(&mut bare).env("LD_PRELOAD", library()).env("UNDERSTUDY_CHECK", "all");
        assert_eq!(bare.args(["write_past_end", version]).run().status.code(), Some(status));
    }
}

#[test]
fn a_suppression_covers_its_rule_and_place_only() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("known.txt");
    let with = |text: &str| {
        fs::write(&file, text).unwrap();
        run(&["--check", "--suppressions", file.to_str().unwrap()], &program("kernels"), &["write_past_end", "bug"])
    };
    assert_eq!(with("# known\nmemory:fill_k<*>\n").expect_success().stderr, "");
    assert_eq!(findings(&with("race:fill_k\nout-of-bounds:other_k")).len(), 1);
    assert!(with("fill_k").stderr.contains("known.txt: line 1 is not RULE:PATTERN"));
    fs::remove_file(&file).unwrap();
    assert_eq!(run(&["--suppressions", file.to_str().unwrap()], "true".as_ref(), &[]).status.code(), Some(125));
}

#[test]
fn the_report_is_sarif_with_the_findings_of_every_process() {
    let dir = tempfile::tempdir().unwrap();
    let results = |script: &str| {
        let mut run = understudy();
        run.current_dir(&dir).args(["run", "--report", "r.sarif", "sh", "-c", script]).arg(program("kernels")).run();
        let read = "import json; log = json.load(open('r.sarif')); print(log['version'])\n\
                    for it in log['runs'][0]['results']:\n \
                    at = it['locations'][0]['physicalLocation']\n \
                    print(it['ruleId'], at['artifactLocation']['uri'].split('/')[-1], at['region']['startLine'])";
        Command::new("python3").current_dir(&dir).args(["-c", read]).run().expect_success().stdout
    };
    let lines = ["write_past_end: out-of-bounds", "unset_counter: uninitialised-read"].map(|it| line_of("kernels", it));
    assert_eq!(
        results(r#"cd /; "$0" write_past_end bug; "$0" unset_counter bug"#),
        format!("2.1.0\nout-of-bounds kernels.cu {}\nuninitialised-read kernels.cu {}\n", lines[0], lines[1])
    );
    assert_eq!(results("true"), "2.1.0\n");
}
