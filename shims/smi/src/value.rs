//! The facts that the program can give about a device, however they are laid out.

use understudy_nvml::{DRIVER_RELEASE, Device};

use crate::sys;

#[derive(Clone, Copy)]
pub enum Value {
    /// Our devices have no such thing.
    Unavailable,
    Fixed(&'static str),
    Timestamp,
    DriverVersion,
    Count,
    Index,
    Name,
    Uuid,
    Architecture,
    ComputeCapability,
    BusId,
    PciDomain,
    PciBus,
    PciDevice,
    /// Each process has devices of its own, so all of this one's memory is also free.
    AllMemory,
    NoMemory,
}

impl Value {
    pub const COMPUTE_MODE: Self = Self::Fixed("Default");
    pub const DISPLAY_ATTACHED: Self = Self::Fixed("No");
    pub const DISPLAY_ACTIVE: Self = Self::Fixed("Disabled");

    /// The value without its unit, for one of `count` devices.
    pub fn of(self, device: &Device, count: usize) -> Option<String> {
        let pci = device.slot.pci_address();
        Some(match self {
            Self::Unavailable => return None,
            Self::Fixed(text) => text.to_owned(),
            Self::Timestamp => sys::precise_time(),
            Self::DriverVersion => DRIVER_RELEASE.to_owned(),
            Self::Count => count.to_string(),
            Self::Index => device.slot.0.to_string(),
            Self::Name => device.name.clone(),
            Self::Uuid => device.slot.uuid_text(),
            Self::Architecture => device.architecture().to_string(),
            Self::ComputeCapability => device.compute_capability.to_string(),
            Self::BusId => device.bus_id(),
            Self::PciDomain => format!("0x{:04X}", pci.domain),
            Self::PciBus => format!("0x{:02X}", pci.bus),
            Self::PciDevice => format!("0x{:02X}", pci.device),
            Self::AllMemory => mebibytes(device).to_string(),
            Self::NoMemory => "0".to_owned(),
        })
    }

    /// What follows the number, with its space.
    pub fn unit(self) -> &'static str {
        if matches!(self, Self::AllMemory | Self::NoMemory) { " MiB" } else { "" }
    }
}

pub fn mebibytes(device: &Device) -> u64 {
    device.memory_bytes >> 20
}
