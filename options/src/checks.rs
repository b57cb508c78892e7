//! The settings of `--check` and its companions.

use std::ffi::OsStr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use crate::Setting;
use crate::settings::{count, path, switch, word};
use crate::values::alternatives;

/// Lists files, as `PATH` lists folders, to which each finding adds a line. There is one for each enclosing `run`.
pub const JOURNALS: &str = "UNDERSTUDY_INTERNAL_FINDINGS";
pub const REPORT: &str = "UNDERSTUDY_REPORT";
pub const COVERAGE: &str = "UNDERSTUDY_COVERAGE";
pub const SUPPRESSIONS: &str = "UNDERSTUDY_SUPPRESSIONS";

/// What stands before and after the results in a SARIF report. Processes add theirs in between, a line each.
pub const REPORT_ENDS: [&str; 2] = [
    concat!(
        r#"{"version":"2.1.0","$schema":"https://json.schemastore.org/sarif-2.1.0.json","runs":[{"tool":{"driver":"#,
        r#"{"name":"Understudy","version":""#,
        env!("CARGO_PKG_VERSION"),
        "\"}},\"results\":[\n"
    ),
    "\n]}]}\n",
];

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
    const ALL: [Check; 7] =
        [Check::Memory, Check::Init, Check::Race, Check::Sync, Check::Leak, Check::Host, Check::Strict];

    pub fn name(self) -> &'static str {
        ["memory", "init", "race", "sync", "leak", "host", "strict"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CheckSet(u8);

impl CheckSet {
    /// What `all` stands for.
    pub const USUAL: CheckSet = CheckSet((1 << Check::Strict as u8) - 1);

    #[inline]
    pub fn has(self, kind: Check) -> bool {
        self.0 >> kind as u8 & 1 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Those of them that are among `kinds`.
    pub fn among(self, kinds: &[Check]) -> CheckSet {
        CheckSet(kinds.iter().fold(0, |bits, &kind| bits | 1 << kind as u8) & self.0)
    }

    fn parse(value: &OsStr) -> Result<CheckSet, String> {
        let bits = |name: &str| match name.trim() {
            "all" | "on" | "1" => Some(CheckSet::USUAL.0),
            "off" | "0" => Some(0),
            name => Check::ALL.iter().find(|kind| kind.name() == name).map(|&kind| 1 << kind as u8),
        };
        let kinds = word(value).split(',').try_fold(0, |all, name| Some(all | bits(name)?)).map(CheckSet);
        let kinds =
            kinds.ok_or_else(|| format!("all, off, or a list of {}", alternatives(&Check::ALL.map(Check::name))))?;
        Ok(if kinds == CheckSet(1 << Check::Strict as u8) { CheckSet(kinds.0 | CheckSet::USUAL.0) } else { kinds })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checks {
    pub chosen: Option<CheckSet>,
    pub suppressions: Option<PathBuf>,
    pub report: Option<PathBuf>,
    pub schedule: Option<u64>,
    /// Which allocation fails, counting from 1.
    pub failing_allocation: Option<NonZeroU32>,
    pub coverage: Option<PathBuf>,
    /// Whether gdb is told of kernels and their lines. `None` means if it is there.
    pub debug_kernels: Option<bool>,
}

impl Checks {
    /// A report asks for checks too, since an empty one would pass for a clean bill.
    pub fn kinds(&self) -> CheckSet {
        self.chosen.or(self.report.as_ref().map(|_| CheckSet::USUAL)).unwrap_or_default()
    }
}

pub(crate) const SETTINGS: &[Setting] = &[
    Setting {
        flag: "check",
        variable: "UNDERSTUDY_CHECK",
        value_name: "KINDS",
        alone: Some("all"),
        help: "Look for bugs, and fail if there are any: all, or a list of memory, init, race, sync, leak, host and \
               strict [default: off]",
        store: |options, value| CheckSet::parse(value).map(|kinds| options.checks.chosen = Some(kinds)),
    },
    Setting {
        flag: "suppressions",
        variable: SUPPRESSIONS,
        value_name: "FILE",
        alone: None,
        help: "Findings of --check to pass over, as a RULE:PATTERN on each line",
        store: |options, value| path(value).map(|path| options.checks.suppressions = Some(path)),
    },
    Setting {
        flag: "report",
        variable: REPORT,
        value_name: "FILE",
        alone: None,
        help: "Check, and also write the findings as SARIF",
        store: |options, value| path(value).map(|path| options.checks.report = Some(path)),
    },
    Setting {
        flag: "schedule",
        variable: "UNDERSTUDY_SCHEDULE",
        value_name: "SEED",
        alone: None,
        help: "Run blocks, warps and streams in another legal order, the same for the same seed",
        store: |options, value| {
            options.checks.schedule = Some(word(value).parse().map_err(|_| "a whole number")?);
            Ok(())
        },
    },
    Setting {
        flag: "fail-allocation",
        variable: "UNDERSTUDY_FAIL_ALLOCATION",
        value_name: "N",
        alone: None,
        help: "Make each process's Nth allocation fail for lack of memory",
        store: |options, value| count(value, u32::MAX).map(|nth| options.checks.failing_allocation = Some(nth)),
    },
    Setting {
        flag: "coverage",
        variable: COVERAGE,
        value_name: "FILE",
        alone: None,
        help: "Write the line coverage of kernels built with -lineinfo, in lcov's format",
        store: |options, value| path(value).map(|path| options.checks.coverage = Some(path)),
    },
    Setting {
        flag: "debug-kernels",
        variable: "UNDERSTUDY_DEBUG_KERNELS",
        value_name: "on|off",
        alone: Some("on"),
        help: "Compile kernels so that gdb can stop at their lines [default: on if gdb is attached]",
        store: |options, value| switch(value).map(|on| options.checks.debug_kernels = Some(on)),
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_add_up_and_strict_alone_means_all_of_them() {
        let on = |text: &str| {
            let kinds = CheckSet::parse(text.as_ref())?;
            Ok::<_, String>(Check::ALL.into_iter().filter(|&kind| kinds.has(kind)).collect::<Vec<_>>())
        };
        assert_eq!(on("Race, memory").unwrap(), [Check::Memory, Check::Race]);
        assert_eq!(on("leak,strict").unwrap(), [Check::Leak, Check::Strict]);
        assert_eq!(on("all").unwrap(), Check::ALL[..6]);
        assert_eq!(on("strict").unwrap(), Check::ALL);
        assert_eq!(on("off").unwrap(), []);
        assert!(on("memory,").is_err() && on("races").unwrap_err().contains("init, race"));
    }
}
