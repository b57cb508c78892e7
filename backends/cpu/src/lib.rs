//! The CPU as a CUDA device.
//!
//! However many devices the program sees, they are one machine: one arena of memory and one pool of threads.

pub mod kernel;
mod launch;
pub mod loader;
mod memory;
mod pool;
mod queue;
mod shuffle;
mod sys;
mod transfer;
mod watchdog;

use std::num::NonZeroU32;
use std::sync::Arc;

use understudy_backend::{Backend, Capabilities, DeviceId, Features, Kernel, Memory, Multiprocessor};
use understudy_backend::{Queue, Result, VirtualMemory};
use understudy_options::Options;

use launch::Launcher;
use memory::{CpuMemory, CpuVirtualMemory};
use pool::{Mark, Pool};
use queue::CpuQueue;
use sys::shared_file::SharedFile;

/// That of compute capability 8.6.
const MULTIPROCESSOR: Multiprocessor =
    Multiprocessor { blocks: 16, threads: 1536, shared_bytes: 100 << 10, shared_bytes_per_block: 99 << 10 };

const MOST_URGENT: i32 = -5;

/// Making one starts no thread and maps no memory.
pub struct CpuBackend {
    devices: Vec<Capabilities>,
    machine: Arc<Machine>,
    virtual_memory: CpuVirtualMemory,
}

/// What queues and events share with their back end.
struct Machine {
    pool: Pool,
    memory: CpuMemory,
    launcher: Launcher,
}

impl Machine {
    /// Passes on whether some work is over. What kernels print appears when the program learns that, as on a GPU.
    #[inline]
    fn observe(&self, is_over: bool) -> Result<bool> {
        let outcome = self.pool.check();
        if is_over || outcome.is_err() {
            kernel::flush_output();
        }
        outcome.map(|()| is_over)
    }

    fn wait(&self, mark: &Mark) -> Result<()> {
        let outcome = self.pool.wait(mark);
        kernel::flush_output();
        outcome
    }
}

/// What each device is, under these options.
pub fn describe(options: &Options) -> Capabilities {
    let count = u64::from(options.devices.get());
    // A program that fills its device must leave room for itself, or the system kills it without a word.
    let default_memory = || (sys::machine::memory_bytes() / 4 * 3 / count) >> 20 << 20;
    Capabilities {
        name: "Understudy CPU".into(),
        compute_capability: options.compute_capability,
        memory_bytes: options.memory.map_or_else(default_memory, |memory| memory.0),
        multiprocessors: options.threads.map_or_else(sys::cores, NonZeroU32::get),
        multiprocessor: MULTIPROCESSOR,
        priorities: MOST_URGENT..=0,
        features: Features {
            cooperative_launch: true,
            host_registration: true,
            host_addresses: true,
            portable_mappings: SharedFile::IS_EXPORTABLE,
            textures: true,
            waiting_host_functions: true,

            managed_memory: true,
            low_addresses: true,
            ipc: SharedFile::IS_EXPORTABLE,
            value_commands: true,
            peer_access: true,
        },
    }
}

impl CpuBackend {
    pub fn new(options: &Options) -> Result<Self> {
        let device = describe(options);
        let (threads, count) = (device.multiprocessors, u64::from(options.devices.get()));
        if understudy_backend::hooks::installed().is_some_and(|hooks| hooks.checks_host_accesses()) {
            kernel::catch_faults();
        }
        let machine = Arc::new(Machine {
            pool: match options.checks.schedule {
                Some(seed) => Pool::shuffled(seed),
                None => Pool::new(threads, sys::cores()),
            },
            memory: CpuMemory::new(device.memory_bytes * count),
            launcher: Launcher::new(options, threads)?,
        });
        Ok(Self { devices: vec![device; count as usize], machine, virtual_memory: CpuVirtualMemory::default() })
    }
}

impl Backend for CpuBackend {
    fn devices(&self) -> &[Capabilities] {
        &self.devices
    }

    fn memory(&self) -> &dyn Memory {
        &self.machine.memory
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        Some(&self.virtual_memory)
    }

    fn create_queue(&self, device: DeviceId, priority: i32) -> Result<Arc<dyn Queue>> {
        Ok(Arc::new(CpuQueue::new(Arc::clone(&self.machine), device, priority.unsigned_abs())))
    }

    fn load_kernel(&self, _device: DeviceId, kernel: understudy_ir::Kernel) -> Result<Arc<dyn Kernel>> {
        Ok(self.machine.launcher.load(kernel))
    }

    fn debugs_kernels(&self) -> bool {
        self.machine.launcher.debugs_kernels()
    }

    fn is_idle(&self) -> bool {
        self.machine.pool.is_idle() && self.machine.pool.check().is_ok()
    }

    fn flush_printf(&self) {
        kernel::flush_output();
    }
}
