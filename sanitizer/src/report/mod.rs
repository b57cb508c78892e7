//! Where findings go: to standard error, to the SARIF report, and to each enclosing `understudy run`.
//!
//! Each goes everywhere at once, so it counts however the process ends.

mod finding;
mod rule;
mod sarif;
mod suppressions;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use understudy_options::checks::{self, Checks};
use understudy_options::message::{say, say_once};

pub use finding::Finding;
pub use rule::Rule;
pub use suppressions::Suppressions;

/// Further distinct findings are dropped.
const MAX_FINDINGS: usize = 1000;

pub struct Reporter {
    suppressions: Suppressions,
    sarif_path: Option<PathBuf>,
    /// The file of each enclosing `run`, which gets a line with the rule of each finding.
    findings_files: Vec<PathBuf>,
    /// The rule and the key of each finding so far. The lock also keeps their output apart.
    reported: Mutex<FxHashSet<(Rule, String)>>,
}

impl Reporter {
    pub fn new(settings: &Checks) -> Result<Reporter, String> {
        let suppressions = match &settings.suppressions {
            Some(path) => Suppressions::read(path)?,
            None => Suppressions::default(),
        };
        if let Some(path) = &settings.report {
            sarif::update(path, None)?;
        }
        let findings_files = match std::env::var_os(checks::FINDINGS_FILES) {
            Some(list) if !list.is_empty() => std::env::split_paths(&list).collect(),
            _ => Vec::new(),
        };
        Ok(Reporter { suppressions, sarif_path: settings.report.clone(), findings_files, reported: Mutex::default() })
    }

    pub fn has_findings(&self) -> bool {
        !self.reported.lock().is_empty()
    }

    /// Tells the user, unless the finding is suppressed or is a repeat.
    pub fn report(&self, finding: Finding) {
        let rule = finding.rule();
        let text = finding.text();
        if self.suppressions.matches(rule, &text) {
            return;
        }
        let mut reported = self.reported.lock();
        if reported.len() == MAX_FINDINGS {
            say_once(format_args!("findings after the first {MAX_FINDINGS} are not shown"));
            return;
        }
        if !reported.insert((rule, finding.key.clone())) {
            return;
        }
        say(format_args!("error: {}: {text}", rule.name()));
        let line = format!("{}\n", rule.name());
        for path in &self.findings_files {
            // The file is gone once the run that asked has ended.
            let _ = File::options().append(true).open(path).and_then(|mut file| file.write_all(line.as_bytes()));
        }
        if let Some(path) = &self.sarif_path
            && let Err(error) = sarif::update(path, Some(&finding))
        {
            say_once(error);
        }
    }
}
