//! The file of findings that the user has asked not to hear of. Each line is `RULE:PATTERN`.

use std::path::Path;

use understudy_options::message::Escaped;

use super::rule::Rule;
use crate::wording::file_error;

const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Default)]
pub struct Suppressions(Vec<Suppression>);

struct Suppression {
    rules: Vec<Rule>,
    /// To be found in one line of a finding.
    pattern: String,
}

impl Suppressions {
    pub(super) fn read(path: &Path) -> Result<Suppressions, String> {
        let bytes = std::fs::read(path).map_err(|error| file_error("read", path, error))?;
        // A comment may be in any encoding.
        Suppressions::parse(&String::from_utf8_lossy(&bytes)).map_err(|why| file_error("use", path, why))
    }

    pub fn parse(text: &str) -> Result<Suppressions, String> {
        let mut suppressions = Vec::new();
        for (number, line) in (1..).zip(text.split('\n')) {
            // Files that were joined have a byte-order mark on a later line too.
            let line = line.trim_start_matches(BYTE_ORDER_MARK).trim();
            if !line.is_empty() && !line.starts_with('#') {
                suppressions.push(Suppression::parse(number, line)?);
            }
        }
        Ok(Suppressions(suppressions))
    }

    /// Whether a finding of this rule with this text is suppressed.
    pub fn matches(&self, rule: Rule, text: &str) -> bool {
        self.0.iter().any(|Suppression { rules, pattern }| {
            rules.contains(&rule) && text.lines().any(|line| contains_pattern(line, pattern))
        })
    }
}

impl Suppression {
    fn parse(number: usize, line: &str) -> Result<Suppression, String> {
        let Some((name, pattern)) = line.split_once(':').filter(|(_, pattern)| !pattern.trim().is_empty()) else {
            return Err(format!("line {number} is not RULE:PATTERN"));
        };
        let name = name.trim();
        let is_named = |rule: &Rule| [rule.name(), rule.check().name(), "*"].contains(&name);
        let rules: Vec<Rule> = Rule::ALL.iter().copied().filter(is_named).collect();
        if rules.is_empty() {
            let known = Rule::ALL.iter().map(|rule| rule.name()).collect::<Vec<_>>().join(", ");
            return Err(format!("line {number} names `{}`: use *, a kind of check, or one of {known}", Escaped(name)));
        }
        Ok(Suppression { rules, pattern: pattern.trim().to_owned() })
    }
}

/// `*` stands for any text. A pattern that ends in a digit ends a number, so `a.cu:1` is not found in `a.cu:12`.
fn contains_pattern(line: &str, pattern: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let (leading, last) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let mut rest = line;
    for part in leading.split('*') {
        let Some((_, after)) = rest.split_once(part) else { return false };
        rest = after;
    }
    while let Some(at) = rest.find(last) {
        let splits_number = last.ends_with(is_digit) && rest[at + last.len()..].starts_with(is_digit);
        if !splits_number {
            return true;
        }
        // The next match may overlap this one.
        rest = &rest[rest.ceil_char_boundary(at + 1)..];
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_covers_its_rules_where_its_pattern_is_found() {
        let file = Suppressions::parse("# why\n\nrace: cub::*Sort\nleak:a.cu:1\n*:third_party/\nmisaligned:*").unwrap();
        assert!(file.matches(Rule::StreamRace, "x\nkernel `cub::RadixSort`"));
        assert!(!file.matches(Rule::Leak, "cub::Sort"));
        assert!(!file.matches(Rule::DataRace, "Sort cub::"));
        assert!(!file.matches(Rule::DataRace, "cub::\nSort"));
        assert!(file.matches(Rule::Leak, "at a.cu:1, then"));
        assert!(!file.matches(Rule::Leak, "at a.cu:12"));
        assert!(file.matches(Rule::Deadlock, "/third_party/k.cu"));
        assert!(file.matches(Rule::Misaligned, "anything"));
    }

    #[test]
    fn a_bad_line_is_named() {
        let error = |text| Suppressions::parse(text).err().unwrap();
        assert_eq!([error("\nleak"), error("\nleak: ")], ["line 2 is not RULE:PATTERN"; 2]);
        assert!(error("races:x").starts_with("line 1 names `races`: use *"));
    }
}
