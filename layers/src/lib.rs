//! What stands between the exports and a driver, ours or NVIDIA's.
//!
//! A driver is an [`Api`]: a function for each entry point. A layer keeps the `Api` below it and replaces the functions
//! that it cares about, so a layer that is off costs nothing. From the top:
//!
//! | Layer | Sees | For |
//! |---|---|---|
//! | `watch` | Every call | The trace, the summary, the times of kernels and copies, and the cache's upkeep |
//! | `leaks` | Streams, events and executable graphs | `--check`, which `memory` tells of allocations |
//! | `memory` | Allocation | The record of live allocations, and the budget |
//! | `memory::cache` | `cuMemAlloc` and `cuMemFree` | Reusing freed blocks |
//! | `contexts` | The birth and death of contexts | Telling the others what a context took with it |
//!
//! Layers know only the public API, and put their own questions straight to the driver, where no layer sees them. They
//! never change a result, but for the budget's, and never hold a lock while the driver may wait for the device, but
//! for the one that keeps a capture from beginning while the cache waits. The locks of the spans and of the ledger
//! come before those of the summary and the trace.

#![allow(non_snake_case)]

mod api;
mod contexts;
mod leaks;
mod memory;
mod per_process;
mod summary;
mod sys;
mod trace;
mod watch;

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use understudy_options::layers::Trace;

pub use api::Api;
pub use trace::start_afresh;

/// Which layers are on.
#[derive(Default)]
pub struct Wanted {
    pub trace: Option<Trace>,
    pub summary: bool,
    /// The bytes that each device seems to have.
    pub budget: Option<u64>,
    pub cache: bool,
    /// Each of these counts the launches.
    pub launch_counters: Vec<&'static AtomicU64>,
    /// What is told of all that could leak.
    pub sanitizer: Option<&'static understudy_sanitizer::Sanitizer>,
}

impl Wanted {
    /// Whether calls, kernels and copies are timed.
    fn times(&self) -> bool {
        self.trace.is_some() || self.summary
    }
}

static WANTED: OnceLock<Wanted> = OnceLock::new();

/// The driver itself.
static DRIVER: api::Below = api::Below::new();

#[inline]
fn wanted() -> &'static Wanted {
    WANTED.get().expect("a layer is installed before it is called")
}

/// Puts the wanted layers in front of the driver in `api`. A process does this once.
pub fn install(api: &mut Api, wanted: Wanted) {
    let wanted = WANTED.get_or_init(|| wanted);
    let keeps_ledger = wanted.times() || wanted.budget.is_some() || wanted.sanitizer.is_some();
    let watches = wanted.times() || wanted.cache || !wanted.launch_counters.is_empty();
    if !keeps_ledger && !watches {
        return;
    }
    per_process::watch_forks();
    sys::watch_end();
    DRIVER.set(api);
    contexts::install(api);
    if wanted.cache {
        memory::cache::install(api);
    }
    if keeps_ledger {
        memory::install(api);
    }
    if wanted.sanitizer.is_some() {
        leaks::install(api);
    }
    if watches {
        watch::install(api);
    }
}

/// Runs after the program's exit handlers and static destructors, which may still free memory.
extern "C" fn process_ends() {
    summary::print();
    trace::close();
}
