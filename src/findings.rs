//! `run --check`: a finding in any process of the run fails it, though that process's own status may never be looked at.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::{env, fs};

use anyhow::{Context, Result};
use tempfile::TempPath;
use understudy_options::checks::{self, Checks};
use understudy_options::message::{Escaped, say};

use crate::words::counted;

/// Starts the files that the run's processes add to. Gives their variables, which hold wherever a process goes.
pub fn start_files(checks: &Checks) -> Result<Vec<(&'static str, OsString)>> {
    let mut variables = Vec::new();
    for (variable, path, empty) in
        [(checks::REPORT, &checks.report, checks::EMPTY_REPORT), (checks::COVERAGE, &checks.coverage, "")]
    {
        let Some(path) = path else { continue };
        // An enclosing run has started it already.
        if env::var_os(checks::FINDINGS_FILES).is_none() || env::var_os(variable).is_none_or(|outer| outer != *path) {
            fs::write(path, empty).with_context(|| format!("cannot write {}", Escaped(path.display())))?;
        }
        variables.push((variable, path.into()));
    }
    if let Some(path) = &checks.suppressions {
        fs::read(path).with_context(|| format!("cannot read {}", Escaped(path.display())))?;
        variables.push((checks::SUPPRESSIONS, path.into()));
    }
    Ok(variables)
}

/// The file in which the program and its children list the rule of each finding.
pub struct FindingsFile(TempPath);

impl FindingsFile {
    pub fn new() -> Result<Self> {
        let file = tempfile::Builder::new().prefix("understudy-findings-").tempfile();
        Ok(Self(file.context("cannot create a file to list findings in; set TMPDIR")?.into_temp_path()))
    }

    pub fn variable(&self) -> Result<(&'static str, OsString)> {
        crate::gpu_use::add_to_list(checks::FINDINGS_FILES, &self.0)
    }

    /// Sums the findings up, and says whether there were none.
    pub fn judge(self) -> Result<bool> {
        let lost = || format!("cannot count findings: the program removed or damaged {}", Escaped(self.0.display()));
        let text = fs::read_to_string(&self.0).with_context(lost)?;
        let mut rules: BTreeMap<&str, usize> = BTreeMap::new();
        for rule in text.lines() {
            *rules.entry(rule).or_default() += 1;
        }
        if !rules.is_empty() {
            let parts: Vec<String> = rules.iter().map(|(rule, count)| format!("{count} {}", Escaped(rule))).collect();
            say(format_args!("{}: {}", counted(rules.values().sum(), "finding"), parts.join(", ")));
        }
        Ok(rules.is_empty())
    }
}
