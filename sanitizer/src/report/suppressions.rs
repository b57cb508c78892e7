//! The findings that the user has asked not to hear of.

use std::path::Path;

use understudy_options::message::Escaped;

use super::{Rule, cannot};

/// Each has the rules that it applies to, and a pattern for a line of the finding.
#[derive(Default)]
pub struct Suppressions(Vec<(Vec<Rule>, String)>);

impl Suppressions {
    pub fn read(path: &Path) -> Result<Suppressions, String> {
        let bytes = std::fs::read(path).map_err(|error| cannot("read", path, error))?;
        // A comment may be in any encoding.
        Suppressions::parse(&String::from_utf8_lossy(&bytes)).map_err(|why| cannot("use", path, why))
    }

    pub fn parse(text: &str) -> Result<Suppressions, String> {
        let entry = |(number, line): (usize, &str)| {
            let parts = line.split_once(':').map(|(name, pattern)| (name.trim(), pattern.trim()));
            let (name, pattern) =
                parts.filter(|it| !it.1.is_empty()).ok_or(format!("line {number} is not RULE:PATTERN"))?;
            let is_meant = |rule: &Rule| [rule.name(), rule.kind().name(), "*"].contains(&name);
            let rules: Vec<Rule> = Rule::ALL.iter().copied().filter(is_meant).collect();
            if rules.is_empty() {
                let known = Rule::ALL.iter().map(|rule| rule.name()).collect::<Vec<_>>().join(", ");
                return Err(format!(
                    "line {number} names `{}`: use *, a kind of check, or one of {known}",
                    Escaped(name)
                ));
            }
            Ok((rules, pattern.to_owned()))
        };
        // Files that were joined have a byte-order mark on a later line too.
        let lines = text.split('\n').map(|line| line.trim_start_matches('\u{feff}').trim());
        let lines = (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        lines.map(entry).collect::<Result<_, _>>().map(Suppressions)
    }

    pub fn cover(&self, rule: Rule, text: &str) -> bool {
        self.0.iter().any(|(rules, pattern)| rules.contains(&rule) && text.lines().any(|line| holds(line, pattern)))
    }
}

/// `*` stands for any text. A pattern that ends in a digit ends a number, so `a.cu:1` is not found in `a.cu:12`.
fn holds(line: &str, pattern: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let (leading, last) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let rest = leading.split('*').try_fold(line, |rest, part| Some(rest.split_once(part)?.1));
    let Some(mut rest) = rest else { return false };
    while let Some(at) = rest.find(last) {
        if !(last.ends_with(is_digit) && rest[at + last.len()..].starts_with(is_digit)) {
            return true;
        }
        // The next place may overlap this one.
        rest = &rest[rest.ceil_char_boundary(at + 1)..];
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_covers_its_rules_where_its_pattern_is_found() {
        let file =
            Suppressions::parse("# why\n\nrace: cub::*RegionKind\nleak:a.cu:1\n*:third_party/\nmisaligned:*").unwrap();
        assert!(
            file.cover(Rule::StreamRace, "x\nkernel `cub::RadixSort`") && !file.cover(Rule::Leak, "cub::RegionKind")
        );
        assert!(!file.cover(Rule::DataRace, "RegionKind cub::") && !file.cover(Rule::DataRace, "cub::\nSort"));
        assert!(file.cover(Rule::Leak, "at a.cu:1, then") && !file.cover(Rule::Leak, "at a.cu:12"));
        assert!(file.cover(Rule::Deadlock, "/third_party/k.cu") && file.cover(Rule::Misaligned, "anything"));
    }

    #[test]
    fn a_bad_line_is_named() {
        let error = |text| Suppressions::parse(text).err().unwrap();
        assert_eq!([error("\nleak"), error("\nleak: ")], ["line 2 is not RULE:PATTERN"; 2]);
        assert!(error("races:x").starts_with("line 1 names `races`: use *"));
    }
}
