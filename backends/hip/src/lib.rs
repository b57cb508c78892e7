//! AMD's GPUs as CUDA devices, through HIP. It has not yet been run on AMD's hardware.
//!
//! HIP is used as a thin layer: memory, non-blocking streams, events and launches. All of CUDA's rules stay in the driver.

mod device;
mod event;
mod exit;
mod internal_kernels;
mod kernel;
mod mailbox;
mod memcpy;
mod memory;
mod memset;
mod queue;
mod raw_event;
mod runtime;
mod shared;
mod staging;
mod stream;
mod stream_pool;
mod sys;
mod virtual_memory;

use std::sync::Arc;

use understudy_backend::{Backend, Capabilities, DeviceId, Kernel, Memory, Queue, Result, VirtualMemory};
use understudy_options::Options;

pub use device::{Device, describe};
use internal_kernels::InternalKernels;
use kernel::HipKernel;
use queue::HipQueue;
use runtime::Runtime;
use shared::SharedState;
use stream_pool::StreamPool;
use virtual_memory::HipVirtualMemory;

/// Like the driver, it lasts as long as the process, so the parts that its objects refer to are leaked.
pub struct HipBackend {
    capabilities: Vec<Capabilities>,
    shared: &'static SharedState,
    streams: &'static StreamPool,
    internal_kernels: &'static InternalKernels,
    virtual_memory: Option<HipVirtualMemory>,
}

impl HipBackend {
    pub fn new(options: &Options) -> Result<Self> {
        let runtime = Runtime::open(options)?;
        let devices = describe(options)?;
        device::connect_peers(runtime, &devices)?;
        let virtual_memory = HipVirtualMemory::new(runtime, &devices)?;
        let capabilities = devices.iter().map(|device| device.capabilities.clone()).collect();
        let shared = &*Box::leak(Box::new(SharedState::new(runtime, devices, options)));
        let streams = &*Box::leak(Box::new(StreamPool::new(shared)));
        let internal_kernels = Box::leak(Box::new(InternalKernels::new(shared)));
        exit::drain_at_exit(streams);
        Ok(Self { capabilities, shared, streams, internal_kernels, virtual_memory })
    }
}

impl Backend for HipBackend {
    fn devices(&self) -> &[Capabilities] {
        &self.capabilities
    }

    fn memory(&self) -> &dyn Memory {
        &self.shared.memory
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        self.virtual_memory.as_ref().map(|memory| memory as _)
    }

    fn create_queue(&self, device: DeviceId, priority: i32) -> Result<Arc<dyn Queue>> {
        Ok(Arc::new(HipQueue::new(self.streams, self.internal_kernels, device, priority)))
    }

    fn load_kernel(&self, device: DeviceId, kernel: understudy_ir::Kernel) -> Result<Arc<dyn Kernel>> {
        Ok(HipKernel::new(self.shared, device, kernel)?)
    }

    fn is_idle(&self) -> bool {
        !self.shared.memory.any_stream_is_busy() && self.shared.reports.check().is_ok()
    }
}
