//! What `--check` knows of a program: its allocations, the order of its work, and what has been found.
//!
//! The driver tells it of calls, and a back end that runs [probes](understudy_ir::probes) checks kernels against it. A
//! false report is worse than a missed one, so wherever it knows too little it takes the program to be right.
//!
//! Locks are taken in this order: the streams, the regions, a region's traffic, one of its pages, and the reports.

mod calls;
mod coverage;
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

use understudy_ir::probes::Wanted;
pub use understudy_ir::probes::disguise;
pub use understudy_options::checks::Kind;
use understudy_options::checks::{Checks, Kinds};
use understudy_options::message::say;
use understudy_options::{Backend, Options};

pub use coverage::Program;
pub use queue::point_of;
pub use report::{Finding, Rule, Suppressions, count};
pub use transfers::Touch;

/// How long an exit waits for kernels that the program has not waited for, since their bugs count too.
const LAST_WAIT: Duration = Duration::from_secs(1);

static CHECKER: OnceLock<Checker> = OnceLock::new();

/// The process's checker, if any of its settings is on.
#[inline(always)]
pub fn get() -> Option<&'static Checker> {
    CHECKER.get()
}

/// The same, if it looks for bugs.
#[inline(always)]
pub fn checking() -> Option<&'static Checker> {
    get().filter(|checker| !checker.kinds.is_empty())
}

thread_local! {
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

/// Runs calls of the driver that the program has not asked for. What they make is no leak, and their queries order
/// nothing.
pub fn unseen<T>(calls: impl FnOnce() -> T) -> T {
    let outer = IS_OURS.replace(true);
    let value = calls();
    IS_OURS.set(outer);
    value
}

pub struct Checker {
    kinds: Kinds,
    /// Whether the back end runs probes.
    sees_kernels: bool,
    pub schedule: Option<u64>,
    pub debugs_kernels: bool,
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

/// Makes the process's checker, if the settings call for one. This comes before the back end is opened.
pub fn start(options: &Options) -> Result<(), String> {
    let (checks, sees_kernels) = (&options.checks, options.backend == Backend::Cpu);
    let debugs_kernels = sees_kernels && checks.debug_kernels.unwrap_or_else(sys::is_under_gdb);
    if *checks == Checks::default() && !debugs_kernels {
        return Ok(());
    }
    let kinds = if sees_kernels { checks.kinds() } else { checks.kinds().among(&[Kind::Leak, Kind::Strict]) };
    if !sees_kernels && (checks.coverage.is_some() || checks.schedule.is_some()) {
        return Err("--coverage and --schedule need the back end `cpu`".into());
    }
    if kinds != checks.kinds() {
        say(format_args!("the back end `{}` can be checked for leaks only", options.backend));
    }
    let checker = Checker {
        kinds,
        sees_kernels,
        schedule: checks.schedule,
        debugs_kernels,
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
    CHECKER.get_or_init(|| checker);
    Ok(())
}

impl Checker {
    #[inline(always)]
    pub fn has(&self, kind: Kind) -> bool {
        self.kinds.has(kind)
    }

    /// The probes that kernels need, unless they need no notes at all.
    pub fn probes(&self) -> Option<Wanted> {
        let events = [Kind::Init, Kind::Race, Kind::Sync].into_iter().any(|kind| self.has(kind));
        let wanted = Wanted {
            bounds: events || self.has(Kind::Memory) || self.has(Kind::Host),
            events,
            definedness: self.has(Kind::Init),
            disguises: self.has(Kind::Host),
            coverage: self.coverage.is_some(),
        };
        Some(wanted).filter(|&wanted| self.sees_kernels && (wanted != Wanted::default() || self.debugs_kernels))
    }

    /// Whether blocks and warps are to run in an order that compiled code does not choose.
    pub fn needs_general_form(&self) -> bool {
        self.schedule.is_some()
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
            while (self.probes().is_some() && !is_idle()) && started.elapsed() < LAST_WAIT {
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
