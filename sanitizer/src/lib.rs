//! What `--check` knows of a program: its allocations, the order of its work, and what has been found.
//!
//! The driver tells it of calls, and a back end that runs [probes](understudy_ir::instrument) checks kernels against it. A
//! false report is worse than a missed one, so wherever it knows too little it takes the program to be right.
//!
//! Locks are taken in this order: the streams, the regions, a region's traffic, one of its pages, and the reports.

mod calls;
mod coverage;
mod device;
pub mod device_va;
mod footprint;
mod ledger;
pub mod order;
mod python;
mod queue;
pub mod region;
mod report;
pub mod shadow;
mod stack;
pub mod stall;
mod sys;
mod transfers;

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use understudy_ir::instrument::Instrumentation;
pub use understudy_options::checks::Check;
use understudy_options::checks::{CheckSet, Checks};
use understudy_options::message::say;
use understudy_options::{Backend, Options};

pub use coverage::Program;
pub use queue::clock_of;
pub use report::{Finding, Rule, Suppressions, count};
pub use transfers::Touch;

/// How long an exit waits for kernels that the program has not waited for, since their bugs count too.
const LAST_WAIT: Duration = Duration::from_secs(1);

static CHECKER: OnceLock<Sanitizer> = OnceLock::new();

/// The process's sanitizer, if any of its settings is on.
#[inline(always)]
pub fn get() -> Option<&'static Sanitizer> {
    CHECKER.get()
}

/// The same, if it looks for bugs.
#[inline(always)]
pub fn checking() -> Option<&'static Sanitizer> {
    get().filter(|sanitizer| !sanitizer.kinds.is_empty())
}

thread_local! {
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

/// Runs calls of the driver that the program has not asked for. What they make is no leak, and their queries order
/// nothing.
pub fn internal_calls<T>(calls: impl FnOnce() -> T) -> T {
    let outer = IS_OURS.replace(true);
    let value = calls();
    IS_OURS.set(outer);
    value
}

pub struct Sanitizer {
    kinds: CheckSet,
    /// Whether the back end runs probes.
    sees_kernels: bool,
    failing_allocation: Option<u64>,
    allocations: AtomicU64,
    pub regions: region::Regions,
    pub streams: order::Streams,
    pub stalls: stall::Stalls,
    sources: transfers::Sources,
    ledger: ledger::Ledger,
    reports: report::Reports,
    coverage: Option<coverage::Coverage>,
    has_faulted: AtomicBool,
}

/// Makes the process's sanitizer, if the settings call for one. This comes before the back end is opened.
pub fn start(options: &Options) -> Result<Option<&'static Sanitizer>, String> {
    let (checks, sees_kernels) = (&options.checks, options.backend == Backend::Cpu);
    if *checks == Checks::default() {
        return Ok(None);
    }
    let kinds = if sees_kernels { checks.kinds() } else { checks.kinds().among(&[Check::Leak, Check::Strict]) };
    if !sees_kernels && (checks.coverage.is_some() || checks.schedule.is_some()) {
        return Err("--coverage and --schedule need the back end `cpu`".into());
    }
    if kinds != checks.kinds() {
        say(format_args!("the back end `{}` can be checked for leaks only", options.backend));
    }
    let sanitizer = Sanitizer {
        kinds,
        sees_kernels,
        failing_allocation: checks.failing_allocation.map(|nth| nth.get().into()),
        allocations: AtomicU64::new(0),
        regions: Default::default(),
        streams: Default::default(),
        stalls: Default::default(),
        sources: Default::default(),
        ledger: Default::default(),
        reports: report::Reports::new(checks)?,
        coverage: checks.coverage.clone().map(coverage::Coverage::new),
        has_faulted: AtomicBool::new(false),
    };
    let sanitizer = CHECKER.get_or_init(|| sanitizer);
    understudy_backend::hooks::install(sanitizer);
    Ok(Some(sanitizer))
}

impl Sanitizer {
    #[inline(always)]
    pub fn has(&self, kind: Check) -> bool {
        self.kinds.has(kind)
    }

    /// The instrumentation that kernels need, if any.
    pub fn instrumentation(&self) -> Option<Instrumentation> {
        let events = [Check::Init, Check::Race, Check::Sync].into_iter().any(|kind| self.has(kind));
        let wanted = Instrumentation {
            bounds: events || self.has(Check::Memory) || self.has(Check::Host),
            events,
            definedness: self.has(Check::Init),
            translation: self.has(Check::Host).then_some(device_va::WINDOW),
            coverage: self.coverage.is_some(),
        };
        Some(wanted).filter(|&wanted| self.sees_kernels && wanted != Instrumentation::default())
    }

    /// Counts an allocation, and says whether it is the one that is to fail.
    pub fn fails_allocation(&self) -> bool {
        let number = self.allocations.fetch_add(1, Ordering::Relaxed) + 1;
        let fails = self.failing_allocation == Some(number);
        if fails {
            say(format_args!("allocation {number} fails, as --fail-allocation asks\n  {}", stack::Stack::here()));
        }
        fails
    }

    /// After a fault a program can free nothing, so nothing counts as leaked.
    pub fn note_fault(&self) {
        self.has_faulted.store(true, Ordering::Relaxed);
    }

    /// Has the last checks made when the process exits, and its status changed if anything was found.
    pub fn finish_at_exit(&'static self, is_idle: impl Fn() -> bool + 'static) {
        sys::at_exit(Box::new(move |status| {
            let started = Instant::now();
            while (self.instrumentation().is_some() && !is_idle()) && started.elapsed() < LAST_WAIT {
                std::thread::sleep(Duration::from_millis(1));
            }
            self.check_registrations();
            if status == 0 && !self.has_faulted.load(Ordering::Relaxed) {
                self.report_leaks();
            }
            let is_written = self.coverage.as_ref().is_none_or(coverage::Coverage::write);
            status == 0 && (self.reports.any() || !is_written)
        }));
    }
}
