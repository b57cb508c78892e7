//! The driver's calls into the sanitizer. No other module of this crate knows it.
//!
//! With checks off, each hook is one load and a branch.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use cuda_types::*;
use understudy_backend::{Address, Event, Queue};
use understudy_ir::instrument::Instrumentation;
use understudy_ir::lower::Program;
use understudy_sanitizer::Sanitizer;
pub(crate) use understudy_sanitizer::region::RegionKind;

use crate::{Error, Result};

/// Handle tables belong to the process, and a look-up that fails has no driver to ask. So they get their hooks here.
static FOR_HANDLES: OnceLock<Hooks> = OnceLock::new();

#[derive(Clone, Copy, Default)]
pub(crate) struct Hooks {
    /// Also present for settings that look for no bugs, such as `--coverage` and `--fail-allocation`.
    sanitizer: Option<&'static Sanitizer>,
    /// The same sanitizer, if it looks for bugs.
    checking: Option<&'static Sanitizer>,
}

impl Hooks {
    pub(crate) fn new(sanitizer: Option<&'static Sanitizer>) -> Self {
        let checking = sanitizer.filter(|sanitizer| sanitizer.finds_bugs());
        Self { sanitizer, checking }
    }

    /// Connects the handle tables, and arranges the checks at exit. `try_synchronize` says whether all work is over.
    pub(crate) fn install(self, try_synchronize: impl Fn() -> bool + 'static) {
        if let Some(sanitizer) = self.sanitizer {
            FOR_HANDLES.get_or_init(|| self);
            sanitizer.finish_at_exit(try_synchronize);
        }
    }

    #[inline]
    pub(crate) fn for_handles() -> Self {
        FOR_HANDLES.get().copied().unwrap_or_default()
    }

    /// If so, the sanitizer derives happens-before from waits, and none may be skipped because its work has ended.
    #[inline]
    pub(crate) fn is_checking(&self) -> bool {
        self.checking.is_some()
    }

    #[inline]
    fn notify(&self, body: impl FnOnce(&'static Sanitizer)) {
        if let Some(sanitizer) = self.checking {
            body(sanitizer);
        }
    }
}

/// Handles. `noun` is what a report calls the object, with its article.
impl Hooks {
    /// The program has asked for an object, knows it as `value`, and should destroy it.
    #[inline]
    pub(crate) fn handle_created(&self, handle: usize, value: u64, noun: &str) {
        self.notify(|sanitizer| sanitizer.created_handle(handle, value, noun));
    }

    #[inline]
    pub(crate) fn handle_destroyed(&self, handle: usize) {
        self.notify(|sanitizer| sanitizer.destroyed_handle(handle));
    }

    /// The handle has ended with its owner.
    #[inline]
    pub(crate) fn handle_abandoned(&self, handle: usize) {
        self.notify(|sanitizer| sanitizer.abandoned_handle(handle));
    }

    pub(crate) fn handle_refused(&self, handle: usize, noun: &str) {
        self.notify(|sanitizer| sanitizer.refused_handle(handle, noun));
    }
}

/// Buffers from the back end.
impl Hooks {
    /// Gets a buffer from `allocate`, which is asked for a red zone too if checks are on.
    #[inline(always)]
    pub(crate) fn allocate_buffer<E>(
        &self,
        bytes: u64,
        allocate: impl FnOnce(u64) -> std::result::Result<Address, E>,
    ) -> std::result::Result<Address, E> {
        let Some(sanitizer) = self.checking else { return allocate(bytes) };
        let padded = sanitizer.with_red_zone(bytes);
        let address = allocate(padded)?;
        sanitizer.regions.add_backing(address..address + padded);
        Ok(address)
    }

    /// Calls `free` with the size that was allocated: at once or, if checks are on, after a time in quarantine.
    #[inline]
    pub(crate) fn free_buffer(&self, address: Address, bytes: u64, free: impl FnOnce(u64) + Send + Sync + 'static) {
        let Some(sanitizer) = self.checking else { return free(bytes) };
        let padded = sanitizer.with_red_zone(bytes);
        sanitizer.regions.quarantine_backing(address..address + padded, Box::new(move || free(padded)));
    }

    /// A range of addresses has gone back to the back end, with no quarantine.
    pub(crate) fn addresses_released(&self, range: Range<Address>) {
        self.notify(|sanitizer| sanitizer.regions.forget_backing(range));
    }
}

/// Allocations as the program sees them.
impl Hooks {
    /// Comes before each allocation that the program asks for, and refuses the one that `--fail-allocation` names.
    #[inline]
    pub(crate) fn before_allocation(&self) -> Result {
        if self.sanitizer.is_some_and(|sanitizer| sanitizer.fails_allocation()) {
            return Err(Error::new(CUDA_ERROR_OUT_OF_MEMORY, "--fail-allocation has chosen this allocation"));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn allocated(&self, address: Address, bytes: u64, kind: impl FnOnce() -> RegionKind) {
        self.notify(|sanitizer| sanitizer.allocated(address..address + bytes, kind()));
    }

    #[inline]
    pub(crate) fn freed(&self, address: Address) {
        self.notify(|sanitizer| sanitizer.freed(address));
    }

    /// The allocation is freed in a stream, once `point` has happened.
    #[inline]
    pub(crate) fn freed_after(&self, address: Address, point: &dyn Event) {
        self.notify(|sanitizer| sanitizer.freed_after(address, understudy_sanitizer::clock_of(point)));
    }

    /// The allocation has ended with its context.
    pub(crate) fn abandoned(&self, address: Address) {
        self.notify(|sanitizer| sanitizer.abandoned_memory(address));
    }

    /// Other processes may now write to the allocation that holds `address`.
    pub(crate) fn exported(&self, address: Address) {
        if let Some(region) = self.checking.and_then(|sanitizer| sanitizer.regions.find(address)) {
            region.expose();
        }
    }

    pub(crate) fn free_refused(&self, address: Address) {
        self.notify(|sanitizer| sanitizer.refused_free(address));
    }

    pub(crate) fn range_refused(&self, address: Address, bytes: u64) {
        self.notify(|sanitizer| sanitizer.refused_range(address, bytes));
    }
}

/// Queues and kernels.
impl Hooks {
    /// Lets the sanitizer see a new queue's commands. An internal queue is the driver's own.
    pub(crate) fn wrap_queue(&self, queue: Arc<dyn Queue>, is_internal: bool) -> Arc<dyn Queue> {
        match self.checking {
            Some(sanitizer) => sanitizer.wrap_queue(queue, is_internal),
            None => queue,
        }
    }

    pub(crate) fn program_loaded(&self, program: &Program) {
        if let Some(sanitizer) = self.sanitizer {
            sanitizer.add_lines(|| program.source_lines());
        }
    }

    pub(crate) fn instrumentation(&self) -> Option<Instrumentation> {
        self.sanitizer?.instrumentation()
    }
}
