//! The devices of a back end, and their kernels.

use std::any::Any;

/// A device's index in [`Backend::devices`](crate::Backend::devices).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId(pub u32);

impl DeviceId {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Its bit in a set of devices, which holds only the first 32.
    pub fn bit(self) -> u32 {
        1u32.checked_shl(self.0).unwrap_or(0)
    }
}

/// A kernel that one device can launch.
pub trait Kernel: Any + Send + Sync {}
