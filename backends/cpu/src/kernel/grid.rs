//! One launch, whose blocks any number of threads may run.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use understudy_backend::hooks::{BlockHooks, GridHooks, GridShape};
use understudy_backend::{Fault, Launch};
use understudy_ir::abi::{self, Context};
use understudy_ir::{BlockShape, LANES};
use understudy_options::Engine as Choice;
use understudy_options::message::say_once;

use super::code::{Code, Entry, FastEntry};
use super::executable::{Executable, Prepared};
use super::guard::{FloatMode, Guard};
use super::interpreter::Program;
use super::machine::{Machine, Outcome, ThreadIndices};
use super::routines::LaunchServices;
use super::row::Buffer;
use super::scheduler::{Engine, General, Pause, Scheduler, Turns};
use super::tiers::{SLICE_STEPS, Variant};
use super::{Services, site};
use crate::shuffle;

/// A GPU gives out shared memory in these units and checks no finer. NVIDIA's compiler widens loads into the slack.
const SHARED_GRANULE: u32 = 128;
/// However large the kernel, a block that has been interpreted for this long is a long one.
const LONG_BLOCK_STEPS: u64 = 100 * SLICE_STEPS;

pub struct Grid {
    executable: Arc<Executable>,
    prepared: Arc<Prepared>,
    variant: Arc<Variant>,
    /// Code for a looser shape that the cache had, to use until the variant has its own.
    stand_in: Option<Arc<Variant>>,
    services: LaunchServices,
    /// Aligned for any parameter.
    parameters: Vec<u128>,
    globals: Arc<[u64]>,
    /// What is the same for every block.
    context: Context,
    cancel: AtomicU32,
    hooks: Option<Box<dyn GridHooks>>,
    /// Under `--schedule`, what decides the order of this launch.
    seed: Option<u64>,
}

/// What one thread needs to run blocks. It keeps its memory from one launch to the next.
#[derive(Default)]
pub struct Worker {
    block: Box<Block>,
    rows: Buffer,
    /// The shape that `threads` is for.
    shape: [u32; 3],
    threads: Vec<ThreadIndices>,
}

/// A block that is waiting for another, or for the host.
pub struct Parked(Box<Block>);

#[derive(Default)]
struct Block {
    index: u64,
    /// Frames, then local memory, then shared memory.
    memory: Buffer,
    scheduler: Scheduler,
    /// How many steps of it have been interpreted.
    steps: u64,
    /// Which of the grid's variants it began by turns under, and so must go on with.
    by_turns: Option<Tier>,
    /// Made for the first probed launch.
    hooks: Option<RefCell<Box<dyn BlockHooks>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tier {
    Own,
    StandIn,
}

impl Grid {
    /// With the engine `jit`, this waits for the compiler.
    pub fn new(executable: &Arc<Executable>, launch: &Launch, services: &Arc<Services>) -> Result<Grid, Fault> {
        let prepared = executable.prepared()?;
        let (kernel, engines) = (&prepared.kernel, &executable.engines);
        if launch.params.len() < kernel.parameter_bytes as usize || launch.globals.len() < prepared.globals {
            return Err(executable.cannot_run("its parameters or globals are incomplete"));
        }
        let variant = executable.variant_for(prepared, launch.block);
        let mut stand_in = None;
        match engines.choice {
            Choice::Interpreter => {}
            Choice::Jit => _ = engines.compile(&variant).map_err(|why| executable.cannot_run(why))?,
            Choice::Auto if kernel.line_table.is_some() => {
                if let Err(why) = engines.compile(&variant) {
                    say_once(format_args!("gdb cannot stop in kernels, because {why}"));
                }
            }
            Choice::Auto if variant.stays_trifling(launch) => {}
            Choice::Auto => {
                engines.look_up(&variant);
                if variant.code().is_none() && prepared.specialises {
                    let loose = executable.variant(prepared, Some(BlockShape::loose(launch.block)));
                    engines.look_up(&loose);
                    stand_in = Some(loose);
                }
            }
        }

        let word = |bytes: &[u8]| u128::from_le_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
        let parameters: Vec<u128> = launch.params.chunks(size_of::<u128>()).map(word).collect();
        let local = kernel.local_bytes(launch.stack_bytes).filter(|&bytes| bytes < 1 << 26);
        let local = local.ok_or_else(|| executable.cannot_run("it needs too much local memory"))?;
        let context = Context {
            execute: crate::sys::convention::for_compiled_code!(
                site::execute_for_compiled,
                (machine: &mut Machine, site: u32, mask: u32, places: *const u32)
            ),
            grid_size: launch.grid,
            block_size: launch.block,
            shared_bytes: (kernel.shared_bytes + launch.dynamic_shared).next_multiple_of(SHARED_GRANULE),
            dynamic_shared_bytes: launch.dynamic_shared,
            local_bytes: local,
            ..Context::default()
        };
        let services = services.for_launch(launch);
        Ok(Grid {
            hooks: launch.hooks.as_ref().zip(prepared.instrumented.as_ref()).map(|(hooks, kernel)| {
                let shape = GridShape {
                    grid: launch.grid,
                    block: launch.block,
                    parameter_bytes: launch.params.len() as u64,
                    shared_bytes: context.shared_bytes,
                };
                hooks.start_grid(Arc::clone(&kernel.hooks), shape)
            }),
            seed: engines.schedule.map(|seed| shuffle::mix(seed, services.number)),
            executable: Arc::clone(executable),
            prepared: Arc::clone(prepared),
            variant,
            stand_in,
            services,
            parameters,
            globals: Arc::clone(&launch.globals),
            context,
            cancel: AtomicU32::new(0),
        })
    }

    pub fn name(&self) -> &str {
        &self.executable.name
    }

    pub fn blocks(&self) -> u64 {
        self.context.grid_size.iter().map(|&side| u64::from(side)).product()
    }

    /// Makes running blocks stop soon, as if they had finished, and later ones not start.
    pub fn cancel(&self) {
        self.cancel.store(1, Ordering::Relaxed);
    }

    /// Runs blocks from the front of the range, until it is empty or one of them is parked.
    pub fn run(&self, worker: &mut Worker, blocks: &mut Range<u64>) -> Result<Option<Parked>, Fault> {
        let _mode = FloatMode::set(self.prepared.kernel.requirements.flush_to_zero);
        while !blocks.is_empty() {
            if self.cancel.load(Ordering::Relaxed) != 0 {
                blocks.start = blocks.end;
                break;
            }
            worker.block.index =
                self.seed.map_or(blocks.start, |seed| shuffle::block(seed, blocks.start, self.blocks()));
            if let Some(hooks) = &self.hooks {
                let spare = worker.block.hooks.take().map(RefCell::into_inner);
                worker.block.hooks = Some(RefCell::new(hooks.start_block(worker.block.index, spare)));
            }
            let best = self.best_code();
            if let Some((_, code @ &Code { entry: Entry::Fast { entry, frame_bytes }, .. })) = best {
                let row = u64::from(self.context.grid_size[0]);
                let count = (blocks.end - blocks.start).min(row - blocks.start % row);
                blocks.start += count;
                self.run_fast(worker, code, entry, frame_bytes, count as u32).map_err(|fault| *fault)?;
            } else {
                blocks.start += 1;
                worker.block.by_turns = best.filter(|(_, code)| matches!(code.entry, Entry::Turns { .. })).map(|b| b.0);
                if self.run_scheduled(worker, true).map_err(|fault| *fault)? == Pause::Polling {
                    return Ok(Some(Parked(std::mem::take(&mut worker.block))));
                }
            }
        }
        Ok(None)
    }

    /// Gives a block of this grid another turn.
    pub fn resume(&self, worker: &mut Worker, parked: Parked) -> Result<Option<Parked>, Fault> {
        let _mode = FloatMode::set(self.prepared.kernel.requirements.flush_to_zero);
        let own = std::mem::replace(&mut worker.block, parked.0);
        let pause = self.run_scheduled(worker, false);
        let block = std::mem::replace(&mut worker.block, own);
        Ok((pause.map_err(|fault| *fault)? == Pause::Polling).then_some(Parked(block)))
    }

    fn code(&self, tier: Tier) -> Option<&Code> {
        if tier == Tier::Own { self.variant.code() } else { self.stand_in.as_ref()?.code() }
    }

    fn best_code(&self) -> Option<(Tier, &Code)> {
        [Tier::Own, Tier::StandIn].into_iter().find_map(|tier| Some((tier, self.code(tier)?)))
    }

    /// Counts blocks that a stand-in runs towards compiling the variant itself.
    fn charge_stand_in(&self, blocks: u32) {
        if self.variant.code().is_none() {
            let warps = u64::from(self.threads()).div_ceil(LANES as u64);
            self.executable.engines.charge(&self.variant, u64::from(blocks) * warps * self.prepared.instructions);
        }
    }

    fn threads(&self) -> u32 {
        self.context.block_size.iter().product()
    }

    fn run_fast(&self, worker: &mut Worker, code: &Code, entry: FastEntry, frame_bytes: u64, count: u32) -> Outcome {
        self.charge_stand_in(count);
        self.enter(worker, Some(code), frame_bytes, 0, |machine, _| {
            // SAFETY: the code was compiled from this kernel for this shape, and `enter` has set the machine up for it.
            unsafe { entry(machine, count) };
            Ok(())
        })
    }

    /// Runs the worker's block until it finishes or polls.
    fn run_scheduled(&self, worker: &mut Worker, is_new: bool) -> Outcome<Pause> {
        if let Some(hooks) = self.hooks.as_ref().and(worker.block.hooks.as_mut()) {
            hooks.get_mut().slice_begins();
        }
        let pause = self.run_in_its_form(worker, is_new);
        if let Some(hooks) = self.hooks.as_ref().and(worker.block.hooks.as_mut()) {
            hooks.get_mut().slice_ends(pause == Ok(Pause::Finished));
        }
        pause
    }

    fn run_in_its_form(&self, worker: &mut Worker, is_new: bool) -> Outcome<Pause> {
        let code = worker.block.by_turns.and_then(|tier| self.code(tier));
        let Some(&Code { entry: Entry::Turns { entry, frame_bytes }, .. }) = code else {
            return self.run_general(worker, is_new);
        };
        self.charge_stand_in(1);
        self.schedule(worker, code, &mut Turns { entry, frame_bytes }, 0, is_new)
    }

    fn schedule(
        &self,
        worker: &mut Worker,
        code: Option<&Code>,
        engine: &mut impl Engine,
        scratch_bytes: u32,
        is_new: bool,
    ) -> Outcome<Pause> {
        let seed = self.seed.map(|seed| shuffle::mix(!seed, worker.block.index));
        self.enter(worker, code, engine.frame_bytes(), scratch_bytes, |machine, scheduler| {
            let memory = machine.context.frame;
            if is_new {
                scheduler.start(engine, self.threads(), memory, seed);
            }
            // SAFETY: `enter` has set the machine up for this engine, with the block's own memory.
            let pause = unsafe { scheduler.run(machine, engine) }?;
            if pause == Pause::Finished {
                machine.hook(|hooks, warp| hooks.finished(warp));
            }
            if pause == Pause::Polling {
                let bytes = machine.context.shared + u64::from(machine.context.shared_bytes) - memory;
                // SAFETY: that is the block's memory, and nothing runs in it now.
                let memory = unsafe { std::slice::from_raw_parts(memory as *const u8, bytes as usize) };
                machine.try_hook(|hooks, warp| hooks.parked(warp, memory))?;
            }
            Ok(pause)
        })
    }

    /// The same in the general form, changing to compiled code if that arrives meanwhile.
    fn run_general(&self, worker: &mut Worker, mut is_new: bool) -> Outcome<Pause> {
        let program: &Program = self.prepared.program().ok_or_else(|| self.out_of_memory())?;
        let engines = &self.executable.engines;
        worker.block.steps = if is_new { 0 } else { worker.block.steps };
        loop {
            // A block that has by itself cost a compile asks for the general form, which it can change to on the way.
            let is_long = worker.block.steps >= self.variant.compile_steps().min(LONG_BLOCK_STEPS);
            let general = is_long.then(|| self.executable.variant(&self.prepared, None));
            general.iter().for_each(|general| engines.charge(general, general.compile_steps()));
            let usable = |code: &&Code| matches!(code.entry, Entry::General(_));
            let code = self.best_code().map(|best| best.1).filter(usable).or_else(|| general.as_ref()?.code());
            let compiled =
                code.and_then(|code| if let Entry::General(entry) = code.entry { Some(entry) } else { None });
            let mut engine = General::new(program, compiled, SLICE_STEPS);
            let pause = self.schedule(worker, code, &mut engine, program.scratch_bytes, std::mem::take(&mut is_new))?;
            engines.charge(&self.variant, engine.steps());
            worker.block.steps += engine.steps();
            if pause != Pause::OutOfFuel {
                return Ok(pause);
            }
        }
    }

    fn out_of_memory(&self) -> Box<Fault> {
        Box::new(self.executable.cannot_run("there is not enough memory for a block"))
    }

    /// Calls `body` under a guard, with a machine for the worker's block. The same sizes give the same addresses again.
    fn enter<T>(
        &self,
        worker: &mut Worker,
        code: Option<&Code>,
        frame_bytes: u64,
        scratch_bytes: u32,
        body: impl FnOnce(&mut Machine, &mut Scheduler) -> Outcome<T>,
    ) -> Outcome<T> {
        worker.index_threads(self.context.block_size);
        let warps = worker.threads.len() as u64;
        let slack = u64::from(abi::WINDOW_SLACK);
        let local = (warps * frame_bytes).max(slack).next_multiple_of(1024);
        let shared = (local + warps * LANES as u64 * u64::from(self.context.local_bytes)).next_multiple_of(1024);
        let memory = worker.block.memory.reserve((shared + u64::from(self.context.shared_bytes) + slack) as usize);
        let other_rows = scratch_bytes.max(abi::BOUNCE_BUFFER + abi::BOUNCE_BUFFER_BYTES) as usize;
        let rows = worker.rows.reserve((self.prepared.site_rows * abi::LANE_VECTOR_BYTES as usize).max(other_rows));
        let (memory, rows) = memory.zip(rows).ok_or_else(|| self.out_of_memory())?;
        let [columns, layers, _] = self.context.grid_size.map(u64::from);
        let index = worker.block.index;
        let guard = Guard::new(code.map_or(0..0, |code| code.object.code()));
        let hooks = self.hooks.as_ref().and(worker.block.hooks.as_ref());
        let mut machine = Machine {
            context: Context {
                parameters: self.parameters.as_ptr() as u64,
                globals: self.globals.as_ptr() as u64,
                cancel: self.cancel.as_ptr() as u64,
                rows: rows as u64,
                thread_indices: worker.threads.as_ptr() as u64,
                frame: memory as u64,
                local: memory as u64 + local,
                shared: memory as u64 + shared,
                bounds_caches: hooks.map_or(0, |hooks| hooks.borrow().bounds_caches().as_ptr() as u64),
                block_index: [index % columns, index / columns % layers, index / columns / layers].map(|i| i as u32),
                ..self.context.clone()
            },
            kernel: &self.prepared.kernel.name,
            sites: &self.prepared.sites,
            threads: &worker.threads,
            cancel: &self.cancel,
            services: &self.services,
            guard: &guard,
            instrumented: self.prepared.instrumented.as_ref(),
            hooks,
            line: 0,
            fault: None,
        };
        let outcome = guard.run(|| body(&mut machine, &mut worker.block.scheduler));
        outcome
            .unwrap_or_else(|left| Err(machine.fault.take().unwrap_or_else(|| machine.bad_address(left.address))))
            .inspect_err(|fault| machine.hook(|hooks, warp| hooks.faulted(warp, fault)))
    }
}

impl Worker {
    fn index_threads(&mut self, shape: [u32; 3]) {
        if std::mem::replace(&mut self.shape, shape) != shape {
            let [x, y, z] = shape;
            let indices = |thread: u32| [thread % x, thread / x % y, thread / x / y];
            let warp =
                |first: u32| std::array::from_fn(|axis| std::array::from_fn(|lane| indices(first + lane as u32)[axis]));
            self.threads = (0..x * y * z).step_by(LANES).map(warp).collect();
        }
    }
}
