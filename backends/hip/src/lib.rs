//! AMD's GPUs as CUDA devices, through HIP. It has not yet been run on AMD's hardware.
//!
//! HIP is used as a thin layer: memory, non-blocking streams, events and launches. All of CUDA's rules stay in the driver.

mod builtin;
mod device;
mod event;
mod exit;
mod kernel;
mod mailbox;
mod memory;
mod queue;
mod runtime;
mod sys;
mod transfer;
mod virtual_memory;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use understudy_backend::{Backend, Capabilities, DeviceId, Kernel, Memory, Queue, Result, VirtualMemory};
use understudy_client::Compiler;
use understudy_options::Options;

pub use device::{Device, describe};
use kernel::HipKernel;
use memory::HipMemory;
use queue::{HipQueue, Line};
use runtime::Runtime;
use virtual_memory::HipVirtualMemory;

pub struct HipBackend {
    capabilities: Vec<Capabilities>,
    machine: &'static Machine,
    virtual_memory: Option<HipVirtualMemory>,
}

/// What queues, events and kernels share. Like the driver, it lasts as long as the process.
struct Machine {
    runtime: &'static Runtime,
    devices: Vec<Device>,
    memory: HipMemory,
    compiler: Compiler,
    builtins: builtin::Builtins,
    staging: transfer::Staging,
    lines: Mutex<Vec<Arc<Line>>>,
    /// The streams of queues that were dropped. Destroying one would wait for its work, so they are used again.
    spare: Mutex<Vec<Arc<Line>>>,
    launches: AtomicU64,
    reports: mailbox::Reports,
}

impl HipBackend {
    pub fn new(options: &Options) -> Result<Self> {
        let (runtime, devices) = (Runtime::open(options)?, describe(options)?);
        device::connect_peers(runtime, &devices)?;
        let virtual_memory = HipVirtualMemory::new(runtime, &devices)?;
        let capabilities = devices.iter().map(|device| device.capabilities.clone()).collect();
        let machine = &*Box::leak(Box::new(Machine {
            runtime,
            memory: HipMemory::new(runtime),
            compiler: Compiler::new(options),
            builtins: builtin::Builtins::new(devices.len()),
            devices,
            staging: Default::default(),
            lines: Mutex::default(),
            spare: Mutex::default(),
            launches: AtomicU64::new(0),
            reports: Default::default(),
        }));
        exit::wait_for(machine);
        Ok(Self { capabilities, machine, virtual_memory })
    }
}

impl Backend for HipBackend {
    fn devices(&self) -> &[Capabilities] {
        &self.capabilities
    }

    fn memory(&self) -> &dyn Memory {
        &self.machine.memory
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        self.virtual_memory.as_ref().map(|memory| memory as _)
    }

    fn create_queue(&self, device: DeviceId, priority: i32) -> Result<Arc<dyn Queue>> {
        Ok(Arc::new(HipQueue::new(self.machine, device, priority)))
    }

    fn load_kernel(&self, device: DeviceId, kernel: understudy_ir::Kernel) -> Result<Arc<dyn Kernel>> {
        Ok(HipKernel::new(self.machine, device, kernel)?)
    }

    fn is_idle(&self) -> bool {
        !self.machine.memory.is_busy() && self.machine.reports.check().is_ok()
    }
}
