//! A device's identity and capabilities. Nothing here changes once the driver has started.

mod attributes;
mod slot;

use std::sync::atomic::{AtomicU32, Ordering};

use cuda_types::*;
use understudy_backend::{Backend, Capabilities, DeviceId};

use crate::{Error, Result};
pub use attributes::limits;
pub use slot::{PciAddress, Slot};

pub struct Device {
    id: DeviceId,
    slot: Slot,
    capabilities: Capabilities,
    has_virtual_memory: bool,
    /// A bit for each other device that has given this one access to a pool or to a graph's allocation.
    granted_peers: AtomicU32,
}

impl Device {
    pub(crate) fn new(backend: &dyn Backend, id: DeviceId, slot: Slot) -> Self {
        let capabilities = backend.devices()[id.index()].clone();
        Self {
            id,
            slot,
            capabilities,
            has_virtual_memory: backend.virtual_memory().is_some(),
            granted_peers: AtomicU32::new(0),
        }
    }

    pub fn at_ordinal(devices: &[Self], ordinal: CUdevice) -> Result<&Self> {
        let device = usize::try_from(ordinal).ok().and_then(|index| devices.get(index));
        device.ok_or_else(|| Error::new(CUDA_ERROR_INVALID_DEVICE, format!("there is no device {ordinal}")))
    }

    pub fn at_pci_address<'a>(devices: &'a [Self], text: &str) -> Result<&'a Self> {
        let address = PciAddress::parse(text).ok_or_else(|| Error::invalid_value("not a PCI bus id"))?;
        let device = devices.iter().find(|device| device.pci_address() == address);
        device.ok_or_else(|| Error::new(CUDA_ERROR_INVALID_DEVICE, format!("there is no device at {address}")))
    }

    pub fn id(&self) -> DeviceId {
        self.id
    }

    pub fn ordinal(&self) -> CUdevice {
        self.id.0 as CUdevice
    }

    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// The same in every process, so that processes can agree on a device.
    pub fn uuid(&self) -> [u8; 16] {
        self.slot.uuid()
    }

    pub fn pci_address(&self) -> PciAddress {
        self.slot.pci_address()
    }

    /// Notes that some of `owner`'s stream-ordered memory is for this device's kernels too.
    pub(crate) fn grant_access_to(&self, owner: DeviceId) {
        self.granted_peers.fetch_or(owner.bit(), Ordering::Relaxed);
    }

    pub(crate) fn granted_peers(&self) -> u32 {
        self.granted_peers.load(Ordering::Relaxed)
    }

    /// A device is not its own peer.
    pub fn can_access(&self, peer: &Self) -> bool {
        self.id != peer.id && self.capabilities().features.peer_access
    }
}
