//! The checks that are made when the process exits, chiefly that for leaks.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use understudy_options::checks::Check;

use crate::coverage::Coverage;
use crate::leaks::LeakRecord;
use crate::report::{Finding, Rule};
use crate::sanitizer::Sanitizer;
use crate::{python, sys};

/// How long an exit waits for kernels that the program has not waited for, since their bugs count too.
const EXIT_WAIT: Duration = Duration::from_secs(1);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(1);

impl Sanitizer {
    /// Has the last checks made when the process exits, and its status changed from 0 if anything was found. `is_idle`
    /// says whether all of the device's work is over.
    pub fn finish_at_exit(&'static self, is_idle: impl Fn() -> bool + 'static) {
        sys::at_exit(Box::new(move |status| {
            let started = Instant::now();
            while self.instrumentation().is_some() && !is_idle() && started.elapsed() < EXIT_WAIT {
                std::thread::sleep(EXIT_POLL_INTERVAL);
            }
            for region in self.regions.all() {
                self.check_registration(&region);
            }
            if status == 0 && !self.has_faulted() {
                self.report_leaks();
            }
            let is_coverage_written = self.coverage.as_ref().is_none_or(Coverage::write);
            status == 0 && (self.reporter.has_findings() || !is_coverage_written)
        }));
    }

    fn report_leaks(&self) {
        let is_strict = self.has(Check::Strict);
        // Python's clients keep freed memory in pools, and it does not promise to run finalisers at exit.
        if !self.has(Check::Leak) || (python::is_python_process() && !is_strict) {
            return;
        }
        let live_regions = self.regions.all().into_iter().filter(|region| !region.is_freed());
        let mut leaks: Vec<LeakRecord> = live_regions.filter_map(|region| LeakRecord::of_region(&region)).collect();
        leaks.extend(self.leaks.take_unreleased());
        if !is_strict && !leaks.is_empty() {
            remove_reachable(&mut leaks);
        }

        let mut by_stack: BTreeMap<String, Vec<LeakRecord>> = BTreeMap::new();
        for leak in leaks {
            by_stack.entry(leak.created.to_string()).or_default().push(leak);
        }
        for leaks in by_stack.values() {
            let mut summary = format!("{} was never given back", leaks[0].noun);
            if leaks.len() > 1 {
                summary += &format!(", nor {} more from the same place", leaks.len() - 1);
            }
            self.report(Finding::at_call(Rule::Leak, summary, &leaks[0].created));
        }
    }
}

/// Drops what a global variable still holds, by a conservative scan like LeakSanitizer's. The variable's destructor may yet
/// free it, though only after this check.
fn remove_reachable(leaks: &mut Vec<LeakRecord>) {
    let mut unreachable: FxHashSet<u64> = leaks.iter().map(|leak| leak.value).collect();
    sys::each_global_word(|word| {
        unreachable.remove(&word);
    });
    leaks.retain(|leak| unreachable.contains(&leak.value));
}
