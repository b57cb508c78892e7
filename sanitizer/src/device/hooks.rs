//! The sanitizer's side of [`understudy_backend::hooks`].

use std::any::Any;
use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use understudy_backend::hooks::{
    Abort, BlockHooks, GridHooks, GridShape, InstrumentedKernel, KernelHooks, LaunchHooks, ProcessHooks, RunningWarp,
};
use understudy_backend::lanes::Operands;
use understudy_backend::{Address, Fault};
use understudy_ir::instrument::BoundsCache;

use super::{Knowledge, Watch, Watched};
use crate::order::Operation;
use crate::stall::Slice;
use crate::{Check, Program, Sanitizer, device_va};

impl ProcessHooks for Sanitizer {
    fn add_kernel(&'static self, kernel: InstrumentedKernel) -> Arc<dyn KernelHooks> {
        let program = self.add_program(&kernel.symbol, kernel.debug_info, kernel.metadata, kernel.point_lines);
        Arc::new(HookedKernel { program, static_shared_bytes: kernel.static_shared_bytes })
    }

    fn checks_host_accesses(&self) -> bool {
        self.has(Check::Host)
    }

    fn host_faulted(&self, address: Address) {
        if device_va::is_in_window(address) {
            self.host_touched(address);
        }
    }

    fn checks_heap(&self) -> bool {
        !self.kinds.is_empty()
    }

    fn heap_mapped(&self, range: Range<Address>) {
        self.regions.add_block(range);
    }

    fn heap_unmapped(&self, range: Range<Address>) {
        self.regions.forget_block(range);
    }
}

struct HookedKernel {
    program: Arc<Program>,
    static_shared_bytes: u32,
}

impl KernelHooks for HookedKernel {
    fn count(&self, point: u32, threads: u32) {
        self.program.counts[point as usize].1.fetch_add(threads.into(), Ordering::Relaxed);
    }
}

pub struct HookedLaunch {
    pub sanitizer: &'static Sanitizer,
    pub operation: Arc<Operation>,
}

impl LaunchHooks for HookedLaunch {
    fn start_grid(&self, kernel: Arc<dyn KernelHooks>, shape: GridShape) -> Box<dyn GridHooks> {
        let kernel: &HookedKernel = (&*kernel as &dyn Any).downcast_ref().expect("the sanitizer made it");
        let watched = Watched::new(self.sanitizer, &kernel.program, &self.operation, shape, kernel.static_shared_bytes);
        Box::new(HookedGrid(Arc::new(watched)))
    }
}

struct HookedGrid(Arc<Watched>);

impl GridHooks for HookedGrid {
    fn start_block(&self, block: u64, spare: Option<Box<dyn BlockHooks>>) -> Box<dyn BlockHooks> {
        let mut hooks = match spare {
            Some(spare) => (spare as Box<dyn Any>).downcast::<HookedBlock>().expect("the sanitizer made it"),
            None => Box::new(HookedBlock { watched: Arc::clone(&self.0), known: Knowledge::default(), slice: None }),
        };
        // Cloning for every block would have all threads write to one count.
        if !Arc::ptr_eq(&hooks.watched, &self.0) {
            hooks.watched = Arc::clone(&self.0);
        }
        hooks.known.restart(&self.0, block);
        hooks
    }
}

struct HookedBlock {
    watched: Arc<Watched>,
    known: Knowledge,
    slice: Option<Slice>,
}

impl HookedBlock {
    #[inline(always)]
    fn watch<'a>(&'a mut self, warp: &'a RunningWarp) -> Watch<'a> {
        let watched = &*self.watched;
        Watch { warp, watched, sanitizer: watched.sanitizer, operation: &watched.operation, known: &mut self.known }
    }
}

impl BlockHooks for HookedBlock {
    fn bounds_caches(&self) -> &[Cell<BoundsCache>] {
        &self.known.bounds_caches
    }

    fn slice_begins(&mut self) {
        self.slice = Some(self.watched.sanitizer.stalls.begin_slice(self.known.waits.is_stuck));
    }

    fn slice_ends(&mut self, is_finished: bool) {
        let stalls = &self.watched.sanitizer.stalls;
        stalls.end_slice(self.slice.take().expect("the slice has begun"));
        if is_finished {
            stalls.note_progress();
        }
    }

    fn point_reached(&mut self, warp: &RunningWarp, point: u32, operands: &mut Operands) -> Result<(), Box<Abort>> {
        self.watch(warp).probe(operands, point)
    }

    fn lanes_stranded(&mut self, warp: &RunningWarp, lanes: u32, line: u32) {
        self.watch(warp).stranded(lanes, line);
    }

    fn barrier_released(&mut self, warp: &RunningWarp, warps: u32, is_everyone: bool) {
        self.watch(warp).release(warps, is_everyone);
    }

    fn deadlocked(&mut self, warp: &RunningWarp) {
        self.watch(warp).deadlocked();
    }

    fn finished(&mut self, warp: &RunningWarp) {
        self.watch(warp).conclude();
    }

    fn parked(&mut self, warp: &RunningWarp, memory: &[u8]) -> Result<(), Box<Abort>> {
        let mut watch = self.watch(warp);
        watch.conclude();
        watch.parked(memory)
    }

    fn faulted(&mut self, warp: &RunningWarp, fault: &Fault) {
        self.watch(warp).faulted(fault);
    }

    fn allocated(&mut self, warp: &RunningWarp, lane: usize, address: Address, bytes: u64) {
        self.watch(warp).allocated(lane, address, bytes);
    }

    fn freed(&mut self, warp: &RunningWarp, lane: usize, address: Address) {
        self.watch(warp).freed(lane, address);
    }

    fn free_refused(&mut self, warp: &RunningWarp, lane: usize, address: Address) {
        self.watch(warp).refused_free(lane, address);
    }
}
