//! Green contexts: sets of streams that share the primary context's memory, modules and events.
//!
//! Each is given a number of multiprocessors, which it reports. As CUDA allows, its kernels may use more.

use cuda_types::*;

use super::sm_resource::bad_configuration;
use super::{ApiVersion, Context, ContextKind, PrimaryContext, SmResource};
use crate::handle::{HandleKind, object};
use crate::{Device, Driver, Live, LiveCheck, Result, require};

pub struct GreenContext {
    context: &'static Context,
}

object!(
    GreenContext,
    CUgreenCtx,
    HandleKind::GreenContext,
    CUDA_ERROR_INVALID_CONTEXT,
    retired = GreenContext::retired
);

impl GreenContext {
    pub fn create(driver: &'static Driver, device: &Device, resource: SmResource, flags: u32) -> Result<Live<Self>> {
        require(CUgreenCtxCreate_flags(flags).name().is_some(), "unknown flags")?;
        if resource.device != device.ordinal() {
            return Err(bad_configuration("the resources belong to another device"));
        }
        SmResource::whole(device).split_off(resource.multiprocessors)?;
        let context = Context::new_inactive(driver, device.id(), ContextKind::Green, ApiVersion::V3020)?;
        PrimaryContext::of(driver, device.id()).retain()?;
        let green = LiveCheck::register(Self { context })?;
        context.green.get_or_init(|| (green.handle(), resource));
        context.activate();
        Ok(green)
    }

    fn retired(green: &LiveCheck<Self>) {
        green.context.prepare_to_deactivate();
        green.context.deactivate();
        // It fails only if the program has released the primary context once too often itself.
        let _ = PrimaryContext::of(green.context.driver, green.context.device).release();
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

    pub fn sm_resource(&self) -> SmResource {
        self.green.get().map_or_else(|| SmResource::whole(self.device()), |(_, resource)| *resource)
    }
}
