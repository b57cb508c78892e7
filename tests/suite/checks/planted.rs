//! The bugs in `tests/checks`, and their twins.

use std::fs;

use understudy_testkit::{ENGINES, Outcome, Run, hip, repository, understudy};

use super::{findings, program, run, source};

struct Case {
    name: String,
    rule: String,
    line: usize,
}

fn cases(file: &str) -> Vec<Case> {
    let source = source(file);
    let case = |(line, text): (usize, &str)| {
        let (code, comment) = text.split_once(" // ")?;
        let (name, rule) = comment.split_once(": ").filter(|_| !code.trim().is_empty())?;
        Some(Case { name: name.into(), rule: rule.into(), line })
    };
    let cases: Vec<Case> = (1..).zip(source.lines()).filter_map(case).collect();
    assert_eq!(cases.len(), source.matches("\nCASE(").count(), "each case marks one line");
    cases
}

impl Case {
    /// A race has two sides, and which is met first is up to the threads. Any other finding starts at its line.
    fn is_found(&self, file: &str, outcome: &Outcome) -> bool {
        let place = format!("{file}.cu:{}", self.line);
        let names_line = |text: &str| {
            text.match_indices(&place).any(|(at, _)| !text[at + place.len()..].starts_with(char::is_numeric))
        };
        let is_it = |finding: &&str| {
            let lines = finding.lines().take_while(|line| self.rule.ends_with("race") || !line.contains(" is at "));
            let lines = lines.take(if self.rule.ends_with("race") { usize::MAX } else { 3 });
            finding.starts_with(&format!("{}: ", self.rule)) && lines.into_iter().any(names_line)
        };
        !outcome.status.success() && !outcome.timed_out && findings(outcome).iter().any(is_it)
    }
}

/// Runs the cases whose rules `is_chosen` picks.
fn try_cases(file: &str, options: &[&str], is_chosen: impl Fn(&Case) -> bool) {
    let (program, mut wrong) = (program(file), Vec::new());
    for case in cases(file).iter().filter(|case| is_chosen(case)) {
        let [bug, twin] = ["bug", "fixed"].map(|version| run(options, &program, &[&case.name, version]));
        wrong.extend((!case.is_found(file, &bug)).then(|| format!("no {} at line {}: {bug}", case.rule, case.line)));
        wrong.extend((!twin.status.success() || !twin.stderr.is_empty()).then(|| twin.to_string()));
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
    let (program, variables) = (program("host"), hip::variables("gfx1100"));
    for case in cases("host").iter().filter(|case| case.rule == "leak") {
        let [bug, twin] = ["bug", "fixed"].map(|version| {
            understudy()
                .envs(variables.clone())
                .args(["run", "--check=leak"])
                .arg(&program)
                .args([&case.name, version])
                .run()
        });
        assert!(case.is_found("host", &bug), "{bug}");
        assert_eq!(twin.expect_success().stderr, "");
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
fn the_manual_lists_every_case() {
    let manual = fs::read_to_string(repository().join("docs/checks.md")).unwrap();
    let cases: Vec<Case> = ["kernels", "host"].into_iter().flat_map(cases).collect();
    assert!(cases.len() >= 40);
    for Case { name, rule, .. } in cases {
        assert!(manual.contains(&format!("| `{name}` | {rule} |")), "{name}");
    }
}
