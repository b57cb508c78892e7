//! What a suite did, what we expect of it, and the difference.
//!
//! In a list of expected failures, a line that starts with `cause: ` explains the tests below it. A name without
//! parameters in brackets stands for the test with any parameters. A line `saying: TEXT` stands for every test whose
//! failure has that text, for a suite too large to list.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Context, Result, bail};

#[derive(Clone, Copy, PartialEq, Eq)]
enum TestOutcome {
    Passed,
    /// By the suite's own choice, or as a failure that the suite itself expects.
    Skipped,
    Failed,
    /// Or hung. No list excuses that.
    Crashed,
}

/// Each test's latest outcome, and its detail.
pub struct Outcomes(BTreeMap<String, (TestOutcome, String)>);

/// A list of expected failures.
#[derive(Default)]
pub struct Expected {
    /// The cause of each listed test.
    tests: BTreeMap<String, String>,
    /// The cause of each `saying:` text.
    texts: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Verdict {
    passed: usize,
    skipped: usize,
    by_cause: BTreeMap<String, usize>,
    surprises: Vec<String>,
}

impl Expected {
    pub fn parse(text: &str) -> Result<Self> {
        let mut expected = Self::default();
        let mut cause = None;
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if let Some(new) = line.strip_prefix("cause: ") {
                cause = Some(new);
                continue;
            }
            let cause = cause.with_context(|| format!("{line} has no cause"))?.to_owned();
            match line.strip_prefix("saying: ") {
                Some(text) => expected.texts.insert(text.into(), cause),
                None => expected.tests.insert(line.into(), cause),
            };
        }
        Ok(expected)
    }

    fn entry(&self, test: &str) -> Option<(&String, &String)> {
        self.tests.get_key_value(test).or_else(|| self.tests.get_key_value(test.split_once('[')?.0))
    }

    fn entry_saying(&self, detail: &str) -> Option<(&String, &String)> {
        self.texts.iter().find(|(text, _)| detail.contains(*text))
    }
}

impl Outcomes {
    pub fn parse(text: &str) -> Result<Self> {
        let parse = |line: &str| {
            let mut fields = line.split('\t');
            let outcome = match fields.next() {
                Some("passed") => TestOutcome::Passed,
                Some("skipped") => TestOutcome::Skipped,
                Some("failed") => TestOutcome::Failed,
                Some("crashed") => TestOutcome::Crashed,
                _ => bail!("`{line}` is not an outcome"),
            };
            let test = fields.next().unwrap_or_default().to_owned();
            let detail = fields.next().unwrap_or_default().to_owned();
            Ok((test, (outcome, detail)))
        };
        text.lines().map(parse).collect::<Result<_>>().map(Self)
    }

    /// The tests that a resumed run leaves out, one to a line.
    pub fn settled(&self) -> String {
        let settled =
            self.0.iter().filter(|(_, (outcome, _))| matches!(outcome, TestOutcome::Passed | TestOutcome::Skipped));
        settled.flat_map(|(test, _)| [test, "\n"]).collect()
    }

    /// Only a whole run can tell that an entry names no test.
    pub fn compare(&self, expected: &Expected, is_whole: bool) -> Verdict {
        let mut verdict = Verdict::default();
        let mut unused: BTreeSet<_> = if is_whole { expected.tests.keys().collect() } else { BTreeSet::new() };
        for (test, (outcome, detail)) in &self.0 {
            let entry = expected.entry(test).or_else(|| expected.entry_saying(detail));
            match (outcome, entry) {
                (TestOutcome::Skipped, _) => verdict.skipped += 1,
                (TestOutcome::Passed, None) => verdict.passed += 1,
                (TestOutcome::Passed, Some(_)) => verdict.surprises.push(format!("passes now: {test}")),
                (TestOutcome::Failed, Some((_, cause))) => *verdict.by_cause.entry(cause.clone()).or_default() += 1,
                (TestOutcome::Failed, None) => verdict.surprises.push(format!("fails: {test}: {detail}")),
                (TestOutcome::Crashed, _) => verdict.surprises.push(format!("crashes or hangs: {test}")),
            }
            if let Some((name, _)) = entry
                && *outcome != TestOutcome::Skipped
            {
                unused.remove(name);
            }
        }
        verdict.surprises.extend(unused.into_iter().map(|name| format!("is listed, but did not run: {name}")));
        // A suite that finds no device skips its tests and reports success.
        if verdict.passed <= verdict.skipped {
            verdict.surprises.push("no more tests passed than were skipped".into());
        }
        verdict
    }
}

impl Verdict {
    pub fn is_as_expected(&self) -> bool {
        self.surprises.is_empty()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { passed, skipped, by_cause, surprises } = self;
        let failed: usize = by_cause.values().sum();
        write!(f, "{passed} passed, {skipped} skipped, {failed} failed as expected, {} unexpected", surprises.len())?;
        for (cause, count) in by_cause {
            write!(f, "\n{count:6} {cause}")?;
        }
        for surprise in surprises {
            write!(f, "\n{surprise}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str =
        "# A comment.\ncause: needs cuBLAS\ndot\nsum[2]\nsaying: libcublas\n\ncause: no registers\ncount\n";

    fn compare(outcomes: &str, is_whole: bool) -> String {
        Outcomes::parse(outcomes).unwrap().compare(&Expected::parse(LIST).unwrap(), is_whole).to_string()
    }

    #[test]
    fn expected_failures_are_counted_by_cause() {
        assert_eq!(
            compare("failed\tdot[1]\t\nfailed\tdot[2]\t\nfailed\tsum[1]\t\npassed\tsum[1]\t\n", false),
            "1 passed, 0 skipped, 2 failed as expected, 0 unexpected\n     2 needs cuBLAS"
        );
    }

    #[test]
    fn a_failure_may_be_known_by_its_text() {
        let verdict = compare("failed\tproduct\tcannot open libcublas.so\nfailed\tsort\twrong\npassed\tadd\t\n", false);
        assert!(verdict.ends_with("1 unexpected\n     1 needs cuBLAS\nfails: sort: wrong"), "{verdict}");
    }

    #[test]
    fn every_difference_shows() {
        let verdict = compare("passed\tdot[1]\t\ncrashed\tsum[2]\t\nfailed\tsum[3]\twrong\nskipped\tcount\t\n", true);
        let lines = [
            "passes now: dot[1]",
            "crashes or hangs: sum[2]",
            "fails: sum[3]: wrong",
            "is listed, but did not run: count",
            "no more tests passed than were skipped",
        ];
        assert_eq!(verdict.lines().skip(1).collect::<Vec<_>>(), lines);
    }

    #[test]
    fn a_resumed_run_repeats_what_went_wrong() {
        let outcomes = Outcomes::parse("passed\ta\t\nfailed\tb\t\ncrashed\tc\t\nskipped\td\t\n").unwrap();
        assert_eq!(outcomes.settled(), "a\nd\n");
    }

    #[test]
    fn an_entry_needs_a_cause() {
        assert!(Expected::parse("dot\n").is_err());
    }
}
