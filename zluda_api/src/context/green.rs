//! Green contexts: sets of streams that share the primary context's memory, modules and events.
//!
//! Each is given a number of multiprocessors, which it reports. As CUDA allows, its kernels may use more.

use cuda_types::*;

use super::{Api, Context, Role};
use crate::handle::{Kind, object};
use crate::{Device, Error, Live, LiveCheck, Result, require};

/// A number of one device's multiprocessors.
#[derive(Clone, Copy)]
pub struct Share {
    pub device: CUdevice,
    pub multiprocessors: u32,
}

object!(Share, CUdevResourceDesc, Kind::ResourceDescriptor, CUDA_ERROR_INVALID_VALUE);

fn bad_configuration(reason: &'static str) -> Error {
    Error::new(CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION, reason)
}

impl Share {
    pub fn whole(device: &Device) -> Self {
        Self { device: device.ordinal(), multiprocessors: device.capabilities().multiprocessors }
    }

    /// Takes `count` multiprocessors out of this share.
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

pub struct GreenContext {
    context: &'static Context,
}

object!(GreenContext, CUgreenCtx, Kind::GreenContext, CUDA_ERROR_INVALID_CONTEXT, retired = GreenContext::retired);

impl GreenContext {
    pub fn create(device: &'static Device, share: Share, flags: u32) -> Result<Live<Self>> {
        require(CUgreenCtxCreate_flags(flags).name().is_some(), "unknown flags")?;
        if share.device != device.ordinal() {
            return Err(bad_configuration("the resources belong to another device"));
        }
        Share::whole(device).split_off(share.multiprocessors)?;
        let context = Context::dormant(device.driver(), device.id(), Role::Green, Api::V3020)?;
        device.primary.retain()?;
        let green = LiveCheck::register(Self { context })?;
        context.green.get_or_init(|| (green.handle(), share));
        context.start();
        Ok(green)
    }

    fn retired(green: &LiveCheck<Self>) {
        green.context.prepare_to_end();
        green.context.end();
        // It fails only if the program has released the primary context once too often itself.
        let _ = green.context.device().primary.release();
    }

    pub fn context(&self) -> &'static Context {
        self.context
    }
}

impl Context {
    /// The green context that this stands for, or null.
    pub fn green(&self) -> CUgreenCtx {
        self.green.get().map_or(CUgreenCtx::NULL, |(handle, _)| *handle)
    }

    pub fn share(&self) -> Share {
        self.green.get().map_or_else(|| Share::whole(self.device()), |(_, share)| *share)
    }
}
