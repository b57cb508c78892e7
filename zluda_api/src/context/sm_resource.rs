//! The resource that a green context is made from: `CU_DEV_RESOURCE_TYPE_SM`.

use cuda_types::*;

use crate::handle::{HandleKind, object};
use crate::{Device, Error, Result};

/// A number of one device's multiprocessors.
#[derive(Clone, Copy)]
pub struct SmResource {
    pub device: CUdevice,
    pub multiprocessors: u32,
}

object!(SmResource, CUdevResourceDesc, HandleKind::ResourceDescriptor, CUDA_ERROR_INVALID_VALUE);

pub(super) fn bad_configuration(reason: &'static str) -> Error {
    Error::new(CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION, reason)
}

impl SmResource {
    pub fn whole(device: &Device) -> Self {
        Self { device: device.ordinal(), multiprocessors: device.capabilities().multiprocessors }
    }

    /// Takes `count` multiprocessors out of this resource.
    pub fn split_off(&mut self, count: u32) -> Result<Self> {
        let left = self.multiprocessors.checked_sub(count).filter(|_| count > 0);
        self.multiprocessors = left.ok_or_else(|| bad_configuration("there are not that many multiprocessors"))?;
        Ok(Self { multiprocessors: count, ..*self })
    }

    pub fn join(self, other: Self) -> Result<Self> {
        if self.device != other.device {
            return Err(bad_configuration("the resources belong to different devices"));
        }
        Ok(Self { multiprocessors: self.multiprocessors.saturating_add(other.multiprocessors), ..self })
    }
}
