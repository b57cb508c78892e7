//! The devices of a back end, and their kernels.

use std::any::Any;

/// A device's index in [`Backend::devices`](crate::Backend::devices).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId(pub u32);

impl DeviceId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A kernel that one device can launch.
pub trait Kernel: Any + Send + Sync {}
