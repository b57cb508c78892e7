//! Launches as work for the pool, whose units are the blocks.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use understudy_backend::{DeviceId, Fault, Kernel, Launch, Result};
use understudy_options::Options;

use crate::MULTIPROCESSOR;
use crate::kernel::{self, Engines, Executable, Grid, Services, Worker};
use crate::pool::{Cost, Outcome, Parked, Residency, Shape, Work};
use crate::watchdog::{Timed, Watchdog};

/// Those of the largest GPU of compute capability 8.6. Programs count on more blocks being resident than they ask
/// about, and would hang on a device of two multiprocessors; a launch that is stuck gets as many as fit there.
const LARGEST_DEVICE: u32 = 84;

pub struct Launcher {
    engines: Arc<Engines>,
    /// One for each device.
    services: Vec<Arc<Services>>,
    multiprocessors: u32,
    is_shuffled: bool,
    watchdog: Option<&'static Watchdog>,
}

impl Launcher {
    pub fn new(options: &Options, multiprocessors: u32) -> Result<Self> {
        let services = (0..options.devices.get()).map(|_| Arc::default()).collect();
        Ok(Self {
            engines: Engines::new(options, multiprocessors),
            services,
            multiprocessors,
            is_shuffled: options.checks.schedule.is_some(),
            watchdog: options.timeout.map(Watchdog::start).transpose()?,
        })
    }

    pub fn debugs_kernels(&self) -> bool {
        self.engines.debugs_kernels
    }

    pub fn load(&self, kernel: understudy_ir::Kernel) -> Arc<dyn Kernel> {
        Executable::new(kernel, &self.engines)
    }

    pub fn prepare(&self, device: DeviceId, launch: &Launch) -> Result<impl Work + use<>> {
        kernel::catch_faults();
        let kernel: Arc<dyn Any + Send + Sync> = launch.kernel.clone();
        let executable = kernel.downcast().expect("a kernel comes back to its own back end");
        let grid = Grid::new(&executable, launch, &self.services[device.index()])?;
        // Occupancy also counts shared memory and whole warps, so it never reports more than this.
        let fitting = (MULTIPROCESSOR.threads / launch.block.iter().product::<u32>()).min(MULTIPROCESSOR.blocks);
        let most = (fitting * self.multiprocessors.max(LARGEST_DEVICE)) as usize;
        // A block that has overtaken others may be waiting for them.
        let promised = if self.is_shuffled { most } else { (fitting * self.multiprocessors) as usize };
        let residency = Residency { promised, most, cooperative: launch.cooperative };
        Ok(Blocks { launch: Timed::new(grid, self.watchdog), residency })
    }
}

struct Blocks {
    launch: Arc<Timed>,
    residency: Residency,
}

impl Work for Blocks {
    fn shape(&self) -> Shape {
        Shape { units: self.launch.grid.blocks(), cost: Cost::Unknown, residency: self.residency }
    }

    fn run(&self, units: &mut Range<u64>) -> Outcome {
        self.launch.run(|grid| with_worker(|worker| grid.run(worker, units)))
    }

    fn resume(&self, parked: Parked) -> Outcome {
        let block = parked.downcast().expect("a launch parks only its own blocks");
        self.launch.run(|grid| with_worker(|worker| grid.resume(worker, *block)))
    }

    fn cancel(&self) {
        self.launch.grid.cancel();
    }
}

fn with_worker(body: impl FnOnce(&mut Worker) -> std::result::Result<Option<kernel::Parked>, Fault>) -> Outcome {
    thread_local!(static WORKER: RefCell<Worker> = RefCell::default());
    // A thread that is ending may already have lost its worker, and still wait for a kernel from a destructor.
    let parked = match WORKER.try_with(|_| ()) {
        Ok(()) => WORKER.with_borrow_mut(body),
        Err(_) => body(&mut Worker::default()),
    };
    Ok(parked?.map(|block| Box::new(block) as Parked))
}
