//! Launches as work for the pool, whose units are the blocks.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use understudy_backend::{DeviceId, Kernel, Launch, Result};
use understudy_ir::LANES;
use understudy_options::{Multiprocessor, Options};

use crate::exec::traps::install_fault_handler;
use crate::exec::{ExecResult, LaunchDevice};
use crate::grid::{Grid, ParkedBlock, Worker};
use crate::jit::{Tiering, capped_target};
use crate::kernel::CpuKernel;
use crate::memory::AddressSpace;
use crate::pool::{ParkedUnit, Residency, UnitCost, Work, WorkInfo, WorkResult};
use crate::prepared::PrepareOptions;
use crate::shuffle;
use crate::sys::debugger;
use crate::watchdog::{TimedGrid, Watchdog};

/// Loads kernels and makes their launches, for all devices.
pub struct Launcher {
    prepare_options: PrepareOptions,
    tiering: Arc<Tiering>,
    space: &'static AddressSpace,
    /// How many each device has had.
    launches: Vec<AtomicU64>,
    multiprocessor: Multiprocessor,
    /// That of `--schedule`.
    seed: Option<u64>,
    watchdog: Option<&'static Watchdog>,
}

impl Launcher {
    pub fn new(options: &Options, threads: u32, space: &'static AddressSpace) -> Result<Self> {
        let target = capped_target(understudy_client::host_target(), options.cpu_features);
        Ok(Self {
            prepare_options: PrepareOptions {
                target,
                is_shuffled: options.checks.schedule.is_some(),
                debugs_kernels: options.checks.debug_kernels.unwrap_or_else(debugger::is_under_gdb),
            },
            tiering: Arc::new(Tiering::new(options, target, threads)),
            space,
            launches: (0..options.devices.get()).map(|_| AtomicU64::new(0)).collect(),
            multiprocessor: options.gpu().multiprocessor,
            seed: options.checks.schedule,
            watchdog: options.timeout.map(Watchdog::start).transpose()?,
        })
    }

    pub fn debugs_kernels(&self) -> bool {
        self.prepare_options.debugs_kernels
    }

    pub fn load(&self, kernel: understudy_ir::Kernel) -> Arc<dyn Kernel> {
        Arc::new(CpuKernel::new(kernel, self.prepare_options, Arc::clone(&self.tiering)))
    }

    /// # Safety
    /// The memory that the launch names must be valid for what its kernel does there, while the work lives.
    pub unsafe fn work_for(&self, device: DeviceId, launch: &Launch) -> Result<impl Work + use<>> {
        install_fault_handler();
        let kernel = (&*launch.kernel as &dyn Any).downcast_ref().expect("a kernel comes back to its own back end");
        let device = LaunchDevice { id: device, space: self.space, launches: &self.launches[device.index()] };
        // SAFETY: the work owns the grid, so the memory is valid whenever its blocks run.
        let grid = unsafe { Grid::new(kernel, launch, device, self.seed) }?;
        Ok(LaunchWork { launch: TimedGrid::new(grid, self.watchdog), residency: self.residency(launch) })
    }

    fn residency(&self, launch: &Launch) -> Residency {
        // Occupancy also counts shared memory and registers, so it never reports more than this.
        let threads = launch.block.iter().product::<u32>().next_multiple_of(LANES as u32);
        let per_multiprocessor = (self.multiprocessor.threads / threads).min(self.multiprocessor.blocks);
        let fitting = (per_multiprocessor * launch.multiprocessors) as usize;
        // A block that has overtaken others may be waiting for them.
        let limit = if self.seed.is_some() { fitting.max(shuffle::WINDOW as usize) } else { fitting };
        Residency { limit, cooperative: launch.cooperative }
    }
}

struct LaunchWork {
    launch: Arc<TimedGrid>,
    residency: Residency,
}

impl Work for LaunchWork {
    fn info(&self) -> WorkInfo {
        WorkInfo { units: self.launch.grid.blocks(), cost: UnitCost::Unknown, residency: self.residency }
    }

    fn run(&self, units: &mut Range<u64>) -> WorkResult {
        self.launch.run(|grid| with_worker(|worker| grid.run(worker, units)))
    }

    unsafe fn resume(&self, parked: ParkedUnit) -> WorkResult {
        let block = parked.downcast().expect("a launch parks only blocks");
        // SAFETY: this work parked the block, so its grid did.
        self.launch.run(|grid| with_worker(|worker| unsafe { grid.resume(worker, *block) }))
    }

    fn cancel(&self) {
        self.launch.grid.cancel();
    }
}

fn with_worker(body: impl FnOnce(&mut Worker) -> ExecResult<Option<ParkedBlock>>) -> WorkResult {
    thread_local!(static WORKER: RefCell<Worker> = RefCell::default());
    // A thread that is ending may already have lost its worker, and still wait for a kernel from a destructor.
    let result = match WORKER.try_with(|_| ()) {
        Ok(()) => WORKER.with_borrow_mut(body),
        Err(_) => body(&mut Worker::default()),
    };
    let parked = result.map_err(|fault| *fault)?;
    Ok(parked.map(|block| Box::new(block) as ParkedUnit))
}
