//! Findings, and where they go: to standard error, to the SARIF report, and to each `run` that waits for a verdict.
//!
//! Each goes everywhere at once, so it counts however the process ends.

mod sarif;
mod suppressions;

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use understudy_ir::debug_info::SourceLine;
use understudy_options::checks::{Checks, JOURNALS};
use understudy_options::message::{Escaped, say, say_once};

use crate::stack::Stack;
use crate::{Check, Sanitizer};
pub use suppressions::Suppressions;

/// A program with more distinct findings has been told enough.
const MOST_FINDINGS: usize = 1000;

macro_rules! rules {
    ($($rule:ident $name:literal $kind:ident,)*) => {
        /// What sort of bug a finding is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Rule { $($rule),* }

        impl Rule {
            const ALL: &[Rule] = &[$(Rule::$rule),*];

            pub fn name(self) -> &'static str {
                match self { $(Rule::$rule => $name),* }
            }

            pub fn kind(self) -> Check {
                match self { $(Rule::$rule => Check::$kind),* }
            }
        }
    };
}

rules! {
    OutOfBounds "out-of-bounds" Memory,
    InvalidAddress "invalid-address" Memory,
    UseAfterFree "use-after-free" Memory,
    Misaligned "misaligned" Memory,
    DoubleFree "double-free" Memory,
    InvalidFree "invalid-free" Memory,
    StaleHandle "stale-handle" Memory,
    FreedWhileRegistered "freed-while-registered" Memory,
    UninitialisedRead "uninitialised-read" Init,
    UninitialisedCopy "uninitialised-copy" Init,
    DataRace "data-race" Race,
    StreamRace "stream-race" Race,
    BufferChanged "buffer-changed" Race,
    DivergentBarrier "divergent-barrier" Sync,
    WarpMask "warp-mask" Sync,
    Deadlock "deadlock" Sync,
    Leak "leak" Leak,
    HostAccess "host-access" Host,
}

/// Text from the program must be [`Escaped`] before it gets here.
pub struct Finding {
    rule: Rule,
    summary: String,
    /// Findings of one rule with the same key are repeats.
    key: String,
    source: Option<SourceLine>,
    /// Where it happened, and then what else is known.
    notes: Vec<String>,
}

impl Finding {
    /// `place` says where it happened in words, and `key` does without what differs between repeats.
    pub fn new(rule: Rule, summary: impl Display, place: String, key: String, source: Option<SourceLine>) -> Finding {
        Finding { rule, summary: summary.to_string(), key, source, notes: vec![format!("--> {place}")] }
    }

    /// One that is the doing of a call.
    pub(crate) fn of_call(rule: Rule, summary: impl Display, stack: &Stack) -> Finding {
        let place = stack.to_string();
        Finding::new(rule, summary, place.clone(), place, stack.source())
    }

    /// Makes it one of two places, whichever came first.
    pub fn between(self, own: String, other: String) -> Finding {
        Finding { key: if own < other { own + &other } else { other + &own }, ..self }
    }

    pub fn note(mut self, note: impl Display) -> Finding {
        self.notes.push(note.to_string());
        self
    }

    fn text(&self) -> String {
        format!("{}\n  {}", self.summary, self.notes.join("\n  "))
    }
}

pub(crate) struct Reports {
    suppressions: Suppressions,
    report: Option<PathBuf>,
    journals: Vec<PathBuf>,
    seen: Mutex<FxHashSet<(Rule, String)>>,
}

impl Reports {
    pub fn new(checks: &Checks) -> Result<Reports, String> {
        let suppressions = checks.suppressions.as_deref().map(Suppressions::read).transpose()?.unwrap_or_default();
        if let Some(path) = &checks.report {
            sarif::add(path, None)?;
        }
        let journals = std::env::var_os(JOURNALS).filter(|list| !list.is_empty());
        let journals = journals.iter().flat_map(std::env::split_paths).collect();
        Ok(Reports { suppressions, report: checks.report.clone(), journals, seen: Mutex::default() })
    }

    pub fn any(&self) -> bool {
        !self.seen.lock().is_empty()
    }
}

impl Sanitizer {
    /// Tells the user, unless the finding is a repeat, is suppressed, or is of a kind that was not asked for.
    pub fn report(&self, finding: Finding) {
        let (reports, rule, text) = (&self.reports, finding.rule, finding.text());
        if !self.has(rule.kind()) || reports.suppressions.cover(rule, &text) {
            return;
        }
        let mut seen = reports.seen.lock();
        if seen.len() == MOST_FINDINGS {
            return say_once(format_args!("findings after the first {MOST_FINDINGS} are not shown"));
        }
        if !seen.insert((rule, finding.key.clone())) {
            return;
        }
        say(format_args!("error: {}: {text}", rule.name()));
        for path in &reports.journals {
            // The file is gone once the run that asked has ended.
            let line = format!("{}\n", rule.name());
            let _ = File::options().append(true).open(path).and_then(|mut file| file.write_all(line.as_bytes()));
        }
        if let Some(Err(error)) = reports.report.as_ref().map(|path| sarif::add(path, Some(&finding))) {
            say_once(error);
        }
    }
}

/// "1 byte", "2 bytes".
pub fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn cannot(verb: &str, path: &std::path::Path, why: impl Display) -> String {
    format!("cannot {verb} {}: {why}", Escaped(path.display()))
}
