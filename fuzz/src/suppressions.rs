//! Files of suppressions. They mean the same however they were saved, and patterns match as a slow, plain matcher says.

use understudy_sanitizer::{Rule, Suppressions};

use crate::{FuzzTarget, mutate_bytes};

pub const TARGET: FuzzTarget = FuzzTarget { seeds, mutate: mutate_bytes, run };

/// The input is a line of a finding, and then the file.
fn seeds() -> Vec<Vec<u8>> {
    let file = "# why\n\nrace: cub::*Sort\nleak:a.cu:1\n*:größe/\nmisaligned:*";
    ["at a.cu:12", "kernel `cub::RadixSort`", "/größe/a.cu:1"].map(|line| format!("{line}\n{file}").into()).into()
}

/// Whether the pattern is found in the line, by dynamic programming: `reached[at]` says that the pattern so far
/// matches some text that ends at `at`. A pattern that ends in a digit must not stop within a number.
fn is_found(line: &[u8], pattern: &[u8]) -> bool {
    let mut reached = vec![true; line.len() + 1];
    for &wanted in pattern {
        let next = |at: usize| match wanted {
            b'*' => reached[..=at].contains(&true),
            _ => at > 0 && reached[at - 1] && line[at - 1] == wanted,
        };
        reached = (0..=line.len()).map(next).collect();
    }
    let is_digit = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_digit);
    (0..=line.len()).any(|at| reached[at] && !(is_digit(pattern.last()) && is_digit(line.get(at))))
}

fn run(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let (finding, file) = text.split_once('\n').unwrap_or(("x", &text));
    let covers = |file: &str| Suppressions::parse(file).map(|read| read.matches(Rule::Leak, finding));
    let outcome = covers(file);
    assert_eq!(outcome, covers(&format!("\u{feff}{}\r\n", file.replace('\n', "\t\r\n"))));
    assert!(!outcome.as_ref().is_err_and(|error| error.contains(char::is_control)), "{outcome:?}");
    if let Ok(is_covered) = outcome {
        let entries = file.lines().filter_map(|line| line.trim_start_matches('\u{feff}').split_once(':'));
        let mut patterns = entries.filter(|entry| ["leak", "*"].contains(&entry.0.trim())).map(|entry| entry.1.trim());
        assert_eq!(is_covered, !finding.is_empty() && patterns.any(|it| is_found(finding.as_bytes(), it.as_bytes())));
    }
    outcome.is_ok()
}
