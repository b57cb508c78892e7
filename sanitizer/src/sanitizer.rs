//! The settings and the state that all checks share. The checks themselves are in `host` and `device`.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use understudy_ir::debug_info::SourceLine;
use understudy_ir::instrument::Instrumentation;
use understudy_options::checks::{Check, CheckSet, Checks};
use understudy_options::message::say;
use understudy_options::{Backend, Options};

use crate::coverage::Coverage;
use crate::leaks::LeakTracker;
use crate::order::StreamOrder;
use crate::pinned::PinnedSources;
use crate::progress::ProgressMonitor;
use crate::region::RegionMap;
use crate::report::{Finding, Reporter};
use crate::stack::Stack;

pub struct Sanitizer {
    checks: CheckSet,
    /// Whether the back end can run instrumented kernels.
    sees_kernels: bool,
    /// The number of the allocation that is to fail, counting from 1.
    failing_allocation: Option<u64>,
    allocation_count: AtomicU64,
    has_faulted: AtomicBool,
    pub regions: RegionMap,
    pub(crate) order: StreamOrder,
    pub(crate) progress: ProgressMonitor,
    pub(crate) pinned_sources: PinnedSources,
    pub(crate) leaks: LeakTracker,
    pub(crate) reporter: Reporter,
    pub(crate) coverage: Option<Coverage>,
}

impl Sanitizer {
    /// Gives `None` if the settings are valid, but none of them needs a sanitizer.
    pub(crate) fn new(options: &Options) -> Result<Option<Sanitizer>, String> {
        let settings = &options.checks;
        if *settings == Checks::default() {
            return Ok(None);
        }
        let sees_kernels = options.backend == Backend::Cpu;
        if !sees_kernels && (settings.coverage.is_some() || settings.schedule.is_some()) {
            return Err("--coverage and --schedule need the back end `cpu`".into());
        }
        let wanted = settings.kinds();
        let checks = if sees_kernels { wanted } else { wanted.among(&[Check::Leak, Check::Strict]) };
        if checks != wanted {
            say(format_args!("the back end `{}` can be checked for leaks only", options.backend));
        }
        // A bad file of suppressions or an unwritable report is refused even if nothing will be checked.
        let reporter = Reporter::new(settings)?;
        if checks.is_empty() && settings.failing_allocation.is_none() && settings.coverage.is_none() {
            return Ok(None);
        }
        Ok(Some(Sanitizer {
            checks,
            sees_kernels,
            failing_allocation: settings.failing_allocation.map(|nth| nth.get().into()),
            allocation_count: AtomicU64::new(0),
            has_faulted: AtomicBool::new(false),
            regions: RegionMap::default(),
            order: StreamOrder::default(),
            progress: ProgressMonitor::default(),
            pinned_sources: PinnedSources::default(),
            leaks: LeakTracker::default(),
            reporter,
            coverage: settings.coverage.clone().map(Coverage::new),
        }))
    }

    #[inline(always)]
    pub fn has(&self, check: Check) -> bool {
        self.checks.has(check)
    }

    /// Whether any check is on. If none is, the sanitizer serves only `--coverage` or `--fail-allocation`.
    #[inline(always)]
    pub fn finds_bugs(&self) -> bool {
        !self.checks.is_empty()
    }

    /// The instrumentation that kernels need, if any.
    pub fn instrumentation(&self) -> Option<Instrumentation> {
        let events = self.has(Check::Init) || self.has(Check::Race) || self.has(Check::Sync);
        let wanted = Instrumentation {
            bounds: events || self.has(Check::Memory) || self.has(Check::Host),
            events,
            definedness: self.has(Check::Init),
            coverage: self.coverage.is_some(),
        };
        (self.sees_kernels && wanted != Instrumentation::default()).then_some(wanted)
    }

    /// Records the source lines of a module for `--coverage`, so that those which never run show too.
    pub fn add_lines(&self, lines: impl FnOnce() -> Vec<SourceLine>) {
        if let Some(coverage) = &self.coverage {
            coverage.add_lines(lines());
        }
    }

    /// Counts an allocation, and says whether `--fail-allocation` has chosen it.
    pub fn fails_allocation(&self) -> bool {
        let number = self.allocation_count.fetch_add(1, Ordering::Relaxed) + 1;
        let fails = self.failing_allocation == Some(number);
        if fails {
            say(format_args!("allocation {number} fails, as --fail-allocation asks\n  {}", Stack::capture()));
        }
        fails
    }

    /// Tells the user of a finding, if its check is on.
    pub(crate) fn report(&self, finding: Finding) {
        if self.has(finding.rule().check()) {
            self.reporter.report(finding);
        }
    }

    /// Records a sticky error. After one a program can free nothing, so nothing counts as leaked.
    pub(crate) fn record_fault(&self) {
        self.has_faulted.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_faulted(&self) -> bool {
        self.has_faulted.load(Ordering::Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new(backend: Backend, checks: Checks) -> Result<Option<Sanitizer>, String> {
        Sanitizer::new(&Options { backend, checks, ..Options::default() })
    }

    #[test]
    fn only_settings_that_need_a_sanitizer_make_one() {
        let without = Checks { schedule: Some(1), debug_kernels: Some(true), ..Checks::default() };
        assert!(new(Backend::Cpu, without.clone()).unwrap().is_none());
        assert!(new(Backend::Nvidia, without).is_err_and(|error| error.contains("--schedule")));

        let failing = Checks { failing_allocation: 1.try_into().ok(), ..Checks::default() };
        assert!(!new(Backend::Cpu, failing).unwrap().unwrap().finds_bugs());
        let checking = Checks { chosen: Some(CheckSet::USUAL), ..Checks::default() };
        assert!(new(Backend::Cpu, checking).unwrap().unwrap().finds_bugs());
    }
}
