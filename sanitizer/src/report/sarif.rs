//! The report for tools. Every process of a run adds to one file, which is valid SARIF after each addition.

use std::fmt::Write;
use std::path::Path;

use understudy_options::checks::REPORT_ENDS;

use super::{Finding, cannot};
use crate::sys;

/// Adds a finding, or only sees that the file is a report.
pub fn add(path: &Path, finding: Option<&Finding>) -> Result<(), String> {
    let [head, foot] = REPORT_ENDS;
    let change = |old: &str| {
        let results = old.strip_prefix(head).and_then(|rest| rest.strip_suffix(foot)).filter(|it| !it.is_empty());
        let results: Vec<String> = results.map(str::to_owned).into_iter().chain(finding.map(result)).collect();
        [head, &results.join(",\n"), foot].concat()
    };
    sys::update_file(path, change).map_err(|error| cannot("write", path, error))
}

fn result(finding: &Finding) -> String {
    let location = finding.source.as_ref().map(|source| {
        let (uri, line) = (uri(&source.file), source.line);
        format!(r#"{{"physicalLocation":{{"artifactLocation":{{"uri":"{uri}"}},"region":{{"startLine":{line}}}}}}}"#)
    });
    // SARIF takes braces for placeholders and brackets for links.
    let text = finding.text().replace('{', "{{").replace('}', "}}").replace('[', "\\[").replace(']', "\\]");
    let (rule, text, location) = (finding.rule.name(), quoted(&text), location.unwrap_or_default());
    format!(r#"{{"ruleId":"{rule}","level":"error","message":{{"text":{text}}},"locations":[{location}]}}"#)
}

fn uri(file: &str) -> String {
    let mut uri = String::from(if file.starts_with('/') { "file://" } else { "" });
    for byte in file.bytes() {
        let is_plain = byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte);
        let _ = if is_plain { uri.write_char(byte.into()) } else { write!(uri, "%{byte:02X}") };
    }
    uri
}

fn quoted(text: &str) -> String {
    let mut json = String::from('"');
    for c in text.chars() {
        let _ = match c {
            '\n' => json.write_str("\\n"),
            '"' | '\\' => write!(json, "\\{c}"),
            '\0'..' ' => write!(json, "\\u{:04x}", c as u32),
            _ => json.write_char(c),
        };
    }
    json + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_text_stays_text() {
        assert_eq!(quoted("a\"\\\n\té"), r#""a\"\\\n\u0009é""#);
        assert_eq!([uri("/my dir/\"k\".cu"), uri("c:é")], ["file:///my%20dir/%22k%22.cu", "c%3A%C3%A9"]);
    }
}
