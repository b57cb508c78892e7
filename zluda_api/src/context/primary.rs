//! A device's primary context, which is reference-counted and keeps one handle for ever.

use std::sync::atomic::Ordering;

use cuda_types::*;
use understudy_backend::DeviceId;

use super::Context;
use crate::{Driver, Error, Result, require};

/// A primary context, active or not, with the calls that only such a context has.
#[derive(Clone, Copy)]
pub struct PrimaryContext {
    context: &'static Context,
}

impl PrimaryContext {
    pub fn of(driver: &Driver, device: DeviceId) -> Self {
        Self { context: driver.primary_context(device) }
    }

    pub fn context(self) -> &'static Context {
        self.context
    }

    pub fn set_flags(self, flags: u32) -> Result {
        require(flags & CU_CTX_MAP_HOST.0 == 0, "a primary context maps host memory without being asked")?;
        self.context.set_flags(flags)
    }

    pub fn retain(self) -> Result<&'static Context> {
        let mut retains = self.context.retains.lock();
        if !self.context.is_active() {
            self.context.driver.check()?;
            self.context.activate();
        }
        *retains += 1;
        Ok(self.context)
    }

    pub fn release(self) -> Result {
        let mut retains = self.context.retains.lock();
        if *retains == 0 {
            return Err(Error::new(CUDA_ERROR_INVALID_CONTEXT, "the primary context is not retained"));
        }
        *retains -= 1;
        let was_last = *retains == 0;
        drop(retains);
        if was_last {
            self.deactivate_if(|retains| retains == 0);
        }
        Ok(())
    }

    pub fn forget_retains(self) {
        *self.context.retains.lock() = 0;
    }

    /// Empties the context and leaves its count alone. The next retain activates it again.
    pub fn reset(self) {
        self.deactivate_if(|_| true);
    }

    /// `is_still_due` is asked under the count's lock, since another thread may have retained the context meanwhile.
    fn deactivate_if(self, is_still_due: impl FnOnce(u64) -> bool) {
        self.context.prepare_to_deactivate();
        let retains = self.context.retains.lock();
        if is_still_due(*retains) && self.context.deactivate() {
            self.context.flags.store(0, Ordering::Relaxed);
        }
    }
}
