//! The options of `--check` and its companions.

use std::num::NonZeroU32;
use std::path::PathBuf;

use crate::values::alternatives;

/// Lists files, as `PATH` lists folders, to which each finding adds a line. There is one for each enclosing `run`.
pub const FINDINGS_FILES: &str = "UNDERSTUDY_INTERNAL_FINDINGS";
pub const REPORT: &str = "UNDERSTUDY_REPORT";
pub const COVERAGE: &str = "UNDERSTUDY_COVERAGE";
pub const SUPPRESSIONS: &str = "UNDERSTUDY_SUPPRESSIONS";

/// A SARIF report without results. Processes add theirs, a line each.
pub const EMPTY_REPORT: &str = concat!(
    r#"{"version":"2.1.0","$schema":"https://json.schemastore.org/sarif-2.1.0.json","runs":[{"tool":{"driver":"#,
    r#"{"name":"Understudy","version":""#,
    env!("CARGO_PKG_VERSION"),
    "\"}},\"results\":[\n\n]}]}\n",
);

/// A word that `--check` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Memory,
    Init,
    Race,
    Sync,
    Leak,
    Host,
    /// Has the others also report what a correct program may do.
    Strict,
}

impl Check {
    pub(crate) const ALL: [Check; 7] =
        [Check::Memory, Check::Init, Check::Race, Check::Sync, Check::Leak, Check::Host, Check::Strict];

    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Init => "init",
            Self::Race => "race",
            Self::Sync => "sync",
            Self::Leak => "leak",
            Self::Host => "host",
            Self::Strict => "strict",
        }
    }

    #[inline]
    const fn bit(self) -> u8 {
        1 << self as u8
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CheckSet(u8);

impl CheckSet {
    /// What `all` stands for: every check before `strict`.
    pub const USUAL: CheckSet = CheckSet(Check::Strict.bit() - 1);

    #[inline]
    pub fn has(self, kind: Check) -> bool {
        self.0 & kind.bit() != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Those of them that are among `kinds`.
    pub fn among(self, kinds: &[Check]) -> CheckSet {
        CheckSet(kinds.iter().fold(0, |bits, &kind| bits | kind.bit()) & self.0)
    }

    /// Reads a list of names with commas between them, in lower case. `strict` alone means all checks.
    pub(crate) fn parse(list: &str) -> Result<CheckSet, String> {
        let expected = || format!("all, off, or a list of {}", alternatives(&Check::ALL.map(Check::name)));
        let mut bits = 0;
        for name in list.split(',').map(str::trim) {
            bits |= match name {
                "all" | "on" | "1" => CheckSet::USUAL.0,
                "off" | "0" => 0,
                _ => Check::ALL.iter().find(|kind| kind.name() == name).ok_or_else(expected)?.bit(),
            };
        }
        if bits == Check::Strict.bit() {
            bits |= CheckSet::USUAL.0;
        }
        Ok(CheckSet(bits))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checks {
    /// What `--check` was given, if anything. [`Checks::kinds`] says what is on.
    pub chosen: Option<CheckSet>,
    pub suppressions: Option<PathBuf>,
    pub report: Option<PathBuf>,
    /// The seed of the order in which work runs.
    pub schedule: Option<u64>,
    /// Which allocation fails, counting from 1.
    pub failing_allocation: Option<NonZeroU32>,
    pub coverage: Option<PathBuf>,
    /// Whether gdb is told of kernels and their lines. `None` means only if gdb is attached.
    pub debug_kernels: Option<bool>,
}

impl Checks {
    /// The checks that are on. `--report` alone turns them on, since an empty report would suggest that none failed.
    pub fn kinds(&self) -> CheckSet {
        match self.chosen {
            Some(chosen) => chosen,
            None if self.report.is_some() => CheckSet::USUAL,
            None => CheckSet::default(),
        }
    }
}
