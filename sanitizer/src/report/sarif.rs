//! The report for tools, in SARIF 2.1.0.
//!
//! Every process of a run adds to one file, under a file lock, and the file is valid after each addition. Earlier results
//! are carried over as raw JSON, so an addition costs one scan of the file and builds no tree of it.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::ser::{Formatter, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use understudy_ir::debug_info::SourceLine;
use understudy_options::checks::EMPTY_REPORT;

use super::finding::Finding;
use crate::sys;
use crate::wording::file_error;

#[derive(Serialize, Deserialize)]
struct SarifLog<'a> {
    version: &'a str,
    #[serde(rename = "$schema")]
    schema: &'a str,
    runs: [SarifRun<'a>; 1],
}

#[derive(Serialize, Deserialize)]
struct SarifRun<'a> {
    #[serde(borrow)]
    tool: &'a RawValue,
    results: Vec<&'a RawValue>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SarifResult {
    rule_id: &'static str,
    level: &'static str,
    message: serde_json::Value,
    locations: Vec<serde_json::Value>,
}

/// Makes sure that the file is a report, and adds a finding to it if one is given.
pub fn update(path: &Path, finding: Option<&Finding>) -> Result<(), String> {
    sys::update_file(path, |old| updated(old, finding)).map_err(|error| file_error("write", path, error))
}

/// Starts afresh unless `old` is a report by this version of the tool.
fn updated(old: &str, finding: Option<&Finding>) -> String {
    let mut log: SarifLog = serde_json::from_str(EMPTY_REPORT).expect("the empty report is SARIF");
    let [run] = &mut log.runs;
    if let Ok(SarifLog { runs: [old_run], .. }) = serde_json::from_str(old)
        && old_run.tool.get() == run.tool.get()
    {
        run.results = old_run.results;
    }
    let added = finding.map(|finding| to_raw_value(&result(finding)).expect("a result has only text for keys"));
    if let Some(added) = &added {
        run.results.push(added);
    }

    let mut json = Vec::with_capacity(old.len());
    let mut serializer = Serializer::with_formatter(&mut json, ResultPerLine::default());
    log.serialize(&mut serializer).expect("writing to memory does not fail");
    json.push(b'\n');
    String::from_utf8(json).expect("JSON is UTF-8")
}

fn result(finding: &Finding) -> SarifResult {
    // SARIF takes braces for placeholders and brackets for links.
    let text = finding.text().replace('{', "{{").replace('}', "}}").replace('[', "\\[").replace(']', "\\]");
    SarifResult {
        rule_id: finding.rule().name(),
        level: "error",
        message: serde_json::json!({ "text": text }),
        locations: finding.source.as_ref().map_or_else(Vec::new, |source| vec![location(source)]),
    }
}

fn location(source: &SourceLine) -> serde_json::Value {
    serde_json::json!({
        "physicalLocation": {
            "artifactLocation": { "uri": file_uri(&source.file) },
            "region": { "startLine": source.line },
        }
    })
}

fn file_uri(file: &str) -> String {
    let mut uri = String::from(if file.starts_with('/') { "file://" } else { "" });
    for byte in file.bytes() {
        if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            uri.push(byte.into());
        } else {
            let _ = write!(uri, "%{byte:02X}");
        }
    }
    uri
}

/// Compact JSON, but with each result on a line of its own, for `grep` and `diff`.
#[derive(Default)]
struct ResultPerLine {
    array_depth: u32,
}

impl ResultPerLine {
    /// The array of results lies in that of runs.
    const RESULTS_DEPTH: u32 = 2;

    fn line_break(&self) -> &'static str {
        if self.array_depth == Self::RESULTS_DEPTH { "\n" } else { "" }
    }
}

impl Formatter for ResultPerLine {
    fn begin_array<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        self.array_depth += 1;
        write!(writer, "[{}", self.line_break())
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, writer: &mut W, is_first: bool) -> io::Result<()> {
        if is_first { Ok(()) } else { write!(writer, ",{}", self.line_break()) }
    }

    fn end_array<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
        write!(writer, "{}]", self.line_break())?;
        self.array_depth -= 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::rule::Rule;

    fn leak(summary: &str, source: Option<SourceLine>) -> Finding {
        Finding::new(Rule::Leak, summary, "here".into(), String::new(), source)
    }

    #[test]
    fn a_programs_text_stays_text() {
        let report = updated("", Some(&leak("a\"\\\n\té{0}[1]", None)));
        let log: serde_json::Value = serde_json::from_str(&report).unwrap();
        assert_eq!(log["runs"][0]["results"][0]["message"]["text"], "a\"\\\n\té{{0}}\\[1\\]\n  --> here");
        assert_eq!(file_uri("/my dir/\"k\".cu"), "file:///my%20dir/%22k%22.cu");
        assert_eq!(file_uri("c:é"), "c%3A%C3%A9");
    }

    #[test]
    fn each_result_adds_a_line() {
        let first = updated("", Some(&leak("a", None)));
        let second = updated(&first, Some(&leak("b", Some(SourceLine { file: "k.cu".into(), line: 3 }))));
        let results = concat!(
            r#"{"ruleId":"leak","level":"error","message":{"text":"a\n  --> here"},"locations":[]},"#,
            "\n",
            r#"{"ruleId":"leak","level":"error","message":{"text":"b\n  --> here"},"locations":[{"physicalLocation":"#,
            r#"{"artifactLocation":{"uri":"k.cu"},"region":{"startLine":3}}}]}"#,
        );
        assert!(second.contains(&format!("\"results\":[\n{results}\n]")), "{second}");
        assert_eq!(updated(&second, None), second);
    }

    #[test]
    fn a_file_that_is_not_our_report_is_replaced() {
        let foreign = updated("", Some(&leak("a", None))).replace("Understudy", "Other");
        for old in ["", "{", "[]", &foreign] {
            assert_eq!(updated(old, None), EMPTY_REPORT);
        }
    }
}
