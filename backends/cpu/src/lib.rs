//! The CPU as a CUDA device.
//!
//! However many devices the program sees, they share one address space and one pool of threads. A command goes from a
//! `queue` to the `pool`, whose threads run a copy's pieces (`transfer`) or a launch's blocks (`launch`).
//!
//! Running a block has these layers, each of which imports only those after it:
//!
//! | Module | Job |
//! |---|---|
//! | `grid` | One launch: gives each block its code, memory and context |
//! | `schedule` | The lane scheduler, for blocks that cannot run as warp loops |
//! | `kernel`, `jit`, `prepared` | A kernel after its passes, its variants, tiering, and the loader |
//! | `interpreter` | The first tier, and the reference |
//! | `dispatch` | Which builtin a call site has, and compiled code's way into the runtime |
//! | `builtins` | Memory, atomics, warp collectives, MMA, textures, the heap and `printf` |
//! | `exec` | The execution context, call sites and traps |

mod builtins;
mod capabilities;
mod device;
mod dispatch;
mod exec;
mod grid;
mod interpreter;
mod jit;
mod kernel;
mod launch;
mod memory;
mod pool;
mod prepared;
mod queue;
mod schedule;
mod shuffle;
mod sys;
mod transfer;
mod watchdog;

use std::num::NonZeroU32;
use std::sync::Arc;

use understudy_backend::{Backend, Capabilities, DeviceId, Kernel, Memory, Queue, Result, VirtualMemory};
use understudy_options::Options;

pub use capabilities::describe;
use device::DeviceState;
pub use jit::loader;
use launch::Launcher;
use memory::{AddressSpace, CpuMemory, CpuVirtualMemory};
use pool::Pool;
use queue::CpuQueue;

/// Making one starts no worker and maps no memory.
pub struct CpuBackend {
    devices: Vec<Capabilities>,
    state: Arc<DeviceState>,
    virtual_memory: CpuVirtualMemory,
}

impl CpuBackend {
    pub fn new(options: &Options) -> Result<Self> {
        let device = describe(options);
        let threads = options.threads.map_or_else(sys::cores, NonZeroU32::get);
        let count = u64::from(options.devices.get());
        let space = AddressSpace::of_process(options.devices.get())?;
        exec::traps::explain_faults_in(space.layout.window());
        exec::traps::install_fault_handler();
        let state = Arc::new(DeviceState {
            pool: match options.checks.schedule {
                Some(seed) => Pool::shuffled(seed),
                None => Pool::new(threads, sys::cores()),
            },
            memory: CpuMemory::new(space, device.memory_bytes),
            launcher: Launcher::new(options, threads, space)?,
        });
        Ok(Self { devices: vec![device; count as usize], state, virtual_memory: CpuVirtualMemory::new(space) })
    }

    /// Lets kernels reach all of the process's memory. It is for a simulation of another GPU, which has its own allocator.
    pub fn end_isolation(&self) {
        self.state.memory.space.table.add_host_memory(0, 1 << 56);
    }
}

impl Backend for CpuBackend {
    fn devices(&self) -> &[Capabilities] {
        &self.devices
    }

    fn memory(&self) -> &dyn Memory {
        &self.state.memory
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        Some(&self.virtual_memory)
    }

    fn create_queue(&self, device: DeviceId, priority: i32) -> Result<Arc<dyn Queue>> {
        Ok(Arc::new(CpuQueue::new(Arc::clone(&self.state), device, priority.unsigned_abs())))
    }

    fn load_kernel(&self, _device: DeviceId, kernel: understudy_ir::Kernel) -> Result<Arc<dyn Kernel>> {
        Ok(self.state.launcher.load(kernel))
    }

    fn debugs_kernels(&self) -> bool {
        self.state.launcher.debugs_kernels()
    }

    fn is_idle(&self) -> bool {
        self.state.pool.is_idle() && self.state.pool.check().is_ok()
    }

    fn flush_printf(&self) {
        understudy_printf::flush_output();
    }
}
