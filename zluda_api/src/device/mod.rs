//! A device: its identity, its primary context and the other contexts that live on it.

mod attributes;
mod slot;

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::{Capabilities, DeviceId};

use crate::context::Primary;
use crate::graph::GraphMemory;
use crate::{Context, Driver, Error, Result};
pub use attributes::limits;
pub use slot::{PciAddress, Slot};

pub struct Device {
    driver: &'static Driver,
    id: DeviceId,
    slot: Slot,
    pub primary: Primary,
    pub graph_memory: GraphMemory,
    /// The active ones.
    pub(crate) contexts: Mutex<Vec<&'static Context>>,
}

impl Device {
    pub(crate) fn new(driver: &'static Driver, id: DeviceId, slot: Slot) -> Result<Self> {
        Ok(Self {
            driver,
            id,
            slot,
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
        self.slot.uuid()
    }

    pub fn pci_address(&self) -> PciAddress {
        self.slot.pci_address()
    }

    /// A device is not its own peer.
    pub fn can_access(&self, peer: &Self) -> bool {
        self.id != peer.id && self.capabilities().features.peer_access
    }

    pub(crate) fn contexts(&self) -> Vec<&'static Context> {
        self.contexts.lock().clone()
    }
}
