//! The device state that streams, events and kernels share.

use std::sync::atomic::AtomicU64;

use understudy_client::Compiler;
use understudy_options::Options;

use crate::device::Device;
use crate::mailbox::KernelReports;
use crate::memory::HipMemory;
use crate::runtime::Runtime;
use crate::staging::StagingPool;

pub struct SharedState {
    pub runtime: &'static Runtime,
    pub devices: Vec<Device>,
    pub memory: HipMemory,
    pub compiler: Compiler,
    pub staging: StagingPool,
    /// How many launches have asked for their number.
    pub launch_counter: AtomicU64,
    pub reports: KernelReports,
}

impl SharedState {
    pub fn new(runtime: &'static Runtime, devices: Vec<Device>, options: &Options) -> Self {
        Self {
            runtime,
            memory: HipMemory::new(runtime),
            compiler: Compiler::new(options),
            staging: StagingPool::default(),
            launch_counter: AtomicU64::new(0),
            reports: KernelReports::new(devices.iter().all(|device| device.has_host_atomics)),
            devices,
        }
    }
}
