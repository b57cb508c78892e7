//! A device: its identity, its primary context and the other contexts that live on it.

mod attributes;

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{Capabilities, DeviceId};

use crate::context::Primary;
use crate::graph::GraphMemory;
use crate::{Context, Driver, Error, Result};
pub use attributes::limits;

pub struct Device {
    driver: &'static Driver,
    id: DeviceId,
    pub primary: Primary,
    pub graph_memory: GraphMemory,
    /// The active ones.
    pub(crate) contexts: Mutex<Vec<&'static Context>>,
}

/// Where a device claims to sit. Programs use it to tell devices apart, and the runtime's handshake hashes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
}

impl PciAddress {
    /// Reads `domain:bus:device.function`, of which the first and the last part are optional.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, function) = text.split_once('.').unwrap_or((text, "0"));
        let hex = |part| u32::from_str_radix(part, 16).ok();
        hex(function)?;
        match address.split(':').map(hex).collect::<Option<Vec<_>>>()?[..] {
            [domain, bus, device] => Some(Self { domain, bus, device }),
            [bus, device] => Some(Self { domain: 0, bus, device }),
            _ => None,
        }
    }
}

impl std::fmt::Display for PciAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:04X}:{:02X}:{:02X}.0", self.domain, self.bus, self.device)
    }
}

impl Device {
    pub(crate) fn new(driver: &'static Driver, id: DeviceId) -> Result<Self> {
        Ok(Self {
            driver,
            id,
            primary: Primary::new(driver, id)?,
            graph_memory: GraphMemory::default(),
            contexts: Mutex::default(),
        })
    }

    pub fn at_pci_address(driver: &'static Driver, text: &str) -> Result<&'static Self> {
        let address = PciAddress::parse(text).ok_or_else(|| Error::invalid_value("not a PCI bus id"))?;
        let device = driver.devices().iter().find(|device| device.pci_address() == address);
        device.ok_or_else(|| Error::new(CUDA_ERROR_INVALID_DEVICE, format!("there is no device at {address}")))
    }

    pub fn driver(&self) -> &'static Driver {
        self.driver
    }

    pub fn id(&self) -> DeviceId {
        self.id
    }

    pub fn ordinal(&self) -> CUdevice {
        self.id.0 as CUdevice
    }

    pub fn capabilities(&self) -> &'static Capabilities {
        &self.driver.backend().devices()[self.id.index()]
    }

    /// The same in every process, so that processes can agree on a device.
    pub fn uuid(&self) -> [u8; 16] {
        let mut uuid = *b"Understudy\0\0\0\0\0\0";
        uuid[12..].copy_from_slice(&self.id.0.to_be_bytes());
        uuid
    }

    pub fn pci_address(&self) -> PciAddress {
        PciAddress { domain: 0, bus: self.id.0 + 1, device: 0 }
    }

    /// A device is not its own peer.
    pub fn can_access(&self, peer: &Self) -> bool {
        self.id != peer.id && self.capabilities().features.peer_access
    }

    pub(crate) fn contexts(&self) -> Vec<&'static Context> {
        self.contexts.lock().clone()
    }
}
