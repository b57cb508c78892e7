//! The layers between the exports and a driver, ours or NVIDIA's.
//!
//! A driver is an [`Api`]: a function for each entry point. A layer keeps the `Api` below it and replaces the functions
//! that it cares about with interceptors, so a layer that is off costs nothing. From the top:
//!
//! | Layer | Intercepts | For |
//! |---|---|---|
//! | `interceptor` | Every call | The trace, the summary, the times of kernels and copies, and the cache's upkeep |
//! | `leaks` | Streams, events and executable graphs | `--check`, to which `memory` reports allocations |
//! | `memory` | Allocation | The ledger of live allocations, and the budget |
//! | `memory::cache` | `cuMemAlloc` and `cuMemFree` | Reusing freed allocations |
//! | `contexts::lifecycle` | Creating and destroying contexts | Telling the others what a context took with it |
//!
//! Invariants:
//! - Layers know only the public API. Their own queries go straight to the driver, where no layer sees them.
//! - Only the budget and `--fail-allocation` change a call's result.
//! - No lock is held while the driver may wait for the device, except the one that keeps a capture from beginning
//!   while the cache synchronizes.
//! - The locks of `timing` and of the ledger are taken before those of the summary and the trace.

#![allow(non_snake_case)]

mod api;
mod call;
mod config;
mod contexts;
mod driver;
mod entry_point;
mod interceptor;
mod kernels;
mod leaks;
mod memory;
mod per_process;
mod pointers;
mod span;
mod summary;
mod sys;
mod timing;
mod trace;
mod work;

pub use api::Api;
pub use config::LayerConfig;
pub use trace::start_afresh;

/// Puts the wanted layers in front of the driver in `api`. A process does this once.
pub fn install(api: &mut Api, config: LayerConfig) {
    let config = config::set(config);
    let keeps_ledger = config.times_calls() || config.budget.is_some() || config.sanitizer.is_some();
    let intercepts_all = config.times_calls() || config.cache || !config.launch_counters.is_empty();
    if !keeps_ledger && !intercepts_all {
        return;
    }
    sys::count_forks();
    sys::after_exit_handlers(finish_output);
    driver::DRIVER.set(api);
    contexts::lifecycle::install(api);
    if config.cache {
        memory::cache::install(api);
    }
    if keeps_ledger {
        memory::install(api);
    }
    if config.sanitizer.is_some() {
        leaks::install(api);
    }
    if intercepts_all {
        interceptor::install(api);
    }
}

/// Runs after the program's exit handlers and static destructors, which may still free memory.
extern "C" fn finish_output() {
    summary::print();
    trace::close();
}
