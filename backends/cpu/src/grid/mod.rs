//! Runs the blocks of one launch, on any number of threads.
//!
//! A block runs in the best code that there is when it starts. Warp loops run it, and the blocks after it in its row,
//! in one call. Coroutines and the SIMT fallback run under the [lane scheduler](crate::schedule), which may park it.
//!
//! [`Grid`] only joins the parts: the [`LaunchState`] that kernels see, the [`CodeSelection`], the memory [`layout`],
//! the sanitizer's [`hooks`], and the [`LaunchOrder`] of `--schedule`.

mod hooks;
mod layout;
mod worker;

use std::ops::Range;

use understudy_backend::{Fault, Launch};

use crate::dispatch;
use crate::exec::traps::TrapScope;
use crate::exec::{BlockEnvironment, ExecResult, ExecutionContext, FloatMode, LaunchDevice, LaunchState};
use crate::jit::{CodeSelection, CompiledCode, ExecutionMode, SLICE_STEPS};
use crate::kernel::CpuKernel;
use crate::prepared::cannot_run;
use crate::schedule::{BlockScheduler, CoroutineExecutor, FallbackExecutor, LaneExecutor, StopReason};
use crate::shuffle::LaunchOrder;
use hooks::AttachedHooks;
use layout::{BlockLayout, CodeNeeds};
pub use worker::{ParkedBlock, Worker};

/// Each thread must have less, so that the offsets in a warp's local memory fit 31 bits.
const LOCAL_BYTES_LIMIT: u32 = 1 << 26;

pub struct Grid {
    state: LaunchState,
    code: CodeSelection,
    hooks: AttachedHooks,
    order: LaunchOrder,
}

/// Whether the lane scheduler has run a block before.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BlockPhase {
    Starting,
    Continuing,
}

impl Grid {
    /// `seed` is that of `--schedule`. The first launch of a kernel runs its
    /// passes here, and may [wait for the compiler](CodeSelection::new).
    ///
    /// # Safety
    /// The memory that the launch names must be valid for what its kernel does there, for as long as blocks are run.
    pub unsafe fn new(
        kernel: &CpuKernel,
        launch: &Launch,
        device: LaunchDevice,
        seed: Option<u64>,
    ) -> Result<Grid, Fault> {
        let variants = kernel.variants()?;
        let prepared = variants.prepared();
        if launch.params.len() < prepared.kernel.parameter_bytes as usize || launch.globals.len() < prepared.globals {
            return Err(cannot_run(prepared.name(), "its parameters or globals are incomplete"));
        }
        let code = CodeSelection::new(variants, launch)?;
        let local_bytes = match prepared.kernel.local_bytes(launch.stack_bytes) {
            Some(bytes) if bytes < LOCAL_BYTES_LIMIT => bytes,
            _ => return Err(cannot_run(prepared.name(), "it needs too much local memory")),
        };
        let state =
            LaunchState::new(launch, prepared.kernel.shared_bytes, local_bytes, dispatch::runtime_entry(), device);
        let hooks = AttachedHooks::new(launch, &prepared.tables, &state);
        Ok(Grid { order: LaunchOrder::new(seed, state.number), state, code, hooks })
    }

    /// The kernel's, in the PTX.
    pub fn name(&self) -> &str {
        self.code.prepared().name()
    }

    pub fn blocks(&self) -> u64 {
        self.state.blocks()
    }

    /// Makes running blocks stop soon, as if they had finished, and later ones not start.
    pub fn cancel(&self) {
        self.state.cancel();
    }

    /// Runs blocks from the front of the range, until it is empty or one of them is parked.
    pub fn run(&self, worker: &mut Worker, blocks: &mut Range<u64>) -> ExecResult<Option<ParkedBlock>> {
        let _mode = self.set_float_mode();
        while !blocks.is_empty() {
            if self.state.is_cancelled() {
                blocks.start = blocks.end;
                break;
            }
            let block = &mut *worker.block;
            block.index = self.order.block(blocks.start, self.blocks());
            self.hooks.start_block(block.index, &mut block.hooks);
            block.steps_interpreted = 0;
            block.coroutines = None;
            match self.code.best() {
                Some((_, code)) if code.mode == ExecutionMode::WarpLoops => {
                    let row = u64::from(self.state.grid_size()[0]);
                    let count = (blocks.end - blocks.start).min(row - blocks.start % row);
                    blocks.start += count;
                    self.run_warp_loops(worker, code, count as u32)?;
                    continue;
                }
                Some((tier, code)) if code.mode == ExecutionMode::Coroutines => block.coroutines = Some(tier),
                _ => {}
            }
            blocks.start += 1;
            if self.run_slice(worker, BlockPhase::Starting)? == StopReason::Polling {
                return Ok(Some(ParkedBlock(std::mem::take(&mut worker.block))));
            }
        }
        Ok(None)
    }

    /// Gives a block another time slice.
    ///
    /// # Safety
    /// This grid must have parked it.
    pub unsafe fn resume(&self, worker: &mut Worker, parked: ParkedBlock) -> ExecResult<Option<ParkedBlock>> {
        let _mode = self.set_float_mode();
        let workers_own = std::mem::replace(&mut worker.block, parked.0);
        let result = self.run_slice(worker, BlockPhase::Continuing);
        let block = std::mem::replace(&mut worker.block, workers_own);
        Ok((result? == StopReason::Polling).then_some(ParkedBlock(block)))
    }

    fn set_float_mode(&self) -> FloatMode {
        FloatMode::set(self.code.prepared().kernel.requirements.flush_to_zero)
    }

    /// Runs `count` blocks along x, from the worker's.
    fn run_warp_loops(&self, worker: &mut Worker, code: &CompiledCode, count: u32) -> ExecResult {
        self.code.count_compiled_blocks(count);
        let needs = CodeNeeds { frame_bytes: code.frame_bytes, scratch_bytes: 0 };
        self.with_context(worker, Some(code), needs, |context, _| {
            // SAFETY: the code is one of this launch's variants, and the context has been made for it. The argument is
            // that of `abi::WARP_LOOPS_ENTRY`.
            unsafe { context.call_compiled(code.entry, [count, 0, 0]) }
        })
    }

    /// Runs the worker's block under the lane scheduler, until it finishes or should be parked.
    fn run_slice(&self, worker: &mut Worker, phase: BlockPhase) -> ExecResult<StopReason> {
        self.hooks.slice_begins(&worker.block.hooks);
        let result = match worker.block.coroutines.and_then(|tier| self.code.code(tier)) {
            Some(code) => self.run_coroutines(worker, code, phase),
            None => self.run_fallback(worker, phase),
        };
        self.hooks.slice_ends(&worker.block.hooks, &result);
        result
    }

    fn run_coroutines(&self, worker: &mut Worker, code: &CompiledCode, phase: BlockPhase) -> ExecResult<StopReason> {
        self.code.count_compiled_blocks(1);
        let mut executor = CoroutineExecutor { entry: code.entry, frame_bytes: code.frame_bytes };
        // SAFETY: the executor runs this variant of the launch's, which the block keeps from its start.
        unsafe { self.schedule(worker, Some(code), &mut executor, 0, phase) }
    }

    /// Interprets the SIMT fallback, and changes to its compiled code if that arrives meanwhile.
    fn run_fallback(&self, worker: &mut Worker, mut phase: BlockPhase) -> ExecResult<StopReason> {
        let program = self.code.prepared().program().ok_or_else(|| self.out_of_memory())?;
        loop {
            let requested = self.code.fallback_for_long_block(worker.block.steps_interpreted);
            let code = match self.code.best() {
                Some((_, code)) if code.mode == ExecutionMode::Fallback => Some(code),
                _ => requested.as_ref().and_then(|variant| variant.code()),
            };
            let mut executor = FallbackExecutor::new(program, code.map(|code| code.entry), SLICE_STEPS);
            // SAFETY: the program and the code are the same kernel's SIMT fallback, which the block has run from its
            // start.
            let reason = unsafe { self.schedule(worker, code, &mut executor, program.scratch_bytes, phase) }?;
            self.code.count_interpreted_steps(executor.steps_interpreted());
            worker.block.steps_interpreted += executor.steps_interpreted();
            if reason != StopReason::OutOfFuel {
                return Ok(reason);
            }
            phase = BlockPhase::Continuing;
        }
    }

    /// One run of the lane scheduler.
    ///
    /// # Safety
    /// The executor must run this launch's kernel, with no compiled code but `code` and no more than `scratch_bytes`.
    /// For a block that is continuing, it must run the same form as before.
    unsafe fn schedule(
        &self,
        worker: &mut Worker,
        code: Option<&CompiledCode>,
        executor: &mut impl LaneExecutor,
        scratch_bytes: u32,
        phase: BlockPhase,
    ) -> ExecResult<StopReason> {
        let seed = self.order.warp_seed(worker.block.index);
        let needs = CodeNeeds { frame_bytes: executor.frame_bytes(), scratch_bytes };
        self.with_context(worker, code, needs, |context, scheduler| {
            let frames = context.frame() as u64;
            if phase == BlockPhase::Starting {
                scheduler.start(executor, self.state.threads_per_block(), frames, seed);
            }
            // SAFETY: the context has been made for this executor's needs, in the block's own memory. That starts with
            // the frames, and has not moved, because the same needs give the same layout.
            unsafe {
                let reason = scheduler.run(context, executor)?;
                hooks::scheduler_stopped(context, reason, frames)?;
                Ok(reason)
            }
        })
    }

    /// Calls `body` with a context for the worker's block, in which faults of `code` are caught.
    fn with_context<T>(
        &self,
        worker: &mut Worker,
        code: Option<&CompiledCode>,
        needs: CodeNeeds,
        body: impl FnOnce(&mut ExecutionContext, &mut BlockScheduler) -> ExecResult<T>,
    ) -> ExecResult<T> {
        let prepared = self.code.prepared();
        let block = &mut *worker.block;
        let layout = BlockLayout::new(&self.state, needs, prepared.most_operands);
        let environment = BlockEnvironment {
            index: self.state.block_index(block.index),
            addresses: layout.place(&mut block.memory, &mut worker.scratch).ok_or_else(|| self.out_of_memory())?,
            thread_indices: worker.thread_indices.for_shape(self.state.block_size()),
            hooks: self.hooks.of_block(&block.hooks),
        };
        TrapScope::enter(code.map_or(0..0, |code| code.object.code()), |traps| {
            // SAFETY: the addresses are laid out for this launch, in buffers of the worker, which is borrowed mutably.
            // The caller of `Grid::new` has vouched for the kernel's own addresses.
            let mut context = unsafe { ExecutionContext::new(&prepared.tables, &self.state, environment, traps) };
            let result = body(&mut context, &mut block.scheduler);
            if let Err(fault) = &result {
                context.hook(|hooks, warp| hooks.faulted(warp, fault));
            }
            result
        })
    }

    fn out_of_memory(&self) -> Box<Fault> {
        Box::new(cannot_run(self.name(), "there is not enough memory for a block"))
    }
}
