//! The sanitizer's side of [`understudy_backend::hooks`].

use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use understudy_backend::hooks::{
    BlockHooks, GridHooks, GridShape, InstrumentedKernel, KernelHooks, LaunchHooks, ProcessHooks, RunningWarp,
};
use understudy_backend::lanes::Operands;
use understudy_backend::{Address, Fault};
use understudy_ir::instrument::BoundsCache;
use understudy_options::checks::Check;
use understudy_options::message::{Escaped, demangle};

use super::context::{CheckContext, CheckResult};
use super::launch::LaunchState;
use super::state::BlockState;
use crate::kernel::{KernelInfo, LineCounter};
use crate::order::StreamOp;
use crate::progress::TimeSlice;
use crate::sanitizer::Sanitizer;

impl ProcessHooks for Sanitizer {
    fn add_kernel(&'static self, kernel: InstrumentedKernel) -> Arc<dyn KernelHooks> {
        let counter = |line| LineCounter { line, threads: AtomicU64::new(0) };
        let kernel = Arc::new(KernelInfo {
            name: Escaped(demangle(&kernel.symbol)).to_string(),
            debug_info: kernel.debug_info,
            metadata: kernel.metadata,
            static_shared_bytes: kernel.static_shared_bytes,
            counters: kernel.point_lines.into_iter().map(counter).collect(),
        });
        if let Some(coverage) = &self.coverage {
            coverage.add_kernel(Arc::clone(&kernel));
        }
        kernel
    }

    fn host_faulted(&self, address: Address) -> bool {
        self.has(Check::Host) && self.report_host_access(address)
    }

    fn checks_heap(&self) -> bool {
        self.finds_bugs()
    }

    fn heap_mapped(&self, range: Range<Address>) {
        self.regions.add_backing(range);
    }

    fn heap_unmapped(&self, range: Range<Address>) {
        self.regions.forget_backing(range);
    }
}

impl KernelHooks for KernelInfo {
    fn count(&self, point: u32, threads: u32) {
        self.counters[point as usize].threads.fetch_add(threads.into(), Ordering::Relaxed);
    }
}

/// A launch that has been submitted.
pub struct SanitizedLaunch {
    pub sanitizer: &'static Sanitizer,
    pub operation: Arc<StreamOp>,
}

impl LaunchHooks for SanitizedLaunch {
    fn start_grid(&self, kernel: Arc<dyn KernelHooks>, shape: GridShape) -> Box<dyn GridHooks> {
        let kernel = (kernel as Arc<dyn Any + Send + Sync>).downcast().expect("`add_kernel` made it");
        let launch = LaunchState::new(self.sanitizer, kernel, Arc::clone(&self.operation), shape);
        Box::new(SanitizedGrid(Arc::new(launch)))
    }
}

struct SanitizedGrid(Arc<LaunchState>);

impl GridHooks for SanitizedGrid {
    fn start_block(&self, block: u64, spare: Option<Box<dyn BlockHooks>>) -> Box<dyn BlockHooks> {
        let launch = &self.0;
        let mut hooks = match spare {
            Some(spare) => (spare as Box<dyn Any>).downcast::<SanitizedBlock>().expect("`start_block` made it"),
            None => Box::new(SanitizedBlock { launch: Arc::clone(launch), state: BlockState::default(), slice: None }),
        };
        // Cloning for every block would have all threads write to one reference count.
        if !Arc::ptr_eq(&hooks.launch, launch) {
            hooks.launch = Arc::clone(launch);
        }
        hooks.state.restart(launch, block);
        hooks
    }
}

struct SanitizedBlock {
    launch: Arc<LaunchState>,
    state: BlockState,
    slice: Option<TimeSlice>,
}

impl SanitizedBlock {
    #[inline(always)]
    fn context<'a>(&'a mut self, warp: &'a RunningWarp) -> CheckContext<'a> {
        CheckContext::new(warp, &mut self.state, &self.launch)
    }
}

impl BlockHooks for SanitizedBlock {
    fn bounds_caches(&self) -> &[Cell<BoundsCache>] {
        &self.state.bounds_caches
    }

    fn slice_begins(&mut self) {
        self.slice = Some(self.launch.sanitizer.progress.begin_slice(self.state.polling.is_stuck));
    }

    fn slice_ends(&mut self, is_finished: bool) {
        let progress = &self.launch.sanitizer.progress;
        progress.end_slice(self.slice.take().expect("the slice has begun"));
        if is_finished {
            progress.record_progress();
        }
    }

    fn point_reached(&mut self, warp: &RunningWarp, point: u32, operands: &mut Operands) -> CheckResult {
        self.context(warp).check_point(point, operands)
    }

    fn lanes_stranded(&mut self, warp: &RunningWarp, lanes: u32, line: u32) {
        self.context(warp).report_stranded_lanes(lanes, line);
    }

    fn barrier_released(&mut self, warp: &RunningWarp, warps: u32, is_everyone: bool) {
        self.context(warp).check_barrier_release(warps, is_everyone);
    }

    fn deadlocked(&mut self, warp: &RunningWarp) {
        self.context(warp).report_barrier_deadlock();
    }

    fn finished(&mut self, warp: &RunningWarp) {
        self.context(warp).report_postponed();
    }

    fn parked(&mut self, warp: &RunningWarp, memory: &[u8]) -> CheckResult {
        let mut context = self.context(warp);
        context.report_postponed();
        context.check_spin(memory)
    }

    fn faulted(&mut self, warp: &RunningWarp, fault: &Fault) {
        let mut context = self.context(warp);
        context.report_postponed();
        context.sanitizer.record_fault();
        context.report_fault(fault);
    }

    fn allocated(&mut self, warp: &RunningWarp, lane: usize, address: Address, bytes: u64) {
        self.context(warp).record_malloc(lane, address, bytes);
    }

    fn freed(&mut self, warp: &RunningWarp, lane: usize, address: Address) {
        self.context(warp).record_free(lane, address);
    }

    fn free_refused(&mut self, warp: &RunningWarp, lane: usize, address: Address) {
        self.context(warp).report_bad_free(lane, address);
    }
}
