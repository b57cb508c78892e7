//! What a device is and can do. The driver derives attributes, occupancy and launch limits from this alone.

use std::ops::RangeInclusive;

use understudy_options::{ComputeCapability, Multiprocessor};

#[derive(Clone, Debug)]
pub struct Capabilities {
    pub name: String,
    pub compute_capability: ComputeCapability,
    /// The budget that the driver holds allocations to.
    pub memory_bytes: u64,
    pub multiprocessors: u32,
    pub multiprocessor: Multiprocessor,
    pub l2_bytes: u32,
    /// From the most urgent, which is the lowest number, to the default.
    pub priorities: RangeInclusive<i32>,
    pub features: Features,
}

/// What not every device has. The driver refuses a missing feature before it reaches the back end.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub cooperative_launch: bool,
    pub host_registration: bool,
    /// [`crate::Memory::device_address`] never changes an address.
    pub host_addresses: bool,
    /// Virtual memory can be made on the host, and can be exported.
    pub portable_mappings: bool,
    /// Arrays, textures and surfaces.
    pub textures: bool,
    /// A host function may give work to another queue and wait for it, as a graph's conditional node does.
    pub waiting_host_functions: bool,
    pub managed_memory: bool,
    /// [`crate::Placement::Low`].
    pub low_addresses: bool,
    /// [`crate::Memory::export`] and [`crate::Memory::import`].
    pub ipc: bool,
    /// [`crate::Command::WaitValue`] and [`crate::Command::WriteValue`].
    pub value_commands: bool,
    /// Kernels can reach the memory of the back end's other devices.
    pub peer_access: bool,
}
