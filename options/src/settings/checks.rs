//! The settings of `--check` and its companions.

use super::parse::{count, path, switch, word};
use super::setting::Setting;
use crate::checks::{COVERAGE, CheckSet, REPORT, SUPPRESSIONS};

pub const SETTINGS: &[Setting] = &[
    Setting {
        flag: "check",
        variable: "UNDERSTUDY_CHECK",
        value_name: "KINDS",
        implicit_value: Some("all"),
        help: "Look for bugs, and fail if there are any: all, or a list of memory, init, race, sync, leak, host and \
               strict [default: off]",
        store: |options, value| CheckSet::parse(&word(value)).map(|kinds| options.checks.chosen = Some(kinds)),
    },
    Setting {
        flag: "suppressions",
        variable: SUPPRESSIONS,
        value_name: "FILE",
        implicit_value: None,
        help: "Findings of --check to pass over, as a RULE:PATTERN on each line",
        store: |options, value| path(value).map(|path| options.checks.suppressions = Some(path)),
    },
    Setting {
        flag: "report",
        variable: REPORT,
        value_name: "FILE",
        implicit_value: None,
        help: "Check, and also write the findings as SARIF",
        store: |options, value| path(value).map(|path| options.checks.report = Some(path)),
    },
    Setting {
        flag: "schedule",
        variable: "UNDERSTUDY_SCHEDULE",
        value_name: "SEED",
        implicit_value: None,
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
        implicit_value: None,
        help: "Make each process's Nth allocation fail for lack of memory",
        store: |options, value| count(value, u32::MAX).map(|nth| options.checks.failing_allocation = Some(nth)),
    },
    Setting {
        flag: "coverage",
        variable: COVERAGE,
        value_name: "FILE",
        implicit_value: None,
        help: "Write the line coverage of kernels built with -lineinfo, in lcov's format",
        store: |options, value| path(value).map(|path| options.checks.coverage = Some(path)),
    },
    Setting {
        flag: "debug-kernels",
        variable: "UNDERSTUDY_DEBUG_KERNELS",
        value_name: "on|off",
        implicit_value: Some("on"),
        help: "Compile kernels so that gdb can stop at their lines [default: on if gdb is attached]",
        store: |options, value| switch(value).map(|on| options.checks.debug_kernels = Some(on)),
    },
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::Check;

    #[test]
    fn kinds_add_up_and_strict_alone_means_all_of_them() {
        let on = |text: &str| {
            let kinds = CheckSet::parse(&word(text.as_ref()))?;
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
