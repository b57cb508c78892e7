//! A device's primary context, which is counted and keeps one handle for ever.

use cuda_types::*;
use parking_lot::Mutex;
use understudy_backend::DeviceId;

use super::{Api, Context, Role};
use crate::{Driver, Error, Result};

pub struct Primary {
    context: &'static Context,
    /// Its lock is held while the context starts or ends, but never while stored values are destroyed: their
    /// destructors take the runtime's locks, under which other threads retain.
    retains: Mutex<u64>,
}

impl Primary {
    pub(crate) fn new(driver: &'static Driver, device: DeviceId) -> Result<Self> {
        Ok(Self { context: Context::dormant(driver, device, Role::Primary, Api::V3020)?, retains: Mutex::new(0) })
    }

    /// The context, active or not.
    pub fn context(&self) -> &'static Context {
        self.context
    }

    pub fn set_flags(&self, flags: u32) -> Result {
        crate::require(flags & CU_CTX_MAP_HOST.0 == 0, "a primary context maps host memory without being asked")?;
        self.context.set_flags(flags)
    }

    pub fn retain(&self) -> Result<&'static Context> {
        let mut retains = self.retains.lock();
        if !self.context.is_active() {
            self.context.driver.check()?;
            self.context.start();
        }
        *retains += 1;
        Ok(self.context)
    }

    pub fn release(&self) -> Result {
        let left = {
            let mut retains = self.retains.lock();
            let unretained = || Error::new(CUDA_ERROR_INVALID_CONTEXT, "the primary context is not retained");
            *retains = retains.checked_sub(1).ok_or_else(unretained)?;
            *retains
        };
        if left == 0 {
            self.end_if(|retains| retains == 0);
        }
        Ok(())
    }

    pub fn forget_retains(&self) {
        *self.retains.lock() = 0;
    }

    /// Empties the context and leaves its count alone. The next retain revives it.
    pub fn reset(&self) {
        self.end_if(|_| true);
    }

    fn end_if(&self, still_due: impl FnOnce(u64) -> bool) {
        self.context.prepare_to_end();
        let retains = self.retains.lock();
        if still_due(*retains) && self.context.end() {
            self.context.flags.store(0, std::sync::atomic::Ordering::Relaxed);
        }
    }
}
