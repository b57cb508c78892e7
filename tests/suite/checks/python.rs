//! Findings in a Python program name its own lines, under each version whose frames we can read.

use std::fs;

use understudy_testkit::{PYTHONS, Tool, repository};

use super::{findings, run};

#[test]
fn a_stack_has_the_scripts_lines_and_not_those_of_packages() {
    let script = repository().join("tests/checks/frees_twice.py");
    let text = fs::read_to_string(&script).unwrap();
    let path = script.to_str().unwrap();
    let line = |mark: &str| 1 + text.lines().position(|line| line.ends_with(&format!("# {mark}"))).unwrap();
    let frame = |function: &str, mark: &str| format!("\n      in {function} at {path}:{}\n", line(mark));
    let dir = tempfile::tempdir().unwrap();
    let report = dir.path().join("report.sarif");

    for (version, lock) in PYTHONS.into_iter().flat_map(|version| [(version, "released"), (version, "held")]) {
        let python = Tool::Pythons.prefix().join(version).join("bin/python");
        let outcome = run(&["--report", report.to_str().unwrap()], &python, &[path, lock]);
        let found = findings(&outcome);
        let sarif = fs::read_to_string(&report).unwrap();
        let culprits = ["generator", "__del__", "threaded", "through_a_package"];
        assert_eq!(found.len(), culprits.len(), "{version}: {outcome}");
        for (finding, culprit) in found.iter().zip(culprits) {
            let frames = [frame(culprit, culprit), frame("größe", "made"), frame("größe", "freed")];
            assert!(frames.iter().all(|frame| finding.contains(frame)), "{version}: {finding}");
            assert!(sarif.contains(&format!(r#"twice.py"}},"region":{{"startLine":{}}}"#, line(culprit))), "{sarif}");
        }
        assert!(found[0].contains(&frame("<module>", "<module>")), "{version}: {outcome}");
        assert!(["client.py", "threading.py", "<shim>"].iter().all(|it| !outcome.stderr.contains(it)), "{outcome}");
    }
}
