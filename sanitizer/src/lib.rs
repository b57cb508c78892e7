//! The sanitizer behind `--check`, which also serves `--coverage` and `--fail-allocation`.
//!
//! It does for a CUDA program what AddressSanitizer, LeakSanitizer, MemorySanitizer and ThreadSanitizer do for a C one. A
//! false report is worse than a missed one, so wherever it knows too little it takes the program to be right.
//!
//! The modules form three layers, each of which imports only those after it:
//!
//! 1. The checks. `host` hears of the program's calls from the driver, and `device` of its kernels from the back end.
//! 2. [`Sanitizer`], which holds the state that all checks share.
//! 3. The parts of that state: the allocations ([`region`]) with their `shadow` memory, the happens-before `order` of
//!    streams, the records of `leaks`, and the `report` of findings.
//!
//! Locks are taken in this order: the stream order, the region map, a region's recent uses, one of its shadow pages, and
//! the reporter.

mod coverage;
mod device;
mod footprint;
mod host;
mod internal;
mod kernel;
mod leaks;
mod order;
mod pinned;
mod progress;
mod python;
pub mod region;
mod report;
mod sanitizer;
mod shadow;
mod stack;
mod sys;
mod wording;

use std::sync::OnceLock;

use understudy_options::Options;
pub use understudy_options::checks::Check;

pub use host::clock_of;
pub use internal::internal_calls;
pub use order::VectorClock;
pub use report::{Rule, Suppressions};
pub use sanitizer::Sanitizer;
pub use wording::count;

/// Makes the process's sanitizer, if a setting needs one, and installs its hooks. Call it before opening the back end.
/// Later calls give the same sanitizer.
pub fn start(options: &Options) -> Result<Option<&'static Sanitizer>, String> {
    /// Exit handlers and the fault handler use the sanitizer, so it lives as long as the process.
    static SANITIZER: OnceLock<Sanitizer> = OnceLock::new();

    let Some(sanitizer) = Sanitizer::new(options)? else { return Ok(None) };
    let sanitizer = SANITIZER.get_or_init(|| sanitizer);
    understudy_backend::hooks::install(sanitizer);
    Ok(Some(sanitizer))
}
