//! Memory that is in the address map but is not owned by it, and so cannot be freed through it: a module's variables,
//! the driver's own data and a graph's allocations. The owner removes the entry when it is dropped.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use understudy_backend::Address;

use super::address_map::AddressMap;
use super::buffer::Buffer;

/// A variable of a module, or data of the driver's. It must not be dropped while pending work uses it.
pub(crate) struct DriverBuffer {
    address_map: &'static RwLock<AddressMap>,
    address: Address,
    _buffer: Buffer,
}

impl DriverBuffer {
    /// `address` lies in `buffer`, and is the start of an entry of `address_map`.
    pub(super) fn new(address_map: &'static RwLock<AddressMap>, address: Address, buffer: Buffer) -> Self {
        Self { address_map, address, _buffer: buffer }
    }

    pub fn address(&self) -> Address {
        self.address
    }
}

impl Drop for DriverBuffer {
    fn drop(&mut self) {
        self.address_map.write().allocations.remove(self.address);
    }
}

/// The memory of a graph's allocation node. It keeps its address for as long as anything holds it, and holds itself
/// while it is live: from the launch that allocates it to whatever frees it.
pub struct GraphBuffer {
    storage: DriverBuffer,
    itself: Mutex<Option<Arc<Self>>>,
}

impl GraphBuffer {
    pub(super) fn new(storage: DriverBuffer) -> Self {
        Self { storage, itself: Mutex::new(None) }
    }

    pub fn address(&self) -> Address {
        self.storage.address
    }

    pub(crate) fn is_live(&self) -> bool {
        self.itself.lock().is_some()
    }

    pub(crate) fn set_live(self: &Arc<Self>, live: bool) {
        *self.itself.lock() = live.then(|| Arc::clone(self));
    }
}
