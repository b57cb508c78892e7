//! Each bug that is planted in `tests/checks` must be reported at its line, and its fixed version not at all.

use std::fs;

use understudy_testkit::{ENGINES, ProcessOutput, Run, hip, repository, understudy};

use super::{findings, program, run, source};

struct PlantedBug {
    name: String,
    rule: String,
    line: usize,
}

fn cases(file: &str) -> Vec<PlantedBug> {
    let source = source(file);
    let case = |(line, text): (usize, &str)| {
        let (code, comment) = text.split_once(" // ")?;
        let (name, rule) = comment.split_once(": ").filter(|_| !code.trim().is_empty())?;
        Some(PlantedBug { name: name.into(), rule: rule.into(), line })
    };
    let cases: Vec<PlantedBug> = (1..).zip(source.lines()).filter_map(case).collect();
    assert_eq!(cases.len(), source.matches("\nCASE(").count(), "each case marks one line");
    cases
}

impl PlantedBug {
    /// Whether the run failed with a finding that has this bug's rule and names its line.
    fn is_found(&self, file: &str, outcome: &ProcessOutput) -> bool {
        let place = format!("{file}.cu:{}", self.line);
        let names_place = |text: &str| {
            text.match_indices(&place).any(|(at, _)| !text[at + place.len()..].starts_with(char::is_numeric))
        };
        let is_this_bug = |finding: &str| {
            if !finding.starts_with(&format!("{}: ", self.rule)) {
                return false;
            }
            // A race has two sides, and either may be reported first. Any other finding names its line at the start,
            // before it describes the allocation.
            if self.rule.ends_with("race") {
                finding.lines().any(names_place)
            } else {
                finding.lines().take_while(|line| !line.contains(" is at ")).take(3).any(names_place)
            }
        };
        !outcome.status.success() && !outcome.timed_out && findings(outcome).into_iter().any(is_this_bug)
    }
}

/// Runs both versions of the cases that `is_chosen` picks.
fn try_cases(file: &str, options: &[&str], is_chosen: impl Fn(&PlantedBug) -> bool) {
    let program = program(file);
    let mut wrong = Vec::new();
    for case in cases(file).iter().filter(|case| is_chosen(case)) {
        let [bug, fixed] = ["bug", "fixed"].map(|version| run(options, &program, &[&case.name, version]));
        if !case.is_found(file, &bug) {
            wrong.push(format!("no {} at line {}: {bug}", case.rule, case.line));
        }
        if !fixed.status.success() || !fixed.stderr.is_empty() {
            wrong.push(fixed.to_string());
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn bugs_in_kernels_are_found_by_the_interpreter() {
    try_cases("kernels", &["--check", "--engine", "interpreter"], |_| true);
}

#[test]
fn bugs_in_kernels_are_found_in_compiled_code() {
    try_cases("kernels", &["--check", "--engine", "jit"], |_| true);
}

#[test]
fn leaks_are_found_in_front_of_another_driver() {
    let driver = crate::layers::stand_in();
    let options = ["--check=leak", "--backend", "nvidia", "--nvidia-driver", driver.to_str().unwrap()];
    try_cases("host", &options, |case| case.rule == "leak");
}

#[test]
fn leaks_are_found_on_hip() {
    let program = program("host");
    let variables = hip::variables("gfx1100");
    for case in cases("host").iter().filter(|case| case.rule == "leak") {
        let [bug, fixed] = ["bug", "fixed"].map(|version| {
            understudy()
                .envs(variables.clone())
                .args(["run", "--check=leak"])
                .arg(&program)
                .args([&case.name, version])
                .run()
        });
        assert!(case.is_found("host", &bug), "{bug}");
        assert_eq!(fixed.expect_success().stderr, "");
    }
}

#[test]
fn memory_checks_alone_find_their_bugs() {
    let rules = ["out-of-bounds", "use-after-free", "invalid-address", "misaligned"];
    for engine in ENGINES {
        try_cases("kernels", &["--check=memory", "--engine", engine], |case| rules.contains(&&*case.rule));
    }
}

#[test]
fn bugs_of_the_host_are_found() {
    try_cases("host", &["--check"], |_| true);
}

#[test]
fn the_tracers_own_events_neither_hide_a_bug_nor_look_like_one() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    try_cases("host", &["--check", &format!("--trace={}", trace.path().display())], |_| true);
}

#[test]
fn the_readme_lists_every_case() {
    let readme = fs::read_to_string(repository().join("tests/checks/README.md")).unwrap();
    let cases: Vec<PlantedBug> = ["kernels", "host"].into_iter().flat_map(cases).collect();
    assert!(cases.len() >= 40);
    for PlantedBug { name, rule, .. } in cases {
        assert!(readme.contains(&format!("| `{name}` | {rule} |")), "{name}");
    }
}
